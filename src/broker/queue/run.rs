//! The unit in which a queue holds messages. A run is divided only when its messages are treated
//! differently, so most work is done once for a run and not for each message.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::attempts::Attempts;
use crate::broker::budget::BudgetedBatch;
use crate::message::{Carried, HeaderGroup, Millis, Seq, Tally};

/// How long a message with a lifetime of 0 waits for a consumer that was connected when it came.
const ZERO_LIFETIME_GRACE: Duration = Duration::from_secs(10);

/// An entry's number and a position in it.
pub type Offset = (Seq, u32);

/// Consecutive messages of one batch that are in the same state.
#[derive(Clone, Debug)]
pub struct Run {
    /// The number of the batch's first message, and the key of its entry if it has one.
    pub seq: Seq,
    pub range: Range<u32>,
    pub bytes: u64,
    /// No message of the run expires before this.
    pub expiry: Millis,
    pub attempts: Attempts,
    pub stored: bool,
    /// The messages. A stored run gives them up while the queue has no consumer, and is then not
    /// *loaded*.
    pub batch: Option<Arc<BudgetedBatch>>,
}

impl Run {
    pub fn new(seq: Seq, stored: bool, batch: Arc<BudgetedBatch>, range: Range<u32>) -> Self {
        let (bytes, expiry) = (batch.size_of(range.clone()), batch.earliest_expiry());
        Self { seq, range, bytes, expiry, attempts: Attempts::NONE, stored, batch: Some(batch) }
    }

    pub fn first_seq(&self) -> Seq {
        self.seq + self.range.start
    }

    /// Where it lies in its subqueue.
    pub fn stretch(&self) -> Range<Offset> {
        (self.seq, self.range.start)..(self.seq, self.range.end)
    }

    /// The numbers of its messages.
    pub fn seqs(&self) -> impl Iterator<Item = Seq> + use<> {
        let seq = self.seq;
        self.range.clone().map(move |position| seq + position)
    }

    pub fn tally(&self) -> Tally {
        Tally { count: self.range.len() as u64, bytes: self.bytes }
    }

    /// Since when its first message has been waiting, if it is loaded.
    pub fn time(&self) -> Option<Millis> {
        Some(self.batch.as_ref()?.get(self.range.start).waiting_since())
    }

    /// Counts the deliveries that other routers have made of its messages, and returns their note. A
    /// batch that has such notes has the same counts in all, and consecutive numbers.
    pub fn add_carried_attempts(&mut self) -> Option<Carried> {
        let carried = Carried::of(&self.batch.as_ref()?.get(self.range.start))?;
        let Attempts { deliveries, failed, suspected } = &mut self.attempts;
        *deliveries = carried.deliveries.max(*deliveries);
        if failed.saturating_add(*suspected) < carried.failed.saturating_add(carried.suspected) {
            (*failed, *suspected) = (carried.failed, carried.suspected);
        }
        Some(carried)
    }

    fn loaded(&self) -> &BudgetedBatch {
        self.batch.as_ref().expect("only a loaded run is divided")
    }

    /// How many of its first messages fit into `bytes`. The batch must be loaded.
    pub fn count_within(&self, bytes: u64) -> u32 {
        self.loaded().count_within(self.range.clone(), bytes)
    }

    /// Some of its messages. The batch must be loaded.
    pub fn part(&self, range: Range<u32>) -> Self {
        Self { bytes: self.loaded().size_of(range.clone()), range, ..self.clone() }
    }

    /// As `part`, with the expiry of only those messages.
    pub fn exact_part(&self, range: Range<u32>) -> Self {
        let expiries = self
            .loaded()
            .header_groups(range.clone())
            .map(|header_group| header_group.first.expiry);
        Self { expiry: expiries.min().unwrap_or(Millis::NEVER), ..self.part(range) }
    }

    /// Keeps the first `count` messages and returns the others, if there are any.
    pub fn split_off(&mut self, count: u32) -> Option<Self> {
        let at = self.range.start.saturating_add(count);
        let rest = (at < self.range.end).then(|| self.part(at..self.range.end))?;
        self.range.end = at;
        self.bytes -= rest.bytes;
        Some(rest)
    }

    /// Divides the run so that messages with a lifetime of 0 live long enough to be delivered.
    /// Their publisher means them for the consumers that are connected now, and for no later one.
    pub fn with_grace_for_zero_lifetimes(&self) -> Vec<Self> {
        let part = |header_group: HeaderGroup<'_>| {
            let (time, expiry) = (header_group.first.time, header_group.first.expiry);
            let expiry = if expiry == time { time + ZERO_LIFETIME_GRACE } else { expiry };
            Self { expiry, ..self.part(header_group.positions) }
        };
        self.loaded().header_groups(self.range.clone()).map(part).collect()
    }
}
