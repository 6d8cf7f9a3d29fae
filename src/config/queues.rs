//! `sys$queuemanager`: the memory budget, each `<queue>` and `<queue-controller>`, and the checks
//! of the names that they and composite queues refer to.
//!
//! `CONTRIBUTING.md` lists the steps for adding an attribute.

use std::collections::BTreeMap;

use super::clustered::ClusteredQueue;
use super::composite::CompositeQueue;
use super::delivery::DeliveryAttributes;
use super::diagnostic::{Diagnostic, Location};
use super::queue_name::check_queue_name;
use super::reader::Reader;
use super::syntax_advice;
use super::topics::TopicSettings;
use crate::names::{DEAD_LETTER_QUEUE, RouterName};
use crate::text::excerpt;
use crate::topic::Like;

const DEFAULT_BUDGET_MIB: i64 = 256;

/// The depth at which flow control starts: a connected subscriber then paces its publishers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowStart {
    pub messages: u64,
    pub bytes: u64,
}

impl Default for FlowStart {
    fn default() -> Self {
        Self { messages: 10_000, bytes: 32 << 20 }
    }
}

/// A `<queue-controller>`: the limits of every queue, of any kind, whose name matches `predicate`.
/// Only the first controller that matches applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueController {
    pub name: String,
    pub predicate: Like,
    pub max_messages: Option<u64>,
    pub max_deliveries: Option<u32>,
    pub flow_start: FlowStart,
    /// False if `flowcontrol-start-queuesize` is -1.
    pub flow_control: bool,
    pub delivery: DeliveryAttributes,
    pub location: Location,
}

impl QueueController {
    fn read(reader: &Reader<'_>, name: String) -> Option<Self> {
        let default = FlowStart::default();
        let start = reader.number("flowcontrol-start-queuesize", -1..=i64::MAX);
        let start_kib = reader.number("flowcontrol-start-size-kb", 1..=1 << 40);
        let limits = QueueAttributes::read_limits(reader);
        reader.check_syntax("predicate", syntax_advice::of_like);
        Some(Self {
            name,
            predicate: reader.like(reader.required("predicate"))?,
            max_messages: limits.max_messages_under(None),
            flow_start: FlowStart {
                messages: start
                    .and_then(|start| u64::try_from(start).ok())
                    .unwrap_or(default.messages)
                    .max(1),
                bytes: start_kib.map_or(default.bytes, |kib| (kib as u64) << 10),
            },
            flow_control: start != Some(-1),
            max_deliveries: limits.max_deliveries_under(None),
            delivery: limits.delivery,
            location: reader.location().clone(),
        })
    }
}

/// A named queue's own attributes, from its `<queue>` or from an administrator. They override its
/// controller's. This struct is stored, so its tags are part of the store's format.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct QueueAttributes {
    /// `None` takes the controller's limit. `u64::MAX` is no limit, whatever the controller says.
    #[prost(uint64, optional, tag = "1")]
    pub max_messages: Option<u64>,
    /// `None` takes the controller's limit. `u32::MAX` is no limit, whatever the controller says.
    #[prost(uint32, optional, tag = "2")]
    pub max_deliveries: Option<u32>,
    /// The depth at which flow control starts. With `None`, senders are never held back, since a
    /// named queue is there to absorb bursts.
    #[prost(uint64, optional, tag = "3")]
    pub flow_start: Option<u64>,
    #[prost(string, tag = "4")]
    pub description: String,
    #[prost(message, required, tag = "5")]
    pub delivery: DeliveryAttributes,
}

impl QueueAttributes {
    /// Takes `max-messages` and `max-deliveries` as an operator gives them, where 0 is no limit.
    pub fn with_limits(max_messages: Option<u64>, max_deliveries: Option<u32>) -> Self {
        Self {
            max_messages: max_messages.map(|most| if most == 0 { u64::MAX } else { most }),
            max_deliveries: max_deliveries.map(|most| if most == 0 { u32::MAX } else { most }),
            ..Self::default()
        }
    }

    /// Reads the attributes that `<queue>` and `<queue-controller>` have in common.
    fn read_limits(reader: &Reader<'_>) -> Self {
        let limit = |name, most| reader.number(name, -1..=most).map(|limit| limit.max(0) as u64);
        let max_deliveries = limit("max-deliveries", i32::MAX.into()).map(|most| most as u32);
        Self {
            delivery: DeliveryAttributes::read(reader),
            ..Self::with_limits(limit("max-messages", i64::MAX), max_deliveries)
        }
    }

    /// The limit on depth that is in force, given the limit of the queue's controller.
    pub fn max_messages_under(&self, of_controller: Option<u64>) -> Option<u64> {
        self.max_messages.or(of_controller).filter(|most| *most != u64::MAX)
    }

    /// The limit on deliveries that is in force, given the limit of the queue's controller.
    pub fn max_deliveries_under(&self, of_controller: Option<u32>) -> Option<u32> {
        self.max_deliveries.or(of_controller).filter(|most| *most != u32::MAX)
    }
}

/// A `<queue>` in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredQueue {
    pub attributes: QueueAttributes,
    pub location: Location,
}

