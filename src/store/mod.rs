//! What a router keeps on disk. The only user of RocksDB.
//!
//! Every change is a list of [`Mutation`]s given to the [`Journal`], which commits them in order
//! and in groups. Reads go straight to the [`Engine`] and see only what is committed.

mod apply;
pub mod backup;
mod encoding;
mod engine;
mod error;
mod journal;
mod key;
mod marker;
mod memory;
mod mutation;
mod record;
mod rocks;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::ops::Range;
use std::sync::Arc;

pub use encoding::writes_of;
pub(crate) use engine::page_of;
pub use engine::{Engine, Write};
pub use error::StoreError;
pub use journal::{Group, Journal, Pace, Ticket};
pub use key::{Key, Space};
pub use memory::MemoryEngine;
pub use mutation::{Append, Incarnation, Mutation, Place, QueueId, Seq, Settle, Share, Tally};
pub use rocks::{RocksEngine, RocksOptions, STORE_FILES};
pub use writer::Writer;

use crate::message::{Batch, Class, Millis, Ranges};
use record::{EntryRecord, Identity, QueueState, Totals};

/// The layout that this version reads and writes.
pub const FORMAT: u32 = 1;

/// Each start numbers from the clock, at a pace that no router keeps up. The stored number alone
/// can be behind what another router has seen: after a power cut without `force-sync`, or in a
/// store that was put back from a copy. That router would take new messages for duplicates.
const SEQS_PER_MS: u64 = 1 << 19;
/// The jump from the stored number instead, when the clock is behind that.
const SEQ_GAP: u64 = 1 << 36;

/// A queue's share of one stored block.
#[derive(Debug)]
pub struct Entry {
    pub seq: Seq,
    pub batch: Batch,
    /// The positions in `batch` that are still to be consumed.
    pub unsettled: Ranges,
}

/// The stored messages of one class in one queue.
#[derive(Clone, Debug)]
pub struct Backlog {
    pub class: Class,
    pub seqs: Range<Seq>,
    pub tally: Tally,
    /// How many at the front may have been delivered before.
    pub doubtful: u64,
}

#[derive(Debug)]
pub struct StoredQueue<D> {
    pub id: QueueId,
    pub definition: D,
    pub backlogs: Vec<Backlog>,
    /// A consumer was attached when the router last ran, and never said what it had been sent.
    pub attached: bool,
}

pub struct Store {
    engine: Arc<dyn Engine>,
    journal: Journal,
    incarnation: Incarnation,
    first_seq: Seq,
}

impl dyn Engine + '_ {
    /// Refuses another router's store and a newer format. `None` for an empty store.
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

    /// Gives the space of consumed messages back. It can take long.
    pub fn reclaim(&self) -> Result<(), StoreError> {
        self.maintain(self.totals()?.block_bytes)
    }
}

/// What makes an empty store a router's.
pub fn first_writes(router: &str, incarnation: Incarnation) -> Vec<Write> {
    let identity = Identity { format: FORMAT, incarnation: incarnation.0, router: router.into() };
    vec![
        Write::record(Key::new(Space::Identity), &identity),
        Write::record(Key::new(Space::Totals), &Totals::default()),
    ]
}

fn seq_by_clock(now: Millis) -> u64 {
    now.0.saturating_mul(SEQS_PER_MS).min(u64::MAX / 2)
}

impl Store {
    /// Opens the store of `router`. An empty one takes `fresh` as its incarnation.
    pub fn open(
        engine: Arc<dyn Engine>,
        router: &str,
        fresh: Incarnation,
        now: Millis,
    ) -> Result<Self, StoreError> {
        if engine.get(&Key::new(Space::Member))?.is_some() {
            return Err(StoreError::Replicated);
        }
        let (incarnation, mut totals) = (engine.incarnation(router)?, engine.totals()?);
        let mut writes =
            if incarnation.is_none() { first_writes(router, fresh) } else { Vec::new() };
        let by_clock = seq_by_clock(now);
        totals.next_seq =
            if by_clock > totals.next_seq { by_clock } else { totals.next_seq + SEQ_GAP };
        writes.push(Write::record(Key::new(Space::Totals), &totals));
        engine.write(writes)?;
        Ok(Self::numbering_from(Seq(totals.next_seq), engine, incarnation.unwrap_or(fresh)))
    }

    /// For a new leader. It writes nothing: its groups are for the caller to replicate, and it is
    /// not to serve before the first is committed, which records where its numbers start. Those
    /// always jump, since the last leader's clock was another.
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

    /// Whether the disk is above its free-space floor.
    pub fn has_room(&self) -> bool {
        self.engine.has_room()
    }

    /// Applies a group in one atomic, synced write, and only then tells the journal.
    pub fn commit(&self, group: Group) {
        let outcome = match self.journal.failure() {
            Some(error) => Err(error),
            None if group.mutations.is_empty() => Ok(()),
            None => apply::writes(&*self.engine, &group.mutations, group.next_seq)
                .and_then(|writes| self.engine.write(writes)),
        };
        self.journal.complete(group, outcome);
    }

    /// Commits whatever is staged, on this thread: for a store with no [`Writer`].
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

    /// Every queue's definition and totals. No message is read.
    pub fn queues<D: prost::Message + Default>(&self) -> Result<Vec<StoredQueue<D>>, StoreError> {
        let definitions = self.records(Key::new(Space::Queue).all_below(), usize::MAX)?;
        let queues = definitions.into_iter().map(|(key, definition)| {
            let id = key.queue_id()?;
            let state: QueueState = self.engine.required(&Key::queue_state(id))?;
            Ok(StoredQueue {
                id,
                definition,
                backlogs: state.backlogs()?,
                attached: state.attached,
            })
        });
        queues.collect()
    }

    /// The first entries within `seqs`: at least one if there is one, then up to `max_bytes`.
    pub fn entries(
        &self,
        queue: QueueId,
        class: Class,
        seqs: Range<Seq>,
        max_bytes: u64,
    ) -> Result<Vec<Entry>, StoreError> {
        const MAX_ENTRIES: usize = 128;
        let key = |seq| Key::entry(Place { queue, class, seq });
        let mut entries = Vec::new();
        let mut bytes = 0;
        for (key, record) in self.records::<EntryRecord>(
            key(seqs.start)..key(seqs.end),
            if max_bytes == 0 { 1 } else { MAX_ENTRIES },
        )? {
            let seq = key.entry_place()?.seq;
            let block = self.engine.get(&Key::block(record.root, seq))?;
            let block =
                block.ok_or_else(|| StoreError::Damaged(format!("block {seq} is missing")))?;
            let batch = Batch::decode(&block, &Ranges::from_bounds(&record.positions))?;
            bytes += block.len() as u64;
            let unsettled = Ranges::from_bounds(&record.settled).gaps(0..batch.len());
            entries.push(Entry { seq, batch, unsettled });
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// Up to `limit` entries in the order of their earliest expiry, from `from` on.
    pub fn expiries(
        &self,
        from: Key,
        limit: usize,
    ) -> Result<Vec<(Key, Millis, Place)>, StoreError> {
        let found = self.engine.scan(from..Key::new(Space::Expiry).all_below().end, limit)?;
        let parsed = found.into_iter().map(|(key, _)| {
            let (time, place) = key.expiry_parts()?;
            Ok((key, time, place))
        });
        parsed.collect()
    }

    /// Whether discarded backlogs await [`Mutation::Collect`].
    pub fn has_garbage(&self) -> Result<bool, StoreError> {
        Ok(!self.engine.scan(Key::new(Space::Garbage).all_below(), 1)?.is_empty())
    }
}
