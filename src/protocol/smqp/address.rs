//! Translates between SMQP's destinations and the broker's queues and topics.

use super::codec::{Destination, DestinationKind, Fault};
use crate::broker::client::ClientApi;
use crate::protocol::jms::JavaText;
use crate::topic::{NameError, QueueAddress, Topic, TopicBuf};

/// A temporary topic is a queue to the router, because a client creates both kinds alike.
fn is_topic(destination: &Destination<'_>, name: &str) -> bool {
    destination.kind == DestinationKind::Topic && !QueueAddress::parse(name).is_temporary()
}

/// The destination's name if it is a topic, or else as `Err` the address of its queue.
pub fn topic_or_queue(destination: &Destination<'_>) -> Result<String, String> {
    let name = destination.name.decode().into_owned();
    if is_topic(destination, &name) { Ok(name) } else { Err(name) }
}

/// The topic that a message for this destination is published on.
pub fn to_topic(destination: &Destination<'_>) -> Result<TopicBuf, NameError> {
    match topic_or_queue(destination) {
        Ok(topic) => TopicBuf::dotted(&topic),
        Err(queue) => QueueAddress::parse(&queue).to_topic(),
    }
}

/// A reply address as a dotted topic. A queue gets the name of this router if it has none, so that
/// it means the same on any router.
pub fn reply_topic(destination: &Destination<'_>, broker: &ClientApi) -> Option<String> {
    let topic = match topic_or_queue(destination) {
        Ok(topic) => TopicBuf::dotted(&topic),
        Err(queue) => {
            let (address, config) = (QueueAddress::parse(&queue), broker.config());
            QueueAddress { router: address.router.or(Some(config.name.as_str())), ..address }
                .to_topic()
        }
    };
    topic.ok().map(|topic| topic.to_string())
}

/// Undoes [`to_topic`].
pub fn of_topic(topic: Topic<'_>) -> Destination<'static> {
    let (kind, name) = match topic.queue() {
        Some(queue) if queue.is_temporary() => (DestinationKind::TemporaryQueue, queue.to_string()),
        Some(queue) => (DestinationKind::Queue, queue.to_string()),
        None => (DestinationKind::Topic, topic.to_string()),
    };
    Destination { kind, name: JavaText::of(name.into()) }
}

impl From<NameError> for Fault {
    fn from(error: NameError) -> Self {
        Self::bad_destination(error)
    }
}
