//! What all the parts of a cluster work with.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::Bytes;
use prost::Message as _;

use super::gate::LaneGate;
use super::messages::{Claim, Content, Envelope, Parcel};
use super::peers::Peers;
use crate::broker::publish::Pipeline;
use crate::broker::queue::{Closed, Consumer, HeldDeliveries, Queue};
use crate::broker::subscriptions::{Residence, Resumable, Subscriptions};
use crate::message::{Batch, Class, Message, MessageDraft, Millis, Tally};
use crate::names::RouterName;
use crate::proto::link::routed;
use crate::signal::Signals;
use crate::store::{Journal, Key, Mutation, QueueId, Ticket, Urgency};
use crate::topic::{LaneRoot, Topic};

/// The most that one parcel holds. A message that is larger goes alone.
const PARCEL: Tally = Tally { count: 1024, bytes: 256 << 10 };
/// Parcels are made only while a lane holds less than this, so a backlog is not on disk twice, and
/// the queues take turns.
const MAX_LANE_BYTES: u64 = 2 << 20;

/// Says which part has work to do. The parts run in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// The other routers, the shared subscriptions or the settings have changed.
    Refresh,
    /// A clock has risen, or the commit that follows that is done.
    Round,
    /// A lane to this router has had messages acknowledged.
    Lanes(RouterName),
    Confirmations,
    Claims(Resumable),
    /// A parcel for this queue may be committed.
    Inheritance(QueueId),
    Departure(QueueId),
    Pool(u64),
    /// Sessions and durables are to be introduced to a new member, or handed over by one that drains.
    Survey,
}

pub struct Context {
    pub me: RouterName,
    pub pipeline: Arc<Pipeline>,
    pub signals: Arc<Signals<Task>>,
    pub peers: Peers,
    /// It is closed during a reunion.
    pub gate: Arc<LaneGate>,
    pub is_draining: bool,
    /// What this router has said to itself. It is handled within the same commit.
    pub loopback: VecDeque<Content>,
    /// The frames for the network to send. Any of them may be lost.
    pub frames: Vec<(RouterName, routed::Kind)>,
}

/// Messages that a forwarder has taken. They must be given to [`Context::send_parcel`].
pub struct Taken {
    held: HeldDeliveries,
    pub batches: Vec<Bytes>,
}

impl Taken {
    pub fn count(&self) -> u64 {
        self.held.count()
    }
}

impl Context {
    pub fn subscriptions(&self) -> &Subscriptions {
        &self.pipeline.subscriptions
    }

    pub fn journal(&self) -> &Journal {
        self.pipeline.routes.queues.context().store.journal()
    }

    pub fn queue(&self, id: QueueId) -> Option<Arc<Queue>> {
        self.pipeline.routes.queues.get(id)
    }

    /// The time of the last upkeep.
    pub fn now(&self) -> Millis {
        self.pipeline.routes.queues.context().last_upkeep().unwrap_or_default().wall
    }

    /// A number that this router has never used, and never will again.
    pub fn new_id(&self) -> u64 {
        self.journal().take_seqs(1).0
    }

    pub fn waker(&self, task: Task) -> Waker {
        self.signals.waker(task)
    }

    /// Whether the router is this one, or one whose messages are worth waiting for.
    pub fn is_near(&self, router: &RouterName) -> bool {
        *router == self.me || self.peers.is_near(router)
    }

    pub fn put(&self, key: Key, record: &impl prost::Message) {
        self.journal().submit([Mutation::put(key, record)], Urgency::Lazy);
    }

    pub fn delete(&self, key: Key) {
        self.journal().submit([Mutation::Delete(key)], Urgency::Lazy);
    }

    /// Sends a message that arrives exactly once, however long the router is away.
    pub fn send(&mut self, to: &RouterName, content: Content) {
        self.send_with(to, content, Vec::new());
    }

    pub fn send_to_members(&mut self, content: Content) {
        for member in Vec::from_iter(self.peers.members().map(|(name, _)| name.clone())) {
            self.send(&member, content.clone());
        }
    }

    /// Claims a session or a durable that is here, in case another member has one too.
    pub fn claim_existing(&mut self, name: &Resumable) {
        if let Residence::Movable { opening, owner } = self.subscriptions().residence(name) {
            self.send_to_members(Content::Claim(Claim::of_existing(
                name,
                opening,
                (&*owner).into(),
            )));
        }
    }

    fn send_with(&mut self, to: &RouterName, content: Content, mutations: Vec<Mutation>) -> Ticket {
        tracing::trace!(from = %self.me, %to, ?content, "cluster message");
        if *to == self.me {
            self.loopback.push_back(content);
            return self.journal().submit(mutations, Urgency::Immediate);
        }
        let root = match content {
            Content::Parcel(_) | Content::Report(_) => LaneRoot::BACKLOGS,
            _ => LaneRoot::CLAIMS,
        };
        let body = Envelope { content: Some(content) }.encode_to_vec();
        let (topic, class) =
            (Topic::from_internal_unchecked(root), Class { persistent: true, ..Class::default() });
        let batch = Batch::from(&MessageDraft {
            time: self.now(),
            ..MessageDraft::new(topic, class, &body)
        });
        self.pipeline.put_into_lane(to, root, &self.pipeline.publication_of([batch]), mutations)
    }

    /// Whether the lane to a router takes another parcel. If not, [`Task::Lanes`] is raised once it may.
    pub fn has_room_for_parcel(&self, to: &RouterName) -> bool {
        let root = self.pipeline.routes.tree.root(LaneRoot::BACKLOGS);
        let Some(lane) = root.and_then(|root| root.existing_lane(to)) else { return true };
        let has_room = || lane.stats().waiting.bytes < MAX_LANE_BYTES;
        has_room() || {
            lane.watch(&self.waker(Task::Lanes(to.clone())));
            has_room()
        }
    }

    /// Takes a forwarder's next messages, and encodes those that are `wanted`.
    pub fn poll_take(
        &self,
        forwarder: &Consumer,
        wanted: impl Fn(&Message<'_>) -> bool,
        waker: &Waker,
    ) -> Poll<Result<Taken, Closed>> {
        forwarder.poll_take(PARCEL, self.now(), waker).map_ok(|deliveries| {
            let held = forwarder.hold(deliveries.iter().map(|delivery| delivery.tags()));
            Taken { batches: held.pack(wanted), held }
        })
    }

    /// Takes messages out of their queue, in the commit that puts their parcel into the lane.
    pub fn send_parcel(&mut self, to: &RouterName, taken: Taken, parcel: Parcel) {
        let Taken { held, batches } = taken;
        let ticket = match batches.is_empty() {
            true => self.journal().submit(held.settlement(), Urgency::Lazy),
            false => {
                let parcel = Content::Parcel(Parcel { batches, ..parcel });
                self.send_with(to, parcel, held.settlement())
            }
        };
        held.finish(ticket);
    }
}
