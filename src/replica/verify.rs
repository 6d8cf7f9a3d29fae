//! Reads a whole store, so that damage is found while the other instances' replicas are intact.

use std::thread;
use std::time::Duration;

use crate::store::{Engine, Key, Space, StoreError};

/// The reader rests for a millisecond after each step of this size.
const STEP_BYTES: usize = 256 << 10;

pub(super) fn read_all(engine: &dyn Engine) -> Result<(), StoreError> {
    let mut read_bytes = 0;
    let mut pace = |bytes: usize| {
        read_bytes += bytes;
        thread::sleep(Duration::from_millis((read_bytes / STEP_BYTES) as u64));
        read_bytes %= STEP_BYTES;
    };
    engine.export(&mut |key, value| {
        pace(key.as_bytes().len() + value.len());
        true
    })?;
    // An export leaves out the instance's own records, the log among them.
    let mut local_keys = Key::new(Space::Member)..Key::new(Space::Staged).prefix_range().end;
    loop {
        let mut page = engine.page(local_keys.clone(), usize::MAX, STEP_BYTES)?;
        let bytes = page.iter().map(|(key, value)| key.as_bytes().len() + value.len()).sum();
        // A short page is the last, though the log may have grown since.
        let Some((last, _)) = page.pop().filter(|_| bytes >= STEP_BYTES) else { return Ok(()) };
        local_keys.start = last.successor();
        pace(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::store::{RocksEngine, RocksOptions, Write};

    #[test]
    fn damage_is_found_in_each_kind_of_record() {
        for space in [Space::Session, Space::Block, Space::Log, Space::Staged] {
            let folder = tempfile::tempdir().unwrap();
            let options = RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: false };
            let open = || RocksEngine::open(folder.path(), options).unwrap();
            let write = |number| {
                let mut value = vec![0; STEP_BYTES / 8];
                StdRng::seed_from_u64(number).fill_bytes(&mut value);
                Write::new(Key::new(space).number(number), Some(value.into()))
            };
            open().write((0..32).map(write).collect()).unwrap();
            // One opening moves the records into RocksDB's log, and the next into a table.
            drop(open());
            read_all(&open()).unwrap();

            let files = fs::read_dir(folder.path().join("rocksdb")).unwrap();
            let mut paths = files.map(|file| file.unwrap().path());
            let table = paths
                .find(|path| path.extension().is_some_and(|extension| extension == "sst"))
                .unwrap();
            let mut bytes = fs::read(&table).unwrap();
            bytes[3 * STEP_BYTES] ^= 1;
            fs::write(table, bytes).unwrap();
            assert!(matches!(read_all(&open()), Err(StoreError::Damaged(_))), "{space:?}");
        }
    }
}
