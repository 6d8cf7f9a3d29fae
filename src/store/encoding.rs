//! Encodes a group of mutations as an entry of the Raft log. The tags are part of the store's
//! format.

use bytes::Bytes;
use prost::Message;

use super::engine::{Engine, Write};
use super::error::StoreError;
use super::ids::{EntryId, QueueId};
use super::journal::Group;
use super::key::Key;
use super::mutation::{Append, Mutation, Settle, Share};
use crate::message::{Class, Millis, Ranges, Seq};

#[derive(Clone, Message)]
struct GroupRecord {
    #[prost(uint64, tag = "1")]
    next_seq: u64,
    #[prost(message, repeated, tag = "2")]
    mutations: Vec<MutationRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
enum Kind {
    Put = 0,
    Delete = 1,
    DeletePrefix = 2,
    DefineQueue = 3,
    DeleteQueue = 4,
    Append = 5,
    Settle = 6,
    Discard = 7,
    Attach = 8,
    Detach = 9,
    Collect = 10,
}

/// Any mutation. Each kind uses only the fields that it needs.
#[derive(Clone, Message)]
struct MutationRecord {
    #[prost(enumeration = "Kind", tag = "1")]
    kind: i32,
    #[prost(bytes = "vec", tag = "2")]
    key: Vec<u8>,
    /// A record, a definition or a block.
    #[prost(bytes = "bytes", tag = "3")]
    value: Bytes,
    #[prost(uint64, tag = "4")]
    queue: u64,
    #[prost(uint32, tag = "5")]
    class: u32,
    #[prost(uint64, tag = "6")]
    seq: u64,
    #[prost(uint32, tag = "7")]
    count: u32,
    #[prost(fixed32, tag = "8")]
    root: u32,
    /// An append's shares. A settle has one, with no queues, for the messages that it removes.
    #[prost(message, repeated, tag = "9")]
    shares: Vec<ShareRecord>,
    #[prost(uint64, tag = "10")]
    floor: u64,
    /// A detach's counts, by class.
    #[prost(btree_map = "uint32, uint64", tag = "11")]
    in_doubt: std::collections::BTreeMap<u32, u64>,
}

#[derive(Clone, Message)]
struct ShareRecord {
    #[prost(uint32, repeated, tag = "1")]
    positions: Vec<u32>,
    #[prost(uint64, tag = "2")]
    bytes: u64,
    #[prost(uint64, optional, tag = "3")]
    expiry: Option<u64>,
    #[prost(uint64, repeated, tag = "4")]
    queues: Vec<u64>,
}

impl From<Mutation> for MutationRecord {
    fn from(mutation: Mutation) -> Self {
        let of = |kind: Kind| Self { kind: kind.into(), ..Self::default() };
        let code = |class: Class| u32::from(class.code());
        match mutation {
            Mutation::Put(key, value) => Self { key: key.0, value, ..of(Kind::Put) },
            Mutation::Delete(key) => Self { key: key.0, ..of(Kind::Delete) },
            Mutation::DeletePrefix(key) => Self { key: key.0, ..of(Kind::DeletePrefix) },
            Mutation::DefineQueue(id, value) => {
                Self { queue: id.0, value, ..of(Kind::DefineQueue) }
            }
            Mutation::DeleteQueue(id) => Self { queue: id.0, ..of(Kind::DeleteQueue) },
            Mutation::Append(Append { seq, count, root, class, block, shares }) => {
                let shares = shares.into_iter().map(|share| ShareRecord {
                    positions: share.positions.to_bounds(),
                    bytes: share.bytes,
                    expiry: share.earliest_expiry.as_finite(),
                    queues: share.queues.iter().map(|id| id.0).collect(),
                });
                Self {
                    seq: seq.0,
                    count,
                    root,
                    class: code(class),
                    value: block,
                    shares: shares.collect(),
                    ..of(Kind::Append)
                }
            }
            Mutation::Settle(Settle { entry_id, positions, bytes, floor, next_expiry }) => {
                let share = ShareRecord {
                    positions: positions.to_bounds(),
                    bytes,
                    expiry: next_expiry.map(|time| time.0),
                    queues: Vec::new(),
                };
                Self {
                    queue: entry_id.queue.0,
                    class: code(entry_id.class),
                    seq: entry_id.seq.0,
                    shares: vec![share],
                    floor: floor.0,
                    ..of(Kind::Settle)
                }
            }
            Mutation::Discard(id, class) => {
                Self { queue: id.0, class: code(class), ..of(Kind::Discard) }
            }
            Mutation::Attach(id) => Self { queue: id.0, ..of(Kind::Attach) },
            Mutation::Detach(id, in_doubt) => {
                let in_doubt =
                    in_doubt.into_iter().map(|(class, count)| (code(class), count)).collect();
                Self { queue: id.0, in_doubt, ..of(Kind::Detach) }
            }
            Mutation::Collect => of(Kind::Collect),
        }
    }
}

impl MutationRecord {
    /// Returns `None` for a record that this version does not understand.
    fn into_mutation(mut self) -> Option<Mutation> {
        let (queue, class, seq) =
            (QueueId(self.queue), Class::from_stored_code(self.class)?, Seq(self.seq));
        Some(match Kind::try_from(self.kind).ok()? {
            Kind::Put => Mutation::Put(Key(self.key), self.value),
            Kind::Delete => Mutation::Delete(Key(self.key)),
            Kind::DeletePrefix => Mutation::DeletePrefix(Key(self.key)),
            Kind::DefineQueue => Mutation::DefineQueue(queue, self.value),
            Kind::DeleteQueue => Mutation::DeleteQueue(queue),
            Kind::Append => {
                let shares = self.shares.into_iter().map(|share| Share {
                    positions: Ranges::from_bounds(&share.positions),
                    bytes: share.bytes,
                    earliest_expiry: share.expiry.map_or(Millis::NEVER, Millis),
                    queues: share.queues.into_iter().map(QueueId).collect(),
                });
                Mutation::Append(Append {
                    seq,
                    count: self.count,
                    root: self.root,
                    class,
                    block: self.value,
                    shares: shares.collect(),
                })
            }
            Kind::Settle => {
                let ShareRecord { positions, bytes, expiry, .. } = self.shares.pop()?;
                let (entry_id, positions) =
                    (EntryId { queue, class, seq }, Ranges::from_bounds(&positions));
                Mutation::Settle(Settle {
                    entry_id,
                    positions,
                    bytes,
                    floor: Seq(self.floor),
                    next_expiry: expiry.map(Millis),
                })
            }
            Kind::Discard => Mutation::Discard(queue, class),
            Kind::Attach => Mutation::Attach(queue),
            Kind::Detach => {
                let in_doubt = self
                    .in_doubt
                    .into_iter()
                    .map(|(code, count)| Some((Class::from_stored_code(code)?, count)));
                Mutation::Detach(queue, in_doubt.collect::<Option<_>>()?)
            }
            Kind::Collect => Mutation::Collect,
        })
    }
}

impl Group {
    /// Takes the mutations out of the group and encodes them. The result is never empty.
    pub fn encode(&mut self) -> Vec<u8> {
        let mutations = std::mem::take(&mut self.mutations).into_iter().map(MutationRecord::from);
        GroupRecord { next_seq: self.next_seq.0, mutations: mutations.collect() }.encode_to_vec()
    }
}

/// The writes that an encoded group comes to. `engine` must have had every earlier group applied.
pub fn writes_of(engine: &dyn Engine, encoded: Bytes) -> Result<Vec<Write>, StoreError> {
    let group = GroupRecord::decode(encoded)?;
    let mutations: Option<Vec<_>> =
        group.mutations.into_iter().map(MutationRecord::into_mutation).collect();
    let mutations = mutations.ok_or(StoreError::NewerFormat(super::FORMAT + 1))?;
    super::apply::writes(engine, &mutations, Seq(group.next_seq))
}
