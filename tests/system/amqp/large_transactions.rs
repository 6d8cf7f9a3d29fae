//! One transaction moves a whole queue, while the router or its leader is killed.
//!
//! `TRANSACTION_MESSAGES` and `TRANSACTION_BODY_BYTES` set the size. With `--nocapture` the tests
//! print how long each stage took, the longest wait of another client, and the peak memory.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use martlet::protocol::amqp::codec::{AMQP_HEADER, Value, Writer, code, frame, write_frame};

use super::raw::{Got, Raw};
use crate::harness::*;
use crate::replicated::Group;

const COORDINATOR: u32 = 0;
const SENDER: u32 = 1;
const RECEIVER: u32 = 2;
const WINDOW: u32 = 1 << 30;
/// How many messages the client asks for at a time.
const PREFETCH: u32 = 1000;
/// The default memory budget, and all that `docs/architecture.md` lists beside it.
const MAX_MEMORY_MIB: u64 = 640;

fn size(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn messages() -> u32 {
    size("TRANSACTION_MESSAGES", 24_000)
}

fn encoded(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut Writer::new(&mut bytes));
    bytes
}

/// A persistent message whose body starts with its number. The rest does not compress.
fn message(number: u32, body_bytes: usize) -> Vec<u8> {
    let noise = (1..).scan(u64::from(number) << 20 | 1, |state, _: u32| {
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        Some((*state ^ *state >> 29).to_le_bytes())
    });
    let body =
        Vec::from_iter(number.to_be_bytes().into_iter().chain(noise.flatten()).take(body_bytes));
    encoded(|writer| {
        writer.list(code::HEADER, |header| _ = header.bool(true));
        writer.descriptor(code::DATA).binary(&body);
    })
}

fn number_of(mut sections: &[u8]) -> u32 {
    loop {
        if let (code::DATA, Value::Binary(body)) = Value::read_described(&mut sections).unwrap() {
            return u32::from_be_bytes(*body.first_chunk().unwrap());
        }
    }
}

/// A client that streams, and settles as Qpid JMS does. It has one transaction.
struct Streamer {
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    transaction: [u8; 8],
    sent: u32,
    /// The messages on the sending link, and how many the router has given credit for.
    posted: (u32, u32),
    received: u32,
    /// The delivery ids and the contents of the messages that have come and wait their turn.
    inbox: std::collections::VecDeque<(u32, Vec<u8>)>,
}

