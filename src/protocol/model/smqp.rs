//! The model's SMQP client. It works as an application server does: a connection consumer prefetches,
//! and hands each message to another session. Its transactions are XA branches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use bytes::BufMut;

use super::client::*;
use crate::broker::Broker;
use crate::config::JmsOptions;
use crate::message::{GROUP_PROPERTY, Now};
use crate::protocol::StateMachine;
use crate::protocol::jms::{JavaText, JmsValue, PairsWriter, Reader};
use crate::protocol::smqp::codec::{
    self, Body, Destination, DestinationKind, Head, Index, Put, message_type,
};
use crate::protocol::smqp::{Connection, ConnectionSettings, DELAY_PROPERTY};

/// The sessions: one sends and prefetches, one has local transactions, and one works in branches.
const MAIN: i32 = 1;
const LOCAL: i32 = 2;
const XA: i32 = 3;

const ASSOCIATE: i32 = 103;
const DELIVER: i32 = 105;
const AUTH_RESPONSE: i32 = 107;
const CLOSE_CONSUMER: i32 = 111;
const COMMIT: i32 = 117;
const CREATE_CONSUMER: i32 = 121;
const CREATE_SESSION: i32 = 129;
const DISCONNECT: i32 = 142;
const GET_AUTH_CHALLENGE: i32 = 146;
const PRODUCE: i32 = 154;
const ROLLBACK: i32 = 158;
const START_CONSUMER: i32 = 164;
const XA_COMMIT: i32 = 165;
const XA_END: i32 = 167;
const XA_GET_TIMEOUT: i32 = 171;
const XA_PREPARE: i32 = 173;
const XA_ROLLBACK: i32 = 177;
const XA_START: i32 = 181;

const TMSUSPEND: i32 = 0x0200_0000;
const TMSUCCESS: i32 = 0x0400_0000;
const TMRESUME: i32 = 0x0800_0000;

/// What a reply means.
#[derive(Clone, Copy, Debug)]
enum Awaited {
    Success,
    /// The step fails if its branch or its message has timed out, and a later reply tells.
    Nothing,
    Send(u32),
    Prepare,
    Commit,
}

/// The client's side of the consumer's window.
#[derive(Default)]
struct Cache {
    credit: u32,
    /// The deliveries that the router will still count after the next start.
    counted: u32,
}

pub struct Smqp {
    loopback: Loopback<Connection>,
    /// By request number.
    awaited: BTreeMap<i32, Awaited>,
    last_request: i32,
    consumers: i32,
    cache: Cache,
    /// By handle.
    indexes: Vec<Index>,
    /// Numbers the branches of a run.
    branch: u64,
    is_in_branch: bool,
}

impl Smqp {
    /// Its branches are numbered from `first_branch` on.
    pub fn connect(broker: &Arc<Broker>, first_branch: u64, now: Now) -> Self {
        let settings = ConnectionSettings {
            caller: Default::default(),
            options: JmsOptions { keep_alive: None, ..Default::default() },
            listener_is_full: false,
        };
        let mut client = Self {
            loopback: Loopback::new(Connection::new(broker.clients.clone(), settings, now.uptime)),
            awaited: BTreeMap::new(),
            last_request: -1,
            consumers: 0,
            cache: Cache::default(),
            indexes: Vec::new(),
            branch: first_branch,
            is_in_branch: false,
        };
        client.request(0, 0, &750i32.to_be_bytes(), Awaited::Success);
        client.request(0, GET_AUTH_CHALLENGE, &[0; 2], Awaited::Success);
        client.request(0, AUTH_RESPONSE, &[0; 4], Awaited::Success);
        for session in [MAIN, LOCAL, XA] {
            let fields = [[u8::from(session != MAIN)].as_slice(), &[0; 12]].concat();
            client.request(0, CREATE_SESSION, &fields, Awaited::Success);
        }
        client
    }

    fn request(&mut self, session: i32, class: i32, fields: &[u8], awaited: Awaited) {
        self.last_request += 1;
        self.awaited.insert(self.last_request, awaited);
        self.loopback.output.put_sized(|out| {
            [class, session, self.last_request, 0, -1, -1].into_iter().for_each(|n| out.put_i32(n));
            out.put_bool(true);
            out.extend_from_slice(fields);
        });
    }

