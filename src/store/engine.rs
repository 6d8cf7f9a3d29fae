//! What the store needs of a key-value database: RocksDB in a router, a map in a simulation.

use std::ops::Range;

use bytes::Bytes;

use super::error::StoreError;
use super::key::Key;

/// A value to put, or with `None` a key to delete.
#[derive(Clone, Debug)]
pub struct Write(pub Key, pub Option<Bytes>);

impl Write {
    pub(super) fn record(key: Key, record: &impl prost::Message) -> Self {
        Self(key, Some(record.encode_to_vec().into()))
    }
}

pub trait Engine: Send + Sync {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError>;

    /// Up to `limit` records in key order. Blocks are never scanned for.
    fn scan(&self, keys: Range<Key>, limit: usize) -> Result<Vec<(Key, Bytes)>, StoreError>;

    /// Makes all the writes, in order, or none, and returns once they would survive a crash.
    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Whether there is space for more messages.
    fn has_room(&self) -> bool;

    /// Frees space, given the size of the blocks that are still wanted.
    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError>;

    /// Called after the last write. It cuts a running `maintain` short.
    fn close(&self) -> Result<(), StoreError>;
}

impl dyn Engine + '_ {
    pub(super) fn record<R: prost::Message + Default>(
        &self,
        key: &Key,
    ) -> Result<Option<R>, StoreError> {
        Ok(self.get(key)?.map(R::decode).transpose()?)
    }

    pub(super) fn required<R: prost::Message + Default>(&self, key: &Key) -> Result<R, StoreError> {
        self.record(key)?.ok_or_else(|| key.malformed())
    }

    pub(super) fn records<R: prost::Message + Default>(
        &self,
        keys: Range<Key>,
        limit: usize,
    ) -> Result<Vec<(Key, R)>, StoreError> {
        self.scan(keys, limit)?
            .into_iter()
            .map(|(key, value)| Ok((key, R::decode(value)?)))
            .collect()
    }

    pub(super) fn is_empty(&self) -> Result<bool, StoreError> {
        Ok(self.scan(Key(vec![0])..Key(vec![u8::MAX]), 1)?.is_empty())
    }
}
