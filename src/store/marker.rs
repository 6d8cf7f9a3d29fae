//! The file `committed`, beside the database. RocksDB cannot tell a log or a manifest that was cut
//! short from one that ended in a crash; this says how far each had come.
//!
//! It is not synced at each write, so after a power cut it can be behind them, but never ahead.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::error::StoreError;

pub const MARKER: &str = "committed";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub last_write: u64,
    manifest: u64,
    manifest_bytes: u64,
}

impl Marks {
    fn encode(self) -> Vec<u8> {
        let numbers = [self.last_write, self.manifest, self.manifest_bytes];
        let check =
            numbers.iter().fold(1u64, |sum, own| (sum ^ own).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        numbers.into_iter().chain([check]).flat_map(u64::to_le_bytes).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let number = |index: usize| Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?));
        let marks =
            Self { last_write: number(0)?, manifest: number(1)?, manifest_bytes: number(2)? };
        (marks.encode() == bytes).then_some(marks)
    }
}

/// Also the store's lock.
pub struct Marker {
    pub file: File,
    path: PathBuf,
    database: PathBuf,
    marks: Marks,
    manifest: Option<(u64, File)>,
}

impl Marker {
    /// Also returns what it holds, unless it is new or empty.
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
        let mut marker =
            Self { file, path, database: database.into(), marks: Marks::default(), manifest: None };
        let marks = (!bytes.is_empty())
            .then(|| Marks::decode(&bytes).ok_or_else(|| marker.lost_writes()))
            .transpose()?;
        marker.find_manifest();
        if let (Some(marks), Some((number, manifest))) = (marks, &marker.manifest)
            && (*number, manifest.metadata()?.len()) < (marks.manifest, marks.manifest_bytes)
        {
            return Err(marker.lost_writes());
        }
        Ok((marker, marks))
    }

    pub fn lost_writes(&self) -> StoreError {
        StoreError::LostWrites(self.path.display().to_string())
    }

    /// RocksDB starts a new manifest when it opens, and now and then afterwards.
    pub fn find_manifest(&mut self) {
        let current = fs::read_to_string(self.database.join("CURRENT")).unwrap_or_default();
        let number =
            current.trim().strip_prefix("MANIFEST-").and_then(|number| number.parse().ok());
        self.manifest = number.zip(File::open(self.database.join(current.trim())).ok());
    }

    /// With a number, all writes up to that one are synced.
    pub fn update(&mut self, last_write: Option<u64>) -> Result<(), StoreError> {
        let mut marks =
            Marks { last_write: last_write.unwrap_or(self.marks.last_write), ..self.marks };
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
            self.file.write_all_at(&marks.encode(), 0)?;
        }
        Ok(())
    }
}
