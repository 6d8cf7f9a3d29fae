//! The engine on RocksDB.
//!
//! Blocks have a column family of their own, so compacting the small, busy records does not
//! rewrite message bodies. Beside the database a file holds the number of the last synced write,
//! because RocksDB cannot tell a log that was cut short from one that ended in a crash.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor,
    CompactOptions, DB, DBCompressionType, DBRecoveryMode, ErrorKind, Options, ReadOptions,
    WriteBatch, WriteOptions,
};

use super::engine::{Engine, Write};
use super::error::StoreError;
use super::key::{Key, Space};

const MIB: usize = 1024 * 1024;
const BLOCKS: &str = "blocks";
const RECORDS: &str = "default";
/// Less dead space than this is not worth a compaction.
const TOLERATED_WASTE_BYTES: u64 = 8 * MIB as u64;

#[derive(Clone, Copy, Debug)]
pub struct RocksOptions {
    /// With `false`, a write has only reached the operating system when it returns.
    pub sync: bool,
    pub min_free_bytes: u64,
}

pub struct RocksEngine {
    db: DB,
    options: RocksOptions,
    committed: File,
    room: AtomicBool,
    /// The last write that `maintain` saw, to tell whether the store has been idle since.
    seen_write: AtomicU64,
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

fn families() -> [ColumnFamilyDescriptor; 2] {
    let cache = Cache::new_lru_cache(16 * MIB);
    let family = |write_buffer_bytes, table: &mut BlockBasedOptions| {
        table.set_block_cache(&cache);
        // Indexes grow with the backlog, so they are split up and share the cache.
        table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_cache_index_and_filter_blocks(true);
        let mut options = Options::default();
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
    [ColumnFamilyDescriptor::new(RECORDS, records), ColumnFamilyDescriptor::new(BLOCKS, blocks)]
}

fn database_options(create: bool) -> Options {
    let mut options = Options::default();
    options.create_if_missing(create);
    options.create_missing_column_families(create);
    // The default mode stops quietly at the first damaged record and drops all that follows.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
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
        let committed_path: PathBuf = folder.join("committed");
        let committed = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&committed_path)?;
        committed.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => StoreError::Locked,
            fs::TryLockError::Error(error) => error.into(),
        })?;
        let mut last_write = [0; 8];
        committed.read_at(&mut last_write, 0)?;
        let last_write = u64::from_le_bytes(last_write);

        let path = folder.join("rocksdb");
        let create = last_write == 0 && !holds_data(&path);
        let lost_writes = || StoreError::LostWrites(committed_path.display().to_string());
        if !create && !path.exists() {
            return Err(lost_writes());
        }
        let db = DB::open_cf_descriptors(&database_options(create), &path, families())?;
        if db.latest_sequence_number() < last_write {
            return Err(lost_writes());
        }
        if create {
            // RocksDB syncs its own folder, but not the entries that lead to it.
            for folder in fs::canonicalize(folder)?.ancestors() {
                let _ = File::open(folder).and_then(|folder| folder.sync_all());
            }
        }
        let engine = Self { db, options, committed, room: true.into(), seen_write: 0.into() };
        engine.measure_room()?;
        Ok(engine)
    }

    fn family(&self, name: &str) -> Result<&ColumnFamily, StoreError> {
        self.db.cf_handle(name).ok_or_else(|| StoreError::Damaged(format!("{name} is missing")))
    }

    fn measure_room(&self) -> Result<(), StoreError> {
        let disk = rustix::fs::fstatvfs(&self.committed).map_err(std::io::Error::from)?;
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

    fn flush(&self) -> Result<(), StoreError> {
        [RECORDS, BLOCKS]
            .into_iter()
            .try_for_each(|name| Ok(self.db.flush_cf(self.family(name)?)?))
    }
}

impl Engine for RocksEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        let family = self.family(if key.is_in(Space::Block) { BLOCKS } else { RECORDS })?;
        Ok(self.db.get_cf(family, key.as_bytes())?.map(Bytes::from))
    }

    fn scan(&self, keys: Range<Key>, limit: usize) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end.0);
        let from = rocksdb::IteratorMode::From(keys.start.as_bytes(), rocksdb::Direction::Forward);
        let found = self.db.iterator_opt(from, options).take(limit);
        Ok(found
            .map(|item| item.map(|(key, value)| (Key(key.into()), value.into())))
            .collect::<Result<_, _>>()?)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let (records, blocks) = (self.family(RECORDS)?, self.family(BLOCKS)?);
        let size =
            |Write(key, value): &Write| 16 + key.0.len() + value.as_ref().map_or(0, Bytes::len);
        let mut batch = WriteBatch::with_capacity_bytes(writes.iter().map(size).sum());
        for Write(key, value) in writes {
            let family = if key.is_in(Space::Block) { blocks } else { records };
            match value {
                Some(value) => batch.put_cf(family, key.0, value),
                None => batch.delete_cf(family, key.0),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(self.options.sync);
        self.db.write_opt(batch, &options)?;
        if self.options.sync {
            // Not synced itself: after a power cut it can be behind the log, but never ahead.
            self.committed.write_all_at(&self.db.latest_sequence_number().to_le_bytes(), 0)?;
        }
        self.measure_room()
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
            self.flush()?;
            let mut options = CompactOptions::default();
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            for name in [BLOCKS, RECORDS] {
                self.db.compact_range_cf_opt(
                    self.family(name)?,
                    None::<&[u8]>,
                    None::<&[u8]>,
                    &options,
                );
            }
        }
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        let synced = self.db.flush_wal(true);
        self.db.cancel_all_background_work(false);
        Ok(synced?)
    }
}
