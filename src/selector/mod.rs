//! JMS 2.0 message selectors (section 3.8.1 of the JMS specification). It does no I/O.
//!
//! A selector that parses cannot fail later. An expression that has no value for a message is
//! *unknown*, and only *true* selects the message.
//!
//! `lexer` cuts the text into tokens, `parser` builds the tree that `syntax` defines, and
//! `evaluate` runs that tree on a message. [`ids`] has the two spellings of message ids, and `index`
//! finds the selectors that are worth running.

mod error;
mod evaluate;
pub mod ids;
mod index;
mod lexer;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use error::SelectorError;
pub use index::SelectorIndex;
pub use parser::MAX_SELECTOR_DEPTH;

use crate::message::Message;
use error::SyntaxError;

pub const MAX_SELECTOR_BYTES: usize = 64 * 1024;

/// A parsed selector. Two are equal if their texts are.
#[derive(Clone, Debug)]
pub struct Selector {
    text: Arc<str>,
    condition: Arc<syntax::Expr>,
    uses_delivery_count: bool,
}

impl Selector {
    /// Returns `None` for blank text, which JMS takes as no selector.
    pub fn parse(text: &str) -> Result<Option<Self>, SelectorError> {
        if text.len() > MAX_SELECTOR_BYTES {
            let problem = format!("it has {} bytes; the limit is {MAX_SELECTOR_BYTES}", text.len());
            return Err(SelectorError { position: 1, problem });
        }
        if text.trim().is_empty() {
            return Ok(None);
        }
        match parser::parse(text) {
            Ok((condition, uses_delivery_count)) => Ok(Some(Self {
                text: text.trim().into(),
                condition: condition.into(),
                uses_delivery_count,
            })),
            Err(SyntaxError(offset, problem)) => {
                Err(SelectorError { position: text[..offset].chars().count() + 1, problem })
            }
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it selects a message for its first delivery.
    pub fn selects(&self, message: &Message<'_>) -> bool {
        self.selects_redelivery(message, 0)
    }

    /// Whether it selects a message that has been delivered `redeliveries` times before, and whose
    /// `JMSXDeliveryCount` is therefore one more than that.
    pub fn selects_redelivery(&self, message: &Message<'_>, redeliveries: u32) -> bool {
        evaluate::truth(&self.condition, &evaluate::Candidate { message, redeliveries })
            == Some(true)
    }

    /// Whether it names `JMSXDeliveryCount`, so that its answer for a message can change with each
    /// redelivery.
    pub fn uses_delivery_count(&self) -> bool {
        self.uses_delivery_count
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
