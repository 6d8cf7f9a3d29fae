//! The sending end of lanes. A message leaves its lane only when the destination has it on disk.
//!
//! Whenever frames may have been lost, the sender starts a new *epoch*, and sends all
//! unacknowledged messages again, in order. Each lane has its own window, so a lane that the
//! destination holds back stalls no other.
//!
//! A paced link takes a lane's frames no faster than its line carries them. Beyond a relay, or on a
//! link that is not paced, only the acknowledgements show the rate, so the lane has a congestion
//! window that follows those.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::flight_limit::FlightLimit;
use crate::broker::{Closed, Consumer, Queue, Queues, Tag};
use crate::message::{Now, Tally, Uptime};
use crate::names::RouterName;
use crate::network::ids::{LinkId, Peer, Route};
use crate::network::link::{Allowance, Link, Offer};
use crate::network::neighbours::Neighbours;
use crate::network::window::{Limits, Window, clock_ms};
use crate::network::wire;
use crate::proto::link::{LaneAck, LaneData, Run, routed};
use crate::store::Store;
use crate::topic::LaneRoot;

/// The most messages in one frame.
const FRAME_MESSAGES: u64 = 2048;
/// How long a lane waits for an acknowledgement before it sends a probe. The wait doubles with each
/// probe, up to [`LONGEST_PROBE_TICKS`].
const PROBE_TICKS: u32 = 2;
const LONGEST_PROBE_TICKS: u32 = 16;

/// The target is generous, because the time to an acknowledgement includes the destination's sync. The
/// largest window is half of what a relay queues.
const LIMITS: Limits = Limits {
    min_bytes: 4 << 10,
    initial_bytes: 16 << 10,
    max_bytes: 16 << 20,
    target_queue_ms: 1000,
};

/// The state of a lane that has a route. Only a lane with a route has a consumer, and so only such
/// a lane holds publishers back.
struct Attached {
    /// It leads to the lane's destination, or to a hub.
    route: Route,
    /// The root as the frames have it.
    wire_root: String,
    consumer: Consumer,
    /// The congestion window. It is `None` if the route is one paced link.
    window: Option<Window>,
}

/// A frame that has been sent and is not yet acknowledged.
struct InFlight {
    /// The tag after that of the frame's last message.
    end_tag: Tag,
    tally: Tally,
    /// The frame's end in the congestion window's count of bytes.
    end_offset: u64,
    sent: Uptime,
    /// The weight of all frames in flight, just after this one was sent.
    total_weight: u64,
}

fn weight(tally: Tally) -> u64 {
    FlightLimit::weight(tally.count, tally.bytes)
}

/// The sending end of one lane.
pub struct Sender {
    pub queue: Arc<Queue>,
    store: Arc<Store>,
    pub destination: RouterName,
    pub root: Arc<str>,
    waker: Waker,
    attached: Option<Attached>,
    /// The destination or the hub that messages were last sent to.
    receiver: Option<Peer>,
    /// A route has led to another run of the destination, and no acknowledgement has come since.
    /// Until one does, the lane sends only probes, because it cannot tell which of the two runs has
    /// ended.
    awaits_answer: bool,
    epoch: u64,
    /// How many frames of this epoch are acknowledged.
    acknowledged_frames: u64,
    /// The frames that follow the acknowledged ones.
    in_flight: VecDeque<InFlight>,
    /// The sum over `in_flight`.
    in_flight_total: Tally,
    limit: FlightLimit,
    ticks_without_ack: u32,
    probe_ticks: u32,
    /// The size of the next frame, if the link had no room for it.
    refused_bytes: u64,
    /// The store has failed to read the lane's messages, and that has been logged.
    is_unreadable: bool,
}

impl Sender {
    pub fn new(
        queue: Arc<Queue>,
        (destination, root): (RouterName, Arc<str>),
        store: Arc<Store>,
        waker: Waker,
    ) -> Self {
        Self {
            queue,
            store,
            destination,
            root,
            waker,
            attached: None,
            receiver: None,
            awaits_answer: false,
            epoch: 0,
            acknowledged_frames: 0,
            in_flight: VecDeque::new(),
            in_flight_total: Tally::default(),
            limit: FlightLimit::default(),
            ticks_without_ack: 0,
            probe_ticks: PROBE_TICKS,
            refused_bytes: 0,
            is_unreadable: false,
        }
    }

