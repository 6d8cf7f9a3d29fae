//! The useful part of a transport error.

use std::error::Error;

/// Returns the innermost error's text. The errors that wrap it only say "transport error".
pub fn of(error: &(dyn Error + 'static)) -> String {
    let innermost =
        std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    match innermost.downcast_ref::<tonic::Status>() {
        Some(status) if !status.message().is_empty() => status.message().to_owned(),
        Some(status) => status.code().to_string(),
        None => innermost.to_string(),
    }
}
