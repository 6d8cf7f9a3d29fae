//! Empty responses on a `Publish` stream, for a client that asks for them. During a long upload
//! the router has nothing to say, and the client's ping waits behind the data, so without them the
//! client cannot tell a slow line from a dead router.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_stream::Stream;
use tonic::metadata::MetadataMap;

const INTERVAL: Duration = Duration::from_secs(3);

pub fn are_wanted(metadata: &MetadataMap) -> bool {
    metadata.get("martlet-heartbeats").is_some_and(|value| value == "true")
}

/// A stream of responses that also yields an empty response at each interval.
pub struct WithHeartbeats<S> {
    responses: S,
    heartbeats: Option<Interval>,
}

impl<S> WithHeartbeats<S> {
    pub fn new(responses: S, are_wanted: bool) -> Self {
        let mut heartbeats = are_wanted.then(|| interval_at(Instant::now() + INTERVAL, INTERVAL));
        if let Some(interval) = &mut heartbeats {
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        }
        Self { responses, heartbeats }
    }
}

impl<T: Default, E, S: Stream<Item = Result<T, E>> + Unpin> Stream for WithHeartbeats<S> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        match (Pin::new(&mut self.responses).poll_next(context), &mut self.heartbeats) {
            (Poll::Pending, Some(heartbeats)) => {
                ready!(heartbeats.poll_tick(context));
                Poll::Ready(Some(Ok(T::default())))
            }
            (response, _) => response,
        }
    }
}
