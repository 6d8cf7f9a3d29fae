//! Copies a backup's files, measuring and hashing them on the way.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ring::digest::{Context, SHA256};

use super::error::{BackupError, file_error};
use super::manifest::FileEntry;

/// Is called as a copy goes on, each time with the number of bytes copied since the last call.
pub type Progress<'a> = &'a dyn Fn(u64);

/// Counts and hashes the bytes that are read through it.
pub struct HashingReader<'a, R> {
    inner: R,
    digest: Context,
    bytes: u64,
    progress: Progress<'a>,
}

impl<'a, R: Read> HashingReader<'a, R> {
    pub fn new(inner: R, progress: Progress<'a>) -> Self {
        Self { inner, digest: Context::new(&SHA256), bytes: 0, progress }
    }

    pub fn into_entry(self, name: &str) -> FileEntry {
        let sha256 =
            self.digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        FileEntry { name: name.into(), bytes: self.bytes, sha256 }
    }
}

impl<R: Read> Read for HashingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.digest.update(&buffer[..count]);
        self.bytes += count as u64;
        (self.progress)(count as u64);
        Ok(count)
    }
}

/// Copies `from` into a new file and syncs the file. It returns the file's size and digest.
pub fn save(
    from: impl Read,
    folder: &Path,
    name: &str,
    progress: Progress<'_>,
) -> Result<FileEntry, BackupError> {
    let (path, mut from) = (folder.join(name), HashingReader::new(from, progress));
    let mut file = File::create_new(&path).map_err(file_error(&path))?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut from), &mut file)
        .and_then(|_| file.sync_all())
        .map_err(file_error(&path))?;
    Ok(from.into_entry(name))
}

pub fn sync_folder(folder: &Path) -> Result<(), BackupError> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(file_error(folder))
}
