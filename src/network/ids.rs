//! The types that identify a router, a link, a route and a lane.

use std::sync::Arc;

use crate::names::RouterName;
use crate::store::Incarnation;

/// One run of one router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: RouterName,
    /// Identifies the router's store, so it survives a restart.
    pub incarnation: Incarnation,
    /// Changes each time the router starts.
    pub run: u64,
}

/// Identifies a link within one run of this router. A newer link has a higher id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub(super) u64);

/// A way from this router to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The destination.
    pub peer: Peer,
    /// The routers on the way, from the neighbour to the destination. It is never empty.
    pub path: Vec<RouterName>,
    /// The link to the first router of the path.
    pub(super) link: LinkId,
}

/// Identifies a lane that leads from another router to this one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InboundLane {
    pub origin: RouterName,
    /// The origin's incarnation, since sequence numbers only rise within one store.
    pub incarnation: Incarnation,
    pub root: Arc<str>,
}
