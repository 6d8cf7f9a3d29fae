//! The audit trail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    prost::Enumeration,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum AuditOutcome {
    /// It is under way, or the caller or the router went away before it ended.
    Unknown = 0,
    Done = 1,
    Failed = 2,
    /// The login or the role did not allow it.
    Refused = 3,
}

/// One change or one refusal.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditRecord {
    /// Rises with each record.
    pub id: u64,
    pub time_ms: u64,
    /// Absent if no login was needed, or if the name that was given is not a user's.
    pub user: Option<String>,
    /// The caller's address, or `signal` or `scheduler`.
    pub from: String,
    /// The router at which the user logged in, if that is another.
    pub via: Option<String>,
    /// The router that the request was passed on to.
    pub to: Option<String>,
    /// The method and the path.
    pub action: String,
    /// The fields of the request, without any message, script or certificate.
    pub details: String,
    pub outcome: AuditOutcome,
    /// The error, or what was done.
    pub note: String,
}

/// The newest records come first.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditSearch {
    pub user: Option<String>,
    pub outcome: Option<AuditOutcome>,
    /// Text in any field, in upper or lower case.
    pub contains: Option<String>,
    pub since_ms: Option<u64>,
    /// Only records with a lower id, for the next page.
    pub before: Option<u64>,
    /// 50 when absent, and at most 1,000.
    pub limit: Option<usize>,
}

/// Who the caller is.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct WhoAmI {
    pub router: String,
    /// Absent if no login is needed.
    pub user: Option<String>,
    /// `viewer`, `operator` or `admin`.
    pub role: String,
}
