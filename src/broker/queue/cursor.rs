//! The place of a reader that does not simply take the front of the queue: one with a selector, a
//! browser, or one that has met a message that it must leave. It has a position in every subqueue,
//! so each message is looked at once, however deep it lies.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::position::Position;
use super::run::{Offset, Run};
use crate::message::{Class, Message};
use crate::selector::Selector;

/// What a reader does with the messages that it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// It takes them out of the queue.
    Consume,
    /// It gets copies, and the messages stay.
    Browse,
}

/// How far one reader has looked.
#[derive(Debug, Default)]
pub struct Cursor {
    selector: Option<Selector>,
    pub browses: bool,
    /// The reader has passed over a message that it has no right to.
    pub has_been_denied: bool,
    positions: BTreeMap<Class, Position>,
    /// The messages that a browser has found and has not been sent yet.
    pub found: VecDeque<(Class, Run)>,
}

impl Cursor {
    /// Returns `None` for a consumer with no selector, which needs no cursor.
    pub fn new(selector: Option<Selector>, mode: ReadMode) -> Option<Box<Self>> {
        let browses = mode == ReadMode::Browse;
        (selector.is_some() || browses)
            .then(|| Box::new(Self { selector, browses, ..Self::default() }))
    }

    pub fn has_selector(&self) -> bool {
        self.selector.is_some()
    }

    /// Whether there can be messages that the reader will never take.
    pub fn is_selective(&self) -> bool {
        self.has_selector() || self.has_been_denied
    }

    pub fn offset(&self, class: Class) -> Offset {
        self.positions.get(&class).map_or(Offset::default(), Position::next)
    }

    /// Notes that everything before `to` has been looked at.
    pub fn advance(&mut self, class: Class, to: Offset) {
        self.positions.entry(class).or_default().advance(to);
    }

    /// Has a consumer look at a stretch again, because it may now take something there.
    pub fn reopen(&mut self, class: Class, stretch: Range<Offset>) {
        if let Some(position) = self.positions.get_mut(&class).filter(|_| !self.browses) {
            position.reopen(stretch);
        }
    }

    /// Goes back to the front, because the reader's rights may have changed.
    pub fn start_again(&mut self) {
        if !self.browses {
            self.positions.clear();
        }
    }

    /// The messages of a loaded run from the offset `from` on that the cursor selects, each with its
    /// position.
    pub fn selected<'a>(
        &'a self,
        run: &'a Run,
        (seq, position): Offset,
    ) -> impl Iterator<Item = (u32, Message<'a>)> + 'a {
        let start = run.range.start.max(if seq == run.seq { position } else { 0 });
        let messages = run
            .batch
            .iter()
            .flat_map(move |batch| (start..).zip(batch.messages(start..run.range.end)));
        messages.filter(|(_, message)| self.selects(run, message))
    }

    /// Whether the cursor selects a message of a run.
    pub fn selects(&self, run: &Run, message: &Message<'_>) -> bool {
        self.selector
            .as_ref()
            .is_none_or(|selector| selector.selects_redelivery(message, run.attempts.deliveries))
    }

    /// The selected messages that follow one another from the position `first` on, up to `most`,
    /// for as long as `is_alike` holds. The one at `first` is known to be selected.
    pub fn consecutive(
        &self,
        run: &Run,
        first: u32,
        most: u64,
        is_alike: impl Fn(&Message<'_>) -> bool,
    ) -> Range<u32> {
        let end = u64::from(run.range.end).min(most.saturating_add(first.into())) as u32;
        let rest =
            run.batch.iter().flat_map(|batch| (first + 1..).zip(batch.messages(first + 1..end)));
        let alike = rest.take_while(|(_, message)| self.selects(run, message) && is_alike(message));
        first..first + 1 + alike.count() as u32
    }
}
