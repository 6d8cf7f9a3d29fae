//! Spreads retained values. Each router fetches from every other those that were published there,
//! a page at a time, so one that was away or is new catches up by the same means.

use std::collections::BTreeMap;

use super::announcer::filter_for;
use super::link::{LinkError, Mail};
use super::routes::Route;
use super::wire::{self, Peer};
use crate::broker::Broker;
use crate::config::RootFilter;
use crate::message::Batch;
use crate::names::RouterName;
use crate::proto::link::{RetainedPage, RetainedValue, RetainedWant, routed};

const ASK_TICKS: u64 = 4;

/// How far one router has got in the list of one run of another, under one filter.
#[derive(PartialEq)]
struct Cursor {
    peer: Peer,
    filter: RootFilter,
    after: u64,
}

#[derive(Default)]
pub struct Exchange {
    fetched: BTreeMap<RouterName, Cursor>,
    /// Requests that there has been nothing to answer with.
    wants: BTreeMap<RouterName, Cursor>,
    ticks: u64,
}

impl Exchange {
    pub fn ask(&mut self, route: &Route, broker: &Broker, mail: &mut Mail) {
        let filter = filter_for(&route.peer.name, broker);
        let known = self
            .fetched
            .get(&route.peer.name)
            .filter(|cursor| cursor.peer == route.peer && cursor.filter == filter);
        let after = known.map_or(0, |cursor| cursor.after);
        let want = RetainedWant { after, filter: Some(wire::filter_to_wire(&filter)) };
        self.fetched
            .insert(route.peer.name.clone(), Cursor { peer: route.peer.clone(), filter, after });
        mail.send(&route.peer, &route.path, routed::Kind::RetainedWant(want));
    }

    pub fn take(
        &mut self,
        route: &Route,
        page: RetainedPage,
        broker: &Broker,
        mail: &mut Mail,
    ) -> Result<(), LinkError> {
        let answers = Cursor {
            peer: route.peer.clone(),
            filter: wire::filter_from_wire(page.filter)?,
            after: page.after,
        };
        let Some(cursor) =
            self.fetched.get_mut(&route.peer.name).filter(|cursor| **cursor == answers)
        else {
            return Ok(());
        };
        let values = page
            .values
            .iter()
            .map(|value| Ok((Batch::decode(&value.record, &(0..1).into())?, value.unsent)));
        let values = values.collect::<Result<_, crate::message::Malformed>>();
        broker.retain_fetched(
            &route.peer.name,
            values.map_err(|_| LinkError::Malformed("a malformed retained message"))?,
        );
        cursor.after = page.through;
        self.ask(route, broker, mail);
        Ok(())
    }

    pub fn wanted(
        &mut self,
        route: &Route,
        want: RetainedWant,
        broker: &Broker,
        mail: &mut Mail,
    ) -> Result<(), LinkError> {
        let cursor = Cursor {
            peer: route.peer.clone(),
            filter: wire::filter_from_wire(want.filter)?,
            after: want.after,
        };
        self.wants.remove(&route.peer.name);
        if !send_page(route, &cursor, broker, mail) {
            self.wants.insert(route.peer.name.clone(), cursor);
        }
        Ok(())
    }

    pub fn answer(
        &mut self,
        routes: &BTreeMap<RouterName, Route>,
        broker: &Broker,
        mail: &mut Mail,
    ) {
        self.wants.retain(|name, cursor| {
            routes.get(name).is_some_and(|route| {
                route.peer == cursor.peer && !send_page(route, cursor, broker, mail)
            })
        });
    }

    pub fn tick(&mut self, routes: &BTreeMap<RouterName, Route>, broker: &Broker, mail: &mut Mail) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(ASK_TICKS) {
            routes.values().for_each(|route| self.ask(route, broker, mail));
        }
    }
}

/// Whether there was one to send.
fn send_page(route: &Route, cursor: &Cursor, broker: &Broker, mail: &mut Mail) -> bool {
    let Some(page) = broker.retained_page(&route.peer.name, cursor.after, &cursor.filter) else {
        return false;
    };
    let values =
        page.values.into_iter().map(|(record, unsent)| RetainedValue { record, unsent }).collect();
    let page = RetainedPage {
        after: cursor.after,
        through: page.through,
        values,
        filter: Some(wire::filter_to_wire(&cursor.filter)),
    };
    mail.send(&route.peer, &route.path, routed::Kind::RetainedPage(page));
    true
}
