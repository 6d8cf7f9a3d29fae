//! The bytes that a connection has to send.
//!
//! A packet that confirms a change must not be sent before that change is committed. Protocols
//! differ in what may pass such a packet while it waits:
//!
//! | Type | Later packets | Used for |
//! |---|---|---|
//! | [`OrderedOutput`] | Wait behind it | AMQP's frames |
//! | [`OvertakingOutput`] | May go first | MQTT's packets, and SMQP's frames |
//!
//! Both are built on [`CommitQueue`], which also holds any other answers that wait for commits.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use super::buffer::SendBuffer;
use crate::broker::client::{Commits, StorageError, Ticket};

/// Items that each wait for a ticket. They leave in their order, so an item also waits for the
/// tickets of all the items before it.
#[derive(Default)]
pub struct CommitQueue<T>(VecDeque<(Ticket, T)>);

impl<T> CommitQueue<T> {
    #[inline]
    pub fn push(&mut self, ticket: Ticket, item: T) {
        self.0.push_back((ticket, item));
    }

    /// Takes the first item if its ticket is committed, and otherwise has `waker` woken when it is.
    /// After an error the item stays in the queue.
    #[inline]
    pub fn pop_committed(
        &mut self,
        commits: &Commits,
        waker: &Waker,
    ) -> Result<Option<T>, StorageError> {
        let Some((ticket, _)) = self.0.front() else { return Ok(None) };
        Ok(match commits.poll(*ticket, waker)? {
            Poll::Ready(()) => self.0.pop_front().map(|(_, item)| item),
            Poll::Pending => None,
        })
    }

    /// Takes the last item back if it waits for `ticket`, so that the caller can add to it.
    #[inline]
    pub fn pop_last_for(&mut self, ticket: Ticket) -> Option<T> {
        self.0.pop_back_if(|(last, _)| *last == ticket).map(|(_, item)| item)
    }

    /// Takes all the items, committed or not. The caller must then wait for their tickets.
    pub fn drain(&mut self) -> impl Iterator<Item = (Ticket, T)> {
        self.0.drain(..)
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Output that is sent in the order in which it was written, so all that follows a confirmation
/// waits with it. Nothing is copied when a commit releases it.
#[derive(Default)]
pub struct OrderedOutput {
    /// Holds no shared bodies.
    buffer: SendBuffer,
    /// Each barrier is the number of unsent bytes that may go before its ticket is committed.
    barriers: CommitQueue<usize>,
}

impl OrderedOutput {
    /// The buffer to append frames to.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.buffer.bytes
    }

    /// Makes all that is written from now on wait until `ticket` is committed.
    pub fn wait_for(&mut self, ticket: Ticket) {
        if ticket > self.barriers.0.back().map_or(Ticket::default(), |(last, _)| *last) {
            self.barriers.push(ticket, self.backlog());
        }
    }

    /// Lets through the bytes whose tickets are committed. An error discards the bytes that still wait.
    pub fn release(&mut self, commits: &Commits, waker: &Waker) -> Result<(), StorageError> {
        while self
            .barriers
            .pop_committed(commits, waker)
            .inspect_err(|_| self.discard_waiting())?
            .is_some()
        {}
        Ok(())
    }

    fn discard_waiting(&mut self) {
        let waiting = self.backlog() - self.unsent().len();
        self.buffer.bytes.truncate(self.buffer.bytes.len() - waiting);
        self.barriers.0.clear();
    }

    /// The bytes that may be sent now.
    #[inline]
    pub fn unsent(&self) -> &[u8] {
        let all = self.buffer.unsent();
        self.barriers.0.front().map_or(all, |(_, sendable)| &all[..*sendable])
    }

    pub fn note_sent(&mut self, bytes: usize) {
        self.buffer.note_sent(bytes);
        self.barriers.0.iter_mut().for_each(|(_, sendable)| *sendable -= bytes);
    }

    /// How many bytes are unsent, including those that wait for a commit.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.buffer.copied_len()
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink();
    }
}

/// Output in which only the packets that are written with a ticket wait. Those keep their order
/// among themselves, and any packet that is written to `ready` overtakes them.
#[derive(Default)]
pub struct OvertakingOutput {
    /// The packets that may be sent now.
    pub ready: SendBuffer,
    waiting: CommitQueue<SendBuffer>,
    waiting_bytes: usize,
}

impl OvertakingOutput {
    /// Sends `packets` once `ticket` is committed, and after all the packets that wait already.
    pub fn after(&mut self, ticket: Ticket, packets: impl Into<SendBuffer>) {
        let packets = packets.into();
        if packets.copied_len() > 0 {
            self.waiting_bytes += packets.copied_len();
            self.waiting.push(ticket, packets);
        }
    }

    /// Lets through the packets whose tickets are committed. An error discards those that still wait.
    pub fn release(&mut self, commits: &Commits, waker: &Waker) -> Result<(), StorageError> {
        while let Some(packets) =
            self.waiting.pop_committed(commits, waker).inspect_err(|_| self.discard_waiting())?
        {
            self.waiting_bytes -= packets.copied_len();
            self.ready.append(packets);
        }
        Ok(())
    }

    fn discard_waiting(&mut self) {
        (self.waiting, self.waiting_bytes) = Default::default();
    }

    /// Once this ticket is committed, all the packets that wait now can be released.
    pub fn last_ticket(&self) -> Ticket {
        self.waiting.0.iter().map(|(ticket, _)| *ticket).max().unwrap_or_default()
    }

    /// How many bytes are unsent, including those that wait for a commit.
    pub fn backlog(&self) -> usize {
        self.ready.len() + self.waiting_bytes
    }

    /// The backlog without shared bodies, which take no memory of the connection's own. Limiting
    /// only this keeps the router reading a client's pings while a large body crosses a slow line.
    pub fn copied_backlog(&self) -> usize {
        self.ready.copied_len() + self.waiting_bytes
    }

    pub fn shrink(&mut self) {
        self.ready.shrink();
        self.waiting.0.shrink_to_fit();
    }
}
