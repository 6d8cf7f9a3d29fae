//! Decodes a `PublishRequest` in place, and adds its messages to publications. The numbers are
//! those of the fields in `broker.proto`.

use std::ops::Range;
use std::time::Duration;

use prost::Message as _;
use tonic::Status;

use super::convert::invalid;
use super::wire::{Undecodable, take_field};
use crate::broker::client::{PublicationBuilder, RefusalCode, Schedule};
use crate::message::{Class, Field, GROUP_PROPERTY, MessageDraft, Millis, Priority, Value};
use crate::proto::v1::{self, Persistence};
use crate::topic::{NameError, QueueAddress, TopicBuf};

/// Two bytes on the wire can stand for a message or a property, so these bound the memory that a
/// request takes.
const MAX_MESSAGES: usize = 65_536;
const MAX_PROPERTIES: usize = 262_144;
/// Each message is stored with its topic, so this bounds the work that a small request makes.
const MAX_REPEATED_TOPIC_BYTES: usize = 16 << 20;

impl From<Undecodable> for Status {
    fn from(error: Undecodable) -> Self {
        invalid(error)
    }
}

/// A decoded [`v1::PublishRequest`].
pub enum Request<'a> {
    Open(v1::OpenPublisher),
    Batch(Batch<'a>),
    Finish,
    Empty,
}

/// A decoded [`v1::PublishBatch`], which borrows from the request.
#[derive(Default)]
pub struct Batch<'a> {
    pub first_sequence: u64,
    pub messages: Vec<Message<'a>>,
    /// The size of the batch's encoding.
    pub bytes: usize,
    topic: &'a str,
    /// Consecutive messages with the same headers share one entry.
    pub(super) headers: Vec<Headers<'a>>,
    fields: Vec<Field<'a>>,
    properties: usize,
    /// The last message's encoding and where its body is, unless it has fields.
    last: Option<(&'a [u8], Range<usize>)>,
}

pub struct Message<'a> {
    pub(super) body: &'a [u8],
    /// An index into the batch's `headers`.
    pub(super) headers: usize,
}

/// All of a message but its body.
#[derive(Default, PartialEq)]
pub struct Headers<'a> {
    topic: Option<&'a str>,
    queue: Option<&'a str>,
    persistence: i32,
    pub(super) priority: Option<u32>,
    ttl_ms: u64,
    pub(super) time_ms: u64,
    schedule: Schedule,
    /// A range of the batch's `fields`.
    fields: Range<usize>,
}

impl<'a> Request<'a> {
    /// As protocol buffers have it, the last kind wins, and repeats of one kind are merged.
    pub fn read(mut bytes: &'a [u8]) -> Result<Self, Status> {
        let mut request = Self::Empty;
        while let Some((number, value)) = take_field(&mut bytes)? {
            request = match (number, request) {
                (1, before) => {
                    let mut open =
                        if let Self::Open(open) = before { open } else { Default::default() };
                    open.merge(value.bytes()?).map_err(invalid)?;
                    Self::Open(open)
                }
                (2, Self::Batch(batch)) => Self::Batch(batch.merge(value.bytes()?)?),
                (2, _) => Self::Batch(Batch::default().merge(value.bytes()?)?),
                (3, _) => v1::FinishPublisher::decode(value.bytes()?)
                    .map(|_| Self::Finish)
                    .map_err(invalid)?,
                (_, unchanged) => unchanged,
            };
        }
        match request {
            Self::Batch(batch) if batch.repeats_too_much() => Err(invalid(format!(
                "a batch's topic, repeated for each further message that has it, is at most {} MiB; \
                 send smaller batches",
                MAX_REPEATED_TOPIC_BYTES >> 20
            ))),
            request => Ok(request),
        }
    }
}

fn too_many() -> Status {
    invalid(format!("a batch has at most {MAX_MESSAGES} messages and {MAX_PROPERTIES} properties"))
}

impl<'a> Batch<'a> {
    fn repeats_too_much(&self) -> bool {
        let max_count = MAX_REPEATED_TOPIC_BYTES / self.topic.len().max(1) + 1;
        let headers = self.messages.iter().map(|message| &self.headers[message.headers]);
        self.messages.len() > max_count
            && headers.filter(|headers| headers.topic.is_none() && headers.queue.is_none()).count()
                > max_count
    }

