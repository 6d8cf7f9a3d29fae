//! Queues. One type, [`Queue`], serves named queues, subscriptions, sessions, lanes and `routerdlq`.
//!
//! A queue holds only what is committed. A publisher *reserves* room for persistent messages, and
//! the journal *pushes* them after the sync, so nothing is delivered that a crash would take back.
//!
//! At any moment each message of a queue is in exactly one of these places:
//!
//! | Place | File | It leaves by |
//! |---|---|---|
//! | Waiting, in the memory or on the disk of a subqueue | `subqueue.rs`, `tail.rs`, `read_ahead.rs` | Being taken, expiring, or a sweep |
//! | Leased to a consumer | `reader.rs` | An acknowledgement, or going back to wait |
//! | In [`HeldDeliveries`], for a transaction or a move | `held.rs` | A commit, or going back to wait |
//! | Set aside: it has reached `max-deliveries`, or expired | `failures.rs`, `expiry.rs` | Upkeep, which makes it a dead letter |
//!
//! `take.rs` chooses a consumer's next messages. It asks `dispatch.rs` about those that belong to a
//! group (`groups.rs`) or that have failed (`back_off.rs`). `handover.rs` has what a queue does to
//! pass its messages to a queue of another router.
//!
//! `idle.rs` and `census.rs` keep the queues in which nothing happens out of all periodic work.
//!
//! The files use these words:
//!
//! | Word | Meaning |
//! |---|---|
//! | Subqueue | The messages of one class, in the order of their sequence numbers |
//! | Block | The messages that one commit added to a subqueue, as the store keeps them |
//! | Run | Consecutive messages of one batch, in memory |
//! | Lease | A run that a consumer has been sent and has not settled |
//!
//! [`Queues`] is the registry of all queues, and [`NamedQueues`] finds one by its address.

mod attempts;
mod back_off;
mod blocks;
mod census;
mod closed;
mod consumer;
mod context;
mod cursor;
mod definition;
mod delivery;
mod dispatch;
mod expiry;
mod failures;
mod flow;
mod frozen;
mod groups;
mod handover;
mod held;
mod idle;
mod in_doubt;
mod kind;
mod limits;
mod lost;
mod named;
mod next_page;
mod owners;
mod pause;
mod position;
mod read_ahead;
mod reader;
mod registry;
mod run;
mod search;
mod state;
mod stats;
mod subqueue;
mod sweep;
mod tail;
mod take;
#[cfg(test)]
mod tests;
mod timers;
mod transacted;
mod work_limit;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub use attempts::ReturnCause;
pub use census::{Fullness, IdleTotals};
pub use closed::Closed;
pub use consumer::Consumer;
pub(super) use context::QueueContext;
pub use cursor::ReadMode;
#[cfg(test)]
pub(super) use definition::Definition;
pub(super) use definition::{DurableRecord, Recovered, SuffixList};
pub use delivery::{Delivery, Tag};
pub(super) use expiry::ExpiryScan;
pub(super) use handover::Capacity;
pub use held::HeldDeliveries;
pub use idle::Survey;
pub use kind::QueueKind;
pub(super) use limits::{HardLimit, Limits, NEVER_TRIMMED, OverflowRule, Room, RootPolicy};
pub(super) use named::Destination;
pub use named::NamedQueues;
pub use next_page::PageRequest;
pub use registry::Queues;
pub(super) use state::{Arrival, Inheritance, SetAsideCause};
pub use stats::{ConsumerStats, QueueStats};
pub(super) use sweep::{Found, NotYet, Place, Sweep};
pub(super) use transacted::HeldRecord;

use super::budget::BudgetedBatch;
use super::drops::{DropReason, Drops};
use super::lineage::Ceded;
use super::lock::{Mutex, MutexGuard, RwLock, rank};
use crate::access::Identity;
use crate::message::{Class, Seq};
use crate::names::RouterId;
use crate::store::{Backlog, Mutation, QueueId, Ticket, Urgency};
use census::Activity;
use context::Storage;
pub use reader::MAX_IN_FLIGHT_IN_LANE;
use reader::max_unacknowledged;
use run::Run;
use state::State;

/// Messages in order of priority and arrival, and the consumers that read them. Its [`QueueKind`]
/// says what it is for.
pub struct Queue {
    id: QueueId,
    kind: QueueKind,
    context: Arc<QueueContext>,
    drops: Drops,
    /// Whether it has a consumer or a forwarder. This can be read without the lock.
    connected: AtomicBool,
    /// Set if a consumer is frozen, and perhaps for a while after that.
    may_be_frozen: AtomicBool,
    /// Whether the store says that it delivers from any depth. See `in_doubt.rs`.
    any_depth: AtomicBool,
    /// Set once its session or durable has moved to another member of the cluster. See `handover.rs`.
    moved: OnceLock<Box<OnceLock<(RouterId, u64)>>>,
    /// Set once it has been merged with a twin. See `handover.rs`.
    ceded: OnceLock<Box<Mutex<Vec<Ceded>, { rank::LEAF }>>>,
    /// The clients that the queue is for: a shared group's members, and otherwise at most one.
    owners: RwLock<Vec<Arc<Identity>>, { rank::LEAF }>,
    /// To change it, use [`Self::lock_to_change`].
    state: Mutex<State, { rank::QUEUE }>,
}

