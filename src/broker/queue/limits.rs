//! A queue's limits, and where each comes from. `flow.rs` applies those on depth, and
//! `failures.rs` the one on deliveries.

use std::sync::Arc;
use std::task::Waker;

use super::kind::QueueKind;
use crate::config::{
    DeliverySettings, FlowStart, QueueAttributes, QueueController, QueueSettings, SlowCondition,
};
use crate::message::Tally;

/// While a consumer works off a backlog, publishers may add 7 messages for every 8 that it takes.
/// So they are not stopped, and it still catches up.
pub const CATCH_UP_SHARE: u64 = 8;

/// The trim limit of a subscription that does not let its queue be trimmed.
pub const NEVER_TRIMMED: u64 = u64::MAX;

/// The limits that are in force for one queue. They come from the first queue controller that
/// matches its name, and a named queue's own attributes override those.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub max_messages: Option<u64>,
    pub max_deliveries: Option<u32>,
    /// `None` if no attribute of delivery is set.
    pub delivery: Option<Arc<DeliverySettings>>,
    pub(super) flow_start: FlowStart,
    pub(super) flow_control_off: bool,
}

impl Limits {
    /// The limits that the queue controllers give to a queue of this name.
    pub fn from_controllers(queue: &str, settings: &QueueSettings) -> Self {
        settings.controller(queue).map_or_else(Self::default, |controller| {
            Self {
                max_messages: controller.max_messages,
                max_deliveries: controller.max_deliveries,
                delivery: controller.delivery.resolve(),
                ..Self::default()
            }
            .paced_as(controller)
        })
    }

    /// These limits, overridden by a named queue's attributes.
    pub fn overridden_by(self, attributes: &QueueAttributes) -> Self {
        Self {
            max_messages: attributes.max_messages_under(self.max_messages),
            max_deliveries: attributes.max_deliveries_under(self.max_deliveries),
            delivery: match &self.delivery {
                Some(inherited) => attributes.delivery.or(&inherited.attributes).resolve(),
                None => attributes.delivery.resolve(),
            },
            flow_start: FlowStart {
                messages: attributes.flow_start.unwrap_or(self.flow_start.messages).max(1),
                ..self.flow_start
            },
            flow_control_off: attributes.flow_start.is_none(),
        }
    }

    /// These limits, without those that a queue of this kind does not have.
    pub(super) fn for_kind(self, kind: &QueueKind) -> Self {
        Self { delivery: self.delivery.filter(|_| kind.has_delivery_settings()), ..self }
    }

    /// These limits, with the flow control of `controller`.
    pub fn paced_as(self, controller: &QueueController) -> Self {
        Self {
            flow_start: controller.flow_start,
            flow_control_off: !controller.flow_control,
            ..self
        }
    }
}

/// The hard limit for the copies that come through one subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HardLimit {
    /// The queue's own `max-messages`.
    OfQueue,
    /// The `max-messages` of the topic's *model*: the queue controller that an IBM topic object
    /// names for its durable (MDURMDL) or non-durable (MNDURMDL) subscriptions.
    Model(Option<u64>),
    /// A topic policy with RejectNewMessages. A persistent message that has no room is refused if
    /// `refuses` is set. Otherwise only this queue's copy is dropped.
    Policy { max_messages: u64, refuses: bool },
    /// A topic policy with DiscardOldMessages.
    Trim(u64),
}

impl HardLimit {
    pub fn max_messages(self, of_queue: Option<u64>) -> Option<u64> {
        match self {
            Self::OfQueue => of_queue,
            Self::Model(max_messages) => max_messages,
            Self::Policy { max_messages, .. } | Self::Trim(max_messages) => Some(max_messages),
        }
    }
}

/// What a root topic says about its slow subscribers.
#[derive(Clone, Copy, Debug, Default)]
pub struct RootPolicy {
    pub condition: Option<SlowCondition>,
    pub flow_control: bool,
}

/// What happens to a copy when its queue is deep. Exactly one rule covers each copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverflowRule {
    /// A slow-subscriber condition drops the copy, and may disconnect the subscriber.
    Condition(SlowCondition),
    /// At this depth the message is refused or the copy is dropped, as the topic's attributes say.
    Limit(u64),
    /// The copy is queued, and the oldest messages are discarded to keep this depth.
    Trim(u64),
    /// Flow control makes the publisher wait.
    Paced,
    /// The copy is dropped, because there is no flow control and the queue cannot spool.
    Overflow,
    /// The copy goes to disk, with no limit.
    Spool,
}

/// How many more copies a queue takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub count: u64,
    /// The queue cannot spool and is short of memory. Otherwise a configured limit sets the count.
    pub is_limited_by_memory: bool,
}

impl Room {
    pub(super) fn in_memory(count: u64) -> Self {
        Self { count, is_limited_by_memory: true }
    }

    pub(super) fn under_limit(count: u64) -> Self {
        Self { count, is_limited_by_memory: false }
    }
}

/// A queue's state of flow control: the publishers that wait, and how deep the queue may be.
#[derive(Debug, Default)]
pub struct Pacing {
    /// The depth at which flow control starts, while that is above the configured depth. It is kept
    /// multiplied by `CATCH_UP_SHARE`, so that each message that is taken lowers it a little.
    pub ceiling: Tally,
    pub held: Vec<Waker>,
    /// The root topic of the last publication that was held.
    pub held_root: Option<Arc<str>>,
}

impl Pacing {
    /// Raises the ceiling to the backlog that a first consumer finds.
    pub fn allow_for(&mut self, backlog: Tally) {
        self.ceiling =
            Tally { count: backlog.count * CATCH_UP_SHARE, bytes: backlog.bytes * CATCH_UP_SHARE };
    }

    pub fn note_taken(&mut self, taken: Tally) {
        self.ceiling = self.ceiling.saturating_sub(taken);
    }

    pub fn held_root(&self) -> Option<Arc<str>> {
        self.held_root.clone().filter(|_| !self.held.is_empty())
    }
}
