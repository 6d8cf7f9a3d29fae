//! The durables that exist, and those that the file declares.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::broker::error::BrokerError;
use crate::broker::queue::QueueKind;
use crate::broker::subscriptions::index::SubscriptionIndex;
use crate::broker::subscriptions::subscription::{Subscription, SubscriptionSpec};
use crate::config::DeclaredDurable;
use crate::names::DurableName;
use crate::store::QueueId;

/// How errors refer to a durable.
pub fn describe(name: &DurableName) -> String {
    format!("durable {:?}", name.to_string())
}

/// All that the durables' lock guards.
#[derive(Default)]
pub struct State {
    by_queue: BTreeMap<QueueId, Arc<Subscription>>,
    by_queue_name: BTreeMap<String, QueueId>,
    /// The durables that the file declares, under the names that they have on this router.
    pub declared: BTreeMap<DurableName, DeclaredDurable>,
    /// The cluster's shared durables that were deleted here, until the other members are told.
    pub deleted_shares: Vec<DurableName>,
}

impl State {
    pub fn subscriptions(&self) -> impl Iterator<Item = Arc<Subscription>> {
        self.by_queue.values().cloned()
    }

    /// The durable whose queue has the name that `name` spells.
    pub fn get(&self, name: &DurableName) -> Option<Arc<Subscription>> {
        self.by_queue.get(self.by_queue_name.get(&name.to_string())?).cloned()
    }

    pub fn of_queue(&self, id: QueueId) -> Option<&Arc<Subscription>> {
        self.by_queue.get(&id)
    }

    /// The durables that have not moved, in the order of their queues' names, from after `last`.
    pub fn after(&self, last: Option<&DurableName>) -> impl Iterator<Item = &Arc<Subscription>> {
        let from = last.map_or(Bound::Unbounded, |name| Bound::Excluded(name.to_string()));
        let ids = self.by_queue_name.range((from, Bound::Unbounded));
        ids.filter_map(|(_, id)| self.by_queue.get(id))
    }

    /// Lets a new durable take the name of one that is moving away.
    pub fn free_name(&mut self, name: &DurableName) {
        self.by_queue_name.remove(&name.to_string());
    }

    /// Adds a durable's subscription, in place of any that its queue had.
    pub fn insert(&mut self, index: &SubscriptionIndex, subscription: Subscription) {
        let (id, new) = (subscription.queue.id(), index.insert(subscription));
        if !new.queue.has_moved() {
            self.by_queue_name.insert(new.queue.name(), id);
        }
        if let Some(old) = self.by_queue.insert(id, new.clone()) {
            index.remove_replaced(&old, &new);
        }
    }

    /// Removes a durable's subscription. The caller deletes the queue.
    pub fn remove(&mut self, index: &SubscriptionIndex, id: QueueId) -> Option<Arc<Subscription>> {
        let old = self.by_queue.remove(&id)?;
        debug_assert!(matches!(old.queue.kind(), QueueKind::Durable(_)));
        index.remove(&old);
        // The durable that replaces it has the name already.
        let name = old.queue.name();
        if self.by_queue_name.get(&name) == Some(&id) {
            self.by_queue_name.remove(&name);
        }
        Some(old)
    }

    /// Refuses to give a declared durable another `spec`, or with `None` to delete it.
    pub fn refuse_if_declared_otherwise(
        &self,
        name: &DurableName,
        spec: Option<&SubscriptionSpec>,
    ) -> Result<(), BrokerError> {
        let Some(declared) =
            self.declared.get(name).filter(|declared| spec != Some(&(*declared).into()))
        else {
            return Ok(());
        };
        let selector = declared
            .selector
            .as_ref()
            .map_or("no selector".into(), |selector| format!("selector {:?}", selector.text()));
        let (topic, no_local) = (declared.pattern.to_string(), declared.no_local);
        Err(BrokerError::Declared {
            what: format!(
                "the {} (topic {topic:?}, {selector}, nolocal {no_local})",
                describe(name)
            ),
            at: declared.location.clone(),
        })
    }
}
