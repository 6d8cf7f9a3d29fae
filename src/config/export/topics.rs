//! Writes `sys$topicmanager`.

use super::access;
use super::node::{Node, element, include_or_exclude, named, word};
use crate::config::{SlowCondition, TopicSettings};
use crate::topic::TopicBuf;

/// A root topic's name in the dotted spelling, with its escapes.
fn root_name(root: &str) -> String {
    TopicBuf::from_levels([root]).map(|topic| topic.to_string()).unwrap_or_default()
}

pub fn swiftlet(settings: &TopicSettings) -> Node {
    let topics = settings.topics.iter().map(|(name, topic)| {
        let node = named("topic", name)
            .with_some("flowcontrol-enabled", topic.flow_control)
            .with_some("duplicate-window", topic.duplicate_window.map(|window| window.as_millis()));
        topic.object.iter().fold(node, access::with_object)
    });
    let filters = settings.announce_filters.iter().map(|filter| {
        named("router-name-filter", &filter.name)
            .with("routername", &filter.routers)
            .with("filter-type", include_or_exclude(filter.roots.include))
            .list(
                "topic-filters",
                filter.roots.roots.iter().map(|root| named("topic-name-filter", root)),
            )
    });
    let conditions = settings.conditions.iter().map(|(root, condition)| {
        named("topic", root_name(root))
            .with("max-messages", condition.max_messages)
            .with("persistence-mode", word(&SlowCondition::MODES, condition.persistence))
            .with("subscription-type", word(&SlowCondition::TYPES, condition.subscriptions))
            .with("disconnect-non-durable-subscriber", condition.disconnect_non_durable)
            .with("disconnect-delete-durable-subscriber", condition.delete_durable)
    });
    let statics = settings.static_subscriptions.iter().map(|(router, roots)| {
        let roots = roots.iter().map(|(root, declared)| {
            named("static-topic-subscription", root_name(root))
                .with("keep-on-unsubscribe", declared.keep_on_unsubscribe)
        });
        named("static-remote-router-subscription", router).list("static-topic-subscriptions", roots)
    });
    let durables = settings.durables.iter().map(|(name, durable)| {
        let exact = durable.pattern.only_topic();
        named("durables", name)
            .with("clientid", name.client().with_suffix())
            .with("durablename", name.name())
            .with("topic", durable.pattern.as_address())
            .with_some("topic-matching", exact.map(|_| "exact"))
            .with_some("selector", durable.selector.as_ref().map(|selector| selector.text()))
            .with("nolocal", durable.no_local)
    });
    named("swiftlet", "sys$topicmanager")
        .with("flowcontrol-enabled", settings.flow_control)
        .with("direct-subscriber-selection", settings.direct_selection)
        .with("max-message-size", settings.max_message_bytes)
        .with("disconnected-client-notification-seconds", settings.notification_interval.as_secs())
        .list("topics", topics)
        .list("topic-policies", settings.policies.values().map(|policy| access::policy(policy)))
        .list("announce-filters", filters)
        .list("slow-subscriber-conditions", conditions)
        .list("static-remote-router-subscriptions", statics)
        .list("usage", element("usage").list("durables", durables).children)
}
