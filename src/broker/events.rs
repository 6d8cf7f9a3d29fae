//! What the broker has to tell the network: new lanes, and changes of interest, of defined topics
//! and of settings.
//!
//! The broker does not call the network. It leaves events here, and the network takes them when it
//! is woken. Changes to the same thing are merged, so events that wait take bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use super::lock::{Mutex, rank};
use super::queue::Queue;
use crate::config::ConnectionFactory;
use crate::topic::{Pattern, TopicBuf};

/// A root with more patterns or bytes than these is announced as one pattern for the whole root.
const MAX_PATTERNS_PER_ROOT: usize = 1000;
const MAX_PATTERN_BYTES_PER_ROOT: usize = 128 << 10;

/// A root topic, or `None` for the patterns that start with a wildcard.
pub type RootKey = Option<Arc<str>>;

/// A router's queues and connection factories, by their names. A queue is `None`.
pub type AnnouncedNames = BTreeMap<String, Option<Box<ConnectionFactory>>>;

/// What the subscriptions that have one pattern are like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// One of them is stored.
    pub is_durable: bool,
    /// All are shared in the cluster. Every member has those itself, and need send nothing for them.
    pub is_only_shared: bool,
}

/// All that has happened since the network last asked.
#[derive(Default)]
pub struct Changes {
    /// The lanes that have been created or recovered.
    pub lanes: Vec<Arc<Queue>>,
    /// For each root that changed, all of its patterns now.
    pub interest: BTreeMap<RootKey, BTreeMap<Pattern, Wanted>>,
    /// This router's clock, if it is in a cluster and the clock has risen.
    pub clock: Option<u64>,
    /// Its shared subscriptions may have changed, or it has begun or ceased to drain.
    pub cluster: bool,
    /// The topics that were defined or deleted, and whether each is defined now.
    pub topics: BTreeMap<TopicBuf, bool>,
    /// All the names now, if any may have changed.
    pub names: Option<AnnouncedNames>,
    pub reconfigured: bool,
    /// There are new retained values to share.
    pub retained: bool,
}

/// How many subscriptions have a pattern.
#[derive(Clone, Copy, Default)]
struct Count {
    all: usize,
    durable: usize,
    shared: usize,
}

impl Count {
    fn wanted(self) -> Option<Wanted> {
        (self.all > 0).then_some(Wanted {
            is_durable: self.durable > 0,
            is_only_shared: self.shared == self.all,
        })
    }
}

/// The patterns that this router's subscriptions have under one root topic.
#[derive(Default)]
struct RootInterest {
    patterns: BTreeMap<Pattern, Count>,
    bytes: usize,
    durables: usize,
}

impl RootInterest {
    fn announced(&self, root: &RootKey) -> BTreeMap<Pattern, Wanted> {
        if self.patterns.len() > MAX_PATTERNS_PER_ROOT || self.bytes > MAX_PATTERN_BYTES_PER_ROOT {
            let widened = root.as_deref().map_or_else(Pattern::any_root, Pattern::whole_root);
            // An empty root, as in MQTT's `/a`, has no dotted spelling of its own.
            let widened = if root.as_deref() == Some("") {
                Pattern::filter("/#").unwrap_or(widened)
            } else {
                widened
            };
            return [(widened, Wanted { is_durable: self.durables > 0, is_only_shared: false })]
                .into();
        }
        let wanted =
            |(pattern, count): (&Pattern, &Count)| Some((pattern.clone(), count.wanted()?));
        self.patterns.iter().filter_map(wanted).collect()
    }
}

#[derive(Default)]
struct State {
    interest: BTreeMap<RootKey, RootInterest>,
    changed_roots: BTreeSet<RootKey>,
    unread: Changes,
    waker: Option<Waker>,
}

impl State {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn add_interest(&mut self, pattern: &Pattern, wanted: Wanted) {
        let key: RootKey = pattern.root().map(Arc::from);
        let root = self.interest.entry(key.clone()).or_default();
        let count = root.patterns.entry(pattern.clone()).or_default();
        let before = count.wanted();
        count.all += 1;
        count.durable += usize::from(wanted.is_durable);
        count.shared += usize::from(wanted.is_only_shared);
        root.durables += usize::from(wanted.is_durable);
        root.bytes += if count.all == 1 { pattern.encode().len() } else { 0 };
        if count.wanted() != before {
            self.changed_roots.insert(key);
            self.wake();
        }
    }

