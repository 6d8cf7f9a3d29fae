//! From a session's queue, and its groups' queues, to the client. A message is taken only when
//! there is room to send it, and leaves its queue when the client has acknowledged it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;

use super::codec::{self, Ack, PropertyWriter, Publish, Version, code, property};
use super::convert;
use super::exchange::{Exchange, Exchanges, Step};
use super::filters::Filters;
use super::flights::{Flight, Flights};
use super::output::Output;
use crate::broker::{Closed, Consumer, Delivery, DropReason, Feed, Tag};
use crate::message::{Field, Message, Millis};
use crate::store::{Mutation, Pace, Seq, Store, Tally, Ticket};
use crate::topic::Pattern;

/// No more is taken while this much is unsent.
const OUTPUT_BYTES: usize = 256 << 10;
/// A group's member claims little ahead, so that the work is spread.
const GROUP_CREDIT: usize = 64;
const OWN: u32 = 0;
const MAX_ALIASES: u16 = 64;

/// What the client has said that it can take.
#[derive(Clone, Copy)]
pub struct Peer {
    pub version: Version,
    pub window: usize,
    pub max_packet_bytes: usize,
    pub max_aliases: u16,
}

struct Source {
    consumer: Consumer,
    /// For a group's queue.
    feed: Option<Feed>,
    /// Deliveries that are done with, for the queue to be told of together.
    finished: Vec<Range<Tag>>,
}

impl Source {
    #[inline]
    fn finish(&mut self, tag: Tag) {
        match self.finished.last_mut() {
            Some(last) if last.end == tag => last.end += 1,
            _ => self.finished.push(tag..tag + 1),
        }
    }

    fn settle(&mut self) -> Result<(), Closed> {
        if self.finished.is_empty() {
            Ok(())
        } else {
            self.consumer.ack_and_renew(self.finished.drain(..)).map(drop)
        }
    }
}

/// All that writing a PUBLISH needs, apart from the sources.
struct Sender {
    peer: Peer,
    exchanges: Exchanges,
    filters: Filters,
    flights: Flights,
    aliases: HashMap<Box<str>, u16>,
    properties: PropertyWriter,
    /// Steps of QoS 2 that must be on disk before the packets written with them go.
    steps: Vec<Mutation>,
}

pub struct Outbound {
    store: Arc<Store>,
    sources: BTreeMap<u32, Source>,
    last_source: u32,
    sender: Sender,
    /// The PUBRELs of this round.
    releases: Vec<u8>,
    /// Nothing is taken before this is good, so that it overtakes no gated packet that it must follow.
    pub quiet_until: Ticket,
}

impl Outbound {
    pub fn new(store: Arc<Store>, peer: Peer, consumer: Consumer, exchanges: Exchanges) -> Self {
        consumer.grant(peer.window.max(1024) as u64);
        let (filters, flights, aliases, properties, steps) = Default::default();
        Self {
            store,
            sources: [(OWN, Source { consumer, feed: None, finished: Vec::new() })].into(),
            last_source: OWN,
            sender: Sender { peer, exchanges, filters, flights, aliases, properties, steps },
            releases: Vec::new(),
            quiet_until: Ticket::default(),
        }
    }

    pub fn resume(&mut self, exchange: &Exchange) {
        match exchange.step() {
            Step::Sent => self.sender.flights.reserve(exchange.id as u16, Seq(exchange.seq)),
            _ => self.send_release(exchange.id as u16),
        }
    }

    /// `join` gives the consumer for a group that it is not in yet.
    pub fn add(&mut self, feed: &Feed, join: impl FnOnce() -> Option<Consumer>) {
        if feed.group.is_none() {
            self.sender.filters.set(&feed.pattern, Some(feed.terms));
        } else if let Some(source) =
            self.group(&feed.group, &feed.pattern).and_then(|key| self.sources.get_mut(&key))
        {
            source.feed = Some(feed.clone());
        } else if let Some(consumer) = join() {
            consumer.grant(self.sender.peer.window.min(GROUP_CREDIT) as u64);
            self.last_source = self.last_source.saturating_add(1);
            self.sources.insert(
                self.last_source,
                Source { consumer, feed: Some(feed.clone()), finished: Vec::new() },
            );
        }
    }

    pub fn remove(&mut self, group: &Option<Arc<str>>, pattern: &Pattern) {
        if group.is_none() {
            self.sender.filters.set(pattern, None);
        } else if let Some(mut source) =
            self.group(group, pattern).and_then(|key| self.sources.remove(&key))
        {
            let _ = source.settle();
        }
    }

