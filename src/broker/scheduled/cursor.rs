//! How far the scheduled messages have been released.
//!
//! Reads start at the *floor*, past the records that have been deleted, which RocksDB would have to
//! step over. When flow control holds a root topic back, the floor passes over that root's messages
//! so that other roots do not wait. A [`Hold`] then remembers where those messages begin.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::clock::SteadyClock;
use crate::broker::queue::Queues;
use crate::message::Tally;
use crate::store::{Mutation, ScheduledId, ScheduledTotal, Ticket};

/// With this many roots held back, the messages of further roots go past flow control.
const MAX_HOLDS: usize = 4096;
/// Connected publishers react sooner than upkeep when a queue catches up, and can take all the room
/// each time. After losing this often in a row, one publication goes past flow control.
const MAX_LOST_TURNS: u8 = 2;

/// Tells upkeep that the queue which held a root back has caught up.
struct Signal {
    is_raised: AtomicBool,
    queues: Weak<Queues>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_raised.store(true, Ordering::Release);
        self.queues.upgrade().inspect(|queues| queues.context().alarm.ring());
    }
}

/// A root topic that has due messages below the floor.
struct Hold {
    /// The root has no message below this id.
    from: ScheduledId,
    signal: Arc<Signal>,
    /// Its messages are being released again, until they catch up with the floor.
    is_open: bool,
    lost_turns: u8,
}

/// The two ways in which due messages are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// From the floor on, for the roots that have no hold.
    Main,
    /// Below the floor, for the roots whose holds are open.
    CatchUp,
}

/// The state of all that removes scheduled messages: releasing and cancelling.
#[derive(Default)]
pub struct Cursor {
    /// Only roots with a hold have committed records below this id.
    pub floor: ScheduledId,
    pub clock: SteadyClock,
    /// Covers the last removal. Until that is committed, the store still shows the removed messages.
    pub last_removal: Ticket,
    pub(super) removed: Tally,
    holds: BTreeMap<Box<str>, Hold>,
    /// The signal that a root with no hold waits with, and that its hold then keeps.
    spare_signal: Option<Arc<Signal>>,
}

impl Cursor {
    /// No record lies below this id.
    pub(super) fn start(&self) -> ScheduledId {
        self.holds.values().map(|hold| hold.from).fold(self.floor, Ord::min)
    }

    /// For when no message waits.
    pub(super) fn reset(&mut self) {
        self.floor = ScheduledId::END;
        self.holds.clear();
    }

    /// Counts messages as removed. The change must be committed together with their removal.
    pub fn count_removal(&mut self, tally: Tally) -> Mutation {
        self.removed += tally;
        ScheduledTotal::Removed.put(self.removed)
    }

    /// Opens the holds whose queues have caught up, and returns where the first open hold begins.
    pub fn open_holds(&mut self) -> Option<ScheduledId> {
        for hold in self.holds.values_mut() {
            hold.is_open |= hold.signal.is_raised.swap(false, Ordering::Acquire);
        }
        self.holds.values().filter(|hold| hold.is_open).map(|hold| hold.from).min()
    }

    /// Whether a pass is to release a record that it has come to.
    pub fn admits(&mut self, pass: Pass, root: &str, id: ScheduledId) -> bool {
        let Some(hold) = self.holds.get_mut(root) else { return pass == Pass::Main };
        hold.from = hold.from.min(id);
        pass == Pass::CatchUp && hold.is_open
    }

    /// The waker for a publication of this root. `None` if it is not to wait for flow control.
    pub fn waker(&mut self, root: &str, queues: &Arc<Queues>) -> Option<Waker> {
        let signal = match self.holds.get(root) {
            Some(hold) => (hold.lost_turns <= MAX_LOST_TURNS).then_some(&hold.signal)?,
            None if self.holds.len() >= MAX_HOLDS => return None,
            None => self.spare_signal.get_or_insert_with(|| {
                Arc::new(Signal { is_raised: false.into(), queues: Arc::downgrade(queues) })
            }),
        };
        Some(signal.clone().into())
    }

    pub fn note_released(&mut self, root: &str, ticket: Ticket) {
        self.last_removal = ticket;
        if let Some(hold) = self.holds.get_mut(root) {
            hold.lost_turns = 0;
        }
    }

    /// Notes that flow control has held back the root's record `from`, under [`Self::waker`].
    pub fn hold(&mut self, root: &str, from: ScheduledId) {
        if let Some(hold) = self.holds.get_mut(root) {
            (hold.from, hold.is_open, hold.lost_turns) = (from, false, hold.lost_turns + 1);
        } else if let Some(signal) = self.spare_signal.take() {
            self.holds.insert(root.into(), Hold { from, signal, is_open: false, lost_turns: 1 });
        }
    }

    /// Notes that the open holds have no record below `end`, and ends those that reach the floor.
    pub fn catch_up_to(&mut self, end: ScheduledId) {
        self.holds.retain(|_, hold| {
            if hold.is_open {
                hold.from = hold.from.max(end);
            }
            !hold.is_open || hold.from < self.floor
        });
    }
}
