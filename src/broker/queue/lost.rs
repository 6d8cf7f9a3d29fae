//! Remembers that a consumer was lost while it held messages, since its client may reconnect and go
//! on as if it still had them.

use super::Queue;
use super::state::State;

/// A quarter of an hour, which is far longer than clients try to reconnect by default.
const REMEMBERED_TICKS: u16 = 900;

impl State {
    pub(super) fn note_lost_consumer(&mut self) {
        self.lost_consumer_ticks = REMEMBERED_TICKS;
    }
}

impl Queue {
    pub fn note_lost_consumer(&self) {
        self.lock_to_change().note_lost_consumer();
    }

    /// A restart counts too, if any of the queue's messages may have been delivered before it.
    pub fn has_lately_lost_a_consumer(&self) -> bool {
        self.state.lock().lost_consumer_ticks > 0
    }
}
