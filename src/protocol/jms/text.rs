//! Strings in Java's modified UTF-8, which encodes each UTF-16 code unit by itself.

use std::borrow::Cow;

use bytes::BufMut;

use super::reader::{Reader, Undecodable};

/// A string that Java can read. It may have unpaired surrogates, which no Rust string can.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JavaText<'a>(Cow<'a, [u8]>);

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// Whether Java's `DataInput.readUTF` accepts the bytes.
fn is_well_formed(mut bytes: &[u8]) -> bool {
    while let Some(first) = bytes.split_off_first() {
        let following = match first {
            0..=0x7f => 0,
            0xc0..=0xdf => 1,
            0xe0..=0xef => 2,
            _ => return false,
        };
        if !bytes
            .split_off(..following)
            .is_some_and(|rest| rest.iter().all(|b| is_continuation(*b)))
        {
            return false;
        }
    }
    true
}

impl<'a> JavaText<'a> {
    /// The most bytes that one string has on the wire.
    pub const MAX_BYTES: usize = u16::MAX as usize;

    pub fn new(text: &'a str) -> Self {
        Self(cesu8::to_java_cesu8(text))
    }

    pub fn of(text: Cow<'a, str>) -> Self {
        match text {
            Cow::Borrowed(text) => Self::new(text),
            Cow::Owned(text) => Self(cesu8::to_java_cesu8(&text).into_owned().into()),
        }
    }

    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        let length = u16::from_be_bytes(reader.array()?);
        let bytes = reader.take(length.into())?;
        match bytes.is_ascii() || is_well_formed(bytes) {
            true => Ok(Self(bytes.into())),
            false => Err(Undecodable::Malformed("a string is not modified UTF-8")),
        }
    }

    pub fn append(&mut self, more: Self) {
        if self.0.is_empty() {
            *self = more;
        } else if !more.0.is_empty() {
            self.0.to_mut().extend_from_slice(&more.0);
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether the bytes are those of the Rust string or the input that this was made from.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.0, Cow::Borrowed(_))
    }

    pub fn fits(&self) -> bool {
        self.0.len() <= Self::MAX_BYTES
    }

    /// `None` if it has an unpaired surrogate.
    #[inline]
    pub fn exactly(&self) -> Option<Cow<'a, str>> {
        match &self.0 {
            Cow::Borrowed(bytes) => cesu8::from_java_cesu8(bytes).ok(),
            Cow::Owned(bytes) => Some(cesu8::from_java_cesu8(bytes).ok()?.into_owned().into()),
        }
    }

    /// Has replacement characters where the string is not Unicode.
    #[inline]
    pub fn decode(&self) -> Cow<'a, str> {
        self.exactly().unwrap_or_else(|| String::from_utf8_lossy(&self.0).into_owned().into())
    }

    /// Cuts the string between code units, into pieces that each fit. The empty string is one piece.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut rest = Some(&self.0[..]);
        std::iter::from_fn(move || {
            let all = rest.take()?;
            if all.len() <= Self::MAX_BYTES {
                return Some(all);
            }
            let end = all[..=Self::MAX_BYTES].iter().rposition(|byte| !is_continuation(*byte))?;
            rest = Some(&all[end..]);
            Some(&all[..end])
        })
    }

    /// Writes as much of the string as fits.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let bytes = self.pieces().next().unwrap_or_default();
        out.put_u16(bytes.len() as u16);
        out.extend_from_slice(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<JavaText<'_>, Undecodable> {
        JavaText::read(&mut Reader(bytes))
    }

    #[test]
    fn nul_and_characters_beyond_the_basic_plane_are_encoded_as_java_does() {
        let (text, mut bytes) = ("a\0é€\u{1f600}", Vec::new());
        JavaText::new(text).write(&mut bytes);
        assert_eq!(bytes, b"\0\x0ea\xc0\x80\xc3\xa9\xe2\x82\xac\xed\xa0\xbd\xed\xb8\x80");
        assert_eq!(read(&bytes).unwrap().exactly().unwrap(), text);
    }

    #[test]
    fn an_unpaired_surrogate_is_read_and_a_four_byte_sequence_is_not() {
        assert_eq!(read(b"\0\x03\xed\xa0\xbd").unwrap().exactly(), None);
        assert!(matches!(read(b"\0\x04\xf0\x9f\x98\x80"), Err(Undecodable::Malformed(_))));
        assert!(matches!(read(b"\0\x01\xc3"), Err(Undecodable::Malformed(_))));
    }

    #[test]
    fn pieces_fit_and_can_each_be_read() {
        let text = "x€\u{1f600}".repeat(30_000);
        let whole = JavaText::new(&text);
        assert!(whole.pieces().all(|piece| piece.len() <= 65_535 && is_well_formed(piece)));
        assert_eq!(whole.pieces().collect::<Vec<_>>().concat(), whole.as_bytes());
    }
}
