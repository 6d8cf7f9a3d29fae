//! Decides who may use the admin API: an administrator, or anybody on loopback while no login is
//! required.
//!
//! A hostile page in the operator's browser can reach loopback, and the browser adds any login that
//! it has been given. Such a request has the page's site in `Origin`, or after DNS rebinding in
//! `Host`, so both headers are checked.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::{IncomingStream, Listener};
use tracing::{Instrument, Span};

use super::api::AdminError;
use super::handles::Current;
use crate::access::Identity;
use crate::broker::{LoginError, Logins};
use crate::transport::listen::{HttpConnection, Incoming, PreAuthLimit};

pub const METRICS_PATH: &str = "/metrics";
/// The group that may read the metrics, and nothing else.
pub const SCRAPERS: &str = "metrics";

/// Hands the connections of an admin listener to axum.
pub struct HttpListener(pub Incoming);

impl Listener for HttpListener {
    type Io = PreAuthLimit;
    type Addr = ();

    async fn accept(&mut self) -> (PreAuthLimit, ()) {
        (PreAuthLimit::next(&mut self.0, || true).await, ())
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The connection that a request came over.
#[derive(Clone)]
pub struct Caller(pub Arc<HttpConnection>);

impl Connected<IncomingStream<'_, HttpListener>> for Caller {
    fn connect_info(stream: IncomingStream<'_, HttpListener>) -> Self {
        Self(stream.io().http_connection.clone())
    }
}

/// The state of the middleware [`authenticate`].
pub struct Guard {
    pub current: Current,
    pub logins: Arc<Logins>,
    pub span: Span,
}

/// A middleware. It refuses the request, or gives it the caller's [`Identity`] as an extension.
pub async fn authenticate(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(Caller(http_connection)): ConnectInfo<Caller>,
    mut request: Request,
    next: Next,
) -> Response {
    let (config, headers) = (guard.current.config(), request.headers());
    let needs_login =
        !http_connection.peer.is_local || config.auth.enabled || config.admin.login_required;
    if !same_origin_host(headers).is_some_and(|host| needs_login || is_loopback_name(host.host())) {
        let rule =
            "any Origin must be the Host, and with no login the Host must be a loopback address";
        return AdminError::new(StatusCode::FORBIDDEN, rule).into_response();
    }
    let mut caller = http_connection.peer.identity(None);
    if needs_login {
        let (user, password) =
            HttpConnection::credentials(headers.get(AUTHORIZATION).map(|value| value.as_bytes()));
        let scrapers = (request.uri().path() == METRICS_PATH).then_some(SCRAPERS);
        let login = guard.logins.log_in_administrator(
            Identity { user, ..caller },
            password.as_deref(),
            scrapers,
        );
        caller = match login.instrument(guard.span.clone()).await {
            Ok(identity) => identity,
            Err(error) => return refusal(error),
        };
    }
    request.extensions_mut().insert(Arc::new(caller));
    http_connection.mark_authenticated();
    next.run(request).await
}

fn refusal(error: LoginError) -> Response {
    if error != LoginError::NotAuthorized {
        return AdminError::new(StatusCode::SERVICE_UNAVAILABLE, error).into_response();
    }
    let error =
        AdminError::new(StatusCode::UNAUTHORIZED, format!("{error}: log in as an administrator"));
    ([(WWW_AUTHENTICATE, "Basic realm=\"Martlet\", charset=\"UTF-8\"")], error).into_response()
}

/// The `Host`, unless an `Origin` shows that the request comes from another site's page.
fn same_origin_host(headers: &HeaderMap) -> Option<Authority> {
    let host: Authority = headers.get(HOST)?.to_str().ok()?.parse().ok()?;
    let allowed = ["http", "https"].map(|scheme| format!("{scheme}://{host}"));
    headers
        .get_all(ORIGIN)
        .iter()
        .all(|origin| allowed.iter().any(|allowed| origin == allowed))
        .then_some(host)
}

fn is_loopback_name(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