impl Streamer {
    fn declare(node: &Node, from: &str, to: &str) -> Self {
        let mut raw = Raw::dial(node);
        raw.0.write_all(&AMQP_HEADER).unwrap();
        let container = format!("streamer-{}", rand::random::<u32>());
        raw.send(code::OPEN, |open| _ = open.text(&container), &[]);
        raw.send(code::BEGIN, |begin| _ = begin.null().uint(0).uint(WINDOW).uint(WINDOW), &[]);
        raw.0.read_exact(&mut [0; 8]).unwrap();
        let coordinator = |attach: &mut Writer<'_>| {
            attach.text("c").uint(COORDINATOR).bool(false).null().null().null();
            attach.list(code::COORDINATOR, |_| {}).null().null().uint(0);
        };
        raw.send(code::ATTACH, coordinator, &[]);
        raw.expect(code::FLOW);
        let declare =
            encoded(|body| _ = body.descriptor(code::AMQP_VALUE).list(code::DECLARE, |_| {}));
        raw.transfer(COORDINATOR, 0, false, &declare);
        raw.expect(code::DISPOSITION);
        raw.attach("r", RECEIVER, true, Some(from));
        raw.attach("s", SENDER, false, Some(to));
        raw.0.set_nodelay(true).unwrap();
        // Nothing comes during a commit, which takes longer the larger it is.
        raw.0.set_read_timeout(Some(PATIENCE * (1 + messages() / 200_000))).unwrap();
        Self {
            input: BufReader::new(raw.0.try_clone().unwrap()),
            output: BufWriter::with_capacity(64 << 10, raw.0),
            transaction: 1u64.to_be_bytes(),
            sent: 1,
            posted: (0, 0),
            received: 0,
            inbox: Default::default(),
        }
    }

    fn write(&mut self, code: u64, fields: impl FnOnce(&mut Writer<'_>), payload: &[u8]) {
        let mut bytes = Vec::new();
        write_frame(&mut bytes, 0, code, fields, &[payload]);
        self.output.write_all(&bytes).unwrap();
    }

    /// Reads one frame, and takes note of credit and of messages.
    fn read(&mut self) -> Got {
        if self.input.buffer().is_empty() {
            self.output.flush().unwrap();
        }
        let mut bytes = vec![0; 4];
        self.input.read_exact(&mut bytes).unwrap();
        bytes.resize(u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize, 0);
        self.input.read_exact(&mut bytes[4..]).unwrap();
        let whole = frame(&bytes, usize::MAX).unwrap().unwrap();
        let number = |value: Value<'_>| value.required::<u32>().unwrap();
        match whole.performative.map(|(code, fields)| (code, fields.fields::<7>().unwrap())) {
            Some((code::FLOW, [.., handle, count, credit]))
                if handle.optional().unwrap() == Some(SENDER) =>
            {
                self.posted.1 = number(count) + number(credit)
            }
            Some((code::TRANSFER, [_, id, ..])) => {
                self.inbox.push_back((number(id), whole.payload.into()))
            }
            Some((code::DETACH | code::CLOSE, _)) => panic!("{}", String::from_utf8_lossy(&bytes)),
            _ => {}
        }
        Got(bytes)
    }

    fn post(&mut self, message: &[u8]) {
        while self.posted.0 == self.posted.1 {
            self.read();
        }
        let (id, transaction) = (self.sent, self.transaction);
        (self.sent, self.posted.0) = (id + 1, self.posted.0 + 1);
        let fields = |transfer: &mut Writer<'_>| {
            transfer.uint(SENDER).uint(id).binary(&id.to_be_bytes()).uint(0).bool(true).bool(false);
            transfer.null().list(code::TRANSACTIONAL_STATE, |state| _ = state.binary(&transaction));
        };
        self.write(code::TRANSFER, fields, message);
    }

    /// Receives the next message, and acknowledges it in the transaction.
    fn receive(&mut self) -> Vec<u8> {
        let (received, sent, transaction) = (self.received, self.sent, self.transaction);
        if received % PREFETCH == 0 {
            let flow = |flow: &mut Writer<'_>| {
                flow.uint(received).uint(WINDOW).uint(sent).uint(WINDOW);
                flow.uint(RECEIVER).uint(received).uint(PREFETCH);
            };
            self.write(code::FLOW, flow, &[]);
        }
        while self.inbox.is_empty() {
            self.read();
        }
        let (id, message) = self.inbox.pop_front().unwrap();
        self.received += 1;
        let fields = |disposition: &mut Writer<'_>| {
            disposition.bool(true).uint(id).null().bool(true).list(
                code::TRANSACTIONAL_STATE,
                |state| {
                    state.binary(&transaction).list(code::ACCEPTED, |_| {});
                },
            );
        };
        self.write(code::DISPOSITION, fields, &[]);
        message
    }

    fn ask_to_commit(&mut self) {
        let (id, transaction) = (self.sent, self.transaction);
        let discharge = encoded(|body| {
            body.descriptor(code::AMQP_VALUE)
                .list(code::DISCHARGE, |list| _ = list.binary(&transaction));
        });
        let fields =
            |transfer: &mut Writer<'_>| _ = transfer.uint(COORDINATOR).uint(id).binary(&[1]);
        self.write(code::TRANSFER, fields, &discharge);
        self.output.flush().unwrap();
    }

    fn commit(mut self) {
        self.ask_to_commit();
        let mut frames = std::iter::repeat_with(|| self.read());
        let answer = frames.find(|got| got.code() == code::DISPOSITION).unwrap();
        assert!(!answer.says("rollback"), "{}", String::from_utf8_lossy(&answer.0));
    }
}

