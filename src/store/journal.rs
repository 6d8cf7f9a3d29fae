//! The one ordered stream of changes.
//!
//! Changes are staged here, and committed in groups by whoever drives the journal: a `Writer`, or
//! the leader of a replicated router. A [`Ticket`] is committed only when its change and all
//! earlier ones are synced and their callbacks have run. After one failure no further ticket is
//! ever committed, since nobody knows what a failed sync has left on disk.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use super::error::StoreError;
use super::mutation::Mutation;
use super::ticket::{Ticket, Waiters};
use super::timings::Timings;
use crate::contention::{self, CountedMutex};
use crate::message::Seq;

/// Publishers wait while this much is staged.
const MAX_STAGED_BYTES: usize = 8 * 1024 * 1024;
/// A group of this size takes no more changes. Without the limit, publishers that found room at the
/// same moment, and changes that never wait for room, could make a group that is too large to
/// replicate.
const FULL_GROUP_BYTES: usize = 4 * MAX_STAGED_BYTES;
/// How long an [`Urgency::Lazy`] change waits to share a sync with an urgent one.
const LINGER: Duration = Duration::from_millis(5);

/// How soon a change has to be synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Somebody is waiting for the change.
    Immediate,
    /// The change can wait a few milliseconds to share a sync, as a consumer's acknowledgement can.
    Lazy,
}

/// Runs when its change is synced. See [`Journal::submit_then`].
type OnCommit = Box<dyn FnOnce(Seq) + Send>;

/// Changes that are committed together.
#[derive(Default)]
pub struct Group {
    pub mutations: Vec<Mutation>,
    /// A sequence number above all that had been given out when the group was taken.
    pub next_seq: Seq,
    callbacks: Vec<(Seq, OnCommit)>,
    /// When each change that stores messages was staged.
    publications: Vec<Instant>,
    /// The ticket of the group's last change.
    last: Ticket,
    bytes: usize,
    /// One of the changes is [`Urgency::Immediate`].
    is_urgent: bool,
    /// It takes no more changes, whatever its size.
    is_sealed: bool,
}

#[derive(Default)]
struct State {
    /// The groups that wait to be committed. All but the last are full or sealed.
    staged: VecDeque<Group>,
    /// The last ticket that was given out.
    last: Ticket,
    closed: bool,
    failure: Option<StoreError>,
    /// How many [`Atomic`] sections are open. The last group is neither taken nor ended meanwhile.
    open_sections: usize,
    /// A section has kept the last group from being taken.
    is_overdue: bool,
}

/// While this exists, all changes join one group. So a crash keeps all of them or none.
pub struct Atomic<'a>(&'a Journal);

impl Drop for Atomic<'_> {
    fn drop(&mut self) {
        let state = &mut *self.0.state.lock();
        state.open_sections -= 1;
        if state.open_sections == 0 && std::mem::take(&mut state.is_overdue) {
            // Otherwise the next section could begin before the writer has woken.
            state.staged.back_mut().into_iter().for_each(|group| group.is_sealed = true);
            self.0.work.notify_one();
        }
    }
}

/// Puts all changes to one store in order, and tells their callers when they are committed.
pub struct Journal {
    state: CountedMutex<State>,
    /// Wakes the thread that waits in [`Self::next_group`].
    work: Condvar,
    waiters: Waiters,
    next_seq: AtomicU64,
    /// The highest ticket that is committed.
    committed: AtomicU64,
    /// Set under the lock while publishers must wait, so that they need no lock otherwise.
    is_crowded: AtomicBool,
    /// The last ticket that was given to an urgent change.
    last_urgent: AtomicU64,
    /// From the staging of a change that stores messages until its commit.
    pub publication_times: Timings,
    /// Each synced write of a store that is not replicated.
    pub sync_times: Timings,
}

