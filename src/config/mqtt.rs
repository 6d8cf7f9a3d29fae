//! `sys$mqtt`: the MQTT listeners, and the limits on sessions and retained values.

use super::auth::AuthSettings;
use super::connection_templates::{self, Templates};
use super::listener::Listener;
use super::reader::Reader;

const PORT: u16 = 1883;
const DEFAULT_MAX_INFLIGHT: i64 = 1024;
const DEFAULT_MAX_RETAINED_MIB: i64 = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct MqttListener {
    pub listener: Listener,
    pub websocket: bool,
    /// From its connection template. It applies only if it is lower than the router's limit.
    pub max_packet_bytes: Option<usize>,
    pub max_keep_alive_seconds: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSettings {
    pub listeners: Vec<MqttListener>,
    /// The longest that a session outlasts its connection. `None` leaves it to the client.
    pub session_timeout_hours: Option<u32>,
    /// The most QoS 1 and 2 messages that a client may have unacknowledged.
    pub max_inflight: u16,
    pub max_retained_bytes: u64,
}

impl MqttSettings {
    pub(super) fn read(
        swiftlet: &Reader<'_>,
        auth: &AuthSettings,
        max_message_bytes: usize,
    ) -> Self {
        let templates = Templates::read(swiftlet, |reader| {
            connection_templates::max_message_bytes(reader, max_message_bytes)
        });
        let listeners = swiftlet.list("listeners", "listener", |reader, name| {
            let (max_packet_bytes, sockets) = templates.of(reader);
            let websocket = reader.flag("websocket").unwrap_or(false);
            let max_keep_alive_seconds =
                reader.number("max-keep-alive", 1..=65_535).map(|seconds| seconds as u16);
            let mut listener = Listener::read(reader, name, Some(PORT), sockets)?;
            listener.read_client_settings(reader, auth);
            Some(MqttListener { listener, websocket, max_packet_bytes, max_keep_alive_seconds })
        });
        Self {
            listeners,
            session_timeout_hours: swiftlet
                .number("session-timeout", 1..=1_000_000)
                .map(|hours| hours as u32),
            max_inflight: swiftlet
                .number("max-inflight", 1..=16_384)
                .unwrap_or(DEFAULT_MAX_INFLIGHT) as u16,
            max_retained_bytes: (swiftlet
                .number("max-retained-mb", 0..=1 << 30)
                .unwrap_or(DEFAULT_MAX_RETAINED_MIB) as u64)
                << 20,
        }
    }
}
