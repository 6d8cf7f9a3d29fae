//! Whole connections into a broker, with a crash or a lost connection at each moment that matters.

use std::task::Waker;

use bytes::BufMut;

use super::codec::*;
use super::{Connection, ConnectionSettings};
use crate::broker::testing::*;
use crate::message::Now;
use crate::protocol::StateMachine;
use crate::protocol::jms::{JavaText, JmsValue, PairsWriter, Reader};
use crate::store::Space;

const SESSION: i32 = 1;
const PRODUCE: i32 = 154;
const COMMIT: i32 = 117;

/// A client with one session.
struct Peer {
    connection: Connection,
    input: Vec<u8>,
}

impl Peer {
    fn connect(bench: &TestBroker, is_transacted: bool) -> Self {
        let mut peer = Self::log_in(bench);
        peer.send(129, &[[u8::from(is_transacted)].as_slice(), &[0; 12]].concat());
        assert_eq!(peer.replies(bench), [true]);
        peer
    }

    /// Creates no session.
    fn log_in(bench: &TestBroker) -> Self {
        let settings = ConnectionSettings {
            caller: Default::default(),
            options: Default::default(),
            listener_is_full: false,
        };
        let connection =
            Connection::new(bench.broker.clients.clone(), settings, Now::at(bench.now).uptime);
        let mut peer = Self { connection, input: Vec::new() };
        peer.send(0, &750i32.to_be_bytes());
        peer.send(146, &[0; 2]);
        peer.send(107, &[0; 4]);
        assert_eq!(peer.replies(bench), [true; 3]);
        peer
    }

    fn set_client_id(&mut self, id: &str, bench: &TestBroker) {
        self.send(162, &[&(id.len() as u16).to_be_bytes(), id.as_bytes()].concat());
        assert_eq!(self.replies(bench), [true]);
    }

    fn send(&mut self, class: i32, fields: &[u8]) {
        self.connection.input().unwrap().put_sized(|out| {
            [class, SESSION, 0, 0, -1, -1].into_iter().for_each(|number| out.put_i32(number));
            out.put_bool(class != 164 && class != 153);
            out.extend_from_slice(fields);
        });
    }

    /// Runs the router's side once, and commits nothing.
    fn step(&mut self, bench: &TestBroker) {
        let now = Now::at(bench.now);
        self.connection.advance(now, Waker::noop());
        self.input.extend_from_slice(self.connection.unsent());
        self.connection.note_sent(self.connection.unsent().len(), now.uptime);
    }

    fn frames(&mut self, bench: &TestBroker) -> Vec<Vec<u8>> {
        for _ in 0..40 {
            self.step(bench);
            bench.commit();
        }
        let input = std::mem::take(&mut self.input);
        let mut reader = Reader(&input);
        std::iter::from_fn(|| reader.bytes().ok().map(<[u8]>::to_vec)).collect()
    }

    /// Whether each reply has succeeded.
    fn replies(&mut self, bench: &TestBroker) -> Vec<bool> {
        self.frames(bench).iter().map(|frame| frame[4] == 1).collect()
    }

    fn produce(&mut self, message: &[u8]) {
        self.send(PRODUCE, &[&[0, 0, 0, 0, 1], message, &[0]].concat());
    }

    fn commit(&mut self, numbers: std::ops::Range<u32>) {
        let mut fields = vec![1];
        fields.put_u32(numbers.len() as u32);
        numbers
            .for_each(|number| fields.put_counted(&[vec![0; 4], message(number, false)].concat()));
        self.send(COMMIT, &fields);
    }

    /// Opens a consumer of `q`, and returns each delivery's index and message.
    fn consume(&mut self, bench: &TestBroker) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.send(121, b"\0\0\x01q\0");
        self.send(164, &[[0; 15].as_slice(), &[99], &[0; 4]].concat());
        let deliveries = self.frames(bench).into_iter().filter(|frame| frame[3] == 105);
        deliveries
            .map(|frame| (frame[30..50].to_vec(), frame[50..frame.len() - 10].to_vec()))
            .collect()
    }
}

