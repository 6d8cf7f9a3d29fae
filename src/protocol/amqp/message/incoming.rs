//! Reads a message's sections, and derives the fields that selectors and other protocols see.

use std::borrow::Cow;
use std::time::Duration;

use super::json::{self, Json};
use super::{DESTINATION_ANNOTATION, NATIVE, Native, REPLY_ANNOTATION, ids, jms, schedule};
use crate::broker::client::{ClientApi, PublicationBuilder, RefusalCode, Schedule};
use crate::message::{self, Class, Field, GROUP_PROPERTY, MessageDraft, Millis, Priority};
use crate::protocol::amqp::address::{self, Kind};
use crate::protocol::amqp::codec::{Items, Malformed, Value, code};
use crate::protocol::jms::{JSON_TYPE, JmsBody, JmsForm, MAX_PROPERTIES, TEXT_TYPE, USER_PROPERTY};
use crate::topic::{QueueAddress, Topic, TopicBuf};

const DEFAULT_PRIORITY: u32 = 4;
pub const GROUP_SEQUENCE: &str = "JMSXGroupSeq";

/// The sections of a message whose whole encoding has been checked.
pub struct Sections<'a> {
    header: Option<Value<'a>>,
    /// The message annotations, and their section's encoding.
    annotations: Option<(Value<'a>, &'a [u8])>,
    properties: Option<Value<'a>>,
    application: Items<'a>,
    /// The encoding of the bare message and the footer.
    bare: &'a [u8],
    /// The descriptor and the value of the body's first section, and the encoding from that section
    /// on.
    body: Option<(u64, Value<'a>, &'a [u8])>,
    /// The encoding after the body, if the body is one section.
    after_body: Option<&'a [u8]>,
}

/// What a message's header, annotations and body mean to the broker.
struct Content<'a> {
    class: Class,
    /// The expiry that the header's `ttl` gives.
    expiry: Option<Millis>,
    schedule: Schedule,
    body: &'a [u8],
    /// The content type that the body has if the properties name none.
    implied_type: Option<&'static str>,
}

impl<'a> Sections<'a> {
    #[inline]
    pub fn read(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut sections = Self {
            header: None,
            annotations: None,
            properties: None,
            application: Items::default(),
            bare: bytes,
            body: None,
            after_body: None,
        };
        let mut last = 0;
        while !bytes.is_empty() {
            let start = bytes;
            let (code, value) = Value::read_described(&mut bytes)?;
            value.check()?;
            match (code, value) {
                (code::DATA, Value::Binary(_)) | (code::AMQP_SEQUENCE, Value::List(_))
                    if code == last =>
                {
                    sections.after_body = None
                }
                _ if code <= last => {
                    return Err(Malformed("a message's sections are out of order"));
                }
                (code::HEADER, Value::List(_)) => {
                    (sections.header, sections.bare) = (Some(value), bytes)
                }
                (code::DELIVERY_ANNOTATIONS, _) => sections.bare = bytes,
                (code::MESSAGE_ANNOTATIONS, Value::Map(_) | Value::Null) => {
                    (sections.annotations, sections.bare) =
                        (Some((value, &start[..start.len() - bytes.len()])), bytes)
                }
                (code::PROPERTIES, Value::List(_)) => sections.properties = Some(value),
                (code::APPLICATION_PROPERTIES, Value::Map(items)) => sections.application = items,
                (code::APPLICATION_PROPERTIES, Value::Null)
                | (code::FOOTER, Value::Map(_) | Value::Null) => {}
                (code::DATA, Value::Binary(_))
                | (code::AMQP_SEQUENCE, Value::List(_))
                | (code::AMQP_VALUE, _)
                    if sections.body.is_none() =>
                {
                    (sections.body, sections.after_body) = (Some((code, value, start)), Some(bytes))
                }
                _ => {
                    return Err(Malformed(
                        "a message has a section that is unknown or of the wrong type",
                    ));
                }
            }
            last = code;
        }
        Ok(sections)
    }

