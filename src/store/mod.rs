//! All that a router keeps on disk. No other module uses RocksDB.
//!
//! Every change is a list of [`Mutation`]s given to the [`Journal`], which commits them in order
//! and in groups. Reads go straight to the [`Engine`], and see only what is committed.
//!
//! | Word | Meaning |
//! |---|---|
//! | Block | Messages that were published together. It is stored once, however many queues get them. |
//! | Entry | One queue's reference to some of a block's messages |
//! | Class | A priority, and whether messages are persistent |
//! | Subqueue | The entries of one class in one queue |
//! | Settle | To remove messages from an entry, as when they are acknowledged or expire |
//! | Garbage | The entries of a deleted queue or a discarded subqueue, which are freed in steps |
//!
//! A change passes through these modules from top to bottom:
//!
//! | Module | Job |
//! |---|---|
//! | `mutation`, `ids` | The changes that can be made |
//! | `journal`, `ticket` | Orders changes, groups them, and gives out tickets |
//! | `writer`, or `encoding` | Commits each group on a thread, or encodes it for Raft to replicate |
//! | `apply`, `table` | Turn a group into one atomic write |
//! | `key`, `record`, `scheduled` | The format of keys and values |
//! | `engine` | The interface of a key-value database |
//! | `write_buffer` | Holds writes that a log already has |
//! | `rocks`, `memory` | The engine on RocksDB, and one for tests |
//!
//! [`backup`] copies a whole store. `docs/store-format.md` describes the format.

mod apply;
pub mod backup;
mod encoding;
mod engine;
mod error;
mod ids;
mod journal;
mod key;
mod memory;
mod mutation;
mod record;
mod rocks;
mod scheduled;
mod table;
#[cfg(test)]
mod tests;
mod ticket;
mod timings;
mod write_buffer;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

pub use encoding::writes_of;
pub use engine::{Engine, Write};
pub use error::StoreError;
pub use ids::{EntryId, Incarnation, QueueId};
pub use journal::{Group, Journal, Urgency};
pub use key::{Key, Space};
pub use memory::MemoryEngine;
pub use mutation::{Append, Mutation, Settle, Share};
pub use record::Backlog;
pub use rocks::{RocksEngine, RocksOptions, STORE_FILES, max_open_tables};
pub use scheduled::{BadScheduledId, ScheduledId, ScheduledTotal};
pub use ticket::Ticket;
pub use timings::Timings;
pub(crate) use write_buffer::WriteBuffer;
pub use writer::Writer;

use crate::message::{Class, Millis, Ranges, Seq, Tally};
use record::{EntryRecord, Identity, QueueState, Totals};

/// The layout that this version reads and writes.
pub const FORMAT: u32 = 1;

const PAGE_RECORDS: usize = 4096;

/// Each start takes its first sequence number from the clock, at this rate, which no router can
/// keep up with.
///
/// The stored number alone can be behind what another router has seen: after a power cut without
/// `force-sync`, or in a store that was put back from a copy. That router would then take new
/// messages for duplicates.
const SEQS_PER_MS: u64 = 1 << 19;
const MAX_SEQ_BY_CLOCK: u64 = u64::MAX / 2;
/// How far a start jumps ahead of the stored number, when the clock is behind that number.
const SEQ_GAP: u64 = 1 << 36;
/// More numbers than a router gives out between two syncs. The clock counts as behind unless it is
/// further ahead of the stored number than this.
const SEQ_MARGIN: u64 = 1 << 25;

/// An entry, as it is read without its block.
#[derive(Debug)]
pub struct EntryHead {
    /// The number of the block's first message.
    pub seq: Seq,
    root: u32,
    /// The block's messages that are this queue's.
    pub positions: Ranges,
    /// Those of the queue's messages that are still to be consumed, counted within `positions`.
    pub unsettled: Ranges,
}

/// A queue as it is recovered. `D` is the broker's definition, which the store does not interpret.
#[derive(Debug)]
pub struct StoredQueue<D> {
    pub id: QueueId,
    pub definition: D,
    pub backlogs: Vec<Backlog>,
    /// A consumer was attached when the router last stopped, so the store has no record of which
    /// messages had been delivered.
    pub attached: bool,
}

/// One router's open store: an engine to read from, and the journal that all changes go through.
pub struct Store {
    engine: Arc<dyn Engine>,
    journal: Journal,
    incarnation: Incarnation,
    first_seq: Seq,
}

