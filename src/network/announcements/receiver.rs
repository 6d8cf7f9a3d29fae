//! Hands other routers' announcements to the broker, in order and with none missing. After a gap it
//! asks for the full state.
//!
//! A router's announced interest holds for as long as there is a route to that router. Silence
//! proves nothing, since announcements may be waiting on a slow line while the subscribers are
//! still there.

use std::collections::BTreeMap;

use crate::broker::{Broker, RemoteUpdate};
use crate::names::RouterName;
use crate::network::error::LinkError;
use crate::network::ids::Route;
use crate::network::neighbours::Neighbours;
use crate::network::wire;
use crate::proto::link::{Announcement, Resync, routed};
use crate::topic::{Pattern, TopicBuf};

/// The least time between two requests for a router's full state, which can be large.
const REQUEST_TICKS: u32 = 4;
/// A reachable router that announces nothing for this long probably has no route back to this one.
/// Only a trace reports that; the router's interest stays in force.
const SILENT_TICKS: u32 = 30;

/// A member's withdrawn interest lasts this much longer. A client that reconnects and subscribes again
/// then misses nothing, even if others publish before it has had its answer.
const LINGER_TICKS: u64 = 10;

/// How far one router's announcements have been applied.
#[derive(Default)]
struct Origin {
    /// The last version that was applied. It is `None` until a full state has come.
    version: Option<u64>,
    /// It is in this router's cluster.
    is_member: bool,
    is_draining: bool,
    /// The patterns that it has withdrawn and that are still in force, and the tick at which each ends.
    lingering: BTreeMap<Pattern, u64>,
    silent_ticks: u32,
    ticks_until_request: u32,
}

/// Tracks the announcements of every reachable router.
#[derive(Default)]
pub struct AnnouncementReceiver {
    routers: BTreeMap<RouterName, Origin>,
    ticks: u64,
}

impl Origin {
    /// Turns a member's withdrawals into interest that is not durable, and that ends at `last_tick`.
    fn linger(&mut self, update: &mut RemoteUpdate, last_tick: u64) {
        if update.full.is_some() || self.is_draining {
            for pattern in std::mem::take(&mut self.lingering).into_keys() {
                update.interest.entry(pattern).or_default();
            }
            return;
        }
        for (pattern, durable) in update.interest.iter_mut().filter(|_| self.is_member) {
            match durable {
                Some(_) => self.lingering.remove(pattern),
                None => self.lingering.insert(pattern.clone(), last_tick),
            };
            durable.get_or_insert(false);
        }
    }

    /// Asks for the full state, unless it has asked recently.
    fn request_full(
        &mut self,
        route: &Route,
        unusable_version: Option<u64>,
        neighbours: &mut Neighbours,
    ) {
        if self.ticks_until_request == 0 {
            self.ticks_until_request = REQUEST_TICKS;
            neighbours.send(
                &route.peer,
                &route.path,
                routed::Kind::Resync(Resync { unusable_version }),
            );
        }
    }
}

impl AnnouncementReceiver {
    pub fn has_announcements_from(&self, router: &RouterName) -> bool {
        let origin = self.routers.get(router);
        origin.is_some_and(|origin| origin.version.is_some() && origin.silent_ticks <= SILENT_TICKS)
    }

    /// Asks at once for the full state of a router that has a new route, unless its state is known.
    pub fn request_full_unless_known(&mut self, route: &Route, neighbours: &mut Neighbours) {
        let origin = self.routers.entry(route.peer.name.clone()).or_default();
        origin.ticks_until_request = 0;
        if origin.version.is_none() {
            origin.request_full(route, None, neighbours);
        }
    }

    /// Applies an announcement if it is a full state, or follows the last one that was applied.
    /// Returns whether it said anything of the router's part in clusters.
    pub fn receive(
        &mut self,
        route: &Route,
        announcement: Announcement,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) -> Result<bool, LinkError> {
        let origin = self.routers.entry(route.peer.name.clone()).or_default();
        origin.silent_ticks = 0;
        if origin.version.is_some_and(|version| announcement.version <= version) {
            return Ok(false);
        }
        if announcement.base.is_some() && announcement.base != origin.version {
            origin.request_full(route, Some(announcement.version), neighbours);
            return Ok(false);
        }
        let version = announcement.version;
        let has_state = announcement.base.is_none() || announcement.cluster.is_some();
        if let Some(state) = announcement.cluster.as_ref() {
            origin.is_member = broker.config().routing.cluster.as_ref() == Some(&state.name);
            origin.is_draining = state.is_draining;
        }
        let mut update = read_update(announcement, origin.is_member)
            .ok_or(LinkError::Malformed("an announcement with a bad name in it"))?;
        // A new shared subscription comes as a withdrawal too, and has had no interest that could linger.
        broker.remote.with_view(&route.peer.name, |view| {
            update
                .interest
                .retain(|pattern, durable| durable.is_some() || view.interest.contains_key(pattern))
        });
        origin.linger(&mut update, self.ticks + LINGER_TICKS);
        broker.remote.apply_announcement(&route.peer.name, update);
        (origin.version, origin.ticks_until_request) = (Some(version), 0);
        Ok(has_state)
    }

    /// Forgets a router's version, and tells the broker that its announcements have lapsed.
    pub fn forget(&mut self, router: &RouterName, cause: &'static str, broker: &Broker) {
        self.routers.remove(router);
        broker.remote.lapse(router, cause);
    }

    /// Advances the timers. It sends no request: if a full state is lost, the heartbeat that
    /// follows shows the gap.
    pub fn tick(&mut self, broker: &Broker) {
        self.ticks += 1;
        for (router, origin) in &mut self.routers {
            let ended = origin.lingering.extract_if(.., |_, last_tick| *last_tick <= self.ticks);
            let interest = BTreeMap::from_iter(ended.map(|(pattern, _)| (pattern, None)));
            if !interest.is_empty() {
                broker.remote.apply_announcement(
                    router,
                    RemoteUpdate { interest, ..RemoteUpdate::default() },
                );
            }
            origin.ticks_until_request = origin.ticks_until_request.saturating_sub(1);
            origin.silent_ticks = origin.silent_ticks.saturating_add(1);
        }
    }
}

/// Returns `None` if a pattern, a topic or the filter is malformed.
fn read_update(announcement: Announcement, is_member: bool) -> Option<RemoteUpdate> {
    let (clock, cluster) = (announcement.clock, announcement.cluster.map(|state| *state));
    let mut update = RemoteUpdate { clock, cluster, ..RemoteUpdate::default() };
    if announcement.base.is_none() {
        update.full = Some(wire::filter_from_wire(announcement.filter).ok()?);
    }
    // A member has the cluster's shared subscriptions itself, so it sends no message for those.
    let interest = announcement.interest.into_iter().map(|interest| {
        (interest.pattern, (!(interest.only_shared && is_member)).then_some(interest.durable))
    });
    for (pattern, durable) in
        interest.chain(announcement.withdrawn.into_iter().map(|pattern| (pattern, None)))
    {
        update.interest.insert(Pattern::decode(&pattern)?, durable);
    }
    let defined = announcement.topics.into_iter().map(|topic| (topic, true));
    for (topic, defined) in
        defined.chain(announcement.deleted_topics.into_iter().map(|topic| (topic, false)))
    {
        update.topics.insert(TopicBuf::dotted(&topic).ok()?, defined);
    }
    for announced in announcement.names {
        let factory = announced.factory.map(|bytes| prost::Message::decode(&bytes[..]));
        update.names.insert(announced.name, factory.transpose().ok()?);
    }
    update.deleted_names = announcement.deleted_names;
    Some(update)
}
