//! A router's part in its cluster, and draining.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    pub name: String,
    pub is_draining: bool,
    /// The other members.
    pub members: Vec<Member>,
    /// The sessions and durables that have left this router, while it may still get messages for them.
    pub departures: usize,
    /// How many of those wait until each router has heard of the move.
    pub awaited: BTreeMap<String, usize>,
    /// The sessions and durables that have come here, while another member may still get messages for them.
    pub arrivals: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub name: String,
    pub is_reachable: bool,
    pub is_draining: bool,
}

/// What a draining router still has.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    /// Nothing is left, so the router can be switched off.
    pub is_finished: bool,
    /// No other member is reachable and not draining, so nothing can be handed over.
    pub has_no_successor: bool,
    pub clients: usize,
    pub has_sessions_or_durables: bool,
    /// The moves from or to this router that have not ended.
    pub handovers: usize,
    /// The depth of each queue that holds messages.
    pub queues: BTreeMap<String, u64>,
    /// The reachable routers that may still send it messages.
    pub awaited: Vec<String>,
    /// Scheduled messages stay until they are due.
    pub scheduled: u64,
    /// XA branches stay until they are committed or rolled back.
    pub prepared_branches: u64,
    /// The routers whose only way to another member leads through this one. They do not delay the drain.
    pub cut_off: Vec<String>,
}
