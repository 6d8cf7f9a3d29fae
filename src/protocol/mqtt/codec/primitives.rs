//! MQTT's data types: integers, variable byte integers, strings and binary data.

use super::Fault;

/// Reads values off the front of a packet.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

#[cold]
fn cut_short() -> Fault {
    Fault::malformed("the packet ends too early")
}

/// A variable byte integer and its size, or `None` if its end has not come yet.
#[inline]
pub fn varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, Fault> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(4).enumerate() {
        value |= u32::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < 4 {
        Ok(None)
    } else {
        Err(Fault::malformed("a length has more than four bytes"))
    }
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn varint_size(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

pub fn text(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| Fault::malformed("a string is not UTF-8, or holds NUL"))
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..count).ok_or_else(cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn u8(&mut self) -> Result<u8, Fault> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Fault> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn varint(&mut self) -> Result<u32, Fault> {
        let (value, size) = varint(self.0)?.ok_or_else(cut_short)?;
        self.take(size).map(|_| value)
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.u16()?;
        self.take(length.into())
    }

    pub fn text(&mut self) -> Result<&'a str, Fault> {
        text(self.binary()?)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<u16, Fault> {
        Some(self.u16()?)
            .filter(|id| *id != 0)
            .ok_or_else(|| Fault::protocol("a packet identifier is 0"))
    }

    pub fn end(&self) -> Result<(), Fault> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(Fault::malformed("the packet has bytes left over"))
        }
    }
}
