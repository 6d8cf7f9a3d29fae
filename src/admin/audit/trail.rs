//! The stored records of the audit trail. They go through the journal, so they are replicated, and
//! are in backups.
//!
//! Changes, refusals and the scheduler's runs each have a ring. So neither a flood of refusals, which
//! needs no login, nor a frequent job can push a change out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Span;

use crate::admin::api::{self, AuditOutcome};
use crate::message::Millis;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};
use crate::text::shortened;

const MAX_REFUSALS_PER_SECOND: u32 = 50;
const MAX_FIELD_CHARACTERS: usize = 1000;
const SCHEDULER: &str = "scheduler";
const PAGE_RECORDS: usize = 500;

/// The numbers are part of the store's format.
#[derive(Clone, Copy)]
enum Ring {
    Changes = 0,
    Refusals = 1,
    /// The runs of the scheduler's jobs.
    Jobs = 2,
}

impl Ring {
    const ALL: [Self; 3] = [Self::Changes, Self::Refusals, Self::Jobs];

    fn capacity(self) -> u64 {
        match self {
            Self::Changes => 50_000,
            Self::Refusals | Self::Jobs => 10_000,
        }
    }

    fn prefix(self) -> Key {
        Key::new(Space::Audit).number(self as u64)
    }

    /// The newest record has the lowest key.
    fn key(self, position: u64) -> Key {
        self.prefix().number(u64::MAX - position)
    }
}

/// One record. The tags are part of the store's format, and an empty text stands for none.
#[derive(Clone, prost::Message)]
pub struct Record {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// Counts the records of its ring from 1.
    #[prost(uint64, tag = "2")]
    position: u64,
    #[prost(uint64, tag = "3")]
    time_ms: u64,
    #[prost(string, tag = "4")]
    pub user: String,
    #[prost(string, tag = "5")]
    pub from: String,
    #[prost(string, tag = "6")]
    pub via: String,
    #[prost(string, tag = "7")]
    pub to: String,
    #[prost(string, tag = "8")]
    pub action: String,
    #[prost(string, tag = "9")]
    pub details: String,
    #[prost(enumeration = "AuditOutcome", tag = "10")]
    outcome: i32,
    #[prost(string, tag = "11")]
    note: String,
}

impl Record {
    pub fn new(from: impl ToString, action: String) -> Self {
        Self { from: from.to_string(), action, ..Self::default() }
    }

    pub fn of_schedule(action: String) -> Self {
        Self::new(SCHEDULER, action)
    }

    /// The ring for a record that is no refusal.
    fn ring(&self) -> Ring {
        if self.from == SCHEDULER { Ring::Jobs } else { Ring::Changes }
    }

    fn put(&mut self, ring: Ring) -> Mutation {
        for text in [
            &mut self.user,
            &mut self.from,
            &mut self.to,
            &mut self.action,
            &mut self.details,
            &mut self.note,
        ] {
            *text = shortened(text, MAX_FIELD_CHARACTERS).into();
        }
        Mutation::put(ring.key(self.position), self)
    }

    fn to_json(&self) -> api::AuditRecord {
        let some = |text: &String| (!text.is_empty()).then(|| text.clone());
        api::AuditRecord {
            id: self.id,
            time_ms: self.time_ms,
            user: some(&self.user),
            from: self.from.clone(),
            via: some(&self.via),
            to: some(&self.to),
            action: self.action.clone(),
            details: self.details.clone(),
            outcome: self.outcome(),
            note: self.note.clone(),
        }
    }
}

struct State {
    last_id: u64,
    last_positions: [u64; 3],
    second_began: Instant,
    refusals_this_second: u32,
    /// The refusals since the last one that was recorded.
    left_out: u64,
}

pub struct AuditTrail {
    store: Arc<Store>,
    state: Mutex<State>,
    span: Span,
}

/// A change that is stored with no outcome yet. It is logged when it is dropped.
pub struct Begun<'a> {
    trail: &'a AuditTrail,
    record: Record,
}

impl Begun<'_> {
    pub fn end(mut self, outcome: AuditOutcome, note: &str) -> Ticket {
        (self.record.outcome, self.record.note) = (outcome.into(), note.into());
        let (state, ring) = (self.trail.state.lock(), self.record.ring());
        // A request that has lasted very long may have been pushed out of the ring.
        let is_kept = state.last_positions[ring as usize] - self.record.position < ring.capacity();
        self.trail
            .store
            .journal()
            .submit(is_kept.then(|| self.record.put(ring)), Urgency::Immediate)
    }
}

impl Drop for Begun<'_> {
    fn drop(&mut self) {
        self.trail.log(&self.record);
    }
}

