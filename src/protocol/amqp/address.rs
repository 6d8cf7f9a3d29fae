//! Translates between AMQP's addresses and the broker's queues and topics.

use super::codec::{Fault, Value};
use crate::broker::client::ClientApi;
use crate::topic::{QueueAddress, Topic, TopicBuf, parse_share};

/// A type of JMS destination. The numbers are those of the annotations `x-opt-jms-dest` and
/// `x-opt-jms-reply-to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Queue = 0,
    Topic = 1,
    TemporaryQueue = 2,
    TemporaryTopic = 3,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Queue, Self::Topic, Self::TemporaryQueue, Self::TemporaryTopic];

    pub fn capability(self) -> &'static str {
        ["queue", "topic", "temporary-queue", "temporary-topic"][self as usize]
    }

    /// The kind that a terminus's capabilities name.
    pub fn among(capabilities: Value<'_>) -> Option<Self> {
        Self::ALL.into_iter().rev().find(|kind| capabilities.has(kind.capability()))
    }

    pub fn of_annotation(annotation: Option<Value<'_>>) -> Option<Self> {
        let Value::Signed(number) = annotation? else { return None };
        Self::ALL.into_iter().find(|kind| *kind as i64 == number)
    }
}

/// The queue or the temporary topic that an address names. `None` if it names an ordinary topic.
pub fn as_queue<'a>(
    text: &'a str,
    kind: Option<Kind>,
    broker: &ClientApi,
) -> Option<QueueAddress<'a>> {
    let address = QueueAddress::parse(text);
    let is_queue = match kind {
        _ if address.is_temporary() || parse_share(text).is_some() => true,
        Some(kind) => kind != Kind::Topic,
        None => address.router.is_some() || broker.has_queue(address.name),
    };
    is_queue.then_some(address)
}

pub fn to_topic(text: &str, kind: Option<Kind>, broker: &ClientApi) -> Result<TopicBuf, Fault> {
    as_queue(text, kind, broker)
        .map_or_else(|| TopicBuf::dotted(text), QueueAddress::to_topic)
        .map_err(Fault::invalid)
}

/// Undoes [`to_topic`].
pub fn of_topic(topic: Topic<'_>) -> (String, Kind) {
    match topic.queue() {
        Some(queue) => (
            queue.to_string(),
            if queue.is_temporary() { Kind::TemporaryQueue } else { Kind::Queue },
        ),
        None => (topic.to_string(), Kind::Topic),
    }
}
