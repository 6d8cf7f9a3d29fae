//! Hands other routers' announcements to the broker, in order and with none missing. After a gap
//! it asks for the full state.

use std::collections::BTreeMap;

use super::link::{LinkError, Mail};
use super::routes::Route;
use super::wire;
use crate::broker::{Broker, RemoteUpdate};

use crate::names::RouterName;
use crate::proto::link::{Announcement, Resync, routed};
use crate::topic::{Pattern, TopicBuf};

/// A full state can be large, so it is not asked for more often than this.
const ASK_TICKS: u32 = 4;
/// A router that is reachable and announces nothing has no route back to this one.
const LAPSE_TICKS: u32 = 30;

#[derive(Default)]
struct Heard {
    /// `None` until a full state has come.
    version: Option<u64>,
    silent_ticks: u32,
    ticks_until_asking: u32,
}

#[derive(Default)]
pub struct Hearer {
    routers: BTreeMap<RouterName, Heard>,
}

impl Heard {
    fn ask(&mut self, route: &Route, mail: &mut Mail) {
        if self.ticks_until_asking == 0 {
            self.ticks_until_asking = ASK_TICKS;
            mail.send(&route.peer, &route.path, routed::Kind::Resync(Resync {}));
        }
    }
}

impl Hearer {
    pub fn has_heard(&self, router: &RouterName) -> bool {
        self.routers.get(router).is_some_and(|heard| heard.version.is_some())
    }

    pub fn ask_unless_heard(&mut self, route: &Route, mail: &mut Mail) {
        let heard = self.routers.entry(route.peer.name.clone()).or_default();
        heard.ticks_until_asking = 0;
        if heard.version.is_none() {
            heard.ask(route, mail);
        }
    }

    pub fn hear(
        &mut self,
        route: &Route,
        announcement: Announcement,
        broker: &Broker,
        mail: &mut Mail,
    ) -> Result<(), LinkError> {
        let heard = self.routers.entry(route.peer.name.clone()).or_default();
        heard.silent_ticks = 0;
        if heard.version.is_some_and(|version| announcement.version <= version) {
            return Ok(());
        }
        if announcement.base.is_some() && announcement.base != heard.version {
            heard.ask(route, mail);
            return Ok(());
        }
        let version = announcement.version;
        let update = read(announcement)
            .ok_or(LinkError::Malformed("an announcement with a bad name in it"))?;
        broker.apply_announcement(&route.peer.name, update);
        (heard.version, heard.ticks_until_asking) = (Some(version), 0);
        Ok(())
    }

    pub fn lapse(&mut self, router: &RouterName, broker: &Broker) {
        self.routers.remove(router);
        broker.lapse_announcements(router);
    }

    pub fn tick(&mut self, routes: &BTreeMap<RouterName, Route>, broker: &Broker, mail: &mut Mail) {
        for (name, route) in routes {
            let heard = self.routers.entry(name.clone()).or_default();
            heard.ticks_until_asking = heard.ticks_until_asking.saturating_sub(1);
            heard.silent_ticks = heard.silent_ticks.saturating_add(1);
            if heard.version.is_none() {
                heard.ask(route, mail);
            } else if heard.silent_ticks > LAPSE_TICKS {
                self.lapse(name, broker);
            }
        }
    }
}

fn read(announcement: Announcement) -> Option<RemoteUpdate> {
    let mut update = RemoteUpdate::default();
    if announcement.base.is_none() {
        update.full = Some(wire::filter_from_wire(announcement.filter).ok()?);
    }
    let interest = announcement
        .interest
        .into_iter()
        .map(|interest| (interest.pattern, Some(interest.durable)));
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
    Some(update)
}