fn node() -> Node {
    Node::new("r").with_amqp("").with_queues(&["in", "out", "other"])
}

fn report_memory(node: &Node) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.process().id())).unwrap();
    let peak = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    let peak_mib = peak.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10;
    println!("peak memory: {peak_mib} MiB");
    assert!(peak_mib < MAX_MEMORY_MIB);
}

/// Does `work` while another client sends one message at a time, each of which must be accepted.
fn beside_another_client<T: Send>(node: &Node, what: &str, work: impl FnOnce() -> T + Send) -> T {
    let (mut other, is_over) = (Raw::open(node, 0, 100), AtomicBool::new(false));
    other.attach("s", SENDER, false, Some("other"));
    let (start, mut longest) = (Instant::now(), Duration::ZERO);
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            is_over.store(true, Ordering::Relaxed);
            outcome
        });
        for id in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let sent = Instant::now();
            other.transfer(SENDER, id, false, &message(id, 8));
            let answer = other.expect(code::DISPOSITION);
            assert_eq!(answer.field(4).described().unwrap().unwrap().0, code::ACCEPTED);
            longest = longest.max(sent.elapsed());
        }
        println!("{what}: {:.1?}; another client waited at most {longest:.1?}", start.elapsed());
        other.send(code::CLOSE, |_| {}, &[]);
        other.expect(code::CLOSE);
        worker.join().unwrap().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn fill(node: &Node) {
    let body_bytes = size("TRANSACTION_BODY_BYTES", 40) as usize;
    let mut client = Streamer::declare(node, "out", "in");
    beside_another_client(node, "sending", || {
        (0..messages()).for_each(|number| client.post(&message(number, body_bytes)))
    });
    assert_eq!(node.depth("in"), 0);
    beside_another_client(node, "committing the sends", || client.commit());
    assert_eq!(node.depth("in"), u64::from(messages()));
}

/// Moves all of `in` to `out`, and does not commit.
fn start_moving(node: &Node) -> Streamer {
    let mut client = Streamer::declare(node, "in", "out");
    for _ in 0..messages() {
        let message = client.receive();
        client.post(&message);
    }
    client
}

/// Asks for the commit, and returns as soon as some of it has taken effect.
fn commit_in_part(node: &Node, mut client: Streamer) -> Streamer {
    client.ask_to_commit();
    eventually("the commit began to show", || node.depth("in") < messages().into());
    client
}

fn assert_moved_once_and_in_order(node: &Node) {
    eventually("the move was over", || {
        (node.depth("in"), node.depth("out")) == (0, messages().into())
    });
    let mut client = Streamer::declare(node, "out", "in");
    (0..messages()).for_each(|number| assert_eq!(number_of(&client.receive()), number));
    beside_another_client(node, "committing the acknowledgements", || client.commit());
    assert_eq!(["in", "out", "routerdlq"].map(|queue| node.depth(queue)), [0; 3]);
    report_memory(node);
}

#[test]
fn sigkill_undoes_a_large_transaction_before_its_commit_and_not_after() {
    let mut node = node().started();
    fill(&node);
    let open = start_moving(&node);
    report_memory(&node);
    node.kill();
    drop(open);
    node.start();
    assert_eq!((node.depth("in"), node.depth("out")), (messages().into(), 0));

    let _committing = commit_in_part(&node, start_moving(&node));
    report_memory(&node);
    node.kill();
    node.start();
    assert_moved_once_and_in_order(&node);
}

#[test]
fn a_new_leader_finishes_a_large_transaction() {
    let mut group = Group::three(node);
    let first = group.leader();
    fill(&group.nodes[first]);
    let _committing = commit_in_part(&group.nodes[first], start_moving(&group.nodes[first]));
    report_memory(&group.nodes[first]);
    group.nodes[first].kill();
    let mut second = first;
    eventually("another instance led", || {
        second = group.settle((first + 1) % 3, 2);
        second != first
    });
    assert_moved_once_and_in_order(&group.nodes[second]);
}
