//! Consumers that have stopped reading. Such a consumer holds no publisher back for a message that
//! is promised to it at most once.

use std::sync::atomic::Ordering;

use super::state::State;
use super::{Consumer, Queue};
use crate::broker::drops::DropReason;

impl State {
    /// Whether every consumer is frozen.
    pub(super) fn is_frozen(&self) -> bool {
        self.readers.iter().all(|reader| reader.is_frozen || reader.browses)
    }
}

impl Consumer {
    /// Says that the client has stopped reading, or that it reads again.
    pub fn set_frozen(&self, is_frozen: bool) {
        let _ = self.with_reader(|state, index| {
            state.readers[index].is_frozen = is_frozen;
            self.queue().may_be_frozen.fetch_or(is_frozen, Ordering::Relaxed);
            self.queue().let_publishers_go(state);
        });
    }
}

impl Queue {
    /// Why the queue does not take a copy that is to be delivered at most once.
    #[inline]
    pub(in crate::broker) fn misses_at_most_once(&self) -> Option<DropReason> {
        if !self.has_consumers() {
            return Some(DropReason::Offline);
        }
        (self.may_be_frozen.load(Ordering::Relaxed) && self.is_frozen_and_behind())
            .then_some(DropReason::Frozen)
    }

    fn is_frozen_and_behind(&self) -> bool {
        let state = self.state.lock();
        let has_any = state.readers.iter().any(|reader| reader.is_frozen);
        self.may_be_frozen.store(has_any, Ordering::Relaxed);
        state.is_frozen() && self.is_behind(&state)
    }
}
