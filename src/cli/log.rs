//! The log on standard error, as lines for people or as JSON.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use crate::config::{Diagnostics, Severity};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object on each line
    Json,
}

/// Starts the process's log. `MARTLET_LOG` sets its level, which is `info` by default.
pub fn start(format: Format) {
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::INFO.into())
        .with_env_var("MARTLET_LOG");
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        Format::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Logs the errors and warnings about a configuration file.
pub fn diagnostics(diagnostics: &Diagnostics) {
    for diagnostic in &diagnostics.0 {
        match diagnostic.severity {
            Severity::Error => tracing::error!(at = %diagnostic.location, "{}", diagnostic.text),
            Severity::Warning => tracing::warn!(at = %diagnostic.location, "{}", diagnostic.text),
        }
    }
}
