//! The engine on RocksDB.
//!
//! Blocks have a column family of their own, so compacting the small, busy records does not
//! rewrite message bodies. So has an instance's log, most of which is deleted before it is flushed.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor,
    CompactOptions, DB, DBCompressionType, DBRecoveryMode, ErrorKind, IteratorMode, Options,
    ReadOptions, WriteBatch, WriteOptions,
};

use super::engine::{Engine, Write, page_of};
use super::error::StoreError;
use super::key::{Key, Space};
use super::marker::{MARKER, Marker};

pub(super) const DATABASE: &str = "rocksdb";
/// Holds a checkpoint while a backup is being sent.
pub(super) const OUTGOING: &str = "outgoing-backup";
/// All that a store keeps in its folder.
pub const STORE_FILES: [&str; 2] = [DATABASE, MARKER];
const MIB: usize = 1024 * 1024;
const BLOCKS: &str = "blocks";
const RECORDS: &str = "default";
const LOG: &str = "log";
/// Less dead space than this is not worth a compaction.
const TOLERATED_WASTE_BYTES: u64 = 8 * MIB as u64;
/// A manifest that is larger, and mostly outdated, is started afresh. By default it would grow to
/// 1 GiB, all of which a start reads.
const MANIFEST_BYTES: usize = MIB / 4;

#[derive(Clone, Copy, Debug)]
pub struct RocksOptions {
    /// With `false`, a write has only reached the operating system when it returns.
    pub sync: bool,
    pub min_free_bytes: u64,
    /// Whether deleting the file `committed` accepts a loss, or is one.
    pub may_accept_loss: bool,
}

pub struct RocksEngine {
    db: DB,
    options: RocksOptions,
    /// Held for each write, so that it never marks another thread's unsynced one.
    marker: Mutex<Marker>,
    folder: File,
    room: AtomicBool,
    /// The last write that `maintain` saw, to tell whether the store has been idle since.
    seen_write: AtomicU64,
    /// The size of the log's tables when they were last compacted.
    log_bytes: AtomicU64,
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::IOError if !error.as_ref().contains("No such file") => {
                Self::Io(error.into())
            }
            _ => Self::Damaged(error.into()),
        }
    }
}

fn families() -> Result<[ColumnFamilyDescriptor; 3], StoreError> {
    let cache = Cache::new_lru_cache(16 * MIB);
    // Tables last for seconds, and the cache would fill with parts of deleted ones. At this value
    // RocksDB looks for all of them.
    let base = Options::default().get_options_from_string("uncache_aggressiveness=10000")?;
    let family = |write_buffer_bytes, table: &mut BlockBasedOptions| {
        table.set_block_cache(&cache);
        // Indexes grow with the backlog, so they are split up and share the cache.
        table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_cache_index_and_filter_blocks(true);
        let mut options = base.clone();
        options.set_block_based_table_factory(table);
        options.set_write_buffer_size(write_buffer_bytes);
        options.set_max_write_buffer_number(3);
        options.set_compression_type(DBCompressionType::Lz4);
        options
    };
    let mut records = family(8 * MIB, &mut BlockBasedOptions::default());
    records.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
    let mut table = BlockBasedOptions::default();
    table.set_block_size(32 * 1024);
    let blocks = family(32 * MIB, &mut table);
    let mut log = family(32 * MIB, &mut table);
    log.set_compression_type(DBCompressionType::None);
    Ok([(RECORDS, records), (BLOCKS, blocks), (LOG, log)]
        .map(|(name, own)| ColumnFamilyDescriptor::new(name, own)))
}

fn family_name(key: &Key) -> &'static str {
    match key {
        _ if key.is_in(Space::Block) => BLOCKS,
        _ if key.is_instances_own() => LOG,
        _ => RECORDS,
    }
}

fn database_options(create: bool) -> Options {
    let mut options = Options::default();
    options.create_if_missing(create);
    options.create_missing_column_families(create);
    // The default mode stops quietly at the first damaged record and drops all that follows.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_max_manifest_file_size(MANIFEST_BYTES);
    options.set_max_total_wal_size(96 * MIB as u64);
    options.set_max_open_files(512);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 * MIB);
    options
}

