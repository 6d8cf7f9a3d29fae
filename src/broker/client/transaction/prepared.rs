//! A transaction that has passed all its checks and is whole in the store, so that nothing can keep
//! it from committing. A large transaction passes through this state, and an XA branch stays in it.

use std::collections::VecDeque;

use super::stored::{State, StoredTransaction};
use crate::broker::budget::Reservation;
use crate::broker::publish::Promises;
use crate::broker::queue::{HeldDeliveries, ReturnCause};
use crate::store::{Mutation, Ticket};

/// The messages that a transaction is to acknowledge.
#[derive(Default)]
pub struct Acknowledged {
    /// One for each part of the acknowledgements that is left. `None` if its queue was gone at the
    /// start.
    pub parts: VecDeque<Option<HeldDeliveries>>,
    /// Counts the memory of `parts`.
    pub memory: Vec<Reservation>,
}

impl Acknowledged {
    fn give_back(&mut self, cause: ReturnCause) -> Ticket {
        let parts = self.parts.drain(..).rev().flatten();
        parts.map(|held| held.give_back(cause)).max().unwrap_or_default()
    }
}

impl Drop for Acknowledged {
    /// Messages are left only when the broker stops. They have not failed, and the next start holds
    /// them again.
    fn drop(&mut self) {
        self.give_back(ReturnCause::Interrupted);
    }
}

/// All that a commit needs. Dropping it leaves the transaction in the store as it is.
pub struct Prepared {
    pub(super) stored: StoredTransaction,
    pub(super) promises: Promises,
    pub(super) acknowledged: Acknowledged,
}

impl Prepared {
    pub fn id(&self) -> u64 {
        self.stored.id()
    }

    /// Makes it outlast a restart, in one commit with `mutation`.
    pub fn mark(&mut self, mutation: Mutation) -> Ticket {
        self.stored.mark(State::Prepared, &self.promises, vec![mutation])
    }

    /// Undoes the mark in one commit with `mutation`, and returns the received messages. The caller
    /// discards the records.
    pub(super) fn undo(
        mut self,
        mutation: Mutation,
        cause: ReturnCause,
    ) -> (StoredTransaction, Ticket) {
        let undone = self.stored.mark(State::Open, &Promises::default(), vec![mutation]);
        (self.stored, undone.max(self.acknowledged.give_back(cause)))
    }
}
