//! Why a backup cannot be received or restored.

use std::io;
use std::path::{Path, PathBuf};

use crate::store::StoreError;

/// The file that lists a backup's other files.
pub const MANIFEST: &str = "backup.json";

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("{0:?} is not empty; name a new folder")]
    NotEmpty(PathBuf),
    #[error("{0:?} holds a store; move that away first")]
    HasStore(PathBuf),
    #[error("{0:?} has no {MANIFEST}: it is no backup, or one that did not finish")]
    NoManifest(PathBuf),
    #[error("the backup is damaged: {0}")]
    Damaged(String),
    #[error("{path:?}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("the backup was cut short: {0}")]
    CutShort(io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Returns a function that adds `path` to an I/O error.
pub fn file_error(path: &Path) -> impl Fn(io::Error) -> BackupError + '_ {
    move |cause| BackupError::File { path: path.into(), cause }
}
