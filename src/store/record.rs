//! The values that the store keeps for itself, as protocol buffers. Their tags are part of the
//! store's format.

use prost::Message;

use super::Backlog;
use super::error::StoreError;
use super::mutation::{Seq, Tally};
use crate::message::Class;

#[derive(Clone, Message)]
pub struct Identity {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    #[prost(string, tag = "3")]
    pub router: String,
}

#[derive(Clone, Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub next_seq: u64,
    #[prost(uint64, tag = "2")]
    pub block_bytes: u64,
}

#[derive(Clone, Message)]
pub struct QueueState {
    /// Only those that hold a message.
    #[prost(message, repeated, tag = "1")]
    pub bands: Vec<BandState>,
    #[prost(bool, tag = "2")]
    pub attached: bool,
}

#[derive(Clone, Message)]
pub struct BandState {
    #[prost(uint32, tag = "1")]
    pub class: u32,
    #[prost(uint64, tag = "2")]
    pub head: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    #[prost(uint64, tag = "6")]
    pub doubtful: u64,
}

impl QueueState {
    pub fn band_index(&self, class: Class) -> Option<usize> {
        self.bands.iter().position(|band| band.class == u32::from(class.code()))
    }

    pub fn backlogs(&self) -> Result<Vec<Backlog>, StoreError> {
        self.bands.iter().map(BandState::backlog).collect()
    }
}

impl BandState {
    pub fn backlog(&self) -> Result<Backlog, StoreError> {
        let class = Class::from_code(self.class);
        Ok(Backlog {
            class: class
                .ok_or_else(|| StoreError::Damaged("a queue has an unknown class".into()))?,
            seqs: Seq(self.head)..Seq(self.end),
            tally: Tally { count: self.count, bytes: self.bytes },
            doubtful: self.doubtful.min(self.count),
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
    /// Those of them that are gone, counted within `positions`.
    #[prost(uint32, repeated, tag = "3")]
    pub settled: Vec<u32>,
    /// Its time in the expiry index.
    #[prost(uint64, optional, tag = "4")]
    pub expiry: Option<u64>,
    #[prost(oneof = "Holding", tags = "5, 6")]
    pub holding: Option<Holding>,
}

#[derive(Clone, Copy, prost::Oneof)]
pub enum Holding {
    /// Nobody else refers to the block, which has this many bytes.
    #[prost(uint64, tag = "5")]
    Sole(u64),
    /// An index into the block's [`Holders`].
    #[prost(uint32, tag = "6")]
    Share(u32),
}

/// Who still refers to a shared block.
#[derive(Clone, Message)]
pub struct Holders {
    #[prost(uint64, tag = "1")]
    pub block_bytes: u64,
    #[prost(message, repeated, tag = "2")]
    pub shares: Vec<HeldShare>,
    /// The sum of `bytes` over the shares that have queues left.
    #[prost(uint64, tag = "3")]
    pub wanted_bytes: u64,
}

#[derive(Clone, Message)]
pub struct HeldShare {
    #[prost(uint32, tag = "1")]
    pub queues: u32,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint32, repeated, tag = "3")]
    pub positions: Vec<u32>,
}

/// Entries that no queue has any more. The key says where they end.
#[derive(Clone, Message)]
pub struct Garbage {
    #[prost(uint64, tag = "1")]
    pub from: u64,
}
