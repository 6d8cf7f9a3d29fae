//! Queues that clients address by name: defined queues, `routerdlq`, and temporary queues and topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Queue;
use super::closed::Closed;
use super::definition::Definition;
use super::kind::QueueKind;
use super::limits::Limits;
use super::registry::Queues;
use crate::broker::error::{BrokerError, IfExists};
use crate::broker::lock::{Mutex, rank};
use crate::broker::settings::CurrentConfig;
use crate::config::{Config, QueueAttributes, check_queue_name};
use crate::names::DEAD_LETTER_QUEUE;
use crate::store::{Mutation, Ticket, Urgency};
use crate::text::excerpt;

/// What a name stands for.
#[derive(Clone)]
pub enum Destination {
    Queue(Arc<Queue>, QueueAttributes),
    /// Its subscriptions are in the topic tree, under its address.
    TemporaryTopic,
}

type ByName = BTreeMap<Arc<str>, Destination>;

/// The names that a message can be sent to on this router.
pub struct NamedQueues {
    queues: Arc<Queues>,
    config: Arc<CurrentConfig>,
    by_name: Mutex<ByName, { rank::NAMED_QUEUES }>,
    generation: AtomicU64,
    revision: AtomicU64,
}

impl NamedQueues {
    pub(in crate::broker) fn new(queues: Arc<Queues>, config: Arc<CurrentConfig>) -> Self {
        Self { queues, config, by_name: Mutex::default(), generation: 0.into(), revision: 0.into() }
    }

    /// Rises after a queue has been defined anew, which makes the cached routes stale.
    pub(in crate::broker) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Rises after a queue that is not temporary has been defined or deleted.
    pub(in crate::broker) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    fn is_composite(&self, name: &str) -> bool {
        self.config.with(|config| config.queues.composites.contains_key(name))
    }

    fn is_clustered(&self, name: &str) -> bool {
        self.config.with(|config| config.queues.clustered.contains_key(name))
    }

    /// How errors and logs refer to a queue.
    pub(in crate::broker) fn describe(name: &str) -> String {
        format!("queue {:?}", excerpt(name))
    }

    pub(in crate::broker) fn destination(&self, name: &str) -> Option<Destination> {
        if name == DEAD_LETTER_QUEUE {
            self.dead_letters();
        }
        self.by_name.lock().get(name).cloned()
    }

    /// Whether a message can be sent to this name. Composite and clustered queues, and temporary
    /// queues and topics, count.
    pub fn contains(&self, name: &str) -> bool {
        name == DEAD_LETTER_QUEUE
            || self.by_name.lock().contains_key(name)
            || self.is_composite(name)
            || self.is_clustered(name)
    }

    /// A defined queue or `routerdlq`.
    pub fn get(&self, name: &str) -> Result<(Arc<Queue>, QueueAttributes), BrokerError> {
        match self.destination(name) {
            Some(Destination::Queue(queue, attributes)) if queue.is_stored() => {
                Ok((queue, attributes))
            }
            _ if self.is_composite(name) => Err(BrokerError::Invalid(format!(
                "the {} is a composite queue, which holds no messages; use a queue that it is bound to",
                Self::describe(name)
            ))),
            _ if self.is_clustered(name) => Err(BrokerError::Invalid(format!(
                "the {} is a clustered queue, which holds no messages; use a queue that it is bound to",
                Self::describe(name)
            ))),
            _ => Err(BrokerError::NotFound(Self::describe(name))),
        }
    }

    /// The queue that a new consumer of this name reads. For a clustered queue, that is the bound
    /// queue with the fewest consumers.
    pub(in crate::broker) fn get_for_consumer(
        &self,
        name: &str,
    ) -> Result<Arc<Queue>, BrokerError> {
        let config = self.config.get();
        let (found, clustered) = (self.get(name), config.queues.clustered.get(name));
        let Some(clustered) = clustered.filter(|_| found.is_err()) else { return Ok(found?.0) };
        let bound = clustered.bindings.keys().filter_map(|name| self.get(name).ok());
        let queue = bound.map(|(queue, _)| queue).min_by_key(|queue| queue.stats().consumers);
        queue.ok_or_else(|| {
            let name = Self::describe(name);
            BrokerError::Invalid(format!(
                "the clustered {name} is bound to no queue on this router"
            ))
        })
    }

    /// The defined queues, and `routerdlq` if it has been created, in the order of their names.
    pub fn all(&self) -> Vec<(Arc<Queue>, QueueAttributes)> {
        let defined = |destination: &Destination| match destination {
            Destination::Queue(queue, attributes) if queue.is_stored() => {
                Some((queue.clone(), attributes.clone()))
            }
            _ => None,
        };
        self.by_name.lock().values().filter_map(defined).collect()
    }

    /// For an administrator: a queue of any kind but a lane, such as a durable's `client$name`.
    pub fn find_any(&self, name: &str) -> Result<Arc<Queue>, BrokerError> {
        let has_name = |queue: &Arc<Queue>| !queue.is_lane() && queue.name() == name;
        match self.get(name) {
            Ok((queue, _)) => Ok(queue),
            Err(error) => self.queues.all().into_iter().find(has_name).ok_or(error),
        }
    }

    /// `routerdlq`, which is created when it is first needed.
    pub(in crate::broker) fn dead_letters(&self) -> Arc<Queue> {
        let mut by_name = self.by_name.lock();
        if let Some(Destination::Queue(queue, _)) = by_name.get(DEAD_LETTER_QUEUE) {
            return queue.clone();
        }
        let queue = self.queues.create(QueueKind::DeadLetters, None);
        self.insert(&mut by_name, queue.clone(), QueueAttributes::default());
        queue
    }

