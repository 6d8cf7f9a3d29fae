//! One link to a neighbour: what it sends next, how fast, and whether it is alive.
//!
//! A link carries *frames*, cut into *chunks* so that a small frame can overtake a large one.
//!
//! | File | Job |
//! |---|---|
//! | `pacer` | Limits the bytes in flight to what the line can carry |
//! | `reassembly` | Puts incoming chunks together into frames |
//! | `outbox` | Decides which frame the next chunk is cut from |
//! | `flows` | Holds the frames that wait in the outbox |
//! | `round_robin` | Orders the turns of the outbox's sources |

mod flows;
mod outbox;
mod pacer;
mod reassembly;
mod round_robin;
#[cfg(test)]
mod tests;

use std::task::Waker;
use std::time::Duration;

pub use outbox::{Allowance, Offer};
pub use pacer::{MAX_CHUNK_BYTES, MAX_WINDOW_BYTES};
pub use reassembly::{Arrival, Reassembly};

use super::ids::{Peer, Route};
use crate::message::Uptime;
use crate::names::RouterName;
use crate::proto::link::{Chunk, Routed, Routes};
use crate::store::QueueId;
use flows::FlowKey;
use outbox::Outbox;
use pacer::{Pacer, UNPACED};

/// A link goes down when nothing has arrived for more than this many ticks.
const SILENT_TICKS: u32 = 10;

/// How a neighbour takes chunks, as its handshake has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// It sends receipts, and takes the chunks of several frames interleaved.
    Paced,
    /// It sends no receipts, and takes one frame at a time.
    Plain,
}

/// A link, as the admin API shows it.
#[derive(Clone, Debug)]
pub struct LinkStatus {
    pub router: RouterName,
    pub address: String,
    /// The frames that were dropped because the outbox was full.
    pub frames_dropped: u64,
    /// The bytes of frames since the link came up, without those of TLS and HTTP/2.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// `None` until it has been measured, which needs [`Framing::Paced`].
    pub round_trip: Option<Duration>,
}

/// This router's end of a link that has passed its handshake.
pub struct Link {
    pub peer: Peer,
    address: String,
    /// The routes that the neighbour advertises to this router.
    pub learned_routes: Vec<Route>,
    /// The routes that this router advertises to the neighbour.
    advertised_routes: Routes,
    outbox: Outbox,
    /// `None` with [`Framing::Plain`].
    pacer: Option<Pacer>,
    sent_bytes: u64,
    received_bytes: u64,
    pub silent_ticks: u32,
    sent_since_tick: bool,
    /// Nothing was sent for a whole tick, so a chunk must go even if it is empty.
    owes_ping: bool,
    /// Wakes the task that sends this link's chunks.
    pub waker: Option<Waker>,
}

impl Link {
    pub fn new(peer: Peer, address: String, framing: Framing) -> Self {
        Self {
            peer,
            address,
            learned_routes: Vec::new(),
            advertised_routes: Routes::default(),
            outbox: Outbox::default(),
            pacer: (framing == Framing::Paced).then(Pacer::default),
            sent_bytes: 0,
            received_bytes: 0,
            silent_ticks: 0,
            sent_since_tick: false,
            owes_ping: false,
            waker: None,
        }
    }

    pub fn is_paced(&self) -> bool {
        self.pacer.is_some()
    }

    pub fn status(&self) -> LinkStatus {
        LinkStatus {
            router: self.peer.name.clone(),
            address: self.address.clone(),
            frames_dropped: self.outbox.flows.dropped,
            sent_bytes: self.sent_bytes,
            received_bytes: self.received_bytes,
            round_trip: self.pacer.as_ref().and_then(|pacer| pacer.round_trip),
        }
    }

    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Sends `routes` to the neighbour, unless they are unchanged.
    pub fn advertise(&mut self, routes: Routes) {
        if routes != self.advertised_routes {
            self.advertised_routes = routes.clone();
            self.outbox.push_routes(routes);
            self.wake();
        }
    }

    /// Queues a frame, whether it is this router's own or one that it relays.
    pub fn push(&mut self, routed: Routed) {
        self.outbox.push(routed);
        self.wake();
    }

    /// Whether a full announcement from `origin` to `destination` is still in the outbox.
    pub fn holds_full_announcement(&self, origin: &Peer, destination: &Peer) -> bool {
        let key = FlowKey::announcements(origin.name.as_str(), destination.name.as_str());
        self.outbox.flows.holds_full_announcement(&key, destination.run)
    }

    /// Notes that a lane may have a frame to send on this link.
    pub fn schedule(&mut self, lane: QueueId) {
        if self.outbox.schedule(lane) {
            self.wake();
        }
    }

    /// Advances the timers, and returns whether the link has been silent for too long.
    pub fn tick(&mut self) -> bool {
        if !std::mem::take(&mut self.sent_since_tick) {
            self.owes_ping = true;
            self.wake();
        }
        self.silent_ticks += 1;
        self.silent_ticks > SILENT_TICKS
    }

    pub fn receive(&mut self, arrival: &Arrival, now: Uptime) {
        self.silent_ticks = 0;
        self.received_bytes += arrival.bytes;
        if self.pacer.as_mut().is_some_and(|pacer| pacer.receive(arrival, now)) {
            self.wake();
        }
    }

    /// The next chunk to send, if any may go now. `poll_lane` is called to get a frame from a lane
    /// whose turn has come. Receipts and pings are chunks with no data, and they go even when the
    /// window is full.
    pub fn next_chunk(
        &mut self,
        now: Uptime,
        poll_lane: impl FnMut(QueueId, Allowance) -> Offer,
    ) -> Option<Chunk> {
        let sizes = self.pacer.as_ref().map_or(Some(UNPACED), Pacer::sizes);
        let must_send = std::mem::take(&mut self.owes_ping)
            || self.pacer.as_ref().is_some_and(Pacer::must_send);
        let chunk = sizes.and_then(|sizes| self.outbox.next_chunk(sizes, poll_lane));
        let mut chunk = chunk.or_else(|| must_send.then(Chunk::default))?;
        self.pacer.iter_mut().for_each(|pacer| pacer.send(&mut chunk, now));
        self.sent_since_tick = true;
        self.sent_bytes += chunk.data.len() as u64;
        Some(chunk)
    }
}
