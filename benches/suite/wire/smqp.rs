//! SMQP. A persistent message goes through a queue that is named after the topic, and any other
//! through the topic, since only there does a client acknowledge nothing.

use bytes::BufMut;
use martlet::protocol::smqp::codec::Put;

use super::client::{ClientSpec, Event, Role};
use crate::outcome::Outcome;

/// A cache so large that it never limits a run.
const WINDOW: i32 = i32::MAX;
/// The id of a connection's first session.
const SESSION: i32 = 1;
const NUMBER_OFFSET: usize = 12;
/// Where a Deliver frame has its index, and how many bytes follow its message.
const INDEX: std::ops::Range<usize> = 34..54;
const DELIVER_SUFFIX_BYTES: usize = 10;
/// The size of a delivered message up to the length of its destination's name, for a queue.
const NAME_OFFSET: usize = INDEX.end + 41;

/// A Produce has no second, copied message.
pub const ENVELOPE_SUFFIX: &[u8] = &[0];

fn request(class: i32, wants_reply: bool, out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    out.put_sized(|out| {
        [class, SESSION, 0, 0].into_iter().for_each(|number| out.put_i32(number));
        out.put_i64(-1);
        out.put_bool(wants_reply);
        fields(out);
    });
}

fn put_destination(client: ClientSpec<'_>, out: &mut Vec<u8>) {
    out.extend(if client.copies > 0 { &[0][..] } else { &[1, 0] });
    out.put_text(client.topic);
}

/// Handles the frame at the start of `bytes`, and returns its size, or `None` if it is incomplete.
#[inline]
pub fn handle_frame(
    bytes: &[u8],
    handle: &mut impl FnMut(Event<'_>) -> Outcome,
) -> Outcome<Option<usize>> {
    let number = |at: usize| bytes.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
    let Some(frame) = number(0).and_then(|size| bytes.get(..4 + size as usize)) else {
        return Ok(None);
    };
    match number(4) {
        Some(105) => {
            let name = NAME_OFFSET + usize::from(frame[NAME_OFFSET - 1]);
            // After the name come no properties, no routing names, and the body's length.
            let body = name + 2 + usize::from(frame[name + 1]) + 8;
            handle(Event::Message(&frame[body..frame.len() - DELIVER_SUFFIX_BYTES], &frame[INDEX]))?
        }
        Some(152) => {}
        _ if frame[8] == 1 => handle(Event::Confirmed(1))?,
        _ => return Err(String::from_utf8_lossy(frame).into()),
    }
    Ok(Some(frame.len()))
}

/// The requests that open a connection, each of which gets a reply. The router checks no password.
pub fn handshake(client: ClientSpec<'_>, role: Role) -> Vec<Vec<u8>> {
    let mut steps = vec![Vec::new(); 4];
    request(0, true, &mut steps[0], |out| out.put_i32(750));
    request(146, true, &mut steps[1], |out| out.put_text("anonymous"));
    request(107, true, &mut steps[2], |out| out.put_counted(&[]));
    request(129, true, &mut steps[3], |out| out.put_bytes(0, 13));
    if role == Role::Subscriber {
        let out = steps.push_mut(Vec::new());
        request(if client.copies > 0 { 121 } else { 133 }, true, out, |out| {
            put_destination(client, out);
            // No selector and, for a topic, no noLocal and no acknowledgements.
            out.extend(if client.copies > 0 { &[0][..] } else { &[0, 0, 1] });
        });
        request(164, false, out, |out| {
            [0, 0, 0, WINDOW, -1].into_iter().for_each(|n| out.put_i32(n))
        });
    }
    steps
}

/// Returns a Produce up to its payload of `size` bytes.
pub fn envelope(client: ClientSpec<'_>, size: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    request(154, client.copies > 0, &mut bytes, |out| {
        out.put_i32(0);
        out.put_bool(true);
        // A bytes message with no expiry, of priority 4, with no timestamp and no delivery count.
        [1, 0, 0, 4, 0, 0, 0].into_iter().for_each(|number| out.put_i32(number));
        out.put_i32(if client.copies > 0 { 2 } else { 1 });
        out.put_bytes(0, 7);
        out.put_optional(Some(client), put_destination);
        out.put_bytes(0, 4);
        out.put_counted(&vec![0; size]);
        out.extend(ENVELOPE_SUFFIX);
    });
    bytes[..bytes.len() - size - ENVELOPE_SUFFIX.len()].into()
}

/// Request numbers repeat, far outside any window.
#[inline]
pub fn number(prefix: &mut [u8], number: u64) {
    prefix[NUMBER_OFFSET..][..4].copy_from_slice(&(number as u32 % 4096).to_be_bytes());
}

#[inline]
pub fn acknowledge(index: &[u8], acks: &mut Vec<u8>) {
    request(101, false, acks, |out| {
        out.put_i32(0);
        out.put_bool(true);
        out.extend_from_slice(index);
    });
}
