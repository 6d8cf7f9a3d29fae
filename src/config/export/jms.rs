//! Writes `sys$jms`, `sys$xa` and `sys$jndi`.

use super::listeners::listener;
use super::node::{Node, named, word};
use crate::config::TopicMatching;
use crate::config::connection_factory::{DELIVERY_MODES, FactorySettings};
use crate::config::jms::{JmsListener, JmsSettings, XaSettings};
use crate::config::jndi::JndiSettings;

fn factory(name: &str, settings: &FactorySettings) -> Node {
    named("connection-factory", name)
        .with_some("jms-client-id", settings.client_id.as_ref())
        .with("smqp-producer-reply-interval", settings.reply_interval)
        .with("smqp-consumer-cache-size", settings.cache_size)
        .with("smqp-consumer-cache-size-kb", settings.cache_kib)
        .with("jms-default-delivery-mode", word(&DELIVERY_MODES, settings.is_persistent))
        .with("jms-default-message-priority", settings.priority)
        .with("jms-default-message-ttl", settings.ttl_ms)
        .with("jms-default-message-id-enabled", settings.has_message_ids)
        .with("jms-default-message-timestamp-enabled", settings.has_timestamps)
        .with("thread-context-classloader-for-getobject", settings.uses_context_loader)
        .with("client-input-buffer-size", settings.input_bytes)
        .with("client-input-extend-size", settings.input_extend_bytes)
        .with("client-output-buffer-size", settings.output_bytes)
        .with("client-output-extend-size", settings.output_extend_bytes)
        .with("reconnect-enabled", settings.reconnects)
        .with("reconnect-delay", settings.reconnect_delay_ms)
        .with("reconnect-max-retries", settings.max_retries)
        .with("duplicate-message-detection", settings.detects_duplicates)
        .with("duplicate-backlog-size", settings.duplicate_backlog)
}

/// `None` if there is nothing to say, so that such a file has the fingerprints of earlier versions.
pub fn jms(settings: &JmsSettings) -> Option<Node> {
    let listeners = settings.listeners.iter().map(|jms| {
        let JmsListener { options, first, second, .. } = jms;
        let factories = settings.factories.iter().filter(|(_, (of, _))| *of == jms.listener.name);
        listener(&jms.listener)
            .with("keepalive-interval", options.keep_alive.unwrap_or_default().as_millis())
            .with("max-frame-size", options.max_frame_bytes)
            .with("rollback-on-reconnect", options.rolls_back_on_reconnect)
            .with_some(
                "topic-matching",
                (options.topic_matching == TopicMatching::Exact).then_some("exact"),
            )
            .with_some("connectaddress", first.host.as_ref())
            .with_some("connectport", first.port)
            .with_some("connectaddress2", second.host.as_ref())
            .with_some("connectport2", second.port)
            .list(
                "connection-factories",
                factories.map(|(name, (_, settings))| factory(name, settings)),
            )
    });
    let swiftlet =
        named("swiftlet", "sys$jms").with("allow-same-clientid", settings.allows_same_client_id);
    (*settings != JmsSettings::default()).then(|| swiftlet.list("listeners", listeners))
}

pub fn xa(settings: &XaSettings) -> Option<Node> {
    Some(
        named("swiftlet", "sys$xa")
            .with("default-transaction-timeout", settings.default_timeout?.as_millis()),
    )
}

pub fn jndi(settings: &JndiSettings) -> Node {
    let aliases =
        settings.aliases.iter().map(|(name, target)| named("alias", name).with("map-to", target));
    let remote_queues = settings.remote_queues.iter().map(|name| named("remote-queue", name));
    named("swiftlet", "sys$jndi").list("aliases", aliases).list("remote-queues", remote_queues)
}
