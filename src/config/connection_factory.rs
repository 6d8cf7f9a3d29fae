//! A JMS connection factory: what a SwiftMQ client is told when it looks one up.
//!
//! Routers announce their factories to each other, so the tags are part of the links' protocol.

use super::reader::Reader;

pub const DELIVERY_MODES: [(&str, bool); 2] = [("persistent", true), ("non_persistent", false)];
const MIN_BUFFER_BYTES: i32 = 1024;

/// A `<connection-factory>`. Only the client uses these settings.
#[derive(Clone, PartialEq, prost::Message)]
pub struct FactorySettings {
    #[prost(string, optional, tag = "1")]
    pub client_id: Option<String>,
    /// A producer waits for a reply after this many non-persistent messages.
    #[prost(int32, tag = "2", default = "20")]
    pub reply_interval: i32,
    #[prost(int32, tag = "3", default = "500")]
    pub cache_size: i32,
    /// -1 is no limit.
    #[prost(int32, tag = "4", default = "2048")]
    pub cache_kib: i32,
    #[prost(bool, tag = "5", default = "true")]
    pub is_persistent: bool,
    #[prost(int32, tag = "6", default = "4")]
    pub priority: i32,
    #[prost(int64, tag = "7")]
    pub ttl_ms: i64,
    #[prost(bool, tag = "8", default = "true")]
    pub has_message_ids: bool,
    #[prost(bool, tag = "9", default = "true")]
    pub has_timestamps: bool,
    #[prost(bool, tag = "10")]
    pub uses_context_loader: bool,
    #[prost(int32, tag = "11", default = "131072")]
    pub input_bytes: i32,
    #[prost(int32, tag = "12", default = "65536")]
    pub input_extend_bytes: i32,
    #[prost(int32, tag = "13", default = "131072")]
    pub output_bytes: i32,
    #[prost(int32, tag = "14", default = "131072")]
    pub output_extend_bytes: i32,
    #[prost(bool, tag = "15", default = "true")]
    pub reconnects: bool,
    #[prost(int64, tag = "16", default = "10000")]
    pub reconnect_delay_ms: i64,
    #[prost(int32, tag = "17", default = "10")]
    pub max_retries: i32,
    #[prost(bool, tag = "18", default = "true")]
    pub detects_duplicates: bool,
    #[prost(int32, tag = "19", default = "2000")]
    pub duplicate_backlog: i32,
}

impl FactorySettings {
    pub(super) fn read(reader: &Reader<'_>) -> Self {
        let default = Self::default();
        let int = |name, least: i32, default| {
            reader
                .number(name, least.into()..=i32::MAX.into())
                .map_or(default, |number| number as i32)
        };
        let millis = |name, default| reader.number(name, 0..=i64::MAX).unwrap_or(default);
        let flag = |name, default| reader.flag(name).unwrap_or(default);
        let buffer = |name, default| int(name, MIN_BUFFER_BYTES, default);
        Self {
            client_id: reader.text("jms-client-id").filter(|id| !id.is_empty()),
            reply_interval: int("smqp-producer-reply-interval", 1, default.reply_interval),
            cache_size: int("smqp-consumer-cache-size", 1, default.cache_size),
            cache_kib: int("smqp-consumer-cache-size-kb", -1, default.cache_kib),
            is_persistent: reader
                .choice("jms-default-delivery-mode", &DELIVERY_MODES)
                .unwrap_or(default.is_persistent),
            priority: reader
                .number("jms-default-message-priority", 0..=9)
                .map_or(default.priority, |number| number as i32),
            ttl_ms: millis("jms-default-message-ttl", default.ttl_ms),
            has_message_ids: flag("jms-default-message-id-enabled", default.has_message_ids),
            has_timestamps: flag("jms-default-message-timestamp-enabled", default.has_timestamps),
            uses_context_loader: flag(
                "thread-context-classloader-for-getobject",
                default.uses_context_loader,
            ),
            input_bytes: buffer("client-input-buffer-size", default.input_bytes),
            input_extend_bytes: buffer("client-input-extend-size", default.input_extend_bytes),
            output_bytes: buffer("client-output-buffer-size", default.output_bytes),
            output_extend_bytes: buffer("client-output-extend-size", default.output_extend_bytes),
            reconnects: flag("reconnect-enabled", default.reconnects),
            reconnect_delay_ms: millis("reconnect-delay", default.reconnect_delay_ms),
            max_retries: int("reconnect-max-retries", -1, default.max_retries),
            detects_duplicates: flag("duplicate-message-detection", default.detects_duplicates),
            duplicate_backlog: int("duplicate-backlog-size", 0, default.duplicate_backlog),
        }
    }
}

/// Where a client connects to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct FactoryAddress {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(int32, tag = "2")]
    pub port: i32,
}

/// A factory's settings, together with those of its listener.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ConnectionFactory {
    #[prost(string, tag = "1")]
    pub listener: String,
    /// The client's Java class for its sockets.
    #[prost(string, tag = "2")]
    pub socket_factory: String,
    #[prost(message, required, tag = "3")]
    pub first: FactoryAddress,
    /// A client that reconnects tries the two addresses in turn.
    #[prost(message, optional, tag = "4")]
    pub second: Option<FactoryAddress>,
    #[prost(int64, tag = "5")]
    pub keep_alive_ms: i64,
    #[prost(message, required, tag = "6")]
    pub settings: FactorySettings,
}
