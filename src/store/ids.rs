//! The types that identify a store, a queue and an entry.

use crate::message::{Class, Seq};

/// A random number that tells a store from any other that a router of this name has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u64);

/// Identifies a queue. An id is never used twice within an incarnation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);

/// Identifies an entry: one queue's reference to one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    pub queue: QueueId,
    pub class: Class,
    /// The number of the block's first message.
    pub seq: Seq,
}
