//! All of this router's pools, and the demands that other routers have told it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;

use super::context::{Context, Task};
use super::messages::{Parcel, Target};
use super::pool::{Policy, Pool, PoolKey};
use crate::broker::queue::Queue;
use crate::broker::subscriptions::LocalShare;
use crate::config::Config;
use crate::names::{DEAD_LETTER_QUEUE, RouterName, stable_hash};
use crate::proto::link::{Demand, Demands, Share, routed};

/// The same on every member.
fn share_id(share: &Share) -> u64 {
    stable_hash(&Share { owner: Default::default(), time: 0, ..share.clone() }.encode_to_vec())
}

/// No queue's name has a `$`. `clustered` is empty for a queue that is not bound.
fn queue_id(clustered: &str, queue: &str) -> u64 {
    stable_hash(format!("{clustered}${queue}").as_bytes())
}

#[derive(Default)]
pub struct Pools {
    by_id: BTreeMap<u64, Pool>,
    /// The other pools that have consumers.
    demands: BTreeMap<PoolKey, Demand>,
    /// For each other pool, those of this router that may pass messages to it.
    sources: BTreeMap<PoolKey, Vec<u64>>,
    /// The pools that wait for room in a lane.
    blocked: BTreeSet<u64>,
    /// The demands that are still to be sent.
    unsent: BTreeMap<RouterName, BTreeMap<u64, Demand>>,
}

fn share_pools(shares: Vec<LocalShare>, context: &Context) -> impl Iterator<Item = (u64, Pool)> {
    shares.into_iter().map(|LocalShare { share, queue, .. }| {
        let (id, mut pool) = (share_id(&share), Pool::new(queue, Policy::Always));
        pool.audience = context.peers.members().map(|(name, _)| name.clone()).collect();
        pool.targets =
            pool.audience.iter().map(|name| ((name.clone(), id), Target::Share(()))).collect();
        (id, pool)
    })
}

fn bound_pools(config: &Config, context: &Context) -> Vec<(u64, Pool)> {
    let mut pools = Vec::new();
    for (name, clustered) in &config.queues.clustered {
        let own = (&context.me, Vec::from_iter(clustered.bindings.keys()));
        let others = context.peers.all().filter_map(|(router, peer)| {
            let queue = peer.state.queues.iter().find(|queue| queue.name == *name)?;
            Some((router, Vec::from_iter(&queue.bindings)))
        });
        let all = Vec::from_iter(others.chain([own]));
        for (bound, redispatches) in &clustered.bindings {
            let Ok((queue, _)) = context.pipeline.routes.named_queues.get(bound) else { continue };
            let policy = if *redispatches { Policy::WhenUnread } else { Policy::WhenDraining };
            let (id, mut pool) = (queue_id(name, bound), Pool::new(queue, policy));
            for (router, queues) in &all {
                let targets = queues.iter().map(|queue| {
                    (((*router).clone(), queue_id(name, queue)), Target::Named(queue.to_string()))
                });
                pool.targets.extend(targets);
                pool.audience.push((*router).clone());
            }
            pool.targets.remove(&(context.me.clone(), id));
            pools.push((id, pool));
        }
    }
    pools
}

/// While the router drains, a named queue passes its messages to a member's queue of the same name.
fn named_pools(context: &Context) -> impl Iterator<Item = (u64, Pool)> {
    let routes = &context.pipeline.routes;
    routes.named_queues.all().into_iter().map(|(queue, _)| {
        let name = queue.name();
        let has_queue = |member: &&RouterName| {
            let has_name =
                routes.remote.with_view(member, |view| view.names.get(&name) == Some(&None));
            name == DEAD_LETTER_QUEUE || has_name == Some(true)
        };
        let (id, mut pool) = (queue_id("", &name), Pool::new(queue, Policy::WhenDraining));
        let members = context.peers.serving_members().filter(has_queue);
        pool.targets =
            members.map(|member| ((member.clone(), id), Target::Named(name.clone()))).collect();
        (id, pool)
    })
}

impl Pools {
    /// Works the pools out again. `changed` are the routers that have become reachable or unreachable.
    pub fn refresh(&mut self, shares: Vec<LocalShare>, changed: &[RouterName], context: &Context) {
        let mut before = std::mem::take(&mut self.by_id);
        self.by_id.extend(share_pools(shares, context));
        self.by_id.extend(bound_pools(&context.pipeline.routes.config.get(), context));
        if context.is_draining {
            let bound = self
                .by_id
                .values()
                .filter(|pool| pool.targets.keys().any(|(router, _)| *router != context.me));
            let bound = BTreeSet::from_iter(bound.map(|pool| pool.queue.id()));
            self.by_id
                .extend(named_pools(context).filter(|(_, pool)| !bound.contains(&pool.queue.id())));
        }
        self.demands.retain(|(router, _), _| !changed.contains(router));
        self.sources.clear();
        for (id, pool) in &mut self.by_id {
            before.remove(id).into_iter().for_each(|earlier| pool.continue_from(earlier));
            changed.iter().for_each(|router| pool.reset(router));
            pool.targets
                .keys()
                .for_each(|key| self.sources.entry(key.clone()).or_default().push(*id));
            context.signals.raise(Task::Pool(*id));
        }
    }

