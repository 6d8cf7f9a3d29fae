//! A disk whose power can fail between any two writes, or during one.
//!
//! Most disks are maps in memory, on which a torn write is there whole or not at all, as the
//! engine promises. A few are RocksDB in real files, whose unsynced bytes are torn as a power cut
//! tears them, so that the store's own recovery has to keep that promise.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use martlet::store::{
    Engine, Key, MemoryEngine, RocksEngine, RocksOptions, Store, StoreError, Write,
};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use tempfile::TempDir;

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub struct Disk {
    memory: Arc<MemoryEngine>,
    /// If present, these are used instead of `memory`.
    files: Option<Mutex<Files>>,
    /// Counts down with each write. The power fails during the write that takes it to 0.
    pub writes_until_power_cut: AtomicU32,
    /// The power has failed, and every write fails until [`Self::restart`].
    is_off: AtomicBool,
    torn_writes: AtomicU64,
}

enum Durability {
    Synced,
    Unsynced,
}

/// RocksDB in a temporary folder.
struct Files {
    /// `None` only while the files are being torn.
    engine: Option<Arc<RocksEngine>>,
    folder: TempDir,
    /// How much of the commit log is synced.
    synced_bytes: usize,
    /// The file `committed` as it was at the opening. A power cut may lose every later change to
    /// it.
    marker: Vec<u8>,
}

impl Files {
    fn open(&mut self) {
        // Only a write that asks for it syncs, and none does: `synced_bytes` stands for the sync.
        let options = RocksOptions { sync: false, min_free_bytes: 0, may_accept_loss: false };
        let engine = RocksEngine::open(self.folder.path(), options);
        self.engine = Some(Arc::new(engine.expect("a torn write kept the store from opening")));
        self.marker = fs::read(self.folder.path().join("committed")).unwrap();
        self.note_sync();
    }

    fn log(&self) -> PathBuf {
        // No run writes enough for the log to go on in its other file.
        self.folder.path().join("rocksdb/commit-log-0")
    }

    fn note_sync(&mut self) {
        self.synced_bytes = self.log().metadata().unwrap().len() as usize;
    }

    /// Each sector that was not synced may have become zeros or garbage, and the file may be short.
    fn tear(&mut self, random: &mut StdRng) {
        self.engine = None;
        let mut log = fs::read(self.log()).unwrap();
        if random.random_bool(0.3) {
            log.truncate(random.random_range(self.synced_bytes..=log.len()));
        }
        for sector in log[self.synced_bytes..].chunks_mut(SECTOR_BYTES) {
            match random.random_range(0..6) {
                0 => sector.fill(0),
                1 => random.fill_bytes(sector),
                _ => {}
            }
        }
        fs::write(self.log(), log).unwrap();
        fs::write(self.folder.path().join("committed"), &self.marker).unwrap();
        self.open();
    }
}

impl Disk {
    pub fn with_files() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut files = Files { engine: None, folder, synced_bytes: 0, marker: Vec::new() };
        files.open();
        Self { files: Some(files.into()), ..Self::default() }
    }

    fn engine(&self) -> Arc<dyn Engine> {
        match &self.files {
            Some(files) => files.lock().engine.clone().unwrap(),
            None => self.memory.clone(),
        }
    }

    pub fn power_failure() -> StoreError {
        StoreError::Io("the power has failed".into())
    }

    /// Undoes or tears the writes that are not synced, and turns the power on again.
    pub fn lose_power(&self, random: &mut StdRng) {
        // Tearing gets its own generator, since the number of its draws depends on the sizes of
        // files.
        let mut random = StdRng::seed_from_u64(random.random());
        match &self.files {
            Some(files) => files.lock().tear(&mut random),
            None => self.memory.lose_power([0, 1, 4, 12, usize::MAX][random.random_range(0..5)]),
        }
        self.restart();
    }

    /// Turns the power on, and cancels any planned power cut. No write is lost.
    pub fn restart(&self) {
        self.writes_until_power_cut.store(0, Relaxed);
        self.is_off.store(false, Relaxed);
    }

    /// Crashes a standalone router's store, half of the time in the middle of its next commit.
    pub fn crash_store(&self, store: &Store, random: &mut StdRng) {
        if random.random_bool(0.5) {
            self.writes_until_power_cut.store(1, Relaxed);
            store.commit_staged();
        }
        store.journal().fail(StoreError::Closed);
        self.lose_power(random);
    }

    /// How many writes a power cut has interrupted since the last call.
    pub fn take_torn_writes(&self) -> u64 {
        self.torn_writes.swap(0, Relaxed)
    }

    fn put(&self, writes: Vec<Write>, durability: Durability) -> Result<(), StoreError> {
        if self.is_off.load(Relaxed) {
            return Err(Self::power_failure());
        }
        self.engine().write_unsynced(writes)?;
        if self.writes_until_power_cut.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            == Ok(1)
        {
            self.is_off.store(true, Relaxed);
            self.torn_writes.fetch_add(1, Relaxed);
            return Err(Self::power_failure());
        }
        match (durability, &self.files) {
            (Durability::Synced, Some(files)) => files.lock().note_sync(),
            (Durability::Synced, None) => self.memory.write(Vec::new())?,
            (Durability::Unsynced, _) => {}
        }
        Ok(())
    }
}

impl Engine for Disk {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.engine().get(key)
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        // Short pages make an installation take many writes.
        self.engine().page(keys, limit, if max_bytes == usize::MAX { max_bytes } else { 500 })
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.engine().export(each)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.put(writes, Durability::Synced)
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.put(writes, Durability::Unsynced)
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
