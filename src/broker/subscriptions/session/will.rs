//! A will: the message that the router publishes for a client that disconnects without saying so.

use bytes::Bytes;

use crate::access::IdentityRecord;
use crate::broker::scheduled::Schedule;
use crate::message::{Batch, MessageDraft};

#[derive(Clone, prost::Message)]
pub struct Will {
    /// One encoded message. Its time, expiry and retained stamp are set when it is published.
    #[prost(bytes = "bytes", tag = "1")]
    record: Bytes,
    #[prost(uint32, tag = "2")]
    pub(super) delay_seconds: u32,
    #[prost(uint32, optional, tag = "3")]
    pub(in crate::broker) ttl_seconds: Option<u32>,
    #[prost(message, required, tag = "4")]
    pub(in crate::broker) publisher: IdentityRecord,
    /// Makes it a scheduled message once it is published.
    #[prost(message, optional, tag = "5")]
    pub schedule: Option<Schedule>,
}

impl Will {
    pub fn new(draft: &MessageDraft<'_>, delay_seconds: u32, ttl_seconds: Option<u32>) -> Self {
        Self {
            record: Batch::from(draft).encoded(0..1),
            delay_seconds,
            ttl_seconds,
            publisher: IdentityRecord::default(),
            schedule: None,
        }
    }

    pub(in crate::broker) fn message(&self) -> Option<Batch> {
        Batch::decode(&self.record, &(0..1).into()).ok()
    }
}
