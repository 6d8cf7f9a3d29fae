//! What is counted when a delivered message comes back, and when that makes it a dead letter.
//!
//! A consumer that says that a message has failed is believed. A consumer that is lost says nothing,
//! so all that it held is only suspected. A suspect goes out alone for its last attempt, and a
//! loss can make a dead letter only of the oldest message that the consumer held. So the messages
//! that were prefetched behind a poisonous one are not dead-lettered with it.
//!
//! With back-off, a message that is blamed for a failure then waits, in `back_off.rs`.
//!
//! The counts of persistent messages are stored, in one record for each message that has failed.

use super::Queue;
use super::attempts::{Attempts, ReturnCause};
use super::back_off::Wait;
use super::context::UPKEEP_LAG;
use super::reader::Lease;
use super::run::Run;
use super::state::{SetAsideCause, State};
use crate::message::{Class, Millis, Seq, Uptime};
use crate::store::{Key, Mutation, QueueId, Space, Store, StoreError, Ticket, Urgency};

/// The stored failure counts of one message. The tags are part of the store's format.
#[derive(Clone, prost::Message)]
pub struct FailureRecord {
    #[prost(uint64, tag = "1")]
    queue: u64,
    #[prost(uint32, tag = "2")]
    class: u32,
    #[prost(uint64, tag = "3")]
    seq: u64,
    #[prost(uint32, tag = "4")]
    failed: u32,
    #[prost(uint32, tag = "5")]
    suspected: u32,
    /// The number of the entry that has the message.
    #[prost(uint64, tag = "6")]
    entry: u64,
    /// If the message waits for back-off, a time no earlier than that of its last failure.
    #[prost(uint64, optional, tag = "7")]
    failed_ms: Option<u64>,
}

impl FailureRecord {
    pub fn all(store: &Store) -> Result<Vec<(Key, Self)>, StoreError> {
        store.records(Key::new(Space::Failures).prefix_range(), usize::MAX)
    }

    pub fn queue(&self) -> QueueId {
        QueueId(self.queue)
    }
}

impl Queue {
    fn failure_keys(&self) -> Key {
        Key::new(Space::Failures).number(self.id.0)
    }

    pub(super) fn failure_key(&self, message: Seq) -> Key {
        self.failure_keys().number(message.0)
    }

