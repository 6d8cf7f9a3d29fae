//! A client's consumer of a subscription or a queue.

use std::ops::Deref;
use std::sync::Arc;

use crate::broker::queue::Consumer;
use crate::broker::subscriptions::Subscriptions;
use crate::names::DurableName;
use crate::store::{Store, Ticket, Urgency};

/// A [`Consumer`] that a client holds. Dropping the last one of a non-durable ends that.
pub struct Subscriber {
    consumer: Consumer,
    /// For a non-durable: the part that owns it, and the name under which consumers share it.
    non_durable: Option<(Arc<Subscriptions>, Option<DurableName>)>,
    /// The client may be told that it is subscribed once this is committed.
    pub ticket: Ticket,
}

impl Subscriber {
    /// For a queue that outlasts its consumers.
    pub(super) fn of_queue(consumer: Consumer, store: &Store) -> Self {
        let ticket = if consumer.queue().is_stored() {
            store.journal().submit([], Urgency::Immediate)
        } else {
            Ticket::default()
        };
        Self { consumer, non_durable: None, ticket }
    }

    pub(super) fn of_non_durable(
        consumer: Consumer,
        subscriptions: &Arc<Subscriptions>,
        shared_as: Option<DurableName>,
    ) -> Self {
        let non_durable = Some((subscriptions.clone(), shared_as));
        Self { consumer, non_durable, ticket: Ticket::default() }
    }
}

impl Deref for Subscriber {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if let Some((subscriptions, shared_as)) = &self.non_durable {
            subscriptions.non_durables.leave(&self.consumer, shared_as.as_ref());
        }
    }
}
