//! Non-durables: subscriptions that end, with their messages, when their last consumer leaves.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::index::SubscriptionIndex;
use super::ownership::check_ownership;
use super::subscription::{Subscription, SubscriptionSpec};
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::access::{DeliveryCheck, RequiredRight};
use crate::broker::error::BrokerError;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::{Closed, Consumer, QueueKind, Queues, ReadMode};
use crate::names::DurableName;
use crate::store::QueueId;

const SUBSCRIBE: Action = Action::Subscribe { durable: false };

#[derive(Default)]
pub struct State {
    by_queue: BTreeMap<QueueId, Arc<Subscription>>,
    /// The non-durables that several consumers can join, by the name that they give.
    shared: BTreeMap<DurableName, QueueId>,
}

impl State {
    pub fn subscriptions(&self) -> impl Iterator<Item = Arc<Subscription>> {
        self.by_queue.values().cloned()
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
        self.insert(&mut self.lock(), spec, check)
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
            None => self.insert(&mut state, spec, check),
            Some(existing) => {
                let (authorizer, patterns) = (&self.index.authorizer, [&spec.pattern].into_iter());
                check_ownership(authorizer, &existing.queue, &check.identity, SUBSCRIBE, patterns)?;
                if existing.spec != spec {
                    return Err(BrokerError::has_other_consumers(name));
                }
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
    ) -> Consumer {
        let who = check.identity.clone();
        let queue = self.queues.create(QueueKind::NonDurable(who.client.clone()), Some(who));
        let consumer = queue.attach().with_check(check);
        state.by_queue.insert(queue.id(), self.index.insert(Subscription::new(spec, queue)));
        consumer
    }

    /// Detaches a consumer, and ends the non-durable if that was its last. `shared_as` is the name
    /// under which the consumer joined.
    pub fn leave(&self, consumer: &Consumer, shared_as: Option<&DurableName>) {
        let (mut state, id) = (self.lock(), consumer.queue().id());
        consumer.leave();
        if consumer.queue().has_consumers() {
            return;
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
