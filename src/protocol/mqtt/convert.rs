//! Translates between MQTT's messages and the broker's.

use std::borrow::Cow;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::codec::{self, Fault, Properties, PropertyWriter, Publish, code, property};
use crate::message::{Class, Field, Message, MessageDraft, Millis, Value};
use crate::topic::{Topic, TopicBuf};

/// MQTT's number in `Field::Native`, whose one byte is the Payload Format Indicator.
const NATIVE: u8 = 1;
/// Another number in `Field::Native`, for the [`Origin`] of a message.
const NATIVE_ORIGIN: u8 = 3;

/// Tells a session from all others, on any router. If only some of a session's filters have No
/// Local, its own messages can come back through the other filters. They then carry this, to be
/// recognised.
pub type Origin = [u8; 8];

pub fn is_from(message: &Message<'_>, origin: &Origin) -> bool {
    message.fields().any(|field| field == Field::Native(NATIVE_ORIGIN, origin))
}

/// Checks that a topic name is text with no wildcard, and returns that text.
pub fn topic_name(bytes: &[u8]) -> Result<&str, Fault> {
    let text = codec::text(bytes)?;
    if text.is_empty() || text.contains(['+', '#']) {
        Err(invalid_topic("a topic name is empty, or holds + or #"))
    } else {
        Ok(text)
    }
}

pub fn invalid_topic(reason: impl ToString) -> Fault {
    Fault::new(code::TOPIC_NAME_INVALID, reason.to_string())
}

/// A message with no properties that is not to be retained.
#[inline]
pub fn plain_draft<'a>(publish: &Publish<'a>, topic: Topic<'a>, now: Millis) -> MessageDraft<'a> {
    let class = Class { persistent: publish.qos > 0, ..Class::default() };
    MessageDraft {
        at_least_once: publish.qos == 1,
        time: now,
        ..MessageDraft::new(topic, class, publish.payload)
    }
}

/// Gives `use_draft` the message with all its fields. `stamp` is for one that is to be retained.
pub fn with_fields<T>(
    plain: MessageDraft<'_>,
    properties: &Properties<'_>,
    stamp: Option<u64>,
    origin: Option<Origin>,
    use_draft: impl FnOnce(&MessageDraft<'_>) -> T,
) -> Result<T, Fault> {
    let reply_to = properties.response_topic.map(|text| {
        let topic = topic_name(text.as_bytes()).ok().and_then(|text| TopicBuf::slashed(text).ok());
        topic
            .map(|topic| topic.to_string())
            .ok_or_else(|| Fault::protocol("the response topic is not a topic name"))
    });
    let (reply_to, format) =
        (reply_to.transpose()?, properties.payload_is_text.map(|is_text| [u8::from(is_text)]));
    let headers = [
        stamp.map(Field::Retain),
        reply_to.as_deref().map(Field::ReplyTo),
        properties.correlation_data.map(Field::CorrelationId),
        properties.content_type.map(Field::ContentType),
        format.as_ref().map(|format| Field::Native(NATIVE, format)),
        origin.as_ref().map(|origin| Field::Native(NATIVE_ORIGIN, origin)),
    ];
    let user =
        properties.user.iter().map(|(name, value)| Field::Property(name, Value::Text(value)));
    let fields: Vec<Field> = headers.into_iter().flatten().chain(user).collect();
    let expiry = properties
        .message_expiry
        .map_or(Millis::NEVER, |seconds| plain.time + Duration::from_secs(seconds.into()));
    Ok(use_draft(&MessageDraft { expiry, fields: &fields, ..plain }))
}

/// The QoS at which a message was published. A persistent message counts as QoS 2, unless its
/// protocol promised only at least once.
pub fn qos_of(message: &Message<'_>) -> u8 {
    if message.class.persistent { 2 - u8::from(message.at_least_once) } else { 0 }
}

/// Writes a message's expiry and fields as the properties of a PUBLISH.
pub fn write_properties(message: &Message<'_>, now: Millis, writer: &mut PropertyWriter) {
    if let Some(expiry) = message.expiry.as_finite() {
        // The clock may have been read just before the message was published. Rounding up from then
        // would give the message a second more than its publisher did.
        let is_just_published = (now.0..now.0 + 1000).contains(&message.time.0);
        let from = if is_just_published { message.time } else { now };
        let seconds =
            u32::try_from(expiry.saturating_sub(from.0).div_ceil(1000)).unwrap_or(u32::MAX);
        writer.fixed(property::MESSAGE_EXPIRY, &seconds.to_be_bytes());
    }
    for field in message.fields() {
        match field {
            Field::Native(NATIVE, format @ [0 | 1]) => {
                writer.fixed(property::PAYLOAD_FORMAT, format)
            }
            Field::ContentType(text) => writer.text(property::CONTENT_TYPE, text),
            Field::CorrelationId(bytes) => writer.binary(property::CORRELATION_DATA, bytes),
            Field::ReplyTo(text) => {
                if let Ok(topic) = TopicBuf::dotted(text) {
                    let mut name = String::new();
                    topic.as_topic().write_slashed_escaped(&mut name);
                    writer.text(property::RESPONSE_TOPIC, &name);
                }
            }
            Field::Property(name, value) => {
                let text: Cow<'_, str> = match value {
                    Value::Null => continue,
                    Value::Text(text) => text.into(),
                    Value::Bool(flag) => flag.to_string().into(),
                    Value::Int(number) => number.to_string().into(),
                    Value::Float(number) => number.to_string().into(),
                    Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
                };
                writer.user(name, &text);
            }
            _ => {}
        }
    }
}
