//! The clients that a queue is for. Their rights decide which topics the queue is given.

use std::sync::Arc;

use super::Queue;
use super::kind::QueueKind;
use crate::access::{Durability, Identity, Rules};
use crate::message::Message;
use crate::names::ClientId;
use crate::topic::{Topic, TopicBuf};

impl Queue {
    /// The queue's owner. For a shared group, it is the member that joined first.
    pub fn owner(&self) -> Arc<Identity> {
        self.owners.read().first().cloned().unwrap_or_default()
    }

    /// Adds an owner, or replaces the one that has the same client id.
    pub(in crate::broker) fn set_owner(&self, owner: Arc<Identity>) {
        let mut owners = self.owners.write();
        match owners.iter_mut().find(|existing| existing.client == owner.client) {
            Some(existing) => *existing = owner,
            None => {
                // Most queues only ever have one.
                owners.reserve_exact(1);
                owners.push(owner);
            }
        }
    }

    pub(in crate::broker) fn remove_owner(&self, client: &ClientId) {
        self.owners.write().retain(|existing| existing.client != *client);
    }

    /// Whether any owner may read a message. `name` is the message's topic, or one that its
    /// predicate has matched. A stored queue that no user owns keeps every topic, for whichever
    /// user resumes it.
    pub(in crate::broker) fn is_entitled_to(
        &self,
        topic: Topic<'_>,
        name: Topic<'_>,
        rules: &Rules,
    ) -> bool {
        let durable = self.is_stored() && !matches!(self.kind, QueueKind::Shared { .. });
        let durability = if durable { Durability::Durable } else { Durability::NonDurable };
        !rules.are_enforced()
            || self.owners.read().iter().any(|owner| {
                (self.is_stored() && !owner.authenticated)
                    || rules.allows_receiving(owner, durability, topic, name)
            })
    }

    /// Whether a message that one reader may not have is to stay for another.
    pub(super) fn keeps_for_others(&self, message: &Message<'_>) -> bool {
        let (topic, rules) = (message.topic(), self.context.authorizer.rules());
        match self.kind {
            QueueKind::DeadLetters | QueueKind::Named(_) => true,
            QueueKind::Shared { .. } => {
                let mut names = message.predicates().filter_map(|name| TopicBuf::dotted(name).ok());
                self.is_entitled_to(topic, topic, &rules)
                    || names.any(|name| self.is_entitled_to(topic, name.as_topic(), &rules))
            }
            _ => false,
        }
    }
}
