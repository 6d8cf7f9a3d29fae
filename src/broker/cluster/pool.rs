//! A queue that shares its work with queues on other routers: a shared subscription's, one that a
//! clustered queue is bound to, or any named queue of a router that drains.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::context::Context;
use super::messages::{Parcel, Target};
use crate::broker::queue::{Capacity, Consumer, Queue};
use crate::names::{RouterName, rendezvous_rank};
use crate::proto::link::{Demand, Forwarded};

/// Another pool: its router, and its id.
pub type PoolKey = (RouterName, u64);

/// When a pool passes messages on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// To every other pool that has consumers, as far as those have room.
    Always,
    /// Only while it has no consumer, and then all to one other pool. That keeps groups together.
    WhenUnread,
    /// Only while its router drains.
    WhenDraining,
}

struct Forwarder {
    consumer: Consumer,
    id: u64,
    sent: u64,
}

/// What a pool has had from one forwarder of another.
#[derive(Clone, Copy, Default)]
struct Received {
    forwarder: u64,
    count: u64,
}

/// The demand that a router was last told.
#[derive(Clone, Copy, Default)]
struct Told {
    has_consumers: bool,
    /// Less what that router has sent since.
    free: u64,
}

pub struct Pool {
    pub queue: Arc<Queue>,
    pub policy: Policy,
    /// The other pools, and how a parcel names each.
    pub targets: BTreeMap<PoolKey, Target>,
    /// The routers that are told its demand.
    pub audience: Vec<RouterName>,
    forwarders: BTreeMap<PoolKey, Forwarder>,
    received: BTreeMap<RouterName, Vec<Received>>,
    told: BTreeMap<RouterName, Told>,
}

/// How many of one router's forwarders a pool remembers. Only several bound queues make more than one.
const MAX_RECEIVED: usize = 16;

impl Pool {
    pub fn new(queue: Arc<Queue>, policy: Policy) -> Self {
        let (targets, audience, forwarders, received, told) = Default::default();
        Self { queue, policy, targets, audience, forwarders, received, told }
    }

    /// Takes over the forwarders and the counts of the pool that stood for the same queue.
    pub fn continue_from(&mut self, earlier: Self) {
        if Arc::ptr_eq(&self.queue, &earlier.queue) {
            (self.forwarders, self.received, self.told) =
                (earlier.forwarders, earlier.received, earlier.told);
        }
    }

    /// Starts the credit anew with a router that may have lost count.
    pub fn reset(&mut self, router: &RouterName) {
        self.forwarders.retain(|(other, _), _| other != router);
        self.told.remove(router);
    }

    pub fn note_parcel(&mut self, from: &RouterName, parcel: &Parcel) {
        let received = self.received.entry(from.clone()).or_default();
        let earlier = received.extract_if(.., |old| old.forwarder == parcel.forwarder).next();
        received.insert(0, Received { forwarder: parcel.forwarder, count: parcel.count });
        received.truncate(MAX_RECEIVED);
        if let Some(told) = self.told.get_mut(from) {
            // These have used up credit, which is why the count may be beyond it.
            told.free = told
                .free
                .saturating_sub(parcel.count.saturating_sub(earlier.unwrap_or_default().count));
        }
    }

    /// The demand to tell a router, if it differs enough from what that router believes.
    pub fn demand_for(
        &mut self,
        id: u64,
        router: &RouterName,
        capacity: Capacity,
        is_due: bool,
    ) -> Option<Demand> {
        let (told, Capacity { has_consumers, free }) =
            (self.told.entry(router.clone()).or_default(), capacity);
        if !is_due
            && told.has_consumers == has_consumers
            && free <= 2 * told.free
            && told.free <= 2 * free
        {
            return None;
        }
        *told = Told { has_consumers, free };
        let received = self.received.get(router).into_iter().flatten();
        let received =
            received.map(|&Received { forwarder, count }| Forwarded { forwarder, count });
        Some(Demand { queue: id, has_consumers, free, received: received.collect() })
    }

    /// The pools that are to have a forwarder now.
    fn choose(
        &self,
        id: u64,
        demands: &BTreeMap<PoolKey, Demand>,
        context: &Context,
    ) -> Vec<PoolKey> {
        let is_serving = |router: &RouterName| match context.peers.get(router) {
            Some(peer) => peer.is_serving(),
            None => *router == context.me && !context.is_draining,
        };
        let serving = self.targets.keys().filter(|(router, _)| is_serving(router));
        let reading = serving.clone().filter(|key| demands.contains_key(key));
        let rank =
            |key: &&PoolKey| (demands.contains_key(key), rendezvous_rank(id, key.0.id().0 ^ key.1));
        match self.policy {
            Policy::Always if reading.clone().next().is_some() => reading.cloned().collect(),
            _ if context.is_draining => serving.max_by_key(rank).into_iter().cloned().collect(),
            Policy::WhenUnread if !self.queue.has_own_consumers() => {
                reading.max_by_key(rank).into_iter().cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Sends each other pool a parcel, as far as its demand goes. Returns `false` if a lane had no room.
    pub fn forward(
        &mut self,
        id: u64,
        demands: &BTreeMap<PoolKey, Demand>,
        waker: &Waker,
        context: &mut Context,
    ) -> bool {
        let (chosen, mut had_room) = (self.choose(id, demands, context), true);
        self.forwarders.retain(|key, _| chosen.contains(key));
        // All are attached before any takes a message, since a group's router depends on them all.
        for key in &chosen {
            self.forwarders.entry(key.clone()).or_insert_with(|| Forwarder {
                consumer: self.queue.attach_forwarder(key.0.id()),
                id: context.new_id(),
                sent: 0,
            });
        }
        self.forwarders.retain(|key @ (router, pool), forwarder| {
            let has_room = context.has_room_for_parcel(router);
            had_room &= has_room;
            forwarder.consumer.set_credit(match demands.get(key) {
                _ if !has_room => 0,
                Some(demand) if !context.is_draining => forwarder.credit(demand),
                _ => u64::MAX,
            });
            match context.poll_take(&forwarder.consumer, |_| true, waker) {
                Poll::Pending => {}
                Poll::Ready(Ok(taken)) => {
                    forwarder.sent += taken.count();
                    let (target, count) = (self.targets.get(key).cloned(), forwarder.sent);
                    let parcel = Parcel {
                        target,
                        pool: *pool,
                        forwarder: forwarder.id,
                        count,
                        ..Parcel::default()
                    };
                    context.send_parcel(router, taken, parcel);
                    waker.wake_by_ref();
                }
                // The next tick makes a new forwarder, if the queue is still there.
                Poll::Ready(Err(_)) => return false,
            }
            true
        });
        had_room
    }
}

impl Forwarder {
    /// The demand, less the messages that were on their way when it was told.
    fn credit(&self, demand: &Demand) -> u64 {
        let arrived = demand.received.iter().find(|received| received.forwarder == self.id);
        demand
            .free
            .saturating_sub(self.sent.saturating_sub(arrived.map_or(0, |arrived| arrived.count)))
    }
}
