//! The role that each route needs, and what the audit trail keeps of its use.

use axum::http::Method;

use crate::config::Role::{self, Admin, Metrics, Operator, Viewer};
use Effect::{Read, Recorded, Upload};

/// The start of a path that is for another router: `/routers/NAME/` and then any path of that one's.
pub const FORWARDED: &str = "/routers/";

/// What the audit trail keeps of a request that is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    Read,
    /// The request changes something, or takes many messages' bodies away.
    Recorded,
    /// As `Recorded`, but the request's body is a file of messages, and is not looked at.
    Upload,
}

/// `{name}` stands for one segment of the path, and a final `*` for any rest.
const ROUTES: &[(&str, &str, Role, Effect)] = &[
    ("GET", "/api/v1/status", Viewer, Read),
    ("GET", "/api/v1/summary", Viewer, Read),
    ("GET", "/api/v1/history", Viewer, Read),
    ("GET", "/api/v1/audit", Viewer, Read),
    ("GET", "/api/v1/whoami", Viewer, Read),
    ("GET", "/api/v1/fleet", Viewer, Read),
    ("GET", "/api/v1/scrape-targets", Metrics, Read),
    ("GET", "/api/v1/openapi.json", Viewer, Read),
    ("GET", "/api/v1/config", Viewer, Read),
    ("POST", "/api/v1/reload", Admin, Recorded),
    ("POST", "/api/v1/tls", Admin, Recorded),
    ("POST", "/api/v1/backup", Admin, Recorded),
    ("GET", "/api/v1/clients", Viewer, Read),
    ("POST", "/api/v1/clients/disconnect", Operator, Recorded),
    ("GET", "/api/v1/topics", Viewer, Read),
    ("POST", "/api/v1/topics", Admin, Recorded),
    ("DELETE", "/api/v1/topics/{name}", Admin, Recorded),
    ("GET", "/api/v1/tree", Viewer, Read),
    ("GET", "/api/v1/names", Viewer, Read),
    ("GET", "/api/v1/names/{name}", Viewer, Read),
    ("GET", "/api/v1/jndi", Viewer, Read),
    ("POST", "/api/v1/trace", Viewer, Read),
    ("POST", "/api/v1/explain", Viewer, Read),
    ("POST", "/api/v1/messages", Admin, Recorded),
    ("POST", "/api/v1/watch", Admin, Recorded),
    ("GET", "/api/v1/scheduled", Viewer, Read),
    ("POST", "/api/v1/scheduled/cancel", Operator, Recorded),
    ("GET", "/api/v1/xa", Viewer, Read),
    ("POST", "/api/v1/xa/commit", Admin, Recorded),
    ("POST", "/api/v1/xa/rollback", Admin, Recorded),
    ("POST", "/api/v1/xa/forget", Admin, Recorded),
    ("GET", "/api/v1/durables", Viewer, Read),
    ("POST", "/api/v1/durables", Admin, Recorded),
    ("DELETE", "/api/v1/durables/{name}", Admin, Recorded),
    ("POST", "/api/v1/sessions", Admin, Recorded),
    ("POST", "/api/v1/jobs/delete-durable", Admin, Recorded),
    ("GET", "/api/v1/queues", Viewer, Read),
    ("POST", "/api/v1/queues", Admin, Recorded),
    ("DELETE", "/api/v1/queues/{name}", Admin, Recorded),
    ("GET", "/api/v1/queues/{name}/messages", Viewer, Read),
    ("DELETE", "/api/v1/queues/{name}/messages", Operator, Recorded),
    ("GET", "/api/v1/queues/{name}/message", Operator, Read),
    ("POST", "/api/v1/queues/{name}/purge", Operator, Recorded),
    ("POST", "/api/v1/queues/{name}/move", Operator, Recorded),
    ("POST", "/api/v1/queues/{name}/copy", Operator, Recorded),
    ("POST", "/api/v1/queues/{name}/redrive", Operator, Recorded),
    ("POST", "/api/v1/queues/{name}/pause", Operator, Recorded),
    ("POST", "/api/v1/queues/{name}/resume", Operator, Recorded),
    ("GET", "/api/v1/queues/{name}/export", Operator, Recorded),
    ("POST", "/api/v1/queues/{name}/import", Operator, Upload),
    ("GET", "/api/v1/operations", Viewer, Read),
    ("GET", "/api/v1/operations/{name}", Viewer, Read),
    ("DELETE", "/api/v1/operations/{name}", Operator, Recorded),
    ("GET", "/api/v1/routers", Viewer, Read),
    ("DELETE", "/api/v1/routers/{name}", Admin, Recorded),
    ("POST", "/api/v1/drain", Admin, Recorded),
    ("DELETE", "/api/v1/drain", Admin, Recorded),
    ("GET", "/api/v1/instances", Viewer, Read),
    ("POST", "/api/v1/instances", Admin, Recorded),
    ("DELETE", "/api/v1/instances/{name}", Admin, Recorded),
    ("POST", "/api/v1/leader", Admin, Recorded),
    ("GET", "/api/v1/mqsc", Viewer, Read),
    ("POST", "/api/v1/mqsc", Admin, Recorded),
    ("POST", "/api/v1/racf", Admin, Recorded),
    ("GET", "/api/v1/authorities", Viewer, Read),
    ("POST", "/api/v1/authorities", Admin, Recorded),
    ("GET", "/api/v1/authorities/accumulated", Viewer, Read),
    ("GET", "/api/v1/denials", Viewer, Read),
    ("POST", "/api/v1/denials", Admin, Recorded),
    ("GET", "/ima/v1/configuration/TopicPolicy", Viewer, Read),
    ("GET", "/ima/v1/configuration/TopicPolicy/*", Viewer, Read),
    ("DELETE", "/ima/v1/configuration/TopicPolicy/*", Admin, Recorded),
    ("POST", "/ima/v1/configuration", Admin, Recorded),
    ("POST", "/ima/v1/configuration/", Admin, Recorded),
    ("GET", "/", Viewer, Read),
    ("GET", "/console/*", Viewer, Read),
    ("GET", "/metrics", Metrics, Read),
    ("GET", "/healthz", Metrics, Read),
    ("GET", "/readyz", Metrics, Read),
];

fn matches(pattern: &str, path: &str) -> bool {
    if let Some(start) = pattern.strip_suffix('*') {
        return path.starts_with(start);
    }
    let (wanted, given) = (pattern.split('/'), path.split('/'));
    wanted.clone().count() == given.clone().count()
        && wanted.zip(given).all(|(wanted, given)| wanted == given || wanted == "{name}")
}

/// `None` for a route that is not in the table, which only an administrator may try.
pub fn of_route(method: &Method, path: &str) -> Option<(Role, Effect)> {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    let found = ROUTES.iter().find(|(own, pattern, ..)| *own == method && matches(pattern, path));
    found.map(|&(_, _, role, effect)| (role, effect))
}

/// For a path that is meant for another router: that router's name, still percent-encoded, and the
/// path there.
pub fn split_forwarded(path: &str) -> Option<(&str, &str)> {
    let rest = path.strip_prefix(FORWARDED)?;
    Some(rest.split_at(rest.find('/')?))
}
