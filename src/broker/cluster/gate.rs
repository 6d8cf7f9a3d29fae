//! Holds the incoming lanes back while members that were apart merge their sessions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

use crate::broker::lock::{Mutex, rank};

#[derive(Default)]
pub struct LaneGate {
    is_closed: AtomicBool,
    waiting: Mutex<Vec<Waker>, { rank::LEAF }>,
}

impl LaneGate {
    #[inline]
    pub fn poll_open(&self, waker: &Waker) -> Poll<()> {
        if self.is_closed.load(Ordering::Acquire) {
            let mut waiting = self.waiting.lock();
            if self.is_closed.load(Ordering::Acquire) {
                waiting.push(waker.clone());
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    pub fn set_closed(&self, is_closed: bool) {
        self.is_closed.store(is_closed, Ordering::Release);
        let waiting = std::mem::take(&mut *self.waiting.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}
