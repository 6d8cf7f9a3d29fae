//! Decides what a link sends next, chunk by chunk.
//!
//! A control frame that fits into one chunk goes first. All other frames take turns: this router's
//! lanes, each lane that it relays, retained pages and long announcements. A turn is one frame, or
//! one part of a **large** frame, so that a large message holds up only its own lane.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::flows::{FlowKey, Flows};
use super::round_robin::RoundRobin;
use crate::network::wire::encode_frame;
use crate::proto::link::{Chunk, Routed, Routes, frame};
use crate::store::QueueId;

/// How many large frames may be under way at once. Both ends hold each of them in memory.
pub const MAX_LARGE_FRAMES: usize = 1024;
/// The total size of the large frames that may be under way at once, not counting the largest.
pub const MAX_INTERLEAVED_BYTES: usize = 32 << 20;
/// Control frames give way to one chunk of data after this many chunks' worth.
const CONTROL_CHUNKS: usize = 3;

/// A frame that is not large ends before another begins, so they all use one stream.
const ORDINARY_STREAM: u32 = 0;
const CONTROL_STREAM: u32 = 1;
const FIRST_LARGE_STREAM: u32 = 2;

/// The sizes that suit a link at its present rate.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub chunk_bytes: usize,
    /// How much a lane should put into one frame. A frame of more than twice this is *large*.
    pub frame_bytes: usize,
    /// Whether the neighbour can take a frame in the middle of another.
    pub can_interleave: bool,
}

impl Sizes {
    /// How much one source may send before the next has its turn.
    fn turn_bytes(self) -> usize {
        if self.can_interleave { 2 * self.frame_bytes } else { usize::MAX }
    }
}

/// What a lane may send in its turn.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The size to aim for.
    pub frame_bytes: u64,
    /// The most that the link can take now. Only a frame with one large message comes near it.
    pub max_bytes: u64,
}

/// A lane's answer when it is asked for a frame.
pub enum Offer {
    Frame(Bytes),
    Nothing,
    /// The lane's next message exceeds the allowance. The lane is asked again when a large frame
    /// has ended.
    TooLarge,
}

impl Offer {
    pub fn frame(routed: Routed) -> Self {
        Self::Frame(encode_frame(frame::Kind::Routed(routed)))
    }
}

/// Something that has frames to send.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// The routes that this router advertises.
    Routes,
    /// Queued frames: this router's control frames and retained pages, and all that it relays.
    Flow(Arc<FlowKey>),
    /// One of this router's own lanes. Its queue is read only when the link can take a frame.
    Lane(QueueId),
}

/// A source that waits for its turn, or has it.
struct Turn {
    source: Source,
    /// If the source has begun a frame: the frame's stream, and its bytes that are still to be
    /// sent.
    unfinished: Option<(u32, Bytes)>,
}

/// All that one link has to send. A source is in at most one of `control`, `turns`, `current` and
/// `too_large`, and at most once.
#[derive(Default)]
pub struct Outbox {
    pub flows: Flows,
    /// The encoded routes, until they are sent.
    routes: Option<Bytes>,
    /// Whether [`Source::Routes`] is scheduled.
    has_routes_source: bool,
    /// The lanes that are scheduled.
    lanes: BTreeSet<QueueId>,
    /// The sources whose frames go first, as long as they fit into one chunk.
    control: VecDeque<Source>,
    turns: RoundRobin<Source, Turn>,
    /// A source that has sent less than this in a round is served first. It is half a frame.
    sparse_bytes: usize,
    /// The turn in progress, and how many more bytes it may send.
    current: Option<(Turn, usize)>,
    /// The sources whose next frame must wait until a large frame has ended.
    too_large: Vec<Source>,
    /// The size of each large frame that is under way, by stream.
    large: BTreeMap<u32, usize>,
    control_bytes_in_a_row: usize,
}

impl Outbox {
    pub fn push(&mut self, routed: Routed) {
        if let Some(key) = self.flows.push(routed) {
            self.enqueue(Source::Flow(key));
        }
    }

    pub fn push_routes(&mut self, routes: Routes) {
        self.routes = Some(encode_frame(frame::Kind::Routes(routes)));
        if !std::mem::replace(&mut self.has_routes_source, true) {
            // A router ignores announcements from one that it has no route to.
            self.control.push_front(Source::Routes);
        }
    }

    /// Gives a lane turns until it has nothing to send. It returns `false` if the lane was
    /// scheduled already.
    pub fn schedule(&mut self, lane: QueueId) -> bool {
        let is_new = self.lanes.insert(lane);
        if is_new {
            self.enqueue(Source::Lane(lane));
        }
        is_new
    }

    fn enqueue(&mut self, source: Source) {
        match &source {
            Source::Routes => self.control.push_front(source),
            Source::Flow(key) if key.is_control() => self.control.push_back(source),
            _ => self.turns.push(
                &source.clone(),
                Turn { source, unfinished: None },
                self.sparse_bytes,
            ),
        }
    }

    pub fn next_chunk(
        &mut self,
        sizes: Sizes,
        mut poll_lane: impl FnMut(QueueId, Allowance) -> Offer,
    ) -> Option<Chunk> {
        self.sparse_bytes = sizes.frame_bytes / 2;
        let may_pass = sizes.can_interleave || self.current.is_none();
        let has_had_its_share = self.control_bytes_in_a_row >= CONTROL_CHUNKS * sizes.chunk_bytes;
        if may_pass
            && !has_had_its_share
            && let Some(chunk) = self.next_control(sizes)
        {
            return Some(chunk);
        }
        self.control_bytes_in_a_row = 0;
        self.next_in_turn(sizes, &mut poll_lane)
            .or_else(|| self.next_control(sizes))
            .or_else(|| self.next_in_turn(sizes, &mut poll_lane))
    }

