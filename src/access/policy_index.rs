//! An index of topic policies, so that a decision tries only those whose Topic starts as the
//! client's topic does, however many others exist.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::TopicPolicy;

/// Policies by the whole literal levels at the start of their Topic. Each list is sorted by name.
#[derive(Default)]
pub(super) struct PolicyIndex(HashMap<String, Vec<Arc<TopicPolicy>>>);

impl PolicyIndex {
    pub fn new<'a>(policies: impl Iterator<Item = &'a Arc<TopicPolicy>>) -> Self {
        let mut index = Self::default();
        for policy in policies {
            let start = policy.topic.start();
            let levels = &start[..start.rfind('/').map_or(0, |last| last + 1)];
            index.0.entry(levels.into()).or_default().push(policy.clone());
        }
        index
    }

    /// The lists of policies that could match `text`, a slashed topic or filter.
    pub fn candidates<'a>(&'a self, text: &str) -> impl Iterator<Item = &'a Vec<Arc<TopicPolicy>>> {
        let ends = std::iter::once(0).chain(text.match_indices('/').map(|(at, _)| at + 1));
        ends.filter_map(|end| self.0.get(&text[..end]))
    }
}
