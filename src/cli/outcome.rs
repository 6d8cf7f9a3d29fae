//! The result of a command.

use std::process::ExitCode;

/// A command's error is only ever printed, so any error type will do.
pub type Outcome<T = ExitCode> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
