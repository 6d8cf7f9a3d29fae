//! The two threads behind a store that is not replicated. One commits the journal's groups, and the
//! other gives disk space back.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Store, StoreError};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// A larger group has come from several senders, or from one that does not wait.
const MAX_LONE_MUTATIONS: usize = 4;
/// A sender on the same network that waits for each acknowledgement sends again within this time.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// Commits until the journal is closed. Waking this thread takes about as long as a fast disk's sync. So
/// while groups follow each other closely, it waits for the next one without going to sleep.
fn commit_groups(store: &Store) {
    let mut idle_since = Instant::now();
    while let Some(group) = store.journal.next_group() {
        let follows_closely = idle_since.elapsed() < 2 * SPIN_TIME;
        let is_lone = group.mutations.len() <= MAX_LONE_MUTATIONS;
        store.commit(group);
        idle_since = Instant::now();
        while follows_closely
            && is_lone
            && !store.journal.has_urgent_change()
            && idle_since.elapsed() < SPIN_TIME
        {
            thread::yield_now();
        }
    }
}

/// Owns the threads. Dropping it stops them.
pub struct Writer {
    store: Arc<Store>,
    committer: Option<JoinHandle<()>>,
    /// Dropping the sender stops the thread.
    maintainer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(store: &Arc<Store>) -> Result<Self, StoreError> {
        let mut writer = Self { store: store.clone(), committer: None, maintainer: None };
        let (shared, span) = (store.clone(), tracing::Span::current());
        writer.committer =
            Some(thread::Builder::new().name("journal".into()).spawn(move || {
                let _span = span.enter();
                commit_groups(&shared);
            })?);
        let (shared, span) = (store.clone(), tracing::Span::current());
        let (stop, stopped) = mpsc::channel();
        let maintainer = thread::Builder::new().name("reclaim".into()).spawn(move || {
            let _span = span.enter();
            while stopped.recv_timeout(MAINTENANCE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = shared.engine.reclaim() {
                    return shared.journal.fail(error);
                }
            }
        })?;
        writer.maintainer = Some((stop, maintainer));
        Ok(writer)
    }

    /// Commits the staged changes, syncs, and stops both threads. It returns the first error that
    /// the store has met.
    pub fn stop(&mut self) -> Result<(), StoreError> {
        let Some(committer) = self.committer.take() else { return Ok(()) };
        self.store.journal.close();
        let _ = committer.join();
        let outcome = self.store.journal.failure().map_or(Ok(()), Err);
        self.store.journal.fail(StoreError::Closed);
        let closed = self.store.engine.close();
        if let Some((stop, maintainer)) = self.maintainer.take() {
            drop(stop);
            let _ = maintainer.join();
        }
        outcome.and(closed)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
