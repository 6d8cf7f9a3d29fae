//! Messages packed end to end in one buffer. The buffer is the batch's own, so a batch does not
//! keep a socket's read buffer alive.
//!
//! Every record in a [`Batch`] is well formed: the builder either wrote it or checked it.

use std::ops::Range;

use bytes::Bytes;

use super::field::split_counted;
use super::ranges::Ranges;
use super::record::{LENGTH_BYTES, Message};
use super::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message record is malformed")]
pub struct Malformed;

/// An immutable list of messages, addressed by position from 0. A batch is *encoded* as its records
/// end to end. A *view* is a batch that shares the buffer of a larger one.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) bytes: Bytes,
    /// The offset at which each record ends. In a view, these count only the view's records.
    pub(super) ends: Box<[u32]>,
    /// In a view, the offset in `bytes` at which each record starts. Empty in any other batch.
    pub(super) starts: Box<[u32]>,
    /// The position at which each [`HeaderGroup`] begins, except the first.
    pub(super) group_starts: Box<[u32]>,
    pub(super) earliest_expiry: Millis,
}

/// Adjacent messages that differ only in their bodies, as a publisher's burst usually does. Work
/// that depends only on the headers, such as routing, is done once for the group.
pub struct HeaderGroup<'a> {
    pub first: Message<'a>,
    pub positions: Range<u32>,
    batch: &'a Batch,
}

impl<'a> HeaderGroup<'a> {
    pub fn bodies(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let offset = self.batch.byte_range(self.positions.start).len() - self.first.body.len();
        self.records().map(move |record| &record[offset..])
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let batch = self.batch;
        self.positions.clone().map(move |position| &batch.bytes[batch.byte_range(position)])
    }
}

/// Splits an encoded batch into records, each with its length in front. Only the lengths are
/// checked.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        let record = split_counted(all).ok_or(Malformed).map(|(record, rest)| {
            bytes = rest;
            &all[..LENGTH_BYTES + record.len()]
        });
        (!all.is_empty()).then_some(record)
    })
}

impl Batch {
    /// The positions in an encoded batch that [`Self::thin`] has not emptied.
    pub fn positions_in(encoded: &[u8]) -> Result<Ranges, Malformed> {
        let kept = (0..).zip(records(encoded)).filter_map(|(position, record): (u32, _)| {
            record.map(|record| (record.len() > LENGTH_BYTES).then_some(position)).transpose()
        });
        kept.collect()
    }

    /// Copies an encoded batch, keeping only the records at `keep`. Every other record becomes an
    /// empty one, so that positions do not change.
    pub fn thin(encoded: &[u8], keep: &Ranges) -> Result<Vec<u8>, Malformed> {
        let mut thinned = Vec::new();
        for (position, record) in (0..).zip(records(encoded)) {
            let record = record?;
            thinned.extend_from_slice(if keep.contains(position) { record } else { &[0; 4] });
        }
        Ok(thinned)
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The buffer that holds the messages. A view's buffer holds other messages too.
    pub fn buffer(&self) -> &[u8] {
        &self.bytes
    }

    /// The memory that the batch takes, not counting the buffer that a view shares.
    pub fn own_bytes(&self) -> u64 {
        let records = if self.starts.is_empty() { self.bytes.len() } else { 0 };
        (records
            + size_of_val(&*self.ends)
            + size_of_val(&*self.starts)
            + size_of_val(&*self.group_starts)) as u64
    }

    /// Where one record is in `bytes`.
    #[inline]
    fn byte_range(&self, position: u32) -> Range<usize> {
        let span = self.span(position..position + 1);
        self.starts
            .get(position as usize)
            .map_or(span.clone(), |&start| start as usize..start as usize + span.len())
    }

    /// Where these records would be if the batch were encoded.
    #[inline]
    pub(super) fn span(&self, range: Range<u32>) -> Range<usize> {
        let offset = |at: u32| at.checked_sub(1).map_or(0, |at| self.ends[at as usize] as usize);
        offset(range.start)..offset(range.end)
    }

    /// The encoded size of these records.
    pub fn size_of(&self, range: Range<u32>) -> u64 {
        self.span(range).len() as u64
    }

    /// How many records from the start of `range` fit into `bytes`.
    pub fn count_within(&self, range: Range<u32>, bytes: u64) -> u32 {
        let limit = (self.span(range.clone()).start as u64).saturating_add(bytes);
        let ends = &self.ends[range.start as usize..range.end as usize];
        ends.partition_point(|&end| u64::from(end) <= limit) as u32
    }

    pub fn earliest_expiry(&self) -> Millis {
        self.earliest_expiry
    }

    pub fn get(&self, position: u32) -> Message<'_> {
        Message::decode(&self.bytes[self.byte_range(position)][LENGTH_BYTES..]).unwrap_or_default()
    }

    pub fn messages(&self, range: Range<u32>) -> impl Iterator<Item = Message<'_>> {
        range.map(|position| self.get(position))
    }

    /// Divides `range` into groups of messages with the same headers.
    pub fn header_groups(&self, range: Range<u32>) -> impl Iterator<Item = HeaderGroup<'_>> {
        let ends =
            self.group_starts[self.group_of(range.start)..].iter().copied().chain([range.end]);
        ends.scan(range.start, move |start, end| {
            let positions = std::mem::replace(start, end)..end.min(range.end);
            (!positions.is_empty()).then(|| HeaderGroup {
                first: self.get(positions.start),
                positions,
                batch: self,
            })
        })
    }

    /// The index of the [`HeaderGroup`] that holds this position.
    fn group_of(&self, position: u32) -> usize {
        self.group_starts.partition_point(|start| *start <= position)
    }

    /// A batch of the messages at `positions` that shares this batch's buffer.
    pub fn view(&self, positions: &Ranges) -> Self {
        let byte_ranges = || positions.positions().map(|position| self.byte_range(position));
        let ends = byte_ranges().scan(0, |end, byte_range| {
            *end += byte_range.len() as u32;
            Some(*end)
        });
        let groups = positions.positions().map(|position| self.group_of(position));
        let neighbours = (1..).zip(groups.clone().zip(groups.skip(1)));
        let expiries = positions.positions().map(|position| self.get(position).expiry);
        Self {
            bytes: self.bytes.clone(),
            ends: ends.collect(),
            starts: byte_ranges().map(|byte_range| byte_range.start as u32).collect(),
            group_starts: neighbours
                .filter(|(_, (previous, current))| previous != current)
                .map(|(position, _)| position)
                .collect(),
            earliest_expiry: if self.earliest_expiry == Millis::NEVER {
                None
            } else {
                expiries.min()
            }
            .unwrap_or(Millis::NEVER),
        }
    }
}
