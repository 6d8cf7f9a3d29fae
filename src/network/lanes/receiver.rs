//! The receiving end of lanes. It publishes each message exactly once, and in order.
//!
//! Frames are taken only in the order of their numbers within an epoch, so within a class the
//! messages' sequence numbers rise. The highest is the class's *high-water mark*. It is committed
//! together with the messages, and a message that is not above it is a duplicate. Nothing is
//! acknowledged before that commit.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::sink::{HighWater, Sink};
use crate::broker::{Broker, Publication};
use crate::message::Malformed;
use crate::names::RouterName;
use crate::network::error::LinkError;
use crate::network::hubs::stores_for;
use crate::network::ids::{InboundLane, Route};
use crate::network::neighbours::Neighbours;
use crate::network::signal::{Signal, Signals};
use crate::network::wire::ReturnPath;
use crate::proto::link::{LaneAck, LaneData, Run, routed};
use crate::store::{Key, Mutation, Space, StoreError, Ticket, Urgency};
use crate::topic::LaneRoot;

/// The total size of the frames that all lanes may keep while flow control holds them back. One lane may
/// keep half of that.
const MAX_HELD_BYTES: u64 = 64 << 20;
/// A lane that has received nothing for this long leaves memory.
const IDLE_TICKS: u32 = 120;
const MAX_IDLE_POSITIONS: usize = 16_384;

/// The prefix of the keys of all high-water marks for one origin.
fn origin_key(origin: &RouterName) -> Key {
    Key::new(Space::HighWater).text(origin.as_str())
}

impl InboundLane {
    fn key(&self) -> Key {
        origin_key(&self.origin).number(self.incarnation.0).text(&self.root)
    }
}

/// A frame's messages without the duplicates, ready to be published.
struct PreparedFrame {
    publication: Publication,
    /// The high-water marks as they will be once the frame is published.
    marks: HighWater,
    bytes: u64,
}

/// When a receiver sends an acknowledgement.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AckMode {
    /// The sender has sent a probe, which is always answered.
    Always,
    /// Only if more frames are committed, or there is a gap to report.
    OnProgress,
}

/// The receiving end of one lane.
struct Receiver {
    lane: InboundLane,
    /// The way that the last frame came. Acknowledgements go back along it.
    return_path: ReturnPath,
    /// The root as that frame had it.
    wire_root: String,
    broker: Arc<Broker>,
    sink: Sink,
    waker: Waker,
    marks: HighWater,
    /// The marks are ahead of the store's, since non-persistent messages move them without a write.
    marks_unwritten: bool,
    /// Covers all messages that have been published, in any epoch.
    ticket: Ticket,
    epoch: u64,
    /// How many frames of this epoch have been published.
    taken_frames: u64,
    /// The frames that follow the published ones. Flow control holds them back.
    held: VecDeque<PreparedFrame>,
    held_bytes: u64,
    /// The broker has no room, and will wake this lane when it has.
    blocked: bool,
    /// A frame is missing or was dropped. The sender is told once the broker has room again.
    gap: bool,
    /// Counts of frames, each to be acknowledged when its ticket is committed.
    unsynced: VecDeque<(Ticket, u64)>,
    /// How many frames of this epoch are committed.
    synced_frames: u64,
    idle_ticks: u32,
}

impl Receiver {
    fn prepare(&self, runs: &[Run]) -> Result<PreparedFrame, Malformed> {
        let mut marks = self.held.back().map_or(&self.marks, |last| &last.marks).clone();
        let is_from_hub = self.return_path.peer.name != self.lane.origin;
        let publication = self.sink.prepare(runs, is_from_hub, &mut marks)?;
        let bytes = runs.iter().map(|run| run.records.len() as u64).sum();
        Ok(PreparedFrame { publication, marks, bytes })
    }

    /// Whether a frame is to be ignored. The origin and a hub may both send the lane for a moment, when
    /// the origin changes its way. Their epochs are unrelated, so they take turns.
    fn ignores(&self, sender: &RouterName, data: &LaneData) -> bool {
        match *sender == self.return_path.peer.name {
            true => data.epoch < self.epoch,
            false => !self.held.is_empty() || !self.unsynced.is_empty(),
        }
    }

