//! The ids of the messages that queues and root topics have accepted within their
//! `duplicate-window`.
//!
//! An id is written in the commit that accepts its message, and is looked up in the store. Memory
//! holds only the records that are still in the journal. One lock covers a publication from its
//! look-ups to its commit, so of two publishers that race, the second sees the first one's ids.
//!
//! `record` has the stored form, and `clock` measures the windows.

mod clock;
mod record;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

pub use record::{Digest, Scope, id_of};

use crate::broker::alarm::Alarm;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::message::Now;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};
use clock::WindowClock;
use record::{ExpiryRecord, IdRecord};

/// The most ids in one row of the index.
const ROW_IDS: usize = 1024;
const PAGE_ROWS: usize = 64;
/// One step of upkeep removes twice as many ids as were added since the last, within these bounds.
const MIN_STEP_IDS: usize = 2048;
const MAX_STEP_IDS: usize = 32_768;
/// How often the clock is advanced while ids are being accepted, or their windows are ending.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

fn clock_key() -> Key {
    Key::new(Space::MessageId)
}

/// A change that may still be in the journal.
struct Commit {
    ticket: Ticket,
    digests: Vec<Digest>,
    /// The earliest time among the rows that it adds to the index.
    first_expiry_ms: Option<u64>,
}

#[derive(Default)]
struct State {
    clock: WindowClock,
    /// The records that the store may not show yet, each with the ticket of its latest change.
    uncommitted: HashMap<Digest, (Ticket, IdRecord)>,
    commits: VecDeque<Commit>,
    /// No row of the index has an earlier time. `None` if there are no ids.
    first_expiry_ms: Option<u64>,
    /// How many ids have been accepted since the last step of upkeep.
    added: usize,
}

impl State {
    fn forget_committed(&mut self, store: &Store) {
        let is_committed = |commit: &mut Commit| store.journal().is_committed(commit.ticket);
        while let Some(commit) = self.commits.pop_front_if(is_committed) {
            for digest in commit.digests {
                if self.uncommitted.get(&digest).is_some_and(|(last, _)| *last == commit.ticket) {
                    self.uncommitted.remove(&digest);
                }
            }
        }
    }
}

/// Every id that is within a duplicate window.
pub struct AcceptedIds {
    store: Arc<Store>,
    state: Mutex<State, { rank::ACCEPTED_IDS }>,
}

impl AcceptedIds {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, state: Mutex::default() }
    }

    /// Resumes the clock. It reads no id.
    pub fn recover(&self) -> Result<(), StoreError> {
        if let Some(reading) = self.store.record(&clock_key())? {
            let mut state = self.state.lock();
            (state.clock, state.first_expiry_ms) = (WindowClock::resume(reading), Some(0));
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn count_in_memory(&self) -> usize {
        self.state.lock().uncommitted.len()
    }

    fn lock(&self) -> LockedIds<'_> {
        let mut state = self.state.lock();
        state.forget_committed(&self.store);
        let (records, changed, expiries) = Default::default();
        LockedIds { store: &self.store, state, records, changed, expiries }
    }

    /// Reads what is known of these ids. An id that cannot be read counts as new, since a repeat
    /// is better than a loss.
    pub fn look_up(&self, digests: impl Iterator<Item = Digest>) -> LockedIds<'_> {
        let mut ids = self.lock();
        let failures = digests.filter_map(|digest| ids.load(digest).err());
        if let Some(error) = failures.last().filter(|error| *error != StoreError::NotLeader) {
            tracing::error!("cannot look for duplicates: {error}");
        }
        ids
    }

    /// Advances the clock. Call it at every step of upkeep.
    pub fn note_time(&self, now: Now, alarm: &Alarm) {
        let mut state = self.state.lock();
        if state.clock.advance(now) {
            alarm.within(BUSY_PAUSE);
        }
        let Some(first_ms) = state.first_expiry_ms else { return };
        let left = Duration::from_millis(first_ms.saturating_sub(state.clock.now_ms()));
        alarm.within(left.max(BUSY_PAUSE));
        if state.clock.has_drifted() {
            let reading = Mutation::put(clock_key(), &state.clock.reading_to_store());
            self.store.journal().submit([reading], Urgency::Lazy);
        }
    }

    /// One step of upkeep: removes some of the ids whose windows have ended. Returns whether there
    /// are more. The next step must wait for `last_change`.
    pub fn forget_expired(&self, last_change: &mut Ticket) -> Result<bool, StoreError> {
        let mut ids = self.lock();
        if ids.state.commits.is_empty() {
            ids.state.uncommitted.shrink_to_fit();
        }
        let now_ms = ids.state.clock.now_ms();
        let allowance =
            (2 * std::mem::take(&mut ids.state.added)).clamp(MIN_STEP_IDS, MAX_STEP_IDS);
        let Some(from_ms) = ids.state.first_expiry_ms.filter(|first| *first <= now_ms) else {
            return Ok(false);
        };
        let mut keys =
            ExpiryRecord::key_from(from_ms)..Key::new(Space::MessageIdExpiry).prefix_range().end;
        let (mut mutations, mut count) = (Vec::new(), 0);
        let next_ms = 'pages: loop {
            let rows = self.store.records::<ExpiryRecord>(keys.clone(), PAGE_ROWS)?;
            let Some((last, _)) = rows.last() else { break None };
            keys.start = last.clone().successor();
            for (key, row) in rows {
                if row.until_ms > now_ms || count >= allowance {
                    break 'pages Some(row.until_ms);
                }
                for digest in row.digests() {
                    ids.load(digest)?.forget_expired(now_ms);
                    ids.changed.insert(digest);
                    count += 1;
                }
                mutations.push(Mutation::Delete(key));
            }
        };
        let uncommitted = ids.state.commits.iter().filter_map(|commit| commit.first_expiry_ms);
        ids.state.first_expiry_ms = uncommitted.chain(next_ms).min();
        if !mutations.is_empty() {
            mutations.extend(ids.mutations());
            *last_change = self.store.journal().submit(mutations, Urgency::Lazy);
            ids.finish(*last_change);
        }
        Ok(next_ms.is_some_and(|next_ms| next_ms <= now_ms))
    }
}

