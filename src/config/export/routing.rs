//! Writes `sys$routing`.

use super::access;
use super::listeners::listener;
use super::node::{Node, named, word};
use crate::config::routing::ANY_NEIGHBOUR;
use crate::config::{RouteFilter, RoutingSettings};

/// The environment variable that stands in for every link's password.
const LINK_PASSWORD: &str = "MARTLET_LINK_PASSWORD";

pub fn swiftlet(settings: &RoutingSettings) -> Node {
    let listeners = settings.listeners.iter().map(|routing| {
        listener(&routing.listener)
            .with_some("use-compression", routing.uses_compression.then_some(true))
            .with_secret("password", routing.password.as_ref().map(|_| LINK_PASSWORD))
    });
    let connectors = settings.connectors.iter().map(|connector| {
        named("connector", &connector.name)
            .with("hostname", &connector.host)
            .with("port", connector.port)
            .with("enabled", connector.enabled)
            .with_some("use-compression", connector.uses_compression.then_some(true))
            .with("retry-time", connector.retry_time.as_millis())
            .with_secret("password", connector.password.as_ref().map(|_| LINK_PASSWORD))
            .children(connector.tls.iter().map(access::tls))
    });
    let own = settings.filters.iter().map(|(neighbour, filter)| (neighbour.as_str(), filter));
    let default = settings.default_filter.iter().map(|filter| (ANY_NEIGHBOUR, filter));
    let filters = own.chain(default).map(|(neighbour, filter)| {
        named("filter", neighbour)
            .with("type", word(&RouteFilter::TYPES, (filter.include, filter.by_hop)))
            .list("routers", filter.routers.iter().map(|router| named("router", router)))
    });
    let static_routes = settings
        .static_routes
        .iter()
        .map(|route| named("static-route", &route.destinations).with("store-at", &route.hub));
    named("swiftlet", "sys$routing")
        .with_some("cluster", settings.cluster.as_ref())
        .with("route-announce-hop-limit", settings.hop_limit.unwrap_or(0))
        .list("listeners", listeners)
        .list("connectors", connectors)
        .list("filters", filters)
        .list("static-routes", static_routes)
}
