//! What a protocol hands to the broker: the messages that have arrived together, sorted into one
//! batch for each root topic and class.

use std::sync::Arc;

use foldhash::HashSet;

use crate::broker::budget::{Budget, BudgetedBatch};
use crate::broker::scheduled::ScheduledBatch;
use crate::message::{Batch, BatchBuilder, Class, MessageDraft, Millis, Ranges, Tally};

/// A publication is full at either of these. That bounds the size of a block, and how far a
/// publisher can overshoot flow control.
const MAX_MESSAGES: u32 = 1024;
const MAX_BYTES: usize = 256 << 10;
/// How many of the latest segments are searched for one that a message can join.
const OPEN_SEGMENTS: usize = 16;

/// Why a message was refused. A producer's record stores the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum RefusalCode {
    /// The message was sent before, and the router has forgotten whether it was refused.
    UnknownOutcome = 0,
    Invalid = 1,
    TooLarge = 2,
    NotAuthorized = 3,
    DiskFull = 4,
    QueueFull = 5,
    /// The topic has PUB(DISABLED).
    Disabled = 6,
    NoSuchQueue = 7,
}

/// Messages that went to nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Counted in the order in which the publication was built.
    pub positions: Ranges,
    pub code: RefusalCode,
    pub reason: String,
}

/// Why a message is a dead letter. It becomes the message's `DeadLetterReason` property.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterReason {
    /// Delivering it has failed `max-deliveries` times.
    MaxDeliveries,
    /// Its consumer rejected it.
    Rejected,
    /// Its AMQP consumer settled it as `undeliverable-here`.
    UndeliverableHere,
    /// Its SMQP client took it for a duplicate, and did not show it to the application.
    HiddenByClient,
    /// It is larger than its AMQP consumer's link takes.
    TooLarge,
    /// It came from another router, and its queue was full.
    QueueFull,
    /// It came from another router, for a queue that does not exist.
    NoSuchQueue,
    /// It expired in a queue that has `dead-letter-expired`.
    Expired,
    /// The composite queues of several routers have sent it in a circle.
    CompositeLoop,
}

impl DeadLetterReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MaxDeliveries => "max-deliveries",
            Self::Rejected => "rejected",
            Self::UndeliverableHere => "undeliverable-here",
            Self::HiddenByClient => "hidden-by-client",
            Self::TooLarge => "too-large",
            Self::QueueFull => "queue-full",
            Self::NoSuchQueue => "no-such-queue",
            Self::Expired => "expired",
            Self::CompositeLoop => "composite-loop",
        }
    }
}

/// The messages of a publication that have one root topic and one class. It is stored as one block.
#[derive(Clone)]
pub struct Segment {
    pub class: Class,
    pub batch: Arc<BudgetedBatch>,
    /// Its messages' positions in the publication.
    pub positions: Ranges,
}

/// Messages that are accepted, and synced, as a whole.
#[derive(Default)]
pub struct Publication {
    pub(in crate::broker) segments: Vec<Segment>,
    /// The messages that are only stored for now, and routed when they are due.
    pub(in crate::broker) scheduled: Vec<ScheduledBatch>,
    /// The messages that were refused while it was built.
    pub(in crate::broker) refusals: Vec<Refusal>,
    /// Some message is to be retained.
    pub(super) retains: bool,
    /// All its topics have DEFPRESP(ASYNC), so the publisher may be answered before the sync.
    pub answers_early: bool,
    len: u32,
}

impl Publication {
    /// Batches from another router, each of one root topic and class.
    pub(super) fn forwarded(
        budget: &Arc<Budget>,
        batches: impl IntoIterator<Item = Batch>,
    ) -> Self {
        let mut publication = Self::default();
        for batch in batches.into_iter().filter(|batch| !batch.is_empty()) {
            let positions = (publication.len..publication.len + batch.len()).into();
            publication.len += batch.len();
            publication.retains |= batch
                .header_groups(0..batch.len())
                .any(|header_group| header_group.first.retain_stamp().is_some());
            publication.segments.push(Segment {
                class: batch.get(0).class,
                batch: budget.charge(batch),
                positions,
            });
        }
        publication
    }

    /// Adds another publication's messages after its own, but not that one's refusals.
    pub(in crate::broker) fn append(&mut self, other: Self) {
        self.segments.extend(other.segments);
        self.scheduled.extend(other.scheduled);
        (self.len, self.retains) = (self.len + other.len, self.retains || other.retains);
    }

    /// The messages that were not refused while it was built, scheduled ones included.
    pub(in crate::broker) fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.segments.iter().for_each(|segment| tally += segment.batch.tally());
        self.scheduled.iter().for_each(|scheduled| tally += scheduled.batch.tally());
        tally
    }

    /// Refused messages included.
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

struct OpenSegment {
    root: Box<str>,
    class: Class,
    batch: BatchBuilder,
    positions: Ranges,
    /// The topics of its messages. They are noted only if its root has an earlier segment.
    topics: Option<HashSet<Box<str>>>,
}

