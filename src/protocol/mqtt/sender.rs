//! Writes deliveries as PUBLISH packets, and notes which of them await an acknowledgement.

use std::ops::Range;

use foldhash::HashMap;

use super::codec::{self, PropertyWriter, Publish, Version, property};
use super::convert;
use super::exchange::{Exchanges, Step};
use super::filters::Filters;
use super::packet_ids::{IdState, PacketIds};
use crate::broker::client::{
    Closed, Consumer, Delivery, DropReason, RecordChange, SessionFilter, Tag,
};
use crate::message::{Field, Message, Millis, Tally};
use crate::protocol::buffer::SendBuffer;
use crate::protocol::limits::OUTPUT_BYTES;

/// The key of the source that is the session's own queue.
pub const SESSION_QUEUE: u32 = 0;
/// The most topic aliases that the router sets on one connection.
const MAX_ALIASES: u16 = 64;
/// A larger payload is sent from the broker's own copy.
const MAX_COPIED_BYTES: usize = 32 << 10;

/// What the client has said in its CONNECT that it can take.
#[derive(Clone, Copy)]
pub struct ClientLimits {
    pub version: Version,
    /// How many QoS 1 and 2 messages may be unacknowledged.
    pub window: usize,
    pub max_packet_bytes: usize,
    pub max_aliases: u16,
}

/// A queue that the connection sends from: the session's own, or a shared subscription's.
pub struct Source {
    pub key: u32,
    pub consumer: Consumer,
    /// The filter, if this is a shared subscription.
    pub group: Option<Box<SessionFilter>>,
    /// Finished deliveries, which [`Self::settle`] acknowledges to the queue together.
    finished: Vec<Range<Tag>>,
}

impl Source {
    pub fn new(key: u32, consumer: Consumer, group: Option<SessionFilter>) -> Self {
        Self { key, consumer, group: group.map(Box::new), finished: Vec::new() }
    }

    #[inline]
    pub fn finish(&mut self, tag: Tag) {
        match self.finished.last_mut() {
            Some(last) if last.end == tag => last.end += 1,
            _ => self.finished.push(tag..tag + 1),
        }
    }

    pub fn settle(&mut self) -> Result<(), Closed> {
        if self.finished.is_empty() {
            Ok(())
        } else {
            self.consumer.ack_and_renew(self.finished.drain(..)).map(drop)
        }
    }
}

/// The state that writing a PUBLISH needs.
pub struct Sender {
    pub limits: ClientLimits,
    pub exchanges: Exchanges,
    pub filters: Filters,
    pub packet_ids: PacketIds,
    /// Steps of QoS 2 exchanges that must be on disk before the packets written with them are sent.
    pub record_changes: Vec<RecordChange>,
    /// A message has been sent at QoS 1 since those exchanges were last stored.
    pub has_new_at_qos_1: bool,
    aliases: HashMap<Box<str>, u16>,
    /// The encoded properties of the last [`PublishTemplate`].
    properties: PropertyWriter,
}

/// What the PUBLISH packets have in common for messages with the same headers.
#[derive(Clone, Copy)]
struct PublishTemplate {
    /// `None` if no filter matches.
    qos: Option<u8>,
    retain: bool,
    /// `false` if an alias stands for the topic.
    names_topic: bool,
    /// An alias that the first packet sets. The template then holds for that packet only.
    new_alias: Option<u16>,
}

impl Sender {
    pub fn new(limits: ClientLimits, exchanges: Exchanges) -> Self {
        let (filters, packet_ids, aliases, properties, record_changes) = Default::default();
        Self {
            limits,
            exchanges,
            filters,
            packet_ids,
            aliases,
            properties,
            record_changes,
            has_new_at_qos_1: false,
        }
    }

