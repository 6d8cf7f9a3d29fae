//! The optional parts of a message. Each is encoded as a tag, a length and its bytes, so an absent
//! field takes no space.

use bytes::BufMut;

/// The value of a property.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// An optional header, or an application's property.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    Id(&'a str),
    CorrelationId(&'a [u8]),
    ReplyTo(&'a str),
    ContentType(&'a str),
    /// `JMSType`, which AMQP calls the subject.
    Type(&'a str),
    /// Properties keep their order, and a name may repeat.
    Property(&'a str, Value<'a>),
    /// The topic as the publisher wrote it, if it is also a pattern for other topics to publish on.
    Predicate(&'a str),
    /// A protocol's number, and bytes that only that protocol understands.
    Native(u8, &'a [u8]),
    /// Makes the message its topic's retained value, unless the current value has a higher stamp.
    Retain(u64),
    /// Marks a retained value that is sent to one new subscription, with this QoS and identifier.
    Replay(u8, u32),
}

// The tags are part of the formats of the store and of links.
const ID: u8 = 1;
const CORRELATION_ID: u8 = 2;
const REPLY_TO: u8 = 3;
const CONTENT_TYPE: u8 = 4;
const TYPE: u8 = 5;
const PREDICATE: u8 = 6;
const NATIVE: u8 = 7;
const RETAIN: u8 = 8;
const REPLAY: u8 = 9;
const NULL: u8 = 16;
const BOOL: u8 = 17;
const INT: u8 = 18;
const FLOAT: u8 = 19;
const TEXT: u8 = 20;
const BYTES: u8 = 21;

impl<'a> Field<'a> {
    /// Calls `use_parts` with the tag and the slices that make up the content.
    fn with_parts<T>(self, use_parts: impl FnOnce(u8, &[&[u8]]) -> T) -> T {
        match self {
            Self::Id(text) => use_parts(ID, &[text.as_bytes()]),
            Self::CorrelationId(bytes) => use_parts(CORRELATION_ID, &[bytes]),
            Self::ReplyTo(text) => use_parts(REPLY_TO, &[text.as_bytes()]),
            Self::ContentType(text) => use_parts(CONTENT_TYPE, &[text.as_bytes()]),
            Self::Type(text) => use_parts(TYPE, &[text.as_bytes()]),
            Self::Predicate(text) => use_parts(PREDICATE, &[text.as_bytes()]),
            Self::Native(protocol, bytes) => use_parts(NATIVE, &[&[protocol], bytes]),
            Self::Retain(stamp) => use_parts(RETAIN, &[&stamp.to_le_bytes()]),
            Self::Replay(qos, id) => use_parts(REPLAY, &[&[qos], &id.to_le_bytes()]),
            Self::Property(name, value) => {
                let (tag, value): (u8, &[u8]) = match value {
                    Value::Null => (NULL, &[]),
                    Value::Bool(flag) => (BOOL, &[u8::from(flag)]),
                    Value::Int(number) => (INT, &number.to_le_bytes()),
                    Value::Float(number) => (FLOAT, &number.to_le_bytes()),
                    Value::Text(text) => (TEXT, text.as_bytes()),
                    Value::Bytes(bytes) => (BYTES, bytes),
                };
                use_parts(tag, &[&(name.len() as u32).to_le_bytes(), name.as_bytes(), value])
            }
        }
    }

    pub(super) fn encoded_len(self) -> usize {
        self.with_parts(|_, parts| 5 + parts.iter().map(|part| part.len()).sum::<usize>())
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        self.with_parts(|tag, parts| {
            out.put_u8(tag);
            out.put_u32_le(parts.iter().map(|part| part.len() as u32).sum());
            parts.iter().for_each(|part| out.put_slice(part));
        });
    }

    /// Takes one field off the front of `bytes`. Returns `None` if there is none or it is
    /// malformed.
    pub(super) fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let (&tag, rest) = bytes.split_first()?;
        let (content, rest) = split_counted(rest)?;
        let text = || str::from_utf8(content).ok();
        let field = match tag {
            ID => Self::Id(text()?),
            CORRELATION_ID => Self::CorrelationId(content),
            REPLY_TO => Self::ReplyTo(text()?),
            CONTENT_TYPE => Self::ContentType(text()?),
            TYPE => Self::Type(text()?),
            PREDICATE => Self::Predicate(text()?),
            NATIVE => Self::Native(*content.first()?, &content[1..]),
            RETAIN => Self::Retain(u64::from_le_bytes(content.try_into().ok()?)),
            REPLAY => {
                Self::Replay(*content.first()?, u32::from_le_bytes(content[1..].try_into().ok()?))
            }
            _ => {
                let (name, value) = split_counted(content)?;
                Self::Property(str::from_utf8(name).ok()?, decode_value(tag, value)?)
            }
        };
        *bytes = rest;
        Some(field)
    }
}

/// The first text property of that name among encoded fields. It decodes no other field.
pub(super) fn text_property<'a>(mut fields: &'a [u8], name: &str) -> Option<&'a [u8]> {
    loop {
        let (&tag, rest) = fields.split_first()?;
        let (content, rest) = split_counted(rest)?;
        if tag == TEXT
            && let Some((found, text)) = split_counted(content)
            && found == name.as_bytes()
        {
            return Some(text);
        }
        fields = rest;
    }
}

/// The bytes of the first native field with that number. It decodes no other field.
pub(super) fn native(mut fields: &[u8], number: u8) -> Option<&[u8]> {
    loop {
        let (&tag, rest) = fields.split_first()?;
        let (content, rest) = split_counted(rest)?;
        if tag == NATIVE && content.first() == Some(&number) {
            return Some(&content[1..]);
        }
        fields = rest;
    }
}

fn decode_value(tag: u8, bytes: &[u8]) -> Option<Value<'_>> {
    Some(match tag {
        NULL => Value::Null,
        BOOL => Value::Bool(*bytes.first()? != 0),
        INT => Value::Int(i64::from_le_bytes(bytes.try_into().ok()?)),
        FLOAT => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        TEXT => Value::Text(str::from_utf8(bytes).ok()?),
        BYTES => Value::Bytes(bytes),
        _ => return None,
    })
}

/// Splits off a 32-bit length and that many bytes.
pub(super) fn split_counted(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}
