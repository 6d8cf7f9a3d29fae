//! An engine in memory, for simulations and tests. It outlives the stores opened on it, as a disk
//! outlives a router.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::RwLock;

use super::engine::{Engine, Write};
use super::error::StoreError;
use super::key::{Key, Space};

#[derive(Debug, Default)]
pub struct MemoryEngine {
    records: RwLock<BTreeMap<Key, Bytes>>,
    below_floor: AtomicBool,
}

impl MemoryEngine {
    pub fn set_room(&self, room: bool) {
        self.below_floor.store(!room, Ordering::Relaxed);
    }

    /// How many records of one kind there are.
    pub fn count(&self, space: Space) -> usize {
        self.records.read().range(Key::new(space).all_below()).count()
    }
}

impl Engine for MemoryEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.records.read().get(key).cloned())
    }

    fn scan(&self, keys: Range<Key>, limit: usize) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let records = self.records.read();
        let found = records.range(keys.start..).take_while(|(key, _)| **key < keys.end).take(limit);
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let mut records = self.records.write();
        for Write(key, value) in writes {
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        !self.below_floor.load(Ordering::Relaxed)
    }

    fn maintain(&self, _live_bytes: u64) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
