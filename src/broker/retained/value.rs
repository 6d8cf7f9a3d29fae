//! One topic's retained value, in memory and in the store.

use bytes::Bytes;

use super::stamps::time_of;
use crate::message::{Batch, Field, Message, MessageDraft, Millis};
use crate::names::RouterName;
use crate::store::{Key, Mutation, Space, StoreError};
use crate::topic::{Topic, TopicBuf};

const OVERHEAD_BYTES: u64 = 256;

#[derive(Clone, prost::Message)]
pub struct Record {
    #[prost(string, tag = "1")]
    origin: String,
    #[prost(bytes = "bytes", tag = "2")]
    message: Bytes,
}

pub fn key(topic: Topic<'_>) -> Key {
    Key::new(Space::Retained).text(topic.internal())
}

/// The message that stands for a value which was cleared at `time`.
fn tombstone(message: &Message<'_>, time: Millis, stamp: u64) -> Batch {
    Batch::from(&MessageDraft {
        body: &[],
        time,
        expiry: Millis::NEVER,
        ..message.draft_with_fields(&[Field::Retain(stamp)])
    })
}

/// A retained message, or the tombstone of one.
pub struct Value {
    pub message: Batch,
    pub stamp: u64,
    pub origin: RouterName,
    /// The value's position in the order in which this router took values in.
    pub position: u64,
    /// The routers that were sent the value through their lanes. `None` if that is no longer known.
    pub sent_to: Option<Box<[RouterName]>>,
}

impl Value {
    pub fn new(message: Batch, origin: RouterName) -> Self {
        let stamp = message.get(0).retain_stamp().unwrap_or(0);
        let mut value = Self { stamp, message, origin, position: 0, sent_to: None };
        if value.is_tombstone() {
            value.clear(value.message.get(0).time);
        }
        value
    }

    pub fn read(record: &Record) -> Result<Self, StoreError> {
        let origin = RouterName::new(&record.origin)
            .map_err(|error| StoreError::Damaged(error.to_string()))?;
        Ok(Self::new(Batch::decode(&record.message, &(0..1).into())?, origin))
    }

    pub fn topic(&self) -> TopicBuf {
        self.message.get(0).topic().to_buf()
    }

    pub fn is_tombstone(&self) -> bool {
        self.message.get(0).body.is_empty()
    }

    pub fn clear(&mut self, time: Millis) {
        self.message = tombstone(&self.message.get(0), time, self.stamp);
    }

    /// When a tombstone's value was cleared. A clock that was set back gives too early a time, but
    /// never too early a stamp, so the later of the two counts.
    pub fn cleared_at(&self) -> Millis {
        self.message.get(0).time.max(time_of(self.stamp))
    }

    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.stamp, &self.origin) > (other.stamp, &other.origin)
    }

    pub fn cost(&self) -> u64 {
        self.message.own_bytes()
            + 2 * self.message.get(0).topic_bytes().len() as u64
            + OVERHEAD_BYTES
    }

    pub fn put(&self) -> Mutation {
        let record =
            Record { origin: self.origin.to_string(), message: self.message.encoded(0..1) };
        Mutation::put(key(self.message.get(0).topic()), &record)
    }
}
