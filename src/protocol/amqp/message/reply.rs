//! A reply address that names a queue without its router means a queue on the sender's router.

use crate::broker::client::ClientApi;
use crate::message::{Field, Message};
use crate::protocol::amqp::codec::Items;
use crate::topic::{QueueAddress, TopicBuf};

/// The place of `reply-to` among a message's properties.
pub const REPLY_TO_FIELD: usize = 4;

/// The `reply-to` with the sender's router in it, for a message that is delivered on another
/// router. `None` if it is right as it was sent. `properties` are the fields of that section.
pub fn qualified_reply_to(
    message: &Message<'_>,
    mut properties: Items<'_>,
    broker: &ClientApi,
) -> Option<String> {
    let as_sent = properties.nth(REPLY_TO_FIELD)?.ok()?.as_text()?;
    if QueueAddress::parse(as_sent).router.is_some() {
        return None;
    }
    // The sender's router has put its name into this field, if it has such a queue.
    let topic = message.fields().find_map(|field| match field {
        Field::ReplyTo(topic) => Some(topic),
        _ => None,
    })?;
    let topic = TopicBuf::dotted(topic).ok()?;
    let address = topic.as_topic().queue()?;
    (address.router? != broker.config().name.as_str()).then(|| address.to_string())
}
