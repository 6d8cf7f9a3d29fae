//! A random network and its settings, with a model of what they should mean. The model shares no
//! code with the router.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use martlet::config::Config;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub const ROOTS: [&str; 3] = ["red", "green", "blue"];
const PATTERNS: [&str; 8] = ["red", "red.x", "green", "green.y", "blue.x", "blue._", "%.y", "%"];
/// The watchers' patterns. No other subscription has one, so interest in one must be a watcher's.
const WATCHED: [&str; 3] = ["red._", "green._", "blue.y"];

/// The clustered queue of a run with a cluster. It stands in a message's record in place of a topic.
pub const WORK: &str = "work";

pub fn any_pattern(random: &mut StdRng) -> &'static str {
    PATTERNS.choose(random).unwrap()
}

/// Topics have two levels, and the patterns' wildcards stand for a whole level.
pub fn matches(pattern: &str, topic: &str) -> bool {
    (pattern == WORK) == (topic == WORK)
        && pattern
            .split('.')
            .zip(topic.split('.'))
            .all(|(wanted, level)| ["%", "_", level].contains(&wanted))
}

#[derive(Default)]
pub struct RouterPlan {
    /// The patterns of the durables that exist throughout the run.
    pub permanent: Vec<&'static str>,
    /// The pattern of the router's watcher, a non-durable subscriber that stays while the router
    /// runs.
    pub watches: Option<&'static str>,
    /// The root topics that the router's announce filters hide, by the router that they are hidden
    /// from.
    pub hides: BTreeMap<usize, BTreeSet<&'static str>>,
    /// The other router and the root topic of this router's static subscription.
    pub static_to: Option<(usize, &'static str)>,
    /// The router's hub, and the pattern for the names of the routers that it stores for.
    pub stores_at: Option<(usize, String)>,
    pub is_member: bool,
    flow_start: u32,
}

/// What a run has besides linked routers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Announce filters and a hop limit.
    Filtered,
    Hubs,
    /// A cluster, a clustered queue, and hubs for the routers outside the cluster.
    Cluster,
}

pub struct Plan {
    /// A pair may appear twice, as when two routers dial each other.
    pub wires: Vec<[usize; 2]>,
    pub routers: Vec<RouterPlan>,
    /// Wires are slow during the storm, and some messages are large.
    pub is_slow: bool,
    pub shape: Shape,
    hop_limit: usize,
}

impl Plan {
    pub fn random(shape: Shape, is_slow: bool, random: &mut StdRng) -> Self {
        let count = random.random_range(3..=if shape == Shape::Filtered { 8 } else { 5 });
        let mut wires: Vec<[usize; 2]> =
            (1..count).map(|router| [random.random_range(0..router), router]).collect();
        for _ in 0..random.random_range(0..count) {
            let first = random.random_range(0..count);
            wires.push([first, (first + random.random_range(1..count)) % count]);
        }
        let routers = (0..count).map(|_| RouterPlan::default()).collect();
        let hop_limit =
            if shape == Shape::Filtered { *[0, 0, 2, 3].choose(random).unwrap() } else { 0 };
        let mut plan = Self { wires, routers, is_slow, shape, hop_limit };
        for index in 0..count {
            let other = random.random_range(0..count);
            let is_static = plan.links_between(index, other).is_some() && random.random_bool(0.3);
            let router = &mut plan.routers[index];
            router.permanent =
                (0..random.random_range(0..3)).map(|_| any_pattern(random)).collect();
            let watches = random.random_bool(if is_slow { 0.7 } else { 0.1 });
            router.watches = watches.then(|| *WATCHED.choose(random).unwrap());
            router.static_to = is_static.then(|| (other, *ROOTS.choose(random).unwrap()));
            router.flow_start = *[4, 30, 10_000].choose(random).unwrap();
            router.is_member =
                shape == Shape::Cluster && ([0, 2].contains(&index) || random.random_bool(0.6));
            if router.is_member {
                // A member's durables leave it when it drains, so roamers take their place.
                router.permanent.clear();
            }
            plan.choose_hub(index, random);
        }
        plan.choose_filters(random);
        plan
    }

    pub fn members(&self) -> Vec<usize> {
        (0..self.routers.len()).filter(|index| self.routers[*index].is_member).collect()
    }

