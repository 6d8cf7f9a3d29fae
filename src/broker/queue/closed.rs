//! Why a queue has disconnected a consumer.

use crate::access::Refused;
use crate::broker::error::StorageError;
use crate::store::StoreError;

/// Why a consumer gets no more messages. Each protocol turns it into its own error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    #[error("another consumer has taken the subscription over")]
    TakenOver,
    #[error("the subscription or queue was deleted")]
    Deleted,
    #[error("disconnected as a slow subscriber: {0} messages were waiting")]
    Slow(u64),
    /// The consumer stays, but a transaction cannot acknowledge that message any more.
    #[error("the message was held past its queue's ack-timeout, and has been taken back")]
    AckTimeout,
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<StoreError> for Closed {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.into())
    }
}
