//! Removing expired messages, whether or not anybody reads the queue.

use std::sync::atomic::Ordering;

use super::Queue;
use super::census::Activity;
use super::reader::Lease;
use super::registry::Queues;
use super::run::Run;
use super::state::{SetAsideCause, State};
use crate::broker::drops::DropReason;
use crate::message::{Batch, Class, Millis, Ranges, Tally};
use crate::store::{EntryId, Key, Mutation, Settle, StoreError, Ticket, Urgency};

const STEP_ENTRIES: usize = 1024;
const STEP_BYTES: u64 = 8 << 20;

fn expired_among(batch: &Batch, positions: impl Iterator<Item = u32>, now: Millis) -> Ranges {
    positions.filter(|&position| batch.get(position).expiry <= now).collect()
}

/// Divides a loaded run into its live parts, each with its exact expiry, and its expired parts.
fn split_expired(run: &Run, now: Millis) -> (Vec<Run>, Vec<Run>) {
    let Some(batch) = &run.batch else { return (vec![run.clone()], Vec::new()) };
    let expired = expired_among(batch, run.range.clone(), now);
    let live = expired.gaps(run.range.clone());
    let live = live.iter().map(|range| run.exact_part(range));
    (live.collect(), expired.iter().map(|range| run.part(range)).collect())
}

impl Queue {
    /// Counts runs as dropped, and removes them from the store. The caller has already taken them
    /// out of their subqueues.
    pub(super) fn drop_runs(&self, state: &mut State, runs: Vec<(Class, Run)>, reason: DropReason) {
        for (_, run) in &runs {
            state.waiting -= run.tally();
            state.forget_delays(run);
            self.count_drops(reason, run.tally().count);
        }
        self.settle(state, runs);
        self.let_publishers_go(state);
    }

    fn dead_letters_expired(&self, state: &State) -> bool {
        let delivery = state.limits.delivery.as_ref();
        delivery.is_some_and(|delivery| delivery.dead_letter_expired)
            && self.keeps_dead_letters(state)
    }

    /// As `drop_runs` for expired messages, which the queue's `dead-letter-expired` can keep.
    fn end_expired(&self, state: &mut State, runs: Vec<(Class, Run)>) {
        if !self.dead_letters_expired(state) {
            return self.drop_runs(state, runs, DropReason::Expired);
        }
        for (class, run) in &runs {
            state.subqueue(*class).lease(run);
            state.waiting -= run.tally();
        }
        let leases = runs.into_iter().map(|(class, run)| Lease::of(class, run));
        self.set_aside(state, leases.collect(), SetAsideCause::Expired);
    }

    /// Drops the expired messages of a run that was taken from the front, and puts the others back.
    pub(super) fn expire_run(&self, state: &mut State, class: Class, run: Run, now: Millis) {
        let (live, expired) = split_expired(&run, now);
        live.into_iter().rev().for_each(|run| state.subqueue(class).put_back(run));
        self.end_expired(state, expired.into_iter().map(|run| (class, run)).collect());
    }

    /// To be called once a second. It expires the messages in memory, runs the readers' timers, and
    /// lets publishers go on if they can.
    /// An idle queue needs no tick.
    pub(in crate::broker) fn tick(&self, now: Millis) -> Result<(), StoreError> {
        let state = &mut *self.state.lock();
        match state.activity {
            Activity::Idle(_) => return Ok(()),
            Activity::Changed => state.activity = Activity::Unchanged,
            Activity::Unchanged => {}
        }
        self.let_publishers_go(state);
        state.move_neglected_groups();
        state.lost_consumer_ticks = state.lost_consumer_ticks.saturating_sub(1);
        state.readers.iter_mut().for_each(|reader| reader.tick());
        if self.context.caches.is_tight() {
            state
                .readers
                .iter()
                .flat_map(|reader| &reader.check)
                .for_each(|check| check.clear_cache_if_idle());
        }
        state
            .subqueues
            .iter_mut()
            .for_each(|subqueue| subqueue.forget_settled(self.context.store.journal()));
        if state.next_expiry.is_none_or(|next| next > now) {
            return Ok(());
        }
        let (mut gone, mut next, mut outcome) = (Vec::new(), Millis::NEVER, Ok(()));
        for subqueue in &mut state.subqueues {
            for mut run in subqueue.take_ready() {
                if run.expiry > now {
                    next = next.min(run.expiry);
                    subqueue.push_back(run);
                    continue;
                }
                let was_loaded = run.batch.is_some();
                if !was_loaded {
                    let batch = self.storage().read_batch(subqueue.class, run.seq);
                    run.batch = batch.map_err(|error| outcome = Err(error)).ok();
                }
                let (live, expired) = split_expired(&run, now);
                gone.extend(expired.into_iter().map(|run| {
                    (subqueue.class, Run { batch: run.batch.filter(|_| !run.stored), ..run })
                }));
                for run in live {
                    next = next.min(run.expiry);
                    subqueue.push_back(Run { batch: run.batch.filter(|_| was_loaded), ..run });
                }
            }
        }
        state.next_expiry = (next != Millis::NEVER).then_some(next);
        self.end_expired(state, gone);
        outcome
    }

