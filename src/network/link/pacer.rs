//! Limits the bytes that a link has in flight to what its line can carry, by exchanging receipts
//! with the neighbour. All other data waits in the outbox, where more urgent frames can still
//! overtake it.

use std::time::Duration;

use super::outbox::Sizes;
use super::reassembly::Arrival;
use crate::message::Uptime;
use crate::network::window::{Limits, Window, clock_ms};
use crate::proto::link::{Chunk, Receipt};

pub const MAX_CHUNK_BYTES: usize = 64 << 10;
pub const MAX_WINDOW_BYTES: u32 = 128 << 20;
const MIN_CHUNK_BYTES: usize = 512;
const MIN_FRAME_BYTES: usize = 1 << 10;
const MAX_FRAME_BYTES: usize = 256 << 10;
/// How often the round trip is measured.
const TIMING_INTERVAL: Duration = Duration::from_secs(5);

/// The smallest window takes half a second at 16 kbit/s.
const LIMITS: Limits = Limits {
    min_bytes: 1 << 10,
    initial_bytes: 4 << 10,
    max_bytes: MAX_WINDOW_BYTES as u64,
    target_queue_ms: 300,
};

/// The sizes for a neighbour that sends no receipts. On such a link only the lanes' windows limit
/// the bytes in flight.
pub const UNPACED: Sizes =
    Sizes { chunk_bytes: MAX_CHUNK_BYTES, frame_bytes: MAX_FRAME_BYTES, can_interleave: false };

/// Both halves of pacing on one link: this router's window, and the receipts that it sends for the
/// neighbour's window.
pub struct Pacer {
    window: Window,
    /// The bytes sent since this router last asked for a receipt.
    bytes_since_request: u64,
    /// The receipt for all that has arrived so far.
    received: Receipt,
    /// The bytes in the last receipt that was sent.
    reported_bytes: u64,
    /// The neighbour has asked for a receipt, and none has been sent since.
    owes_receipt: bool,
    /// When the last chunk was sent whose round trip is measured.
    timed_at: Uptime,
    /// That chunk's end offset, until its receipt has come.
    timed_offset: Option<u64>,
    pub round_trip: Option<Duration>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            window: Window::new(&LIMITS),
            bytes_since_request: 0,
            received: Receipt::default(),
            reported_bytes: 0,
            owes_receipt: false,
            timed_at: Uptime::LONG_AGO,
            timed_offset: None,
            round_trip: None,
        }
    }
}

impl Pacer {
    /// The sizes that suit the present window, or `None` while the window is full.
    pub fn sizes(&self) -> Option<Sizes> {
        let window = self.window.bytes() as usize;
        self.window.has_room().then(|| Sizes {
            chunk_bytes: (window / 8).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES),
            frame_bytes: (window / 4).clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES),
            can_interleave: true,
        })
    }

    /// Whether a chunk must go at once, even with no data, to carry a receipt or to ask for one.
    pub fn must_send(&self) -> bool {
        self.owes_receipt || (self.bytes_since_request > 0 && !self.window.has_room())
    }

    /// Counts an outgoing chunk, and adds a receipt or a request for one where that is due.
    pub fn send(&mut self, chunk: &mut Chunk, now: Uptime) {
        let is_timed = !chunk.data.is_empty()
            && self.timed_offset.is_none()
            && now.since(self.timed_at) >= TIMING_INTERVAL;
        if !chunk.data.is_empty() {
            let end_offset = self.window.send(chunk.data.len() as u64, now);
            if is_timed {
                (self.timed_at, self.timed_offset) = (now, Some(end_offset));
            }
            self.bytes_since_request += chunk.data.len() as u64;
        }
        // Sparse traffic asks for no receipt, and so costs no extra write at the other end.
        let enough = if self.window.has_room() { self.window.bytes() / 4 } else { 1 };
        chunk.wants_receipt = is_timed || self.bytes_since_request >= enough;
        if chunk.wants_receipt {
            self.bytes_since_request = 0;
        }
        if std::mem::replace(&mut self.reported_bytes, self.received.bytes) < self.received.bytes {
            chunk.receipt = Some(self.received);
        }
        self.owes_receipt = false;
    }

    /// Counts an incoming chunk, and returns whether the link may now have something to send.
    pub fn receive(&mut self, arrival: &Arrival, now: Uptime) -> bool {
        let was_full = !self.window.has_room();
        if arrival.bytes > 0 {
            let bytes = self.received.bytes + arrival.bytes;
            self.received = Receipt { bytes, at_ms: clock_ms(now) };
        }
        self.owes_receipt |= arrival.wants_receipt && self.reported_bytes < self.received.bytes;
        if let Some(receipt) = arrival.receipt {
            self.window.acknowledge(receipt.bytes, receipt.at_ms, now);
            if self.timed_offset.take_if(|offset| *offset <= receipt.bytes).is_some() {
                self.round_trip = Some(now.since(self.timed_at));
            }
        }
        self.must_send() || (was_full && self.window.has_room())
    }
}
