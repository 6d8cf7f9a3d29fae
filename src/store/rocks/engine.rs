//! A write is safe once it is in the commit log. It then waits in a buffer, which is *flushed* to the
//! database each second, or sooner when it is large. A message that is consumed before that never
//! reaches the database.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::Mutex;

use super::commit_log::CommitLog;
use super::database::{DATABASE, Database, Durability, RocksOptions};
use super::log_record;
use super::replay::{Flushed, replay};
use crate::store::engine::{Engine, Write};
use crate::store::error::StoreError;
use crate::store::key::{Key, Space};
use crate::store::write_buffer::WriteBuffer;

/// A flush begins when the buffer holds this much, and writers wait for it at half as much again.
const FLUSH_BUFFER_BYTES: usize = 16 << 20;
/// A flush also begins when this much has been logged, so that the log's files can be used again.
const FLUSH_LOG_BYTES: u64 = 64 << 20;
/// A smaller flush goes through RocksDB's own log, since it would make a tiny table.
const MIN_TABLE_BYTES: usize = 8 << 20;
/// The disk's free space is read again each time this much has been logged.
const ROOM_CHECK_BYTES: u64 = 256 << 10;
/// The log shrinks after this many calls of `maintain` in a row that each found little in it.
const QUIET_CALLS: u32 = 3;
const QUIET_BYTES: u64 = 256 << 10;

/// What the writers and the flushing thread share.
struct Shared {
    database: Database,
    /// It stays locked until a record's writes are in the buffer, so the two have the same order.
    log: Mutex<CommitLog>,
    buffer: WriteBuffer,
    /// Held during a flush.
    flushing: Mutex<()>,
    /// The log's `written_bytes` when the last flush began.
    flushed_bytes: AtomicU64,
    /// Nothing is written after a failure, since only recovery can tell what is on disk.
    failure: OnceLock<StoreError>,
}

/// An open store, which no other process can open meanwhile. Dropping it without [`Engine::close`]
/// leaves the files as a crash would.
pub struct RocksEngine {
    shared: Arc<Shared>,
    usual_durability: Durability,
    /// Asks the thread for a flush. Dropping the sender stops the thread.
    flusher: Option<(SyncSender<()>, JoinHandle<()>)>,
    maintained_bytes: AtomicU64,
    quiet_calls: AtomicU32,
}

/// Gives the database some writes, and then the record that it has them.
fn store(database: &Database, mut writes: Vec<Write>, flushed: Flushed) -> Result<(), StoreError> {
    if log_record::size(&writes) >= MIN_TABLE_BYTES {
        // If a crash keeps only some of them, the log makes them all again.
        database.write_to_tables(std::mem::take(&mut writes))?;
    }
    writes.push(Write::record(Key::new(Space::Flushed), &flushed));
    database.write(writes)
}

impl Shared {
    fn check(&self) -> Result<(), StoreError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn fail(&self, error: StoreError) -> StoreError {
        self.failure.get_or_init(|| error).clone()
    }

    fn is_flush_due(&self, log: &CommitLog) -> bool {
        log.written_bytes() - self.flushed_bytes.load(Ordering::Relaxed) >= FLUSH_LOG_BYTES
            || self.buffer.bytes() >= FLUSH_BUFFER_BYTES
            || log.is_full()
    }

    /// Gives the database all the writes so far if `is_wanted` says so, and then runs `then` before any
    /// other flush.
    fn flush_then<T>(
        &self,
        is_wanted: impl FnOnce(&CommitLog) -> bool,
        then: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let (_flushing, log) = (self.flushing.lock(), self.log.lock());
        self.check()?;
        if log.is_flushed() || !is_wanted(&log) {
            drop(log);
            return then();
        }
        let (frozen, flushed) =
            (self.buffer.freeze(), Flushed { salt: log.salt(), number: log.last() });
        let unsynced = Vec::from_iter(log.unsynced_files().cloned());
        self.flushed_bytes.store(log.written_bytes(), Ordering::Relaxed);
        drop(log);
        let flush = || {
            // The database must have nothing that a crash could take from the log.
            unsynced.iter().try_for_each(|file| file.sync_data())?;
            store(&self.database, frozen.writes().collect(), flushed)?;
            frozen.release();
            self.log.lock().note_flushed(flushed.number)
        };
        flush().map_err(|error| self.fail(error))?;
        then()
    }

    fn flush(&self) -> Result<(), StoreError> {
        self.flush_then(|_| true, || Ok(()))
    }

    fn flush_if_due(&self) -> Result<(), StoreError> {
        self.flush_then(|log| self.is_flush_due(log), || Ok(()))
    }
}

