//! How far a reader has looked through one subqueue.

use std::collections::BTreeMap;
use std::ops::Range;

use super::run::Offset;

/// With more stretches to skip than this, a reader simply looks at them again.
const MAX_SKIPS: usize = 4096;

/// The place of the next message to look at. When an earlier message has to be looked at again, the
/// position goes back to it, and then skips all that it had passed before.
#[derive(Debug, Default)]
pub struct Position {
    next: Offset,
    /// The start and the end of each stretch after `next` that has been looked at.
    skips: BTreeMap<Offset, Offset>,
}

impl Position {
    pub fn next(&self) -> Offset {
        self.next
    }

    /// Notes that everything before `to` has been looked at.
    pub fn advance(&mut self, to: Offset) {
        self.next = self.next.max(to);
        while let Some(skip) = self.skips.first_entry().filter(|skip| *skip.key() <= self.next) {
            self.next = self.next.max(skip.remove());
        }
    }

    /// Has the reader look at a stretch again.
    pub fn reopen(&mut self, Range { start, end }: Range<Offset>) {
        if start < self.next {
            self.skips.insert(start, std::mem::replace(&mut self.next, start));
        }
        let overlapping = self.skips.range(..end).rev().take_while(|(_, until)| **until > start);
        for (from, until) in Vec::from_iter(overlapping.map(|(from, until)| (*from, *until))) {
            self.skips.remove(&from);
            self.skips.extend((from < start).then_some((from, start)));
            self.skips.extend((end < until).then_some((end, until)));
        }
        if self.skips.len() > MAX_SKIPS {
            self.skips.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Seq;

    fn at(seq: u64) -> Offset {
        (Seq(seq), 0)
    }

    #[test]
    fn only_the_reopened_stretches_are_looked_at_again() {
        let mut position = Position { next: at(100), ..Position::default() };
        for stretch in [50..52, 10..11, 51..54, 99..102] {
            position.reopen(at(stretch.start)..at(stretch.end));
        }
        let visited = std::iter::repeat_with(|| {
            let (Seq(seq), _) = position.next();
            position.advance(at(seq + 1));
            seq
        });
        assert_eq!(Vec::from_iter(visited.take(8)), [10, 50, 51, 52, 53, 99, 100, 101]);
    }
}
