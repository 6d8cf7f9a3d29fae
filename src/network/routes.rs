//! Path-vector routing. A route is a whole path, and frames carry it, so nothing can loop.
//!
//! Each neighbour is offered the best route that does not pass through it. So in a ring the other
//! way round is known before it is needed.

use std::collections::BTreeMap;

use super::link::{LinkError, LinkId, Mail};
use super::wire::{Peer, router_name};
use crate::config::RoutingSettings;
use crate::names::RouterName;
use crate::proto::link::{self, Routes};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub peer: Peer,
    /// From the neighbour to the destination.
    pub path: Vec<RouterName>,
    pub(super) link: LinkId,
}

pub fn read_offers(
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

/// Every way there is to every router, at most `max_links` long.
fn candidates(mail: &Mail, max_links: Option<usize>) -> Vec<Route> {
    let all = mail.links.iter().flat_map(|(id, link)| {
        let direct =
            Route { peer: link.peer.clone(), path: vec![link.peer.name.clone()], link: *id };
        link.offers.iter().cloned().chain([direct])
    });
    all.filter(|route| {
        !route.path.contains(&mail.me.name) && max_links.is_none_or(|max| route.path.len() <= max)
    })
    .collect()
}

/// The shortest to each destination. Among equals one that is `preferred` wins, then the first by
/// name on the oldest link.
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

/// A route stays while it is as short as any other, because a change makes lanes resend.
pub fn choose(
    mail: &Mail,
    current: &BTreeMap<RouterName, Route>,
    settings: &RoutingSettings,
) -> BTreeMap<RouterName, Route> {
    let candidates = candidates(mail, settings.hop_limit);
    let chosen = shortest(candidates.iter(), |route| current.get(&route.peer.name) == Some(route));
    chosen.into_iter().map(|(name, route)| (name.clone(), route.clone())).collect()
}

/// Works out what each neighbour is offered.
pub fn offer(mail: &mut Mail, settings: &RoutingSettings) {
    let candidates = candidates(mail, settings.hop_limit.map(|limit| limit - 1));
    for link in mail.links.values_mut() {
        let filter = settings.filters.get(&link.peer.name);
        let allowed = candidates.iter().filter(|route| {
            !route.path.contains(&link.peer.name)
                && filter.is_none_or(|filter| filter.passes(&route.path[0], &route.peer.name))
        });
        let routes = shortest(allowed, |_| false).into_values().map(|route| link::Route {
            destination: Some(route.peer.to_wire()),
            via: route.path[..route.path.len() - 1].iter().map(RouterName::to_string).collect(),
        });
        link.offer(Routes { routes: routes.collect() });
    }
}