    /// The value of the body's first section.
    pub fn value(&self) -> Value<'a> {
        self.body.map_or(Value::Null, |(_, value, _)| value)
    }

    /// Renders a body that is not one run of bytes, and returns the rendering and its content type.
    fn render(&self) -> (Vec<u8>, Option<&'static str>) {
        let Some((kind, value, mut bytes)) =
            self.body.filter(|(_, value, _)| *value != Value::Null)
        else {
            return Default::default();
        };
        let sections = std::iter::from_fn(|| {
            Value::read_described(&mut bytes)
                .ok()
                .filter(|(code, _)| *code == kind)
                .map(|(_, section)| section)
        });
        let mut out = Vec::new();
        match kind {
            code::DATA => sections.for_each(|section| {
                out.extend(if let Value::Binary(bytes) = section { bytes } else { &[] })
            }),
            code::AMQP_SEQUENCE => {
                let items = sections.flat_map(|section| {
                    if let Value::List(items) = section { items } else { Items::default() }
                });
                let _ = serde::Serializer::collect_seq(
                    &mut serde_json::Serializer::new(&mut out),
                    items.flatten().map(Json),
                );
            }
            _ => _ = serde_json::to_writer(&mut out, &Json(value)),
        }
        (out, (kind != code::DATA).then_some(JSON_TYPE))
    }

    /// What kind of JMS message it is. A map or a stream is encoded into `buffer`.
    fn jms_body<'b>(&self, buffer: &'b mut Vec<u8>) -> JmsBody<'b> {
        let class = || self.annotations?.0.get(jms::TYPE_ANNOTATION);
        match self.value() {
            Value::Null if class() == Some(Value::Signed(jms::NO_BODY)) => JmsBody::Absent,
            value if self.after_body.is_some() => jms::structured_body(value, buffer),
            _ => JmsBody::Plain,
        }
    }

    fn kind_by(&self, annotation: &str) -> Option<Kind> {
        Kind::of_annotation(self.annotations?.0.get(annotation))
    }

    /// A reply address as a dotted topic. The address of a queue on this router gets the router's
    /// name, so that it means the same on any router.
    fn reply_topic(&self, text: &str, broker: &ClientApi) -> Option<String> {
        let topic = match address::as_queue(text, self.kind_by(REPLY_ANNOTATION), broker) {
            Some(queue) if queue.router.is_none() && broker.has_queue(queue.name) => {
                QueueAddress { router: Some(broker.config().name.as_str()), ..queue }.to_topic()
            }
            Some(queue) => queue.to_topic(),
            None => TopicBuf::dotted(text),
        };
        topic.ok().map(|topic| topic.to_string())
    }

    /// Adds the message, or its refusal, to a publication. With no `topic`, the message's `to` says
    /// where it goes.
    #[inline]
    pub fn push(
        &self,
        topic: Option<Topic<'_>>,
        broker: &ClientApi,
        now: Millis,
        scratch: &mut Vec<u8>,
        builder: &mut PublicationBuilder<'_>,
    ) -> Result<(), Malformed> {
        let (body, content_type, suffix) = match (self.body, self.after_body) {
            (Some((_, Value::Binary(bytes), _)), Some(after)) => {
                (Cow::from(bytes), None, Some(after))
            }
            (Some((_, Value::Text(text), _)), Some(after)) => {
                (text.as_bytes().into(), Some(TEXT_TYPE), Some(after))
            }
            _ => {
                let (rendered, content_type) = self.render();
                (rendered.into(), content_type, None)
            }
        };
        let prefix =
            &self.bare[..self.bare.len() - suffix.map_or(0, |suffix| body.len() + suffix.len())];
        let annotations = self.annotations.map_or(&[][..], |(_, encoded)| encoded);
        Native {
            annotations,
            prefix,
            has_body: suffix.is_some(),
            suffix: suffix.unwrap_or_default(),
        }
        .encode(scratch);
        let [durable, priority, ttl] = self.header.map_or(Ok([Value::Null; 3]), Value::fields)?;
        let class = Class {
            priority: Priority::new(priority.optional()?.unwrap_or(DEFAULT_PRIORITY).min(9))
                .unwrap_or_default(),
            persistent: durable.is_true(),
        };
        let expiry = ttl.optional()?.filter(|ms| *ms > 0).map(|ms| now + Duration::from_millis(ms));
        let schedule = match self.annotations.map(|(annotations, _)| schedule::read(annotations)) {
            None => Schedule::default(),
            Some(Ok(schedule)) => schedule,
            Some(Err(error)) => {
                builder.refuse(RefusalCode::Invalid, error.to_string());
                return Ok(());
            }
        };
        match topic {
            Some(topic)
                if self.properties.is_none()
                    && self.application.count == 0
                    && content_type.is_none() =>
            {
                let (fields, expiry) =
                    (&[Field::Native(NATIVE, scratch)], expiry.unwrap_or(Millis::NEVER));
                builder.push_scheduled(
                    &MessageDraft {
                        at_least_once: true,
                        time: now,
                        expiry,
                        fields,
                        ..MessageDraft::new(topic, class, &body)
                    },
                    schedule,
                    now,
                );
                Ok(())
            }
            _ => self.push_with_fields(
                topic,
                Content { class, expiry, schedule, body: &body, implied_type: content_type },
                broker,
                now,
                scratch,
                builder,
            ),
        }
    }

    fn push_with_fields(
        &self,
        topic: Option<Topic<'_>>,
        Content { class, expiry, schedule, body, implied_type }: Content<'_>,
        broker: &ClientApi,
        now: Millis,
        native: &[u8],
        builder: &mut PublicationBuilder<'_>,
    ) -> Result<(), Malformed> {
        let [
            id,
            user,
            to,
            subject,
            reply_to,
            correlation,
            content_type,
            _,
            absolute_expiry,
            created,
            group,
            group_sequence,
        ] = self.properties.map_or(Ok([Value::Null; 12]), Value::fields)?;
        if self.application.count > 2 * MAX_PROPERTIES {
            let reason = format!("a message has at most {MAX_PROPERTIES} properties");
            builder.refuse(RefusalCode::Invalid, reason);
            return Ok(());
        }
        let addressed;
        let topic = match topic {
            Some(topic) => topic,
            None => {
                let kind = self.kind_by(DESTINATION_ANNOTATION);
                addressed = address::to_topic(to.as_text().unwrap_or_default(), kind, broker);
                match &addressed {
                    Ok(topic) => topic.as_topic(),
                    Err(fault) => {
                        let reason = format!("the message's `to`: {}", fault.text);
                        builder.refuse(RefusalCode::Invalid, reason);
                        return Ok(());
                    }
                }
            }
        };
        let (id, reply_to) =
            (ids::spell(id), reply_to.as_text().and_then(|text| self.reply_topic(text, broker)));
        let spelt_correlation = ids::spell(correlation);
        let correlation = if let Value::Binary(bytes) = correlation {
            Some(bytes)
        } else {
            spelt_correlation.as_deref().map(str::as_bytes)
        };
        let (mut structured, mut form) = (Vec::new(), Vec::new());
        let typed = jms::typed_properties(self.application);
        let headers = [
            Some(Field::Native(NATIVE, native)),
            JmsForm { body: self.jms_body(&mut structured), properties: typed.pairs() }
                .to_field(&mut form),
            id.as_deref().map(Field::Id),
            correlation.map(Field::CorrelationId),
            reply_to.as_deref().map(Field::ReplyTo),
            content_type.as_text().or(implied_type).map(Field::ContentType),
            subject.as_text().map(Field::Type),
        ];
        let properties = self.application.pairs().filter_map(|(name, value)| {
            Some((name.as_text()?, property_value(value).ok_or_else(|| json::text(value))))
        });
        let properties: Vec<_> = properties.collect();
        let properties = properties.iter().map(|(name, value)| {
            Field::Property(
                name,
                value.as_ref().map_or_else(|text| message::Value::Text(text), |value| *value),
            )
        });
        let headers = headers.into_iter().chain(jmsx_properties(user, group, group_sequence));
        let fields: Vec<Field> = headers.flatten().chain(properties).collect();
        let moment = |value| {
            if let Value::Timestamp(ms @ 1..) = value { Some(Millis(ms as u64)) } else { None }
        };
        let (time, expiry) = (
            moment(created).unwrap_or(now),
            expiry.or(moment(absolute_expiry)).unwrap_or(Millis::NEVER),
        );
        builder.push_scheduled(
            &MessageDraft {
                topic,
                class,
                at_least_once: true,
                time,
                expiry,
                fields: &fields,
                body,
            },
            schedule,
            now,
        );
        Ok(())
    }
}

