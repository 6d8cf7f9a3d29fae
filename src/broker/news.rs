//! What the network must hear from the broker: new lanes, and changes of interest, of defined
//! topics and of settings. Changes to one thing merge, so unread news takes bounded room.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use super::Broker;
use super::queue::Queue;
use crate::topic::{Pattern, TopicBuf};

/// Past either of these, a root's interest is announced as the whole root.
const MAX_PATTERNS_PER_ROOT: usize = 1000;
const MAX_PATTERN_BYTES_PER_ROOT: usize = 128 << 10;

/// A root topic, or `None` for the patterns that start with a wildcard.
pub type RootKey = Option<Arc<str>>;

#[derive(Default)]
pub struct News {
    pub lanes: Vec<Arc<Queue>>,
    /// For each root that changed, all of its patterns now, and whether a durable has each.
    pub interest: BTreeMap<RootKey, BTreeMap<Pattern, bool>>,
    /// Whether each is defined now.
    pub topics: BTreeMap<TopicBuf, bool>,
    pub reconfigured: bool,
    /// There are new retained values to share.
    pub retained: bool,
}

#[derive(Clone, Copy, Default)]
struct Count {
    all: usize,
    durable: usize,
}

#[derive(Default)]
struct RootInterest {
    patterns: BTreeMap<Pattern, Count>,
    bytes: usize,
    durables: usize,
}

impl RootInterest {
    fn announced(&self, root: &RootKey) -> BTreeMap<Pattern, bool> {
        if self.patterns.len() > MAX_PATTERNS_PER_ROOT || self.bytes > MAX_PATTERN_BYTES_PER_ROOT {
            let widened = root.as_deref().map_or_else(Pattern::any_root, Pattern::whole_root);
            // An empty root, as in MQTT's `/a`, has no dotted spelling of its own.
            let widened = if root.as_deref() == Some("") {
                Pattern::filter("/#").unwrap_or(widened)
            } else {
                widened
            };
            return [(widened, self.durables > 0)].into();
        }
        self.patterns.iter().map(|(pattern, count)| (pattern.clone(), count.durable > 0)).collect()
    }
}

#[derive(Default)]
pub(super) struct Newsroom {
    interest: BTreeMap<RootKey, RootInterest>,
    changed_roots: BTreeSet<RootKey>,
    unread: News,
    waker: Option<Waker>,
}

impl Newsroom {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn add_lane(&mut self, lane: Arc<Queue>) {
        self.unread.lanes.push(lane);
        self.wake();
    }

    pub fn note_topic(&mut self, topic: TopicBuf, defined: bool) {
        self.unread.topics.insert(topic, defined);
        self.wake();
    }

    pub fn note_retained(&mut self) {
        self.unread.retained = true;
        self.wake();
    }

    pub fn note_reconfigured(&mut self) {
        self.unread.reconfigured = true;
        self.wake();
    }

    pub fn add_interest(&mut self, pattern: &Pattern, durable: bool) {
        let key: RootKey = pattern.root().map(Arc::from);
        let root = self.interest.entry(key.clone()).or_default();
        let count = root.patterns.entry(pattern.clone()).or_default();
        count.all += 1;
        count.durable += usize::from(durable);
        root.durables += usize::from(durable);
        root.bytes += if count.all == 1 { pattern.encode().len() } else { 0 };
        if count.all == 1 || (durable && count.durable == 1) {
            self.changed_roots.insert(key);
            self.wake();
        }
    }

    pub fn remove_interest(&mut self, pattern: &Pattern, durable: bool) {
        let key: RootKey = pattern.root().map(Arc::from);
        let Some(root) = self.interest.get_mut(&key) else { return };
        let Some(count) = root.patterns.get_mut(pattern) else { return };
        count.all -= 1;
        count.durable -= usize::from(durable);
        root.durables -= usize::from(durable);
        let left = *count;
        if left.all == 0 {
            root.patterns.remove(pattern);
            root.bytes -= pattern.encode().len();
        }
        if root.patterns.is_empty() {
            self.interest.remove(&key);
        }
        if left.all == 0 || (durable && left.durable == 0) {
            self.changed_roots.insert(key);
            self.wake();
        }
    }
}

impl Broker {
    /// What has happened since the last call. `waker` is woken when there is more.
    pub fn take_news(&self, waker: &Waker) -> News {
        let newsroom = &mut *self.news.lock();
        newsroom.waker = Some(waker.clone());
        let mut news = std::mem::take(&mut newsroom.unread);
        for root in std::mem::take(&mut newsroom.changed_roots) {
            let patterns = newsroom.interest.get(&root).map(|interest| interest.announced(&root));
            news.interest.insert(root, patterns.unwrap_or_default());
        }
        news
    }
}
