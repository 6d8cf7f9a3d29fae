//! Tells every reachable router about this router's interest and defined topics, except for what
//! the announce filter for that router hides. It sends the full state when a route appears or on
//! request, and only the changes after that.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use crate::broker::{AnnouncedNames, Broker, Changes, RootKey, Wanted};
use crate::config::RootFilter;
use crate::names::RouterName;
use crate::network::ids::Route;
use crate::network::neighbours::Neighbours;
use crate::network::repeats::Repeats;
use crate::network::wire;
use crate::proto::link::{Announcement, ClusterState, DirectoryName, Interest, Resync, routed};
use crate::topic::{Pattern, TopicBuf};

/// How often an announcement with no changes is sent, so that a lost one is noticed.
const HEARTBEAT_TICKS: u64 = 2;
/// It is well below the time after which the receiver counts this router as silent.
const LONGEST_HEARTBEAT_TICKS: u64 = 16;

/// The last announcement to one router.
struct Sent {
    version: u64,
    /// The version of the last full state.
    full_version: u64,
    filter: RootFilter,
    clock: u64,
    /// The router is a member of this one's cluster, or may be. So it is told of the shares, and of
    /// each clock at once.
    is_member: bool,
    heartbeats: Repeats,
}

impl Sent {
    /// Sends changes, with the clock that they lead up to. `version` is the sender's counter.
    fn send(
        &mut self,
        changes: Announcement,
        (version, clock): (&mut u64, u64),
        route: &Route,
        neighbours: &mut Neighbours,
    ) {
        *version += 1;
        let base = Some(std::mem::replace(&mut self.version, *version));
        (self.clock, self.heartbeats) = (clock, Repeats::default());
        let announcement = Announcement { version: *version, base, clock, ..changes };
        neighbours.send(&route.peer, &route.path, routed::Kind::Announcement(announcement));
    }
}

/// Keeps a copy of the state that is announced, to work out changes from.
#[derive(Default)]
pub struct AnnouncementSender {
    /// The patterns under each root.
    interest: BTreeMap<RootKey, BTreeMap<Pattern, Wanted>>,
    topics: BTreeSet<TopicBuf>,
    names: AnnouncedNames,
    cluster: ClusterState,
    clock: u64,
    /// Rises with each announcement other than a heartbeat, whichever router it is for.
    version: u64,
    sent: BTreeMap<RouterName, Sent>,
}

/// The announce filter that the settings give for `router`.
pub fn filter_for(router: &RouterName, broker: &Broker) -> RootFilter {
    broker
        .config()
        .topics
        .announce_filter(router)
        .map(|filter| filter.roots.clone())
        .unwrap_or_default()
}

/// Whether a router is in this one's cluster, or has not said yet.
fn may_be_member(router: &RouterName, broker: &Broker) -> bool {
    broker.config().routing.cluster.as_deref().is_some_and(|cluster| {
        let is_other = broker
            .remote
            .with_view(router, |view| view.seen && view.cluster_name() != Some(cluster));
        is_other != Some(true)
    })
}

/// The state as a member, or any other router, is told it.
fn cluster_state_for(is_member: bool, state: &ClusterState) -> Box<ClusterState> {
    let (name, is_draining, queues) = (state.name.clone(), state.is_draining, state.queues.clone());
    let shares = if is_member { state.shares.clone() } else { Vec::new() };
    Box::new(ClusterState { name, is_draining, shares, queues, hides_shares: !is_member })
}

/// Builds an announcement of the patterns and topics that pass `filter`. A pattern that comes with
/// `None` is withdrawn, and a topic that comes with `false` is deleted.
///
/// A pattern with a wildcard root always passes. The other router applies the filter to the topics
/// that the pattern matches.
fn build_announcement<'a>(
    (filter, is_member): (&RootFilter, bool),
    interest: impl Iterator<Item = (&'a Pattern, Option<Wanted>)>,
    topics: impl Iterator<Item = (&'a TopicBuf, bool)>,
) -> Announcement {
    let mut announcement = Announcement::default();
    for (pattern, wanted) in
        interest.filter(|(pattern, _)| pattern.root().is_none_or(|root| filter.passes(root)))
    {
        match wanted {
            Some(wanted) => announcement.interest.push(Interest {
                pattern: pattern.encode(),
                durable: wanted.is_durable,
                only_shared: wanted.is_only_shared && is_member,
            }),
            None => announcement.withdrawn.push(pattern.encode()),
        }
    }
    for (topic, defined) in topics.filter(|(topic, _)| filter.passes(topic.as_topic().root())) {
        let list =
            if defined { &mut announcement.topics } else { &mut announcement.deleted_topics };
        list.push(topic.to_string());
    }
    announcement
}

/// Adds the names that pass `filter`, with what `all` says of each. One that is not there is deleted.
fn add_names<'a>(
    names: impl Iterator<Item = &'a String>,
    all: &AnnouncedNames,
    filter: &RootFilter,
    announcement: &mut Announcement,
) {
    for name in names.filter(|name| filter.passes(name)).cloned() {
        match all.get(&name) {
            Some(factory) => {
                let factory = factory.as_ref().map(|factory| factory.encode_to_vec().into());
                announcement.names.push(DirectoryName { name, factory })
            }
            None => announcement.deleted_names.push(name),
        }
    }
}