impl dyn Engine + '_ {
    /// Reads the store's incarnation, or `None` if the store is empty. It refuses another router's
    /// store, and a newer format.
    pub fn incarnation(&self, router: &str) -> Result<Option<Incarnation>, StoreError> {
        match self.record::<Identity>(&Key::new(Space::Identity))? {
            None if self.is_empty()? => Ok(None),
            None => Err(StoreError::Damaged("its identity record is missing".into())),
            Some(identity) if identity.format > FORMAT => {
                Err(StoreError::NewerFormat(identity.format))
            }
            Some(identity) if identity.router != router => {
                Err(StoreError::OtherRouter(identity.router))
            }
            Some(identity) => Ok(Some(Incarnation(identity.incarnation))),
        }
    }

    fn totals(&self) -> Result<Totals, StoreError> {
        Ok(self.record(&Key::new(Space::Totals))?.unwrap_or_default())
    }

    /// Roughly the size of all records that are replicated.
    pub fn snapshot_bytes(&self) -> Result<u64, StoreError> {
        Ok(self.totals()?.block_bytes + self.record_bytes()?)
    }

    /// Gives the disk space of consumed messages back. It can take a long time.
    pub fn reclaim(&self) -> Result<(), StoreError> {
        self.maintain(self.totals()?.block_bytes)
    }
}

/// The writes that make an empty store the store of `router`.
pub fn first_writes(router: &str, incarnation: Incarnation) -> Vec<Write> {
    let identity = Identity { format: FORMAT, incarnation: incarnation.0, router: router.into() };
    vec![
        Write::record(Key::new(Space::Identity), &identity),
        Write::record(Key::new(Space::Totals), &Totals::default()),
    ]
}

fn seq_by_clock(now: Millis) -> u64 {
    now.0.saturating_mul(SEQS_PER_MS).min(MAX_SEQ_BY_CLOCK)
}

impl Store {
    /// Opens the store of a router that is not replicated. An empty store takes `new_incarnation`.
    pub fn open(
        engine: Arc<dyn Engine>,
        router: &str,
        new_incarnation: Incarnation,
        now: Millis,
    ) -> Result<Self, StoreError> {
        if engine.get(&Key::new(Space::Member))?.is_some() {
            return Err(StoreError::Replicated);
        }
        let (incarnation, mut totals) = (engine.incarnation(router)?, engine.totals()?);
        let mut writes =
            if incarnation.is_none() { first_writes(router, new_incarnation) } else { Vec::new() };
        let by_clock = seq_by_clock(now).saturating_add(totals.clock_lead).min(MAX_SEQ_BY_CLOCK);
        if by_clock > totals.next_seq + SEQ_MARGIN {
            totals.next_seq = by_clock;
        } else {
            totals.next_seq += SEQ_GAP;
            totals.clock_lead = totals.next_seq - seq_by_clock(now);
        }
        writes.push(Write::record(Key::new(Space::Totals), &totals));
        // This is synced even without `force-sync`. If a power cut undid it, the next start could
        // use the same numbers again.
        engine.write_synced(writes)?;
        Ok(Self::numbering_from(
            Seq(totals.next_seq),
            engine,
            incarnation.unwrap_or(new_incarnation),
        ))
    }

    /// Opens the store for a new leader. It writes nothing, and the caller replicates its groups.
    ///
    /// The leader must not serve before the first group is committed, since that group records
    /// where its numbers start. The numbers always jump, because the previous leader had another
    /// clock.
    pub fn open_replicated(
        engine: Arc<dyn Engine>,
        router: &str,
        now: Millis,
    ) -> Result<Self, StoreError> {
        let incarnation =
            engine.incarnation(router)?.ok_or(StoreError::Damaged("it is empty".into()))?;
        let first_seq = Seq(seq_by_clock(now).max(engine.totals()?.next_seq + SEQ_GAP));
        Ok(Self::numbering_from(first_seq, engine, incarnation))
    }

    fn numbering_from(first_seq: Seq, engine: Arc<dyn Engine>, incarnation: Incarnation) -> Self {
        Self { engine, journal: Journal::new(first_seq), incarnation, first_seq }
    }

    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    /// A number that differs each time a store is opened.
    pub fn run(&self) -> u64 {
        self.incarnation.0 ^ self.first_seq.0
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Whether the disk has at least `min-free-disk-mb` free.
    pub fn has_room(&self) -> bool {
        self.engine.has_room()
    }

    /// How much free space the disk has beyond `min-free-disk-mb`.
    pub fn spare_bytes(&self) -> u64 {
        self.engine.spare_bytes()
    }

    /// Applies a group in one atomic, synced write, and only then tells the journal.
    pub fn commit(&self, group: Group) {
        let outcome = match self.journal.failure() {
            Some(error) => Err(error),
            None if group.mutations.is_empty() => Ok(()),
            None => apply::writes(&*self.engine, &group.mutations, group.next_seq)
                .and_then(|writes| self.journal.sync_times.time(|| self.engine.write(writes))),
        };
        self.journal.complete(group, outcome);
    }

    /// Commits one staged group on this thread, and returns whether there was one. It is for a
    /// store with no [`Writer`].
    pub fn commit_staged(&self) -> bool {
        self.journal.take_group().map(|group| self.commit(group)).is_some()
    }

    /// The size of the messages on disk, before compression.
    pub fn stored_bytes(&self) -> Result<u64, StoreError> {
        Ok(self.engine.totals()?.block_bytes)
    }

    pub fn record<R: prost::Message + Default>(&self, key: &Key) -> Result<Option<R>, StoreError> {
        self.engine.record(key)
    }

    /// Up to `limit` records from `keys`, in key order.
    pub fn records<R: prost::Message + Default>(
        &self,
        keys: Range<Key>,
        limit: usize,
    ) -> Result<Vec<(Key, R)>, StoreError> {
        self.engine.records(keys, limit)
    }

    /// All the records in `keys`, as they are stored.
    pub fn encoded_records(&self, keys: Range<Key>) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.engine.scan(keys, usize::MAX)
    }

