//! The threads behind a local store: one commits the journal, the other gives disk space back.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Store, StoreError};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Writer {
    store: Arc<Store>,
    committer: Option<JoinHandle<()>>,
    maintainer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(store: &Arc<Store>) -> Result<Self, StoreError> {
        let mut writer = Self { store: store.clone(), committer: None, maintainer: None };
        let (own, span) = (store.clone(), tracing::Span::current());
        writer.committer =
            Some(thread::Builder::new().name("journal".into()).spawn(move || {
                let _span = span.enter();
                while let Some(group) = own.journal.next_group() {
                    own.commit(group);
                }
            })?);
        let (own, span) = (store.clone(), tracing::Span::current());
        let (stop, stopped) = mpsc::channel();
        let maintainer = thread::Builder::new().name("reclaim".into()).spawn(move || {
            let _span = span.enter();
            while stopped.recv_timeout(MAINTENANCE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = own.engine.reclaim() {
                    return own.journal.fail(error);
                }
            }
        })?;
        writer.maintainer = Some((stop, maintainer));
        Ok(writer)
    }

    /// Commits what is staged, syncs, and stops. The error is the first that the store met.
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
