//! Durables: stored subscriptions that keep their messages while no consumer is connected.
//!
//! This file has what administrators and the configuration do with them, `opening.rs` has what
//! clients do, and `cluster.rs` what a cluster does.

mod cluster;
mod lookup;
mod opening;
mod record;
mod sharing;
mod state;

use std::sync::Arc;

pub use lookup::KnownRouters;

use super::index::SubscriptionIndex;
use super::subscription::{Subscription, SubscriptionSpec};
use super::usage::{Sharing, Usage};
use crate::access::Identity;
use crate::broker::error::{BrokerError, IfExists};
use crate::broker::lineage::Coverage;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::{Closed, DurableRecord, Queue, QueueKind, Queues};
use crate::config::Config;
use crate::names::DurableName;
use crate::store::{QueueId, StoreError, Ticket, Urgency};
use state::{State, describe};

/// All the durables of a router.
pub struct Durables {
    index: Arc<SubscriptionIndex>,
    queues: Arc<Queues>,
    routers: Arc<dyn KnownRouters>,
    state: Mutex<State, { rank::DURABLES }>,
}

impl Durables {
    pub(super) fn new(
        index: Arc<SubscriptionIndex>,
        queues: Arc<Queues>,
        routers: Arc<dyn KnownRouters>,
    ) -> Self {
        Self { index, queues, routers, state: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State, { rank::DURABLES }> {
        self.state.lock()
    }

    pub fn get(&self, name: &DurableName) -> Option<Arc<Subscription>> {
        self.lock().find_for_administrator(name, &*self.routers).1
    }

    /// Creates a durable for an administrator, or changes one and keeps its messages.
    pub fn create(
        &self,
        asked: DurableName,
        spec: SubscriptionSpec,
        if_exists: IfExists,
    ) -> Result<Ticket, BrokerError> {
        let mut state = self.lock();
        let (name, existing) = state.find_for_administrator(&asked, &*self.routers);
        state.refuse_if_declared_otherwise(&name, Some(&spec))?;
        if if_exists == IfExists::Fail && existing.is_some() {
            return Err(BrokerError::Exists(format!("the {}", describe(&name))));
        }
        self.define(&mut state, name, &asked, spec);
        Ok(self.queues.context().store.journal().submit([], Urgency::Immediate))
    }

    /// Deletes a durable with its messages for an administrator, and disconnects its consumers.
    pub fn delete(&self, asked: &DurableName) -> Result<Ticket, BrokerError> {
        let mut state = self.lock();
        let (name, durable) = state.find_for_administrator(asked, &*self.routers);
        let durable = durable.ok_or_else(|| BrokerError::NotFound(describe(&name)))?;
        state.refuse_if_declared_otherwise(&name, None)?;
        Ok(self.remove_everywhere(&mut state, name, &durable))
    }

    /// Fails as [`Self::delete`] would for a durable that the file declares, and changes nothing.
    pub fn check_delete(&self, name: &DurableName) -> Result<(), BrokerError> {
        self.lock().refuse_if_declared_otherwise(name, None)
    }

    pub(super) fn evict(&self, queue: QueueId, reason: Closed) {
        self.remove(&mut self.lock(), queue, reason);
    }

    pub(in crate::broker) fn recover(
        &self,
        queue: Arc<Queue>,
        record: DurableRecord,
    ) -> Result<(), StoreError> {
        let durable = record::decode(record, queue)
            .ok_or_else(|| StoreError::Damaged("a queue's definition cannot be read".into()))?;
        self.lock().insert(&self.index, durable);
        Ok(())
    }

    /// Creates the durables that the file declares. A durable keeps its messages when the file
    /// changes it, and stays when the file no longer declares it.
    pub(in crate::broker) fn declare(&self, config: &Config) {
        let mut state = self.lock();
        state.declared.clear();
        for (asked, declared) in &config.topics.durables {
            match state.find_for_client(asked, &*self.routers) {
                Ok((name, _)) => {
                    state.declared.insert(name.clone(), declared.clone());
                    self.define(&mut state, name, asked, declared.into());
                }
                Err(error) => {
                    tracing::error!("{}: the durable is not created: {error}", declared.location)
                }
            }
        }
    }

    /// Creates or changes the durable `name`, which an administrator or the file has called `asked`.
    fn define(
        &self,
        state: &mut State,
        name: DurableName,
        asked: &DurableName,
        spec: SubscriptionSpec,
    ) {
        let existing = state.get(&name);
        let mut usage = existing.as_ref().map(|old| old.usage.clone()).unwrap_or_default();
        if name.name() == asked.name() {
            usage.note_client(&name, asked.client());
        }
        match existing {
            None => {
                let owner = name.client().clone().into();
                self.add(state, name, owner, spec, usage);
            }
            Some(old) if (&old.spec, &old.usage) != (&spec, &usage) => {
                self.redefine(state, &old, spec, usage)
            }
            Some(_) => {}
        }
    }

    fn add(
        &self,
        state: &mut State,
        name: DurableName,
        owner: Arc<Identity>,
        spec: SubscriptionSpec,
        mut usage: Usage,
    ) -> Arc<Queue> {
        let queue = self.queues.create_undefined(QueueKind::Durable(name), Some(owner));
        self.index.clocks.advance(|clock| {
            let (me, is_gated) = (self.index.clocks.me, usage.opening().is_gated);
            let clock = clock.filter(|_| usage.sharing != Some(Sharing::Shared));
            usage.coverage = clock.map(|clock| Coverage::starting(me, clock, is_gated).into());
            self.insert(state, Subscription::new(spec, queue.clone()).with_usage(usage));
        });
        queue
    }

    /// Stores a durable, and makes it take effect in place of any subscription that its queue had.
    fn insert(&self, state: &mut State, durable: Subscription) {
        self.store_definition(&durable);
        state.insert(&self.index, durable);
    }

    /// Stores a durable's owner, `spec` and `usage` anew. The durable keeps its messages.
    fn redefine(
        &self,
        state: &mut State,
        old: &Subscription,
        spec: SubscriptionSpec,
        usage: Usage,
    ) {
        let new = Subscription::new(spec, old.queue.clone()).with_usage(usage);
        self.store_definition(&new);
        if (&old.spec, &old.usage) != (&new.spec, &new.usage) {
            state.insert(&self.index, new);
        }
    }

    fn store_definition(&self, durable: &Subscription) {
        let QueueKind::Durable(name) = durable.queue.kind() else {
            unreachable!("a durable's queue is of the kind `Durable`")
        };
        self.queues.define_durable(&durable.queue, record::encode(name, durable));
    }

    /// Deletes a durable. If the cluster shares it, the other members are to be told.
    fn remove_everywhere(
        &self,
        state: &mut State,
        name: DurableName,
        durable: &Subscription,
    ) -> Ticket {
        state.deleted_shares.extend(durable.is_cluster_share.then_some(name));
        self.remove(state, durable.queue.id(), Closed::Deleted)
    }

    fn remove(&self, state: &mut State, queue: QueueId, reason: Closed) -> Ticket {
        let removed = state.remove(&self.index, queue);
        removed.map(|durable| self.queues.delete(&durable.queue, reason)).unwrap_or_default()
    }
}
