//! Raft's log, as raft-rs's `Storage`. A change is visible here at once, and reaches the disk later
//! through [`DiskWork`](super::DiskWork).
//!
//! Every entry that is not applied yet is in memory, since raft-rs cannot do without those.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use super::codec::decode_entry;
use super::shared_engine::SharedEngine;
use crate::proto::replica::MemberState;
use crate::store::{Engine, Key, Space, StoreError};

/// An entry weighs at least this much, so a limit in bytes also bounds the number of entries.
const MIN_ENTRY_BYTES: u64 = 1024;
/// Applied entries leave the cache when it weighs more than this.
const MAX_CACHED_BYTES: u64 = 16 << 20;
const PAGE_BYTES: usize = 1 << 20;

pub fn entry_key(index: u64) -> Key {
    Key::new(Space::Log).number(index)
}

fn weight(entry: &Entry) -> u64 {
    (entry.data.len() as u64).max(MIN_ENTRY_BYTES)
}

/// Reads entries from the disk, up to about `max_bytes`. The first is always returned if it is
/// stored.
pub fn read(
    engine: &dyn Engine,
    indexes: Range<u64>,
    max_bytes: usize,
) -> Result<Vec<Entry>, StoreError> {
    let parse = |(index, (_, value)): (u64, (Key, Bytes))| {
        let entry = decode_entry(&value).filter(|entry| entry.index == index);
        entry.ok_or_else(|| StoreError::Damaged(format!("entry {index} of its log is missing")))
    };
    let page =
        engine.page(entry_key(indexes.start)..entry_key(indexes.end), usize::MAX, max_bytes)?;
    indexes.zip(page).map(parse).collect()
}

/// What the log remembers about each entry, even when the entry is only on disk.
#[derive(Clone, Copy, Default)]
struct Summary {
    term: u64,
    /// The weight of this entry and all earlier ones.
    total_weight: u64,
}

/// The entries after [`Self::base`], up to and including [`Self::last`].
pub struct LogStorage {
    engine: Arc<SharedEngine>,
    pub member: MemberState,
    /// The index of the last entry that has been applied to the store.
    pub applied: u64,
    /// The configuration at the time of opening.
    initial_conf: ConfState,
    /// One for each entry.
    summaries: VecDeque<Summary>,
    /// The total weight of the entries that have been compacted.
    base_weight: u64,
    /// The newest entries.
    cache: VecDeque<Entry>,
}

impl LogStorage {
    pub fn open(
        engine: Arc<SharedEngine>,
        member: MemberState,
        applied: u64,
        initial_conf: ConfState,
    ) -> Result<Self, StoreError> {
        let (summaries, cache) = Default::default();
        let mut log =
            Self { engine, member, applied, initial_conf, summaries, base_weight: 0, cache };
        while let entries @ [_, ..] = &read(&*log.engine, log.last() + 1..u64::MAX, PAGE_BYTES)?[..]
        {
            log.append(entries);
        }
        log.member.commit = log.member.commit.max(applied);
        if applied < log.base() || log.member.commit > log.last() {
            return Err(StoreError::Damaged("its log does not fit its store".into()));
        }
        Ok(log)
    }

    /// The index before the first entry. Everything up to it has been compacted.
    pub fn base(&self) -> u64 {
        self.member.base_index
    }

    pub fn last(&self) -> u64 {
        self.base() + self.summaries.len() as u64
    }

    fn summary(&self, index: u64) -> Option<Summary> {
        match index.checked_sub(self.base())? {
            0 => Some(Summary { term: self.member.base_term, total_weight: self.base_weight }),
            offset => self.summaries.get(offset as usize - 1).copied(),
        }
    }

    /// The weight of the entries after `index` that the log still has.
    pub fn bytes_after(&self, index: u64) -> u64 {
        let weight = |index: u64| {
            self.summary(index.clamp(self.base(), self.last()))
                .map_or(0, |summary| summary.total_weight)
        };
        weight(self.last()) - weight(index)
    }

    /// The lowest base at which the log would weigh no more than `bytes`.
    pub fn base_keeping(&self, bytes: u64) -> u64 {
        let Some(excess @ 1..) = self.bytes_after(0).checked_sub(bytes) else { return self.base() };
        self.base()
            + 1
            + self
                .summaries
                .partition_point(|summary| summary.total_weight - self.base_weight < excess)
                as u64
    }

    /// Adds entries, replacing any from their first index on. Returns the indexes beyond the new
    /// end, which must be deleted from the disk.
    pub fn append(&mut self, entries: &[Entry]) -> Range<u64> {
        let old_last = self.last();
        if let Some(first) = entries.first() {
            self.summaries.truncate((first.index - self.base() - 1) as usize);
            while self.cache.pop_back_if(|entry| entry.index >= first.index).is_some() {}
        }
        for entry in entries {
            self.summaries.push_back(Summary {
                term: entry.term,
                total_weight: self
                    .summaries
                    .back()
                    .map_or(self.base_weight, |summary| summary.total_weight)
                    + weight(entry),
            });
            self.cache.push_back(entry.clone());
        }
        self.evict();
        self.last() + 1..old_last + 1
    }

    fn evict(&mut self) {
        let through = self.base_keeping(MAX_CACHED_BYTES).min(self.applied);
        while self.cache.pop_front_if(|entry| entry.index <= through).is_some() {}
    }

    /// Forgets the applied entries up to `index`, and returns their indexes.
    pub fn compact(&mut self, index: u64) -> Range<u64> {
        let (old, new) = (self.base(), index.min(self.applied).max(self.base()));
        Summary { term: self.member.base_term, total_weight: self.base_weight } =
            self.summary(new).unwrap_or_default();
        self.summaries.drain(..(new - old) as usize);
        self.member.base_index = new;
        self.evict();
        old + 1..new + 1
    }

    /// Empties the log for a snapshot that ends with this entry.
    pub fn start_after(&mut self, index: u64, term: u64) {
        (self.member.base_index, self.member.base_term, self.applied) = (index, term, index);
        (self.summaries, self.cache) = Default::default();
    }
}

impl Storage for LogStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let MemberState { term, vote, commit, .. } = self.member;
        Ok(RaftState::new(
            HardState { term, vote, commit, ..HardState::default() },
            self.initial_conf.clone(),
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let (first_cached, max_bytes) =
            (self.cache.front().map_or(self.last() + 1, |entry| entry.index), max_bytes.into());
        if low <= self.base() {
            return Err(StorageError::Compacted.into());
        } else if low < first_cached {
            let entries =
                read(&*self.engine, low..high.min(first_cached), PAGE_BYTES).and_then(|entries| {
                    match entries.is_empty() {
                        true => {
                            Err(StoreError::Damaged(format!("entry {low} of its log is missing")))
                        }
                        false => Ok(entries),
                    }
                });
            return entries.map_err(|error| {
                self.engine.fail(error);
                StorageError::LogTemporarilyUnavailable.into()
            });
        }
        let mut bytes = 0;
        let wanted =
            self.cache.iter().skip((low - first_cached) as usize).take((high - low) as usize);
        let fitting = wanted.take_while(|entry| {
            let fits = max_bytes.is_none_or(|max_bytes| bytes <= max_bytes);
            bytes += entry.data.len() as u64;
            fits
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let missing =
            if index < self.base() { StorageError::Compacted } else { StorageError::Unavailable };
        Ok(self.summary(index).ok_or(missing)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base() + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    /// The snapshot has no data. It only makes the node send the store, which will be at this index
    /// or a later one.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = self.applied;
        Ok(snapshot)
    }
}
