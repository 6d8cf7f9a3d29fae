//! The model's AMQP client. It settles as Qpid JMS does, at once, also within a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::client::*;
use crate::broker::Broker;
use crate::config::AmqpTemplate;
use crate::message::Now;
use crate::protocol::StateMachine;
use crate::protocol::amqp::codec::{AMQP_HEADER, Value, Writer, code, frame, write_frame};
use crate::protocol::amqp::{Connection, ConnectionSettings};

const COORDINATOR: u32 = 0;
const RECEIVER: u32 = 1;
const SENDERS: [(u32, &str); 4] = [(2, "limited"), (3, "plain"), (4, TOPIC), (5, "fan")];
const WINDOW: u32 = 1 << 30;

pub struct Amqp {
    loopback: Loopback<Connection>,
    has_header: bool,
    next_id: u32,
    /// By delivery id: the number of a message, or `None` for a commit.
    awaited: BTreeMap<u32, Option<u32>>,
    transactions: u64,
    transaction: Option<[u8; 8]>,
    transfers_received: u32,
    /// The receiving link's delivery count and credit.
    link: (u32, u32),
    partial: Vec<u8>,
}

fn encoded(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut Writer::new(&mut bytes));
    bytes
}

impl Amqp {
    pub fn connect(broker: &Arc<Broker>, container: &str, now: Now) -> Self {
        let template = AmqpTemplate { idle_timeout_ms: 0, ..Default::default() };
        let settings = ConnectionSettings {
            caller: Default::default(),
            sasl: true,
            template,
            listener_is_full: false,
        };
        let mut loopback =
            Loopback::new(Connection::new(broker.clients.clone(), settings, now.uptime));
        loopback.output.extend(AMQP_HEADER);
        let mut client = Self {
            loopback,
            has_header: false,
            next_id: 0,
            awaited: BTreeMap::new(),
            transactions: 0,
            transaction: None,
            transfers_received: 0,
            link: (0, 0),
            partial: Vec::new(),
        };
        client.frame(code::OPEN, |open| _ = open.text(container).null().uint(4096));
        client.frame(code::BEGIN, |begin| _ = begin.null().uint(0).uint(WINDOW).uint(WINDOW));
        client.attach_sender(COORDINATOR, code::COORDINATOR, "");
        SENDERS.into_iter().for_each(|(handle, to)| client.attach_sender(handle, code::TARGET, to));
        client
    }

    fn frame(&mut self, code: u64, fields: impl FnOnce(&mut Writer<'_>)) {
        write_frame(&mut self.loopback.output, 0, code, fields, &[]);
    }

    fn attach_sender(&mut self, handle: u32, kind: u64, address: &str) {
        self.frame(code::ATTACH, |writer| {
            writer.text(&format!("s{handle}")).uint(handle).bool(false).null().null().null();
            writer.list(kind, |target| _ = (kind == code::TARGET).then(|| target.text(address)));
            writer.null().null().uint(0);
        });
    }

    /// Returns the delivery's id.
    fn transfer(&mut self, handle: u32, transaction: Option<[u8; 8]>, payload: &[u8]) -> u32 {
        let (id, mut parts) = (self.next_id, payload.chunks(16 << 10).peekable());
        self.next_id += 1;
        while let Some(part) = parts.next() {
            let fields = |writer: &mut Writer<'_>| {
                writer.uint(handle).uint(id).binary(&id.to_be_bytes()).uint(0).bool(false);
                writer.bool(parts.peek().is_some()).null();
                transaction.map(|id| {
                    writer.list(code::TRANSACTIONAL_STATE, |writer| _ = writer.binary(&id))
                });
            };
            write_frame(&mut self.loopback.output, 0, code::TRANSFER, fields, &[part]);
        }
        id
    }

    fn read_message(&mut self, id: u32) -> Delivery {
        let (bytes, mut is_redelivery) = (std::mem::take(&mut self.partial), false);
        let mut sections = &bytes[..];
        self.link = (self.link.0 + 1, self.link.1 - 1);
        loop {
            match Value::read_described(&mut sections).unwrap() {
                (code::HEADER, header) => {
                    is_redelivery =
                        header.fields::<5>().unwrap()[4].optional().unwrap() > Some(0u32)
                }
                (code::DATA, Value::Binary(body)) => {
                    return Delivery {
                        handle: id.into(),
                        copy: CopyId::of_body(body),
                        is_redelivery,
                        qos: 1,
                    };
                }
                _ => {}
            }
        }
    }
}

impl Client for Amqp {
    fn send(&mut self, messages: &[Message]) {
        for message in messages {
            let payload = encoded(|writer| {
                writer.list(code::HEADER, |header| {
                    header.bool(message.persistent).ubyte(message.priority);
                    header.option(message.ttl_seconds.map(|seconds| seconds * 1000), Writer::uint);
                });
                if let Some(delay) = message.delay_ms() {
                    let annotations = writer.descriptor(code::MESSAGE_ANNOTATIONS);
                    annotations.map(|map| _ = map.symbol("x-opt-delivery-delay").uint(delay));
                }
                if message.has_id || message.is_grouped {
                    writer.list(code::PROPERTIES, |properties| {
                        properties.option(message.id().as_deref(), Writer::text);
                        (1..10).for_each(|_| _ = properties.null());
                        properties.option(message.group().as_deref(), Writer::text);
                    });
                }
                writer
                    .descriptor(code::APPLICATION_PROPERTIES)
                    .map(|map| _ = map.text(KEY).text(&message.key.to_string()));
                writer.descriptor(code::DATA).binary(&message.body());
            });
            let address = if let Target::Queue(name) = message.target { name } else { TOPIC };
            let (handle, _) = SENDERS.into_iter().find(|(_, to)| *to == address).unwrap();
            let id = self.transfer(handle, self.transaction, &payload);
            if self.transaction.is_none() {
                self.awaited.insert(id, Some(message.number));
            }
        }
    }

