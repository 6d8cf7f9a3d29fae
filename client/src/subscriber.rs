//! A subscriber that reconnects. If an acknowledgement was lost with a connection, the router
//! delivers that message again; the subscriber then acknowledges it again and hides it from the
//! program. A browser skips the messages that it has already returned.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use tonic::{Code, Status};

use crate::connect::{Connector, broken_stream, report_loss};
use crate::error::Error;
use crate::proto::v1::subscribe_response::Kind;
use crate::proto::v1::{DeliveryBatch, Message, OpenSubscription, SubscribeResponse, Subscribed};
use crate::subscribe_stream::SubscribeStream;
use crate::subscription::Subscription;

/// A router leaves at most 32,768 acknowledgements in doubt per connection.
const MAX_REMEMBERED_ACKS: usize = 4 * 32_768;

/// How long `close` waits for the next redelivery of a message whose acknowledgement is in doubt.
const REDELIVERY_TIMEOUT: Duration = Duration::from_millis(500);

/// A queue delivers the messages of one class in the order of their sequences.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OrderingClass {
    priority: u32,
    persistence: i32,
}

impl OrderingClass {
    fn of(message: &Message) -> Self {
        Self { priority: message.priority(), persistence: message.persistence }
    }
}

/// A message that a [`Subscriber`] has received. Settle it with [`Subscriber::ack`],
/// [`Subscriber::release`] or [`Subscriber::reject`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The message, with its topic filled in.
    pub message: Message,
    /// The message's number, which is unique within the queue and the same in a redelivery.
    pub sequence: u64,
    /// How often the message was delivered before. After a crash, how often it may have been.
    pub redeliveries: u32,
    /// Names the delivery, but only on the connection that brought it.
    tag: u64,
    connection_number: u64,
    queue_token: u64,
}

/// Receives the messages of one subscription on one connection, and reconnects after a loss.
/// [`Client::subscribe`](crate::Client::subscribe) opens one.
///
/// Dropping a subscriber may lose its last acknowledgements. [`Self::close`] waits for them.
pub struct Subscriber {
    connector: Connector,
    subscription: Subscription,
    subscribed: Subscribed,
    /// The open stream, or the time at which the last one was lost.
    connection: Result<SubscribeStream, Instant>,
    /// Rises with each reconnect.
    connection_number: u64,
    /// The deliveries that have arrived, and that the program has not yet asked for.
    prefetched: VecDeque<Delivery>,
    /// How many deliveries the program has received.
    handed_out: u64,
    /// How many acknowledgements have been sent. The router confirms them by this count.
    acks: u64,
    /// The sequences of the last acknowledgements, which the router has not confirmed.
    unconfirmed: VecDeque<u64>,
    /// The sequences that the program has acknowledged, but whose acknowledgements may have been
    /// lost with a connection.
    in_doubt: BTreeSet<u64>,
    /// The last sequence that a browser has handed out in each class. After a reconnect the router
    /// starts at the front of the queue again, so everything up to these is skipped.
    browsed: BTreeMap<OrderingClass, u64>,
}

impl Subscriber {
    pub(crate) async fn open(
        connector: Connector,
        subscription: Subscription,
    ) -> Result<Self, Error> {
        let (connection, subscribed) =
            Self::connect(&connector, &subscription, subscription.limit, None).await?;
        Ok(Self {
            connector,
            subscription,
            subscribed,
            connection: Ok(connection),
            connection_number: 0,
            prefetched: VecDeque::new(),
            handed_out: 0,
            acks: 0,
            unconfirmed: VecDeque::new(),
            in_doubt: BTreeSet::new(),
            browsed: BTreeMap::new(),
        })
    }

    async fn connect(
        connector: &Connector,
        subscription: &Subscription,
        wanted: u64,
        lost_at: Option<Instant>,
    ) -> Result<(SubscribeStream, Subscribed), Error> {
        let open = OpenSubscription {
            credit: wanted.min(subscription.open.credit.into()) as u32,
            ..subscription.open.clone()
        };
        connector.connect(lost_at, |stub| SubscribeStream::open(stub, open.clone())).await
    }

