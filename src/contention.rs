//! Counts the time that threads spend waiting for each lock, for the metrics. A lock that is free costs
//! nothing more. The counts are of the whole process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

pub static JOURNAL: WaitTime = WaitTime::new();
pub static WRITE_BUFFER: WaitTime = WaitTime::new();
pub static NETWORK: WaitTime = WaitTime::new();

/// The locks outside the broker, by name.
pub fn all() -> [(&'static str, Duration); 3] {
    [("journal", &JOURNAL), ("write_buffer", &WRITE_BUFFER), ("network", &NETWORK)]
        .map(|(name, time)| (name, time.total()))
}

/// The waits for one lock, or for all locks of one kind.
#[derive(Debug)]
pub struct WaitTime {
    nanos: AtomicU64,
}

impl WaitTime {
    pub const fn new() -> Self {
        Self { nanos: AtomicU64::new(0) }
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Ordering::Relaxed))
    }

    #[cold]
    pub fn count<G>(&self, wait: impl FnOnce() -> G) -> G {
        let start = Instant::now();
        let guard = wait();
        self.nanos.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        guard
    }

    #[inline]
    pub fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
        mutex.try_lock().unwrap_or_else(|| self.count(|| mutex.lock()))
    }
}

/// A mutex whose waits are counted.
pub struct CountedMutex<T>(Mutex<T>, &'static WaitTime);

impl<T> CountedMutex<T> {
    pub fn new(value: T, waits: &'static WaitTime) -> Self {
        Self(Mutex::new(value), waits)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.1.lock(&self.0)
    }
}

#[test]
fn only_a_wait_is_counted() {
    let (time, mutex) = (WaitTime::new(), Mutex::new(()));
    drop(time.lock(&mutex));
    assert_eq!(time.total(), Duration::ZERO);
    time.count(|| std::thread::sleep(Duration::from_millis(2)));
    assert!(time.total() >= Duration::from_millis(2));
}
