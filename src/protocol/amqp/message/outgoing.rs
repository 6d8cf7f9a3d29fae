//! Writes a message's sections: those that it came with, or ones made from another protocol's
//! fields.

use foldhash::HashSet;

use super::incoming::GROUP_SEQUENCE;
use super::jms::{self, encoded_items};
use super::reply::{REPLY_TO_FIELD, qualified_reply_to};
use super::{DESTINATION_ANNOTATION, NATIVE, Native, REPLY_ANNOTATION, ids};
use crate::broker::client::{
    ClientApi, DEAD_LETTER_EXPIRY, DEAD_LETTER_FAILURES, DEAD_LETTER_REASON, DEAD_LETTER_SOURCE,
    DEAD_LETTER_TIME,
};
use crate::message::{DeadLetterMark, Field, GROUP_PROPERTY, Message, Millis, Relay, Value};
use crate::protocol::amqp::address;
use crate::protocol::amqp::codec::{self, Writer, code};
use crate::protocol::jms::{JmsBody, JmsForm, USER_PROPERTY};
use crate::topic::TopicBuf;

/// A dead letter's bare message is unchanged, except for its expiry, so these properties are sent
/// as annotations.
const DEAD_LETTER_ANNOTATIONS: [(&str, &str); 5] = [
    ("x-opt-dead-letter-reason", DEAD_LETTER_REASON),
    ("x-opt-dead-letter-queue", DEAD_LETTER_SOURCE),
    ("x-opt-dead-letter-expiry", DEAD_LETTER_EXPIRY),
    ("x-opt-dead-letter-failures", DEAD_LETTER_FAILURES),
    ("x-opt-dead-letter-time", DEAD_LETTER_TIME),
];
/// The places of `message-id` and `to` among a message's properties.
const ID_FIELD: usize = 0;
const TO_FIELD: usize = 2;
/// The place of `absolute-expiry-time` among a message's properties.
const EXPIRY_FIELD: usize = 8;

/// Encodes a message for delivery. The encoding is the bytes left in `head`, followed by the three
/// parts that are returned, which are the broker's own bytes.
#[inline]
pub fn write<'a>(
    message: &Message<'a>,
    redeliveries: u32,
    mut is_dead_letter: bool,
    broker: &ClientApi,
    now: Millis,
    head: &mut Vec<u8>,
) -> [&'a [u8]; 3] {
    head.clear();
    let ttl = message
        .expiry
        .as_finite()
        .and_then(|expiry| u32::try_from(expiry.saturating_sub(now.0).max(1)).ok());
    Writer::new(head).list(code::HEADER, |header| {
        header.bool(message.class.persistent).ubyte(message.class.priority.get());
        if ttl.is_some() || redeliveries > 0 {
            header.option(ttl, Writer::uint).bool(false).uint(redeliveries);
        }
    });
    let (mut relay, mut has_lost_expiry) = (Relay::default(), false);
    // A dead letter may lie in any queue. The router's notes come before the message's own fields.
    let native = message.fields().find_map(|field| {
        is_dead_letter |= matches!(field, Field::Property(DEAD_LETTER_REASON, _));
        relay.read(field);
        has_lost_expiry |= DeadLetterMark::read(field) == Some(DeadLetterMark::EXPIRY_LIFTED);
        if let Field::Native(NATIVE, bytes) = field { Native::decode(bytes) } else { None }
    });
    let Some(Native { mut annotations, mut prefix, has_body, suffix }) = native else {
        let form = JmsForm::of(message);
        write_foreign(message, form, is_dead_letter, &mut Writer::new(head));
        return [&[], if matches!(form.body, JmsBody::Plain) { message.body } else { &[] }, &[]];
    };
    let readdressed =
        relay.has_new_destination.then(|| with_destination_kind(message, annotations));
    annotations = readdressed.as_deref().unwrap_or(annotations);
    if is_dead_letter {
        let as_sent = codec::Value::read_described(&mut annotations).ok();
        Writer::new(head).descriptor(code::MESSAGE_ANNOTATIONS).map(|map| {
            annotate_dead_letter(message, map);
            if let Some((_, codec::Value::Map(items))) = as_sent {
                copy_others(
                    items,
                    |name| {
                        DEAD_LETTER_ANNOTATIONS.iter().any(|(annotation, _)| *annotation == name)
                    },
                    map,
                );
            }
        });
    } else {
        head.extend_from_slice(annotations);
    }
    let former_expiry = is_dead_letter.then(|| message.property(DEAD_LETTER_EXPIRY)).flatten();
    let clears_expiry = former_expiry.is_some() || has_lost_expiry;
    if relay.has_new_id || relay.has_new_destination {
        let mut section = &take_relayed_properties(message, relay, &mut prefix)[..];
        amend_properties(message, clears_expiry, broker, &mut section, &mut Writer::new(head));
        head.extend_from_slice(section);
    } else {
        amend_properties(message, clears_expiry, broker, &mut prefix, &mut Writer::new(head));
    }
    if let Some(expiry) = former_expiry {
        add_expiry_property(expiry, &mut prefix, &mut Writer::new(head));
    }
    [prefix, if has_body { message.body } else { &[] }, suffix]
}

