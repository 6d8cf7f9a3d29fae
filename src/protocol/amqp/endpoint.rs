//! The part of a session that its links share: the transfer windows, and the dispositions that wait
//! for commits.

use std::task::Waker;

use super::codec::{Writer, code, write_performative};
use crate::broker::client::{Commits, StorageError, Ticket};
use crate::protocol::output::{CommitQueue, OrderedOutput};

/// A link's part of a `flow`.
pub struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub drain: bool,
}

/// Which end of a link the router is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sender,
    Receiver,
}

/// The fields of a `disposition` that come before the delivery state.
#[derive(Clone, Copy)]
pub struct Disposition {
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
}

/// The router's end of a session, without its links.
pub struct SessionEndpoint {
    pub channel: u16,
    next_incoming_id: u32,
    /// How many transfers the client may send after each `flow`.
    incoming_window: u32,
    /// How much of that window the client has not used yet.
    incoming_window_left: u32,
    next_outgoing_id: u32,
    /// How many more transfers the client takes.
    pub remote_window: u32,
    /// Encoded dispositions. They wait outside the connection's output, so they delay no other frame.
    deferred: CommitQueue<Vec<u8>>,
    deferred_bytes: usize,
}

impl SessionEndpoint {
    /// The remote window starts shut.
    pub fn new(channel: u16, next_incoming_id: u32, incoming_window: u32) -> Self {
        Self {
            channel,
            next_incoming_id,
            incoming_window,
            incoming_window_left: incoming_window,
            next_outgoing_id: 0,
            remote_window: 0,
            deferred: CommitQueue::default(),
            deferred_bytes: 0,
        }
    }

    /// Writes a `flow`, which also opens the incoming window fully.
    pub fn flow(&mut self, link: Option<LinkFlow>, out: &mut OrderedOutput) {
        self.incoming_window_left = self.incoming_window;
        write_performative(out.bytes(), self.channel, code::FLOW, |flow| {
            flow.uint(self.next_incoming_id)
                .uint(self.incoming_window)
                .uint(self.next_outgoing_id)
                .uint(i32::MAX as u32);
            if let Some(LinkFlow { handle, delivery_count, credit, drain }) = link {
                flow.uint(handle).uint(delivery_count).uint(credit).null().bool(drain);
            }
        });
    }

    /// Writes a `flow` if the client has used half of the incoming window.
    pub fn renew_incoming_window(&mut self, out: &mut OrderedOutput) {
        if self.incoming_window_left <= self.incoming_window / 2 {
            self.flow(None, out);
        }
    }

    /// Applies the `next-incoming-id` and the `incoming-window` of a client's `flow`. The client may
    /// have shrunk its window below what is in flight.
    pub fn update_remote_window(&mut self, next_incoming_id: u32, incoming_window: u32) {
        let in_flight = self.next_outgoing_id.wrapping_sub(next_incoming_id);
        self.remote_window = incoming_window.saturating_sub(in_flight);
    }

    /// A client that overruns the incoming window is not refused. Link credit limits it.
    #[inline]
    pub fn note_transfer_received(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_window_left = self.incoming_window_left.saturating_sub(1);
    }

    #[inline]
    pub fn note_transfer_sent(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.remote_window -= 1;
    }

    /// Sends a `disposition` once `ticket` is committed. `state` writes its delivery state.
    pub fn defer_disposition(
        &mut self,
        ticket: Ticket,
        disposition: Disposition,
        state: impl FnOnce(&mut Writer<'_>),
    ) {
        let Disposition { role, first, last, settled } = disposition;
        let mut frames = self.deferred.pop_last_for(ticket).unwrap_or_default();
        self.deferred_bytes -= frames.len();
        write_performative(&mut frames, self.channel, code::DISPOSITION, |fields| {
            state(fields.bool(role == Role::Receiver).uint(first).uint(last).bool(settled))
        });
        self.deferred_bytes += frames.len();
        self.deferred.push(ticket, frames);
    }

    pub fn deferred_bytes(&self) -> usize {
        self.deferred_bytes
    }

    /// Moves the dispositions whose tickets are committed to the output.
    pub fn release_dispositions(
        &mut self,
        commits: &Commits,
        waker: &Waker,
        out: &mut OrderedOutput,
    ) -> Result<(), StorageError> {
        while let Some(frames) = self.deferred.pop_committed(commits, waker)? {
            out.bytes().extend_from_slice(&frames);
            self.deferred_bytes -= frames.len();
        }
        Ok(())
    }

    /// Prepares for a `detach`, `end` or `close`, which tells the client that all is done. That frame
    /// will follow every deferred disposition, and wait until `acknowledged` is committed.
    pub fn flush_dispositions(&mut self, acknowledged: Ticket, out: &mut OrderedOutput) {
        for (ticket, frames) in self.deferred.drain() {
            out.wait_for(ticket);
            out.bytes().extend(frames);
        }
        self.deferred_bytes = 0;
        out.wait_for(acknowledged);
    }
}
