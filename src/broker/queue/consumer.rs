//! Reading a queue: taking, acknowledging and returning messages.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use super::Queue;
use super::attempts::ReturnCause;
use super::closed::Closed;
use super::cursor::{Cursor, ReadMode};
use super::delivery::{Delivery, Tag};
use super::reader::{Lease, Reader, ReaderId};
use super::run::Run;
use super::state::State;
use super::work_limit::WorkLimit;
use crate::broker::access::DeliveryCheck;
use crate::broker::drops::DropReason;
use crate::broker::error::BrokerError;
use crate::config::ConsumerMode;
use crate::message::{Class, Millis, Seq, Tally, Uptime};
use crate::selector::Selector;
use crate::store::{EntryId, Mutation, Settle, Ticket, Urgency};
use crate::text::excerpt;

/// The handle through which a client or a lane reads a queue.
///
/// It gets messages only as far as it has credit. Dropping it counts as a lost consumer, so the
/// messages that it has not acknowledged go back as suspects. A consumer that leaves in good order
/// calls [`Consumer::return_all`] first.
pub struct Consumer {
    queue: Arc<Queue>,
    pub(super) id: ReaderId,
}

impl Queue {
    /// Adds a consumer, with no credit yet, beside any others.
    pub fn attach(self: &Arc<Self>) -> Consumer {
        self.attach_with(None, ReadMode::Consume)
    }

    /// As `attach`, for only the messages that a selector takes, or for browsing.
    pub fn attach_with(self: &Arc<Self>, selector: Option<Selector>, mode: ReadMode) -> Consumer {
        self.attach_locked(&mut self.lock_to_change(), Reader::new(Cursor::new(selector, mode)))
    }

    /// As `attach_with`, but it refuses a second consumer if the `consumer-mode` is `exclusive`.
    pub fn join(
        self: &Arc<Self>,
        selector: Option<Selector>,
        mode: ReadMode,
    ) -> Result<Consumer, BrokerError> {
        let mut state = self.lock_to_change();
        if mode == ReadMode::Consume
            && state.consumer_mode() == ConsumerMode::Exclusive
            && state.consumers() > 0
        {
            return Err(BrokerError::InUse(format!(
                "the queue {:?} has a consumer already, and its consumer-mode is exclusive",
                excerpt(&self.name())
            )));
        }
        Ok(self.attach_locked(&mut state, Reader::new(Cursor::new(selector, mode))))
    }

    /// Adds the consumer of an unshared durable, and disconnects all others with
    /// [`Closed::TakenOver`]. If the queue has a `consumer-mode`, that decides instead.
    pub fn take_over(self: &Arc<Self>) -> Result<Consumer, BrokerError> {
        let mut state = self.lock_to_change();
        if state.consumer_mode() != ConsumerMode::Shared {
            drop(state);
            return self.join(None, ReadMode::Consume);
        }
        self.detach_all(&mut state, Closed::TakenOver);
        Ok(self.attach_locked(&mut state, Reader::new(None)))
    }

    /// Whether [`Self::take_over`] would disconnect a consumer.
    pub(in crate::broker) fn would_be_taken_over(&self) -> bool {
        let state = self.state.lock();
        state.consumer_mode() == ConsumerMode::Shared && state.consumers() > 0
    }

    pub(super) fn attach_locked(
        self: &Arc<Self>,
        state: &mut State,
        mut reader: Reader,
    ) -> Consumer {
        let consumer = Consumer { queue: self.clone(), id: reader.closed.clone() };
        if let Some(reason) = &state.closed {
            reader.close(reason.clone());
            return consumer;
        }
        if !reader.browses && !self.connected.swap(true, Ordering::Relaxed) {
            state.pacing.allow_for(state.waiting);
            if self.marks_redeliveries() {
                state.deliverable_after = self
                    .context
                    .store
                    .journal()
                    .submit([Mutation::Attach(self.id)], Urgency::Immediate);
            }
        }
        state.last_reader += 1;
        (reader.number, reader.is_of_lane) = (state.last_reader, self.is_lane());
        // Most queues only ever have one.
        state.readers.reserve_exact(usize::from(state.readers.is_empty()));
        state.readers.reserve_exact(1);
        state.readers.push(reader);
        if state.is_paused || state.limits.delivery.is_some() {
            state.choose_active();
        }
        state.note_new_reader();
        consumer
    }