impl AnnouncementSender {
    pub fn send_full(&mut self, route: &Route, broker: &Broker, neighbours: &mut Neighbours) {
        let filter = filter_for(&route.peer.name, broker);
        let is_member = may_be_member(&route.peer.name, broker);
        let interest =
            self.interest.values().flatten().map(|(pattern, wanted)| (pattern, Some(*wanted)));
        let mut announcement = build_announcement(
            (&filter, is_member),
            interest,
            self.topics.iter().map(|topic| (topic, true)),
        );
        add_names(self.names.keys(), &self.names, &filter, &mut announcement);
        self.version += 1;
        announcement.version = self.version;
        announcement.filter = Some(wire::filter_to_wire(&filter));
        announcement.clock = self.clock;
        announcement.cluster = Some(cluster_state_for(is_member, &self.cluster));
        let (version, clock) = (self.version, self.clock);
        let sent = Sent {
            version,
            full_version: version,
            filter,
            clock,
            is_member,
            heartbeats: Repeats::default(),
        };
        self.sent.insert(route.peer.name.clone(), sent);
        neighbours.send(&route.peer, &route.path, routed::Kind::Announcement(announcement));
    }

    /// Sends the full state to a router that has turned out to have joined or left the cluster.
    pub fn review_membership(
        &mut self,
        route: &Route,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) {
        let sent = self.sent.get(&route.peer.name);
        if sent.is_some_and(|sent| sent.is_member != may_be_member(&route.peer.name, broker)) {
            self.send_full(route, broker, neighbours);
        }
    }

    /// Sends the full state, unless one that answers the request is on its way.
    pub fn resync(
        &mut self,
        route: &Route,
        request: Resync,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) {
        let versions = self.sent.get(&route.peer.name).zip(request.unusable_version);
        let is_answered = versions.is_some_and(|(sent, unusable)| sent.full_version > unusable);
        if !is_answered && !neighbours.holds_full_announcement(route) {
            self.send_full(route, broker, neighbours);
        }
    }

    /// Applies the broker's changes to the copy, and announces the differences. A router whose
    /// filter has changed gets the full state instead.
    pub fn send_changes(
        &mut self,
        mut changes: Changes,
        routes: &BTreeMap<RouterName, Route>,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) {
        let mut interest_changes: Vec<(Pattern, Option<Wanted>)> = Vec::new();
        for (root, current) in changes.interest {
            let before = self.interest.remove(&root).unwrap_or_default();
            let changed =
                current.iter().filter(|(pattern, wanted)| before.get(pattern) != Some(wanted));
            interest_changes
                .extend(changed.map(|(pattern, wanted)| (pattern.clone(), Some(*wanted))));
            interest_changes.extend(
                before
                    .into_keys()
                    .filter(|pattern| !current.contains_key(pattern))
                    .map(|pattern| (pattern, None)),
            );
            if !current.is_empty() {
                self.interest.insert(root, current);
            }
        }
        changes.topics.retain(|topic, defined| {
            if *defined { self.topics.insert(topic.clone()) } else { self.topics.remove(topic) }
        });
        let mut changed_names = BTreeSet::new();
        if let Some(names) = changes.names {
            let before = std::mem::replace(&mut self.names, names);
            let all = before.keys().chain(self.names.keys());
            changed_names
                .extend(all.filter(|name| before.get(*name) != self.names.get(*name)).cloned());
        }
        // The state is read after the clock was taken, so it has all the shares of that clock.
        let mut has_new_state = false;
        if changes.cluster || changes.reconfigured {
            has_new_state =
                std::mem::replace(&mut self.cluster, broker.cluster.announced()) != self.cluster;
        }
        if let Some(clock) = changes.clock {
            self.clock = clock;
        } else if self.cluster.name.is_empty() && (self.clock == 0 || !interest_changes.is_empty())
        {
            self.clock = broker.store().journal().take_seqs(1).0;
        }

        for (name, route) in routes {
            let sent = self.sent.get_mut(name);
            let Some(sent) = sent
                .filter(|sent| !changes.reconfigured || sent.filter == filter_for(name, broker))
            else {
                self.send_full(route, broker, neighbours);
                continue;
            };
            let interest = interest_changes.iter().map(|(pattern, wanted)| (pattern, *wanted));
            let mut announcement = build_announcement(
                (&sent.filter, sent.is_member),
                interest,
                changes.topics.iter().map(|(topic, defined)| (topic, *defined)),
            );
            add_names(changed_names.iter(), &self.names, &sent.filter, &mut announcement);
            announcement.cluster =
                has_new_state.then(|| cluster_state_for(sent.is_member, &self.cluster));
            if announcement != Announcement::default()
                || (sent.is_member && sent.clock != self.clock)
            {
                sent.send(announcement, (&mut self.version, self.clock), route, neighbours);
            }
        }
    }

    pub fn forget(&mut self, router: &RouterName) {
        self.sent.remove(router);
    }

    pub fn tick(&mut self, routes: &BTreeMap<RouterName, Route>, neighbours: &mut Neighbours) {
        for (route, sent) in
            self.sent.iter_mut().filter_map(|(name, sent)| Some((routes.get(name)?, sent)))
        {
            if sent.clock != self.clock && !self.cluster.name.is_empty() {
                sent.send(
                    Announcement::default(),
                    (&mut self.version, self.clock),
                    route,
                    neighbours,
                );
            } else if sent.heartbeats.is_due(HEARTBEAT_TICKS, LONGEST_HEARTBEAT_TICKS, routes.len())
            {
                let heartbeat = Announcement {
                    version: sent.version,
                    base: Some(sent.version),
                    ..Announcement::default()
                };
                neighbours.send(&route.peer, &route.path, routed::Kind::Announcement(heartbeat));
            }
        }
    }
}
