//! The result of a benchmark or of one of its steps.

/// An error ends the whole run and is only printed, so any error type will do.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
