//! Path-vector routing. A route is a whole path, and each frame carries its path, so no frame can
//! loop.
//!
//! To each neighbour a router advertises its best routes that do not pass through that neighbour.
//! So in a ring the other way round is known before it is needed.

use std::collections::BTreeMap;

use super::error::LinkError;
use super::ids::{LinkId, Peer, Route};
use super::neighbours::Neighbours;
use super::wire::router_name;
use crate::config::{RouteFilter, RoutingSettings};
use crate::names::RouterName;
use crate::proto::link::{self, Routes};

/// Checks the routes that a neighbour advertises, and makes them routes from this router.
pub fn read_advertised(
    link: LinkId,
    neighbour: &Peer,
    routes: Routes,
) -> Result<Vec<Route>, LinkError> {
    let read = |route: link::Route| {
        let peer = Peer::from_wire(route.destination.as_ref())?;
        let via = route.via.iter().map(|name| router_name(name));
        let path =
            [Ok(neighbour.name.clone())].into_iter().chain(via).chain([Ok(peer.name.clone())]);
        Ok(Route { path: path.collect::<Result<_, _>>()?, peer, link })
    };
    routes.routes.into_iter().map(read).collect()
}

/// Every known route of at most `max_links` links, unless it passes through this router.
fn candidates(neighbours: &Neighbours, max_links: Option<usize>) -> Vec<Route> {
    let all = neighbours.links.iter().flat_map(|(id, link)| {
        let direct =
            Route { peer: link.peer.clone(), path: vec![link.peer.name.clone()], link: *id };
        link.learned_routes.iter().cloned().chain([direct])
    });
    all.filter(|route| {
        !route.path.contains(&neighbours.me.name)
            && max_links.is_none_or(|max| route.path.len() <= max)
    })
    .collect()
}

/// The lowest is best: the shortest route, then a preferred one, then the path that sorts first by name,
/// then the oldest link.
fn rank(route: &Route, is_preferred: bool) -> impl Ord {
    (route.path.len(), !is_preferred, &route.path, route.link)
}

/// Chooses a route to each router. A current route stays while no other is shorter, because a
/// change makes lanes send their messages again.
pub fn choose(
    neighbours: &Neighbours,
    current: &BTreeMap<RouterName, Route>,
    settings: &RoutingSettings,
) -> BTreeMap<RouterName, Route> {
    let mut candidates = candidates(neighbours, settings.hop_limit);
    let is_current = |route: &Route| current.get(&route.peer.name) == Some(route);
    candidates.sort_by(|a, b| {
        let by_name = a.peer.name.cmp(&b.peer.name);
        by_name.then_with(|| rank(a, is_current(a)).cmp(&rank(b, is_current(b))))
    });
    candidates.dedup_by(|later, first| later.peer.name == first.peer.name);
    candidates.into_iter().map(|route| (route.peer.name.clone(), route)).collect()
}

/// Gives each link the routes to advertise to its neighbour, within the hop limit and the route
/// filters. Returns how many routes it has looked at.
pub fn advertise(neighbours: &mut Neighbours, settings: &RoutingSettings) -> usize {
    let mut candidates = candidates(neighbours, settings.hop_limit.map(|limit| limit - 1));
    // The best route to each destination comes before the others.
    candidates.sort_by(|a, b| (&a.peer.name, rank(a, false)).cmp(&(&b.peer.name, rank(b, false))));
    let passing = |filter: Option<&RouteFilter>| {
        let passes = |route: &&Route| {
            filter.is_none_or(|filter| filter.passes(&route.path[0], &route.peer.name))
        };
        Vec::from_iter(candidates.iter().filter(passes))
    };
    let (by_default, mut work) = (passing(settings.default_filter.as_ref()), candidates.len());
    for link in neighbours.links.values_mut() {
        let own = settings.filters.get(&link.peer.name).map(|filter| passing(Some(filter)));
        let mut best = own.unwrap_or_else(|| by_default.clone());
        work += best.len();
        best.retain(|route| !route.path.contains(&link.peer.name));
        best.dedup_by_key(|route| &route.peer.name);
        let routes = best.into_iter().map(|route| link::Route {
            destination: Some(route.peer.to_wire()),
            via: route.path[..route.path.len() - 1].iter().map(RouterName::to_string).collect(),
        });
        link.advertise(Routes { routes: routes.collect() });
    }
    work
}
