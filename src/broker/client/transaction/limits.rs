//! How large a transaction may be, and why one cannot be committed.

use std::task::Waker;

use crate::broker::error::StorageError;
use crate::broker::publish::RefusalCode;
use crate::broker::queue::Closed;
use crate::message::Tally;
use crate::store::StoreError;

/// The most sends and acknowledgements of a small transaction together, and the most that its
/// sends may take before the last of them.
pub const SMALL_TRANSACTION: Tally = Tally { count: 16_384, bytes: 16 << 20 };

/// A transaction may take this much memory for its sends, and as much for what it has received,
/// however much the other transactions take.
pub const FREE_MEMORY_BYTES: u64 = 32 << 10;

/// Sizes of one transaction. Each counts sends and acknowledgements together, and the bytes of the
/// sends. Only tests use others than the default.
#[derive(Clone, Copy, Debug)]
pub struct TransactionLimits {
    pub small: Tally,
    /// A part of a large transaction is full at this size, and so is a step of its commit.
    pub part: Tally,
    pub most: Tally,
}

impl TransactionLimits {
    pub const DEFAULT: Self = Self {
        small: SMALL_TRANSACTION,
        part: Tally { count: 2048, bytes: 512 << 10 },
        most: Tally { count: 10_000_000, bytes: 8 << 30 },
    };
}

/// Whether a commit waits for consumers that are behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    Obey,
    /// For a client that has gone, or that would deadlock if it waited.
    Ignore,
}

impl FlowControl {
    /// The waker to give a publisher, which waits only if it has one.
    pub(super) fn waker(self, waker: &Waker) -> Option<&Waker> {
        (self == Self::Obey).then_some(waker)
    }
}

/// Why a transaction cannot be committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RollbackCause {
    /// One of its messages was refused.
    #[error("{1}")]
    Refused(RefusalCode, String),
    #[error(
        "a transaction has at most {} sends and acknowledgements, and sends at most {} MiB",
        .0.count,
        .0.bytes >> 20
    )]
    TooLarge(Tally),
    #[error(
        "the messages that open transactions have received take all the {} MiB of memory that they \
         may; commit more often, or raise memory-budget-mb",
        .0 >> 20
    )]
    OutOfMemory(u64),
    #[error(
        "the router's disk has too little space above its free-space floor for the open transactions"
    )]
    DiskFull,
    #[error("its consumer no longer has a message that it acknowledges: {0}")]
    ConsumerClosed(Closed),
    #[error("it has held a message for longer than the ack-timeout of that message's queue")]
    Overdue,
    #[error(
        "the router has put back messages that this session had received; the session must roll \
         back before it can commit, or its client could hide them as duplicates"
    )]
    NotRolledBack,
    #[error(transparent)]
    Storage(StorageError),
    /// A rule of the client's protocol, in that protocol's words.
    #[error("{0}")]
    Protocol(String),
}

impl RollbackCause {
    /// The code with which further sends are refused, if the cause is a lack of room. The client
    /// then need not send all the rest before it learns that.
    pub(super) fn refusal_code(&self) -> Option<RefusalCode> {
        match self {
            Self::TooLarge(_) | Self::OutOfMemory(_) => Some(RefusalCode::QueueFull),
            Self::DiskFull => Some(RefusalCode::DiskFull),
            _ => None,
        }
    }
}

impl From<(RefusalCode, String)> for RollbackCause {
    fn from((code, reason): (RefusalCode, String)) -> Self {
        Self::Refused(code, reason)
    }
}

impl From<StoreError> for RollbackCause {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.into())
    }
}
