//! The HTTP body of a `Subscribe` response.
//!
//! tonic's own body copies each response into one buffer, so a large message would be in memory
//! once for every subscriber. This one hands the broker's copy to HTTP/2 as it is.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::codegen::http;

use super::subscription::Subscription;
use crate::message::Millis;

/// The responses of one subscription, as HTTP/2 frames.
pub struct SubscribeBody {
    /// `None` once the trailers have been sent.
    subscription: Option<Arc<Mutex<Subscription>>>,
    /// The unsent pieces of the current response.
    pieces: VecDeque<Bytes>,
    /// Dropping it ends the task that reads the requests.
    _alive: oneshot::Sender<()>,
}

/// Carries the body through tonic's generated server, among the response's extensions.
#[derive(Clone)]
pub struct BodyOverride(Arc<Mutex<Option<SubscribeBody>>>);

impl BodyOverride {
    pub fn new(subscription: Arc<Mutex<Subscription>>, alive: oneshot::Sender<()>) -> Self {
        let body = SubscribeBody {
            subscription: Some(subscription),
            pieces: VecDeque::new(),
            _alive: alive,
        };
        Self(Arc::new(Mutex::new(Some(body))))
    }

    /// Gives a response the body that it carries, if it carries one.
    pub fn apply(
        mut response: http::Response<tonic::body::Body>,
    ) -> http::Response<tonic::body::Body> {
        let carried =
            response.extensions_mut().remove::<Self>().and_then(|carrier| carrier.0.lock().take());
        response.map(|generated| carried.map_or(generated, tonic::body::Body::new))
    }
}

impl Body for SubscribeBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(piece) = self.pieces.pop_front() {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let Some(subscription) = &self.subscription else { return Poll::Ready(None) };
            let next = ready!(subscription.lock().poll_response(Millis::now(), context.waker()));
            match next {
                Ok(Some(response)) => self.pieces = response.encode().into_pieces(),
                end => {
                    let mut trailers = http::HeaderMap::new();
                    end.err().unwrap_or(Status::ok("")).add_header(&mut trailers)?;
                    self.subscription = None;
                    return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.subscription.is_none()
    }
}
