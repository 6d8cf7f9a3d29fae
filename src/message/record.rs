//! One message, as it is written and read.
//!
//! ```text
//! length u32 | flags u8 | time u64 | topic length u16 | topic | [expiry u64] | [length u32, fields] | body
//! ```
//!
//! Numbers are little-endian. The low five bits of the flags are the [`Class`].

use bytes::BufMut;

use super::field::{Field, Value, native, split_counted, text_property};
use super::time::Millis;
use crate::topic::{QueueAddress, Topic};

/// The text property that names a message's group.
pub const GROUP_PROPERTY: &str = "JMSXGroupID";

const CLASS_BITS: u8 = 0x1f;
const HAS_EXPIRY: u8 = 0x20;
const HAS_FIELDS: u8 = 0x40;
const AT_LEAST_ONCE: u8 = 0x80;
pub(super) const LENGTH_BYTES: usize = 4;
const FIXED_BYTES: usize = LENGTH_BYTES + 1 + 8 + 2;

/// A message's priority, from 0 to 9. A higher priority is delivered first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    pub const fn new(value: u32) -> Option<Self> {
        if value <= 9 { Some(Self(value as u8)) } else { None }
    }

    pub fn get(self) -> u8 {
        self.0
    }
}

/// A priority and a persistence. Messages keep their order only within a class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class {
    pub priority: Priority,
    pub persistent: bool,
}

impl Class {
    /// Above every priority that a message can have.
    const INHERITED: Priority = Priority(10);

    /// The class under which a queue keeps the messages that it has inherited from another member of
    /// its cluster. They are older than its own, so they are delivered first.
    pub fn inherited(self) -> Self {
        Self { priority: Self::INHERITED, ..self }
    }

    pub fn is_inherited(self) -> bool {
        self.priority == Self::INHERITED
    }

    /// Reads the class of a queue's entry. Unlike a message's, it may be an inherited one.
    pub fn from_stored_code(code: u32) -> Option<Self> {
        let inherited = Self { priority: Self::INHERITED, persistent: code & 1 == 1 };
        Self::from_code(code).or((code == u32::from(inherited.code())).then_some(inherited))
    }

    /// The class as five bits, as it is stored and sent.
    pub fn code(self) -> u8 {
        self.priority.0 << 1 | u8::from(self.persistent)
    }

    pub fn from_code(code: u32) -> Option<Self> {
        Some(Self { priority: Priority::new(code >> 1)?, persistent: code & 1 == 1 })
    }
}

/// A message that is yet to be encoded. It borrows its parts from the protocol's input.
#[derive(Clone, Copy, Debug)]
pub struct MessageDraft<'a> {
    pub topic: Topic<'a>,
    pub class: Class,
    /// The publisher asked for at-least-once delivery, and not for exactly-once.
    pub at_least_once: bool,
    pub time: Millis,
    pub expiry: Millis,
    pub fields: &'a [Field<'a>],
    pub body: &'a [u8],
}

impl<'a> MessageDraft<'a> {
    /// A message with no expiry and no fields.
    pub fn new(topic: Topic<'a>, class: Class, body: &'a [u8]) -> Self {
        Self {
            topic,
            class,
            at_least_once: false,
            time: Millis(0),
            expiry: Millis::NEVER,
            fields: &[],
            body,
        }
    }

    /// The size that the limit on messages applies to: the body and the fields.
    pub fn size(&self) -> usize {
        self.body.len() + self.fields_len()
    }

    fn fields_len(&self) -> usize {
        self.fields.iter().map(|field| field.encoded_len()).sum()
    }

    /// The size of the message's record in a batch.
    pub fn encoded_len(&self) -> usize {
        let optional = 8 * usize::from(self.expiry != Millis::NEVER)
            + 4 * usize::from(!self.fields.is_empty());
        FIXED_BYTES + self.topic.internal().len() + optional + self.size()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let (topic, length) = (self.topic.internal().as_bytes(), self.encoded_len());
        let mut flags = self.class.code() | if self.at_least_once { AT_LEAST_ONCE } else { 0 };
        if self.expiry != Millis::NEVER {
            flags |= HAS_EXPIRY;
        }
        if !self.fields.is_empty() {
            flags |= HAS_FIELDS;
        }
        out.reserve(length);
        let mut fixed = [flags; FIXED_BYTES];
        fixed[..4].copy_from_slice(&(length as u32 - 4).to_le_bytes());
        fixed[5..13].copy_from_slice(&self.time.0.to_le_bytes());
        fixed[13..].copy_from_slice(&(topic.len() as u16).to_le_bytes());
        out.extend_from_slice(&fixed);
        out.extend_from_slice(topic);
        if flags & HAS_EXPIRY != 0 {
            out.put_u64_le(self.expiry.0);
        }
        if flags & HAS_FIELDS != 0 {
            out.put_u32_le(self.fields_len() as u32);
            self.fields.iter().for_each(|field| field.encode(out));
        }
        out.extend_from_slice(self.body);
    }
}

