//! A connection's local transactions, from `declare` until `discharge.rs` commits them. Any of the
//! connection's sessions can work in any of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::codec::{Fault, Malformed, Value, code, condition};
use super::delivery_state::{Outcome, TransactionId, transaction_id, write_outcome};
use super::endpoint::{Disposition, Role, SessionEndpoint};
use super::unsettled::{SentRange, Unsettled};
use crate::access::Identity;
use crate::broker::client::{
    ClientApi, HeldDeliveries, Publication, Refusal, RefusalCode, ReturnCause, RollbackCause,
    SMALL_TRANSACTION, Ticket, Transaction,
};
use crate::message::{Tally, Uptime};
use crate::protocol::publishing::HeldBytes;

const MAX_TRANSACTIONS: usize = 1024;
/// The connection is not read while this many writes of its large transactions are under way.
const MAX_WRITES: usize = 2;
/// How often received messages are checked against their queues' `ack-timeout`.
const OVERDUE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// What a commit counts towards the connection's [`HeldBytes`] while it waits.
pub const PENDING_COMMIT_BYTES: usize = 512;

/// A link on which the client declares and discharges transactions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Coordinator {
    pub channel: u16,
    pub handle: u32,
}

/// The delivery of a `declare` or a `discharge`.
#[derive(Clone, Copy)]
pub struct ControlRequest {
    pub coordinator: Coordinator,
    pub delivery_id: u32,
    /// The router settles the delivery together with its answer.
    pub settles_first: bool,
}

impl ControlRequest {
    fn disposition(self) -> Disposition {
        let id = self.delivery_id;
        Disposition { role: Role::Receiver, first: id, last: id, settled: self.settles_first }
    }

    /// Accepts the request, or rejects it with `fault`, once `ticket` is committed.
    pub fn answer(self, ticket: Ticket, fault: Option<&Fault>, endpoint: &mut SessionEndpoint) {
        endpoint.defer_disposition(ticket, self.disposition(), |state| {
            write_outcome(fault, None, state)
        });
    }
}

/// An outcome that the client has given within a transaction, for deliveries that it has not settled.
pub struct Retirement<D> {
    pub channel: u16,
    pub deliveries: D,
    pub outcome: Outcome,
}

/// A transaction that is declared, and neither committed nor rolled back.
pub struct OpenTransaction {
    /// The link that declared it.
    coordinator: Coordinator,
    pub work: Transaction,
    /// Outcomes other than `accepted`, which take effect as soon as the commit is decided.
    pub after_commit: Vec<(HeldDeliveries, Outcome)>,
    /// How many messages have those outcomes, and how large those in memory are.
    after_commit_size: Tally,
    /// These deliveries stay with their consumer unless the transaction commits.
    pub unsettled: Vec<Retirement<Range<u64>>>,
    /// How many messages sent in it still lack their last frame.
    unfinished: usize,
}

impl OpenTransaction {
    fn new(coordinator: Coordinator, work: Transaction) -> Self {
        let (after_commit, after_commit_size, unsettled) = Default::default();
        Self { coordinator, work, after_commit, after_commit_size, unsettled, unfinished: 0 }
    }

    /// Adds deliveries, which get `outcome` if the transaction commits.
    pub fn add(&mut self, held: HeldDeliveries, outcome: Outcome) {
        if outcome == Outcome::Accepted {
            return self.work.acknowledge(held);
        } else if held.came_too_late() {
            self.work.set_rollback_only(RollbackCause::Overdue);
        }
        // These outcomes are applied all at once, so they stay within the size of a small commit.
        let more = Tally { count: held.count(), bytes: held.loaded_bytes() };
        let Tally { count, bytes } = self.after_commit_size;
        if count + more.count > SMALL_TRANSACTION.count || bytes > SMALL_TRANSACTION.bytes {
            self.set_rollback_only(format!(
                "a transaction gives an outcome other than accepted to at most {} messages, of {} MiB",
                SMALL_TRANSACTION.count,
                SMALL_TRANSACTION.bytes >> 20
            ));
        } else if self.work.keep_in_memory(more.bytes + held.overhead_bytes()) {
            self.after_commit_size += more;
            return self.after_commit.push((held, outcome));
        }
        held.give_back(ReturnCause::Interrupted);
    }

