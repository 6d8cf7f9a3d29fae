//! `martlet backup` and `martlet ready`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use super::client::{AdminClient, print};
use crate::admin::BACKUP_BYTES;
use crate::cli::outcome::Outcome;
use crate::cli::progress::Progress;
use crate::store::backup;
use crate::text::escape_controls;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new or empty folder on this machine
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    admin: AdminClient,
}

#[derive(clap::Args)]
pub struct ReadyArgs {
    /// Go on asking for this long, such as 30s
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    #[command(flatten)]
    admin: AdminClient,
}

pub fn backup(BackupArgs { folder, admin }: BackupArgs) -> Outcome<()> {
    let progress = Progress::new();
    let open = || -> Outcome<_> {
        let response = admin.download("backup")?;
        progress.set_total(
            response
                .headers()
                .get(BACKUP_BYTES)
                .and_then(|header| header.to_str().ok()?.parse().ok())
                .unwrap_or(0),
        );
        Ok(response.into_body().into_reader())
    };
    let manifest = backup::receive(&folder, open, &|bytes| progress.advance(bytes))?;
    progress.finish();
    eprintln!(
        "backed up the router {} into {}: {}",
        escape_controls(&manifest.router),
        folder.display(),
        HumanBytes(manifest.bytes())
    );
    if admin.json { print(&(serde_json::to_string(&manifest)? + "\n")) } else { Ok(()) }
}

pub fn ready(ReadyArgs { wait, admin }: ReadyArgs) -> Outcome<()> {
    let start = Instant::now();
    loop {
        match admin.probe("/readyz") {
            Err(_) if start.elapsed() < wait => std::thread::sleep(Duration::from_millis(100)),
            answer => return print(&answer?),
        }
    }
}