impl DeclaredQueue {
    fn read(reader: &Reader<'_>, _: String) -> Option<(String, Self)> {
        let limits = QueueAttributes::read_limits(reader);
        // `maxdepth` is IBM's name for `max-messages`, except that 0 admits no message.
        let max_depth = reader.number("maxdepth", 0..=i64::MAX).map(|most| most as u64);
        if max_depth.is_some() && limits.max_messages.is_some() {
            reader.error("give max-messages or maxdepth, not both");
        }
        let flow_start = reader.number("flowcontrol-start-queuesize", -1..=i64::MAX);
        let attributes = QueueAttributes {
            max_messages: limits.max_messages.or(max_depth),
            max_deliveries: limits.max_deliveries,
            flow_start: flow_start.and_then(|count| count.try_into().ok()),
            description: reader.text("descr").unwrap_or_default(),
            delivery: limits.delivery,
        };
        Some((
            reader.parsed("name", check_queue_name)?,
            Self { attributes, location: reader.location().clone() },
        ))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueSettings {
    pub memory_budget_bytes: u64,
    /// Sorted by name, which is the order in which they are tried.
    pub controllers: Vec<QueueController>,
    pub queues: BTreeMap<String, DeclaredQueue>,
    pub composites: BTreeMap<String, CompositeQueue>,
    pub clustered: BTreeMap<String, ClusteredQueue>,
}

impl QueueSettings {
    pub(super) fn read(
        swiftlet: &Reader<'_>,
        topics: &TopicSettings,
        this_router: &RouterName,
    ) -> Self {
        let budget_mib =
            swiftlet.number("memory-budget-mb", 1..=1 << 30).unwrap_or(DEFAULT_BUDGET_MIB);
        let mut controllers =
            swiftlet.list("queue-controllers", "queue-controller", QueueController::read);
        controllers.sort_by(|a, b| a.name.cmp(&b.name));
        let is_model = |name: &str| {
            let mut objects = topics.topics.values().filter_map(|topic| topic.object.as_ref());
            objects.any(|(_, attributes)| {
                [attributes.get("MDURMDL"), attributes.get("MNDURMDL")].contains(&Some(name))
            })
        };
        let entries = controllers
            .iter()
            .map(|controller| (&*controller.name, &controller.predicate, &controller.location));
        swiftlet.report_shadowed(entries, is_model);
        let queues = swiftlet.list("queues", "queue", DeclaredQueue::read).into_iter().collect();
        let mut settings = Self {
            memory_budget_bytes: (budget_mib as u64) << 20,
            controllers,
            queues,
            composites: CompositeQueue::read_all(swiftlet, this_router),
            clustered: BTreeMap::new(),
        };
        let mut clustered = ClusteredQueue::read_all(swiftlet, this_router);
        for (name, queue) in clustered.extract_if(.., |name, _| settings.has_target(name)) {
            let text =
                format!("the clustered queue {name:?} is unused, since another queue has its name");
            swiftlet.warn_at(&queue.location, text);
        }
        settings.clustered = clustered;
        for (name, composite) in &settings.composites {
            if let Some(DeclaredQueue { location, .. }) = settings.queues.get(name) {
                let text =
                    format!("the composite queue {name:?} has the name of the queue at {location}");
                swiftlet.error_at(&composite.location, text);
            }
        }
        settings
    }

    fn declares(&self, queue: &str) -> bool {
        queue == DEAD_LETTER_QUEUE || self.queues.contains_key(queue)
    }

    /// Whether the name is that of a declared, a composite or a clustered queue.
    pub(super) fn has_target(&self, name: &str) -> bool {
        self.declares(name)
            || self.composites.contains_key(name)
            || self.clustered.contains_key(name)
    }

    /// A warning for each binding to a queue of this router that the file does not declare.
    pub(super) fn undeclared_targets(&self) -> impl Iterator<Item = Diagnostic> {
        let of_clustered = self.clustered.iter().flat_map(move |(name, queue)| {
            queue.bindings.keys().filter(|target| !self.declares(target)).map(move |target| {
                queue.location.warning(format!(
                    "the clustered queue {name:?} is bound to the queue {target:?}, which the file does not declare; add it to <queues>"
                ))
            })
        });
        let of_composites = self.composites.iter().flat_map(move |(name, composite)| {
            composite.bindings.iter().filter_map(move |binding| {
                let target = binding.local_queue().filter(|target| !self.has_target(target))?;
                Some(binding.location.warning(format!(
                    "the composite queue {name:?} is bound to the queue {:?}, which the file does not declare; add it to <queues>",
                    excerpt(target)
                )))
            })
        });
        of_composites.chain(of_clustered)
    }

    /// A warning for each `dead-letter-queue` that the file does not declare as a queue.
    pub(super) fn undeclared_dead_letter_queues(&self) -> impl Iterator<Item = Diagnostic> {
        let of_controllers =
            self.controllers.iter().map(|controller| (&controller.delivery, &controller.location));
        let of_queues =
            self.queues.values().map(|queue| (&queue.attributes.delivery, &queue.location));
        of_controllers.chain(of_queues).filter_map(|(delivery, location)| {
            let name = delivery.dead_letter_queue.as_ref().filter(|name| !self.declares(name))?;
            let problem = match self.composites.contains_key(name) {
                true => "is a composite queue, so dead letters go to routerdlq instead",
                false => "the file does not declare; while there is no such queue, dead letters go to routerdlq",
            };
            Some(location.warning(format!("dead-letter-queue names {name:?}, which {problem}")))
        })
    }

    /// The name of a composite queue that is bound to this queue, if there is one.
    pub fn composite_bound_to(&self, queue: &str) -> Option<&str> {
        let found = self.composites.iter().find(|(_, composite)| {
            composite.bindings.iter().any(|binding| binding.local_queue() == Some(queue))
        });
        found.map(|(name, _)| name.as_str())
    }

    pub fn controller_named(&self, name: &str) -> Option<&QueueController> {
        self.controllers.iter().find(|controller| controller.name == name)
    }

    /// The first controller whose predicate matches the queue's name.
    pub fn controller(&self, queue: &str) -> Option<&QueueController> {
        self.controllers.iter().find(|controller| controller.predicate.matches(queue))
    }
}
