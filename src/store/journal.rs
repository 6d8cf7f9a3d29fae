//! The one ordered stream of changes.
//!
//! Changes are staged here and committed in groups by whoever drives the journal. A [`Ticket`] is
//! good only when its change and all before it are synced and their follow-ups have run. After one
//! failure no ticket is ever good again: what a failed sync left on disk is unknown.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::error::StoreError;
use super::mutation::{Mutation, Seq};

/// Publishers wait while this much is staged.
const MAX_STAGED_BYTES: usize = 8 * 1024 * 1024;
/// How long an unhurried change waits to share a sync with a prompt one.
const LINGER: Duration = Duration::from_millis(5);

/// A change's place in the journal. The default is good from the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Somebody is waiting for it.
    Prompt,
    /// It can wait a few milliseconds, as a consumer's acknowledgement can.
    Unhurried,
}

type FollowUp = Box<dyn FnOnce(Seq) + Send>;

/// Changes that are committed together.
#[derive(Default)]
pub struct Group {
    pub mutations: Vec<Mutation>,
    /// Above every number given out so far.
    pub next_seq: Seq,
    follow_ups: Vec<(Seq, FollowUp)>,
    last: Ticket,
    bytes: usize,
    prompt: bool,
}

#[derive(Default)]
struct State {
    staged: Option<Group>,
    last: Ticket,
    closed: bool,
    failure: Option<StoreError>,
    waiting: Vec<(Ticket, Waker)>,
}

pub struct Journal {
    state: Mutex<State>,
    work: Condvar,
    next_seq: AtomicU64,
    committed: AtomicU64,
}

impl Journal {
    pub(super) fn new(next_seq: Seq) -> Self {
        Self {
            state: Mutex::default(),
            work: Condvar::new(),
            next_seq: next_seq.0.into(),
            committed: 0.into(),
        }
    }

    /// Takes `count` numbers that are above all taken before, in this run or an earlier one.
    pub fn take_seqs(&self, count: u32) -> Seq {
        Seq(self.next_seq.fetch_add(count.into(), Ordering::Relaxed))
    }

    /// Stages mutations that are committed all or none. With none, the ticket is a barrier.
    pub fn submit(&self, mutations: impl IntoIterator<Item = Mutation>, pace: Pace) -> Ticket {
        self.stage(mutations, pace, None)
    }

    /// As `submit`. Once they are synced, `follow_up` runs in journal order, with the number given
    /// to the first append; each later append's numbers follow on from the one before.
    pub fn submit_then(
        &self,
        mutations: Vec<Mutation>,
        follow_up: impl FnOnce(Seq) + Send + 'static,
    ) -> Ticket {
        self.stage(mutations, Pace::Prompt, Some(Box::new(follow_up)))
    }

    fn stage(
        &self,
        mutations: impl IntoIterator<Item = Mutation>,
        pace: Pace,
        follow_up: Option<FollowUp>,
    ) -> Ticket {
        let mut state = self.state.lock();
        state.last.0 += 1;
        let ticket = state.last;
        if state.closed {
            return ticket;
        }
        let first_in_group = state.staged.is_none();
        let group = state.staged.get_or_insert_default();
        let start = group.mutations.len();
        group.mutations.extend(mutations);
        let added = &mut group.mutations[start..];
        group.bytes += 128 + added.iter().map(Mutation::weight).sum::<usize>();
        let first_seq = self.number_appends(added);
        group.follow_ups.extend(follow_up.map(|follow_up| (first_seq, follow_up)));
        group.last = ticket;
        let hurries = pace == Pace::Prompt && !std::mem::replace(&mut group.prompt, true);
        drop(state);
        if first_in_group || hurries {
            self.work.notify_one();
        }
        ticket
    }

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

    pub fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StoreError>> {
        if self.is_committed(ticket) {
            return Poll::Ready(Ok(()));
        }
        let mut state = self.state.lock();
        if self.is_committed(ticket) {
            Poll::Ready(Ok(()))
        } else if let Some(failure) = &state.failure {
            Poll::Ready(Err(failure.clone()))
        } else {
            state.wait_for(ticket, waker);
            Poll::Pending
        }
    }

    pub async fn committed(&self, ticket: Ticket) -> Result<(), StoreError> {
        std::future::poll_fn(|context| self.poll(ticket, context.waker())).await
    }

    /// Ready while little enough is staged for a publisher to add more.
    pub fn poll_room(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.state.lock();
        if state.staged.as_ref().is_none_or(|group| group.bytes < MAX_STAGED_BYTES) {
            return Poll::Ready(());
        }
        state.wait_for(Ticket::default(), waker);
        Poll::Pending
    }

    /// Resolves when a commit has failed, or the journal is closed.
    pub async fn failed(&self) -> StoreError {
        self.committed(Ticket(u64::MAX)).await.err().unwrap_or(StoreError::Closed)
    }

    pub fn failure(&self) -> Option<StoreError> {
        self.state.lock().failure.clone()
    }

    /// What is staged, if anything is.
    pub fn take_group(&self) -> Option<Group> {
        let mut state = self.state.lock();
        let mut group = state.staged.take()?;
        group.next_seq = self.take_seqs(0);
        if group.bytes >= MAX_STAGED_BYTES {
            self.wake_committed(state);
        }
        Some(group)
    }

    /// Blocks until there is a group to commit. `None` once the journal is closed and empty.
    pub fn next_group(&self) -> Option<Group> {
        let mut state = self.state.lock();
        self.work.wait_while(&mut state, |state| state.staged.is_none() && !state.closed);
        let lingers = |state: &mut State| {
            !state.closed && state.staged.as_ref().is_some_and(|group| !group.prompt)
        };
        self.work.wait_while_for(&mut state, lingers, LINGER);
        drop(state);
        self.take_group()
    }

    /// Reports how committing a group went. Groups are completed in the order they were taken.
    pub fn complete(&self, group: Group, outcome: Result<(), StoreError>) {
        match outcome {
            Ok(()) => {
                group.follow_ups.into_iter().for_each(|(seq, follow_up)| follow_up(seq));
                self.committed.store(group.last.0, Ordering::Release);
                self.wake_committed(self.state.lock());
            }
            Err(error) => self.fail(error),
        }
    }

    fn wake_committed(&self, mut state: parking_lot::MutexGuard<'_, State>) {
        let due: Vec<_> =
            state.waiting.extract_if(.., |(ticket, _)| self.is_committed(*ticket)).collect();
        drop(state);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Fails every change that is not committed yet, and all later ones.
    pub fn fail(&self, error: StoreError) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(error);
        state.closed = true;
        let (waiting, staged) = (std::mem::take(&mut state.waiting), state.staged.take());
        drop(state);
        drop(staged);
        self.work.notify_one();
        waiting.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Takes no more changes; those already staged can still be committed.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.work.notify_one();
    }
}

impl State {
    fn wait_for(&mut self, ticket: Ticket, waker: &Waker) {
        // A task polls again whenever anything wakes it, so its last registration is often this one.
        let mut recent = self.waiting.iter().rev().take(8);
        if !recent.any(|(own, other)| *own == ticket && other.will_wake(waker)) {
            self.waiting.push((ticket, waker.clone()));
        }
    }
}