    pub(in crate::broker) fn recover(&self, queue: Arc<Queue>, attributes: QueueAttributes) {
        self.insert(&mut self.by_name.lock(), queue, attributes);
    }

    fn insert(&self, by_name: &mut ByName, queue: Arc<Queue>, attributes: QueueAttributes) {
        queue.set_limits(
            Limits::from_controllers(&queue.name(), &self.config.get().queues)
                .overridden_by(&attributes),
        );
        if by_name.insert(queue.name().into(), Destination::Queue(queue, attributes)).is_some() {
            self.generation.fetch_add(1, Ordering::Release);
        }
        self.revision.fetch_add(1, Ordering::Release);
    }

    /// Refuses a bad name, and any change to a queue that the file declares. `attributes` is what
    /// the queue is to have, or `None` if it is to be deleted.
    pub(in crate::broker) fn check_change(
        &self,
        name: &str,
        attributes: Option<&QueueAttributes>,
    ) -> Result<(), BrokerError> {
        check_queue_name(name).map_err(|problem| BrokerError::Invalid(problem.to_string()))?;
        self.check_against_composites(name, attributes.is_none())?;
        match self.config.get().queues.queues.get(name) {
            Some(declared) if Some(&declared.attributes) != attributes => {
                Err(BrokerError::Declared {
                    what: format!("the {}", Self::describe(name)),
                    at: declared.location.clone(),
                })
            }
            _ => Ok(()),
        }
    }

    /// A queue cannot take a composite queue's name, nor be deleted while one is bound to it. A queue
    /// that had the name first can still be changed, and deleted to make way.
    fn check_against_composites(&self, name: &str, is_deletion: bool) -> Result<(), BrokerError> {
        let settings = &self.config.get().queues;
        if let Some(clustered) =
            settings.clustered.get(name).filter(|_| self.destination(name).is_none())
        {
            let what = format!("the clustered {}", Self::describe(name));
            return Err(BrokerError::Declared { what, at: clustered.location.clone() });
        }
        match (settings.composites.get(name), settings.composite_bound_to(name)) {
            (Some(composite), _) if self.destination(name).is_none() => {
                Err(BrokerError::Declared {
                    what: format!("the composite {}", Self::describe(name)),
                    at: composite.location.clone(),
                })
            }
            (None, Some(composite)) if is_deletion => Err(BrokerError::InUse(format!(
                "the composite queue {composite:?} is bound to the {}; take that binding out of the file first",
                Self::describe(name)
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses to delete a queue that takes another named queue's dead letters.
    pub(in crate::broker) fn check_takes_no_dead_letters(
        &self,
        name: &str,
    ) -> Result<(), BrokerError> {
        let names_it = |(queue, attributes): &(Arc<Queue>, QueueAttributes)| {
            queue.name() != name && attributes.delivery.dead_letter_queue.as_deref() == Some(name)
        };
        self.all().into_iter().find(names_it).map_or(Ok(()), |(source, _)| {
            Err(BrokerError::InUse(format!(
                "the {} takes the dead letters of the {}; change or delete that first",
                Self::describe(name),
                Self::describe(&source.name())
            )))
        })
    }

    /// Creates a queue, or changes its attributes.
    pub fn define(
        &self,
        name: &str,
        attributes: QueueAttributes,
        if_exists: IfExists,
    ) -> Result<Ticket, BrokerError> {
        self.check_change(name, Some(&attributes))?;
        let mut by_name = self.by_name.lock();
        let queue = match by_name.get(name) {
            Some(_) if if_exists == IfExists::Fail => {
                return Err(BrokerError::Exists(format!("the {}", Self::describe(name))));
            }
            Some(Destination::Queue(queue, _)) => queue.clone(),
            _ => self.queues.create_undefined(QueueKind::Named(name.into()), None),
        };
        let define = Mutation::DefineQueue(queue.id(), Definition::of_named(name, &attributes));
        let ticket = self.queues.context().store.journal().submit([define], Urgency::Immediate);
        self.insert(&mut by_name, queue, attributes);
        Ok(ticket)
    }

    /// Defines the queues that the file declares. A queue that the file no longer declares stays,
    /// with its messages.
    pub(in crate::broker) fn declare(&self, config: &Config) {
        for (name, declared) in &config.queues.queues {
            if !self.get(name).is_ok_and(|(_, attributes)| attributes == declared.attributes) {
                let _ = self.define(name, declared.attributes.clone(), IfExists::Replace);
            }
        }
        for name in config.queues.composites.keys().filter(|name| self.get(name).is_ok()) {
            tracing::warn!(queue = ?name, "a composite queue is unused until the named queue of the same name is deleted");
        }
    }

    /// Makes a temporary queue reachable, or with `None` a temporary topic.
    pub(in crate::broker) fn add_temporary(&self, name: Arc<str>, queue: Option<Arc<Queue>>) {
        let destination = match queue {
            Some(queue) => Destination::Queue(queue, QueueAttributes::default()),
            None => Destination::TemporaryTopic,
        };
        self.by_name.lock().insert(name, destination);
    }

    /// Takes a name away, and deletes its queue with the messages. `invalidate_routes` runs between
    /// the two, so that no publisher keeps a cached route to the deleted queue.
    pub(in crate::broker) fn remove(&self, name: &str, invalidate_routes: impl FnOnce()) -> Ticket {
        let mut by_name = self.by_name.lock();
        let removed = by_name.remove(name);
        invalidate_routes();
        match removed {
            Some(Destination::Queue(queue, _)) => {
                self.revision.fetch_add(queue.is_stored().into(), Ordering::Release);
                self.queues.delete(&queue, Closed::Deleted)
            }
            _ => Ticket::default(),
        }
    }
}
