//! Makes a new store from a backup.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::error::{BackupError, file_error};
use super::files::{Progress, save, sync_folder};
use super::manifest::{CHECKPOINT, Manifest};
use crate::store::record::Identity;
use crate::store::rocks::DATABASE;
use crate::store::{
    Engine, Incarnation, Key, RocksEngine, RocksOptions, STORE_FILES, Space, StoreError, Write,
};

/// The folder in which the store is built, so that an unfinished store is never opened.
const STAGING: &str = "restoring";

/// Makes a store in `folder`. It is the store of a router that is not replicated, even if the
/// backup is of one that was.
pub fn restore(
    backup: &Path,
    manifest: &Manifest,
    folder: &Path,
    incarnation: Incarnation,
    progress: Progress<'_>,
) -> Result<(), BackupError> {
    if STORE_FILES.iter().any(|name| folder.join(name).exists()) {
        return Err(BackupError::HasStore(folder.into()));
    }
    let staging = folder.join(STAGING);
    let _ = fs::remove_dir_all(&staging);
    let built = copy(backup, manifest, &staging.join(DATABASE), progress)
        .and_then(|()| Ok(reset_identity(&staging, &manifest.router, incarnation)?))
        // The file `committed` is moved first. Without its database it is refused as a store that
        // has lost writes, so a crash between the two moves does no harm.
        .and_then(|()| {
            STORE_FILES
                .iter()
                .rev()
                .try_for_each(|name| fs::rename(staging.join(name), folder.join(name)))
                .map_err(file_error(folder))
        });
    let _ = fs::remove_dir_all(&staging);
    built?;
    sync_folder(folder)?;
    sync_folder(&folder.join(".."))
}

fn copy(
    backup: &Path,
    manifest: &Manifest,
    database: &Path,
    progress: Progress<'_>,
) -> Result<(), BackupError> {
    fs::create_dir_all(database).map_err(file_error(database))?;
    for listed in &manifest.files {
        let path = backup.join(CHECKPOINT).join(&listed.name);
        // Reading one byte more shows whether the file has grown, and the limit keeps an endless
        // file from filling the disk.
        let file =
            File::open(&path).map_err(file_error(&path))?.take(listed.bytes.saturating_add(1));
        if save(file, database, &listed.name, progress)? != *listed {
            return Err(BackupError::Damaged(format!("{path:?} has changed since it was taken")));
        }
    }
    sync_folder(database)
}

/// Gives the store a new incarnation, since other routers have seen more of the old one than the
/// backup has. It also deletes the records of replication.
fn reset_identity(folder: &Path, router: &str, incarnation: Incarnation) -> Result<(), StoreError> {
    let engine: &dyn Engine = &RocksEngine::open(
        folder,
        RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: true },
    )?;
    engine.incarnation(router)?.ok_or(StoreError::Damaged("it is empty".into()))?;
    [Space::Applied, Space::Member, Space::Log, Space::Staged]
        .into_iter()
        .try_for_each(|space| engine.clear(space))?;
    let key = Key::new(Space::Identity);
    let identity = Identity { incarnation: incarnation.0, ..engine.required(&key)? };
    engine.write(vec![Write::record(key, &identity)])?;
    engine.close()
}
