//! Adds scheduled messages, counts them, and says when upkeep has to look for due ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::cursor::Cursor;
use super::record::ScheduledBatch;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::Queues;
use crate::message::{Millis, Tally};
use crate::names::ClientId;
use crate::store::{Journal, Mutation, ScheduledId, ScheduledTotal, Store, StoreError, Ticket};

/// Upkeep looks this far ahead for the next due time. It runs by itself more often than that.
const LOOKAHEAD: Duration = Duration::from_secs(1);

type LockedCursor<'a> = MutexGuard<'a, Cursor, { rank::SCHEDULE_CURSOR }>;

/// What publishers share.
#[derive(Default)]
struct Additions {
    added: Tally,
    /// The commits that may be unfinished, in order, each with the lowest id that it adds.
    uncommitted: VecDeque<(Ticket, ScheduledId)>,
    /// The lowest id that has been committed since the cursor was last told.
    lowest_committed: Option<ScheduledId>,
    /// A message that is due before this needs upkeep sooner than it would come by itself.
    horizon: Millis,
}

impl Additions {
    fn note_commits(&mut self, journal: &Journal) {
        while let Some((_, id)) =
            self.uncommitted.pop_front_if(|(ticket, _)| journal.is_committed(*ticket))
        {
            self.lowest_committed = Some(self.lowest_committed.map_or(id, |lowest| lowest.min(id)));
        }
    }
}

/// All the scheduled messages of a router.
pub struct ScheduledMessages {
    queues: Arc<Queues>,
    cursor: Mutex<Cursor, { rank::SCHEDULE_CURSOR }>,
    additions: Mutex<Additions, { rank::SCHEDULE_ADDITIONS }>,
}

/// Messages whose records are about to be submitted. It keeps other publishers out until then, so
/// that ids and totals enter the journal in the order in which they were worked out.
#[must_use]
pub struct Addition<'a> {
    scheduled: &'a ScheduledMessages,
    additions: MutexGuard<'a, Additions, { rank::SCHEDULE_ADDITIONS }>,
    lowest: ScheduledId,
}

impl Addition<'_> {
    pub fn submitted(mut self, ticket: Ticket) {
        self.additions.note_commits(self.scheduled.store().journal());
        self.additions.uncommitted.push_back((ticket, self.lowest));
        if self.lowest.due < self.additions.horizon {
            self.scheduled.queues.context().alarm.ring();
        }
    }
}

impl ScheduledMessages {
    pub(in crate::broker) fn new(queues: Arc<Queues>) -> Self {
        Self { queues, cursor: Mutex::default(), additions: Mutex::default() }
    }

    /// Reads the totals, and no message.
    pub(in crate::broker) fn recover(&self) -> Result<(), StoreError> {
        self.cursor.lock().removed = self.store().scheduled_total(ScheduledTotal::Removed)?;
        self.additions.lock().added = self.store().scheduled_total(ScheduledTotal::Added)?;
        Ok(())
    }

    pub(super) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(super) fn store(&self) -> &Store {
        &self.queues.context().store
    }

    /// How many messages wait, and their size.
    pub fn waiting(&self) -> Tally {
        let cursor = self.cursor.lock();
        let mut waiting = self.additions.lock().added;
        waiting -= cursor.removed;
        waiting
    }

    /// Adds the records of a publication's scheduled messages to its commit, if it has any.
    #[inline]
    pub(in crate::broker) fn add(
        &self,
        batches: &[ScheduledBatch],
        client: &ClientId,
        mutations: &mut Vec<Mutation>,
    ) -> Option<Addition<'_>> {
        let due = *batches.iter().flat_map(|scheduled| &scheduled.dues).min()?;
        let (mut additions, journal) = (self.additions.lock(), self.store().journal());
        let lowest = ScheduledId { due, seq: journal.take_seqs(0) };
        for scheduled in batches {
            scheduled.write(journal.take_seqs(scheduled.batch.len()), client, mutations);
            additions.added += scheduled.batch.tally();
        }
        mutations.push(ScheduledTotal::Added.put(additions.added));
        Some(Addition { scheduled: self, additions, lowest })
    }

    /// Locks the cursor, with its floor lowered to any record that has been committed behind it.
    pub(in crate::broker) fn cursor(&self) -> LockedCursor<'_> {
        let (mut cursor, mut additions) = (self.cursor.lock(), self.additions.lock());
        additions.note_commits(self.store().journal());
        if let Some(lowest) = additions.lowest_committed.take() {
            cursor.floor = cursor.floor.min(lowest);
        }
        if additions.added.count == cursor.removed.count {
            cursor.reset();
        }
        cursor
    }

    /// For the end of a step that has left no due message above the floor. It moves the floor up to
    /// the next record, and asks for a step when that or a record in the journal falls due.
    pub(in crate::broker) fn set_alarm(
        &self,
        cursor: &mut Cursor,
        now: Millis,
    ) -> Result<(), StoreError> {
        let horizon = ScheduledId::first_at(now + LOOKAHEAD);
        if cursor.floor < horizon {
            let one = Tally { count: 1, bytes: 1 };
            let next = self.store().scheduled_records(cursor.floor..horizon, one)?;
            cursor.floor = next.first().map_or(horizon, |(id, _)| *id);
        }
        let mut additions = self.additions.lock();
        additions.horizon = horizon.due;
        let unseen = additions.uncommitted.iter().map(|(_, id)| *id);
        let next = unseen.chain(additions.lowest_committed).fold(cursor.floor, Ord::min);
        if next < horizon {
            let pause_ms = (next.due.0 + 1).saturating_sub(now.0);
            self.queues.context().alarm.within(Duration::from_millis(pause_ms));
        }
        Ok(())
    }
}
