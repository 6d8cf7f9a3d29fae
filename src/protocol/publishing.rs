//! Incoming messages on their way to the broker.
//!
//! The messages of one read are added to an [`IncomingBatch`]. A finished batch waits in a
//! [`PublishQueue`] for as long as flow control holds it back. Meanwhile the connection reads on, up
//! to the limit of its [`HeldBytes`], so that it still sees acknowledgements and pings.
//!
//! The type `A` is what a protocol needs in order to acknowledge a message, such as its packet id.

use std::collections::VecDeque;
use std::task::Poll;

use crate::broker::client::{Publication, PublicationBuilder, Receipt};

/// The router stops reading from a connection once flow control holds back this much of it.
const MAX_HELD_BYTES: usize = 4 << 20;
/// What a batch costs in memory beyond its messages.
const BATCH_OVERHEAD_BYTES: usize = 512;

/// Messages that have arrived together, and that will be published as one.
pub struct IncomingBatch<'a, A> {
    pub builder: PublicationBuilder<'a>,
    pub acks: Vec<A>,
    /// The protocol adds each message's size on the wire.
    pub bytes: usize,
}

impl<'a, A> IncomingBatch<'a, A> {
    #[inline]
    pub fn new(builder: PublicationBuilder<'a>) -> Self {
        Self { builder, acks: Vec::new(), bytes: BATCH_OVERHEAD_BYTES }
    }
}

/// A finished batch that the broker has yet to accept.
pub struct HeldBatch<A> {
    pub publication: Publication,
    pub acks: Vec<A>,
    bytes: usize,
}

/// How much of one connection flow control holds back, over all of the connection's queues.
#[derive(Default)]
pub struct HeldBytes(usize);

impl HeldBytes {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.0 += bytes;
    }

    #[inline]
    pub fn remove(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.0, "more bytes are released than were held");
        self.0 -= bytes;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    /// Whether the router must stop reading from the connection.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.0 >= MAX_HELD_BYTES
    }
}

/// Batches that wait to be published, in the order in which they arrived.
pub struct PublishQueue<A>(VecDeque<HeldBatch<A>>);

impl<A> Default for PublishQueue<A> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<A> PublishQueue<A> {
    #[inline]
    pub fn push(&mut self, batch: IncomingBatch<'_, A>, held: &mut HeldBytes) {
        let IncomingBatch { builder, acks, bytes } = batch;
        held.add(bytes);
        self.0.push_back(HeldBatch { publication: builder.finish(), acks, bytes });
    }

    /// Offers the first batch to `publish`, and removes and returns the batch if the broker takes it.
    #[inline]
    pub fn publish_first(
        &mut self,
        held: &mut HeldBytes,
        publish: impl FnOnce(&HeldBatch<A>) -> Poll<Receipt>,
    ) -> Option<(HeldBatch<A>, Receipt)> {
        let Poll::Ready(receipt) = publish(self.0.front()?) else { return None };
        let batch = self.0.pop_front()?;
        held.remove(batch.bytes);
        Some((batch, receipt))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
