//! MQTT 3.1.1.

use super::client::{ClientSpec, Event};

/// Parses the packet at the start of `bytes`, and returns it with its size, if it is complete.
#[inline]
pub fn event(bytes: &[u8]) -> Option<(Event<'_>, usize)> {
    let (length, header) = match *bytes {
        [_, low @ ..0x80, ..] => (usize::from(low), 2),
        [_, low, high @ ..0x80, ..] => (usize::from(low & 0x7f) | usize::from(high) << 7, 3),
        [_, low, middle, high @ ..0x80, ..] => {
            let bits = |byte: u8, place: u32| usize::from(byte & 0x7f) << (7 * place);
            (bits(low, 0) | bits(middle, 1) | bits(high, 2), 4)
        }
        _ => return None,
    };
    let body = bytes.get(header..header + length)?;
    let event = match bytes[0] >> 4 {
        3 => {
            let rest = &body[2 + usize::from(u16::from_be_bytes([body[0], body[1]]))..];
            let (id, payload) = rest.split_at(if bytes[0] & 6 == 0 { 0 } else { 2 });
            Event::Message(payload, id)
        }
        _ => Event::Confirmed(1),
    };
    Some((event, header + length))
}

fn packet(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (mut packet, body) = (vec![first_byte], parts.concat());
    prost::encoding::encode_varint(body.len() as u64, &mut packet);
    [packet, body].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn subscribe(filter: &str, durable: bool) -> Vec<u8> {
    packet(0x82, &[&[0, 1], &text(filter), &[durable.into()]])
}

/// Returns a CONNECT packet. A durable subscriber asks for a session that is kept.
pub fn connect(client: ClientSpec<'_>, durable: bool) -> Vec<u8> {
    let login = client.user.map(text).unwrap_or_default().repeat(2);
    let flags = if durable { 0 } else { 2 } | if client.user.is_some() { 0xc0 } else { 0 };
    packet(0x10, &[&text("MQTT"), &[4, flags, 0, 0], &text(client.name), &login])
}

/// Returns a PUBLISH packet up to its payload of `size` bytes.
pub fn envelope(client: ClientSpec<'_>, size: usize) -> Vec<u8> {
    let id: &[u8] = if client.copies > 0 { &[0, 1] } else { &[] };
    let packet = packet(0x30 | id.len() as u8, &[&text(client.topic), id, &vec![0; size]]);
    packet[..packet.len() - size].into()
}
