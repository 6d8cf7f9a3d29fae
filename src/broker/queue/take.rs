//! Choosing the messages that leave a queue's front: for a consumer, or to make room.

use std::task::Waker;

use super::Queue;
use super::closed::Closed;
use super::cursor::Cursor;
use super::delivery::Delivery;
use super::dispatch::Dispatcher;
use super::groups::GroupKey;
use super::reader::Lease;
use super::run::Run;
use super::state::{SetAsideCause, State};
use super::work_limit::WorkLimit;
use crate::broker::access::Verdict;
use crate::broker::drops::DropReason;
use crate::message::{Class, Millis, Tally};

/// How many messages that are for other consumers a reader passes over in one `take`. After that it
/// gets a cursor, so that it does not look at them again.
const MAX_PASSED_OVER: Tally = Tally { count: 4096, bytes: 8 << 20 };
/// A trim discards at least the limit divided by this.
const TRIM_SHARE: u64 = 20;

/// Runs that a reader may not have, and that are out of their subqueues for the length of one
/// `take`. They are leased meanwhile, so that the floor does not move past them.
#[derive(Default)]
struct PassedOver {
    runs: Vec<(Class, Run)>,
    tally: Tally,
}

impl PassedOver {
    fn is_full(&self) -> bool {
        self.tally.count >= MAX_PASSED_OVER.count || self.tally.bytes >= MAX_PASSED_OVER.bytes
    }
}

impl Queue {
    /// The subqueue to read next: the highest priority, and within it the message that came first.
    fn next_subqueue(state: &State) -> Option<usize> {
        let fronts = state.deliverable().filter_map(|(index, subqueue)| {
            Some((std::cmp::Reverse(subqueue.class.priority), subqueue.front_seq()?, index))
        });
        fronts.min().map(|(_, _, index)| index)
    }

    fn oldest_subqueue(state: &State) -> Option<usize> {
        let fronts = state
            .subqueues
            .iter()
            .enumerate()
            .filter_map(|(index, subqueue)| Some((subqueue.front_seq()?, index)));
        fronts.min().map(|(_, index)| index)
    }

    /// The first run of the subqueue that `choose` names, with its batch. `None` if there is none for now.
    fn next_run(
        &self,
        state: &mut State,
        choose: fn(&State) -> Option<usize>,
        work: &mut WorkLimit<'_>,
    ) -> Result<Option<(Class, Run)>, Closed> {
        while let Some(index) = choose(state) {
            let subqueue = &mut state.subqueues[index];
            if subqueue.has_ready() {
                return Ok(subqueue.pop_front(self.storage())?.map(|run| (subqueue.class, run)));
            }
            if !self.load(state, index, work)? {
                break;
            }
        }
        Ok(None)
    }

    /// Leases the next messages to a reader, as far as `room` goes.
    pub(super) fn take(
        &self,
        state: &mut State,
        reader: usize,
        room: Tally,
        now: Millis,
        work: &mut WorkLimit<'_>,
    ) -> Result<Vec<Delivery>, Closed> {
        let mut passed_over = PassedOver::default();
        let mut cursor = state.readers[reader].cursor.take();
        let deliveries = match cursor.as_deref_mut() {
            Some(cursor) if cursor.browses => self.browse(state, reader, cursor, room, now, work),
            _ => self.fill(state, (reader, &mut cursor), room, now, work, &mut passed_over),
        };
        // A queue that cannot spool must go on pacing its publishers while one group holds it up.
        let is_selective = room.count > 0
            && cursor.as_ref().is_some_and(|cursor| cursor.has_selector() || self.is_stored());
        if passed_over.is_full() {
            cursor.get_or_insert_default();
            work.pause();
        }
        for (class, run) in &passed_over.runs {
            if let Some(cursor) = &mut cursor {
                cursor.advance(*class, run.stretch().end);
                cursor.has_been_denied = true;
            }
        }
        state.readers[reader].cursor = cursor;
        if state.readers[reader].browses {
            return deliveries;
        }
        let has_taken = deliveries.as_ref().is_ok_and(|deliveries| !deliveries.is_empty());
        let frees_others = (!passed_over.runs.is_empty()
            || state.readers[reader].is_isolated()
            || state.readers[reader].cursor.is_some())
            && std::mem::take(&mut state.readers[reader].dealt) > 0;
        state.is_blocking |= !has_taken && (is_selective || !passed_over.runs.is_empty());
        for (class, run) in passed_over.runs.into_iter().rev() {
            let subqueue = state.subqueue(class);
            subqueue.end_lease(&run);
            subqueue.put_back(run);
        }
        if (has_taken && std::mem::take(&mut state.is_blocking)) || frees_others {
            state.wake_readers();
        }
        if let Some(dispatch) = &mut state.dispatch {
            dispatch.groups.forget_idle();
            state.reopen_moved_groups();
        }
        deliveries
    }

