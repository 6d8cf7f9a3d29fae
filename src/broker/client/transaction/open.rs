//! One transaction, from its first message until its client is answered.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::limits::{FREE_MEMORY_BYTES, FlowControl, RollbackCause};
use super::prepare::Preparation;
use super::prepared::{Acknowledged, Prepared};
use super::received::Received;
use super::registry::{Leftover, Transactions};
use super::roll_forward::RollForward;
use super::stored::StoredTransaction;
use crate::access::Identity;
use crate::broker::budget::Reservation;
use crate::broker::client::resends::SendClaim;
use crate::broker::publish::{Publication, Publisher, Refusal};
use crate::broker::queue::{HeldDeliveries, ReturnCause};
use crate::message::Tally;
use crate::store::{Mutation, Ticket};

/// What a batch of sends costs in memory beyond its messages.
const BATCH_OVERHEAD_BYTES: u64 = 384;

enum Phase {
    Small,
    /// It has records, or will have them at its commit. The preparation begins with the commit.
    Large(Box<StoredTransaction>, Box<Preparation>),
    /// A large transaction that is marked as committed.
    RollingForward(Box<RollForward>),
    RollbackOnly(RollbackCause),
}

/// An open transaction. Dropping it is a rollback with [`ReturnCause::Failed`].
pub struct Transaction {
    shared: Arc<Transactions>,
    sender: Arc<Identity>,
    phase: Phase,
    /// All its sends and acknowledgements, and the bytes of the sends.
    size: Tally,
    /// The sends that are not in the store.
    sends: Publication,
    sent: Tally,
    sent_memory: Reservation,
    received: Received,
    /// What the protocol keeps in memory about received messages.
    protocol_bytes: u64,
    received_memory: Reservation,
    /// Charges a large transaction's received messages to the memory budget.
    budget: Reservation,
    /// Is stored with the commit.
    claim: Option<SendClaim>,
}

impl Transaction {
    pub(in crate::broker) fn new(shared: Arc<Transactions>, sender: Arc<Identity>) -> Self {
        Self {
            sender,
            phase: Phase::Small,
            size: Tally::default(),
            sends: Publication::default(),
            sent: Tally::default(),
            sent_memory: shared.sent_memory.reservation(),
            received: Received::default(),
            protocol_bytes: 0,
            received_memory: shared.received_memory.reservation(),
            budget: shared.context().budget.reservation(),
            claim: None,
            shared,
        }
    }

    /// Marks a prepared transaction as committed, in one commit with `mutation`. [`Self::poll_commit`]
    /// does the rest, or else upkeep.
    pub(in crate::broker::client) fn committing(
        shared: Arc<Transactions>,
        prepared: Prepared,
        mutation: Mutation,
    ) -> Self {
        let mut transaction = Self::new(shared, prepared.stored.sender());
        transaction.start_rolling_forward(prepared, vec![mutation]);
        transaction
    }

    /// Lets the broker recognise the commit if its client repeats it.
    pub fn commit_with(&mut self, claim: SendClaim) {
        self.claim = Some(claim);
    }

    /// How many messages it sends, and how many it acknowledges.
    pub(in crate::broker::client) fn counts(&self) -> (u64, u64) {
        let received = self.received.bundles.iter().map(|bundle| bundle.count).sum();
        (self.size.count.saturating_sub(received), received)
    }

    pub(in crate::broker::client) fn sender(&self) -> &Arc<Identity> {
        &self.sender
    }

    /// Why it cannot commit, if that is known already.
    pub(in crate::broker::client) fn rollback_cause(&self) -> Option<&RollbackCause> {
        if let Phase::RollbackOnly(cause) = &self.phase { Some(cause) } else { None }
    }

    /// Whether its commit takes many steps.
    pub fn is_large(&self) -> bool {
        matches!(self.phase, Phase::Large(..) | Phase::RollingForward(_))
    }