    /// Notes an outcome for deliveries that stay with their consumer until the commit.
    pub fn add_unsettled(&mut self, retired: Retirement<Range<u64>>) {
        if let Some(last) = self.unsettled.last_mut()
            && (last.channel, last.outcome, last.deliveries.end)
                == (retired.channel, retired.outcome, retired.deliveries.start)
        {
            last.deliveries.end = retired.deliveries.end;
        } else if self.work.keep_in_memory(2 * size_of_val(&retired) as u64) {
            self.unsettled.push(retired);
        }
    }

    fn has_deadline(&self) -> bool {
        self.work.has_deadline() || self.after_commit.iter().any(|(held, _)| held.has_deadline())
    }

    /// If a message has been in the transaction for longer than its queue's `ack-timeout`, all the
    /// received messages have failed, and the transaction can only roll back.
    fn time_out_if_overdue(&mut self) {
        if self.work.is_overdue() || self.after_commit.iter().any(|(held, _)| held.is_overdue()) {
            self.after_commit
                .drain(..)
                .for_each(|(held, _)| _ = held.give_back(ReturnCause::Failed));
            self.work.time_out();
        }
    }

    fn set_rollback_only(&mut self, reason: impl Into<String>) {
        self.work.set_rollback_only(RollbackCause::Protocol(reason.into()));
    }

    /// The ticket covers the failed deliveries that the rollback counts.
    fn roll_back(self, cause: ReturnCause) -> Ticket {
        let returned = self.after_commit.into_iter().map(|(held, _)| held.give_back(cause));
        returned.fold(self.work.roll_back(cause), Ticket::max)
    }

    /// Takes deliveries out of their session. If the link of any has ended, the transaction must
    /// fail: those have gone back to their queue, and the client would believe them consumed.
    pub fn take_deliveries(
        &mut self,
        unsettled: &mut Unsettled,
        ids: Range<u64>,
    ) -> Vec<SentRange> {
        if unsettled.has_forgotten_any(ids.clone()) {
            self.set_rollback_only("a link has ended before its deliveries were settled");
        }
        unsettled.take(ids)
    }
}

/// A transaction that the client has asked to commit. It waits here while flow control holds it
/// back, and between the steps of a large commit.
pub struct PendingCommit {
    pub open: OpenTransaction,
    /// The `discharge`. It may have come on another link than the `declare`.
    pub request: ControlRequest,
    /// Taken from `open.unsettled`. The router settles these when the commit is over.
    pub to_settle: Vec<Retirement<SentRange>>,
    /// Since when flow control has kept a large commit from taking a step.
    pub held_back_since: Option<Uptime>,
    /// Covers the outcomes of `open.after_commit` that have been applied.
    pub applied: Ticket,
}

/// All the transactions of one connection.
pub struct Transactions {
    broker: Arc<ClientApi>,
    identity: Arc<Identity>,
    open: BTreeMap<TransactionId, OpenTransaction>,
    pub commits: VecDeque<PendingCommit>,
    last_id: TransactionId,
    has_new_commit: bool,
    /// The writes of large transactions' sends that may not be committed yet, in order.
    writes: VecDeque<Ticket>,
    /// Some open transaction may hold messages that have an `ack-timeout`.
    may_have_deadline: bool,
    next_overdue_check: Uptime,
}

fn unknown() -> Fault {
    Fault::new(condition::UNKNOWN_ID, "there is no such transaction")
}

