//! Work on the messages that wait in a queue: the requests, their progress, and whole messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Which of the waiting messages are meant. Each field that is present narrows it.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BacklogSelection {
    /// Only the messages that this JMS selector matches. It cannot be empty.
    pub selector: Option<String>,
    /// Only the messages that were published at least this long ago.
    pub older_than_ms: Option<u64>,
    /// Only the first so many, in the order of delivery.
    pub limit: Option<u64>,
    /// Of a router's lanes, only the one for this root topic.
    pub root: Option<String>,
    /// Only the messages that have these sequence numbers: from 1 to 1,000 of them.
    pub sequences: Option<Vec<u64>>,
    /// Only counts, and changes nothing.
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Copying {
    /// A queue of any kind, `queue@router`, or `rt$router`.
    pub to: String,
    #[serde(flatten)]
    pub selection: BacklogSelection,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Moving {
    /// A queue of any kind, `queue@router`, or `rt$router`.
    pub to: String,
    /// Also moves a lane's messages that were sent and not confirmed. The other router may have them.
    #[serde(default)]
    pub include_unconfirmed: bool,
    #[serde(flatten)]
    pub selection: BacklogSelection,
}

/// The answer has one `WholeMessage` on each line. It is cut short if the export fails.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Exporting {
    /// Only the messages that this JMS selector matches. It cannot be empty.
    pub selector: Option<String>,
    /// Only the messages that were published at least this long ago.
    pub older_than_ms: Option<u64>,
    /// Only the first so many, in the order of delivery.
    pub limit: Option<u64>,
    /// Of a router's lanes, only the one for this root topic.
    pub root: Option<String>,
}

/// The request's body has one `WholeMessage` on each line. A bad line ends the import, and some of the
/// lines before it may have been imported. A dry run finds such a line first.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Importing {
    /// Only the messages that this JMS selector matches. It cannot be empty.
    pub selector: Option<String>,
    /// Only the messages that were published at least this long ago.
    pub older_than_ms: Option<u64>,
    /// Only the first so many.
    pub limit: Option<u64>,
    /// Only checks and counts, and changes nothing.
    pub dry_run: bool,
    /// Any text of up to 128 bytes. The same file with the same key, within a week, goes on after the
    /// last line that was imported.
    pub resume_key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageLookup {
    /// The `sequence` that browsing shows.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OperationKind {
    Purge,
    Move,
    Copy,
    Redrive,
    Export,
    Import,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OperationState {
    Running,
    Done,
    Stopped,
    Failed,
}

/// Work on a backlog that is under way or has ended. The router forgets it when it restarts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BacklogOperation {
    pub id: String,
    pub kind: OperationKind,
    pub queue: String,
    /// The target of a move or a copy.
    pub to: Option<String>,
    pub dry_run: bool,
    pub state: OperationState,
    /// The messages that have been dealt with and stored so far, or in a dry run would have been.
    pub count: u64,
    /// The most that `count` can reach, if that is known. It falls as messages are passed over.
    pub total: Option<u64>,
    /// The selected messages that have stayed where they were.
    pub left: Vec<LeftMessages>,
    /// Why it has failed.
    pub error: Option<String>,
    pub started_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LeftMessages {
    pub reason: String,
    pub count: u64,
}

/// All of a message. It is also one line of an export, and an import needs only `body`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WholeMessage {
    /// Its number in the queue. An import gives it a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// In the dotted spelling. For a message that was sent to a queue, it is `$queue:name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// True when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persistent: Option<bool>,
    #[serde(default)]
    pub priority: u32,
    /// Its publisher asked for at-least-once delivery, and not for exactly-once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_least_once: bool,
    /// When it was published. When absent, the time of the import.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiry_ms: Option<u64>,
    /// How often it has, or may have, been delivered. An import starts again from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redeliveries: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Text, or `{"base64": ...}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// `JMSType`, which AMQP calls the subject.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub message_type: Option<String>,
    /// An object, or a list of `[name, value]` if a name repeats. A value is null, a boolean, a
    /// number, text, `{"base64": ...}`, or, for a number that JSON would change, `{"int": text}` or
    /// `{"float": text}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub properties: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_fields: Vec<OtherField>,
    /// Present if `other_fields` has a protocol's own encoding of the message. An import refuses the
    /// line if the parts that this encoding repeats have been edited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// Text, or `{"base64": ...}`.
    pub body: Value,
}

/// A part of a message that only a protocol or the router reads.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum OtherField {
    /// Bytes in a protocol's own encoding, such as AMQP's sections, or a note of the router's.
    Native { number: u8, base64: String },
    /// A pattern of further topics that it was published on.
    Predicate(String),
    /// It was published to be retained, with this stamp.
    Retain(u64),
    /// It is a retained value, sent to a new MQTT subscription.
    Replay { qos: u8, subscription_id: u32 },
}
