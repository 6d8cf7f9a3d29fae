//! `backup.json`, which lists the files of a backup with their sizes and digests.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::error::{BackupError, MANIFEST, file_error};
use crate::store::{FORMAT, StoreError};

/// The folder in a backup that holds the listed files.
pub const CHECKPOINT: &str = "checkpoint";
const MAX_MANIFEST_BYTES: u64 = 64 << 20;
/// More files than the largest manifest can list.
pub const MAX_FILES: usize = 1 << 19;

/// The contents of `backup.json`. The fields' names are part of the store's format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub router: String,
    /// The backup has all that was acknowledged before this time.
    pub time_ms: u64,
    pub files: Vec<FileEntry>,
}

/// One file of the checkpoint.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
}

impl Manifest {
    pub fn read(backup: &Path) -> Result<Self, BackupError> {
        let path = backup.join(MANIFEST);
        match File::open(&path).and_then(read_manifest) {
            Ok(json) => Self::parse(&json),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(BackupError::NoManifest(backup.into()))
            }
            Err(error) => Err(file_error(&path)(error)),
        }
    }

    pub(super) fn parse(json: &[u8]) -> Result<Self, BackupError> {
        if json.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(BackupError::Damaged(format!("{MANIFEST} is larger than 64 MiB")));
        }
        let manifest: Self = serde_json::from_slice(json)
            .map_err(|error| BackupError::Damaged(format!("{MANIFEST}: {error}")))?;
        if manifest.format > FORMAT {
            return Err(StoreError::NewerFormat(manifest.format).into());
        }
        manifest.files.iter().try_for_each(|file| check_name(&file.name))?;
        Ok(manifest)
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }
}

/// Reads enough to tell that a manifest is too large, and no more.
pub fn read_manifest(from: impl Read) -> io::Result<Vec<u8>> {
    let mut json = Vec::new();
    from.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut json).map(|_| json)
}

/// Refuses a name that could lead out of its folder.
pub fn check_name(name: &str) -> Result<(), BackupError> {
    match Path::new(name).file_name().is_some_and(|last| last == name) {
        true => Ok(()),
        false => Err(BackupError::Damaged(format!("{name:?} is not a file's name"))),
    }
}
