//! `sys$mqtt`.

use std::collections::BTreeMap;

use super::listener::{Listener, PLAIN_SOCKETS};
use super::reader::Reader;

const PORT: u16 = 1883;
const DEFAULT_MAX_INFLIGHT: i64 = 1024;
const DEFAULT_MAX_RETAINED_MIB: i64 = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct MqttListener {
    pub listener: Listener,
    pub websocket: bool,
    pub max_connections: Option<usize>,
    /// From its connection template, where that is to be lower than the router's limit.
    pub max_packet_bytes: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSettings {
    pub listeners: Vec<MqttListener>,
    /// The longest that a session outlasts its connection. `None` leaves it to the client.
    pub session_timeout_hours: Option<u32>,
    /// The most QoS 1 and 2 messages that a client is sent and has not acknowledged.
    pub max_inflight: u16,
    pub max_retained_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Template {
    wants_tls: bool,
    max_packet_bytes: Option<usize>,
}

impl MqttSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        let mut templates = BTreeMap::from([("default".to_owned(), Template::default())]);
        swiftlet.each("declarations", |declarations| {
            templates.extend(declarations.list(
                "connection-templates",
                "connection-template",
                |reader, name| {
                    let wants_tls = reader
                        .text("socketfactory-class")
                        .is_some_and(|class| class.trim() != PLAIN_SOCKETS);
                    let max_bytes =
                        reader.number("max-message-size", 0..=i64::MAX).filter(|bytes| *bytes > 0);
                    Some((
                        name,
                        Template {
                            wants_tls,
                            max_packet_bytes: max_bytes.map(|bytes| bytes as usize),
                        },
                    ))
                },
            ));
        });
        let listeners = swiftlet.list("listeners", "listener", |reader, name| {
            let template = reader.parsed("connection-template", |name| templates.get(name).copied().ok_or("there is no such template"));
            let template = template.unwrap_or(templates["default"]);
            if template.wants_tls {
                reader.error("Martlet cannot honour the socketfactory-class of its connection template: it has no TLS");
            }
            let websocket = reader.flag("websocket").unwrap_or(false);
            let max_connections = reader.number("max-connections", -1..=i32::MAX.into()).and_then(|most| most.try_into().ok());
            let listener = Listener::read(reader, name, Some(PORT))?;
            listener.warn_if_open(reader, "publish and subscribe");
            Some(MqttListener { listener, websocket, max_connections, max_packet_bytes: template.max_packet_bytes })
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
