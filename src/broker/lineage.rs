//! What a session or a durable remembers so that it can move between the members of a cluster, and
//! merge with one that another member has made meanwhile. The tags are part of the store's format.

use std::collections::BTreeMap;

use crate::message::{Message, Stamp};
use crate::names::RouterId;
use crate::store::{Key, Space};
use crate::topic::Pattern;

/// The kinds of record in [`Space::Cluster`]. The numbers are part of the store's format.
#[derive(Clone, Copy)]
pub enum ClusterRecord {
    /// Another router's clock.
    Clock = 0,
    Claim = 1,
    Departure = 2,
    Inheritance = 3,
    Introduction = 4,
    Cession = 5,
}

impl ClusterRecord {
    /// The prefix of the keys of these records.
    pub fn key(self) -> Key {
        Key::new(Space::Cluster).number(self as u64)
    }
}

/// When a client last opened a session or a durable. The times come from `Clocks::next_time`.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Opening {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// When the client last asked for a clean start. Anything that was opened before is discarded.
    #[prost(uint64, tag = "2")]
    pub clean_time: u64,
    /// Another member has or may have a queue for the same client, so new subscriptions get a gate.
    #[prost(bool, tag = "3")]
    pub is_gated: bool,
    /// It has moved to another member, and only passes its messages on.
    #[prost(bool, tag = "4")]
    pub has_moved: bool,
}

impl Opening {
    /// What is remembered once a client has opened it again.
    pub fn followed_by(self, next: Self) -> Self {
        Self { time: next.time.max(self.time.saturating_add(1)), ..self.merged_with(next) }
    }

    pub fn merged_with(self, other: Self) -> Self {
        Self {
            time: self.time.max(other.time),
            clean_time: self.clean_time.max(other.clean_time),
            is_gated: self.is_gated || other.is_gated,
            has_moved: false,
        }
    }
}

/// Which messages one subscription is certain to get, by their stamps.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Coverage {
    /// For each member that has had the subscription, its clock when it got it. A message whose
    /// stamp has reached any of these comes to the subscription, directly or by way of that member.
    #[prost(btree_map = "fixed64, uint64", tag = "1")]
    pub since: BTreeMap<u64, u64>,
    /// This router leaves a message with a lower clock to the subscription's earlier members.
    #[prost(uint64, tag = "2")]
    pub gate: u64,
}

impl Coverage {
    /// For a subscription that begins on `member` at its `clock`.
    pub fn starting(member: RouterId, clock: u64, is_gated: bool) -> Self {
        Self { since: [(member.0, clock)].into(), gate: if is_gated { clock } else { 0 } }
    }

    /// Adds what an earlier subscription with the same pattern passes on.
    pub fn inherit(&mut self, earlier: &Self) {
        for (&member, &clock) in &earlier.since {
            let since = self.since.entry(member).or_insert(clock);
            *since = clock.min(*since);
        }
    }

    pub fn includes(&self, message: &Message<'_>) -> bool {
        self.since.iter().any(|(member, since)| {
            Stamp::read(message, RouterId(*member)).is_some_and(|reading| reading.clock >= *since)
        })
    }
}

/// What the subscriptions of one queue are certain to get.
#[derive(Clone, Default)]
pub struct Coverages(pub Vec<(Pattern, Coverage)>);

impl Coverages {
    pub fn include(&self, message: &Message<'_>) -> bool {
        self.0.iter().any(|(pattern, coverage)| {
            pattern.matches(message.topic()) && coverage.includes(message)
        })
    }
}

/// The messages that a queue leaves to its *twin*: the queue that another member had for the same
/// client during a partition. The twin has either delivered each of them, or passes it on.
#[derive(Clone)]
pub struct Ceded {
    pub by_twin: Coverages,
    /// The queue's member, and its clock when the partition ended. Later messages are not ceded.
    pub until: (RouterId, u64),
}

impl Ceded {
    pub fn includes(&self, message: &Message<'_>) -> bool {
        let (member, clock) = self.until;
        Stamp::read(message, member).is_some_and(|reading| reading.clock < clock)
            && self.by_twin.include(message)
    }
}
