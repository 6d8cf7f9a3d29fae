//! A congestion window that is driven by delay. It keeps enough bytes in flight to fill a line, and
//! only a little more.
//!
//! TCP alone fills whatever buffers lie on the way, and on a slow line those hold minutes of data
//! that nothing can overtake. So a sender measures how long its bytes take to arrive. Any time
//! beyond the delay of the empty line was spent in a queue, and the window is scaled to keep that
//! time near a target.

use std::collections::VecDeque;
use std::time::Duration;

use crate::message::Uptime;

/// A queue that never empties hides changes in the line's own delay, and the drift between the two
/// clocks. After this long the sender lets the queue drain and measures afresh.
const DRAIN_AFTER: Duration = Duration::from_secs(30);
/// The same for a window at its minimum. Such a window has little to drain, and may have shrunk
/// only because the line's own delay has grown.
const DRAIN_SMALLEST_AFTER: Duration = Duration::from_secs(5);

/// The bounds of a window, and the queueing delay that it aims for.
pub struct Limits {
    pub min_bytes: u64,
    pub initial_bytes: u64,
    pub max_bytes: u64,
    pub target_queue_ms: u64,
}

/// A chunk or a frame that has been sent and is not yet acknowledged.
struct Sent {
    /// The count of all bytes sent, up to and including these.
    end_offset: u64,
    /// The bytes that were in flight just after these were sent.
    in_flight: u64,
    at: Uptime,
    found_line_empty: bool,
}

/// The window of one link, or of one lane.
pub struct Window {
    limits: &'static Limits,
    /// How many bytes may be in flight.
    bytes: u64,
    sent: u64,
    acknowledged: u64,
    unacknowledged: VecDeque<Sent>,
    /// The delay with no queue, which includes the offset between the two ends' clocks.
    base_delay_ms: i64,
    /// Since when the line has had a queue without a break.
    queued_since: Option<Uptime>,
    /// Nothing more is sent until all that is in flight has been acknowledged.
    is_draining: bool,
}

/// A time in the form that a receipt carries.
pub fn clock_ms(at: Uptime) -> u64 {
    at.since(Uptime::default()).as_millis() as u64
}

impl Window {
    pub fn new(limits: &'static Limits) -> Self {
        Self {
            limits,
            bytes: limits.initial_bytes,
            sent: 0,
            acknowledged: 0,
            unacknowledged: VecDeque::new(),
            base_delay_ms: i64::MAX,
            queued_since: None,
            is_draining: false,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn in_flight(&self) -> u64 {
        self.sent - self.acknowledged
    }

    pub fn has_room(&self) -> bool {
        self.in_flight() < if self.is_draining { 1 } else { self.bytes }
    }

    /// Records that `bytes` are sent. It returns their end offset, which [`Self::acknowledge`]
    /// takes once they have arrived.
    pub fn send(&mut self, bytes: u64, now: Uptime) -> u64 {
        let found_line_empty = self.in_flight() == 0;
        self.sent += bytes;
        let (end_offset, in_flight) = (self.sent, self.in_flight());
        self.unacknowledged.push_back(Sent { end_offset, in_flight, at: now, found_line_empty });
        let is_smallest = self.bytes == self.limits.min_bytes;
        let limit = if is_smallest { DRAIN_SMALLEST_AFTER } else { DRAIN_AFTER };
        self.queued_since.take_if(|_| found_line_empty);
        self.is_draining = self.queued_since.is_some_and(|since| now.since(since) >= limit);
        end_offset
    }

    /// Forgets the bytes in flight, since they will never be acknowledged.
    pub fn abandon(&mut self) {
        self.acknowledged = self.sent;
        self.unacknowledged.clear();
    }

    /// Records that all bytes up to `end_offset` had arrived at `arrived_ms`, and resizes the
    /// window.
    ///
    /// `arrived_ms` may come from any steady clock, as long as it is always the same one. With the
    /// receiver's clock, a queue in the opposite direction is not mistaken for one in this.
    pub fn acknowledge(&mut self, end_offset: u64, arrived_ms: u64, now: Uptime) {
        let (mut last, mut is_new_base) = (None, false);
        while let Some(sent) =
            self.unacknowledged.pop_front_if(|sent| sent.end_offset <= end_offset)
        {
            is_new_base |= sent.found_line_empty;
            last = Some(sent);
        }
        let Some(sent) = last else { return };
        self.acknowledged = sent.end_offset;
        let delay_ms = arrived_ms.wrapping_sub(clock_ms(sent.at)) as i64;
        self.base_delay_ms = if is_new_base { delay_ms } else { self.base_delay_ms.min(delay_ms) };
        let round_trip_ms = (now.since(sent.at).as_millis() as u64).max(1);
        let queue_ms = delay_ms.abs_diff(self.base_delay_ms).min(round_trip_ms);

        // `in_flight` bytes were delivered in one round trip, which gives the line's rate.
        let target_ms = self.limits.target_queue_ms;
        let fitting =
            sent.in_flight.saturating_mul(round_trip_ms - queue_ms + target_ms) / round_trip_ms;
        let is_short = queue_ms < target_ms / 4;
        // A sender with little to send learns nothing about the rate, so only a long queue shrinks
        // the window. It grows by steps, because a shaper lets a first burst pass at any speed.
        let bytes = if queue_ms > target_ms {
            fitting.clamp(self.bytes / 2, self.bytes)
        } else {
            let least = if is_short { 2 * sent.in_flight } else { 0 };
            fitting.clamp(least, 3 * sent.in_flight).max(self.bytes)
        };
        self.bytes = bytes.clamp(self.limits.min_bytes, self.limits.max_bytes);
        self.queued_since = (!is_short).then(|| self.queued_since.unwrap_or(now));
    }
}
