//! The messages of a queue that have failed, and wait before they are delivered again.
//!
//! They stay in their places, so they can be browsed, purged and moved, and can expire. Readers
//! pass over them, and are sent back to each one when it is due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::groups::{GroupKey, Stretch};
use super::run::Offset;
use crate::message::{Class, Millis, Now, Seq, Uptime};

/// While this many messages wait, the queue delivers no others. That bounds the memory they take.
const MAX_DELAYED: usize = 100_000;

/// How long a message is to wait. A failure is noted without a clock, so upkeep turns this into a
/// time.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub duration: Duration,
    /// When the message failed, if that was before the router started.
    pub since: Option<Millis>,
}

/// One message that waits.
#[derive(Debug)]
pub struct Delayed {
    pub class: Class,
    pub offset: Offset,
    /// Its group, once a reader has come to it.
    pub group: Option<GroupKey>,
    due: Option<Uptime>,
}

impl Delayed {
    pub fn stretch(&self) -> Stretch {
        let (entry, position) = self.offset;
        (self.class, self.offset..(entry, position + 1))
    }
}

/// The waiting messages of one queue.
#[derive(Debug, Default)]
pub struct Delays {
    by_seq: BTreeMap<Seq, Delayed>,
    by_due: BTreeSet<(Uptime, Seq)>,
    /// The messages that have no due time yet.
    new: Vec<(Seq, Wait)>,
}

impl Delays {
    pub fn count(&self) -> u64 {
        self.by_seq.len() as u64
    }

    pub fn is_full(&self) -> bool {
        self.by_seq.len() >= MAX_DELAYED
    }

    pub fn insert(&mut self, class: Class, offset: Offset, wait: Wait) {
        let seq = offset.0 + offset.1;
        self.remove(seq);
        self.by_seq.insert(seq, Delayed { class, offset, group: None, due: None });
        self.new.push((seq, wait));
    }

    pub fn contains(&self, message: Seq) -> bool {
        self.by_seq.contains_key(&message)
    }

    /// Returns the message's number if it waits, and remembers its group.
    pub fn meet(&mut self, message: Seq, group: Option<GroupKey>) -> Option<Seq> {
        self.by_seq.get_mut(&message)?.group = group;
        Some(message)
    }

    pub fn remove(&mut self, message: Seq) -> Option<Delayed> {
        let delayed = self.by_seq.remove(&message)?;
        delayed.due.inspect(|due| _ = self.by_due.remove(&(*due, message)));
        Some(delayed)
    }

    /// Gives the new messages their due times, and returns the earliest of all.
    pub fn next_due(&mut self, now: Now) -> Option<Uptime> {
        for (seq, Wait { duration, since }) in std::mem::take(&mut self.new) {
            // The clocks count whole milliseconds, so one more keeps the wait from falling short.
            let start = since.map_or(now.uptime + Duration::from_millis(1), |at| now.uptime_of(at));
            if let Some(delayed) = self.by_seq.get_mut(&seq).filter(|delayed| delayed.due.is_none())
            {
                delayed.due = Some(start + duration);
                self.by_due.insert((start + duration, seq));
            }
        }
        self.by_due.first().map(|(due, _)| *due)
    }

    /// Removes a message that is due, if there is one.
    pub fn pop_due(&mut self, now: Now) -> Option<(Seq, Delayed)> {
        self.next_due(now).filter(|due| *due <= now.uptime)?;
        let (_, seq) = self.by_due.pop_first()?;
        Some((seq, self.by_seq.remove(&seq)?))
    }

    /// Ends every wait, because the queue no longer has back-off.
    pub fn take_all(&mut self) -> BTreeMap<Seq, Delayed> {
        std::mem::take(self).by_seq
    }
}
