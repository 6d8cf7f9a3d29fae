//! Reads the commit log after a crash.
//!
//! A record that was never synced was never acknowledged, and is dropped with all later ones. The same
//! fault in a synced record stops the router. The file `committed` and the headers of later records
//! say which records were synced.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use super::commit_log::paths;
use super::log_record::{self, Header, SECTOR_BYTES};
use super::marker::{LogMark, LogState};
use crate::store::engine::Write;
use crate::store::error::StoreError;

/// The record in the database that says where a replay begins. The tags are part of the store's format.
#[derive(Clone, Copy, prost::Message)]
pub struct Flushed {
    /// The salt of the log's records.
    #[prost(fixed64, tag = "1")]
    pub salt: u64,
    /// The database has the records up to this one.
    #[prost(uint64, tag = "2")]
    pub number: u64,
}

/// A record whose header is intact.
struct Found {
    header: Header,
    file: Rc<File>,
    offset: u64,
}

impl Found {
    /// `None` if the rest of the record is not intact.
    fn read(&self) -> io::Result<Option<Vec<Write>>> {
        if self.header.bytes > self.file.metadata()?.len() - self.offset {
            return Ok(None);
        }
        let mut record = vec![0; self.header.bytes as usize];
        self.file.read_exact_at(&mut record, self.offset)?;
        Ok(log_record::decode(&record))
    }
}

/// The records that the database lacks, by number. Every sector is looked at, so a damaged record hides
/// no other.
fn find_records(database: &Path, flushed: Flushed) -> io::Result<BTreeMap<u64, Found>> {
    let mut found = BTreeMap::new();
    for path in paths(database).iter().filter(|path| path.exists()) {
        let file = Rc::new(File::open(path)?);
        let (mut reader, mut sector) =
            (BufReader::with_capacity(1 << 20, &*file), [0; SECTOR_BYTES]);
        for index in 0..file.metadata()?.len() / SECTOR_BYTES as u64 {
            reader.read_exact(&mut sector)?;
            let header = Header::decode(&sector, flushed.salt);
            if let Some(header) = header.filter(|header| header.number > flushed.number) {
                let (file, offset) = (file.clone(), index * SECTOR_BYTES as u64);
                found.insert(header.number, Found { header, file, offset });
            }
        }
    }
    Ok(found)
}

/// Passes the writes that the database lacks to `redo`, and returns the number of the last record. It
/// changes no file.
pub fn replay(
    database: &Path,
    flushed: Flushed,
    mark: &LogMark,
    mut redo: impl FnMut(Vec<Write>),
) -> Result<u64, StoreError> {
    if mark.at_opening == LogState::Closed {
        return Ok(flushed.number);
    }
    let (found, mut next) = (find_records(database, flushed)?, flushed.number + 1);
    while let Some(writes) = found.get(&next).map(Found::read).transpose()?.flatten() {
        redo(writes);
        next += 1;
    }
    let stamped = found.values().map(|record| record.header.last_synced).max().unwrap_or(0);
    let last_synced = match mark.at_opening {
        LogState::Synced(marked) => marked.max(stamped),
        // The operator has accepted a loss, but not damage.
        _ if found.contains_key(&next) => stamped,
        _ => 0,
    };
    if next <= last_synced && found.contains_key(&next) {
        return Err(StoreError::Damaged(format!("record {next} of its commit log is unreadable")));
    } else if next <= last_synced {
        return Err(mark.lost_writes());
    } else if mark.at_opening == LogState::Unknown
        && paths(database).iter().any(|path| path.exists())
    {
        tracing::warn!(
            "the file `committed` was deleted, so the store goes on with what is left of it, \
             and acknowledged messages may be lost"
        );
    } else if found.range(next..).next().is_some() {
        tracing::warn!("a crash tore the store's last write, which is dropped");
    }
    Ok(next - 1)
}