    pub(super) fn detach_all(&self, state: &mut State, reason: Closed) {
        while !state.readers.is_empty() {
            self.detach(state, 0, reason.clone());
        }
    }

    fn detach(&self, state: &mut State, index: usize, reason: Closed) {
        let leases = state.take_leases(index, std::iter::once(0..Tag::MAX));
        let reader = state.readers.remove(index);
        state.dispatch.iter_mut().for_each(|dispatch| dispatch.groups.disown(reader.number));
        if state.limits.delivery.is_some() {
            state.choose_active();
        }
        match reason {
            Closed::Refused(_) => _ = self.take_back(state, leases, ReturnCause::Interrupted),
            _ => self.take_back_from_lost(state, leases, reader.held > 0),
        }
        reader.close(reason);
        let is_unread = state.readers.iter().all(|reader| reader.browses);
        if is_unread && self.connected.swap(false, Ordering::Relaxed) {
            state.subqueues.iter_mut().for_each(|subqueue| subqueue.unload());
            if self.marks_redeliveries() {
                self.context.store.journal().submit([self.detached(state)], Urgency::Lazy);
            }
        }
        self.let_publishers_go(state);
    }

    /// Puts leased messages back into their places in the queue, and counts nothing.
    pub(super) fn requeue(&self, state: &mut State, leases: Vec<Lease>) {
        for Lease { class, run, group, .. } in leases.into_iter().rev() {
            state.reopen((class, run.stretch()));
            if let Some(group) = group {
                let place = Some((class, run.stretch()));
                state.dispatch().groups.note_ended(group, run.tally().count, place);
            }
            state.waiting += run.tally();
            state.note_expiry(run.expiry);
            let subqueue = state.subqueue(class);
            subqueue.end_lease(&run);
            subqueue.put_back(run);
        }
        state.reopen_moved_groups();
        state.wake_readers();
    }

    /// Removes runs from the store. The caller has already taken them out of their subqueues.
    pub(super) fn settle(
        &self,
        state: &State,
        gone: impl IntoIterator<Item = (Class, Run)>,
    ) -> Ticket {
        let mutations = self.settlement(state, gone);
        if mutations.is_empty() {
            Ticket::default()
        } else {
            self.context.store.journal().submit(mutations, Urgency::Lazy)
        }
    }

    /// The mutations that remove runs, and their failure records, from the store.
    pub(super) fn settlement(
        &self,
        state: &State,
        gone: impl IntoIterator<Item = (Class, Run)>,
    ) -> Vec<Mutation> {
        let mut failures = Vec::new();
        let settle = |(class, run): (Class, Run)| {
            failures
                .extend(self.failure_records(class, &run).map(|(_, key)| Mutation::Delete(key)));
            Settle {
                entry_id: EntryId { queue: self.id, class, seq: run.seq },
                positions: run.range.into(),
                bytes: run.bytes,
                floor: Seq::default(),
                next_expiry: None,
            }
        };
        let mut settles: Vec<_> =
            gone.into_iter().filter(|(_, run)| run.stored).map(settle).collect();

        // The floor goes on the last mutation of its class, since it holds only after all of them.
        for subqueue in &state.subqueues {
            if let Some(last) =
                settles.iter_mut().rfind(|settle| settle.entry_id.class == subqueue.class)
            {
                last.floor = subqueue.floor();
            }
        }
        settles.into_iter().map(Mutation::Settle).chain(failures).collect()
    }
}

