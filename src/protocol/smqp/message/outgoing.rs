//! Writes a message for an SMQP client: as it was sent, or made from another protocol's fields.

use std::borrow::Cow;

use bytes::BufMut;
use foldhash::HashSet;

use super::native::{AsSent, NATIVE};
use crate::broker::client::Delivery;
use crate::message::{Field, Message, Relay, Value};
use crate::protocol::buffer::{MAX_COPIED_BYTES, SendBuffer};
use crate::protocol::jms::{
    JSON_TYPE, JavaText, JmsBody, JmsForm, JmsValue, OBJECT_TYPE, PairsWriter, USER_PROPERTY,
};
use crate::protocol::smqp::address;
use crate::protocol::smqp::codec::{Destination, DestinationKind, Head, Put, message_type};
use crate::selector::ids::{BINARY, hex};
use crate::topic::{QueueAddress, TopicBuf};

/// Appends one of `delivery`'s messages. `this_router` is the name of the router that delivers it.
#[inline]
pub fn write(message: &Message<'_>, delivery: &Delivery, this_router: &str, out: &mut SendBuffer) {
    // The router's notes come before the message's own fields.
    let (mut relay, mut notes) = (Relay::default(), 0);
    let native = message.fields().find_map(|field| {
        relay.read(field);
        notes += usize::from(matches!(field, Field::Property(..)));
        if let Field::Native(NATIVE, bytes) = field { Some(bytes) } else { None }
    });
    let is_unchanged = notes == 0 && !relay.has_new_id && !relay.has_new_destination;
    let copied = native.filter(|_| is_unchanged).and_then(|native| {
        let AsSent { message_type, mut head, encoded_names, body } = AsSent::read(native)?;
        head.reply_to.is_none().then(|| {
            set_delivery_fields(&mut head, message, delivery);
            head.write_with_names(message_type, encoded_names, &mut out.bytes);
            (message_type, body)
        })
    });
    let (message_type, body) = copied.unwrap_or_else(|| {
        let mut properties = PairsWriter::default();
        let AsSent { message_type, mut head, body, .. } = match native.and_then(AsSent::read) {
            Some(mut as_sent) => {
                amend(&mut as_sent.head, message, relay, this_router);
                if notes > 0 {
                    add_notes(message, notes, &as_sent.head, &mut properties);
                }
                as_sent
            }
            None => foreign(message, &mut properties),
        };
        if properties.pairs().count > 0 {
            head.properties = properties.pairs();
        }
        set_delivery_fields(&mut head, message, delivery);
        head.write(message_type, &mut out.bytes);
        (message_type, body)
    });
    let mut body_writer = BodyWriter { delivery, is_large: message.size() > MAX_COPIED_BYTES, out };
    match body {
        [] => body_writer.write(message_type, message),
        encoded => body_writer.put_stored(encoded),
    }
}

#[inline(always)]
fn set_delivery_fields(head: &mut Head<'_>, message: &Message<'_>, delivery: &Delivery) {
    head.expiration_ms = message.expiry.as_finite().map_or(0, |ms| ms.min(i64::MAX as u64) as i64);
    head.priority = message.class.priority.get().into();
    head.is_persistent = message.class.persistent;
    head.delivery_count = delivery.redeliveries.saturating_add(1).min(i32::MAX as u32) as i32;
}

fn reply_destination(message: &Message<'_>) -> Option<Destination<'static>> {
    message.fields().find_map(|field| match field {
        Field::ReplyTo(topic) => Some(address::of_topic(TopicBuf::dotted(topic).ok()?.as_topic())),
        _ => None,
    })
}

/// Gives a composite queue's copy its new id and destination. A reply queue that was named without
/// a router gets the name of the sender's, if that is another.
#[inline]
fn amend<'a>(head: &mut Head<'a>, message: &Message<'a>, relay: Relay<'_>, this_router: &str) {
    if relay.has_new_id {
        let id = message
            .fields()
            .find_map(|field| if let Field::Id(id) = field { Some(id) } else { None });
        head.id = id.map(JavaText::new);
    }
    if relay.has_new_destination {
        head.destination = Some(address::of_topic(message.topic()));
    }
    if let Some(reply_to) = &mut head.reply_to
        && reply_to.kind == DestinationKind::Queue
        && !reply_to.name.as_bytes().contains(&b'@')
        && let Some(qualified) = reply_destination(message)
        && QueueAddress::parse(&qualified.name.decode()).router != Some(this_router)
    {
        *reply_to = qualified;
    }
}