    fn group(&self, group: &Option<Arc<str>>, pattern: &Pattern) -> Option<u32> {
        let is_it = |feed: &Feed| feed.group == *group && feed.pattern == *pattern;
        self.sources
            .iter()
            .find(|(_, source)| source.feed.as_ref().is_some_and(is_it))
            .map(|(key, _)| *key)
    }

    /// Whether some publisher waits for acknowledgements that this client has still to send.
    pub fn holds_somebody_back(&self) -> bool {
        self.sender.flights.in_flight() > 0
            && self
                .sources
                .values()
                .any(|source| source.consumer.queue().stats().holds_back.is_some())
    }

    /// PUBACK, PUBREC or PUBCOMP.
    #[inline]
    pub fn acknowledge(&mut self, kind: Ack, id: u16, code: u8) {
        let sender = &mut self.sender;
        match (kind, sender.flights.get(id)) {
            (Ack::Puback, Some(Flight::Published { qos: 1, source, tag }))
            | (Ack::Pubrec, Some(Flight::Published { qos: 2, source, tag })) => {
                self.sources.get_mut(&source).into_iter().for_each(|source| source.finish(tag));
                if kind == Ack::Pubrec && code < code::UNSPECIFIED {
                    return self.release(id, tag);
                }
                sender.flights.remove(id);
                sender.steps.extend(
                    (kind == Ack::Pubrec)
                        .then(|| sender.exchanges.delete(Step::Sent, id))
                        .flatten(),
                );
            }
            (Ack::Pubcomp, Some(Flight::Released)) => {
                sender.flights.remove(id);
                sender.steps.extend(sender.exchanges.delete(Step::Released, id));
            }
            (Ack::Pubrec, flight @ (None | Some(Flight::Released))) => {
                let code = if flight.is_none() { code::PACKET_ID_NOT_FOUND } else { code::SUCCESS };
                codec::write_ack(&mut self.releases, sender.peer.version, Ack::Pubrel, id, code);
            }
            _ => {}
        }
    }

    /// `order` sorts the PUBRELs when a later connection sends them again.
    fn release(&mut self, id: u16, order: u64) {
        self.sender.steps.extend(self.sender.exchanges.put(Step::Released, id, order));
        self.send_release(id);
    }

    fn send_release(&mut self, id: u16) {
        self.sender.flights.set(id, Flight::Released);
        codec::write_ack(
            &mut self.releases,
            self.sender.peer.version,
            Ack::Pubrel,
            id,
            code::SUCCESS,
        );
    }

    /// Tells the queues and the store what the client has acknowledged. The message leaves its
    /// queue first: a crash in between leaves a reservation, which ends in a PUBREL all the same.
    pub fn settle(&mut self, output: &mut Output) -> Result<(), Closed> {
        self.sources.values_mut().try_for_each(Source::settle)?;
        let pace = if self.releases.is_empty() { Pace::Unhurried } else { Pace::Prompt };
        let ticket = self.store_steps(pace);
        output.after(ticket, std::mem::take(&mut self.releases));
        Ok(())
    }

    fn store_steps(&mut self, pace: Pace) -> Ticket {
        if self.sender.steps.is_empty() {
            Ticket::default()
        } else {
            self.store.journal().submit(self.sender.steps.drain(..), pace)
        }
    }

    /// Writes what there is room for, and returns whether there was anything.
    pub fn send(
        &mut self,
        output: &mut Output,
        now: Millis,
        waker: &Waker,
    ) -> Result<bool, Closed> {
        if self.store.journal().poll(self.quiet_until, waker)?.is_pending() {
            return Ok(false);
        }
        // Only now is all that was gated before certain to be let through.
        output.release(self.store.journal(), waker)?;
        let (start, mut sent) = (output.now().len(), false);
        for (key, source) in &mut self.sources {
            let flights = &self.sender.flights;
            let count =
                self.sender.peer.window.saturating_sub(flights.in_flight()).min(flights.free());
            // The session's own queue leaves a share of the room for each of its groups.
            let room = Tally {
                count: count.div_ceil(if self.last_source == OWN { 1 } else { 2 }) as u64,
                bytes: OUTPUT_BYTES as u64,
            };
            if room.count == 0 || output.unsent().len() >= OUTPUT_BYTES && !sent {
                break;
            }
            if let Poll::Ready(deliveries) = source.consumer.poll_take(room, now, waker)? {
                deliveries.iter().for_each(|delivery| {
                    self.sender.write(delivery, *key, source, now, output.now())
                });
                source.settle()?;
                sent = true;
            }
        }
        if !self.sender.steps.is_empty() {
            self.quiet_until = self.store_steps(Pace::Prompt);
            let packets = output.now().split_off(start);
            output.after(self.quiet_until, packets);
        }
        if !sent
            && self.sender.flights.has_reservations()
            && self.sources[&OWN].consumer.queue().stats().waiting.count == 0
        {
            // Their messages have expired or were acknowledged, and the client may still hold the identifiers.
            self.sender.flights.claim_all().into_iter().for_each(|id| self.release(id, 0));
            self.settle(output)?;
        }
        Ok(sent)
    }

