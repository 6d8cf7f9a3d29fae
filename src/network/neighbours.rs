//! Sends a frame towards any router, by queueing it on the link to the next one on its path.

use std::collections::{BTreeMap, BTreeSet};

use super::ids::{LinkId, Peer, Route};
use super::link::Link;
use super::wire;
use crate::names::RouterName;
use crate::proto::link::{Routed, routed};

/// This router's links to its neighbours, and the name under which it sends.
pub struct Neighbours {
    pub me: Peer,
    /// Only [`Self::add`] and [`Self::remove`] may change which links there are.
    pub links: BTreeMap<LinkId, Link>,
    by_name: BTreeSet<(RouterName, LinkId)>,
}

impl Neighbours {
    pub fn new(me: Peer) -> Self {
        Self { me, links: BTreeMap::new(), by_name: BTreeSet::new() }
    }

    pub fn add(&mut self, id: LinkId, link: Link) {
        self.by_name.insert((link.peer.name.clone(), id));
        self.links.insert(id, link);
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        self.links
            .remove(&id)
            .inspect(|link| _ = self.by_name.remove(&(link.peer.name.clone(), id)))
    }

    /// Sends a frame from this router. A lane's data does not come this way: the link asks the lane
    /// for a frame when it has room.
    pub fn send(&mut self, to: &Peer, path: &[RouterName], kind: routed::Kind) {
        if let Some(next) = path.first() {
            self.relay(next, wire::envelope(&self.me, to, path, kind));
        }
    }

    /// Queues a frame on the oldest link to a neighbour, if there is one.
    pub fn relay(&mut self, next: &RouterName, routed: Routed) {
        let oldest = self.by_name.range((next.clone(), LinkId(0))..).next();
        if let Some(link) =
            oldest.filter(|(name, _)| name == next).and_then(|(_, id)| self.links.get_mut(id))
        {
            link.push(routed);
        }
    }

    /// Whether a full announcement for the route's destination is still waiting to leave this
    /// router.
    pub fn holds_full_announcement(&self, route: &Route) -> bool {
        let link = self.links.get(&route.link);
        link.is_some_and(|link| link.holds_full_announcement(&self.me, &route.peer))
    }
}
