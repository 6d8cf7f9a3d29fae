//! A pipelined publisher. It keeps each message until the router has answered for it, and after a
//! reconnect sends it again under the same sequence, so the router can drop a duplicate.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Notify;
use tokio_stream::Stream;
use tokio_util::task::AbortOnDropHandle;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, Status, Streaming};

use crate::connect::{Connector, Stub, broken_stream, report_loss};
use crate::error::Error;
use crate::outbox::Outbox;
use crate::proto::v1::publish_request::Kind;
use crate::proto::v1::{
    FinishPublisher, Message, OpenPublisher, PublishRequest, PublishResponse, publish_response,
};

/// How long `close` waits for the router to end the stream, once every message is settled.
const FINISH_TIMEOUT: Duration = Duration::from_secs(1);

/// The settings of a [`Client`](crate::Client) that a publisher needs.
pub struct PublisherSettings {
    pub client_id: String,
    pub max_in_flight: usize,
    pub response_as_topic: bool,
}

/// The state of one publisher, shared with its request stream and its background task.
struct Shared {
    connector: Connector,
    settings: PublisherSettings,
    /// The router knows a resent message by this id and its sequence.
    producer_id: String,
    outbox: Mutex<Outbox>,
    /// Tells the publisher that the outbox has changed.
    changed: Notify,
}

/// Sends messages in order on one connection, and resends the unacknowledged ones after a
/// reconnect. [`Client::publisher`](crate::Client::publisher) opens one.
///
/// Dropping a publisher abandons its unacknowledged messages. [`Self::close`] waits for them.
pub struct Publisher {
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

impl Publisher {
    pub(crate) async fn open(
        connector: Connector,
        settings: PublisherSettings,
    ) -> Result<Self, Error> {
        let shared = Arc::new(Shared {
            connector,
            settings,
            producer_id: random_producer_id(),
            outbox: Mutex::default(),
            changed: Notify::new(),
        });
        let responses =
            shared.connector.connect(None, |stub| open_stream(shared.clone(), stub)).await?;
        let task = tokio::spawn({
            let shared = shared.clone();
            async move {
                let failure = read_responses(&shared, responses).await.err();
                shared.outbox.lock().failure = failure;
                shared.changed.notify_one();
            }
        });
        Ok(Self { shared, task: AbortOnDropHandle::new(task) })
    }

    /// Returns the router's limit on a message's body, headers and properties together.
    pub fn max_message_bytes(&self) -> usize {
        self.shared.outbox.lock().max_message_bytes()
    }

    /// Returns the sequence up to which every message has been accepted or refused.
    pub fn settled(&self) -> u64 {
        self.shared.outbox.lock().settled()
    }

    /// Queues a message and returns its sequence, which counts from 1. It waits only while the
    /// publisher is at its limit of [unacknowledged messages](crate::Client::max_in_flight).
    ///
    /// After an error, this message has not been queued. [`Error::Refused`] is about earlier
    /// messages, and each refusal is reported once.
    pub async fn send(&mut self, message: Message) -> Result<u64, Error> {
        self.ready().await?;
        Ok(self.shared.outbox.lock().push(message))
    }

    /// Waits until [`Self::send`] would return at once.
    pub async fn ready(&mut self) -> Result<(), Error> {
        self.wait_until(|outbox| outbox.has_room(self.shared.settings.max_in_flight)).await
    }

    /// Waits until every message so far is accepted. After [`Error::Refused`], call it again to
    /// learn about the remaining messages.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.wait_until(Outbox::is_empty).await
    }

    /// Sends one message and waits until it is accepted.
    pub async fn publish(&mut self, message: Message) -> Result<(), Error> {
        let sequence = self.send(message).await?;
        self.wait_until(|outbox| outbox.is_empty() || outbox.taken >= sequence).await
    }

    /// Flushes, and lets the router forget this publisher.
    pub async fn close(mut self) -> Result<(), Error> {
        self.flush().await?;
        {
            let mut outbox = self.shared.outbox.lock();
            outbox.finishing = true;
            outbox.wake();
        }
        let _ = tokio::time::timeout(FINISH_TIMEOUT, &mut self.task).await;
        Ok(())
    }

