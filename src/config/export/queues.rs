//! Writes `sys$queuemanager`: each `<queue-controller>`, `<queue>`, `<composite-queue>` and
//! `<clustered-queue>`.

use super::node::{Node, named};
use crate::config::{
    ClusteredQueue, CompositeBinding, CompositeQueue, DeclaredQueue, DeliveryAttributes,
    QueueSettings,
};

fn with_delivery(node: Node, delivery: &DeliveryAttributes) -> Node {
    delivery.values().fold(node, |node, (name, value)| node.with(name, value))
}

fn binding(tag: &'static str, binding: &CompositeBinding) -> Node {
    named(tag, &binding.name)
        .with_some("message-selector", binding.selector.as_ref().map(|selector| selector.text()))
        .with("generate-new-message-id", binding.generates_id)
        .with_some("change-destination", binding.queue().map(|_| binding.changes_destination))
        .with("default-delivery", binding.is_default)
}

fn composite((name, composite): (&String, &CompositeQueue)) -> Node {
    let (queues, topics): (Vec<_>, Vec<_>) =
        composite.bindings.iter().partition(|binding| binding.queue().is_some());
    named("composite-queue", name)
        .list("queue-bindings", queues.into_iter().map(|queue| binding("queue-binding", queue)))
        .list("topic-bindings", topics.into_iter().map(|topic| binding("topic-binding", topic)))
}

fn clustered((name, queue): (&String, &ClusteredQueue)) -> Node {
    let bindings = queue.bindings.iter().map(|(name, redispatches)| {
        named("queue-binding", name).with("redispatch-enabled", redispatches)
    });
    named("clustered-queue", name)
        .with("message-group-enabled", queue.group_property.is_some())
        .with_some("message-group-property", queue.group_property.as_ref())
        .list("queue-bindings", bindings)
}

pub fn swiftlet(settings: &QueueSettings) -> Node {
    let controllers = settings.controllers.iter().map(|controller| {
        let start =
            if controller.flow_control { controller.flow_start.messages.into() } else { -1i128 };
        let node = named("queue-controller", &controller.name)
            .with("predicate", &controller.predicate)
            .with_some("max-messages", controller.max_messages)
            .with_some("max-deliveries", controller.max_deliveries)
            .with("flowcontrol-start-queuesize", start)
            .with("flowcontrol-start-size-kb", controller.flow_start.bytes >> 10);
        with_delivery(node, &controller.delivery)
    });
    let queues = settings.queues.iter().map(|(name, DeclaredQueue { attributes, .. })| {
        let depth_name =
            if attributes.max_messages == Some(0) { "maxdepth" } else { "max-messages" };
        let max_messages = attributes.max_messages.map(|most| i64::try_from(most).unwrap_or(-1));
        let max_deliveries =
            attributes.max_deliveries.map(|most| i32::try_from(most).unwrap_or(-1));
        let node = named("queue", name)
            .with_some(depth_name, max_messages)
            .with_some("max-deliveries", max_deliveries)
            .with_some("flowcontrol-start-queuesize", attributes.flow_start)
            .with_some("descr", Some(&attributes.description).filter(|text| !text.is_empty()));
        with_delivery(node, &attributes.delivery)
    });
    named("swiftlet", "sys$queuemanager")
        .with("memory-budget-mb", settings.memory_budget_bytes >> 20)
        .list("queue-controllers", controllers)
        .list("queues", queues)
        .list("composite-queues", settings.composites.iter().map(composite))
        .list("clustered-queues", settings.clustered.iter().map(clustered))
}