/// Some ids, which nobody else can accept meanwhile. Dropping it undoes its changes.
pub struct LockedIds<'a> {
    store: &'a Store,
    state: MutexGuard<'a, State, { rank::ACCEPTED_IDS }>,
    records: HashMap<Digest, IdRecord>,
    changed: HashSet<Digest>,
    /// The newly accepted ids, by the end of their windows.
    expiries: BTreeMap<u64, Vec<Digest>>,
}

fn milliseconds(window: Duration) -> u64 {
    window.as_millis().try_into().unwrap_or(u64::MAX)
}

impl LockedIds<'_> {
    fn load(&mut self, digest: Digest) -> Result<&mut IdRecord, StoreError> {
        if !self.records.contains_key(&digest) {
            let record = match self.state.uncommitted.get(&digest) {
                Some((_, record)) => record.clone(),
                None => self.store.record(&digest.key())?.unwrap_or_default(),
            };
            self.records.insert(digest, record);
        }
        Ok(self.records.entry(digest).or_default())
    }

    /// Whether a message with this id is a duplicate. The id must have been looked up.
    pub fn contains(&self, digest: Digest, scope: Scope<'_>, window: Duration) -> bool {
        let now_ms = self.state.clock.now_ms();
        let record = self.records.get(&digest);
        record.is_some_and(|record| record.is_within(scope, milliseconds(window), now_ms))
    }

    pub fn insert(&mut self, digest: Digest, scope: Scope<'_>, window: Duration) {
        let at_ms = self.state.clock.stamp_ms();
        let until_ms = at_ms.saturating_add(milliseconds(window));
        self.records.entry(digest).or_default().accept(scope, at_ms, until_ms);
        self.changed.insert(digest);
        let expiring = self.expiries.entry(until_ms).or_default();
        if expiring.last() != Some(&digest) {
            expiring.push(digest);
        }
    }

    /// What stores the changes. The caller commits these, and then calls [`Self::finish`].
    pub fn mutations(&mut self) -> Vec<Mutation> {
        let records = self.changed.iter().map(|digest| match &self.records[digest] {
            record if record.is_empty() => Mutation::Delete(digest.key()),
            record => Mutation::put(digest.key(), record),
        });
        let mut mutations: Vec<Mutation> = records.collect();
        for (&until_ms, digests) in &self.expiries {
            mutations.extend(digests.chunks(ROW_IDS).map(|digests| {
                let number = self.store.journal().take_seqs(1).0;
                let key = ExpiryRecord::key_from(until_ms).number(number);
                Mutation::put(key, &ExpiryRecord::new(until_ms, digests))
            }));
        }
        if !self.expiries.is_empty() {
            mutations.push(Mutation::put(clock_key(), &self.state.clock.reading_to_store()));
        }
        mutations
    }

    /// Keeps the changed records in memory until `ticket` is committed.
    pub fn finish(mut self, ticket: Ticket) {
        if self.changed.is_empty() {
            return;
        }
        let (state, first_expiry_ms) = (&mut *self.state, self.expiries.keys().next().copied());
        let changed = self.records.into_iter().filter(|(digest, _)| self.changed.contains(digest));
        state.uncommitted.extend(changed.map(|(digest, record)| (digest, (ticket, record))));
        state.added += self.expiries.values().map(Vec::len).sum::<usize>();
        state.first_expiry_ms = state.first_expiry_ms.into_iter().chain(first_expiry_ms).min();
        let digests = self.changed.into_iter().collect();
        state.commits.push_back(Commit { ticket, digests, first_expiry_ms });
    }
}
