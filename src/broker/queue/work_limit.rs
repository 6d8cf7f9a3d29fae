//! Keeps the time for which one call holds a queue's lock short.

use std::task::Waker;

/// How many pages one `take` reads before it lets go of the lock.
const MAX_PAGES: usize = 8;
/// The cost of reading a page, in steps. Reading one entry is one step.
pub const PAGE_STEPS: usize = 8;

/// Bounds the work of one `take`, which holds the queue's lock.
pub struct WorkLimit<'a> {
    steps_left: usize,
    pub waker: &'a Waker,
    /// The call has stopped early. There may be more messages, and the waker will be woken for
    /// them.
    pub has_paused: bool,
    /// The caller is a consumer, which is woken when a page has been read in the background.
    pub reads_ahead: bool,
}

impl<'a> WorkLimit<'a> {
    pub fn new(waker: &'a Waker) -> Self {
        Self { steps_left: MAX_PAGES * PAGE_STEPS, waker, has_paused: false, reads_ahead: true }
    }

    /// Discarding sends nothing, so it can do more at once.
    pub fn for_discarding(waker: &'a Waker) -> Self {
        Self { steps_left: 8 * MAX_PAGES * PAGE_STEPS, reads_ahead: false, ..Self::new(waker) }
    }

    pub fn pause(&mut self) {
        self.has_paused = true;
        self.waker.wake_by_ref();
    }

    /// Uses up `steps`, and returns whether that many were left. If not, the waker is woken to come
    /// back.
    pub fn spend(&mut self, steps: usize) -> bool {
        match self.steps_left.checked_sub(steps) {
            Some(left) => self.steps_left = left,
            None => self.pause(),
        }
        !self.has_paused
    }
}
