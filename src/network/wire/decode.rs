//! Decodes a frame within a bound on memory. An element of a list takes two bytes on the wire and
//! up to 72 once decoded, so the elements are counted first.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::network::error::LinkError;
use crate::proto::link::Frame;

/// The memory that the elements of one frame's lists may take, not counting their contents. That is
/// room for two million patterns or topics in an announcement.
const MAX_LIST_BYTES: usize = 64 << 20;
/// Every list but an announcement's is short, so its elements are charged more than they take.
const ELEMENT_BYTES: usize = 256;
/// The charge for an element of an announcement's list.
const ANNOUNCED_BYTES: usize = 32;

const UNDECODABLE: LinkError = LinkError::Malformed("a frame that cannot be decoded");

/// A field of `link.proto` that is a list, or a message with a list somewhere inside.
struct Field {
    number: u32,
    /// The bytes that are charged each time the field occurs.
    cost: usize,
    fields: &'static [Field],
}

const fn list(number: u32, cost: usize) -> Field {
    Field { number, cost, fields: &[] }
}

const fn message(number: u32, fields: &'static [Field]) -> Field {
    Field { number, cost: 0, fields }
}

/// A list of messages that have lists themselves.
const fn nested(number: u32, fields: &'static [Field]) -> Field {
    Field { number, cost: ELEMENT_BYTES, fields }
}

const ROOT_FILTER: &[Field] = &[list(2, ELEMENT_BYTES)];
const ROUTES: &[Field] = &[nested(1, &[list(2, ELEMENT_BYTES)])];
const ANNOUNCEMENT: &[Field] = &[
    list(3, ANNOUNCED_BYTES),
    list(4, ANNOUNCED_BYTES),
    list(5, ANNOUNCED_BYTES),
    list(6, ANNOUNCED_BYTES),
    message(7, ROOT_FILTER),
    list(8, ELEMENT_BYTES),
    list(9, ANNOUNCED_BYTES),
    message(11, &[list(3, ELEMENT_BYTES), nested(4, &[list(2, ELEMENT_BYTES)])]),
];
const PROGRESS: &[Field] =
    &[list(1, ANNOUNCED_BYTES), nested(2, &[list(2, ANNOUNCED_BYTES)]), list(3, ANNOUNCED_BYTES)];
const DEMANDS: &[Field] = &[nested(2, &[list(4, ANNOUNCED_BYTES)])];
const HUB_REPORT: &[Field] =
    &[nested(3, &[message(3, ROOT_FILTER), list(4, ANNOUNCED_BYTES)]), list(5, ELEMENT_BYTES)];
const LANE_DATA: &[Field] = &[list(4, ELEMENT_BYTES)];
const RETAINED_WANT: &[Field] = &[message(2, ROOT_FILTER)];
const RETAINED_PAGE: &[Field] = &[list(3, ELEMENT_BYTES), message(4, ROOT_FILTER)];
const ROUTED: &[Field] = &[
    list(2, ELEMENT_BYTES),
    message(4, ANNOUNCEMENT),
    message(6, LANE_DATA),
    message(8, RETAINED_WANT),
    message(9, RETAINED_PAGE),
    message(10, PROGRESS),
    message(11, DEMANDS),
    message(12, &[list(2, ELEMENT_BYTES)]),
    message(13, HUB_REPORT),
];
const FRAME: &[Field] = &[message(4, ROUTES), message(5, ROUTED)];

pub fn decode_frame(encoded: Bytes) -> Result<Frame, LinkError> {
    decode_within(encoded, MAX_LIST_BYTES)
}

/// Decodes a frame from a router that has not yet proved who it is. No frame of the handshake has a
/// list, so none is allowed.
pub fn decode_handshake(encoded: Bytes) -> Result<Frame, LinkError> {
    decode_within(encoded, 0)
}

