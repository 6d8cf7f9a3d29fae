//! Limits an HTTP or gRPC connection to 10 seconds and 64 KiB until its peer has logged in.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::accepted::{Accepted, Incoming, LOGIN_TIME, Stream};
use super::http_connection::HttpConnection;

const MAX_BYTES: usize = 64 << 10;
/// The length of HTTP/2's preface, and less than any HTTP request.
const PREFACE_BYTES: usize = 24;

/// How far a connection has come towards its two limits.
struct Limits {
    deadline: Pin<Box<Sleep>>,
    read_bytes: usize,
}

/// A stream that enforces the limits, until [`HttpConnection::mark_authenticated`] lifts them.
pub struct PreAuthLimit {
    stream: Stream,
    pub http_connection: Arc<HttpConnection>,
    /// `None` once the limits are lifted.
    limits: Option<Limits>,
    /// If this is `false`, the limits are lifted as soon as [`PREFACE_BYTES`] have been read.
    needs_login: bool,
    _slot: Arc<()>,
}

impl PreAuthLimit {
    /// Waits for the next connection that the listener has room for. Once the router stops, it
    /// waits for ever.
    pub async fn next(incoming: &mut Incoming, needs_login: impl Fn() -> bool) -> Self {
        while let Some(Accepted { stream, peer, slot }) = incoming.recv().await {
            // The listener has counted and logged the refusal.
            let Some(slot) = slot else { continue };
            return Self {
                stream,
                http_connection: Arc::new(HttpConnection::new(peer)),
                limits: Some(Limits {
                    deadline: Box::pin(tokio::time::sleep(LOGIN_TIME)),
                    read_bytes: 0,
                }),
                needs_login: needs_login(),
                _slot: slot,
            };
        }
        std::future::pending().await
    }

    /// All of a listener's connections, as the stream that tonic serves.
    pub fn all(
        incoming: Incoming,
        needs_login: impl Fn() -> bool,
    ) -> impl futures_util::Stream<Item = io::Result<Self>> {
        futures_util::stream::unfold(
            (incoming, needs_login),
            |(mut incoming, needs_login)| async move {
                let next = Self::next(&mut incoming, &needs_login).await;
                Some((Ok(next), (incoming, needs_login)))
            },
        )
    }
}

impl tonic::transport::server::Connected for PreAuthLimit {
    type ConnectInfo = Arc<HttpConnection>;

    fn connect_info(&self) -> Arc<HttpConnection> {
        self.http_connection.clone()
    }
}

impl AsyncRead for PreAuthLimit {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, http_connection, limits, needs_login, .. } = self.get_mut();
        limits.take_if(|Limits { read_bytes, .. }| {
            http_connection.reader.register(context.waker());
            http_connection.is_authenticated.load(Ordering::Acquire)
                || (!*needs_login && *read_bytes >= PREFACE_BYTES)
        });
        let Some(Limits { deadline, read_bytes }) = limits else {
            return Pin::new(stream).poll_read(context, buffer);
        };
        if deadline.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "no login within 10 seconds",
            )));
        } else if *read_bytes >= MAX_BYTES {
            // A client may send ahead while its password is being checked.
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(stream).poll_read(context, buffer))?;
        *read_bytes += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PreAuthLimit {
    crate::transport::write_through!(stream);
}