impl Journal {
    pub(super) fn new(next_seq: Seq) -> Self {
        Self {
            state: CountedMutex::new(State::default(), &contention::JOURNAL),
            work: Condvar::new(),
            waiters: Waiters::default(),
            next_seq: next_seq.0.into(),
            committed: 0.into(),
            is_crowded: false.into(),
            last_urgent: 0.into(),
            publication_times: Timings::default(),
            sync_times: Timings::default(),
        }
    }

    /// Takes `count` sequence numbers, and returns the first. They are above all numbers taken
    /// before, in this run or an earlier one.
    pub fn take_seqs(&self, count: u32) -> Seq {
        Seq(self.next_seq.fetch_add(count.into(), Ordering::Relaxed))
    }

    /// Stages mutations that are committed atomically. With no mutations, the ticket is a barrier:
    /// it is committed once all earlier changes are.
    pub fn submit(
        &self,
        mutations: impl IntoIterator<Item = Mutation>,
        urgency: Urgency,
    ) -> Ticket {
        self.stage(mutations, urgency, None)
    }

    /// Stages an urgent change, and runs `callback` once it is synced. Callbacks run in journal
    /// order.
    ///
    /// The callback gets the sequence number of the change's first append. The numbers of each
    /// later append follow on from those of the one before.
    pub fn submit_then(
        &self,
        mutations: Vec<Mutation>,
        callback: impl FnOnce(Seq) + Send + 'static,
    ) -> Ticket {
        self.stage(mutations, Urgency::Immediate, Some(Box::new(callback)))
    }

