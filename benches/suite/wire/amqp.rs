//! AMQP 1.0, to and from a queue that is named after the topic.

use std::ops::Range;

use martlet::protocol::amqp::codec::{
    AMQP_HEADER, SASL_HEADER, Value, Writer, code, frame, write_frame, write_sasl_frame,
};

use super::client::{ClientSpec, Event, Role};
use crate::outcome::Outcome;

/// A window and a credit so large that they never limit a run.
const WINDOW: u32 = 1 << 30;
/// The offsets of the delivery id and the delivery tag in a transfer frame.
const ID_OFFSETS: [usize; 2] = [26, 32];

/// Handles the frame at the start of `bytes`, and returns its size, or `None` if it is incomplete.
#[inline]
pub fn handle_frame(
    bytes: &[u8],
    handle: &mut impl FnMut(Event<'_>) -> Outcome,
) -> Outcome<Option<usize>> {
    if bytes.starts_with(b"AMQP") {
        return Ok((bytes.len() >= 8).then_some(8));
    }
    let Some(mut whole) = frame(bytes, usize::MAX).map_err(|fault| fault.text)? else {
        return Ok(None);
    };
    let number = |value: Value<'_>| value.optional::<u64>().ok().flatten();
    match whole
        .performative
        .map(|(code, fields)| (code, move || fields.fields::<7>().map_err(|error| error.0)))
    {
        Some((code::TRANSFER, _)) => {
            while let Ok(section) = Value::read_described(&mut whole.payload) {
                if let (code::DATA, Value::Binary(payload)) = section {
                    handle(Event::Message(payload, &[]))?;
                }
            }
        }
        Some((code::DISPOSITION, fields)) => match fields()? {
            [_, Value::Unsigned(first), last, _, Value::Described(code::ACCEPTED, _), ..] => {
                handle(Event::Confirmed(number(last).unwrap_or(first) - first + 1))?
            }
            _ => return Err("a message was not accepted".into()),
        },
        Some((code::FLOW, fields)) => {
            let [next, window, .., count, credit] = fields()?.map(number);
            handle(Event::Limits(
                next.unwrap_or(0) + window.unwrap_or(0),
                credit.map(|credit| count.unwrap_or(0) + credit),
            ))?
        }
        Some((code::SASL_OUTCOME | code::BEGIN, _)) => handle(Event::Confirmed(1))?,
        Some((code::ATTACH, fields)) if !fields()?[2].is_true() => handle(Event::Confirmed(1))?,
        Some((code::DETACH..=code::CLOSE, _)) => {
            return Err(String::from_utf8_lossy(&bytes[..whole.size]).into());
        }
        _ => {}
    }
    Ok(Some(whole.size))
}

/// The bytes that a client sends in each step of the handshake.
pub struct Handshake {
    pub sasl: Vec<u8>,
    /// The `open` and `begin` frames.
    pub open: Vec<u8>,
    /// The `attach` frame, and a subscriber's `flow`.
    pub link: Vec<u8>,
}

pub fn handshake(client: ClientSpec<'_>, prefix: &str, role: Role) -> Handshake {
    let subscribes = role == Role::Subscriber;
    let (mut sasl, mut open, mut link) = (SASL_HEADER.to_vec(), AMQP_HEADER.to_vec(), Vec::new());
    write_sasl_frame(&mut sasl, code::SASL_INIT, |init| _ = init.symbol("ANONYMOUS"));
    write_frame(&mut open, 0, code::OPEN, |fields| _ = fields.text(client.name), &[]);
    write_frame(
        &mut open,
        0,
        code::BEGIN,
        |fields| _ = fields.null().uint(0).uint(WINDOW).uint(WINDOW),
        &[],
    );
    let attach = |fields: &mut Writer<'_>| {
        fields
            .text(client.name)
            .uint(0)
            .bool(subscribes)
            .ubyte((client.copies == 0).into())
            .ubyte(0);
        for (kind, has_address) in [(code::SOURCE, subscribes), (code::TARGET, !subscribes)] {
            fields.list(kind, |fields| {
                _ = has_address.then(|| fields.text(&format!("{prefix}{}", client.topic)))
            });
        }
        fields.null().null().option((!subscribes).then_some(0), Writer::uint);
    };
    write_frame(&mut link, 0, code::ATTACH, attach, &[]);
    if subscribes {
        write_frame(
            &mut link,
            0,
            code::FLOW,
            |fields| {
                _ = fields.null().uint(WINDOW).uint(0).uint(WINDOW).uint(0).null().uint(WINDOW)
            },
            &[],
        );
    }
    Handshake { sasl, open, link }
}

/// Returns a transfer frame up to its payload of `size` bytes.
pub fn envelope(client: ClientSpec<'_>, size: usize) -> Vec<u8> {
    let (mut message, mut bytes) = (Vec::new(), Vec::new());
    Writer::new(&mut message)
        .list(code::HEADER, |header| _ = header.bool(client.copies > 0))
        .descriptor(code::DATA)
        .binary(&vec![0; size]);
    write_frame(
        &mut bytes,
        0,
        code::TRANSFER,
        |fields| _ = fields.uint(0).uint(0).binary(&[0; 4]).uint(0).bool(client.copies == 0),
        &[&message],
    );
    bytes[..bytes.len() - size].into()
}

#[inline]
pub fn number(prefix: &mut [u8], number: u64) {
    ID_OFFSETS
        .iter()
        .for_each(|offset| prefix[*offset..][..4].copy_from_slice(&(number as u32).to_be_bytes()));
}

pub fn accept(ids: Range<u64>, acks: &mut Vec<u8>) {
    write_frame(
        acks,
        0,
        code::DISPOSITION,
        |fields| {
            _ = fields
                .bool(true)
                .uint(ids.start as u32)
                .uint(ids.end as u32 - 1)
                .bool(true)
                .list(code::ACCEPTED, |_| {})
        },
        &[],
    );
}
