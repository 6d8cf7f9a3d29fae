//! JMS 2.0 message selectors (section 3.8.1 of the JMS specification). No I/O.
//!
//! A selector that parses cannot fail later: whatever has no answer for a message is *unknown*,
//! and only *true* selects.

mod evaluate;
mod lexer;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;

use crate::message::Message;

pub const MAX_SELECTOR_BYTES: usize = 64 * 1024;
pub const MAX_SELECTOR_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad selector at position {position}: {problem}")]
pub struct SelectorError {
    /// Counted in characters, from 1.
    pub position: usize,
    pub problem: String,
}

/// A problem and the byte offset at which it lies.
struct Fault(usize, String);

#[derive(Clone, Debug)]
pub struct Selector {
    text: String,
    condition: syntax::Expr,
}

impl Selector {
    /// `None` for blank text, which JMS takes as no selector.
    pub fn parse(text: &str) -> Result<Option<Self>, SelectorError> {
        if text.len() > MAX_SELECTOR_BYTES {
            let problem = format!("it has {} bytes; the limit is {MAX_SELECTOR_BYTES}", text.len());
            return Err(SelectorError { position: 1, problem });
        }
        if text.trim().is_empty() {
            return Ok(None);
        }
        match parser::parse(text) {
            Ok(condition) => Ok(Some(Self { text: text.trim().to_owned(), condition })),
            Err(Fault(offset, problem)) => {
                Err(SelectorError { position: text[..offset].chars().count() + 1, problem })
            }
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn selects(&self, message: &Message<'_>) -> bool {
        evaluate::truth(&self.condition, message) == Some(true)
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
