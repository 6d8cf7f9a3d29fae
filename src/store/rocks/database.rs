//! RocksDB itself, with the checks that tell a torn write from damage. The commit log stands in front
//! of it.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, CompactOptions, DB, ErrorKind, IteratorMode,
    ReadOptions, WriteBatch, WriteOptions,
};

use super::marker::{LogMark, MARKER, Marker};
use super::options::{
    BLOCKS, LOG, MIB, OpenMode, RECORDS, database_options, families, family_name,
};
use super::recovery;
use super::stamp::Stamper;
use crate::store::engine::{Engine, Write, page_of};
use crate::store::error::StoreError;
use crate::store::key::{Key, Space};

/// RocksDB's folder, within the store's.
pub const DATABASE: &str = "rocksdb";
/// The folder that holds a checkpoint while a backup is being sent.
pub const OUTGOING: &str = "outgoing-backup";
/// The names of all that a store keeps in its folder.
pub const STORE_FILES: [&str; 2] = [DATABASE, MARKER];
/// Less dead space than this is not worth a compaction.
const TOLERATED_WASTE_BYTES: u64 = 8 * MIB as u64;

/// The settings of a store's engine.
#[derive(Clone, Copy, Debug)]
pub struct RocksOptions {
    /// With `false`, a write has only reached the operating system when it returns.
    pub sync: bool,
    /// With less free space than this on the disk, [`Engine::has_room`] is `false`.
    pub min_free_bytes: u64,
    /// Whether an operator can accept lost writes by deleting the file `committed`. Otherwise a
    /// missing file itself counts as a loss.
    pub may_accept_loss: bool,
}

/// Whether a write waits for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    Unsynced,
}

/// An open database, which no other process can open meanwhile.
pub struct Database {
    pub(super) db: DB,
    min_free_bytes: u64,
    /// It is locked for the whole of each write, so that it never records another thread's unsynced
    /// write as synced.
    marker: Mutex<Marker>,
    stamper: Stamper,
    /// No garbage record lies below this key. Tombstones of such records do, and without the floor
    /// every scan would step over them until they are compacted away.
    garbage_floor: Mutex<Key>,
    folder: File,
    has_room: AtomicBool,
    spare_bytes: AtomicU64,
    /// The last write that `maintain` saw, to tell whether the store has been idle since.
    seen_write: AtomicU64,
    /// The size of the Raft log's tables when they were last compacted.
    log_bytes: AtomicU64,
    /// The largest size that the scheduled messages have had since their tables were compacted.
    peak_scheduled_bytes: AtomicU64,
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

/// Whether a folder has tables or logs with something in them.
fn holds_data(folder: &Path) -> bool {
    let is_data = |file: fs::DirEntry| {
        file.path().extension().is_some_and(|ending| ending == "sst" || ending == "log")
            && file.metadata().is_ok_and(|metadata| metadata.len() > 0)
    };
    fs::read_dir(folder).is_ok_and(|files| files.flatten().any(is_data))
}

impl Database {
    /// Opens the store in `folder`. It creates one only where there is no trace of an earlier one.
    pub fn open(folder: &Path, options: RocksOptions) -> Result<Self, StoreError> {
        fs::create_dir_all(folder)?;
        let path = folder.join(DATABASE);
        let (mut marker, marks) = Marker::open(folder, &path)?;
        // A checkpoint that a crash has left behind would keep dead tables on the disk for ever.
        let _ = fs::remove_dir_all(folder.join(OUTGOING));
        let last_write = marks.unwrap_or_default().last_write;
        let create = last_write == 0 && !holds_data(&path);
        let mode = if create { OpenMode::Create } else { OpenMode::Existing };
        if !create && (!path.exists() || (marks.is_none() && !options.may_accept_loss)) {
            return Err(marker.lost_writes());
        }
        // With no marks, the operator has accepted a loss, but not damage.
        let last_synced = marks.map_or(Ok(0), |marks| recovery::last_synced(&path, marks))?;
        if !create {
            recovery::mark_garbled_headers(&path)?;
        }
        let opened = DB::open_cf_descriptors(&database_options(mode)?, &path, families()?);
        let db = match (opened.map_err(StoreError::from), marks) {
            (Err(StoreError::Damaged(fault)), Some(marks)) => {
                let db = recovery::open_torn(&path, marks, last_synced)?;
                db.inspect(|_| {
                    tracing::warn!("a crash tore the store's last write, which is dropped: {fault}")
                })
                .ok_or(StoreError::Damaged(fault))?
            }
            (opened, _) => opened?,
        };
        if db.latest_sequence_number() < last_synced {
            // Opening has deleted the log that showed the loss. Record the loss, so that the next
            // start sees it too.
            marker.find_manifest();
            marker.update(Some(last_synced))?;
            return Err(marker.lost_writes());
        }
        marker.find_manifest();
        // RocksDB has put all that it recovered in synced tables.
        marker.update(Some(db.latest_sequence_number()))?;
        marker.file.sync_all()?;
        if create {
            // RocksDB syncs its own folder, but not the entries that lead to it.
            for folder in fs::canonicalize(folder)?.ancestors() {
                let _ = File::open(folder).and_then(|folder| folder.sync_all());
            }
        }
        let engine = Self {
            db,
            min_free_bytes: options.min_free_bytes,
            marker: marker.into(),
            stamper: Stamper::of(&path)?,
            garbage_floor: Key::new(Space::Garbage).into(),
            folder: File::open(folder)?,
            has_room: true.into(),
            spare_bytes: 0.into(),
            seen_write: 0.into(),
            log_bytes: 0.into(),
            peak_scheduled_bytes: 0.into(),
        };
        engine.measure_room()?;
        Ok(engine)
    }

