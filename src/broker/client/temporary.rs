//! Temporary queues and topics, which clients make to receive replies.

use std::sync::Arc;

use super::subscriber::Subscriber;
use crate::access::Identity;
use crate::broker::access::{DeliveryCheck, RequiredRight};
use crate::broker::error::BrokerError;
use crate::broker::queue::{NamedQueues, Queue, QueueKind, Queues, ReadMode};
use crate::broker::subscriptions::{SubscriptionSpec, Subscriptions};
use crate::names::DurableName;
use crate::selector::Selector;
use crate::topic::QueueAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemporaryKind {
    Queue,
    Topic,
}

/// Anybody may send to a temporary, and only its holder reads it. Dropping it deletes it.
pub struct Temporary {
    pub name: Arc<str>,
    owner: Arc<Identity>,
    /// `None` for a topic.
    queue: Option<Arc<Queue>>,
    queues: Arc<Queues>,
    named_queues: Arc<NamedQueues>,
    subscriptions: Arc<Subscriptions>,
}

impl Temporary {
    pub(super) fn new(
        kind: TemporaryKind,
        name: Arc<str>,
        owner: Arc<Identity>,
        queues: Arc<Queues>,
        named_queues: Arc<NamedQueues>,
        subscriptions: Arc<Subscriptions>,
    ) -> Self {
        let queue = (kind == TemporaryKind::Queue).then(|| {
            let kind = QueueKind::Temporary { name: name.clone(), client: owner.client.clone() };
            queues.create(kind, Some(owner.clone()))
        });
        named_queues.add_temporary(name.clone(), queue.clone());
        Self { name, owner, queue, queues, named_queues, subscriptions }
    }

    pub fn is_topic(&self) -> bool {
        self.queue.is_none()
    }

    /// Whether a temporary queue is being read.
    pub fn has_consumers(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.has_consumers())
    }

    /// Reads a temporary queue. On a topic it starts a subscription, and `mode` has no effect.
    pub fn consume(&self, selector: Option<Selector>, mode: ReadMode) -> Subscriber {
        let Some(queue) = &self.queue else {
            return self.start(SubscriptionSpec { selector, ..self.spec() });
        };
        let consumer = queue.attach_with(selector, mode).with_check(self.check());
        Subscriber::of_queue(consumer, &self.queues.context().store)
    }

    /// Subscribes to a temporary topic. Consumers that give the same name share one subscription.
    pub fn subscribe(
        &self,
        selector: Option<Selector>,
        no_local: bool,
        shared_as: Option<DurableName>,
    ) -> Result<Subscriber, BrokerError> {
        let spec = SubscriptionSpec { selector, no_local, ..self.spec() };
        let Some(name) = shared_as else { return Ok(self.start(spec)) };
        let consumer = self.subscriptions.non_durables.join(&name, spec, self.check())?;
        Ok(Subscriber::of_non_durable(consumer, &self.subscriptions, Some(name)))
    }

    fn start(&self, spec: SubscriptionSpec) -> Subscriber {
        let consumer = self.subscriptions.non_durables.start(spec, self.check());
        Subscriber::of_non_durable(consumer, &self.subscriptions, None)
    }

    fn spec(&self) -> SubscriptionSpec {
        let pattern = QueueAddress { name: &self.name, router: None }.pattern();
        SubscriptionSpec { pattern, selector: None, no_local: false }
    }

    fn check(&self) -> Arc<DeliveryCheck> {
        DeliveryCheck::new(self.owner.clone(), RequiredRight::Temporary)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let tree = &self.subscriptions.index.tree;
        self.named_queues.remove(&self.name, || tree.invalidate_matching(&self.spec().pattern));
    }
}
