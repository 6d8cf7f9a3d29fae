//! Which queues are active, and the sums over all the others. So a router with a million idle queues
//! visits none of them to run its timers or to report its state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::store::QueueId;

/// How close a queue is to its `max-messages`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fullness {
    HasRoom,
    /// It is within a tenth of its limit.
    NearlyFull,
    Full,
}

impl Fullness {
    pub fn of(depth: u64, max_messages: Option<u64>) -> Self {
        match max_messages.filter(|_| depth > 0) {
            Some(max) if depth >= max => Self::Full,
            Some(max) if depth >= max - max / 10 => Self::NearlyFull,
            _ => Self::HasRoom,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// It may have changed since its last tick.
    #[default]
    Changed,
    Unchanged,
    /// The census has its figures.
    Idle(Fullness),
}

/// What the census knows of an idle queue. None of it changes while the queue is idle.
pub struct IdleEntry<'a> {
    pub id: QueueId,
    pub depth: u64,
    pub enqueued: u64,
    pub fullness: Fullness,
    pub dead_letter_queue: Option<&'a str>,
}

/// The sums over the idle queues. All of those are stored, and none is a lane or is paused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdleTotals {
    pub queues: usize,
    pub depth: u64,
    pub enqueued: u64,
    pub full: usize,
    /// How many of them name each queue as their `dead-letter-queue`.
    pub dead_letter_queues: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Census {
    pub active: BTreeSet<QueueId>,
    pub idle: IdleTotals,
    /// The idle queues that have messages, the deepest first. There is a set for each [`Fullness`].
    by_depth: [BTreeSet<(Reverse<u64>, QueueId)>; 3],
}

impl Census {
    pub fn retire(
        &mut self,
        IdleEntry { id, depth, enqueued, fullness, dead_letter_queue }: IdleEntry<'_>,
    ) {
        self.active.remove(&id);
        self.idle.queues += 1;
        self.idle.depth += depth;
        self.idle.enqueued += enqueued;
        self.idle.full += usize::from(fullness == Fullness::Full);
        if depth > 0 {
            self.by_depth[fullness as usize].insert((Reverse(depth), id));
        }
        if let Some(name) = dead_letter_queue {
            *self.idle.dead_letter_queues.entry(name.into()).or_default() += 1;
        }
    }

    /// Undoes [`Self::retire`].
    #[cold]
    pub fn wake(
        &mut self,
        IdleEntry { id, depth, enqueued, fullness, dead_letter_queue }: IdleEntry<'_>,
    ) {
        self.active.insert(id);
        self.idle.queues -= 1;
        self.idle.depth -= depth;
        self.idle.enqueued -= enqueued;
        self.idle.full -= usize::from(fullness == Fullness::Full);
        let was_listed = self.by_depth[fullness as usize].remove(&(Reverse(depth), id));
        debug_assert_eq!(was_listed, depth > 0, "an idle queue has changed");
        if let Some(name) = dead_letter_queue
            && let Some(count) = self.idle.dead_letter_queues.get_mut(name)
        {
            *count -= 1;
            if *count == 0 {
                self.idle.dead_letter_queues.remove(name);
            }
        }
    }

    /// Up to `count` of the deepest idle queues of each fullness.
    pub fn deepest(&self, count: usize) -> impl Iterator<Item = QueueId> {
        self.by_depth.iter().flat_map(move |queues| queues.iter().take(count)).map(|(_, id)| *id)
    }
}
