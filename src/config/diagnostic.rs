//! What is wrong with a configuration, and where.

use std::fmt;
use std::sync::Arc;

/// More diagnostics than this would bury the first, which is usually the cause of the rest.
const MAX_SHOWN: usize = 50;

/// A place in a configuration file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<str>,
    /// Counted from 1. `None` stands for the file as a whole.
    pub line: Option<u64>,
}

impl Location {
    pub fn file(file: &str) -> Self {
        Self { file: file.into(), line: None }
    }

    pub(super) fn error(&self, text: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Error, location: self.clone(), text: text.into() }
    }

    pub(super) fn warning(&self, text: String) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, location: self.clone(), text }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub location: Location,
    pub text: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}: {severity}: {}", self.location, self.text)
    }
}

/// All the diagnostics of a file: errors first, then in the order of their lines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<String> =
            self.0.iter().take(MAX_SHOWN).map(ToString::to_string).collect();
        if self.0.len() > MAX_SHOWN {
            lines.push(format!("... and {} more", self.0.len() - MAX_SHOWN));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}
