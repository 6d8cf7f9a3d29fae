//! The messages of one class in a queue, in order: a front in memory, and a tail on disk only.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::context::Storage;
use super::run::{Offset, Run};
use super::tail::Tail;
use crate::message::{Class, Millis, Seq, Tally};
use crate::store::{Backlog, Journal, StoreError};

/// Past either of these, a stored queue leaves new messages on disk. The bytes are more than those at which
/// flow control starts by default. Otherwise all messages of a paced publisher would go by way of the disk.
const MAX_CACHED_BYTES: u64 = 40 << 20;
const MAX_CACHED_RUNS: usize = 16_384;

/// A queue's messages of one priority and persistence.
#[derive(Debug)]
pub struct Subqueue {
    pub class: Class,
    ready: VecDeque<Run>,
    ready_bytes: u64,
    /// The messages after those in `ready`. They are on disk only.
    pub tail: Tail,
    /// Above the number of every message that the subqueue has had.
    end: Seq,
    /// How many non-persistent batches are in the journal. Later ones must not overtake them.
    pub spooling: u32,
    /// For each entry, how many of its messages consumers hold.
    leased: BTreeMap<Seq, u32>,
}

impl Subqueue {
    pub fn new(class: Class) -> Self {
        Self {
            class,
            ready: VecDeque::new(),
            ready_bytes: 0,
            tail: Tail::new(class),
            end: Seq(0),
            spooling: 0,
            leased: BTreeMap::new(),
        }
    }

    pub fn recover(&mut self, backlog: &Backlog) {
        self.end = backlog.seqs.end;
        self.tail.recover(backlog);
    }

    pub fn has_room_in_memory(&self) -> bool {
        self.tail.is_empty()
            && self.ready_bytes < MAX_CACHED_BYTES
            && self.ready.len() < MAX_CACHED_RUNS
    }

    /// Whether there is a tail, and all of it would fit in memory.
    pub fn has_room_for_tail(&self) -> bool {
        !self.tail.is_empty()
            && self.ready_bytes + self.tail.tally.bytes < MAX_CACHED_BYTES
            && self.ready.len() < MAX_CACHED_RUNS
    }

    /// Whether a selector that has passed over all of the front is to load the tail's next page.
    /// If not, it searches the tail where it lies.
    pub fn has_room_to_search(&self, from: Offset, storage: Storage<'_>) -> bool {
        self.ready.len() < MAX_CACHED_RUNS
            && self.tail.start() >= Some(from.0)
            && (self.ready.is_empty() || !storage.is_short_of_memory())
    }

    /// A lower bound on the next message's number, if there is a next message.
    pub fn front_seq(&self) -> Option<Seq> {
        self.ready.front().map(Run::first_seq).or(self.tail.start())
    }

    /// The subqueue has no entry below this number, leased ones included. The store starts its
    /// reads there, past the records that it has deleted.
    pub fn floor(&self) -> Seq {
        let first_leased = self.leased.keys().next().copied();
        let fronts = [first_leased, self.ready.front().map(|run| run.seq), self.tail.start()];
        fronts.into_iter().flatten().min().unwrap_or(self.end)
    }

    /// How many messages must be counted from the front to include all that may have been
    /// delivered.
    pub fn delivered_before(&self) -> u64 {
        let last_leased = self.leased.last_key_value().map(|(seq, _)| *seq);
        let in_tail = match last_leased {
            Some(last) if self.tail.holds(last) => self.tail.tally.count,
            _ => self.tail.delivered_before(),
        };
        let covered = self.ready.iter().rev().skip_while(|run| {
            in_tail == 0 && run.attempts.deliveries == 0 && Some(run.seq) > last_leased
        });
        in_tail
            + covered
                .map(|run| run.tally().count)
                .chain(self.leased.values().map(|count| u64::from(*count)))
                .sum::<u64>()
    }

    pub fn leave_on_disk(&mut self, seq: Seq, tally: Tally) {
        self.tail.push(seq, tally);
        self.end = seq + tally.count as u32;
    }

    pub fn push_back(&mut self, run: Run) {
        self.end = self.end.max(run.seq + run.range.end);
        self.ready_bytes += run.bytes;
        self.ready.push_back(run);
    }