    /// Waits until `condition` holds. A refusal or a failure ends the wait first.
    async fn wait_until(&self, condition: impl Fn(&Outbox) -> bool) -> Result<(), Error> {
        loop {
            {
                let mut outbox = self.shared.outbox.lock();
                if let Some(error) = outbox
                    .refusals
                    .pop_front()
                    .map(Error::Refused)
                    .or_else(|| outbox.failure.clone())
                {
                    return Err(error);
                }
                if condition(&outbox) {
                    return Ok(());
                }
            }
            self.shared.changed.notified().await;
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let mut outbox = self.shared.outbox.lock();
        // The end of the stream that follows is then not taken for a lost connection.
        outbox.finishing = true;
        outbox.disconnect();
    }
}

fn random_producer_id() -> String {
    let mut bytes = [0; 16];
    SystemRandom::new().fill(&mut bytes).expect("the operating system supplies random numbers");
    format!("{:032x}", u128::from_le_bytes(bytes))
}

/// Starts a `Publish` call on a new connection, and waits for the router's answer to `open`.
async fn open_stream(
    shared: Arc<Shared>,
    mut stub: Stub,
) -> Result<Streaming<PublishResponse>, Status> {
    let open = OpenPublisher {
        client_id: shared.settings.client_id.clone(),
        producer_id: shared.producer_id.clone(),
        response_as_topic: shared.settings.response_as_topic,
    };
    let requests = Requests {
        shared: shared.clone(),
        open: Some(open),
        connection: shared.outbox.lock().disconnect(),
        finished: false,
    };
    let mut request = Request::new(requests);
    // During a long upload the router has nothing else to say, and a ping waits behind the data.
    request.metadata_mut().insert("martlet-heartbeats", AsciiMetadataValue::from_static("true"));
    let mut responses = stub.publish(request).await?.into_inner();
    let Some(publish_response::Kind::Opened(opened)) =
        responses.message().await?.and_then(|response| response.kind)
    else {
        return Err(broken_stream());
    };
    shared.outbox.lock().reopen(opened);
    shared.changed.notify_one();
    Ok(responses)
}

/// The background task. It applies the router's answers to the outbox, and reconnects after a loss.
async fn read_responses(
    shared: &Arc<Shared>,
    mut responses: Streaming<PublishResponse>,
) -> Result<(), Error> {
    loop {
        match responses.message().await.and_then(|response| response.ok_or_else(broken_stream)) {
            Ok(PublishResponse { kind: Some(publish_response::Kind::Ack(ack)) }) => {
                shared.outbox.lock().acknowledge(ack);
                shared.changed.notify_one();
            }
            Ok(PublishResponse { kind: Some(publish_response::Kind::Taken(through)) }) => {
                shared.outbox.lock().taken = through;
                shared.changed.notify_one();
            }
            Ok(_) => {}
            Err(_) if shared.outbox.lock().finishing => return Ok(()),
            Err(status) => {
                let lost_at = report_loss(&status)?;
                responses = shared
                    .connector
                    .connect(Some(lost_at), |stub| open_stream(shared.clone(), stub))
                    .await?;
            }
        }
    }
}

/// The request stream of one connection. A batch is whatever has been queued by the time that the
/// connection asks for more, so no timer delays a lone message.
struct Requests {
    shared: Arc<Shared>,
    open: Option<OpenPublisher>,
    connection: u64,
    finished: bool,
}

impl Stream for Requests {
    type Item = PublishRequest;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<PublishRequest>> {
        let this = self.get_mut();
        let mut outbox = this.shared.outbox.lock();
        let kind = if this.finished || outbox.connection != this.connection {
            return Poll::Ready(None);
        } else if let Some(open) = this.open.take() {
            Kind::Open(open)
        } else if let Some(batch) = outbox.next_batch() {
            Kind::Batch(batch)
        } else if outbox.finishing {
            this.finished = true;
            Kind::Finish(FinishPublisher {})
        } else {
            outbox.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(Some(PublishRequest { kind: Some(kind) }))
    }
}
