//! The copies that one queue is to get, and what happens to those that it has no room for.

use std::sync::Arc;
use std::time::Duration;

use crate::access::{DeliveryRule, ResolvedAttributes};
use crate::broker::drops::DropReason;
use crate::broker::queue::{HardLimit, OverflowRule, Queue, QueueKind, Room};
use crate::message::{Class, Ranges};

/// What a topic's attributes say about a copy that has no room: NPMSGDLV, PMSGDLV and USEDLQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handling {
    /// For non-persistent messages, then for persistent ones.
    delivery: [DeliveryRule; 2],
    uses_dead_letters: bool,
}

impl Handling {
    /// Whoever sends to a named queue is told when that is full.
    pub const OF_QUEUES: Self = Self { delivery: [DeliveryRule::All; 2], uses_dead_letters: true };
}

impl From<&ResolvedAttributes> for Handling {
    fn from(attributes: &ResolvedAttributes) -> Self {
        Self { delivery: attributes.delivery, uses_dead_letters: attributes.uses_dead_letters }
    }
}

/// Whether a publication's messages can still be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A client's, which is told of a refusal.
    Client,
    /// They were found to fit, as a transaction or by screening. Nothing that has changed since may
    /// refuse a part of them.
    Transaction,
    /// They have been acknowledged already: by another router, or by this one at an earlier time.
    Accepted,
}

/// What happens to a copy that has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    /// The message goes to nobody, and its publisher is told.
    Refuse,
    /// Only this queue misses the message.
    Drop(DropReason),
}

/// The messages of a segment that one queue is to get under one limit.
pub struct Copies {
    pub queue: Arc<Queue>,
    /// `None` is all of them.
    pub positions: Option<Ranges>,
    pub hard_limit: HardLimit,
    /// The publisher sets it after planning.
    pub rule: OverflowRule,
    /// The queue's window. Expansion sets it.
    pub duplicate_window: Option<Duration>,
}

impl Copies {
    pub fn new(queue: Arc<Queue>, positions: Option<Ranges>, hard_limit: HardLimit) -> Self {
        Self { queue, positions, hard_limit, rule: OverflowRule::Spool, duplicate_window: None }
    }

    /// `len` is the number of messages in the segment.
    pub fn positions(&self, len: u32) -> Ranges {
        self.positions.clone().unwrap_or_else(|| (0..len).into())
    }

    pub fn includes(&self, position: u32) -> bool {
        self.positions.as_ref().is_none_or(|positions| positions.contains(position))
    }

    /// `len` is the number of messages in the segment.
    pub fn remove(&mut self, unwanted: &Ranges, len: u32) {
        self.positions = Some(self.positions(len).without(unwanted));
    }

    /// Whether the rule can leave a copy without room.
    pub fn is_limited(&self) -> bool {
        !matches!(self.rule, OverflowRule::Paced | OverflowRule::Spool)
    }

    /// Decides about the copies that lie beyond `room`.
    pub fn excess(&self, class: Class, handling: Handling, room: Room, source: Source) -> Excess {
        let delivery = handling.delivery[usize::from(class.persistent)];
        let refuses = match (self.rule, delivery, self.hard_limit) {
            (OverflowRule::Condition(_) | OverflowRule::Trim(_), ..) => false,
            (_, DeliveryRule::All, _) => true,
            (.., HardLimit::Trim(_)) => false,
            (.., HardLimit::Policy { refuses, .. }) if class.persistent => refuses,
            _ => delivery == DeliveryRule::AllDurable && self.queue.is_stored(),
        };
        let is_forwarded = source == Source::Accepted;
        Excess::Drop(match self.rule {
            _ if refuses && !is_forwarded => return Excess::Refuse,
            _ if room.is_limited_by_memory => DropReason::Overflow,
            OverflowRule::Condition(_) => DropReason::SlowSubscriber,
            _ if is_forwarded && class.persistent && handling.uses_dead_letters => {
                DropReason::DeadLettered
            }
            _ => DropReason::QueueFull,
        })
    }

    /// The limit of the slow-subscriber condition, if a drop under it disconnects the subscriber.
    pub fn eviction_limit(&self) -> Option<u64> {
        let OverflowRule::Condition(condition) = self.rule else { return None };
        let evicts = match self.queue.kind() {
            QueueKind::NonDurable(_) | QueueKind::Session { stored: false, .. } => {
                condition.disconnect_non_durable
            }
            QueueKind::Durable(_) | QueueKind::Session { .. } => condition.delete_durable,
            _ => false,
        };
        evicts.then_some(condition.max_messages)
    }
}
