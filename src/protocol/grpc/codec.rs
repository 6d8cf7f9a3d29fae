//! Looks at a request before it is decoded. Two bytes on the wire can decode to a struct of
//! hundreds, so a limit on bytes alone would not bound the memory that a request takes.

use std::marker::PhantomData;

use bytes::Buf;
use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::proto::v1;

const MAX_MESSAGES: usize = 65_536;
const MAX_PROPERTIES: usize = 262_144;
const MAX_SMALL_REQUEST_BYTES: usize = 256 << 10;
/// `PublishRequest.batch`, `PublishBatch.messages` and `Message.properties`.
const NESTED_TAGS: [u32; 3] = [2, 3, 7];

pub trait Screened: prost::Message + Default + Send + 'static {
    fn screen(bytes: &[u8]) -> Result<(), Status> {
        match bytes.len() {
            ..=MAX_SMALL_REQUEST_BYTES => Ok(()),
            size => Err(Status::invalid_argument(format!(
                "the request has {size} bytes; the limit is {MAX_SMALL_REQUEST_BYTES}"
            ))),
        }
    }
}

impl Screened for v1::SubscribeRequest {}
impl Screened for v1::UnsubscribeRequest {}

impl Screened for v1::PublishRequest {
    fn screen(bytes: &[u8]) -> Result<(), Status> {
        if bytes.len() <= 2 * MAX_MESSAGES {
            return Ok(());
        }
        let mut counts = [0; NESTED_TAGS.len()];
        count_nested(bytes, &NESTED_TAGS, &mut counts).map_err(undecodable)?;
        match counts {
            [_, ..=MAX_MESSAGES, ..=MAX_PROPERTIES] => Ok(()),
            _ => Err(Status::invalid_argument(format!(
                "a batch has at most {MAX_MESSAGES} messages and {MAX_PROPERTIES} properties"
            ))),
        }
    }
}

/// Counts the fields with the first tag, within those the fields with the second, and so on.
fn count_nested(mut bytes: &[u8], tags: &[u32], counts: &mut [usize]) -> Result<(), DecodeError> {
    while !tags.is_empty() && !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes)?;
        let from_value = bytes;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
        if tag == tags[0] && wire_type == WireType::LengthDelimited {
            let mut value = &from_value[..from_value.len() - bytes.len()];
            prost::decode_length_delimiter(&mut value)?;
            counts[0] += 1;
            count_nested(value, &tags[1..], &mut counts[1..])?;
        }
    }
    Ok(())
}

fn undecodable(error: DecodeError) -> Status {
    Status::invalid_argument(error.to_string())
}

pub struct ScreeningCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for ScreeningCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: prost::Message + Send + 'static, U: Screened> Codec for ScreeningCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> ProstEncoder<T> {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Screened> Decoder for ScreeningCodec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        U::screen(&bytes)?;
        U::decode(bytes).map(Some).map_err(undecodable)
    }
}
