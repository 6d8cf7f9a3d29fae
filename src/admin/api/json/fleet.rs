//! All routers at a glance, the history of one, and its TLS files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A router's main figures, small enough for a slow line.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub version: String,
    pub uptime_seconds: u64,
    pub clients: usize,
    /// The messages in all of its queues and lanes.
    pub depth: u64,
    pub deepest_queue: Option<String>,
    /// Among the 100 deepest queues.
    pub oldest_message_age_ms: Option<u64>,
    pub stored_bytes: u64,
    /// The free space beyond `min-free-disk-mb`.
    pub spare_disk_bytes: u64,
    /// When the first of its certificates expires, in milliseconds since 1970.
    pub certificate_expiry_ms: Option<u64>,
    /// The first 10.
    pub warnings: Vec<String>,
    pub warning_count: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetRouter {
    pub name: String,
    pub is_reachable: bool,
    /// Since when it has been reachable, or unreachable, in milliseconds since 1970.
    pub since_ms: Option<u64>,
    /// From the neighbour to the router itself, as it is or last was. It is empty for this router.
    pub route: Vec<String>,
    /// The messages that wait here for it.
    pub waiting_here: u64,
    /// The last that it has given.
    pub summary: Option<Summary>,
    pub summary_age_ms: Option<u64>,
    /// Why there is no newer summary of a router that is reachable.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetQuery {
    /// Ask every router now, and wait up to this long, at most 30,000. Without it the answer comes at
    /// once, with what is known.
    pub wait_ms: Option<u64>,
}

/// One router, in the form of Prometheus's HTTP service discovery.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScrapeTarget {
    pub targets: Vec<String>,
    pub labels: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// How far back to go. It is 600 when absent, and 86,400 are kept.
    pub seconds: Option<u64>,
}

/// The lists are of one length, of at most 600. A rate is the mean since the point before, and any
/// other figure is the highest since then.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub time_ms: Vec<u64>,
    pub published_per_second: Vec<f32>,
    /// Messages that have left their queues.
    pub consumed_per_second: Vec<f32>,
    pub depth: Vec<u64>,
    pub clients: Vec<u64>,
    pub memory_bytes: Vec<u64>,
    pub stored_bytes: Vec<u64>,
}

/// The contents, in PEM form, for the files of the links' `<tls>`. The router's key stays as it is.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewTlsFiles {
    pub certificate: String,
    pub ca: String,
    pub crl: Option<String>,
}