    /// Moves the lane to a route, or detaches it from its queue if there is none.
    pub fn reroute(&mut self, route: Option<&Route>, neighbours: &mut Neighbours) {
        if self.attached.as_ref().map(|attached| &attached.route) == route {
            return;
        }
        let consumer = self.attached.take().map(|attached| attached.consumer);
        let Some(route) = route else { return };
        let consumer = consumer.unwrap_or_else(|| {
            // A new consumer has no credit. `start_epoch` grants it whatever counts as in flight.
            self.limit = FlightLimit::default();
            self.in_flight_total = Tally { count: self.limit.messages(), bytes: 0 };
            self.queue.attach()
        });
        self.awaits_answer |=
            *self.receiver.get_or_insert_with(|| route.peer.clone()) != route.peer;
        let deposit_for = Some(self.destination.clone()).filter(|name| *name != route.peer.name);
        let wire_root = LaneRoot { deposit_for, origin: None, root: &self.root }.to_string();
        let is_paced =
            route.path.len() == 1 && neighbours.links.get(&route.link).is_some_and(Link::is_paced);
        let window = (!is_paced).then(|| Window::new(&LIMITS));
        self.attached = Some(Attached { route: route.clone(), wire_root, consumer, window });
        self.start_epoch(neighbours);
    }

    /// Puts all unacknowledged messages back into the queue, to be sent again from frame 0.
    fn start_epoch(&mut self, neighbours: &mut Neighbours) {
        let Some(Attached { consumer, window, .. }) = &mut self.attached else { return };
        window.iter_mut().for_each(Window::abandon);
        consumer.release(std::iter::once(0..Tag::MAX));
        consumer.grant(std::mem::take(&mut self.in_flight_total).count);
        self.in_flight.clear();
        self.limit.reset();
        self.epoch = self.store.journal().take_seqs(1).0;
        (self.acknowledged_frames, self.ticks_without_ack, self.probe_ticks) = (0, 0, PROBE_TICKS);
        if self.awaits_answer {
            self.ticks_without_ack = self.probe_ticks;
        }
        self.schedule(neighbours);
    }

    pub fn schedule(&mut self, neighbours: &mut Neighbours) {
        let link = self
            .attached
            .as_ref()
            .and_then(|attached| neighbours.links.get_mut(&attached.route.link));
        link.into_iter().for_each(|link| link.schedule(self.queue.id()));
    }