fn head_for_q(id: &str) -> Head<'_> {
    let destination = Some(Destination { kind: DestinationKind::Queue, name: JavaText::new("q") });
    Head {
        id: Some(JavaText::new(id)),
        is_persistent: true,
        delivery_count: 1,
        destination,
        ..Head::EMPTY
    }
}

fn message(number: u32, is_doubtful: bool) -> Vec<u8> {
    let (id, mut properties, mut out) =
        (format!("ID:{number}"), PairsWriter::default(), Vec::new());
    if is_doubtful {
        properties.push(&JavaText::new("JMS_SWIFTMQ_DOUBT_DUPLICATE"), &JmsValue::Bool(true));
    }
    Head { properties: properties.pairs(), ..head_for_q(&id) }.write(message_type::BYTES, &mut out);
    out.put_counted(&number.to_be_bytes());
    out
}

#[test]
fn a_send_or_a_commit_that_is_repeated_takes_effect_once_wherever_the_first_was_cut_off() {
    for (is_transacted, is_large) in [(false, false), (true, false), (true, true)] {
        for (steps, crashes) in (0..16).flat_map(|steps| [(steps, false), (steps, true)]) {
            let mut bench = TestBroker::with_queue("");
            is_large.then(|| bench.spill_transactions_beyond(1));
            let request = |peer: &mut Peer, is_repeat| match is_transacted {
                true => peer.commit(0..3),
                false => peer.produce(&message(0, is_repeat)),
            };
            let mut first = Peer::connect(&bench, is_transacted);
            request(&mut first, false);
            for _ in 0..steps {
                bench.commit();
                first.step(&bench);
            }
            drop(first);
            crashes.then(|| bench.crash());
            let mut second = Peer::connect(&bench, is_transacted);
            request(&mut second, true);
            assert_eq!(second.replies(&bench), [true]);
            bench.tidy_up();
            let expected = Vec::from_iter(0..if is_transacted { 3 } else { 1 });
            assert_eq!(bench.browse("q"), expected, "{is_transacted} {is_large} {steps} {crashes}");
        }
    }
}

#[test]
fn a_refused_send_is_judged_anew_when_it_comes_again() {
    let mut bench = TestBroker::with_queue("max-messages='1'");
    let mut first = Peer::connect(&bench, false);
    first.produce(&message(0, false));
    first.produce(&message(1, false));
    assert_eq!(first.replies(&bench), [true, false]);
    drop(first);
    bench.crash();
    let mut second = Peer::connect(&bench, false);
    second.produce(&message(1, true));
    assert_eq!(second.replies(&bench), [false]);
}

#[test]
fn only_the_last_send_is_remembered_and_none_after_a_disconnect() {
    let bench = TestBroker::with_queue("");
    let mut peer = Peer::connect(&bench, false);
    for number in 0..5 {
        peer.produce(&message(number, false));
        assert_eq!(peer.replies(&bench), [true]);
    }
    bench.tidy_up();
    assert_eq!(bench.disk.count(Space::Resend), 1);
    peer.send(142, &[]);
    assert_eq!(peer.replies(&bench), [true]);
    bench.tidy_up();
    assert_eq!(bench.disk.count(Space::Resend), 0);
}

#[test]
fn no_reply_comes_before_its_commit() {
    let bench = TestBroker::with_queue("");
    let mut peer = Peer::connect(&bench, false);
    peer.produce(&message(0, false));
    (0..3).for_each(|_| peer.step(&bench));
    assert!(peer.input.is_empty());
    assert_eq!(peer.replies(&bench), [true]);
}

