//! XA branches that are in doubt, or that an administrator has decided.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BranchState {
    /// It waits for its transaction manager's decision, and holds its messages.
    Prepared,
    /// An administrator has committed it. It stays in the list until it is forgotten.
    Committed,
    /// An administrator has rolled it back. It stays in the list until it is forgotten.
    RolledBack,
}

/// The router's share of a transaction that spans several resources.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct XaBranch {
    /// `FORMAT:GLOBAL:QUALIFIER`, with the last two in hex.
    pub xid: String,
    pub state: BranchState,
    pub prepared_ms: u64,
    /// The time since it was prepared.
    pub age_ms: u64,
    /// Who started it. The user is null if authentication was off.
    pub user: Option<String>,
    pub client_id: String,
    /// How many messages a commit sends, and how many it acknowledges.
    pub sends: u64,
    pub acknowledgements: u64,
}

/// A request about one branch.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WhichBranch {
    /// As the list gives it.
    pub xid: String,
}

/// The prepared branches, in a router's status.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct XaSummary {
    pub prepared: u64,
    /// Those that have waited for over a minute, far longer than a working manager takes.
    pub in_doubt: u64,
    pub oldest_age_ms: Option<u64>,
}
