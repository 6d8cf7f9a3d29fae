//! How the JMS mapping of AMQP spells message and correlation ids.
//!
//! A JMS client reads every message id as a string that starts with `ID:`. Where the id on the wire
//! is not such a string, the client puts one of these prefixes before it. Its selectors use that
//! spelling, while those of other clients use the id as it was sent, so both must match.

use std::borrow::Cow;

const JMS: &str = "ID:";
pub const UUID: &str = "ID:AMQP_UUID:";
pub const ULONG: &str = "ID:AMQP_ULONG:";
pub const BINARY: &str = "ID:AMQP_BINARY:";
/// Goes before a string that does not start with `ID:`.
const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";
/// Goes before a string that itself starts with one of these prefixes.
const STRING: &str = "ID:AMQP_STRING:";

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

pub fn unhex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

/// `JMSMessageID` or `JMSCorrelationID`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum IdHeader {
    Message,
    Correlation,
}

impl IdHeader {
    /// Every id, in the form that messages hold, that a string in a selector may stand for.
    pub(super) fn meanings(self, literal: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
        let text = literal.strip_prefix(NO_PREFIX).or_else(|| literal.strip_prefix(STRING));
        // A binary message id is held in its spelt form, and a binary correlation id as bytes.
        let binary = literal.strip_prefix(BINARY).filter(|_| self == Self::Correlation);
        [Some(literal.into()), text.map(Into::into), binary.and_then(unhex)].into_iter().flatten()
    }

    /// The string that a JMS client reads. A message does not record whether its correlation id
    /// was sent as binary, so one that is not printable text counts as binary.
    pub(super) fn jms_spelling(self, id: &[u8]) -> Cow<'_, str> {
        match (self, str::from_utf8(id)) {
            (Self::Message, Ok(text)) if !text.starts_with(JMS) => {
                [NO_PREFIX, text].concat().into()
            }
            (Self::Message, Ok(text)) => text.into(),
            (Self::Correlation, Ok(text)) if !text.contains(char::is_control) => text.into(),
            _ => [BINARY, &hex(id)].concat().into(),
        }
    }
}

/// Whether a LIKE pattern is written for the JMS spelling. No other pattern may be tried on that
/// spelling, or `%A%` would match the prefix `ID:AMQP_`.
pub(super) fn is_jms_pattern(pattern: &str) -> bool {
    pattern.starts_with(JMS)
}
