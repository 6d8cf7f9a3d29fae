//! A connection to a broker, in two halves so that a publisher can read while it writes.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::client::{ClientSpec, Event, Protocol, Role};
use super::{amqp, grpc, mqtt, nats, smqp};
use crate::outcome::Outcome;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

enum Source {
    Tcp(OwnedReadHalf),
    Http2(h2::RecvStream),
}

pub struct Incoming {
    protocol: Protocol,
    source: Source,
    buffer: Vec<u8>,
    role: Role,
}

impl Incoming {
    /// Reads once, and handles every event that is then complete.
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
                Protocol::Mqtt | Protocol::Relay => {
                    mqtt::event(bytes).map(|(event, size)| handle(event).map(|()| size))
                }
                Protocol::Nats(_) => nats::event(bytes)
                    .map(|(event, size)| event.map_or(Ok(()), &mut handle).map(|()| size)),
                Protocol::Amqp(_) => amqp::handle_frame(bytes, &mut handle).transpose(),
                Protocol::Smqp => smqp::handle_frame(bytes, &mut handle).transpose(),
                Protocol::Grpc => grpc::handle_response(bytes, self.role, &mut handle),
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

    /// Sends messages that are already in their envelopes.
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
    /// Connects, and for gRPC starts the call. The protocol's handshake is still to do.
    pub(super) async fn dial(client: ClientSpec<'_>, role: Role) -> Outcome<Self> {
        let socket = TcpStream::connect(("127.0.0.1", client.port)).await?;
        socket.set_nodelay(true)?;
        let (source, outgoing) = if client.protocol == Protocol::Grpc {
            let (responses, requests) = grpc::call(socket, client, role).await?;
            (Source::Http2(responses), Outgoing::Http2(requests))
        } else {
            let (reader, writer) = socket.into_split();
            (Source::Tcp(reader), Outgoing::Tcp(writer))
        };
        let buffer = Vec::with_capacity(client.buffer_bytes);
        Ok(Self {
            incoming: Incoming { protocol: client.protocol, source, buffer, role },
            outgoing,
        })
    }

    pub async fn add_mqtt_filter(&mut self, filter: &str) -> Outcome {
        self.request(&mqtt::subscribe(filter, false)).await
    }

    /// Sends a request, and waits until the broker confirms it.
    pub async fn request(&mut self, request: &[u8]) -> Outcome {
        self.outgoing.write(request).await?;
        let mut confirmed = false;
        while !confirmed {
            let on_event = |event: Event<'_>| {
                confirmed |= matches!(event, Event::Confirmed(_));
                Ok(())
            };
            tokio::time::timeout(ANSWER_TIMEOUT, self.incoming.read(on_event))
                .await
                .map_err(|_| format!("the broker has not answered for {ANSWER_TIMEOUT:?}"))??;
        }
        Ok(())
    }
}
