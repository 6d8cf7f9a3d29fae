//! Goes through the waiting messages of a queue for an administrator, and takes some of them out.
//!
//! Looking and taking are separate calls, so the caller decides without the queue's lock, and never
//! has to give a message back. A message that a consumer has taken in between is passed over.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Queue;
use super::closed::Closed;
use super::held::HeldDeliveries;
use super::reader::Lease;
use super::run::{Offset, Run};
use super::state::State;
use super::subqueue::Subqueue;
use crate::broker::drops::DropReason;
use crate::message::{Class, Message, Priority, Ranges, Seq, Tally};
use crate::store::{StoreError, Ticket, Urgency};

/// How much one page covers. A message that is larger comes alone.
const PAGE: Tally = Tally { count: 4096, bytes: 1 << 20 };
/// How many runs or entries are read for one page, under the queue's lock.
const PAGE_READS: usize = 512;
const PAST_THE_END: Offset = (Seq(u64::MAX), 0);

/// A message's place in the order of delivery. It stays valid after the message has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub priority: Priority,
    /// The number of the first message in the message's batch.
    pub batch: Seq,
    pub position: u32,
}

impl Place {
    pub fn seq(self) -> Seq {
        self.batch + self.position
    }
}

/// How far one pass through a queue has come. It leaves out the messages that arrive after it began.
#[derive(Clone, Debug)]
pub struct Sweep {
    after: Option<Place>,
    offsets: BTreeMap<Class, Offset>,
    end: Seq,
}

impl Sweep {
    /// The pass has seen every message of the class before this offset.
    fn offset(&self, class: Class) -> Offset {
        let start = self.after.map_or_else(Offset::default, |after| {
            match class.priority.cmp(&after.priority) {
                std::cmp::Ordering::Greater => PAST_THE_END,
                std::cmp::Ordering::Equal => (after.batch, after.position.saturating_add(1)),
                std::cmp::Ordering::Less => Offset::default(),
            }
        });
        self.offsets.get(&class).copied().unwrap_or(start)
    }

    /// The subqueue to read next, and a lower bound on the number of its next message.
    fn next_subqueue(&self, state: &State) -> Option<(usize, Seq)> {
        let fronts = state.subqueues.iter().enumerate().filter_map(|(index, subqueue)| {
            let seq = subqueue.seq_from(self.offset(subqueue.class))?;
            (seq < self.end).then_some((Reverse(subqueue.class.priority), seq, index))
        });
        fronts.min().map(|(_, seq, index)| (index, seq))
    }
}

/// Copies of consecutive messages that were waiting.
#[derive(Clone, Debug)]
pub struct Found {
    class: Class,
    run: Run,
}

impl Found {
    /// How often the messages have, or may have, been delivered.
    pub fn deliveries(&self) -> u32 {
        self.run.attempts.deliveries
    }

    pub fn count(&self) -> u64 {
        self.run.tally().count
    }

    pub fn messages(&self) -> impl Iterator<Item = (Place, Message<'_>)> {
        let (priority, batch) = (self.class.priority, self.run.seq);
        let messages = self.run.batch.iter().flat_map(|all| all.messages(self.run.range.clone()));
        let places =
            self.run.range.clone().map(move |position| Place { priority, batch, position });
        places.zip(messages)
    }
}

/// The queue cannot be read from disk until this ticket is committed. Nothing has changed.
#[derive(Clone, Copy, Debug)]
pub struct NotYet(pub Ticket);

