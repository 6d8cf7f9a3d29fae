//! The storage engine that the node, the driver's threads and the leader's broker share.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::{Mutex, RecursiveRwLock};

use crate::store::{Engine, Key, StoreError, Write, WriteBuffer};

/// The buffer is flushed when entries of this size have been applied. Whole entries count, since one
/// block can keep its entry's memory alive.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// Wraps an engine, and adds three things:
///
/// - It records the first failure, whoever meets it, for the driver to act on.
/// - It can be closed while others still hold it.
/// - It keeps applied entries in a `WriteBuffer`. The buffer is flushed before any other write,
///   except an append to the log.
pub struct SharedEngine {
    engine: RecursiveRwLock<Option<Arc<dyn Engine>>>,
    buffer: WriteBuffer,
    buffered_bytes: AtomicUsize,
    /// Held during a flush.
    flushing: Mutex<()>,
    is_closing: AtomicBool,
    failure: OnceLock<StoreError>,
}

impl SharedEngine {
    pub fn new(engine: Arc<dyn Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine: Some(engine).into(),
            buffer: WriteBuffer::default(),
            buffered_bytes: 0.into(),
            flushing: Mutex::default(),
            is_closing: false.into(),
            failure: OnceLock::new(),
        })
    }

    /// The first failure of any operation.
    pub fn failure(&self) -> Option<&StoreError> {
        self.failure.get()
    }

    pub fn fail(&self, error: StoreError) {
        self.failure.get_or_init(|| error);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    /// Runs `action` on the engine unless that is closing, and records any error.
    fn with<T>(
        &self,
        action: impl FnOnce(&dyn Engine) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        // The lock is recursive because an export holds it while the export's callback writes.
        let engine = self.engine.read();
        let engine = engine.as_deref().filter(|_| !self.is_closing()).ok_or(StoreError::Closed)?;
        action(engine).inspect_err(|error| self.fail(error.clone()))
    }

    /// Like [`Self::with`], but flushes the write buffer first.
    fn with_flushed<T>(
        &self,
        action: impl FnOnce(&dyn Engine) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.with(|engine| self.flush(engine).and_then(|()| action(engine)))
    }

    /// Gives the engine all buffered writes in one write, which is not synced.
    fn flush(&self, engine: &dyn Engine) -> Result<(), StoreError> {
        let _flushing = self.flushing.lock();
        self.buffered_bytes.store(0, Ordering::Relaxed);
        let frozen = self.buffer.freeze();
        // The engine may keep the values for a while, and must not keep their entries with them.
        let copy = |write: Write| Write {
            value: write.value.as_deref().map(Bytes::copy_from_slice),
            ..write
        };
        if frozen.writes().len() > 0 {
            engine.write_unsynced(frozen.writes().map(copy).collect())?;
        }
        frozen.release();
        Ok(())
    }

    /// Buffers the writes of an applied entry of `entry_bytes`. A crash can lose them even after a
    /// later, synced [`Self::extend_log`].
    pub(super) fn write_buffered(
        &self,
        writes: Vec<Write>,
        entry_bytes: usize,
    ) -> Result<(), StoreError> {
        let added = entry_bytes + size_of_val(&*writes);
        self.buffer.add(writes);
        let buffered = self.buffered_bytes.fetch_add(added, Ordering::Relaxed) + added;
        if buffered >= MAX_BUFFERED_BYTES { self.with_flushed(|_| Ok(())) } else { Ok(()) }
    }

    /// A synced write that does not flush the buffer, so it must delete nothing from the log.
    pub(super) fn extend_log(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.with(|engine| engine.write(writes))
    }
}

impl Engine for SharedEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.with(|engine| self.buffer.get(engine, key))
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.with(|engine| self.buffer.page(engine, keys, limit, max_bytes))
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.with_flushed(|engine| {
            engine.export(&mut |key, value| !self.is_closing() && each(key, value))
        })?;
        if self.is_closing() { Err(StoreError::Closed) } else { Ok(()) }
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.with_flushed(|engine| engine.write(writes))
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.with_flushed(|engine| engine.write_unsynced(writes))
    }

    /// A failed checkpoint is not recorded, since it says nothing about the store.
    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        self.with_flushed(|engine| Ok(engine.checkpoint(folder)))?
    }

    fn record_bytes(&self) -> Result<u64, StoreError> {
        self.with(|engine| engine.record_bytes())
    }

    fn has_room(&self) -> bool {
        self.with(|engine| Ok(engine.has_room())).unwrap_or(true)
    }

    fn spare_bytes(&self) -> u64 {
        self.with(|engine| Ok(engine.spare_bytes())).unwrap_or(u64::MAX)
    }

    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError> {
        self.with_flushed(|engine| engine.maintain(live_bytes))
    }

    /// When this returns, the engine's files have been released.
    fn close(&self) -> Result<(), StoreError> {
        self.is_closing.store(true, Ordering::Relaxed);
        let closed = self.engine.read().as_ref().map_or(Ok(()), |engine| engine.close());
        *self.engine.write() = None;
        closed
    }
}
