//! Writes a `<listener>`, `sys$mqtt` and `sys$amqp`.

use super::access;
use super::node::{Node, element, named};
use crate::config::{AmqpSettings, Listener, MqttSettings, TopicMatching};

pub fn listener(listener: &Listener) -> Node {
    let proxies = Vec::from_iter(listener.proxies.0.iter().map(ToString::to_string));
    named("listener", &listener.name)
        .with_some("bindaddress", listener.address.as_ref())
        .with("port", listener.port)
        .with_some("max-connections", listener.max_connections)
        .with_some("topic-policies", listener.policies.as_ref().map(|names| names.join(",")))
        .with_some("proxy-protocol", (!proxies.is_empty()).then(|| proxies.join(",")))
        .list("host-access-list", access::hosts(&listener.hosts))
        .children(listener.tls.iter().map(access::tls))
}

pub fn mqtt(settings: &MqttSettings) -> Node {
    let templates = settings.listeners.iter().filter_map(|mqtt| {
        Some(
            named("connection-template", &mqtt.listener.name)
                .with("max-message-size", mqtt.max_packet_bytes?),
        )
    });
    let listeners = settings.listeners.iter().map(|mqtt| {
        listener(&mqtt.listener)
            .with("websocket", mqtt.websocket)
            .with_some("max-keep-alive", mqtt.max_keep_alive_seconds)
            .with_some("connection-template", mqtt.max_packet_bytes.map(|_| &mqtt.listener.name))
    });
    named("swiftlet", "sys$mqtt")
        .with_some("session-timeout", settings.session_timeout_hours)
        .with("max-inflight", settings.max_inflight)
        .with("max-retained-mb", settings.max_retained_bytes >> 20)
        .list(
            "declarations",
            element("declarations").list("connection-templates", templates).children,
        )
        .list("listeners", listeners)
}

pub fn amqp(settings: &AmqpSettings) -> Node {
    let templates = settings.listeners.iter().map(|amqp| {
        named("connection-template", &amqp.listener.name)
            .with("idle-timeout", amqp.template.idle_timeout_ms)
            .with("max-frame-size", amqp.template.max_frame_bytes)
            .with_some("max-message-size", amqp.template.max_message_bytes)
            .with("max-channel-number", amqp.template.max_channel)
            .with("max-handle-number", amqp.template.max_handle)
            .with("target-link-credit", amqp.template.link_credit)
            .with("incoming-window-size", amqp.template.incoming_window)
    });
    let listeners = settings.listeners.iter().map(|amqp| {
        listener(&amqp.listener)
            .with("sasl-enabled", amqp.sasl)
            .with_some(
                "topic-matching",
                (amqp.topic_matching == TopicMatching::Exact).then_some("exact"),
            )
            .with("connection-template", &amqp.listener.name)
    });
    named("swiftlet", "sys$amqp")
        .with("allow-same-containerid", settings.allows_same_container)
        .list(
            "declarations",
            element("declarations").list("connection-templates", templates).children,
        )
        .list("listeners", listeners)
}
