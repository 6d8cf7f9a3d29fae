//! The messages of a subqueue that are on disk only.
//!
//! They normally leave from the front, a page at a time. A selector that has passed over all that
//! fits in memory also takes them from any depth. The tail then remembers only which ones are out,
//! so its memory follows what consumers hold and not how far they have looked.

use std::collections::BTreeMap;
use std::ops::Range;

use super::attempts::Attempts;
use super::context::{Storage, missing_entry};
use super::next_page::NextPage;
use super::run::{Offset, Run};
use crate::message::{Class, Millis, Ranges, Seq, Tally};
use crate::store::{Backlog, EntryHead, Journal, StoreError, Ticket, Urgency};

pub const PAGE_BYTES: u64 = 512 << 10;
pub const PAGE_ENTRIES: usize = 128;
/// If more messages than this are in doubt, it is not worth reading to find where they end.
const MAX_COUNTED_IN_DOUBT: u64 = 65_536;

/// Messages of one entry that the store still shows, and that are no longer in the tail.
#[derive(Debug, Default)]
struct Taken {
    positions: Ranges,
    /// Once this is committed, the store no longer shows them.
    settled_by: Option<Ticket>,
}

/// The messages at the front that may have been delivered before the router restarted.
#[derive(Debug, Default)]
struct Doubt {
    count: u64,
    /// The entries of those messages are all below this number.
    end: Seq,
    /// Whether `end` has been lowered as far as it will be.
    is_narrowed: bool,
}

/// The totals of the messages on disk, and the little else that must be known without reading them.
#[derive(Debug)]
pub struct Tail {
    class: Class,
    pub tally: Tally,
    /// The numbers of the tail's entries lie in this range.
    seqs: Range<Seq>,
    /// The tail must not be read until this is committed. Before that, the store still shows
    /// messages that have expired and are no longer counted.
    pub readable_after: Ticket,
    doubt: Doubt,
    taken: BTreeMap<Seq, Taken>,
    /// The attempts of the messages that have been delivered, by message number.
    attempts: BTreeMap<Seq, Attempts>,
    /// A message that was delivered has been put back, at whatever depth.
    has_returns: bool,
    pub next_page: Option<Box<NextPage>>,
}

impl Tail {
    pub fn new(class: Class) -> Self {
        Self {
            class,
            tally: Tally::default(),
            seqs: Seq(0)..Seq(0),
            readable_after: Ticket::default(),
            doubt: Doubt::default(),
            taken: BTreeMap::new(),
            attempts: BTreeMap::new(),
            has_returns: false,
            next_page: None,
        }
    }

    pub fn recover(&mut self, backlog: &Backlog) {
        (self.seqs, self.tally) = (backlog.seqs.clone(), backlog.tally);
        self.doubt = Doubt { count: backlog.in_doubt, end: backlog.seqs.end, is_narrowed: false };
    }

    /// Restores a message's attempts, and returns whether the message can be in the tail at all.
    pub fn recover_attempts(&mut self, message: Seq, attempts: Attempts) -> bool {
        self.holds(message) && self.attempts.insert(message, attempts).is_none()
    }

    pub fn attempts(&self, message: Seq) -> Attempts {
        self.attempts.get(&message).copied().unwrap_or(Attempts::NONE)
    }

    /// Returns the message's attempts, if it has had any.
    pub fn forget_attempts(&mut self, message: Seq) -> Option<Attempts> {
        self.attempts.remove(&message)
    }

    pub fn is_empty(&self) -> bool {
        self.tally.count == 0
    }

    /// A lower bound on the number of the first entry, if there is one.
    pub fn start(&self) -> Option<Seq> {
        self.first_from(Seq(0))
    }

    /// A lower bound on the number of the first entry from `seq` on, if there can be one.
    pub fn first_from(&self, seq: Seq) -> Option<Seq> {
        Some(self.seqs.start.max(seq)).filter(|seq| self.holds(*seq))
    }

    pub fn seqs(&self) -> Range<Seq> {
        self.seqs.clone()
    }

    pub fn holds(&self, seq: Seq) -> bool {
        !self.is_empty() && self.seqs.contains(&seq)
    }

    /// How many messages must be counted from the front to include all that may have been
    /// delivered.
    pub fn delivered_before(&self) -> u64 {
        if self.has_returns { self.tally.count } else { self.doubt.count.min(self.tally.count) }
    }

    pub fn push(&mut self, seq: Seq, tally: Tally) {
        if self.is_empty() {
            let (readable_after, seqs) = (self.readable_after, seq..seq);
            *self = Self { readable_after, seqs, ..Self::new(self.class) };
        }
        self.tally += tally;
        self.seqs.end = seq + tally.count as u32;
    }

    /// Up to `limit` entries from `from` on, each without the messages that have been taken.
    pub fn entries(
        &self,
        storage: Storage<'_>,
        from: Seq,
        limit: usize,
    ) -> Result<Vec<EntryHead>, StoreError> {
        let seqs = self.seqs.start.max(from)..self.seqs.end;
        let mut entries = storage.entries(self.class, seqs, limit)?;
        for entry in &mut entries {
            if let Some(taken) = self.taken.get(&entry.seq) {
                entry.unsettled = entry.unsettled.without(&taken.positions);
            }
        }
        Ok(entries)
    }