#[test]
fn a_message_that_rust_cannot_represent_comes_back_byte_for_byte() {
    let (lone_surrogate, halves) = (b"\0\x03\xed\xa0\xbd", b"\0\x03\xed\xa0\xbd\0\x03\xed\xb8\x80");
    let bodies: [(i32, &[&[u8]]); 5] = [
        (message_type::TEXT, &[&[0]]),
        (message_type::TEXT, &[&[1, 0, 0, 0, 1], lone_surrogate]),
        (message_type::OBJECT, &[&[0]]),
        (message_type::STREAM, &[&[0, 0, 0, 1, 0, 0, 0, 9], lone_surrogate]),
        (message_type::NO_BODY, &[]),
    ];
    let encode = |(kind, body): (i32, &[&[u8]])| {
        let (mut out, jms_type) = (Vec::new(), JavaText::read(&mut Reader(lone_surrogate)).ok());
        Head { jms_type, ..head_for_q("ID:1") }.write(kind, &mut out);
        [out, body.concat()].concat()
    };
    let bench = TestBroker::with_queue("");
    let (mut peer, mut expected) = (Peer::connect(&bench, false), Vec::from(bodies.map(encode)));
    expected.iter().for_each(|message| peer.produce(message));
    // A pair that a cut has divided is joined.
    peer.produce(&encode((message_type::TEXT, &[&[1, 0, 0, 0, 2], halves])));
    expected
        .push(encode((message_type::TEXT, &[&[1, 0, 0, 0, 1], b"\0\x06\xed\xa0\xbd\xed\xb8\x80"])));
    assert_eq!(
        Vec::from_iter(peer.consume(&bench).into_iter().map(|(_, message)| message)),
        expected
    );
}

#[test]
fn messages_with_the_same_head_keep_their_own_bodies_and_are_each_checked() {
    let bench = TestBroker::with_queue("");
    let encode = |body: &[u8]| {
        let mut out = Vec::new();
        Head { id: None, ..head_for_q("") }.write(message_type::BYTES, &mut out);
        out.put_counted(body);
        out
    };
    let too_large = vec![0; bench.broker.config().topics.max_message_bytes];
    let mut messages = Vec::from([&b"a"[..], b"", b"ccc", &too_large, b"d"].map(encode));
    let mut peer = Peer::connect(&bench, false);
    messages.iter().for_each(|message| peer.produce(message));
    assert_eq!(peer.replies(&bench), [true, true, true, false, true]);
    messages.remove(3);
    assert!(peer.consume(&bench).into_iter().map(|(_, message)| message).eq(messages));
}

#[test]
fn an_index_from_an_earlier_connection_acknowledges_nothing() {
    let bench = TestBroker::with_queue("");
    bench.publish("$queue:q", PERSISTENT, 0..1);
    let (stale, _) = Peer::connect(&bench, true).consume(&bench).remove(0);
    let mut peer = Peer::connect(&bench, true);
    assert_eq!(peer.consume(&bench).len(), 1);
    peer.send(153, &[&[0; 4], &stale[..], &[0]].concat());
    peer.commit(0..0);
    assert_eq!(peer.replies(&bench), [true]);
    drop(peer);
    assert_eq!(bench.browse("q"), [0]);
}

#[test]
fn a_frame_from_another_protocol_or_a_request_before_the_login_closes_the_connection() {
    let bench = TestBroker::with_queue("");
    for bytes in [
        &b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..],
        &[[0, 0, 0, 25, 0, 0, 0, 135].as_slice(), &[0; 21]].concat(),
    ] {
        let settings = ConnectionSettings {
            caller: Default::default(),
            options: Default::default(),
            listener_is_full: false,
        };
        let now = Now::at(bench.now);
        let mut connection = Connection::new(bench.broker.clients.clone(), settings, now.uptime);
        connection.input().unwrap().extend(bytes);
        connection.advance(now, Waker::noop());
        assert!(connection.is_finished(now.uptime));
    }
}

