//! The status of a router, and the answer to a reload.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::clients::StuckConsumer;
use super::instances::Replication;
use super::queues::Queue;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub router: String,
    pub version: String,
    pub uptime_seconds: u64,
    pub published: u64,
    /// Of those, the messages that no subscription and no router wanted.
    pub unmatched: u64,
    pub memory_bytes: u64,
    pub memory_budget_bytes: u64,
    /// What connections remember of the topics that they use.
    #[serde(default)]
    pub cache_bytes: u64,
    pub stored_bytes: u64,
    /// The messages that wait for their delivery time, and their size. They are in no queue yet.
    #[serde(default)]
    pub scheduled: u64,
    #[serde(default)]
    pub scheduled_bytes: u64,
    #[serde(default)]
    pub xa: super::xa::XaSummary,
    /// The disk is below its free-space floor.
    pub is_disk_full: bool,
    /// When the first of the router's certificates expires, in milliseconds since 1970.
    #[serde(default)]
    pub certificate_expiry_ms: Option<u64>,
    /// Over all queues, also those that `limit` leaves out.
    pub totals: Totals,
    /// By reason, since the start.
    pub drops: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub limits: Vec<Limit>,
    pub held_back: Vec<HeldBack>,
    /// The one that has had a message for longest comes first.
    #[serde(default)]
    pub stuck_consumers: Vec<StuckConsumer>,
    /// The depth of each dead-letter queue that is not empty.
    #[serde(default)]
    pub dead_letters: BTreeMap<String, u64>,
    /// The depth under each paused name. A router's name, `rt$NAME`, stays paused with no lane.
    #[serde(default)]
    pub paused: BTreeMap<String, u64>,
    pub links: Vec<Link>,
    pub connectors: Vec<Connector>,
    /// The links between other routers, as far as the routes that neighbours offer show them.
    pub distant_links: Vec<[String; 2]>,
    pub routers: Vec<Router>,
    pub roots: Vec<Root>,
    pub queues: Vec<Queue>,
    pub schedules: Vec<Schedule>,
    /// Absent for a router that is not replicated.
    pub replication: Option<Replication>,
    /// Absent for a router that is in no cluster.
    #[serde(default)]
    pub cluster: Option<super::cluster::Cluster>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub queues: usize,
    pub depth: u64,
    pub enqueued: u64,
    pub clients: usize,
    #[serde(default)]
    pub paused_queues: usize,
    #[serde(default)]
    pub stuck_consumers: usize,
}

/// A bound at which the router refuses something, or makes it wait.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    /// `memory-budget`, `disk-floor`, `retained`, `descriptors`, `listener-connections`,
    /// `user-connections`, `waiting-logins` or `queue-depth`.
    pub name: String,
    /// The listener or the user that it is for.
    pub of: Option<String>,
    /// For `queue-depth`, how many queues are full.
    pub used: Option<u64>,
    pub max: Option<u64>,
    pub is_reached: bool,
    /// Since the start, where that is counted.
    pub refused: Option<u64>,
}

/// Publishers on `root` are waiting for `queue`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeldBack {
    pub root: String,
    pub queue: String,
    pub client_id: Option<String>,
    /// For a lane, the router whose status says more.
    pub router: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    pub router: String,
    pub address: String,
    /// Relayed frames that found the link's queue full, and that their origin sends again.
    pub frames_dropped: u64,
    /// Since the link came up.
    #[serde(default)]
    pub sent_bytes: u64,
    #[serde(default)]
    pub received_bytes: u64,
    /// Measured every 5 seconds. Absent if the other router is too old for that.
    #[serde(default)]
    pub round_trip_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Connector {
    pub name: String,
    pub address: String,
    pub router: Option<String>,
    pub problem: Option<String>,
}

/// Another router.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Router {
    pub name: String,
    /// From the neighbour to the router itself; absent while it is unreachable.
    pub route: Option<Vec<String>>,
    /// While it is unreachable: the route that it last had, if any.
    #[serde(default)]
    pub last_route: Vec<String>,
    /// While it is reachable: since when, or since this router started.
    #[serde(default)]
    pub reachable_since_ms: Option<u64>,
    /// While it is unreachable: since when, in milliseconds since 1970.
    #[serde(default)]
    pub unreachable_since_ms: Option<u64>,
    /// The same as a duration, by this router's clock.
    #[serde(default)]
    pub unreachable_for_ms: Option<u64>,
    /// The messages in all lanes to it.
    pub depth: u64,
    /// Those that have entered the lanes since the start.
    pub enqueued: u64,
    /// Of `depth`, the messages that this router holds as the hub of others.
    #[serde(default)]
    pub held_for_others: u64,
    /// Set if this router stores its messages for it at a hub.
    #[serde(default)]
    pub stored_at: Option<StoredAt>,
    pub subscription_count: usize,
    pub subscriptions: Vec<RemoteSubscription>,
    pub static_subscriptions: Vec<StaticSubscription>,
    pub topics: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoredAt {
    pub hub: String,
    /// The messages that the hub held when it last said. Absent if it has not said since the start.
    pub messages: Option<u64>,
    /// The hub is no longer to be used, so new messages wait here until it has passed on its own.
    pub is_ending: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoteSubscription {
    pub topic: String,
    pub durable: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StaticSubscription {
    pub root: String,
    pub keep_on_unsubscribe: bool,
    pub suspended: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Root {
    /// `tpc$<root>`.
    pub queue: String,
    pub published: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    pub name: String,
    /// RFC 3339; absent if it will not run again.
    pub next_run: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub warnings: Vec<String>,
    /// Settings that differ in the file and are not in force.
    pub needs_restart: Vec<String>,
}
