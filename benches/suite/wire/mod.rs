//! As much of each protocol as the load generator needs, written to cost it about the same for all.

mod amqp;
mod grpc;
mod mqtt;
mod nats;

use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use crate::Outcome;

const ANSWER_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Mqtt,
    Nats,
    /// With what comes before a queue's name in its address.
    Amqp(&'static str),
    Grpc,
}

pub enum Event<'a> {
    /// The payload, and what to name in acknowledging it.
    Message(&'a [u8], &'a [u8]),
    /// Of so many more messages or requests.
    Confirmed(u64),
    /// Of so many messages in all.
    ConfirmedThrough(u64),
    /// How many messages may be sent in all: by the session, and by the link if that is said.
    Limits(u64, Option<u64>),
    Ping,
}

/// Who connects, and for what.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub protocol: Protocol,
    pub port: u16,
    /// Its password is its name.
    pub user: Option<&'a str>,
    pub name: &'a str,
    pub topic: &'a str,
    /// On how many disks a message is kept.
    pub copies: u8,
    pub buffer_bytes: usize,
}

enum Source {
    Tcp(OwnedReadHalf),
    Http2(h2::RecvStream),
}

pub struct Incoming {
    protocol: Protocol,
    source: Source,
    buffer: Vec<u8>,
    subscribes: bool,
}

impl Incoming {
    /// Reads once, and handles all that is then whole.
    pub async fn read(&mut self, mut handle: impl FnMut(Event<'_>) -> Outcome) -> Outcome {
        let closed = "the broker closed a connection";
        let mut in_place = None;
        match &mut self.source {
            Source::Tcp(socket) => {
                _ = Some(socket.read_buf(&mut self.buffer).await?)
                    .filter(|read| *read > 0)
                    .ok_or(closed)?
            }
            Source::Http2(stream) => {
                let data = stream.data().await.ok_or(closed)??;
                stream.flow_control().release_capacity(data.len())?;
                if self.buffer.is_empty() {
                    in_place = Some(data);
                } else {
                    self.buffer.extend_from_slice(&data);
                }
            }
        }
        let mut used = 0;
        loop {
            let bytes = &in_place.as_deref().unwrap_or(&self.buffer)[used..];
            let size = match self.protocol {
                Protocol::Mqtt => {
                    mqtt::event(bytes).map(|(event, size)| handle(event).map(|()| size))
                }
                Protocol::Nats => nats::event(bytes)
                    .map(|(event, size)| event.map_or(Ok(()), &mut handle).map(|()| size)),
                Protocol::Amqp(_) => amqp::handle_frame(bytes, &mut handle).transpose(),
                Protocol::Grpc => grpc::handle_response(bytes, self.subscribes, &mut handle),
            };
            let Some(size) = size else { break };
            used += size?;
        }
        match in_place {
            Some(data) => self.buffer.extend_from_slice(&data[used..]),
            None => _ = self.buffer.drain(..used),
        }
        Ok(())
    }
}

pub enum Outgoing {
    Tcp(OwnedWriteHalf),
    Http2(h2::SendStream<Bytes>),
}

impl Outgoing {
    pub async fn write(&mut self, bytes: &[u8]) -> Outcome {
        match self {
            Self::Tcp(socket) => Ok(socket.write_all(bytes).await?),
            Self::Http2(_) if bytes.is_empty() => Ok(()),
            Self::Http2(stream) => Ok(stream.send_data(grpc::framed(&[bytes]), false)?),
        }
    }