/// A message that is read in place, in its batch's buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub class: Class,
    pub at_least_once: bool,
    pub time: Millis,
    pub expiry: Millis,
    pub body: &'a [u8],
    topic: &'a [u8],
    fields: &'a [u8],
}

impl<'a> Message<'a> {
    /// Splits a record, without its length prefix, into its parts.
    pub(super) fn decode(record: &'a [u8]) -> Option<Self> {
        let (&flags, rest) = record.split_first()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (topic_len, rest) = rest.split_first_chunk()?;
        let (topic, mut body) = rest.split_at_checked(u16::from_le_bytes(*topic_len).into())?;
        let mut expiry = Millis::NEVER;
        if flags & HAS_EXPIRY != 0 {
            let (bytes, rest) = body.split_first_chunk()?;
            (expiry, body) = (Millis(u64::from_le_bytes(*bytes)), rest);
        }
        let mut fields: &[u8] = &[];
        if flags & HAS_FIELDS != 0 {
            (fields, body) = split_counted(body)?;
        }
        let class = Class::from_code((flags & CLASS_BITS).into())?;
        Some(Self {
            class,
            at_least_once: flags & AT_LEAST_ONCE != 0,
            time: Millis(u64::from_le_bytes(*time)),
            expiry,
            body,
            topic,
            fields,
        })
    }

    /// Whether the topic and the fields can be read. `decode` does not check them.
    pub(super) fn is_well_formed(&self) -> bool {
        let mut fields = self.fields;
        while Field::decode(&mut fields).is_some() {}
        fields.is_empty()
            && str::from_utf8(self.topic).is_ok_and(|name| Topic::from_internal(name).is_ok())
    }

    pub fn topic(&self) -> Topic<'a> {
        Topic::from_internal_unchecked(str::from_utf8(self.topic).unwrap_or_default())
    }

    /// The queue that the message was sent to, or `None` if it was published on a topic.
    #[inline]
    pub fn queue(&self) -> Option<QueueAddress<'a>> {
        self.topic.starts_with(b"$").then(|| self.topic().queue())?
    }

    /// The topic's internal spelling, for comparing topics without the cost of checking UTF-8.
    pub fn topic_bytes(&self) -> &'a [u8] {
        self.topic
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let mut bytes = self.fields;
        std::iter::from_fn(move || Field::decode(&mut bytes))
    }

    /// The first property of that name.
    pub fn property(&self, name: &str) -> Option<Value<'a>> {
        self.fields().find_map(|field| match field {
            Field::Property(found, value) if found == name => Some(value),
            _ => None,
        })
    }

    /// The name of the message's group, in UTF-8, if it has one.
    pub fn group(&self) -> Option<&'a [u8]> {
        text_property(self.fields, GROUP_PROPERTY).filter(|name| !name.is_empty())
    }

    pub(super) fn native(&self, number: u8) -> Option<&'a [u8]> {
        native(self.fields, number)
    }

    /// As [`MessageDraft::size`].
    pub fn size(&self) -> usize {
        self.body.len() + self.fields.len()
    }

    pub fn retain_stamp(&self) -> Option<u64> {
        self.fields()
            .find_map(|field| if let Field::Retain(stamp) = field { Some(stamp) } else { None })
    }

    /// A draft of the same message with other fields.
    pub fn draft_with_fields(&self, fields: &'a [Field<'a>]) -> MessageDraft<'a> {
        let Self { class, at_least_once, time, expiry, body, .. } = *self;
        MessageDraft { topic: self.topic(), class, at_least_once, time, expiry, fields, body }
    }

    /// The patterns by which the message also goes to topics other than its own.
    pub fn predicates(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.fields().filter_map(|field| match field {
            Field::Predicate(text) => Some(text),
            _ => None,
        })
    }

    pub fn has_predicate(&self) -> bool {
        self.predicates().next().is_some()
    }
}