    /// Whether it is marked as committed, and has steps left to take.
    pub fn is_rolling_forward(&self) -> bool {
        matches!(self.phase, Phase::RollingForward(_))
    }

    /// Whether flow control has stopped the last step of a large commit.
    pub fn is_held_back(&self) -> bool {
        match &self.phase {
            Phase::Large(_, preparation) => preparation.is_held_back(),
            Phase::RollingForward(rest) => rest.is_held_back(),
            _ => false,
        }
    }

    /// Covers the sends that have gone to the store. A protocol must stop taking sends while more
    /// than a few of these tickets are not committed.
    pub fn last_write(&self) -> Ticket {
        match &self.phase {
            Phase::Large(stored, _) => stored.last_change(),
            Phase::RollingForward(rest) => rest.last_change(),
            _ => Ticket::default(),
        }
    }

    /// Whether it holds a message of a queue that has an `ack-timeout`.
    pub fn has_deadline(&self) -> bool {
        self.received.has_deadline()
    }

    /// Whether it holds a message for longer than that message's queue allows.
    pub fn is_overdue(&self) -> bool {
        self.received.is_overdue()
    }

    /// Makes the commit fail, and frees the sends. The received messages stay in the transaction
    /// until it ends. Otherwise a consumer that goes on would get them again, and use up all their
    /// deliveries within this one transaction.
    ///
    /// It does nothing to a large transaction that is marked as committed.
    pub fn set_rollback_only(&mut self, cause: RollbackCause) {
        if matches!(self.phase, Phase::Small | Phase::Large(..)) {
            self.leave_phase(Phase::RollbackOnly(cause));
            self.take_sends();
        }
    }

    /// Makes the commit fail, and returns the received messages to their queues as failed.
    pub fn time_out(&mut self) {
        self.set_rollback_only(RollbackCause::Overdue);
        self.take_received().give_back(ReturnCause::Failed);
    }

    /// Returns the received messages to their queues. The ticket covers the failures that this
    /// counts. It is too late for a large transaction that is marked as committed, and upkeep
    /// finishes that.
    pub fn roll_back(mut self, cause: ReturnCause) -> Ticket {
        self.take_received().give_back(cause)
    }

    /// Passes on the records that the phase has, to be deleted or rolled forward.
    fn leave_phase(&mut self, next: Phase) {
        match std::mem::replace(&mut self.phase, next) {
            Phase::Large(stored, _) => self.shared.discard(stored),
            Phase::RollingForward(rest) if !rest.is_done() => {
                self.shared.leave(Leftover::Committed(rest))
            }
            _ => {}
        }
    }

    fn take_sends(&mut self) -> Publication {
        self.sent = Tally::default();
        self.sent_memory.set(0);
        std::mem::take(&mut self.sends)
    }

    fn take_received(&mut self) -> Received {
        self.received_memory.set(self.protocol_bytes);
        self.budget.set(0);
        std::mem::take(&mut self.received)
    }

    fn become_large(&mut self) {
        if let Phase::Small = self.phase {
            let store = self.shared.context().store.clone();
            let stored = StoredTransaction::new(store, &self.sender, &self.shared.disk);
            self.phase = Phase::Large(Box::new(stored), Box::default());
        }
    }

    /// Counts `more` towards the limits. If it does not fit, this returns `false` and makes the
    /// transaction rollback-only.
    fn grow(&mut self, more: Tally) -> bool {
        let (small, most) = (self.shared.limits().small, self.shared.limits().most);
        let size =
            Tally { count: self.size.count + more.count, bytes: self.size.bytes + more.bytes };
        if size.count > most.count || size.bytes > most.bytes {
            self.set_rollback_only(RollbackCause::TooLarge(most));
            return false;
        } else if size.count > small.count || (more.bytes > 0 && self.size.bytes > small.bytes) {
            self.become_large();
        }
        self.size = size;
        true
    }

