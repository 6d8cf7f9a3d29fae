//! The changes that can be made to a store.
//!
//! A mutation says what happened, not what to write: totals and reference counts follow from what
//! is stored. So acknowledgements need no lock in common with publishers, and the same mutations
//! give the same store on every instance.

use std::fmt;
use std::ops::{Add, AddAssign, SubAssign};

use bytes::Bytes;

use super::key::Key;
use crate::message::{Class, Millis, Ranges};

/// A random number that tells a store from any other that a router of this name has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u64);

/// Never reused within an incarnation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);

/// A message's number in a queue. It rises within each class, has gaps, and is never reused within
/// an incarnation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seq(pub u64);

impl Add<u32> for Seq {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self(self.0.saturating_add(count.into()))
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub queue: QueueId,
    pub class: Class,
    pub seq: Seq,
}

/// An amount of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

/// The messages of a block that some queues all get.
#[derive(Clone, Debug)]
pub struct Share {
    pub positions: Ranges,
    pub bytes: u64,
    pub earliest_expiry: Millis,
    pub queues: Vec<QueueId>,
}

/// Stores a block once and gives each queue an entry that refers to it.
#[derive(Clone, Debug)]
pub struct Append {
    /// The first of `count` numbers; the journal fills it in.
    pub seq: Seq,
    pub count: u32,
    /// From [`Key::root_number`].
    pub root: u32,
    pub class: Class,
    pub block: Bytes,
    pub shares: Vec<Share>,
}

/// Removes messages from an entry, and the entry with the last of them.
#[derive(Clone, Debug)]
pub struct Settle {
    pub place: Place,
    pub positions: Ranges,
    pub bytes: u64,
    /// The queue has nothing of this class below it, so later reads can skip the tombstones.
    pub floor: Seq,
    /// The earliest expiry of what stays, if that was worked out.
    pub next_expiry: Option<Millis>,
}

#[derive(Clone, Debug)]
pub enum Mutation {
    /// Writes a record that belongs to the broker or the network.
    Put(Key, Bytes),
    Delete(Key),
    /// Deletes all such records whose keys start with this one.
    DeleteBelow(Key),
    /// Creates a queue, or changes its definition and keeps its messages.
    DefineQueue(QueueId, Bytes),
    DeleteQueue(QueueId),
    Append(Append),
    Settle(Settle),
    /// Empties one class of a queue at once; `Collect` frees the space.
    Discard(QueueId, Class),
    /// Messages may be delivered from here on without a record of which.
    Attach(QueueId),
    /// Delivery has stopped. For each class, how many at the front may have been delivered.
    Detach(QueueId, Vec<(Class, u64)>),
    /// Frees a bounded part of what was discarded or deleted.
    Collect,
}

impl Mutation {
    pub fn put(key: Key, record: &impl prost::Message) -> Self {
        Self::Put(key, record.encode_to_vec().into())
    }

    /// Roughly the memory that it holds while it waits.
    pub(super) fn weight(&self) -> usize {
        128 + match self {
            Self::Put(key, value) => key.as_bytes().len() + value.len(),
            Self::DefineQueue(_, definition) => definition.len(),
            Self::Append(append) => {
                let share =
                    |share: &Share| 128 * share.queues.len() + 8 * share.positions.count() as usize;
                append.block.len() + append.shares.iter().map(share).sum::<usize>()
            }
            _ => 0,
        }
    }
}
