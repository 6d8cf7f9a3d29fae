//! Message and correlation ids that are not strings, spelt as the JMS mapping spells them.

use std::borrow::Cow;

use crate::protocol::amqp::codec::{Value, Writer};
use crate::selector::ids::{BINARY, ULONG, UUID, hex, unhex};

pub fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16]
        .map(|part| hex(bytes.get(part).unwrap_or_default()))
        .join("-")
        .to_lowercase()
}

/// An id as text, or `None` if it has a type that ids cannot have.
pub fn spell(id: Value<'_>) -> Option<Cow<'_, str>> {
    Some(match id {
        Value::Unsigned(number) => format!("{ULONG}{number}").into(),
        Value::Uuid(bytes) => format!("{UUID}{}", uuid(bytes)).into(),
        Value::Binary(bytes) => format!("{BINARY}{}", hex(bytes)).into(),
        other => other.as_text()?.into(),
    })
}

/// Undoes [`spell`], so that a reply from another protocol matches its request.
pub fn write<'w, 'a>(writer: &'w mut Writer<'a>, id: &[u8]) -> &'w mut Writer<'a> {
    let Ok(text) = str::from_utf8(id) else { return writer.binary(id) };
    if let Some(number) = text.strip_prefix(ULONG).and_then(|digits| digits.parse().ok()) {
        writer.ulong(number)
    } else if let Some(bytes) =
        text.strip_prefix(UUID).and_then(|digits| unhex(&digits.replace('-', ""))?.try_into().ok())
    {
        writer.uuid(bytes)
    } else if let Some(bytes) = text.strip_prefix(BINARY).and_then(unhex) {
        writer.binary(&bytes)
    } else {
        writer.text(text)
    }
}
