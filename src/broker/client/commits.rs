//! Waiting until a change is on disk.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use crate::broker::cluster::Confirmations;
use crate::broker::error::StorageError;
use crate::store::{Store, Ticket};

/// Says when the change behind a [`Ticket`] is committed. Tickets are committed in their order, so
/// waiting for the greater of two covers both. After an error no later ticket is ever committed.
///
/// In a cluster, the ticket of a new subscription also waits for the other members. No other ticket
/// covers that.
#[derive(Clone)]
pub struct Commits(pub(in crate::broker) Arc<Store>, pub(in crate::broker) Arc<Confirmations>);

impl Commits {
    #[inline]
    pub fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StorageError>> {
        ready!(self.0.journal().poll(ticket, waker))?;
        self.1.poll(ticket, waker).map(Ok)
    }

    pub async fn committed(&self, ticket: Ticket) -> Result<(), StorageError> {
        std::future::poll_fn(|context| self.poll(ticket, context.waker())).await
    }
}
