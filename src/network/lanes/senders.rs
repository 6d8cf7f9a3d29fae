//! The sending ends of all of this router's lanes, and the route that each takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::sender::Sender;
use crate::broker::{Broker, Queue, QueueKind};
use crate::message::{Now, Uptime};
use crate::names::RouterName;
use crate::network::hubs::Ways;
use crate::network::ids::{LinkId, Peer, Route};
use crate::network::link::{Allowance, Offer};
use crate::network::neighbours::Neighbours;
use crate::network::signal::{Signal, Signals};
use crate::proto::link::LaneAck;
use crate::store::{QueueId, StoreError};
use crate::topic::{Depositor, LaneRoot};

type Routes = BTreeMap<RouterName, Route>;

pub struct LaneSenders {
    broker: Arc<Broker>,
    pub ways: Ways,
    lanes: BTreeMap<QueueId, Sender>,
    /// The id of each lane, by destination and root topic.
    by_router: BTreeMap<RouterName, BTreeMap<Arc<str>, QueueId>>,
    /// The lanes in which this router is a hub, by the origin of their messages.
    held: BTreeSet<(Depositor, QueueId)>,
}

impl LaneSenders {
    pub fn recover(broker: Arc<Broker>) -> Result<Self, StoreError> {
        let (lanes, by_router, held) = Default::default();
        Ok(Self { ways: Ways::recover(broker.clone())?, broker, lanes, by_router, held })
    }

    /// Starts sending a lane's queue. It replaces any earlier lane for the same destination and
    /// root.
    pub fn add(
        &mut self,
        queue: Arc<Queue>,
        routes: &Routes,
        signals: &Arc<Signals>,
        neighbours: &mut Neighbours,
    ) {
        let QueueKind::Lane { router, root } = queue.kind().clone() else { return };
        let (id, store) = (queue.id(), self.broker.store().clone());
        self.held.extend(LaneRoot::parse(&root).and_then(|root| Some((root.origin?, id))));
        let sender = Sender::new(
            queue,
            (router.clone(), root.clone()),
            store,
            signals.waker(Signal::Sender(id)),
        );
        self.lanes.insert(id, sender);
        if let Some(retired) = self.by_router.entry(router).or_default().insert(root, id) {
            self.lanes.remove(&retired);
        }
        self.reroute_lane(id, routes, neighbours);
    }

    fn reroute_lane(&mut self, id: QueueId, routes: &Routes, neighbours: &mut Neighbours) {
        let Some(sender) = self.lanes.get_mut(&id) else { return };
        let destination = &sender.destination;
        let route = match LaneRoot::is_special(&sender.root) {
            true => {
                routes.get(destination).filter(|_| self.broker.remote.knows_clusters(destination))
            }
            false => self.ways.choose(destination, routes),
        };
        sender.reroute(route, neighbours);
    }

    /// For when the route to a router has changed, or what is known of its version and its cluster.
    pub fn reroute(&mut self, router: &RouterName, routes: &Routes, neighbours: &mut Neighbours) {
        if self.ways.hubs().contains(router) {
            return self.reroute_all(routes, neighbours);
        }
        let ids = Vec::from_iter(
            self.by_router.get(router).into_iter().flat_map(BTreeMap::values).copied(),
        );
        ids.into_iter().for_each(|id| self.reroute_lane(id, routes, neighbours));
    }

    pub fn reroute_all(&mut self, routes: &Routes, neighbours: &mut Neighbours) {
        self.ways.configure(routes);
        Vec::from_iter(self.lanes.keys().copied())
            .into_iter()
            .for_each(|id| self.reroute_lane(id, routes, neighbours));
    }

    /// How many of a router's messages this one holds as a hub, by destination.
    pub fn holdings(&self, origin: &Peer) -> BTreeMap<RouterName, u64> {
        let origin = Depositor { router: origin.name.clone(), incarnation: origin.incarnation.0 };
        let mut holdings = BTreeMap::new();
        let lanes = self.held.range((origin.clone(), QueueId(0))..=(origin, QueueId(u64::MAX)));
        for sender in lanes.filter_map(|(_, id)| self.lanes.get(id)) {
            if let depth @ 1.. = sender.queue.stats().depth() {
                *holdings.entry(sender.destination.clone()).or_default() += depth;
            }
        }
        holdings
    }

    pub fn schedule(&mut self, lane: QueueId, neighbours: &mut Neighbours) {
        self.lanes.entry(lane).and_modify(|sender| sender.schedule(neighbours));
    }

    pub fn acknowledge(
        &mut self,
        from: &RouterName,
        ack: &LaneAck,
        now: Uptime,
        neighbours: &mut Neighbours,
    ) {
        let (destination, root) = match LaneRoot::parse(&ack.root) {
            Some(LaneRoot { deposit_for: Some(destination), root, .. }) => (destination, root),
            _ => (from.clone(), ack.root.as_str()),
        };
        if let Some(id) = self.by_router.get(&destination).and_then(|roots| roots.get(root)) {
            self.lanes
                .entry(*id)
                .and_modify(|sender| sender.acknowledge(ack, now, &self.broker.queues, neighbours));
        }
    }

    pub fn next_frame(
        &mut self,
        lane: QueueId,
        link: LinkId,
        allowance: Allowance,
        me: &Peer,
        now: Now,
    ) -> Offer {
        let sender = self.lanes.get_mut(&lane);
        sender.map_or(Offer::Nothing, |sender| sender.next_frame(link, allowance, me, now))
    }

    /// Advances the timers, and forgets lanes whose queues have been deleted.
    pub fn tick(&mut self, routes: &Routes, neighbours: &mut Neighbours) {
        self.ways.tick(routes, neighbours);
        self.lanes.retain(|_, sender| {
            sender.tick(neighbours);
            !sender.queue.is_deleted()
        });
        self.held.retain(|(_, id)| self.lanes.contains_key(id));
        self.by_router.retain(|_, roots| {
            roots.retain(|_, id| self.lanes.contains_key(id));
            !roots.is_empty()
        });
    }
}