    /// Adds a frame to `held` if it is the next one and there is room for it.
    fn receive(
        &mut self,
        return_path: ReturnPath,
        data: &LaneData,
        total_held_bytes: u64,
    ) -> Result<(), Malformed> {
        if data.epoch > self.epoch || return_path.peer.name != self.return_path.peer.name {
            self.wire_root.clone_from(&data.root);
            (self.epoch, self.taken_frames, self.synced_frames, self.gap) =
                (data.epoch, 0, 0, false);
            self.drop_held();
            self.unsynced.clear();
        }
        (self.return_path, self.idle_ticks) = (return_path, 0);
        let expected = self.taken_frames + self.held.len() as u64;
        let is_over_limit =
            total_held_bytes > MAX_HELD_BYTES || self.held_bytes > MAX_HELD_BYTES / 2;
        if data.number > expected
            || (data.number == expected && !data.runs.is_empty() && self.blocked && is_over_limit)
        {
            self.gap = true;
        } else if data.number == expected && !data.runs.is_empty() {
            let prepared = self.prepare(&data.runs)?;
            self.held_bytes += prepared.bytes;
            self.held.push_back(prepared);
        }
        Ok(())
    }

    fn drop_held(&mut self) {
        self.held.clear();
        self.held_bytes = 0;
    }

    /// Publishes held frames until the broker has no room, and acknowledges those that are
    /// committed.
    fn advance(&mut self, ack_mode: AckMode, neighbours: &mut Neighbours) {
        while let Some(PreparedFrame { publication, marks, bytes }) =
            self.held.front().filter(|_| !self.blocked)
        {
            let mut written = false;
            let mark = || {
                written = true;
                Mutation::put(self.lane.key(), marks)
            };
            let Poll::Ready(ticket) =
                self.sink.poll_take(publication, mark, &self.broker, &self.waker)
            else {
                self.blocked = true;
                break;
            };
            self.marks = marks.clone();
            self.marks_unwritten = !written;
            self.held_bytes -= bytes;
            self.held.pop_front();
            self.taken_frames += 1;
            self.ticket = self.ticket.max(ticket);
            self.unsynced.push_back((self.ticket, self.taken_frames));
        }
        if self.blocked && !self.held.is_empty() && self.broker.queues.is_short_of_memory() {
            self.drop_held();
            self.gap = true;
        }
        let (journal, before) = (self.broker.store().journal(), self.synced_frames);
        while let Some((_, frames)) = self
            .unsynced
            .pop_front_if(|(ticket, _)| journal.poll(*ticket, &self.waker) == Ok(()).into())
        {
            self.synced_frames = frames;
        }
        let gap = self.gap && !self.blocked;
        if ack_mode == AckMode::Always || gap || self.synced_frames > before {
            if gap {
                self.gap = false;
            }
            let ack = LaneAck {
                root: self.wire_root.clone(),
                epoch: self.epoch,
                frames: self.synced_frames,
                gap,
            };
            neighbours.send(&self.return_path.peer, &self.return_path.path, routed::Kind::Ack(ack));
        }
    }

    /// Advances the idle timer, and returns whether the lane must stay in memory. An idle lane
    /// leaves once the store has all its marks.
    fn tick(&mut self) -> bool {
        self.idle_ticks = self.idle_ticks.saturating_add(1);
        if self.idle_ticks < IDLE_TICKS || !self.held.is_empty() {
            return true;
        }
        let journal = self.broker.store().journal();
        if std::mem::take(&mut self.marks_unwritten) {
            self.ticket =
                journal.submit([Mutation::put(self.lane.key(), &self.marks)], Urgency::Lazy);
        }
        !journal.is_committed(self.ticket)
    }
}

/// How many frames of an epoch a lane has taken.
struct Position {
    sender: RouterName,
    epoch: u64,
    frames: u64,
}

/// The receiving ends of all lanes that lead to this router.
#[derive(Default)]
pub struct LaneReceivers {
    lanes: BTreeMap<InboundLane, Receiver>,
    /// The positions of lanes that have left memory. A lane also looks idle while a large message
    /// crosses a slow line, and without its position that message would be sent twice.
    idle_positions: BTreeMap<InboundLane, Position>,
    /// The sum over all lanes.
    held_bytes: u64,
}

