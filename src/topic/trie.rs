//! Finds the patterns that match a topic.
//!
//! The cost depends on how many patterns match, and not on how many exist. A literal level is
//! looked up in a map, and a LIKE level is looked up by the text before its first wildcard.

use std::collections::BTreeMap;

use super::like::Like;
use super::name::{Topic, TopicBuf};
use super::pattern::{Level, Pattern, Reach, is_hidden_from_wildcards};
use crate::small_map::SmallMap;

/// How much of a LIKE level's leading text is indexed; it bounds the look-ups per level.
const INDEXED_PREFIX_BYTES: usize = 32;

type Prefix = Box<[u8]>;

/// A map from patterns to values, with a node for each level. `K` tells apart the values of one
/// pattern.
#[derive(Debug)]
pub struct Trie<K, V> {
    /// The values of the patterns that end at this node.
    values: SmallMap<(Reach, K), V>,
    literals: SmallMap<Box<str>, Box<Trie<K, V>>>,
    likes: BTreeMap<Prefix, SmallMap<Like, Box<Trie<K, V>>>>,
    /// How many dotted patterns end here or below. A topic with fewer levels matches those too.
    related: usize,
}

impl<K, V> Default for Trie<K, V> {
    fn default() -> Self {
        Self {
            values: SmallMap::Empty,
            literals: SmallMap::Empty,
            likes: BTreeMap::new(),
            related: 0,
        }
    }
}

fn indexed_prefix(text: &str) -> &[u8] {
    &text.as_bytes()[..text.len().min(INDEXED_PREFIX_BYTES)]
}

