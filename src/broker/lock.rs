//! The broker's locks, and the one order in which a thread may take them.
//!
//! Every lock has a [`rank`]. A thread may take a lock only if it ranks above all the locks that
//! the thread holds, so no two threads can wait for each other. A debug build checks this at every
//! lock and panics with both names. A release build has only the plain locks.
//!
//! The journal's lock has no rank. The journal takes no other lock while it holds its own.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::contention::WaitTime;

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The locks, from the first that a thread may take to the last.
        pub mod rank {
            #[expect(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Order { $($name,)* }
            $($(#[$doc])* pub const $name: u8 = Order::$name as u8;)*
            pub(super) const NAMES: &[&str] = &[$(stringify!($name),)*];
        }
    };
}

ranks! {
    UPKEEP,
    CLUSTER,
    /// Held while wills are published.
    WILLS,
    XA_BRANCHES,
    /// The names that clients have bound.
    DIRECTORY,
    /// Held while scheduled messages are released or cancelled.
    SCHEDULE_CURSOR,
    CATALOG,
    PRODUCERS,
    PRODUCER,
    RETAINED,
    /// Held by a publication that a duplicate window covers.
    ACCEPTED_IDS,
    /// Held by a publication, for each queue in which a limit covers it.
    ADMISSION,
    SESSIONS,
    DURABLES,
    NON_DURABLES,
    BINDINGS,
    /// One publisher's routes, or its permits.
    PUBLISH_CACHE,
    NAMED_QUEUES,
    DEFINED_TOPICS,
    REMOTE_ROUTERS,
    /// Held while a subscription is added under a new clock.
    CLOCKS,
    ROOTS,
    LANES,
    TRIE,
    CONFIG,
    QUEUES,
    /// Held while a publication with scheduled messages is submitted.
    SCHEDULE_ADDITIONS,
    QUEUE,
    DELIVERY_CHECK,
    /// Held while a block of messages is read from the store.
    BLOCK_READ,
    /// No other lock is taken while one of this rank is held.
    LEAF,
}

static WAITS: [WaitTime; rank::NAMES.len()] = [const { WaitTime::new() }; _];

/// How long threads have waited for the locks of each rank.
pub fn lock_waits() -> impl Iterator<Item = (String, Duration)> {
    rank::NAMES.iter().zip(&WAITS).map(|(name, time)| (name.to_lowercase(), time.total()))
}