    /// Gives a router a hub, another hub, or none.
    pub fn choose_hub(&mut self, index: usize, random: &mut StdRng) {
        let count = self.routers.len();
        self.routers[index].stores_at = (self.shape != Shape::Filtered && random.random_bool(0.7))
            .then(|| {
                let one = format!("r{}", random.random_range(0..count));
                (
                    random.random_range(0..count),
                    if random.random_bool(0.7) { "r%".into() } else { one },
                )
            });
    }

    pub fn choose_filters(&mut self, random: &mut StdRng) {
        let count = self.routers.len();
        for router in self.routers.iter_mut().filter(|_| self.shape == Shape::Filtered) {
            router.hides.clear();
            for _ in 0..random.random_range(0..3) {
                let roots = ROOTS.into_iter().filter(|_| random.random_bool(0.5)).collect();
                router.hides.insert(random.random_range(0..count), roots);
            }
        }
    }

    /// The length of the shortest route, if the two are different routers that see each other.
    pub fn links_between(&self, from: usize, to: usize) -> Option<usize> {
        let mut reached = BTreeSet::from([from]);
        let limit = if self.hop_limit == 0 { self.routers.len() } else { self.hop_limit };
        (1..=limit).filter(|_| from != to).find(|_| {
            let touching =
                self.wires.iter().filter(|ends| ends.iter().any(|end| reached.contains(end)));
            let next: Vec<usize> = touching.flatten().copied().collect();
            reached.extend(next);
            reached.contains(&to)
        })
    }

    /// Whether the router `by` announces its subscriptions under `root` to the router `to`.
    pub fn announces(&self, by: usize, to: usize, root: &str) -> bool {
        self.links_between(by, to).is_some()
            && self.routers[by].hides.get(&to).is_none_or(|roots| !roots.contains(root))
    }

    /// Whether messages that are published under `root` on one router may, and must, reach another.
    pub fn flows(&self, from: usize, to: usize, root: &str) -> bool {
        from == to
            || self.announces(to, from, root)
            || self.routers[from].static_to == Some((to, root))
    }

    pub fn config(&self, index: usize) -> Arc<Config> {
        let router = &self.routers[index];
        let filters = router.hides.iter().map(|(other, hidden)| {
            let include = other % 2 == 0;
            let listed = ROOTS.iter().filter(|root| hidden.contains(*root) != include);
            let entries: String = listed.map(|root| format!("<topic-name-filter name='{}%'/>", &root[..2])).collect();
            let kind = if include { "include" } else { "exclude" };
            format!("<router-name-filter name='{other}' routername='r{other}' filter-type='{kind}'><topic-filters>{entries}</topic-filters></router-name-filter>")
        });
        let statics = router.static_to.map(|(other, root)| {
            format!(
                "<static-remote-router-subscription name='r{other}'><static-topic-subscriptions>
                 <static-topic-subscription name='{root}' keep-on-unsubscribe='true'/>
                 </static-topic-subscriptions></static-remote-router-subscription>"
            )
        });
        let cluster = if router.is_member { "cluster='c'" } else { "" };
        let hub = router
            .stores_at
            .as_ref()
            .map(|(hub, pattern)| format!("<static-route name='{pattern}' store-at='r{hub}'/>"));
        let queues = (self.shape == Shape::Cluster).then(|| {
            format!(
                "<queues><queue name='local'/></queues>
             <clustered-queues><clustered-queue name='{WORK}'>
               <queue-bindings><queue-binding name='local'/></queue-bindings>
             </clustered-queue></clustered-queues>"
            )
        });
        let xml = format!(
            "<router name='r{index}'>
               <swiftlet name='sys$routing' route-announce-hop-limit='{}' {cluster}>
                 <static-routes>{}</static-routes>
               </swiftlet>
               <swiftlet name='sys$queuemanager'>{}<queue-controllers>
                 <queue-controller name='all' predicate='%' flowcontrol-start-queuesize='{}'/>
               </queue-controllers></swiftlet>
               <swiftlet name='sys$topicmanager'>
                 <announce-filters>{}</announce-filters>
                 <static-remote-router-subscriptions>{}</static-remote-router-subscriptions>
               </swiftlet>
             </router>",
            self.hop_limit,
            hub.unwrap_or_default(),
            queues.unwrap_or_default(),
            router.flow_start,
            filters.collect::<String>(),
            statics.unwrap_or_default(),
        );
        Arc::new(Config::parse(xml.as_bytes(), &|_| None).unwrap().0)
    }
}
