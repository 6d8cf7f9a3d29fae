//! Treats the bytes that arrive from an instance as its signs of life.
//!
//! On a slow line a heartbeat or a ping can lie behind many seconds of data, in buffers that the
//! sender cannot reach. So each connection between instances counts the bytes that it reads, and is
//! dead only when none arrive. Both ends send a keep-alive, called a pulse, each second.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep};

use crate::proto::replica::Empty;

const SECOND: Duration = Duration::from_secs(1);
const MAX_SILENT_SECONDS: u32 = 5;
/// If an instance sends this much in a second, its pulse on one connection may be waiting behind
/// the data of its other connections. An idle Raft group sends less.
const BUSY_BYTES: u64 = 8 << 10;
/// Pulses and pings come to less than this between two calls of [`Traffic::active`].
const ACTIVE_BYTES: u64 = 256;

/// A stream of one keep-alive each second, until `end` resolves.
pub fn pulses(end: impl Future<Output = ()> + Send) -> impl Stream<Item = Empty> + Send {
    futures_util::stream::repeat(()).then(|()| sleep(SECOND)).map(|()| Empty {}).take_until(end)
}

/// Counts the bytes read from each instance, on all of its connections together.
#[derive(Default)]
pub struct Traffic(Mutex<BTreeMap<String, InstanceTraffic>>);

#[derive(Default)]
struct InstanceTraffic {
    /// The bytes read from the instance. Each of its connections holds a clone.
    bytes: Arc<AtomicU64>,
    /// The count at the last call of [`Traffic::active`].
    seen: u64,
}

impl Traffic {
    /// Counts a connection's bytes towards an instance, once the other end has proved that name.
    pub fn attribute(&self, read_counter: &ReadCounter, name: &str) {
        read_counter
            .instance_bytes
            .get_or_init(|| self.0.lock().entry(name.into()).or_default().bytes.clone());
    }

    /// The instances that data has come from since the last call.
    pub fn active(&self) -> Vec<String> {
        let mut active = Vec::new();
        self.0.lock().retain(|name, InstanceTraffic { bytes, seen }| {
            let bytes_now = bytes.load(Relaxed);
            if bytes_now - std::mem::replace(seen, bytes_now) >= ACTIVE_BYTES {
                active.push(name.clone());
            }
            Arc::strong_count(bytes) > 1
        });
        active
    }
}

/// Counts the bytes that one connection has read.
#[derive(Default)]
pub struct ReadCounter {
    bytes: AtomicU64,
    instance_bytes: OnceLock<Arc<AtomicU64>>,
}

impl ReadCounter {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.instance_bytes.get().inspect(|total| _ = total.fetch_add(bytes, Relaxed));
    }
}

/// A connection that counts the bytes that it reads, and fails when it has been silent for too
/// long.
pub struct MonitoredStream<S> {
    pub stream: S,
    pub read_counter: Arc<ReadCounter>,
    /// Silence is counted in ticks of this interval, so a pause of this machine is not taken for
    /// silence.
    seconds: Interval,
    silent_seconds: u32,
    /// The instance's bytes as of the last second.
    instance_bytes: u64,
}

impl<S> MonitoredStream<S> {
    pub fn new(stream: S) -> Self {
        let mut seconds = interval_at(Instant::now() + SECOND, SECOND);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { stream, read_counter: Arc::default(), seconds, silent_seconds: 0, instance_bytes: 0 }
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<io::Error> {
        while self.silent_seconds < MAX_SILENT_SECONDS {
            ready!(self.seconds.poll_tick(context));
            let bytes =
                self.read_counter.instance_bytes.get().map_or(0, |bytes| bytes.load(Relaxed));
            let is_busy = bytes - std::mem::replace(&mut self.instance_bytes, bytes) >= BUSY_BYTES;
            self.silent_seconds = if is_busy { 0 } else { self.silent_seconds + 1 };
        }
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, "nothing has come for 5 seconds"))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for MonitoredStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let Poll::Ready(read) = Pin::new(&mut self.stream).poll_read(context, buffer) else {
            return self.poll_silence(context).map(Err);
        };
        self.read_counter.add((buffer.filled().len() - before) as u64);
        self.silent_seconds = 0;
        Poll::Ready(read)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for MonitoredStream<S> {
    crate::transport::write_through!(stream);
}
