//! Searches of long lists, the topic tree, and publishing and watching.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::Authority;
use super::queues::Message;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Brevity {
    /// Only this many of the deepest queues, the busiest roots, and each other long list.
    /// Dead letters, paused queues and queues near their limits come first.
    pub limit: Option<usize>,
}

/// The header `X-Total-Count` says how many there are before `offset` and `limit`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct QueueSearch {
    /// Text in the name or the topic, in any case.
    pub contains: Option<String>,
    pub name: Option<String>,
    pub kind: Option<String>,
    pub deepest_first: bool,
    pub offset: usize,
    pub limit: Option<usize>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TreeSearch {
    /// Dotted. Absent for the base of the tree.
    pub topic: Option<String>,
    /// Only the children whose last level has this text, in any case.
    pub contains: Option<String>,
    /// For each list; 200 when absent.
    pub limit: Option<usize>,
}

/// A node of the topic tree.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TreeNode {
    /// From the root topic down to this node. Empty for the base.
    pub path: Vec<Level>,
    pub topic_string: String,
    pub object: Option<String>,
    pub has_retained: bool,
    pub publishers: usize,
    pub attributes: Vec<ResolvedAttribute>,
    pub child_count: usize,
    pub children: Vec<Branch>,
    /// Those whose literal prefix is this node.
    pub subscription_count: usize,
    pub subscriptions: Vec<TreeSubscription>,
    /// Each user and group that authority records give a right here or above.
    pub authority_count: usize,
    pub authorities: Vec<AccumulatedRights>,
    /// The deny records here and above.
    pub denials: Vec<Authority>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Level {
    /// Dotted.
    pub topic: String,
    pub level: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Branch {
    #[serde(flatten)]
    pub at: Level,
    pub object: Option<String>,
    pub children: usize,
    /// At this node and below it.
    pub subscriptions: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedAttribute {
    pub name: String,
    pub value: String,
    /// The topic object that sets it.
    pub from: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TreeSubscription {
    pub queue: String,
    pub pattern: String,
    pub selector: Option<String>,
    pub is_durable: bool,
    pub consumers: usize,
    pub depth: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AccumulatedRights {
    pub entity: String,
    pub is_group: bool,
    /// Of `pub`, `sub` and `resume`.
    pub rights: Vec<String>,
    /// The topic objects that give them, the nearest first.
    pub from: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    /// Dotted.
    pub topic: String,
    #[serde(default)]
    pub body: String,
    /// `true` when absent.
    #[serde(default)]
    pub persistent: Option<bool>,
    #[serde(default)]
    pub priority: u32,
    #[serde(default)]
    pub properties: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    /// A dotted pattern.
    pub topic: String,
    #[serde(default)]
    pub selector: Option<String>,
}

/// One line of a watch. The first comes once it has subscribed.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Watched {
    pub messages: Vec<Message>,
    /// Those since the last line that are left out, so that no publisher waits for a watcher.
    pub skipped: u64,
}
