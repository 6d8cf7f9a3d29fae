//! The clients that go from router to router in a run with a cluster, and the rules for what they get.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};

use martlet::access::Identity;
use martlet::broker::client::{
    ClientApi, Consumer, FilterOptions, Lookup, NEVER_EXPIRES, ReadMode, Session, SessionFilter,
    SessionRequest, Sharing, Subscriber, Ticket,
};
use martlet::message::{Class, Now, Tally};
use martlet::names::{ClientId, DurableName};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::checker::{History, message_id};
use crate::coverage::Coverage;
use crate::plan::{WORK, any_pattern, matches};
use crate::router::spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// It only resumes its durable, so there are never two of that.
    ResumesDurable,
    /// It makes its durable anew where it is not found.
    MakesDurable,
    Session,
    /// Any number of connections read one shared durable.
    SharesDurable,
    /// Any number of connections read the clustered queue.
    ReadsQueue,
}

enum Link {
    Connecting(Option<Lookup>),
    Subscribed(Subscriber),
    /// The consumer comes first, since it must be dropped first.
    InSession(Consumer, Box<Session>),
}

/// One connection of a roamer. It ends with its router.
pub struct Visit {
    pub roamer: usize,
    /// The client has gone elsewhere without a word, so the connection is not read.
    pub is_abandoned: bool,
    link: Link,
    /// The client is answered, and reads, once this is committed.
    ticket: Ticket,
}

impl Visit {
    pub fn new(roamer: usize) -> Self {
        Self {
            roamer,
            is_abandoned: false,
            link: Link::Connecting(None),
            ticket: Ticket::default(),
        }
    }
}

/// A client, or a group of workers, with all that it has received on any router.
pub struct Roamer {
    pub habit: Habit,
    pub who: Arc<Identity>,
    pattern: &'static str,
    has_subscribed: bool,
    /// It was served where its session or durable was not found, so two may have had a message.
    has_split: bool,
    received: BTreeSet<usize>,
    /// The latest message by origin, root and class.
    latest: BTreeMap<(usize, String, Class), usize>,
    pub coverage: Coverage,
}

impl Roamer {
    pub fn new(index: usize, habit: Habit, random: &mut StdRng) -> Self {
        Self {
            habit,
            who: ClientId::new(&format!("roamer{index}")).unwrap().into(),
            pattern: if habit == Habit::ReadsQueue { WORK } else { any_pattern(random) },
            has_subscribed: false,
            has_split: false,
            received: BTreeSet::new(),
            latest: BTreeMap::new(),
            coverage: Coverage::default(),
        }
    }

    pub fn is_group(&self) -> bool {
        matches!(self.habit, Habit::SharesDurable | Habit::ReadsQueue)
    }

    fn note_opening(&mut self, is_found: bool) {
        let is_split = std::mem::replace(&mut self.has_subscribed, true) && !is_found;
        self.has_split |= is_split;
        self.coverage.count("sessions and durables resumed", is_found.into());
        self.coverage.count("sessions and durables made twice", is_split.into());
    }

    /// `None` if the client is turned away.
    fn poll_open(
        &mut self,
        lookup: &mut Option<Lookup>,
        clients: &ClientApi,
        now: Now,
    ) -> Poll<Option<(Link, Ticket)>> {
        let (who, spec) = (self.who.clone(), spec(self.pattern));
        let name = DurableName::new(who.client.clone(), "d").unwrap();
        let subscriber = match self.habit {
            Habit::ReadsQueue => clients.consume_queue(who, WORK, None, ReadMode::Consume),
            Habit::SharesDurable => {
                clients.subscribe_durable(who, name, Some(spec), Sharing::Shared)
            }
            Habit::ResumesDurable | Habit::MakesDurable => {
                if std::task::ready!(clients.poll_durable(lookup, &who, &name, Waker::noop()))
                    .is_err()
                {
                    return Poll::Ready(None);
                }
                let is_found = clients.durable_spec(&name).is_some();
                if !is_found && self.has_subscribed && self.habit == Habit::ResumesDurable {
                    return Poll::Ready(None);
                }
                self.note_opening(is_found);
                clients.subscribe_durable(who, name, Some(spec), Sharing::Exclusive)
            }
            Habit::Session => {
                let request = SessionRequest {
                    identity: who,
                    clean_start: false,
                    expiry_seconds: NEVER_EXPIRES,
                    will: None,
                };
                let Ok(mut session) =
                    std::task::ready!(clients.poll_session(request, lookup, now, Waker::noop()))
                else {
                    return Poll::Ready(None);
                };
                self.note_opening(session.resumed);
                let mut ticket = session.ticket;
                if session.filters().is_empty() {
                    let options = FilterOptions { qos: 1, ..FilterOptions::default() };
                    let filter = SessionFilter {
                        group: None,
                        pattern: spec.pattern,
                        no_local: false,
                        options,
                        replaying: false,
                    };
                    ticket = clients.confirm_filters(session.subscribe(filter).unwrap().1);
                }
                return Poll::Ready(Some((
                    Link::InSession(session.take_consumer().unwrap(), session.into()),
                    ticket,
                )));
            }
        };
        let subscriber = subscriber.unwrap();
        let ticket = subscriber.ticket;
        Poll::Ready(Some((Link::Subscribed(subscriber), ticket)))
    }

