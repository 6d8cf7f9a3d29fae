//! Opening a database after a crash, which may have torn the last writes to its log or manifest.
//!
//! A write that was never synced was never acknowledged, and is dropped whatever it looks like. The
//! same bytes in a synced write are damage. The [`Marks`] and the stamps say which writes were synced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rocksdb::{DB, DBRecoveryMode};

use super::marker::{Marks, current_manifest};
use super::options::{OpenMode, database_options, families};
use super::stamp::Stamper;
use crate::store::error::StoreError;

/// A log or a manifest consists of blocks of this size, which no record crosses.
const BLOCK_BYTES: usize = 32 << 10;
/// A record's header is a checksum of four bytes, a length of two, and a type.
const HEADER_BYTES: usize = 7;
const UNKNOWN_TYPE: u8 = 0x7f;

/// Gives an unknown type to each garbled header that claims to be from a recycled log.
///
/// The store recycles no log, and RocksDB's reader loops for ever on such a header. With an unknown
/// type it finds a wrong checksum, as for any other garbage.
pub fn mark_garbled_headers(database: &Path) -> io::Result<()> {
    for entry in fs::read_dir(database)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !name.ends_with(".log") && !name.starts_with("MANIFEST-") {
            continue;
        }
        for (index, block) in fs::read(&path)?.chunks(BLOCK_BYTES).enumerate() {
            if let Some(offset) = first_recycled_type(block) {
                let file = File::options().write(true).open(&path)?;
                file.write_all_at(&[UNKNOWN_TYPE], (index * BLOCK_BYTES + offset) as u64)?;
            }
        }
    }
    Ok(())
}

/// Where a block first has the type of a recycled log's record.
fn first_recycled_type(block: &[u8]) -> Option<usize> {
    let mut start = 0;
    loop {
        let &[_, _, _, _, low, high, kind] = block.get(start..)?.first_chunk::<HEADER_BYTES>()?;
        match kind {
            5..=8 | 11 | 131 => return Some(start + HEADER_BYTES - 1),
            1..=4 | 9 | 10 | 130 => {
                start += HEADER_BYTES + usize::from(u16::from_le_bytes([low, high]))
            }
            // RocksDB skips the rest of the block.
            _ => return None,
        }
    }
}

/// The last write that is known to have been synced.
pub fn last_synced(database: &Path, marks: Marks) -> Result<u64, StoreError> {
    let stamped = match Stamper::of(database) {
        Ok(stamper) => stamper.last_synced(database)?,
        // The file `IDENTITY` is missing. RocksDB writes it again as it opens.
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        Err(error) => return Err(error.into()),
    };
    Ok(stamped.max(marks.last_write))
}

/// Tries to open a database that RocksDB has refused as damaged, by dropping its torn end. It
/// succeeds only if every write up to `last_synced` is left. Otherwise the files stay as they were.
pub fn open_torn(
    database: &Path,
    marks: Marks,
    last_synced: u64,
) -> Result<Option<DB>, StoreError> {
    if let Some(db) = open_up_to_first_fault(database, last_synced)? {
        return Ok(Some(db));
    }
    let manifest = current_manifest(database).filter(|(number, _)| *number == marks.manifest);
    let Some((_, path)) = manifest else { return Ok(None) };
    let (bytes, file) = (fs::read(&path)?, File::options().write(true).open(&path)?);
    // Dropping an edit is safe: if the edit had taken effect, RocksDB would miss the files that it
    // deleted, and refuse to open.
    for end in possible_ends(&bytes) {
        if (marks.manifest_bytes as usize..bytes.len()).contains(&end) {
            file.set_len(end as u64)?;
            match open_up_to_first_fault(database, last_synced) {
                Ok(Some(db)) => return Ok(Some(db)),
                refused => file.write_all_at(&bytes[end..], end as u64).map(|()| refused)??,
            };
        }
    }
    Ok(None)
}