impl<K: Ord, V> Trie<K, V> {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.literals.is_empty() && self.likes.is_empty()
    }

    pub fn insert(&mut self, pattern: &Pattern, key: K, value: V) -> Option<V> {
        self.insert_below(pattern.levels(), (pattern.reach(), key), value)
    }

    fn insert_below(&mut self, levels: &[Level], key: (Reach, K), value: V) -> Option<V> {
        let is_related = key.0 == Reach::Related;
        let replaced = match levels.split_first() {
            None => self.values.insert(key, value),
            Some((Level::Literal(text), rest)) => {
                self.literals.get_or_default(text.clone()).insert_below(rest, key, value)
            }
            Some((Level::Like(like), rest)) => {
                let group = self.likes.entry(indexed_prefix(like.prefix()).into()).or_default();
                group.get_or_default((**like).clone()).insert_below(rest, key, value)
            }
        };
        self.related += usize::from(is_related && replaced.is_none());
        replaced
    }

    pub fn remove(&mut self, pattern: &Pattern, key: K) -> Option<V> {
        self.remove_below(pattern.levels(), &(pattern.reach(), key))
    }

    fn remove_below(&mut self, levels: &[Level], key: &(Reach, K)) -> Option<V> {
        let value = match levels.split_first() {
            None => self.values.remove(key)?,
            Some((Level::Literal(text), rest)) => {
                let child = self.literals.get_mut(text)?;
                let value = child.remove_below(rest, key)?;
                if child.is_empty() {
                    self.literals.remove(text);
                }
                value
            }
            Some((Level::Like(like), rest)) => {
                let prefix = indexed_prefix(like.prefix());
                let group = self.likes.get_mut(prefix)?;
                let child = group.get_mut(&**like)?;
                let value = child.remove_below(rest, key)?;
                if child.is_empty() {
                    group.remove(&**like);
                }
                if group.is_empty() {
                    self.likes.remove(prefix);
                }
                value
            }
        };
        self.related -= usize::from(key.0 == Reach::Related);
        Some(value)
    }

    /// Calls `found` once for each value whose pattern matches, in no particular order.
    pub fn visit_matches<'a>(&'a self, topic: Topic<'_>, found: &mut impl FnMut(&'a V)) {
        let mut levels = topic.levels();
        if is_hidden_from_wildcards(topic.root()) {
            if let Some(child) = levels.next().and_then(|root| self.literals.get(root)) {
                child.walk(levels, found);
            }
        } else {
            self.walk(levels, found);
        }
    }

    fn walk<'a, 't>(
        &'a self,
        mut levels: impl Iterator<Item = &'t str> + Clone,
        found: &mut impl FnMut(&'a V),
    ) {
        let Some(level) = levels.next() else {
            self.values.values().for_each(&mut *found);
            return self.visit_related_below(found);
        };
        // `Exact` patterns cannot match here. They sort between the other two, so are not visited.
        let related = self.values.iter().take_while(|(key, _)| key.0 == Reach::Related);
        let subtree = self.values.iter().rev().take_while(|(key, _)| key.0 == Reach::Subtree);
        related.chain(subtree).for_each(|(_, value)| found(value));

        if let Some(child) = self.literals.get(level) {
            child.walk(levels.clone(), found);
        }
        if self.likes.is_empty() {
            return;
        }
        let prefix = indexed_prefix(level);
        for group in (0..=prefix.len()).filter_map(|end| self.likes.get(&prefix[..end])) {
            for (_, child) in group.iter().filter(|(like, _)| like.matches(level)) {
                child.walk(levels.clone(), found);
            }
        }
    }

    /// Calls `found` with each topic that `predicate` matches level for level, among the topics
    /// that the trie's patterns name literally, in full or in their first levels.
    pub fn visit_names(&self, predicate: &Pattern, found: &mut impl FnMut(TopicBuf)) {
        self.names_below(predicate.levels(), &mut Vec::new(), found);
    }

    fn names_below<'a>(
        &'a self,
        levels: &[Level],
        path: &mut Vec<&'a str>,
        found: &mut impl FnMut(TopicBuf),
    ) {
        let Some((level, rest)) = levels.split_first() else {
            return TopicBuf::from_levels(path.iter().copied()).into_iter().for_each(found);
        };
        let children: Vec<_> = match level.literal() {
            Some(literal) => self.literals.get_key_value(literal).into_iter().collect(),
            None => self.literals.iter().filter(|(name, _)| level.matches(name)).collect(),
        };
        for (name, child) in children {
            path.push(name);
            child.names_below(rest, path, found);
            path.pop();
        }
    }

    fn visit_related_below<'a>(&'a self, found: &mut impl FnMut(&'a V)) {
        if self.related == 0 {
            return;
        }
        for child in self.literals.values().chain(self.likes.values().flat_map(SmallMap::values)) {
            let related = child.values.iter().take_while(|(key, _)| key.0 == Reach::Related);
            related.for_each(|(_, value)| found(value));
            child.visit_related_below(found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    fn patterns() -> impl Strategy<Value = Pattern> {
        let dotted = r"(a|b|ab|%|a%|_|%b|\$s|\$%)(\.(a|b|ab||%|a%|_|%b|a_|\\%|a\\\.)){0,3}";
        let filter = r"#|(a|b|\+|\$s)(/(a|b|ab||\+|%|a\.)){0,3}(/#)?";
        prop_oneof![
            dotted.prop_map(|text| Pattern::dotted(&text).unwrap()),
            filter.prop_map(|text| Pattern::filter(&text).unwrap()),
        ]
    }

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn agrees_with_trying_every_pattern(
            patterns in vec((patterns(), any::<bool>()), 0..40),
            topics in vec(r"(a|b|ab|\$s)(/(a|b|ab||%|a\.)){0,4}", 1..20),
        ) {
            let mut trie = Trie::default();
            for (key, (pattern, _)) in patterns.iter().enumerate() {
                prop_assert_eq!(Pattern::decode(&pattern.encode()), Some(pattern.clone()));
                trie.insert(pattern, key, key);
            }
            let (kept, removed): (Vec<_>, Vec<_>) =
                patterns.iter().enumerate().partition(|(_, (_, keep))| *keep);
            for (key, (pattern, _)) in removed {
                prop_assert_eq!(trie.remove(pattern, key), Some(key));
            }
            for topic in topics {
                let topic = TopicBuf::slashed(&topic).unwrap();
                let mut found = Vec::new();
                trie.visit_matches(topic.as_topic(), &mut |key| found.push(*key));
                found.sort();
                let expected = kept.iter().filter(|(_, (pattern, _))| pattern.matches(topic.as_topic()));
                prop_assert_eq!(found, expected.map(|(key, _)| *key).collect::<Vec<_>>());
            }
            for (key, (pattern, _)) in kept {
                trie.remove(pattern, key);
            }
            prop_assert!(trie.is_empty());
        }
    }
}
