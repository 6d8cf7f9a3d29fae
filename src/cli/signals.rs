//! The signals that ask a command to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that resolves on SIGINT or SIGTERM. Both are caught from this call on.
pub fn interrupted() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