    /// Puts a run that was taken out back into its place.
    pub fn put_back(&mut self, run: Run) {
        if run.stored && self.tail.holds(run.seq) {
            return self.tail.put_back(&run);
        }
        self.ready_bytes += run.bytes;
        match self.ready.front() {
            Some(front) if front.first_seq() < run.first_seq() => {
                let index = self.ready.partition_point(|other| other.first_seq() < run.first_seq());
                self.ready.insert(index, run);
            }
            _ => self.ready.push_front(run),
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes out the first run in memory, and loads its batch.
    pub fn pop_front(&mut self, storage: Storage<'_>) -> Result<Option<Run>, StoreError> {
        if let Some(seq) = self.ready.front().filter(|run| run.batch.is_none()).map(|run| run.seq) {
            let batch = storage.read_batch(self.class, seq)?;
            let same_entry = self.ready.iter_mut().take_while(|run| run.seq == seq);
            same_entry.for_each(|run| run.batch = Some(batch.clone()));
        }
        Ok(self.ready.pop_front().inspect(|run| self.ready_bytes -= run.bytes))
    }

    pub fn take_ready(&mut self) -> VecDeque<Run> {
        self.ready_bytes = 0;
        std::mem::take(&mut self.ready)
    }

    /// Moves the start of the tail into memory and returns its earliest expiry.
    pub fn load_page(&mut self, storage: Storage<'_>) -> Result<Millis, StoreError> {
        let page = self.tail.pop_page(storage)?;
        let earliest = page.iter().map(|run| run.expiry).min().unwrap_or(Millis::NEVER);
        page.into_iter().for_each(|run| self.push_back(run));
        Ok(earliest)
    }

    /// The index of the first run in memory that has a message at or after `from`.
    pub fn index_from(&self, from: Offset) -> Option<usize> {
        Some(self.ready.partition_point(|run| (run.seq, run.range.end) <= from))
            .filter(|index| *index < self.ready.len())
    }

    /// A lower bound on the number of the first message at or after `from`.
    pub fn seq_from(&self, from: Offset) -> Option<Seq> {
        let in_memory = self.index_from(from).map(|index| self.ready[index].first_seq());
        in_memory.or(self.tail.first_from(from.0))
    }

    pub fn is_loaded(&self, index: usize) -> bool {
        self.ready[index].batch.is_some()
    }

    /// A copy of a run in memory, with its batch.
    pub fn peek(&self, index: usize, storage: Storage<'_>) -> Result<Run, StoreError> {
        let run = self.ready[index].clone();
        let batch = run.batch.map_or_else(|| storage.read_batch(self.class, run.seq), Ok)?;
        Ok(Run { batch: Some(batch), ..run })
    }

    /// Takes `part` out of the run that was peeked at. The messages before it have been passed
    /// over, so they give up their batch if memory is short.
    pub fn cut(&mut self, index: usize, run: &Run, part: Range<u32>, storage: Storage<'_>) {
        let (mut before, after) =
            (run.part(run.range.start..part.start), run.part(part.end..run.range.end));
        before.batch.take_if(|_| {
            run.stored && (self.ready_bytes > MAX_CACHED_BYTES || storage.is_short_of_memory())
        });
        self.ready_bytes -= run.bytes - before.bytes - after.bytes;
        match [before, after].map(|part| (!part.range.is_empty()).then_some(part)) {
            [Some(before), Some(after)] => {
                self.ready[index] = after;
                self.ready.insert(index, before);
            }
            [Some(rest), None] | [None, Some(rest)] => self.ready[index] = rest,
            [None, None] => _ = self.ready.remove(index),
        }
    }

    /// Frees the batches that are also in the store.
    pub fn unload(&mut self) {
        self.ready.iter_mut().filter(|run| run.stored).for_each(|run| run.batch = None);
        self.ready.shrink_to_fit();
        self.tail.next_page = None;
    }

    pub fn forget_settled(&mut self, journal: &Journal) {
        self.tail.forget_settled(journal, |seq| self.leased.contains_key(&seq));
    }

    /// Notes that a run is out with a consumer, so that the floor stays at or below its entry.
    pub fn lease(&mut self, run: &Run) {
        if run.stored {
            *self.leased.entry(run.seq).or_default() += run.range.len() as u32;
        }
    }

    pub fn end_lease(&mut self, run: &Run) {
        if let Some(count) = self.leased.get_mut(&run.seq) {
            *count -= run.range.len() as u32;
            if *count == 0 {
                self.leased.remove(&run.seq);
            }
        }
    }
}
