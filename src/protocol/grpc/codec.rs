//! The server's codec. Published messages pass through it in their encoding, which
//! [`super::inbound`] reads in place. Deliveries do not pass through it: see [`super::body`].

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use super::convert::invalid;
use crate::proto::v1;

/// The limit for every request but a `PublishRequest`. Two bytes on the wire can decode to many, so
/// this bounds the memory that a request takes.
const MAX_SMALL_REQUEST_BYTES: usize = 256 << 10;

/// An undecoded [`v1::PublishRequest`]. `build.rs` makes the generated server use this type.
pub struct PublishRequest(pub Bytes);

pub trait Request: Sized + Send + 'static {
    fn read(bytes: Bytes) -> Result<Self, Status>;
}

pub trait Response: Send + 'static {
    fn write(self, out: &mut EncodeBuf<'_>) -> Result<(), Status>;
}

fn read_small<T: Message + Default>(bytes: Bytes) -> Result<T, Status> {
    match bytes.len() {
        ..=MAX_SMALL_REQUEST_BYTES => T::decode(bytes).map_err(invalid),
        size => Err(invalid(format!(
            "the request has {size} bytes; the limit is {MAX_SMALL_REQUEST_BYTES}"
        ))),
    }
}

fn write_small(response: &impl Message, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
    response.encode(out).map_err(|error| Status::internal(error.to_string()))
}

impl Request for PublishRequest {
    fn read(bytes: Bytes) -> Result<Self, Status> {
        Ok(Self(bytes))
    }
}

impl Request for v1::SubscribeRequest {
    fn read(bytes: Bytes) -> Result<Self, Status> {
        read_small(bytes)
    }
}

impl Request for v1::UnsubscribeRequest {
    fn read(bytes: Bytes) -> Result<Self, Status> {
        read_small(bytes)
    }
}

impl Response for v1::SubscribeResponse {
    fn write(self, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        write_small(&self, out)
    }
}

impl Response for v1::PublishResponse {
    fn write(self, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        write_small(&self, out)
    }
}

impl Response for v1::UnsubscribeResponse {
    fn write(self, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        write_small(&self, out)
    }
}

/// The codec for responses `T` and requests `U`. `build.rs` makes the generated server use it.
pub struct ServerCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for ServerCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Response, U: Request> Codec for ServerCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T: Response, U> Encoder for ServerCodec<T, U> {
    type Item = T;
    type Error = Status;

    fn encode(&mut self, response: T, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        response.write(out)
    }
}

impl<T, U: Request> Decoder for ServerCodec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        U::read(buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }
}
