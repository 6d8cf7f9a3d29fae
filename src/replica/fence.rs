//! A leader's broker's view of the volume. It can only read, and only until the instance stops
//! leading: after that the store changes in ways that the broker knows nothing of.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;

use super::volume::Volume;
use crate::store::{Engine, Key, StoreError, Write};

pub struct Fence {
    volume: Arc<Volume>,
    has_ended: AtomicBool,
    /// A majority of the instances has room.
    pub has_room: AtomicBool,
}

impl Fence {
    pub fn new(volume: Arc<Volume>) -> Arc<Self> {
        Arc::new(Self { volume, has_ended: false.into(), has_room: true.into() })
    }

    pub fn end(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
    }

    /// Damage ends the leadership too, and a client is to try the next leader.
    fn checked<T>(&self, read: Result<T, StoreError>) -> Result<T, StoreError> {
        read.ok().filter(|_| !self.has_ended.load(Ordering::SeqCst)).ok_or(StoreError::NotLeader)
    }
}

impl Engine for Fence {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.checked(self.volume.get(key))
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.checked(self.volume.page(keys, limit, max_bytes))
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.checked(self.volume.export(each))
    }

    fn write(&self, _: Vec<Write>) -> Result<(), StoreError> {
        Err(StoreError::Replicated)
    }

    fn write_unsynced(&self, _: Vec<Write>) -> Result<(), StoreError> {
        Err(StoreError::Replicated)
    }

    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        let made = self.volume.checkpoint(folder);
        self.checked(Ok(())).and(made)
    }

    fn has_room(&self) -> bool {
        self.has_room.load(Ordering::Relaxed)
    }

    fn maintain(&self, _: u64) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
