//! Which queue is to get which of a segment's messages, before any limit is applied.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::copies::{Copies, Handling};
use super::duplicates::Digest;
use super::publication::{DeadLetterReason, RefusalCode, Segment};
use super::recipient::{IndexedRecipients, Recipient};
use super::route::{Origin, Route, RouteFinder};
use crate::access::Refused;
use crate::broker::drops::DropReason;
use crate::broker::queue::{HardLimit, OverflowRule, Queue, RootPolicy};
use crate::broker::subscriptions::{Root, Subscription};
use crate::broker::topic_cache::TopicCache;
use crate::message::{Batch, BatchBuilder, HeaderGroup, Message, Ranges, Reading, Stamp};
use crate::store::QueueId;

/// Counts messages since the router started.
#[derive(Default)]
pub struct PublishCounters {
    pub accepted: AtomicU64,
    /// Those of the accepted messages that no subscription, queue or router wanted.
    pub unmatched: AtomicU64,
}

/// Where a plan's segment comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// From the publication.
    Published,
    /// It holds a composite queue's rewritten copies.
    Bound,
    /// It is the segment of the plan before, in the other persistence.
    Converted,
}

/// Why a composite queue does not pass a message on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompositeFault {
    /// The message has come through this composite queue before.
    Loop,
    /// Its copies would make the commit too large.
    TooLarge,
    /// One of its topics has PUB(DISABLED). That stops only a message that can still be refused.
    Disabled,
}

impl CompositeFault {
    pub fn refusal(self) -> (RefusalCode, String) {
        match self {
            Self::Loop => (RefusalCode::Invalid, "composite queues form a loop".into()),
            Self::TooLarge => (
                RefusalCode::TooLarge,
                "the composite queue's copies are too large for one commit; send less at a time"
                    .into(),
            ),
            Self::Disabled => (RefusalCode::Disabled, Refused::PublishingDisabled.to_string()),
        }
    }

    /// What becomes of a message that cannot be refused. With `None` it goes on.
    pub fn dead_letter_reason(self) -> Option<DeadLetterReason> {
        match self {
            Self::Loop => Some(DeadLetterReason::CompositeLoop),
            Self::TooLarge => Some(DeadLetterReason::TooLarge),
            Self::Disabled => None,
        }
    }
}

/// What is to happen to the messages of one segment. Positions are counted within the segment.
pub struct Plan<'a> {
    pub segment: Cow<'a, Segment>,
    pub root_name: Cow<'a, str>,
    pub role: Role,
    /// For each message, its position in the published segment. `None` if that is its own.
    pub sources: Option<Vec<u32>>,
    /// Holding the root keeps its lanes from being deleted before the copies are reserved.
    root: Option<Arc<Root>>,
    pub policy: RootPolicy,
    /// The ranges cover the segment, in order.
    pub handlings: Vec<(Range<u32>, Handling)>,
    pub copies: Vec<Copies>,
    /// The messages that go to nobody: refused ones, and duplicates on the root topic.
    pub refused: Ranges,
    /// The messages for a queue or a router that does not exist.
    pub unroutable: Ranges,
    /// Queues that match and are not to get these messages.
    missed: Vec<(Arc<Queue>, DropReason, Range<u32>)>,
    /// The messages to count for absent clients whose policy asks for notifications.
    arrivals: Vec<(Arc<Subscription>, Range<u32>)>,
    pub unmatched: u32,
    /// Some route has a composite queue, a `persistence-mode` or a `duplicate-window`. The fields
    /// below are used only then.
    pub needs_expansion: bool,
    /// The messages for a composite queue, until expansion has followed its bindings.
    pub to_composite: Ranges,
    pub faults: BTreeMap<u32, CompositeFault>,
    /// The root topic's window.
    pub duplicate_window: Option<Duration>,
    /// Each message's id, if any window applies.
    pub ids: Vec<Option<Digest>>,
    /// All its copies are in the next plan, which has the other persistence.
    pub is_wholly_converted: bool,
}

/// The queues that get only some of the messages.
type Selected = BTreeMap<(QueueId, HardLimit), (Arc<Queue>, Ranges)>;

fn positions_for<'a>(selected: &'a mut Selected, recipient: &Recipient) -> &'a mut Ranges {
    let entry = selected.entry((recipient.queue.id(), recipient.hard_limit));
    &mut entry.or_insert_with(|| (recipient.queue.clone(), Ranges::default())).1
}

