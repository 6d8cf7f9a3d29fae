//! A queue's two timers: the end of a message's back-off, and the acknowledgement time-out.
//!
//! A consumer works through its prefetched messages one by one, so the time-out's clock runs only
//! for the oldest message that it holds. A consumer that keeps acknowledging loses nothing, however
//! long its prefetched messages wait for their turn.

use std::time::Duration;

use super::Queue;
use super::attempts::ReturnCause;
use super::back_off::Delayed;
use super::kind::QueueKind;
use super::registry::Queues;
use super::state::State;
use crate::message::{Now, Seq, Uptime};
use crate::store::QueueId;

/// How many messages of one queue come out of back-off in one step.
const STEP_MESSAGES: usize = 4096;
/// How many queues have their timers run in one step.
const STEP_QUEUES: usize = 1024;
/// Consumers are looked at this many times within a time-out, so it can be late by that share.
const LOOKS_PER_TIMEOUT: u32 = 8;

fn end_delay(state: &mut State, message: Seq, delayed: &Delayed) {
    state.reopen(delayed.stretch());
    if let Some(group) = delayed.group {
        state.dispatch().groups.note_due(group, message);
    }
}

impl Queue {
    /// Has upkeep run the timers at `at`, unless it will sooner.
    pub(super) fn set_timer(&self, state: &mut State, at: Uptime) {
        if state.timer.is_none_or(|timer| at < timer) {
            let mut timers = self.context.timers.lock();
            state.timer.replace(at).inspect(|old| _ = timers.remove(&(*old, self.id)));
            timers.insert((at, self.id));
        }
    }

    /// MQTT does not let a server send a message again on the same connection, so its shared
    /// subscriptions have no time-out.
    pub(super) fn ack_timeout(&self, state: &State) -> Option<Duration> {
        let timeout = state.limits.delivery.as_ref()?.ack_timeout;
        timeout.filter(|_| !matches!(self.kind, QueueKind::Shared { .. }))
    }

    /// To be called when the queue's attributes may have changed.
    pub(super) fn apply_delivery_settings(&self, state: &mut State) {
        let has_back_off = state.back_off().is_some();
        if let Some(dispatch) = &mut state.dispatch {
            dispatch.groups.set_one_at_a_time(has_back_off);
            if !has_back_off {
                let delayed = dispatch.delays.take_all();
                delayed.iter().for_each(|(seq, delayed)| end_delay(state, *seq, delayed));
            }
        }
        if self.ack_timeout(state).is_some() {
            self.set_timer(state, Uptime::LONG_AGO);
        } else {
            let watches = state.readers.iter_mut().flat_map(|reader| &mut reader.ack_watch);
            watches.for_each(|watch| (watch.started, watch.suspended_until) = (None, None));
        }
        state.choose_active();
    }

    fn run_timers(&self, now: Now) {
        let state = &mut *self.lock_to_change();
        state.timer = None;
        if state.closed.is_some() {
            return;
        }
        if let Some(timeout) = self.ack_timeout(state) {
            for index in 0..state.readers.len() {
                self.watch_consumer(state, index, timeout, now.uptime);
            }
        }
        let Some(dispatch) = &mut state.dispatch else { return };
        let due = std::iter::from_fn(|| dispatch.delays.pop_due(now)).take(STEP_MESSAGES);
        let (due, next) = (Vec::from_iter(due), dispatch.delays.next_due(now));
        if !due.is_empty() {
            due.iter().for_each(|(seq, delayed)| end_delay(state, *seq, delayed));
            state.wake_readers();
        }
        next.into_iter().for_each(|next| self.set_timer(state, next));
    }

    fn watch_consumer(&self, state: &mut State, index: usize, timeout: Duration, now: Uptime) {
        let reader = &mut state.readers[index];
        let oldest = reader.oldest_lease().filter(|_| !reader.browses).map(|lease| lease.tag);
        let watch = reader.ack_watch.get_or_insert_default();
        let is_back = watch.suspended_until.take_if(|until| *until <= now).is_some();
        if watch.started.map(|(tag, _)| tag) != oldest {
            watch.started = oldest.zip(Some(now));
            watch.at_start = (reader.next_tag, reader.settled);
        }
        let deadline = watch.started.map(|(_, at)| at + timeout + Duration::from_millis(1));
        let next_look = deadline.map(|at| at.min(now + timeout / LOOKS_PER_TIMEOUT));
        let next = next_look.into_iter().chain(watch.suspended_until).min();
        if let Some((oldest, _)) = watch.started.take_if(|_| deadline <= Some(now)) {
            // A message before one that it has settled has been seen, and has failed. If it has
            // settled nothing, it is stuck on the oldest, and the others only waited behind that.
            let (sent_before, settled) = watch.at_start;
            let failed_below = watch.settled_below.clamp(oldest + 1, sent_before);
            let is_stuck = settled == reader.settled;
            let taken_below = if is_stuck { sent_before } else { failed_below };
            watch.revoked_below = watch.revoked_below.max(taken_below);
            watch.suspended_until = Some(now + timeout);
            let behind = state.take_leases(index, std::iter::once(failed_below..taken_below));
            let failed = state.take_leases(index, std::iter::once(0..failed_below));
            state.choose_active();
            self.take_back(state, behind, ReturnCause::Interrupted);
            self.take_back(state, failed, ReturnCause::Failed);
        } else if is_back {
            state.choose_active();
        }
        next.into_iter().for_each(|next| self.set_timer(state, next));
    }
}

impl Queues {
    /// One step of upkeep: notes the time, and runs the timers that are due.
    pub(in crate::broker) fn run_timers(&self, now: Now) {
        let context = self.context();
        *context.clock.lock() = Some(now);
        let due = Vec::from_iter(
            context
                .timers
                .lock()
                .extract_if(..=(now.uptime, QueueId(u64::MAX)), |_| true)
                .take(STEP_QUEUES),
        );
        due.into_iter().filter_map(|(_, id)| self.get(id)).for_each(|queue| queue.run_timers(now));
        let next = context.timers.lock().first().copied();
        next.into_iter().for_each(|(at, _)| context.alarm.within(at.since(now.uptime)));
    }
}
