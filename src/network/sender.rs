//! The sending end of lanes. A message leaves its lane only when the destination has it on disk.
//!
//! Whenever frames may have been lost, the sender starts a new epoch and sends all that is
//! unacknowledged again, in order. Each lane has its own window, so one that the destination holds
//! back stalls no other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::link::{LinkId, Mail};
use super::routes::Route;
use super::signal::{Signal, Signals};
use super::wire::{self, Peer};
use crate::broker::{Broker, Closed, Consumer, Queue, QueueKind, Tag};
use crate::message::Millis;
use crate::names::RouterName;
use crate::proto::link::{LaneAck, LaneData, Routed, Run, routed};
use crate::store::{QueueId, Store, Tally};

pub const WINDOW: Tally = Tally { count: 16_384, bytes: 4 << 20 };
const FRAME: Tally = Tally { count: 2048, bytes: 256 << 10 };
const PROBE_TICKS: u32 = 2;

/// The lane is attached while there is a route. Only then does it hold publishers back.
struct Attached {
    route: Route,
    consumer: Consumer,
}

struct Sender {
    queue: Arc<Queue>,
    store: Arc<Store>,
    root: Arc<str>,
    waker: Waker,
    attached: Option<Attached>,
    /// The run of the destination that was last sent to.
    destination_run: Option<u64>,
    epoch: u64,
    acknowledged_frames: u64,
    /// For each later frame, where its tags end and what it held.
    in_flight: VecDeque<(Tag, Tally)>,
    in_flight_total: Tally,
    ticks_without_ack: u32,
    /// The link in whose list of lanes it waits.
    scheduled_on: Option<LinkId>,
    unreadable: bool,
}

impl Sender {
    fn reroute(&mut self, route: Option<&Route>, mail: &mut Mail) {
        let consumer = self.attached.take().map(|attached| attached.consumer);
        let Some(route) = route else { return };
        let consumer = consumer.unwrap_or_else(|| {
            self.in_flight_total = WINDOW;
            self.queue.attach()
        });
        // A destination that has restarted no longer knows which non-persistent messages it had.
        if self.destination_run.replace(route.peer.run).is_some_and(|run| run != route.peer.run) {
            consumer.abandon_non_persistent();
        }
        self.attached = Some(Attached { route: route.clone(), consumer });
        self.start_epoch(mail);
    }

    fn start_epoch(&mut self, mail: &mut Mail) {
        let Some(Attached { consumer, .. }) = &self.attached else { return };
        consumer.release(std::iter::once(0..Tag::MAX));
        consumer.grant(std::mem::take(&mut self.in_flight_total).count);
        self.in_flight.clear();
        self.epoch = self.store.journal().take_seqs(1).0;
        (self.acknowledged_frames, self.ticks_without_ack) = (0, 0);
        self.schedule(mail);
    }

    fn schedule(&mut self, mail: &mut Mail) {
        let Some(id) = self.attached.as_ref().map(|attached| attached.route.link) else { return };
        if self.scheduled_on.replace(id) != Some(id)
            && let Some(link) = mail.links.get_mut(&id)
        {
            link.lanes.push_back(self.queue.id());
            link.wake();
        }
    }

    fn next_frame(&mut self, me: &Peer, now: Millis) -> Option<Routed> {
        let Attached { route, consumer } = self.attached.as_ref()?;
        let mut runs = Vec::new();
        if self.in_flight_total.bytes < WINDOW.bytes {
            match consumer.poll_take(FRAME, now, &self.waker) {
                Poll::Ready(Ok(deliveries)) => runs = deliveries,
                Poll::Ready(Err(Closed::Store(error)))
                    if !std::mem::replace(&mut self.unreadable, true) =>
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
                self.in_flight.push_back((last.tags().end, tally));
                self.in_flight_total += tally;
                self.unreadable = false;
            }
            None if self.ticks_without_ack >= PROBE_TICKS => self.ticks_without_ack = 0,
            None => return None,
        }
        let runs = runs.iter().map(|run| Run {
            class: run.class.code().into(),
            first_seq: run.first_seq.0,
            records: run.records(),
        });
        let data = LaneData {
            root: self.root.to_string(),
            epoch: self.epoch,
            number,
            runs: runs.collect(),
        };
        Some(wire::address(me, &route.peer, &route.path, routed::Kind::Data(data)))
    }