fn stamped(segment: &Segment, stamp: &Stamp) -> Segment {
    let (batch, mut builder) = (&segment.batch, BatchBuilder::default());
    builder.reserve(batch.tally().bytes as usize + batch.len() as usize * (stamp.size() + 4));
    for headers in batch.header_groups(0..batch.len()) {
        builder.push_with_note(&headers.first, headers.bodies().skip(1), stamp.field());
    }
    let batch = batch.budget().charge(builder.finish());
    Segment { class: segment.class, batch, positions: segment.positions.clone() }
}

impl<'a> Plan<'a> {
    fn empty(segment: Cow<'a, Segment>, root_name: Cow<'a, str>) -> Self {
        Self {
            segment,
            root_name,
            role: Role::Published,
            sources: None,
            root: None,
            policy: RootPolicy::default(),
            handlings: Vec::new(),
            copies: Vec::new(),
            refused: Ranges::default(),
            unroutable: Ranges::default(),
            missed: Vec::new(),
            arrivals: Vec::new(),
            unmatched: 0,
            needs_expansion: false,
            to_composite: Ranges::default(),
            faults: BTreeMap::new(),
            duplicate_window: None,
            ids: Vec::new(),
            is_wholly_converted: false,
        }
    }

    /// With a `stamp`, the copies of a topic's messages are given that.
    pub fn new(
        finder: &RouteFinder,
        mut segment: Cow<'a, Segment>,
        origin: &Origin,
        stamp: Option<&Stamp>,
        routes: &mut TopicCache<Arc<Route>>,
    ) -> Self {
        if let (Some(stamp), Origin::Client(_)) = (stamp, origin)
            && segment.batch.get(0).queue().is_none()
        {
            segment = Cow::Owned(stamped(&segment, stamp));
        }
        let shared;
        let (batch, root_name): (&Batch, _) = match &segment {
            &Cow::Borrowed(segment) => {
                (&segment.batch, Cow::Borrowed(segment.batch.get(0).topic().root()))
            }
            Cow::Owned(segment) => {
                shared = segment.batch.clone();
                (&shared, Cow::Owned(shared.get(0).topic().root().to_owned()))
            }
        };
        let (len, root) = (batch.len(), finder.tree.root(&root_name));
        let mut plan = Self { root, ..Self::empty(segment, root_name) };
        let (mut selected, mut header_groups) =
            (Selected::new(), batch.header_groups(0..len).peekable());
        while let Some(HeaderGroup { first, positions: mut span, .. }) = header_groups.next() {
            let has_same_route = |next: &HeaderGroup<'_>| {
                next.first.topic_bytes() == first.topic_bytes()
                    && next.first.predicates().eq(first.predicates())
            };
            while let Some(next) = header_groups.next_if(has_same_route) {
                span.end = next.positions.end;
            }
            let route = finder.cached_route(routes, &mut plan.root, &first, origin);
            plan.follow(finder, &route, span, &mut selected);
        }
        let selected = selected.into_iter().filter(|(_, (_, positions))| !positions.is_empty());
        plan.copies.extend(selected.map(|((_, hard_limit), (queue, positions))| {
            Copies::new(queue, (positions.count() < len).then_some(positions), hard_limit)
        }));
        plan
    }

    fn follow(
        &mut self,
        finder: &RouteFinder,
        route: &Route,
        span: Range<u32>,
        selected: &mut Selected,
    ) {
        let batch = &self.segment.batch;
        self.policy = route.policy;
        self.needs_expansion |= route.needs_expansion;
        self.duplicate_window = route.duplicate_window;
        if route.is_unroutable {
            self.unroutable.insert(span.clone());
        } else if route.is_composite {
            self.to_composite.insert(span.clone());
        } else if route.recipients.is_empty() {
            self.unmatched += span.len() as u32;
        }
        match self.handlings.last_mut() {
            Some((last, handling)) if *handling == route.handling => last.end = span.end,
            _ => self.handlings.push((span.clone(), route.handling)),
        }
        self.missed.extend(
            route
                .withheld
                .iter()
                .map(|queue| (queue.clone(), DropReason::NotAuthorized, span.clone())),
        );
        if let Some(spread) = &route.spread {
            return spread.divide(batch, span, &finder.turn, |index, range| {
                positions_for(selected, &route.recipients[index]).insert(range)
            });
        }
        let read = |message: &Message<'_>| {
            let reading = route.has_gates.then(|| Stamp::read(message, finder.clocks.me));
            reading.flatten().unwrap_or(Reading::UNSTAMPED)
        };
        let (mut weakest, mut strongest) = (Reading::UNSTAMPED, Reading::UNSTAMPED);
        if route.has_gates {
            strongest = Reading::UNKNOWN;
            for reading in batch.header_groups(span.clone()).map(|headers| read(&headers.first)) {
                (weakest, strongest) = (weakest.weakest(reading), strongest.strongest(reading));
            }
        }
        let mut others = &route.recipients[..];
        if let Some(IndexedRecipients { first, index }) = route.indexed.as_deref() {
            let indexed;
            (others, indexed) = others.split_at(*first);
            for HeaderGroup { first: message, positions, .. } in batch.header_groups(span.clone()) {
                for recipient in index.candidates(&message).map(|number| &indexed[number as usize])
                {
                    if recipient.takes(&message, read(&message)) {
                        positions_for(selected, recipient).insert(positions.clone());
                    }
                }
            }
        }
        for recipient in others.iter().filter(|recipient| !recipient.takes_none(strongest)) {
            let takes_all = recipient.takes_all(weakest);
            if let Some(reason) = recipient.misses(self.segment.class) {
                self.missed.push((recipient.queue.clone(), reason, span.clone()));
                continue;
            }
            let reported = recipient.reported.iter().filter(|_| !recipient.queue.has_consumers());
            self.arrivals.extend(reported.map(|subscription| (subscription.clone(), span.clone())));
            if takes_all && span == (0..batch.len()) {
                self.copies.push(Copies::new(recipient.queue.clone(), None, recipient.hard_limit));
                continue;
            }
            let positions = positions_for(selected, recipient);
            if takes_all {
                positions.insert(span.clone());
            } else {
                let taken = batch.header_groups(span.clone()).filter(|header_group| {
                    recipient.takes(&header_group.first, read(&header_group.first))
                });
                taken.for_each(|header_group| positions.insert(header_group.positions));
            }
        }
    }

    /// The plan for those of this plan's copies that are made from `segment` instead.
    pub fn converted(&self, segment: Segment, copies: Vec<Copies>) -> Self {
        Self {
            role: Role::Converted,
            sources: self.sources.clone(),
            policy: self.policy,
            handlings: self.handlings.clone(),
            copies,
            duplicate_window: self.duplicate_window,
            ids: self.ids.clone(),
            ..Self::empty(Cow::Owned(segment), self.root_name.clone())
        }
    }

    /// The position in the published segment of the message that this one derives from.
    pub fn source_of(&self, position: u32) -> u32 {
        self.sources.as_ref().map_or(position, |sources| sources[position as usize])
    }

    pub fn handling_at(&self, position: u32) -> Handling {
        let index = self.handlings.partition_point(|(span, _)| span.end <= position);
        self.handlings[index].1
    }

    /// Whether the message is persistent, and stays so in this plan.
    pub fn is_to_be_synced(&self, position: u32) -> bool {
        self.segment.class.persistent
            && match self.role {
                Role::Converted => self.copies.iter().any(|copies| copies.includes(position)),
                Role::Published | Role::Bound => !self.is_wholly_converted,
            }
    }

    /// Makes no copy of these messages, and forgets the queues that are left with none.
    pub fn leave_out(&mut self, positions: Ranges) {
        if !positions.is_empty() {
            let len = self.segment.batch.len();
            self.copies.iter_mut().for_each(|copies| copies.remove(&positions, len));
            self.unroutable = self.unroutable.without(&positions);
            self.faults.retain(|at, _| !positions.contains(*at));
            positions.iter().for_each(|range| self.refused.insert(range));
        }
        self.copies.retain(|copies| copies.positions.as_ref().is_none_or(|left| !left.is_empty()));
    }

    /// To be called after admission. It counts the messages, and merges the copies for each queue.
    /// A session's filters can have different limits, but its messages must stay in order.
    pub fn conclude(&mut self, counters: &PublishCounters) {
        let len = self.segment.batch.len();
        self.copies.dedup_by(|later, first| {
            let is_same_queue = Arc::ptr_eq(&later.queue, &first.queue);
            if is_same_queue {
                first.positions =
                    Some(first.positions(len).iter().chain(later.positions(len).iter()).collect());
                first.rule =
                    if let OverflowRule::Trim(_) = later.rule { later.rule } else { first.rule };
            }
            is_same_queue
        });
        let accepted_of = |span: &Range<u32>| u64::from(self.refused.gaps(span.clone()).count());
        self.missed
            .iter()
            .for_each(|(queue, reason, span)| queue.count_drops(*reason, accepted_of(span)));
        self.arrivals
            .iter()
            .for_each(|(subscription, span)| subscription.note_arrivals(accepted_of(span)));
        let accepted = u64::from(len - self.refused.count());
        if self.role == Role::Published {
            counters.accepted.fetch_add(accepted, Ordering::Relaxed);
            counters.unmatched.fetch_add(accepted.min(self.unmatched.into()), Ordering::Relaxed);
        }
        if let Some(root) = &self.root {
            root.published.fetch_add(accepted, Ordering::Relaxed);
        }
    }
}
