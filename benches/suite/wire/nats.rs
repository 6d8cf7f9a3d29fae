//! NATS's own protocol.

use super::client::Event;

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
