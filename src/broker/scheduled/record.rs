//! How scheduled messages are stored.
//!
//! A record holds consecutive messages of one publication that have the same due time and root
//! topic. Its key is the id of its last message, so the first key at or above any message's id is
//! that of the message's record.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use crate::broker::budget::{Budget, BudgetedBatch};
use crate::message::{Batch, Message, Millis, Ranges, Seq, Tally};
use crate::names::ClientId;
use crate::store::{Mutation, ScheduledId, Store, StoreError};

/// How many records, and how many bytes, are read at a time.
const PAGE: Tally = Tally { count: 2048, bytes: 512 << 10 };

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    /// An encoded batch. A message that was cancelled is empty, so that the others keep their ids.
    #[prost(bytes = "bytes", tag = "1")]
    messages: Bytes,
    /// The position of the last message, cancelled or not.
    #[prost(uint32, tag = "2")]
    last_position: u32,
    /// The publisher's client id, for noLocal.
    #[prost(string, tag = "3")]
    client: String,
}

/// A publication's scheduled messages, of any root topics and classes.
pub struct ScheduledBatch {
    pub(in crate::broker) batch: Arc<BudgetedBatch>,
    /// One for each message.
    pub(in crate::broker) dues: Vec<Millis>,
}

/// A [`ScheduledBatch`] of a transaction that is kept on disk until it commits.
#[derive(Clone, prost::Message)]
struct BatchRecord {
    #[prost(bytes = "bytes", tag = "1")]
    messages: Bytes,
    #[prost(uint64, repeated, tag = "2")]
    dues: Vec<u64>,
}

impl ScheduledBatch {
    pub fn encode(&self) -> Bytes {
        let messages = self.batch.encoded(0..self.batch.len());
        let dues = self.dues.iter().map(|due| due.0).collect();
        BatchRecord { messages, dues }.encode_to_vec().into()
    }

    pub fn decode(encoded: Bytes, budget: &Arc<Budget>) -> Result<Self, StoreError> {
        let BatchRecord { messages, dues } = BatchRecord::decode(encoded)?;
        let batch = budget.charge(Batch::decode(&messages, &(0..dues.len() as u32).into())?);
        Ok(Self { batch, dues: dues.into_iter().map(Millis).collect() })
    }

    /// Adds the records of the messages, which are numbered from `first_seq` on.
    pub(super) fn write(&self, first_seq: Seq, client: &ClientId, mutations: &mut Vec<Mutation>) {
        let group = |at: u32| (self.dues[at as usize], self.batch.get(at).topic().root());
        let (mut start, len) = (0, self.batch.len());
        while start < len {
            let first = group(start);
            let end = (start + 1..len).find(|at| group(*at) != first).unwrap_or(len);
            let record = Record {
                messages: self.batch.encoded(start..end),
                last_position: end - start - 1,
                client: client.with_suffix(),
            };
            let id = ScheduledId { due: first.0, seq: first_seq + (end - 1) };
            mutations.push(Mutation::put(id.key(), &record));
            start = end;
        }
    }
}

/// A record that has been read. It has at least one message.
pub struct Entry {
    /// The record's key.
    pub id: ScheduledId,
    /// The messages that still wait.
    pub batch: Batch,
    /// Their positions in the record.
    positions: Ranges,
    record: Record,
}

impl Entry {
    fn decode(id: ScheduledId, value: Bytes) -> Option<Self> {
        let record = Record::decode(value).ok()?;
        let positions = Batch::positions_in(&record.messages).ok()?;
        let batch = Batch::decode(&record.messages, &positions).ok()?;
        (!batch.is_empty() && id.seq.0 >= record.last_position.into()).then_some(Self {
            id,
            batch,
            positions,
            record,
        })
    }

    pub fn root(&self) -> &str {
        self.batch.get(0).topic().root()
    }

    /// The publisher's client id, as `ClientId::new` reads it.
    pub fn client(&self) -> &str {
        &self.record.client
    }

    pub fn tally(&self) -> Tally {
        Tally { count: self.batch.len().into(), bytes: self.batch.size_of(0..self.batch.len()) }
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = (ScheduledId, Message<'_>)> {
        let first_seq = Seq(self.id.seq.0 - u64::from(self.record.last_position));
        let ids = self
            .positions
            .positions()
            .map(move |at| ScheduledId { seq: first_seq + at, ..self.id });
        ids.zip(self.batch.messages(0..self.batch.len()))
    }

    /// The change that removes the messages at these positions of [`Self::batch`].
    pub(super) fn without(&self, removed: &Ranges) -> Result<Mutation, StoreError> {
        let kept = (0..).zip(self.positions.positions()).filter(|(at, _)| !removed.contains(*at));
        let kept: Ranges = kept.map(|(_, position)| position).collect();
        if kept.is_empty() {
            return Ok(Mutation::Delete(self.id.key()));
        }
        let messages = Batch::thin(&self.record.messages, &kept)?.into();
        Ok(Mutation::put(self.id.key(), &Record { messages, ..self.record.clone() }))
    }
}

/// Some records, in the order of their ids.
pub struct Page {
    pub entries: Vec<Entry>,
    /// Where the next page starts. `None` if the range has no record.
    pub next: Option<ScheduledId>,
}

/// Reads the first records within `ids`. One that is damaged is reported and left out, so that it
/// does not hold up all the later ones.
pub fn read_page(store: &Store, ids: Range<ScheduledId>) -> Result<Page, StoreError> {
    let records = store.scheduled_records(ids, PAGE)?;
    let next = records.last().map(|(id, _)| id.successor());
    let entries = records.into_iter().filter_map(|(id, value)| {
        let entry = Entry::decode(id, value);
        if entry.is_none() {
            tracing::error!(%id, "a record of scheduled messages is damaged, and is left on disk");
        }
        entry
    });
    Ok(Page { entries: entries.collect(), next })
}
