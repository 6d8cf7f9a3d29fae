//! The keys of scheduled messages, and their totals. The broker declares the records' values.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use bytes::Bytes;

use super::engine::Engine;
use super::error::StoreError;
use super::key::{Key, Space};
use super::mutation::Mutation;
use crate::message::{Millis, Seq, Tally};

/// Identifies a scheduled message. Ids are ordered by due time, and then by arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScheduledId {
    pub due: Millis,
    pub seq: Seq,
}

impl ScheduledId {
    /// Above every message's id.
    pub const END: Self = Self::first_at(Millis::NEVER);

    /// At or below the id of every message that is due at `due` or later.
    pub const fn first_at(due: Millis) -> Self {
        Self { due, seq: Seq(0) }
    }

    pub fn successor(self) -> Self {
        Self { seq: self.seq + 1, ..self }
    }

    pub fn key(self) -> Key {
        Key::new(Space::Scheduled).number(self.due.0).number(self.seq.0)
    }

    fn of_key(key: &Key) -> Result<Self, StoreError> {
        Ok(Self { due: Millis(key.number_at(1)?), seq: Seq(key.number_at(9)?) })
    }
}

impl fmt::Display for ScheduledId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.due.0, self.seq)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a scheduled message's id is two numbers with a - between them, as the list shows it")]
pub struct BadScheduledId;

impl FromStr for ScheduledId {
    type Err = BadScheduledId;

    fn from_str(text: &str) -> Result<Self, BadScheduledId> {
        let (due, seq) = text.split_once('-').ok_or(BadScheduledId)?;
        let number = |digits: &str| digits.parse().map_err(|_| BadScheduledId);
        Ok(Self { due: Millis(number(due)?), seq: Seq(number(seq)?) })
    }
}

/// The two running totals of scheduled messages. Their difference is what waits. Each has a record
/// of its own, so that adding and removing messages need no lock in common.
#[derive(Clone, Copy)]
pub enum ScheduledTotal {
    Added = 0,
    Removed = 1,
}

#[derive(Clone, prost::Message)]
struct TotalRecord {
    #[prost(uint64, tag = "1")]
    count: u64,
    #[prost(uint64, tag = "2")]
    bytes: u64,
}

impl ScheduledTotal {
    fn key(self) -> Key {
        Key::new(Space::ScheduledTotal).number(self as u64)
    }

    pub fn put(self, Tally { count, bytes }: Tally) -> Mutation {
        Mutation::put(self.key(), &TotalRecord { count, bytes })
    }
}

impl dyn Engine + '_ {
    pub(super) fn scheduled_total(&self, total: ScheduledTotal) -> Result<Tally, StoreError> {
        let TotalRecord { count, bytes } = self.record(&total.key())?.unwrap_or_default();
        Ok(Tally { count, bytes })
    }

    /// The size of the scheduled messages that wait.
    pub(super) fn scheduled_bytes(&self) -> Result<u64, StoreError> {
        // A commit may come between the two reads. In this order, that cannot make the result
        // negative.
        let removed = self.scheduled_total(ScheduledTotal::Removed)?;
        Ok(self.scheduled_total(ScheduledTotal::Added)?.saturating_sub(removed).bytes)
    }

    pub(super) fn scheduled_records(
        &self,
        ids: Range<ScheduledId>,
        limit: Tally,
    ) -> Result<Vec<(ScheduledId, Bytes)>, StoreError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let keys = ids.start.key()..ids.end.key();
        let page = self.page(keys, limit.count as usize, limit.bytes as usize)?;
        page.into_iter().map(|(key, value)| Ok((ScheduledId::of_key(&key)?, value))).collect()
    }
}
