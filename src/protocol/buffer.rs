//! A buffer of bytes on their way to a client. A large body is not copied in: every connection that
//! sends the body shares the broker's one copy, and writes it out in pieces.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use super::limits::OUTPUT_BYTES;

/// A body of more than this is shared and not copied.
pub const MAX_COPIED_BYTES: usize = OUTPUT_BYTES;

/// A position in a [`SendBuffer`]. It is valid until any bytes are sent from that buffer.
#[derive(Clone, Copy)]
pub struct Mark {
    bytes: usize,
    bodies: usize,
}

/// Copied bytes, with shared bodies between them.
#[derive(Default)]
pub struct SendBuffer {
    /// All but the shared bodies. Only append to it.
    pub bytes: Vec<u8>,
    sent: usize,
    /// The shared bodies, each with the offset in `bytes` at which it is sent.
    bodies: VecDeque<(usize, Bytes)>,
}

impl From<Vec<u8>> for SendBuffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl SendBuffer {
    pub fn push_shared(&mut self, body: Bytes) {
        self.bodies.push_back((self.bytes.len(), body));
    }

    /// How many unsent bytes are the buffer's own copies.
    #[inline]
    pub fn copied_len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// How many bytes are unsent, including shared bodies.
    #[inline]
    pub fn len(&self) -> usize {
        self.copied_len() + self.bodies.iter().map(|(_, body)| body.len()).sum::<usize>()
    }

    pub fn mark(&self) -> Mark {
        Mark { bytes: self.bytes.len(), bodies: self.bodies.len() }
    }

    /// Removes and returns all that was written after the mark.
    pub fn split_off(&mut self, mark: Mark) -> Self {
        let mut bodies = self.bodies.split_off(mark.bodies);
        bodies.iter_mut().for_each(|body| body.0 -= mark.bytes);
        Self { bytes: self.bytes.split_off(mark.bytes), sent: 0, bodies }
    }

    /// Nothing of `other` may have been sent.
    pub fn append(&mut self, other: Self) {
        let start = self.bytes.len();
        self.bodies.extend(other.bodies.into_iter().map(|(offset, body)| (start + offset, body)));
        self.bytes.extend_from_slice(&other.bytes);
    }

    /// The next contiguous piece to send.
    pub fn unsent(&self) -> &[u8] {
        match self.bodies.front() {
            None => &self.bytes[self.sent..],
            // The piece is limited, because a transport may copy all that it is given.
            Some((offset, body)) if *offset == self.sent => &body[..body.len().min(OUTPUT_BYTES)],
            Some((offset, _)) => &self.bytes[self.sent..*offset],
        }
    }

    /// The unsent bytes in order, up to the end of the last shared body.
    pub fn pieces_with_bodies(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [self.sent].into_iter().chain(self.bodies.iter().map(|(offset, _)| *offset));
        starts.zip(&self.bodies).flat_map(|(start, (end, body))| [&self.bytes[start..*end], body])
    }

    pub fn note_sent(&mut self, mut bytes: usize) {
        while let Some((offset, body)) = self.bodies.front_mut().filter(|_| bytes > 0) {
            let copied = bytes.min(*offset - self.sent);
            let shared = (bytes - copied).min(body.len());
            body.advance(shared);
            (self.sent, bytes) = (self.sent + copied, bytes - copied - shared);
            self.bodies.pop_front_if(|(_, body)| body.is_empty());
        }
        self.sent += bytes;
        if self.sent >= self.bytes.len() - self.sent {
            self.bodies.iter_mut().for_each(|body| body.0 -= self.sent);
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
    }

    /// All the unsent bytes, in order, for a transport that takes pieces without copying them.
    pub fn into_pieces(self) -> VecDeque<Bytes> {
        let (bytes, mut from, mut pieces) = (Bytes::from(self.bytes), self.sent, VecDeque::new());
        for (offset, body) in self.bodies {
            pieces.extend([bytes.slice(std::mem::replace(&mut from, offset)..offset), body]);
        }
        pieces.push_back(bytes.slice(from..));
        pieces.retain(|piece| !piece.is_empty());
        pieces
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.bodies.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn copied_and_shared_bytes_go_out_in_the_order_in_which_they_were_written(
            steps in vec((0..4u8, vec(any::<u8>(), 1..6)), 0..30),
        ) {
            let (mut buffer, mut written, mut sent) = (SendBuffer::default(), Vec::new(), Vec::new());
            for (kind, bytes) in steps {
                if kind == 0 {
                    let mut ready = Vec::from_iter(buffer.pieces_with_bodies().flatten().copied());
                    if ready.is_empty() || bytes[0] % 2 == 0 {
                        ready = buffer.unsent().into();
                    }
                    ready.truncate(3 * bytes.len());
                    buffer.note_sent(ready.len());
                    sent.extend(ready);
                    continue;
                }
                let mark = buffer.mark();
                if kind == 1 { buffer.bytes.extend(&bytes) } else { buffer.push_shared(bytes.clone().into()) }
                if bytes[0] % 2 == 0 {
                    let rest = buffer.split_off(mark);
                    buffer.append(rest);
                }
                written.extend(bytes);
            }
            prop_assert_eq!(buffer.len(), written.len() - sent.len());
            sent.extend(buffer.into_pieces().into_iter().flatten());
            prop_assert_eq!(sent, written);
        }
    }
}
