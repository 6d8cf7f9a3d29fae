//! The instances of a replicated router.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Replication {
    pub leader: Option<String>,
    pub term: u64,
    /// The last entry that the leader has applied, and how much of the log it keeps.
    pub applied: u64,
    pub log_bytes: u64,
    pub instances: Vec<Instance>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub name: String,
    pub address: String,
    /// `leader`, `follower`, `filling`, `awaited`, `leaving` or `not-added`.
    pub state: String,
    pub reachable: bool,
    /// The committed entries that it lacks, and their size as far as the log goes back.
    pub lag: Option<u64>,
    pub lag_bytes: Option<u64>,
    /// It has read its whole store since it opened it, and found no damage.
    pub verified: bool,
    /// The swiftlets in which its file differs from the leader's, in more than addresses and paths.
    pub differs_in: Vec<String>,
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInstance {
    pub name: String,
    /// `HOST:PORT`. When absent, the leader's file has it.
    #[serde(default)]
    pub address: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Heir {
    /// When absent, the voter that is least behind.
    #[serde(default)]
    pub name: Option<String>,
}
