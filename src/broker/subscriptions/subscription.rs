//! One subscription: a pattern and a selector, and the queue that gets what they match.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::usage::{Sharing, Usage};
use crate::access::{
    Durability, Identity, PolicyAction, ResolvedAttributes, Rights, Rules, Target,
};
use crate::broker::queue::{HardLimit, NEVER_TRIMMED, Queue, QueueKind};
use crate::config::{DeclaredDurable, QueueController, TopicPolicy};
use crate::message::{Class, Message, Reading};
use crate::names::ClientId;
use crate::selector::Selector;
use crate::topic::{Pattern, QueueAddress, Topic, TopicBuf};

/// Which messages a subscriber asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct SubscriptionSpec {
    pub pattern: Pattern,
    pub selector: Option<Selector>,
    /// Leaves out what the subscriber's own client id publishes on this router.
    pub no_local: bool,
}

impl From<&DeclaredDurable> for SubscriptionSpec {
    fn from(declared: &DeclaredDurable) -> Self {
        Self {
            pattern: declared.pattern.clone(),
            selector: declared.selector.clone(),
            no_local: declared.no_local,
        }
    }
}

/// How the messages that match a session's filter are sent. These are MQTT's subscription options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FilterOptions {
    pub qos: u8,
    /// The client's identifier for the subscription, or 0.
    pub id: u32,
    pub wants_retained: bool,
    pub keeps_retain_flag: bool,
}

impl FilterOptions {
    /// Whether a message of this class is sent at QoS 0.
    pub fn is_at_most_once(self, class: Class) -> bool {
        self.qos == 0 || !class.persistent
    }
}

/// Names a subscription that an administrator has pointed into a named queue.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: Arc<str>,
    /// The user whose rights the subscription has. With none, it has an administrator's.
    pub user: Option<Box<str>>,
}

impl Binding {
    pub(super) fn identity(&self) -> Option<Identity> {
        Some(Identity { user: self.user.clone()?, authenticated: true, ..Identity::default() })
    }
}

/// Feeds one queue. It never changes: a new one takes its place in the topic tree.
pub struct Subscription {
    pub spec: SubscriptionSpec,
    pub queue: Arc<Queue>,
    /// Set for a filter of a session or of a shared group.
    pub(in crate::broker) options: Option<FilterOptions>,
    /// Used for a durable, and for any subscription in a cluster.
    pub(super) usage: Usage,
    /// It is one member's part of a subscription that a whole cluster shares.
    pub(super) is_cluster_share: bool,
    /// Set for a subscription into a named queue.
    pub binding: Option<Binding>,
    /// The levels of the pattern before its first wildcard. That topic's attributes apply.
    pub prefix: Option<TopicBuf>,
    /// Whether other routers are told of the subscription, and it gets what they send.
    pub(super) announced: AtomicBool,
    /// The messages since the client went away or was last reported on, if a policy asks for reports.
    arrivals: AtomicU64,
    /// The trim limit that the queue was last given for this subscription.
    trim: AtomicU64,
}

impl Subscription {
    pub(in crate::broker) fn new(spec: SubscriptionSpec, queue: Arc<Queue>) -> Self {
        let prefix = spec.pattern.prefix();
        let (options, usage, binding, announced, arrivals, trim) = Default::default();
        Self {
            spec,
            queue,
            options,
            usage,
            is_cluster_share: false,
            binding,
            prefix,
            announced,
            arrivals,
            trim,
        }
    }

    pub(super) fn with_options(self, options: FilterOptions) -> Self {
        Self { options: Some(options), ..self }
    }

    pub(super) fn with_usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    pub(super) fn with_binding(self, binding: Binding) -> Self {
        Self { binding: Some(binding), ..self }
    }

    /// False if SUBSCOPE keeps the subscription to this router, or if it is on a temporary topic.
    pub(super) fn is_to_be_announced(&self, rules: &Rules) -> bool {
        !self.topic_attributes(rules).keeps_subscriptions_here
            && !self.spec.pattern.root().is_some_and(QueueAddress::is_root)
    }

    pub(super) fn is_shared(&self) -> bool {
        self.usage.sharing == Some(Sharing::Shared)
            || matches!(self.queue.kind(), QueueKind::Shared { .. })
    }

    /// The least that a message's stamp must say of this router, for the subscription to take it.
    pub(in crate::broker) fn gate(&self) -> Reading {
        let clock = self.usage.coverage.as_ref().map_or(0, |coverage| coverage.gate);
        Reading { clock, is_lead: self.is_cluster_share }
    }

