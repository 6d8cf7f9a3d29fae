//! Composite queues: finds the queues and topics that a message goes on to, and makes its copies.
//!
//! A copy that stays as it is, for a queue of this router, joins the plan of the message itself, so
//! its body is stored once. Every other copy is written anew under its target's name, and then takes
//! the way of any message that is sent there.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::copies::Copies;
use super::duplicates::{Digest, id_of};
use super::plan::{CompositeFault, Plan};
use super::publication::Segment;
use super::route::RouteFinder;
use crate::access::Rules;
use crate::broker::queue::{Destination, HardLimit, Queue};
use crate::config::{CompositeBinding, CompositeQueue};
use crate::message::{BatchBuilder, Field, Message, MessageDraft, Ranges, Relay};
use crate::store::QueueId;
use crate::topic::Topic;

/// The most that the rewritten copies of one publication may take. They are all in one commit, and
/// that has to fit a Raft entry.
pub const MAX_COPY_BYTES: usize = 128 << 20;
/// A batch of copies is closed at either of these, as a publication is.
const BATCH_MESSAGES: u32 = 1024;
const BATCH_BYTES: usize = 256 << 10;

/// Where one copy goes, at the end of a chain of bindings.
pub struct Target<'a> {
    pub binding: &'a CompositeBinding,
    /// Set for a queue of this router that exists.
    pub queue: Option<Arc<Queue>>,
    /// Whether any binding of the chain has `generate-new-message-id`.
    generates_id: bool,
    /// Whether any binding of the chain has `change-destination`.
    changes_destination: bool,
}

impl Target<'_> {
    fn topic(&self) -> Topic<'_> {
        self.binding.target.as_topic()
    }

    /// The queue, if it can hold the message as it is.
    fn sharing_queue(&self) -> Option<&Arc<Queue>> {
        self.queue.as_ref().filter(|_| !self.generates_id && !self.changes_destination)
    }
}

/// Follows the bindings of one router's composite queues.
pub struct Bindings<'a> {
    finder: &'a RouteFinder,
    rules: &'a Rules,
    /// The named queues that have been looked up so far.
    queues: HashMap<&'a str, Option<Arc<Queue>>>,
}

impl<'a> Bindings<'a> {
    pub fn new(finder: &'a RouteFinder, rules: &'a Rules) -> Self {
        Self { finder, rules, queues: HashMap::default() }
    }

    fn queue(&mut self, name: &'a str) -> Option<Arc<Queue>> {
        let look_up = || match self.finder.named_queues.destination(name)? {
            Destination::Queue(queue, _) => Some(queue),
            Destination::TemporaryTopic => None,
        };
        self.queues.entry(name).or_insert_with(look_up).clone()
    }

    /// The targets of a message, each once, however many chains lead to it. `passed_over` is given
    /// the bindings that do not take the message.
    pub fn targets(
        &mut self,
        composite: &'a CompositeQueue,
        message: &Message<'_>,
        mut passed_over: impl FnMut(&'a CompositeBinding),
    ) -> Vec<Target<'a>> {
        let (mut targets, mut seen) = (Vec::new(), HashSet::default());
        let mut open = vec![(composite, false, false)];
        while let Some((composite, generates_id, changes_destination)) = open.pop() {
            let (mut taking, mut others): (Vec<_>, Vec<_>) =
                composite.bindings.iter().partition(|binding| {
                    !binding.is_default
                        && binding
                            .selector
                            .as_ref()
                            .is_none_or(|selector| selector.selects(message))
                });
            if taking.is_empty() {
                taking.extend(others.extract_if(.., |binding| binding.is_default));
            }
            others.into_iter().for_each(&mut passed_over);
            for binding in taking.into_iter().filter(|binding| seen.insert(&binding.target)) {
                let generates_id = generates_id || binding.generates_id;
                let changes_destination = changes_destination || binding.changes_destination;
                let name = binding.local_queue();
                let queue = name.and_then(|name| self.queue(name));
                match name.and_then(|name| self.rules.config.queues.composites.get(name)) {
                    Some(inner) if queue.is_none() => {
                        open.push((inner, generates_id, changes_destination))
                    }
                    _ => targets.push(Target { binding, queue, generates_id, changes_destination }),
                }
            }
        }
        targets
    }
}

/// Rewritten copies with one root topic.
#[derive(Default)]
struct CopyBatch {
    batch: BatchBuilder,
    /// For each copy, the position of the message that it was made from.
    sources: Vec<u32>,
}

/// Makes the copies of one publication's messages.
pub struct FanOut<'a> {
    bindings: Bindings<'a>,
    /// What is left of [`MAX_COPY_BYTES`].
    allowance_bytes: usize,
}

impl<'a> FanOut<'a> {
    pub fn new(finder: &'a RouteFinder, rules: &'a Rules) -> Self {
        Self { bindings: Bindings::new(finder, rules), allowance_bytes: MAX_COPY_BYTES }
    }