/// `None` for a string that SMQP cannot carry.
fn jms_value(value: Value<'_>) -> Option<JmsValue<'_>> {
    Some(match value {
        Value::Null => JmsValue::Null,
        Value::Bool(flag) => JmsValue::Bool(flag),
        // JMS can read an int as a long, but not a long as an int.
        Value::Int(number) => number.try_into().map_or(JmsValue::Long(number), JmsValue::Int),
        Value::Float(number) => JmsValue::Double(number),
        Value::Text(text) => JmsValue::Text(Some(JavaText::new(text)).filter(JavaText::fits)?),
        Value::Bytes(bytes) => JmsValue::Bytes(bytes),
    })
}

/// Collects the broker's first `count` properties, and then those of `head` with other names.
fn add_notes(message: &Message<'_>, count: usize, head: &Head<'_>, all: &mut PairsWriter) {
    let notes = message.fields().filter_map(|field| match field {
        Field::Property(name, value) => Some((JavaText::new(name), jms_value(value)?)),
        _ => None,
    });
    let mut names = Vec::new();
    for (name, value) in notes.take(count) {
        if !names.contains(&name) {
            all.push(&name, &value);
            names.push(name);
        }
    }
    let others = head.properties.iter().filter(|(name, _)| !names.contains(name));
    others.for_each(|(name, value)| all.push(&name, &value));
}

/// The type and the head of a message that came by another protocol.
fn foreign<'a>(message: &Message<'a>, properties: &mut PairsWriter) -> AsSent<'a> {
    let (form, mut content_type) = (JmsForm::of(message), "");
    let (typed, mut names) = (form.typed_properties(), HashSet::default());
    let mut head = Head {
        timestamp_ms: message.time.0.min(i64::MAX as u64) as i64,
        reply_to: reply_destination(message),
        destination: Some(address::of_topic(message.topic())),
        ..Head::EMPTY
    };
    for field in message.fields() {
        match field {
            Field::Id(id) => head.id = Some(JavaText::new(id)),
            Field::CorrelationId(id) => {
                let text = str::from_utf8(id).map(Cow::from);
                let text = text.unwrap_or_else(|_| format!("{BINARY}{}", hex(id)).into());
                head.correlation_id = Some(JavaText::of(text));
            }
            Field::ContentType(text) => content_type = text,
            Field::Type(text) => head.jms_type = Some(JavaText::new(text)),
            Field::Property(USER_PROPERTY, Value::Text(user)) => {
                head.user = Some(JavaText::new(user))
            }
            Field::Property(name, value) if names.insert(name) => {
                if let Some(value) = typed.get(name).cloned().or_else(|| jms_value(value)) {
                    properties.push(&JavaText::new(name), &value);
                }
            }
            _ => {}
        }
    }
    let is_text = content_type.starts_with("text/") || content_type.starts_with(JSON_TYPE);
    let message_type = match form.body {
        JmsBody::Absent => message_type::NO_BODY,
        JmsBody::Map(_) => message_type::MAP,
        JmsBody::Stream(_) => message_type::STREAM,
        JmsBody::Plain if content_type == OBJECT_TYPE => message_type::OBJECT,
        JmsBody::Plain if is_text && str::from_utf8(message.body).is_ok() => message_type::TEXT,
        JmsBody::Plain => message_type::BYTES,
    };
    AsSent { message_type, head, encoded_names: &[], body: &[] }
}

struct BodyWriter<'a> {
    delivery: &'a Delivery,
    /// The body is shared with the broker, and not copied for each consumer.
    is_large: bool,
    out: &'a mut SendBuffer,
}

impl BodyWriter<'_> {
    /// `bytes` must be a part of one of the delivery's messages.
    #[inline]
    fn put_stored(&mut self, bytes: &[u8]) {
        match self.is_large && !bytes.is_empty() {
            true => self.out.push_shared(self.delivery.share(bytes)),
            false => self.out.bytes.extend_from_slice(bytes),
        }
    }

    #[inline]
    fn put_counted(&mut self, bytes: &[u8]) {
        self.out.bytes.put_u32(bytes.len() as u32);
        self.put_stored(bytes);
    }

    #[inline]
    fn write(&mut self, kind: i32, message: &Message<'_>) {
        match kind {
            message_type::BYTES => self.put_counted(message.body),
            message_type::OBJECT => {
                self.out.bytes.put_bool(true);
                self.put_counted(message.body);
            }
            message_type::TEXT => self.write_text(message.body),
            message_type::MAP => match JmsForm::of(message).body {
                JmsBody::Map(pairs) => {
                    self.out.bytes.put_bool(true);
                    self.put_counted(pairs.encoded);
                }
                _ => self.out.bytes.put_bool(false),
            },
            message_type::STREAM => match JmsForm::of(message).body {
                JmsBody::Stream(values) => self.put_stored(values.encoded),
                _ => self.out.bytes.put_u32(0),
            },
            _ => {}
        }
    }

    fn write_text(&mut self, body: &[u8]) {
        let text = JavaText::of(String::from_utf8_lossy(body));
        self.is_large &= text.is_borrowed();
        self.out.bytes.put_bool(true);
        self.out.bytes.put_u32(text.pieces().count() as u32);
        for piece in text.pieces() {
            self.out.bytes.put_u16(piece.len() as u16);
            self.put_stored(piece);
        }
    }
}
