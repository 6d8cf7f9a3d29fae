//! `sys$store`: where the store is, and when it syncs.

use std::path::{Path, PathBuf};

use super::reader::Reader;
use super::replica::ReplicaSettings;
use crate::names::RouterName;

const DEFAULT_MIN_FREE_MIB: i64 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreSettings {
    pub path: PathBuf,
    /// Whether a commit waits for the disk.
    pub force_sync: bool,
    pub min_free_bytes: u64,
}

impl StoreSettings {
    pub(super) fn read(
        swiftlet: &Reader<'_>,
        folder: &Path,
        router: &RouterName,
        replica: Option<&ReplicaSettings>,
    ) -> Self {
        let mut path = folder.join("data").join(router.as_str());
        let (mut force_sync, mut min_free_mib) = (true, DEFAULT_MIN_FREE_MIB);
        swiftlet.each("database", |database| {
            path = database.path("path").unwrap_or(path.clone());
            min_free_mib = database.number("min-free-disk-mb", 0..=1 << 40).unwrap_or(min_free_mib);
        });
        swiftlet.each("transaction-log", |log| {
            force_sync = log.flag("force-sync").unwrap_or(true);
            if !force_sync && replica.is_some() {
                log.warn("force-sync=\"false\" has no effect: the instances of a replicated router always sync");
            } else if !force_sync {
                log.warn(
                    "force-sync is false, so messages are acknowledged before they are on disk \
                     and a power cut can lose them",
                );
            }
        });
        Self { path, force_sync, min_free_bytes: (min_free_mib as u64) << 20 }
    }
}
