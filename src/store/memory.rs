//! An engine in memory, for simulations and tests. It outlives the stores opened on it, as a disk
//! outlives a router.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::engine::{Engine, Write, page_of};
use super::error::StoreError;
use super::key::{Key, Space};

/// A map that can simulate a power cut and a full disk.
#[derive(Debug, Default)]
pub struct MemoryEngine {
    records: RwLock<BTreeMap<Key, Bytes>>,
    /// For each unsynced write, the writes that would undo it.
    undo: Mutex<Vec<Vec<Write>>>,
    is_full: AtomicBool,
    spare_bytes: Mutex<Option<u64>>,
}

impl MemoryEngine {
    pub fn set_room(&self, room: bool) {
        self.is_full.store(!room, Ordering::Relaxed);
    }

    /// Makes the disk report this much space above its floor, whatever is written.
    pub fn set_spare_bytes(&self, bytes: u64) {
        *self.spare_bytes.lock() = Some(bytes);
    }

    /// Undoes up to `count` of the latest writes, but none that is synced.
    pub fn lose_power(&self, count: usize) {
        let undo = std::mem::take(&mut *self.undo.lock());
        undo.into_iter().rev().take(count).for_each(|writes| _ = self.put(writes));
    }

    /// Makes the writes, and returns the writes that would undo them.
    fn put(&self, writes: Vec<Write>) -> Vec<Write> {
        let mut records = self.records.write();
        let put = |Write { key, value, .. }| match value {
            Some(value) => Write::new(key.clone(), records.insert(key, value)),
            None => Write::new(key.clone(), records.remove(&key)),
        };
        let mut undo: Vec<Write> = writes.into_iter().map(put).collect();
        undo.reverse();
        undo
    }

    /// How many records of one kind there are.
    pub fn count(&self, space: Space) -> usize {
        self.records.read().range(Key::new(space).prefix_range()).count()
    }
}

impl Engine for MemoryEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.records.read().get(key).cloned())
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let records = self.records.read();
        let found = records.range(keys.start..).take_while(|(key, _)| **key < keys.end);
        page_of(found.map(|(key, value)| Ok((key.clone(), value.clone()))), limit, max_bytes)
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        let all = self.scan(Key::new(Space::Identity)..Key::new(Space::Member), usize::MAX)?;
        let _ = all.into_iter().all(|(key, value)| each(key, value));
        Ok(())
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.put(writes);
        self.undo.lock().clear();
        Ok(())
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let undo = self.put(writes);
        self.undo.lock().push(undo);
        Ok(())
    }

    fn has_room(&self) -> bool {
        !self.is_full.load(Ordering::Relaxed)
    }

    fn spare_bytes(&self) -> u64 {
        if self.has_room() { self.spare_bytes.lock().unwrap_or(u64::MAX) } else { 0 }
    }

    fn maintain(&self, _live_bytes: u64) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
