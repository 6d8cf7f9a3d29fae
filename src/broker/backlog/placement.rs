//! Decides whether a target takes a message, and writes the message as that target needs it.
//!
//! A target takes only what it will deliver. A queue of this router gets the message unchanged. In a
//! lane the topic is the address, so a message for another router may get a new one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::{LocalQueue, Target};
use super::error::Obstacle;
use crate::access::Rules;
use crate::broker::publish::{DirectCommit, Pipeline};
use crate::broker::queue::{HardLimit, Queue, QueueKind};
use crate::message::{Class, Field, Message, MessageDraft, Millis, Relay, is_transit_note};
use crate::names::RouterName;
use crate::store::{Mutation, QueueId, Ticket};
use crate::topic::{QueueAddress, Topic, TopicBuf};

/// Tells one queue from another, even a lane that does not exist yet.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum QueueKey {
    Local(QueueId),
    Lane(RouterName, String),
}

/// The room that messages have been given and that their queues do not show: for one step, or for
/// all the steps of a dry run.
#[derive(Default)]
pub struct Promised(BTreeMap<QueueKey, u64>);

/// Where the messages with one target, topic and class go.
pub struct Slot {
    target: Arc<Target>,
    topic: Vec<u8>,
    class: Class,
    queue: Arc<Queue>,
    key: QueueKey,
    room: u64,
    /// The topic that the messages get, if they do not keep their own.
    address: Option<TopicBuf>,
}

/// One step's messages on their way into their targets.
pub struct Placement<'a> {
    pipeline: &'a Pipeline,
    commit: DirectCommit<'a>,
    rules: Arc<Rules>,
    promised: &'a mut Promised,
    is_dry_run: bool,
    last: Option<Arc<Slot>>,
}

impl<'a> Placement<'a> {
    pub fn new(pipeline: &'a Pipeline, promised: &'a mut Promised, is_dry_run: bool) -> Self {
        if !is_dry_run {
            promised.0.clear();
        }
        let rules = pipeline.routes.authorizer.rules();
        Self { pipeline, commit: pipeline.direct_commit(), rules, promised, is_dry_run, last: None }
    }

    /// Gives a message room in its target.
    pub fn admit(
        &mut self,
        target: &Arc<Target>,
        message: &Message<'_>,
    ) -> Result<Arc<Slot>, Obstacle> {
        // The checks depend on more than the topic if the message has a predicate.
        let is_plain = !message.has_predicate();
        let known = self.last.clone().filter(|slot| {
            Arc::ptr_eq(&slot.target, target)
                && (slot.topic.as_slice(), slot.class) == (message.topic_bytes(), message.class)
                && is_plain
        });
        let slot = match known {
            Some(slot) => slot,
            None => Arc::new(self.slot(target, message)?),
        };
        self.last = is_plain.then(|| slot.clone());
        let promised = match self.promised.0.get_mut(&slot.key) {
            Some(promised) => promised,
            None => self.promised.0.entry(slot.key.clone()).or_default(),
        };
        if *promised >= slot.room {
            return Err(Obstacle::Full(slot.queue.name()));
        }
        *promised += 1;
        Ok(slot)
    }

    fn slot(&mut self, target: &Arc<Target>, message: &Message<'_>) -> Result<Slot, Obstacle> {
        let address = match &**target {
            Target::Local(_) => None,
            Target::Remote(_, address) => Some(address.clone()),
            Target::Lanes(router) => message
                .queue()
                .map(|address| QueueAddress { router: Some(router.as_str()), ..address }.to_topic())
                .transpose()
                .map_err(|problem| Obstacle::NoOrigin(problem.to_string()))?,
        };
        let topic = address.as_ref().map_or(message.topic(), TopicBuf::as_topic);
        let (queue, key, hard_limit) = match &**target {
            Target::Local(local) => {
                self.check_local(local, message)?;
                (local.queue.clone(), QueueKey::Local(local.queue.id()), local.hard_limit)
            }
            Target::Lanes(router) | Target::Remote(router, _) => {
                if self.pipeline.routes.remote.known(router.as_str()).is_none() {
                    return Err(Obstacle::Deleted(target.name()));
                }
                let key = QueueKey::Lane(router.clone(), topic.root().into());
                (self.lane(router, topic), key, HardLimit::OfQueue)
            }
        };
        if queue.is_stored() && !self.pipeline.routes.queues.context().store.has_room() {
            return Err(Obstacle::DiskFull);
        }
        let (class, room) =
            (message.class, self.commit.room(&queue, topic.root(), message.class, hard_limit));
        let (target, topic) = (target.clone(), message.topic_bytes().to_vec());
        Ok(Slot { target, topic, class, queue, key, room, address })
    }

