//! The probes `/healthz` and `/readyz`, which need no login. An instance answers them itself,
//! whether or not it leads.

use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;

use super::api::AdminError;
use super::guard::{Caller, HttpListener};
use crate::broker::Logins;
use crate::replica::Instance;
use crate::store::Store;
use crate::tasks::Tasks;
use crate::transport::listen::Incoming;

const ALIVE: &str = "/healthz";
const READY: &str = "/readyz";

/// Whether the first bytes of a connection are a probe. A probe is about the process that it came
/// to, so it is not passed to the leader.
pub fn is_probe(start: &[u8]) -> bool {
    let path = start.split(|byte| b" ?".contains(byte)).nth(1);
    [ALIVE, READY].iter().any(|probe| path == Some(probe.as_bytes()))
}

/// `why_not_ready` returns `None` while the process is ready.
fn probes(
    why_not_ready: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
) -> Router {
    let ready = move || {
        std::future::ready(why_not_ready().map_or(Ok("ready\n"), |cause| {
            Err(AdminError::new(StatusCode::SERVICE_UNAVAILABLE, cause))
        }))
    };
    Router::new().route(ALIVE, get("alive\n")).route(READY, get(ready))
}

/// The probes of a router that is serving.
pub fn router(store: Arc<Store>, logins: Arc<Logins>, tasks: Tasks) -> Router {
    probes(move || match store.journal().failure() {
        Some(_) => Some("the store takes no more writes"),
        None if logins.is_draining() => Some("the router is draining"),
        None => tasks.is_stopping().then_some("the router is stopping"),
    })
}

/// Answers the probes of an instance, and refuses any other request that no leader could take. An
/// instance has no users to check a login against, so only a caller on this machine is told why
/// there is no leader.
pub fn serve_as_instance(incoming: Incoming, instance: Arc<Instance>, tasks: &Tasks) {
    let probed = instance.clone();
    let without_leader = async move |ConnectInfo(Caller(http_connection))| {
        let cause = instance
            .view()
            .filter(|_| http_connection.peer.is_local)
            .and_then(|view| view.waits_for);
        let cause = cause.as_deref().unwrap_or("its log says why");
        AdminError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("this instance has no leader to pass the request to: {cause}"),
        )
    };
    // The client's next request may be one for the leader, so it must come on a new connection.
    let close = async |mut response: Response| {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response
    };
    let routes =
        probes(move || probed.unready_reason()).fallback(without_leader).layer(map_response(close));
    let server =
        axum::serve(HttpListener(incoming), routes.into_make_service_with_connect_info::<Caller>());
    tasks.spawn(async { _ = server.await });
}