    fn acknowledge(&mut self, ack: &LaneAck, mail: &mut Mail) {
        let Some(Attached { consumer, .. }) =
            self.attached.as_ref().filter(|_| ack.epoch == self.epoch)
        else {
            return;
        };
        let frames =
            ack.frames.saturating_sub(self.acknowledged_frames).min(self.in_flight.len() as u64);
        let (mut end, mut tally) = (0, Tally::default());
        for (tag, held) in self.in_flight.drain(..frames as usize) {
            end = tag;
            tally += held;
        }
        let _ = consumer.ack_and_renew(std::iter::once(0..end));
        self.in_flight_total -= tally;
        self.acknowledged_frames += frames;
        self.ticks_without_ack = 0;
        if ack.gap { self.start_epoch(mail) } else { self.schedule(mail) }
    }
}

#[derive(Default)]
pub struct Senders {
    lanes: BTreeMap<QueueId, Sender>,
    by_router: BTreeMap<RouterName, BTreeMap<Arc<str>, QueueId>>,
}

impl Senders {
    pub fn add(
        &mut self,
        queue: Arc<Queue>,
        routes: &BTreeMap<RouterName, Route>,
        broker: &Broker,
        signals: &Arc<Signals>,
        mail: &mut Mail,
    ) {
        let QueueKind::Lane { router, root } = queue.kind().clone() else { return };
        let id = queue.id();
        let mut sender = Sender {
            queue,
            store: broker.store().clone(),
            root: root.clone(),
            waker: signals.waker(Signal::Sender(id)),
            attached: None,
            destination_run: None,
            epoch: 0,
            acknowledged_frames: 0,
            in_flight: VecDeque::new(),
            in_flight_total: Tally::default(),
            ticks_without_ack: 0,
            scheduled_on: None,
            unreadable: false,
        };
        sender.reroute(routes.get(&router), mail);
        self.lanes.insert(id, sender);
        if let Some(retired) = self.by_router.entry(router).or_default().insert(root, id) {
            self.lanes.remove(&retired);
        }
    }

    pub fn reroute(&mut self, router: &RouterName, route: Option<&Route>, mail: &mut Mail) {
        for id in self.by_router.get(router).into_iter().flat_map(BTreeMap::values) {
            self.lanes.entry(*id).and_modify(|sender| sender.reroute(route, mail));
        }
    }

    pub fn schedule(&mut self, lane: QueueId, mail: &mut Mail) {
        self.lanes.entry(lane).and_modify(|sender| sender.schedule(mail));
    }

    pub fn acknowledge(&mut self, router: &RouterName, ack: &LaneAck, mail: &mut Mail) {
        if let Some(id) = self.by_router.get(router).and_then(|roots| roots.get(ack.root.as_str()))
        {
            self.lanes.entry(*id).and_modify(|sender| sender.acknowledge(ack, mail));
        }
    }

    /// A frame from the first of a link's lanes that has one. That lane goes to the back.
    pub fn next_frame(
        &mut self,
        link: LinkId,
        lanes: &mut VecDeque<QueueId>,
        me: &Peer,
        now: Millis,
    ) -> Option<Routed> {
        while let Some(id) = lanes.pop_front() {
            let Some(sender) =
                self.lanes.get_mut(&id).filter(|sender| sender.scheduled_on == Some(link))
            else {
                continue;
            };
            let frame = sender.next_frame(me, now);
            if frame.is_some() {
                lanes.push_back(id);
                return frame;
            }
            sender.scheduled_on = None;
        }
        None
    }

    pub fn tick(&mut self, mail: &mut Mail) {
        self.lanes.retain(|_, sender| {
            if !sender.in_flight.is_empty() || sender.unreadable {
                sender.ticks_without_ack = sender.ticks_without_ack.saturating_add(1);
                sender.schedule(mail);
            }
            !sender.queue.is_deleted()
        });
        self.by_router.retain(|_, roots| {
            roots.retain(|_, id| self.lanes.contains_key(id));
            !roots.is_empty()
        });
    }
}
