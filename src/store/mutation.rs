//! The changes that can be made to a store.
//!
//! A mutation says what happened, and not what to write. Totals and reference counts are worked out
//! from the stored records when it is applied. So acknowledgements need no lock in common with
//! publishers, and the same mutations give the same store on every instance.

use bytes::Bytes;

use super::ids::{EntryId, QueueId};
use super::key::Key;
use crate::message::{Class, Millis, Ranges, Seq};

/// A selection of a block's messages, and the queues that get exactly that selection.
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
    /// The sequence number of the first of the `count` messages. The journal fills it in.
    pub seq: Seq,
    pub count: u32,
    /// The root topic's number, from [`Key::root_number`].
    pub root: u32,
    pub class: Class,
    pub block: Bytes,
    pub shares: Vec<Share>,
}

/// Removes messages from an entry. The entry is deleted with its last message.
#[derive(Clone, Debug)]
pub struct Settle {
    pub entry_id: EntryId,
    pub positions: Ranges,
    pub bytes: u64,
    /// The subqueue has no entry below this number, so later reads can skip RocksDB's tombstones.
    pub floor: Seq,
    /// The earliest expiry of the messages that stay in the entry, if the caller has worked it out.
    pub next_expiry: Option<Millis>,
}

/// One change to the store.
#[derive(Clone, Debug)]
pub enum Mutation {
    /// Writes a record that belongs to the broker or the network.
    Put(Key, Bytes),
    Delete(Key),
    /// Deletes all of the broker's and the network's records whose keys start with this key.
    DeletePrefix(Key),
    /// Creates a queue, or changes its definition and keeps its messages.
    DefineQueue(QueueId, Bytes),
    /// Deletes a queue at once. Its entries become garbage.
    DeleteQueue(QueueId),
    Append(Append),
    Settle(Settle),
    /// Empties one subqueue at once. Its entries become garbage.
    Discard(QueueId, Class),
    /// Records that the queue's messages may be delivered from now on, with no record of which.
    Attach(QueueId),
    /// Records that delivery has stopped. For each class, it gives how many messages at the front
    /// are in doubt, because they may have been delivered.
    Detach(QueueId, Vec<(Class, u64)>),
    /// Frees a bounded amount of garbage.
    Collect,
}

impl Mutation {
    pub fn put(key: Key, record: &impl prost::Message) -> Self {
        Self::Put(key, record.encode_to_vec().into())
    }

    /// Roughly the memory that the mutation takes while it waits in the journal.
    pub(super) fn memory_bytes(&self) -> usize {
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
