//! A session's keys in the store, and its main record.

use super::will::Will;
use crate::access::IdentityRecord;
use crate::broker::lineage::Opening;
use crate::store::{Key, QueueId, Space};

/// The expiry interval of a session that is kept until it is deleted.
pub const NEVER_EXPIRES: u32 = u32::MAX;

/// The kinds of record under a session's key. The numbers are part of the store's format.
#[derive(Clone, Copy)]
pub enum RecordPart {
    Session = 0,
    Filter = 1,
    /// Numbered records that the session's protocol keeps.
    Protocol = 2,
    /// The protocol's one record of the deliveries that are not acknowledged.
    Deliveries = 3,
}

/// The prefix of all of a session's keys.
pub fn session_key(queue: QueueId) -> Key {
    Key::new(Space::Session).number(queue.0)
}

pub fn part_key(queue: QueueId, part: RecordPart) -> Key {
    session_key(queue).number(part as u64)
}

#[derive(Clone, prost::Message)]
pub struct SessionRecord {
    #[prost(uint32, tag = "1")]
    pub expiry_seconds: u32,
    /// When the client disconnected. Unset while it is connected, and so also after a crash.
    #[prost(uint64, optional, tag = "2")]
    pub left_ms: Option<u64>,
    #[prost(message, optional, boxed, tag = "3")]
    pub will: Option<Box<Will>>,
    #[prost(message, required, tag = "4")]
    pub owner: IdentityRecord,
    /// Set only in a cluster.
    #[prost(message, optional, boxed, tag = "5")]
    pub opening: Option<Box<Opening>>,
    /// The protocol's numbered records of older sessions that were merged into this one. They are kept
    /// until a connection has dealt with them.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub merged_records: Vec<bytes::Bytes>,
}

impl SessionRecord {
    pub fn opening(&self) -> Opening {
        self.opening.as_deref().copied().unwrap_or_default()
    }
}
