//! `martlet restore`, which makes a new store from a backup.

use std::path::PathBuf;
use std::process::ExitCode;

use super::outcome::Outcome;
use super::progress::Progress;
use crate::store::Incarnation;
use crate::store::backup::{self, Manifest};
use crate::text::escape_controls;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `martlet backup` wrote; it is only read
    #[arg(value_name = "DIR")]
    backup: PathBuf,
    /// The store's folder, which must hold no store
    #[arg(long, env = "MARTLET_DATA", value_name = "DIR")]
    data: PathBuf,
}

pub fn run(Args { backup, data }: Args) -> Outcome {
    let (manifest, progress) = (Manifest::read(&backup)?, Progress::new());
    progress.set_total(manifest.bytes());
    backup::restore(&backup, &manifest, &data, Incarnation(rand::random()), &|bytes| {
        progress.advance(bytes)
    })?;
    progress.finish();
    let time = jiff::Timestamp::from_millisecond(manifest.time_ms as i64).unwrap_or_default();
    eprintln!(
        "restored the router {} as it was at {time:.0}, into {}",
        escape_controls(&manifest.router),
        data.display()
    );
    Ok(ExitCode::SUCCESS)
}
