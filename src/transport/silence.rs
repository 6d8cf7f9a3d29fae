//! Tells a slow connection from a dead one. A ping or its answer can wait behind minutes of data,
//! so every byte that arrives counts as a sign of life, and only silence ends a connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tonic::transport::server::Connected;

/// The time limit is divided into this many checks, all of which must find silence. So a pause of
/// this process is not taken for the peer's silence.
const CHECKS: u32 = 5;

/// Counts the times that something has arrived on a connection.
///
/// TLS yields nothing until a whole record has arrived, which takes 8 seconds at 16 kbit/s. But the
/// socket wakes its reader for every packet, so this type stands in as the reader's waker and
/// counts the wake-ups.
#[derive(Default)]
pub struct Activity {
    count: AtomicU64,
    reader: AtomicWaker,
}

impl Activity {
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    fn note(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
    }
}

impl Wake for Activity {
    fn wake(self: Arc<Self>) {
        self.note();
        self.reader.wake();
    }
}

/// A connection with an idle timeout. Its reads fail once the peer has, for the whole time limit,
/// neither sent anything nor made room in a full socket.
pub struct Watched<S> {
    stream: S,
    activity: Arc<Activity>,
    waker: Waker,
    checks: Interval,
    silent_checks: u32,
    last_count: u64,
    is_write_blocked: bool,
}

impl<S: Unpin> Watched<S> {
    pub fn new(stream: S, limit: Duration) -> Self {
        let mut checks = interval_at(Instant::now() + limit / CHECKS, limit / CHECKS);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let activity = Arc::<Activity>::default();
        let waker = activity.clone().into();
        Self {
            stream,
            activity,
            waker,
            checks,
            silent_checks: 0,
            last_count: 0,
            is_write_blocked: false,
        }
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<io::Error> {
        while self.silent_checks < CHECKS {
            ready!(self.checks.poll_tick(context));
            let count = self.activity.count();
            let is_silent = std::mem::replace(&mut self.last_count, count) == count;
            self.silent_checks = if is_silent { self.silent_checks + 1 } else { 0 };
        }
        let seconds = (self.checks.period() * CHECKS).as_secs();
        let cause = format!("nothing has arrived for {seconds} seconds");
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, cause))
    }

    /// Counts a blocked write that goes on as a sign of life, since the peer must have read.
    fn note_write<T>(&mut self, written: Poll<T>) -> Poll<T> {
        if std::mem::replace(&mut self.is_write_blocked, written.is_pending()) && written.is_ready()
        {
            self.silent_checks = 0;
        }
        written
    }
}

/// What tonic adds to each request on a [`Watched`] connection.
impl<S: Connected> Connected for Watched<S> {
    type ConnectInfo = (S::ConnectInfo, Arc<Activity>);

    fn connect_info(&self) -> Self::ConnectInfo {
        (self.stream.connect_info(), self.activity.clone())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.activity.reader.register(context.waker());
        match Pin::new(&mut this.stream).poll_read(&mut Context::from_waker(&this.waker), buffer) {
            Poll::Pending => this.poll_silence(context).map(Err),
            read => {
                this.activity.note();
                read
            }
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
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
