//! Non-durables: subscriptions that end, with their messages, when their last consumer leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::index::SubscriptionIndex;
use super::ownership::check_ownership;
use super::share::{LocalShare, RemoteShare};
use super::subscription::{Subscription, SubscriptionSpec};
use super::usage::{Sharing, Usage};
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::access::{DeliveryCheck, RequiredRight};
use crate::broker::error::BrokerError;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::{Closed, Consumer, Queue, QueueKind, Queues, ReadMode};
use crate::names::DurableName;
use crate::proto::link::share::Kind;
use crate::store::QueueId;

const SUBSCRIBE: Action = Action::Subscribe { durable: false };

#[derive(Default)]
pub struct State {
    by_queue: BTreeMap<QueueId, Arc<Subscription>>,
    /// The non-durables that several consumers can join, by the name that they give.
    shared: BTreeMap<DurableName, QueueId>,
    /// Those of them that have consumers on other members of the cluster.
    used_elsewhere: BTreeSet<QueueId>,
}

impl State {
    pub fn subscriptions(&self) -> impl Iterator<Item = Arc<Subscription>> {
        self.by_queue.values().cloned()
    }

    pub fn of_queue(&self, id: QueueId) -> Option<&Arc<Subscription>> {
        self.by_queue.get(&id)
    }
}

/// All the non-durables of a router. Each [`Consumer`] that it returns must end in [`Self::leave`].
pub struct NonDurables {
    index: Arc<SubscriptionIndex>,
    queues: Arc<Queues>,
    state: Mutex<State, { rank::NON_DURABLES }>,
}

impl NonDurables {
    pub(super) fn new(index: Arc<SubscriptionIndex>, queues: Arc<Queues>) -> Self {
        Self { index, queues, state: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State, { rank::NON_DURABLES }> {
        self.state.lock()
    }

    /// Decides whether `who` may subscribe, and returns the check for its deliveries.
    pub fn authorize(
        &self,
        who: Arc<Identity>,
        spec: &SubscriptionSpec,
    ) -> Result<Arc<DeliveryCheck>, Refused> {
        self.index.authorizer.authorize(&who, SUBSCRIBE, Target::Pattern(&spec.pattern))?;
        Ok(DeliveryCheck::new(who, RequiredRight::Subscription(SUBSCRIBE, spec.pattern.clone())))
    }

    /// Starts a non-durable for one consumer.
    pub fn start(&self, spec: SubscriptionSpec, check: Arc<DeliveryCheck>) -> Consumer {
        self.insert(&mut self.lock(), spec, check, Sharing::Exclusive)
    }

    /// Joins the non-durable that has this name, or starts it. Each message goes to one consumer.
    pub fn join(
        &self,
        name: &DurableName,
        spec: SubscriptionSpec,
        check: Arc<DeliveryCheck>,
    ) -> Result<Consumer, BrokerError> {
        let mut state = self.lock();
        let consumer = match state.shared.get(name).and_then(|id| state.by_queue.get(id)) {
            None => self.insert(&mut state, spec, check, Sharing::Shared),
            Some(existing) => {
                let (authorizer, patterns) = (&self.index.authorizer, [&spec.pattern].into_iter());
                check_ownership(authorizer, &existing.queue, &check.identity, SUBSCRIBE, patterns)?;
                if existing.spec != spec {
                    return Err(BrokerError::has_other_consumers(name));
                }
                self.index.note_change_of(existing);
                existing.queue.join(None, ReadMode::Consume)?.with_check(check)
            }
        };
        state.shared.insert(name.clone(), consumer.queue().id());
        Ok(consumer)
    }

    fn insert(
        &self,
        state: &mut State,
        spec: SubscriptionSpec,
        check: Arc<DeliveryCheck>,
        sharing: Sharing,
    ) -> Consumer {
        let queue = self.create_queue(check.identity.clone());
        let consumer = queue.attach().with_check(check);
        let usage = Usage { sharing: Some(sharing), ..Usage::default() };
        let subscription = Subscription::new(spec, queue.clone()).with_usage(usage);
        state.by_queue.insert(queue.id(), self.index.insert(subscription));
        consumer
    }

    fn create_queue(&self, owner: Arc<Identity>) -> Arc<Queue> {
        self.queues.create(QueueKind::NonDurable(owner.client.clone()), Some(owner))
    }

    pub(super) fn shares(&self) -> Vec<LocalShare> {
        let state = self.lock();
        let shares = state.shared.iter().filter_map(|(name, id)| {
            let (subscription, name) =
                (state.by_queue.get(id)?, (name.client().as_str(), name.name()));
            let is_replica = !subscription.queue.has_own_consumers();
            LocalShare::new(Kind::NonDurable, name, subscription, is_replica)
        });
        shares.collect()
    }

    /// Keeps these shares of other members, and ends any other that has no consumer here.
    pub(super) fn replicate(&self, shares: Vec<RemoteShare>) {
        let state = &mut *self.lock();
        let mut used = BTreeSet::new();
        for share in shares {
            let existing = state.shared.get(&share.name).and_then(|id| state.by_queue.get(id));
            match existing.map(|old| (old.queue.clone(), old.spec == share.spec)) {
                Some((queue, true)) => _ = used.insert(queue.id()),
                Some((queue, false)) if queue.has_own_consumers() || used.contains(&queue.id()) => {
                }
                _ => {
                    let (queue, usage) = (self.create_queue(share.owner.clone()), share.usage());
                    let replica = Subscription::new(share.spec, queue.clone()).with_usage(usage);
                    state.by_queue.insert(queue.id(), self.index.insert(replica));
                    state.shared.insert(share.name, queue.id());
                    used.insert(queue.id());
                }
            }
        }
        let before = std::mem::replace(&mut state.used_elsewhere, used);
        for id in Vec::from_iter(before.difference(&state.used_elsewhere).copied()) {
            if state.by_queue.get(&id).is_none_or(|old| !old.queue.has_own_consumers()) {
                state.shared.retain(|_, other| *other != id);
                self.remove(state, id, Closed::Deleted);
            }
        }
    }

    /// Detaches a consumer, and ends the non-durable if that was its last. `shared_as` is the name
    /// under which the consumer joined.
    pub fn leave(&self, consumer: &Consumer, shared_as: Option<&DurableName>) {
        let (mut state, id) = (self.lock(), consumer.queue().id());
        consumer.leave();
        if consumer.queue().has_own_consumers() {
            return;
        } else if state.used_elsewhere.contains(&id) {
            return self.index.events.note_cluster_state();
        }
        // After an eviction, a newer non-durable may have the name.
        if let Some(name) = shared_as.filter(|name| state.shared.get(name) == Some(&id)) {
            state.shared.remove(name);
        }
        self.remove(&mut state, id, Closed::Deleted);
    }

    pub(super) fn evict(&self, queue: QueueId, reason: Closed) {
        self.remove(&mut self.lock(), queue, reason);
    }

    fn remove(&self, state: &mut State, queue: QueueId, reason: Closed) {
        if let Some(subscription) = state.by_queue.remove(&queue) {
            self.index.remove(&subscription);
            self.queues.delete(&subscription.queue, reason);
        }
    }
}
