//! The frames that wait for a link, sorted into flows by origin, destination and subject. Frames
//! keep their order within a flow, and flows may overtake each other.
//!
//! A router repeats a frame when no answer comes. On a slow line the repeats would pile up, so a
//! flow drops each waiting frame that a later one makes unnecessary.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use crate::network::wire::encode_frame;
use crate::proto::link::{RootFilter, Routed, frame, routed};

/// The limit of each [`Quota`]. Beyond it new frames are dropped, and their senders notice and
/// repeat them.
const MAX_QUEUED_BYTES: usize = 32 << 20;
const VERY_LARGE_BYTES: usize = 1 << 20;
/// The memory that a frame and its flow take beside the encoded bytes.
const OVERHEAD_BYTES: usize = 256;

/// What the frames of a flow are about.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Announcements,
    Resync,
    RetainedWants,
    RetainedPages,
    Progress,
    Demands,
    HubQueries,
    HubReports,
    /// This and `Data` hold the lane's root topic.
    Acks(String),
    Data(String),
    Tunnel(u64),
    Unknown,
}

/// Identifies a flow.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowKey {
    origin: String,
    destination: String,
    subject: Subject,
}

impl FlowKey {
    pub fn announcements(origin: &str, destination: &str) -> Self {
        let (origin, destination) = (origin.into(), destination.into());
        Self { origin, destination, subject: Subject::Announcements }
    }

    /// Whether the flow's frames go ahead of messages and retained values.
    pub fn is_control(&self) -> bool {
        !matches!(
            self.subject,
            Subject::Data(_) | Subject::Tunnel(_) | Subject::RetainedPages | Subject::HubReports
        )
    }
}

/// The parts of a frame that decide whether it is still needed.
#[derive(PartialEq)]
enum Summary {
    FullAnnouncement,
    Changes,
    Heartbeat,
    Request,
    Page { after: u64, filter: Option<RootFilter> },
    Ack { epoch: u64, gap: bool },
    Data { epoch: u64, is_probe: bool },
}

/// The runs of the two routers that a frame travels between.
#[derive(Clone, Copy, PartialEq)]
struct Runs {
    origin: u64,
    destination: u64,
}

/// The kinds of frame that each have [`MAX_QUEUED_BYTES`] to themselves.
#[derive(Clone, Copy)]
enum Quota {
    Control,
    Data,
    VeryLarge,
}

/// An encoded frame that waits for the link.
struct QueuedFrame {
    encoded: Bytes,
    runs: Runs,
    summary: Summary,
    quota: Quota,
}

impl QueuedFrame {
    fn new(routed: Routed) -> (FlowKey, Self) {
        let (subject, summary) = match &routed.kind {
            Some(routed::Kind::Announcement(announcement)) => (
                Subject::Announcements,
                match announcement.base {
                    None => Summary::FullAnnouncement,
                    Some(base) if base == announcement.version => Summary::Heartbeat,
                    Some(_) => Summary::Changes,
                },
            ),
            Some(routed::Kind::Resync(_)) => (Subject::Resync, Summary::Request),
            Some(routed::Kind::RetainedWant(_)) => (Subject::RetainedWants, Summary::Request),
            Some(routed::Kind::RetainedPage(page)) => (
                Subject::RetainedPages,
                Summary::Page { after: page.after, filter: page.filter.clone() },
            ),
            Some(routed::Kind::Ack(ack)) => {
                (Subject::Acks(ack.root.clone()), Summary::Ack { epoch: ack.epoch, gap: ack.gap })
            }
            Some(routed::Kind::Data(data)) => (
                Subject::Data(data.root.clone()),
                Summary::Data { epoch: data.epoch, is_probe: data.runs.is_empty() },
            ),
            Some(routed::Kind::Progress(_)) => (Subject::Progress, Summary::Request),
            Some(routed::Kind::Demands(demands)) => (
                Subject::Demands,
                if demands.is_complete { Summary::Request } else { Summary::Changes },
            ),
            Some(routed::Kind::HubQuery(_)) => (Subject::HubQueries, Summary::Request),
            Some(routed::Kind::HubReport(page)) => {
                (Subject::HubReports, Summary::Page { after: page.after, filter: None })
            }
            Some(routed::Kind::Tunnel(frame)) => (Subject::Tunnel(frame.id), Summary::Changes),
            None => (Subject::Unknown, Summary::Request),
        };
        let origin = routed.origin.clone().unwrap_or_default();
        let destination = routed.path.last().cloned().unwrap_or_default();
        let runs = Runs { origin: origin.run, destination: routed.destination_run };
        let key = FlowKey { origin: origin.name, destination, subject };
        let encoded = encode_frame(frame::Kind::Routed(routed));
        let quota = match encoded.len() {
            _ if key.is_control() => Quota::Control,
            ..VERY_LARGE_BYTES => Quota::Data,
            _ => Quota::VeryLarge,
        };
        (key, Self { encoded, runs, summary, quota })
    }

