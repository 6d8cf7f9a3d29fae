//! Unpacking a backup as it arrives.

use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::error::{BackupError, MANIFEST, file_error};
use super::files::{Progress, save, sync_folder};
use super::manifest::{CHECKPOINT, MAX_FILES, Manifest, check_name, read_manifest};

/// Unpacks a backup into `folder`, which must be new or empty. `open` starts the archive, and is
/// called only after that check. On success the backup is synced, and on failure the folder is left
/// empty.
pub fn receive<R: Read, E: From<BackupError>>(
    folder: &Path,
    open: impl FnOnce() -> Result<R, E>,
    progress: Progress<'_>,
) -> Result<Manifest, E> {
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(BackupError::NotEmpty(folder.into()).into());
    }
    let (archive, checkpoint) = (open()?, folder.join(CHECKPOINT));
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&checkpoint)
        .map_err(file_error(folder))?;
    Ok(unpack(archive, folder, progress).inspect_err(|_| {
        let _ = fs::remove_file(folder.join(MANIFEST));
        let _ = fs::remove_dir_all(&checkpoint);
    })?)
}

fn unpack(
    archive: impl Read,
    folder: &Path,
    progress: Progress<'_>,
) -> Result<Manifest, BackupError> {
    let (mut archive, checkpoint, mut saved) =
        (tar::Archive::new(archive), folder.join(CHECKPOINT), Vec::new());
    // Unless the entries are read raw, `tar` reads long names and extensions of any size into
    // memory.
    for entry in archive.entries().map_err(BackupError::CutShort)?.raw(true) {
        let entry = entry.map_err(BackupError::CutShort)?;
        if !entry.header().entry_type().is_file() {
            return Err(BackupError::Damaged("it holds something that is not a file".into()));
        } else if saved.len() > MAX_FILES {
            return Err(BackupError::Damaged(format!("it has more than {MAX_FILES} files")));
        }
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if path != MANIFEST {
            let name = path.strip_prefix(&format!("{CHECKPOINT}/")).unwrap_or(&path);
            check_name(name)?;
            saved.push(save(entry, &checkpoint, name, progress)?);
            continue;
        }
        let json = read_manifest(entry).map_err(BackupError::CutShort)?;
        let manifest = Manifest::parse(&json)?;
        if manifest.files != saved {
            return Err(BackupError::Damaged("it has changed on its way".into()));
        }
        sync_folder(&checkpoint)?;
        save(&json[..], folder, MANIFEST, &|_| ())?;
        sync_folder(folder)?;
        sync_folder(&folder.join(".."))?;
        return Ok(manifest);
    }
    Err(BackupError::CutShort(io::ErrorKind::UnexpectedEof.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The refusal of an archive whose first member claims a terabyte and never ends.
    fn refusal(name: &str, kind: tar::EntryType) -> String {
        let mut header = tar::Header::new_gnu();
        header.set_path(name).unwrap();
        header.set_entry_type(kind);
        header.set_size(1 << 40);
        header.set_cksum();
        let archive = header.as_bytes().chain(io::repeat(b' ').take(1 << 28));
        let folder = tempfile::tempdir().unwrap();
        let received = receive(folder.path(), || Ok::<_, BackupError>(archive), &|_| ());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
        received.unwrap_err().to_string()
    }

    #[test]
    fn an_endless_name_extension_or_manifest_is_refused_and_not_read_into_memory() {
        for kind in [tar::EntryType::GNULongName, tar::EntryType::XHeader] {
            assert!(refusal("name", kind).contains("not a file"));
        }
        assert!(refusal(MANIFEST, tar::EntryType::Regular).contains("larger than 64 MiB"));
    }
}
