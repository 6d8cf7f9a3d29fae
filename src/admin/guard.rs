//! Decides who may use the admin API: a user whose role allows the route, or anybody on loopback
//! while no login is required.
//!
//! A hostile page in the operator's browser can reach loopback, and the browser adds any login that
//! it has been given. Such a request has the page's site in `Origin`, or after DNS rebinding in
//! `Host`, so both headers are checked.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::{IncomingStream, Listener};
use futures_util::{TryStreamExt, stream};
use tracing::{Instrument, Span};

use super::api::roles::{self, Effect};
use super::api::{AdminError, AuditNote, AuditOutcome, Requester};
use super::audit::{AuditTrail, describe};
use super::handles::{CommitWaiter, Current};
use crate::access::Identity;
use crate::broker::{Disconnected, LoginError, Logins};
use crate::config::Role;
use crate::message::Millis;
use crate::transport::listen::{HttpConnection, Incoming, Peer, PreAuthLimit};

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

/// The state of the middlewares [`authenticate`] and [`authorize`].
pub struct Guard {
    pub current: Current,
    pub logins: Arc<Logins>,
    pub audit: Arc<AuditTrail>,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl Guard {
    /// Says who is at the other end of a connection. A refusal is recorded.
    async fn log_in(&self, head: &Parts, peer: &Peer) -> Result<Requester, Response> {
        let (config, headers) = (self.current.config(), &head.headers);
        let mut record = describe::of_path(head, peer.address.ip());
        let needs_login = !peer.is_local || config.auth.enabled || config.admin.login_required;
        if !same_origin_host(headers)
            .is_some_and(|host| needs_login || is_loopback_name(host.host()))
        {
            let rule = "any Origin must be the Host, and with no login the Host must be a loopback address";
            self.audit.refuse(record, rule);
            return Err(AdminError::new(StatusCode::FORBIDDEN, rule).into_response());
        } else if !needs_login {
            return Ok(Requester {
                identity: Arc::new(peer.identity(None)),
                role: Role::Admin,
                via: None,
            });
        }
        let authorization = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        let (user, password) = HttpConnection::credentials(authorization);
        // Any other name may be a password that was typed into the wrong field.
        if config.auth.users.contains_key(&*user) {
            record.user = user.to_string();
        }
        let login = self
            .logins
            .log_in_administrator(Identity { user, ..peer.identity(None) }, password.as_deref());
        match login.instrument(self.span.clone()).await {
            Ok((identity, role)) => Ok(Requester { identity: Arc::new(identity), role, via: None }),
            Err(error) => {
                // A browser always asks once with no login, to learn that it needs one.
                if authorization.is_some() || peer.names.is_some() || !head.method.is_safe() {
                    self.audit.refuse(record, &format!("the login has failed: {error}"));
                }
                Err(refusal(error))
            }
        }
    }
}

/// A middleware. It refuses the request, or gives it a [`Requester`] as an extension.
pub async fn authenticate(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(Caller(http_connection)): ConnectInfo<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Response> {
    let (mut head, body) = request.into_parts();
    let who = guard.log_in(&head, &http_connection.peer).await?;
    let expiry = who.identity.expiry();
    head.extensions.insert(who);
    http_connection.mark_authenticated();
    let response = next.run(Request::from_parts(head, until(expiry, body))).await;
    Ok(response.map(|body| until(expiry, body)))
}

/// Makes a stream fail when a token expires.
fn until(expiry: Millis, body: Body) -> Body {
    let Some(expiry_ms) = expiry.as_finite().filter(|_| body.size_hint().exact().is_none()) else {
        return body;
    };
    let timer = Box::pin(tokio::time::sleep(Duration::from_millis(
        expiry_ms.saturating_sub(Millis::now().0),
    )));
    Body::from_stream(stream::try_unfold(
        (body.into_data_stream(), timer),
        |(mut chunks, mut timer)| async {
            tokio::select! {
                biased;
                () = &mut timer => Err(axum::Error::new(Disconnected::TokenExpired)),
                chunk = chunks.try_next() => Ok(chunk?.map(|chunk| (chunk, (chunks, timer)))),
            }
        },
    ))
}

/// A middleware. It holds the [`Requester`] to the table of roles, and records what the audit trail
/// is to keep. Every request passes it, whether it is served here, passed on, or has come over a link.
pub async fn authorize(
    State(guard): State<Arc<Guard>>,
    Extension(who): Extension<Requester>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let path = roles::split_forwarded(head.uri.path()).map_or(head.uri.path(), |(_, path)| path);
    let unknown = if head.method.is_safe() { Effect::Read } else { Effect::Upload };
    let (needed, effect) = roles::of_route(&head.method, path).unwrap_or((Role::Admin, unknown));
    let mut record = describe::of_requester(&head, &who);
    if who.role < needed {
        let why = format!("this needs the role {needed}, and the user has the role {}", who.role);
        guard.audit.refuse(record, &why);
        return match who.role {
            Role::Metrics => refusal(LoginError::NotAuthorized),
            _ => AdminError::new(
                StatusCode::FORBIDDEN,
                format!("{}: {why}", LoginError::NotAuthorized),
            )
            .into_response(),
        };
    }
    head.extensions.insert(who.identity);
    let query = describe::query(&head);
    let (fields, request) = match (effect, Request::from_parts(head, body)) {
        (Effect::Read, request) => return next.run(request).await,
        (Effect::Recorded, request) => describe::fields(request).await,
        (Effect::Upload, request) => (String::new(), request),
    };
    record.details = [query, fields].join(" ").trim().into();
    let begun = guard.audit.begin(record);
    // This journal does not order what another router does, so the record must be safe first.
    if request.uri().path().starts_with(roles::FORWARDED)
        && let Err(error) = guard.commits.wait_for_all().await
    {
        return error.into_response();
    }
    let response = next.run(request).await;
    let outcome = match response.status() {
        status if status.is_success() => AuditOutcome::Done,
        StatusCode::FORBIDDEN => AuditOutcome::Refused,
        StatusCode::GATEWAY_TIMEOUT => AuditOutcome::Unknown,
        _ => AuditOutcome::Failed,
    };
    let ticket = begun.end(outcome, response.extensions().get().map_or("", |AuditNote(note)| note));
    // The change has happened, whether or not its outcome can still be stored.
    let _ = guard.commits.wait_for(ticket).await;
    response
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
