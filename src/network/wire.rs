//! Between the names and addresses in frames and their checked types.

use super::link::LinkError;
use crate::config::RootFilter;
use crate::names::RouterName;
use crate::proto::link::{self, Routed, Router, routed};
use crate::store::Incarnation;
use crate::topic::Like;

/// One run of one router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: RouterName,
    pub incarnation: Incarnation,
    pub run: u64,
}

impl Peer {
    pub(super) fn to_wire(&self) -> Router {
        Router { name: self.name.to_string(), incarnation: self.incarnation.0, run: self.run }
    }

    pub(super) fn from_wire(router: Option<&Router>) -> Result<Self, LinkError> {
        let router = router.ok_or(LinkError::Malformed("a frame that names no router"))?;
        Ok(Self {
            name: router_name(&router.name)?,
            incarnation: Incarnation(router.incarnation),
            run: router.run,
        })
    }
}

pub fn router_name(name: &str) -> Result<RouterName, LinkError> {
    RouterName::new(name).map_err(|_| LinkError::Malformed("a bad router name"))
}

/// How to answer a frame, even where there is no route to its origin.
#[derive(Clone, Debug)]
pub struct WayBack {
    pub peer: Peer,
    pub path: Vec<RouterName>,
}

pub fn way_back(routed: &Routed) -> Result<WayBack, LinkError> {
    let peer = Peer::from_wire(routed.origin.as_ref())?;
    let relays = routed.path.iter().rev().skip(1).map(|name| router_name(name));
    Ok(WayBack { path: relays.chain([Ok(peer.name.clone())]).collect::<Result<_, _>>()?, peer })
}

pub fn address(from: &Peer, to: &Peer, path: &[RouterName], kind: routed::Kind) -> Routed {
    Routed {
        origin: Some(from.to_wire()),
        path: path.iter().map(RouterName::to_string).collect(),
        destination_run: to.run,
        kind: Some(kind),
    }
}

pub fn filter_to_wire(filter: &RootFilter) -> link::RootFilter {
    link::RootFilter {
        include: filter.include,
        roots: filter.roots.iter().map(Like::to_string).collect(),
    }
}

pub fn filter_from_wire(filter: Option<link::RootFilter>) -> Result<RootFilter, LinkError> {
    let filter = filter.unwrap_or_default();
    let roots = filter.roots.iter().map(|root| Like::new(root)).collect::<Result<_, _>>();
    Ok(RootFilter {
        include: filter.include,
        roots: roots.map_err(|_| LinkError::Malformed("a bad filter"))?,
    })
}
