//! The messages that a consumer takes from a queue.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::broker::budget::BudgetedBatch;
use crate::message::{Class, HeaderGroup, Message, Seq, Tally};

/// Numbers a consumer's deliveries, from 1. The consumer acknowledges a message by its tag.
pub type Tag = u64;

/// Consecutive messages that a consumer has taken. Their tags and their numbers each rise by one.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub first_tag: Tag,
    pub first_seq: Seq,
    pub class: Class,
    /// How often they have, or may have, been delivered before.
    pub redeliveries: u32,
    pub(super) batch: Arc<BudgetedBatch>,
    pub(super) range: Range<u32>,
}

impl Delivery {
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.messages_from(0)
    }

    pub fn messages_from(&self, skipped: u32) -> impl Iterator<Item = Message<'_>> {
        self.batch.messages(self.range.start + skipped..self.range.end)
    }

    /// The header groups of messages that have the same headers, each with the index of its first
    /// message.
    pub fn header_groups(&self) -> impl Iterator<Item = (u32, HeaderGroup<'_>)> {
        self.batch
            .header_groups(self.range.clone())
            .map(|header_group| (header_group.positions.start - self.range.start, header_group))
    }

    pub fn tally(&self) -> Tally {
        self.batch.tally_of(self.range.clone())
    }

    pub fn tags(&self) -> Range<Tag> {
        self.first_tag..self.first_tag + self.range.len() as u64
    }

    /// The messages in their stored encoding, as a link sends them.
    pub fn records(&self) -> Bytes {
        self.batch.encoded(self.range.clone())
    }

    /// Shares a part of one of the messages without copying it. The batch counts against the memory
    /// budget for as long as the result is held.
    pub fn share(&self, bytes: &[u8]) -> Bytes {
        self.batch.share(bytes)
    }
}
