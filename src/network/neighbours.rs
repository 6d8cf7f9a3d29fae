//! Sends a frame towards any router, by queueing it on the link to the next one on its path.

use std::collections::BTreeMap;

use super::ids::{LinkId, Peer, Route};
use super::link::Link;
use super::wire;
use crate::names::RouterName;
use crate::proto::link::{Routed, routed};

/// This router's links to its neighbours, and the name under which it sends.
pub struct Neighbours {
    pub me: Peer,
    pub links: BTreeMap<LinkId, Link>,
}

impl Neighbours {
    /// Sends a frame from this router. A lane's data does not come this way: the link asks the lane
    /// for a frame when it has room.
    pub fn send(&mut self, to: &Peer, path: &[RouterName], kind: routed::Kind) {
        if let Some(next) = path.first() {
            self.relay(next, wire::envelope(&self.me, to, path, kind));
        }
    }

    /// Queues a frame on the oldest link to a neighbour, if there is one.
    pub fn relay(&mut self, next: &RouterName, routed: Routed) {
        let Some(link) = self.links.values_mut().find(|link| link.peer.name == *next) else {
            return;
        };
        link.push(routed);
    }

    /// Whether a full announcement for the route's destination is still waiting to leave this
    /// router.
    pub fn holds_full_announcement(&self, route: &Route) -> bool {
        let link = self.links.get(&route.link);
        link.is_some_and(|link| link.holds_full_announcement(&self.me, &route.peer))
    }
}
