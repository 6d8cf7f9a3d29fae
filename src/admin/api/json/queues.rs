//! Queues of every kind: listing, creating, browsing and purging them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    /// For the router's own use, since lanes share their names.
    #[serde(skip)]
    pub id: u64,
    pub name: String,
    /// `queue`, `temporary`, `durable`, `non-durable`, `session`, `clean-session`, `shared`, `lane` or
    /// `dead-letters`. In a cluster also `cluster-lane`, and `moved` for a session or a durable that
    /// has gone to another member.
    pub kind: String,
    pub client_id: Option<String>,
    /// The user that it belongs to.
    pub user: Option<String>,
    /// Its subscriptions' patterns, with blanks between them, or a lane's root topic.
    pub topic: Option<String>,
    /// For a lane in which this router is a hub, the router whose messages it holds.
    #[serde(default)]
    pub origin: Option<String>,
    pub selector: Option<String>,
    pub no_local: bool,
    /// Messages not yet sent to a consumer, and their size.
    pub waiting: u64,
    pub waiting_bytes: u64,
    pub unacknowledged: u64,
    /// `waiting` and `unacknowledged` together.
    pub depth: u64,
    pub consumers: usize,
    /// The messages that have entered it since the router started.
    pub enqueued: u64,
    /// The limit on `depth` that is in force, if there is one.
    pub max_messages: Option<u64>,
    /// The limit on a message's failed deliveries that is in force, if there is one.
    pub max_deliveries: Option<u32>,
    /// The copies that it has dropped since the router started, by reason.
    pub drops: BTreeMap<String, u64>,
    /// An administrator has stopped its deliveries.
    #[serde(default)]
    pub paused: bool,
    /// How many of the waiting messages have failed, and wait for their `redelivery_delay_ms`.
    #[serde(default)]
    pub delayed: u64,
    /// How long ago its oldest message was published, if it has a message.
    #[serde(default)]
    pub oldest_message_age_ms: Option<u64>,
    #[serde(flatten)]
    pub delivery: DeliveryAttributes,
}

/// When a queue delivers, to whom, and what happens after a failure. An attribute that is absent has
/// the value of the queue's controller, or else the default.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeliveryAttributes {
    /// A message that has failed waits this long. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redelivery_delay_ms: Option<u64>,
    /// Each further failure multiplies the wait by this, from 1 to 1,000. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redelivery_multiplier: Option<f64>,
    /// The longest wait. 0, the default, is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_redelivery_delay_ms: Option<u64>,
    /// `shared`, the default, `exclusive` or `activestandby`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_mode: Option<String>,
    /// A message that a consumer holds for longer has failed. 0, the default, is no time-out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_timeout_ms: Option<u64>,
    /// `as_message`, the default, `persistent` or `non_persistent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistence_mode: Option<String>,
    /// A message whose id was accepted within this time is not queued. 0, the default, is off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate_window_ms: Option<u64>,
    /// The named queue for its dead letters. The default is `routerdlq`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_queue: Option<String>,
    /// Whether a message that expires becomes a dead letter. The default is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_expired: Option<bool>,
}

impl DeliveryAttributes {
    /// The attributes that are set, each with its name and text as in the configuration file.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        fn text(value: &Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let values = [
            ("redelivery-delay", text(&self.redelivery_delay_ms)),
            ("redelivery-multiplier", text(&self.redelivery_multiplier)),
            ("max-redelivery-delay", text(&self.max_redelivery_delay_ms)),
            ("consumer-mode", text(&self.consumer_mode)),
            ("ack-timeout", text(&self.ack_timeout_ms)),
            ("persistence-mode", text(&self.persistence_mode)),
            ("duplicate-window", text(&self.duplicate_window_ms)),
            ("dead-letter-queue", text(&self.dead_letter_queue)),
            ("dead-letter-expired", text(&self.dead_letter_expired)),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

impl From<&config::DeliveryAttributes> for DeliveryAttributes {
    fn from(attributes: &config::DeliveryAttributes) -> Self {
        let word = |name| attributes.values().find(|(own, _)| *own == name).map(|(_, word)| word);
        let thousandths = attributes.redelivery_multiplier_thousandths;
        Self {
            redelivery_delay_ms: attributes.redelivery_delay_ms,
            redelivery_multiplier: thousandths.map(|thousandths| f64::from(thousandths) / 1000.0),
            max_redelivery_delay_ms: attributes.max_redelivery_delay_ms,
            consumer_mode: word("consumer-mode"),
            ack_timeout_ms: attributes.ack_timeout_ms,
            persistence_mode: word("persistence-mode"),
            duplicate_window_ms: attributes.duplicate_window_ms,
            dead_letter_queue: attributes.dead_letter_queue.clone(),
            dead_letter_expired: attributes.dead_letter_expired,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NewQueue {
    pub name: String,
    /// Senders are refused at this depth. 0 is no limit. When absent, the queue's controller decides.
    #[serde(default)]
    pub max_messages: Option<u64>,
    /// A message becomes a dead letter after this many failed deliveries. 0 is no limit. When absent,
    /// the queue's controller decides.
    #[serde(default)]
    pub max_deliveries: Option<u32>,
    #[serde(flatten)]
    pub delivery: DeliveryAttributes,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Browsing {
    pub selector: Option<String>,
    /// 20 when absent, and at most 1,000.
    pub limit: Option<u32>,
    /// Only the messages that were published at least this long ago.
    pub older_than_ms: Option<u64>,
    /// Of a router's lanes, only the one for this root topic.
    pub root: Option<String>,
    /// Starts after the message that has this `cursor`. A page shorter than the limit is the last.
    pub after: Option<String>,
}

impl Browsing {
    /// The limit that is in force.
    pub fn page_size(&self) -> u32 {
        self.limit.unwrap_or(20).min(1000)
    }
}

/// Which messages a purge discards: those that browsing with the same parameters shows.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Purging {
    /// Only the messages that this JMS selector matches. It cannot be empty.
    pub selector: Option<String>,
    /// Only this many, in the order of delivery. When absent, all.
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Purged {
    pub purged: u64,
}

/// A message, with no more than the first 4 KiB of its body and of its properties.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub topic: String,
    pub sequence: u64,
    pub persistent: bool,
    pub priority: u8,
    pub time_ms: u64,
    pub expiry_ms: Option<u64>,
    pub redeliveries: u32,
    pub id: Option<String>,
    pub content_type: Option<String>,
    pub properties: serde_json::Map<String, serde_json::Value>,
    /// The size of the whole body, of which `body` may be only the start.
    pub body_bytes: usize,
    pub body: String,
    /// The body is not UTF-8.
    pub is_base64: bool,
    /// `body` is empty, because a viewer may not see it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_body_withheld: bool,
    /// When browsing a queue: the value of `after` for the page that follows this message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}
