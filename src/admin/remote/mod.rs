//! Remote administration: a request to `/routers/NAME/...` is served by the router of that name.
//!
//! Each request travels as HTTP inside TLS inside a tunnel over the links. The TLS is between the
//! two ends, with the certificates that they have for their links. So a relay can neither read a
//! request nor make one up. The router at which the user has logged in states the user's name and
//! role, and the other believes it only if `remote-administration` names that router.
//!
//! | Module | Job |
//! |---|---|
//! | This one | The route that passes a request on |
//! | `client`, `server` | The two ends of one request |
//! | `statement` | What the client says of its user |

mod client;
mod server;
mod statement;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use percent_encoding::percent_decode_str;
use tower::ServiceExt;

pub use client::{RemoteClient, read_json};
pub use server::RemoteServer;

use super::api::{self, AdminError, Requester, roles};
use super::backup::BACKUP_BYTES;
use super::queues::files::EXPORT_MESSAGES;
use crate::names::RouterName;

/// A browser would run a page or a script from another router as if it came from this one. So only
/// these media types and headers are passed back.
const MEDIA_TYPES: [&str; 3] = ["application/json", "application/x-ndjson", "text/plain"];
const HEADERS: [&str; 4] = ["content-disposition", "x-total-count", BACKUP_BYTES, EXPORT_MESSAGES];

fn sanitised(answer: Response) -> Response {
    let (head, body) = answer.into_parts();
    let media_type = head.headers.get(header::CONTENT_TYPE).filter(|value| {
        let text = value.to_str().unwrap_or_default();
        !text.contains(',') && MEDIA_TYPES.contains(&text.split(';').next().unwrap_or_default())
    });
    let mut response = (head.status, body).into_response();
    let headers = response.headers_mut();
    headers.insert(
        header::CONTENT_TYPE,
        media_type.cloned().unwrap_or(HeaderValue::from_static("application/octet-stream")),
    );
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'none'; sandbox allow-downloads"),
    );
    for name in HEADERS {
        headers.extend(
            head.headers.get(name).map(|value| (HeaderName::from_static(name), value.clone())),
        );
    }
    response
}

/// `local` serves a request that names this router itself.
async fn forward(
    State((client, local)): State<(Arc<RemoteClient>, Router)>,
    Extension(who): Extension<Requester>,
    request: Request,
) -> Result<Response, AdminError> {
    let (head, body) = request.into_parts();
    let whole = head.uri.path_and_query().map_or("", |whole| whole.as_str());
    let (name, path) = roles::split_forwarded(whole).unwrap_or_default();
    let name = RouterName::new(&percent_decode_str(name).decode_utf8_lossy())
        .map_err(AdminError::invalid)?;
    let mut request =
        Request::builder().method(head.method).uri(path).body(body).map_err(AdminError::invalid)?;
    for name in [header::CONTENT_TYPE, header::HOST] {
        request
            .headers_mut()
            .extend(head.headers.get(&name).map(|value| (name.clone(), value.clone())));
    }
    if name == client.current.config().name {
        request.extensions_mut().insert(who.identity.clone());
        request.extensions_mut().insert(who);
        return Ok(local.oneshot(request).await.into_response());
    }
    let answer: Response<Body> = client.send(&name, &who, request).await?;
    match answer.status() {
        status if status.is_success() => Ok(sanitised(answer)),
        status if path.starts_with("/ima/") && status.is_client_error() => Ok(sanitised(answer)),
        status => {
            let error =
                read_json::<api::Failure>(answer).await.map_or(status.to_string(), |own| own.error);
            let is_error = status.is_client_error() || status.is_server_error();
            Err(AdminError::new(
                if is_error { status } else { StatusCode::BAD_GATEWAY },
                crate::text::escape_controls_in_lines(&error),
            ))
        }
    }
}

pub fn router(client: Arc<RemoteClient>, local: Router) -> Router {
    Router::new().route("/routers/{name}/{*path}", any(forward)).with_state((client, local))
}

#[test]
fn another_routers_page_or_script_is_not_passed_on_as_one() {
    for media_type in ["text/html", "text/javascript", "image/svg+xml", "text/plain;,text/html"] {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::SET_COOKIE, "a=b"),
            (header::LOCATION, "/"),
        ];
        let passed = sanitised((headers, "<script>").into_response());
        assert_eq!(passed.headers()[header::CONTENT_TYPE], "application/octet-stream");
        assert_eq!(passed.headers().len(), 3);
    }
}