#[cfg(debug_assertions)]
thread_local! {
    /// One bit for each rank that this thread holds.
    static HELD_RANKS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

/// Records that this thread holds a lock of this rank, until it is dropped.
struct HeldRank<const RANK: u8>;

impl<const RANK: u8> HeldRank<RANK> {
    #[inline]
    #[track_caller]
    fn take() -> Self {
        #[cfg(debug_assertions)]
        {
            let held = HELD_RANKS.get();
            assert!(
                held >> RANK == 0,
                "the lock {} is taken while {} is held; see the order in src/broker/lock.rs",
                rank::NAMES[usize::from(RANK)],
                rank::NAMES[held.ilog2() as usize],
            );
            HELD_RANKS.set(held | 1 << RANK);
        }
        Self
    }
}

#[cfg(debug_assertions)]
impl<const RANK: u8> Drop for HeldRank<RANK> {
    fn drop(&mut self) {
        HELD_RANKS.set(HELD_RANKS.get() & !(1 << RANK));
    }
}

/// Holds a ranked lock until it is dropped.
pub struct Guard<G, const RANK: u8> {
    guard: G,
    _rank: HeldRank<RANK>,
}

pub type MutexGuard<'a, T, const RANK: u8> = Guard<parking_lot::MutexGuard<'a, T>, RANK>;

impl<G: Deref, const RANK: u8> Deref for Guard<G, RANK> {
    type Target = G::Target;

    #[inline]
    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut, const RANK: u8> DerefMut for Guard<G, RANK> {
    #[inline]
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}

/// A mutex with a place in the lock order.
#[derive(Debug, Default)]
pub struct Mutex<T, const RANK: u8>(parking_lot::Mutex<T>);

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T, RANK> {
        Guard { _rank: HeldRank::take(), guard: WAITS[RANK as usize].lock(&self.0) }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// Holds some stripes of a [`StripedLock`].
pub type Stripes<'a, const RANK: u8> = Guard<Vec<parking_lot::MutexGuard<'a, ()>>, RANK>;

/// Locks any set of things by their numbers. Two sets with nothing in common seldom wait for each other.
pub struct StripedLock<const RANK: u8>([parking_lot::Mutex<()>; 64]);

impl<const RANK: u8> Default for StripedLock<RANK> {
    fn default() -> Self {
        Self([const { parking_lot::Mutex::new(()) }; _])
    }
}

impl<const RANK: u8> StripedLock<RANK> {
    /// `None` if there are no numbers.
    #[track_caller]
    pub fn lock(&self, numbers: impl Iterator<Item = u64>) -> Option<Stripes<'_, RANK>> {
        let stripe = |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58;
        let mask = numbers.fold(0, |mask, number| mask | 1 << stripe(number));
        (mask != 0).then(|| self.lock_stripes(mask))
    }

    #[track_caller]
    pub fn lock_all(&self) -> Stripes<'_, RANK> {
        self.lock_stripes(u64::MAX)
    }

    /// Every thread takes them in the same order.
    #[track_caller]
    fn lock_stripes(&self, mask: u64) -> Stripes<'_, RANK> {
        let wanted = self.0.iter().enumerate().filter(|(index, _)| mask >> index & 1 == 1);
        let guards = wanted.map(|(_, stripe)| WAITS[RANK as usize].lock(stripe));
        Guard { _rank: HeldRank::take(), guard: guards.collect() }
    }
}

/// A read-write lock with a place in the lock order. Readers count too, because a writer that waits
/// holds up later readers.
#[derive(Debug, Default)]
pub struct RwLock<T, const RANK: u8>(parking_lot::RwLock<T>);

impl<T, const RANK: u8> RwLock<T, RANK> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::RwLock::new(value))
    }

    #[inline]
    #[track_caller]
    pub fn read(&self) -> Guard<parking_lot::RwLockReadGuard<'_, T>, RANK> {
        let wait = || WAITS[RANK as usize].count(|| self.0.read());
        Guard { _rank: HeldRank::take(), guard: self.0.try_read().unwrap_or_else(wait) }
    }

    #[inline]
    #[track_caller]
    pub fn write(&self) -> Guard<parking_lot::RwLockWriteGuard<'_, T>, RANK> {
        let wait = || WAITS[RANK as usize].count(|| self.0.write());
        Guard { _rank: HeldRank::take(), guard: self.0.try_write().unwrap_or_else(wait) }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    fn locks() -> (Mutex<(), { rank::SESSIONS }>, RwLock<(), { rank::QUEUE }>) {
        Default::default()
    }

    #[test]
    fn locks_are_taken_in_order_and_released_in_any_order() {
        let (sessions, queue) = locks();
        let (first, second) = (sessions.lock(), queue.write());
        drop(first);
        assert_eq!(HELD_RANKS.get(), 1 << rank::QUEUE);
        drop(second);
        assert_eq!(HELD_RANKS.get(), 0);
    }

    #[test]
    #[should_panic(expected = "the lock SESSIONS is taken while QUEUE is held")]
    fn a_lock_that_is_taken_out_of_order_is_named() {
        let (sessions, queue) = locks();
        let _held = (queue.read(), sessions.lock());
    }

    #[test]
    #[should_panic(expected = "the lock QUEUE is taken while QUEUE is held")]
    fn two_locks_of_one_rank_are_never_held_together() {
        let (first, second) = (locks().1, locks().1);
        let _held = (first.read(), second.read());
    }
}
