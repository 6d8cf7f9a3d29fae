//! The records that a protocol keeps with a stored session, such as MQTT's unfinished exchanges.

use std::sync::Arc;

use crate::broker::error::StorageError;
use crate::broker::subscriptions::{RecordPart, part_key};
use crate::store::{Key, Mutation, QueueId, Store, Ticket, Urgency};

/// A change to one record. It takes effect through [`SessionRecords::save`], or together with a
/// publication through `Publisher::poll_publish_with`.
#[must_use]
pub struct RecordChange(Mutation);

impl From<RecordChange> for Mutation {
    fn from(change: RecordChange) -> Self {
        change.0
    }
}

/// One session's protocol records: any number of numbered ones, and one for its deliveries. They
/// are deleted with the session. A session that is not stored has none, and yields no changes.
#[derive(Clone)]
pub struct SessionRecords {
    pub(super) store: Arc<Store>,
    /// `None` if the session is not stored.
    pub(super) queue: Option<QueueId>,
}

impl SessionRecords {
    pub fn are_kept(&self) -> bool {
        self.queue.is_some()
    }

    fn key(&self, part: RecordPart) -> Option<Key> {
        Some(part_key(self.queue?, part))
    }

    /// The committed numbered records, in the order of their numbers.
    pub fn load_numbered<R: prost::Message + Default>(&self) -> Result<Vec<R>, StorageError> {
        let Some(key) = self.key(RecordPart::Protocol) else { return Ok(Vec::new()) };
        let records = self.store.records(key.prefix_range(), usize::MAX)?;
        Ok(records.into_iter().map(|(_, record)| record).collect())
    }

    pub fn put_numbered(&self, number: u64, record: &impl prost::Message) -> Option<RecordChange> {
        Some(RecordChange(Mutation::put(self.key(RecordPart::Protocol)?.number(number), record)))
    }

    pub fn delete_numbered(&self, number: u64) -> Option<RecordChange> {
        Some(RecordChange(Mutation::Delete(self.key(RecordPart::Protocol)?.number(number))))
    }

    pub fn load_deliveries<R: prost::Message + Default>(&self) -> Result<Option<R>, StorageError> {
        let Some(key) = self.key(RecordPart::Deliveries) else { return Ok(None) };
        Ok(self.store.record(&key)?)
    }

    pub fn put_deliveries(&self, record: &impl prost::Message) -> Option<RecordChange> {
        Some(RecordChange(Mutation::put(self.key(RecordPart::Deliveries)?, record)))
    }

    pub fn delete_deliveries(&self) -> Option<RecordChange> {
        Some(RecordChange(Mutation::Delete(self.key(RecordPart::Deliveries)?)))
    }

    /// Commits the changes, all or none. With no changes, the ticket is committed already.
    pub fn save(
        &self,
        changes: impl IntoIterator<Item = RecordChange>,
        urgency: Urgency,
    ) -> Ticket {
        let mut mutations = changes.into_iter().map(Mutation::from).peekable();
        match mutations.peek() {
            Some(_) => self.store.journal().submit(mutations, urgency),
            None => Ticket::default(),
        }
    }
}
