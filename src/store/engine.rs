//! What the store needs of a key-value database: RocksDB in a router, a map in a simulation.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::error::StoreError;
use super::key::{Key, Space};

/// A value to put, or with `None` a key to delete.
#[derive(Clone, Debug)]
pub struct Write(pub Key, pub Option<Bytes>);

impl Write {
    pub fn record(key: Key, record: &impl prost::Message) -> Self {
        Self(key, Some(record.encode_to_vec().into()))
    }
}

pub trait Engine: Send + Sync {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError>;

    /// Records in key order, up to `limit` or until they have `max_bytes`. A range that starts
    /// among the blocks, or among an instance's own records, finds only those; any other, neither.
    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError>;

    fn scan(&self, keys: Range<Key>, limit: usize) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.page(keys, limit, usize::MAX)
    }

    /// Gives `each` every record but the instance's own, as they are at one moment, for as long
    /// as it returns `true`. It may take its time, and may write.
    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError>;

    /// Makes all the writes, in order, or none, and returns once they would survive a crash.
    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// As `write`, but a crash can take it back, with all that follows it, until the next `write`.
    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Makes `folder`, which does not exist, hold the database as it is at one moment.
    fn checkpoint(&self, _folder: &Path) -> Result<(), StoreError> {
        Err(StoreError::Io("this store has no files".into()))
    }

    /// Whether there is space for more messages.
    fn has_room(&self) -> bool;

    /// Frees space, given the size of the blocks that are still wanted.
    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError>;

    /// Called after the last write. It cuts a running `maintain` short.
    fn close(&self) -> Result<(), StoreError>;
}

impl dyn Engine + '_ {
    pub fn record<R: prost::Message + Default>(&self, key: &Key) -> Result<Option<R>, StoreError> {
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

    /// Takes the records of one kind out page by page, and writes what `instead` makes of each. It
    /// does not sync.
    pub fn drain(
        &self,
        space: Space,
        instead: impl Fn(&Key, Bytes) -> Option<Write>,
    ) -> Result<(), StoreError> {
        let mut keys = Key::new(space).all_below();
        loop {
            let page = self.page(keys.clone(), usize::MAX, 1 << 20)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            keys.start = last.clone().successor();
            let writes = page.into_iter().flat_map(|(key, value)| {
                instead(&key, value).into_iter().chain([Write(key, None)])
            });
            self.write_unsynced(writes.collect())?;
        }
    }

    pub fn clear(&self, space: Space) -> Result<(), StoreError> {
        self.drain(space, |_, _| None)
    }

    pub fn is_empty(&self) -> Result<bool, StoreError> {
        Ok(self.scan(Key(vec![0])..Key::new(Space::Member), 1)?.is_empty())
    }
}

/// The start of `records`, within the bounds of [`Engine::page`].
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
