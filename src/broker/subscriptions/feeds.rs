//! The subscriptions that feed some queues, found without a look at all the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Subscriptions;
use super::subscription::Subscription;
use crate::access::Rules;
use crate::broker::queue::{Queue, QueueKind};
use crate::store::QueueId;

/// The subscriptions that put messages into each of some queues.
pub struct Feeds(BTreeMap<QueueId, Vec<Arc<Subscription>>>);

impl Feeds {
    pub fn of(&self, queue: &Queue) -> &[Arc<Subscription>] {
        self.0.get(&queue.id()).map_or(&[], Vec::as_slice)
    }

    /// The lowest limit on the queue's depth.
    pub fn max_messages(&self, queue: &Queue, rules: &Rules) -> Option<u64> {
        match self.of(queue) {
            [] => queue.stats().max_messages,
            feeds => feeds.iter().filter_map(|feed| feed.max_messages(rules)).min(),
        }
    }
}

impl Subscriptions {
    /// A queue that has moved has no feeds.
    pub fn feeds_of(&self, queues: &[Arc<Queue>]) -> Feeds {
        let (mut feeds, mut has_named) = (BTreeMap::new(), false);
        for queue in queues.iter().filter(|queue| !queue.has_moved()) {
            let found = match queue.kind() {
                QueueKind::Durable(_) => {
                    Vec::from_iter(self.durables.lock().of_queue(queue.id()).cloned())
                }
                QueueKind::NonDurable(_) => {
                    Vec::from_iter(self.non_durables.lock().of_queue(queue.id()).cloned())
                }
                QueueKind::Session { .. } | QueueKind::Shared { .. } => {
                    self.sessions.lock().subscriptions_of(queue)
                }
                QueueKind::Lane { .. } => continue,
                QueueKind::Named(_) | QueueKind::DeadLetters | QueueKind::Temporary { .. } => {
                    has_named = true;
                    Vec::new()
                }
            };
            feeds.insert(queue.id(), found);
        }
        if has_named {
            for binding in self.bindings.lock().values() {
                feeds.entry(binding.queue.id()).and_modify(|found| found.push(binding.clone()));
            }
        }
        Feeds(feeds)
    }
}
