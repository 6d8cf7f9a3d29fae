//! `martlet check`, and the loading of configuration files for the other commands.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::outcome::Outcome;
use crate::config::{Config, Diagnostics, Location, Severity, Source, check_network};

#[derive(clap::Args)]
pub struct Args {
    /// routerconfig.xml files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// An overlay to apply to each file; several apply in order
    #[arg(long, value_name = "FILE")]
    preconfig: Vec<PathBuf>,
    /// The files are not one whole network, so look for no mistake between them
    #[arg(long)]
    separately: bool,
}

fn report(diagnostics: &Diagnostics) {
    if !diagnostics.0.is_empty() {
        eprintln!("{diagnostics}");
    }
}

/// Loads a configuration, and prints its errors and warnings. Returns `None` if it has errors.
pub fn load(source: &Source) -> Option<Config> {
    load_reporting(source, report)
}

/// As [`load`], but hands the errors and warnings to `report`.
pub fn load_reporting(source: &Source, report: fn(&Diagnostics)) -> Option<Config> {
    reported(source.load(), report)
}

fn reported(
    loaded: Result<(Config, Diagnostics), Diagnostics>,
    report: fn(&Diagnostics),
) -> Option<Config> {
    let (config, diagnostics) =
        loaded.map_or_else(|errors| (None, errors), |(config, warnings)| (Some(config), warnings));
    report(&diagnostics);
    config
}

pub fn run(args: Args) -> Outcome {
    let mut loaded = Vec::new();
    for file in &args.files {
        let source =
            Source { file: Some(file.clone()), overlays: args.preconfig.clone(), store: None };
        let config = reported(source.load_strictly(), report);
        loaded.extend(config.map(|config| (Location::file(&file.to_string_lossy()), config)));
    }
    let all_loaded = loaded.len() == args.files.len();
    let network_diagnostics = if all_loaded && !args.separately {
        check_network(&loaded)
    } else {
        Diagnostics::default()
    };
    report(&network_diagnostics);
    let errors: Vec<_> = network_diagnostics
        .0
        .iter()
        .filter(|diagnostic| diagnostic.severity == Severity::Error)
        .collect();
    for (at, config) in loaded
        .iter()
        .filter(|(at, _)| errors.iter().all(|diagnostic| diagnostic.location.file != at.file))
    {
        let _ = writeln!(std::io::stdout(), "{at}: ok (router {})", config.name);
    }
    if !errors.is_empty() {
        eprintln!("if these files are only a part of a network, add --separately");
    }
    Ok(if all_loaded && errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
