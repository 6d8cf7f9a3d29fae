//! Syncs a file soon after it changes, on a thread of its own, so that its writer never waits.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::store::error::StoreError;

/// A sync waits until the file has not changed for this long, since it would compete with the next
/// commit for the disk.
const PAUSE: Duration = Duration::from_millis(10);
/// The longest that a sync waits for such a pause.
const MAX_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    has_changed: AtomicBool,
    is_stopping: AtomicBool,
    failure: OnceLock<StoreError>,
}

/// Owns the thread. Dropping it syncs any change that is left.
pub struct TrailingSync {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl TrailingSync {
    pub fn start(sync: impl Fn() -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let worker = shared.clone();
        let thread =
            thread::Builder::new().name("marker".into()).spawn(move || worker.run(sync))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Asks for a sync. It fails if an earlier sync has failed.
    pub fn note_change(&self) -> Result<(), StoreError> {
        self.shared.has_changed.store(true, Ordering::SeqCst);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Shared {
    fn run(&self, sync: impl Fn() -> io::Result<()>) {
        let take_change = || self.has_changed.swap(false, Ordering::SeqCst);
        loop {
            let is_stopping = self.is_stopping.load(Ordering::SeqCst);
            if take_change() {
                let latest = Instant::now() + MAX_DELAY;
                thread::sleep(PAUSE);
                while take_change() && Instant::now() < latest {
                    thread::sleep(PAUSE);
                }
                if let Err(error) = sync() {
                    self.failure.get_or_init(|| error.into());
                }
            } else if is_stopping {
                return;
            } else {
                thread::park();
            }
        }
    }
}

impl Drop for TrailingSync {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Ordering::SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_change_is_synced_with_or_without_a_pause_and_a_failure_comes_back() {
        let (synced, syncs) = mpsc::channel();
        let trailing = TrailingSync::start(move || {
            let _ = synced.send(());
            Err(io::Error::other("the disk has failed"))
        });
        let (trailing, start) = (trailing.unwrap(), Instant::now());
        trailing.note_change().unwrap();
        syncs.recv_timeout(60 * MAX_DELAY).unwrap();
        while trailing.note_change().is_ok() || syncs.try_recv().is_err() {
            assert!(start.elapsed() < 120 * MAX_DELAY, "changes without a pause were not synced");
            thread::sleep(PAUSE / 10);
        }
    }
}
