//! The attributes that are in force at one topic, after inheritance (ASPARENT) is resolved.

use super::catalog::Catalog;
use crate::config::{QueueController, QueueSettings, TopicAttribute};
use crate::message::{Class, Priority};
use crate::topic::Topic;

/// Which subscribers' full queues make the router refuse a message: PMSGDLV and NPMSGDLV.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryRule {
    /// Any subscriber's.
    All,
    /// Only a durable's.
    AllDurable,
    /// Nobody's. A subscriber with a full queue misses the message.
    AllAvailable,
}

/// A topic's attributes as typed values. The rules compute them once for each topic object.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedAttributes {
    /// PUB.
    pub allows_publishing: bool,
    /// SUB.
    pub allows_subscribing: bool,
    /// DURSUB.
    pub allows_durables: bool,
    /// DEFPRTY and DEFPSIST, for a publisher that leaves priority and persistence to the topic.
    pub default_class: Class,
    /// DEFPRESP(ASYNC): a publisher may be acknowledged before the commit.
    pub answers_early: bool,
    /// NPMSGDLV and PMSGDLV, indexed by whether the message is persistent.
    pub delivery: [DeliveryRule; 2],
    /// USEDLQ.
    pub uses_dead_letters: bool,
    /// PUBSCOPE(QMGR): publications do not go to other routers.
    pub keeps_publications_here: bool,
    /// SUBSCOPE(QMGR): subscriptions are not announced to other routers.
    pub keeps_subscriptions_here: bool,
    /// WILDCARD(BLOCK): a subscription must name this many levels of the topic without a wildcard
    /// to get its messages. It is 0 where nothing blocks.
    pub wildcard_block_depth: usize,
    /// The queue controllers that MNDURMDL and MDURMDL name, indexed by whether the subscription is
    /// durable.
    pub models: [Option<QueueController>; 2],
}

impl ResolvedAttributes {
    pub(super) fn at(topic: Option<Topic<'_>>, catalog: &Catalog, queues: &QueueSettings) -> Self {
        let value = |name| {
            TopicAttribute::named(name).map_or("", |attribute| catalog.resolve(topic, attribute).0)
        };
        let blocking =
            catalog.objects_above(topic).find(|object| object.attributes.get("WILDCARD").is_some());
        Self {
            allows_publishing: value("PUB") == "ENABLED",
            allows_subscribing: value("SUB") == "ENABLED",
            allows_durables: value("DURSUB") == "YES",
            default_class: Class {
                priority: value("DEFPRTY").parse().ok().and_then(Priority::new).unwrap_or_default(),
                persistent: value("DEFPSIST") == "YES",
            },
            answers_early: value("DEFPRESP") == "ASYNC",
            delivery: ["NPMSGDLV", "PMSGDLV"].map(|name| match value(name) {
                "ALL" => DeliveryRule::All,
                "ALLDUR" => DeliveryRule::AllDurable,
                _ => DeliveryRule::AllAvailable,
            }),
            uses_dead_letters: value("USEDLQ") == "YES",
            keeps_publications_here: value("PUBSCOPE") == "QMGR",
            keeps_subscriptions_here: value("SUBSCOPE") == "QMGR",
            wildcard_block_depth: blocking.map_or(0, |object| object.depth()),
            models: ["MNDURMDL", "MDURMDL"]
                .map(|name| queues.controller_named(value(name)).cloned()),
        }
    }
}
