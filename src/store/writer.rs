//! The two threads behind a store that is not replicated. One commits the journal's groups, and the
//! other gives disk space back.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Store, StoreError};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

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
                while let Some(group) = shared.journal.next_group() {
                    shared.commit(group);
                }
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