/// Whether a folder has tables or logs with something in them.
fn holds_data(folder: &Path) -> bool {
    let is_data = |file: fs::DirEntry| {
        file.path().extension().is_some_and(|ending| ending == "sst" || ending == "log")
            && file.metadata().is_ok_and(|metadata| metadata.len() > 0)
    };
    fs::read_dir(folder).is_ok_and(|files| files.flatten().any(is_data))
}

impl RocksEngine {
    /// Opens the store in `folder`. It creates one only where there is no trace of an earlier one.
    pub fn open(folder: &Path, options: RocksOptions) -> Result<Self, StoreError> {
        fs::create_dir_all(folder)?;
        let path = folder.join(DATABASE);
        let (mut marker, marks) = Marker::open(folder, &path)?;
        // One that a crash has left would keep dead tables on the disk for ever.
        let _ = fs::remove_dir_all(folder.join(OUTGOING));
        let last_write = marks.unwrap_or_default().last_write;
        let create = last_write == 0 && !holds_data(&path);
        if !create && (!path.exists() || (marks.is_none() && !options.may_accept_loss)) {
            return Err(marker.lost_writes());
        }
        let db = DB::open_cf_descriptors(&database_options(create), &path, families()?)?;
        if db.latest_sequence_number() < last_write {
            return Err(marker.lost_writes());
        }
        marker.find_manifest();
        marker.update(Some(last_write))?;
        marker.file.sync_all()?;
        if create {
            // RocksDB syncs its own folder, but not the entries that lead to it.
            for folder in fs::canonicalize(folder)?.ancestors() {
                let _ = File::open(folder).and_then(|folder| folder.sync_all());
            }
        }
        let engine = Self {
            db,
            options,
            marker: marker.into(),
            folder: File::open(folder)?,
            room: true.into(),
            seen_write: 0.into(),
            log_bytes: 0.into(),
        };
        engine.measure_room()?;
        Ok(engine)
    }

    fn family(&self, name: &str) -> Result<&ColumnFamily, StoreError> {
        self.db.cf_handle(name).ok_or_else(|| StoreError::Damaged(format!("{name} is missing")))
    }

    fn measure_room(&self) -> Result<(), StoreError> {
        let disk = rustix::fs::fstatvfs(&self.folder).map_err(std::io::Error::from)?;
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        let room = free_bytes >= self.options.min_free_bytes;
        match (self.room.swap(room, Ordering::Relaxed), room) {
            (true, false) => tracing::warn!(
                "the store's disk has {} MiB free, which is below min-free-disk-mb: \
                 persistent messages are refused until there is room",
                free_bytes / MIB as u64
            ),
            (false, true) => tracing::info!("the store's disk has room again"),
            _ => {}
        }
        Ok(())
    }

    fn size(&self, family: &str, property: &str) -> Result<u64, StoreError> {
        Ok(self.db.property_int_value_cf(self.family(family)?, property)?.unwrap_or(0))
    }