    pub(super) fn dispatcher<'a>(&self, state: &'a mut State, reader: usize) -> Dispatcher<'a> {
        let (has_groups, has_back_off) = (self.kind.has_groups(), state.back_off().is_some());
        let State { dispatch, readers, .. } = state;
        Dispatcher {
            dispatch,
            readers,
            reader,
            has_groups,
            has_back_off,
            here: self.context.router,
        }
    }

    /// Takes out the next messages for a consumer. It gets a cursor when it first meets a message
    /// that it must leave.
    fn next_for(
        &self,
        state: &mut State,
        (reader, cursor): (usize, &mut Option<Box<Cursor>>),
        most: u64,
        work: &mut WorkLimit<'_>,
    ) -> Result<Option<(Class, Run)>, Closed> {
        if cursor.is_none() {
            let Some((class, mut run)) = self.next_run(state, Self::next_subqueue, work)? else {
                return Ok(None);
            };
            let mut dispatcher = self.dispatcher(state, reader);
            if !dispatcher.governs(&run) {
                return Ok(Some((class, run)));
            }
            let count = dispatcher.pick_front(class, &run, most);
            if count > 0 {
                run.split_off(count)
                    .into_iter()
                    .for_each(|rest| state.subqueue(class).put_back(rest));
                return Ok(Some((class, run)));
            }
            state.subqueue(class).put_back(run);
            *cursor = Some(Box::default());
            if self.allow_any_depth_locked(state) {
                work.pause();
                return Ok(None);
            }
        }
        self.next_for_consumer(state, (reader, cursor.get_or_insert_default()), most, work)
    }

    /// Returns the start of a loaded run, as far as the reader may have it, and puts the rest back.
    /// Messages that the reader may not have are dropped, unless they are kept for other consumers.
    fn keep_allowed(
        &self,
        state: &mut State,
        reader: usize,
        (class, mut run): (Class, Run),
        most: u64,
        passed_over: &mut PassedOver,
    ) -> Option<Run> {
        let (Some(check), Some(batch)) = (&state.readers[reader].check, &run.batch) else {
            return Some(run);
        };
        let range = run.range.start..run.range.start + run.tally().count.min(most) as u32;
        let verdict = check.check(&self.context.authorizer, batch, range);
        let is_for_another = matches!(verdict, Verdict::Denied(_))
            && self.keeps_for_others(&batch.get(run.range.start));
        let (Verdict::Allowed(count) | Verdict::Denied(count)) = verdict;
        run.split_off(count).into_iter().for_each(|rest| state.subqueue(class).put_back(rest));
        match verdict {
            Verdict::Allowed(_) => return Some(run),
            Verdict::Denied(_) if is_for_another => {
                let group =
                    run.batch.as_ref().and_then(|batch| GroupKey::of(&batch.get(run.range.start)));
                if let (Some(group), Some(dispatch)) = (group, &mut state.dispatch) {
                    dispatch.groups.note_searched(group, class, run.stretch().end, None);
                }
                state.subqueue(class).lease(&run);
                passed_over.tally += run.tally();
                passed_over.runs.push((class, run));
            }
            Verdict::Denied(_) => {
                self.drop_runs(state, vec![(class, run)], DropReason::NotAuthorized)
            }
        }
        None
    }

    /// The consumer's part of `take`. Exhausted, expired and forbidden messages are dealt with on
    /// the way.
    fn fill(
        &self,
        state: &mut State,
        (reader, cursor): (usize, &mut Option<Box<Cursor>>),
        mut room: Tally,
        now: Millis,
        work: &mut WorkLimit<'_>,
        passed_over: &mut PassedOver,
    ) -> Result<Vec<Delivery>, Closed> {
        let (mut deliveries, limit) = (Vec::new(), self.delivery_limit(state));
        while room.count > 0 && room.bytes > 0 && !passed_over.is_full() {
            let (class, mut run) = match self.next_for(state, (reader, cursor), room.count, work) {
                Ok(Some(next)) => next,
                Err(error) if deliveries.is_empty() => return Err(error),
                // The messages that are leased already must reach the consumer. The next take meets
                // the error again.
                _ => break,
            };
            let carried = run.add_carried_attempts();
            if run.attempts.has_reached(limit) {
                state.subqueue(class).lease(&run);
                state.waiting -= run.tally();
                self.set_aside(state, vec![Lease::of(class, run)], SetAsideCause::MaxDeliveries);
                continue;
            }
            if run.expiry <= now {
                self.expire_run(state, class, run, now);
                continue;
            }
            let Some(mut run) =
                self.keep_allowed(state, reader, (class, run), room.count, passed_over)
            else {
                continue;
            };
            if run.attempts.must_go_alone(limit)
                && state.readers[reader].is_consumer()
                && state.readers[reader].isolate()
            {
                room.count = u64::from(!state.readers[reader].holds_any());
            }
            let subqueue = state.subqueue(class);
            // One message may exceed the allowance, but not on top of others.
            let fitting = run.count_within(room.bytes).max(deliveries.is_empty().into());
            let count = fitting.min(room.count as u32);
            if count == 0 {
                subqueue.put_back(run);
                break;
            }
            run.split_off(count).into_iter().for_each(|rest| subqueue.put_back(rest));
            if self.finishes_deliveries() {
                run.expiry = Millis::NEVER;
            }
            subqueue.lease(&run);
            room = room.saturating_sub(run.tally());
            state.waiting -= run.tally();
            state.pacing.note_taken(run.tally());
            let grouped =
                run.batch.as_ref().filter(|batch| self.kind.has_groups() && batch.has_groups());
            let group = grouped.and_then(|batch| GroupKey::of(&batch.get(run.range.start)));
            if let Some(group) = group {
                let in_order = cursor.as_ref().is_none_or(|cursor| !cursor.is_selective());
                let end = (class, run.stretch().end);
                state.dispatch().groups.note_sent(group, run.tally().count, end, in_order);
            }
            let mut delivery =
                state.readers[reader].lease(Lease { group, sent: now, ..Lease::of(class, run) });
            if let Some(carried) = carried.filter(|_| self.finishes_deliveries()) {
                delivery.first_seq = carried.seq;
            }
            deliveries.push(delivery);
        }
        Ok(deliveries)
    }

    /// If the queue is deeper than `limit`, discards the excess and the oldest 5%, whatever their
    /// priority. One call reads a bounded part of the disk.
    pub(in crate::broker) fn trim(&self, limit: u64) {
        let state = &mut *self.lock_to_change();
        let Some(excess @ 1..) =
            state.waiting.count.checked_sub(limit.saturating_add(state.prefetch()))
        else {
            return;
        };
        if let Err(error) =
            self.discard_oldest(state, excess.max(limit / TRIM_SHARE), DropReason::DiscardedOld)
        {
            tracing::error!(queue = ?self.name(), "cannot discard old messages: {error}");
        }
    }

    /// Discards up to `most` of the messages that wait, as far as a bounded read of the disk goes,
    /// and returns how many.
    pub fn purge(&self, most: u64) -> Result<u64, Closed> {
        self.discard_oldest(&mut self.lock_to_change(), most, DropReason::Purged)
    }

    fn discard_oldest(
        &self,
        state: &mut State,
        most: u64,
        reason: DropReason,
    ) -> Result<u64, Closed> {
        let (mut left, mut gone, mut failure) = (most, Vec::new(), None);
        let mut work = WorkLimit::for_discarding(Waker::noop());
        while left > 0 {
            let next = self.next_run(state, Self::oldest_subqueue, &mut work);
            let Ok(Some((class, mut run))) = next.map_err(|error| failure = Some(error)) else {
                break;
            };
            run.split_off(left.min(u32::MAX.into()) as u32)
                .into_iter()
                .for_each(|rest| state.subqueue(class).put_back(rest));
            left -= run.tally().count;
            gone.push((class, Run { batch: None, ..run }));
        }
        self.drop_runs(state, gone, reason);
        failure.map_or(Ok(most - left), Err)
    }
}
