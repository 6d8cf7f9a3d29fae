//! The field in which a stored message keeps what its SMQP sender wrote. Its layout may not change.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 1 | The message's type, with the top bit set if it has a timestamp |
//! | 8 or 0 | The timestamp |
//! | Any | The head from its message id to its properties, as on the wire |
//! | Any | The body as on the wire, if it cannot be made from the broker's body |
//!
//! The head's other numbers are those of the broker's message, or of its delivery.

use bytes::BufMut;

use crate::protocol::jms::Reader;
use crate::protocol::smqp::codec::{Head, Message};

/// SMQP's number in `Field::Native`.
pub const NATIVE: u8 = 4;
const HAS_TIMESTAMP: u8 = 0x80;

/// Replaces the contents of `field`.
#[inline]
pub fn write(message: &Message<'_>, timestamp_ms: i64, keeps_body: bool, field: &mut Vec<u8>) {
    field.clear();
    field.put_u8(message.message_type() | if timestamp_ms == 0 { 0 } else { HAS_TIMESTAMP });
    if timestamp_ms != 0 {
        field.put_i64(timestamp_ms);
    }
    field.extend_from_slice(message.encoded_names());
    if keeps_body {
        field.extend_from_slice(message.encoded_body);
    }
}

/// The decoded field.
pub struct AsSent<'a> {
    pub message_type: i32,
    pub head: Head<'a>,
    pub encoded_names: &'a [u8],
    /// The body's encoding, or nothing if that is made from the broker's body.
    pub body: &'a [u8],
}

impl<'a> AsSent<'a> {
    #[inline(always)]
    pub fn read(field: &'a [u8]) -> Option<Self> {
        let reader = &mut Reader(field);
        let [first] = reader.array().ok()?;
        let timestamp_ms = if first & HAS_TIMESTAMP == 0 { 0 } else { reader.i64().ok()? };
        let (names, encoded_names) = reader.with_encoding(Head::read_names).ok()?;
        let (message_type, head) =
            ((first & !HAS_TIMESTAMP).into(), Head { timestamp_ms, ..names });
        Some(Self { message_type, head, encoded_names, body: reader.0 })
    }
}