    /// Whether the subscription's owner may read a message. `name` is the message's topic, or one
    /// that the message's predicate has matched.
    pub(in crate::broker) fn is_entitled_to(
        &self,
        topic: Topic<'_>,
        name: Topic<'_>,
        rules: &Rules,
    ) -> bool {
        let Some(binding) = &self.binding else {
            // The owners of a cluster's MQTT group are spread over its members, so it is only the
            // check at delivery that can tell.
            return (self.is_cluster_share && self.options.is_some())
                || self.queue.is_entitled_to(topic, name, rules);
        };
        binding.identity().is_none_or(|who| {
            rules.allows_receiving(&who, Durability::Durable, topic, name)
                && rules.grants_on_queue(&who, Rights::PUT, &self.queue.name())
        })
    }

    fn topic_attributes<'a>(&self, rules: &'a Rules) -> &'a ResolvedAttributes {
        rules.attributes_at(self.prefix.as_ref().map(TopicBuf::as_topic))
    }

    /// The queue controller that the topic's MDURMDL or MNDURMDL attribute names.
    pub(super) fn model<'a>(&self, rules: &'a Rules) -> Option<&'a QueueController> {
        self.topic_attributes(rules).models[usize::from(self.queue.is_stored())]
            .as_ref()
            .filter(|_| self.binding.is_none())
    }

    /// The topic policy under which the owner subscribes.
    pub(in crate::broker) fn policy<'a>(&self, rules: &'a Rules) -> Option<&'a TopicPolicy> {
        rules
            .policy(
                &self.queue.owner(),
                PolicyAction::Subscribe,
                Target::Pattern(&self.spec.pattern),
            )
            .filter(|_| self.binding.is_none())
    }

    /// A topic policy's limit comes first, then the model's, then the queue's own.
    pub(in crate::broker) fn hard_limit(&self, rules: &Rules) -> HardLimit {
        let is_at_most_once = self.options.is_some_and(|options| options.qos == 0);
        match self.policy(rules) {
            Some(policy) if policy.discards_old => HardLimit::Trim(policy.max_messages),
            Some(policy) => {
                HardLimit::Policy { max_messages: policy.max_messages, refuses: !is_at_most_once }
            }
            None => self
                .model(rules)
                .map_or(HardLimit::OfQueue, |model| HardLimit::Model(model.max_messages)),
        }
    }

    /// The hard limit for the copies that come through this subscription.
    pub fn max_messages(&self, rules: &Rules) -> Option<u64> {
        self.hard_limit(rules).max_messages(self.queue.stats().max_messages)
    }

    /// Tells the queue to what depth this subscription lets it be trimmed.
    pub(super) fn register_trim(&self, rules: &Rules) {
        self.set_trim(match self.hard_limit(rules) {
            HardLimit::Trim(limit) => limit,
            _ => NEVER_TRIMMED,
        });
    }

    /// Tells the queue that this subscription no longer has a say in trimming it.
    pub(super) fn unregister_trim(&self) {
        self.set_trim(0);
    }

    fn set_trim(&self, limit: u64) {
        self.queue.change_trim(self.trim.swap(limit, Ordering::Relaxed), limit);
    }

    pub(in crate::broker) fn is_announced(&self) -> bool {
        self.announced.load(Ordering::Relaxed)
    }

    pub(in crate::broker) fn note_arrivals(&self, count: u64) {
        self.arrivals.fetch_add(count, Ordering::Relaxed);
    }

    pub(in crate::broker) fn take_arrivals(&self) -> u64 {
        self.arrivals.swap(0, Ordering::Relaxed)
    }

    /// Whether noLocal keeps this publisher's messages from the subscription.
    pub(in crate::broker) fn leaves_out(&self, publisher: &ClientId) -> bool {
        self.spec.no_local
            && !publisher.is_anonymous()
            && match self.queue.kind() {
                QueueKind::Durable(name) => self.usage.belongs_to(name, publisher),
                other => other.client().is_some_and(|client| {
                    client == publisher || client.with_suffix() == publisher.with_suffix()
                }),
            }
    }

    pub(in crate::broker) fn selects(&self, message: &Message<'_>) -> bool {
        self.spec.selector.as_ref().is_none_or(|selector| selector.selects(message))
    }
}
