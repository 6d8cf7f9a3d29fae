//! The deliveries that the router has sent in a session, and that the client has not settled.

use std::collections::VecDeque;
use std::ops::Range;

use super::endpoint::{Disposition, Role};
use crate::broker::client::Tag;

/// Deliveries on one link whose delivery ids and queue tags are both consecutive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentRange {
    /// These ids have 64 bits and never wrap. Those on the wire are their low 32 bits.
    pub ids: Range<u64>,
    pub handle: u32,
    first_tag: Tag,
}

impl SentRange {
    pub fn tags(&self) -> [Range<Tag>; 1] {
        std::array::from_fn(|_| self.first_tag..self.first_tag + self.count())
    }

    pub fn count(&self) -> u64 {
        self.ids.end - self.ids.start
    }

    /// The router's disposition, as their sender, that settles these deliveries.
    pub fn settlement(&self) -> Disposition {
        let (first, last) = (self.ids.start as u32, (self.ids.end - 1) as u32);
        Disposition { role: Role::Sender, first, last, settled: true }
    }
}

/// A session's unsettled deliveries, in the order of their ids.
#[derive(Default)]
pub struct Unsettled {
    sent: VecDeque<SentRange>,
    next_id: u64,
    /// Spans the ids of all the deliveries that were unsettled when their links ended.
    forgotten: Option<Range<u64>>,
}

impl Unsettled {
    /// Numbers the next delivery, and returns its id. A delivery with no tag is presettled, and is
    /// not kept.
    #[inline]
    pub fn add(&mut self, handle: u32, tag: Option<Tag>) -> u32 {
        let id = self.next_id;
        self.next_id += 1;
        match (self.sent.back_mut(), tag) {
            (Some(last), Some(tag))
                if (last.handle, last.ids.end, last.first_tag + last.count())
                    == (handle, id, tag) =>
            {
                last.ids.end += 1
            }
            (_, tag) => self.sent.extend(tag.map(|first_tag| SentRange {
                ids: id..id + 1,
                handle,
                first_tag,
            })),
        }
        id as u32
    }

    /// Converts a disposition's range to 64-bit ids, leaving off those that have not been given out
    /// yet.
    pub fn widen(&self, first: u32, last: u32) -> Range<u64> {
        let start = self
            .next_id
            .saturating_add_signed((first.wrapping_sub(self.next_id as u32) as i32).into());
        start..self.next_id.min(start + u64::from(last.wrapping_sub(first)) + 1).max(start)
    }

    /// Makes sure that no entry straddles `id`, and returns how many lie before it.
    fn cut_at(&mut self, id: u64) -> usize {
        let index = self.sent.partition_point(|run| run.ids.start < id);
        if let Some(before) =
            index.checked_sub(1).map(|index| &mut self.sent[index]).filter(|run| run.ids.end > id)
        {
            let after = SentRange {
                ids: id..before.ids.end,
                handle: before.handle,
                first_tag: before.first_tag + id - before.ids.start,
            };
            before.ids.end = id;
            self.sent.insert(index, after);
        }
        index
    }

    pub fn take(&mut self, ids: Range<u64>) -> Vec<SentRange> {
        let (from, to) = (self.cut_at(ids.start), self.cut_at(ids.end));
        self.sent.drain(from..to).collect()
    }

    /// Drops the deliveries of a link that has ended.
    pub fn forget(&mut self, handle: u32) {
        for SentRange { ids, .. } in self.sent.iter().filter(|run| run.handle == handle) {
            let span = self.forgotten.get_or_insert(ids.clone());
            *span = span.start.min(ids.start)..span.end.max(ids.end);
        }
        self.sent.retain(|run| run.handle != handle);
    }

    /// Whether any of these deliveries may have been dropped by [`Self::forget`].
    pub fn has_forgotten_any(&mut self, ids: Range<u64>) -> bool {
        let Some(span) = &self.forgotten else { return false };
        let (start, end) = (ids.start.max(span.start), ids.end.min(span.end));
        if start >= end {
            return false;
        }
        let (from, to) = (self.cut_at(start), self.cut_at(end));
        self.sent.range(from..to).map(SentRange::count).sum::<u64>() < end - start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_ids_is_found_across_their_wrapping() {
        let start = u64::from(u32::MAX) - 1;
        let mut unsettled = Unsettled { next_id: start, ..Unsettled::default() };
        assert_eq!(
            [1, 2, 3, 4].map(|tag| unsettled.add(7, Some(tag))),
            [u32::MAX - 1, u32::MAX, 0, 1]
        );
        assert_eq!(
            unsettled.take(unsettled.widen(u32::MAX, 0)),
            [SentRange { ids: start + 1..start + 3, handle: 7, first_tag: 2 }]
        );
        assert_eq!(unsettled.take(unsettled.widen(5, 9)), []);
        assert_eq!(
            unsettled
                .take(unsettled.widen(u32::MAX - 9, 9))
                .iter()
                .flat_map(SentRange::tags)
                .collect::<Vec<_>>(),
            [1..2, 4..5]
        );
    }
}