    fn consume(&mut self, source: Source) {
        let (name, address, key, is_durable) = match source {
            Source::Queue(name, key) => ("r", name, key, false),
            Source::Durable(name) => (name, TOPIC, None, true),
            other => panic!("{other:?}"),
        };
        self.link = (0, 0);
        self.frame(code::ATTACH, |writer| {
            writer.text(name).uint(RECEIVER).bool(true).null().null().list(
                code::SOURCE,
                |source| {
                    source.text(address).uint(is_durable.into()).null().null().null().null().null();
                    source.map(|filters| {
                        key.map(|_| {
                            filters
                                .symbol("s")
                                .descriptor(code::SELECTOR_FILTER)
                                .text(&selector(key))
                        });
                    });
                    source.list(code::MODIFIED, |writer| _ = writer.bool(true));
                },
            );
        });
    }

    fn grant(&mut self, credit: u32) {
        self.link.1 += credit;
        let (received, sent, (count, credit)) = (self.transfers_received, self.next_id, self.link);
        self.frame(code::FLOW, |flow| {
            flow.uint(received).uint(WINDOW).uint(sent).uint(WINDOW);
            flow.uint(RECEIVER).uint(count).uint(credit);
        });
    }

    fn settle(&mut self, handle: Handle, outcome: Outcome) {
        let write = |writer: &mut Writer<'_>| {
            _ = match outcome {
                Outcome::Accept => writer.list(code::ACCEPTED, |_| {}),
                Outcome::Release => writer.list(code::RELEASED, |_| {}),
                Outcome::Fail => writer.list(code::MODIFIED, |writer| _ = writer.bool(true)),
                Outcome::Reject => writer.list(code::REJECTED, |_| {}),
            }
        };
        let transaction = self.transaction;
        self.frame(code::DISPOSITION, |writer| {
            writer.bool(true).uint(handle as u32).null().bool(true);
            match transaction {
                Some(id) => {
                    _ = writer.list(code::TRANSACTIONAL_STATE, |writer| write(writer.binary(&id)))
                }
                None => write(writer),
            }
        });
    }

    fn stop_consuming(&mut self) {
        self.frame(code::DETACH, |writer| _ = writer.uint(RECEIVER));
    }

    fn close(&mut self) {
        self.frame(code::CLOSE, |_| {});
    }

    fn drop_connection(&mut self) {
        self.loopback.router.hang_up();
    }

    fn shut_down(&mut self, now: Now) {
        self.loopback.router.shut_down(now);
    }

    fn declare(&mut self) {
        let body =
            encoded(|writer| _ = writer.descriptor(code::AMQP_VALUE).list(code::DECLARE, |_| {}));
        self.transfer(COORDINATOR, None, &body);
        self.transactions += 1;
        self.transaction = Some(self.transactions.to_be_bytes());
    }

    fn discharge(&mut self, commits: bool) {
        let transaction = self.transaction.take().unwrap();
        let body = encoded(|writer| {
            writer
                .descriptor(code::AMQP_VALUE)
                .list(code::DISCHARGE, |writer| _ = writer.binary(&transaction).bool(!commits));
        });
        let id = self.transfer(COORDINATOR, None, &body);
        self.awaited.extend(commits.then_some((id, None)));
    }

    fn exchange(&mut self, now: Now, waker: &Waker, events: &mut Vec<Event>) -> bool {
        let is_busy = self.loopback.exchange(now, waker);
        let input = std::mem::take(&mut self.loopback.input);
        let mut unread = &input[..];
        if !self.has_header
            && let Some(rest) = unread.strip_prefix(&AMQP_HEADER)
        {
            (self.has_header, unread) = (true, rest);
        }
        while let Some(whole) = frame(unread, usize::MAX).unwrap() {
            unread = &unread[whole.size..];
            let (kind, fields) = whole.performative.unwrap();
            match (kind, fields.fields().unwrap()) {
                (code::TRANSFER, [_, id, _, _, _, more]) => {
                    self.transfers_received += 1;
                    self.partial.extend_from_slice(whole.payload);
                    if !more.is_true() {
                        events.push(Event::Delivered(self.read_message(id.required().unwrap())));
                    }
                }
                (code::DISPOSITION, [_, first, last, _, state, _]) => {
                    let is_accepted = state.described().unwrap().unwrap().0 == code::ACCEPTED;
                    let ids = first.required::<u32>().unwrap()..=last.required().unwrap();
                    events.extend(self.awaited.extract_if(ids, |_, _| true).map(|(_, awaited)| {
                        match awaited {
                            Some(number) if is_accepted => Event::Accepted(number),
                            Some(number) => Event::Refused(number),
                            None => Event::Discharged(is_accepted),
                        }
                    }));
                }
                (code::DETACH, [_, _, error, ..]) => assert_eq!(error, Value::Null),
                _ => {}
            }
        }
        self.loopback.input = unread.into();
        is_busy
    }
}
