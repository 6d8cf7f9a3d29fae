//! Bindings: subscriptions that an administrator has pointed into a named queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::index::SubscriptionIndex;
use super::subscription::{Binding, Subscription, SubscriptionSpec};
use crate::access::{Action, Refused, Rights, Target};
use crate::broker::error::BrokerError;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::{NamedQueues, Queues};
use crate::selector::Selector;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};
use crate::topic::Pattern;

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    queue: String,
    #[prost(string, tag = "3")]
    pattern: String,
    #[prost(string, tag = "4")]
    selector: String,
    #[prost(string, optional, tag = "5")]
    user: Option<String>,
}

fn key(name: &str) -> Key {
    Key::new(Space::Binding).text(name)
}

type ByName = BTreeMap<Arc<str>, Arc<Subscription>>;

/// All the bindings of a router. They are stored.
pub struct Bindings {
    index: Arc<SubscriptionIndex>,
    store: Arc<Store>,
    named_queues: Arc<NamedQueues>,
    by_name: Mutex<ByName, { rank::BINDINGS }>,
}

impl Bindings {
    pub(super) fn new(
        index: Arc<SubscriptionIndex>,
        queues: Arc<Queues>,
        named_queues: Arc<NamedQueues>,
    ) -> Self {
        let store = queues.context().store.clone();
        Self { index, store, named_queues, by_name: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ByName, { rank::BINDINGS }> {
        self.by_name.lock()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Subscription>> {
        self.lock().get(name).cloned()
    }

    /// Creates a binding, in place of any that has its name.
    pub fn bind(
        &self,
        binding: Binding,
        queue: &str,
        spec: SubscriptionSpec,
    ) -> Result<Ticket, BrokerError> {
        if let Some(who) = binding.identity() {
            let (rules, pattern) = (self.index.authorizer.rules(), Target::Pattern(&spec.pattern));
            let may_read = rules.allows(&who, Action::Receive { durable: true }, pattern);
            if !may_read || !rules.grants_on_queue(&who, Rights::PUT, queue) {
                return Err(Refused::NotAuthorized.into());
            }
        }
        let record = Record {
            name: binding.name.to_string(),
            queue: queue.into(),
            pattern: spec.pattern.encode(),
            selector: spec.selector.as_ref().map_or("", Selector::text).into(),
            user: binding.user.as_deref().map(Into::into),
        };
        let mut by_name = self.lock();
        self.insert(&mut by_name, binding, queue, spec)?;
        let put = Mutation::put(key(&record.name), &record);
        Ok(self.store.journal().submit([put], Urgency::Immediate))
    }

    fn insert(
        &self,
        by_name: &mut ByName,
        binding: Binding,
        queue: &str,
        spec: SubscriptionSpec,
    ) -> Result<(), BrokerError> {
        let (name, (queue, _)) = (binding.name.clone(), self.named_queues.get(queue)?);
        let new = self.index.insert(Subscription::new(spec, queue).with_binding(binding));
        if let Some(old) = by_name.insert(name, new.clone()) {
            self.index.remove_replaced(&old, &new);
        }
        Ok(())
    }

    /// Deletes a binding, and leaves its queue's messages. `None` if no binding has that name.
    pub fn unbind(&self, name: &str) -> Option<Ticket> {
        let mut by_name = self.lock();
        self.index.remove(&*by_name.remove(name)?);
        Some(self.store.journal().submit([Mutation::Delete(key(name))], Urgency::Immediate))
    }

    /// Runs `delete`, unless a binding feeds the named queue. No binding can be made
    /// meanwhile.
    pub(in crate::broker) fn unless_bound(
        &self,
        name: &str,
        delete: impl FnOnce() -> Ticket,
    ) -> Result<Ticket, BrokerError> {
        let (by_name, (queue, _)) = (self.lock(), self.named_queues.get(name)?);
        match by_name.iter().find(|(_, subscription)| subscription.queue.id() == queue.id()) {
            Some((binding, _)) => Err(BrokerError::InUse(format!(
                "the subscription {binding:?} feeds the {}; delete that first",
                NamedQueues::describe(name)
            ))),
            None => Ok(delete()),
        }
    }

    pub(in crate::broker) fn recover(&self) -> Result<(), StoreError> {
        let damaged = || StoreError::Damaged("a subscription into a queue cannot be read".into());
        let keys = Key::new(Space::Binding).prefix_range();
        for (_, record) in self.store.records::<Record>(keys, usize::MAX)? {
            let spec = SubscriptionSpec {
                pattern: Pattern::decode(&record.pattern).ok_or_else(damaged)?,
                selector: Selector::parse(&record.selector).map_err(|_| damaged())?,
                no_local: false,
            };
            let binding = Binding { name: record.name.into(), user: record.user.map(Into::into) };
            self.insert(&mut self.lock(), binding, &record.queue, spec).map_err(|_| damaged())?;
        }
        Ok(())
    }
}
