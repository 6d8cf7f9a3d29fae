//! What the tests of persistence modes, duplicates and composite queues have in common.

use crate::broker::client::{Publication, Receipt, Schedule};
use crate::broker::testing::*;
use crate::broker::{DropReason, ReadMode};
use crate::message::{Batch, Class, Field, Message, MessageDraft, Value};
use crate::names::RouterName;
use crate::store::Ticket;
use crate::topic::TopicBuf;

pub fn queue_manager(inside: &str) -> String {
    format!("<swiftlet name='sys$queuemanager'>{inside}</swiftlet>")
}

/// Gives `use_draft` a message whose body and property `n` are its number. An empty id is none.
pub fn with_draft<T>(
    address: &str,
    class: Class,
    (number, id): (u32, &str),
    use_draft: impl FnOnce(&MessageDraft<'_>) -> T,
) -> T {
    let (topic, body) = (TopicBuf::dotted(address).unwrap(), number.to_be_bytes());
    let mut fields = vec![Field::Property("n", Value::Int(number.into()))];
    fields.extend((!id.is_empty()).then_some(Field::Id(id)));
    use_draft(&MessageDraft {
        fields: &fields,
        ..MessageDraft::new(topic.as_topic(), class, &body)
    })
}

pub fn refused(receipt: &Receipt) -> Vec<u32> {
    receipt.refusals.iter().flat_map(|refusal| refusal.positions.positions()).collect()
}

impl TestBroker {
    /// Each message is given as its number and its id.
    pub(super) fn with_ids(
        &self,
        address: &str,
        class: Class,
        messages: &[(u32, &str)],
    ) -> Publication {
        let mut builder = self.broker.pipeline.publication();
        for message in messages {
            with_draft(address, class, *message, |draft| builder.push(draft, self.now));
        }
        builder.finish()
    }

    /// Stores messages that fall due a second from now.
    pub(super) fn schedule_with_ids(&self, address: &str, class: Class, messages: &[(u32, &str)]) {
        let mut builder = self.broker.pipeline.publication();
        let schedule = Schedule { delay_ms: 1000, ..Schedule::default() };
        for message in messages {
            let push = |draft: &MessageDraft<'_>| builder.push_scheduled(draft, schedule, self.now);
            with_draft(address, class, *message, push);
        }
        assert_eq!(self.offer(&builder.finish()).unwrap().refusals, []);
        self.commit();
    }

    /// Sends persistent messages and commits, and returns the positions that were refused.
    pub(super) fn send_with_ids(&self, address: &str, messages: &[(u32, &str)]) -> Vec<u32> {
        let receipt = self.offer(&self.with_ids(address, PERSISTENT, messages)).unwrap();
        self.commit();
        refused(&receipt)
    }

    /// Takes in a message from the router `far`, and commits.
    pub(super) fn arrive(&self, batch: Batch) {
        let mut forwarder = self.broker.pipeline.forwarder(RouterName::new("far").unwrap());
        let publication = forwarder.forwarded([batch]);
        assert_eq!(forwarder.publish_now(&publication).refusals, []);
        self.commit();
    }

    pub(super) fn arrive_with_id(&self, address: &str, class: Class, message: (u32, &str)) {
        self.arrive(with_draft(address, class, message, |draft| Batch::from(draft)));
    }

    /// What `read` makes of each message that waits in a queue, a lane included.
    pub(super) fn look_into<T>(&self, name: &str, read: impl Fn(Message<'_>) -> T) -> Vec<T> {
        let queue =
            self.broker.queues.all().into_iter().find(|queue| queue.name() == name).unwrap();
        let deliveries = self.take(&queue.attach_with(None, ReadMode::Browse), 30_000);
        deliveries.iter().flat_map(|delivery| delivery.messages()).map(read).collect()
    }

    pub(super) fn is_committed(&self, ticket: Ticket) -> bool {
        self.broker.store().journal().is_committed(ticket)
    }

    pub(super) fn duplicates(&self) -> u64 {
        self.broker.queues.drops().get(DropReason::Duplicate)
    }

    /// Sends all of a publication or none of it, as a transaction does.
    pub(super) fn send_all_or_none(&self, publication: &Publication) -> bool {
        let mut publisher = self.broker.clients.publisher(client("p"));
        let outcome = publisher.poll_all_or_none(publication, None, Vec::new);
        self.commit();
        matches!(outcome, std::task::Poll::Ready(Ok(_)))
    }
}
