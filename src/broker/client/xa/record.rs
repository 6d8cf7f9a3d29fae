//! How a prepared branch is stored. The key, the tags and the numbers are part of the store's format.

use super::xid::Xid;
use crate::store::{Key, Mutation, Space, Store, StoreError};

/// What an administrator has done with a branch, in the place of its manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Decision {
    /// The branch is in doubt.
    None = 0,
    Commit = 1,
    Rollback = 2,
}

/// A branch that is prepared, or that an administrator has decided. Its messages are in the records
/// of its transaction.
#[derive(Clone, prost::Message)]
pub struct BranchRecord {
    #[prost(message, required, tag = "1")]
    pub xid: Xid,
    #[prost(uint64, tag = "2")]
    pub(super) transaction: u64,
    #[prost(enumeration = "Decision", tag = "3")]
    pub decision: i32,
    #[prost(uint64, tag = "4")]
    pub prepared_ms: u64,
    /// The user who started it, if that had to log in.
    #[prost(string, optional, tag = "5")]
    pub user: Option<String>,
    #[prost(string, tag = "6")]
    pub client: String,
    /// How many messages it sends, and how many it acknowledges.
    #[prost(uint64, tag = "7")]
    pub sends: u64,
    #[prost(uint64, tag = "8")]
    pub acknowledgements: u64,
}

impl BranchRecord {
    pub(super) fn all(store: &Store) -> Result<Vec<Self>, StoreError> {
        let records = store.records(Key::new(Space::XaBranch).prefix_range(), usize::MAX)?;
        Ok(records.into_iter().map(|(_, record)| record).collect())
    }

    fn key(&self) -> Key {
        Key::new(Space::XaBranch).text(&self.xid.to_string())
    }

    pub(super) fn put(&self) -> Mutation {
        Mutation::put(self.key(), self)
    }

    pub(super) fn delete(&self) -> Mutation {
        Mutation::Delete(self.key())
    }
}