impl Transactions {
    pub fn new(broker: Arc<ClientApi>, identity: Arc<Identity>) -> Self {
        let (open, commits, last_id, has_new_commit, writes, may_have_deadline) =
            Default::default();
        Self {
            broker,
            identity,
            open,
            commits,
            last_id,
            has_new_commit,
            writes,
            may_have_deadline,
            next_overdue_check: Uptime::NEVER,
        }
    }

    /// The transaction in which the client gives an outcome.
    pub fn for_outcome(&mut self, id: TransactionId) -> Result<&mut OpenTransaction, Fault> {
        self.may_have_deadline = true;
        self.open.get_mut(&id).ok_or_else(unknown)
    }

    /// When [`Self::check_ack_timeouts`] has to be called again.
    pub fn deadline(&self) -> Uptime {
        self.next_overdue_check
    }

    /// Fails the transactions that have held a message for too long.
    #[inline]
    pub fn check_ack_timeouts(&mut self, now: Uptime) {
        if now >= self.next_overdue_check {
            self.open.values_mut().for_each(OpenTransaction::time_out_if_overdue);
            self.may_have_deadline = self.open.values().any(OpenTransaction::has_deadline);
            self.next_overdue_check = Uptime::NEVER;
        }
        if self.may_have_deadline && self.next_overdue_check == Uptime::NEVER {
            self.next_overdue_check = now + OVERDUE_CHECK_INTERVAL;
        }
    }

    /// Whether the client sends faster than the store takes its large transactions.
    #[inline]
    pub fn waits_for_disk(&self) -> bool {
        self.writes.len() >= MAX_WRITES
    }

    /// Forgets the writes that are committed. `waker` is woken when the next one is.
    #[inline]
    pub fn poll_writes(&mut self, waker: &Waker) {
        let commits = self.broker.commits();
        // A write that has failed makes its transaction's commit fail.
        while self.writes.pop_front_if(|ticket| commits.poll(*ticket, waker).is_ready()).is_some() {
        }
    }

    /// Whether a commit has been asked for since the last call.
    #[inline]
    pub fn take_has_new_commit(&mut self) -> bool {
        std::mem::take(&mut self.has_new_commit)
    }

    /// Notes which transaction, if any, a link's unfinished message was in before a frame, and which
    /// it is in now.
    #[inline]
    pub fn note_unfinished(&mut self, before: Option<TransactionId>, now: Option<TransactionId>) {
        for (id, change) in [(before, -1), (now, 1)] {
            if let Some(open) = id.and_then(|id| self.open.get_mut(&id)) {
                // A client can name a transaction before it declares it, and that was not counted.
                open.unfinished = open.unfinished.saturating_add_signed(change);
            }
        }
    }

    /// Makes a transaction fail, because a message that was sent in it will never be part of it.
    pub fn set_rollback_only(&mut self, id: Option<TransactionId>, reason: &str) {
        if let Some(open) = id.and_then(|id| self.open.get_mut(&id)) {
            open.set_rollback_only(reason);
        }
    }

    /// Forgets the deliveries of a session that has ended. The next session on the channel will use
    /// the same ids for other deliveries.
    pub fn forget_session(&mut self, channel: u16) {
        for commit in &mut self.commits {
            commit.to_settle.retain(|retired| retired.channel != channel);
        }
        let committing = self.commits.iter_mut().map(|commit| &mut commit.open);
        for open in self.open.values_mut().chain(committing) {
            if open.unsettled.extract_if(.., |retired| retired.channel == channel).count() > 0 {
                open.set_rollback_only("a session has ended before its deliveries were settled");
            }
        }
    }

