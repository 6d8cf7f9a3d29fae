//! What one publisher may do on each topic, and where each topic leads. Both are computed once for
//! a topic and cached. No cache is shared, so publishers do not wait for each other.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::route::Route;
use crate::access::{Action, Identity, PolicyAction, Refused, ResolvedAttributes, Target};
use crate::broker::access::Authorizer;
use crate::broker::lock::{Mutex, rank};
use crate::broker::topic_cache::{CacheBudget, TopicCache};
use crate::message::Class;
use crate::topic::{Topic, TopicBuf};

/// Whether a publisher may publish on a topic, and what the topic's attributes do to its messages.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    pub refused: Option<Refused>,
    pub(super) max_ttl: Option<Duration>,
    pub(super) answers_early: bool,
    /// For a publisher that leaves priority and persistence to the topic.
    pub default_class: Class,
}

impl From<&ResolvedAttributes> for Permit {
    fn from(attributes: &ResolvedAttributes) -> Self {
        let ResolvedAttributes { answers_early, default_class, .. } = *attributes;
        Self { refused: None, max_ttl: None, answers_early, default_class }
    }
}

struct Permits {
    rules_generation: u64,
    by_topic: TopicCache<Permit>,
}

/// One publisher's permits and routes, by topic.
pub struct PublishCache {
    pub identity: Arc<Identity>,
    permits: Mutex<Permits, { rank::PUBLISH_CACHE }>,
    pub routes: Mutex<TopicCache<Arc<Route>>, { rank::PUBLISH_CACHE }>,
    /// The routes of the copies that composite queues make of its messages.
    pub bound_routes: Mutex<TopicCache<Arc<Route>>, { rank::PUBLISH_CACHE }>,
}

impl PublishCache {
    pub fn permit(&self, authorizer: &Authorizer, topic: Topic<'_>) -> Permit {
        let (mut permits, generation) = (self.permits.lock(), authorizer.generation());
        if permits.rules_generation != generation {
            permits.rules_generation = generation;
            permits.by_topic.clear();
        }
        let key = topic.internal().as_bytes();
        permits.by_topic.get(key).copied().unwrap_or_else(|| {
            let (rules, target) = (authorizer.rules(), Target::Topic(topic));
            let permit = Permit {
                refused: authorizer.authorize(&self.identity, Action::Publish, target).err(),
                max_ttl: rules
                    .policy(&self.identity, PolicyAction::Publish, target)
                    .filter(|_| topic.queue().is_none())
                    .and_then(|policy| policy.max_ttl),
                ..rules.attributes_at(Some(topic)).into()
            };
            permits.by_topic.insert(key, permit, 0);
            permit
        })
    }
}

/// Knows every publisher's cache, without keeping any alive.
#[derive(Default)]
pub struct PublishCaches(Mutex<Vec<Weak<PublishCache>>, { rank::LEAF }>);

impl PublishCaches {
    pub fn create(&self, identity: Arc<Identity>, budget: &Arc<CacheBudget>) -> Arc<PublishCache> {
        let permits = Permits { rules_generation: 0, by_topic: TopicCache::new(budget) };
        let permits = Mutex::new(permits);
        let [routes, bound_routes] = std::array::from_fn(|_| Mutex::new(TopicCache::new(budget)));
        let cache = Arc::new(PublishCache { identity, permits, routes, bound_routes });
        let mut caches = self.0.lock();
        // Dead entries are removed when the list is full, which takes constant time on average.
        if caches.len() == caches.capacity() {
            caches.retain(|cache| cache.strong_count() > 0);
            let room = caches.len();
            caches.reserve(room);
        }
        caches.push(Arc::downgrade(&cache));
        cache
    }

    fn all(&self) -> Vec<Arc<PublishCache>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn clear_idle(&self) {
        for cache in self.all() {
            cache.permits.lock().by_topic.clear_if_idle();
            cache.routes.lock().clear_if_idle();
            cache.bound_routes.lock().clear_if_idle();
        }
    }

    /// The connected clients that have a cached route for each topic.
    pub fn publishers_by_topic(&self) -> BTreeMap<TopicBuf, Vec<Arc<Identity>>> {
        let mut publishers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for cache in self.all().iter().filter(|cache| cache.identity.listener.is_some()) {
            let routes = cache.routes.lock();
            for topic in routes.topics().filter_map(|bytes| str::from_utf8(bytes).ok()) {
                let topic = Topic::from_internal_unchecked(topic).to_buf();
                publishers.entry(topic).or_default().push(cache.identity.clone());
            }
        }
        publishers
    }
}
