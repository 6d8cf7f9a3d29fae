//! From a `PublishRequest` to publications. The numbers are those of the fields in `broker.proto`.

use std::ops::Range;
use std::time::Duration;

use prost::Message as _;
use tonic::Status;

use super::convert::invalid;
use super::wire::{Undecodable, take_field};
use crate::broker::{PublicationBuilder, RefusalCode};
use crate::message::{Class, Draft, Field, Millis, Priority, Value};
use crate::proto::v1::{self, Persistence};
use crate::topic::{QueueAddress, TopicBuf};

/// Two bytes on the wire can stand for either, so these bound the memory that a request takes.
const MAX_MESSAGES: usize = 65_536;
const MAX_PROPERTIES: usize = 262_144;
/// Each message is stored with its topic, so this bounds the work that a small request makes.
const MAX_REPEATED_TOPIC_BYTES: usize = 16 << 20;

impl From<Undecodable> for Status {
    fn from(error: Undecodable) -> Self {
        invalid(error)
    }
}

pub enum Request<'a> {
    Open(v1::OpenPublisher),
    Batch(Batch<'a>),
    Finish,
    Empty,
}

#[derive(Default)]
pub struct Batch<'a> {
    pub first_sequence: u64,
    pub messages: Vec<Message<'a>>,
    /// The size of its encoding.
    pub bytes: usize,
    topic: &'a str,
    /// Neighbours that have the same share them.
    pub(super) headers: Vec<Headers<'a>>,
    fields: Vec<Field<'a>>,
    properties: usize,
    /// The last message's encoding and where its body is, unless it has fields.
    last: Option<(&'a [u8], Range<usize>)>,
}

pub struct Message<'a> {
    pub(super) body: &'a [u8],
    /// Among the batch's.
    pub(super) headers: usize,
}

#[derive(Default, PartialEq)]
pub struct Headers<'a> {
    topic: Option<&'a str>,
    queue: Option<&'a str>,
    persistence: i32,
    pub(super) priority: Option<u32>,
    ttl_ms: u64,
    pub(super) time_ms: u64,
    /// Among the batch's.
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
        let most = MAX_REPEATED_TOPIC_BYTES / self.topic.len().max(1) + 1;
        let headers = self.messages.iter().map(|message| &self.headers[message.headers]);
        self.messages.len() > most
            && headers.filter(|own| own.topic.is_none() && own.queue.is_none()).count() > most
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

    /// Returns where the body is.
    fn add_headers(&mut self, encoded: &'a [u8]) -> Result<Range<usize>, Status> {
        let (mut own, mut body, first_field) = (Headers::default(), 0..0, self.fields.len());
        let mut bytes = encoded;
        let mut named: Option<[Option<Field<'a>>; 5]> = None;
        while let Some((number, value)) = take_field(&mut bytes)? {
            match number {
                1 => own.topic = Some(value.text()?).filter(|text| !text.is_empty()),
                2 => {
                    let end = encoded.len() - bytes.len();
                    body = end - value.bytes()?.len()..end;
                }
                3 => own.persistence = value.varint()? as i32,
                4 => own.priority = Some(value.varint()? as u32),
                5 => own.ttl_ms = value.varint()?,
                6 => own.time_ms = value.varint()?,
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
                13 => own.queue = Some(value.text()?).filter(|text| !text.is_empty()),
                _ => {}
            }
        }
        if let Some(named) = named {
            self.fields.splice(first_field..first_field, named.into_iter().flatten());
        }
        own.fields = first_field..self.fields.len();
        self.last = own.fields.is_empty().then(|| (encoded, body.clone()));
        if self.headers.last() != Some(&own) {
            self.headers.push(own);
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

/// A topic, and its predicate if it is one too.
type Target<'a> = Result<(TopicBuf, Option<Field<'a>>), String>;

fn dotted<'a>(text: &'a str, publication: &PublicationBuilder<'_>) -> Target<'a> {
    let topic = TopicBuf::dotted(text).map_err(|error| error.to_string())?;
    Ok((topic, publication.is_predicate(text).then_some(Field::Predicate(text))))
}

/// Reads a batch's messages into publications.
pub struct Inbound<'a> {
    batch: &'a Batch<'a>,
    /// Worked out once, however many messages leave it to the batch.
    batch_target: Option<Target<'a>>,
    /// The last that a message named itself, with the queue and the topic that it gave.
    last_target: Option<([Option<&'a str>; 2], Target<'a>)>,
    last_headers: Option<usize>,
}

impl<'a> Inbound<'a> {
    pub fn new(batch: &'a Batch<'a>) -> Self {
        Self { batch, batch_target: None, last_target: None, last_headers: None }
    }

    fn target(
        &mut self,
        message: &Headers<'a>,
        publication: &PublicationBuilder<'_>,
    ) -> &Target<'a> {
        let written = [message.queue, message.topic];
        if written == [None, None] {
            return self.batch_target.get_or_insert_with(|| dotted(self.batch.topic, publication));
        }
        self.last_target.take_if(|(last, _)| *last != written);
        let read = || match written {
            [None, Some(topic)] => dotted(topic, publication),
            [Some(queue), None] => QueueAddress::parse(queue)
                .to_topic()
                .map(|topic| (topic, None))
                .map_err(|error| error.to_string()),
            // As it was delivered.
            [_, Some(topic)] if QueueAddress::is_root(topic) => dotted(topic, publication),
            _ => Err("a message has a topic or a queue, not both".into()),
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
        if !(is_alike && publication.push_alike(message.body))
            && let Err(reason) =
                self.try_push(&self.batch.headers[message.headers], message.body, now, publication)
        {
            publication.refuse(RefusalCode::Invalid, reason);
        }
    }

    fn try_push(
        &mut self,
        message: &Headers<'a>,
        body: &[u8],
        now: Millis,
        publication: &mut PublicationBuilder<'_>,
    ) -> Result<(), String> {
        let batch = self.batch;
        let (topic, predicate) =
            self.target(message, publication).as_ref().map_err(String::clone)?;
        let default = publication.permit(topic.as_topic()).default_class;
        let priority = message
            .priority
            .map_or(Some(default.priority), Priority::new)
            .ok_or("the priority must be from 0 to 9")?;
        let persistent = match Persistence::try_from(message.persistence) {
            Ok(Persistence::AsTopic) => default.persistent,
            Ok(persistence) => persistence == Persistence::Persistent,
            Err(_) => return Err("the persistence is not one of the three".into()),
        };
        let fields = &batch.fields[message.fields.clone()];
        let with_predicate = predicate.map(|predicate| [&[predicate], fields].concat());
        let draft = Draft {
            topic: topic.as_topic(),
            class: Class { priority, persistent },
            repeatable: false,
            time: if message.time_ms == 0 { now } else { Millis(message.time_ms) },
            expiry: if message.ttl_ms == 0 {
                Millis::NEVER
            } else {
                now + Duration::from_millis(message.ttl_ms)
            },
            fields: with_predicate.as_deref().unwrap_or(fields),
            body,
        };
        publication.push(&draft, now);
        Ok(())
    }
}
