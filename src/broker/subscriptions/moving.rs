//! The terms in which sessions and durables move between the members of a cluster.

use std::sync::Arc;

use super::subscription::Subscription;
use crate::access::Identity;
use crate::broker::lineage::{Coverage, Coverages, Opening};
use crate::broker::queue::Queue;
use crate::names::{ClientId, DurableName};
use crate::topic::Pattern;

/// Names something that a client can resume on any member: an MQTT session or a durable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resumable {
    Session(ClientId),
    Durable(DurableName),
}

impl Resumable {
    pub fn client(&self) -> &ClientId {
        match self {
            Self::Session(client) => client,
            Self::Durable(name) => name.client(),
        }
    }
}

/// What this router has under a [`Resumable`]'s name.
pub enum Residence {
    Absent,
    /// A durable that is shared, or that the file declares. It does not move.
    Fixed,
    Movable {
        opening: Opening,
        owner: Arc<Identity>,
    },
}

/// A session or a durable that has left, and goes on taking messages for its successor.
pub struct Departed {
    pub queue: Arc<Queue>,
    pub patterns: Vec<Pattern>,
}

impl Departed {
    pub(super) fn new<'a>(
        queue: &Arc<Queue>,
        subscriptions: impl Iterator<Item = &'a Arc<Subscription>>,
    ) -> Self {
        let patterns = subscriptions.map(|subscription| subscription.spec.pattern.clone());
        Self { queue: queue.clone(), patterns: patterns.collect() }
    }
}

/// The outcome of taking in a session or a durable from another member.
pub struct Adopted {
    pub queue: Arc<Queue>,
    /// From this clock on, the queue gets all that the earlier one has subscribed to.
    pub clock: u64,
    /// What the queue's subscriptions covered before, if the router had one of that name.
    pub covered: Coverages,
    /// What the earlier one covered.
    pub earlier: Coverages,
}

/// The coverage of a subscription that takes over from `earlier`. `own` is its coverage so far.
pub fn inherited(
    own: Option<&Coverage>,
    new: &Coverage,
    earlier: Option<&Coverage>,
) -> Arc<Coverage> {
    let mut coverage = own.unwrap_or(new).clone();
    [new].into_iter().chain(earlier).for_each(|other| coverage.inherit(other));
    coverage.into()
}
