//! The model's MQTT 5 client. It has one stored session, which consumes whenever it is connected.

use std::sync::Arc;
use std::task::Waker;

use super::client::*;
use crate::broker::Broker;
use crate::message::{GROUP_PROPERTY, Now};
use crate::protocol::StateMachine;
use crate::protocol::mqtt::codec::{self, Ack, Packet, PropertyWriter, Publish, Version, property};
use crate::protocol::mqtt::{Connection, ConnectionLimits};

pub const RECEIVE_MAXIMUM: u8 = 6;

pub struct Mqtt {
    loopback: Loopback<Connection>,
    /// The numbers of the messages sent at QoS 0, which the router does not acknowledge.
    unanswered: Vec<u32>,
}

impl Mqtt {
    pub fn connect(broker: &Arc<Broker>, qos: u8, now: Now) -> Self {
        let limits = ConnectionLimits {
            max_packet_bytes: 1 << 20,
            max_keep_alive_seconds: None,
            listener_is_full: false,
        };
        let mut loopback = Loopback::new(Connection::new(
            broker.clients.clone(),
            Default::default(),
            limits,
            now.uptime,
        ));
        let properties = [8, 0x11, 0xff, 0xff, 0xff, 0xff, 0x21, 0, RECEIVE_MAXIMUM];
        loopback.output.extend(
            [b"\x10\x16\x00\x04MQTT\x05\x00\x00\x00", &properties[..], b"\x00\x01m"].concat(),
        );
        loopback
            .output
            .extend([b"\x82\x07\x00\x01\x00\x00\x01", TOPIC.as_bytes(), &[qos]].concat());
        Self { loopback, unanswered: Vec::new() }
    }

    fn acknowledge(&mut self, kind: Ack, id: u16) {
        codec::write_ack(&mut self.loopback.output, Version::V5, kind, id, 0);
    }
}

impl Client for Mqtt {
    /// A message's number is its packet identifier.
    fn send(&mut self, messages: &[Message]) {
        for message in messages {
            let mut properties = PropertyWriter::default();
            properties.user(KEY, &message.key.to_string());
            message.group().inspect(|group| properties.user(GROUP_PROPERTY, group));
            if let Some(seconds) = message.ttl_seconds {
                properties.fixed(property::MESSAGE_EXPIRY, &seconds.to_be_bytes());
            }
            let topic = match message.target {
                Target::Queue(name) => format!("$queue:{name}"),
                Target::Topic => TOPIC.into(),
            };
            let delay = message.delay_seconds.map(|seconds| format!("$delayed/{seconds}/"));
            let topic = delay.unwrap_or_default() + &topic;
            let publish = Publish {
                qos: if message.persistent { 1 + message.number as u8 % 2 } else { 0 },
                topic: topic.as_bytes(),
                id: message.number as u16,
                properties: &properties.0,
                payload: &message.body(),
                ..Publish::default()
            };
            assert!(codec::write_publish(
                &mut self.loopback.output,
                Version::V5,
                &publish,
                usize::MAX
            ));
            self.unanswered.extend((!message.persistent).then_some(message.number));
        }
    }

    fn consume(&mut self, source: Source) {
        assert_eq!(source, Source::Session);
    }

    fn grant(&mut self, _: u32) {
        self.loopback.output.extend([0xc0, 0]);
    }

    fn settle(&mut self, handle: Handle, outcome: Outcome) {
        assert_eq!(outcome, Outcome::Accept);
        self.acknowledge(if handle >> 16 == 1 { Ack::Puback } else { Ack::Pubrec }, handle as u16);
    }

    fn stop_consuming(&mut self) {
        panic!("a session consumes for as long as it is connected");
    }

    fn close(&mut self) {
        self.loopback.output.extend([0xe0, 0]);
    }

    fn drop_connection(&mut self) {
        self.loopback.router.hang_up();
    }

    fn shut_down(&mut self, now: Now) {
        self.loopback.router.shut_down(now);
    }

    fn exchange(&mut self, now: Now, waker: &Waker, events: &mut Vec<Event>) -> bool {
        let is_busy = self.loopback.exchange(now, waker);
        events.extend(self.unanswered.drain(..).map(Event::Accepted));
        let input = std::mem::take(&mut self.loopback.input);
        let mut unread = &input[..];
        while let Some(frame) = codec::frame(unread, usize::MAX).unwrap() {
            unread = &unread[frame.size..];
            // The packets that only a server sends are not read.
            match codec::decode(frame, Version::V5) {
                Ok(Packet::Publish(Publish { id, qos, dup, payload, .. })) => {
                    let handle = u64::from(qos) << 16 | u64::from(id);
                    let copy = CopyId::of_body(payload);
                    events.push(Event::Delivered(Delivery {
                        handle,
                        copy,
                        is_redelivery: dup,
                        qos,
                    }));
                }
                Ok(Packet::Ack { kind: Ack::Pubrel, id, .. }) => self.acknowledge(Ack::Pubcomp, id),
                Ok(Packet::Ack { kind: kind @ (Ack::Puback | Ack::Pubrec), id, code: 0 }) => {
                    events.push(Event::Accepted(id.into()));
                    if kind == Ack::Pubrec {
                        self.acknowledge(Ack::Pubrel, id);
                    }
                }
                Ok(Packet::Ack { kind: Ack::Puback | Ack::Pubrec, id, .. }) => {
                    events.push(Event::Refused(id.into()))
                }
                Ok(Packet::Disconnect { code, .. }) => assert_eq!(code, codec::code::SHUTTING_DOWN),
                _ => {}
            }
        }
        self.loopback.input = unread.into();
        is_busy
    }
}
