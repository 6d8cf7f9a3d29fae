//! Durable and non-durable subscriptions. A subscription is in the tree, and counted as interest,
//! exactly while it is registered here.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use super::queue::{Closed, Consumer, DEAD_LETTER_QUEUE, Queue, QueueKind};
use super::session::Terms;
use super::tree::{Owner, Target};
use super::{Broker, BrokerError};
use crate::config::{Config, DeclaredDurable};
use crate::message::Message;
use crate::names::{ClientId, DurableName};
use crate::selector::Selector;
use crate::store::{Pace, QueueId, Ticket};
use crate::topic::Pattern;

#[derive(Clone, Debug, PartialEq)]
pub struct SubscriptionSpec {
    pub pattern: Pattern,
    pub selector: Option<Selector>,
    pub no_local: bool,
}

impl From<&DeclaredDurable> for SubscriptionSpec {
    fn from(declared: &DeclaredDurable) -> Self {
        Self {
            pattern: declared.pattern.clone(),
            selector: declared.selector.clone(),
            no_local: declared.no_local,
        }
    }
}

pub struct Subscription {
    pub spec: SubscriptionSpec,
    pub queue: Arc<Queue>,
    /// For a session's or a group's subscription.
    pub(super) terms: Option<Terms>,
}

impl Subscription {
    pub(super) fn leaves_out(&self, publisher: &ClientId) -> bool {
        self.spec.no_local
            && !publisher.is_anonymous()
            && self.queue.kind().client() == Some(publisher)
    }

    pub(super) fn selects(&self, message: &Message<'_>) -> bool {
        self.spec.selector.as_ref().is_none_or(|selector| selector.selects(message))
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_queue: BTreeMap<QueueId, Arc<Subscription>>,
    durables: BTreeMap<DurableName, QueueId>,
    dead_letters: Option<Arc<Queue>>,
}

impl Subscriptions {
    fn durable(&self, name: &DurableName) -> Option<Arc<Subscription>> {
        self.by_queue.get(self.durables.get(name)?).cloned()
    }
}

/// A client's consumer. Dropping it ends a non-durable subscription.
pub struct Subscriber {
    broker: Arc<Broker>,
    consumer: Consumer,
    /// The client may be told that it is subscribed once this is good.
    pub ticket: Ticket,
}

impl Deref for Subscriber {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if !self.queue().is_stored() {
            self.broker.remove(
                &mut self.broker.subscriptions.lock(),
                self.queue().id(),
                Closed::Deleted,
            );
        }
    }
}

fn describe(name: &DurableName) -> String {
    format!("durable {:?}", name.to_string())
}

impl Broker {
    pub fn subscribe(self: &Arc<Self>, client: ClientId, spec: SubscriptionSpec) -> Subscriber {
        let queue = self.create_queue(QueueKind::NonDurable(client), None);
        let consumer = queue.attach();
        self.file(&mut self.subscriptions.lock(), queue, spec);
        Subscriber { broker: self.clone(), consumer, ticket: Ticket::default() }
    }

    /// Resumes a durable, taking it over from any other consumer. If there is none, or one with
    /// another specification, it starts an empty one.
    pub fn subscribe_durable(
        self: &Arc<Self>,
        name: DurableName,
        spec: SubscriptionSpec,
    ) -> Result<Subscriber, BrokerError> {
        let mut subscriptions = self.subscriptions.lock();
        let existing = subscriptions.durable(&name);
        let queue = match &existing {
            Some(existing) if existing.spec == spec => existing.queue.clone(),
            _ => {
                self.refuse_if_declared_otherwise(&name, Some(&spec))?;
                // The old one leaves the journal first: a crash must not find two of one name.
                existing.inspect(|old| _ = self.delete_queue(&old.queue, Closed::TakenOver));
                let replaced = subscriptions.durables.get(&name).copied();
                let queue = self.add_durable(&mut subscriptions, name, spec);
                replaced.inspect(|old| self.unfile(&mut subscriptions, *old));
                queue
            }
        };
        Ok(self.subscriber(queue.take_over()))
    }

    /// Reads a queue that no subscription of the client's feeds.
    pub fn consume_queue(self: &Arc<Self>, name: &str) -> Result<Subscriber, BrokerError> {
        match name {
            DEAD_LETTER_QUEUE => Ok(self.subscriber(self.dead_letters().take_over())),
            _ => Err(BrokerError::NotFound(format!("queue {name:?}"))),
        }
    }

    fn subscriber(self: &Arc<Self>, consumer: Consumer) -> Subscriber {
        Subscriber {
            broker: self.clone(),
            consumer,
            ticket: self.store().journal().submit([], Pace::Prompt),
        }
    }

    pub fn create_durable(
        &self,
        name: DurableName,
        spec: SubscriptionSpec,
    ) -> Result<Ticket, BrokerError> {
        let mut subscriptions = self.subscriptions.lock();
        self.refuse_if_declared_otherwise(&name, Some(&spec))?;
        if subscriptions.durables.contains_key(&name) {
            return Err(BrokerError::Exists(format!("the {}", describe(&name))));
        }
        self.add_durable(&mut subscriptions, name, spec);
        Ok(self.store().journal().submit([], Pace::Prompt))
    }

    /// Deletes a durable with its messages, and disconnects its consumer.
    pub fn delete_durable(&self, name: &DurableName) -> Result<Ticket, BrokerError> {
        let mut subscriptions = self.subscriptions.lock();
        self.refuse_if_declared_otherwise(name, None)?;
        let id = *subscriptions
            .durables
            .get(name)
            .ok_or_else(|| BrokerError::NotFound(describe(name)))?;
        Ok(self.remove(&mut subscriptions, id, Closed::Deleted))
    }

