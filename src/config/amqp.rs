//! `sys$amqp`: the AMQP listeners and their connection templates.

use super::auth::AuthSettings;
use super::connection_templates::{self, Templates};
use super::listener::Listener;
use super::reader::Reader;
use super::topic_matching::TopicMatching;

const PORT: u16 = 5672;
const MIN_FRAME_BYTES: i64 = 512;
const MAX_FRAME_BYTES: i64 = 1 << 20;

/// A `<connection-template>`: the limits that the router offers to an AMQP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AmqpTemplate {
    /// 0 means no timeout.
    pub idle_timeout_ms: u32,
    pub max_frame_bytes: u32,
    /// Applies only if it is lower than the router's limit.
    pub max_message_bytes: Option<usize>,
    pub max_channel: u16,
    pub max_handle: u32,
    pub link_credit: u32,
    pub incoming_window: u32,
}

impl Default for AmqpTemplate {
    fn default() -> Self {
        Self {
            idle_timeout_ms: 90_000,
            max_frame_bytes: 128 << 10,
            max_message_bytes: None,
            max_channel: 1023,
            max_handle: 4095,
            link_credit: 4096,
            incoming_window: 16_384,
        }
    }
}

impl AmqpTemplate {
    fn read(reader: &Reader<'_>, max_message_bytes: usize) -> Self {
        let default = Self::default();
        let number = |name, least: i64, most: i64| {
            reader.number(name, least..=i64::MAX).map(|value| value.min(most) as u32)
        };
        let most = i64::from(i32::MAX);
        Self {
            idle_timeout_ms: number("idle-timeout", 0, most).unwrap_or(default.idle_timeout_ms),
            max_frame_bytes: number("max-frame-size", MIN_FRAME_BYTES, MAX_FRAME_BYTES)
                .unwrap_or(default.max_frame_bytes),
            max_message_bytes: connection_templates::max_message_bytes(reader, max_message_bytes)
                .map(|bytes| bytes.min(most as usize)),
            max_channel: number("max-channel-number", 0, u16::MAX.into())
                .map_or(default.max_channel, |channel| channel as u16),
            max_handle: number("max-handle-number", 0, most).unwrap_or(default.max_handle),
            link_credit: number("target-link-credit", 1, most).unwrap_or(default.link_credit),
            incoming_window: number("incoming-window-size", 1, most)
                .unwrap_or(default.incoming_window),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AmqpListener {
    pub listener: Listener,
    pub sasl: bool,
    pub template: AmqpTemplate,
    pub topic_matching: TopicMatching,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AmqpSettings {
    pub listeners: Vec<AmqpListener>,
    /// Whether several connections may use one container id at the same time.
    pub allows_same_container: bool,
}

impl AmqpSettings {
    /// How the listener of this name reads its subscribers' topics.
    pub fn topic_matching(&self, listener: &str) -> TopicMatching {
        let found = self.listeners.iter().find(|amqp| *amqp.listener.name == *listener);
        found.map(|amqp| amqp.topic_matching).unwrap_or_default()
    }

    pub(super) fn read(
        swiftlet: &Reader<'_>,
        auth: &AuthSettings,
        max_message_bytes: usize,
    ) -> Self {
        let templates =
            Templates::read(swiftlet, |reader| AmqpTemplate::read(reader, max_message_bytes));
        let listeners = swiftlet.list("listeners", "listener", |reader, name| {
            let ((template, sockets), sasl) = (templates.of(reader), reader.flag("sasl-enabled"));
            let topic_matching = TopicMatching::read(reader);
            let mut listener = Listener::read(reader, name, Some(PORT), sockets)?;
            listener.read_client_settings(reader, auth);
            Some(AmqpListener { listener, sasl: sasl.unwrap_or(true), template, topic_matching })
        });
        Self {
            listeners,
            allows_same_container: swiftlet.flag("allow-same-containerid").unwrap_or(true),
        }
    }
}
