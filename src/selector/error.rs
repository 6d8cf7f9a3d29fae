//! Why a selector does not parse.

/// A bad selector, as its author is told of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad selector at position {position}: {problem}")]
pub struct SelectorError {
    /// Counted in characters, from 1.
    pub position: usize,
    pub problem: String,
}

/// The byte offset of a problem, and its description.
pub(super) struct SyntaxError(pub usize, pub String);
