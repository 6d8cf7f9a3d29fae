//! What all of a broker's transactions share: their limits, the memory and disk space that they
//! take together, and the work that is left of those whose client has gone.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use super::limits::{FlowControl, TransactionLimits};
use super::prepared::Prepared;
use super::roll_forward::RollForward;
use super::stored::StoredTransaction;
use crate::access::Identity;
use crate::broker::budget::Budget;
use crate::broker::lock::{Mutex, rank};
use crate::broker::publish::Pipeline;
use crate::broker::queue::{QueueContext, ReturnCause};
use crate::store::{Mutation, Ticket};

/// However small the memory budget is, received messages may take this much.
const MIN_RECEIVED_BYTES: u64 = 64 << 20;
/// How many steps one call of upkeep tries.
const UPKEEP_STEPS: usize = 4;

/// A large transaction that no client drives any more.
pub enum Leftover {
    Committed(Box<RollForward>),
    RolledBack(Box<StoredTransaction>),
}

/// The state that a broker's transactions have in common.
pub struct Transactions {
    pub(in crate::broker::client) pipeline: Arc<Pipeline>,
    /// The memory of the sends that are not in the store.
    pub(super) sent_memory: Arc<Budget>,
    /// The memory of the messages that are to be acknowledged.
    pub(super) received_memory: Arc<Budget>,
    /// The size of the sends that are in the store.
    pub(super) disk: Arc<Budget>,
    /// Set only by tests.
    limits: OnceLock<TransactionLimits>,
    leftovers: Mutex<VecDeque<Leftover>, { rank::LEAF }>,
}

impl Transactions {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        let (sent_memory, received_memory, disk, limits, leftovers) = Default::default();
        Self { pipeline, sent_memory, received_memory, disk, limits, leftovers }
    }

    pub fn limits(&self) -> &TransactionLimits {
        self.limits.get().unwrap_or(&TransactionLimits::DEFAULT)
    }

    #[cfg(test)]
    pub fn set_limits(&self, limits: TransactionLimits) {
        self.limits.set(limits).expect("a broker's limits are set once");
    }

    /// The limits that a test has set.
    #[cfg(test)]
    pub fn changed_limits(&self) -> Option<TransactionLimits> {
        self.limits.get().copied()
    }

    pub(in crate::broker::client) fn context(&self) -> &QueueContext {
        self.pipeline.routes.queues.context()
    }

    /// Past this much memory for the sends of all transactions, they go to the store early.
    pub(super) fn max_sent_bytes(&self) -> u64 {
        self.context().budget.limit_bytes() / 4
    }

    /// Past this much memory for the received messages of all transactions, one that grows fails.
    pub(super) fn max_received_bytes(&self) -> u64 {
        (self.context().budget.limit_bytes() / 2).max(MIN_RECEIVED_BYTES)
    }

    /// Leaves the rest of a transaction to upkeep.
    pub(super) fn leave(&self, leftover: Leftover) {
        self.leftovers.lock().push_back(leftover);
        self.context().alarm.ring();
    }

    /// Deletes the records of a transaction that is rolled back.
    pub(super) fn discard(&self, mut stored: Box<StoredTransaction>) {
        stored.discard_some();
        if !stored.is_empty() {
            self.leave(Leftover::RolledBack(stored));
        }
    }

    /// Rolls a prepared transaction back, in one commit with `mutation`.
    pub(in crate::broker::client) fn roll_back(
        &self,
        prepared: Prepared,
        mutation: Mutation,
        cause: ReturnCause,
    ) -> Ticket {
        let (stored, ticket) = prepared.undo(mutation, cause);
        self.discard(Box::new(stored));
        ticket
    }

    /// A prepared transaction that sends and acknowledges nothing. It has no record of its own.
    pub(in crate::broker::client) fn prepared_nothing(&self, sender: &Identity) -> Prepared {
        let stored = StoredTransaction::new(self.context().store.clone(), sender, &self.disk);
        Prepared { stored, promises: Default::default(), acknowledged: Default::default() }
    }

    /// Takes a few steps with the leftovers, in turn. Returns whether there is more to do at once.
    pub fn upkeep(&self) -> bool {
        let (step_count, mut may_go_on) = (self.limits().part.count, false);
        for _ in 0..UPKEEP_STEPS {
            let Some(mut leftover) = self.leftovers.lock().pop_front() else { return false };
            let (step, is_done) = match &mut leftover {
                Leftover::Committed(rest) => {
                    (rest.poll_step(step_count, Waker::noop(), FlowControl::Ignore), rest.is_done())
                }
                Leftover::RolledBack(stored) => {
                    let step = stored.poll_room(Waker::noop()).map_ok(|()| stored.discard_some());
                    (step, stored.is_empty())
                }
            };
            may_go_on |= !matches!(step, Poll::Ready(Err(_)));
            if !is_done {
                self.leftovers.lock().push_back(leftover);
            }
        }
        may_go_on
    }
}
