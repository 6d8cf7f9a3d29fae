//! The waker that a connection gives to each of its consumers' queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;

/// Wakes the connection, and notes that this consumer may have messages, so that the connection
/// need not poll every consumer.
pub struct ConsumerWaker {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl ConsumerWaker {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { is_woken: true.into(), task: AtomicWaker::new() })
    }

    /// Makes the next [`Self::take_wake_up`] return `true`, without waking the connection.
    #[inline]
    pub fn note_wake_up(&self) {
        self.is_woken.store(true, Ordering::Relaxed);
    }

    /// Whether the consumer has been woken since the last call. `task` is woken when it next is.
    #[inline]
    pub fn take_wake_up(&self, task: &Waker) -> bool {
        self.task.register(task);
        self.is_woken.swap(false, Ordering::AcqRel)
    }
}

impl Wake for ConsumerWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.task.wake();
    }
}