    fn merge(mut self, mut bytes: &'a [u8]) -> Result<Self, Status> {
        self.bytes += bytes.len();
        while let Some((number, value)) = take_field(&mut bytes)? {
            match number {
                1 => self.first_sequence = value.varint()?,
                2 => self.topic = value.text()?,
                3 if self.messages.len() == MAX_MESSAGES => return Err(too_many()),
                3 => self.add(value.bytes()?)?,
                _ => {}
            }
        }
        Ok(self)
    }

    /// A message that differs from the last in its body's content only is not decoded.
    #[inline]
    fn add(&mut self, encoded: &'a [u8]) -> Result<(), Status> {
        let body = match &self.last {
            Some((last, body))
                if last.len() == encoded.len()
                    && encoded.starts_with(&last[..body.start])
                    && encoded.ends_with(&last[body.end..]) =>
            {
                body.clone()
            }
            _ => self.add_headers(encoded)?,
        };
        self.messages.push(Message { body: &encoded[body], headers: self.headers.len() - 1 });
        Ok(())
    }

    /// Decodes a message's headers into the batch, and returns where its body is in `encoded`.
    fn add_headers(&mut self, encoded: &'a [u8]) -> Result<Range<usize>, Status> {
        let (mut headers, mut body, first_field) = (Headers::default(), 0..0, self.fields.len());
        let (mut bytes, mut group) = (encoded, "");
        let mut named: Option<[Option<Field<'a>>; 5]> = None;
        while let Some((number, value)) = take_field(&mut bytes)? {
            match number {
                1 => headers.topic = Some(value.text()?).filter(|text| !text.is_empty()),
                2 => {
                    let end = encoded.len() - bytes.len();
                    body = end - value.bytes()?.len()..end;
                }
                3 => headers.persistence = value.varint()? as i32,
                4 => headers.priority = Some(value.varint()? as u32),
                5 => headers.ttl_ms = value.varint()?,
                6 => headers.time_ms = value.varint()?,
                7 if self.properties == MAX_PROPERTIES => return Err(too_many()),
                7 => {
                    self.properties += 1;
                    self.fields.push(property(value.bytes()?)?);
                }
                8..=12 => {
                    let header = match number {
                        8 => Field::Id(value.text()?),
                        9 => Field::CorrelationId(value.bytes()?),
                        10 => Field::ReplyTo(value.text()?),
                        11 => Field::ContentType(value.text()?),
                        _ => Field::Type(value.text()?),
                    };
                    named.get_or_insert_default()[number as usize - 8] =
                        (!value.bytes()?.is_empty()).then_some(header);
                }
                13 => headers.queue = Some(value.text()?).filter(|text| !text.is_empty()),
                14 => group = value.text()?,
                15 => headers.schedule.delay_ms = value.varint()?,
                16 => headers.schedule.time_ms = value.varint()?,
                _ => {}
            }
        }
        if !group.is_empty() {
            let is_group =
                |field: &mut Field<'_>| matches!(field, Field::Property(GROUP_PROPERTY, _));
            self.fields.extract_if(first_field.., is_group).for_each(drop);
            self.fields.push(Field::Property(GROUP_PROPERTY, Value::Text(group)));
        }
        if let Some(named) = named {
            self.fields.splice(first_field..first_field, named.into_iter().flatten());
        }
        headers.fields = first_field..self.fields.len();
        self.last = headers.fields.is_empty().then(|| (encoded, body.clone()));
        if self.headers.last() != Some(&headers) {
            self.headers.push(headers);
        }
        Ok(body)
    }
}

fn property(mut bytes: &[u8]) -> Result<Field<'_>, Undecodable> {
    let (mut name, mut content) = ("", Value::Null);
    while let Some((number, value)) = take_field(&mut bytes)? {
        match number {
            1 => name = value.text()?,
            2 => content = Value::Text(value.text()?),
            3 => {
                content = value
                    .varint()
                    .map(|zigzag| Value::Int((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)))?
            }
            4 => content = Value::Float(value.double()?),
            5 => content = Value::Bool(value.varint()? != 0),
            6 => content = Value::Bytes(value.bytes()?),
            _ => {}
        }
    }
    Ok(Field::Property(name, content))
}

