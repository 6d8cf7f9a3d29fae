//! The layout of keys: one byte for the kind of record, then big-endian numbers and strings with
//! their lengths. Because of the lengths, no name can make the key of another record.

use std::ops::Range;

use super::error::StoreError;
use super::ids::{EntryId, QueueId};
use crate::message::{Class, Millis, Seq};

/// The kinds of record. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Space {
    Identity = 1,
    Totals = 2,
    Queue = 3,
    QueueState = 4,
    Entry = 5,
    Block = 6,
    /// The reference counts of a shared block.
    BlockRefs = 7,
    Expiry = 8,
    Garbage = 9,
    /// How far a replicated router's log is applied.
    Applied = 10,
    Producer = 32,
    /// The highest sequence numbers that an incoming lane has brought.
    HighWater = 33,
    RemoteRouter = 34,
    RemoteInterest = 35,
    Topic = 36,
    Session = 37,
    Retained = 38,
    Access = 39,
    /// A subscription into a named queue.
    Binding = 40,
    /// How often delivering a message has failed.
    Failures = 41,
    /// Messages that wait for their due time.
    Scheduled = 42,
    ScheduledTotal = 43,
    /// A message's id, while it is within a duplicate window.
    MessageId = 44,
    /// The index of those ids by the end of their windows.
    MessageIdExpiry = 45,
    /// The header of a large transaction.
    Transaction = 46,
    /// Some of a large transaction's sends or acknowledgements.
    TransactionPart = 47,
    /// How far an import has come.
    Import = 48,
    /// Marks a subscription's queue that has delivered messages from beyond its front.
    AnyDepth = 49,
    /// The name of a queue that delivers nothing.
    Paused = 50,
    /// Since when another router has been unreachable.
    Outage = 51,
    /// An XA branch that is prepared, or that an administrator has decided.
    XaBranch = 52,
    /// The keys of requests that their client may repeat.
    Resend = 53,
    /// The state of a session or a durable that is moving between the members of a cluster.
    Cluster = 54,
    /// The hub that may hold this router's messages for another.
    Hub = 55,
    /// The audit trail.
    Audit = 56,
    /// An instance's Raft state. The records of this kind and all later kinds belong to one
    /// instance, and are not replicated.
    Member = 64,
    /// An instance's Raft log.
    Log = 65,
    /// A snapshot that is being received.
    Staged = 66,
    /// How much of the commit log the database has.
    Flushed = 67,
}

/// The key of a record. Start with [`Key::new`], and append the parts in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(super) Vec<u8>);

impl Key {
    pub fn new(space: Space) -> Self {
        let mut bytes = Vec::with_capacity(32);
        bytes.push(space as u8);
        Self(bytes)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn number(self, number: u64) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn text(self, text: &str) -> Self {
        self.raw(&(text.len() as u32).to_be_bytes()).raw(text.as_bytes())
    }

    /// Appends parts that were cut from the end of another key.
    pub fn with_suffix(self, suffix: &[u8]) -> Self {
        self.raw(suffix)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_in(&self, space: Space) -> bool {
        self.0.first() == Some(&(space as u8))
    }

    /// Whether the record belongs to one instance, and is not replicated.
    pub fn is_instance_local(&self) -> bool {
        self.0.first() >= Some(&(Space::Member as u8))
    }

    /// Which of the three sets of [`Engine::page`](super::Engine::page) the record is in.
    pub(super) fn set(&self) -> (bool, bool) {
        (self.is_in(Space::Block), self.is_instance_local())
    }

    /// The key under which a snapshot's record waits until the whole snapshot has arrived.
    pub fn staged(bytes: &[u8]) -> Self {
        Self::new(Space::Staged).raw(bytes)
    }

    /// Undoes [`Self::staged`].
    pub fn unstaged(&self) -> Self {
        Self(self.0.get(1..).unwrap_or_default().into())
    }

    /// The key with the same parts, for another kind of record.
    pub(super) fn in_space(&self, space: Space) -> Self {
        Self::new(space).raw(self.0.get(1..).unwrap_or_default())
    }

    /// The least key above this one.
    pub fn successor(self) -> Self {
        self.raw(&[0])
    }

    /// The range of this key and all keys that start with it.
    pub fn prefix_range(self) -> Range<Self> {
        let mut end = self.0.clone();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        self..Self(end)
    }

    /// The number under which a root topic's blocks lie together (FNV-1a). Two roots may have the
    /// same number.
    pub fn root_number(root: &str) -> u32 {
        root.bytes()
            .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    }

    /// The key in the expiry index at which the rows for `time` and later begin.
    pub fn expiry_from(time: Millis) -> Self {
        Self::new(Space::Expiry).number(time.0)
    }

    fn with_entry_id(self, entry_id: EntryId) -> Self {
        self.number(entry_id.queue.0).raw(&[entry_id.class.code()]).number(entry_id.seq.0)
    }

    pub(super) fn queue(id: QueueId) -> Self {
        Self::new(Space::Queue).number(id.0)
    }

    pub(super) fn queue_state(id: QueueId) -> Self {
        Self::new(Space::QueueState).number(id.0)
    }

    pub(super) fn entry(entry_id: EntryId) -> Self {
        Self::new(Space::Entry).with_entry_id(entry_id)
    }

    pub(super) fn block(root: u32, seq: Seq) -> Self {
        Self::new(Space::Block).raw(&root.to_be_bytes()).number(seq.0)
    }

    pub(super) fn block_refs(seq: Seq) -> Self {
        Self::new(Space::BlockRefs).number(seq.0)
    }

    pub(super) fn expiry(time: Millis, entry_id: EntryId) -> Self {
        Self::expiry_from(time).with_entry_id(entry_id)
    }

    /// The key of a garbage record. `end` is just beyond the last entry to be freed.
    pub(super) fn garbage(end: EntryId) -> Self {
        Self::new(Space::Garbage).with_entry_id(end)
    }

    pub(super) fn queue_id(&self) -> Result<QueueId, StoreError> {
        self.number_at(1).map(QueueId)
    }

    /// Reads the id from the key of an entry or of a garbage record.
    pub(super) fn entry_id(&self) -> Result<EntryId, StoreError> {
        self.entry_id_at(1)
    }

    pub(super) fn expiry_parts(&self) -> Result<(Millis, EntryId), StoreError> {
        Ok((Millis(self.number_at(1)?), self.entry_id_at(9)?))
    }

    fn entry_id_at(&self, offset: usize) -> Result<EntryId, StoreError> {
        let class = self.0.get(offset + 8).and_then(|&code| Class::from_stored_code(code.into()));
        Ok(EntryId {
            queue: QueueId(self.number_at(offset)?),
            class: class.ok_or_else(|| self.malformed())?,
            seq: Seq(self.number_at(offset + 9)?),
        })
    }

    pub(super) fn number_at(&self, offset: usize) -> Result<u64, StoreError> {
        let bytes = self.0.get(offset..).and_then(|rest| rest.first_chunk());
        bytes.map(|bytes| u64::from_be_bytes(*bytes)).ok_or_else(|| self.malformed())
    }

    /// The error for a record at this key that is missing or cannot be read.
    pub(super) fn malformed(&self) -> StoreError {
        StoreError::Damaged(format!("the record {:02x?} is missing or malformed", self.0))
    }
}