    fn remove_interest(&mut self, pattern: &Pattern, wanted: Wanted) {
        let key: RootKey = pattern.root().map(Arc::from);
        let Some(root) = self.interest.get_mut(&key) else { return };
        let Some(count) = root.patterns.get_mut(pattern) else { return };
        let before = count.wanted();
        count.all -= 1;
        count.durable -= usize::from(wanted.is_durable);
        count.shared -= usize::from(wanted.is_only_shared);
        root.durables -= usize::from(wanted.is_durable);
        let left = *count;
        if left.all == 0 {
            root.patterns.remove(pattern);
            root.bytes -= pattern.encode().len();
        }
        if root.patterns.is_empty() {
            self.interest.remove(&key);
        }
        if left.wanted() != before {
            self.changed_roots.insert(key);
            self.wake();
        }
    }
}

/// The mailbox between the broker and the network. It also counts the subscriptions that have each
/// pattern, so that only the first and the last of them cause an announcement.
#[derive(Default)]
pub struct NetworkEvents(Mutex<State, { rank::LEAF }>);

impl NetworkEvents {
    /// Takes what has happened since the last call. `waker` is woken when there is more.
    pub fn take(&self, waker: &Waker) -> Changes {
        let state = &mut *self.0.lock();
        state.waker = Some(waker.clone());
        let mut changes = std::mem::take(&mut state.unread);
        for root in std::mem::take(&mut state.changed_roots) {
            let patterns = state.interest.get(&root).map(|interest| interest.announced(&root));
            changes.interest.insert(root, patterns.unwrap_or_default());
        }
        changes
    }

    fn note(&self, change: impl FnOnce(&mut Changes)) {
        let mut state = self.0.lock();
        change(&mut state.unread);
        state.wake();
    }

    pub(super) fn note_lane(&self, lane: Arc<Queue>) {
        self.note(|changes| changes.lanes.push(lane));
    }

    pub(super) fn note_topic(&self, topic: TopicBuf, is_defined: bool) {
        self.note(|changes| _ = changes.topics.insert(topic, is_defined));
    }

    pub(super) fn note_names(&self, names: AnnouncedNames) {
        self.note(|changes| changes.names = Some(names));
    }

    pub(super) fn note_retained(&self) {
        self.note(|changes| changes.retained = true);
    }

    pub(super) fn note_clock(&self, clock: u64) {
        self.note(|changes| changes.clock = Some(clock));
    }

    pub(super) fn note_cluster_state(&self) {
        self.note(|changes| changes.cluster = true);
    }

    pub(super) fn note_reconfigured(&self) {
        self.note(|changes| changes.reconfigured = true);
    }

    pub(super) fn add_interest(&self, pattern: &Pattern, wanted: Wanted) {
        self.0.lock().add_interest(&pattern.announced(), wanted);
    }

    pub(super) fn remove_interest(&self, pattern: &Pattern, wanted: Wanted) {
        self.0.lock().remove_interest(&pattern.announced(), wanted);
    }

    /// Withdraws and adds interest in one step, so the network never sees only half of the change.
    pub(super) fn replace_interest(&self, old: &BTreeSet<Pattern>, new: &BTreeSet<Pattern>) {
        let mut state = self.0.lock();
        new.difference(old).for_each(|pattern| state.add_interest(pattern, Wanted::default()));
        old.difference(new).for_each(|pattern| state.remove_interest(pattern, Wanted::default()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DURABLE: Wanted = Wanted { is_durable: true, is_only_shared: false };
    const NON_DURABLE: Wanted = Wanted { is_durable: false, is_only_shared: false };

    fn interest(events: &NetworkEvents) -> Option<Vec<(String, bool)>> {
        let patterns = events.take(Waker::noop()).interest.remove(&Some("a".into()))?;
        Some(
            patterns
                .into_iter()
                .map(|(pattern, wanted)| (pattern.to_string(), wanted.is_durable))
                .collect(),
        )
    }

    #[test]
    fn only_a_change_of_what_is_announced_is_an_event() {
        let (events, pattern) = (NetworkEvents::default(), Pattern::dotted("a.b").unwrap());
        events.add_interest(&pattern, NON_DURABLE);
        assert_eq!(interest(&events), Some(vec![("a.b".into(), false)]));
        events.add_interest(&pattern, NON_DURABLE);
        events.remove_interest(&pattern, NON_DURABLE);
        assert_eq!(interest(&events), None);
        events.add_interest(&pattern, DURABLE);
        events.remove_interest(&pattern, NON_DURABLE);
        assert_eq!(interest(&events), Some(vec![("a.b".into(), true)]));
        events.remove_interest(&pattern, DURABLE);
        assert_eq!(interest(&events), Some(Vec::new()));
    }

    #[test]
    fn a_root_with_too_many_patterns_is_announced_as_a_whole() {
        let events = NetworkEvents::default();
        for number in 0..=MAX_PATTERNS_PER_ROOT {
            events.add_interest(&Pattern::dotted(&format!("a.{number}")).unwrap(), NON_DURABLE);
        }
        assert_eq!(interest(&events), Some(vec![(Pattern::whole_root("a").to_string(), false)]));
    }
}