impl Queue {
    fn new(context: Arc<QueueContext>, id: QueueId, kind: QueueKind, limits: Limits) -> Self {
        Self {
            id,
            kind,
            context,
            drops: Drops::default(),
            connected: false.into(),
            may_be_frozen: false.into(),
            any_depth: false.into(),
            moved: OnceLock::new(),
            ceded: OnceLock::new(),
            owners: RwLock::default(),
            state: Mutex::new(State { limits, ..State::default() }),
        }
    }

    /// Locks the state, and makes the queue active if it was idle.
    #[inline]
    #[track_caller]
    fn lock_to_change(&self) -> MutexGuard<'_, State, { rank::QUEUE }> {
        let mut state = self.state.lock();
        if let Activity::Idle(fullness) = std::mem::take(&mut state.activity) {
            self.context.census.lock().wake(state.idle_entry(self.id, fullness));
        }
        state
    }

    /// Restores the queue from its stored totals, and returns the mutations that recovery makes.
    /// `attached` says that it had a consumer when the router stopped.
    fn recover(&self, backlogs: Vec<Backlog>, attached: bool) -> Vec<Mutation> {
        let mut state = self.lock_to_change();
        let mut mutations = Vec::new();
        for mut backlog in backlogs {
            if backlog.class.persistent {
                if attached {
                    let most = if self.is_all_in_doubt_after_a_crash() {
                        u64::MAX
                    } else {
                        max_unacknowledged(self.is_lane()).count
                    };
                    backlog.in_doubt = backlog.in_doubt.max(most).min(backlog.tally.count);
                }
                if backlog.in_doubt > 0 {
                    state.note_lost_consumer();
                }
                state.waiting += backlog.tally;
                state.subqueue(backlog.class).recover(&backlog);
            } else {
                // A non-persistent message arrives at most once, and a consumer may have had this
                // one.
                self.count_drops(DropReason::Restart, backlog.tally.count);
                mutations.push(Mutation::Discard(self.id, backlog.class));
            }
        }
        mutations.extend(attached.then(|| self.detached(&state)));
        mutations
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn kind(&self) -> &QueueKind {
        &self.kind
    }

    pub fn name(&self) -> String {
        match self.has_moved() {
            true => format!("moved${:x}", self.id.0),
            false => self.kind.queue_name(self.id),
        }
    }

    pub fn drops(&self) -> &Drops {
        &self.drops
    }

    pub fn is_stored(&self) -> bool {
        !matches!(
            self.kind,
            QueueKind::NonDurable(_)
                | QueueKind::Temporary { .. }
                | QueueKind::Session { stored: false, .. }
        )
    }

    pub fn has_consumers(&self) -> bool {
        self.connected.load(Ordering::Relaxed)
    }

    pub fn is_deleted(&self) -> bool {
        self.state.lock().closed.is_some()
    }

    /// Whether a message that has been sent no longer expires. MQTT finishes an exchange that it
    /// has begun, however late.
    fn finishes_deliveries(&self) -> bool {
        matches!(self.kind, QueueKind::Session { .. })
    }

    fn storage(&self) -> Storage<'_> {
        Storage {
            context: &self.context,
            queue: self.id,
            finishes_deliveries: self.finishes_deliveries(),
        }
    }

    pub fn is_lane(&self) -> bool {
        matches!(self.kind, QueueKind::Lane { .. })
    }

    /// Whether the store records what may have been delivered. A lane's destination recognises
    /// repeats, but a move out of the lane must know which messages may be there already.
    fn marks_redeliveries(&self) -> bool {
        self.is_stored()
    }

    fn set_paused(&self, is_paused: bool) {
        let state = &mut *self.lock_to_change();
        state.is_paused = is_paused;
        state.choose_active();
        // The backlog that a pause has built up must not stop the publishers when it ends.
        state.pacing.allow_for(state.waiting);
        self.let_publishers_go(state);
    }

    /// Counts dropped copies for this queue and for the router. The first unusual one for each
    /// reason is logged.
    pub fn count_drops(&self, reason: DropReason, count: u64) {
        self.context.drops.add(reason, count);
        let is_routine = matches!(
            reason,
            DropReason::Expired
                | DropReason::QueueDeleted
                | DropReason::Offline
                | DropReason::Purged
                | DropReason::NotAuthorized
                | DropReason::Duplicate
        );
        if self.drops.add(reason, count) && !is_routine {
            tracing::warn!(queue = ?self.name(), %reason, count, "dropping messages; further drops are counted, not logged");
        }
    }

    /// Takes non-persistent messages into memory. If they must be spooled through the journal
    /// instead, it reserves room for them and returns `false`.
    pub(super) fn offer(&self, class: Class, batch: &Arc<BudgetedBatch>) -> bool {
        let mut state = self.lock_to_change();
        let may_cache = self.may_cache();
        let subqueue = state.subqueue(class);
        if !self.is_stored()
            || (may_cache && subqueue.spooling == 0 && subqueue.has_room_in_memory())
        {
            self.append(&mut state, class, None, batch, Arrival::Published);
        } else if self.context.store.has_room() {
            subqueue.spooling += 1;
            state.reserved += batch.tally();
            return false;
        } else {
            self.count_drops(DropReason::DiskFull, batch.len().into());
        }
        true
    }

    /// Counts persistent messages towards the depth until the journal pushes them.
    pub(super) fn reserve(&self, batch: &BudgetedBatch) {
        self.lock_to_change().reserved += batch.tally();
    }

    /// As [`Self::reserve`], for non-persistent messages that must not be delivered before a commit.
    pub(super) fn reserve_non_persistent(&self, class: Class, batch: &BudgetedBatch) {
        let mut state = self.lock_to_change();
        state.subqueue(class).spooling += 1;
        state.reserved += batch.tally();
    }

    /// Adds the messages that were reserved, now that they are committed as the block `seq`.
    pub(super) fn push(
        &self,
        class: Class,
        seq: Seq,
        batch: &Arc<BudgetedBatch>,
        arrival: Arrival,
    ) {
        let mut state = self.lock_to_change();
        state.reserved -= batch.tally();
        if !class.persistent {
            let is_deleted = state.closed.is_some();
            let subqueue = state.subqueue(class);
            // Deleting the queue has reset the count.
            debug_assert!(subqueue.spooling > 0 || is_deleted, "nothing was reserved");
            subqueue.spooling = subqueue.spooling.saturating_sub(1);
        }
        self.append(&mut state, class, self.is_stored().then_some(seq), batch, arrival);
    }

    fn may_cache(&self) -> bool {
        self.has_consumers() && !self.context.budget.is_exhausted()
    }

    fn append(
        &self,
        state: &mut State,
        class: Class,
        stored_as: Option<Seq>,
        batch: &Arc<BudgetedBatch>,
        arrival: Arrival,
    ) {
        if state.closed.is_some() {
            return self.count_drops(DropReason::QueueDeleted, batch.len().into());
        }
        state.waiting += batch.tally();
        state.enqueued += u64::from(batch.len());
        // A group's messages are for its owner, whoever's turn it is.
        if state.readers.len() > 1 && !batch.has_groups() {
            state.deal(batch.len(), arrival == Arrival::Published);
        }
        let may_cache = self.may_cache();
        let subqueue = state.subqueue(class);
        match stored_as {
            Some(seq) if !(may_cache && subqueue.has_room_in_memory()) => {
                subqueue.leave_on_disk(seq, batch.tally());
                self.context.next_expiry.fetch_min(batch.earliest_expiry().0, Ordering::Relaxed);
            }
            _ => {
                // The numbers are taken under the lock, so that they rise in the order of the
                // queue.
                let seq = stored_as
                    .unwrap_or_else(|| self.context.store.journal().take_seqs(batch.len()));
                let run = Run::new(seq, stored_as.is_some(), batch.clone(), 0..batch.len());
                if batch.has_zero_lifetime && self.has_consumers() {
                    run.with_grace_for_zero_lifetimes()
                        .into_iter()
                        .for_each(|run| subqueue.push_back(run));
                } else {
                    subqueue.push_back(run);
                }
                state.note_expiry(batch.earliest_expiry());
            }
        }
        state.wake_readers();
    }

    /// The mutation that records, as the last consumer leaves, how many messages may have been
    /// delivered.
    fn detached(&self, state: &State) -> Mutation {
        Mutation::Detach(
            self.id,
            state
                .subqueues
                .iter()
                .map(|subqueue| (subqueue.class, subqueue.delivered_before()))
                .collect(),
        )
    }

    /// Drops every message, in memory and in the store, and disconnects the consumers.
    fn delete(&self, reason: Closed) -> Ticket {
        let mut state = self.lock_to_change();
        // A `HeldDeliveries` accounts for its own messages.
        let held = state.held - state.set_aside.iter().map(|(_, lease)| lease.count()).sum::<u64>();
        let count = state.waiting.count + state.unacknowledged() - held;
        self.count_drops(DropReason::QueueDeleted, count);
        state.readers.drain(..).for_each(|reader| reader.close(reason.clone()));
        (state.subqueues, state.set_aside, state.waiting, state.dispatch) = Default::default();
        state.held = held;
        self.connected.store(false, Ordering::Relaxed);
        state.closed = Some(reason);
        self.let_publishers_go(&mut state);
        match self.is_stored() {
            true => {
                let failures = self.delete_failure_records(&state);
                let any_depth = self.delete_any_depth_record();
                let mutations =
                    [Mutation::DeleteQueue(self.id)].into_iter().chain(failures).chain(any_depth);
                self.context.store.journal().submit(mutations, Urgency::Immediate)
            }
            false => Ticket::default(),
        }
    }
}