    fn compact(&self, names: &[&str]) -> Result<(), StoreError> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        // The write-ahead log goes only once every family has been flushed.
        [RECORDS, BLOCKS, LOG]
            .into_iter()
            .try_for_each(|name| Ok::<_, StoreError>(self.db.flush_cf(self.family(name)?)?))?;
        for name in names {
            self.db.compact_range_cf_opt(
                self.family(name)?,
                None::<&[u8]>,
                None::<&[u8]>,
                &options,
            );
        }
        Ok(())
    }

    fn commit(&self, writes: Vec<Write>, sync: bool) -> Result<(), StoreError> {
        let size =
            |Write(key, value): &Write| 16 + key.0.len() + value.as_ref().map_or(0, Bytes::len);
        let mut batch = WriteBatch::with_capacity_bytes(writes.iter().map(size).sum());
        for Write(key, value) in writes {
            let family = self.family(family_name(&key))?;
            match value {
                Some(value) => batch.put_cf(family, key.0, value),
                None => batch.delete_cf(family, key.0),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        let mut marker = self.marker.lock();
        self.db.write_opt(batch, &options)?;
        if sync { marker.update(Some(self.db.latest_sequence_number())) } else { Ok(()) }
    }
}

type Item = Result<(Box<[u8]>, Box<[u8]>), rocksdb::Error>;

fn record(item: Item) -> Result<(Key, Bytes), StoreError> {
    Ok(item.map(|(key, value)| (Key(key.into()), value.into()))?)
}

impl Engine for RocksEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.db.get_cf(self.family(family_name(key))?, key.as_bytes())?.map(Bytes::from))
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end.0);
        let from = IteratorMode::From(keys.start.as_bytes(), rocksdb::Direction::Forward);
        page_of(
            self.db
                .iterator_cf_opt(self.family(family_name(&keys.start))?, options, from)
                .map(record),
            limit,
            max_bytes,
        )
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        let snapshot = self.db.snapshot();
        for name in [RECORDS, BLOCKS] {
            let mut options = ReadOptions::default();
            options.fill_cache(false);
            for item in snapshot.iterator_cf_opt(self.family(name)?, options, IteratorMode::Start) {
                if !record(item).map(|(key, value)| each(key, value))? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(writes, self.options.sync)?;
        self.measure_room()
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(writes, false)
    }

    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        Ok(Checkpoint::new(&self.db)?.create_checkpoint(folder)?)
    }

    fn has_room(&self) -> bool {
        self.room.load(Ordering::Relaxed)
    }

    /// RocksDB compacts as it is written to, so a store that was drained and then left alone would
    /// keep its size. Compacting only when half is waste keeps the work in step with consumption.
    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError> {
        self.measure_room()?;
        let last_write = self.db.latest_sequence_number();
        let idle = self.seen_write.swap(last_write, Ordering::Relaxed) == last_write;
        let mut used_bytes = self.size(BLOCKS, "rocksdb.live-sst-files-size")?;
        if idle {
            used_bytes += self.size(BLOCKS, "rocksdb.cur-size-all-mem-tables")?;
        }
        let tolerated_bytes = TOLERATED_WASTE_BYTES * if idle { 1 } else { 32 };
        if used_bytes > 2 * live_bytes + tolerated_bytes {
            self.compact(&[BLOCKS, RECORDS, LOG])?;
        } else if idle
            && self.size(LOG, "rocksdb.live-sst-files-size")?
                > self.log_bytes.load(Ordering::Relaxed) + tolerated_bytes
        {
            self.compact(&[LOG])?;
            self.log_bytes.store(self.size(LOG, "rocksdb.live-sst-files-size")?, Ordering::Relaxed);
        }
        let mut marker = self.marker.lock();
        marker.find_manifest();
        marker.update(None)
    }

    fn close(&self) -> Result<(), StoreError> {
        let synced = self.db.flush_wal(true);
        self.db.cancel_all_background_work(false);
        synced?;
        self.marker.lock().update(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: RocksOptions =
        RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: false };

    /// Replaces the one table many times. A long key makes its index and its manifest entry large.
    fn churn(engine: &RocksEngine) -> Key {
        let key = Key(vec![0; 16 << 10]);
        for round in 0..40 {
            engine.write(vec![Write(key.clone(), Some(vec![round; 64].into()))]).unwrap();
            engine.compact(&[RECORDS]).unwrap();
            engine.get(&key).unwrap();
            engine.maintain(0).unwrap();
        }
        key
    }

    #[test]
    fn deleted_tables_leave_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let engine = RocksEngine::open(folder.path(), OPTIONS).unwrap();
        churn(&engine);
        let cached_bytes = engine.size(RECORDS, "rocksdb.block-cache-usage").unwrap();
        assert!(cached_bytes < 256 << 10, "{cached_bytes}");
    }

    #[test]
    fn the_manifest_stays_small_and_the_store_opens_from_it() {
        let folder = tempfile::tempdir().unwrap();
        let key = churn(&RocksEngine::open(folder.path(), OPTIONS).unwrap());
        let database = folder.path().join(DATABASE);
        let current = fs::read_to_string(database.join("CURRENT")).unwrap();
        let bytes = fs::metadata(database.join(current.trim())).unwrap().len();
        assert!(bytes < 2 * MANIFEST_BYTES as u64, "{bytes}");
        let engine = RocksEngine::open(folder.path(), OPTIONS).unwrap();
        assert_eq!(engine.get(&key).unwrap().unwrap(), [39; 64][..]);
    }
}