    /// The keys of a run's failure records, if it has any.
    pub(super) fn failure_records(
        &self,
        class: Class,
        run: &Run,
    ) -> impl Iterator<Item = (Seq, Key)> + use<'_> {
        let has_records = class.persistent && run.stored && run.attempts.has_failures();
        has_records
            .then(|| run.seqs())
            .into_iter()
            .flatten()
            .map(|seq| (seq, self.failure_key(seq)))
    }

    pub(super) fn delete_failure_records(&self, state: &State) -> Option<Mutation> {
        state.has_stored_failures.then(|| Mutation::DeletePrefix(self.failure_keys()))
    }

    /// Restores a message's counts, and returns whether the message can still be in the queue. It
    /// may not be, because a leader of an older version does not delete these records.
    pub(super) fn recover_failures(&self, record: &FailureRecord) -> bool {
        let FailureRecord { failed, suspected, .. } = *record;
        let attempts = Attempts { deliveries: failed.saturating_add(suspected), failed, suspected };
        let state = &mut *self.lock_to_change();
        state.has_stored_failures = true;
        let subqueue = state
            .subqueues
            .iter_mut()
            .find(|subqueue| u32::from(subqueue.class.code()) == record.class);
        let Some(subqueue) = subqueue else { return false };
        let class = subqueue.class;
        if !subqueue.tail.recover_attempts(Seq(record.seq), attempts) {
            return false;
        }
        if let (Some(back_off), Some(failed_ms)) = (state.back_off(), record.failed_ms)
            && !attempts.has_reached(self.delivery_limit(state))
        {
            let offset = (Seq(record.entry), record.seq.saturating_sub(record.entry) as u32);
            let duration = back_off.after(attempts.unsuccessful());
            state.dispatch().delays.insert(
                class,
                offset,
                Wait { duration, since: Some(Millis(failed_ms)) },
            );
            self.set_timer(state, Uptime::LONG_AGO);
        }
        true
    }

    /// For a message whose last delivery failed just before the router stopped, so that it does not
    /// wait for a consumer to reach it. To be called once all the records are recovered.
    pub(super) fn recover_exhausted(&self, record: &FailureRecord) {
        let state = &mut *self.lock_to_change();
        let limit = self.delivery_limit(state);
        let subqueue = state.subqueues.iter_mut().find(|subqueue| {
            u32::from(subqueue.class.code()) == record.class
                && subqueue.tail.attempts(Seq(record.seq)).has_reached(limit)
        });
        let Some(subqueue) = subqueue else { return };
        // If the entry cannot be read, the consumer that reaches it is told.
        let Ok((runs, _)) = subqueue.tail.peek(self.storage(), (Seq(record.entry), 0)) else {
            return;
        };
        let mut leases = Vec::new();
        for run in runs.into_iter().filter(|run| run.attempts.has_reached(limit)) {
            subqueue.tail.take(&run);
            subqueue.lease(&run);
            state.waiting -= run.tally();
            leases.push(Lease::of(subqueue.class, run));
        }
        self.set_aside(state, leases, SetAsideCause::MaxDeliveries);
    }

    /// The queue's `max-deliveries`, unless it is of a kind that has no dead letters.
    pub(super) fn delivery_limit(&self, state: &State) -> Option<u32> {
        state.limits.max_deliveries.filter(|_| self.keeps_dead_letters(state))
    }

    /// Puts leases back as `why` says. The ticket covers the failures that this counts.
    pub(super) fn take_back(
        &self,
        state: &mut State,
        mut leases: Vec<Lease>,
        why: ReturnCause,
    ) -> Ticket {
        let attempts = leases.iter_mut().map(|lease| &mut lease.run.attempts);
        match why {
            ReturnCause::Unseen => attempts.for_each(|attempts| attempts.deliveries -= 1),
            ReturnCause::Failed if self.keeps_dead_letters(state) || state.back_off().is_some() => {
                for attempts in attempts {
                    attempts.failed = attempts.failed.saturating_add(1);
                    attempts.blame(self.delivery_limit(state));
                }
                return self.store_and_requeue(state, leases, usize::MAX);
            }
            ReturnCause::Failed | ReturnCause::Interrupted => {}
        }
        self.requeue(state, leases);
        Ticket::default()
    }

    /// Puts back the leases of a consumer that was lost. If it had messages in a transaction, it
    /// was working on those, so these are not suspects.
    pub(super) fn take_back_from_lost(
        &self,
        state: &mut State,
        mut leases: Vec<Lease>,
        has_transaction: bool,
    ) {
        let count: u64 = leases.iter().map(|lease| lease.run.tally().count).sum();
        let limit = self.delivery_limit(state);
        if count == 0
            || has_transaction
            || (limit.is_none() && count > 1 && state.back_off().is_none())
        {
            return self.requeue(state, leases);
        }
        if let Some(rest) = leases[0].split_off(1) {
            leases.insert(1, rest);
        }
        let Some(limit) = limit else {
            let others = leases.split_off(1);
            self.requeue(state, others);
            self.take_back(state, leases, ReturnCause::Failed);
            return;
        };
        for Lease { run, .. } in &mut leases {
            let count =
                if count == 1 { &mut run.attempts.failed } else { &mut run.attempts.suspected };
            *count = count.saturating_add(1);
        }
        leases[0].run.attempts.blame(Some(limit));
        self.store_and_requeue(state, leases, 1);
    }

    /// Stores the leases' counts. Messages that have reached the limit are set aside, and the
    /// others go back into the queue. With back-off, those of the first `blamed` leases wait.
    fn store_and_requeue(
        &self,
        state: &mut State,
        mut leases: Vec<Lease>,
        blamed: usize,
    ) -> Ticket {
        // Before the first upkeep the time is unknown, and a restart would begin the wait again.
        let now = state
            .back_off()
            .map(|_| self.context.last_upkeep().map_or(Millis::NEVER, |now| now.wall));
        let records = leases.iter().enumerate().flat_map(|(index, Lease { class, run, .. })| {
            let Attempts { failed, suspected, .. } = run.attempts;
            let (queue, code, entry) = (self.id.0, class.code().into(), run.seq.0);
            let failed_ms = now.filter(|_| index < blamed).map(|now| (now + UPKEEP_LAG).0);
            self.failure_records(*class, run).map(move |(Seq(seq), key)| {
                let record =
                    FailureRecord { queue, class: code, seq, failed, suspected, entry, failed_ms };
                Mutation::put(key, &record)
            })
        });
        let (records, limit) = (Vec::from_iter(records), self.delivery_limit(state));
        let mut ticket = Ticket::default();
        if !records.is_empty() {
            ticket = self.context.store.journal().submit(records, Urgency::Immediate);
            state.has_stored_failures = true;
            if limit.is_some() {
                // Nothing is delivered until the counts are stored. Otherwise a message that
                // crashes the router could fail without end.
                state.deliverable_after = ticket;
            }
        }
        self.delay(
            state,
            leases.iter().take(blamed).filter(|lease| !lease.run.attempts.has_reached(limit)),
        );
        let exhausted = leases.extract_if(.., |lease| lease.run.attempts.has_reached(limit));
        self.set_aside(state, exhausted.collect(), SetAsideCause::MaxDeliveries);
        self.requeue(state, leases);
        ticket
    }

    /// Starts the back-off of messages that have just failed, if the queue has back-off.
    fn delay<'a>(&self, state: &mut State, leases: impl Iterator<Item = &'a Lease>) {
        let Some(back_off) = state.back_off() else { return };
        for Lease { class, run, .. } in leases {
            let wait = Wait { duration: back_off.after(run.attempts.unsuccessful()), since: None };
            run.range
                .clone()
                .for_each(|at| state.dispatch().delays.insert(*class, (run.seq, at), wait));
        }
        self.set_timer(state, Uptime::LONG_AGO);
        self.context.alarm.ring();
    }
}
