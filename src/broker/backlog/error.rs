//! Why a message stays where it is, or the work on a backlog stops.

use crate::broker::error::StorageError;
use crate::broker::queue::Closed;
use crate::store::StoreError;

/// Why a selected message does not go to its target. Each text is a clause about the message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("the queue {0:?} is full")]
    Full(String),
    #[error("the router's disk is below its free-space floor")]
    DiskFull,
    #[error("the queue {0:?} has been deleted")]
    Deleted(String),
    #[error("the queue {0:?} does not store messages, so it takes no persistent one")]
    NotStored(String),
    #[error("no filter of the session {0:?} matches the topic")]
    NoFilter(String),
    #[error("the owner of the queue {0:?} may not read the topic")]
    NotAuthorized(String),
    #[error("may have been sent to {0}, which has not confirmed them")]
    Unconfirmed(String),
    #[error("not a dead letter")]
    NotDeadLetter,
    #[error("a dead letter's properties were set by a client, and not by the router")]
    Unvouched,
    #[error("the dead letter came from the queue that it is in")]
    SameQueue,
    /// The text says why the dead letter's queue cannot be found.
    #[error("{0}")]
    NoOrigin(String),
    #[error("no waiting message has the sequence number")]
    NotWaiting,
    #[error("other reasons")]
    Other,
}

impl Obstacle {
    /// Whether the target takes no message now, so that a move cannot go on and keep its order.
    pub fn blocks_target(&self) -> bool {
        matches!(self, Self::Full(_) | Self::DiskFull | Self::Deleted(_) | Self::NotStored(_))
    }
}

/// Why the work has stopped before its end. The steps before it stay done, and no message is lost.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BacklogError {
    #[error(transparent)]
    Blocked(#[from] Obstacle),
    #[error("line {0}: {1}")]
    Line(u64, Obstacle),
    #[error("the queue {0:?} has been deleted")]
    SourceDeleted(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<StoreError> for BacklogError {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.into())
    }
}

impl BacklogError {
    pub(super) fn of_source(closed: Closed, name: String) -> Self {
        match closed {
            Closed::Storage(error) => Self::Storage(error),
            _ => Self::SourceDeleted(name),
        }
    }
}