    /// Adds messages to send, and returns the refusals among them. Any refusal makes the transaction
    /// rollback-only.
    pub fn send(&mut self, mut publication: Publication) -> Vec<Refusal> {
        let (refusals, len) = (std::mem::take(&mut publication.refusals), publication.len());
        if let Some(Refusal { code, reason, .. }) = refusals.first() {
            self.set_rollback_only(RollbackCause::Refused(*code, reason.clone()));
            return refusals;
        }
        let (size, batches) =
            (publication.tally(), publication.segments.len() + publication.scheduled.len());
        let memory_bytes =
            self.sent_memory.bytes() + size.bytes + batches as u64 * BATCH_OVERHEAD_BYTES;
        if matches!(self.phase, Phase::Small | Phase::Large(..)) && self.grow(size) {
            self.sent += size;
            self.sends.append(publication);
            self.sent_memory.set(memory_bytes);
            self.store_sends_if_due();
        }
        let Phase::RollbackOnly(cause) = &self.phase else { return refusals };
        let refusal =
            |code| Refusal { positions: (0..len).into(), code, reason: cause.to_string() };
        cause.refusal_code().map(refusal).into_iter().collect()
    }

    fn store_sends_if_due(&mut self) {
        let part = self.shared.limits().part;
        let fills_a_part = self.sent.count >= part.count || self.sent.bytes >= part.bytes;
        let is_short_of_memory = self.sent_memory.bytes() > FREE_MEMORY_BYTES
            && self.sent_memory.total_bytes() > self.shared.max_sent_bytes();
        if is_short_of_memory || (fills_a_part && self.is_large()) {
            self.become_large();
            self.store_sends();
        }
    }

    /// Moves a large transaction's sends from memory to the store.
    fn store_sends(&mut self) {
        let (bytes, sends) = (self.sent.bytes, self.take_sends());
        let Phase::Large(stored, _) = &mut self.phase else { return };
        if stored.has_disk_room(bytes) {
            sends.encode_parts(self.shared.limits().part, |part| stored.add_sends(&part));
        } else {
            self.set_rollback_only(RollbackCause::DiskFull);
        }
    }

    /// Whether the received messages may take more memory. If not, this makes the transaction
    /// rollback-only.
    fn may_take_memory(&mut self) -> bool {
        let limit_bytes = self.shared.max_received_bytes();
        let may = self.received_memory.bytes() <= FREE_MEMORY_BYTES
            || self.received_memory.total_bytes() <= limit_bytes;
        if !may {
            self.set_rollback_only(RollbackCause::OutOfMemory(limit_bytes));
        }
        may
    }

    /// Counts memory that the protocol keeps about received messages until the transaction ends.
    /// If there is no room, this returns `false` and makes the transaction rollback-only.
    pub fn keep_in_memory(&mut self, bytes: u64) -> bool {
        let fits = self.may_take_memory();
        if fits {
            self.protocol_bytes += bytes;
            self.received_memory.set(self.protocol_bytes + self.received.memory_bytes());
        }
        fits
    }

    /// Adds messages to acknowledge. Those that do not fit go back to their queue at once.
    pub fn acknowledge(&mut self, mut held: HeldDeliveries) {
        if let Some(reason) = held.lost.take() {
            self.set_rollback_only(RollbackCause::ConsumerClosed(reason));
        }
        if !(self.may_take_memory() && self.grow(Tally { count: held.count(), bytes: 0 })) {
            held.give_back(ReturnCause::Interrupted);
            return;
        }
        self.received.add(held, self.shared.limits().part.count);
        self.received_memory.set(self.protocol_bytes + self.received.memory_bytes());
        if self.is_large() {
            self.budget.set(self.received.overhead_bytes());
        }
    }

