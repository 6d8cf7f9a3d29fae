//! A set of positions in a batch. It is kept as ranges, because adjacent messages usually go to the
//! same queues.

use std::ops::Range;

/// Sorted ranges, none of which is empty or touches another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ranges(Vec<Range<u32>>);

impl Ranges {
    #[inline]
    pub fn insert(&mut self, range: Range<u32>) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.insert_non_adjacent(range),
        }
    }

    fn insert_non_adjacent(&mut self, range: Range<u32>) {
        match self.0.last() {
            Some(last) if last.end > range.start => {
                let from = self.0.partition_point(|existing| existing.end < range.start);
                let to = self.0.partition_point(|existing| existing.start <= range.end);
                let joined = self.0[from..to].iter().fold(range, |all, existing| {
                    all.start.min(existing.start)..all.end.max(existing.end)
                });
                self.0.splice(from..to, [joined]);
            }
            _ => self.0.push(range),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u32>> + Clone + '_ {
        self.0.iter().cloned()
    }

    pub fn positions(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.iter().flatten()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, position: u32) -> bool {
        let index = self.0.partition_point(|existing| existing.end <= position);
        self.0.get(index).is_some_and(|range| range.contains(&position))
    }

    /// The positions of `within` that are not in the set.
    pub fn gaps(&self, within: Range<u32>) -> Self {
        let mut gaps = Self::default();
        let mut from = within.start;
        for range in self.iter() {
            gaps.insert(from..range.start.min(within.end));
            from = from.max(range.end);
        }
        gaps.insert(from..within.end);
        gaps
    }

    /// The positions that are in this set and not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        self.iter().flat_map(|range| other.gaps(range).0).collect()
    }

    /// The index of each of this set's positions among the positions of `all`. Returns `None` if
    /// `all` lacks one of them.
    pub fn within(&self, all: &Self) -> Option<Self> {
        let (mut places, mut outer, mut before) = (Self::default(), all.iter().peekable(), 0);
        for range in self.iter() {
            while let Some(passed) = outer.next_if(|outer| outer.end < range.end) {
                before += passed.end - passed.start;
            }
            let start = before + range.start.checked_sub(outer.peek()?.start)?;
            places.insert(start..start + (range.end - range.start));
        }
        Some(places)
    }

    /// The stored form: start, end, start, end and so on.
    pub fn to_bounds(&self) -> Vec<u32> {
        self.iter().flat_map(|range| [range.start, range.end]).collect()
    }

    pub fn from_bounds(bounds: &[u32]) -> Self {
        bounds.as_chunks().0.iter().map(|&[start, end]| start..end).collect()
    }
}

impl From<Range<u32>> for Ranges {
    fn from(range: Range<u32>) -> Self {
        std::iter::once(range).collect()
    }
}

impl FromIterator<Range<u32>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

impl FromIterator<u32> for Ranges {
    fn from_iter<I: IntoIterator<Item = u32>>(positions: I) -> Self {
        positions.into_iter().map(|position| position..position + 1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(seeded(1000))]
        #[test]
        fn behaves_as_a_set(inserts in proptest::collection::vec((0..30u32, 0..5u32), 0..12)) {
            let ranges: Ranges = inserts.iter().map(|&(start, len)| start..start + len).collect();
            let set: BTreeSet<u32> = inserts.iter().flat_map(|&(start, len)| start..start + len).collect();
            prop_assert_eq!(&ranges, &set.iter().copied().collect());
            prop_assert!(ranges.positions().eq(set.iter().copied()));
            prop_assert!((0..40).all(|at| ranges.contains(at) == set.contains(&at)));
            prop_assert!(ranges.gaps(5..25).positions().eq((5..25).filter(|at| !set.contains(at))));
            let (cut, middle) = (ranges.without(&(9..14).into()), Ranges::from(9..14));
            prop_assert!(cut.positions().eq(set.iter().copied().filter(|at| !(9..14).contains(at))));
            let places = (0..).zip(&set).filter(|(_, at)| cut.contains(**at)).map(|(place, _): (u32, _)| place);
            prop_assert_eq!(cut.within(&ranges), Some(places.collect()));
            prop_assert_eq!(middle.within(&ranges).is_some(), (9..14).all(|at| set.contains(&at)));
            prop_assert_eq!(Ranges::from_bounds(&ranges.to_bounds()), ranges);
        }
    }
}
