//! Tells whoever drives upkeep when the next step is wanted. The broker has no timer of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::lock::{Mutex, rank};

#[derive(Default)]
struct Bell {
    has_rung: bool,
    waker: Option<Waker>,
}

/// Collects the parts' wishes for an early step of upkeep.
pub struct Alarm {
    bell: Mutex<Bell, { rank::LEAF }>,
    /// The shortest pause that a part has asked for since the driver last looked.
    pause_ms: AtomicU64,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { bell: Mutex::default(), pause_ms: u64::MAX.into() }
    }
}

impl Alarm {
    /// Asks for a step at once. It can be called from anywhere.
    pub fn ring(&self) {
        let mut bell = self.bell.lock();
        bell.has_rung = true;
        let waker = bell.waker.take();
        drop(bell);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Asks for the next step to come within `pause`. It is for use during a step.
    pub fn within(&self, pause: Duration) {
        self.pause_ms
            .fetch_min(pause.as_millis().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    /// For the driver, after a step: how long it may wait, unless the alarm rings.
    pub fn take_pause(&self) -> Duration {
        Duration::from_millis(self.pause_ms.swap(u64::MAX, Ordering::Relaxed))
    }

    /// For the driver: ready if the alarm has rung since this was last ready.
    pub fn poll_rung(&self, waker: &Waker) -> Poll<()> {
        let mut bell = self.bell.lock();
        if std::mem::take(&mut bell.has_rung) {
            return Poll::Ready(());
        }
        bell.waker = Some(waker.clone());
        Poll::Pending
    }
}
