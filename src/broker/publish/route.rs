//! Finds the queues that a publisher's messages on one topic go to.
//!
//! A subscription is on the route if its pattern matches, the topic's attributes let it see the
//! topic, and its owner may read the topic. Each publisher caches its own routes, so a route can
//! depend on who is publishing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::copies::Handling;
use super::recipient::{IndexedRecipients, Recipient};
use super::spread::{Place, Spread, SpreadTarget};
use crate::access::{ResolvedAttributes, Rules};
use crate::broker::access::Authorizer;
use crate::broker::clocks::Clocks;
use crate::broker::events::NetworkEvents;
use crate::broker::queue::{Destination, NamedQueues, Queue, QueueKind, Queues, RootPolicy};
use crate::broker::remote::RemoteRouters;
use crate::broker::settings::CurrentConfig;
use crate::broker::subscriptions::{Generation, Root, Subscription, Target, TopicTree};
use crate::broker::topic_cache::TopicCache;
use crate::message::Message;
use crate::names::{ClientId, RouterName};
use crate::store::QueueId;
use crate::topic::{Pattern, QueueAddress, Topic, TopicBuf};

/// Who has published a message.
#[derive(Clone, Debug)]
pub enum Origin {
    Client(ClientId),
    /// A message from another router is never forwarded again, and can no longer be refused.
    Router(RouterName),
}

/// Where the messages on one topic go.
pub struct Route {
    /// The state of the topic tree and of the named queues' attributes that it was computed from.
    generation: (Generation, u64),
    pub recipients: Vec<Recipient>,
    /// The recipients that are found by their selectors, if there are many. They come last.
    pub indexed: Option<Box<IndexedRecipients>>,
    /// Some recipient takes only messages with certain stamps.
    pub has_gates: bool,
    /// Set for a clustered queue, each of whose messages goes to only one of the recipients.
    pub spread: Option<Box<Spread>>,
    /// The queues that match, and whose owners may not read the topic.
    pub withheld: Vec<Arc<Queue>>,
    pub policy: RootPolicy,
    pub handling: Handling,
    /// The topic is the address of a queue or a router that does not exist.
    pub is_unroutable: bool,
    /// The topic is the address of one of this router's composite queues.
    pub is_composite: bool,
    /// The root topic's window.
    pub duplicate_window: Option<Duration>,
    /// It has a composite queue, a `persistence-mode` or a `duplicate-window`.
    pub needs_expansion: bool,
}

/// The subscriptions and routers that a publication reaches, each once.
#[derive(Default)]
pub struct Matches {
    pub subscriptions: BTreeMap<QueueId, Vec<Arc<Subscription>>>,
    pub routers: BTreeSet<RouterName>,
    /// Those that match by their patterns and get nothing.
    pub excluded: Vec<(Arc<Subscription>, Exclusion)>,
}

/// Why a subscription whose pattern matches does not get a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    NoLocal,
    /// WILDCARD(BLOCK).
    Blocked,
    /// SUBSCOPE(QMGR), and the message is from another router.
    OutOfScope,
    NotAuthorized,
}

/// Whether WILDCARD(BLOCK) hides a topic from a subscription whose pattern starts with `prefix`.
pub(super) fn is_blocked(
    prefix: Option<&TopicBuf>,
    topic: Topic<'_>,
    attributes: &ResolvedAttributes,
) -> bool {
    let depth = attributes.wildcard_block_depth;
    depth > 0
        && !prefix.is_some_and(|prefix| {
            prefix.as_topic().levels().take(depth).eq(topic.levels().take(depth))
        })
}

impl Matches {
    /// `name` is the message's topic, or a topic that its predicate has matched.
    fn add(
        &mut self,
        target: &Target,
        topic: Topic<'_>,
        name: Topic<'_>,
        origin: &Origin,
        rules: &Rules,
        attributes: &ResolvedAttributes,
    ) {
        let subscription = match (target, origin) {
            (Target::Local(subscription), _) => subscription,
            (Target::Remote(router, roots), Origin::Client(_)) if roots.passes(name.root()) => {
                self.routers.insert(router.clone());
                return;
            }
            _ => return,
        };
        let exclusion = match origin {
            Origin::Client(client) if subscription.leaves_out(client) => Exclusion::NoLocal,
            Origin::Router(_) if !subscription.is_announced() => Exclusion::OutOfScope,
            _ if is_blocked(subscription.prefix.as_ref(), name, attributes) => Exclusion::Blocked,
            _ if !subscription.is_entitled_to(topic, name, rules) => Exclusion::NotAuthorized,
            _ => {
                let same_queue = self.subscriptions.entry(subscription.queue.id()).or_default();
                if !same_queue.iter().any(|other| Arc::ptr_eq(other, subscription)) {
                    same_queue.push(subscription.clone());
                }
                return;
            }
        };
        self.excluded.push((subscription.clone(), exclusion));
    }
}

