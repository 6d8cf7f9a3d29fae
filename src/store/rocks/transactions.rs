//! Frees the disk space of large transactions that have ended.
//!
//! Their parts are large values among small records. They are in that column family because an
//! older instance puts every record that it does not know there. A few deletions free gigabytes,
//! which RocksDB cannot tell, so it would leave them for a long time.

use rocksdb::{BottommostLevelCompaction, CompactOptions};

use super::database::Database;
use super::options::RECORDS;
use crate::store::error::StoreError;
use crate::store::key::{Key, Space};

/// Of more transactions than this, only the space between the oldest is freed.
const MAX_GAPS: usize = 64;

impl Database {
    /// Compacts each range of parts between two live transactions, if it takes more than
    /// `tolerated_bytes`.
    pub(super) fn free_ended_transactions(&self, tolerated_bytes: u64) -> Result<(), StoreError> {
        let (family, all) =
            (self.family(RECORDS)?, Key::new(Space::TransactionPart).prefix_range());
        let is_large = |start: &Key, end: &Key| {
            let range = rocksdb::Range::new(start.as_bytes(), end.as_bytes());
            self.db.get_approximate_sizes_cf(family, &[range]).iter().sum::<u64>() > tolerated_bytes
        };
        if !is_large(&all.start, &all.end) {
            return Ok(());
        }
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        let compact = |start: &Key, end: &Key| {
            if is_large(start, end) {
                let (start, end) = (Some(start.as_bytes()), Some(end.as_bytes()));
                self.db.compact_range_cf_opt(family, start, end, &options);
            }
        };
        let headers = Key::new(Space::Transaction).prefix_range();
        let (live, mut start) = (self.read_page(headers, MAX_GAPS, usize::MAX)?, all.start);
        for (header, _) in &live {
            let parts = header.in_space(Space::TransactionPart).prefix_range();
            compact(&start, &parts.start);
            start = parts.end;
        }
        if live.len() < MAX_GAPS {
            compact(&start, &all.end);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::super::RocksOptions;
    use super::*;
    use crate::store::{Engine, Write};

    #[test]
    fn the_parts_of_an_ended_transaction_leave_the_disk_and_those_of_an_open_one_stay() {
        let folder = tempfile::tempdir().unwrap();
        let options = RocksOptions { sync: false, min_free_bytes: 0, may_accept_loss: false };
        let engine = Database::open(folder.path(), options).unwrap();
        let part = |id, number| Key::new(Space::TransactionPart).number(id).number(number);
        let mut value = vec![0u8; 64 << 10];
        rand::rngs::StdRng::seed_from_u64(1).fill(&mut value[..]);
        let put = |key| Write::new(key, Some(value.clone().into()));
        engine.write(vec![put(Key::new(Space::Transaction).number(1)), put(part(1, 0))]).unwrap();
        engine.write((0..32).map(|number| put(part(2, number))).collect()).unwrap();
        engine.compact(&[RECORDS]).unwrap();
        let used_bytes = || engine.size(RECORDS, "rocksdb.live-sst-files-size").unwrap();
        assert!(used_bytes() > 2 << 20);

        engine.write((0..32).map(|number| Write::new(part(2, number), None)).collect()).unwrap();
        engine.free_ended_transactions(256 << 10).unwrap();
        assert!(used_bytes() < 256 << 10, "{}", used_bytes());
        assert_eq!(engine.get(&part(1, 0)).unwrap().unwrap(), value);
    }
}
