//! What all the sessions and links of one connection share.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::transactions::Transactions;
use crate::access::Identity;
use crate::broker::client::{ClientApi, Lookup, Publisher, Temporary, Ticket};
use crate::config::AmqpTemplate;
use crate::message::{Millis, Uptime};
use crate::protocol::output::OrderedOutput;
use crate::protocol::publishing::HeldBytes;

/// The state of an open connection that its sessions and links work with.
pub struct Context {
    pub broker: Arc<ClientApi>,
    pub identity: Arc<Identity>,
    pub publisher: Publisher,
    pub template: AmqpTemplate,
    pub max_message_bytes: usize,
    /// The largest frame that the client is sent.
    pub max_frame_bytes: usize,
    pub out: OrderedOutput,
    pub now: Millis,
    pub uptime: Uptime,
    /// The temporary queues and topics, by name. Each lasts as long as the link that made it.
    pub temporaries: BTreeMap<Arc<str>, Temporary>,
    pub transactions: Transactions,
    /// How many links all the sessions have.
    pub links: usize,
    /// The size of the incoming messages whose last frames have not come.
    pub partial_bytes: usize,
    pub held_bytes: HeldBytes,
    /// Once this is committed, all of the client's acknowledgements so far are on disk.
    pub acknowledged: Ticket,
    /// Set while an `attach` waits for its durable to come from another member of the cluster.
    pub lookup: Option<Lookup>,
}
