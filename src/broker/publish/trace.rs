//! Says what would become of a message, for `martlet trace`. It asks the code that decides for real
//! messages, and publishes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::admission::{DISK_FULL, queue_full};
use super::composite::Bindings;
use super::copies::{Copies, Excess, Handling, Source};
use super::persistence::class_in;
use super::pipeline::Pipeline;
use super::publication::Publication;
use super::route::{Exclusion, Origin};
use super::spread::Place;
use crate::access::Refused;
use crate::broker::drops::DropReason;
use crate::broker::queue::{Destination, HardLimit, Queue, QueueKind};
use crate::broker::subscriptions::Subscription;
use crate::message::{Batch, Field, Message, MessageDraft};
use crate::names::{ClientId, RouterName};
use crate::text::excerpt;
use crate::topic::{QueueAddress, TopicBuf};

/// What would happen to the copy for one subscription or router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Queued,
    /// Queued, after flow control has made the publisher wait.
    HeldBack,
    NotSelected,
    Excluded(Exclusion),
    Dropped(DropReason),
    /// The queue is full, so nobody gets the message.
    Refuses,
}

/// What would happen at the queue that a message is sent to, or at a composite queue's binding.
pub enum TargetOutcome {
    NotSelected,
    /// It has `default-delivery`, and another binding selects the message.
    NotNeeded,
    /// There is no such queue or router, so nobody gets the message.
    Missing,
    Queue(Outcome),
    /// The outcome in the lane to the queue's router.
    Lane(RouterName, Outcome),
    /// A clustered queue is bound to it, and prefers another.
    NotChosen,
    Topic(TopicBuf, Trace),
}

/// What would happen to one message.
#[derive(Default)]
pub struct Trace {
    /// Why nobody gets it, if that is so.
    pub refusal: Option<String>,
    /// The subscriptions whose patterns match.
    pub local: Vec<(Arc<Subscription>, Outcome)>,
    /// The routers whose interest or static subscription matches.
    pub remote: BTreeMap<RouterName, Outcome>,
    /// The topic has PUBSCOPE(QMGR), so no other router gets the message.
    pub stays_here: bool,
    /// For a message that is sent to a queue: that queue, or a composite queue's bindings.
    pub targets: Vec<(String, TargetOutcome)>,
}

impl Pipeline {
    /// Traces the first message of a publication.
    pub fn trace(&self, publication: &Publication, publisher: &ClientId) -> Trace {
        let Some(message) = publication.segments.first().map(|segment| segment.batch.get(0)) else {
            let refusal = publication.refusals.first().map(|refusal| refusal.reason.clone());
            return Trace { refusal, ..Trace::default() };
        };
        match message.queue() {
            Some(address) => self.trace_to_queue(&message, address, publisher),
            None => self.trace_on_topic(&message, publisher),
        }
    }

    /// If the copy would get the message refused, `refusal` is given the reason.
    fn outcome_in(
        &self,
        mut copies: Copies,
        message: &Message<'_>,
        handling: Handling,
        refusal: &mut Option<String>,
    ) -> Outcome {
        let class = class_in(&copies.queue, message.class);
        let policy = self.routes.policy(message.topic().root());
        let (rule, is_behind) = copies.queue.rule(class, &policy, copies.hard_limit);
        copies.rule = rule;
        let room = copies.queue.room(rule);
        if class.persistent && !self.store().has_room() {
            refusal.get_or_insert(DISK_FULL.into());
        }
        if is_behind {
            return Outcome::HeldBack;
        } else if !copies.is_limited() || room.count > 0 {
            return Outcome::Queued;
        }
        match copies.excess(class, handling, room, Source::Client) {
            Excess::Drop(reason) => Outcome::Dropped(reason),
            Excess::Refuse => {
                refusal.get_or_insert(queue_full(&copies.queue, &self.routes.config));
                Outcome::Refuses
            }
        }
    }

    /// The lane that a message would take, without creating it.
    fn lane_for(&self, root: &str, router: &RouterName) -> Arc<Queue> {
        let existing = self.routes.tree.root(root).and_then(|root| root.existing_lane(router));
        existing.unwrap_or_else(|| {
            let kind = QueueKind::Lane { router: router.clone(), root: root.into() };
            self.routes.queues.hypothetical(kind)
        })
    }

