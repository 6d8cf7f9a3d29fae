//! Stamps in the write-ahead log. Each write carries a stamp with the number of the last write that
//! had been synced when it was made.
//!
//! After a power cut the file `committed` can be behind. A stamp that lies beyond a damaged record
//! can then show that the record had been synced, and so was not torn.
//!
//! RocksDB skips stamps when it replays its log, and cannot read past damage, so stamps are found
//! by searching the files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ring::digest::{SHA256, digest};

const STAMP_BYTES: usize = 24;
const CHUNK_BYTES: u64 = 256 << 10;

/// Makes and finds one database's stamps. They start with eight bytes that differ for each
/// database. So a message's body cannot pass for a stamp, and nor can another store's data that a
/// torn write has uncovered.
#[derive(Clone, Copy)]
pub struct Stamper([u8; 8]);

impl Stamper {
    pub fn of(database: &Path) -> io::Result<Self> {
        let identity = digest(&SHA256, &fs::read(database.join("IDENTITY"))?);
        Ok(Self(std::array::from_fn(|index| identity.as_ref()[index])))
    }

    /// A stamp is the database's eight bytes, `last_synced`, and the complement of `last_synced`.
    pub fn stamp(self, last_synced: u64) -> [u8; STAMP_BYTES] {
        let parts = [self.0, last_synced.to_le_bytes(), (!last_synced).to_le_bytes()];
        std::array::from_fn(|index| parts[index / 8][index % 8])
    }

    fn read(self, bytes: &[u8]) -> Option<u64> {
        let last_synced = u64::from_le_bytes(*bytes.strip_prefix(&self.0)?.first_chunk()?);
        (self.stamp(last_synced) == bytes).then_some(last_synced)
    }

    /// The highest number in any stamp of any log, or 0 if there is no stamp.
    pub fn last_synced(self, database: &Path) -> io::Result<u64> {
        let mut highest = 0;
        for file in fs::read_dir(database)? {
            let path = file?.path();
            if path.extension().is_some_and(|ending| ending == "log") {
                highest = highest.max(self.last_in(&File::open(path)?)?);
            }
        }
        Ok(highest)
    }

    /// The highest number in one log. The numbers only rise, so the search goes backwards and ends
    /// at the first stamp that it finds.
    fn last_in(self, log: &File) -> io::Result<u64> {
        let mut end = log.metadata()?.len();
        loop {
            let start = end.saturating_sub(CHUNK_BYTES);
            let mut chunk = vec![0; (end - start) as usize];
            log.read_exact_at(&mut chunk, start)?;
            let mut candidates = chunk.windows(STAMP_BYTES).filter(|bytes| bytes[0] == self.0[0]);
            match candidates.rfind(|bytes| self.read(bytes).is_some()) {
                None if start > 0 => end = start + STAMP_BYTES as u64,
                found => return Ok(found.and_then(|bytes| self.read(bytes)).unwrap_or(0)),
            }
        }
    }
}