    pub fn write(
        &mut self,
        delivery: &Delivery,
        source: &mut Source,
        now: Millis,
        out: &mut SendBuffer,
    ) {
        let redelivered = delivery.redeliveries > 0;
        let Tally { count, bytes } = delivery.tally();
        if bytes <= count * MAX_COPIED_BYTES as u64 {
            out.bytes.reserve((bytes as usize).min(OUTPUT_BYTES));
        }
        for (skipped, header_group) in delivery.header_groups() {
            let mut template =
                self.template(&header_group.first, redelivered, source.group.as_deref(), now);
            // The queue has kept an expired message in case it had been sent. It had, if it has a
            // reservation.
            let has_expired =
                redelivered && source.key == SESSION_QUEUE && header_group.first.expiry <= now;
            for (offset, payload) in (skipped..).zip(header_group.bodies()) {
                let (tag, seq) =
                    (delivery.first_tag + u64::from(offset), delivery.first_seq + offset);
                let reserved =
                    if source.key == SESSION_QUEUE { self.packet_ids.claim(seq) } else { None };
                if has_expired && reserved.is_none() {
                    source.consumer.queue().count_drops(DropReason::Expired, 1);
                    source.finish(tag);
                    continue;
                }
                let (qos, id) = match (reserved, template.qos.unwrap_or(0)) {
                    (Some(reserved), _) => (reserved.qos, reserved.id),
                    (None, 0) => (0, 0),
                    (None, qos) => (qos, self.packet_ids.choose(seq)),
                };
                let topic = if template.names_topic { self.filters.last_name() } else { "" };
                let publish = Publish {
                    dup: (redelivered && qos > 0) || reserved.is_some(),
                    qos,
                    retain: template.retain,
                    topic: topic.as_bytes(),
                    id,
                    properties: &self.properties.0,
                    payload,
                };
                let is_wanted = template.qos.is_some() || reserved.is_some();
                if !(is_wanted
                    && codec::write_publish_header(
                        &mut out.bytes,
                        self.limits.version,
                        &publish,
                        self.limits.max_packet_bytes,
                    ))
                {
                    if let Some(reservation) = reserved {
                        self.packet_ids.reserve(seq, reservation);
                    }
                    source.consumer.queue().count_drops(DropReason::Undeliverable, 1);
                    source.finish(tag);
                    continue;
                }
                match payload.len() {
                    ..=MAX_COPIED_BYTES => out.bytes.extend_from_slice(payload),
                    _ => out.push_shared(delivery.share(payload)),
                }
                if let Some(alias) = template.new_alias {
                    self.aliases.insert(topic.into(), alias);
                    template = self.template(
                        &header_group.first,
                        redelivered,
                        source.group.as_deref(),
                        now,
                    );
                }
                if qos == 0 {
                    source.finish(tag);
                    continue;
                }
                self.packet_ids.set(id, IdState::Published { qos, source: source.key, tag, seq });
                self.has_new_at_qos_1 |= qos == 1;
                if qos == 2 && reserved.is_none() {
                    self.record_changes.extend(self.exchanges.put(Step::Sent, id, seq.0));
                }
            }
        }
    }

    fn template(
        &mut self,
        message: &Message<'_>,
        redelivered: bool,
        group: Option<&SessionFilter>,
        now: Millis,
    ) -> PublishTemplate {
        let matched = self.filters.matching(message);
        let (mut granted, mut keeps_retain_flag, mut one_id) = match group {
            Some(filter) => (
                Some(filter.options.qos),
                filter.options.keeps_retain_flag,
                Some(filter.options.id),
            ),
            // A message that may have been sent must be finished, even if its filter is gone.
            None => (matched.qos.or(redelivered.then_some(1)), matched.keeps_retain_flag, None),
        };
        let mut retained = false;
        for field in message.fields() {
            match field {
                Field::Retain(_) => retained = true,
                Field::Replay(qos, id) => {
                    (granted, keeps_retain_flag, one_id) = (Some(qos), true, Some(id))
                }
                // The message was published to a predicate, so it matched by a name that it does
                // not carry.
                Field::Predicate(_) => granted = granted.or(Some(0)),
                _ => {}
            }
        }
        let (mut alias, mut new_alias) = (None, None);
        self.properties.0.clear();
        if self.limits.version == Version::V5 {
            convert::write_properties(message, now, &mut self.properties);
            let ids = if one_id.is_some() { one_id.as_slice() } else { &matched.ids };
            ids.iter().filter(|id| **id != 0).for_each(|id| self.properties.subscription_id(*id));
            alias = self.aliases.get(matched.name.as_str()).copied();
            new_alias = Some(self.aliases.len() as u16 + 1).filter(|next| {
                alias.is_none() && *next <= self.limits.max_aliases.min(MAX_ALIASES)
            });
            alias.or(new_alias).into_iter().for_each(|alias| {
                self.properties.fixed(property::TOPIC_ALIAS, &alias.to_be_bytes())
            });
        }
        let qos = granted.map(|granted| granted.min(convert::qos_of(message)));
        PublishTemplate {
            qos,
            retain: retained && keeps_retain_flag,
            names_topic: alias.is_none(),
            new_alias,
        }
    }

    pub fn shrink(&mut self) {
        self.packet_ids.shrink();
        self.properties.0 = Vec::new();
        self.record_changes.shrink_to_fit();
    }
}