fn decode_within(encoded: Bytes, mut budget: usize) -> Result<Frame, LinkError> {
    charge(&encoded, FRAME, &mut budget)?;
    Frame::decode(encoded).map_err(|_| UNDECODABLE)
}

/// Walks an encoded message without decoding it, and takes the cost of each list element from
/// `budget`.
fn charge(mut encoded: &[u8], fields: &[Field], budget: &mut usize) -> Result<(), LinkError> {
    while !encoded.is_empty() {
        let (number, wire_type) = decode_key(&mut encoded).map_err(|_| UNDECODABLE)?;
        let field = fields.iter().find(|field| field.number == number);
        let Some(field) = field.filter(|_| wire_type == WireType::LengthDelimited) else {
            skip_field(wire_type, number, &mut encoded, DecodeContext::default())
                .map_err(|_| UNDECODABLE)?;
            continue;
        };
        let length = decode_varint(&mut encoded).ok().and_then(|length| length.try_into().ok());
        let inside = length.and_then(|length| encoded.split_off(..length)).ok_or(UNDECODABLE)?;
        *budget = budget
            .checked_sub(field.cost)
            .ok_or(LinkError::Malformed("a frame whose lists are too long"))?;
        if !field.fields.is_empty() {
            charge(inside, field.fields, budget)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Empty elements of the list at the end of a path of field numbers.
    fn frame_with(path: &[u8], elements: usize) -> Bytes {
        let key = |number: &u8| number << 3 | 2;
        let (list, outer) = path.split_last().unwrap();
        let wrap = |inside: Vec<u8>, number| {
            let mut encoded = vec![key(number)];
            prost::encode_length_delimiter(inside.len(), &mut encoded).unwrap();
            [encoded, inside].concat()
        };
        outer.iter().rev().fold([key(list), 0].repeat(elements), wrap).into()
    }

    #[test]
    fn every_list_of_the_protocol_is_bounded() {
        let lists: [&[u8]; 28] = [
            &[4, 1],
            &[4, 1, 2],
            &[5, 2],
            &[5, 4, 3],
            &[5, 4, 4],
            &[5, 4, 5],
            &[5, 4, 6],
            &[5, 4, 7, 2],
            &[5, 4, 8],
            &[5, 4, 9],
            &[5, 6, 4],
            &[5, 8, 2, 2],
            &[5, 9, 3],
            &[5, 9, 4, 2],
            &[5, 4, 11, 3],
            &[5, 4, 11, 4],
            &[5, 4, 11, 4, 2],
            &[5, 10, 1],
            &[5, 10, 2],
            &[5, 10, 2, 2],
            &[5, 10, 3],
            &[5, 11, 2],
            &[5, 11, 2, 4],
            &[5, 12, 2],
            &[5, 13, 3],
            &[5, 13, 3, 3, 2],
            &[5, 13, 3, 4],
            &[5, 13, 5],
        ];
        let too_long = Err(LinkError::Malformed("a frame whose lists are too long"));
        for path in lists {
            assert!(decode_within(frame_with(path, 10), 4096).is_ok(), "{path:?}");
            assert_eq!(decode_within(frame_with(path, 200), 4096), too_long, "{path:?}");
            assert_eq!(decode_handshake(frame_with(path, 1)), too_long, "{path:?}");
        }
        assert_eq!(decode_frame(frame_with(&[5, 6, 4], 300_000)), too_long);
        // One of the declared lists is reached in four ways.
        let declared = include_str!("../../../proto/martlet/link/v1/link.proto");
        assert_eq!(
            declared.matches("  repeated ").count(),
            lists.len() - 3,
            "a new list needs a bound"
        );
    }

    #[test]
    fn a_frame_that_is_cut_short_is_refused() {
        let whole = frame_with(&[5, 6, 4], 3);
        (1..whole.len())
            .for_each(|end| assert_eq!(decode_frame(whole.slice(..end)), Err(UNDECODABLE)));
    }
}
