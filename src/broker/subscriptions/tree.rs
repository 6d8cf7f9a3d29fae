//! The topic tree, which finds the subscriptions and routers that a topic leads to.
//!
//! Each root topic has a trie of its own, and the patterns that start with a wildcard share one.
//! Publishers cache what they find here. Every change raises a generation *afterwards*, and a
//! publisher reads the generation *before* it looks, so a stale route never passes for a current one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::subscription::Subscription;
use crate::broker::lock::{Mutex, RwLock, rank};
use crate::broker::queue::Queue;
use crate::config::RootFilter;
use crate::names::RouterName;
use crate::store::QueueId;
use crate::topic::{Pattern, Topic, TopicBuf, Trie};

/// Tells apart the entries that have the same pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Queue(QueueId),
    Binding(Arc<str>),
    Announced(RouterName),
    Static(RouterName),
    /// A topic defined here, or on the router named.
    Definition(Option<RouterName>),
}

/// What a pattern in the tree leads to.
#[derive(Clone)]
pub enum Target {
    Local(Arc<Subscription>),
    /// Another router, and the roots that it may be sent.
    Remote(RouterName, Arc<RootFilter>),
    /// Receives nothing, but gives a publisher's predicate a name to match.
    Definition,
}

/// One root topic, which operators see as `tpc$<root>`. It has no task and nothing on disk, so there
/// can be very many. It exists only while it has a pattern or a lane.
pub struct Root {
    pub name: Arc<str>,
    generation: AtomicU64,
    trie: RwLock<Trie<Owner, Target>, { rank::TRIE }>,
    lanes: Mutex<BTreeMap<RouterName, Lane>, { rank::LANES }>,
    pub published: AtomicU64,
}

struct Lane {
    queue: Arc<Queue>,
    /// How many messages the queue had taken at the last sweep.
    enqueued: Option<u64>,
}

impl Root {
    /// The lane to a router, made by `create` if there is none. No sweep deletes it while the caller
    /// holds this root.
    pub fn lane(&self, router: &RouterName, create: impl FnOnce() -> Arc<Queue>) -> Arc<Queue> {
        let mut lanes = self.lanes.lock();
        lanes
            .entry(router.clone())
            .or_insert_with(|| Lane { queue: create(), enqueued: None })
            .queue
            .clone()
    }

    pub fn existing_lane(&self, router: &RouterName) -> Option<Arc<Queue>> {
        self.lanes.lock().get(router).map(|lane| lane.queue.clone())
    }
}

/// The state of the tree that a route was computed from: the whole tree's generation, and its root's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u64, u64);

/// All the patterns of this router's subscriptions, of other routers' interest and of defined topics.
#[derive(Default)]
pub struct TopicTree {
    roots: RwLock<HashMap<Arc<str>, Arc<Root>>, { rank::ROOTS }>,
    /// The patterns that start with a wildcard.
    wild: RwLock<Trie<Owner, Target>, { rank::TRIE }>,
    generation: AtomicU64,
}

impl TopicTree {
    /// Up to `count` of the busiest root topics, and how many messages have been published to each.
    pub fn published_by_root(&self, count: usize) -> BTreeMap<Arc<str>, u64> {
        let roots = self.roots.read();
        let published =
            |(name, root): (_, &Arc<Root>)| (Reverse(root.published.load(Ordering::Relaxed)), name);
        let mut busiest: Vec<(_, &Arc<str>)> = roots.iter().map(published).collect();
        if count < busiest.len() {
            busiest.select_nth_unstable(count);
        }
        busiest
            .into_iter()
            .take(count)
            .map(|(published, name)| (name.clone(), published.0))
            .collect()
    }

    pub(in crate::broker) fn root(&self, name: &str) -> Option<Arc<Root>> {
        self.roots.read().get(name).cloned()
    }