    pub fn subscriptions(&self) -> Vec<Arc<Subscription>> {
        let mut all: Vec<_> = self.subscriptions.lock().by_queue.values().cloned().collect();
        all.extend(self.sessions.lock().subscriptions());
        all
    }

    /// Refuses to give a durable that the file declares another specification, or with `None` to
    /// delete it.
    pub fn refuse_if_declared_otherwise(
        &self,
        name: &DurableName,
        spec: Option<&SubscriptionSpec>,
    ) -> Result<(), BrokerError> {
        let config = self.config();
        let Some(declared) =
            config.topics.durables.get(name).filter(|declared| spec != Some(&(*declared).into()))
        else {
            return Ok(());
        };
        let selector = declared
            .selector
            .as_ref()
            .map_or("no selector".into(), |selector| format!("selector {:?}", selector.text()));
        let terms = format!(
            "topic {:?}, {selector}, nolocal {}",
            declared.pattern.to_string(),
            declared.no_local
        );
        Err(BrokerError::Declared {
            what: format!("the {} ({terms})", describe(name)),
            at: declared.location.clone(),
        })
    }

    /// Creates the durables that a file declares. One that it now declares otherwise keeps its
    /// messages, and one that it no longer declares stays.
    pub(super) fn declare_durables(&self, config: &Config) {
        let mut subscriptions = self.subscriptions.lock();
        for (name, declared) in &config.topics.durables {
            let spec = SubscriptionSpec::from(declared);
            match subscriptions.durable(name) {
                None => _ = self.add_durable(&mut subscriptions, name.clone(), spec),
                Some(existing) if existing.spec != spec => {
                    self.define_queue(&existing.queue, Some(&spec));
                    self.file(&mut subscriptions, existing.queue.clone(), spec);
                }
                Some(_) => {}
            }
        }
    }

    pub(super) fn recover_subscription(&self, queue: Arc<Queue>, spec: Option<SubscriptionSpec>) {
        let mut subscriptions = self.subscriptions.lock();
        match spec {
            Some(spec) => self.file(&mut subscriptions, queue, spec),
            None => subscriptions.dead_letters = Some(queue),
        }
    }

    pub(super) fn dead_letters(&self) -> Arc<Queue> {
        let mut subscriptions = self.subscriptions.lock();
        subscriptions
            .dead_letters
            .get_or_insert_with(|| self.create_queue(QueueKind::DeadLetters, None))
            .clone()
    }

    /// Ends a subscription that met a slow-subscriber condition.
    pub(super) fn evict(&self, queue: &Queue, limit: u64) {
        if queue.is_deleted() {
            return;
        }
        tracing::warn!(queue = ?queue.name(), limit, "slow subscriber disconnected, and its queue deleted");
        match queue.kind() {
            QueueKind::Session { client, .. } => {
                _ = self.delete_session(client, Closed::Slow(limit))
            }
            _ => _ = self.remove(&mut self.subscriptions.lock(), queue.id(), Closed::Slow(limit)),
        }
    }

    /// Puts a subscription into the tree, in place of any that its queue has with its pattern.
    pub(super) fn connect(&self, subscription: &Arc<Subscription>) {
        let Subscription { spec, queue, .. } = &**subscription;
        self.tree.insert(
            &spec.pattern,
            Owner::Queue(queue.id()),
            Target::Local(subscription.clone()),
        );
        self.news.lock().add_interest(&spec.pattern, queue.is_stored());
    }

    /// Undoes `connect`. `replaced` says that another has taken its place in the tree.
    pub(super) fn disconnect(
        &self,
        Subscription { spec, queue, .. }: &Subscription,
        replaced: bool,
    ) {
        if !replaced {
            self.tree.remove(&spec.pattern, Owner::Queue(queue.id()));
        }
        self.news.lock().remove_interest(&spec.pattern, queue.is_stored());
    }

    fn add_durable(
        &self,
        subscriptions: &mut Subscriptions,
        name: DurableName,
        spec: SubscriptionSpec,
    ) -> Arc<Queue> {
        let queue = self.create_queue(QueueKind::Durable(name), Some(&spec));
        self.file(subscriptions, queue.clone(), spec);
        queue
    }

    /// Feeds a queue from `spec`, in place of what fed it before and with no gap between the two.
    fn file(&self, subscriptions: &mut Subscriptions, queue: Arc<Queue>, spec: SubscriptionSpec) {
        let id = queue.id();
        if let QueueKind::Durable(name) = queue.kind() {
            subscriptions.durables.insert(name.clone(), id);
        }
        let new = Arc::new(Subscription { spec, queue, terms: None });
        self.connect(&new);
        if let Some(old) = subscriptions.by_queue.insert(id, new.clone()) {
            self.disconnect(&old, old.spec.pattern == new.spec.pattern);
        }
    }

    fn unfile(&self, subscriptions: &mut Subscriptions, id: QueueId) {
        let Some(old) = subscriptions.by_queue.remove(&id) else { return };
        self.disconnect(&old, false);
        if let QueueKind::Durable(name) = old.queue.kind()
            && subscriptions.durables.get(name) == Some(&id)
        {
            subscriptions.durables.remove(name);
        }
    }

    fn remove(&self, subscriptions: &mut Subscriptions, id: QueueId, reason: Closed) -> Ticket {
        let Some(queue) = subscriptions.by_queue.get(&id).map(|old| old.queue.clone()) else {
            return Ticket::default();
        };
        self.unfile(subscriptions, id);
        self.delete_queue(&queue, reason)
    }
}
