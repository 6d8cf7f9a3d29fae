//! Puts a link's chunks together into frames.

use std::collections::BTreeMap;

use bytes::BytesMut;

use super::outbox::{MAX_INTERLEAVED_BYTES, MAX_LARGE_FRAMES};
use crate::config::MAX_TRANSFER_BYTES;
use crate::network::error::LinkError;
use crate::network::wire::decode_frame;
use crate::proto::link::{Chunk, Frame, Receipt};

/// Room for all the large frames that a sender may have under way, and for one that is not large.
const MAX_PARTIAL_BYTES: usize = MAX_TRANSFER_BYTES + MAX_INTERLEAVED_BYTES + (4 << 20);

/// An incoming chunk, after reassembly.
pub struct Arrival {
    /// The size of the chunk's data.
    pub(super) bytes: u64,
    pub(super) receipt: Option<Receipt>,
    pub(super) wants_receipt: bool,
    /// The frame that the chunk completes, if any.
    pub frame: Option<Frame>,
}

/// The incomplete frames of one link. It is kept outside the `Network`, so that copying and
/// decoding hold no lock.
#[derive(Default)]
pub struct Reassembly {
    /// The start of each frame, by stream.
    partial: BTreeMap<u32, BytesMut>,
    partial_bytes: usize,
}

impl Reassembly {
    /// Adds a chunk. It fails if the neighbour exceeds the outbox's limits, or if a frame cannot be
    /// decoded.
    pub fn push(&mut self, chunk: Chunk) -> Result<Arrival, LinkError> {
        let Chunk { mut data, more, stream, receipt, wants_receipt, .. } = chunk;
        let arrival = Arrival { bytes: data.len() as u64, receipt, wants_receipt, frame: None };
        if data.is_empty() {
            return Ok(arrival);
        }
        if more || self.partial.contains_key(&stream) {
            self.partial_bytes += data.len();
            if self.partial_bytes > MAX_PARTIAL_BYTES {
                return Err(LinkError::Malformed("a frame that is too large"));
            } else if stream as usize > MAX_LARGE_FRAMES + 1 {
                return Err(LinkError::Malformed("too many frames at once"));
            }
            self.partial.entry(stream).or_default().extend_from_slice(&data);
            if more {
                return Ok(arrival);
            }
            data = self.partial.remove(&stream).unwrap_or_default().freeze();
            self.partial_bytes -= data.len();
        }
        Ok(Arrival { frame: Some(decode_frame(data)?), ..arrival })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_beyond_those_that_a_sender_may_use_is_refused() {
        let chunk = |stream| Chunk { data: vec![0].into(), more: true, stream, ..Chunk::default() };
        let mut reassembly = Reassembly::default();
        assert!(reassembly.push(chunk(MAX_LARGE_FRAMES as u32 + 1)).is_ok());
        assert_eq!(
            reassembly.push(chunk(MAX_LARGE_FRAMES as u32 + 2)).err(),
            Some(LinkError::Malformed("too many frames at once"))
        );
    }
}
