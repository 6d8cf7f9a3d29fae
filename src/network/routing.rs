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
use crate::config::RoutingSettings;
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

/// The shortest route to each destination. Among equals a `preferred` route wins, then the path
/// that sorts first by name, then the oldest link.
fn shortest<'a>(
    routes: impl Iterator<Item = &'a Route>,
    preferred: impl Fn(&Route) -> bool,
) -> BTreeMap<&'a RouterName, &'a Route> {
    let rank = |route: &'a Route| (route.path.len(), !preferred(route), &route.path, route.link);
    let mut best: BTreeMap<_, &Route> = BTreeMap::new();
    for route in routes {
        let slot = best.entry(&route.peer.name).or_insert(route);
        if rank(route) < rank(slot) {
            *slot = route;
        }
    }
    best
}

/// Chooses a route to each router. A current route stays while no other is shorter, because a
/// change makes lanes send their messages again.
pub fn choose(
    neighbours: &Neighbours,
    current: &BTreeMap<RouterName, Route>,
    settings: &RoutingSettings,
) -> BTreeMap<RouterName, Route> {
    let candidates = candidates(neighbours, settings.hop_limit);
    let chosen = shortest(candidates.iter(), |route| current.get(&route.peer.name) == Some(route));
    chosen.into_iter().map(|(name, route)| (name.clone(), route.clone())).collect()
}

/// Gives each link the routes to advertise to its neighbour, within the hop limit and the route
/// filters.
pub fn advertise(neighbours: &mut Neighbours, settings: &RoutingSettings) {
    let candidates = candidates(neighbours, settings.hop_limit.map(|limit| limit - 1));
    for link in neighbours.links.values_mut() {
        let filter = settings.filter_for(&link.peer.name);
        let allowed = candidates.iter().filter(|route| {
            !route.path.contains(&link.peer.name)
                && filter.is_none_or(|filter| filter.passes(&route.path[0], &route.peer.name))
        });
        let routes = shortest(allowed, |_| false).into_values().map(|route| link::Route {
            destination: Some(route.peer.to_wire()),
            via: route.path[..route.path.len() - 1].iter().map(RouterName::to_string).collect(),
        });
        link.advertise(Routes { routes: routes.collect() });
    }
}
