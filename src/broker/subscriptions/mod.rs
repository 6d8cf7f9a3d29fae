//! Subscriptions: what makes the messages on a topic go to a queue.
//!
//! There are four kinds, each with a part that owns them. All four put their subscriptions into
//! the [`TopicTree`] through the `SubscriptionIndex`, and the publish path reads only the tree.
//!
//! | Part | Its subscriptions | Their queue |
//! |---|---|---|
//! | `NonDurables` | End with their last consumer | One each, in memory |
//! | [`Durables`] | Are named by a client, and stored | One each, stored |
//! | [`Sessions`] | Are the filters of an MQTT session | One for each session or shared group |
//! | [`Bindings`] | Are made by an administrator | A named queue |
//!
//! `cluster.rs` is how a cluster moves sessions and durables (`moving.rs`), and gives every member a
//! queue for each shared subscription (`share.rs`).

mod bindings;
mod cluster;
mod durable;
mod feeds;
mod index;
mod moving;
mod non_durable;
mod ownership;
mod session;
mod share;
mod subscription;
mod topics;
mod tree;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use bindings::Bindings;
pub use durable::Durables;
pub(super) use durable::KnownRouters;
pub use feeds::Feeds;
pub(super) use index::SubscriptionIndex;
pub(super) use moving::{Adopted, Departed, Residence, Resumable};
pub(super) use non_durable::NonDurables;
pub(super) use session::{Attachment, Opened, RecordPart, part_key};
pub use session::{
    FilterError, NEVER_EXPIRES, NewSession, SessionError, SessionFilter, SessionRequest, Sessions,
    Will,
};
pub(super) use share::LocalShare;
pub use subscription::{Binding, FilterOptions, Subscription, SubscriptionSpec};
pub use topics::DefinedTopics;
pub use tree::TopicTree;
pub(super) use tree::{Generation, Owner, Root, Target};
pub use usage::Sharing;

use super::access::Logins;
use super::queue::{Closed, Limits, NamedQueues, Queue, QueueKind, Queues};
use crate::access::Rules;

/// The four kinds of subscription together.
pub struct Subscriptions {
    pub durables: Durables,
    pub bindings: Bindings,
    pub sessions: Sessions,
    pub(super) non_durables: NonDurables,
    pub(super) index: Arc<SubscriptionIndex>,
    queues: Arc<Queues>,
    named_queues: Arc<NamedQueues>,
}

impl Subscriptions {
    pub(super) fn new(
        index: SubscriptionIndex,
        queues: Arc<Queues>,
        named_queues: Arc<NamedQueues>,
        logins: Arc<Logins>,
        routers: Arc<dyn KnownRouters>,
    ) -> Self {
        let index = Arc::new(index);
        Self {
            durables: Durables::new(index.clone(), queues.clone(), routers),
            bindings: Bindings::new(index.clone(), queues.clone(), named_queues.clone()),
            sessions: Sessions::new(index.clone(), queues.clone(), logins),
            non_durables: NonDurables::new(index.clone(), queues.clone()),
            index,
            queues,
            named_queues,
        }
    }

    /// Durables and non-durables in the order of their creation, then bindings, then sessions'.
    pub fn all(&self) -> Vec<Arc<Subscription>> {
        let mut all: Vec<_> = self.durables.lock().subscriptions().collect();
        all.extend(self.non_durables.lock().subscriptions());
        all.sort_by_key(|subscription| subscription.queue.id());
        all.extend(self.bindings.lock().values().cloned());
        all.extend(self.sessions.lock().subscriptions());
        all.retain(|subscription| !subscription.queue.has_moved());
        all
    }

    /// Ends the subscription or session of a queue that has met a slow-subscriber condition.
    pub(super) fn evict(&self, queue: &Queue, limit: u64) {
        if queue.is_deleted() || queue.has_moved() {
            return;
        }
        tracing::warn!(queue = ?queue.name(), limit, "slow subscriber disconnected, and its queue deleted");
        let reason = Closed::Slow(limit);
        match queue.kind() {
            QueueKind::Session { client, .. } => _ = self.sessions.delete(client, reason),
            QueueKind::Durable(_) => self.durables.evict(queue.id(), reason),
            _ => self.non_durables.evict(queue.id(), reason),
        }
    }

    /// Applies new rules to every subscription's scope and every queue's limits. Setting a queue's
    /// limits also makes its consumers check their rights again.
    pub(super) fn apply_rules(&self, rules: &Rules) {
        // With all four locked, no subscription is made meanwhile and has its limits overwritten.
        let (sessions, durables) = (self.sessions.lock(), self.durables.lock());
        let (non_durables, bindings) = (self.non_durables.lock(), self.bindings.lock());
        let all = sessions
            .subscriptions()
            .chain(durables.subscriptions())
            .chain(non_durables.subscriptions())
            .chain(bindings.values().cloned());
        let mut models = BTreeMap::new();
        for subscription in all {
            self.index.apply_rules(&subscription, rules);
            models.extend(subscription.model(rules).map(|model| (subscription.queue.id(), model)));
        }
        let named = self.named_queues.all().into_iter();
        let attributes: BTreeMap<_, _> =
            named.map(|(queue, attributes)| (queue.id(), attributes)).collect();
        for queue in self.queues.all() {
            let mut limits = Limits::from_controllers(&queue.name(), &rules.config.queues);
            if let Some(attributes) = attributes.get(&queue.id()) {
                limits = limits.overridden_by(attributes);
            }
            if let Some(model) = models.get(&queue.id()) {
                limits = limits.paced_as(model);
            }
            queue.set_limits(limits);
        }
    }
}
