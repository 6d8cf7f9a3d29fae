//! The `Publish` stream. One task reads requests and publishes them. The stream of responses holds
//! each acknowledgement back until its messages are committed.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::mpsc;
use tokio_stream::Stream;
use tonic::{Status, Streaming};

use super::codec::PublishRequest;
use super::convert::{self, invalid};
use super::inbound::{Batch, BatchReader, Request};
use super::stream::{disconnected, first_request, not_opened, shutting_down};
use crate::access::Identity;
use crate::broker::client::{ClientApi, Commits, Producer, ProducerAck};
use crate::message::Millis;
use crate::proto::v1::{self, publish_response};
use crate::tasks::Tasks;

/// The router stops reading from a stream while this many of its acknowledgements are unsent.
const MAX_UNSENT_ACKS: usize = 1024;

type PendingAck = Result<ProducerAck, Status>;

/// Reads the `open` request, starts the task that reads the others, and returns the responses.
pub(super) async fn open(
    broker: &Arc<ClientApi>,
    tasks: &Tasks,
    identity: Identity,
    mut requests: Streaming<PublishRequest>,
) -> Result<PublishResponses, Status> {
    let Request::Open(open) = Request::read(&first_request(&mut requests).await?.0)? else {
        return Err(not_opened());
    };
    let identity =
        Identity { client: broker.client_id(&open.client_id).map_err(invalid)?, ..identity };
    let registration = broker.register(identity.clone(), Millis::now());
    let (mut handler, acks) = PublishRequests::open(broker, identity, &open)?;
    broker.commits().committed(handler.producer.opened()).await?;

    let stopping = tasks.stopping();
    tasks.spawn_graceful(async move {
        let sender = handler.acks.clone();
        let read = async move {
            while let Some(request) = requests.message().await?
                && handler.handle(&request.0, Millis::now).await?
            {}
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = read => outcome,
            () = stopping => Err(shutting_down()),
            why = registration.disconnected() => Err(disconnected(&why)),
            () = sender.closed() => Ok(()),
        };
        drop(registration);
        if let Err(status) = outcome {
            let _ = sender.send(Err(status)).await;
        }
    });
    Ok(acks)
}

/// The half of a `Publish` stream that handles requests.
pub struct PublishRequests {
    broker: Arc<ClientApi>,
    producer: Producer,
    acks: mpsc::Sender<PendingAck>,
    /// Carries the sequences for `taken` responses, which are sent before the commit.
    taken: Option<mpsc::Sender<u64>>,
    /// The last sequence of this stream, as opposed to that of the producer.
    last_in_stream: u64,
}

impl PublishRequests {
    /// Opens the producer. No response may be sent before [`Producer::opened`] is committed.
    pub fn open(
        broker: &Arc<ClientApi>,
        identity: Identity,
        open: &v1::OpenPublisher,
    ) -> Result<(Self, PublishResponses), Status> {
        let producer = broker.producer(identity, &open.producer_id)?;
        let opened = Some(v1::PublisherOpened {
            last_sequence: producer.last_sequence(),
            max_message_bytes: broker.config().topics.max_message_bytes as u64,
            run: broker.run(),
            supports_scheduling: true,
        });
        let (acks, pending) = mpsc::channel(MAX_UNSENT_ACKS);
        let (taken_sender, taken) =
            open.response_as_topic.then(|| mpsc::channel(MAX_UNSENT_ACKS)).unzip();
        let responses = PublishResponses {
            commits: broker.commits().clone(),
            opened,
            pending,
            taken,
            next: None,
        };
        Ok((
            Self { broker: broker.clone(), producer, acks, taken: taken_sender, last_in_stream: 0 },
            responses,
        ))
    }

    /// Handles one request, and returns whether more may follow.
    pub async fn handle(
        &mut self,
        request: &[u8],
        clock: impl Fn() -> Millis,
    ) -> Result<bool, Status> {
        match Request::read(request)? {
            Request::Batch(batch) => self.last_in_stream = self.publish(&batch, clock).await?,
            Request::Finish => {
                self.producer.finish();
                return Ok(false);
            }
            _ => return Err(not_opened()),
        }
        Ok(true)
    }

