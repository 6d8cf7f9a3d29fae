//! Translates between SMQP's messages and the broker's.
//!
//! A message keeps its type and its head, up to the end of the properties, in a native field. An
//! SMQP consumer's copy is made from that field and from the broker's body or the
//! [`JmsForm`](crate::protocol::jms::JmsForm). If those cannot give the body back as it was sent,
//! as with a null or with unpaired surrogates, the body's encoding follows the head in the field.

mod incoming;
mod native;
mod outgoing;
mod schedule;

pub use incoming::Translator;
pub use outgoing::write;
#[cfg(test)]
pub use schedule::DELAY_PROPERTY;

/// The property under which a selector finds the id of a publisher's connection.
pub const CLIENT_ID_PROPERTY: &str = "JMS_SWIFTMQ_CID";