    /// Adds to the plan the queues that share its messages. Returns the rewritten copies, each
    /// segment with the positions of the messages that they were made from.
    pub fn expand(&mut self, plan: &mut Plan<'_>) -> Vec<(Segment, Vec<u32>)> {
        let (batch, rules) = (plan.segment.batch.clone(), self.bindings.rules);
        let positions = std::mem::take(&mut plan.to_composite);
        let Some(address) = batch.get(0).queue().filter(|_| !positions.is_empty()) else {
            return Vec::new();
        };
        let Some(composite) = rules.config.queues.composites.get(address.name) else {
            // A reload has removed it since the route was found.
            positions.iter().for_each(|range| plan.unroutable.insert(range));
            return Vec::new();
        };
        let mark = Digest::of(&[address.name, rules.config.name.as_str()]).0 as u64;
        let mut sharing: BTreeMap<QueueId, (Arc<Queue>, Ranges)> = BTreeMap::new();
        let mut rewritten: BTreeMap<&str, Vec<CopyBatch>> = BTreeMap::new();
        for group in positions.iter().flat_map(|range| batch.header_groups(range)) {
            let targets = self.bindings.targets(composite, &group.first, |_| {});
            let is_looping = Relay::of(&group.first).has_come_through(mark);
            let is_disabled = |target: &Target<'_>| {
                target.binding.queue().is_none()
                    && !rules.attributes_at(Some(target.topic())).allows_publishing
            };
            let is_disabled = targets.iter().any(is_disabled);
            let count = targets.iter().filter(|target| target.sharing_queue().is_none()).count();
            for at in group.positions.clone() {
                let bytes = count.saturating_mul(batch.size_of(at..at + 1) as usize);
                if is_looping || bytes > self.allowance_bytes {
                    let fault =
                        if is_looping { CompositeFault::Loop } else { CompositeFault::TooLarge };
                    plan.faults.insert(at, fault);
                    continue;
                } else if is_disabled {
                    plan.faults.insert(at, CompositeFault::Disabled);
                }
                self.allowance_bytes -= bytes;
                plan.unmatched += u32::from(targets.is_empty());
                for target in &targets {
                    if let Some(queue) = target.sharing_queue() {
                        let new = || (queue.clone(), Ranges::default());
                        sharing.entry(queue.id()).or_insert_with(new).1.insert(at..at + 1);
                        continue;
                    }
                    let binding: &'a CompositeBinding = target.binding;
                    let batches = rewritten.entry(binding.target.as_topic().root()).or_default();
                    let open = batches.pop_if(|last| {
                        last.batch.len() < BATCH_MESSAGES && last.batch.size() < BATCH_BYTES
                    });
                    let copies = batches.push_mut(open.unwrap_or_default());
                    self.write_copy(&batch.get(at), target, mark, &mut copies.batch);
                    copies.sources.push(at);
                }
            }
        }
        plan.copies.extend(sharing.into_values().map(|(queue, positions)| {
            let positions = (positions.count() < batch.len()).then_some(positions);
            Copies::new(queue, positions, HardLimit::OfQueue)
        }));
        let segments = rewritten.into_values().flatten().map(|copies| {
            let positions = (0..copies.batch.len()).into();
            let batch = batch.budget().charge(copies.batch.finish());
            (Segment { class: plan.segment.class, batch, positions }, copies.sources)
        });
        segments.collect()
    }

    /// A copy's new id follows from the message's own, so that the copy of a message that is sent
    /// again is still recognised as a duplicate.
    fn new_id(&self, message: &Message<'_>, target: &Target<'_>, mark: u64) -> String {
        let store = &self.bindings.finder.queues.context().store;
        let unique = || format!("{}-{}", store.run(), store.journal().take_seqs(1).0);
        let id = id_of(message).map_or_else(unique, Into::into);
        let Digest(digest) = Digest::of(&[&id, target.topic().internal()]);
        format!("ID:{:032x}", digest ^ u128::from(mark))
    }

    /// `mark` stands for the composite queue that the message was sent to.
    fn write_copy(
        &self,
        message: &Message<'_>,
        target: &Target<'_>,
        mark: u64,
        batch: &mut BatchBuilder,
    ) {
        let id = target.generates_id.then(|| self.new_id(message, target, mark));
        let leaves_router = target.binding.queue().is_some_and(|queue| queue.router.is_some());
        let (mut relay, mut buffer) = (Relay::of(message), Vec::new());
        relay.has_new_id |= target.generates_id;
        relay.has_new_destination |= target.changes_destination;
        let note = relay.to_field(leaves_router.then_some(mark), &mut buffer);
        let kept = message.fields().filter(|field| match field {
            Field::Id(_) => id.is_none(),
            Field::Predicate(_) | Field::Retain(_) => false,
            other => !Relay::is_note(other),
        });
        let mut fields: Vec<Field> = vec![note];
        fields.extend(id.as_deref().map(Field::Id));
        kept.for_each(|field| fields.push(field));
        batch.push(&MessageDraft { topic: target.topic(), ..message.draft_with_fields(&fields) });
    }
}