    /// The queue of a shared subscription.
    pub fn queue(&self, id: u64) -> Option<Arc<Queue>> {
        self.by_id.get(&id).map(|pool| pool.queue.clone())
    }

    pub fn note_parcel(&mut self, from: &RouterName, parcel: &Parcel, context: &Context) {
        if let Some(pool) = self.by_id.get_mut(&parcel.pool) {
            pool.note_parcel(from, parcel);
            context.signals.raise(Task::Pool(parcel.pool));
        }
    }

    pub fn receive(&mut self, from: &RouterName, demands: Demands, context: &Context) {
        let all = (from.clone(), 0)..=(from.clone(), u64::MAX);
        let mut keys = Vec::new();
        if demands.is_complete {
            keys.extend(self.demands.extract_if(all, |_, _| true).map(|(key, _)| key));
        }
        let mut has_new_consumers = demands.is_complete;
        for demand in demands.demands {
            let key = (from.clone(), demand.queue);
            has_new_consumers |= match demand.has_consumers {
                true => self.demands.insert(key.clone(), demand).is_none(),
                false => self.demands.remove(&key).is_some(),
            };
            keys.push(key);
        }
        let sources = keys.iter().filter_map(|key| self.sources.get(key)).flatten();
        sources.for_each(|id| context.signals.raise(Task::Pool(*id)));
        if has_new_consumers && let Some(peer) = context.peers.get(from) {
            let served = peer.state.queues.iter().filter(|queue| {
                let mut keys =
                    queue.bindings.iter().map(|bound| (from.clone(), queue_id(&queue.name, bound)));
                keys.any(|key| self.demands.contains_key(&key))
            });
            context
                .pipeline
                .routes
                .remote
                .set_served(from, served.map(|queue| queue.name.clone()).collect());
        }
    }

    pub fn wake_blocked(&mut self, context: &Context) {
        std::mem::take(&mut self.blocked)
            .into_iter()
            .for_each(|id| context.signals.raise(Task::Pool(id)));
    }

    pub fn advance(&mut self, id: u64, context: &mut Context) {
        let (Some(pool), waker) = (self.by_id.get_mut(&id), context.waker(Task::Pool(id))) else {
            return;
        };
        if !pool.forward(id, &self.demands, &waker, context) {
            self.blocked.insert(id);
        }
        // Forwarding wakes a watcher too, so the queue is watched only now.
        pool.queue.watch(&waker);
        let capacity = pool.queue.capacity();
        for router in pool.audience.clone() {
            if let Some(demand) = pool.demand_for(id, &router, capacity, false) {
                self.unsent.entry(router).or_default().insert(id, demand);
            }
        }
    }

    /// Sends the demands that have changed.
    pub fn flush(&mut self, context: &mut Context) {
        for (router, demands) in std::mem::take(&mut self.unsent) {
            self.send(
                router,
                Demands { is_complete: false, demands: demands.into_values().collect() },
                context,
            );
        }
    }

    /// Sends every router all its demands, since a frame may have been lost.
    pub fn repeat(&mut self, context: &mut Context) {
        let mut all = BTreeMap::<RouterName, Vec<Demand>>::new();
        let sharing = context.peers.all().filter(|(_, peer)| !peer.state.queues.is_empty());
        all.extend(
            sharing.chain(context.peers.members()).map(|(name, _)| (name.clone(), Vec::new())),
        );
        for (id, pool) in &mut self.by_id {
            let capacity = pool.queue.capacity();
            for router in pool.audience.clone() {
                let demand = pool.demand_for(*id, &router, capacity, true);
                all.entry(router).or_default().extend(demand.filter(|demand| demand.has_consumers));
            }
            context.signals.raise(Task::Pool(*id));
        }
        self.unsent.clear();
        all.into_iter().for_each(|(router, demands)| {
            self.send(router, Demands { is_complete: true, demands }, context)
        });
    }

    fn send(&mut self, to: RouterName, demands: Demands, context: &mut Context) {
        match to == context.me {
            true => self.receive(&to, demands, context),
            false => context.frames.push((to, routed::Kind::Demands(demands))),
        }
    }
}