    /// Returns the name of the subscription's queue on the router.
    pub fn queue(&self) -> &str {
        &self.subscribed.queue
    }

    /// Waits for a message. It is cancel safe: dropping the future loses no message.
    pub async fn next(&mut self) -> Result<Delivery, Error> {
        loop {
            if let Some(delivery) = self.next_ready() {
                return Ok(delivery);
            }
            self.receive().await?;
        }
    }

    /// Waits for a message as [`Self::next`] does, but returns `None` after `idle` with no message.
    /// The time starts again after a reconnect.
    pub async fn next_within(&mut self, idle: Duration) -> Result<Option<Delivery>, Error> {
        let mut since = Instant::now();
        loop {
            if let Some(delivery) = self.next_ready() {
                return Ok(Some(delivery));
            }
            if self.connection.is_err() {
                self.receive().await?;
                since = Instant::now();
            } else {
                let acks = self.acks;
                let Ok(received) =
                    tokio::time::timeout(idle.saturating_sub(since.elapsed()), self.receive())
                        .await
                else {
                    return Ok(None);
                };
                received?;
                if self.acks != acks {
                    // Only duplicates arrived, and new messages may be behind them.
                    since = Instant::now();
                }
            }
        }
    }

    /// Returns a message that an earlier call has already read from the connection, if there is one.
    pub fn next_ready(&mut self) -> Option<Delivery> {
        let connection = self.connection.as_mut().ok()?;
        let delivery = self.prefetched.pop_front()?;
        self.handed_out += 1;
        if self.subscription.open.browse {
            self.browsed.insert(OrderingClass::of(&delivery.message), delivery.sequence);
        }
        // Not asserted: the count depends on the router keeping within its credit.
        connection.credit = connection.credit.saturating_sub(1);
        let prefetch = u64::from(self.subscription.open.credit);
        let missing = prefetch
            .min(self.subscription.limit.saturating_sub(self.handed_out))
            .saturating_sub(connection.credit);
        if missing > 0 && connection.credit <= prefetch * 3 / 4 {
            connection.credit += missing;
            connection.grant(missing as u32);
        }
        Some(delivery)
    }

    /// Acknowledges a message, so that the router removes it from the queue. The acknowledgement is
    /// sent in the background.
    pub fn ack(&mut self, delivery: &Delivery) {
        match &self.connection {
            Ok(connection) if delivery.connection_number == self.connection_number => {
                self.acks += 1;
                self.unconfirmed.push_back(delivery.sequence);
                connection.ack(delivery.tag, self.acks);
            }
            _ if delivery.queue_token == self.subscribed.queue_token => {
                _ = self.in_doubt.insert(delivery.sequence)
            }
            _ => {}
        }
    }

    /// Returns a message to its place in the queue, to be delivered again. This counts as a failed
    /// delivery, so at the queue's `max-deliveries` the message becomes a dead letter.
    ///
    /// It does nothing if the connection has been lost since the message arrived. The router then
    /// delivers the message again anyway.
    pub fn release(&mut self, delivery: &Delivery) {
        if let (Ok(connection), true) =
            (&self.connection, delivery.connection_number == self.connection_number)
        {
            connection.release(delivery.tag);
        }
    }

    /// Moves a message to the dead letter queue, `routerdlq`. A message that did not come from a
    /// named queue or a durable, or that came from `routerdlq` itself, is dropped instead.
    ///
    /// It does nothing if the connection has been lost since the message arrived. The router then
    /// delivers the message again, and it can be rejected again.
    pub fn reject(&mut self, delivery: &Delivery) {
        if let (Ok(connection), true) =
            (&self.connection, delivery.connection_number == self.connection_number)
        {
            connection.reject(delivery.tag);
        }
    }

    /// Closes the subscriber, and returns once the router has every acknowledgement on disk. It
    /// reconnects for that if it must.
    /// After an error, the last messages may be delivered again.
    pub async fn close(mut self) -> Result<(), Error> {
        let open = &self.subscription.open;
        // A browser removes nothing, and a non-durable's queue ends with its connection.
        let acks_matter = !(open.browse || open.durable_name.is_empty() && open.queue.is_empty());
        loop {
            if let Ok(connection) = &mut self.connection {
                match connection.close().await {
                    Err(status) if acks_matter => self.note_loss(&status)?,
                    _ => return Ok(()),
                }
            }
            if !acks_matter || self.in_doubt.is_empty() {
                return Ok(());
            }
            self.resend_acks_in_doubt().await?;
        }
    }

