//! An instance's disk, whose power can fail between any two writes.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use martlet::store::{Engine, Key, MemoryEngine, StoreError, Write};

#[derive(Default)]
pub struct Disk {
    pub memory: MemoryEngine,
    /// Unless it is 0, the write with this number from now on fails.
    pub fuse: AtomicU32,
}

impl Disk {
    fn burn(&self) -> Result<(), StoreError> {
        match self
            .fuse
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
        {
            Ok(1) => Err(Self::power_failure()),
            _ => Ok(()),
        }
    }

    pub fn power_failure() -> StoreError {
        StoreError::Io("the power has failed".into())
    }
}

impl Engine for Disk {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.memory.get(key)
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        // Short pages make an installation take many writes.
        self.memory.page(keys, limit, if max_bytes == usize::MAX { max_bytes } else { 500 })
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.memory.export(each)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.burn().and_then(|()| self.memory.write(writes))
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.burn().and_then(|()| self.memory.write_unsynced(writes))
    }

    fn has_room(&self) -> bool {
        true
    }

    fn maintain(&self, _: u64) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
