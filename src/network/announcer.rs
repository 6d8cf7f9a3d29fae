//! Tells every reachable router of this one's interest and defined topics, less what its announce
//! filter hides: all of it when a route appears or on request, and from then on the changes.

use std::collections::{BTreeMap, BTreeSet};

use super::link::Mail;
use super::routes::Route;
use super::wire;
use crate::broker::{Broker, News, RootKey};
use crate::config::RootFilter;
use crate::names::RouterName;
use crate::proto::link::{Announcement, Interest, routed};
use crate::topic::{Pattern, TopicBuf};

const HEARTBEAT_TICKS: u64 = 2;

/// What one router was last sent.
struct Told {
    version: u64,
    filter: RootFilter,
}

#[derive(Default)]
pub struct Announcer {
    interest: BTreeMap<RootKey, BTreeMap<Pattern, bool>>,
    topics: BTreeSet<TopicBuf>,
    /// Rises with each announcement that says anything, to whomever.
    version: u64,
    told: BTreeMap<RouterName, Told>,
    ticks: u64,
}

pub fn filter_for(router: &RouterName, broker: &Broker) -> RootFilter {
    broker
        .config()
        .topics
        .announce_filter(router)
        .map(|filter| filter.roots.clone())
        .unwrap_or_default()
}

/// Patterns with a wildcard root always pass; the other router applies the filter to what they match.
fn describe<'a>(
    filter: &RootFilter,
    interest: impl Iterator<Item = (&'a Pattern, Option<bool>)>,
    topics: impl Iterator<Item = (&'a TopicBuf, bool)>,
) -> Announcement {
    let mut announcement = Announcement::default();
    for (pattern, durable) in
        interest.filter(|(pattern, _)| pattern.root().is_none_or(|root| filter.passes(root)))
    {
        match durable {
            Some(durable) => {
                announcement.interest.push(Interest { pattern: pattern.encode(), durable })
            }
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

impl Announcer {
    pub fn tell_all(&mut self, route: &Route, broker: &Broker, mail: &mut Mail) {
        let filter = filter_for(&route.peer.name, broker);
        let interest =
            self.interest.values().flatten().map(|(pattern, durable)| (pattern, Some(*durable)));
        let mut announcement =
            describe(&filter, interest, self.topics.iter().map(|topic| (topic, true)));
        self.version += 1;
        announcement.version = self.version;
        announcement.filter = Some(wire::filter_to_wire(&filter));
        self.told.insert(route.peer.name.clone(), Told { version: self.version, filter });
        mail.send(&route.peer, &route.path, routed::Kind::Announcement(announcement));
    }

    pub fn tell_changes(
        &mut self,
        mut news: News,
        routes: &BTreeMap<RouterName, Route>,
        broker: &Broker,
        mail: &mut Mail,
    ) {
        let mut changes: Vec<(Pattern, Option<bool>)> = Vec::new();
        for (root, now) in news.interest {
            let before = self.interest.remove(&root).unwrap_or_default();
            let changed =
                now.iter().filter(|(pattern, durable)| before.get(pattern) != Some(durable));
            changes.extend(changed.map(|(pattern, durable)| (pattern.clone(), Some(*durable))));
            changes.extend(
                before
                    .into_keys()
                    .filter(|pattern| !now.contains_key(pattern))
                    .map(|pattern| (pattern, None)),
            );
            if !now.is_empty() {
                self.interest.insert(root, now);
            }
        }
        news.topics.retain(|topic, defined| {
            if *defined { self.topics.insert(topic.clone()) } else { self.topics.remove(topic) }
        });

        for (name, route) in routes {
            let told = self.told.get_mut(name);
            let Some(told) =
                told.filter(|told| !news.reconfigured || told.filter == filter_for(name, broker))
            else {
                self.tell_all(route, broker, mail);
                continue;
            };
            let interest = changes.iter().map(|(pattern, durable)| (pattern, *durable));
            let mut announcement = describe(
                &told.filter,
                interest,
                news.topics.iter().map(|(topic, defined)| (topic, *defined)),
            );
            if announcement != Announcement::default() {
                self.version += 1;
                announcement.base = Some(std::mem::replace(&mut told.version, self.version));
                announcement.version = self.version;
                mail.send(&route.peer, &route.path, routed::Kind::Announcement(announcement));
            }
        }
    }

    pub fn forget(&mut self, router: &RouterName) {
        self.told.remove(router);
    }

    pub fn tick(&mut self, routes: &BTreeMap<RouterName, Route>, mail: &mut Mail) {
        self.ticks += 1;
        if !self.ticks.is_multiple_of(HEARTBEAT_TICKS) {
            return;
        }
        for (route, told) in
            self.told.iter().filter_map(|(name, told)| Some((routes.get(name)?, told)))
        {
            let heartbeat = Announcement {
                version: told.version,
                base: Some(told.version),
                ..Announcement::default()
            };
            mail.send(&route.peer, &route.path, routed::Kind::Announcement(heartbeat));
        }
    }
}