/// The client's factory can be one that the file does not list, so it may hide duplicates all the same.
#[test]
fn a_session_must_roll_back_after_a_failed_commit_whatever_the_files_factories_say() {
    let bench = TestBroker::new(
        "<swiftlet name='sys$queuemanager'><queues><queue name='q' max-messages='2'/></queues></swiftlet>\
         <swiftlet name='sys$jms'><listeners><listener name='l' port='4001'><connection-factories>\
         <connection-factory name='F' duplicate-message-detection='false'/>\
         </connection-factories></listener></listeners></swiftlet>",
    );
    bench.publish("$queue:q", PERSISTENT, 0..1);
    let mut peer = Peer::connect(&bench, true);
    let receive_and_commit = |peer: &mut Peer, index: &[u8], sends| {
        peer.send(153, &[&[0; 4], index, &[0]].concat());
        peer.commit(sends);
        let (deliveries, replies): (Vec<_>, Vec<_>) =
            peer.frames(&bench).into_iter().partition(|frame| frame[3] == 105);
        (replies[0][4] == 1, deliveries.first().map(|frame| frame[30..50].to_vec()))
    };
    let (index, _) = peer.consume(&bench).remove(0);
    let (has_committed, again) = receive_and_commit(&mut peer, &index, 1..4);
    assert!(!has_committed, "the queue has no room for the sends");
    // The client hides the message, and reports it as received.
    let (has_committed, _) = receive_and_commit(&mut peer, &again.unwrap(), 0..0);
    assert!(!has_committed, "a hidden message is acknowledged");

    peer.send(158, &1i32.to_be_bytes());
    peer.commit(0..0);
    assert_eq!(peer.replies(&bench), [true, true]);
    assert_eq!(bench.browse("q"), [0]);
}

/// Subscribes to the events of connections. Each call of the result takes those that have come, as
/// their kind, the connection's number and its client id.
fn watch_events(bench: &TestBroker) -> impl Fn(&TestBroker) -> Vec<(String, u64, String)> + use<> {
    let subscriber = bench.subscribe("$SYS.broker.events", "");
    move |bench| {
        bench.tidy_up();
        let taken = bench.take(&subscriber, 100);
        let events = taken.iter().flat_map(|delivery| delivery.messages()).map(|message| {
            let body: serde_json::Value = serde_json::from_slice(message.body).unwrap();
            let kind = message.topic().to_string().rsplit(['.', '/']).next().unwrap().into();
            (kind, body["connection"].as_u64().unwrap(), body["client"].as_str().unwrap().into())
        });
        events.collect()
    }
}

#[test]
fn a_connection_that_sets_its_client_id_has_one_pair_of_events_with_that_id() {
    let bench = TestBroker::with_queue("");
    let (events, mut peer) = (watch_events(&bench), Peer::log_in(&bench));
    assert_eq!(events(&bench), []);
    peer.set_client_id("app", &bench);
    assert_eq!(events(&bench), [("connected".into(), 1, "app".into())]);
    drop(peer);
    assert_eq!(events(&bench), [("disconnected".into(), 1, "app".into())]);
}

#[test]
fn a_connection_with_no_client_id_is_announced_at_its_first_session_or_its_end_or_after_a_second() {
    let mut bench = TestBroker::with_queue("");
    let events = watch_events(&bench);
    let kinds = |bench: &TestBroker| {
        Vec::from_iter(
            events(bench).into_iter().map(|(kind, number, _)| format!("{kind} {number}")),
        )
    };
    let _with_session = Peer::connect(&bench, false);
    drop(Peer::log_in(&bench));
    let mut idle = Peer::log_in(&bench);
    assert_eq!(kinds(&bench), ["connected 1", "connected 2", "disconnected 2"]);
    let deadline = idle.connection.deadline(Now::at(bench.now).uptime);
    bench.wait(1000);
    assert!(deadline <= Now::at(bench.now).uptime);
    idle.step(&bench);
    assert_eq!(kinds(&bench), ["connected 3"]);

    idle.set_client_id("late", &bench);
    drop(idle);
    assert_eq!(events(&bench), [("disconnected".into(), 3, "late".into())]);
}
