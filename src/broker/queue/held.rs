//! Delivered messages that are settled together with something else: with a transaction's commit,
//! or with their move to another queue. Until then they stay in the store, and no consumer has them.

use std::ops::Range;
use std::sync::Arc;

use super::Queue;
use super::attempts::ReturnCause;
use super::closed::Closed;
use super::consumer::Consumer;
use super::context::UPKEEP_LAG;
use super::delivery::Tag;
use super::kind::QueueKind;
use super::reader::{Lease, ReaderId};
use super::state::{SetAsideCause, State};
use crate::broker::budget::BudgetedBatch;
use crate::broker::drops::DropReason;
use crate::message::Uptime;
use crate::store::{Mutation, StoreError, Ticket};

/// How much one step of upkeep moves from a queue to its dead letter queue.
const MOVE_STEP_BYTES: u64 = 4 << 20;

/// Messages that have left their consumer and are not yet settled.
///
/// They end either in `finish`, which removes them, or back in their queue. Dropping this returns
/// them, as failed if they came from a consumer. It accounts for them even if their queue is deleted meanwhile.
pub struct HeldDeliveries {
    pub(super) queue: Arc<Queue>,
    pub(super) leases: Vec<Lease>,
    /// The consumer that they came from.
    pub(super) reader: Option<ReaderId>,
    /// When their queue's `ack-timeout` runs out.
    pub(super) deadline: Option<Uptime>,
    /// Set if some of the messages had gone back already: the consumer had been disconnected, or
    /// had held them for too long.
    pub(in crate::broker) lost: Option<Closed>,
}

impl Consumer {
    /// Takes deliveries from the consumer, to settle them later. Unknown tags are ignored.
    pub fn hold(&self, tags: impl IntoIterator<Item = Range<Tag>>) -> HeldDeliveries {
        let mut held = HeldDeliveries::new(self.queue().clone(), Vec::new());
        held.reader = Some(self.id.clone());
        let taken = self.with_reader(|state, index| {
            let revoked_below =
                state.readers[index].ack_watch.as_ref().map_or(0, |watch| watch.revoked_below);
            let mut asked = 0u64;
            let tags = tags.into_iter().inspect(|tags| {
                asked = asked.saturating_add(tags.end.min(revoked_below).saturating_sub(tags.start))
            });
            held.leases = state.settle_leases(index, tags);
            let below = held
                .leases
                .iter()
                .map(|lease| lease.count().min(revoked_below.saturating_sub(lease.tag)));
            let was_revoked = below.sum::<u64>() < asked;
            if let Some(timeout) = held.queue.ack_timeout(state) {
                let now = held.queue.context.last_upkeep();
                held.deadline = now.map(|now| now.uptime + timeout + UPKEEP_LAG);
            }
            state.held += held.count();
            state.readers[index].held += held.count();
            self.resume(state, index);
            was_revoked.then_some(Closed::AckTimeout)
        });
        held.lost = taken.unwrap_or_else(Some);
        held
    }

    /// Returns all the messages that the consumer has not acknowledged, as it leaves in good order.
    pub fn return_all(&self, why: ReturnCause) {
        self.hold(std::iter::once(0..Tag::MAX)).give_back(why);
    }
}

impl Queue {
    /// Whether the messages that its consumers reject, or that fail too often, become dead letters.
    pub fn has_dead_letters(&self) -> bool {
        self.keeps_dead_letters(&self.state.lock())
    }

    /// A subscription that is not a durable has dead letters only if it names a queue for them.
    pub(super) fn keeps_dead_letters(&self, state: &State) -> bool {
        matches!(self.kind, QueueKind::Named(_) | QueueKind::Durable(_))
            || state
                .limits
                .delivery
                .as_ref()
                .is_some_and(|delivery| delivery.dead_letter_queue.is_some())
    }

    /// Sets messages aside. The next upkeep makes them dead letters, in `publish/dead_letters.rs`.
    pub(super) fn set_aside(&self, state: &mut State, leases: Vec<Lease>, cause: SetAsideCause) {
        if !leases.is_empty() {
            self.context.set_aside.lock().insert(self.id);
            self.context.alarm.ring();
        }
        for mut lease in leases {
            lease.run.batch.take_if(|_| lease.run.stored);
            state.held += lease.count();
            state.set_aside.push((cause, lease));
        }
    }

    /// Takes the first of the messages that are set aside, all for one cause. If more are left, the
    /// queue stays on upkeep's list.
    pub(super) fn take_set_aside(self: &Arc<Self>) -> Option<(HeldDeliveries, SetAsideCause)> {
        let (state, mut bytes) = (&mut *self.lock_to_change(), 0);
        let (cause, _) = *state.set_aside.first()?;
        let step = state.set_aside.iter().take_while(|(other, lease)| {
            let has_room = bytes < MOVE_STEP_BYTES;
            bytes += lease.run.bytes;
            has_room && *other == cause
        });
        let count = step.count();
        let leases = state.set_aside.drain(..count).map(|(_, lease)| lease).collect();
        if !state.set_aside.is_empty() {
            self.context.set_aside.lock().insert(self.id);
        }
        Some((HeldDeliveries::new(self.clone(), leases), cause))
    }
}

