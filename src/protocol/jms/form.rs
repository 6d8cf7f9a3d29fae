//! The field that keeps a JMS message's body type and Java types for a client of another protocol.
//!
//! ```text
//! body's kind u8 | properties, as pairs | the pairs of a map, or the values of a stream
//! ```

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::reader::{Reader, Undecodable};
use super::value::{JmsValue, Pairs, Values};
use crate::message::{Field, Message};

/// The number in `Field::Native`. Stored messages have this number and this layout, so neither may
/// change.
const NATIVE: u8 = 13;

/// What kind of JMS message it is.
#[derive(Clone, Copy, Debug)]
pub enum JmsBody<'a> {
    /// Bytes, text or an object, as the content type says.
    Plain,
    /// A message with no body.
    Absent,
    Map(Pairs<'a>),
    Stream(Values<'a>),
}

/// All that JMS knows of a message and the broker's fields do not say.
#[derive(Clone, Copy, Debug)]
pub struct JmsForm<'a> {
    pub body: JmsBody<'a>,
    /// The properties whose values [need their types](JmsValue::needs_its_type).
    pub properties: Pairs<'a>,
}

impl<'a> JmsForm<'a> {
    const PLAIN: Self = Self { body: JmsBody::Plain, properties: Pairs::EMPTY };

    pub fn of(message: &Message<'a>) -> Self {
        let form = message.fields().find_map(|field| match field {
            Field::Native(NATIVE, bytes) => Self::read(&mut Reader(bytes)).ok(),
            _ => None,
        });
        form.unwrap_or(Self::PLAIN)
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        let ([kind], properties) = (reader.array()?, Pairs::read(reader)?);
        let body = match kind {
            1 => JmsBody::Absent,
            2 => JmsBody::Map(Pairs::read(reader)?),
            3 => JmsBody::Stream(Values::read(reader)?),
            _ => JmsBody::Plain,
        };
        Ok(Self { body, properties })
    }

    /// `None` if the message needs no such field.
    #[inline]
    pub fn to_field(self, buffer: &mut Vec<u8>) -> Option<Field<'_>> {
        let (kind, body) = match self.body {
            JmsBody::Plain if self.properties.count == 0 => return None,
            JmsBody::Plain => (0, &[][..]),
            JmsBody::Absent => (1, &[][..]),
            JmsBody::Map(pairs) => (2, pairs.encoded),
            JmsBody::Stream(values) => (3, values.encoded),
        };
        *buffer = [&[kind], self.properties.encoded, body].concat();
        Some(Field::Native(NATIVE, buffer))
    }

    /// The typed properties by name.
    pub fn typed_properties(self) -> HashMap<Cow<'a, str>, JmsValue<'a>> {
        self.properties.iter().map(|(name, value)| (name.decode(), value)).collect()
    }
}

impl JmsBody<'_> {
    /// A map as a JSON object, or a stream as an array. Bytes are in base64.
    pub fn to_json(self) -> Vec<u8> {
        let mut json = Vec::new();
        let out = &mut serde_json::Serializer::new(&mut json);
        // Writing to memory cannot fail.
        let _ = match self {
            Self::Map(pairs) => out.collect_map(pairs.iter().map(|(k, value)| (k.decode(), value))),
            Self::Stream(values) => out.collect_seq(values.iter()),
            Self::Plain | Self::Absent => Ok(()),
        };
        json
    }
}

impl Serialize for JmsValue<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Int(number) => out.serialize_i32(number),
            Self::Long(number) => out.serialize_i64(number),
            Self::Double(number) => out.serialize_f64(number),
            Self::Float(number) => out.serialize_f32(number),
            Self::Bool(flag) => out.serialize_bool(flag),
            Self::Short(number) => out.serialize_i16(number),
            Self::Byte(number) => out.serialize_i8(number),
            Self::Bytes(bytes) => out.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Self::Char(_) | Self::Text(_) | Self::Null => self.as_text().serialize(out),
        }
    }
}
