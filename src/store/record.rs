//! The values that the store keeps for itself, as protocol buffers. Their tags are part of the
//! store's format.

use std::ops::Range;

use prost::Message;

use super::error::StoreError;
use crate::message::{Class, Seq, Tally};

/// Says whose store this is, and in which format.
#[derive(Clone, Message)]
pub struct Identity {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    #[prost(string, tag = "3")]
    pub router: String,
}

/// The counters of the whole store. Every group rewrites them.
#[derive(Clone, Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub next_seq: u64,
    #[prost(uint64, tag = "2")]
    pub block_bytes: u64,
    /// How far the sequence numbers are ahead of the clock, after the clock has been set back.
    /// Later starts add this to the clock, so that their numbers still rise with the time. A
    /// replicated router does not use it.
    #[prost(uint64, tag = "3")]
    pub clock_lead: u64,
}

/// The totals of one queue, so that a start reads no entry.
#[derive(Clone, Message)]
pub struct QueueState {
    /// One for each class that has a message.
    #[prost(message, repeated, tag = "1")]
    pub subqueues: Vec<SubqueueState>,
    /// Set by `Mutation::Attach`, and cleared by `Mutation::Detach`.
    #[prost(bool, tag = "2")]
    pub attached: bool,
}

/// The stored form of a [`Backlog`].
#[derive(Clone, Message)]
pub struct SubqueueState {
    #[prost(uint32, tag = "1")]
    pub class: u32,
    /// The subqueue's entries have numbers in `head..end`.
    #[prost(uint64, tag = "2")]
    pub head: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    #[prost(uint64, tag = "6")]
    pub in_doubt: u64,
}

/// The stored messages of one subqueue.
#[derive(Clone, Debug)]
pub struct Backlog {
    pub class: Class,
    /// The numbers of its entries lie in this range.
    pub seqs: Range<Seq>,
    pub tally: Tally,
    /// How many messages at the front may have been delivered before.
    pub in_doubt: u64,
}

impl QueueState {
    pub fn subqueue_index(&self, class: Class) -> Option<usize> {
        self.subqueues.iter().position(|subqueue| subqueue.class == u32::from(class.code()))
    }

    pub fn backlogs(&self) -> Result<Vec<Backlog>, StoreError> {
        self.subqueues.iter().map(SubqueueState::backlog).collect()
    }
}

impl SubqueueState {
    pub fn backlog(&self) -> Result<Backlog, StoreError> {
        let class = Class::from_stored_code(self.class);
        Ok(Backlog {
            class: class
                .ok_or_else(|| StoreError::Damaged("a queue has an unknown class".into()))?,
            seqs: Seq(self.head)..Seq(self.end),
            tally: Tally { count: self.count, bytes: self.bytes },
            in_doubt: self.in_doubt.min(self.count),
        })
    }
}

/// A queue's reference to a block. The block's number is in the key.
#[derive(Clone, Message)]
pub struct EntryRecord {
    #[prost(fixed32, tag = "1")]
    pub root: u32,
    /// The block's messages that are this queue's, as range bounds.
    #[prost(uint32, repeated, tag = "2")]
    pub positions: Vec<u32>,
    /// Those of the queue's messages that are settled, counted within `positions`.
    #[prost(uint32, repeated, tag = "3")]
    pub settled: Vec<u32>,
    /// The time under which the expiry index has this entry.
    #[prost(uint64, optional, tag = "4")]
    pub expiry: Option<u64>,
    #[prost(oneof = "BlockRef", tags = "5, 6")]
    pub block_ref: Option<BlockRef>,
}

/// How an entry keeps its block on disk.
#[derive(Clone, Copy, prost::Oneof)]
pub enum BlockRef {
    /// No other entry refers to the block, so it needs no [`BlockRefs`]. The number is the block's
    /// size in bytes.
    #[prost(uint64, tag = "5")]
    Exclusive(u64),
    /// The index of the entry's share in the block's [`BlockRefs`].
    #[prost(uint32, tag = "6")]
    Shared(u32),
}

/// The reference counts of a shared block.
#[derive(Clone, Message)]
pub struct BlockRefs {
    #[prost(uint64, tag = "1")]
    pub block_bytes: u64,
    #[prost(message, repeated, tag = "2")]
    pub shares: Vec<ShareRefs>,
    /// The sum of `bytes` over the shares that have queues left.
    #[prost(uint64, tag = "3")]
    pub referenced_bytes: u64,
}

/// One selection of a block's messages, and how many queues still refer to it.
#[derive(Clone, Message)]
pub struct ShareRefs {
    #[prost(uint32, tag = "1")]
    pub queues: u32,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint32, repeated, tag = "3")]
    pub positions: Vec<u32>,
}

/// A range of entries that no queue has any more. The record's key says where the range ends.
#[derive(Clone, Message)]
pub struct Garbage {
    #[prost(uint64, tag = "1")]
    pub from: u64,
}
