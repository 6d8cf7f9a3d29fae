//! What the store needs of a key-value database. That is RocksDB in a router, and a map in a
//! simulation.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::error::StoreError;
use super::key::{Key, Space};

/// A value to put, or with `None` a key to delete.
#[derive(Clone, Debug)]
pub struct Write {
    pub key: Key,
    pub value: Option<Bytes>,
    /// The engine does not have the key. If it is deleted while this write is still in a buffer,
    /// neither write has to reach the database.
    pub is_new: bool,
}

impl Write {
    pub fn new(key: Key, value: Option<Bytes>) -> Self {
        Self { key, value, is_new: false }
    }

    pub fn record(key: Key, record: &impl prost::Message) -> Self {
        Self::new(key, Some(record.encode_to_vec().into()))
    }
}

/// An ordered key-value database with atomic writes.
pub trait Engine: Send + Sync {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError>;

    /// Reads records in key order, until it has `limit` records or `max_bytes` bytes.
    ///
    /// Blocks, an instance's own records and all other records are three separate sets. A range
    /// finds only records of the set in which it starts.
    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError>;

    fn scan(&self, keys: Range<Key>, limit: usize) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.page(keys, limit, usize::MAX)
    }

    /// Passes every replicated record to `each`, from one consistent snapshot, until `each` returns
    /// `false`. `each` may be slow, and may write to the engine.
    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError>;

    /// Makes all the writes atomically and in order, and returns once they would survive a crash.
    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Like `write`, but it syncs even if the engine has been told not to.
    fn write_synced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.write(writes)
    }

    /// Like `write`, but until the next `write` a crash can undo it, together with all later
    /// writes.
    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Puts a consistent copy of the database in `folder`, which must not exist yet.
    fn checkpoint(&self, _folder: &Path) -> Result<(), StoreError> {
        Err(StoreError::Io("this store has no files".into()))
    }

    /// Roughly the size of all records other than blocks and the instance's own, or 0 if the engine
    /// cannot tell.
    fn record_bytes(&self) -> Result<u64, StoreError> {
        Ok(0)
    }

    /// Whether there is space for more messages.
    fn has_room(&self) -> bool;

    /// How much can be written before [`Self::has_room`] turns `false`, if the engine can tell.
    fn spare_bytes(&self) -> u64 {
        if self.has_room() { u64::MAX } else { 0 }
    }

    /// Frees disk space. `live_bytes` is the size of the blocks that entries still refer to.
    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError>;

    /// Called after the last write. It cuts a running `maintain` short.
    fn close(&self) -> Result<(), StoreError>;
}

impl dyn Engine + '_ {
    pub fn record<R: prost::Message + Default>(&self, key: &Key) -> Result<Option<R>, StoreError> {
        Ok(self.get(key)?.map(R::decode).transpose()?)
    }

    /// Reads a record that must exist. If it does not, the store is damaged.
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

    /// Deletes all records of one kind, page by page, and makes the write that `instead` returns
    /// for each. It does not sync.
    pub fn drain(
        &self,
        space: Space,
        instead: impl Fn(&Key, Bytes) -> Option<Write>,
    ) -> Result<(), StoreError> {
        let mut keys = Key::new(space).prefix_range();
        loop {
            let page = self.page(keys.clone(), usize::MAX, 1 << 20)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            keys.start = last.clone().successor();
            let writes = page.into_iter().flat_map(|(key, value)| {
                instead(&key, value).into_iter().chain([Write::new(key, None)])
            });
            self.write_unsynced(writes.collect())?;
        }
    }

    pub fn clear(&self, space: Space) -> Result<(), StoreError> {
        self.drain(space, |_, _| None)
    }

    /// Whether there are no records, other than blocks and the instance's own.
    pub fn is_empty(&self) -> Result<bool, StoreError> {
        Ok(self.scan(Key(vec![0])..Key::new(Space::Member), 1)?.is_empty())
    }
}

/// Collects the start of `records`, within the limits of [`Engine::page`].
pub fn page_of(
    records: impl Iterator<Item = Result<(Key, Bytes), StoreError>>,
    limit: usize,
    max_bytes: usize,
) -> Result<Vec<(Key, Bytes)>, StoreError> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for record in records.take(limit) {
        let (key, value) = record?;
        bytes += key.0.len() + value.len();
        page.push((key, value));
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(page)
}