impl Consumer {
    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// From here on the consumer gets only the messages that `check` allows.
    pub(in crate::broker) fn with_check(self, check: Arc<DeliveryCheck>) -> Self {
        let _ = self.with_reader(|state, index| state.readers[index].check = Some(check));
        self
    }

    /// Locks the queue and runs `action` with this consumer's index among the readers. It fails if
    /// the consumer has been disconnected.
    pub(super) fn with_reader<T>(
        &self,
        action: impl FnOnce(&mut State, usize) -> T,
    ) -> Result<T, Closed> {
        let mut state = self.queue.lock_to_change();
        match state.reader(&self.id) {
            Some(index) => Ok(action(&mut state, index)),
            None => Err(self.id.get().cloned().unwrap_or(Closed::Deleted)),
        }
    }

    /// Lets the consumer take this many more messages.
    pub fn grant(&self, credit: u64) {
        let _ = self.with_reader(|state, index| {
            let reader = &mut state.readers[index];
            reader.credit = reader.credit.saturating_add(credit);
            self.resume(state, index);
        });
    }

    /// Replaces the consumer's credit.
    pub fn set_credit(&self, credit: u64) {
        let _ = self.with_reader(|state, index| {
            let reader = &mut state.readers[index];
            reader.credit = credit;
            if reader.dealt > credit {
                reader.dealt = credit;
                state.wake_readers();
            }
            self.resume(state, index);
        });
    }

    /// Whether the last [`Self::poll_take`] found no message or no credit. It is false if that call
    /// only had to wait for the disk, or ran out of time.
    pub fn found_nothing(&self) -> bool {
        self.with_reader(|state, index| state.readers[index].found_nothing) != Ok(false)
    }

    /// Detaches the consumer now, as dropping it would.
    pub(in crate::broker) fn leave(&self) {
        let _ = self.with_reader(|state, index| self.queue.detach(state, index, Closed::Deleted));
    }

    /// Wakes the consumer and the publishers, if they have room again.
    pub(super) fn resume(&self, state: &mut State, index: usize) {
        if state.waiting.count > 0 {
            state.readers[index].wake_if_it_has_room();
        }
        self.queue.let_publishers_go(state);
    }

    /// Takes the next messages, up to the credit and `most`. If there are none, `waker` is woken
    /// when there may be some.
    pub fn poll_take(
        &self,
        most: Tally,
        now: Millis,
        waker: &Waker,
    ) -> Poll<Result<Vec<Delivery>, Closed>> {
        let queue = &self.queue;
        let mut deliveries = Vec::new();
        self.with_reader(|state, index| {
            if let Some(Err(refused)) = state.readers[index]
                .check
                .as_ref()
                .map(|check| check.refresh(&queue.context.authorizer, &queue.context.caches))
            {
                queue.detach(state, index, refused.into());
                return Err(refused.into());
            }
            let journal = queue.context.store.journal();
            state.readers[index].found_nothing = false;
            if journal.poll(state.deliverable_after, waker)?.is_ready() {
                // After a crash only the first `MAX_UNACKNOWLEDGED` messages are marked as
                // redelivered, so held messages count towards that bound. A queue that marks all
                // its messages, or that a crash ends, needs no bound, and there one open transaction
                // must not keep another from filling.
                let has_bound = queue.is_stored() && !queue.is_all_in_doubt_after_a_crash();
                let held = if has_bound { state.held } else { 0 };
                let room = state.readers[index].allowance(
                    journal,
                    held,
                    queue.context.budget.is_exhausted(),
                    waker,
                );
                // A lane must not overtake messages that are being moved. See `sweep.rs`.
                let is_stopped = !state.readers[index].browses
                    && (state.dispatch.as_ref().is_some_and(|dispatch| dispatch.delays.is_full())
                        || (state.held > 0 && queue.is_lane()));
                let (count, bytes) = (room.count.min(most.count), room.bytes.min(most.bytes));
                // Messages are dealt by credit, which is only one of the limits on a reader.
                if (count == 0 || bytes == 0) && std::mem::take(&mut state.readers[index].dealt) > 0
                {
                    state.wake_readers();
                }
                let count = if is_stopped { 0 } else { count.min(state.due_to(index)) };
                let room = Tally { count, bytes };
                let mut work = WorkLimit::new(waker);
                deliveries = queue.take(state, index, room, now, &mut work)?;
                state.readers[index].found_nothing =
                    deliveries.is_empty() && !work.has_paused && !state.is_inheriting();
                state.readers[index].neglects_groups &= room.count == 0;
                if !deliveries.is_empty() && queue.ack_timeout(state).is_some() {
                    let watch = state.readers[index].ack_watch.get_or_insert_default();
                    if watch.started.is_none() {
                        queue.set_timer(state, Uptime::LONG_AGO);
                    }
                }
                if !deliveries.is_empty() {
                    queue.return_to_memory(state, &mut work);
                }
                queue.let_publishers_go(state);
            }
            if state.waiting.count == 0 {
                for reader in &mut state.readers {
                    // The messages that were dealt to it may have expired, and it has nothing left
                    // to pass over.
                    reader.dealt = 0;
                    reader.cursor.take_if(|cursor| !cursor.browses && !cursor.has_selector());
                }
            }
            if deliveries.is_empty() {
                state.readers[index].waker = Some(waker.clone());
            }
            Ok::<(), Closed>(())
        })??;
        if deliveries.is_empty() { Poll::Pending } else { Poll::Ready(Ok(deliveries)) }
    }