fn overlap(a: &Range<u32>, b: &Range<u32>) -> Range<u32> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Queue {
    /// Starts a pass at the front of the queue, or just after a place.
    pub(in crate::broker) fn sweep(&self, after: Option<Place>) -> Sweep {
        Sweep { after, offsets: BTreeMap::new(), end: self.context.store.journal().take_seqs(0) }
    }

    fn check_readable(&self, state: &State) -> Result<(), NotYet> {
        let tickets = state.subqueues.iter().map(|subqueue| subqueue.tail.readable_after);
        let ticket = tickets.max().unwrap_or_default();
        if self.context.store.journal().is_committed(ticket) { Ok(()) } else { Err(NotYet(ticket)) }
    }

    /// The next page of a pass, in the order of delivery. It may be empty. `None` is the end.
    pub(in crate::broker) fn find_page(
        &self,
        sweep: &mut Sweep,
    ) -> Result<Result<Option<Vec<Found>>, NotYet>, StoreError> {
        let state = &mut *self.lock_to_change();
        if sweep.next_subqueue(state).is_none() {
            return Ok(Ok(None));
        } else if let Err(not_yet) = self.check_readable(state) {
            return Ok(Err(not_yet));
        }
        let (mut page, mut room) = (Vec::new(), PAGE);
        for _ in 0..PAGE_READS {
            let Some((index, bound)) = sweep.next_subqueue(state) else { break };
            let class = state.subqueues[index].class;
            let has_sibling = state
                .subqueues
                .iter()
                .any(|other| other.class != class && other.class.priority == class.priority);
            let (subqueue, from) = (&mut state.subqueues[index], sweep.offset(class));
            if has_sibling && subqueue.index_from(from).is_none() {
                // Which of the two subqueues comes next is known only from the entry's own number.
                let entry = subqueue.tail.entries(self.storage(), from.0, 1)?.pop();
                let next = entry.map_or(PAST_THE_END, |entry| (entry.seq, 0));
                if next.0 > bound {
                    sweep.offsets.insert(class, next);
                    continue;
                }
            }
            let (runs, next) = self.runs_from(subqueue, from)?;
            sweep.offsets.insert(class, next);
            for mut run in runs.into_iter().filter(|run| run.seq < sweep.end) {
                let fitting = run.count_within(room.bytes).max(page.is_empty().into());
                let fitting = fitting.min(room.count as u32);
                let rest = if fitting == 0 { Some(run.clone()) } else { run.split_off(fitting) };
                room = room.saturating_sub(run.tally());
                page.extend((fitting > 0).then_some(Found { class, run }));
                if let Some(rest) = rest {
                    sweep.offsets.insert(class, (rest.seq, rest.range.start));
                    return Ok(Ok(Some(page)));
                }
            }
        }
        Ok(Ok(Some(page)))
    }

    /// Copies of the next run in memory or of the next entry on disk, and the offset after them.
    fn runs_from(
        &self,
        subqueue: &mut Subqueue,
        from: Offset,
    ) -> Result<(Vec<Run>, Offset), StoreError> {
        let (mut runs, next) = match subqueue.index_from(from) {
            Some(index) => {
                let run = subqueue.peek(index, self.storage())?;
                let next = (run.seq, run.range.end);
                (vec![run], next)
            }
            None => subqueue.tail.peek(self.storage(), from)?,
        };
        runs.retain(|run| (run.seq, run.range.end) > from);
        if let Some(first) = runs.first_mut().filter(|run| (run.seq, run.range.start) < from) {
            *first = first.part(from.1..first.range.end);
        }
        Ok((runs, next))
    }

    /// The waiting message that has this number.
    pub(in crate::broker) fn find_by_seq(
        &self,
        seq: Seq,
    ) -> Result<Result<Option<Found>, NotYet>, StoreError> {
        let state = &mut *self.lock_to_change();
        if let Err(not_yet) = self.check_readable(state) {
            return Ok(Err(not_yet));
        }
        for subqueue in &mut state.subqueues {
            let Some(batch) = self.batch_at_or_before(subqueue, seq)? else { continue };
            let Ok(position) = u32::try_from(seq.0 - batch.0) else { continue };
            let (runs, _) = self.runs_from(subqueue, (batch, position))?;
            if let Some(run) = runs.first().filter(|run| run.first_seq() == seq) {
                let run = run.part(position..position + 1);
                return Ok(Ok(Some(Found { class: subqueue.class, run })));
            }
        }
        Ok(Ok(None))
    }

    /// The highest number of a batch in the subqueue that is not above `seq`, found by bisection.
    fn batch_at_or_before(&self, subqueue: &Subqueue, seq: Seq) -> Result<Option<Seq>, StoreError> {
        let first_from = |from: Seq| -> Result<Option<Seq>, StoreError> {
            Ok(match subqueue.index_from((from, 0)) {
                Some(index) => Some(subqueue.peek(index, self.storage())?.seq),
                None if subqueue.tail.first_from(from).is_none() => None,
                None => subqueue.tail.entries(self.storage(), from, 1)?.pop().map(|head| head.seq),
            })
        };
        let (mut found, mut unknown) = (None, 0..seq.0.saturating_add(1));
        while !unknown.is_empty() {
            let middle = unknown.start.midpoint(unknown.end);
            match first_from(Seq(middle))?.filter(|batch| *batch <= seq) {
                Some(batch) => (found, unknown.start) = (Some(batch), batch.0 + 1),
                None => unknown.end = middle,
            }
        }
        Ok(found)
    }

    /// Takes out the messages at the given positions, and leaves in each set of positions only those
    /// that were still waiting and had not been delivered again since they were found.
    ///
    /// The caller must end the result with [`Self::discard`] or [`Self::finish_removal`].
    pub(in crate::broker) fn take_found(
        self: &Arc<Self>,
        picks: &mut [(Found, Ranges)],
    ) -> Result<Result<HeldDeliveries, NotYet>, Closed> {
        let state = &mut *self.lock_to_change();
        if let Some(closed) = &state.closed {
            return Err(closed.clone());
        } else if let Err(not_yet) = self.check_readable(state) {
            return Ok(Err(not_yet));
        }
        let mut leases = Vec::new();
        for (found, positions) in picks.iter_mut().filter(|(_, positions)| !positions.is_empty()) {
            let (class, mut runs) = (found.class, Vec::new());
            let outcome = self.cut_out(state, found, positions, &mut runs);
            *positions = runs.iter().map(|run| run.range.clone()).collect();
            for run in runs {
                state.waiting -= run.tally();
                state.subqueue(class).lease(&run);
                leases.push(Lease::of(class, run));
            }
            if let Err(error) = outcome {
                self.requeue(state, leases);
                return Err(error.into());
            }
        }
        state.held += leases.iter().map(Lease::count).sum::<u64>();
        Ok(Ok(HeldDeliveries::new(self.clone(), leases)))
    }

    /// Moves the wanted messages from their subqueue to `taken`, in order.
    fn cut_out(
        &self,
        state: &mut State,
        Found { class, run: found }: &Found,
        wanted: &Ranges,
        taken: &mut Vec<Run>,
    ) -> Result<(), StoreError> {
        let storage = self.storage();
        let subqueue = state.subqueue(*class);
        if !subqueue.has_ready() && subqueue.tail.holds(found.seq) {
            // Messages that leave by way of the front move the floor, so that later reads do not
            // pass over their deleted records.
            let expiry = subqueue.load_page(storage)?;
            state.note_expiry(expiry);
        }
        let subqueue = state.subqueue(*class);
        let is_unchanged = |run: &Run| run.attempts.deliveries <= found.attempts.deliveries;
        if found.stored && subqueue.tail.holds(found.seq) {
            let (runs, _) = subqueue.tail.peek(storage, (found.seq, 0))?;
            for run in runs.iter().filter(|run| run.seq == found.seq && is_unchanged(run)) {
                let parts = wanted.iter().map(|range| overlap(&range, &run.range));
                for part in parts.filter(|part| !part.is_empty()) {
                    let part = run.exact_part(part);
                    subqueue.tail.take(&part);
                    taken.push(part);
                }
            }
            return Ok(());
        }
        for mut range in wanted.iter() {
            while let Some(index) = subqueue.index_from((found.seq, range.start))
                && !range.is_empty()
                && subqueue.seq_from((found.seq, range.start)) < Some(found.seq + range.end)
            {
                let run = subqueue.peek(index, storage)?;
                let part = overlap(&range, &run.range);
                range.start = part.end;
                if is_unchanged(&run) {
                    subqueue.cut(index, &run, part.clone(), storage);
                    taken.push(run.part(part));
                }
            }
        }
        Ok(())
    }

    /// Drops messages that [`Self::take_found`] has taken, and counts them as purged.
    pub(in crate::broker) fn discard(&self, held: HeldDeliveries) -> Ticket {
        self.count_drops(DropReason::Purged, held.count());
        let mutations = held.settlement();
        let ticket = match mutations.is_empty() {
            true => Ticket::default(),
            false => self.context.store.journal().submit(mutations, Urgency::Immediate),
        };
        self.finish_removal(held, ticket);
        ticket
    }

    /// Ends messages that [`Self::take_found`] has taken, once their settlement is in the journal
    /// under `ticket`.
    ///
    /// A lane sends nothing from the taking until that commit. If it sent a later message and the
    /// router then crashed, the taken ones would be back in the lane, below the destination's
    /// high-water mark, and the destination would drop them as repeats.
    pub(in crate::broker) fn finish_removal(&self, held: HeldDeliveries, ticket: Ticket) {
        if self.is_lane() {
            let state = &mut *self.lock_to_change();
            state.deliverable_after = state.deliverable_after.max(ticket);
        }
        held.finish(ticket);
    }
}
