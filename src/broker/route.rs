//! Where a publisher's messages on one topic go, and the bounded cache that saves working it out.
//!
//! The cache is the publisher's own. So it needs no lock, and it can hold what depends on who is
//! publishing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::Broker;
use super::queue::{Queue, QueueKind, RootPolicy};
use super::session::Terms;
use super::subscription::Subscription;
use super::tree::{Root, Stamp, Target};
use crate::message::{Class, Message};
use crate::names::{ClientId, RouterName};
use crate::store::QueueId;
use crate::topic::{Pattern, Topic};

const MAX_CACHE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Origin {
    Client(ClientId),
    /// What came from another router is never forwarded, and cannot be refused any more.
    Router(RouterName),
}

/// A queue that a topic leads to.
pub struct Stop {
    pub queue: Arc<Queue>,
    /// The queue gets what any of these selects; with none, everything.
    selective: Vec<Arc<Subscription>>,
    /// Of a session's or a group's subscriptions, those with the highest QoS.
    terms: Option<Terms>,
}

impl Stop {
    /// What goes at QoS 0 is not kept for a client that is away.
    pub fn is_missed(&self, class: Class) -> bool {
        self.terms.is_some_and(|terms| terms.is_at_most_once(class)) && !self.queue.has_consumers()
    }
    pub fn takes_all(&self) -> bool {
        self.selective.is_empty()
    }

    pub fn takes(&self, message: &Message<'_>) -> bool {
        self.takes_all() || self.selective.iter().any(|subscription| subscription.selects(message))
    }
}

pub struct Route {
    stamp: Stamp,
    pub stops: Vec<Stop>,
    pub policy: RootPolicy,
}

/// The subscriptions and routers that a publication reaches, each once.
#[derive(Default)]
pub struct Matches {
    pub subscriptions: BTreeMap<QueueId, Vec<Arc<Subscription>>>,
    pub routers: BTreeSet<RouterName>,
}

impl Broker {
    pub(super) fn matches(
        &self,
        topic: Topic<'_>,
        predicate: Option<&str>,
        origin: &Origin,
    ) -> Matches {
        let mut matches = Matches::default();
        let mut visit = |topic: Topic<'_>| {
            self.tree.visit_matches(topic, |target| match (target, origin) {
                (Target::Local(subscription), Origin::Client(client))
                    if subscription.leaves_out(client) => {}
                (Target::Local(subscription), _) => {
                    let same_queue =
                        matches.subscriptions.entry(subscription.queue.id()).or_default();
                    if !same_queue.iter().any(|other| Arc::ptr_eq(other, subscription)) {
                        same_queue.push(subscription.clone());
                    }
                }
                (Target::Remote(router, roots), Origin::Client(_))
                    if roots.passes(topic.root()) =>
                {
                    matches.routers.insert(router.clone());
                }
                _ => {}
            });
        };
        visit(topic);
        if let Some(predicate) = predicate.and_then(|text| Pattern::dotted(text).ok()) {
            let config = self.config();
            let hidden = match origin {
                Origin::Router(router) => config.topics.announce_filter(router),
                Origin::Client(_) => None,
            };
            let names = self.tree.names_matching(&predicate);
            let names = names.iter().map(|name| name.as_topic());
            names
                .filter(|name| hidden.is_none_or(|filter| filter.roots.passes(name.root())))
                .for_each(visit);
        }
        matches
    }

    pub(super) fn policy(&self, root: &str) -> RootPolicy {
        let config = self.config.read();
        RootPolicy {
            condition: config.topics.conditions.get(root).copied(),
            flow_control: config.topics.flow_control_of(root),
        }
    }

    /// `root` is the topic's, and is filled in if a lane calls for one.
    fn route(&self, root: &mut Option<Arc<Root>>, message: &Message<'_>, origin: &Origin) -> Route {
        let stamp = self.tree.stamp(root.as_deref());
        let topic = message.topic();
        let matches = self.matches(topic, message.predicate(), origin);
        let local = matches.subscriptions.into_values().filter_map(|mut subscriptions| {
            let queue = subscriptions.first()?.queue.clone();
            let terms = subscriptions
                .iter()
                .filter_map(|subscription| subscription.terms)
                .max_by_key(|terms| terms.qos);
            if subscriptions.iter().any(|subscription| subscription.spec.selector.is_none()) {
                subscriptions = Vec::new();
            }
            Some(Stop { queue, selective: subscriptions, terms })
        });
        let lanes = matches.routers.into_iter().map(|router| {
            let root = root.get_or_insert_with(|| self.tree.root_or_new(topic.root()));
            let queue = root.lane(&router, || {
                let lane = self.create_queue(
                    QueueKind::Lane { router: router.clone(), root: root.name.clone() },
                    None,
                );
                self.news.lock().add_lane(lane.clone());
                lane
            });
            Stop { queue, selective: Vec::new(), terms: None }
        });
        Route { stamp, stops: local.chain(lanes).collect(), policy: self.policy(topic.root()) }
    }
}

#[derive(Default)]
pub struct RouteCache {
    routes: HashMap<Box<[u8]>, Arc<Route>>,
    bytes: usize,
}

impl RouteCache {
    pub fn route(
        &mut self,
        broker: &Broker,
        root: &mut Option<Arc<Root>>,
        message: &Message<'_>,
        origin: &Origin,
    ) -> Arc<Route> {
        // A predicate's route depends on other roots than its own.
        if message.predicate().is_some() {
            return Arc::new(broker.route(root, message, origin));
        }
        let topic = message.topic_bytes();
        if let Some(route) =
            self.routes.get(topic).filter(|route| route.stamp == broker.tree.stamp(root.as_deref()))
        {
            return route.clone();
        }
        let route = Arc::new(broker.route(root, message, origin));
        let size = |route: &Route| 128 + topic.len() + size_of_val(&route.stops[..]);
        if self.bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += size(&route);
        self.bytes -=
            self.routes.insert(topic.into(), route.clone()).map_or(0, |stale| size(&stale));
        route
    }
}
