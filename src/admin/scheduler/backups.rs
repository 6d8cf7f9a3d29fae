//! The Backup job: writes a backup into a folder of its own, and deletes the oldest.
//!
//! A backup gets its final name only when it is whole and synced, and older ones are deleted only
//! after that. So a crash or a full disk never leaves fewer good backups than there were.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::config::BackupSettings;
use crate::message::Millis;
use crate::store::backup::{self, BackupError, Outgoing};
use crate::tasks::Tasks;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const UNFINISHED: &str = ".unfinished";

/// Ends a copy early when the router stops.
struct UntilStop<'a, R>(R, &'a Tasks);

impl<R: Read> Read for UntilStop<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.1.is_stopping() {
            true => Err(io::Error::other("the router is stopping")),
            false => self.0.read(buffer),
        }
    }
}

fn file_error(path: &Path) -> impl Fn(io::Error) -> BackupError + '_ {
    move |cause| BackupError::File { path: path.into(), cause }
}

/// One router's backups in one folder. Other files there are left alone.
pub struct Generations<'a> {
    pub settings: &'a BackupSettings,
    pub router: &'a str,
}

impl Generations<'_> {
    /// The folders that are named as this router's backups, with `suffix`, the oldest first.
    fn list(&self, suffix: &str) -> Result<Vec<PathBuf>, BackupError> {
        let (folder, mut found) = (&self.settings.path, Vec::new());
        for entry in fs::read_dir(folder).map_err(file_error(folder))? {
            let entry = entry.map_err(file_error(folder))?;
            let name = entry.file_name();
            let time = name.to_str().and_then(|name| {
                name.strip_prefix(self.router)?.strip_prefix('-')?.strip_suffix(suffix)
            });
            if time.is_some_and(|time| DateTime::strptime(TIME_FORMAT, time).is_ok()) {
                found.push(entry.path());
            }
        }
        found.sort();
        Ok(found)
    }

    /// Writes a backup, and returns its folder. `time` is from before the checkpoint. It blocks.
    pub fn add(
        &self,
        outgoing: &Outgoing,
        time: Millis,
        tasks: &Tasks,
    ) -> Result<PathBuf, BackupError> {
        let parent = &self.settings.path;
        fs::create_dir_all(parent).map_err(file_error(parent))?;
        let remove = |folder: &PathBuf| fs::remove_dir_all(folder).map_err(file_error(folder));
        self.list(UNFINISHED)?.iter().try_for_each(remove)?;
        let stamp = Timestamp::from_millisecond(time.0 as i64).unwrap_or_default();
        let name = format!("{}-{}", self.router, stamp.strftime(TIME_FORMAT));
        let (whole, unfinished) = (parent.join(&name), parent.join(name + UNFINISHED));
        let written = self.copy(outgoing, time, &unfinished, tasks).and_then(|()| {
            fs::rename(&unfinished, &whole).map_err(file_error(&whole))?;
            File::open(parent).and_then(|folder| folder.sync_all()).map_err(file_error(parent))
        });
        written.inspect_err(|_| _ = fs::remove_dir_all(&unfinished))?;
        // The new backup stays even if the clock has gone back, and others seem to be later.
        let mut others = self.list("")?;
        others.retain(|other| *other != whole);
        others.iter().rev().skip(self.settings.generations - 1).try_for_each(remove)?;
        Ok(whole)
    }

    /// Passes the checkpoint through the same archive as `martlet backup`, with the same checks.
    fn copy(
        &self,
        outgoing: &Outgoing,
        time: Millis,
        folder: &Path,
        tasks: &Tasks,
    ) -> Result<(), BackupError> {
        let (reader, writer) = io::pipe().map_err(file_error(folder))?;
        std::thread::scope(|scope| {
            let sender =
                scope.spawn(|| outgoing.write_archive(self.router, time, BufWriter::new(writer)));
            // If the receiver fails, it closes the pipe, and that ends the sender.
            let open = || Ok::<_, BackupError>(UntilStop(reader, tasks));
            let received = backup::receive(folder, open, &|_| ());
            match (received, sender.join()) {
                (Err(_), Ok(Err(cause))) if cause.kind() != io::ErrorKind::BrokenPipe => {
                    Err(BackupError::CutShort(cause))
                }
                (received, _) => received.map(drop),
            }
        })
    }
}
