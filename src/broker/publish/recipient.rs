//! One queue on a route, and which of a topic's messages it takes.

use std::sync::Arc;

use super::persistence::forced_persistence;
use crate::access::Rules;
use crate::broker::drops::DropReason;
use crate::broker::queue::{HardLimit, Queue, QueueKind};
use crate::broker::subscriptions::{FilterOptions, Subscription};
use crate::message::{Class, Message, Reading};
use crate::selector::SelectorIndex;

/// A queue that a topic leads to.
pub struct Recipient {
    pub queue: Arc<Queue>,
    /// The queue gets the messages that any of these takes. If there is none, it gets all.
    selective: Vec<Arc<Subscription>>,
    /// It gets every message whose stamp reaches this, if there is such a bound.
    takes_all_from: Option<Reading>,
    /// For a session or a group, the options of the matching filter that has the highest QoS.
    options: Option<FilterOptions>,
    pub hard_limit: HardLimit,
    /// The subscriptions whose arrivals are counted while their client is away.
    pub reported: Vec<Arc<Subscription>>,
    /// Whether its copies are persistent, if the queue's `persistence-mode` decides that.
    persistence: Option<bool>,
    has_duplicate_window: bool,
}

impl Recipient {
    /// The subscriptions must all feed one queue. `None` if there is none.
    pub fn new(mut subscriptions: Vec<Arc<Subscription>>, rules: &Rules) -> Option<Self> {
        let leading = subscriptions
            .iter()
            .max_by_key(|subscription| subscription.options.map(|options| options.qos))?
            .clone();
        let is_session = matches!(leading.queue.kind(), QueueKind::Session { .. });
        let reported = subscriptions.iter().filter(|subscription| {
            is_session && subscription.policy(rules).is_some_and(|policy| policy.notifies)
        });
        let reported = reported.cloned().collect();
        let gates =
            subscriptions.iter().filter(|subscription| subscription.spec.selector.is_none());
        let takes_all_from = (gates.map(|subscription| subscription.gate()))
            .min_by_key(|gate| gate.clock)
            .filter(|_| !leading.queue.may_leave_to_others());
        if takes_all_from == Some(Reading::UNKNOWN) {
            subscriptions = Vec::new();
        }
        Some(Self {
            takes_all_from,
            selective: subscriptions,
            options: leading.options,
            hard_limit: leading.hard_limit(rules),
            reported,
            ..Self::of(leading.queue.clone())
        })
    }

    /// A message that would go at QoS 0 is not kept for a client that is away or frozen.
    pub fn misses(&self, class: Class) -> Option<DropReason> {
        let class = Class { persistent: self.persistence.unwrap_or(class.persistent), ..class };
        self.options.filter(|options| options.is_at_most_once(class))?;
        self.queue.misses_at_most_once()
    }

    pub fn needs_expansion(&self) -> bool {
        self.persistence.is_some() || self.has_duplicate_window
    }

    pub fn of(queue: Arc<Queue>) -> Self {
        let settings = queue.delivery();
        Self {
            persistence: settings
                .as_ref()
                .and_then(|settings| forced_persistence(&queue, settings)),
            has_duplicate_window: settings.is_some_and(|queue| queue.duplicate_window.is_some()),
            queue,
            selective: Vec::new(),
            takes_all_from: Some(Reading::UNKNOWN),
            options: None,
            hard_limit: HardLimit::OfQueue,
            reported: Vec::new(),
        }
    }

    /// Whether a message that none of its selectors selects is of no concern to it.
    fn has_only_selectors(&self) -> bool {
        !self.selective.is_empty()
            && self.options.is_none()
            && self.reported.is_empty()
            && self.selective.iter().all(|subscription| subscription.spec.selector.is_some())
    }

    /// Whether it matters what a message's stamp says.
    pub fn has_gate(&self) -> bool {
        self.selective.iter().any(|subscription| subscription.gate() != Reading::UNKNOWN)
    }

    /// Whether it takes all of some messages. No stamp of theirs says less than `weakest`.
    pub fn takes_all(&self, weakest: Reading) -> bool {
        self.takes_all_from.is_some_and(|gate| weakest.reaches(gate))
    }

    /// Whether it takes none of some messages. No stamp of theirs says more than `strongest`.
    pub fn takes_none(&self, strongest: Reading) -> bool {
        !self.selective.is_empty()
            && !self.selective.iter().any(|subscription| strongest.reaches(subscription.gate()))
    }

    /// `reading` is what the message's stamp says of this router.
    pub fn takes(&self, message: &Message<'_>, reading: Reading) -> bool {
        let takes = |subscription: &Arc<Subscription>| {
            reading.reaches(subscription.gate()) && subscription.selects(message)
        };
        (self.selective.is_empty() || self.selective.iter().any(takes))
            && !self.queue.leaves_to_others(message)
    }
}

/// With fewer recipients, trying each is as fast as an index.
const MIN_INDEXED: usize = 4;

pub struct IndexedRecipients {
    /// The position of the first among the route's recipients. The index counts from there.
    pub first: usize,
    pub index: SelectorIndex,
}

impl IndexedRecipients {
    /// Moves the recipients that an index can find to the end.
    pub fn of(recipients: &mut Vec<Recipient>) -> Option<Box<Self>> {
        if recipients.iter().filter(|recipient| recipient.has_only_selectors()).count()
            < MIN_INDEXED
        {
            return None;
        }
        let (mut index, mut count) = (SelectorIndex::default(), 0);
        let indexed = Vec::from_iter(recipients.extract_if(.., |recipient| {
            let selectors = recipient.selective.iter().flat_map(|own| &own.spec.selector);
            let is_indexed = recipient.has_only_selectors() && index.insert(selectors, count);
            count += u32::from(is_indexed);
            is_indexed
        }));
        let first = recipients.len();
        recipients.extend(indexed);
        Some(Box::new(Self { first, index }))
    }
}
