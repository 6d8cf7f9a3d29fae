//! Derives the fields and the body that selectors and other protocols see.

use std::borrow::Cow;
use std::time::Duration;

use super::native::{self, NATIVE};
use super::{CLIENT_ID_PROPERTY, schedule};
use crate::broker::client::{ClientApi, PublicationBuilder, RefusalCode, Schedule};
use crate::message::{Class, Field, MessageDraft, Millis, Priority, Value};
use crate::protocol::jms::{
    JSON_TYPE, JavaText, JmsBody, JmsForm, JmsValue, MAX_PROPERTIES, OBJECT_TYPE, PairsWriter,
    TEXT_TYPE, USER_PROPERTY,
};
use crate::protocol::smqp::address;
use crate::protocol::smqp::codec::{Body, Destination, DestinationKind, Message};
use crate::topic::TopicBuf;

/// What a body is to the broker.
struct Content<'a> {
    bytes: Cow<'a, [u8]>,
    content_type: Option<&'static str>,
    form: JmsBody<'a>,
    /// Whether an SMQP consumer's body can be made from these.
    is_exact: bool,
}

impl<'a> Content<'a> {
    #[inline]
    fn of(body: Body<'a>) -> Self {
        let plain = |bytes, content_type, is_exact| Self {
            bytes,
            content_type,
            form: JmsBody::Plain,
            is_exact,
        };
        let rendered = |form: JmsBody<'a>| Self {
            form,
            ..plain(form.to_json().into(), Some(JSON_TYPE), true)
        };
        match body {
            Body::Bytes(bytes) => plain(bytes.into(), None, true),
            Body::Absent => Self { form: JmsBody::Absent, ..plain(Cow::default(), None, true) },
            Body::Map(pairs) => rendered(JmsBody::Map(pairs)),
            Body::Stream(values) => rendered(JmsBody::Stream(values)),
            Body::Object(bytes) => {
                plain(bytes.unwrap_or_default().into(), Some(OBJECT_TYPE), bytes.is_some())
            }
            Body::Text(None) => plain(Cow::default(), Some(TEXT_TYPE), false),
            Body::Text(Some(mut pieces)) => {
                // A cut can fall inside a surrogate pair, so the pieces are joined first.
                let mut whole = JavaText::default();
                std::iter::from_fn(|| JavaText::read(&mut pieces).ok())
                    .for_each(|piece| whole.append(piece));
                let exact = whole.exactly();
                let is_exact = exact.is_some();
                let bytes = match exact.unwrap_or_else(|| whole.decode()) {
                    Cow::Borrowed(text) => text.as_bytes().into(),
                    Cow::Owned(text) => text.into_bytes().into(),
                };
                plain(bytes, Some(TEXT_TYPE), is_exact)
            }
        }
    }
}

/// A property's value as the broker's. `text` is the value as text, if it is any.
fn property_value<'a>(value: &JmsValue<'a>, text: Option<&'a str>) -> Value<'a> {
    match *value {
        JmsValue::Int(number) => Value::Int(number.into()),
        JmsValue::Long(number) => Value::Int(number),
        JmsValue::Short(number) => Value::Int(number.into()),
        JmsValue::Byte(number) => Value::Int(number.into()),
        JmsValue::Double(number) => Value::Float(number),
        JmsValue::Float(number) => Value::Float(number.into()),
        JmsValue::Bool(flag) => Value::Bool(flag),
        JmsValue::Bytes(bytes) => Value::Bytes(bytes),
        JmsValue::Char(_) | JmsValue::Text(_) | JmsValue::Null => {
            text.map_or(Value::Null, Value::Text)
        }
    }
}

/// Where the messages for one destination go.
struct Target<'a> {
    destination: Destination<'a>,
    topic: TopicBuf,
    /// The topic as it was written, if it is also a pattern.
    predicate: Option<String>,
}

/// Adds a client's messages to publications.
pub struct Translator<'a> {
    broker: &'a ClientApi,
    max_message_bytes: usize,
    now: Millis,
    /// The last message's, which the next one usually shares.
    target: Option<Target<'a>>,
    /// The last message's type and head, and the position after that message.
    last_head: (&'a [u8], u32),
    /// Room for a message's native field.
    native: Vec<u8>,
}

impl<'a> Translator<'a> {
    pub fn new(broker: &'a ClientApi, now: Millis) -> Self {
        Self {
            broker,
            max_message_bytes: broker.config().topics.max_message_bytes,
            now,
            target: None,
            last_head: (&[], 0),
            native: Vec::new(),
        }
    }

    /// Adds the message, or its refusal.
    #[inline]
    pub fn push(&mut self, message: &Message<'a>, builder: &mut PublicationBuilder<'_>) {
        // A producer that disables ids and timestamps often sends the same head again and again.
        let is_alike = self.last_head == (message.encoded_head, builder.position())
            && message.size() <= self.max_message_bytes;
        if !matches!(message.body, Body::Bytes(body) if is_alike && builder.push_with_same_headers(body))
        {
            self.translate(message, builder);
        }
        self.last_head = (message.encoded_head, builder.position());
    }

