//! Encodes the packets that a server sends.

use super::primitives::{put_varint, varint_size};
use super::{Ack, Fault, PropertyWriter, Publish, Version, code, property};

/// The most that a Remaining Length can say.
const MAX_BODY_BYTES: usize = (1 << 28) - 1;

fn properties_size(version: Version, properties: &[u8]) -> usize {
    if version == Version::V5 { varint_size(properties.len()) + properties.len() } else { 0 }
}

#[inline]
fn put_properties(out: &mut Vec<u8>, version: Version, properties: &[u8]) {
    if version == Version::V5 {
        put_varint(out, properties.len());
        out.extend_from_slice(properties);
    }
}

/// Writes a packet whose properties lie between the bytes `before` and `after`.
fn write(
    out: &mut Vec<u8>,
    version: Version,
    first_byte: u8,
    before: &[u8],
    properties: &[u8],
    after: &[u8],
) {
    out.push(first_byte);
    put_varint(out, before.len() + properties_size(version, properties) + after.len());
    out.extend_from_slice(before);
    put_properties(out, version, properties);
    out.extend_from_slice(after);
}

/// Returns `false`, having written nothing, if the packet would be larger than `max_size`.
#[inline(always)]
pub fn write_publish(
    out: &mut Vec<u8>,
    version: Version,
    publish: &Publish<'_>,
    max_size: usize,
) -> bool {
    let fits = write_publish_header(out, version, publish, max_size);
    if fits {
        out.extend_from_slice(publish.payload);
    }
    fits
}

/// As [`write_publish`], without the payload, which is to follow.
#[inline(always)]
pub fn write_publish_header(
    out: &mut Vec<u8>,
    version: Version,
    publish: &Publish<'_>,
    max_size: usize,
) -> bool {
    let id_size = if publish.qos > 0 { 2 } else { 0 };
    let body = 2
        + publish.topic.len()
        + id_size
        + properties_size(version, publish.properties)
        + publish.payload.len();
    let size = 1 + varint_size(body) + body;
    if size > max_size || body > MAX_BODY_BYTES || publish.topic.len() > u16::MAX.into() {
        return false;
    }
    let first_byte =
        0x30 | u8::from(publish.dup) << 3 | publish.qos << 1 | u8::from(publish.retain);
    let [high, low] = (publish.topic.len() as u16).to_be_bytes();
    match body {
        ..0x80 => out.extend_from_slice(&[first_byte, body as u8, high, low]),
        0x80..0x4000 => {
            out.extend_from_slice(&[first_byte, body as u8 | 0x80, (body >> 7) as u8, high, low])
        }
        _ => {
            out.push(first_byte);
            put_varint(out, body);
            out.extend_from_slice(&[high, low]);
        }
    }
    out.extend_from_slice(publish.topic);
    if publish.qos > 0 {
        out.extend_from_slice(&publish.id.to_be_bytes());
    }
    put_properties(out, version, publish.properties);
    true
}

/// Before version 5 there is no way to send the code.
#[inline]
pub fn write_ack(out: &mut Vec<u8>, version: Version, kind: Ack, id: u16, code: u8) {
    let (first_byte, [high, low]) =
        ((kind as u8) << 4 | if kind == Ack::Pubrel { 2 } else { 0 }, id.to_be_bytes());
    match version == Version::V5 && code != code::SUCCESS {
        true => out.extend_from_slice(&[first_byte, 3, high, low, code]),
        false => out.extend_from_slice(&[first_byte, 2, high, low]),
    }
}

/// Before version 5 there is only one code for a failure.
pub fn write_suback(out: &mut Vec<u8>, version: Version, id: u16, codes: &[u8]) {
    let codes: Vec<u8> = match version {
        Version::V5 => codes.into(),
        _ => codes.iter().map(|code| code::UNSPECIFIED.min(*code)).collect(),
    };
    write(out, version, 0x90, &id.to_be_bytes(), &[], &codes);
}

/// Before version 5 an UNSUBACK has no codes.
pub fn write_unsuback(out: &mut Vec<u8>, version: Version, id: u16, codes: &[u8]) {
    let codes = if version == Version::V5 { codes } else { &[] };
    write(out, version, 0xb0, &id.to_be_bytes(), &[], codes);
}

/// The size of a version 5 SUBACK or UNSUBACK.
pub fn suback_size(filters: usize) -> usize {
    1 + varint_size(3 + filters) + 3 + filters
}

pub fn write_pingresp(out: &mut Vec<u8>) {
    out.extend_from_slice(&[0xd0, 0]);
}

pub enum Connack<'a> {
    Accepted { session_present: bool, properties: &'a PropertyWriter },
    Refused(&'a Fault),
}

/// The size of a version 5 CONNACK.
pub fn connack_size(properties: &[u8]) -> usize {
    let body = 2 + properties_size(Version::V5, properties);
    1 + varint_size(body) + body
}

/// The Reason String of a fault, if the packet has room for it.
fn reason(fault: &Fault, max_size: usize) -> PropertyWriter {
    let mut properties = PropertyWriter::default();
    if fault.reason.len() + 16 <= max_size {
        properties.text(property::REASON_STRING, &fault.reason);
    }
    properties
}

/// Before version 5, a refusal that has no return code is not answered at all.
pub fn write_connack(out: &mut Vec<u8>, version: Version, connack: Connack<'_>, max_size: usize) {
    match connack {
        Connack::Accepted { session_present, properties } => {
            write(
                out,
                version,
                0x20,
                &[u8::from(session_present && version != Version::V3_1), code::SUCCESS],
                &properties.0,
                &[],
            );
        }
        Connack::Refused(fault) => {
            let code = match fault.code {
                code if version == Version::V5 => code,
                code::UNSUPPORTED_VERSION => 1,
                code::CLIENT_ID_NOT_VALID => 2,
                code::SERVER_UNAVAILABLE
                | code::SERVER_BUSY
                | code::USE_ANOTHER_SERVER
                | code::QUOTA_EXCEEDED => 3,
                code::NOT_AUTHORIZED => 5,
                _ => return,
            };
            write(out, version, 0x20, &[0, code], &reason(fault, max_size).0, &[]);
        }
    }
}

/// Only version 5 lets a server say why it closes.
pub fn write_disconnect(out: &mut Vec<u8>, version: Version, fault: &Fault, max_size: usize) {
    if version == Version::V5 {
        write(out, version, 0xe0, &[fault.code], &reason(fault, max_size).0, &[]);
    }
}