    fn cost(&self) -> usize {
        OVERHEAD_BYTES + self.encoded.len()
    }

    /// Whether this frame makes an earlier one of the same flow unnecessary.
    fn supersedes(&self, earlier: &Self) -> bool {
        use Summary::*;
        self.runs != earlier.runs
            || match (&self.summary, &earlier.summary) {
                (FullAnnouncement | Request | Page { .. }, _) | (_, Heartbeat) => true,
                (Ack { epoch, gap }, Ack { epoch: before, gap: had_gap }) => {
                    (epoch, gap) >= (before, had_gap)
                }
                (Data { epoch, .. }, Data { epoch: before, is_probe }) => {
                    epoch > before || (epoch == before && *is_probe)
                }
                _ => false,
            }
    }
}

#[derive(Default)]
struct Flow {
    /// The frame that the link has begun to send.
    in_progress: Option<QueuedFrame>,
    waiting: VecDeque<QueuedFrame>,
}

impl Flow {
    fn frames(&self) -> impl Iterator<Item = &QueuedFrame> {
        self.in_progress.iter().chain(&self.waiting)
    }
}

/// All flows of one link. A flow exists from its first frame until [`Flows::finish`] has ended its
/// last.
#[derive(Default)]
pub struct Flows {
    flows: BTreeMap<Arc<FlowKey>, Flow>,
    /// The memory that waiting frames take, indexed by [`Quota`].
    queued_bytes: [usize; 3],
    /// How many frames were dropped for lack of room.
    pub dropped: u64,
}

impl Flows {
    /// Queues or drops a frame. If the frame starts a new flow, it returns the flow's key.
    pub fn push(&mut self, routed: Routed) -> Option<Arc<FlowKey>> {
        let (key, frame) = QueuedFrame::new(routed);
        let Some(flow) = self.flows.get_mut(&key) else {
            // The first frame of a flow may go over the limit, so that the backlogs of other flows
            // cannot shut it out.
            if self.queued_bytes[frame.quota as usize] >= 2 * MAX_QUEUED_BYTES {
                self.dropped += 1;
                return None;
            }
            self.queued_bytes[frame.quota as usize] += frame.cost();
            let key = Arc::new(key);
            self.flows.insert(key.clone(), Flow { in_progress: None, waiting: [frame].into() });
            return Some(key);
        };
        let is_same =
            |other: &QueuedFrame| (other.runs, &other.summary) == (frame.runs, &frame.summary);
        if matches!(frame.summary, Summary::Page { .. }) && flow.frames().any(is_same) {
            return None;
        }
        while let Some(earlier) = flow.waiting.pop_back_if(|earlier| frame.supersedes(earlier)) {
            self.queued_bytes[earlier.quota as usize] -= earlier.cost();
        }
        if self.queued_bytes[frame.quota as usize] < MAX_QUEUED_BYTES
            || flow.frames().next().is_none()
        {
            self.queued_bytes[frame.quota as usize] += frame.cost();
            flow.waiting.push_back(frame);
        } else {
            self.dropped += 1;
        }
        None
    }

    pub fn holds_full_announcement(&self, key: &FlowKey, destination_run: u64) -> bool {
        let mut frames = self.flows.get(key).into_iter().flat_map(Flow::frames);
        frames.any(|frame| {
            frame.summary == Summary::FullAnnouncement && frame.runs.destination == destination_run
        })
    }

    /// The size of a flow's next frame.
    pub fn next_bytes(&self, key: &FlowKey) -> Option<usize> {
        Some(self.flows.get(key)?.waiting.front()?.encoded.len())
    }

    /// Starts sending a flow's next frame, and returns its bytes.
    pub fn begin(&mut self, key: &FlowKey) -> Option<Bytes> {
        let flow = self.flows.get_mut(key)?;
        let frame = flow.in_progress.insert(flow.waiting.pop_front()?);
        self.queued_bytes[frame.quota as usize] -= frame.cost();
        Some(frame.encoded.clone())
    }

    /// Ends the frame in progress, and returns whether the flow has another.
    pub fn finish(&mut self, key: &FlowKey) -> bool {
        let Some(flow) = self.flows.get_mut(key) else { return false };
        flow.in_progress = None;
        let has_more = !flow.waiting.is_empty();
        if !has_more {
            self.flows.remove(key);
        }
        has_more
    }
}
