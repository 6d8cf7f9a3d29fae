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

use super::sender::WINDOW;
use crate::broker::{Broker, Publication, Publisher};
use crate::message::{BatchBuilder, Class, Malformed, Message};
use crate::names::RouterName;
use crate::network::error::LinkError;
use crate::network::ids::InboundLane;
use crate::network::neighbours::Neighbours;
use crate::network::signal::{Signal, Signals};
use crate::network::wire::ReturnPath;
use crate::proto::link::{LaneAck, LaneData, Run, routed};
use crate::store::{Key, Mutation, Space, StoreError, Ticket, Urgency};

/// The total size of the frames that all lanes may keep while flow control holds them back.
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

/// The stored high-water marks of one lane.
#[derive(Clone, PartialEq, prost::Message)]
struct HighWater {
    /// For each class, the sequence number that follows the highest one published so far.
    #[prost(btree_map = "uint32, uint64", tag = "1")]
    next_seq: BTreeMap<u32, u64>,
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
    broker: Arc<Broker>,
    publisher: Publisher,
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
    /// Checks that a frame's messages belong to this lane, and drops the duplicates.
    fn prepare(&self, runs: &[Run]) -> Result<PreparedFrame, Malformed> {
        let mut marks = self.held.back().map_or(&self.marks, |last| &last.marks).clone();
        // A batch ends where the class changes, so that the classes keep their order.
        let mut batches: Vec<(Class, BatchBuilder)> = Vec::new();
        for run in runs {
            let class =
                Class::from_code(run.class).filter(|_| !run.records.is_empty()).ok_or(Malformed)?;
            let next = marks.next_seq.entry(run.class).or_default();
            let mut seq = run.first_seq;
            let mut batch = batches.pop_if(|(last, _)| *last == class).unwrap_or_default().1;
            batch.extend(&run.records, |message| {
                let is_stray = |message: &Message<'_>| {
                    // A zero byte separates the levels of a topic.
                    let in_root = message.topic_bytes().strip_prefix(self.lane.root.as_bytes());
                    message.class != class || !matches!(in_root, Some([] | [0, ..]))
                };
                if message.is_some_and(is_stray) {
                    return Err(Malformed);
                }
                seq = seq.checked_add(1).ok_or(Malformed)?;
                // `seq` is now one past this message, as `next` is one past the last one kept.
                let is_new = seq > *next;
                *next = seq.max(*next);
                Ok(is_new)
            })?;
            batches.push((class, batch));
        }
        let batches = batches.into_iter().map(|(_, batch)| batch.finish());
        let bytes = runs.iter().map(|run| run.records.len() as u64).sum();
        Ok(PreparedFrame { publication: self.publisher.forwarded(batches), marks, bytes })
    }

    /// Adds a frame to `held` if it is the next one and there is room for it.
    fn receive(
        &mut self,
        return_path: ReturnPath,
        data: &LaneData,
        total_held_bytes: u64,
    ) -> Result<(), Malformed> {
        if data.epoch > self.epoch {
            (self.epoch, self.taken_frames, self.synced_frames, self.gap) =
                (data.epoch, 0, 0, false);
            self.drop_held();
            self.unsynced.clear();
        }
        (self.return_path, self.idle_ticks) = (return_path, 0);
        let expected = self.taken_frames + self.held.len() as u64;
        let is_over_limit = total_held_bytes > MAX_HELD_BYTES || self.held_bytes > 2 * WINDOW.bytes;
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
            let Poll::Ready(receipt) =
                self.publisher.poll_publish_with(publication, Some(&self.waker), |_| {
                    written = true;
                    vec![Mutation::put(self.lane.key(), marks)]
                })
            else {
                self.blocked = true;
                break;
            };
            self.marks = marks.clone();
            self.marks_unwritten = !written;
            self.held_bytes -= bytes;
            self.held.pop_front();
            self.taken_frames += 1;
            self.ticket = self.ticket.max(receipt.ticket);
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
                root: self.lane.root.to_string(),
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
#[derive(Default)]
struct Position {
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
        broker: &Arc<Broker>,
        signals: &Arc<Signals>,
        neighbours: &mut Neighbours,
    ) -> Result<(), LinkError> {
        let lane = InboundLane {
            origin: return_path.peer.name.clone(),
            incarnation: return_path.peer.incarnation,
            root: data.root.as_str().into(),
        };
        let Position { epoch, frames } = self.idle_positions.remove(&lane).unwrap_or_default();
        let receiver = match self.lanes.entry(lane.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Receiver {
                marks: broker.store().record(&lane.key())?.unwrap_or_default(),
                marks_unwritten: false,
                return_path: return_path.clone(),
                broker: broker.clone(),
                publisher: broker.pipeline.forwarder(lane.origin.clone()),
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
        if data.epoch < receiver.epoch {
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
            self.idle_positions
                .insert(lane, Position { epoch: idle.epoch, frames: idle.taken_frames });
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