/// Why one message of a batch is refused as invalid.
#[derive(Clone, Debug, thiserror::Error)]
enum InvalidMessage {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("a message has a topic or a queue, not both")]
    TopicAndQueue,
    #[error("the priority must be from 0 to 9")]
    Priority,
    #[error("the persistence is not one of the three")]
    Persistence,
}

/// Where a message goes: its topic, and a predicate field if the topic's text is also a predicate.
type Target<'a> = Result<(TopicBuf, Option<Field<'a>>), InvalidMessage>;

fn dotted<'a>(text: &'a str, publication: &PublicationBuilder<'_>) -> Target<'a> {
    let topic = TopicBuf::dotted(text)?;
    Ok((topic, publication.is_predicate(text).then_some(Field::Predicate(text))))
}

/// Reads a batch's messages into publications.
pub struct BatchReader<'a> {
    batch: &'a Batch<'a>,
    /// The batch's topic, which is parsed once however many messages use it.
    batch_target: Option<Target<'a>>,
    /// The last queue and topic that a message named itself, and their target.
    last_target: Option<([Option<&'a str>; 2], Target<'a>)>,
    last_headers: Option<usize>,
}

impl<'a> BatchReader<'a> {
    pub fn new(batch: &'a Batch<'a>) -> Self {
        Self { batch, batch_target: None, last_target: None, last_headers: None }
    }

    fn target(
        &mut self,
        headers: &Headers<'a>,
        publication: &PublicationBuilder<'_>,
    ) -> &Target<'a> {
        let written = [headers.queue, headers.topic];
        if written == [None, None] {
            return self.batch_target.get_or_insert_with(|| dotted(self.batch.topic, publication));
        }
        self.last_target.take_if(|(last, _)| *last != written);
        let read = || match written {
            [None, Some(topic)] => dotted(topic, publication),
            [Some(queue), None] => QueueAddress::parse(queue)
                .to_topic()
                .map(|topic| (topic, None))
                .map_err(InvalidMessage::Name),
            // A message that is published as it was delivered has both its queue and that queue's
            // address.
            [_, Some(topic)] if QueueAddress::is_root(topic) => dotted(topic, publication),
            _ => Err(InvalidMessage::TopicAndQueue),
        };
        &self.last_target.get_or_insert_with(|| (written, read())).1
    }

    #[inline]
    pub fn push(
        &mut self,
        message: &Message<'a>,
        now: Millis,
        publication: &mut PublicationBuilder<'_>,
    ) {
        let is_alike = self.last_headers.replace(message.headers) == Some(message.headers);
        if !(is_alike && publication.push_with_same_headers(message.body))
            && let Err(reason) =
                self.try_push(&self.batch.headers[message.headers], message.body, now, publication)
        {
            publication.refuse(RefusalCode::Invalid, reason.to_string());
        }
    }

    fn try_push(
        &mut self,
        headers: &Headers<'a>,
        body: &[u8],
        now: Millis,
        publication: &mut PublicationBuilder<'_>,
    ) -> Result<(), InvalidMessage> {
        let batch = self.batch;
        let (topic, predicate) =
            self.target(headers, publication).as_ref().map_err(InvalidMessage::clone)?;
        let default = publication.permit(topic.as_topic()).default_class;
        let priority = headers
            .priority
            .map_or(Some(default.priority), Priority::new)
            .ok_or(InvalidMessage::Priority)?;
        let persistent = match Persistence::try_from(headers.persistence) {
            Ok(Persistence::AsTopic) => default.persistent,
            Ok(persistence) => persistence == Persistence::Persistent,
            Err(_) => return Err(InvalidMessage::Persistence),
        };
        let fields = &batch.fields[headers.fields.clone()];
        let with_predicate = predicate.map(|predicate| [&[predicate], fields].concat());
        let draft = MessageDraft {
            topic: topic.as_topic(),
            class: Class { priority, persistent },
            at_least_once: false,
            time: if headers.time_ms == 0 { now } else { Millis(headers.time_ms) },
            expiry: if headers.ttl_ms == 0 {
                Millis::NEVER
            } else {
                now + Duration::from_millis(headers.ttl_ms)
            },
            fields: with_predicate.as_deref().unwrap_or(fields),
            body,
        };
        publication.push_scheduled(&draft, headers.schedule, now);
        Ok(())
    }
}
