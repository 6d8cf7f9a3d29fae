//! A connection to a router that fails when nothing at all arrives. On a slow line a ping or its
//! answer waits behind the data, so a ping's round trip says nothing about the router's health.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Seconds are counted one by one, so that a pause of this process is not taken for silence.
const MAX_SILENT_SECONDS: u32 = 10;

/// A TCP stream whose reads fail after [`MAX_SILENT_SECONDS`] with no sign of life from the router.
pub struct Socket {
    stream: TcpStream,
    /// Lets the code that opens a stream tell a slow line from a server that does not answer.
    pub received_bytes: Arc<AtomicU64>,
    seconds: Interval,
    silent_seconds: u32,
    is_write_blocked: bool,
}

/// Returns an interval that first ticks after one period, and does not make up for ticks that it has missed.
pub fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

impl Socket {
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
            .await
            .map_err(|_| io::Error::other("no answer within 3 seconds"))??;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            received_bytes: Arc::default(),
            seconds: every(Duration::from_secs(1)),
            silent_seconds: 0,
            is_write_blocked: false,
        })
    }

    /// A blocked write that proceeds is a sign of life, since the router must have read something.
    fn note_write<T>(&mut self, written: Poll<T>) -> Poll<T> {
        if std::mem::replace(&mut self.is_write_blocked, written.is_pending()) && written.is_ready()
        {
            self.silent_seconds = 0;
        }
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if Pin::new(&mut self.stream).poll_read(context, buffer)?.is_ready() {
            self.received_bytes
                .fetch_add((buffer.filled().len() - before) as u64, Ordering::Relaxed);
            self.silent_seconds = 0;
            return Poll::Ready(Ok(()));
        }
        while self.silent_seconds < MAX_SILENT_SECONDS {
            ready!(self.seconds.poll_tick(context));
            self.silent_seconds += 1;
        }
        let cause = "nothing has come from the router for 10 seconds";
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
