//! Reading beyond a queue's front: loading the next page from disk, finding the next messages that
//! a cursor takes, and browsing.

use std::cmp::Reverse;
use std::ops::Range;

use super::Queue;
use super::closed::Closed;
use super::cursor::Cursor;
use super::delivery::Delivery;
use super::reader::Lease;
use super::run::{Offset, Run};
use super::state::State;
use super::subqueue::Subqueue;
use super::work_limit::{PAGE_STEPS, WorkLimit};
use crate::broker::access::Verdict;
use crate::message::{Class, Millis, Ranges, Tally};

/// What one look into a subqueue has come to.
enum Look {
    /// These messages have been taken out.
    Found(Run),
    /// There is nothing to take before this offset.
    NothingBefore(Offset),
    /// The disk must be waited for, or the work limit is reached.
    Paused,
}

impl State {
    fn next_subqueue_for(&self, cursor: &Cursor) -> Option<usize> {
        let fronts = self.deliverable().filter_map(|(index, subqueue)| {
            let seq = subqueue.seq_from(cursor.offset(subqueue.class))?;
            Some((Reverse(subqueue.class.priority), seq, index))
        });
        fronts.min().map(|(_, _, index)| index)
    }
}

impl Queue {
    /// Whether a subqueue's tail can be read now, at the cost of `steps`.
    pub(super) fn may_read(
        &self,
        subqueue: &Subqueue,
        steps: usize,
        work: &mut WorkLimit<'_>,
    ) -> Result<bool, Closed> {
        if self.context.store.journal().poll(subqueue.tail.readable_after, work.waker)?.is_pending()
        {
            work.has_paused = true;
            return Ok(false);
        }
        Ok(work.spend(steps))
    }

    /// Reads a subqueue's next page, and returns whether it could now.
    pub(super) fn load(
        &self,
        state: &mut State,
        index: usize,
        work: &mut WorkLimit<'_>,
    ) -> Result<bool, Closed> {
        if !self.may_read(&state.subqueues[index], PAGE_STEPS, work)? {
            return Ok(false);
        }
        if work.reads_ahead && self.read_ahead(state, index) {
            work.has_paused = true;
            return Ok(false);
        }
        let expiry = state.subqueues[index].load_page(self.storage())?;
        state.note_expiry(expiry);
        if work.reads_ahead {
            self.read_ahead(state, index);
        }
        Ok(true)
    }

    /// Looks at the first run or entry of a subqueue from `from` on, and takes out the part of it
    /// that `pick` chooses.
    fn look(
        &self,
        state: &mut State,
        (index, from): (usize, Offset),
        work: &mut WorkLimit<'_>,
        mut pick: impl FnMut(&mut State, &Run) -> Option<Range<u32>>,
    ) -> Result<Look, Closed> {
        let subqueue = &mut state.subqueues[index];
        Ok(match subqueue.index_from(from) {
            Some(at) if subqueue.is_loaded(at) || work.spend(1) => {
                let run = subqueue.peek(at, self.storage())?;
                let picked = pick(state, &run);
                let part = picked.clone().unwrap_or(run.range.end..run.range.end);
                state.subqueues[index].cut(at, &run, part, self.storage());
                let passed = Look::NothingBefore(run.stretch().end);
                picked.map_or(passed, |part| Look::Found(run.part(part)))
            }
            None if subqueue.has_room_to_search(from, self.storage()) => {
                if self.load(state, index, work)? {
                    Look::NothingBefore(from)
                } else {
                    Look::Paused
                }
            }
            None if self.may_read(subqueue, 1, work)? => {
                let (runs, next) = subqueue.tail.peek(self.storage(), from)?;
                let picked = runs.iter().find_map(|run| Some(run.exact_part(pick(state, run)?)));
                picked.iter().for_each(|run| state.subqueues[index].tail.take(run));
                picked.map_or(Look::NothingBefore(next), Look::Found)
            }
            _ => Look::Paused,
        })
    }

    /// Moves a cursor on until `pick` chooses some messages, and takes those out. `pick` gets a run,
    /// and the offset from which it is to look.
    fn next_picked(
        &self,
        state: &mut State,
        cursor: &mut Cursor,
        work: &mut WorkLimit<'_>,
        mut pick: impl FnMut(&mut State, &Cursor, (Class, &Run), Offset) -> Option<Range<u32>>,
    ) -> Result<Option<(Class, Run)>, Closed> {
        while let Some(index) = state.next_subqueue_for(cursor) {
            let class = state.subqueues[index].class;
            let from = cursor.offset(class);
            let pick = |state: &mut State, run: &Run| pick(state, cursor, (class, run), from);
            match self.look(state, (index, from), work, pick)? {
                Look::Found(run) => {
                    cursor.advance(class, run.stretch().start);
                    return Ok(Some((class, run)));
                }
                Look::NothingBefore(next) => cursor.advance(class, next),
                Look::Paused => break,
            }
        }
        Ok(None)
    }

