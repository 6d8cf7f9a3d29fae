//! The queue of messages for one peer, and the way that they are packed into envelopes.
//!
//! An append is sent in parts, and heartbeats and votes can pass between those. A message that
//! cannot be queued is dropped, since Raft sends it again.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::Notify;
use tonic::Status;

use super::codec::decode_raft;
use super::node::{Payload, PeerMessage};
use crate::config::MAX_INSTANCES;
use crate::proto::replica::envelope::Kind;
use crate::proto::replica::{Empty, Envelope, PeerHeader};

const PART_BYTES: usize = 256 << 10;
/// The length of each of an outbox's two queues.
const MAX_QUEUED: usize = 256;
/// The limit for the entries of the queued appends.
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// Why a message was not queued.
#[derive(Debug, PartialEq, Eq)]
pub enum SendError {
    NoConnection,
    /// The outbox is too full for the append to the member `to` of the entries after `index`.
    NoRoom {
        to: u64,
        index: u64,
    },
}

/// The kinds of message of which only the newest is worth sending.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Periodic {
    Presence,
    /// A heartbeat for the member with this id.
    Heartbeat(u64),
    HeartbeatResponse,
}

#[derive(Default)]
struct Queues {
    is_connected: bool,
    /// Everything but appends. These are sent first.
    urgent: VecDeque<(Option<Periodic>, Envelope)>,
    /// These are not encoded yet, so their entries share memory with the log.
    appends: VecDeque<(PeerHeader, Box<Message>)>,
    append_bytes: usize,
}

/// The messages that wait for one connection to a peer.
#[derive(Default)]
pub struct Outbox {
    queues: Mutex<Queues>,
    changed: Notify,
}

fn entry_bytes(message: &Message) -> usize {
    message.entries.iter().map(|entry| entry.data.len()).sum()
}

fn encode(message: &Message) -> Bytes {
    message.write_to_bytes().unwrap_or_default().into()
}

impl Outbox {
    /// An outbox for a new connection. The default one has no connection, and refuses everything.
    pub fn connected() -> Self {
        let queues = Queues { is_connected: true, ..Queues::default() };
        Self { queues: queues.into(), ..Self::default() }
    }

    /// Drops all that is queued, and refuses any more.
    pub fn disconnect(&self) {
        *self.queues.lock() = Queues::default();
    }

    /// Asks the peer to read its configuration file again.
    pub fn push_reload(&self) -> Result<(), SendError> {
        self.push_urgent(None, Envelope { postmark: None, kind: Some(Kind::Reload(Empty {})) })
    }

    /// Replaces any older message of the same periodic kind. A full queue drops the new one
    /// silently.
    fn push_urgent(&self, periodic: Option<Periodic>, envelope: Envelope) -> Result<(), SendError> {
        let mut queues = self.queues.lock();
        if !queues.is_connected {
            return Err(SendError::NoConnection);
        }
        queues.urgent.retain(|(older, _)| periodic.is_none() || *older != periodic);
        if queues.urgent.len() < MAX_QUEUED {
            queues.urgent.push_back((periodic, envelope));
        }
        self.changed.notify_one();
        Ok(())
    }

    fn push_append(&self, header: PeerHeader, message: Box<Message>) -> Result<(), SendError> {
        let queues = &mut *self.queues.lock();
        // A queued append without entries, or of an earlier term, adds nothing to the new one.
        let is_outdated = |(_, last): &mut (PeerHeader, Box<Message>)| {
            last.entries.is_empty() || last.term < message.term
        };
        while let Some((_, outdated)) = queues.appends.pop_back_if(is_outdated) {
            queues.append_bytes -= entry_bytes(&outdated);
        }
        if !queues.is_connected {
            return Err(SendError::NoConnection);
        } else if queues.appends.len() >= MAX_QUEUED || queues.append_bytes >= MAX_QUEUED_BYTES {
            return Err(SendError::NoRoom { to: message.to, index: message.index });
        }
        queues.append_bytes += entry_bytes(&message);
        queues.appends.push_back((header, message));
        self.changed.notify_one();
        Ok(())
    }

    pub fn push(&self, PeerMessage { header, payload }: PeerMessage) -> Result<(), SendError> {
        let (periodic, kind) = match payload {
            Payload::Presence(presence) => (Some(Periodic::Presence), Kind::Presence(presence)),
            Payload::Raft(message) => {
                let periodic = match message.get_msg_type() {
                    MessageType::MsgAppend => return self.push_append(header, message),
                    MessageType::MsgHeartbeat => Some(Periodic::Heartbeat(message.to)),
                    MessageType::MsgHeartbeatResponse => Some(Periodic::HeartbeatResponse),
                    _ => None,
                };
                (periodic, Kind::Raft(encode(&message)))
            }
        };
        self.push_urgent(periodic, Envelope { postmark: Some(header), kind: Some(kind) })
    }

