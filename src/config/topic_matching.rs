//! The attribute `topic-matching`, of an AMQP listener and of a declared durable.

use super::reader::Reader;
use crate::topic::{NameError, Pattern, TopicBuf};

/// What a subscriber's dotted topic stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TopicMatching {
    /// A pattern, which also matches the topics above and below, as in SwiftMQ.
    #[default]
    Hierarchical,
    /// One topic, with no wildcards.
    Exact,
}

impl TopicMatching {
    pub(super) fn read(reader: &Reader<'_>) -> Self {
        let choices = [("hierarchical", Self::Hierarchical), ("exact", Self::Exact)];
        reader.choice("topic-matching", &choices).unwrap_or_default()
    }

    pub fn pattern(self, text: &str) -> Result<Pattern, NameError> {
        match self {
            Self::Hierarchical => Pattern::dotted(text),
            Self::Exact => Ok(Pattern::exactly(TopicBuf::dotted(text)?.as_topic())),
        }
    }
}
