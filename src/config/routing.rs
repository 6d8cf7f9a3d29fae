//! `sys$routing`: links to other routers, how far routes spread, the cluster, and hubs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::address::{check_host, host_and_port};
use super::diagnostic::Location;
use super::listener::Listener;
use super::reader::Reader;
use super::secret::Secret;
use super::tls::{self, SocketFactory};
use crate::names::{BadName, RouterName};
use crate::tls::TlsFiles;
use crate::topic::Like;

/// The name of the default route filter.
pub(super) const ANY_NEIGHBOUR: &str = "%";
const DEFAULT_HOP_LIMIT: i64 = 3;
const DEFAULT_RETRY_MS: i64 = 60_000;

/// A listener for links from other routers.
#[derive(Clone, Debug, PartialEq)]
pub struct RoutingListener {
    pub listener: Listener,
    pub password: Option<Secret>,
    pub uses_compression: bool,
}

/// A `<connector>`: a link that this router dials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connector {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub enabled: bool,
    pub password: Option<Secret>,
    pub tls: Option<TlsFiles>,
    pub uses_compression: bool,
    /// The longest pause between two dials.
    pub retry_time: Duration,
}

impl Connector {
    fn read(reader: &Reader<'_>, name: String) -> Option<Self> {
        let tls = tls::of_connector(reader);
        let host = reader.parsed(reader.required("hostname"), check_host);
        let port = reader.number(reader.required("port"), 1..=65_535);
        let retry_ms =
            reader.number("retry-time", 1000..=i32::MAX.into()).unwrap_or(DEFAULT_RETRY_MS);
        let (enabled, password) =
            (reader.flag("enabled").unwrap_or(true), Secret::read(reader, "password"));
        let retry_time = Duration::from_millis(retry_ms as u64);
        let uses_compression = reader.flag("use-compression").unwrap_or(false);
        Some(Self {
            name,
            host: host?,
            port: port? as u16,
            enabled,
            password,
            tls,
            uses_compression,
            retry_time,
        })
    }

    pub fn address(&self) -> String {
        host_and_port(&self.host, self.port)
    }
}

/// Which routes are announced to one neighbour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteFilter {
    pub include: bool,
    /// Whether `routers` is compared with the neighbour that a route was learned from, or else with
    /// the route's destination.
    pub by_hop: bool,
    pub routers: BTreeSet<RouterName>,
    pub location: Location,
}

impl RouteFilter {
    /// Each value of `type`, with the `include` and `by_hop` that it stands for.
    pub(super) const TYPES: [(&str, (bool, bool)); 4] = [
        ("include_by_destination", (true, false)),
        ("exclude_by_destination", (false, false)),
        ("include_by_hop", (true, true)),
        ("exclude_by_hop", (false, true)),
    ];

    fn read(reader: &Reader<'_>) -> Option<Self> {
        let routers =
            reader.list("routers", "router", |router, _| router.parsed("name", RouterName::new));
        let (include, by_hop) = reader.choice(reader.required("type"), &Self::TYPES)?;
        Some(Self {
            include,
            by_hop,
            routers: routers.into_iter().collect(),
            location: reader.location().clone(),
        })
    }

    pub fn passes(&self, hop: &RouterName, destination: &RouterName) -> bool {
        self.routers.contains(if self.by_hop { hop } else { destination }) == self.include
    }
}

/// A `<static-route>` with `store-at`: a hub keeps this router's messages for some others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticRoute {
    pub destinations: Like,
    pub hub: RouterName,
}

impl StaticRoute {
    fn read(reader: &Reader<'_>, _: String) -> Option<Self> {
        if reader.text("store-at").is_none() {
            reader.note_unused();
            return None;
        }
        let hub = reader.parsed("store-at", RouterName::new);
        Some(Self { destinations: reader.like("name")?, hub: hub? })
    }
}

pub fn check_cluster_name(name: &str) -> Result<String, BadName> {
    let problem = BadName("a cluster's name is made of 1 to 128 letters, digits, '-', '_' and '.'");
    RouterName::new(name).map(|_| name.into()).map_err(|_| problem)
}

#[derive(Clone, Debug, PartialEq)]
pub struct RoutingSettings {
    /// The routers that give the same name act as one broker.
    pub cluster: Option<String>,
    /// In the order of the file. The first that matches a router applies.
    pub static_routes: Vec<StaticRoute>,
    /// How many links away a router may be and still be announced. `None` is unlimited.
    pub hop_limit: Option<usize>,
    pub listeners: Vec<RoutingListener>,
    pub connectors: Vec<Connector>,
    /// Kept outside [`Connector`], so that a connector which has only moved in its file compares
    /// equal and keeps its link.
    pub connector_locations: BTreeMap<String, Location>,
    /// By the neighbour to which routes are announced.
    pub filters: BTreeMap<RouterName, RouteFilter>,
    /// The filter named `%`, which is for each neighbour that has none of its own.
    pub default_filter: Option<RouteFilter>,
}

impl RoutingSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        refuse_other_challenge(swiftlet);
        let hop_limit = swiftlet
            .number("route-announce-hop-limit", i64::MIN..=i64::MAX)
            .unwrap_or(DEFAULT_HOP_LIMIT);
        let listeners = swiftlet.list("listeners", "listener", |reader, name| {
            let password = Secret::read(reader, "password");
            let uses_compression = reader.flag("use-compression").unwrap_or(false);
            let listener = Listener::read(reader, name, None, SocketFactory::Plain)?;
            if password.is_none() {
                listener.warn_if_open(reader, "link a router to this one, with no password");
            }
            Some(RoutingListener { listener, password, uses_compression })
        });
        let mut default_filter = None;
        let filters = swiftlet.list("filters", "filter", |reader, name| {
            if name == ANY_NEIGHBOUR {
                default_filter = RouteFilter::read(reader);
                return None;
            }
            reader.parsed("name", RouterName::new).zip(RouteFilter::read(reader))
        });
        let (connectors, locations): (_, Vec<_>) = swiftlet
            .list("connectors", "connector", |reader, name| {
                Some((Connector::read(reader, name.clone())?, (name, reader.location().clone())))
            })
            .into_iter()
            .unzip();
        Self {
            cluster: swiftlet.parsed("cluster", check_cluster_name),
            static_routes: swiftlet.list("static-routes", "static-route", StaticRoute::read),
            hop_limit: (hop_limit > 0).then_some(hop_limit as usize),
            listeners,
            connectors,
            connector_locations: locations.into_iter().collect(),
            filters: filters.into_iter().collect(),
            default_filter,
        }
    }

    /// The filter on the routes that are announced to a neighbour.
    pub fn filter_for(&self, neighbour: &RouterName) -> Option<&RouteFilter> {
        self.filters.get(neighbour).or(self.default_filter.as_ref())
    }

    /// The hub at which `this_router` is to store its messages for `destination`, if any.
    pub fn hub_for(
        &self,
        destination: &RouterName,
        this_router: &RouterName,
    ) -> Option<&RouterName> {
        let mut routes = self.static_routes.iter();
        let route = routes.find(|route| route.destinations.matches(destination.as_str()))?;
        Some(&route.hub).filter(|hub| *hub != destination && *hub != this_router)
    }
}

/// Refuses a custom Java class for password challenges.
pub(super) fn refuse_other_challenge(swiftlet: &Reader<'_>) {
    let standard = "com.swiftmq.auth.ChallengeResponseFactoryImpl";
    swiftlet.refuse_unless("crfactory-class", standard, "way to load a Java class");
}
