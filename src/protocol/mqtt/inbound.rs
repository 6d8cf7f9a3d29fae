//! The messages that a client publishes, from their PUBLISH packets to the router's
//! acknowledgements.

use std::task::Waker;

use foldhash::{HashMap, HashSet};

use super::codec::{self, Ack, Fault, Properties, Publish, Version, code};
use super::convert::{self, Origin, invalid_topic};
use super::delayed;
use super::exchange::{Exchanges, Step};
use crate::broker::client::{
    PublicationBuilder, Publisher, Receipt, RecordChange, Refusal, RefusalCode, Urgency,
};
use crate::message::Millis;
use crate::protocol::output::OvertakingOutput;
use crate::protocol::publishing::{HeldBytes, IncomingBatch, PublishQueue};
use crate::topic::TopicBuf;

pub const RECEIVE_MAXIMUM: u16 = 4096;
pub const TOPIC_ALIAS_MAXIMUM: u16 = 64;

/// A PUBACK or PUBREC that the client is to be sent.
struct PendingAck {
    /// The message's position in its publication. `None` for a QoS 2 message that is a duplicate.
    position: Option<u32>,
    id: u16,
    qos: u8,
}

/// The PUBLISH packets that have arrived together.
pub struct PublishBatch<'a> {
    messages: IncomingBatch<'a, PendingAck>,
    /// The QoS of the last message, if it had no fields and is on the connection's last topic. A next
    /// message like that needs only its payload added.
    plain_qos: Option<u8>,
}

impl<'a> PublishBatch<'a> {
    pub fn new(builder: PublicationBuilder<'a>) -> Self {
        Self { messages: IncomingBatch::new(builder), plain_qos: None }
    }

    /// Whether flow control holds back so much that the connection must not be read.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.messages.builder.is_full()
    }
}

/// The PUBCOMPs that answer one read, and the deletions of records that they must wait for.
#[derive(Default)]
struct Completions {
    packets: Vec<u8>,
    deletions: Vec<RecordChange>,
}

/// The half of a connection on which the client publishes.
pub struct Inbound {
    version: Version,
    pub publisher: Publisher,
    exchanges: Exchanges,
    /// If set, the client's messages carry this, so that No Local can recognise them.
    pub origin: Option<Origin>,
    /// The topic of the last PUBLISH, in the client's spelling and in the broker's.
    last_topic: Option<(Vec<u8>, TopicBuf)>,
    /// The topic names that the client has given aliases to.
    aliases: HashMap<u16, Box<[u8]>>,
    /// The QoS 2 identifiers that the client has not released.
    pub received: HashSet<u16>,
    held: PublishQueue<PendingAck>,
    held_bytes: HeldBytes,
    completions: Completions,
    /// The first refusal before version 5, where closing is the only way to refuse a message.
    /// Nothing is acknowledged from then on.
    refused: Option<Box<Fault>>,
}

fn refusal_at(refusals: &[Refusal], position: Option<u32>) -> Option<&Refusal> {
    refusals
        .iter()
        .find(|refusal| position.is_some_and(|position| refusal.positions.contains(position)))
}