    fn trace_on_topic(&self, message: &Message<'_>, publisher: &ClientId) -> Trace {
        let (mut trace, rules) = (Trace::default(), self.routes.authorizer.rules());
        let attributes = rules.attributes_at(Some(message.topic()));
        trace.stays_here = attributes.keeps_publications_here;
        if !attributes.allows_publishing {
            trace.refusal = Some(Refused::PublishingDisabled.to_string());
        } else if message.class.persistent && !self.store().has_room() {
            trace.refusal = Some(DISK_FULL.into());
        }
        let mut outcome_in = |queue, hard_limit| {
            let copies = Copies::new(queue, None, hard_limit);
            self.outcome_in(copies, message, attributes.into(), &mut trace.refusal)
        };
        let matches = self.routes.matches(
            message.topic(),
            message.predicates(),
            &Origin::Client(publisher.clone()),
        );
        for subscription in matches.subscriptions.into_values().flatten() {
            let class = class_in(&subscription.queue, message.class);
            let at_most_once =
                subscription.options.filter(|options| options.is_at_most_once(class));
            let missed = at_most_once.and_then(|_| subscription.queue.misses_at_most_once());
            let outcome = match (subscription.selects(message), missed) {
                (false, _) => Outcome::NotSelected,
                (true, Some(reason)) => Outcome::Dropped(reason),
                (true, None) => {
                    outcome_in(subscription.queue.clone(), subscription.hard_limit(&rules))
                }
            };
            trace.local.push((subscription, outcome));
        }
        trace.local.extend(
            matches
                .excluded
                .into_iter()
                .map(|(subscription, why)| (subscription, Outcome::Excluded(why))),
        );
        for router in matches.routers {
            let lane = self.lane_for(message.topic().root(), &router);
            trace.remote.insert(router, outcome_in(lane, HardLimit::OfQueue));
        }
        trace
    }

    fn trace_to_queue(
        &self,
        message: &Message<'_>,
        address: QueueAddress<'_>,
        publisher: &ClientId,
    ) -> Trace {
        let (mut trace, rules) = (Trace::default(), self.routes.authorizer.rules());
        let composite = rules.config.queues.composites.get(address.name);
        let Some(composite) = composite.filter(|_| self.routes.is_composite(address)) else {
            let address = address.seen_from(rules.config.name.as_str());
            let outcomes = self.outcomes_at(address, message, &mut trace.refusal);
            trace.targets.extend(outcomes);
            return trace;
        };
        let mut passed_over = Vec::new();
        let targets = Bindings::new(&self.routes, &rules).targets(composite, message, |binding| {
            let outcome = match binding.is_default {
                true => TargetOutcome::NotNeeded,
                false => TargetOutcome::NotSelected,
            };
            passed_over.push((binding.name.clone(), outcome));
        });
        for binding in targets.into_iter().map(|target| target.binding) {
            let outcome = match binding.queue() {
                Some(address) if self.routes.spread_of(address).is_some() => {
                    trace.targets.extend(self.outcomes_at(address, message, &mut trace.refusal));
                    continue;
                }
                Some(address) => self.outcome_at(address, message, &mut trace.refusal),
                None => {
                    let fields: Vec<Field> = message.fields().collect();
                    let topic = binding.target.as_topic();
                    let copy =
                        Batch::from(&MessageDraft { topic, ..message.draft_with_fields(&fields) });
                    let mut on_topic = self.trace_on_topic(&copy.get(0), publisher);
                    trace.refusal = trace.refusal.or(on_topic.refusal.take());
                    TargetOutcome::Topic(binding.target.clone(), on_topic)
                }
            };
            trace.targets.push((binding.name.clone(), outcome));
        }
        trace.targets.extend(passed_over);
        trace
    }

    /// One outcome for a named queue. For a clustered queue, one for each queue that it is bound to.
    fn outcomes_at(
        &self,
        address: QueueAddress<'_>,
        message: &Message<'_>,
        refusal: &mut Option<String>,
    ) -> Vec<(String, TargetOutcome)> {
        let Some((places, spread)) = self.routes.spread_of(address) else {
            return vec![(address.to_string(), self.outcome_at(address, message, refusal))];
        };
        let chosen = spread.candidates(message);
        let outcomes = places.iter().enumerate().map(|(index, place)| {
            let (name, router) = match place {
                Place::Local(queue) => (queue.name(), None),
                Place::Remote(router) => (address.name.to_string(), Some(router.as_str())),
            };
            let bound = QueueAddress { name: &name, router };
            let outcome = match chosen.contains(&index) {
                true => self.outcome_at(bound, message, refusal),
                false => TargetOutcome::NotChosen,
            };
            (bound.to_string(), outcome)
        });
        outcomes.collect()
    }

    /// The address names a router only if that is another.
    fn outcome_at(
        &self,
        address: QueueAddress<'_>,
        message: &Message<'_>,
        refusal: &mut Option<String>,
    ) -> TargetOutcome {
        let queue = match address.router {
            Some(router) => {
                let router = self.routes.remote.known(router);
                router.map(|router| self.lane_for(&address.root(), &router))
            }
            None => match self.routes.named_queues.destination(address.name) {
                Some(Destination::Queue(queue, _)) => Some(queue),
                _ => None,
            },
        };
        let Some(queue) = queue else {
            let address = address.to_string();
            let reason =
                format!("there is no queue {:?}, or its router is unknown", excerpt(&address));
            refusal.get_or_insert(reason);
            return TargetOutcome::Missing;
        };
        let (kind, copies) = (queue.kind().clone(), Copies::new(queue, None, HardLimit::OfQueue));
        let outcome = self.outcome_in(copies, message, Handling::OF_QUEUES, refusal);
        match kind {
            QueueKind::Lane { router, .. } => TargetOutcome::Lane(router, outcome),
            _ => TargetOutcome::Queue(outcome),
        }
    }
}
