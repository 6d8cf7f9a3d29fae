//! Tracing where a message would go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceRequest {
    pub topic: String,
    #[serde(default)]
    pub client_id: String,
    /// `true` when absent.
    #[serde(default)]
    pub persistent: Option<bool>,
    #[serde(default)]
    pub priority: u32,
    #[serde(default)]
    pub properties: serde_json::Map<String, serde_json::Value>,
    /// A router to report on even if this one has never heard of it.
    #[serde(default)]
    pub to: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    /// Why nobody would get the message, if that is so.
    pub refusal: Option<String>,
    pub queues: Vec<Verdict>,
    pub routers: Vec<Verdict>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub name: String,
    /// Whether a copy would be queued for it.
    pub gets_it: bool,
    /// A word for programs, such as `no-interest`.
    pub reason: String,
    pub explanation: String,
}
