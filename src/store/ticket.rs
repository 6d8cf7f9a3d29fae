//! Tickets, and the tasks that wait for them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::error::StoreError;
use crate::contention;

/// A change's position in the journal. The default ticket is always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

impl Ticket {
    /// The ticket as a number that rises with it, for keeping in an atomic.
    pub fn position(self) -> u64 {
        self.0
    }
}

const SHARDS: usize = 16;

thread_local! {
    static SHARD: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS
    };
}

#[derive(Default)]
struct Shard {
    waiting: Vec<(Ticket, Waker)>,
    failure: Option<StoreError>,
}

/// It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct LockedShard(Mutex<Shard>);

/// A task polls a ticket several times before it is committed. Each thread uses a list of its own, so
/// that this waits neither for other threads nor for those who stage changes.
#[derive(Default)]
pub struct Waiters([LockedShard; SHARDS]);

impl Waiters {
    /// Has `waker` woken for `ticket`, unless `is_committed` says that there is no need. A commit must
    /// make that true before it calls [`Self::wake_through`].
    pub fn wait_for(
        &self,
        ticket: Ticket,
        waker: &Waker,
        is_committed: impl FnOnce() -> bool,
    ) -> Poll<Result<(), StoreError>> {
        let mut shard = contention::JOURNAL.lock(&self.0[SHARD.with(|index| *index)].0);
        if is_committed() {
            return Poll::Ready(Ok(()));
        } else if let Some(failure) = &shard.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        let mut recent = shard.waiting.iter().rev().take(8);
        if !recent.any(|(awaited, known)| *awaited == ticket && known.will_wake(waker)) {
            shard.waiting.push((ticket, waker.clone()));
        }
        Poll::Pending
    }

    pub fn wake_through(&self, last: Ticket) {
        let mut due = Vec::new();
        for LockedShard(shard) in &self.0 {
            due.extend(shard.lock().waiting.extract_if(.., |(ticket, _)| *ticket <= last));
        }
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Wakes everybody. From now on each wait ends with `error`.
    pub fn fail(&self, error: StoreError) {
        self.0.iter().for_each(|shard| shard.0.lock().failure = Some(error.clone()));
        self.wake_through(Ticket(u64::MAX));
    }
}