    pub(super) fn family(&self, name: &str) -> Result<&ColumnFamily, StoreError> {
        self.db.cf_handle(name).ok_or_else(|| StoreError::Damaged(format!("{name} is missing")))
    }

    /// Reads the disk's free space, and logs when it crosses the limit.
    pub(super) fn measure_room(&self) -> Result<(), StoreError> {
        let disk = rustix::fs::fstatvfs(&self.folder).map_err(std::io::Error::from)?;
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        let room = free_bytes >= self.min_free_bytes;
        let spare_bytes = free_bytes.saturating_sub(self.min_free_bytes);
        self.spare_bytes.store(spare_bytes, Ordering::Relaxed);
        match (self.has_room.swap(room, Ordering::Relaxed), room) {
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

    pub(super) fn size(&self, family: &str, property: &str) -> Result<u64, StoreError> {
        Ok(self.db.property_int_value_cf(self.family(family)?, property)?.unwrap_or(0))
    }

    pub(super) fn compact(&self, names: &[&str]) -> Result<(), StoreError> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        // The write-ahead log goes only once every family has been flushed.
        self.flush_memtables()?;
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

    pub(super) fn log_mark(&self) -> LogMark {
        self.marker.lock().log_mark()
    }

    /// Puts writes straight into tables, past RocksDB's own log. A crash before it returns can keep
    /// any part of them.
    pub(super) fn write_to_tables(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.write_batch(writes, |batch| Ok(self.db.write_opt(batch, &options)?))?;
        self.flush_memtables()
    }

    fn flush_memtables(&self) -> Result<(), StoreError> {
        [RECORDS, BLOCKS, LOG]
            .into_iter()
            .try_for_each(|name| Ok(self.db.flush_cf(self.family(name)?)?))
    }

    fn write_batch(
        &self,
        writes: Vec<Write>,
        write: impl FnOnce(WriteBatch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let size = |Write { key, value, .. }: &Write| {
            16 + key.0.len() + value.as_ref().map_or(0, Bytes::len)
        };
        let mut batch =
            WriteBatch::with_capacity_bytes(64 + writes.iter().map(size).sum::<usize>());
        let new_garbage = writes
            .iter()
            .filter(|Write { key, value, .. }| key.is_in(Space::Garbage) && value.is_some());
        let lowest_garbage = new_garbage.map(|Write { key, .. }| key).min().cloned();
        for Write { key, value, .. } in writes {
            let family = self.family(family_name(&key))?;
            match value {
                Some(value) => batch.put_cf(family, key.0, value),
                None => batch.delete_cf(family, key.0),
            }
        }
        write(batch)?;
        if let Some(lowest) = lowest_garbage {
            let mut floor = self.garbage_floor.lock();
            *floor = lowest.min(floor.clone());
        }
        Ok(())
    }

    fn commit(&self, writes: Vec<Write>, durability: Durability) -> Result<(), StoreError> {
        let sync = durability == Durability::Synced;
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.write_batch(writes, |mut batch| {
            let mut marker = self.marker.lock();
            // The stamp is written twice, since the header of one of the log's blocks may split one
            // copy.
            batch.put_log_data([self.stamper.stamp(marker.last_write()); 2].as_flattened());
            self.db.write_opt(batch, &options)?;
            if sync { marker.update(Some(self.db.latest_sequence_number())) } else { Ok(()) }
        })
    }

    pub(super) fn read_page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end.0);
        let from = IteratorMode::From(keys.start.as_bytes(), rocksdb::Direction::Forward);
        let family = self.family(family_name(&keys.start))?;
        page_of(self.db.iterator_cf_opt(family, options, from).map(record), limit, max_bytes)
    }
}

type Item = Result<(Box<[u8]>, Box<[u8]>), rocksdb::Error>;

fn record(item: Item) -> Result<(Key, Bytes), StoreError> {
    Ok(item.map(|(key, value)| (Key(key.into()), value.into()))?)
}

impl Engine for Database {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.db.get_cf(self.family(family_name(key))?, key.as_bytes())?.map(Bytes::from))
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        if !keys.start.is_in(Space::Garbage) || limit == 0 {
            return self.read_page(keys, limit, max_bytes);
        }
        let mut floor = self.garbage_floor.lock();
        if keys.start > *floor {
            return self.read_page(keys, limit, max_bytes);
        } else if keys.end <= *floor {
            return Ok(Vec::new());
        }
        let page = self.read_page(floor.clone()..keys.end.clone(), limit, max_bytes)?;
        let first = page.first().map_or(keys.end, |(key, _)| key.clone());
        *floor = first.min(Key::new(Space::Garbage).prefix_range().end);
        Ok(page)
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
        self.commit(writes, Durability::Synced)
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(writes, Durability::Unsynced)
    }

    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        Ok(Checkpoint::new(&self.db)?.create_checkpoint(folder)?)
    }

    fn has_room(&self) -> bool {
        self.has_room.load(Ordering::Relaxed)
    }

    fn spare_bytes(&self) -> u64 {
        self.spare_bytes.load(Ordering::Relaxed)
    }

    /// Compacts by hand. RocksDB compacts only as it is written to, so a store that was drained and
    /// then left alone would keep its size. Compacting only when half is waste keeps the work in
    /// step with consumption.
    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError> {
        self.measure_room()?;
        let last_write = self.db.latest_sequence_number();
        let idle = self.seen_write.swap(last_write, Ordering::Relaxed) == last_write;
        let mut used_bytes = self.size(BLOCKS, "rocksdb.live-sst-files-size")?;
        if idle {
            used_bytes += self.size(BLOCKS, "rocksdb.cur-size-all-mem-tables")?;
        }
        let tolerated_bytes = TOLERATED_WASTE_BYTES * if idle { 1 } else { 32 };
        let scheduled_bytes = <dyn Engine>::scheduled_bytes(self)?;
        let peak_bytes = self.peak_scheduled_bytes.fetch_max(scheduled_bytes, Ordering::Relaxed);
        if used_bytes > 2 * live_bytes + tolerated_bytes {
            // Scheduled messages lie among the records, and may be far more than this frees.
            let is_worthwhile = scheduled_bytes <= used_bytes;
            self.compact(if is_worthwhile { &[BLOCKS, RECORDS, LOG] } else { &[BLOCKS, LOG] })?;
        } else if peak_bytes > 2 * scheduled_bytes + tolerated_bytes {
            self.compact(&[RECORDS])?;
            self.peak_scheduled_bytes.store(scheduled_bytes, Ordering::Relaxed);
        } else if idle
            && self.size(LOG, "rocksdb.live-sst-files-size")?
                > self.log_bytes.load(Ordering::Relaxed) + tolerated_bytes
        {
            self.compact(&[LOG])?;
            self.log_bytes.store(self.size(LOG, "rocksdb.live-sst-files-size")?, Ordering::Relaxed);
        }
        self.free_ended_transactions(tolerated_bytes)?;
        let mut marker = self.marker.lock();
        marker.find_manifest();
        marker.update(None)
    }

    fn close(&self) -> Result<(), StoreError> {
        self.db.cancel_all_background_work(false);
        Ok(())
    }

    fn record_bytes(&self) -> Result<u64, StoreError> {
        Ok(self.size(RECORDS, "rocksdb.estimate-live-data-size")?
            + self.size(RECORDS, "rocksdb.cur-size-all-mem-tables")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: RocksOptions =
        RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: false };

    /// Replaces the one table many times. A long key makes its index and its manifest entry large.
    fn churn(engine: &Database) -> Key {
        let key = Key(vec![0; 16 << 10]);
        for round in 0..40 {
            engine.write(vec![Write::new(key.clone(), Some(vec![round; 64].into()))]).unwrap();
            engine.compact(&[RECORDS]).unwrap();
            engine.get(&key).unwrap();
            engine.maintain(0).unwrap();
        }
        key
    }

    #[test]
    fn deleted_tables_leave_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let engine = Database::open(folder.path(), OPTIONS).unwrap();
        churn(&engine);
        let cached_bytes = engine.size(RECORDS, "rocksdb.block-cache-usage").unwrap();
        assert!(cached_bytes < 256 << 10, "{cached_bytes}");
    }

    #[test]
    fn the_manifest_stays_small_and_the_store_opens_from_it() {
        let folder = tempfile::tempdir().unwrap();
        let key = churn(&Database::open(folder.path(), OPTIONS).unwrap());
        let database = folder.path().join(DATABASE);
        let current = fs::read_to_string(database.join("CURRENT")).unwrap();
        let bytes = fs::metadata(database.join(current.trim())).unwrap().len();
        assert!(bytes < 2 * super::super::options::MANIFEST_BYTES as u64, "{bytes}");
        let engine = Database::open(folder.path(), OPTIONS).unwrap();
        assert_eq!(engine.get(&key).unwrap().unwrap(), [39; 64][..]);
    }
}