    /// Drops the expired messages of an entry that is on disk only. Returns the ticket of that
    /// change, and how many bytes were read. The same entry must not be given again until the
    /// ticket is committed.
    fn expire_entry(
        &self,
        entry_id: EntryId,
        indexed: Millis,
        now: Millis,
    ) -> Result<(Ticket, u64), StoreError> {
        let state = &mut *self.lock_to_change();
        let keeps_expired = self.dead_letters_expired(state);
        let subqueue = state.subqueues.iter_mut().find(|subqueue| subqueue.class == entry_id.class);
        let Some(subqueue) = subqueue.filter(|subqueue| subqueue.tail.holds(entry_id.seq)) else {
            return Ok(Default::default());
        };
        if self.finishes_deliveries() && subqueue.tail.is_in_doubt(self.storage(), entry_id.seq)? {
            // Some of these may have been sent before a restart, and those must be sent again. Only
            // the session's protocol knows which, so it drops the others itself.
            return Ok(Default::default());
        }
        let entry = subqueue.tail.entries(self.storage(), entry_id.seq, 1)?.pop();
        let Some(entry) = entry.filter(|entry| entry.seq == entry_id.seq) else {
            return Ok(Default::default());
        };
        let batch = self.storage().load(&entry)?;
        let positions = expired_among(&batch, entry.unsettled.positions(), now);
        if keeps_expired && !positions.is_empty() {
            let (runs, _) = subqueue.tail.peek(self.storage(), (entry_id.seq, 0))?;
            let expired = Vec::from_iter(runs.iter().flat_map(|run| split_expired(run, now).1));
            expired.iter().for_each(|run| subqueue.tail.take(run));
            self.end_expired(state, expired.into_iter().map(|run| (entry_id.class, run)).collect());
            // The entry keeps its row in the index until they have moved, and is then seen again.
            self.context.next_expiry.fetch_min(indexed.0, Ordering::Relaxed);
            return Ok((Ticket::default(), batch.pinned_bytes()));
        }
        // Messages that a selector has taken out may come back, so their expiries stay in the
        // index.
        let next = batch.messages(0..batch.len()).map(|message| message.expiry);
        let next = next.filter(|expiry| *expiry > now).min().unwrap_or(Millis::NEVER);
        let bytes = positions.iter().map(|range| batch.size_of(range)).sum();
        let tally = Tally { count: positions.count().into(), bytes };
        let floor = subqueue.floor();
        subqueue.tail.discount(tally);
        let failed = positions.positions().map(|at| entry_id.seq + at).filter(|seq| {
            subqueue.tail.forget_attempts(*seq).is_some_and(|attempts| attempts.has_failures())
        });
        let failed = Vec::from_iter(failed);
        let mut mutations =
            Vec::from_iter(failed.iter().map(|seq| Mutation::Delete(self.failure_key(*seq))));
        let settle = Settle { entry_id, positions, bytes, floor, next_expiry: Some(next) };
        mutations.push(Mutation::Settle(settle));
        let ticket = self.context.store.journal().submit(mutations, Urgency::Lazy);
        subqueue.tail.readable_after = ticket;
        state.waiting -= tally;
        if let Some(dispatch) = state.dispatch.as_mut().filter(|_| !failed.is_empty()) {
            failed.into_iter().for_each(|seq| dispatch.forget_delay(seq));
            state.wake_readers();
        }
        self.context.next_expiry.fetch_min(next.0, Ordering::Relaxed);
        self.count_drops(DropReason::Expired, tally.count);
        self.let_publishers_go(state);
        Ok((ticket, batch.pinned_bytes()))
    }
}

/// Expires the messages that are on disk only. It follows the store's expiry index, so its cost is
/// that of the messages that expire, however large the backlog is.
#[derive(Default)]
pub struct ExpiryScan {
    /// Where the index is to be read from next, and at what time.
    next: Option<(Key, Millis)>,
}

impl ExpiryScan {
    /// Takes one bounded step, and returns whether more is due. It raises `last_change` to the
    /// ticket of its changes, and the next step must wait for that ticket.
    pub fn step(
        &mut self,
        queues: &Queues,
        now: Millis,
        last_change: &mut Ticket,
    ) -> Result<bool, StoreError> {
        let context = queues.context();
        let added = Millis(context.next_expiry.swap(Millis::NEVER.0, Ordering::Relaxed));
        if added != Millis::NEVER {
            let added = (Key::expiry_from(added), added);
            self.next = Some(self.next.take().map_or(added.clone(), |next| next.min(added)));
        }
        let Some((from, _)) = self.next.clone().filter(|(_, due)| *due <= now) else {
            return Ok(false);
        };
        let expiries = context.store.expiries(from, STEP_ENTRIES)?;
        self.next = None;
        let mut read_bytes = 0;
        for (key, time, entry_id) in expiries {
            if time > now || read_bytes >= STEP_BYTES {
                self.next = Some((key, time));
                return Ok(time <= now);
            }
            // Move on first, so that an entry that cannot be read does not block those behind it.
            self.next = Some((key.successor(), time));
            let Some(queue) = queues.get(entry_id.queue) else { continue };
            let (ticket, bytes) = queue.expire_entry(entry_id, time, now)?;
            *last_change = ticket.max(*last_change);
            read_bytes += bytes;
        }
        Ok(self.next.is_some())
    }
}