impl OpenSegment {
    /// Whether it has a message that `draft` may not pass. A difference in priority allows that.
    fn must_precede(&self, draft: &MessageDraft<'_>) -> bool {
        self.class.priority == draft.class.priority
            && self.topics.as_ref().is_some_and(|topics| topics.contains(draft.topic.internal()))
    }
}

/// Encodes messages into a publication, and checks nothing. Clients' messages go through a
/// `PublicationBuilder` instead.
#[derive(Default)]
pub struct PublicationWriter {
    segments: Vec<OpenSegment>,
    /// The scheduled messages, and the due time of each.
    scheduled: Option<Box<(BatchBuilder, Vec<Millis>)>>,
    refusals: Vec<Refusal>,
    len: u32,
    bytes: usize,
    expected_bytes: usize,
}

impl PublicationWriter {
    /// About this much is about to be pushed, so the first batch need not grow in steps.
    pub fn expect(&mut self, bytes: usize) {
        self.expected_bytes = bytes;
    }

    /// The size of the first batch if all its messages are like `first`. A batch that outgrows its room is
    /// copied, and so is one that uses less than half of it.
    fn take_expected_room(&mut self, first: &MessageDraft<'_>) -> usize {
        let (expected, size) = (std::mem::take(&mut self.expected_bytes), first.encoded_len());
        let count = (expected / (first.body.len() + first.topic.internal().len()).max(1))
            .min(MAX_BYTES.div_ceil(size))
            .min(MAX_MESSAGES as usize);
        (count * size).min(expected + expected / 4).max(size)
    }

    /// The position of the next message.
    pub fn position(&self) -> u32 {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.len >= MAX_MESSAGES || self.bytes >= MAX_BYTES
    }

    /// Adds a message whose topic has this `root`, and returns the index of its segment.
    pub fn push(&mut self, root: &str, draft: &MessageDraft<'_>) -> usize {
        let (topic, mut has_same_root) = (draft.topic.internal(), false);
        let recent = self.segments.iter().enumerate().rev().take(OPEN_SEGMENTS);
        // Segments are queued in their order. So a message cannot join one that lies before a
        // message on its own topic.
        let open = recent
            .filter(|(_, segment)| *segment.root == *root)
            .inspect(|_| has_same_root = true)
            .find(|(_, segment)| segment.class == draft.class || segment.must_precede(draft))
            .filter(|(_, segment)| segment.class == draft.class);
        let index = open.map(|(index, _)| index).unwrap_or_else(|| {
            let (mut batch, positions): (BatchBuilder, _) = Default::default();
            batch.reserve(self.take_expected_room(draft));
            self.segments.push(OpenSegment {
                root: root.into(),
                class: draft.class,
                batch,
                positions,
                topics: has_same_root.then(HashSet::default),
            });
            self.segments.len() - 1
        });
        if let Some(topics) =
            self.segments[index].topics.as_mut().filter(|all| !all.contains(topic))
        {
            topics.insert(topic.into());
        }
        self.add_to(index, |batch| batch.push(draft));
        index
    }

    /// Adds a message that differs only in its body from the last one of a segment.
    #[inline]
    pub fn push_with_same_headers(&mut self, segment: usize, body: &[u8]) {
        self.add_to(segment, |batch| batch.push_with_same_headers(body));
    }

    #[inline]
    fn add_to(&mut self, index: usize, push: impl FnOnce(&mut BatchBuilder)) {
        let segment = &mut self.segments[index];
        let before = segment.batch.size();
        push(&mut segment.batch);
        segment.positions.insert(self.len..self.len + 1);
        self.bytes += segment.batch.size() - before;
        self.len += 1;
    }

    /// Adds a message that is to wait until `due`.
    pub fn push_scheduled(&mut self, draft: &MessageDraft<'_>, due: Millis) {
        let (batch, dues) = &mut **self.scheduled.get_or_insert_default();
        let before = batch.size();
        batch.push(draft);
        dues.push(due);
        self.bytes += batch.size() - before;
        self.len += 1;
    }

    /// Gives the next position to a message that is refused.
    pub fn refuse(&mut self, code: RefusalCode, reason: String) {
        let position = self.len..self.len + 1;
        match self.refusals.last_mut() {
            Some(last) if last.code == code && last.reason == reason => {
                last.positions.insert(position)
            }
            _ => self.refusals.push(Refusal { positions: position.into(), code, reason }),
        }
        self.len += 1;
    }

    /// From here on the messages count against the memory budget.
    pub fn finish(self, budget: &Arc<Budget>) -> Publication {
        let segments =
            self.segments.into_iter().map(|OpenSegment { class, batch, positions, .. }| Segment {
                class,
                batch: budget.charge(batch.finish()),
                positions,
            });
        let scheduled = self.scheduled.map(|scheduled| {
            let (batch, dues) = *scheduled;
            ScheduledBatch { batch: budget.charge(batch.finish()), dues }
        });
        Publication {
            segments: segments.collect(),
            scheduled: Vec::from_iter(scheduled),
            refusals: self.refusals,
            len: self.len,
            ..Publication::default()
        }
    }
}
