//! The two directions of a link's gRPC stream, and the frames of the handshake on them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tonic::Streaming;

use super::compression::{Compressor, Decompressor, max_compressed_bytes};
use crate::network::error::LinkError;
use crate::network::link::{Framing, MAX_CHUNK_BYTES, MAX_WINDOW_BYTES};
use crate::network::wire::{decode_handshake, encode_frame};
use crate::proto::link::{Chunk, Compression, Receipt, frame};
use crate::tls::Names;
use crate::transport::silence::Activity;

/// The largest gRPC message that a link accepts.
pub const MAX_ENCODED_CHUNK_BYTES: usize = max_compressed_bytes(MAX_CHUNK_BYTES) + 64;
/// Closes a connection that has outlived its link, or that never had one.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// Enough to keep a fast, long line busy.
pub const HTTP2_WINDOW_BYTES: u32 = MAX_WINDOW_BYTES;
pub const HTTP2_FRAME_BYTES: u32 = 128 << 10;

/// The two directions of a connection to another router.
pub struct Connection {
    pub reader: ChunkReader,
    pub writer: ChunkWriter,
    pub activity: Arc<Activity>,
    pub address: String,
    /// The names in the other router's certificate, if it showed one.
    pub names: Option<Names>,
}

fn closed_by_peer() -> LinkError {
    LinkError::Transport("the other router closed the link".into())
}

impl Connection {
    /// Compresses all the chunks that follow, in both directions.
    pub fn start_compression(&mut self) {
        self.writer.compressor = Some(Compressor::new());
        self.reader.decompressor = Some(Decompressor::new());
    }
}

pub struct ChunkWriter {
    chunks: mpsc::Sender<Chunk>,
    /// What this router says of compression in its handshake.
    pub compression: Compression,
    compressor: Option<Compressor>,
}

impl ChunkWriter {
    pub fn channel(uses_compression: bool) -> (Self, mpsc::Receiver<Chunk>) {
        let (chunks, receiver) = mpsc::channel(8);
        let compression =
            if uses_compression { Compression::Wanted } else { Compression::Accepted };
        (Self { chunks, compression, compressor: None }, receiver)
    }

    pub fn is_compressing(&self) -> bool {
        self.compressor.is_some()
    }

    pub async fn send(&mut self, mut chunk: Chunk) -> Result<(), LinkError> {
        if let Some(compressor) = self.compressor.as_mut().filter(|_| !chunk.data.is_empty()) {
            chunk.data = compressor.compress(&chunk.data)?;
        }
        self.chunks.send(chunk).await.map_err(|_| closed_by_peer())
    }

    /// Sends a frame of the handshake. Its receipt offers [`Framing::Paced`].
    pub async fn send_handshake_frame(&mut self, kind: frame::Kind) -> Result<(), LinkError> {
        let (receipt, compression) = (Some(Receipt::default()), self.compression.into());
        self.send(Chunk { data: encode_frame(kind), receipt, compression, ..Chunk::default() })
            .await
    }
}

/// What the chunks of the other router's handshake offer.
pub struct Offers {
    pub framing: Framing,
    pub compression: Compression,
}

pub struct ChunkReader {
    chunks: Streaming<Chunk>,
    decompressor: Option<Decompressor>,
}

impl ChunkReader {
    pub fn new(chunks: Streaming<Chunk>) -> Self {
        Self { chunks, decompressor: None }
    }

    pub async fn next(&mut self) -> Result<Chunk, LinkError> {
        let chunk = self.chunks.message().await;
        let mut chunk = chunk
            .map_err(|status| LinkError::Transport(crate::cause::of(&status)))?
            .ok_or_else(closed_by_peer)?;
        if let Some(decompressor) = self.decompressor.as_mut().filter(|_| !chunk.data.is_empty()) {
            chunk.data = decompressor.decompress(&chunk.data)?;
        }
        Ok(chunk)
    }

    /// Reads a frame of the handshake, which must fit into one chunk.
    pub async fn next_handshake_frame(&mut self) -> Result<(frame::Kind, Offers), LinkError> {
        let chunk = self.next().await?;
        let framing = if chunk.receipt.is_some() { Framing::Paced } else { Framing::Plain };
        let offers = Offers { framing, compression: chunk.compression() };
        match if chunk.more { None } else { decode_handshake(chunk.data)?.kind } {
            Some(frame::Kind::Refusal(reason)) => Err(LinkError::Refused(reason)),
            Some(kind) => Ok((kind, offers)),
            None => Err(LinkError::Malformed("no handshake")),
        }
    }
}
