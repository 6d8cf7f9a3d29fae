//! Waiting until a change is on disk.

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::broker::error::StorageError;
use crate::store::{Store, Ticket};

/// Says when the change behind a [`Ticket`] is committed. Tickets are committed in their order, so
/// waiting for the greater of two covers both. After an error no later ticket is ever committed.
#[derive(Clone)]
pub struct Commits(pub(in crate::broker) Arc<Store>);

impl Commits {
    #[inline]
    pub fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StorageError>> {
        self.0.journal().poll(ticket, waker).map_err(StorageError)
    }

    pub async fn committed(&self, ticket: Ticket) -> Result<(), StorageError> {
        Ok(self.0.journal().committed(ticket).await?)
    }
}