/// Computes routes. It has no state of its subscription.
pub struct RouteFinder {
    pub config: Arc<CurrentConfig>,
    pub authorizer: Arc<Authorizer>,
    pub tree: Arc<TopicTree>,
    pub queues: Arc<Queues>,
    pub named_queues: Arc<NamedQueues>,
    pub remote: Arc<RemoteRouters>,
    pub events: Arc<NetworkEvents>,
    pub clocks: Arc<Clocks>,
    /// Counts the messages for clustered queues, so that their queues take turns.
    pub turn: AtomicU64,
}

impl RouteFinder {
    /// All that the tree has for a topic, and for the topics that the message's predicates match.
    pub(super) fn matches<'a>(
        &self,
        topic: Topic<'_>,
        predicates: impl IntoIterator<Item = &'a str>,
        origin: &Origin,
    ) -> Matches {
        let (mut matches, rules) = (Matches::default(), self.authorizer.rules());
        let mut visit = |name: Topic<'_>| {
            let attributes = rules.attributes_at(Some(name));
            self.tree.visit_matches(name, |target| {
                matches.add(target, topic, name, origin, &rules, attributes)
            });
        };
        visit(topic);
        let is_open = |name: &Topic<'_>| match origin {
            Origin::Router(router) => rules
                .config
                .topics
                .announce_filter(router)
                .is_none_or(|filter| filter.roots.passes(name.root())),
            Origin::Client(_) => rules.attributes_at(Some(*name)).allows_publishing,
        };
        for predicate in predicates.into_iter().filter_map(|text| Pattern::dotted(text).ok()) {
            let names = self.tree.names_matching(&predicate);
            names.iter().map(TopicBuf::as_topic).filter(is_open).for_each(&mut visit);
        }
        if rules.attributes_at(Some(topic)).keeps_publications_here || topic.describes_this_router()
        {
            matches.routers.clear();
        }
        matches
    }

    pub(super) fn policy(&self, root: &str) -> RootPolicy {
        self.config.with(|config| RootPolicy {
            condition: config.topics.conditions.get(root).copied(),
            flow_control: config.topics.flow_control_of(root),
        })
    }

    fn generation(&self, root: Option<&Root>) -> (Generation, u64) {
        (self.tree.generation(root), self.named_queues.generation())
    }

    /// Whether the address is that of one of this router's composite queues. A named queue that the
    /// store has under the same name comes first, so that its messages can still be reached.
    pub fn is_composite(&self, address: QueueAddress<'_>) -> bool {
        let config = &self.authorizer.rules().config;
        address.seen_from(config.name.as_str()).router.is_none()
            && config.queues.composites.contains_key(address.name)
            && self.named_queues.destination(address.name).is_none()
    }

    /// `root` is the topic's root in the tree, if it has one. It is created if a lane needs it.
    fn route(&self, root: &mut Option<Arc<Root>>, message: &Message<'_>, origin: &Origin) -> Route {
        let generation = self.generation(root.as_deref());
        let topic = message.topic();
        if let Some(address) = topic.queue() {
            let (mut recipients, policy) = (
                self.recipients_at_address(root, topic, address, origin),
                self.policy(topic.root()),
            );
            let mut spread = None;
            if recipients.is_none() {
                (recipients, spread) = self.clustered(root, topic, address, origin).unzip();
            }
            let is_composite = recipients.is_none() && self.is_composite(address);
            return Route {
                generation,
                is_unroutable: recipients.is_none() && !is_composite,
                is_composite,
                duplicate_window: None,
                needs_expansion: is_composite
                    || recipients.iter().flatten().any(Recipient::needs_expansion),
                recipients: recipients.unwrap_or_default(),
                indexed: None,
                has_gates: false,
                spread,
                withheld: Vec::new(),
                policy,
                handling: Handling::OF_QUEUES,
            };
        }
        let (matches, rules) =
            (self.matches(topic, message.predicates(), origin), self.authorizer.rules());
        let withheld = matches.excluded.into_iter().filter(|(subscription, exclusion)| {
            *exclusion == Exclusion::NotAuthorized
                && !matches.subscriptions.contains_key(&subscription.queue.id())
        });
        let withheld: BTreeMap<_, _> = withheld
            .map(|(subscription, _)| (subscription.queue.id(), subscription.queue.clone()))
            .collect();
        let local = matches
            .subscriptions
            .into_values()
            .filter_map(|same_queue| Recipient::new(same_queue, &rules));
        let lanes = matches.routers.into_iter().map(|router| self.lane(root, topic, router));
        let mut recipients: Vec<Recipient> = local.chain(lanes).collect();
        let duplicate_window = rules.config.topics.duplicate_window_of(topic.root());
        Route {
            generation,
            is_composite: false,
            duplicate_window,
            needs_expansion: duplicate_window.is_some()
                || recipients.iter().any(Recipient::needs_expansion),
            has_gates: recipients.iter().any(Recipient::has_gate),
            spread: None,
            indexed: IndexedRecipients::of(&mut recipients),
            recipients,
            withheld: withheld.into_values().collect(),
            policy: self.policy(topic.root()),
            handling: rules.attributes_at(Some(topic)).into(),
            is_unroutable: false,
        }
    }

    pub(super) fn lane(
        &self,
        root: &mut Option<Arc<Root>>,
        topic: Topic<'_>,
        router: RouterName,
    ) -> Recipient {
        self.lane_of_root(root, topic.root(), router)
    }

    pub(super) fn lane_of_root(
        &self,
        root: &mut Option<Arc<Root>>,
        name: &str,
        router: RouterName,
    ) -> Recipient {
        let root = root.get_or_insert_with(|| self.tree.root_or_new(name));
        Recipient::of(root.lane(&router, || {
            let lane = self
                .queues
                .create(QueueKind::Lane { router: router.clone(), root: root.name.clone() }, None);
            self.events.note_lane(lane.clone());
            lane
        }))
    }

    /// `None` if there is no such queue or router.
    fn recipients_at_address(
        &self,
        root: &mut Option<Arc<Root>>,
        topic: Topic<'_>,
        address: QueueAddress<'_>,
        origin: &Origin,
    ) -> Option<Vec<Recipient>> {
        let rules = self.authorizer.rules();
        if address.is_reserved() {
            return None;
        } else if let Some(router) = address.seen_from(rules.config.name.as_str()).router {
            let router =
                self.remote.known(router).filter(|_| matches!(origin, Origin::Client(_)))?;
            return Some(vec![self.lane(root, topic, router)]);
        }
        let mut recipients = Vec::new();
        match self.named_queues.destination(address.name)? {
            Destination::Queue(queue, _) => recipients.push(Recipient::of(queue)),
            Destination::TemporaryTopic => self.tree.visit_matches(topic, |target| {
                if let Target::Local(subscription) = target
                    && !subscription.queue.is_stored()
                    && !matches!(origin, Origin::Client(client) if subscription.leaves_out(client))
                {
                    recipients.extend(Recipient::new(vec![subscription.clone()], &rules));
                }
            }),
        }
        Some(recipients)
    }

    /// Where a client's message for a clustered queue can go. `None` if the address is not that of
    /// one, or if it is bound to no queue. A message that names this router stays here.
    pub(super) fn spread_of(&self, address: QueueAddress<'_>) -> Option<(Vec<Place>, Box<Spread>)> {
        let config = &self.authorizer.rules().config;
        let is_here = address.seen_from(config.name.as_str()).router.is_none();
        let clustered = config.queues.clustered.get(address.name);
        let clustered = clustered
            .filter(|_| is_here && self.named_queues.destination(address.name).is_none())?;
        let (mut places, mut targets) = (Vec::new(), Vec::new());
        for (queue, _) in
            clustered.bindings.keys().filter_map(|name| self.named_queues.get(name).ok())
        {
            targets.push(SpreadTarget::local(places.len(), &queue, &config.name));
            places.push(Place::Local(queue));
        }
        if address.router.is_none() {
            let found = self.remote.collect(|router, view| {
                Some((router.clone(), SpreadTarget::remote(address.name, router, view)?))
            });
            for (router, bound) in found {
                targets.extend(bound.into_iter().map(|target| target.at(places.len())));
                places.push(Place::Remote(router));
            }
        }
        let spread = Spread { targets, group_property: clustered.group_property.clone() };
        (!places.is_empty()).then(|| (places, spread.into()))
    }

    /// The queues and lanes of a clustered queue. A message that comes from another router stays here.
    fn clustered(
        &self,
        root: &mut Option<Arc<Root>>,
        topic: Topic<'_>,
        address: QueueAddress<'_>,
        origin: &Origin,
    ) -> Option<(Vec<Recipient>, Box<Spread>)> {
        let config = &self.authorizer.rules().config;
        let here = matches!(origin, Origin::Router(_)).then_some(config.name.as_str());
        let (places, spread) =
            self.spread_of(QueueAddress { router: address.router.or(here), ..address })?;
        let recipients = places.into_iter().map(|place| match place {
            Place::Local(queue) => Recipient::of(queue),
            Place::Remote(router) => self.lane(root, topic, router),
        });
        Some((recipients.collect(), spread))
    }

    pub(super) fn cached_route(
        &self,
        cache: &mut TopicCache<Arc<Route>>,
        root: &mut Option<Arc<Root>>,
        message: &Message<'_>,
        origin: &Origin,
    ) -> Arc<Route> {
        // A predicate's route depends on other roots too, and the generation does not cover those.
        if message.has_predicate() {
            return Arc::new(self.route(root, message, origin));
        }
        let topic = message.topic_bytes();
        if let Some(route) =
            cache.get(topic).filter(|route| route.generation == self.generation(root.as_deref()))
        {
            return route.clone();
        }
        let route = Arc::new(self.route(root, message, origin));
        if route.is_unroutable {
            return route;
        }
        cache.insert(
            topic,
            route.clone(),
            size_of_val(&route.recipients[..])
                + size_of_val(&route.withheld[..])
                + route.indexed.as_ref().map_or(0, |indexed| indexed.index.bytes()),
        );
        route
    }
}