impl HeldDeliveries {
    /// The caller counts the leases in the queue's `held`.
    pub(super) fn new(queue: Arc<Queue>, leases: Vec<Lease>) -> Self {
        Self { queue, leases, reader: None, deadline: None, lost: None }
    }

    /// Whether the messages have been held for longer than their queue's `ack-timeout`.
    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| {
            self.queue.context.last_upkeep().is_some_and(|now| now.uptime > deadline)
        })
    }

    /// Whether [`Self::is_overdue`] can ever become true.
    pub fn has_deadline(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    pub fn count(&self) -> u64 {
        self.leases.iter().map(|lease| lease.run.tally().count).sum()
    }

    /// Returns the messages to their places in the queue. The ticket covers any failure that this
    /// counts.
    pub fn give_back(mut self, why: ReturnCause) -> Ticket {
        self.return_to_queue(why)
    }

    fn return_to_queue(&mut self, why: ReturnCause) -> Ticket {
        self.end(|queue, state, leases| match state.closed {
            None => queue.take_back(state, leases, why),
            Some(_) => {
                let count = leases.iter().map(|lease| lease.run.tally().count).sum();
                queue.count_drops(DropReason::QueueDeleted, count);
                Ticket::default()
            }
        })
    }

    /// Stops holding the messages, and hands them to `settle`. Every way out goes through here, so
    /// the counts stay right.
    fn end(&mut self, settle: impl FnOnce(&Queue, &mut State, Vec<Lease>) -> Ticket) -> Ticket {
        if self.leases.is_empty() {
            return Ticket::default();
        }
        let (count, state) = (self.count(), &mut *self.queue.lock_to_change());
        state.held -= count;
        if let Some(index) = self.reader.as_ref().and_then(|id| state.reader(id)) {
            state.readers[index].held -= count;
        }
        settle(&self.queue, state, std::mem::take(&mut self.leases))
    }

    /// The size of the messages whose bodies are in memory.
    pub fn loaded_bytes(&self) -> u64 {
        self.leases
            .iter()
            .filter(|lease| lease.run.batch.is_some())
            .map(|lease| lease.run.bytes)
            .sum()
    }

    /// Frees the bodies that are also in the store. [`Self::read`] loads them again.
    pub(in crate::broker) fn unload(&mut self) {
        self.leases
            .iter_mut()
            .filter(|lease| lease.run.stored)
            .for_each(|lease| lease.run.batch = None);
    }

    /// Gives `visit` every one of the messages, with the number of their unsuccessful deliveries. It
    /// reads from the store those that are not in memory.
    pub(in crate::broker) fn read(
        &self,
        mut visit: impl FnMut(&BudgetedBatch, Range<u32>, u32),
    ) -> Result<(), StoreError> {
        let mut last = None;
        for Lease { class, run, .. } in &self.leases {
            let same_entry = last.take().filter(|(seq, _)| *seq == run.seq).map(|(_, batch)| batch);
            let batch = run.batch.clone().or(same_entry);
            let batch =
                batch.map_or_else(|| self.queue.storage().read_batch(*class, run.seq), Ok)?;
            visit(&batch, run.range.clone(), run.attempts.unsuccessful());
            last = Some((run.seq, batch));
        }
        Ok(())
    }

    /// The mutations that remove the messages from the store. Their leases keep the queue's floor
    /// down until `finish`, so no later acknowledgement can move the floor past them.
    pub(in crate::broker) fn settlement(&self) -> Vec<Mutation> {
        self.queue.settlement(
            &self.queue.state.lock(),
            self.leases.iter().map(|lease| (lease.class, lease.run.clone())),
        )
    }

    /// Removes the messages from the queue. Call it when `settlement` is in the journal under
    /// `ticket`.
    pub(in crate::broker) fn finish(mut self, ticket: Ticket) {
        let count = self.count();
        self.end(|queue, state, leases| {
            if state.closed.is_none() {
                state.end_leases(&leases);
                if let Some(reader) = state.readers.first_mut() {
                    reader.forget_synced(queue.context.store.journal());
                    reader.note_unsynced(ticket, count);
                }
                state.wake_readers();
                queue.let_publishers_go(state);
            }
            ticket
        });
    }
}

impl Drop for HeldDeliveries {
    fn drop(&mut self) {
        let has_consumer = self.reader.is_some();
        self.return_to_queue(if has_consumer {
            ReturnCause::Failed
        } else {
            ReturnCause::Interrupted
        });
    }
}
