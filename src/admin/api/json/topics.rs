//! Defined topics, the name directory, durables, and the Delete Durable job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An entry of the name directory.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Name {
    pub name: String,
    /// For an alias, what it stands for in the end.
    pub topic: String,
    /// It is a queue's name, and `topic` is that queue's address.
    pub is_queue: bool,
    /// The routers that define the topic, as far as this one has been told.
    pub routers: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTopic {
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDurable {
    pub client_id: String,
    pub name: String,
    pub topic: String,
    #[serde(default)]
    pub selector: Option<String>,
    #[serde(default)]
    pub no_local: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteDurables {
    pub client_id_predicate: String,
    pub durable_name_predicate: String,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DeletedDurables {
    /// Or, in a dry run, those that would be.
    pub deleted: Vec<DeletedDurable>,
    /// Why others that match are left alone.
    pub kept: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeletedDurable {
    pub name: String,
    pub depth: u64,
}