impl Inbound {
    pub fn new(version: Version, publisher: Publisher, exchanges: Exchanges) -> Self {
        let (aliases, received, held, completions) = Default::default();
        Self {
            version,
            publisher,
            exchanges,
            origin: None,
            last_topic: None,
            aliases,
            received,
            held,
            held_bytes: HeldBytes::default(),
            completions,
            refused: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes.is_full()
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Adds a PUBLISH, which took `size` bytes on the wire, to the batch.
    #[inline(always)]
    pub fn add(
        &mut self,
        publish: Publish<'_>,
        size: usize,
        now: Millis,
        batch: &mut PublishBatch<'_>,
    ) -> Result<(), Fault> {
        batch.messages.bytes += size;
        if !publish.properties.is_empty() || publish.retain || self.origin.is_some() {
            batch.plain_qos = None;
            return self.add_with_fields(&publish, now, batch);
        }
        if self.last_topic.as_ref().is_none_or(|(spelling, _)| spelling != publish.topic) {
            batch.plain_qos = None;
            // `last_topic` never has such a spelling, so every delayed message comes this way.
            if delayed::is_delayed(publish.topic) {
                return self.add_with_fields(&publish, now, batch);
            }
            set_topic(&mut self.last_topic, publish.topic)?;
        }
        if self.note_packet_id(&publish, batch)?
            && !(batch.plain_qos == Some(publish.qos)
                && batch.messages.builder.push_with_same_headers(publish.payload))
            && let Some((_, topic)) = &self.last_topic
        {
            batch
                .messages
                .builder
                .push(&convert::plain_draft(&publish, topic.as_topic(), now), now);
            batch.plain_qos = Some(publish.qos);
        }
        Ok(())
    }

    fn add_with_fields(
        &mut self,
        publish: &Publish<'_>,
        now: Millis,
        batch: &mut PublishBatch<'_>,
    ) -> Result<(), Fault> {
        let properties = Properties::of_publish(publish.properties)?;
        let name = match properties.topic_alias {
            None => publish.topic,
            Some(alias) if !(1..=TOPIC_ALIAS_MAXIMUM).contains(&alias) => {
                return Err(Fault::new(
                    code::TOPIC_ALIAS_INVALID,
                    "the topic alias is 0 or above the maximum",
                ));
            }
            Some(alias) if publish.topic.is_empty() => self
                .aliases
                .get(&alias)
                .ok_or(Fault::protocol("the topic alias has not been set"))?,
            Some(alias) => self.aliases.entry(alias).insert_entry(publish.topic.into()).into_mut(),
        };
        let (schedule, name) = match delayed::split(name, now) {
            Ok(split) => split,
            Err(error) => {
                convert::topic_name(name)?;
                if self.note_packet_id(publish, batch)? {
                    batch.messages.builder.refuse(RefusalCode::Invalid, error.to_string());
                }
                return Ok(());
            }
        };
        let topic = set_topic(&mut self.last_topic, name)?.clone();
        let stamp = publish.retain.then(|| self.publisher.retain_stamp(now));
        convert::with_fields(
            convert::plain_draft(publish, topic.as_topic(), now),
            &properties,
            stamp,
            self.origin,
            |draft| {
                if self.note_packet_id(publish, batch)? {
                    batch.messages.builder.push_scheduled(draft, schedule, now);
                }
                Ok(())
            },
        )?
    }

    /// Notes the acknowledgement that the client is to be sent. Returns `false` for a QoS 2 message
    /// that is a duplicate, and so must not be published.
    #[inline(always)]
    fn note_packet_id(
        &mut self,
        publish: &Publish<'_>,
        batch: &mut PublishBatch<'_>,
    ) -> Result<bool, Fault> {
        if publish.qos == 0 {
            return Ok(true);
        }
        let is_new = publish.qos == 1 || !self.received.contains(&publish.id);
        if is_new && publish.qos == 2 {
            if self.version == Version::V5 && self.received.len() >= RECEIVE_MAXIMUM.into() {
                return Err(Fault::new(
                    code::RECEIVE_MAXIMUM_EXCEEDED,
                    "too many QoS 2 messages are not released",
                ));
            }
            self.received.insert(publish.id);
        }
        batch.messages.acks.push(PendingAck {
            position: is_new.then(|| batch.messages.builder.position()),
            id: publish.id,
            qos: publish.qos,
        });
        Ok(is_new)
    }

    /// Queues a finished batch for [`Self::publish`].
    pub fn hold(&mut self, batch: PublishBatch<'_>) {
        self.held.push(batch.messages, &mut self.held_bytes);
    }

    /// Publishes the held batches, as far as flow control allows.
    pub fn publish(&mut self, output: &mut OvertakingOutput, waker: &Waker) -> Result<(), Fault> {
        while self.publish_first(output, Some(waker))? {}
        Ok(())
    }

    /// Publishes the first held batch, and returns whether there was one and the broker took it.
    /// With no waker, the batch goes past flow control.
    pub fn publish_first(
        &mut self,
        output: &mut OvertakingOutput,
        waker: Option<&Waker>,
    ) -> Result<bool, Fault> {
        let published = self.held.publish_first(&mut self.held_bytes, |batch| {
            // The identifier of a QoS 2 message is committed together with the message.
            let records = |refusals: &[Refusal]| {
                let accepted = batch.acks.iter().filter(|ack| {
                    ack.qos == 2
                        && self.received.contains(&ack.id)
                        && ack.position.is_some()
                        && refusal_at(refusals, ack.position).is_none()
                });
                accepted.filter_map(|ack| self.exchanges.put(Step::Received, ack.id, 0)).collect()
            };
            self.publisher.poll_publish_with(&batch.publication, waker, records)
        });
        let Some((batch, receipt)) = published else { return Ok(false) };
        self.acknowledge(&batch.acks, &receipt, output).map(|()| true)
    }

    /// Writes the acknowledgements of a published batch, which wait for its commit.
    fn acknowledge(
        &mut self,
        acks: &[PendingAck],
        Receipt { ticket, refusals }: &Receipt,
        output: &mut OvertakingOutput,
    ) -> Result<(), Fault> {
        let mut packets = Vec::with_capacity(4 * acks.len());
        let mut silent_refusals: u64 =
            refusals.iter().map(|refusal| u64::from(refusal.positions.count())).sum();
        for ack in acks {
            let refusal = refusal_at(refusals, ack.position);
            let code = match refusal.map(|refusal| refusal.code) {
                None => code::SUCCESS,
                Some(RefusalCode::NotAuthorized | RefusalCode::Disabled) => code::NOT_AUTHORIZED,
                Some(RefusalCode::DiskFull | RefusalCode::QueueFull) => code::QUOTA_EXCEEDED,
                Some(_) => code::IMPLEMENTATION_SPECIFIC,
            };
            silent_refusals -= u64::from(refusal.is_some());
            if code != code::SUCCESS && ack.qos == 2 {
                self.received.remove(&ack.id);
            }
            if code != code::SUCCESS && self.version != Version::V5 {
                let reason = refusal.map(|refusal| refusal.reason.clone()).unwrap_or_default();
                self.refused.get_or_insert(Fault::new(code, reason).into());
            }
            if self.refused.is_none() {
                codec::write_ack(
                    &mut packets,
                    self.version,
                    if ack.qos == 1 { Ack::Puback } else { Ack::Pubrec },
                    ack.id,
                    code,
                );
            }
        }
        if self.publisher.count_silent_refusals(silent_refusals) {
            tracing::warn!(
                "a QoS 0 message was refused: {}; further ones are counted, not logged",
                refusals[0].reason
            );
        }
        output.after(*ticket, packets);
        self.refused.as_deref().cloned().map_or(Ok(()), Err)
    }

    /// Handles a PUBREL. Its PUBCOMP is sent by [`Self::complete`].
    pub fn release(&mut self, id: u16) {
        let known = self.received.remove(&id);
        self.completions
            .deletions
            .extend(self.exchanges.delete(Step::Received, id).filter(|_| known));
        codec::write_ack(
            &mut self.completions.packets,
            self.version,
            Ack::Pubcomp,
            id,
            if known { code::SUCCESS } else { code::PACKET_ID_NOT_FOUND },
        );
    }

    /// Sends the PUBCOMPs once their identifiers are free on disk too, since the client will use
    /// them again.
    pub fn complete(&mut self, output: &mut OvertakingOutput) {
        let Completions { packets, deletions } = std::mem::take(&mut self.completions);
        output.after(self.exchanges.0.save(deletions, Urgency::Immediate), packets);
    }

    pub fn shrink(&mut self) {
        self.held.shrink();
        self.received.shrink_to_fit();
    }
}

/// Parses a topic name into `last`, unless that holds the same name already.
fn set_topic<'a>(
    last: &'a mut Option<(Vec<u8>, TopicBuf)>,
    name: &[u8],
) -> Result<&'a TopicBuf, Fault> {
    if last.as_ref().is_none_or(|(spelling, _)| spelling != name) {
        let text = if name.is_empty() {
            Err(Fault::protocol("a PUBLISH has no topic"))
        } else {
            convert::topic_name(name)
        }?;
        *last = Some(match last.take() {
            None => (name.into(), TopicBuf::slashed(text).map_err(invalid_topic)?),
            Some((mut spelling, mut topic)) => {
                topic.set_slashed(text).map_err(invalid_topic)?;
                name.clone_into(&mut spelling);
                (spelling, topic)
            }
        });
    }
    last.as_ref().map(|(_, topic)| topic).ok_or_else(|| Fault::protocol("a PUBLISH has no topic"))
}
