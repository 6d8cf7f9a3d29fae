//! Copies retained values between routers. Each router fetches from every other the values that
//! were published there, a page at a time. A router that is new or has been away catches up in the
//! same way.

use std::collections::BTreeMap;

use super::announcements::filter_for;
use super::error::LinkError;
use super::ids::{Peer, Route};
use super::neighbours::Neighbours;
use super::repeats::Repeats;
use super::wire;
use crate::broker::Broker;
use crate::config::RootFilter;
use crate::message::Batch;
use crate::names::RouterName;
use crate::proto::link::{RetainedPage, RetainedValue, RetainedWant, routed};

/// How often a request is repeated, in case it or its answer was lost.
const REQUEST_TICKS: u64 = 4;
const LONGEST_REQUEST_TICKS: u64 = 64;
/// The bytes that a line of 16 kbit/s carries in a tick. A page is not sent again while it may
/// still be crossing such a line.
const SLOWEST_BYTES_PER_TICK: u64 = 1000;
const MAX_TRANSIT_TICKS: u64 = 300;

/// How far a fetch has come in a router's list of retained values. It is valid for one run of
/// `peer` and one filter.
#[derive(PartialEq)]
struct Cursor {
    peer: Peer,
    filter: RootFilter,
    after: u64,
}

/// Both sides of the exchange: this router's fetches, and its answers to others'.
#[derive(Default)]
pub struct RetainedExchange {
    /// How far this router has fetched from each of the others.
    fetched: BTreeMap<RouterName, Cursor>,
    /// Requests that wait until there are values to answer them with.
    waiting: BTreeMap<RouterName, Cursor>,
    /// For each router, the last request that was answered, and the tick by which the page should
    /// have arrived.
    answered: BTreeMap<RouterName, (Cursor, u64)>,
    repeats: BTreeMap<RouterName, Repeats>,
    ticks: u64,
}

impl RetainedExchange {
    /// Asks again, and allows a page to be sent again. One of the two routers has found a new route
    /// to the other, so their earlier frames may have been lost.
    pub fn restart(&mut self, route: &Route, broker: &Broker, neighbours: &mut Neighbours) {
        self.answered.remove(&route.peer.name);
        self.repeats.remove(&route.peer.name);
        self.request_page(route, broker, neighbours);
    }

    fn request_page(&mut self, route: &Route, broker: &Broker, neighbours: &mut Neighbours) {
        let filter = filter_for(&route.peer.name, broker);
        let known = self
            .fetched
            .get(&route.peer.name)
            .filter(|cursor| cursor.peer == route.peer && cursor.filter == filter);
        let after = known.map_or(0, |cursor| cursor.after);
        let want = RetainedWant { after, filter: Some(wire::filter_to_wire(&filter)) };
        self.fetched
            .insert(route.peer.name.clone(), Cursor { peer: route.peer.clone(), filter, after });
        neighbours.send(&route.peer, &route.path, routed::Kind::RetainedWant(want));
    }

    /// Stores a page's values and asks for the next page. It ignores a page that does not answer
    /// the latest request.
    pub fn receive_page(
        &mut self,
        route: &Route,
        page: RetainedPage,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) -> Result<(), LinkError> {
        let requested = Cursor {
            peer: route.peer.clone(),
            filter: wire::filter_from_wire(page.filter)?,
            after: page.after,
        };
        let Some(cursor) =
            self.fetched.get_mut(&route.peer.name).filter(|cursor| **cursor == requested)
        else {
            return Ok(());
        };
        let values = page
            .values
            .iter()
            .map(|value| Ok((Batch::decode(&value.record, &(0..1).into())?, value.unsent)));
        let values = values.collect::<Result<_, crate::message::Malformed>>();
        broker.pipeline.retain_fetched(
            &route.peer.name,
            values.map_err(|_| LinkError::Malformed("a malformed retained message"))?,
        );
        cursor.after = page.through;
        self.repeats.remove(&route.peer.name);
        self.request_page(route, broker, neighbours);
        Ok(())
    }

    /// Answers a request, unless the answer to the same request may still be on its way.
    pub fn receive_request(
        &mut self,
        route: &Route,
        want: RetainedWant,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) -> Result<(), LinkError> {
        let cursor = Cursor {
            peer: route.peer.clone(),
            filter: wire::filter_from_wire(want.filter)?,
            after: want.after,
        };
        self.waiting.remove(&route.peer.name);
        let answered = self.answered.get(&route.peer.name);
        if answered.is_none_or(|(asked, due)| *asked != cursor || *due <= self.ticks) {
            self.serve(route, cursor, broker, neighbours);
        }
        Ok(())
    }

    /// Tries the waiting requests again, now that the broker has new values.
    pub fn answer_waiting(
        &mut self,
        routes: &BTreeMap<RouterName, Route>,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) {
        for (name, cursor) in std::mem::take(&mut self.waiting) {
            if let Some(route) = routes.get(&name).filter(|route| route.peer == cursor.peer) {
                self.serve(route, cursor, broker, neighbours);
            }
        }
    }

    /// Sends a page, or keeps the request until there is one.
    fn serve(
        &mut self,
        route: &Route,
        cursor: Cursor,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) {
        let name = route.peer.name.clone();
        if let Some(bytes) = send_page(route, &cursor, broker, neighbours) {
            let transit_ticks = (bytes / SLOWEST_BYTES_PER_TICK).min(MAX_TRANSIT_TICKS);
            self.answered.insert(name, (cursor, self.ticks + transit_ticks));
        } else {
            self.waiting.insert(name, cursor);
        }
    }

    pub fn tick(
        &mut self,
        routes: &BTreeMap<RouterName, Route>,
        broker: &Broker,
        neighbours: &mut Neighbours,
    ) {
        self.ticks += 1;
        for (name, route) in routes {
            let repeats = self.repeats.entry(name.clone()).or_default();
            if repeats.is_due(REQUEST_TICKS, LONGEST_REQUEST_TICKS, routes.len()) {
                self.request_page(route, broker, neighbours);
            }
        }
    }
}

/// Sends the page after `cursor` and returns its size in bytes, or `None` if there is no page.
fn send_page(
    route: &Route,
    cursor: &Cursor,
    broker: &Broker,
    neighbours: &mut Neighbours,
) -> Option<u64> {
    let page = broker.retained.page(&route.peer.name, cursor.after, &cursor.filter)?;
    let bytes = page.values.iter().map(|(record, _)| record.len() as u64).sum();
    let values =
        page.values.into_iter().map(|(record, unsent)| RetainedValue { record, unsent }).collect();
    let page = RetainedPage {
        after: cursor.after,
        through: page.through,
        values,
        filter: Some(wire::filter_to_wire(&cursor.filter)),
    };
    neighbours.send(&route.peer, &route.path, routed::Kind::RetainedPage(page));
    Some(bytes)
}