    /// Publishes a batch's new messages, answers those that the producer has sent before, and
    /// returns the last sequence that the stream has used.
    async fn publish(
        &mut self,
        batch: &Batch<'_>,
        clock: impl Fn() -> Millis,
    ) -> Result<u64, Status> {
        let Self { broker, producer, acks, taken, last_in_stream } = self;
        let known = producer.last_sequence();
        let first =
            if batch.first_sequence == 0 { known.saturating_add(1) } else { batch.first_sequence };
        let end = first
            .checked_add(batch.messages.len() as u64)
            .ok_or_else(|| invalid("the sequence is too large"))?;
        if first <= *last_in_stream {
            return Err(invalid(format!(
                "sequences must rise within a stream, but {first} follows {last_in_stream}"
            )));
        }
        let send = async |ack: ProducerAck| {
            // Refusals take memory, so an acknowledgement with many waits until all those before it
            // are sent.
            let count = if ack.refusals.len() > 2 { MAX_UNSENT_ACKS } else { 1 };
            let mut permits = acks
                .reserve_many(count)
                .await
                .map_err(|_| Status::cancelled("the client has gone"))?;
            if let Some(permit) = permits.next() {
                permit.send(Ok(ack));
            }
            Ok::<(), Status>(())
        };
        let mut next = known.saturating_add(1).clamp(first, end);
        if next > first {
            send(producer.repeat(first..=next - 1)?).await?;
        }
        let mut reader = BatchReader::new(batch);
        let mut messages = batch.messages[(next - first) as usize..].iter();
        while next < end {
            let (mut builder, now) = (broker.publication_by(producer.publisher()), clock());
            builder.expect(batch.bytes / batch.messages.len() * messages.len());
            while let Some(message) = (!builder.is_full()).then(|| messages.next()).flatten() {
                reader.push(message, now, &mut builder);
            }
            let publication = builder.finish();
            let ack =
                poll_fn(|context| producer.poll_publish(next, &publication, now, context.waker()))
                    .await?;
            next = ack.through + 1;
            if let Some(taken) =
                taken.as_ref().filter(|_| publication.answers_early && ack.refusals.is_empty())
            {
                // If the channel is full, the client only has to wait for the acknowledgement.
                let _ = taken.try_send(ack.through);
            }
            send(ack).await?;
        }
        Ok(end - 1)
    }
}

/// The half of a `Publish` stream that yields responses.
pub struct PublishResponses {
    commits: Commits,
    opened: Option<v1::PublisherOpened>,
    pending: mpsc::Receiver<PendingAck>,
    /// The sequences for `taken` responses, if the client leaves it to the topic whether it waits
    /// for commits.
    taken: Option<mpsc::Receiver<u64>>,
    /// Taken from `pending` and not sent yet.
    next: Option<PendingAck>,
}

impl PublishResponses {
    /// Ready with the next acknowledgement once it is committed, or with `None` at the stream's
    /// end.
    fn poll_committed(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<&mut Option<PendingAck>>> {
        if self.next.is_none() {
            self.next = ready!(self.pending.poll_recv(context));
        }
        if let Some(Ok(ack)) = &self.next
            && let Err(error) = ready!(self.commits.poll(ack.ticket, context.waker()))
        {
            self.next = Some(Err(error.into()));
        }
        Poll::Ready(self.next.is_some().then_some(&mut self.next))
    }
}

impl Stream for PublishResponses {
    type Item = Result<v1::PublishResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let respond = |kind| Poll::Ready(Some(Ok(v1::PublishResponse { kind: Some(kind) })));
        if let Some(opened) = self.opened.take() {
            return respond(publish_response::Kind::Opened(opened));
        }
        if let Some(Poll::Ready(Some(through))) =
            self.taken.as_mut().map(|taken| taken.poll_recv(context))
        {
            return respond(publish_response::Kind::Taken(through));
        }
        let Some(first) = ready!(self.poll_committed(context)).and_then(Option::take) else {
            return Poll::Ready(None);
        };
        let mut ack = first?;
        // The acknowledgements that are committed by now are merged into one.
        while ack.refusals.is_empty()
            && let Poll::Ready(Some(next)) = self.poll_committed(context)
            && let Some(Ok(next)) = next.take_if(|next| next.is_ok())
        {
            ack = next;
        }
        let refusals = ack.refusals.into_iter().map(convert::refusal).collect();
        respond(publish_response::Kind::Ack(v1::PublishAck {
            through_sequence: ack.through,
            refusals,
        }))
    }
}