    /// Acknowledges deliveries and renews the credit that they used.
    pub fn ack_and_renew(
        &self,
        tags: impl IntoIterator<Item = Range<Tag>>,
    ) -> Result<Ticket, Closed> {
        self.with_reader(|state, index| {
            let before = state.readers[index].leased.count;
            let leases = state.settle_leases(index, tags);
            let reader = &mut state.readers[index];
            reader.credit = reader.credit.saturating_add(before - reader.leased.count);
            self.remove(state, index, leases)
        })
    }

    /// Acknowledges deliveries. They are gone for good once the ticket is committed. Unknown tags
    /// are ignored.
    pub fn ack(&self, tags: impl IntoIterator<Item = Range<Tag>>) -> Result<Ticket, Closed> {
        self.with_reader(|state, index| {
            let leases = state.settle_leases(index, tags);
            self.remove(state, index, leases)
        })
    }

    fn remove(&self, state: &mut State, index: usize, leases: Vec<Lease>) -> Ticket {
        state.end_leases(&leases);
        let stored = leases
            .iter()
            .filter(|lease| lease.run.stored)
            .map(|lease| lease.run.tally().count)
            .sum();
        let ticket =
            self.queue.settle(state, leases.into_iter().map(|lease| (lease.class, lease.run)));
        if self.queue.marks_redeliveries() {
            state.readers[index].note_unsynced(ticket, stored);
        }
        self.resume(state, index);
        ticket
    }

    /// Returns delivered messages to their places, and counts a failure for each.
    pub fn release(&self, tags: impl IntoIterator<Item = Range<Tag>>) {
        self.hold(tags).give_back(ReturnCause::Failed);
    }

    /// For a lane whose destination has restarted: drops every non-persistent message that was sent
    /// and not acknowledged. Sending it again could deliver it twice.
    pub fn abandon_non_persistent(&self) {
        let _ = self.with_reader(|state, index| {
            let leases = state.take_leases(index, std::iter::once(0..Tag::MAX));
            self.queue.requeue(state, leases);
            let mut gone = Vec::new();
            for subqueue in state.subqueues.iter_mut().filter(|subqueue| !subqueue.class.persistent)
            {
                for run in subqueue.take_ready() {
                    if run.attempts.deliveries > 0 {
                        gone.push((subqueue.class, run))
                    } else {
                        subqueue.push_back(run)
                    }
                }
            }
            self.queue.drop_runs(state, gone, DropReason::InDoubt);
        });
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.leave();
    }
}
