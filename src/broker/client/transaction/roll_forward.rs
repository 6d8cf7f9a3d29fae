//! The steps of a large commit that come after its mark. None of them can be refused.
//!
//! The acknowledgements go first. An older version knows nothing of these records, so while one
//! leads it delivers the messages that are still to be acknowledged, whereas the sends only wait.

use std::task::{Poll, Waker, ready};

use super::limits::FlowControl;
use super::prepared::{Acknowledged, Prepared};
use super::stored::{PartKind, State, StoredTransaction};
use crate::broker::publish::{Promises, Publication, PublicationPart, Publisher};
use crate::broker::queue::HeldDeliveries;
use crate::store::{Mutation, StoreError, Ticket};

/// A transaction that is marked as committed, and has parts left to apply.
pub struct RollForward {
    stored: StoredTransaction,
    /// No step is taken until the mark is committed.
    mark: Ticket,
    publisher: Publisher,
    promises: Promises,
    acknowledged: Acknowledged,
    /// The next part of the sends and its size, while flow control holds it back.
    held_back: Option<(Publication, u64)>,
    /// A failure to read a part has been logged.
    has_failed: bool,
}

impl RollForward {
    /// Marks a prepared transaction as committed, in one commit with `mutations`.
    pub fn start(mut prepared: Prepared, publisher: Publisher, mutations: Vec<Mutation>) -> Self {
        let mark = prepared.stored.mark(State::Committed, &prepared.promises, mutations);
        Self { mark, ..Self::resume(prepared, publisher) }
    }

    /// Goes on with a transaction that an earlier run has marked.
    pub fn resume(
        Prepared { stored, promises, acknowledged }: Prepared,
        publisher: Publisher,
    ) -> Self {
        let (mark, held_back, has_failed) = Default::default();
        Self { stored, mark, publisher, promises, acknowledged, held_back, has_failed }
    }

    pub fn is_done(&self) -> bool {
        self.stored.is_empty()
    }

    pub fn is_held_back(&self) -> bool {
        self.held_back.is_some()
    }

    /// Covers the mark, and all the steps so far.
    pub fn last_change(&self) -> Ticket {
        self.stored.last_change()
    }

    /// Takes one step, which applies about `step_count` acknowledgements or one part of the sends.
    /// After an error the same step can be tried again.
    pub fn poll_step(
        &mut self,
        step_count: u64,
        waker: &Waker,
        flow_control: FlowControl,
    ) -> Poll<Result<(), StoreError>> {
        ready!(self.stored.poll_committed(self.mark, waker))?;
        ready!(self.stored.poll_room(waker))?;
        if !self.acknowledged.parts.is_empty() {
            self.acknowledge(step_count);
        } else if !self.is_done() {
            return self.poll_publish(flow_control.waker(waker));
        }
        Poll::Ready(Ok(()))
    }

    fn acknowledge(&mut self, step_count: u64) {
        let (mut step, mut mutations, mut count) = (Vec::new(), Vec::new(), 0);
        while let Some(held) = self.acknowledged.parts.pop_front_if(|_| count < step_count) {
            count += held.as_ref().map_or(0, HeldDeliveries::count).max(1);
            mutations.extend(held.iter().flat_map(HeldDeliveries::settlement));
            mutations.push(self.stored.remove_first(PartKind::Acknowledgements));
            step.extend(held);
        }
        let ticket = self.stored.submit(mutations);
        step.into_iter().for_each(|held| held.finish(ticket));
        if self.acknowledged.parts.is_empty() {
            self.acknowledged.memory.clear();
        }
    }

    fn poll_publish(&mut self, waker: Option<&Waker>) -> Poll<Result<(), StoreError>> {
        let (publication, bytes) = match self.held_back.take() {
            Some(part) => part,
            None => self.read_part()?,
        };
        let stored = &mut self.stored;
        let published = self.publisher.poll_publish_committed(
            &publication,
            waker,
            &mut self.promises,
            |promises| stored.remove_sends(bytes, promises),
        );
        match published {
            Poll::Ready(ticket) => stored.note_change(ticket),
            Poll::Pending => self.held_back = Some((publication, bytes)),
        }
        published.map(|_| Ok(()))
    }

    fn read_part(&mut self) -> Result<(Publication, u64), StoreError> {
        let part = self.stored.read(PartKind::Sends, self.stored.parts(PartKind::Sends).start);
        let part = part
            .and_then(|part: PublicationPart| Ok((self.publisher.restore(&part)?, part.bytes())));
        if let Err(error) = &part
            && !matches!(error, StoreError::NotLeader | StoreError::Closed)
            && !std::mem::replace(&mut self.has_failed, true)
        {
            let sender = self.stored.sender();
            tracing::error!("the rest of a committed transaction of {sender} has to wait: {error}");
        }
        part
    }
}