    pub(in crate::broker) fn root_or_new(&self, name: &str) -> Arc<Root> {
        self.root(name).unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            let (generation, published) = (1.into(), 0.into());
            let root = Root {
                name: name.clone(),
                generation,
                trie: RwLock::default(),
                lanes: Mutex::default(),
                published,
            };
            self.roots.write().entry(name).or_insert(Arc::new(root)).clone()
        })
    }

    pub(in crate::broker) fn roots(&self) -> Vec<Arc<Root>> {
        self.roots.read().values().cloned().collect()
    }

    pub(in crate::broker) fn generation(&self, root: Option<&Root>) -> Generation {
        Generation(
            self.generation.load(Ordering::Acquire),
            root.map_or(0, |root| root.generation.load(Ordering::Acquire)),
        )
    }

    /// Makes every cached route stale.
    pub(in crate::broker) fn invalidate(&self) {
        self.generation.fetch_add(1, Ordering::Release);
    }

    fn change(
        &self,
        pattern: &Pattern,
        change: impl FnOnce(&mut Trie<Owner, Target>) -> Option<Target>,
    ) {
        match pattern.root().map(|name| self.root_or_new(name)) {
            Some(root) => {
                change(&mut root.trie.write());
                root.generation.fetch_add(1, Ordering::Release);
            }
            None => {
                change(&mut self.wild.write());
                self.invalidate();
            }
        }
    }

    /// Makes the cached routes stale for the topics that a pattern can match.
    pub(in crate::broker) fn invalidate_matching(&self, pattern: &Pattern) {
        self.change(pattern, |_| None);
    }

    pub(in crate::broker) fn insert(&self, pattern: &Pattern, owner: Owner, target: Target) {
        self.change(pattern, |trie| trie.insert(pattern, owner, target));
    }

    pub(in crate::broker) fn remove(&self, pattern: &Pattern, owner: Owner) {
        self.change(pattern, |trie| trie.remove(pattern, owner));
    }

    pub(in crate::broker) fn visit_matches(
        &self,
        topic: Topic<'_>,
        mut found: impl FnMut(&Target),
    ) {
        if let Some(root) = self.root(topic.root()) {
            root.trie.read().visit_matches(topic, &mut found);
        }
        self.wild.read().visit_matches(topic, &mut found);
    }

    /// The defined and subscribed topics that a publisher's predicate matches.
    pub(in crate::broker) fn names_matching(&self, predicate: &Pattern) -> Vec<TopicBuf> {
        let roots = match predicate.root() {
            Some(name) => self.root(name).into_iter().collect(),
            None => self.roots(),
        };
        let mut names = Vec::new();
        for root in roots.iter().filter(|root| predicate.reaches_root(&root.name)) {
            root.trie.read().visit_names(predicate, &mut |name| names.push(name));
        }
        names
    }

    /// Removes all lanes to a router, and returns whether there were any. Here and in `sweep`,
    /// `delete` runs before a new lane can take the old one's place, so the store never holds both.
    pub(in crate::broker) fn remove_lanes(
        &self,
        router: &RouterName,
        mut delete: impl FnMut(&Queue),
    ) -> bool {
        let mut any = false;
        for root in self.roots() {
            let mut lanes = root.lanes.lock();
            if let Some(lane) = lanes.remove(router) {
                delete(&lane.queue);
                root.generation.fetch_add(1, Ordering::Release);
                any = true;
            }
        }
        any
    }

    /// Removes the lanes that have been empty since the last sweep, and the roots with nothing left.
    /// It skips a root that anybody holds, since a publication may be about to use its lanes.
    pub(in crate::broker) fn sweep(&self, mut delete: impl FnMut(&Queue)) {
        let mut roots = self.roots.write();
        roots.retain(|_, root| {
            let Some(root) = Arc::get_mut(root) else { return true };
            let idle = root.lanes.get_mut().extract_if(.., |_, lane| {
                let stats = lane.queue.stats();
                lane.enqueued.replace(stats.enqueued) == Some(stats.enqueued) && stats.depth() == 0
            });
            idle.for_each(|(_, lane)| delete(&lane.queue));
            !(root.lanes.get_mut().is_empty() && root.trie.get_mut().is_empty())
        });
        self.invalidate();
    }
}
