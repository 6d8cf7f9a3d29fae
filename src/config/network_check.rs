//! Finds mistakes between the files of one network of routers.
//!
//! No host name is resolved. A connector that could mean several listeners is taken to reach them
//! all, and is reported only if it fits none.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::composite::{Edges, find_loop};
use super::diagnostic::{Diagnostic, Diagnostics, Location, Severity};
use super::routing::{Connector, RoutingListener};
use super::settings::Config;
use crate::names::RouterName;

/// A file's name and its settings.
type File<'a> = &'a (Location, Config);
/// Each router's neighbours.
type Links<'a> = BTreeMap<&'a RouterName, BTreeSet<&'a RouterName>>;

/// Why a connector reaches no router. The text continues "the connector NAME".
#[derive(Debug, thiserror::Error)]
enum ConnectorError<'a> {
    #[error("dials {0}, where no router in these files has a listener in sys$routing")]
    NoListener(String),
    #[error("cannot link to {router}'s listener at {listener}: {problem}")]
    Mismatch { router: &'a RouterName, listener: &'a Location, problem: &'static str },
}

/// Checks that connectors reach listeners, that named routers exist, that hop limits let every
/// router see the others, and that composite queues lead somewhere.
pub fn check_network(files: &[(Location, Config)]) -> Diagnostics {
    let mut routers: BTreeMap<&RouterName, File<'_>> = BTreeMap::new();
    for file @ (at, config) in files {
        if let Some((first, other)) = routers.insert(&config.name, file)
            && (config.replica.is_none() || other.replica.is_none())
        {
            let text = format!(
                "{first} is also for the router {}, so these files are not checked as one network",
                config.name
            );
            return Diagnostic { severity: Severity::Warning, location: at.clone(), text }.into();
        }
    }
    if routers.len() < 2 {
        return Diagnostics::default();
    }
    let (mut found, mut links) = (Vec::new(), Links::new());
    let names: Vec<&str> = routers.keys().map(|name| name.as_str()).collect();
    for (at, config) in files {
        found.extend(config.misspelt_routers(&names, "has a file"));
        for connector in config.routing.connectors.iter().filter(|connector| connector.enabled) {
            match reachable_routers(connector, config, files) {
                Ok(others) => others.into_iter().for_each(|other| {
                    links.entry(&config.name).or_default().insert(other);
                    links.entry(other).or_default().insert(&config.name);
                }),
                Err(problem) => {
                    let at = config.routing.connector_locations.get(&connector.name).unwrap_or(at);
                    found.push(at.error(format!("the connector {:?} {problem}", connector.name)));
                }
            }
        }
        for (name, roots) in config
            .topics
            .static_subscriptions
            .iter()
            .filter(|(name, _)| !routers.contains_key(name))
        {
            let text = format!(
                "a static subscription is for the router {name}, and no file is that router's; messages would pile up for it"
            );
            found.push(
                roots.values().next().map_or(at, |subscription| &subscription.location).error(text),
            );
        }
    }
    found.extend(beyond_hop_limits(&routers, &links));
    found.extend(composite_mistakes(&routers));
    Diagnostics(found)
}

/// Reports the bindings to other routers that lead nowhere, or in a circle.
fn composite_mistakes(routers: &BTreeMap<&RouterName, File<'_>>) -> Vec<Diagnostic> {
    let (mut found, mut edges) = (Vec::new(), Edges::new());
    let by_name: BTreeMap<&str, &Config> =
        routers.iter().map(|(name, (_, config))| (name.as_str(), config)).collect();
    for (here, config) in &by_name {
        for (name, composite) in &config.queues.composites {
            let targets = edges.entry(format!("{name}@{here}")).or_default();
            for binding in &composite.bindings {
                let (Some(address), at) = (binding.queue(), &binding.location) else { continue };
                targets.push((format!("{}@{}", address.name, address.router.unwrap_or(here)), at));
                let Some(router) = address.router else { continue };
                let bound = format!("the composite queue {name:?} is bound to {:?}", binding.name);
                match by_name.get(router) {
                    None => found.push(at.error(format!("{bound}, and no file is that router's"))),
                    Some(other) if !other.queues.has_target(address.name) => found.push(
                        at.warning(format!("{bound}, which {router}'s file does not declare")),
                    ),
                    Some(_) => {}
                }
            }
        }
    }
    found.extend(find_loop(&edges));
    found
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Whether the listener's port and address could be those that the connector dials.
fn could_accept(RoutingListener { listener, .. }: &RoutingListener, connector: &Connector) -> bool {
    let could_be = |bound: &str| match (bound.parse::<IpAddr>(), connector.host.parse::<IpAddr>()) {
        (Ok(bound), _) if bound.is_unspecified() => true,
        (Ok(bound), Ok(dialled)) => bound == dialled,
        _ => is_loopback(bound) == is_loopback(&connector.host),
    };
    listener.port == connector.port && listener.address.as_deref().is_none_or(could_be)
}

/// Whether `config` names the connector's host as one of its router's. Other routers may be on that
/// host too.
fn is_on_host(connector: &Connector, config: &Config) -> bool {
    let bound =
        config.routing.listeners.iter().filter_map(|listener| listener.listener.address.as_deref());
    let instances = config
        .replica
        .iter()
        .flat_map(|replica| replica.instances.values())
        .map(|instance| instance.host.as_str());
    bound.chain(instances).any(|host| host.eq_ignore_ascii_case(&connector.host))
}

/// Why the connector's handshake with this listener would fail, if it would.
fn mismatch(connector: &Connector, routing: &RoutingListener) -> Option<&'static str> {
    match (&connector.tls, &routing.listener.tls) {
        _ if connector.password != routing.password => Some("their passwords differ"),
        (None, Some(_)) => Some("only the listener has TLS"),
        (Some(_), None) => Some("only the connector has TLS"),
        (Some(dialler), Some(listener))
            if dialler.certificate_and_key.is_none() && listener.requires_certificate() =>
        {
            Some("the listener requires a certificate, and the connector has none")
        }
        _ => None,
    }
}

