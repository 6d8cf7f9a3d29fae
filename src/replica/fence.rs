//! Fences a leader's broker off from the store once the instance stops leading. From then on the
//! store changes in ways that the broker knows nothing of.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;

use super::shared_engine::SharedEngine;
use crate::store::{Engine, Key, StoreError, Write};

/// The engine that a leader's broker sees. It is read-only, since every write goes through Raft.
pub struct FencedEngine {
    engine: Arc<SharedEngine>,
    is_revoked: AtomicBool,
    /// The leader and a majority of the voters have disk space.
    has_room: AtomicBool,
}

impl FencedEngine {
    pub fn new(engine: Arc<SharedEngine>) -> Arc<Self> {
        Arc::new(Self { engine, is_revoked: false.into(), has_room: true.into() })
    }

    /// Makes every read fail with `NotLeader`, including those that are under way.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::SeqCst);
    }

    pub fn set_has_room(&self, has_room: bool) {
        self.has_room.store(has_room, Ordering::Relaxed);
    }

    /// Reports any failed read as `NotLeader`. Damage ends the leadership too, and the client
    /// should try the next leader.
    fn checked<T>(&self, read: Result<T, StoreError>) -> Result<T, StoreError> {
        read.ok().filter(|_| !self.is_revoked.load(Ordering::SeqCst)).ok_or(StoreError::NotLeader)
    }
}

impl Engine for FencedEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.checked(self.engine.get(key))
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.checked(self.engine.page(keys, limit, max_bytes))
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.checked(self.engine.export(each))
    }

    fn write(&self, _: Vec<Write>) -> Result<(), StoreError> {
        Err(StoreError::Replicated)
    }

    fn write_unsynced(&self, _: Vec<Write>) -> Result<(), StoreError> {
        Err(StoreError::Replicated)
    }

    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        let made = self.engine.checkpoint(folder);
        self.checked(Ok(())).and(made)
    }

    fn has_room(&self) -> bool {
        self.has_room.load(Ordering::Relaxed)
    }

    fn spare_bytes(&self) -> u64 {
        if self.has_room() { self.engine.spare_bytes() } else { 0 }
    }

    fn maintain(&self, _: u64) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
