//! Translates between AMQP's messages and the broker's. `incoming` reads sections and `outgoing`
//! writes them; `ids`, `json` and `reply` translate ids, structured values and reply addresses.
//! `schedule` reads the annotations that delay a message, and `jms` keeps JMS's types for SMQP.
//!
//! A message keeps its sections, less the header and the delivery annotations, in a native field:
//!
//! ```text
//! annotations' length u32 | prefix's length u32 | has body u8 | annotations | prefix | suffix
//! ```
//!
//! If the AMQP body is one run of bytes, those bytes are the broker's body. They belong between the
//! prefix and the suffix, so they are stored once. Any other AMQP body is all in the prefix, and the
//! broker's body is then a rendering of it.

mod ids;
mod incoming;
mod jms;
mod json;
mod outgoing;
mod reply;
mod schedule;

pub use incoming::Sections;
pub use outgoing::write;
pub use schedule::DELAYED_DELIVERY;

/// AMQP's number in `Field::Native`. Stored messages have this number and this layout, so neither
/// may change.
const NATIVE: u8 = 2;
const DESTINATION_ANNOTATION: &str = "x-opt-jms-dest";
const REPLY_ANNOTATION: &str = "x-opt-jms-reply-to";

/// The decoded native field.
struct Native<'a> {
    /// The whole message-annotations section, or nothing.
    annotations: &'a [u8],
    prefix: &'a [u8],
    has_body: bool,
    suffix: &'a [u8],
}

impl<'a> Native<'a> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        [self.annotations, self.prefix]
            .iter()
            .for_each(|part| out.extend((part.len() as u32).to_le_bytes()));
        out.push(self.has_body.into());
        [self.annotations, self.prefix, self.suffix]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
    }

    #[inline]
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&[a, b, c, d, e, f, g, h, has_body], mut suffix) = bytes.split_first_chunk()?;
        let annotations = suffix.split_off(..u32::from_le_bytes([a, b, c, d]) as usize)?;
        let prefix = suffix.split_off(..u32::from_le_bytes([e, f, g, h]) as usize)?;
        Some(Self { annotations, prefix, has_body: has_body == 1, suffix })
    }
}
