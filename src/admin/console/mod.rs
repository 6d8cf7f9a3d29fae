//! Serves the web console, whose files are embedded in the program. Its scripts build pages from
//! text nodes only, and the content security policy makes the browser refuse anything else.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! scripts {
    ($($name:literal),*) => {
        [$((concat!("/console/", $name, ".js"), SCRIPT, include_str!(concat!($name, ".js")))),*]
    };
}

pub fn router() -> Router {
    let others = [
        ("/", "text/html; charset=utf-8", include_str!("index.html")),
        ("/console/style.css", "text/css; charset=utf-8", include_str!("style.css")),
        ("/console/uPlot.css", "text/css; charset=utf-8", include_str!("vendor/uPlot.min.css")),
        ("/console/uPlot.js", SCRIPT, include_str!("vendor/uPlot.iife.min.js")),
        ("/console/d3.js", SCRIPT, include_str!("vendor/d3.min.js")),
        ("/console/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ];
    let scripts = scripts!(
        "main",
        "api",
        "dom",
        "parts",
        "plot",
        "map",
        "overview",
        "network",
        "topics",
        "queues",
        "queue",
        "clients",
        "diagnose",
        "messages",
        "actions",
        "attention",
        "audit",
        "backlog",
        "chart",
        "fleet",
        "history",
        "switcher",
        "topology",
        "consumers",
        "delivery",
        "dialogs",
        "exact",
        "files",
        "format",
        "pager",
        "progress",
        "reader",
        "scheduled",
        "xa"
    );
    others.into_iter().chain(scripts).fold(Router::new(), |router, (path, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}
