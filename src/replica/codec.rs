//! Decodes another instance's messages within bounds. Two bytes on the wire can decode to a
//! hundred, so each message's shape is checked before it is decoded.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint};
use protobuf::Message as _;
use raft::eraftpb::{Entry, Message};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::config::MAX_TRANSFER_BYTES;
use crate::proto::replica::{Empty, Envelope, Handshake, SnapshotChunk, TunnelFrame};

/// This easily holds a full group of the journal, followed by a change with the largest message.
pub const MAX_ENTRY_BYTES: usize = 2 * MAX_TRANSFER_BYTES;
/// An append has about 1 MiB of entries, and then one more entry of any size.
pub const MAX_APPEND_BYTES: usize = MAX_ENTRY_BYTES + (8 << 20);
/// Twice as many fields as there are in a full append of the smallest entries.
const MAX_APPEND_FIELDS: usize = 1 << 20;
const MAX_ENTRY_FIELDS: usize = 16;
/// Twice as many fields as there are in a snapshot's chunk of the smallest records.
const MAX_CHUNK_FIELDS: usize = 1 << 16;
/// The limit for everything but a snapshot's chunk. It is twice the size of a part of an append.
const MAX_SMALL_BYTES: usize = 512 << 10;

/// The tags in raft-rs's `Message`.
const ENTRIES: u32 = 7;
const SNAPSHOT: u32 = 9;

/// Takes the first field off `bytes`, and returns its tag and its content. A varint's content is
/// empty. A protobuf group, which can nest without end, is refused.
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (tag, wire_type) = decode_key(bytes).ok()?;
    let length = match wire_type {
        WireType::Varint => decode_varint(bytes).ok().map(|_| 0)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => decode_varint(bytes).ok()?.try_into().ok()?,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, bytes.split_off(..length)?))
}

/// Subtracts the number of a message's fields from `allowance`, and gives each field to `check`.
fn check_fields(
    mut bytes: &[u8],
    allowance: &mut usize,
    check: impl Fn(u32, &[u8], &mut usize) -> Option<()>,
) -> Option<()> {
    while !bytes.is_empty() {
        *allowance = allowance.checked_sub(1)?;
        let (tag, content) = take_field(&mut bytes)?;
        check(tag, content, allowance)?;
    }
    Some(())
}

fn count_fields(bytes: &[u8], allowance: &mut usize) -> Option<()> {
    check_fields(bytes, allowance, |_, _, _| Some(()))
}

pub fn decode_entry(bytes: &Bytes) -> Option<Entry> {
    count_fields(bytes, &mut { MAX_ENTRY_FIELDS })?;
    Entry::parse_from_carllerche_bytes(bytes).ok()
}

/// Decodes a Raft message. One with a snapshot is refused, since snapshots travel as chunks. So is
/// one whose entries do not follow on from its index, at which raft-rs would panic.
pub fn decode_raft(bytes: &Bytes) -> Option<Message> {
    check_fields(bytes, &mut { MAX_APPEND_FIELDS }, |tag, content, allowance| match tag {
        ENTRIES => count_fields(content, allowance),
        SNAPSHOT => None,
        _ => Some(()),
    })?;
    let message = Message::parse_from_carllerche_bytes(bytes).ok()?;
    let follows_on =
        |(entry, offset): (&Entry, u64)| message.index.checked_add(offset) == Some(entry.index);
    message.entries.iter().zip(1..).all(follows_on).then_some(message)
}

/// A message of the calls between instances, with the check that its encoding must pass.
pub trait Bounded: prost::Message + Default + 'static {
    fn is_within_bounds(bytes: &[u8]) -> bool {
        bytes.len() <= MAX_SMALL_BYTES
    }
}

impl Bounded for Empty {}
impl Bounded for Envelope {}
impl Bounded for Handshake {}
impl Bounded for TunnelFrame {}

impl Bounded for SnapshotChunk {
    /// Only the fields are counted, since one record can be as large as a client's message.
    fn is_within_bounds(bytes: &[u8]) -> bool {
        count_fields(bytes, &mut { MAX_CHUNK_FIELDS }).is_some()
    }
}

/// Prost's codec, with the check of each message's bounds. `build.rs` makes the generated code use
/// it.
pub struct BoundedCodec<Sent, Received>(PhantomData<fn(Sent) -> Received>);

impl<Sent, Received> Default for BoundedCodec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Bounded, Received: Bounded> Codec for BoundedCodec<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent, Received: Bounded> Decoder for BoundedCodec<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        if !Received::is_within_bounds(&bytes) {
            return Err(Status::invalid_argument("a message is too large, or has too many parts"));
        }
        Received::decode(bytes)
            .map(Some)
            .map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message as _;

    use super::*;
    use crate::proto::replica::SnapshotRecord;

    fn append(indexes: impl IntoIterator<Item = u64>) -> Message {
        let entry = |index| Entry { index, term: 3, data: vec![1; 12].into(), ..Entry::default() };
        Message {
            index: 4,
            entries: indexes.into_iter().map(entry).collect(),
            ..Message::default()
        }
    }

    fn decoded(message: &Message) -> Option<Message> {
        decode_raft(&message.write_to_bytes().unwrap().into())
    }

    #[test]
    fn the_fullest_append_and_chunk_that_an_instance_sends_are_accepted() {
        let fullest = append(5..5 + (1 << 20) / 12 + 1);
        assert!(decoded(&fullest) == Some(fullest));
        let record = SnapshotRecord { key: vec![1].into(), value: Bytes::new() };
        let chunk =
            SnapshotChunk { records: vec![record; (1 << 20) / 33 + 1], ..SnapshotChunk::default() };
        assert!(SnapshotChunk::is_within_bounds(&chunk.encode_to_vec()));
    }

    #[test]
    fn messages_that_nest_expand_or_would_panic_raft_are_refused() {
        let (start_group, empty_entry, unknown) = ([0xa3, 0x06], [0x3a, 0], [0xa0, 0x06, 0]);
        for field in [&start_group[..], &empty_entry, &unknown] {
            let bytes = field.repeat(MAX_APPEND_FIELDS + 1).into();
            assert!(decode_raft(&bytes).is_none() && decode_entry(&bytes).is_none());
            assert!(
                !SnapshotChunk::is_within_bounds(&bytes) && !Envelope::is_within_bounds(&bytes)
            );
        }
        let mut with_snapshot = Message::default();
        with_snapshot.mut_snapshot().mut_metadata().index = 1;
        for message in [append([6]), append([5, 7]), with_snapshot] {
            assert_eq!(decoded(&message), None);
        }
    }
}
