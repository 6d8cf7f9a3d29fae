//! The commit log and the database together, through crashes and damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use tempfile::TempDir;

use super::commit_log::paths;
use super::database::Database;
use super::marker::MARKER;
use super::{DATABASE, RocksEngine, RocksOptions};
use crate::store::{Engine, Key, Space, StoreError, Write};

const OPTIONS: RocksOptions = RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: true };
const PAGE: usize = 4096;
/// The size of a record that [`put`] makes. It is too large to be followed by zeros.
const RECORD: usize = 20 * PAGE;

type Corruption = fn(&mut [u8]);

const CORRUPTIONS: [(&str, Corruption); 6] = [
    ("zeros", |bytes| bytes.fill(0)),
    ("garbage", |bytes| StdRng::seed_from_u64(1).fill_bytes(bytes)),
    ("last pages zero", |bytes| bytes[3 * PAGE..].fill(0)),
    ("first page zero", |bytes| bytes[..PAGE].fill(0)),
    ("a bit of the header", |bytes| bytes[25] ^= 1),
    ("a bit of the value", |bytes| bytes[2 * PAGE] ^= 1),
];

fn key(number: u64) -> Key {
    Key::new(Space::Topic).number(number)
}

fn put(number: u64) -> Vec<Write> {
    vec![Write::new(key(number), Some(vec![7; RECORD - 100].into()))]
}

fn records(engine: &dyn Engine) -> Vec<(Key, Bytes)> {
    engine.scan(Key::new(Space::Topic).prefix_range(), usize::MAX).unwrap()
}

/// A store after a power cut.
struct CrashedStore(TempDir);

impl CrashedStore {
    /// Each write is synced or not, as `syncs` says. The file `committed` is left as it was after
    /// `marked` of them.
    fn new(syncs: &[bool], marked: usize) -> Self {
        let store = Self(tempfile::tempdir().unwrap());
        let engine = store.open().unwrap();
        let mut markers = vec![fs::read(store.marker()).unwrap()];
        for (number, sync) in (0..).zip(syncs) {
            if *sync { engine.write(put(number)) } else { engine.write_unsynced(put(number)) }
                .unwrap();
            markers.push(fs::read(store.marker()).unwrap());
        }
        drop(engine);
        fs::write(store.marker(), &markers[marked]).unwrap();
        store
    }

    fn open(&self) -> Result<RocksEngine, StoreError> {
        RocksEngine::open(self.0.path(), OPTIONS)
    }

    fn marker(&self) -> PathBuf {
        self.0.path().join(MARKER)
    }

    fn logs(&self) -> [PathBuf; 2] {
        paths(&self.0.path().join(DATABASE))
    }

    fn corrupt(&self, record: usize, corruption: Corruption) -> Vec<u8> {
        let mut bytes = fs::read(&self.logs()[0]).unwrap();
        corruption(&mut bytes[record * RECORD..][..RECORD]);
        fs::write(&self.logs()[0], &bytes).unwrap();
        bytes
    }

    fn count(&self) -> Result<usize, StoreError> {
        Ok(records(&self.open()?).len())
    }
}

#[test]
fn a_torn_record_is_dropped_with_all_later_ones_and_none_of_them_comes_back() {
    for (name, corruption) in CORRUPTIONS {
        let store = CrashedStore::new(&[true, false, false, true], 1);
        let torn = store.corrupt(1, corruption);
        let engine = store.open().unwrap();
        assert_eq!(records(&engine).len(), 1, "{name}");
        engine.write(put(9)).unwrap();
        drop(engine);
        let next = fs::read(&store.logs()[0]).unwrap();
        fs::write(&store.logs()[0], [&next, &torn[next.len()..]].concat()).unwrap();
        assert_eq!(store.count(), Ok(2), "{name}");
    }
}

#[test]
fn the_same_corruption_of_an_acknowledged_record_is_refused_and_left_as_it_is() {
    for (name, corruption) in CORRUPTIONS {
        // The last record, just after its acknowledgement; and an earlier one, after a power cut that
        // has taken back every change to `committed`.
        for (record, marked) in [(2, 3), (1, 0)] {
            let store = CrashedStore::new(&[true; 3], marked);
            let log = store.corrupt(record, corruption);
            for _ in 0..2 {
                assert!(store.count().is_err_and(|error| error.is_damage()), "{name}");
            }
            assert!(fs::read(&store.logs()[0]).unwrap() == log, "{name}");
        }
    }
}