    /// The next control frame that fits into one chunk. A longer one has to take turns with the
    /// data.
    fn next_control(&mut self, sizes: Sizes) -> Option<Chunk> {
        while let Some(source) = self.control.pop_front() {
            if self.queued_bytes(&source).is_some_and(|bytes| bytes > sizes.chunk_bytes) {
                self.turns.push_back(Turn { source, unfinished: None });
                continue;
            }
            let data = self.begin_queued(&source);
            self.finish(source);
            if let Some(data) = data {
                self.control_bytes_in_a_row += data.len();
                let stream = if sizes.can_interleave { CONTROL_STREAM } else { ORDINARY_STREAM };
                return Some(Chunk { data, stream, ..Chunk::default() });
            }
        }
        None
    }

    /// The next chunk of the source whose turn it is.
    fn next_in_turn(
        &mut self,
        sizes: Sizes,
        poll_lane: &mut impl FnMut(QueueId, Allowance) -> Offer,
    ) -> Option<Chunk> {
        while self.current.is_none() {
            let turn = self.turns.pop()?;
            let turn = match turn.unfinished {
                Some(_) => Some(turn),
                None => self.begin(turn.source, sizes, poll_lane),
            };
            self.current = turn.map(|turn| (turn, sizes.turn_bytes()));
        }
        let (Turn { source, unfinished }, bytes_left) = self.current.take()?;
        let (stream, mut rest) = unfinished?;
        let data = rest.split_to(rest.len().min(sizes.chunk_bytes));
        let (more, bytes_left) = (!rest.is_empty(), bytes_left.saturating_sub(data.len()));
        self.turns.note_sent(&source, data.len());
        if more {
            let turn = Turn { source, unfinished: Some((stream, rest)) };
            if bytes_left == 0 && stream != ORDINARY_STREAM {
                self.turns.push_back(turn);
            } else {
                self.current = Some((turn, bytes_left));
            }
        } else {
            if self.large.remove(&stream).is_some() {
                std::mem::take(&mut self.too_large)
                    .into_iter()
                    .for_each(|source| self.enqueue(source));
            }
            self.finish(source);
        }
        Some(Chunk { data, more, stream, ..Chunk::default() })
    }

    /// Takes a source's next frame, if it has one that may begin.
    fn begin(
        &mut self,
        source: Source,
        sizes: Sizes,
        poll_lane: &mut impl FnMut(QueueId, Allowance) -> Offer,
    ) -> Option<Turn> {
        let room = self.room_for_large_frame();
        let max_bytes = room.max(sizes.turn_bytes());
        let encoded = if let Source::Lane(lane) = source {
            let frame_bytes = sizes.frame_bytes as u64;
            match poll_lane(lane, Allowance { frame_bytes, max_bytes: max_bytes as u64 }) {
                Offer::Frame(encoded) => Some(encoded),
                Offer::TooLarge => None,
                Offer::Nothing => {
                    self.lanes.remove(&lane);
                    return None;
                }
            }
        } else if self.queued_bytes(&source).is_some_and(|bytes| bytes > max_bytes) {
            None
        } else {
            self.begin_queued(&source)
        };
        let Some(encoded) = encoded else {
            self.too_large.push(source);
            return None;
        };
        let mut stream = ORDINARY_STREAM;
        if encoded.len() > sizes.turn_bytes() && encoded.len() <= room {
            stream = (FIRST_LARGE_STREAM..).find(|stream| !self.large.contains_key(stream))?;
            self.large.insert(stream, encoded.len());
        }
        Some(Turn { source, unfinished: Some((stream, encoded)) })
    }

    /// The size of the largest frame that may begin as a large frame now.
    fn room_for_large_frame(&self) -> usize {
        let total: usize = self.large.values().sum();
        match self.large.values().max() {
            _ if self.large.len() >= MAX_LARGE_FRAMES => 0,
            Some(largest) if total > MAX_INTERLEAVED_BYTES => {
                MAX_INTERLEAVED_BYTES.saturating_sub(total - largest)
            }
            _ => usize::MAX,
        }
    }

    fn queued_bytes(&self, source: &Source) -> Option<usize> {
        match source {
            Source::Routes => self.routes.as_ref().map(Bytes::len),
            Source::Flow(key) => self.flows.next_bytes(key),
            Source::Lane(_) => None,
        }
    }

    fn begin_queued(&mut self, source: &Source) -> Option<Bytes> {
        match source {
            Source::Routes => self.routes.take(),
            Source::Flow(key) => self.flows.begin(key),
            Source::Lane(_) => None,
        }
    }

    /// Notes that a source's frame has ended, and schedules the source again if it may have
    /// another.
    fn finish(&mut self, source: Source) {
        let has_more = match &source {
            Source::Routes => {
                self.has_routes_source = self.routes.is_some();
                self.has_routes_source
            }
            Source::Flow(key) => self.flows.finish(key),
            Source::Lane(_) => true,
        };
        if has_more {
            self.enqueue(source);
        }
    }
}
