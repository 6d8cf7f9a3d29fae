//! An instance's engine, as everything that uses it sees it: its first failure is kept for the
//! instance to act on, and it can be closed while others still hold it.
//!
//! What is [`Deferred`] is written before any other write but an addition to the log.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::RecursiveRwLock;

use super::deferred::Deferred;
use crate::store::{Engine, Key, StoreError, Write};

pub struct Volume {
    engine: RecursiveRwLock<Option<Arc<dyn Engine>>>,
    deferred: Deferred,
    is_closing: AtomicBool,
    failure: OnceLock<StoreError>,
}

impl Volume {
    pub fn new(engine: Arc<dyn Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine: Some(engine).into(),
            deferred: Deferred::default(),
            is_closing: false.into(),
            failure: OnceLock::new(),
        })
    }

    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.get()
    }

    pub fn fail(&self, error: StoreError) {
        self.failure.get_or_init(|| error);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    fn with<T>(
        &self,
        action: impl FnOnce(&dyn Engine) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        // An export holds the lock while its caller writes.
        let engine = self.engine.read();
        let engine = engine.as_deref().filter(|_| !self.is_closing()).ok_or(StoreError::Closed)?;
        action(engine).inspect_err(|error| self.fail(error.clone()))
    }

    /// As `with`, on an engine that has all that is applied.
    fn with_all<T>(
        &self,
        action: impl FnOnce(&dyn Engine) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.with(|engine| self.deferred.write_to(engine).and_then(|()| action(engine)))
    }

    /// Takes what an entry of that size comes to. A crash can take it back even after a synced
    /// [`Self::extend_log`].
    pub(super) fn defer(&self, writes: Vec<Write>, entry_bytes: usize) -> Result<(), StoreError> {
        if self.deferred.add(writes, entry_bytes) { self.with_all(|_| Ok(())) } else { Ok(()) }
    }

    /// A synced write that takes nothing out of the log.
    pub(super) fn extend_log(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.with(|engine| engine.write(writes))
    }
}

impl Engine for Volume {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.with(|engine| self.deferred.get(engine, key))
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.with(|engine| self.deferred.page(engine, keys, limit, max_bytes))
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.with_all(|engine| {
            engine.export(&mut |key, value| !self.is_closing() && each(key, value))
        })?;
        if self.is_closing() { Err(StoreError::Closed) } else { Ok(()) }
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.with_all(|engine| engine.write(writes))
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.with_all(|engine| engine.write_unsynced(writes))
    }

    /// Its failure says nothing of the store.
    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        self.with_all(|engine| Ok(engine.checkpoint(folder)))?
    }

    fn has_room(&self) -> bool {
        self.with(|engine| Ok(engine.has_room())).unwrap_or(true)
    }

    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError> {
        self.with_all(|engine| engine.maintain(live_bytes))
    }

    /// When it returns, the files are let go of.
    fn close(&self) -> Result<(), StoreError> {
        self.is_closing.store(true, Ordering::Relaxed);
        let closed = self.engine.read().as_ref().map_or(Ok(()), |engine| engine.close());
        *self.engine.write() = None;
        closed
    }
}