/// The routers that a connector can link to.
fn reachable_routers<'a>(
    connector: &Connector,
    from: &Config,
    files: &'a [(Location, Config)],
) -> Result<Vec<&'a RouterName>, ConnectorError<'a>> {
    let mut others: Vec<&Config> =
        files.iter().map(|(_, config)| config).filter(|config| config.name != from.name).collect();
    let listens = |config: &Config| {
        config.routing.listeners.iter().any(|listener| could_accept(listener, connector))
    };
    // The surest sign of which router is meant comes first.
    let signs: [&dyn Fn(&Config) -> bool; 3] = [
        &|config| listens(config) && is_on_host(connector, config),
        &|config| listens(config) && connector.name == config.name.as_str(),
        &|config| connector.host.split('.').next() == Some(config.name.as_str()),
    ];
    if let Some(sign) = signs.iter().find(|sign| others.iter().any(|config| sign(config))) {
        others.retain(|config| sign(config));
    }
    let listeners = others.into_iter().flat_map(|config| {
        config.routing.listeners.iter().map(move |listener| (&config.name, listener))
    });
    let listeners: Vec<_> =
        listeners.filter(|(_, listener)| could_accept(listener, connector)).collect();
    let Some((router, first)) = listeners.first() else {
        return Err(ConnectorError::NoListener(connector.address()));
    };
    let fitting: Vec<_> = listeners
        .iter()
        .filter(|(_, listener)| mismatch(connector, listener).is_none())
        .map(|(router, _)| *router)
        .collect();
    match mismatch(connector, first).filter(|_| fitting.is_empty()) {
        Some(problem) => {
            Err(ConnectorError::Mismatch { router, listener: &first.listener.location, problem })
        }
        None => Ok(fitting),
    }
}

/// How many links away each router is from `origin`. A path continues only through routers for
/// which `passes_on` is true, given their name and distance.
fn distances<'a>(
    origin: &'a RouterName,
    links: &Links<'a>,
    passes_on: impl Fn(&RouterName, usize) -> bool,
) -> BTreeMap<&'a RouterName, usize> {
    let (mut found, mut front) = (BTreeMap::from([(origin, 0)]), vec![origin]);
    for distance in 1..=links.len() {
        let mut next: BTreeSet<&RouterName> =
            front.iter().filter_map(|router| links.get(router)).flatten().copied().collect();
        next.retain(|router| !found.contains_key(router));
        found.extend(next.iter().map(|router| (*router, distance)));
        front = next.into_iter().filter(|router| passes_on(router, distance)).collect();
    }
    found
}

/// Reports routers that a hop limit hides from each other. These are only warnings, since a limit
/// may be meant to keep routers apart.
fn beyond_hop_limits(
    routers: &BTreeMap<&RouterName, File<'_>>,
    links: &Links<'_>,
) -> Vec<Diagnostic> {
    let limit = |name: &RouterName| {
        routers.get(name).and_then(|(_, config)| config.routing.hop_limit).unwrap_or(usize::MAX)
    };
    let mut found = Vec::new();
    for destination in links.keys() {
        let announced = distances(destination, links, |name, distance| distance < limit(name));
        for (name, distance) in distances(destination, links, |_, _| true) {
            if let Some((at, _)) = routers
                .get(name)
                .filter(|_| announced.get(name).is_none_or(|hops| *hops > limit(name)))
            {
                let text = format!(
                    "{name} will not see {destination}, which is {distance} links away and beyond a hop limit; raise route-announce-hop-limit on it and on the routers between them"
                );
                found.push(Diagnostic { severity: Severity::Warning, location: at.clone(), text });
            }
        }
    }
    found
}
