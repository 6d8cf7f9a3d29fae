//! Writes the commit log, which is all that a commit waits for.
//!
//! The log has two files, and uses them in turn. A file is written over from its start once the
//! database has all its records. A sync of blocks that exist already changes nothing else in the file
//! system, and so takes about half as long as that of an append.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{OFlags, fcntl_setfl};

use super::database::Durability;
use super::log_record::{self, Header, SECTOR_BYTES};
use super::marker::LogMark;
use crate::store::engine::Write;
use crate::store::error::StoreError;

/// With syncs, records fill whole pages. A torn write then cannot harm an earlier record.
const PAGE_BYTES: usize = 4096;
/// A file is used at least this far, and is not cut shorter.
const MIN_FILE_BYTES: u64 = 256 << 10;
/// Beyond this, a file takes no more records until the database has them all.
const MAX_FILE_BYTES: u64 = 96 << 20;
/// A smaller record that extends its file is followed by zeros, for the next ones to overwrite.
const SMALL_RECORD_BYTES: usize = 64 << 10;
const MAX_KEPT_BUFFER_BYTES: usize = 8 << 20;

/// The log's files, in RocksDB's folder so that the two are moved together.
pub fn paths(database: &Path) -> [PathBuf; 2] {
    ["commit-log-0", "commit-log-1"].map(|name| database.join(name))
}

struct LogFile {
    file: Arc<File>,
    length: u64,
    /// The number of its last record.
    last: u64,
}

impl LogFile {
    fn shorten_to(&mut self, length: u64) -> io::Result<()> {
        if self.length > length {
            self.file.set_len(length)?;
            self.length = length;
        }
        Ok(())
    }
}

/// The writing end of the log.
pub struct CommitLog {
    paths: [PathBuf; 2],
    current: LogFile,
    previous: LogFile,
    /// Where the next record goes in the current file.
    offset: u64,
    /// A record is padded to a multiple of this.
    alignment: usize,
    mark: LogMark,
    salt: u64,
    synced: u64,
    /// The database has the records up to this one.
    flushed: u64,
    /// The size of all records since the log was opened.
    written_bytes: u64,
    buffer: Vec<u8>,
}

impl CommitLog {
    /// Starts an empty log after the record `last`, which the database has. `usual` is the
    /// durability of most writes.
    pub fn create(
        database: &Path,
        (salt, last): (u64, u64),
        usual: Durability,
        mark: LogMark,
    ) -> Result<Self, StoreError> {
        let paths = paths(database);
        let [current, previous] = paths.each_ref().map(|path| {
            let file = File::create(path)?;
            if usual == Durability::Synced {
                // The page cache would only add a copy. A file system may decline, which is harmless.
                let _ = fcntl_setfl(&file, OFlags::DIRECT);
            }
            io::Result::Ok(LogFile { file: file.into(), length: 0, last })
        });
        File::open(database)?.sync_all()?;
        mark.begin(last)?;
        Ok(Self {
            paths,
            current: current?,
            previous: previous?,
            offset: 0,
            alignment: if usual == Durability::Synced { PAGE_BYTES } else { SECTOR_BYTES },
            mark,
            salt,
            synced: last,
            flushed: last,
            written_bytes: 0,
            buffer: Vec::new(),
        })
    }

    pub fn salt(&self) -> u64 {
        self.salt
    }

    /// The number of the last record.
    pub fn last(&self) -> u64 {
        self.current.last
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    pub fn is_flushed(&self) -> bool {
        self.flushed == self.last()
    }

    /// Whether the database must catch up before the next record is written.
    pub fn is_full(&self) -> bool {
        self.offset >= MAX_FILE_BYTES
    }

    pub fn append(&mut self, writes: &[Write], durability: Durability) -> Result<(), StoreError> {
        let (number, bytes) = (self.last() + 1, log_record::size(writes));
        let padded = bytes.next_multiple_of(self.alignment);
        let extends = self.offset + padded as u64 > self.current.length;
        let is_small = durability == Durability::Synced && padded < SMALL_RECORD_BYTES;
        let with_zeros = if extends && is_small { MIN_FILE_BYTES as usize } else { padded };

        // A direct write needs memory that starts at a page.
        self.buffer.clear();
        self.buffer.reserve(PAGE_BYTES + with_zeros);
        let start = self.buffer.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        self.buffer.resize(start, 0);
        let header =
            Header { salt: self.salt, number, last_synced: self.synced, bytes: bytes as u64 };
        log_record::encode(header, writes, &mut self.buffer);
        self.buffer.resize(start + with_zeros, 0);
        self.current.file.write_all_at(&self.buffer[start..], self.offset)?;
        if self.buffer.capacity() > MAX_KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        self.current.length = self.current.length.max(self.offset + with_zeros as u64);
        self.current.last = number;
        self.offset += padded as u64;
        self.written_bytes += padded as u64;
        if durability == Durability::Synced {
            self.unsynced_files().try_for_each(|file| file.sync_data())?;
            self.note_synced(number)?;
        }
        Ok(())
    }

    /// Syncing these makes all the records so far safe.
    pub fn unsynced_files(&self) -> impl Iterator<Item = &Arc<File>> {
        let files = [&self.previous, &self.current].into_iter();
        files.filter(|file| file.last > self.synced).map(|file| &file.file)
    }

    fn note_synced(&mut self, number: u64) -> Result<(), StoreError> {
        if number > self.synced {
            self.synced = number;
            self.mark.update(number)?;
        }
        Ok(())
    }

    /// Notes that the records up to `number` are synced, and safe in the database. They include
    /// all those of the previous file, so the log goes on there.
    pub fn note_flushed(&mut self, number: u64) -> Result<(), StoreError> {
        self.flushed = number;
        if self.offset >= MIN_FILE_BYTES {
            std::mem::swap(&mut self.current, &mut self.previous);
            (self.current.last, self.offset) = (self.previous.last, 0);
        }
        self.note_synced(number)
    }

    /// Gives back the disk space and the memory that only a busy log needs.
    pub fn shrink(&mut self) -> io::Result<()> {
        self.buffer = Vec::new();
        if self.previous.last <= self.flushed {
            self.previous.shorten_to(2 * MIN_FILE_BYTES)?;
        }
        self.current.shorten_to(self.offset + 2 * MIN_FILE_BYTES)
    }

    /// Deletes the log. The database must have all its records.
    pub fn delete(&self) -> Result<(), StoreError> {
        self.mark.end()?;
        Ok(self.paths.iter().try_for_each(fs::remove_file)?)
    }
}