    /// Reads an entry's messages. Each message that has been delivered before is a run by itself.
    fn runs(&mut self, storage: Storage<'_>, entry: &EntryHead) -> Result<Vec<Run>, StoreError> {
        let mut runs = Vec::new();
        if entry.unsettled.is_empty() {
            return Ok(runs);
        }
        let read = self.next_page.as_mut().and_then(|page| page.take(entry));
        let batch = read.map_or_else(|| storage.load(entry), Ok)?;
        let run = |range| Run::new(entry.seq, true, batch.clone(), range);
        for Range { mut start, end } in entry.unsettled.iter() {
            for (seq, &attempts) in self.attempts.range(entry.seq + start..entry.seq + end) {
                let at = (seq.0 - entry.seq.0) as u32;
                runs.extend((start < at).then(|| run(start..at)));
                runs.push(Run { attempts, ..run(at..at + 1) });
                start = at + 1;
            }
            runs.extend((start < end).then(|| run(start..end)));
        }
        Ok(runs)
    }

    /// Removes its first page, and returns the messages.
    pub fn pop_page(&mut self, storage: Storage<'_>) -> Result<Vec<Run>, StoreError> {
        let limit = if storage.is_short_of_memory() { 1 } else { PAGE_ENTRIES };
        let (entries, mut runs, mut bytes) = (self.entries(storage, Seq(0), limit)?, Vec::new(), 0);
        let mut start = entries.first().ok_or_else(missing_entry)?.seq;
        for entry in &entries {
            let read = self.runs(storage, entry)?;
            bytes += read
                .first()
                .and_then(|run| run.batch.as_ref())
                .map_or(0, |batch| batch.pinned_bytes());
            runs.extend(read);
            start = entry.seq + 1;
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        // The tail changes only from here on, so a read that failed above has lost no message.
        (self.seqs.start, self.next_page) = (start, None);
        self.taken = self.taken.split_off(&start);
        let mut page = Vec::with_capacity(runs.len());
        for mut run in runs {
            self.remove(&run);
            let mut certain = None;
            if self.doubt.count > 0 && run.seq < self.doubt.end {
                certain = run.split_off(self.doubt.count.try_into().unwrap_or(u32::MAX));
                self.doubt.count -= run.tally().count;
                mark_as_in_doubt(&mut run, storage);
            }
            page.extend([run].into_iter().chain(certain));
        }
        Ok(page)
    }

    /// Notes that messages have left the tail.
    pub fn discount(&mut self, tally: Tally) {
        self.tally -= tally;
        self.next_page.take_if(|_| self.tally.count == 0);
    }

    fn remove(&mut self, run: &Run) {
        self.discount(run.tally());
        if run.attempts != Attempts::NONE {
            run.seqs().for_each(|seq| _ = self.attempts.remove(&seq));
        }
    }

    /// Whether the entry may hold a message that was delivered before the router restarted.
    pub fn is_in_doubt(&mut self, storage: Storage<'_>, entry: Seq) -> Result<bool, StoreError> {
        let count = self.doubt.count;
        if !self.doubt.is_narrowed
            && (1..self.tally.count.min(MAX_COUNTED_IN_DOUBT)).contains(&count)
        {
            let mut before = 0;
            let entries = self.entries(storage, Seq(0), count as usize)?;
            let last = entries.iter().find(|entry| {
                before += u64::from(entry.unsettled.count());
                before >= count
            });
            self.doubt.end = last.map_or(self.doubt.end, |last| self.doubt.end.min(last.seq + 1));
        }
        self.doubt.is_narrowed = true;
        Ok(count > 0 && entry < self.doubt.end)
    }

    /// Copies of the messages of its first entry from `from` on, and the offset after that entry.
    pub fn peek(
        &mut self,
        storage: Storage<'_>,
        from: Offset,
    ) -> Result<(Vec<Run>, Offset), StoreError> {
        let Some(entry) = self.entries(storage, from.0, 1)?.pop() else {
            return Ok((Vec::new(), (self.seqs.end, 0)));
        };
        let mut runs = self.runs(storage, &entry)?;
        if self.is_in_doubt(storage, entry.seq)? {
            runs.iter_mut().for_each(|run| mark_as_in_doubt(run, storage));
        }
        Ok((runs, (entry.seq + 1, 0)))
    }

    /// Takes out messages that were peeked at.
    pub fn take(&mut self, run: &Run) {
        self.remove(run);
        let taken = self.taken.entry(run.seq).or_default();
        taken.positions.insert(run.range.clone());
        taken.settled_by = None;
    }

    /// Undoes `take`.
    pub fn put_back(&mut self, run: &Run) {
        self.tally += run.tally();
        let taken = self.taken.get_mut(&run.seq).expect("a run that is out is not forgotten");
        taken.positions = taken.positions.without(&run.range.clone().into());
        if run.attempts != Attempts::NONE {
            self.attempts.extend(run.seqs().map(|seq| (seq, run.attempts)));
            self.has_returns = true;
        }
    }

    pub fn has_taken(&self) -> bool {
        !self.taken.is_empty()
    }

    /// Forgets the taken messages that the store no longer shows. A taken message that is not
    /// leased has been settled, so it is gone once all that is now in the journal is committed.
    pub fn forget_settled(&mut self, journal: &Journal, is_leased: impl Fn(Seq) -> bool) {
        let mut barrier = None;
        self.taken.retain(|seq, taken| {
            is_leased(*seq)
                || !journal.is_committed(*taken.settled_by.get_or_insert_with(|| {
                    *barrier.get_or_insert_with(|| journal.submit([], Urgency::Lazy))
                }))
        });
    }
}

fn mark_as_in_doubt(run: &mut Run, storage: Storage<'_>) {
    run.attempts.deliveries = run.attempts.deliveries.max(1);
    if storage.finishes_deliveries {
        run.expiry = Millis::NEVER;
    }
}
