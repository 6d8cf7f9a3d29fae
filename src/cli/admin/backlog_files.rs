//! `martlet queue export` and `martlet queue import`.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::backlog::{Narrowing, report};
use super::client::{AdminClient, member_route, with_query};
use crate::admin::{EXPORT_MESSAGES, api};
use crate::cli::outcome::Outcome;
use crate::cli::progress::Progress;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct ExportArgs {
    name: String,
    /// A new file to write [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Only the first N, in the order of delivery [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Of the lanes rt$ROUTER, only the one for this root topic
    #[arg(long, value_name = "TOPIC")]
    root: Option<String>,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// Any queue, QUEUE@ROUTER, or rt$ROUTER
    name: String,
    /// One message on each line, such as {"body": "text"} [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Only the first N [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only check the file and count its messages
    #[arg(long)]
    dry_run: bool,
    /// Go on with the import that printed this key, after the last line that it stored
    #[arg(long, value_name = "KEY")]
    resume: Option<String>,
}

/// `-` stands for standard input or output.
fn named(file: Option<PathBuf>) -> Option<PathBuf> {
    file.filter(|path| path != Path::new("-"))
}

/// Messages may be confidential, so only the user can read the file.
fn create_private(path: &Path) -> Outcome<File> {
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path);
    Ok(file.map_err(|error| format!("cannot create {path:?}: {error}"))?)
}

/// Copies an export, and returns the number of its messages.
fn download(route: &str, out: &mut dyn Write, admin: &AdminClient) -> Outcome<u64> {
    let response = admin.stream(route)?;
    let total = response.headers().get(EXPORT_MESSAGES);
    let total = total.and_then(|header| header.to_str().ok()?.parse().ok()).unwrap_or(0);
    let (mut body, progress) =
        (response.into_body().into_reader(), Progress::of_messages("exported"));
    let (mut buffer, mut count) = (vec![0; BUFFER_BYTES], 0);
    loop {
        let cut_short = |error| format!("the export was cut short after {count} messages: {error}");
        let length = body.read(&mut buffer).map_err(cut_short)?;
        if length == 0 {
            out.flush()?;
            return Ok(count);
        }
        out.write_all(&buffer[..length])?;
        count += buffer[..length].iter().filter(|byte| **byte == b'\n').count() as u64;
        progress.set(count, total);
    }
}

pub fn export(args: ExportArgs, admin: &AdminClient) -> Outcome<()> {
    let ExportArgs { name, file, narrowing, limit, root } = args;
    let (older_than_ms, selector) = (narrowing.older_than_ms(), narrowing.selector);
    let request = api::Exporting { selector, older_than_ms, limit, root };
    let route = with_query(&(member_route("queues", &name) + "/export"), &request)?;
    let count = match named(file) {
        None => download(&route, &mut io::stdout().lock(), admin)?,
        Some(path) => {
            let mut file = create_private(&path)?;
            // The file is synced, since the messages may be purged next. A part of one is not kept.
            let written = download(&route, &mut file, admin);
            let synced = written.and_then(|count| Ok(file.sync_all().map(|()| count)?));
            synced.inspect_err(|_| _ = fs::remove_file(&path))?
        }
    };
    eprintln!("exported {count} messages");
    Ok(())
}

/// Opens the input so that it can be read twice. A pipe is copied into a file that has no name.
fn open_input(path: Option<PathBuf>) -> Outcome<File> {
    let mut input = match path {
        Some(path) => {
            File::open(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?
        }
        None => io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    if input.metadata()?.is_file() {
        return Ok(input);
    }
    let path = std::env::temp_dir().join(format!("martlet-import-{:016x}", rand::random::<u64>()));
    let mut copy = create_private(&path)?;
    fs::remove_file(&path)?;
    io::copy(&mut input, &mut copy).map_err(|error| format!("cannot copy the input: {error}"))?;
    copy.rewind()?;
    Ok(copy)
}

/// Shows how much has been read.
struct Watched<'a>(&'a File, Progress);

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.advance(*length as u64))
    }
}

/// Sends the file once to be checked, so that a bad line changes nothing, and then to be imported.
pub fn import(args: ImportArgs, admin: &AdminClient) -> Outcome<()> {
    let ImportArgs { name, file, narrowing, limit, dry_run, resume } = args;
    let mut file = open_input(named(file))?;
    let (start, end) = (file.stream_position()?, file.metadata()?.len());
    let key = resume.unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()));
    let mut send = |dry_run| -> Outcome<api::BacklogOperation> {
        let (selector, older_than_ms) = (narrowing.selector.clone(), narrowing.older_than_ms());
        let resume_key = Some(key.clone());
        let request = api::Importing { selector, older_than_ms, limit, dry_run, resume_key };
        let route = with_query(&(member_route("queues", &name) + "/import"), &request)?;
        let progress = Progress::of_bytes(if dry_run { "checked" } else { "imported" });
        progress.set(0, end.saturating_sub(start));
        file.seek(SeekFrom::Start(start))?;
        Ok(serde_json::from_str(&admin.upload(&route, &mut Watched(&file, progress))?)?)
    };
    let checked = send(true)?;
    if dry_run || checked.state != api::OperationState::Done {
        return report(&checked, admin);
    }
    eprintln!(
        "importing {} messages; if that is cut short, add --resume {key} to go on",
        checked.count
    );
    report(&send(false)?, admin)
}
