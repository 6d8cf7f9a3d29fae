//! Connected clients and their consumers, disconnecting them, and creating MQTT sessions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The header `X-Total-Count` says how many there are before `offset` and `limit`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ClientSearch {
    /// Text in the client id, the user, the address or the name of a queue that it reads, in any
    /// case.
    pub contains: Option<String>,
    pub offset: usize,
    pub limit: Option<usize>,
}

/// An MQTT, AMQP or SMQP connection, or a gRPC stream. Those with a stuck consumer are listed first, and
/// the others in the order of their arrival.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Client {
    /// No other connection has had this number since the router started, or its leader took over.
    #[serde(default)]
    pub connection: u64,
    pub client_id: String,
    pub user: String,
    pub protocol: String,
    pub listener: String,
    pub address: String,
    pub since_ms: u64,
    #[serde(default)]
    pub consumers: Vec<Consumer>,
}

/// One client's reading of one queue.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Consumer {
    pub queue: String,
    /// The messages that it has been sent and has not settled.
    pub unacknowledged: u64,
    /// For how long it has had the oldest of them.
    pub oldest_unacknowledged_ms: Option<u64>,
    /// The messages that it has acknowledged a second, lately.
    pub rate: f64,
    /// It waits to take over from the active consumer.
    pub is_standby: bool,
    /// It has had a message for a minute or more, and has acknowledged nothing lately.
    pub is_stuck: bool,
}

/// A consumer that has had a message for a minute or more, and has acknowledged nothing lately.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StuckConsumer {
    pub connection: u64,
    pub client_id: String,
    pub queue: String,
    pub unacknowledged: u64,
    pub oldest_unacknowledged_ms: u64,
}

/// Which connections to end. It needs `client_id` or `connection`, and with both, both must match.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Disconnecting {
    /// Every connection that has exactly this client id.
    pub client_id: Option<String>,
    /// The connection that has this number.
    pub connection: Option<u64>,
    /// The client is told this. It has at most 200 bytes, and no control characters.
    pub reason: Option<String>,
}

/// A stored MQTT session, which keeps messages from now on.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    pub client_id: String,
    /// 1 to 1,000 of them.
    pub filters: Vec<NewFilter>,
    /// The user that the client logs in as. When absent, the session goes to the first user who
    /// connects with its client id and may resume all its filters.
    #[serde(default)]
    pub owner: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFilter {
    /// An MQTT topic filter, such as `commands/till7/#`.
    pub filter: String,
    /// 1 when absent. At 0, nothing is kept while the client is away.
    #[serde(default)]
    pub qos: Option<u8>,
    #[serde(default)]
    pub no_local: bool,
}
