//! The router's side of a backup.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::error::MANIFEST;
use super::files::HashingReader;
use super::manifest::{CHECKPOINT, Manifest};
use crate::message::Millis;
use crate::store::rocks::OUTGOING;
use crate::store::{FORMAT, Store, StoreError};

/// A checkpoint in the store's folder, which is deleted when this value is dropped. Its tables are
/// hard links, so it takes disk space only as the store replaces them.
pub struct Outgoing {
    folder: PathBuf,
    /// The name and the size of each file.
    files: Vec<(String, u64)>,
}

impl Outgoing {
    /// Takes a checkpoint of all that is committed. `folder` is the store's folder.
    pub fn of(store: &Store, folder: &Path) -> Result<Self, StoreError> {
        let parent = folder.join(OUTGOING);
        fs::create_dir_all(&parent)?;
        let mut outgoing = Self {
            folder: parent.join(format!("{:016x}", rand::random::<u64>())),
            files: Vec::new(),
        };
        store.engine.checkpoint(&outgoing.folder)?;
        for file in fs::read_dir(&outgoing.folder)? {
            let file = file?;
            outgoing
                .files
                .push((file.file_name().to_string_lossy().into(), file.metadata()?.len()));
        }
        outgoing.files.sort();
        Ok(outgoing)
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Writes the files and then their manifest as a tar archive. `time` must have been read before
    /// the checkpoint was taken.
    pub fn write_archive(&self, router: &str, time: Millis, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        let mut append = |path: &str, bytes: u64, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes);
            header.set_mode(0o600);
            header.set_mtime(time.0 / 1000);
            archive.append_data(&mut header, path, content)
        };
        let mut manifest =
            Manifest { format: FORMAT, router: router.into(), time_ms: time.0, files: Vec::new() };
        for (name, bytes) in &self.files {
            let mut content =
                HashingReader::new(File::open(self.folder.join(name))?.take(*bytes), &|_| ());
            append(&format!("{CHECKPOINT}/{name}"), *bytes, &mut content)?;
            manifest.files.push(content.into_entry(name));
        }
        let json = serde_json::to_vec_pretty(&manifest)?;
        append(MANIFEST, json.len() as u64, &mut &json[..])?;
        archive.into_inner()?.flush()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
