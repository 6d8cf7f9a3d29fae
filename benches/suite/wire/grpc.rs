//! `martlet.v1`, with messages that are encoded once and read in place.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use martlet::proto::v1::{self, publish_request, publish_response, subscribe_request};
use prost::Message;
use prost::encoding::encode_varint;
use tokio::net::TcpStream;

use super::client::{ClientSpec, Event, Role};
use crate::outcome::Outcome;

const CREDIT: u32 = 8192;

/// Joins `parts` into one gRPC message, with its five-byte header.
pub fn framed(parts: &[&[u8]]) -> Bytes {
    let size: usize = parts.iter().map(|part| part.len()).sum();
    let mut bytes = Vec::with_capacity(5 + size);
    bytes.put_u8(0);
    bytes.put_u32(size as u32);
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    bytes.into()
}

/// Starts a `Publish` or `Subscribe` call, and sends its `open` request.
pub async fn call(
    socket: TcpStream,
    spec: ClientSpec<'_>,
    role: Role,
) -> Outcome<(h2::RecvStream, h2::SendStream<Bytes>)> {
    let mut builder = h2::client::Builder::new();
    let (mut client, connection) = builder
        .initial_window_size(4 << 20)
        .initial_connection_window_size(8 << 20)
        .max_frame_size(1 << 20)
        .handshake(socket)
        .await?;
    tokio::spawn(connection);
    let (client_id, durable) = (spec.name.to_owned(), spec.copies > 0);
    let (method, open) = if role == Role::Subscriber {
        let durable_name = if durable { "d" } else { "" }.into();
        let open = v1::OpenSubscription {
            topic: spec.topic.into(),
            client_id,
            durable_name,
            credit: CREDIT,
            auto_ack: !durable,
            ..Default::default()
        };
        (
            "Subscribe",
            v1::SubscribeRequest { kind: Some(subscribe_request::Kind::Open(open)) }
                .encode_to_vec(),
        )
    } else {
        let open = v1::OpenPublisher { client_id, producer_id: "p".into(), ..Default::default() };
        (
            "Publish",
            v1::PublishRequest { kind: Some(publish_request::Kind::Open(open)) }.encode_to_vec(),
        )
    };
    let request = axum::http::Request::post(format!("http://localhost/martlet.v1.Broker/{method}"))
        .header("content-type", "application/grpc");
    let (response, mut requests) = client.send_request(request.body(())?, false)?;
    requests.send_data(framed(&[&open]), false)?;
    Ok((response.await?.into_body(), requests))
}

/// Returns the key and the length of a Protobuf field of `size` bytes.
fn field_header(tag: u8, size: usize) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    encode_varint(size as u64, &mut bytes);
    bytes
}

pub fn envelope(spec: ClientSpec<'_>, size: usize) -> Vec<u8> {
    let persistence =
        if spec.copies > 0 { v1::Persistence::Persistent } else { v1::Persistence::NonPersistent };
    let inside = [
        v1::Message { persistence: persistence.into(), ..Default::default() }.encode_to_vec(),
        field_header(2, size),
    ]
    .concat();
    [field_header(3, inside.len() + size), inside].concat()
}

pub fn batch(topic: &str, messages: &[u8]) -> Bytes {
    let topic = v1::PublishBatch { topic: topic.into(), ..Default::default() }.encode_to_vec();
    framed(&[&field_header(2, topic.len() + messages.len()), &topic, messages])
}

pub fn acknowledge(numbers: Range<u64>, acks: &mut Vec<u8>) {
    let flow = v1::Flow {
        credit: (numbers.end - numbers.start) as u32,
        ack_through: numbers.end,
        ..Default::default()
    };
    *acks =
        v1::SubscribeRequest { kind: Some(subscribe_request::Kind::Flow(flow)) }.encode_to_vec();
}

/// Returns the contents of the fields with `tag`. Every field of the message must be a varint, or
/// have a length below 2 MiB.
#[inline]
fn fields(mut bytes: &[u8], tag: u8) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let key = *bytes.split_off_first()?;
            if key & 7 == 0 {
                bytes = &bytes[bytes.iter().position(|byte| *byte < 0x80)? + 1..];
                continue;
            }
            let bits = |byte: u8, place: u32| usize::from(byte & 0x7f) << (7 * place);
            let (length, rest) = match *bytes {
                [a @ ..0x80, ref rest @ ..] => (a.into(), rest),
                [a, b @ ..0x80, ref rest @ ..] => (bits(a, 0) | bits(b, 1), rest),
                [a, b, c @ ..0x80, ref rest @ ..] => (bits(a, 0) | bits(b, 1) | bits(c, 2), rest),
                _ => return None,
            };
            let content;
            (content, bytes) = rest.split_at_checked(length)?;
            if key >> 3 == tag {
                return Some(content);
            }
        }
    })
}

/// Handles the response at the start of `bytes`, and returns its size, or `None` if it is incomplete.
pub fn handle_response(
    bytes: &[u8],
    role: Role,
    handle: &mut impl FnMut(Event<'_>) -> Outcome,
) -> Option<Outcome<usize>> {
    let (&[_, a, b, c, d], rest) = bytes.split_first_chunk()?;
    let response = rest.get(..u32::from_be_bytes([a, b, c, d]) as usize)?;
    let outcome = match fields(response, 2).next() {
        None => handle(Event::Confirmed(0)),
        Some(batch) if role == Role::Subscriber => fields(batch, 3).try_for_each(|delivery| {
            let body = fields(delivery, 1).next().and_then(|message| fields(message, 2).next());
            handle(Event::Message(body.unwrap_or_default(), &[]))
        }),
        Some(_) => match v1::PublishResponse::decode(response).ok()?.kind {
            Some(publish_response::Kind::Ack(ack)) if ack.refusals.is_empty() => {
                handle(Event::ConfirmedThrough(ack.through_sequence))
            }
            other => Err(format!("{other:?}").into()),
        },
    };
    Some(outcome.map(|()| 5 + response.len()))
}
