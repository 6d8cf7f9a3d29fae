//! The trait that a protocol's connection implements, and the loop that runs it on a socket.

use std::future::poll_fn;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::transport::Transport;
use crate::message::{Now, Uptime};

/// How long a closed connection's input is still read and discarded.
const LINGER: Duration = Duration::from_millis(500);
/// A later deadline is reached in several waits, so that the timer cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 24 * 3600);

/// One connection, with no socket and no clock: bytes and the time go in, and bytes come out.
pub trait StateMachine: Send {
    /// The buffer to append the client's bytes to, unless the connection cannot take any now.
    fn input(&mut self) -> Option<&mut Vec<u8>>;

    /// Bytes have been appended to [`Self::input`].
    fn note_received(&mut self, now: Uptime);

    /// The client will send nothing more. The bytes that have come are still handled.
    fn hang_up(&mut self);

    /// Does all that can be done now, and returns whether another call might do more at once.
    /// `waker` is woken when the broker has more for the connection.
    fn advance(&mut self, now: Now, waker: &Waker) -> bool;

    /// The bytes that may be sent now.
    fn unsent(&self) -> &[u8];

    /// If the bytes that may be sent lie in several pieces, the first of those pieces. Otherwise none.
    fn unsent_pieces(&self) -> Vec<IoSlice<'_>> {
        Vec::new()
    }

    /// The first `bytes` of [`Self::unsent`] or of [`Self::unsent_pieces`] have been sent.
    fn note_sent(&mut self, bytes: usize, now: Uptime);

    /// When `advance` must be called if nothing else happens.
    fn deadline(&self, now: Uptime) -> Uptime;

    /// Starts to close the connection, because the router is stopping.
    fn shut_down(&mut self, now: Now);

    /// Whether the connection has closed, and its last bytes are sent or the time for them is up.
    fn is_finished(&self, now: Uptime) -> bool;

    /// Logs why the router closed the connection, unless the cause is routine or is logged already.
    fn report(self, address: SocketAddr);
}

/// Runs a connection to its end. `slot` counts towards the listener's `max-connections` until
/// then.
#[expect(
    clippy::manual_async_fn,
    reason = "an async fn holds its arguments twice, for each connection"
)]
pub(super) fn drive(
    mut transport: impl Transport,
    mut connection: impl StateMachine,
    address: SocketAddr,
    slot: Option<Arc<()>>,
    stopping: impl Future<Output = ()> + Send,
) -> impl Future<Output = ()> + Send {
    async move {
        exchange(&mut transport, &mut connection, pin!(stopping)).await;
        drop(slot);
        connection.report(address);
        Box::pin(linger(transport)).await
    }
}

/// Reads, advances and writes, until the connection is finished.
async fn exchange(
    transport: &mut impl Transport,
    connection: &mut impl StateMachine,
    mut stopping: Pin<&mut impl Future<Output = ()>>,
) {
    let mut timer = pin!(sleep(Duration::ZERO));
    let (mut timer_set_for, mut stopped, mut can_send) = (Uptime::NEVER, false, true);
    poll_fn(move |context| {
        let now = Now::read();
        if !stopped && stopping.as_mut().poll(context).is_ready() {
            stopped = true;
            connection.shut_down(now);
        }
        // One round reads once and writes once. A second round finds out whether there is more to
        // do, and if there is, other tasks get their turn first.
        for _ in 0..2 {
            let mut busy = false;
            if let Some(Poll::Ready(received)) =
                connection.input().map(|input| transport.poll_receive(context, input))
            {
                busy = true;
                if matches!(received, Ok(1..)) {
                    connection.note_received(now.uptime)
                } else {
                    connection.hang_up()
                }
            }
            let could_read = connection.input().is_some();
            busy |= connection.advance(now, context.waker());
            // After a failed write the output is discarded, but the client's input is still read.
            let sent = if can_send {
                transport
                    .poll_send_pieces(context, connection.unsent(), || connection.unsent_pieces())
            } else {
                Poll::Ready(Ok(connection.unsent().len()))
            };
            match sent {
                Poll::Ready(Ok(0)) | Poll::Pending => {}
                Poll::Ready(Ok(bytes)) => {
                    connection.note_sent(bytes, now.uptime);
                    busy = true;
                }
                Poll::Ready(Err(_)) => (can_send, busy) = (false, true),
            }
            if connection.is_finished(now.uptime) {
                return Poll::Ready(());
            }
            if busy || (!could_read && connection.input().is_some()) {
                continue;
            }
            // The timer is moved only to an earlier deadline. If it fires too early it is set
            // again, which costs less than moving it for every packet.
            let deadline = connection.deadline(now.uptime);
            if deadline < timer_set_for || (timer_set_for != Uptime::NEVER && timer.is_elapsed()) {
                timer_set_for = deadline;
                let wait = deadline.since(now.uptime).min(LONGEST_WAIT);
                timer.as_mut().reset(Instant::now() + wait);
            }
            if timer_set_for == Uptime::NEVER || timer.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Discards input until the client closes too. Closing with bytes unread would reset the
/// connection, and the last packets could be lost.
async fn linger(mut transport: impl Transport) {
    let mut unread = Vec::new();
    let linger = async {
        let _ = poll_fn(|context| transport.poll_finish(context)).await;
        while matches!(
            poll_fn(|context| transport.poll_receive(context, &mut unread)).await,
            Ok(1..)
        ) {
            unread.clear();
        }
    };
    let _ = timeout(LINGER, linger).await;
}
