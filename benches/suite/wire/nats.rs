//! NATS's own protocol.

use super::client::{ClientSpec, Event, NatsMode};
use crate::outcome::Outcome;

const NUMBER_DIGITS: usize = 10;

/// Returns a PUB operation up to its payload of `size` bytes.
pub fn envelope(client: ClientSpec<'_>, mode: NatsMode, size: usize) -> Vec<u8> {
    let ClientSpec { topic, name, .. } = client;
    match (client.copies, mode.is_batched) {
        (0, _) => format!("PUB {topic} {size}\r\n"),
        (_, false) => format!("PUB {topic} {name}.a {size}\r\n"),
        // The reply subject has the batch's id, how often to acknowledge, what to do about a gap, the
        // message's number and the operation.
        (_, true) => {
            let (every, number) =
                (client.max_unacknowledged.div_ceil(4), "0".repeat(NUMBER_DIGITS));
            format!("PUB {topic} {name}.b.{every}.fail.{number}.0.$FI {size}\r\n")
        }
    }
    .into()
}

/// Writes a message's number into the envelope of a fast batch. The first message starts the batch.
pub fn number(envelope: &mut [u8], number: u64) {
    let Some(suffix) = envelope.iter().rposition(|byte| *byte == b'$') else { return };
    envelope[suffix - 2] = if number == 0 { b'0' } else { b'1' };
    let mut rest = number + 1;
    for digit in envelope[..suffix - 3].iter_mut().rev().take(NUMBER_DIGITS) {
        (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
}

/// Reads JetStream's answer to a publisher, which has had `before` messages acknowledged. Returns how
/// many it has had now.
pub fn acknowledged(answer: &[u8], before: u64) -> Outcome<u64> {
    if answer.starts_with(b"{\"stream\"") {
        return Ok(before + 1);
    }
    let json: serde_json::Value = serde_json::from_slice(answer)?;
    let through = json["seq"].as_u64().filter(|_| json["type"] == "ack");
    Ok(through.ok_or_else(|| json.to_string())?)
}

/// Parses the operation at the start of `bytes`, and returns its size, if it is complete. An
/// operation that the generator ignores makes no event.
#[inline]
pub fn event(bytes: &[u8]) -> Option<(Option<Event<'_>>, usize)> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    let event = match &bytes[..end - 1] {
        line @ [b'M', ..] => {
            let mut words = line.rsplit(|byte| *byte == b' ');
            let length = words
                .next()?
                .iter()
                .fold(0, |length, digit| 10 * length + usize::from(digit - b'0'));
            let payload = &bytes.get(end + 1..end + 3 + length)?[..length];
            return Some((Some(Event::Message(payload, words.next()?)), end + 3 + length));
        }
        b"PING" => Some(Event::Ping),
        b"PONG" => Some(Event::Confirmed(1)),
        _ => None,
    };
    Some((event, end + 1))
}
