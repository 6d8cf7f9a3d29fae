//! The threads behind a local store: two commit the journal, and one gives disk space back.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Store, StoreError};

/// One writes the next group while the other waits for the disk. A third only makes groups smaller.
const COMMITTERS: usize = 2;
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// A committer takes each before it lets go of the last, so no group overtakes another.
#[derive(Default)]
struct Turns {
    writing: Mutex<()>,
    syncing: Mutex<()>,
    completing: Mutex<()>,
}

fn keep_committing(store: &Store, turns: &Turns) {
    loop {
        let writing = turns.writing.lock();
        let Some(group) = store.journal.next_group() else { return };
        store.write(&group);
        let syncing = turns.syncing.lock();
        drop(writing);
        let outcome = store.sync(&group);
        let _completing = turns.completing.lock();
        drop(syncing);
        store.journal.complete(group, outcome);
    }
}

pub struct Writer {
    store: Arc<Store>,
    committers: Vec<JoinHandle<()>>,
    maintainer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(store: &Arc<Store>) -> Result<Self, StoreError> {
        let mut writer = Self { store: store.clone(), committers: Vec::new(), maintainer: None };
        for turns in std::iter::repeat_n(Arc::<Turns>::default(), COMMITTERS) {
            let (own, span) = (store.clone(), tracing::Span::current());
            let commit = move || span.in_scope(|| keep_committing(&own, &turns));
            writer.committers.push(thread::Builder::new().name("journal".into()).spawn(commit)?);
        }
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
        if self.committers.is_empty() {
            return Ok(());
        }
        self.store.journal.close();
        self.committers.drain(..).for_each(|committer| _ = committer.join());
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