    /// Takes out the next consecutive messages that a consumer with a cursor may have, up to `most`.
    /// Those that it skipped earlier come first, unless a higher priority waits.
    pub(super) fn next_for_consumer(
        &self,
        state: &mut State,
        (reader, cursor): (usize, &mut Cursor),
        most: u64,
        work: &mut WorkLimit<'_>,
    ) -> Result<Option<(Class, Run)>, Closed> {
        let ahead = state.next_subqueue_for(cursor).map(|at| state.subqueues[at].class.priority);
        let is_overtaken = |(_, (class, _)): (_, (Class, _))| Some(class.priority) < ahead;
        if !state.next_resumable(reader).is_some_and(is_overtaken)
            && let Some(found) = self.next_skipped(state, (reader, cursor), most, work)?
        {
            return Ok(Some(found));
        }
        let found = self.next_picked(state, cursor, work, |state, cursor, run, from| {
            self.dispatcher(state, reader).pick(cursor, run, from, most)
        })?;
        match found {
            None => self.next_skipped(state, (reader, cursor), most, work),
            found => Ok(found),
        }
    }

    /// Takes out the next messages of a group that the consumer had to skip, and that can go on.
    fn next_skipped(
        &self,
        state: &mut State,
        (reader, cursor): (usize, &Cursor),
        most: u64,
        work: &mut WorkLimit<'_>,
    ) -> Result<Option<(Class, Run)>, Closed> {
        while let Some((key, (class, stretch))) = state.next_resumable(reader) {
            let from = stretch.start;
            let index = state
                .subqueues
                .iter()
                .position(|subqueue| subqueue.class == class && subqueue.seq_from(from).is_some());
            let pick = |state: &mut State, run: &Run| {
                self.dispatcher(state, reader).pick_skipped(cursor, (class, run), (key, from), most)
            };
            let look = index.map(|index| self.look(state, (index, from), work, pick));
            match look.transpose()?.unwrap_or(Look::NothingBefore(stretch.end)) {
                Look::Found(run) => return Ok(Some((class, run))),
                Look::Paused => break,
                Look::NothingBefore(next) => {
                    let groups = &mut state.dispatch().groups;
                    if !groups.is_delayed(key) {
                        groups.note_searched(key, class, next, None);
                    }
                }
            }
        }
        Ok(None)
    }

    /// Moves a browser on by one run or entry, and returns whether there was one.
    fn look_ahead(
        &self,
        state: &mut State,
        reader: usize,
        cursor: &mut Cursor,
        now: Millis,
    ) -> Result<bool, Closed> {
        let Some(index) = state.next_subqueue_for(cursor) else { return Ok(false) };
        let subqueue = &mut state.subqueues[index];
        let (runs, next) = match subqueue.index_from(cursor.offset(subqueue.class)) {
            Some(at) => subqueue
                .peek(at, self.storage())
                .map(|run| (vec![run.clone()], (run.seq, run.range.end)))?,
            None => subqueue.tail.peek(self.storage(), cursor.offset(subqueue.class))?,
        };
        for run in runs {
            let (check, Some(batch)) = (&state.readers[reader].check, &run.batch) else {
                continue;
            };
            let passes = |at: u32| {
                batch.get(at).expiry > now
                    && check.as_ref().is_none_or(|check| {
                        let verdict = check.check(&self.context.authorizer, batch, at..at + 1);
                        matches!(verdict, Verdict::Allowed(_))
                    })
            };
            let shown: Ranges = cursor
                .selected(&run, cursor.offset(subqueue.class))
                .map(|(at, _)| at)
                .filter(|at| passes(*at))
                .collect();
            cursor.found.extend(
                shown
                    .iter()
                    .map(|range| (subqueue.class, Run { stored: false, ..run.part(range) })),
            );
        }
        cursor.advance(subqueue.class, next);
        Ok(true)
    }

    pub(super) fn browse(
        &self,
        state: &mut State,
        reader: usize,
        cursor: &mut Cursor,
        mut room: Tally,
        now: Millis,
        work: &mut WorkLimit<'_>,
    ) -> Result<Vec<Delivery>, Closed> {
        let mut deliveries = Vec::new();
        while room.count > 0 && room.bytes > 0 {
            let Some((class, mut run)) = cursor.found.pop_front() else {
                if work.spend(1) && self.look_ahead(state, reader, cursor, now)? {
                    continue;
                } else {
                    break;
                }
            };
            run.split_off(room.count as u32)
                .into_iter()
                .for_each(|rest| cursor.found.push_front((class, rest)));
            room = room.saturating_sub(run.tally());
            deliveries.push(state.readers[reader].lease(Lease::of(class, run)));
        }
        Ok(deliveries)
    }
}