fn open_up_to_first_fault(database: &Path, last_synced: u64) -> Result<Option<DB>, StoreError> {
    let mut options = database_options(OpenMode::Existing)?;
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // Opening the database for writing deletes its log, so a read-only trial comes first.
    let trial = DB::open_cf_descriptors_read_only(&options, database, families()?, false);
    match trial.map(|db| db.latest_sequence_number()).map_err(StoreError::from) {
        Ok(last_write) if last_write >= last_synced => {
            Ok(Some(DB::open_cf_descriptors(&options, database, families()?)?))
        }
        Err(error) if !error.is_damage() => Err(error),
        _ => Ok(None),
    }
}

/// The two offsets at which a manifest may end without its torn edit: after the last record whose
/// header has one of the manifest's types, 1 to 4, and before that record.
fn possible_ends(manifest: &[u8]) -> [usize; 2] {
    let (mut start, mut end) = (0, 0);
    loop {
        let room = BLOCK_BYTES - end % BLOCK_BYTES;
        let header = if room < HEADER_BYTES { end + room } else { end };
        let Some(&[_, _, _, _, low, high, 1..=4]) = manifest.get(header..header + HEADER_BYTES)
        else {
            return [end, start];
        };
        (start, end) = (end, header + HEADER_BYTES + usize::from(u16::from_le_bytes([low, high])));
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::path::PathBuf;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use tempfile::TempDir;

    use super::*;
    use crate::store::rocks::database::{DATABASE, Database};
    use crate::store::rocks::marker::MARKER;
    use crate::store::{Engine, Key, RocksOptions, Space, Write};

    const OPTIONS: RocksOptions =
        RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: true };
    const PAGE: usize = 4096;

    type Corruption = fn(&mut [u8]);

    fn garble(bytes: &mut [u8]) {
        StdRng::seed_from_u64(1).fill_bytes(bytes);
    }

    const CORRUPTIONS: [(&str, Corruption); 8] = [
        ("zeros", |bytes| bytes.fill(0)),
        ("garbage", garble),
        ("the type of a recycled log", |bytes| bytes.fill(5)),
        ("another such type", |bytes| bytes.fill(131)),
        ("last pages zero", |bytes| bytes[3 * PAGE..].fill(0)),
        ("last pages garbage", |bytes| garble(&mut bytes[3 * PAGE..])),
        ("first page zero", |bytes| bytes[..PAGE].fill(0)),
        ("a hole", |bytes| bytes[2 * PAGE..3 * PAGE].fill(0)),
    ];

    /// A store after a power cut.
    struct CrashedStore {
        folder: TempDir,
        /// Where each write lies in the log.
        writes: Vec<Range<usize>>,
        /// The file `committed` as it was before each write, and after the last.
        markers: Vec<Vec<u8>>,
    }

    impl CrashedStore {
        /// Each write is synced or not, as `syncs` says.
        fn new(syncs: &[bool]) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let mut store = Self { folder, writes: Vec::new(), markers: Vec::new() };
            let engine = store.open().unwrap();
            let marker = store.folder.path().join(MARKER);
            store.markers.push(fs::read(&marker).unwrap());
            for (number, sync) in (0..).zip(syncs) {
                let key = Key::new(Space::Topic).number(number);
                let writes = vec![Write::new(key, Some(vec![7; 10 * PAGE].into()))];
                if *sync { engine.write(writes) } else { engine.write_unsynced(writes) }.unwrap();
                let start = store.writes.last().map_or(0, |last| last.end);
                store.writes.push(start..store.log().metadata().unwrap().len() as usize);
                store.markers.push(fs::read(&marker).unwrap());
            }
            store
        }

        fn open(&self) -> Result<Database, StoreError> {
            Database::open(self.folder.path(), OPTIONS)
        }

        fn log(&self) -> PathBuf {
            let files = fs::read_dir(self.folder.path().join(DATABASE)).unwrap();
            let paths = files.map(|file| file.unwrap().path());
            paths
                .filter(|path| path.extension().is_some_and(|ending| ending == "log"))
                .max()
                .unwrap()
        }

        fn corrupt(&self, write: usize, corruption: Corruption) -> Vec<u8> {
            let mut bytes = fs::read(self.log()).unwrap();
            corruption(&mut bytes[self.writes[write].clone()]);
            fs::write(self.log(), &bytes).unwrap();
            bytes
        }

        /// The disk has the file `committed` as it was after this many writes.
        fn with_marker_after(self, writes: usize) -> Self {
            fs::write(self.folder.path().join(MARKER), &self.markers[writes]).unwrap();
            self
        }

        fn records(&self) -> Result<usize, StoreError> {
            Ok(self.open()?.scan(Key::new(Space::Topic).prefix_range(), usize::MAX)?.len())
        }
    }

    #[test]
    fn a_torn_last_write_is_dropped_and_the_store_goes_on() {
        for (name, corruption) in CORRUPTIONS {
            let store = CrashedStore::new(&[true; 3]).with_marker_after(2);
            store.corrupt(2, corruption);
            assert_eq!(store.records(), Ok(2), "{name}");
            let next = Write::new(Key::new(Space::Topic).number(9), Some("next".into()));
            store.open().unwrap().write(vec![next]).unwrap();
            assert_eq!(store.records(), Ok(3), "{name}");
        }
    }

    #[test]
    fn whole_writes_behind_a_torn_one_go_with_it_if_none_of_them_was_synced() {
        for (name, corruption) in CORRUPTIONS {
            let store = CrashedStore::new(&[true, false, false, true]).with_marker_after(0);
            store.corrupt(1, corruption);
            assert_eq!(store.records(), Ok(1), "{name}");
        }
    }

    #[test]
    fn the_same_corruption_of_an_acknowledged_write_is_refused() {
        for (name, corruption) in CORRUPTIONS {
            // The last write, just after its acknowledgement; and an earlier one, after a power cut
            // that has taken back every change to `committed`.
            for (write, marked) in [(2, 3), (1, 0)] {
                let store = CrashedStore::new(&[true; 3]).with_marker_after(marked);
                let log = store.corrupt(write, corruption);
                let refusal = store.records();
                assert!(refusal.as_ref().is_err_and(StoreError::is_damage), "{name}: {refusal:?}");
                assert!(store.records().is_err(), "{name}: the second start");
                // RocksDB takes zeros to the end of its log for the end, and tidies up.
                let is_kept = |(now, was): (&u8, &u8)| {
                    now == was || (*now == UNKNOWN_TYPE && [5, 131].contains(was))
                };
                let after = fs::read(store.log()).unwrap();
                let is_same = after.len() == log.len() && after.iter().zip(&log).all(is_kept);
                assert!(name == "zeros" || is_same, "{name}");
            }
        }
    }

    #[test]
    fn a_torn_edit_of_the_manifest_is_dropped_and_a_damaged_one_is_refused() {
        let manifest_of =
            |store: &CrashedStore| current_manifest(&store.folder.path().join(DATABASE)).unwrap().1;
        let zeros_after_a_header = [&[1, 2, 3, 4, 40, 0, 1][..], &[0; 40]].concat();
        for torn in [zeros_after_a_header, vec![9; 3000]] {
            let store = CrashedStore::new(&[true; 2]);
            let whole = fs::read(manifest_of(&store)).unwrap();
            let mut damaged = [&whole[..], &torn].concat();
            damaged[whole.len() - 1] ^= 1;
            fs::write(manifest_of(&store), &damaged).unwrap();
            assert!(store.records().is_err_and(|error| error.is_damage()));
            assert!(fs::read(manifest_of(&store)).unwrap() == damaged);

            fs::write(manifest_of(&store), [whole, torn].concat()).unwrap();
            assert_eq!(store.records(), Ok(2));
        }
    }
}