    /// Messages whose acknowledgements were lost are at the front of the queue, and are acknowledged
    /// again as they arrive. This ends at the first other message, or when no message arrives.
    async fn resend_acks_in_doubt(&mut self) -> Result<(), Error> {
        self.subscription.limit = self.handed_out + self.in_doubt.len() as u64;
        while self.prefetched.is_empty() && !self.in_doubt.is_empty() {
            if self.connection.is_err() {
                self.receive().await?;
            } else if let Ok(received) =
                tokio::time::timeout(REDELIVERY_TIMEOUT, self.receive()).await
            {
                received?;
            } else {
                break;
            }
        }
        self.in_doubt.clear();
        Ok(())
    }

    fn note_loss(&mut self, status: &Status) -> Result<(), Error> {
        self.connection = Err(report_loss(status)?);
        self.prefetched.clear();
        self.in_doubt.extend(self.unconfirmed.drain(..));
        while self.in_doubt.len() > MAX_REMEMBERED_ACKS {
            self.in_doubt.pop_first();
        }
        Ok(())
    }

    /// Handles one response, or reconnects.
    async fn receive(&mut self) -> Result<(), Error> {
        let connection = match &mut self.connection {
            Ok(connection) => connection,
            Err(lost_at) => {
                let lost_at = *lost_at;
                return self.reconnect(lost_at).await;
            }
        };
        match connection
            .responses
            .message()
            .await
            .and_then(|response| response.ok_or_else(broken_stream))
        {
            Ok(SubscribeResponse { kind: Some(Kind::Batch(batch)) }) => self.unpack(batch),
            Ok(SubscribeResponse { kind: Some(Kind::Confirmed(acks)) }) => {
                let confirmed =
                    self.unconfirmed.len().saturating_sub(self.acks.saturating_sub(acks) as usize);
                self.unconfirmed.drain(..confirmed);
            }
            Ok(_) => {}
            Err(status) => self.note_loss(&status)?,
        }
        Ok(())
    }

    async fn reconnect(&mut self, lost_at: Instant) -> Result<(), Error> {
        let wanted = self.subscription.limit.saturating_sub(self.handed_out);
        let (connection, subscribed) =
            Self::connect(&self.connector, &self.subscription, wanted, Some(lost_at)).await?;
        if subscribed.queue_token != self.subscribed.queue_token {
            if self.subscription.open.browse {
                let message = "the queue was replaced while it was being browsed".into();
                return Err(Error::Rejected { code: Code::Aborted, message });
            }
            tracing::warn!(target: "martlet::client::subscriber",
                "subscribed afresh: what was published in the meantime is not delivered"
            );
            self.in_doubt.clear();
        }
        (self.connection, self.subscribed) = (Ok(connection), subscribed);
        self.connection_number += 1;
        Ok(())
    }

    /// Keeps the new deliveries for the program, and acknowledges the duplicates.
    fn unpack(&mut self, batch: DeliveryBatch) {
        for (tag, received) in (batch.first_tag..).zip(batch.deliveries) {
            let mut message = received.message.unwrap_or_default();
            if message.topic.is_empty() {
                message.topic = batch.topic.clone();
            }
            let (sequence, redeliveries) = (received.sequence, received.redeliveries);
            let delivery = Delivery {
                message,
                sequence,
                redeliveries,
                tag,
                connection_number: self.connection_number,
                queue_token: self.subscribed.queue_token,
            };
            let last_browsed = self.browsed.get(&OrderingClass::of(&delivery.message));
            if self.in_doubt.remove(&sequence) || last_browsed.is_some_and(|last| sequence <= *last)
            {
                self.ack(&delivery);
                self.connection.iter().for_each(|connection| connection.grant(1));
            } else {
                self.prefetched.push_back(delivery);
            }
        }
    }
}
