//! `martlet check`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use crate::config::{Config, Source};

#[derive(clap::Args)]
pub struct Args {
    /// routerconfig.xml files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// An overlay to apply to each file; several apply in order
    #[arg(long, value_name = "FILE")]
    preconfig: Vec<PathBuf>,
}

/// Loads settings and prints what there is to say about them.
pub fn load(source: &Source) -> Option<Config> {
    let (config, diagnostics) = source
        .load()
        .map_or_else(|errors| (None, errors), |(config, warnings)| (Some(config), warnings));
    if !diagnostics.0.is_empty() {
        eprintln!("{diagnostics}");
    }
    config
}

pub fn run(args: Args) -> Outcome {
    let mut code = ExitCode::SUCCESS;
    for file in args.files {
        match load(&Source {
            file: Some(file.clone()),
            overlays: args.preconfig.clone(),
            store: None,
        }) {
            Some(config) => {
                _ = writeln!(std::io::stdout(), "{}: ok (router {})", file.display(), config.name)
            }
            None => code = ExitCode::FAILURE,
        }
    }
    Ok(code)
}
