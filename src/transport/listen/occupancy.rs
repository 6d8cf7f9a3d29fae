//! How full a listener is, and how many connections it has refused for lack of room.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::descriptors::Room;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The counters of one listener.
#[derive(Default)]
pub struct Occupancy {
    /// Each connection holds a clone, so the reference count is the number of connections plus one.
    slots: Arc<()>,
    refused_at_max_connections: AtomicU64,
    refused_for_descriptors: AtomicU64,
    last_warning: Mutex<Option<Instant>>,
}

impl Occupancy {
    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.slots) - 1
    }

    pub fn refused_at_max_connections(&self) -> u64 {
        self.refused_at_max_connections.load(Ordering::Relaxed)
    }

    pub fn refused_for_descriptors(&self) -> u64 {
        self.refused_for_descriptors.load(Ordering::Relaxed)
    }

    /// Returns a slot for one more connection. If there is no room, it counts a refusal and returns
    /// `None`.
    pub(super) fn admit(
        &self,
        listener: &str,
        room: Room,
        max_connections: Option<usize>,
    ) -> Option<Arc<()>> {
        let (count, cause) = if room != Room::Enough {
            let cause = "the process is near its limit on file descriptors; raise `ulimit -n` or LimitNOFILE";
            (&self.refused_for_descriptors, cause)
        } else if max_connections
            .is_some_and(|max_connections| self.connections() >= max_connections)
        {
            (&self.refused_at_max_connections, "the listener has reached max-connections")
        } else {
            return Some(self.slots.clone());
        };
        let refused = count.fetch_add(1, Ordering::Relaxed) + 1;
        let mut last_warning = self.last_warning.lock();
        if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            tracing::warn!(?listener, refused, "refusing connections: {cause}");
        }
        None
    }
}
