//! An MQTT 5 client that does only what a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::{Node, PATIENCE};

pub const CONNACK: u8 = 2;
pub const PUBLISH: u8 = 3;
pub const PUBACK: u8 = 4;
pub const PUBREC: u8 = 5;
pub const PUBREL: u8 = 6;
pub const PUBCOMP: u8 = 7;
pub const DISCONNECT: u8 = 14;
/// A Session Expiry Interval of an hour.
pub const LASTING: &[u8] = &[0x11, 0, 0, 0x0e, 0x10];

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn packet(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (body, mut header) = (parts.concat(), vec![first_byte]);
    let mut length = body.len();
    while length >= 0x80 {
        header.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&header[..], &[length as u8], &body].concat()
}

/// `will` is the will's flags, and its part of the payload.
pub fn connect(id: &str, keep_alive: u8, properties: &[u8], will: (u8, &[u8])) -> Vec<u8> {
    packet(
        0x10,
        &[
            &text("MQTT"),
            &[5, will.0, 0, keep_alive, properties.len() as u8],
            properties,
            &text(id),
            will.1,
        ],
    )
}

/// `flags` are DUP, the QoS and RETAIN.
pub fn publish(flags: u8, topic: &str, id: u16, payload: &str) -> Vec<u8> {
    packet(
        0x30 | flags,
        &[
            &text(topic),
            &id.to_be_bytes()[..if flags & 6 == 0 { 0 } else { 2 }],
            &[0],
            payload.as_bytes(),
        ],
    )
}

pub fn ack(kind: u8, id: u16) -> Vec<u8> {
    packet(kind << 4 | if kind == PUBREL { 2 } else { 0 }, &[&id.to_be_bytes()])
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub kind: u8,
    pub flags: u8,
    pub body: Vec<u8>,
}

impl Received {
    fn after_topic(&self) -> &[u8] {
        if self.kind == PUBLISH { &self.body[2 + usize::from(self.body[1])..] } else { &self.body }
    }

    pub fn topic(&self) -> &str {
        str::from_utf8(&self.body[2..2 + usize::from(self.body[1])]).unwrap()
    }

    pub fn id(&self) -> u16 {
        u16::from_be_bytes(*self.after_topic().first_chunk().unwrap())
    }

    pub fn payload(&self) -> &str {
        let rest = &self.after_topic()[if self.flags & 6 == 0 { 0 } else { 2 }..];
        str::from_utf8(&rest[1 + usize::from(rest[0])..]).unwrap()
    }
}

pub struct Raw {
    reader: BufReader<TcpStream>,
    pub session_present: bool,
}

impl Raw {
    pub fn dial(host: &str) -> io::Result<Self> {
        Self::dial_at((host, 11883))
    }

    fn dial_at(address: (&str, u16)) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self { reader: BufReader::new(stream), session_present: false })
    }

    pub fn try_connect(host: &str, connect: &[u8]) -> io::Result<Self> {
        Self::try_connect_within(host, connect, PATIENCE)
    }

    pub fn try_connect_within(host: &str, connect: &[u8], patience: Duration) -> io::Result<Self> {
        let mut raw = Self::dial(host)?;
        raw.reader.get_ref().set_read_timeout(Some(patience))?;
        raw.try_send(connect)?;
        let connack = raw.try_next()?;
        match (connack.kind, connack.body[1]) {
            (CONNACK, 0) => Ok(Self { session_present: connack.body[0] == 1, ..raw }),
            other => Err(io::Error::other(format!("{other:?} in answer to CONNECT"))),
        }
    }

    pub fn connect(node: &Node, id: &str, properties: &[u8]) -> Self {
        Self::try_connect(&node.host, &connect(id, 0, properties, (0, &[]))).unwrap()
    }

    /// Connects to another broker.
    pub fn connect_to(address: (&str, u16), id: &str) -> Self {
        let mut raw = Self::dial_at(address).unwrap();
        raw.send(&connect(id, 0, &[], (0, &[])));
        assert_eq!(raw.expect(CONNACK).body[1], 0);
        raw
    }

    pub fn subscribed(mut self, filter: &str, options: u8) -> Self {
        self.send(&packet(0x82, &[&[0, 1, 0], &text(filter), &[options]]));
        assert!(self.expect(9).body[3] <= 2);
        self
    }

    pub fn writer(&self) -> TcpStream {
        self.reader.get_ref().try_clone().unwrap()
    }

    pub fn try_send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.reader.get_mut().write_all(bytes)
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.try_send(bytes).unwrap();
    }

    /// Whether a packet has begun to arrive, or the connection has ended.
    pub fn has_input_within(&mut self, time: Duration) -> io::Result<bool> {
        self.reader.get_ref().set_read_timeout(Some(time))?;
        let outcome = self.reader.fill_buf().map(drop);
        self.reader.get_ref().set_read_timeout(Some(PATIENCE))?;
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub fn try_next(&mut self) -> io::Result<Received> {
        let mut byte = || {
            self.reader.by_ref().bytes().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
        };
        let (first_byte, mut length) = (byte()?, 0);
        for shift in [0, 7, 14, 21] {
            let part = byte()?;
            length |= usize::from(part & 0x7f) << shift;
            if part < 0x80 {
                break;
            }
        }
        let mut body = vec![0; length];
        self.reader.read_exact(&mut body)?;
        Ok(Received { kind: first_byte >> 4, flags: first_byte & 15, body })
    }

    #[track_caller]
    pub fn expect(&mut self, kind: u8) -> Received {
        let received = self.try_next().unwrap();
        assert_eq!(received.kind, kind, "{received:?}");
        received
    }

    /// The router has handled all that was sent before, and has sent nothing meanwhile.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(&[0xc0, 0]);
        self.expect(13);
    }

    /// At QoS 1, and waits for the PUBACK.
    pub fn publish(&mut self, topic: &str, payload: &str, retain: bool) {
        self.send(&publish(2 | u8::from(retain), topic, 1, payload));
        assert_eq!(self.expect(PUBACK).body, [0, 1]);
    }

    #[track_caller]
    pub fn expect_disconnect(mut self, code: u8) {
        assert_eq!(self.expect(DISCONNECT).body[0], code);
        assert!(self.try_next().is_err());
    }
}
