//! Moves an unusable store into a subfolder, so that the instance can join again with an empty one.
//! The newest store that was set aside is always kept. Older ones are kept until the instance votes
//! again.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::message::Millis;
use crate::store::STORE_FILES;

const PREFIX: &str = "set-aside-";

/// The stores that have been set aside, the oldest first.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = all
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}

/// Sets the store aside, and returns its new folder. The store must be closed. If a crash
/// interrupts this, the next start sets the rest aside.
pub fn move_store(folder: &Path) -> io::Result<PathBuf> {
    // The names give the order, even if the clock has been stepped back.
    let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_prefix(PREFIX)?.parse().ok();
    let last: u64 = list(folder).iter().filter_map(number).max().unwrap_or(0);
    let destination =
        folder.join(format!("{PREFIX}{:015}", Millis::now().0.max(last.saturating_add(1))));
    fs::create_dir_all(&destination)?;
    for name in STORE_FILES.into_iter().filter(|name| folder.join(name).exists()) {
        fs::rename(folder.join(name), destination.join(name))?;
    }
    fs::File::open(&destination)?.sync_all()?;
    fs::File::open(folder)?.sync_all()?;
    Ok(destination)
}

/// Deletes every store that was set aside, except the newest.
pub fn remove_older(folder: &Path) {
    list(folder).iter().rev().skip(1).for_each(|older| _ = fs::remove_dir_all(older));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_store_set_aside_is_kept_after_the_clock_was_stepped_back() {
        let folder = tempfile::tempdir().unwrap();
        let in_an_hour = Millis::now().0 + 3_600_000;
        fs::create_dir(folder.path().join(format!("{PREFIX}{in_an_hour:015}"))).unwrap();
        let last = move_store(folder.path()).unwrap();
        remove_older(folder.path());
        assert_eq!(list(folder.path()), [last]);
    }
}
