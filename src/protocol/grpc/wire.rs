//! Reads and writes protocol buffers' fields in place. Prost's types own their strings and count
//! references to their bodies, which costs more than all else that happens to a message.

use prost::encoding::{DecodeContext, WireType, decode_varint, encoded_len_varint, skip_field};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the request is not a protocol buffer of its type")]
pub struct Undecodable;

/// A field's value.
#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Delimited(&'a [u8]),
    /// A wire type that the API does not use.
    Other,
}

impl<'a> FieldValue<'a> {
    #[inline]
    pub fn varint(self) -> Result<u64, Undecodable> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(Undecodable) }
    }

    pub fn double(self) -> Result<f64, Undecodable> {
        if let Self::Fixed64(bits) = self { Ok(f64::from_bits(bits)) } else { Err(Undecodable) }
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Undecodable> {
        if let Self::Delimited(bytes) = self { Ok(bytes) } else { Err(Undecodable) }
    }

    pub fn text(self) -> Result<&'a str, Undecodable> {
        str::from_utf8(self.bytes()?).map_err(|_| Undecodable)
    }
}

#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Result<u64, Undecodable> {
    let (number, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => return decode_varint(bytes).map_err(|_| Undecodable),
    };
    *bytes = rest;
    Ok(number)
}

/// Takes a field off the front, if there is one, and returns its number and its value.
#[inline(always)]
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u32, FieldValue<'a>)>, Undecodable> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let key = u32::try_from(take_varint(bytes)?).ok().filter(|key| *key >= 8).ok_or(Undecodable)?;
    let value = match key & 7 {
        0 => FieldValue::Varint(take_varint(bytes)?),
        2 => {
            let length = usize::try_from(take_varint(bytes)?).map_err(|_| Undecodable)?;
            FieldValue::Delimited(bytes.split_off(..length).ok_or(Undecodable)?)
        }
        _ => take_rare(key, bytes)?,
    };
    Ok(Some((key >> 3, value)))
}

fn take_rare<'a>(key: u32, bytes: &mut &'a [u8]) -> Result<FieldValue<'a>, Undecodable> {
    let kind = WireType::try_from(u64::from(key & 7)).map_err(|_| Undecodable)?;
    let fixed = bytes.first_chunk().filter(|_| kind == WireType::SixtyFourBit);
    skip_field(kind, key >> 3, bytes, DecodeContext::default()).map_err(|_| Undecodable)?;
    Ok(fixed.map_or(FieldValue::Other, |bits| FieldValue::Fixed64(u64::from_le_bytes(*bits))))
}

/// Encodes fields. Their numbers must be below 16, so that each key is one byte.
#[derive(Default)]
pub struct FieldWriter(pub Vec<u8>);

impl FieldWriter {
    /// The size of a field whose content has that many bytes.
    #[inline]
    pub fn delimited_size(length: usize) -> usize {
        1 + encoded_len_varint(length as u64) + length
    }

    #[inline(always)]
    fn put(&mut self, key: u8, number: u64) {
        match number {
            ..0x80 => self.0.extend_from_slice(&[key, number as u8]),
            0x80..0x4000 => {
                self.0.extend_from_slice(&[key, number as u8 | 0x80, (number >> 7) as u8])
            }
            _ => {
                // All ten groups of seven bits are written, and those that are not needed cut off.
                let groups: [u8; 10] =
                    std::array::from_fn(|index| (number >> (7 * index)) as u8 | 0x80);
                let last = self.0.len() + encoded_len_varint(number);
                self.0.push(key);
                self.0.extend_from_slice(&groups);
                self.0.truncate(last + 1);
                self.0[last] &= 0x7f;
            }
        }
    }

    #[inline]
    pub fn varint(&mut self, field: u8, number: u64) {
        self.put(field << 3, number);
    }

    /// For a field that reads as 0 when it is left out.
    #[inline]
    pub fn varint_unless_zero(&mut self, field: u8, number: u64) {
        if number != 0 {
            self.varint(field, number);
        }
    }

    pub fn double(&mut self, field: u8, number: f64) {
        self.0.push(field << 3 | 1);
        self.0.extend_from_slice(&number.to_le_bytes());
    }

    /// Writes the key and the length of a field whose content follows.
    #[inline]
    pub fn begin(&mut self, field: u8, length: usize) {
        self.put(field << 3 | 2, length as u64);
    }

    pub fn delimited(&mut self, field: u8, content: &[u8]) {
        self.begin(field, content.len());
        self.0.extend_from_slice(content);
    }
}
