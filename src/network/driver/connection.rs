//! The two directions of a link's gRPC stream, and the frames of the handshake on them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tonic::Streaming;

use crate::network::error::LinkError;
use crate::network::link::{Framing, MAX_CHUNK_BYTES, MAX_WINDOW_BYTES};
use crate::network::wire::{decode_handshake, encode_frame};
use crate::proto::link::{Chunk, Receipt, frame};
use crate::tls::Names;
use crate::transport::silence::Activity;

/// The largest gRPC message that a link accepts.
pub const MAX_ENCODED_CHUNK_BYTES: usize = MAX_CHUNK_BYTES + 64;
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

pub struct ChunkWriter(mpsc::Sender<Chunk>);

impl ChunkWriter {
    pub fn channel() -> (Self, mpsc::Receiver<Chunk>) {
        let (sender, receiver) = mpsc::channel(8);
        (Self(sender), receiver)
    }

    pub async fn send(&self, chunk: Chunk) -> Result<(), LinkError> {
        self.0.send(chunk).await.map_err(|_| closed_by_peer())
    }

    /// Sends a frame of the handshake. Its receipt offers [`Framing::Paced`].
    pub async fn send_handshake_frame(&self, kind: frame::Kind) -> Result<(), LinkError> {
        let receipt = Some(Receipt::default());
        self.send(Chunk { data: encode_frame(kind), receipt, ..Chunk::default() }).await
    }
}

pub struct ChunkReader(pub Streaming<Chunk>);

impl ChunkReader {
    pub async fn next(&mut self) -> Result<Chunk, LinkError> {
        let chunk = self.0.message().await;
        chunk
            .map_err(|status| LinkError::Transport(crate::cause::of(&status)))?
            .ok_or_else(closed_by_peer)
    }

    /// Reads a frame of the handshake, which must fit into one chunk. It also returns the framing
    /// that the chunk offers.
    pub async fn next_handshake_frame(&mut self) -> Result<(frame::Kind, Framing), LinkError> {
        let Chunk { data, more, receipt, .. } = self.next().await?;
        let framing = if receipt.is_some() { Framing::Paced } else { Framing::Plain };
        match if more { None } else { decode_handshake(data)?.kind } {
            Some(frame::Kind::Refusal(reason)) => Err(LinkError::Refused(reason)),
            Some(kind) => Ok((kind, framing)),
            None => Err(LinkError::Malformed("no handshake")),
        }
    }
}
