//! Reads and writes frames.

use super::{Fault, Value, Writer, condition};

pub const AMQP_HEADER: [u8; 8] = *b"AMQP\0\x01\0\0";
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\0\0";

/// One whole frame, which borrows its bytes from the input.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub is_sasl: bool,
    pub channel: u16,
    /// The performative's descriptor and its list of fields. A frame without one only keeps the
    /// connection alive.
    pub performative: Option<(u64, Value<'a>)>,
    pub payload: &'a [u8],
    /// The frame's size, including its header.
    pub size: usize,
}

/// The frame at the front, once all of it has come. One that is too large is refused on its header.
#[inline]
pub fn frame(bytes: &[u8], max_size: usize) -> Result<Option<Frame<'_>>, Fault> {
    let Some(&[a, b, c, d, offset, kind, high, low]) = bytes.first_chunk() else { return Ok(None) };
    let (size, offset) = (u32::from_be_bytes([a, b, c, d]) as usize, 4 * usize::from(offset));
    if size > max_size {
        return Err(Fault::new(
            condition::FRAMING_ERROR,
            format!("a frame has {size} bytes; the limit is {max_size}"),
        ));
    } else if !(8..=size).contains(&offset) || kind > 1 {
        return Err(Fault::new(condition::FRAMING_ERROR, "a frame's header is malformed"));
    }
    let Some(mut payload) = bytes.get(offset..size) else { return Ok(None) };
    let performative =
        if payload.is_empty() { None } else { Some(Value::read_described(&mut payload)?) };
    Ok(Some(Frame {
        is_sasl: kind == 1,
        channel: u16::from_be_bytes([high, low]),
        performative,
        payload,
        size,
    }))
}

/// Writes a frame whose performative has the descriptor `code`. The parts of `payload` follow that.
#[inline]
pub fn write_frame(
    out: &mut Vec<u8>,
    channel: u16,
    code: u64,
    fields: impl FnOnce(&mut Writer<'_>),
    payload: &[&[u8]],
) {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, 0, high, low]);
    Writer::new(out).list(code, fields);
    payload.iter().for_each(|part| out.extend_from_slice(part));
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// Writes a frame with no payload.
#[inline]
pub fn write_performative(
    out: &mut Vec<u8>,
    channel: u16,
    code: u64,
    fields: impl FnOnce(&mut Writer<'_>),
) {
    write_frame(out, channel, code, fields, &[]);
}

pub fn write_sasl_frame(out: &mut Vec<u8>, code: u64, fields: impl FnOnce(&mut Writer<'_>)) {
    let start = out.len();
    write_performative(out, 0, code, fields);
    out[start + 5] = 1;
}
