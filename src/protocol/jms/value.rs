//! The values that a JMS property, map or stream can have.

use std::borrow::Cow;

use bytes::BufMut;

use super::reader::{Reader, Undecodable};
use super::text::JavaText;

/// A null is written as the string of one NUL.
const NULL: &[u8] = b"\xc0\x80";

/// One of Java's primitives, a string, a byte array or null.
#[derive(Clone, Debug, PartialEq)]
pub enum JmsValue<'a> {
    Int(i32),
    Long(i64),
    Double(f64),
    Float(f32),
    Bool(bool),
    Char(u16),
    Short(i16),
    Byte(i8),
    Bytes(&'a [u8]),
    Text(JavaText<'a>),
    Null,
}

impl<'a> JmsValue<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        Ok(match reader.i32()? {
            0 => Self::Int(reader.i32()?),
            1 => Self::Long(reader.i64()?),
            2 => Self::Double(f64::from_be_bytes(reader.array()?)),
            3 => Self::Float(f32::from_be_bytes(reader.array()?)),
            4 => Self::Bool(reader.bool()?),
            5 => Self::Char(u16::from_be_bytes(reader.array()?)),
            6 => Self::Short(i16::from_be_bytes(reader.array()?)),
            7 => Self::Byte(i8::from_be_bytes(reader.array()?)),
            8 => Self::Bytes(reader.bytes()?),
            9 => match JavaText::read(reader)? {
                text if text.as_bytes() == NULL => Self::Null,
                text => Self::Text(text),
            },
            _ => return Err(Undecodable::Malformed("a value has an unknown type")),
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut put = |tag, bytes: &[u8]| {
            out.put_i32(tag);
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Int(number) => put(0, &number.to_be_bytes()),
            Self::Long(number) => put(1, &number.to_be_bytes()),
            Self::Double(number) => put(2, &number.to_be_bytes()),
            Self::Float(number) => put(3, &number.to_be_bytes()),
            Self::Bool(flag) => put(4, &[u8::from(*flag)]),
            Self::Char(unit) => put(5, &unit.to_be_bytes()),
            Self::Short(number) => put(6, &number.to_be_bytes()),
            Self::Byte(number) => put(7, &number.to_be_bytes()),
            Self::Bytes(bytes) => {
                put(8, &(bytes.len() as u32).to_be_bytes());
                out.extend_from_slice(bytes);
            }
            Self::Text(text) => {
                put(9, &[]);
                text.write(out);
            }
            Self::Null => Self::Text(JavaText::new("\0")).write(out),
        }
    }

    /// A string or a character as text.
    pub fn as_text(&self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text.decode()),
            Self::Char(unit) => Some(String::from_utf16_lossy(&[*unit]).into()),
            _ => None,
        }
    }

    /// Whether the broker's own property would come back as another type. That has only 64-bit
    /// numbers, and an integer is delivered as an int if it fits.
    pub fn needs_its_type(&self) -> bool {
        match self {
            Self::Long(number) => i32::try_from(*number).is_ok(),
            Self::Float(_) | Self::Char(_) | Self::Short(_) | Self::Byte(_) => true,
            _ => false,
        }
    }
}

/// The checked values of a stream.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    /// With the count in front.
    pub encoded: &'a [u8],
}

impl<'a> Values<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        Ok(Self { encoded: reader.with_encoding(|list| list.list(JmsValue::read))?.1 })
    }

    pub fn iter(self) -> impl Iterator<Item = JmsValue<'a>> {
        let mut items = Reader(&self.encoded[4..]);
        std::iter::from_fn(move || JmsValue::read(&mut items).ok())
    }
}

/// The checked names and values of a map, or of a message's properties.
#[derive(Clone, Copy, Debug)]
pub struct Pairs<'a> {
    pub count: u32,
    /// With the count in front.
    pub encoded: &'a [u8],
}

fn read_pair<'a>(reader: &mut Reader<'a>) -> Result<(JavaText<'a>, JmsValue<'a>), Undecodable> {
    Ok((JavaText::read(reader)?, JmsValue::read(reader)?))
}

impl<'a> Pairs<'a> {
    pub const EMPTY: Self = Self { count: 0, encoded: &[0; 4] };

    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        let ((count, _), encoded) = reader.with_encoding(|list| list.list(read_pair))?;
        Ok(Self { count, encoded })
    }

    pub fn iter(self) -> impl Iterator<Item = (JavaText<'a>, JmsValue<'a>)> {
        let mut items = Reader(&self.encoded[4..]);
        std::iter::from_fn(move || read_pair(&mut items).ok())
    }
}

/// Collects pairs. It allocates only once there is one.
#[derive(Default)]
pub struct PairsWriter {
    count: u32,
    encoded: Vec<u8>,
}

impl PairsWriter {
    pub fn push(&mut self, name: &JavaText<'_>, value: &JmsValue<'_>) {
        self.count += 1;
        self.encoded.resize(self.encoded.len().max(4), 0);
        self.encoded[..4].copy_from_slice(&self.count.to_be_bytes());
        name.write(&mut self.encoded);
        value.write(&mut self.encoded);
    }

    pub fn pairs(&self) -> Pairs<'_> {
        if self.count == 0 {
            Pairs::EMPTY
        } else {
            Pairs { count: self.count, encoded: &self.encoded }
        }
    }
}