    /// All the records in `keys`, read a page at a time.
    pub fn pages(
        &self,
        keys: Range<Key>,
    ) -> impl Iterator<Item = Result<(Key, Bytes), StoreError>> {
        let mut unread = Some(keys);
        let pages = std::iter::from_fn(move || {
            let keys = unread.take()?;
            Some(match self.engine.page(keys.clone(), PAGE_RECORDS, 1 << 20) {
                Ok(page) => {
                    unread = page.last().map(|(last, _)| last.clone().successor()..keys.end);
                    Vec::from_iter(page.into_iter().map(Ok))
                }
                Err(error) => vec![Err(error)],
            })
        });
        pages.flatten()
    }

    /// Every queue's definition and totals, in the order of the ids. No message is read.
    pub fn queues<D: prost::Message + Default>(
        &self,
    ) -> impl Iterator<Item = Result<StoredQueue<D>, StoreError>> {
        let mut states = self.pages(Key::new(Space::QueueState).prefix_range());
        self.pages(Key::new(Space::Queue).prefix_range()).map(move |record| {
            let (key, definition) = record?;
            let (id, definition) = (key.queue_id()?, D::decode(definition)?);
            let key = Key::queue_state(id);
            let found = states.find(|state| !state.as_ref().is_ok_and(|(other, _)| *other < key));
            let found = found.transpose()?.filter(|(other, _)| *other == key);
            let state = QueueState::decode(found.ok_or_else(|| key.malformed())?.1)?;
            Ok(StoredQueue {
                id,
                definition,
                backlogs: state.backlogs()?,
                attached: state.attached,
            })
        })
    }

    /// The first `limit` entries within `seqs`. No message is read.
    pub fn entry_heads(
        &self,
        queue: QueueId,
        class: Class,
        seqs: Range<Seq>,
        limit: usize,
    ) -> Result<Vec<EntryHead>, StoreError> {
        let key = |seq| Key::entry(EntryId { queue, class, seq });
        let records = self.records::<EntryRecord>(key(seqs.start)..key(seqs.end), limit)?;
        let heads = records.into_iter().map(|(key, record)| {
            let positions = Ranges::from_bounds(&record.positions);
            let unsettled = Ranges::from_bounds(&record.settled).gaps(0..positions.count());
            Ok(EntryHead { seq: key.entry_id()?.seq, root: record.root, positions, unsettled })
        });
        heads.collect()
    }

    /// The encoded block that an entry refers to.
    pub fn block(&self, entry: &EntryHead) -> Result<Bytes, StoreError> {
        let block = self.engine.get(&Key::block(entry.root, entry.seq))?;
        block.ok_or_else(|| StoreError::Damaged(format!("block {} is missing", entry.seq)))
    }

    /// Up to `limit` rows of the expiry index, from `from` on. Each has its key, and an entry with
    /// that entry's earliest expiry.
    pub fn expiries(
        &self,
        from: Key,
        limit: usize,
    ) -> Result<Vec<(Key, Millis, EntryId)>, StoreError> {
        let found = self.engine.scan(from..Key::new(Space::Expiry).prefix_range().end, limit)?;
        let parsed = found.into_iter().map(|(key, _)| {
            let (time, entry_id) = key.expiry_parts()?;
            Ok((key, time, entry_id))
        });
        parsed.collect()
    }

    pub fn scheduled_total(&self, total: ScheduledTotal) -> Result<Tally, StoreError> {
        self.engine.scheduled_total(total)
    }

    /// The first records of scheduled messages within `ids`, up to the one that reaches `limit`.
    pub fn scheduled_records(
        &self,
        ids: Range<ScheduledId>,
        limit: Tally,
    ) -> Result<Vec<(ScheduledId, Bytes)>, StoreError> {
        self.engine.scheduled_records(ids, limit)
    }

    /// Whether there is garbage for [`Mutation::Collect`] to free.
    pub fn has_garbage(&self) -> Result<bool, StoreError> {
        Ok(!self.engine.scan(Key::new(Space::Garbage).prefix_range(), 1)?.is_empty())
    }
}