    /// Takes messages from the queue for one frame. With none to send, it makes a probe if one is
    /// due.
    pub fn next_frame(&mut self, link: LinkId, allowance: Allowance, me: &Peer, now: Now) -> Offer {
        let may_send = !self.awaits_answer && weight(self.in_flight_total) < self.limit.bytes();
        let Some(Attached { route, wire_root, consumer, window }) =
            self.attached.as_mut().filter(|attached| attached.route.link == link)
        else {
            return Offer::Nothing;
        };
        if self.refused_bytes > allowance.max_bytes {
            return Offer::TooLarge;
        }
        self.refused_bytes = 0;
        let mut runs = Vec::new();
        if may_send && window.as_ref().is_none_or(Window::has_room) {
            let window_share = window.as_ref().map_or(u64::MAX, |window| window.bytes() / 4);
            let limit =
                Tally { count: FRAME_MESSAGES, bytes: allowance.frame_bytes.min(window_share) };
            match consumer.poll_take(limit, now.wall, &self.waker) {
                Poll::Ready(Ok(deliveries)) => runs = deliveries,
                Poll::Ready(Err(Closed::Storage(error)))
                    if !std::mem::replace(&mut self.is_unreadable, true) =>
                {
                    tracing::error!(router = %route.peer.name, root = ?self.root, "a lane has stopped: {error}");
                }
                _ => {}
            }
        }
        let number = self.acknowledged_frames + self.in_flight.len() as u64;
        match runs.last() {
            Some(last) => {
                let mut tally = Tally::default();
                runs.iter().for_each(|run| tally += run.tally());
                if tally.bytes > allowance.max_bytes {
                    // A message's size is known only once it is loaded. Give it back, since it must
                    // not wait in memory.
                    consumer.release(runs.iter().map(|run| run.tags()));
                    consumer.grant(tally.count);
                    self.refused_bytes = tally.bytes;
                    return Offer::TooLarge;
                }
                let end_offset =
                    window.as_mut().map_or(0, |window| window.send(tally.bytes, now.uptime));
                self.in_flight_total += tally;
                let (end_tag, total_weight) = (last.tags().end, weight(self.in_flight_total));
                self.in_flight.push_back(InFlight {
                    end_tag,
                    tally,
                    end_offset,
                    sent: now.uptime,
                    total_weight,
                });
                self.is_unreadable = false;
            }
            // A frame with no runs is a probe.
            None if self.ticks_without_ack >= self.probe_ticks => {
                self.ticks_without_ack = 0;
                self.probe_ticks = (2 * self.probe_ticks).min(LONGEST_PROBE_TICKS);
            }
            None => return Offer::Nothing,
        }
        let runs = runs.iter().map(|run| Run {
            class: run.class.code().into(),
            first_seq: run.first_seq.0,
            records: run.records(),
        });
        let data =
            LaneData { root: wire_root.clone(), epoch: self.epoch, number, runs: runs.collect() };
        Offer::frame(wire::envelope(me, &route.peer, &route.path, routed::Kind::Data(data)))
    }

    /// Removes acknowledged messages from the queue. It ignores an acknowledgement from another
    /// epoch.
    pub fn acknowledge(
        &mut self,
        ack: &LaneAck,
        now: Uptime,
        queues: &Queues,
        neighbours: &mut Neighbours,
    ) {
        let Some(Attached { route, consumer, window, .. }) =
            self.attached.as_mut().filter(|_| ack.epoch == self.epoch)
        else {
            return;
        };
        // A destination that has restarted no longer knows which non-persistent messages it had. If
        // the way has changed, it may restart before they reach it by the new way.
        if self.receiver.as_ref() != Some(&route.peer) {
            self.receiver = Some(route.peer.clone());
            consumer.abandon_non_persistent();
        }
        self.awaits_answer = false;
        // The count comes from another router, so it may be outdated or too high. Only frames that
        // are in flight are taken out of the total.
        let frames =
            ack.frames.saturating_sub(self.acknowledged_frames).min(self.in_flight.len() as u64);
        let (mut end, mut end_offset, mut tally) = (0, 0, Tally::default());
        // Messages in flight stay in memory, so the limit grows only into two thirds of the budget.
        let others_bytes = queues.memory_used_bytes().saturating_sub(self.in_flight_total.bytes);
        let (max_bytes, mut credit) =
            ((queues.memory_budget_bytes() / 3 * 2).saturating_sub(others_bytes), 0);
        for frame in self.in_flight.drain(..frames as usize) {
            let round_trip = now.since(frame.sent);
            credit += self.limit.acknowledge(
                weight(frame.tally),
                frame.total_weight,
                round_trip,
                max_bytes,
            );
            (end, end_offset) = (frame.end_tag, frame.end_offset);
            tally += frame.tally;
            self.probe_ticks = PROBE_TICKS;
        }
        window.iter_mut().for_each(|window| window.acknowledge(end_offset, clock_ms(now), now));
        let _ = consumer.ack_and_renew(std::iter::once(0..end));
        if credit > 0 {
            consumer.grant(credit);
        }
        self.in_flight_total -= tally;
        self.acknowledged_frames += frames;
        self.ticks_without_ack = 0;
        if ack.gap { self.start_epoch(neighbours) } else { self.schedule(neighbours) }
    }

    /// Advances the probe timer.
    pub fn tick(&mut self, neighbours: &mut Neighbours) {
        if !self.in_flight.is_empty() || self.is_unreadable || self.awaits_answer {
            self.ticks_without_ack = self.ticks_without_ack.saturating_add(1);
            self.schedule(neighbours);
        }
    }
}
