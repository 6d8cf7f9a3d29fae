//! The file `committed`, beside the database. RocksDB cannot tell a log or a manifest that was cut
//! short from one that ended in a crash, so this file records how far each had come.
//!
//! The file is written after each sync of the database and before any acknowledgement, so it is
//! exact after a crash of the process. Syncing it at that point would double the time of a commit,
//! so it is synced a little later. After a power cut it can therefore be behind, and the stamps in
//! the log stand in for it.
//!
//! While the commit log is in use, the file also has a [`LogMark`], which does the same for that log.
//! A version that has no commit log refuses such a file, and so cannot miss the log's writes.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::trailing_sync::TrailingSync;
use crate::store::error::StoreError;

pub const MARKER: &str = "committed";

const MARKS_BYTES: usize = 32;
/// Multiplying by this makes a check value.
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The start of the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// RocksDB's sequence number for the last write that was synced.
    pub last_write: u64,
    /// The number of the manifest in use.
    pub manifest: u64,
    /// How much of that manifest was synced.
    pub manifest_bytes: u64,
}

impl Marks {
    fn encode(self) -> Vec<u8> {
        let numbers = [self.last_write, self.manifest, self.manifest_bytes];
        let checksum = numbers.iter().fold(1u64, |sum, number| (sum ^ number).wrapping_mul(MIXER));
        numbers.into_iter().chain([checksum]).flat_map(u64::to_le_bytes).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let number = |index: usize| Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?));
        let marks =
            Self { last_write: number(0)?, manifest: number(1)?, manifest_bytes: number(2)? };
        (marks.encode() == bytes).then_some(marks)
    }
}

/// What the file said of the commit log when it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogState {
    /// The database has every write. Any files of the log are outdated.
    Closed,
    /// The log was synced up to the record with this number.
    Synced(u64),
    /// The file was missing.
    Unknown,
}

/// The end of the file: the number of the commit log's last synced record, and a check value.
pub struct LogMark {
    pub at_opening: LogState,
    file: Arc<File>,
    path: PathBuf,
    trailing_sync: Arc<TrailingSync>,
}

impl LogMark {
    fn encode(number: u64) -> [[u8; 8]; 2] {
        [number, number.wrapping_mul(MIXER)].map(u64::to_le_bytes)
    }

    fn decode(bytes: &[u8]) -> Option<LogState> {
        let Some(number) = bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) else {
            return bytes.is_empty().then_some(LogState::Closed);
        };
        (Self::encode(number).as_flattened() == bytes).then_some(LogState::Synced(number))
    }

    pub fn lost_writes(&self) -> StoreError {
        StoreError::LostWrites(self.path.display().to_string())
    }

    /// It must return before the log's first record is written.
    pub fn begin(&self, number: u64) -> Result<(), StoreError> {
        self.update(number)?;
        Ok(self.file.sync_all()?)
    }

    pub fn update(&self, number: u64) -> Result<(), StoreError> {
        self.file.write_all_at(Self::encode(number).as_flattened(), MARKS_BYTES as u64)?;
        self.trailing_sync.note_change()
    }

    /// Records that the database has every write.
    pub fn end(&self) -> Result<(), StoreError> {
        self.file.set_len(MARKS_BYTES as u64)?;
        Ok(self.file.sync_all()?)
    }
}

/// The number and the path of the manifest that is in use.
pub fn current_manifest(database: &Path) -> Option<(u64, PathBuf)> {
    let current = fs::read_to_string(database.join("CURRENT")).ok()?;
    let number = current.trim().strip_prefix("MANIFEST-")?.parse().ok()?;
    Some((number, database.join(current.trim())))
}

/// The open file. Its file lock keeps other routers out of the store.
pub struct Marker {
    trailing_sync: Arc<TrailingSync>,
    log_state: LogState,
    pub file: Arc<File>,
    path: PathBuf,
    database: PathBuf,
    marks: Marks,
    manifest: Option<(u64, File)>,
}

impl Marker {
    /// Opens and locks the file. It also returns the marks, unless the file is new or empty.
    pub fn open(folder: &Path, database: &Path) -> Result<(Self, Option<Marks>), StoreError> {
        let path = folder.join(MARKER);
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => StoreError::Locked,
            fs::TryLockError::Error(error) => error.into(),
        })?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let file = Arc::new(file);
        let synced = file.clone();
        let mut marker = Self {
            trailing_sync: TrailingSync::start(move || synced.sync_data())?.into(),
            log_state: LogState::Unknown,
            file,
            path,
            database: database.into(),
            marks: Marks::default(),
            manifest: None,
        };
        let mut marks = None;
        if !bytes.is_empty() {
            let (start, end) = bytes.split_at(MARKS_BYTES.min(bytes.len()));
            let decoded = Marks::decode(start).zip(LogMark::decode(end));
            let (decoded, log_state) = decoded.ok_or_else(|| marker.lost_writes())?;
            (marks, marker.log_state) = (Some(decoded), log_state);
        }
        marker.find_manifest();
        if let (Some(marks), Some((number, manifest))) = (marks, &marker.manifest)
            && (*number, manifest.metadata()?.len()) < (marks.manifest, marks.manifest_bytes)
        {
            return Err(marker.lost_writes());
        }
        Ok((marker, marks))
    }

    pub fn lost_writes(&self) -> StoreError {
        self.log_mark().lost_writes()
    }

    pub fn log_mark(&self) -> LogMark {
        LogMark {
            at_opening: self.log_state,
            file: self.file.clone(),
            path: self.path.clone(),
            trailing_sync: self.trailing_sync.clone(),
        }
    }

    /// Opens the manifest that is in use. RocksDB starts a new one when it opens, and now and then
    /// afterwards.
    pub fn find_manifest(&mut self) {
        self.manifest = current_manifest(&self.database)
            .and_then(|(number, path)| Some((number, File::open(path).ok()?)));
    }

    pub fn last_write(&self) -> u64 {
        self.marks.last_write
    }

    /// Records the manifest's size. With `last_write`, it also records that all writes up to that
    /// one are synced.
    pub fn update(&mut self, last_write: Option<u64>) -> Result<(), StoreError> {
        let mut marks =
            Marks { last_write: last_write.unwrap_or(0).max(self.marks.last_write), ..self.marks };
        if let Some((number, manifest)) = &self.manifest {
            (marks.manifest, marks.manifest_bytes) = (*number, manifest.metadata()?.len());
            if (marks.manifest, marks.manifest_bytes)
                != (self.marks.manifest, self.marks.manifest_bytes)
            {
                manifest.sync_data()?;
            }
            if marks.manifest != self.marks.manifest {
                // RocksDB may not yet have synced the renaming of `CURRENT`.
                File::open(&self.database)?.sync_all()?;
            }
        }
        if std::mem::replace(&mut self.marks, marks) != marks {
            let mut bytes = marks.encode();
            if self.file.metadata()?.len() == 0 {
                // Marks alone would say that the commit log is outdated.
                bytes.extend(LogMark::encode(0).as_flattened());
            }
            self.file.write_all_at(&bytes, 0)?;
            self.trailing_sync.note_change()?;
        }
        Ok(())
    }
}