    fn translate(&mut self, message: &Message<'a>, builder: &mut PublicationBuilder<'_>) {
        builder.allow_translations();
        if let Err((code, reason)) = self.check(message, builder) {
            return builder.refuse(code, reason);
        }
        let (Some(target), head) = (&self.target, &message.head()) else { return };
        let mut schedule = Schedule::default();
        for (name, value) in head.properties.iter() {
            if let Err(problem) = schedule::read(&name, &value, &mut schedule) {
                return builder.refuse(RefusalCode::Invalid, problem.to_string());
            }
        }
        let content = Content::of(message.body);
        native::write(message, head.timestamp_ms, !content.is_exact, &mut self.native);
        let decode = |text: &Option<JavaText<'a>>| text.as_ref().map(JavaText::decode);
        let (id, correlation_id) = (decode(&head.id), decode(&head.correlation_id));
        let (jms_type, user) = (decode(&head.jms_type), decode(&head.user));
        // Only on a temporary topic does noLocal depend on this property.
        let is_temporary_topic = target.destination.kind == DestinationKind::TemporaryTopic;
        let client_id =
            head.client_id.as_ref().filter(|_| is_temporary_topic).map(JavaText::decode);
        let reply_to = head.reply_to.as_ref().and_then(|to| address::reply_topic(to, self.broker));
        let (mut typed, mut form) = (PairsWriter::default(), Vec::new());
        let properties = Vec::from_iter(head.properties.iter().map(|(name, value)| {
            if value.needs_its_type() {
                typed.push(&name, &value);
            }
            (name.decode(), value.as_text(), value)
        }));
        let text_property = |name, text| Field::Property(name, Value::Text(text));
        let headers = [
            target.predicate.as_deref().map(Field::Predicate),
            Some(Field::Native(NATIVE, &self.native)),
            JmsForm { body: content.form, properties: typed.pairs() }.to_field(&mut form),
            id.as_deref().map(Field::Id),
            correlation_id.as_deref().map(|id| Field::CorrelationId(id.as_bytes())),
            reply_to.as_deref().map(Field::ReplyTo),
            content.content_type.map(Field::ContentType),
            jms_type.as_deref().map(Field::Type),
            user.as_deref().map(|user| text_property(USER_PROPERTY, user)),
            client_id.as_deref().map(|id| text_property(CLIENT_ID_PROPERTY, id)),
        ];
        let mut fields = Vec::with_capacity(headers.len() + properties.len());
        fields.extend(headers.into_iter().flatten());
        fields.extend(properties.iter().map(|(name, text, value)| {
            Field::Property(name, property_value(value, text.as_deref()))
        }));
        let positive = |ms: i64| u64::try_from(ms).ok().filter(|ms| *ms > 0);
        let ttl = positive(head.expiration_ms).map(Duration::from_millis);
        let priority = Priority::new(head.priority.clamp(0, 9) as u32).unwrap_or_default();
        let draft = MessageDraft {
            topic: target.topic.as_topic(),
            class: Class { priority, persistent: head.is_persistent },
            at_least_once: true,
            time: positive(head.timestamp_ms).map_or(self.now, Millis),
            expiry: ttl.map_or(Millis::NEVER, |ttl| self.now + ttl),
            fields: &fields,
            body: &content.bytes,
        };
        builder.push_scheduled(&draft, schedule, self.now);
    }

    /// Checks the limits, and finds the message's target.
    #[inline]
    fn check(
        &mut self,
        message: &Message<'a>,
        builder: &PublicationBuilder<'_>,
    ) -> Result<(), (RefusalCode, String)> {
        let (size, limit) = (message.size(), self.max_message_bytes);
        if size > limit {
            let reason = format!("the message has {size} bytes; the limit is {limit}");
            return Err((RefusalCode::TooLarge, reason));
        } else if message.properties.count > MAX_PROPERTIES {
            let reason = format!("a message has at most {MAX_PROPERTIES} properties");
            return Err((RefusalCode::Invalid, reason));
        }
        let Some(destination) = &message.destination else {
            return Err((RefusalCode::NoSuchQueue, "the message has no destination".into()));
        };
        if self.target.as_ref().is_none_or(|target| target.destination != *destination) {
            let topic = address::to_topic(destination);
            self.target = Some(Target {
                destination: destination.clone(),
                topic: topic.map_err(|problem| (RefusalCode::NoSuchQueue, problem.to_string()))?,
                predicate: (address::topic_or_queue(destination).ok())
                    .filter(|topic| builder.is_predicate(topic)),
            });
        }
        Ok(())
    }
}