/// Copies the entries of a map whose keys have not been written yet. The message may have been a
/// dead letter before, and a map may have each key only once.
fn copy_others(items: codec::Items<'_>, is_written: impl Fn(&str) -> bool, map: &mut Writer<'_>) {
    let mut items = encoded_items(items);
    while let (Some((name, key)), Some((_, value))) = (items.next(), items.next()) {
        if !name.as_text().is_some_and(&is_written) {
            map.encoded(key).encoded(value);
        }
    }
}

/// Takes the section at the start of `bare`, if it is of that kind.
#[inline]
fn take_section<'a>(bare: &mut &'a [u8], kind: u64) -> Option<codec::Value<'a>> {
    let mut rest = *bare;
    let (_, section) =
        codec::Value::read_described(&mut rest).ok().filter(|(code, _)| *code == kind)?;
    *bare = rest;
    Some(section)
}

/// Rewrites the properties section, and moves `bare` past it, if its `reply-to` or its expiry would
/// mislead the consumer. A JMS client itself discards a message whose `absolute-expiry-time` has
/// passed.
#[inline]
fn amend_properties(
    message: &Message<'_>,
    clears_expiry: bool,
    broker: &ClientApi,
    bare: &mut &[u8],
    writer: &mut Writer<'_>,
) {
    let mut rest = *bare;
    let Some(codec::Value::List(fields)) = take_section(&mut rest, code::PROPERTIES) else {
        return;
    };
    let reply_to = qualified_reply_to(message, fields, broker);
    if reply_to.is_none() && !clears_expiry {
        return;
    }
    *bare = rest;
    writer.list(code::PROPERTIES, |list| {
        for (index, (_, field)) in encoded_items(fields).enumerate() {
            match (index, &reply_to) {
                (REPLY_TO_FIELD, Some(address)) => list.text(address),
                (EXPIRY_FIELD, _) if clears_expiry => list.null(),
                _ => list.encoded(field),
            };
        }
    });
}

/// The message annotations of a composite queue's copy, with the kind of its new destination.
fn with_destination_kind(message: &Message<'_>, mut annotations: &[u8]) -> Vec<u8> {
    let (mut section, (_, kind)) = (Vec::new(), address::of_topic(message.topic()));
    Writer::new(&mut section).descriptor(code::MESSAGE_ANNOTATIONS).map(|map| {
        map.symbol(DESTINATION_ANNOTATION).byte(kind as i8);
        if let Ok((_, codec::Value::Map(items))) = codec::Value::read_described(&mut annotations) {
            copy_others(items, |name| name == DESTINATION_ANNOTATION, map);
        }
    });
    section
}

/// The properties section of a composite queue's copy, with its new id or its new destination. It
/// moves `bare` past the section that was sent.
fn take_relayed_properties(message: &Message<'_>, relay: Relay<'_>, bare: &mut &[u8]) -> Vec<u8> {
    let mut as_sent = match take_section(bare, code::PROPERTIES) {
        Some(codec::Value::List(fields)) => encoded_items(fields).map(|(_, field)| field).collect(),
        _ => Vec::new(),
    };
    as_sent.resize(as_sent.len().max(TO_FIELD + 1), &[]);
    let id = message.fields().find_map(|field| match field {
        Field::Id(id) if relay.has_new_id => Some(id),
        _ => None,
    });
    let mut section = Vec::new();
    Writer::new(&mut section).list(code::PROPERTIES, |list| {
        for (index, field) in as_sent.into_iter().enumerate() {
            match (index, id) {
                (ID_FIELD, Some(id)) => list.text(id),
                (TO_FIELD, _) if relay.has_new_destination => {
                    list.text(&address::of_topic(message.topic()).0)
                }
                _ if field.is_empty() => list.null(),
                _ => list.encoded(field),
            };
        }
    });
    section
}