    pub fn shrink(&mut self) {
        self.sender.flights.shrink();
        self.sender.properties.0 = Vec::new();
        self.sender.steps.shrink_to_fit();
    }
}

impl Sender {
    fn write(
        &mut self,
        delivery: &Delivery,
        key: u32,
        source: &mut Source,
        now: Millis,
        out: &mut Vec<u8>,
    ) {
        for (offset, message) in (0..).zip(delivery.messages()) {
            let (tag, seq) = (delivery.first_tag + u64::from(offset), delivery.first_seq + offset);
            let reserved = if key == OWN { self.flights.claim(seq) } else { None };
            match self.write_one(
                &message,
                seq,
                reserved,
                delivery.redeliveries > 0,
                source.feed.as_ref(),
                now,
                out,
            ) {
                Some((0, _)) => source.finish(tag),
                Some((qos, id)) => {
                    self.flights.set(id, Flight::Published { qos, source: key, tag });
                    self.steps.extend(
                        (qos == 2 && reserved.is_none())
                            .then(|| self.exchanges.put(Step::Sent, id, seq.0))
                            .flatten(),
                    );
                }
                None => {
                    reserved.into_iter().for_each(|id| self.flights.reserve(id, seq));
                    source.consumer.queue().count_drops(DropReason::Undeliverable, 1);
                    source.finish(tag);
                }
            }
        }
    }

    /// The QoS and the identifier that it was sent with, if it could be sent.
    #[inline]
    #[expect(clippy::too_many_arguments, reason = "it is the body of the loop in `write`")]
    fn write_one(
        &mut self,
        message: &Message<'_>,
        seq: Seq,
        reserved: Option<u16>,
        redelivered: bool,
        group: Option<&Feed>,
        now: Millis,
        out: &mut Vec<u8>,
    ) -> Option<(u8, u16)> {
        let matched = self.filters.matching(message);
        let (mut granted, mut keeps_retain_flag, mut one_id) = match group {
            Some(feed) => (Some(feed.terms.qos), feed.terms.keeps_retain_flag, Some(feed.terms.id)),
            // One that may have been sent must be finished, even if its filter is gone.
            None => (matched.qos.or(redelivered.then_some(1)), matched.keeps_retain_flag, None),
        };
        let mut retained = false;
        for field in message.fields() {
            match field {
                Field::Retain(_) => retained = true,
                Field::Replay(qos, id) => {
                    (granted, keeps_retain_flag, one_id) = (Some(qos), true, Some(id))
                }
                // It matched by a name that it does not carry.
                Field::Predicate(_) => granted = granted.or(Some(0)),
                _ => {}
            }
        }
        let qos = if reserved.is_some() { 2 } else { granted?.min(convert::qos_of(message)) };
        let id = if qos == 0 { 0 } else { reserved.unwrap_or_else(|| self.flights.choose(seq)) };
        let (mut topic, mut new_alias) = (matched.name.as_str(), None);
        self.properties.0.clear();
        if self.peer.version == Version::V5 {
            convert::write_properties(message, now, &mut self.properties);
            let ids = if one_id.is_some() { one_id.as_slice() } else { &matched.ids };
            ids.iter().filter(|id| **id != 0).for_each(|id| self.properties.subscription_id(*id));
            let known = self.aliases.get(topic).copied().inspect(|_| topic = "");
            new_alias = Some(self.aliases.len() as u16 + 1).filter(|alias| {
                known.is_none() && *alias <= self.peer.max_aliases.min(MAX_ALIASES)
            });
            known.or(new_alias).into_iter().for_each(|alias| {
                self.properties.fixed(property::TOPIC_ALIAS, &alias.to_be_bytes())
            });
        }
        let (dup, retain) = (redelivered && qos > 0, retained && keeps_retain_flag);
        let publish = Publish {
            dup,
            qos,
            retain,
            topic: topic.as_bytes(),
            id,
            properties: &self.properties.0,
            payload: message.body,
        };
        codec::write_publish(out, self.peer.version, &publish, self.peer.max_packet_bytes).then(
            || {
                self.aliases.extend(new_alias.map(|alias| (topic.into(), alias)));
                (qos, id)
            },
        )
    }
}