    /// Gives a connection one step, in which it takes up to `max_count` messages. Returns whether it
    /// lasts. Messages with ids from `ordered_from` on must come in order.
    pub fn step(
        &mut self,
        visit: &mut Visit,
        (clients, now): (&ClientApi, Now),
        (history, ordered_from): (&History, usize),
        max_count: u64,
        random: &mut StdRng,
    ) -> bool {
        let consumer: &Consumer = match &mut visit.link {
            Link::Connecting(lookup) => {
                let Poll::Ready(opened) = self.poll_open(lookup, clients, now) else { return true };
                return opened.map(|opened| (visit.link, visit.ticket) = opened).is_some();
            }
            Link::Subscribed(subscriber) => subscriber,
            Link::InSession(_, session) if session.poll_disconnect(Waker::noop()).is_ready() => {
                return false;
            }
            Link::InSession(consumer, _) => consumer,
        };
        if clients.commits().poll(visit.ticket, Waker::noop()).is_pending() {
            return true;
        }
        let count = if visit.is_abandoned { 0 } else { max_count };
        consumer.set_credit(count.max(2));
        let deliveries = match consumer.poll_take(
            Tally { count: count.max(1), bytes: u64::MAX },
            now.wall,
            Waker::noop(),
        ) {
            Poll::Ready(Ok(deliveries)) if !visit.is_abandoned => deliveries,
            Poll::Ready(Err(_)) => return false,
            // What an abandoned connection is sent stays unacknowledged, and nobody sees it.
            _ => return true,
        };
        for delivery in deliveries {
            for message in delivery.messages() {
                self.check_arrival(
                    message_id(message.body),
                    delivery.redeliveries > 0,
                    history,
                    ordered_from,
                );
            }
            if random.random_bool(0.95) {
                _ = consumer.ack([delivery.tags()])
            } else {
                consumer.release([delivery.tags()])
            }
        }
        true
    }

    fn check_arrival(
        &mut self,
        id: usize,
        is_redelivery: bool,
        history: &History,
        ordered_from: usize,
    ) {
        let (message, name) =
            (&history.published[id], format!("{} ({:?})", self.who.client.as_str(), self.habit));
        assert!(
            matches(self.pattern, &message.topic),
            "message {id} on {} reached {name}",
            message.topic
        );
        if !self.received.insert(id) {
            assert!(
                is_redelivery || self.has_split,
                "message {id} came again to {name} without a mark"
            );
            self.coverage.count("repeats after a split", u64::from(!is_redelivery));
            return;
        }
        let latest =
            self.latest.entry((message.origin, message.root().into(), message.class)).or_insert(id);
        let is_late = std::mem::replace(latest, id.max(*latest)) > id;
        // An abandoned connection holds its messages back until it is found out.
        if !self.is_group() && !self.has_split && id >= ordered_from && !is_redelivery {
            assert!(
                !is_late,
                "message {id} from r{} came to {name} after a later one",
                message.origin
            );
            self.coverage.count("checked for order across moves", 1);
        }
    }

    pub fn check_nothing_is_lost(&mut self, history: &History) {
        for (id, message) in history.published.iter().enumerate() {
            if message.acknowledged
                && message.class.persistent
                && matches(self.pattern, &message.topic)
            {
                assert!(
                    self.received.contains(&id),
                    "message {id} from r{} never reached {} ({:?})",
                    message.origin,
                    self.who.client.as_str(),
                    self.habit
                );
                self.coverage
                    .count(if self.is_group() { "owed to workers" } else { "owed to roamers" }, 1);
            }
        }
    }
}