impl AuditTrail {
    pub fn recover(store: Arc<Store>, span: Span) -> Result<Self, StoreError> {
        let (mut last_id, mut last_positions) = (0, [0; 3]);
        for ring in Ring::ALL {
            for (_, newest) in store.records::<Record>(ring.prefix().prefix_range(), 1)? {
                (last_id, last_positions[ring as usize]) =
                    (newest.id.max(last_id), newest.position);
            }
        }
        let state = State {
            last_id,
            last_positions,
            second_began: Instant::now(),
            refusals_this_second: 0,
            left_out: 0,
        };
        Ok(Self { store, state: Mutex::new(state), span })
    }

    fn append(&self, state: &mut State, ring: Ring, record: &mut Record) {
        state.last_id += 1;
        state.last_positions[ring as usize] += 1;
        (record.id, record.position, record.time_ms) =
            (state.last_id, state.last_positions[ring as usize], Millis::now().0);
        let oldest = record
            .position
            .checked_sub(ring.capacity())
            .map(|position| Mutation::Delete(ring.key(position)));
        self.store.journal().submit([record.put(ring)].into_iter().chain(oldest), Urgency::Lazy);
    }

    fn log(&self, record: &Record) {
        let api::AuditRecord { id, user, from, via, to, action, details, outcome, note, .. } =
            record.to_json();
        let [user, via, to] = [user, via, to].map(|text| text.map(tracing::field::debug));
        let [details, note] =
            [details, note].map(|text| (!text.is_empty()).then(|| tracing::field::debug(text)));
        tracing::info!(parent: &self.span, id, user, ?from, via, to, ?action, details, ?outcome, note, "audit");
    }

    /// Call it before the change is made. The journal keeps its order, so no crash can then leave
    /// the change without its record.
    pub fn begin(&self, mut record: Record) -> Begun<'_> {
        self.append(&mut self.state.lock(), record.ring(), &mut record);
        Begun { trail: self, record }
    }

    /// Records a change that no request has asked for.
    pub async fn record<T, E: ToString>(
        &self,
        record: Record,
        change: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (begun, outcome) = (self.begin(record), change.await);
        match &outcome {
            Ok(_) => begun.end(AuditOutcome::Done, ""),
            Err(error) => begun.end(AuditOutcome::Failed, &error.to_string()),
        };
        outcome
    }

    pub fn refuse(&self, mut record: Record, why: &str) {
        let mut state = self.state.lock();
        if state.second_began.elapsed() >= Duration::from_secs(1) {
            (state.second_began, state.refusals_this_second) = (Instant::now(), 0);
        }
        if state.refusals_this_second == MAX_REFUSALS_PER_SECOND {
            state.left_out += 1;
            return;
        }
        state.refusals_this_second += 1;
        record.set_outcome(AuditOutcome::Refused);
        record.note = match std::mem::take(&mut state.left_out) {
            0 => why.into(),
            count => {
                format!("{why} ({count} refusals before this one came too fast to be recorded)")
            }
        };
        self.append(&mut state, Ring::Refusals, &mut record);
        drop(state);
        self.log(&record);
    }

    /// The newest `limit` committed records that are wanted. It blocks.
    pub fn newest(
        &self,
        limit: usize,
        is_wanted: impl Fn(&api::AuditRecord) -> bool,
    ) -> Result<Vec<api::AuditRecord>, StoreError> {
        let mut found = Vec::new();
        for ring in Ring::ALL {
            let (mut keys, enough) = (ring.prefix().prefix_range(), found.len() + limit);
            while found.len() < enough {
                let page = self.store.records::<Record>(keys.clone(), PAGE_RECORDS)?;
                let Some((last, _)) = page.last() else { break };
                keys.start = last.clone().successor();
                found.extend(page.iter().map(|(_, record)| record.to_json()).filter(&is_wanted));
            }
        }
        found.sort_by_key(|record| std::cmp::Reverse(record.id));
        found.truncate(limit);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::testing::TestBroker;

    #[test]
    fn the_trail_is_bounded_outlasts_a_crash_and_no_flood_of_refusals_pushes_a_change_out() {
        let mut test = TestBroker::new("");
        let open = |test: &TestBroker| {
            AuditTrail::recover(test.broker.store().clone(), Span::none()).unwrap()
        };
        let trail = open(&test);
        trail.begin(Record::new("a", "ended".into())).end(AuditOutcome::Done, "");
        drop(trail.begin(Record::new("a", "cut short".into())));
        for _ in 0..10_100 {
            trail.state.lock().refusals_this_second = 0;
            trail.refuse(Record::new("b", "x".repeat(5)), "no");
        }
        test.commit();
        test.crash();

        let trail = open(&test);
        trail.refuse(Record::new("b", "x".repeat(5000)), "no");
        test.commit();
        let all = trail.newest(usize::MAX / 2, |_| true).unwrap();
        assert_eq!((all.len(), all[0].id, all[0].action.len()), (10_002, 10_103, 1003));
        let oldest = Vec::from_iter(all[10_000..].iter().map(|own| (&*own.action, own.outcome)));
        assert_eq!(oldest, [("cut short", AuditOutcome::Unknown), ("ended", AuditOutcome::Done)]);
    }
}