    /// Messages in their envelopes.
    pub async fn publish(&mut self, topic: &str, messages: &[u8]) -> Outcome {
        match self {
            Self::Tcp(_) => self.write(messages).await,
            Self::Http2(stream) => Ok(stream.send_data(grpc::batch(topic, messages), false)?),
        }
    }
}

pub struct Connection {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
}

impl Connection {
    pub async fn open(caller: Caller<'_>, subscribes: bool) -> Outcome<Self> {
        let socket = TcpStream::connect(("127.0.0.1", caller.port)).await?;
        socket.set_nodelay(true)?;
        let (source, outgoing) = match caller.protocol {
            Protocol::Grpc => grpc::call(socket, caller, subscribes).await?,
            _ => {
                let (reader, writer) = socket.into_split();
                (Source::Tcp(reader), Outgoing::Tcp(writer))
            }
        };
        let incoming = Incoming {
            protocol: caller.protocol,
            source,
            buffer: Vec::with_capacity(caller.buffer_bytes),
            subscribes,
        };
        let mut connection = Self { incoming, outgoing };
        match caller.protocol {
            Protocol::Mqtt => mqtt::greet(&mut connection, caller, subscribes).await,
            Protocol::Nats => nats::greet(&mut connection, caller, subscribes).await,
            Protocol::Amqp(prefix) => {
                amqp::greet(&mut connection, caller, prefix, subscribes).await
            }
            Protocol::Grpc => connection.confirmed(&[]).await,
        }?;
        Ok(connection)
    }

    pub async fn add_mqtt_filter(&mut self, filter: &str) -> Outcome {
        self.confirmed(&mqtt::subscribe(filter, false)).await
    }

    pub async fn confirmed(&mut self, request: &[u8]) -> Outcome {
        self.outgoing.write(request).await?;
        let mut confirmed = false;
        while !confirmed {
            let note = |event: Event<'_>| {
                confirmed |= matches!(event, Event::Confirmed(_));
                Ok(())
            };
            tokio::time::timeout(ANSWER_TIME, self.incoming.read(note))
                .await
                .map_err(|_| format!("the broker has not answered for {ANSWER_TIME:?}"))??;
        }
        Ok(())
    }
}

impl Caller<'_> {
    /// The bytes before and after a payload.
    pub fn envelope(self, size: usize) -> (Vec<u8>, &'static [u8]) {
        match self.protocol {
            Protocol::Mqtt => (mqtt::envelope(self, size), b""),
            Protocol::Nats if self.copies > 0 => {
                (format!("PUB {} {} {size}\r\n", self.topic, self.name).into(), b"\r\n")
            }
            Protocol::Nats => (format!("PUB {} {size}\r\n", self.topic).into(), b"\r\n"),
            Protocol::Amqp(_) => (amqp::envelope(self, size), b""),
            Protocol::Grpc => (grpc::envelope(self, size), b""),
        }
    }
}

impl Protocol {
    /// Writes a message's number into what comes before its payload, where that needs one.
    #[inline]
    pub fn number(self, before: &mut [u8], number: u64, durable: bool) {
        match self {
            Self::Mqtt if durable => before
                .rchunks_mut(2)
                .take(1)
                .for_each(|id| id.copy_from_slice(&((number % 65_535) as u16 + 1).to_be_bytes())),
            Self::Amqp(_) => amqp::number(before, number),
            _ => {}
        }
    }

    /// MQTT has no acknowledgement that covers several.
    #[inline]
    pub fn acknowledge_one(self, token: &[u8], acks: &mut Vec<u8>) {
        match self {
            Self::Mqtt => acks.extend_from_slice(&[0x40, 2, token[0], token[1]]),
            Self::Nats => {
                acks.clear();
                [b"PUB ", token, b" 0\r\n\r\n"]
                    .iter()
                    .for_each(|part| acks.extend_from_slice(part));
            }
            Self::Amqp(_) | Self::Grpc => {}
        }
    }

    /// For the messages of one read, which are counted from 0.
    pub fn acknowledge_all(self, numbers: std::ops::Range<u64>, acks: &mut Vec<u8>) {
        match self {
            Self::Amqp(_) if !numbers.is_empty() => amqp::accept(numbers, acks),
            Self::Grpc if !numbers.is_empty() => grpc::acknowledge(numbers, acks),
            _ => {}
        }
    }
}