    /// Handles the body of a message to the coordinator. An error closes the connection.
    pub fn control(
        &mut self,
        body: Value<'_>,
        request: ControlRequest,
        endpoint: &mut SessionEndpoint,
        held: &mut HeldBytes,
    ) -> Result<(), Fault> {
        match body.described()? {
            Some((code::DECLARE, fields)) => {
                let [global_id] = fields.fields()?;
                self.declare(global_id, request, endpoint);
            }
            Some((code::DISCHARGE, fields)) => {
                let [id, fails] = fields.fields()?;
                match self.open.remove(&transaction_id(id)) {
                    None => request.answer(Ticket::default(), Some(&unknown()), endpoint),
                    Some(open) if fails.is_true() => {
                        request.answer(open.roll_back(ReturnCause::Failed), None, endpoint)
                    }
                    Some(open) => self.start_commit(open, request, held),
                }
            }
            _ => {
                let problem = "a message to the coordinator is neither declare nor discharge";
                return Err(Malformed(problem).into());
            }
        }
        Ok(())
    }

    fn declare(
        &mut self,
        global_id: Value<'_>,
        request: ControlRequest,
        endpoint: &mut SessionEndpoint,
    ) {
        let mut refuse = |condition, text| {
            request.answer(Ticket::default(), Some(&Fault::new(condition, text)), endpoint)
        };
        if global_id != Value::Null {
            return refuse(condition::NOT_IMPLEMENTED, "there are only local transactions");
        } else if self.open.len() + self.commits.len() >= MAX_TRANSACTIONS {
            return refuse(
                condition::RESOURCE_LIMIT_EXCEEDED,
                "a connection has at most 1,024 transactions",
            );
        }
        self.last_id += 1;
        let work = self.broker.transaction(self.identity.clone());
        self.open.insert(self.last_id, OpenTransaction::new(request.coordinator, work));
        let id = self.last_id.to_be_bytes();
        endpoint.defer_disposition(Ticket::default(), request.disposition(), |state| {
            state.list(code::DECLARED, |declared| _ = declared.binary(&id));
        });
    }

    fn start_commit(
        &mut self,
        mut open: OpenTransaction,
        request: ControlRequest,
        held: &mut HeldBytes,
    ) {
        if open.unfinished > 0 {
            open.set_rollback_only("a message in it was sent only in part");
        }
        let (to_settle, held_back_since, applied) = Default::default();
        self.commits.push_back(PendingCommit {
            open,
            request,
            to_settle,
            held_back_since,
            applied,
        });
        self.has_new_commit = true;
        held.add(PENDING_COMMIT_BYTES);
    }

    /// Adds messages to a transaction, and returns the refusals among them.
    pub fn send(&mut self, id: TransactionId, publication: Publication) -> Vec<Refusal> {
        let Some(open) = self.open.get_mut(&id) else {
            return vec![Refusal {
                positions: (0..publication.len()).into(),
                code: RefusalCode::Invalid,
                reason: unknown().text.into(),
            }];
        };
        let before = open.work.last_write();
        let refusals = open.work.send(publication);
        self.writes.extend(Some(open.work.last_write()).filter(|after| *after > before));
        refusals
    }

    /// Rolls back the transactions of a coordinator's link that has ended. The client has not said
    /// that anything failed, so no delivery counts as a failure. A large transaction that is marked
    /// as committed is finished by the broker instead.
    pub fn abandon(&mut self, ended: Coordinator, held: &mut HeldBytes) {
        self.roll_back(|coordinator| coordinator == ended, ReturnCause::Interrupted, held);
    }

    /// Rolls back the transactions of a client that was lost while it worked on them.
    pub fn fail_all(&mut self, held: &mut HeldBytes) {
        self.roll_back(|_| true, ReturnCause::Failed, held);
    }

    fn roll_back(
        &mut self,
        selects: impl Fn(Coordinator) -> bool,
        cause: ReturnCause,
        held: &mut HeldBytes,
    ) {
        for (_, open) in self.open.extract_if(.., |_, open| selects(open.coordinator)) {
            open.roll_back(cause);
        }
        for commit in std::mem::take(&mut self.commits) {
            if selects(commit.request.coordinator) {
                held.remove(PENDING_COMMIT_BYTES);
                commit.open.roll_back(cause);
            } else {
                self.commits.push_back(commit);
            }
        }
    }
}