    /// Waits for the next envelope to send. `partial` holds the rest of the append that is being
    /// sent.
    pub async fn next(&self, partial: &mut Option<(PeerHeader, Bytes)>) -> Envelope {
        loop {
            if let Some((_, envelope)) = self.queues.lock().urgent.pop_front() {
                return envelope;
            }
            if let Some((header, mut rest)) = partial.take().or_else(|| self.next_append()) {
                let part = rest.split_to(rest.len().min(PART_BYTES));
                let kind = if rest.is_empty() { Kind::LastPart(part) } else { Kind::Part(part) };
                *partial = (!rest.is_empty()).then_some((header, rest));
                return Envelope { postmark: Some(header), kind: Some(kind) };
            }
            self.changed.notified().await;
        }
    }

    fn next_append(&self) -> Option<(PeerHeader, Bytes)> {
        let mut queues = self.queues.lock();
        let (header, message) = queues.appends.pop_front()?;
        queues.append_bytes -= entry_bytes(&message);
        drop(queues);
        Some((header, encode(&message)))
    }
}

/// The receiving end of an [`Outbox`]: it puts the parts of an append together.
pub struct Reassembly {
    partial: BytesMut,
    max_bytes: usize,
}

impl Reassembly {
    pub fn new(max_bytes: usize) -> Self {
        Self { partial: BytesMut::new(), max_bytes }
    }

    fn extend(&mut self, part: &[u8]) -> Result<(), Status> {
        if self.partial.len() + part.len() > self.max_bytes {
            let max_bytes = self.max_bytes;
            return Err(Status::out_of_range(format!("an append has more than {max_bytes} bytes")));
        }
        self.partial.extend_from_slice(part);
        Ok(())
    }

    /// Returns the payload that an envelope's content completes, if any.
    pub fn read(&mut self, kind: Kind) -> Result<Option<Payload>, Status> {
        let whole = match kind {
            Kind::Presence(presence) => {
                if presence
                    .roster
                    .as_ref()
                    .is_some_and(|membership| membership.seats.len() > MAX_INSTANCES)
                {
                    return Err(Status::invalid_argument("a roster has too many instances"));
                }
                return Ok(Some(Payload::Presence(presence)));
            }
            Kind::Reload(_) => return Ok(None),
            Kind::Part(part) => return self.extend(&part).map(|()| None),
            Kind::Raft(whole) => whole,
            Kind::LastPart(whole) if self.partial.is_empty() => whole,
            Kind::LastPart(part) => {
                self.extend(&part)?;
                std::mem::take(&mut self.partial).freeze()
            }
        };
        let message = decode_raft(&whole)
            .ok_or_else(|| Status::invalid_argument("a message of Raft's is malformed"))?;
        Ok(Some(Payload::Raft(Box::new(message))))
    }
}

#[cfg(test)]
mod tests {
    use raft::eraftpb::Entry;

    use super::*;

    fn peer_message(msg_type: MessageType, index: u64, bytes: usize) -> PeerMessage {
        let entry = Entry { index: index + 1, data: vec![0; bytes].into(), ..Entry::default() };
        let entries = (bytes > 0).then_some(entry).into_iter().collect();
        let message = Message { msg_type, to: 2, index, entries, ..Message::default() };
        PeerMessage { header: PeerHeader::default(), payload: Payload::Raft(Box::new(message)) }
    }

    #[test]
    fn repeated_messages_do_not_fill_an_outbox_that_waits_for_a_slow_line() {
        let outbox = Outbox::connected();
        outbox.push(peer_message(MessageType::MsgAppend, 1, 1 << 20)).unwrap();
        for kind in [MessageType::MsgHeartbeat, MessageType::MsgAppend].repeat(2 * MAX_QUEUED) {
            outbox.push(peer_message(kind, 2, 0)).unwrap();
        }
        outbox.push(peer_message(MessageType::MsgAppend, 2, MAX_QUEUED_BYTES)).unwrap();
        let refused = outbox.push(peer_message(MessageType::MsgAppend, 3, 1));
        assert_eq!(refused, Err(SendError::NoRoom { to: 2, index: 3 }));
        let queues = outbox.queues.lock();
        assert_eq!((queues.urgent.len(), queues.appends.len()), (1, 2));
    }

    #[tokio::test]
    async fn an_append_is_put_together_up_to_the_limit_and_refused_beyond_it() {
        for (max_bytes, fits) in [(4 * PART_BYTES, true), (3 * PART_BYTES, false)] {
            let (outbox, mut partial, mut reassembly) =
                (Outbox::connected(), None, Reassembly::new(max_bytes));
            outbox.push(peer_message(MessageType::MsgAppend, 1, 3 * PART_BYTES)).unwrap();
            let mut read = Ok(None);
            while let Ok(None) = read {
                read = reassembly.read(outbox.next(&mut partial).await.kind.unwrap());
            }
            assert_eq!(read.is_ok(), fits);
        }
    }
}
