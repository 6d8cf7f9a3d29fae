//! The streams that a connection's bytes travel on: plain TCP, and boxed streams such as TLS. MQTT
//! adds WebSocket.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

use crate::transport::listen::Io;

const MIN_READ_BYTES: usize = 512;
/// More would no longer be in the processor's cache when it is decoded.
const MAX_READ_BYTES: usize = 256 << 10;

/// A stream of bytes to and from one client.
pub trait Transport: Send {
    /// Appends the bytes that have arrived, and returns how many. 0 means that the stream has
    /// ended.
    fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>>;

    /// Returns how many bytes were taken. With no bytes, it only flushes those that were taken
    /// before.
    fn poll_send(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// As [`Self::poll_send`]. A transport that can gather pieces sends those instead, if there are any.
    fn poll_send_pieces<'a>(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
        _pieces: impl FnOnce() -> Vec<IoSlice<'a>>,
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, bytes)
    }

    /// Closes the sending direction.
    fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// The buffer grows with the bytes that arrive, never with the size that a packet declares.
fn poll_read(
    stream: &mut impl Io,
    context: &mut Context<'_>,
    buffer: &mut Vec<u8>,
) -> Poll<io::Result<usize>> {
    buffer.reserve(MIN_READ_BYTES);
    let received = ready!(tokio_util::io::poll_read_buf(Pin::new(stream), context, buffer))?;
    if buffer.len() == buffer.capacity() && buffer.len() < MAX_READ_BYTES {
        buffer.reserve(buffer.len());
    }
    Poll::Ready(Ok(received))
}

impl Transport for Box<dyn Io> {
    fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        poll_read(self, context, buffer)
    }

    fn poll_send(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            Pin::new(self).poll_flush(context).map_ok(|()| 0)
        } else {
            Pin::new(self).poll_write(context, bytes)
        }
    }

    fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self).poll_shutdown(context)
    }
}

impl Transport for TcpStream {
    /// Waits for data before it reserves room, so that an idle connection holds no buffer.
    fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_read_ready(context))?;
        poll_read(self, context, buffer)
    }

    fn poll_send(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            Poll::Ready(Ok(0))
        } else {
            Pin::new(self).poll_write(context, bytes)
        }
    }

    fn poll_send_pieces<'a>(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
        pieces: impl FnOnce() -> Vec<IoSlice<'a>>,
    ) -> Poll<io::Result<usize>> {
        match &pieces()[..] {
            [] => self.poll_send(context, bytes),
            pieces => Pin::new(self).poll_write_vectored(context, pieces),
        }
    }

    fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self).poll_shutdown(context)
    }
}