impl RocksEngine {
    /// Opens the store in `folder`. It creates one only where there is no trace of an earlier one.
    pub fn open(folder: &Path, options: RocksOptions) -> Result<Self, StoreError> {
        let (database, path) = (Database::open(folder, options)?, folder.join(DATABASE));
        let (buffer, mark) = (WriteBuffer::default(), database.log_mark());
        let (salt, flushed) =
            (rand::random(), <dyn Engine>::record(&database, &Key::new(Space::Flushed))?);
        let flushed = flushed.unwrap_or(Flushed { salt, number: 0 });
        let number = replay(&path, flushed, &mark, |writes| buffer.add(writes))?;
        let frozen = buffer.freeze();
        if frozen.writes().len() > 0 {
            // The process may have ended before it synced what was replayed.
            let files = super::commit_log::paths(&path).map(std::fs::File::open);
            files.into_iter().flatten().try_for_each(|file| file.sync_data())?;
        }
        store(&database, frozen.writes().collect(), Flushed { salt, number })?;
        frozen.release();

        let usual_durability = if options.sync { Durability::Synced } else { Durability::Unsynced };
        let log = CommitLog::create(&path, (salt, number), usual_durability, mark)?.into();
        let (flushing, flushed_bytes, failure) = Default::default();
        let shared = Arc::new(Shared { database, log, buffer, flushing, flushed_bytes, failure });
        let ((wake, woken), flushed) = (mpsc::sync_channel(1), shared.clone());
        let thread = thread::Builder::new()
            .name("flush".into())
            .spawn(move || while woken.recv().is_ok() && flushed.flush_if_due().is_ok() {})?;
        let (maintained_bytes, quiet_calls) = Default::default();
        Ok(Self {
            shared,
            usual_durability,
            flusher: Some((wake, thread)),
            maintained_bytes,
            quiet_calls,
        })
    }

    fn commit(&self, writes: Vec<Write>, durability: Durability) -> Result<(), StoreError> {
        let shared = &*self.shared;
        let mut log = shared.log.lock();
        if log.is_full() || shared.buffer.bytes() >= FLUSH_BUFFER_BYTES * 3 / 2 {
            drop(log);
            shared.flush_if_due()?;
            log = shared.log.lock();
        }
        shared.check()?;
        let before = log.written_bytes();
        log.append(&writes, durability).map_err(|error| shared.fail(error))?;
        shared.buffer.add(writes);
        if shared.is_flush_due(&log) {
            self.flusher.iter().for_each(|(wake, _)| _ = wake.try_send(()));
        }
        if before / ROOM_CHECK_BYTES < log.written_bytes() / ROOM_CHECK_BYTES {
            shared.database.measure_room()?;
        }
        Ok(())
    }

    fn shrink_log_if_quiet(&self) -> Result<(), StoreError> {
        let mut log = self.shared.log.lock();
        let before = self.maintained_bytes.swap(log.written_bytes(), Ordering::Relaxed);
        if log.written_bytes() - before > QUIET_BYTES {
            self.quiet_calls.store(0, Ordering::Relaxed);
        } else if self.quiet_calls.fetch_add(1, Ordering::Relaxed) >= QUIET_CALLS {
            log.shrink()?;
        }
        Ok(())
    }
}

impl Drop for RocksEngine {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.flusher.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

impl Engine for RocksEngine {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.shared.buffer.get(&self.shared.database, key)
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.shared.buffer.page(&self.shared.database, keys, limit, max_bytes)
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.shared.flush()?;
        self.shared.database.export(each)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(writes, self.usual_durability)
    }

    fn write_synced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(writes, Durability::Synced)
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(writes, Durability::Unsynced)
    }

    fn checkpoint(&self, folder: &Path) -> Result<(), StoreError> {
        self.shared.flush_then(|_| true, || self.shared.database.checkpoint(folder))
    }

    fn record_bytes(&self) -> Result<u64, StoreError> {
        self.shared.database.record_bytes()
    }

    fn has_room(&self) -> bool {
        self.shared.database.has_room()
    }

    fn spare_bytes(&self) -> u64 {
        self.shared.database.spare_bytes()
    }

    fn maintain(&self, live_bytes: u64) -> Result<(), StoreError> {
        self.shared.flush()?;
        self.shrink_log_if_quiet()?;
        self.shared.database.maintain(live_bytes)
    }

    fn close(&self) -> Result<(), StoreError> {
        let shared = &*self.shared;
        if shared.check() == Err(StoreError::Closed) {
            return Ok(());
        }
        let deleted = shared.flush_then(
            |_| true,
            || {
                let log = shared.log.lock();
                shared.fail(StoreError::Closed);
                // A write that has come meanwhile stays in the log, for the next start.
                if log.is_flushed() { log.delete() } else { Ok(()) }
            },
        );
        deleted.and(shared.database.close())
    }
}