#[test]
fn a_log_that_is_cut_short_or_missing_is_refused_until_the_operator_accepts_the_loss() {
    for kept in [0, 2] {
        let store = CrashedStore::new(&[true; 3], 3);
        let (log, _) = store.logs().into();
        fs::File::options()
            .write(true)
            .open(&log)
            .unwrap()
            .set_len((kept * RECORD) as u64)
            .unwrap();
        if kept == 0 {
            fs::remove_file(log).unwrap();
        }
        assert!(matches!(store.count(), Err(StoreError::LostWrites(_))));
        fs::remove_file(store.marker()).unwrap();
        assert_eq!(store.count(), Ok(kept));
    }
}

#[test]
fn a_start_that_ends_early_after_the_marker_was_deleted_still_leaves_the_log_to_replay() {
    let store = CrashedStore::new(&[true; 3], 3);
    fs::remove_file(store.marker()).unwrap();
    drop(Database::open(store.0.path(), OPTIONS).unwrap());
    assert_eq!(store.count(), Ok(3));
}

#[test]
fn a_closed_store_is_a_database_alone_and_an_outdated_log_is_ignored() {
    let store = CrashedStore::new(&[], 0);
    let engine = store.open().unwrap();
    engine.write(put(1)).unwrap();
    let (log, marker) = (fs::read(&store.logs()[0]).unwrap(), fs::read(store.marker()).unwrap());
    engine.close().unwrap();
    assert_eq!(engine.write(put(2)), Err(StoreError::Closed));
    drop(engine);
    assert_eq!((marker.len(), fs::read(store.marker()).unwrap().len()), (48, 32));
    assert!(!store.logs().iter().any(|path| path.exists()));

    let database = Database::open(store.0.path(), OPTIONS).unwrap();
    assert_eq!(records(&database).len(), 1);
    database.write(vec![Write::new(key(1), None)]).unwrap();
    drop(database);
    fs::write(&store.logs()[0], log).unwrap();
    assert_eq!(store.count(), Ok(0));
}

#[test]
fn every_write_survives_crashes_while_the_files_are_used_again_and_flushes_of_any_size() {
    let (store, mut model) = (CrashedStore::new(&[], 0), BTreeMap::new());
    let (mut engine, mut random) = (store.open().unwrap(), StdRng::seed_from_u64(1));
    for step in 0..600u32 {
        let key = key(random.random_range(0..40));
        let size = [10, 5000, 300_000, 2_000_000][random.random_range(0..4)];
        let value = random.random_bool(0.7).then(|| Bytes::from(vec![step as u8; size]));
        let is_new = value.is_some() && !model.contains_key(&key);
        match value.clone() {
            Some(value) => model.insert(key.clone(), value),
            None => model.remove(&key),
        };
        let writes = vec![Write { key, value, is_new }];
        if step % 3 == 0 { engine.write_unsynced(writes) } else { engine.write(writes) }.unwrap();
        match random.random_range(0..60) {
            0 => {
                drop(engine);
                engine = store.open().unwrap();
                assert!(records(&engine) == Vec::from_iter(model.clone()), "step {step}");
            }
            1..4 => engine.maintain(u64::MAX / 4).unwrap(),
            _ => {}
        }
    }
    assert!(records(&engine) == Vec::from_iter(model));
}

#[test]
fn the_log_stays_bounded_under_load_and_shrinks_when_that_ends() {
    let store = CrashedStore::new(&[], 0);
    let (engine, value) = (store.open().unwrap(), Bytes::from(vec![1; 4 << 20]));
    let log_bytes = || store.logs().iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    for number in 1..80 {
        let put = Write { key: key(number), value: Some(value.clone()), is_new: true };
        engine.write(vec![put, Write::new(key(number - 1), None)]).unwrap();
        assert!(log_bytes() < 210 << 20);
    }
    (0..6).for_each(|_| engine.maintain(u64::MAX / 4).unwrap());
    assert!(log_bytes() <= 2 << 20, "{}", log_bytes());
    drop(engine);
    assert_eq!(store.count(), Ok(1));
}

#[test]
fn a_store_that_holds_little_takes_little_disk() {
    use std::os::unix::fs::MetadataExt;

    let store = CrashedStore::new(&[], 0);
    let engine = store.open().unwrap();
    engine.write(put(1)).unwrap();
    engine.maintain(0).unwrap();
    let files = fs::read_dir(store.0.path().join(DATABASE)).unwrap();
    let blocks: u64 = files.map(|file| file.unwrap().metadata().unwrap().blocks()).sum();
    assert!(512 * blocks < 2 << 20, "{blocks}");
}

#[test]
fn a_gap_before_later_records_is_a_loss_that_the_operator_can_accept() {
    let store = CrashedStore::new(&[true; 3], 3);
    store.corrupt(1, |bytes| bytes.fill(0));
    assert!(matches!(store.count(), Err(StoreError::LostWrites(_))));
    fs::remove_file(store.marker()).unwrap();
    assert_eq!(store.count(), Ok(1));
}