/// Rewrites the application properties with a dead letter's former expiry, and moves `bare` past
/// them.
fn add_expiry_property(expiry: Value<'_>, bare: &mut &[u8], writer: &mut Writer<'_>) {
    let others = take_section(bare, code::APPLICATION_PROPERTIES);
    writer.descriptor(code::APPLICATION_PROPERTIES).map(|map| {
        write_value(expiry, map.text(DEAD_LETTER_EXPIRY));
        if let Some(codec::Value::Map(items)) = others {
            copy_others(items, |name| name == DEAD_LETTER_EXPIRY, map);
        }
    });
}

fn annotate_dead_letter(message: &Message<'_>, map: &mut Writer<'_>) {
    for (annotation, property) in DEAD_LETTER_ANNOTATIONS {
        message.property(property).inspect(|value| write_value(*value, map.symbol(annotation)));
    }
}

/// Writes an integer as an int if it fits, because JMS can read an int as a long but not a long as
/// an int.
fn write_value(value: Value<'_>, writer: &mut Writer<'_>) {
    match value {
        Value::Null => writer.null(),
        Value::Bool(flag) => writer.bool(flag),
        Value::Int(number) if i32::try_from(number).is_ok() => writer.int(number as i32),
        Value::Int(number) => writer.long(number),
        Value::Float(number) => writer.double(number),
        Value::Text(text) => writer.text(text),
        Value::Bytes(bytes) => writer.binary(bytes),
    };
}

/// A JMS client looks for these two properties only among the fields of the properties section.
fn write_group(message: &Message<'_>, fields: &mut Writer<'_>) {
    let Some(Value::Text(group)) = message.property(GROUP_PROPERTY) else { return };
    fields.text(group);
    if let Some(Value::Int(number)) = message.property(GROUP_SEQUENCE)
        && let Ok(number) = i32::try_from(number)
    {
        fields.uint(number.cast_unsigned());
    }
}

/// Writes the sections of a message that came by another protocol, up to the bytes of a plain body.
fn write_foreign(
    message: &Message<'_>,
    form: JmsForm<'_>,
    is_dead_letter: bool,
    writer: &mut Writer<'_>,
) {
    let (mut id, mut correlation, mut reply_to, mut content_type, mut subject, mut has_properties) =
        (None, None, None, None, None, false);
    let (mut user, class) = (None, jms::type_number(form.body));
    for field in message.fields() {
        match field {
            Field::Id(text) => id = Some(text.as_bytes()),
            Field::CorrelationId(bytes) => correlation = Some(bytes),
            Field::ReplyTo(text) => {
                reply_to =
                    TopicBuf::dotted(text).ok().map(|topic| address::of_topic(topic.as_topic()))
            }
            Field::ContentType(text) if text.is_ascii() && class.is_none() => {
                content_type = Some(text)
            }
            Field::Type(text) => subject = Some(text),
            Field::Property(USER_PROPERTY, Value::Text(name)) => {
                (user, has_properties) = (Some(name.as_bytes()), true)
            }
            Field::Property(..) => has_properties = true,
            _ => {}
        }
    }
    let (to, kind) = address::of_topic(message.topic());
    writer.descriptor(code::MESSAGE_ANNOTATIONS).map(|map| {
        map.symbol(DESTINATION_ANNOTATION).byte(kind as i8);
        reply_to.iter().for_each(|(_, kind)| _ = map.symbol(REPLY_ANNOTATION).byte(*kind as i8));
        class.iter().for_each(|class| _ = map.symbol(jms::TYPE_ANNOTATION).byte(*class));
        is_dead_letter.then(|| annotate_dead_letter(message, map));
    });
    writer.list(code::PROPERTIES, |fields| {
        fields
            .option(id, ids::write)
            .option(user, Writer::binary)
            .text(&to)
            .option(subject, Writer::text);
        fields
            .option(reply_to.as_ref().map(|(text, _)| text.as_str()), Writer::text)
            .option(correlation, ids::write);
        fields
            .option(content_type, Writer::symbol)
            .null()
            .option(message.expiry.as_finite(), Writer::timestamp)
            .timestamp(message.time.0);
        if has_properties {
            write_group(message, fields);
        }
    });
    if has_properties {
        let (mut names, typed) = (HashSet::default(), form.typed_properties());
        writer.descriptor(code::APPLICATION_PROPERTIES).map(|map| {
            for field in message.fields() {
                if let Field::Property(name, value) = field
                    && names.insert(name)
                {
                    match typed.get(name) {
                        Some(value) => jms::write_jms_value(value, map.text(name)),
                        None => write_value(value, map.text(name)),
                    }
                }
            }
        });
    }
    jms::write_body(form.body, message.body.len(), writer);
}
