//! Keeps web pages out. The API has no login, and a page in the operator's browser can reach
//! loopback: directly, which shows in `Origin`, or under a name of its own, which shows in `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::error::AdminError;

pub async fn refuse_strangers(request: Request, next: Next) -> Result<Response, AdminError> {
    match is_local(request.headers()) {
        Some(true) => Ok(next.run(request).await),
        _ => Err(AdminError(
            StatusCode::FORBIDDEN,
            "the Host must be a loopback address, and any Origin the same".into(),
        )),
    }
}

fn is_local(headers: &HeaderMap) -> Option<bool> {
    let authority: Authority = headers.get(HOST)?.to_str().ok()?.parse().ok()?;
    let host = authority.host().trim_matches(['[', ']']);
    let is_loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    Some(
        is_loopback
            && headers
                .get_all(ORIGIN)
                .iter()
                .all(|origin| *origin == format!("http://{authority}")),
    )
}