    fn xa(&mut self, class: i32, fields: &[&[u8]], awaited: Awaited) {
        let mut xid = vec![0; 6];
        xid.put_optional(Some(self.branch.to_be_bytes()), |global, out| out.put_counted(&global));
        self.request(XA, class, &[xid, fields.concat()].concat(), awaited);
    }

    fn start_work(&mut self, flags: i32) {
        self.xa(XA_START, &[&flags.to_be_bytes(), &[0; 2]], Awaited::Nothing);
    }

    /// A client hands a branch's sends over when it ends or suspends its work.
    fn end_work(&mut self, flags: i32, messages: &[Message]) {
        let mut sends = vec![1];
        sends.put_u32(messages.len() as u32);
        for message in messages {
            sends.put_counted(&[vec![0; 4], encode(message)].concat());
        }
        self.xa(XA_END, &[&flags.to_be_bytes(), &[0], &sends, &[0]], Awaited::Nothing);
    }

    fn roll_back(&mut self) {
        self.xa(XA_ROLLBACK, &[&[0; 6]], Awaited::Nothing);
    }

    fn read_delivery(&mut self, frame: &mut Reader<'_>) -> Delivery {
        frame.take(26).unwrap();
        let (index, message) = (Index::read(frame).unwrap(), codec::Message::read(frame).unwrap());
        let Body::Bytes(body) = message.body else { panic!("{message:?}") };
        let is_marked = frame.take(6).unwrap()[5] == 1;
        self.cache.credit -= 1;
        self.cache.counted = if is_marked { 0 } else { self.cache.counted + 1 };
        self.indexes.push(index);
        Delivery {
            handle: self.indexes.len() as Handle - 1,
            copy: CopyId::of_body(body),
            is_redelivery: index.delivery_count > 1,
            qos: 1,
        }
    }

    fn read_reply(&mut self, frame: &mut Reader<'_>) -> Option<Event> {
        let is_ok = frame.bool().unwrap();
        let fault =
            frame.optional(|fault| Ok((JavaText::read(fault)?, fault.optional(JavaText::read)?)));
        let (_, number) = (frame.bool().unwrap(), frame.i32().unwrap());
        match (self.awaited.remove(&number).unwrap(), is_ok) {
            (Awaited::Success, false) => panic!("request {number} has failed: {fault:?}"),
            (Awaited::Success | Awaited::Nothing, _) => None,
            (Awaited::Send(number), true) => Some(Event::Accepted(number)),
            (Awaited::Send(number), false) => Some(Event::Refused(number)),
            (Awaited::Prepare, true) => {
                self.xa(XA_COMMIT, &[&[0; 3]], Awaited::Commit);
                None
            }
            (Awaited::Commit, true) => Some(Event::Discharged(true)),
            (Awaited::Prepare | Awaited::Commit, false) => {
                self.roll_back();
                Some(Event::Discharged(false))
            }
        }
    }
}

fn destination(target: Target) -> Destination<'static> {
    match target {
        Target::Queue(name) => {
            Destination { kind: DestinationKind::Queue, name: JavaText::new(name) }
        }
        Target::Topic => Destination { kind: DestinationKind::Topic, name: JavaText::new(TOPIC) },
    }
}

fn encode(message: &Message) -> Vec<u8> {
    let (mut properties, mut out) = (PairsWriter::default(), Vec::new());
    let text = |text: String| JmsValue::Text(JavaText::of(text.into()));
    let named = [
        (KEY, Some(text(message.key.into()))),
        (GROUP_PROPERTY, message.group().map(text)),
        (DELAY_PROPERTY, message.delay_ms().map(|delay| JmsValue::Long(delay.into()))),
    ];
    for (name, value) in named {
        value.inspect(|value| properties.push(&JavaText::new(name), value));
    }
    let head = Head {
        expiration_ms: message.ttl_seconds.map_or(0, |seconds| i64::from(seconds) * 1000),
        priority: message.priority.into(),
        is_persistent: message.persistent,
        id: message.id().map(|id| JavaText::of(id.into())),
        destination: Some(destination(message.target)),
        properties: properties.pairs(),
        ..Head::EMPTY
    };
    head.write(message_type::BYTES, &mut out);
    out.put_counted(&message.body());
    out
}

