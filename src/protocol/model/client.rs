//! What the model asks of a client, whatever protocol it speaks.

use std::task::Waker;

use crate::message::Now;
use crate::protocol::StateMachine;

pub const TOPIC: &str = "t";
/// The property that selectors look at.
pub const KEY: &str = "k";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Queue(&'static str),
    Topic,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub number: u32,
    pub target: Target,
    pub key: char,
    pub persistent: bool,
    pub priority: u8,
    pub ttl_seconds: Option<u32>,
    pub size: usize,
    /// The message belongs to the group that has the name of its key.
    pub is_grouped: bool,
    pub delay_seconds: Option<u32>,
    /// The message has its number as its id.
    pub has_id: bool,
    /// The same id has been accepted before.
    pub is_repeat: bool,
}

impl Message {
    pub fn group(&self) -> Option<String> {
        self.is_grouped.then(|| self.key.to_string())
    }

    pub fn id(&self) -> Option<String> {
        self.has_id.then(|| self.number.to_string())
    }

    pub fn delay_ms(&self) -> Option<u32> {
        self.delay_seconds.map(|seconds| seconds * 1000)
    }

    pub fn body(&self) -> Vec<u8> {
        [&self.number.to_be_bytes()[..], &vec![self.number as u8; self.size]].concat()
    }
}

/// Tells a copy from the others in its queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyId {
    pub number: u32,
    /// The queue that a dead letter has come from.
    pub dead_from: Option<String>,
}

impl CopyId {
    pub fn new(number: u32) -> Self {
        Self { number, dead_from: None }
    }

    pub fn of_body(body: &[u8]) -> Self {
        let (number, rest) = body.split_first_chunk().unwrap();
        assert!(rest == vec![number[3]; rest.len()], "a body has changed");
        Self::new(u32::from_be_bytes(*number))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// With the key that its selector wants.
    Queue(&'static str, Option<char>),
    Durable(&'static str),
    NonDurable,
    Session,
}

pub fn selector(key: Option<char>) -> String {
    key.map(|key| format!("{KEY} = '{key}'")).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accept,
    /// AMQP's `released`: the client has not processed the message.
    Release,
    Fail,
    Reject,
}

/// The id or the tag by which a protocol settles a delivery.
pub type Handle = u64;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub handle: Handle,
    pub copy: CopyId,
    /// The delivery is marked as a redelivery.
    pub is_redelivery: bool,
    /// The QoS in MQTT's terms: at 0 the delivery needs no acknowledgement, and at 2 it must come
    /// again through a crash.
    pub qos: u8,
}

/// Something that a client has seen. The numbers are those of messages.
#[derive(Clone, Debug)]
pub enum Event {
    Accepted(u32),
    Refused(u32),
    /// Whether the commit has succeeded.
    Discharged(bool),
    Delivered(Delivery),
}

/// One connection of any protocol, with both the client's and the router's end.
pub trait Client {
    fn send(&mut self, messages: &[Message]);
    fn consume(&mut self, source: Source);
    fn grant(&mut self, credit: u32);
    fn settle(&mut self, handle: Handle, outcome: Outcome);
    /// Ends the consumer in good order, without closing the connection.
    fn stop_consuming(&mut self);
    fn close(&mut self);
    fn drop_connection(&mut self);
    fn shut_down(&mut self, now: Now);
    /// Runs the router's side once, and returns whether it has done anything.
    fn exchange(&mut self, now: Now, waker: &Waker, events: &mut Vec<Event>) -> bool;

    /// Only AMQP and SMQP have transactions.
    fn declare(&mut self) {}
    fn discharge(&mut self, _commits: bool) {}
}

/// A router's connection, and the bytes on their way to and from it.
pub struct Loopback<M> {
    pub router: M,
    pub output: Vec<u8>,
    pub input: Vec<u8>,
}

impl<M: StateMachine> Loopback<M> {
    pub fn new(router: M) -> Self {
        Self { router, output: Vec::new(), input: Vec::new() }
    }

    /// Returns whether anything has moved.
    pub fn exchange(&mut self, now: Now, waker: &Waker) -> bool {
        let input = self.router.input().filter(|_| !self.output.is_empty());
        let has_written = input.map(|input| input.append(&mut self.output)).is_some();
        let is_busy = self.router.advance(now, waker);
        let sent = self.router.unsent().len();
        self.input.extend_from_slice(self.router.unsent());
        self.router.note_sent(sent, now.uptime);
        has_written || is_busy || sent > 0
    }
}
