//! Scheduled messages: listing and cancelling them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::queues::Message;

/// Which scheduled messages are meant. They must meet all that is given.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduledSearch {
    /// Only the message with this id.
    pub id: Option<String>,
    /// Only those for this queue, as `name` or `name@router`.
    pub queue: Option<String>,
    /// Only those on this dotted topic and the topics below it. It has no wildcards.
    pub topic: Option<String>,
    /// Only those that this JMS selector matches. It cannot be empty.
    pub selector: Option<String>,
    /// Only those that are due at this time or later.
    pub due_from_ms: Option<u64>,
    /// Only those that are due before this time.
    pub due_before_ms: Option<u64>,
    /// Where to go on: the `next` of the last answer.
    pub from: Option<String>,
    /// Only this many, in the order in which they fall due. A list has 20 when this is absent, and
    /// at most 1,000.
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduledPage {
    /// All the scheduled messages that wait on the router, whatever was searched for, and their size.
    pub total: u64,
    pub total_bytes: u64,
    pub messages: Vec<ScheduledMessage>,
    /// Where the search goes on, or null at its end. One request looks only so far, so a page that is
    /// short or empty need not be the last.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduledMessage {
    pub id: String,
    pub due_ms: u64,
    /// The queue that it was sent to. Null if it was published on a topic.
    pub queue: Option<String>,
    /// Its publisher's.
    pub client_id: String,
    pub message: Message,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cancelling {
    #[serde(flatten)]
    pub search: ScheduledSearch,
    /// Must be true if nothing narrows the search.
    pub all: bool,
    /// Only counts the messages.
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    pub cancelled: u64,
    /// One request looks only so far. Unless this is null, repeat the request with this as `from`.
    pub next: Option<String>,
}
