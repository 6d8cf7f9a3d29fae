//! A queue is *idle* once it has not changed for a whole tick, and no later tick could change it. Any
//! change makes it active again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Queue;
use super::census::{Activity, Fullness, IdleTotals};
use super::kind::QueueKind;
use super::registry::Queues;
use super::state::State;
use crate::store::QueueId;

/// All queues at one moment.
pub struct Survey {
    pub active: Vec<Arc<Queue>>,
    pub idle: IdleTotals,
    /// The idle queues that a short list may show: the deepest, the fullest and the earliest.
    pub notable: Vec<Arc<Queue>>,
}

impl Queue {
    /// Whether it outlasts its clients, and is no lane.
    pub fn is_lasting(&self) -> bool {
        self.is_stored() && !self.is_lane() && !self.has_moved()
    }

    fn may_retire_locked(&self, state: &State) -> bool {
        state.activity == Activity::Unchanged
            && self.is_lasting()
            && self.kind != QueueKind::DeadLetters
            && state.readers.is_empty()
            && !state.is_paused
            && state.closed.is_none()
            && state.next_expiry.is_none()
            && state.lost_consumer_ticks == 0
            && state.reserved.count + state.held == 0
            && state.pacing.held.is_empty()
            && state.watcher.is_none()
            && !state.subqueues.iter().any(|subqueue| subqueue.tail.has_taken())
    }

    pub(in crate::broker) fn may_retire(&self) -> bool {
        !self.has_consumers() && self.may_retire_locked(&self.state.lock())
    }

    /// Makes the queue idle, unless it has changed meanwhile.
    pub(in crate::broker) fn retire(&self, max_messages: Option<u64>) {
        let state = &mut *self.state.lock();
        if self.may_retire_locked(state) {
            let fullness = Fullness::of(state.waiting.count, max_messages);
            state.activity = Activity::Idle(fullness);
            state.readers = Vec::new();
            self.context.census.lock().retire(state.idle_entry(self.id, fullness));
        }
    }
}

impl Queues {
    /// Up to `count` active queues from the id `from` on, and the id at which the others begin.
    pub(in crate::broker) fn active_from(
        &self,
        from: QueueId,
        count: usize,
    ) -> (Vec<Arc<Queue>>, Option<QueueId>) {
        let census = self.context().census.lock();
        let mut ids = census.active.range(from..).copied();
        let (first, next) = (Vec::from_iter(ids.by_ref().take(count)), ids.next());
        drop(census);
        (self.with_ids(first), next)
    }

    /// The queues that are not idle. They include all that have a consumer.
    pub fn active(&self) -> Vec<Arc<Queue>> {
        self.active_from(QueueId(0), usize::MAX).0
    }

    /// `listed` is the length of the short list.
    pub fn survey(&self, listed: usize) -> Survey {
        let earliest = self.first_ids(listed);
        let census = self.context().census.lock();
        let earliest = earliest.into_iter().filter(|id| !census.active.contains(id));
        let notable = BTreeSet::from_iter(census.deepest(listed).chain(earliest));
        let (active, idle) = (Vec::from_iter(census.active.iter().copied()), census.idle.clone());
        drop(census);
        Survey { active: self.with_ids(active), idle, notable: self.with_ids(notable) }
    }
}
