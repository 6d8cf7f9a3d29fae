//! A client's consumer of a subscription or a queue.

use std::ops::Deref;
use std::sync::Arc;

use crate::broker::queue::Consumer;
use crate::broker::subscriptions::Subscriptions;
use crate::names::{ClientId, DurableName};
use crate::store::{Store, Ticket, Urgency};

/// What a consumer has to leave when it is dropped.
enum Membership {
    /// A non-durable, with the name under which consumers share it.
    NonDurable(Option<DurableName>),
    /// An MQTT shared subscription, which it has joined under this id.
    Group(ClientId),
}

/// A [`Consumer`] that a client holds. Dropping the last one of a non-durable ends that.
pub struct Subscriber {
    consumer: Consumer,
    /// Set if the subscription ends with its last consumer.
    membership: Option<(Arc<Subscriptions>, Membership)>,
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
        Self { consumer, membership: None, ticket }
    }

    pub(super) fn of_non_durable(
        consumer: Consumer,
        subscriptions: &Arc<Subscriptions>,
        shared_as: Option<DurableName>,
    ) -> Self {
        let membership = Some((subscriptions.clone(), Membership::NonDurable(shared_as)));
        Self { consumer, membership, ticket: Ticket::default() }
    }

    pub(super) fn of_group(
        consumer: Consumer,
        subscriptions: &Arc<Subscriptions>,
        client: ClientId,
        store: &Store,
    ) -> Self {
        let mut subscriber = Self::of_queue(consumer, store);
        subscriber.membership = Some((subscriptions.clone(), Membership::Group(client)));
        subscriber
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
        match &self.membership {
            Some((subscriptions, Membership::NonDurable(shared_as))) => {
                subscriptions.non_durables.leave(&self.consumer, shared_as.as_ref())
            }
            Some((subscriptions, Membership::Group(client))) => {
                subscriptions.sessions.leave_group(&self.consumer, client)
            }
            None => {}
        }
    }
}