    /// Begins a section in which several parts can each submit their changes, and have them
    /// committed as one. Nothing is committed meanwhile, so it must be short and must not wait.
    pub fn atomic(&self) -> Atomic<'_> {
        self.state.lock().open_sections += 1;
        Atomic(self)
    }

    fn stage(
        &self,
        mutations: impl IntoIterator<Item = Mutation>,
        urgency: Urgency,
        callback: Option<OnCommit>,
    ) -> Ticket {
        let mut state = self.state.lock();
        state.last.0 += 1;
        let ticket = state.last;
        if state.closed {
            return ticket;
        }
        let in_section = state.open_sections > 0;
        let open = state.staged.pop_back_if(|group| {
            !group.is_sealed && (in_section || group.bytes < FULL_GROUP_BYTES)
        });
        let first_in_group = open.is_none();
        let group = state.staged.push_back_mut(open.unwrap_or_default());
        let start = group.mutations.len();
        group.mutations.extend(mutations);
        let added = &mut group.mutations[start..];
        group.bytes += 128 + added.iter().map(Mutation::memory_bytes).sum::<usize>();
        let first_seq = self.number_appends(added);
        if added.iter().any(|mutation| matches!(mutation, Mutation::Append(_))) {
            group.publications.push(Instant::now());
        }
        group.callbacks.extend(callback.map(|callback| (first_seq, callback)));
        group.last = ticket;
        if group.bytes >= MAX_STAGED_BYTES {
            self.is_crowded.store(true, Ordering::Relaxed);
        }
        let became_urgent =
            urgency == Urgency::Immediate && !std::mem::replace(&mut group.is_urgent, true);
        drop(state);
        if became_urgent {
            self.last_urgent.fetch_max(ticket.0, Ordering::Relaxed);
        }
        if first_in_group || became_urgent {
            self.work.notify_one();
        }
        ticket
    }

    /// Gives the appends consecutive sequence numbers, and returns the first.
    fn number_appends(&self, mutations: &mut [Mutation]) -> Seq {
        let count = |mutation: &Mutation| match mutation {
            Mutation::Append(append) => append.count,
            _ => 0,
        };
        let first = self.take_seqs(mutations.iter().map(count).sum());
        let mut next = first;
        for mutation in mutations {
            if let Mutation::Append(append) = mutation {
                (append.seq, next) = (next, next + append.count);
            }
        }
        first
    }

    pub fn is_committed(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.committed.load(Ordering::Acquire)
    }

    /// Ready once `ticket` is committed, or the journal has failed.
    pub fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StoreError>> {
        if self.is_committed(ticket) {
            return Poll::Ready(Ok(()));
        }
        self.waiters.wait_for(ticket, waker, || self.is_committed(ticket))
    }

    pub async fn committed(&self, ticket: Ticket) -> Result<(), StoreError> {
        std::future::poll_fn(|context| self.poll(ticket, context.waker())).await
    }

    /// Ready while little enough is staged for a publisher to add more.
    pub fn poll_room(&self, waker: &Waker) -> Poll<()> {
        if !self.is_crowded.load(Ordering::Relaxed) {
            return Poll::Ready(());
        }
        let state = self.state.lock();
        if state.staged.iter().all(|group| group.bytes < MAX_STAGED_BYTES) {
            self.is_crowded.store(false, Ordering::Relaxed);
            return Poll::Ready(());
        }
        // Any commit wakes it, and so does the taking of a large group.
        self.waiters.wait_for(Ticket::default(), waker, || false).map(drop)
    }

    /// Resolves when a commit has failed, or the journal is closed.
    pub async fn failed(&self) -> StoreError {
        self.committed(Ticket(u64::MAX)).await.err().unwrap_or(StoreError::Closed)
    }

    pub fn failure(&self) -> Option<StoreError> {
        self.state.lock().failure.clone()
    }

    /// Takes the oldest staged group without waiting. The caller must pass it to
    /// [`Self::complete`].
    pub fn take_group(&self) -> Option<Group> {
        self.take_first(self.state.lock())
    }

    fn take_first(&self, mut state: parking_lot::MutexGuard<'_, State>) -> Option<Group> {
        if state.must_wait_for_section() {
            return None;
        }
        let mut group = state.staged.pop_front()?;
        group.next_seq = self.take_seqs(0);
        if group.bytes >= MAX_STAGED_BYTES {
            drop(state);
            self.waiters.wake_through(Ticket(self.committed.load(Ordering::Acquire)));
        }
        Some(group)
    }

    /// Whether an urgent change has been staged and is not committed. It takes no lock.
    pub(super) fn has_urgent_change(&self) -> bool {
        !self.is_committed(Ticket(self.last_urgent.load(Ordering::Relaxed)))
    }

    /// Blocks until there is a group to commit. It returns `None` once the journal is closed and
    /// empty.
    pub fn next_group(&self) -> Option<Group> {
        let mut state = self.state.lock();
        self.work.wait_while(&mut state, |state| state.staged.is_empty() && !state.closed);
        let lingers = |state: &mut State| {
            !state.closed && state.staged.front().is_some_and(|group| !group.is_urgent)
        };
        self.work.wait_while_for(&mut state, lingers, LINGER);
        self.work.wait_while(&mut state, State::must_wait_for_section);
        self.take_first(state)
    }

    /// Reports the outcome of committing a group. Groups must be completed in the order in which
    /// they were taken.
    pub fn complete(&self, group: Group, outcome: Result<(), StoreError>) {
        match outcome {
            Ok(()) => {
                group.callbacks.into_iter().for_each(|(seq, callback)| callback(seq));
                self.committed.store(group.last.0, Ordering::Release);
                self.waiters.wake_through(group.last);
                self.publication_times.end(&group.publications);
            }
            Err(error) => self.fail(error),
        }
    }

    /// Fails every change that is not committed yet, and all later ones.
    pub fn fail(&self, error: StoreError) {
        let mut state = self.state.lock();
        let error = state.failure.get_or_insert(error).clone();
        state.closed = true;
        let staged = std::mem::take(&mut state.staged);
        drop(state);
        drop(staged);
        self.work.notify_one();
        self.waiters.fail(error);
    }

    /// Stops taking changes. Those that are already staged can still be committed.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.work.notify_one();
    }
}

impl State {
    /// Whether an open section may still add to the first group. If so, the section's end wakes the
    /// writer.
    fn must_wait_for_section(&mut self) -> bool {
        let is_open = self.staged.len() == 1 && !self.staged[0].is_sealed;
        let must_wait = self.open_sections > 0 && is_open;
        self.is_overdue |= must_wait;
        must_wait
    }
}
