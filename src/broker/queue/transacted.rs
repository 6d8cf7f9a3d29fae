//! What a queue does for large transactions: it holds many messages in little memory, holds them
//! again after a restart, and keeps room for messages that are committed and still to come.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Queue;
use super::attempts::Attempts;
use super::closed::Closed;
use super::held::HeldDeliveries;
use super::reader::{Lease, MAX_UNACKNOWLEDGED};
use super::run::Run;
use crate::message::{Class, Millis, Ranges, Seq};
use crate::store::{EntryHead, QueueId, StoreError};

/// What a lease costs in its subqueue's index.
const INDEXED_LEASE_BYTES: usize = 24;
/// What it costs to remember a message group.
const GROUP_BYTES: u64 = 224;
/// How many entries are read at a time when messages are held again.
const PAGE_ENTRIES: usize = 64;

/// Held messages of one queue, as the store keeps them. The tags are part of the store's format.
#[derive(Clone, prost::Message)]
pub struct HeldRecord {
    #[prost(uint64, tag = "1")]
    queue: u64,
    #[prost(message, repeated, tag = "2")]
    runs: Vec<RunRecord>,
}

/// The messages from `start` to `end` of one entry.
#[derive(Clone, Copy, prost::Message)]
struct RunRecord {
    #[prost(uint32, tag = "1")]
    class: u32,
    #[prost(uint64, tag = "2")]
    entry: u64,
    #[prost(uint32, tag = "3")]
    start: u32,
    #[prost(uint32, tag = "4")]
    end: u32,
    #[prost(uint64, tag = "5")]
    bytes: u64,
    /// The messages have failure records, which go with them.
    #[prost(bool, tag = "6")]
    has_failures: bool,
    /// The rest is for a rollback after a restart.
    #[prost(uint32, tag = "7")]
    deliveries: u32,
    #[prost(uint32, tag = "8")]
    failed: u32,
    #[prost(uint32, tag = "9")]
    suspected: u32,
    #[prost(uint64, optional, tag = "10")]
    expiry_ms: Option<u64>,
}

impl HeldRecord {
    pub fn queue(&self) -> QueueId {
        QueueId(self.queue)
    }
}

impl Lease {
    /// Adds the messages of `next` if they follow on and are in the same state.
    fn join(&mut self, next: &Self) -> bool {
        let (run, other) = (&mut self.run, &next.run);
        let joins = (self.class, self.group) == (next.class, next.group)
            && (run.seq, run.range.end) == (other.seq, other.range.start)
            && (run.expiry, run.attempts, run.stored)
                == (other.expiry, other.attempts, other.stored);
        if joins {
            (run.range.end, run.bytes) = (other.range.end, run.bytes + other.bytes);
        }
        joins
    }
}

