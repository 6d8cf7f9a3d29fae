//! The bytes that a connection has to send. What confirms a change waits here, in order, until the
//! journal has synced that change.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use crate::store::{Journal, StoreError, Ticket};

#[derive(Default)]
pub struct Output {
    /// May be sent, from `sent` on.
    ready: Vec<u8>,
    sent: usize,
    gated: VecDeque<(Ticket, Vec<u8>)>,
    gated_bytes: usize,
}

impl Output {
    /// For packets that need not wait behind any that are gated.
    pub fn now(&mut self) -> &mut Vec<u8> {
        &mut self.ready
    }

    pub fn after(&mut self, ticket: Ticket, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.gated_bytes += bytes.len();
            self.gated.push_back((ticket, bytes));
        }
    }

    /// Lets through what has been synced. `waker` is woken when more has.
    pub fn release(&mut self, journal: &Journal, waker: &Waker) -> Result<(), StoreError> {
        while let Some((ticket, bytes)) = self.gated.front() {
            match journal.poll(*ticket, waker) {
                Poll::Pending => break,
                Poll::Ready(Ok(())) => {
                    self.ready.extend_from_slice(bytes);
                    self.gated_bytes -= bytes.len();
                    self.gated.pop_front();
                }
                Poll::Ready(Err(error)) => {
                    (self.gated, self.gated_bytes) = Default::default();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Once this is good, nothing that is gated now still is.
    pub fn last_ticket(&self) -> Ticket {
        self.gated.iter().map(|(ticket, _)| *ticket).max().unwrap_or_default()
    }

    pub fn unsent(&self) -> &[u8] {
        &self.ready[self.sent..]
    }

    pub fn note_sent(&mut self, bytes: usize) {
        self.sent += bytes;
        if self.sent >= self.ready.len() - self.sent {
            self.ready.drain(..std::mem::take(&mut self.sent));
        }
    }

    /// All that has still to go, gated or not.
    pub fn backlog(&self) -> usize {
        self.unsent().len() + self.gated_bytes
    }

    pub fn shrink(&mut self) {
        self.ready.shrink_to_fit();
        self.gated.shrink_to_fit();
    }
}
