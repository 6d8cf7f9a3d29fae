//! One `Subscribe` call. Acknowledgements and credit collect in one `Flow` request until the
//! connection is ready to send it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Interval;
use tokio_stream::Stream;
use tonic::{Status, Streaming};

use crate::connect::{Stub, broken_stream};
use crate::proto::v1::subscribe_response::Kind;
use crate::proto::v1::{
    Flow, OpenSubscription, SubscribeRequest, SubscribeResponse, Subscribed, subscribe_request,
};
use crate::socket::every;

/// The router's ping may wait behind a long download, so the client sends an empty `Flow` this
/// often as a sign of life.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// The requests that have still to be sent.
#[derive(Default)]
struct Outgoing {
    open: Option<OpenSubscription>,
    flow: Option<Flow>,
    /// Every delivery up to this tag is acknowledged.
    acked_through: u64,
    closed: bool,
    waker: Option<Waker>,
}

/// The request stream, which the connection polls.
struct Requests {
    outgoing: Arc<Mutex<Outgoing>>,
    heartbeats: Interval,
}

impl Stream for Requests {
    type Item = SubscribeRequest;

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<SubscribeRequest>> {
        let Self { outgoing, heartbeats } = self.get_mut();
        let mut outgoing = outgoing.lock();
        let open = outgoing.open.take().map(subscribe_request::Kind::Open);
        let mut kind = open.or_else(|| outgoing.flow.take().map(subscribe_request::Kind::Flow));
        if kind.is_none() && !outgoing.closed && heartbeats.poll_tick(context).is_ready() {
            kind = Some(subscribe_request::Kind::Flow(Flow::default()));
        } else if kind.is_none() && !outgoing.closed {
            outgoing.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(kind.map(|kind| SubscribeRequest { kind: Some(kind) }))
    }
}

/// Both directions of an open `Subscribe` call. Dropping it ends the request stream.
pub struct SubscribeStream {
    outgoing: Arc<Mutex<Outgoing>>,
    pub responses: Streaming<SubscribeResponse>,
    /// The credit granted to the router, less the messages that the program has received.
    pub credit: u64,
}

impl SubscribeStream {
    pub async fn open(
        mut stub: Stub,
        open: OpenSubscription,
    ) -> Result<(Self, Subscribed), Status> {
        let credit = open.credit.into();
        let outgoing = Arc::new(Mutex::new(Outgoing { open: Some(open), ..Outgoing::default() }));
        let requests =
            Requests { outgoing: outgoing.clone(), heartbeats: every(HEARTBEAT_INTERVAL) };
        let responses = stub.subscribe(requests).await?.into_inner();
        let mut stream = Self { outgoing, responses, credit };
        match stream.responses.message().await?.and_then(|response| response.kind) {
            Some(Kind::Subscribed(subscribed)) => Ok((stream, subscribed)),
            _ => Err(broken_stream()),
        }
    }

    /// Ends the request stream, and waits until the router has ended the response stream.
    pub async fn close(&mut self) -> Result<(), Status> {
        self.change(|outgoing| outgoing.closed = true);
        while self.responses.message().await?.is_some() {}
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Outgoing)) {
        let mut outgoing = self.outgoing.lock();
        change(&mut outgoing);
        outgoing.waker.take().into_iter().for_each(Waker::wake);
    }

    /// The router sends `confirm` back once this acknowledgement is on disk.
    pub fn ack(&self, tag: u64, confirm: u64) {
        self.change(|outgoing| {
            let flow = outgoing.flow.get_or_insert_default();
            flow.confirm = confirm;
            if tag == outgoing.acked_through + 1 {
                (outgoing.acked_through, flow.ack_through) = (tag, tag);
            } else {
                flow.ack.push(tag);
            }
        });
    }

    pub fn release(&self, tag: u64) {
        self.change(|outgoing| outgoing.flow.get_or_insert_default().release.push(tag));
    }

    pub fn reject(&self, tag: u64) {
        self.change(|outgoing| outgoing.flow.get_or_insert_default().reject.push(tag));
    }

    pub fn grant(&self, credit: u32) {
        self.change(|outgoing| {
            let flow = outgoing.flow.get_or_insert_default();
            flow.credit = flow.credit.saturating_add(credit);
        });
    }
}

impl Drop for SubscribeStream {
    fn drop(&mut self) {
        self.change(|outgoing| outgoing.closed = true);
    }
}
