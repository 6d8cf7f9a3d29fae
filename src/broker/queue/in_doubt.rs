//! Which messages are marked as redelivered after a crash.
//!
//! The store does not record each delivery. A subscription's queue normally delivers from its front,
//! and only a bounded number at a time, so only that many are in doubt. Once it has delivered from
//! further back, a record says so, and all its messages are.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use super::Queue;
use super::kind::QueueKind;
use super::state::State;
use crate::store::{Key, Mutation, QueueId, Space, Store, StoreError, Urgency};

/// Says that a queue delivers from any depth. The tag is part of the store's format.
#[derive(Clone, prost::Message)]
struct AnyDepthRecord {
    #[prost(uint64, tag = "1")]
    queue: u64,
}

pub fn any_depth_key(queue: QueueId) -> Key {
    Key::new(Space::AnyDepth).number(queue.0)
}

/// The queues that have the record.
pub fn queues_with_any_depth(store: &Store) -> Result<BTreeSet<QueueId>, StoreError> {
    let records =
        store.records::<AnyDepthRecord>(Key::new(Space::AnyDepth).prefix_range(), usize::MAX)?;
    Ok(records.into_iter().map(|(_, record)| QueueId(record.queue)).collect())
}

impl Queue {
    /// A selector can take messages from any depth of a named queue, so that needs no record.
    pub(super) fn is_all_in_doubt_after_a_crash(&self) -> bool {
        matches!(self.kind, QueueKind::Named(_) | QueueKind::DeadLetters)
            || self.any_depth.load(Ordering::Relaxed)
    }

    pub(super) fn delete_any_depth_record(&self) -> Option<Mutation> {
        self.any_depth.load(Ordering::Relaxed).then(|| Mutation::Delete(any_depth_key(self.id)))
    }

    /// From now on a crash marks all the queue's messages as redelivered. In return, its consumers
    /// may hold any number of messages in transactions.
    pub fn allow_any_depth(&self) {
        if !self.is_all_in_doubt_after_a_crash() {
            let state = &mut *self.lock_to_change();
            self.allow_any_depth_locked(state);
            state.wake_readers();
        }
    }

    /// Returns whether deliveries must now wait for the record to be committed.
    pub(super) fn allow_any_depth_locked(&self, state: &mut State) -> bool {
        if !self.marks_redeliveries()
            || self.is_all_in_doubt_after_a_crash()
            || state.closed.is_some()
        {
            return false;
        }
        self.any_depth.store(true, Ordering::Relaxed);
        let put = Mutation::put(any_depth_key(self.id), &AnyDepthRecord { queue: self.id.0 });
        state.deliverable_after = self.context.store.journal().submit([put], Urgency::Immediate);
        true
    }
}