impl Client for Smqp {
    fn send(&mut self, messages: &[Message]) {
        if self.is_in_branch {
            self.end_work(TMSUSPEND, messages);
            return self.start_work(TMRESUME);
        }
        for message in messages {
            let fields = [&[0, 0, 0, 0, 1], &encode(message)[..], &[0]].concat();
            self.request(MAIN, PRODUCE, &fields, Awaited::Send(message.number));
        }
    }

    fn consume(&mut self, source: Source) {
        let Source::Queue(name, key) = source else { panic!("{source:?}") };
        let mut fields = Vec::new();
        destination(Target::Queue(name)).write(&mut fields);
        fields.put_optional_text(Some(&selector(key)));
        self.request(MAIN, CREATE_CONSUMER, &fields, Awaited::Success);
        (self.consumers, self.cache) = (self.consumers + 1, Cache::default());
    }

    /// SMQP has no credit, so this states a cache of just the size that leaves so much room.
    fn grant(&mut self, credit: u32) {
        if credit > 0 {
            self.cache.credit += credit;
            let size = (self.cache.counted + self.cache.credit).cast_signed();
            let fields = [self.consumers - 1, 0, 0, size, -1].map(i32::to_be_bytes).concat();
            self.request(MAIN, START_CONSUMER, &fields, Awaited::Success);
        }
    }

    fn settle(&mut self, handle: Handle, outcome: Outcome) {
        let mut fields = Vec::new();
        self.indexes[handle as usize].write(&mut fields);
        fields.put_bool(false);
        self.request(
            if self.is_in_branch { XA } else { LOCAL },
            ASSOCIATE,
            &fields,
            Awaited::Nothing,
        );
        match (outcome, self.is_in_branch) {
            // The message joins the branch with the session's next request, or a tick after its
            // time-out. No time passes within a step of the model, so a request is sent.
            (Outcome::Accept, true) => self.request(XA, XA_GET_TIMEOUT, &[], Awaited::Success),
            (Outcome::Accept, false) => self.request(LOCAL, COMMIT, &[0], Awaited::Success),
            (Outcome::Fail, false) => self.request(LOCAL, ROLLBACK, &[0; 4], Awaited::Success),
            other => panic!("{other:?}"),
        }
    }

    fn stop_consuming(&mut self) {
        let fields = [&[0; 4][..], &(self.consumers - 1).to_be_bytes(), &[0]].concat();
        self.request(MAIN, CLOSE_CONSUMER, &fields, Awaited::Success);
    }

    fn close(&mut self) {
        self.request(0, DISCONNECT, &[], Awaited::Success);
    }

    fn drop_connection(&mut self) {
        self.loopback.router.hang_up();
    }

    fn shut_down(&mut self, now: Now) {
        self.loopback.router.shut_down(now);
    }

    fn declare(&mut self) {
        (self.branch, self.is_in_branch) = (self.branch + 1, true);
        self.start_work(0);
    }

    /// Every other branch is committed in one phase.
    fn discharge(&mut self, commits: bool) {
        self.is_in_branch = false;
        self.end_work(TMSUCCESS, &[]);
        match (commits, self.branch.is_multiple_of(2)) {
            (true, true) => self.xa(XA_PREPARE, &[&[0; 2]], Awaited::Prepare),
            (true, false) => self.xa(XA_COMMIT, &[&[1, 0, 0]], Awaited::Commit),
            (false, _) => self.roll_back(),
        }
    }

    fn exchange(&mut self, now: Now, waker: &Waker, events: &mut Vec<Event>) -> bool {
        let is_busy = self.loopback.exchange(now, waker);
        let input = std::mem::take(&mut self.loopback.input);
        let mut unread = Reader(&input);
        let mut after = unread;
        while let Ok(frame) = after.bytes() {
            let frame = &mut Reader(frame);
            match frame.i32().unwrap() {
                DELIVER => events.push(Event::Delivered(self.read_delivery(frame))),
                _ => events.extend(self.read_reply(frame)),
            }
            unread = after;
        }
        self.loopback.input = unread.0.into();
        is_busy
    }
}
