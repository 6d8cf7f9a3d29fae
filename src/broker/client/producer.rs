//! Producers: publishers that number their messages, so that a message that is sent again after a
//! reconnect is recognised.
//!
//! A producer's highest sequence is committed together with its messages. Its refusals are kept
//! too, since a refused message that is sent again must not be taken for an accepted one.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use crate::access::Identity;
use crate::broker::error::BrokerError;
use crate::broker::lock::{Mutex, rank};
use crate::broker::publish::{Pipeline, Publication, Publisher, Refusal, RefusalCode};
use crate::message::Millis;
use crate::names::ClientId;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};

const MAX_ID_BYTES: usize = 256;
const REMEMBERED_REFUSALS: usize = 32;
const REMEMBERED_REASON_BYTES: usize = 200;
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// The messages from `first` to `last` went to nobody.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SequenceRefusal {
    #[prost(uint64, tag = "1")]
    pub first: u64,
    #[prost(uint64, tag = "2")]
    pub last: u64,
    #[prost(enumeration = "RefusalCode", tag = "3")]
    pub code: i32,
    #[prost(string, tag = "4")]
    pub reason: String,
}

#[derive(Clone, prost::Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    last_sequence: u64,
    #[prost(uint64, tag = "2")]
    used_ms: u64,
    /// In order. The first may cover a range of sequences whose refusals have been forgotten.
    #[prost(message, repeated, tag = "3")]
    refusals: Vec<SequenceRefusal>,
    /// Unset in a record from a version that took any `@` suffix off the client id in its key.
    #[prost(bool, tag = "4")]
    has_exact_key: bool,
}

impl Record {
    fn remember(&mut self, refusals: &[SequenceRefusal]) {
        for refusal in refusals {
            let reason =
                &refusal.reason[..refusal.reason.floor_char_boundary(REMEMBERED_REASON_BYTES)];
            match self.refusals.last_mut() {
                Some(last) if last.last + 1 == refusal.first && last.reason == reason => {
                    last.last = refusal.last
                }
                _ => self.refusals.push(SequenceRefusal { reason: reason.into(), ..*refusal }),
            }
        }
        if let Some(excess) =
            self.refusals.len().checked_sub(REMEMBERED_REFUSALS).filter(|excess| *excess > 0)
        {
            let forgotten = SequenceRefusal {
                first: self.refusals[0].first,
                last: self.refusals[excess].last,
                code: RefusalCode::UnknownOutcome.into(),
                reason: "sent before, among too many refusals for the router to remember which"
                    .into(),
            };
            self.refusals.splice(..=excess, [forgotten]);
        }
    }
}

/// What the streams of one producer share.
struct Slot {
    record: Record,
    /// Counts the streams that have opened the producer. Only the last of them may publish.
    owner: u64,
}

type SharedSlot = Arc<Mutex<Slot, { rank::PRODUCER }>>;

/// The producers that are connected, or whose records are still in the journal. All others are
/// only in the store.
pub struct Producers {
    store: Arc<Store>,
    slots: Mutex<HashMap<Key, SharedSlot>, { rank::PRODUCERS }>,
}

/// Once the ticket is committed, every message up to `through` is either accepted or refused.
#[derive(Debug)]
pub struct ProducerAck {
    pub ticket: Ticket,
    pub through: u64,
    pub refusals: Vec<SequenceRefusal>,
}

/// One stream's hold on a producer.
pub struct Producer {
    producers: Arc<Producers>,
    publisher: Publisher,
    /// `None` for a producer with no id, of which nothing is kept.
    key: Option<Key>,
    slot: SharedSlot,
    owner: u64,
    /// Covers all the messages that were accepted from this producer's earlier streams.
    opened: Ticket,
    finished: bool,
}

impl Producers {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, slots: Mutex::default() }
    }

    #[cfg(test)]
    pub fn count_in_memory(&self) -> usize {
        self.slots.lock().len()
    }

    pub(super) fn open(
        self: &Arc<Self>,
        pipeline: &Arc<Pipeline>,
        who: Arc<Identity>,
        id: &str,
    ) -> Result<Producer, BrokerError> {
        if id.len() > MAX_ID_BYTES {
            return Err(BrokerError::Invalid(format!(
                "a producer id has at most {MAX_ID_BYTES} bytes"
            )));
        }
        // The key has the user in it, so nobody can resume or fence off another user's producer.
        let key_of = |client: &ClientId| {
            Key::new(Space::Producer).text(&who.user).text(client.as_str()).text(id)
        };
        let key = (!id.is_empty()).then(|| key_of(&who.client));
        let new_slot = |record| Arc::new(Mutex::new(Slot { record, owner: 0 }));
        let mut producers = self.slots.lock();
        let slot = match &key {
            None => new_slot(Record::default()),
            Some(key) => match producers.get(key) {
                Some(slot) => slot.clone(),
                None => {
                    let mut record = self.store.record::<Record>(key)?;
                    if record.is_none() && who.client.suffix().is_some() {
                        record = self
                            .store
                            .record::<Record>(&key_of(&who.client.without_suffix()))?
                            .filter(|record| !record.has_exact_key);
                    }
                    let record = Record { has_exact_key: true, ..record.unwrap_or_default() };
                    producers.entry(key.clone()).or_insert(new_slot(record)).clone()
                }
            },
        };
        let mut locked = slot.lock();
        locked.owner += 1;
        let (owner, resumes) = (locked.owner, locked.record.last_sequence > 0);
        drop(locked);
        let opened = if resumes {
            self.store.journal().submit([], Urgency::Immediate)
        } else {
            Ticket::default()
        };
        Ok(Producer {
            producers: self.clone(),
            publisher: pipeline.publisher(who),
            key,
            slot,
            owner,
            opened,
            finished: false,
        })
    }

    /// Forgets long-unused producers among the next few from `from`, and returns where to go on.
    pub fn forget_unused(&self, from: Key, now: Millis) -> Result<Option<Key>, StoreError> {
        let producers = self.slots.lock();
        let records = self
            .store
            .records::<Record>(from..Key::new(Space::Producer).prefix_range().end, 512)?;
        let next = records.last().map(|(key, _)| key.clone().successor());
        let old = records.into_iter().filter(|(key, record)| {
            Millis(record.used_ms) + RETENTION < now && !producers.contains_key(key)
        });
        self.store.journal().submit(old.map(|(key, _)| Mutation::Delete(key)), Urgency::Lazy);
        Ok(next)
    }
}