    /// A dry run creates no lane.
    fn lane(&mut self, router: &RouterName, topic: Topic<'_>) -> Arc<Queue> {
        let routes = &self.pipeline.routes;
        let existing = || routes.tree.root(topic.root())?.existing_lane(router);
        match self.is_dry_run {
            false => self.commit.lane(router, topic),
            true => existing().unwrap_or_else(|| {
                let kind = QueueKind::Lane { router: router.clone(), root: topic.root().into() };
                routes.queues.hypothetical(kind)
            }),
        }
    }

    /// A subscription's queue drops what its owner may not read, and a session what none of its
    /// filters matches. So they are not given such a message.
    fn check_local(&self, local: &LocalQueue, message: &Message<'_>) -> Result<(), Obstacle> {
        let (queue, topic) = (&local.queue, message.topic());
        let is_readable = || {
            let mut names = message.predicates().filter_map(|name| TopicBuf::dotted(name).ok());
            let is_entitled = |name: Topic<'_>| queue.is_entitled_to(topic, name, &self.rules);
            // A durable that no user owns keeps every topic, but no user may read a queue's address.
            !(self.rules.are_enforced() && topic.queue().is_some())
                && (is_entitled(topic) || names.any(|name| is_entitled(name.as_topic())))
        };
        let has_filter = || {
            message.has_predicate()
                || (topic.queue().is_none()
                    && local.feeds.iter().any(|feed| feed.spec.pattern.matches(topic)))
        };
        if queue.is_deleted() {
            Err(Obstacle::Deleted(queue.name()))
        } else if message.class.persistent && !local.stores_messages() {
            Err(Obstacle::NotStored(queue.name()))
        } else if matches!(queue.kind(), QueueKind::Session { .. }) && !has_filter() {
            Err(Obstacle::NoFilter(queue.name()))
        } else if !local.is_addressable() && !is_readable() {
            Err(Obstacle::NotAuthorized(queue.name()))
        } else {
            Ok(())
        }
    }

    /// Adds a message that was admitted, with these fields and this expiry.
    pub fn write(
        &mut self,
        slot: &Slot,
        message: &Message<'_>,
        fields: &[Field<'_>],
        expiry: Millis,
    ) {
        let mut fields = Cow::from(fields);
        if fields.iter().any(is_transit_note) {
            fields.to_mut().retain(|field| !is_transit_note(field));
        }
        let topic = slot.address.as_ref().map_or(message.topic(), TopicBuf::as_topic);
        if slot.queue.is_lane() {
            let is_misplaced = |field: &Field<'_>| match field {
                // It was meant for one subscription of this router.
                Field::Replay(..) => true,
                Field::Retain(_) | Field::Predicate(_) => topic.queue().is_some(),
                _ => false,
            };
            let fields = fields.to_mut();
            fields.retain(|field| !is_misplaced(field));
            // The other router may have seen the id before.
            let has_id = fields.iter().any(|field| matches!(field, Field::Id(_)));
            if has_id && !fields.contains(&Relay::MOVED) {
                fields.push(Relay::MOVED);
            }
        }
        let draft = MessageDraft { topic, expiry, ..message.draft_with_fields(&fields) };
        self.commit.push(&slot.queue, &draft);
    }

    /// Commits the written messages together with `mutations`.
    pub fn submit(self, mutations: Vec<Mutation>) -> Ticket {
        self.commit.submit(mutations)
    }
}