/// JMS shows these three fields of the properties section as properties, so selectors name them so.
fn jmsx_properties<'a>(
    user: Value<'a>,
    group: Value<'a>,
    group_sequence: Value<'a>,
) -> [Option<Field<'a>>; 3] {
    let text = |name, text| Field::Property(name, message::Value::Text(text));
    let user = match user {
        Value::Binary(bytes @ [_, ..]) => str::from_utf8(bytes).ok(),
        _ => None,
    };
    let group_sequence = match group_sequence {
        // Some clients write 0 for a message that is in no group.
        Value::Unsigned(0) if group == Value::Null => None,
        // JMS has it as an int, and sends a negative one as a large number.
        Value::Unsigned(number) => Some(message::Value::Int((number as i32).into())),
        _ => None,
    };
    [
        user.map(|user| text(USER_PROPERTY, user)),
        group.as_text().map(|group| text(GROUP_PROPERTY, group)),
        group_sequence.map(|number| Field::Property(GROUP_SEQUENCE, number)),
    ]
}

/// An application property's value as the broker's, or `None` if it can only be given as text.
fn property_value(value: Value<'_>) -> Option<message::Value<'_>> {
    Some(match value {
        Value::Null => message::Value::Null,
        Value::Bool(flag) => message::Value::Bool(flag),
        Value::Unsigned(number) => {
            number.try_into().map_or(message::Value::Float(number as f64), message::Value::Int)
        }
        Value::Signed(number) | Value::Timestamp(number) => message::Value::Int(number),
        Value::Float(number) => message::Value::Float(number),
        Value::Binary(bytes) => message::Value::Bytes(bytes),
        other => message::Value::Text(other.as_text()?),
    })
}
