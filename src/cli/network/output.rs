//! The files that a command writes. They are all made in memory first, so that an error leaves
//! nothing half written.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::cli::outcome::Outcome;

#[derive(Clone, Copy)]
pub enum Mode {
    Public = 0o644,
    Secret = 0o600,
}

struct OutputFile {
    path: PathBuf,
    content: String,
    mode: Mode,
}

impl OutputFile {
    /// A router that reads the file meanwhile gets the old one or the new one, whole.
    fn write(&self) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(self.content.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(self.mode as u32))?;
        // If root runs the command, the folder's owner must still be able to read the file.
        let owner = folder.metadata()?;
        let _ = std::os::unix::fs::fchown(file.as_file(), Some(owner.uid()), Some(owner.gid()));
        file.as_file().sync_all()?;
        file.persist(&self.path).map(drop).map_err(|error| error.error)
    }
}

/// The files, in the order in which they are written.
pub struct Output {
    /// An absolute path.
    pub folder: PathBuf,
    files: Vec<OutputFile>,
}

impl Output {
    pub fn new(folder: &Path) -> Outcome<Self> {
        Ok(Self { folder: std::path::absolute(folder)?, files: Vec::new() })
    }

    pub fn add(&mut self, path: impl AsRef<Path>, content: String, mode: Mode) {
        self.files.push(OutputFile { path: self.folder.join(path), content, mode });
    }

    /// Fails if any of the files so far would replace one, or is where a folder must be.
    pub fn check_all_are_new(&self) -> Outcome<()> {
        let folders = BTreeSet::from_iter(self.files.iter().filter_map(|file| file.path.parent()));
        match self.files.iter().find(|file| file.path.exists() || folders.contains(&*file.path)) {
            Some(file) => Err(format!("{:?} is taken, so nothing was written", file.path).into()),
            None => Ok(()),
        }
    }

    pub fn write(self) -> Outcome<()> {
        for file in &self.files {
            file.write().map_err(|error| format!("cannot write {:?}: {error}", file.path))?;
        }
        // A new name lasts only once its folder is synced, and that folder may be new too.
        let folders = self.files.iter().flat_map(|file| file.path.ancestors().skip(1));
        for folder in BTreeSet::from_iter(folders.filter(|path| path.starts_with(&self.folder))) {
            File::open(folder)
                .and_then(|opened| opened.sync_all())
                .map_err(|error| format!("cannot sync {folder:?}: {error}"))?;
        }
        Ok(())
    }
}

/// A path or a value as one word for a shell.
pub fn quoted(text: impl AsRef<Path>) -> Outcome<String> {
    Ok(shlex::try_quote(&text.as_ref().to_string_lossy())?.into())
}