    /// Commits, or says why the caller has to roll back. Once the ticket is committed, all the sends
    /// are in their queues.
    ///
    /// For a large transaction each call takes one bounded step, and wakes `waker` for the next.
    /// Nothing may be added to the transaction between the calls.
    pub fn poll_commit(
        &mut self,
        publisher: &mut Publisher,
        waker: &Waker,
        flow_control: FlowControl,
    ) -> Poll<Result<Ticket, RollbackCause>> {
        if self.is_large() && self.sent.count > 0 {
            self.store_sends();
        }
        match &mut self.phase {
            Phase::RollbackOnly(cause) => return Poll::Ready(Err(cause.clone())),
            Phase::Small => return self.poll_commit_small(publisher, flow_control.waker(waker)),
            Phase::Large(..) => {
                let prepared = ready!(self.poll_prepare(publisher, waker, flow_control))?;
                let claim = self.claim.take();
                self.start_rolling_forward(prepared, claim.iter().map(SendClaim::record).collect());
                claim.inspect(|claim| claim.note_accepted(self.last_write()));
            }
            Phase::RollingForward(rest) => {
                let step =
                    ready!(rest.poll_step(self.shared.limits().part.count, waker, flow_control));
                // After an error the mark alone decides, and the ticket covers it.
                if step.is_err() || rest.is_done() {
                    let ticket = rest.last_change();
                    self.leave_phase(Phase::Small);
                    return Poll::Ready(Ok(ticket));
                }
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    fn poll_commit_small(
        &mut self,
        publisher: &mut Publisher,
        waker: Option<&Waker>,
    ) -> Poll<Result<Ticket, RollbackCause>> {
        let bundles = &self.received.bundles;
        let mutations = || {
            let settlements = bundles.iter().flat_map(|bundle| bundle.held.settlement());
            settlements.chain(self.claim.iter().map(SendClaim::record)).collect()
        };
        let ticket = ready!(publisher.poll_all_or_none(&self.sends, waker, mutations))?;
        self.claim.take().inspect(|claim| claim.note_accepted(ticket));
        self.take_sends();
        self.take_received().bundles.into_iter().for_each(|bundle| bundle.held.finish(ticket));
        Poll::Ready(Ok(ticket))
    }

    /// Takes one step towards a prepared transaction, and wakes `waker` for the next. Once it is
    /// ready with that, this transaction is empty.
    pub(in crate::broker::client) fn poll_prepare(
        &mut self,
        publisher: &Publisher,
        waker: &Waker,
        flow_control: FlowControl,
    ) -> Poll<Result<Prepared, RollbackCause>> {
        self.become_large();
        if self.sent.count > 0 {
            self.store_sends();
        }
        let step_count = self.shared.limits().part.count;
        let step = match &mut self.phase {
            Phase::Large(stored, preparation) => {
                ready!(preparation.poll_step(
                    stored,
                    &self.received,
                    step_count,
                    publisher,
                    waker,
                    flow_control
                ))
            }
            Phase::RollbackOnly(cause) => Err(cause.clone()),
            Phase::Small | Phase::RollingForward(_) => {
                unreachable!("a transaction is prepared once")
            }
        };
        if let Some(promises) = step.inspect_err(|cause| self.set_rollback_only(cause.clone()))?
            && let Phase::Large(stored, _) = std::mem::replace(&mut self.phase, Phase::Small)
        {
            let bundles = std::mem::take(&mut self.received).bundles;
            let acknowledged = Acknowledged {
                parts: bundles.into_iter().map(|bundle| Some(bundle.held)).collect(),
                memory: vec![self.received_memory.take(), self.budget.take()],
            };
            return Poll::Ready(Ok(Prepared { stored: *stored, promises, acknowledged }));
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    fn start_rolling_forward(&mut self, prepared: Prepared, mutations: Vec<Mutation>) {
        let publisher = self.shared.pipeline.publisher(self.sender.clone());
        self.phase =
            Phase::RollingForward(Box::new(RollForward::start(prepared, publisher, mutations)));
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.leave_phase(Phase::Small);
        self.take_received().give_back(ReturnCause::Failed);
    }
}