impl Producer {
    pub fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    /// The client may be told [`Self::last_sequence`] once this ticket is committed.
    pub fn opened(&self) -> Ticket {
        self.opened
    }

    pub fn last_sequence(&self) -> u64 {
        self.slot.lock().record.last_sequence
    }

    /// Answers messages that are sent again, as they were answered the first time.
    pub fn repeat(&self, sequences: RangeInclusive<u64>) -> Result<ProducerAck, BrokerError> {
        let slot = self.slot.lock();
        // What a later stream has sent is not covered by this one's ticket.
        if slot.owner != self.owner {
            return Err(BrokerError::TakenOver);
        }
        let clipped = slot.record.refusals.iter().filter_map(|refusal| {
            let (first, last) =
                (refusal.first.max(*sequences.start()), refusal.last.min(*sequences.end()));
            (first <= last).then(|| SequenceRefusal { first, last, ..refusal.clone() })
        });
        Ok(ProducerAck {
            ticket: self.opened,
            through: *sequences.end(),
            refusals: clipped.collect(),
        })
    }

    /// Publishes messages whose sequences follow on from `first`, which is above the last.
    pub fn poll_publish(
        &mut self,
        first: u64,
        publication: &Publication,
        now: Millis,
        waker: &Waker,
    ) -> Poll<Result<ProducerAck, BrokerError>> {
        let mut slot = self.slot.lock();
        if slot.owner != self.owner {
            return Poll::Ready(Err(BrokerError::TakenOver));
        }
        let through = first + u64::from(publication.len()) - 1;
        let advance = |record: &mut Record, refusals: &[Refusal]| {
            let refusals = by_sequence(first, refusals);
            (record.last_sequence, record.used_ms) = (through, now.0);
            record.remember(&refusals);
            refusals
        };
        let mut advanced = None;
        let receipt =
            ready!(self.publisher.poll_publish_with(publication, Some(waker), |refusals| {
                advanced = Some(advance(&mut slot.record, refusals));
                self.key.iter().map(|key| Mutation::put(key.clone(), &slot.record)).collect()
            }));
        let refusals = advanced.unwrap_or_else(|| advance(&mut slot.record, &receipt.refusals));
        Poll::Ready(Ok(ProducerAck { ticket: receipt.ticket, through, refusals }))
    }

    /// The client will send nothing again, so the producer is forgotten when it is dropped.
    pub fn finish(&mut self) {
        self.finished = true;
    }
}

fn by_sequence(first: u64, refusals: &[Refusal]) -> Vec<SequenceRefusal> {
    let ranges = refusals
        .iter()
        .flat_map(|refusal| refusal.positions.iter().map(move |range| (range, refusal)));
    let mut refusals: Vec<_> = ranges
        .map(|(range, refusal)| SequenceRefusal {
            first: first + u64::from(range.start),
            last: first + u64::from(range.end - 1),
            code: refusal.code.into(),
            reason: refusal.reason.clone(),
        })
        .collect();
    refusals.sort_by_key(|refusal| refusal.first);
    refusals
}

impl Drop for Producer {
    /// Moves the record to the store, so memory holds only the producers that are connected.
    fn drop(&mut self) {
        let mut slot = self.slot.lock();
        let Some(key) = self.key.take().filter(|_| slot.owner == self.owner) else { return };
        if self.finished {
            slot.record = Record::default();
        }
        let mutation = match slot.record.last_sequence {
            0 => Mutation::Delete(key.clone()),
            _ => Mutation::put(key.clone(), &slot.record),
        };
        let (producers, owner) = (Arc::downgrade(&self.producers), self.owner);
        self.producers.store.journal().submit_then(vec![mutation], move |_| {
            let Some(producers) = producers.upgrade() else { return };
            let mut slots = producers.slots.lock();
            if slots.get(&key).is_some_and(|slot| slot.lock().owner == owner) {
                slots.remove(&key);
            }
        });
    }
}