impl LaneReceivers {
    pub fn receive(
        &mut self,
        return_path: ReturnPath,
        data: LaneData,
        (broker, routes): (&Arc<Broker>, &BTreeMap<RouterName, Route>),
        signals: &Arc<Signals>,
        neighbours: &mut Neighbours,
    ) -> Result<(), LinkError> {
        let (sender, mut root) =
            (&return_path.peer, LaneRoot { deposit_for: None, origin: None, root: &data.root });
        let mut is_special = false;
        if LaneRoot::is_special(&data.root) {
            // On a router that knows no clusters, such a root is only a topic that a client chose.
            match broker
                .remote
                .with_view(&sender.name, |view| view.seen.then_some(view.cluster.is_some()))
            {
                Some(Some(knows_clusters)) => is_special = knows_clusters,
                _ => return Ok(()),
            }
        }
        if is_special {
            let parsed = LaneRoot::parse(&data.root).filter(|root| {
                root.origin.as_ref().is_none_or(|origin| origin.router != sender.name)
            });
            root = parsed.ok_or(LinkError::Malformed("a bad root of a lane"))?;
        }
        if root
            .deposit_for
            .as_ref()
            .is_some_and(|destination| !stores_for(&return_path, destination, routes, broker))
        {
            if data.number == 0 && !data.runs.is_empty() {
                tracing::warn!(router = %sender.name, lane = ?data.root, "this router does not store the messages, because a route filter hides their destination");
            }
            return Ok(());
        }
        let lane = InboundLane::of(sender, &root);
        let idle = self.idle_positions.remove(&lane).filter(|idle| idle.sender == sender.name);
        let (epoch, frames) = idle.map_or((0, 0), |idle| (idle.epoch, idle.frames));
        let receiver = match self.lanes.entry(lane.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Receiver {
                marks: broker.store().record(&lane.key())?.unwrap_or_default(),
                marks_unwritten: false,
                return_path: return_path.clone(),
                wire_root: data.root.clone(),
                broker: broker.clone(),
                sink: Sink::new(&lane, &root, is_special, broker),
                waker: signals.waker(Signal::Receiver(lane.clone())),
                lane,
                ticket: Ticket::default(),
                epoch,
                taken_frames: frames,
                held: VecDeque::new(),
                held_bytes: 0,
                blocked: false,
                gap: false,
                unsynced: VecDeque::new(),
                synced_frames: frames,
                idle_ticks: 0,
            }),
        };
        if receiver.ignores(&sender.name, &data) {
            return Ok(());
        }
        let held_by_others = self.held_bytes - receiver.held_bytes;
        let outcome = receiver.receive(return_path, &data, self.held_bytes);
        let ack_mode = if data.runs.is_empty() { AckMode::Always } else { AckMode::OnProgress };
        receiver.advance(ack_mode, neighbours);
        self.held_bytes = held_by_others + receiver.held_bytes;
        outcome.map_err(|_| LinkError::Malformed("a malformed message"))
    }

    /// Goes on with a lane that the broker or the journal has woken.
    pub fn resume(&mut self, lane: &InboundLane, neighbours: &mut Neighbours) {
        if let Some(receiver) = self.lanes.get_mut(lane) {
            self.held_bytes -= receiver.held_bytes;
            receiver.blocked = false;
            receiver.advance(AckMode::OnProgress, neighbours);
            self.held_bytes += receiver.held_bytes;
        }
    }

    pub fn tick(&mut self) {
        for (lane, idle) in self.lanes.extract_if(.., |_, receiver| !receiver.tick()) {
            if self.idle_positions.len() >= MAX_IDLE_POSITIONS {
                self.idle_positions.pop_first();
            }
            let (sender, epoch, frames) =
                (idle.return_path.peer.name, idle.epoch, idle.taken_frames);
            self.idle_positions.insert(lane, Position { sender, epoch, frames });
        }
    }

    /// Drops a router's lanes, and returns the keys of its stored marks.
    pub fn forget(&mut self, origin: &RouterName, broker: &Broker) -> Result<Vec<Key>, StoreError> {
        self.lanes.retain(|lane, _| lane.origin != *origin);
        self.idle_positions.retain(|lane, _| lane.origin != *origin);
        self.held_bytes = self.lanes.values().map(|receiver| receiver.held_bytes).sum();
        let marks =
            broker.store().records::<HighWater>(origin_key(origin).prefix_range(), usize::MAX)?;
        Ok(marks.into_iter().map(|(key, _)| key).collect())
    }
}