impl HeldDeliveries {
    pub(in crate::broker) fn has_same_consumer(&self, other: &Self) -> bool {
        self.reader.as_ref().zip(other.reader.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// Takes over the messages of `other`, which came from the same consumer. A client that
    /// acknowledges its messages one by one ends up with one lease for each block.
    pub(in crate::broker) fn absorb(&mut self, mut other: Self) {
        debug_assert!(self.has_same_consumer(&other));
        self.deadline = self.deadline.into_iter().chain(other.deadline).min();
        for lease in std::mem::take(&mut other.leases) {
            if !self.leases.last_mut().is_some_and(|last| last.join(&lease)) {
                self.leases.push(lease);
            }
        }
    }

    /// Roughly the memory that holding the messages takes, without their bodies.
    pub fn overhead_bytes(&self) -> u64 {
        let leases =
            self.leases.capacity() * size_of::<Lease>() + self.leases.len() * INDEXED_LEASE_BYTES;
        (2 * size_of::<Self>() + leases) as u64
    }

    /// Roughly the memory of the message groups that no other held messages keep in use.
    pub(in crate::broker) fn group_bytes(&self) -> u64 {
        let mut counts = BTreeMap::<_, u64>::new();
        for (group, lease) in self.leases.iter().filter_map(|lease| Some((lease.group?, lease))) {
            *counts.entry(group).or_default() += lease.count();
        }
        if counts.is_empty() {
            return 0;
        }
        let state = self.queue.state.lock();
        let Some(dispatch) = &state.dispatch else { return 0 };
        let new =
            counts.into_iter().filter(|(group, count)| dispatch.groups.held(*group) <= *count);
        new.count() as u64 * GROUP_BYTES
    }

    /// Whether the queue had taken some of the messages back, because of its `ack-timeout`.
    pub fn came_too_late(&self) -> bool {
        self.lost == Some(Closed::AckTimeout)
    }

    /// Lifts the queue's bound on held messages, if transactions are about to reach it.
    pub(in crate::broker) fn make_way_for_more(&self) {
        let held = self.queue.state.lock().held;
        if held > MAX_UNACKNOWLEDGED / 2 {
            self.queue.allow_any_depth();
        }
    }

    /// Says which the messages are, leaving out those that a restart drops anyway.
    pub(in crate::broker) fn record(&self) -> HeldRecord {
        let lasting = self.leases.iter().filter(|lease| lease.class.persistent && lease.run.stored);
        let runs = lasting.map(|Lease { class, run, .. }| RunRecord {
            class: class.code().into(),
            entry: run.seq.0,
            start: run.range.start,
            end: run.range.end,
            bytes: run.bytes,
            has_failures: run.attempts.has_failures(),
            deliveries: run.attempts.deliveries,
            failed: run.attempts.failed,
            suspected: run.attempts.suspected,
            expiry_ms: run.expiry.as_finite(),
        });
        HeldRecord { queue: self.queue.id.0, runs: runs.collect() }
    }
}

impl Queue {
    /// Keeps room under `max-messages` for this many messages that are still to come.
    pub(in crate::broker) fn promise_room(&self, count: u64) {
        self.lock_to_change().promised += count;
    }

    pub(in crate::broker) fn release_room(&self, count: u64) {
        self.lock_to_change().promised -= count;
    }

    /// Takes the recorded messages out of a queue that has just been recovered, so that all of it is
    /// on disk. Some may be gone, if an older version has led meanwhile.
    pub(in crate::broker) fn hold_again(
        self: &Arc<Self>,
        record: &HeldRecord,
    ) -> Result<HeldDeliveries, StoreError> {
        let (storage, mut runs) = (self.storage(), record.runs.clone());
        runs.sort_unstable_by_key(|run| (run.class, run.entry, run.start));
        let mut held = HeldDeliveries::new(self.clone(), Vec::new());
        let state = &mut *self.lock_to_change();
        for runs in runs.chunk_by(|a, b| a.class == b.class) {
            let Some(class) = Class::from_stored_code(runs[0].class) else { continue };
            let mut page = VecDeque::<EntryHead>::new();
            for recorded in runs {
                let seq = Seq(recorded.entry);
                while page.pop_front_if(|entry| entry.seq < seq).is_some() {}
                if page.is_empty() && state.subqueue(class).tail.holds(seq) {
                    page = state.subqueue(class).tail.entries(storage, seq, PAGE_ENTRIES)?.into();
                }
                let Some(entry) = page.front().filter(|entry| entry.seq == seq) else { continue };
                let whole = recorded.start..recorded.end;
                let left: Ranges = entry.unsettled.gaps(whole.clone()).gaps(whole.clone());
                for range in left.iter() {
                    let bytes = match range == whole {
                        true => recorded.bytes,
                        false => storage.load(entry)?.size_of(range.clone()),
                    };
                    let RunRecord { deliveries, failed, suspected, has_failures, .. } = *recorded;
                    let failed = failed.max((has_failures && suspected == 0).into());
                    let attempts = Attempts { deliveries, failed, suspected };
                    let expiry = recorded.expiry_ms.map_or(Millis::NEVER, Millis);
                    let run =
                        Run { seq, range, bytes, expiry, attempts, stored: true, batch: None };
                    let subqueue = state.subqueue(class);
                    subqueue.tail.take(&run);
                    subqueue.lease(&run);
                    state.waiting -= run.tally();
                    state.held += run.tally().count;
                    held.leases.push(Lease::of(class, run));
                }
            }
        }
        Ok(held)
    }
}
