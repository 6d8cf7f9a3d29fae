//! How a `Publish` or `Subscribe` stream starts, and the statuses that can end either.

use std::time::Duration;

use tonic::{Status, Streaming};

use crate::broker::client::Disconnected;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits for a stream's first request, which must be its `open`.
pub async fn first_request<T>(requests: &mut Streaming<T>) -> Result<T, Status> {
    let first = tokio::time::timeout(OPEN_TIMEOUT, requests.message()).await;
    first
        .map_err(|_| Status::deadline_exceeded("no `open` request came within 10 seconds"))??
        .ok_or_else(not_opened)
}

pub fn not_opened() -> Status {
    Status::invalid_argument("a stream starts with one `open` request, and has no other")
}

pub fn shutting_down() -> Status {
    Status::unavailable("the router is shutting down")
}

/// After UNAVAILABLE a client reconnects without telling its application why, which suits only a
/// router that drains.
pub fn disconnected(why: &Disconnected) -> Status {
    match why {
        Disconnected::ByAdministrator(_) => Status::aborted(why.to_string()),
        Disconnected::TokenExpired => Status::unauthenticated(why.to_string()),
        Disconnected::Draining => Status::unavailable(why.to_string()),
    }
}
