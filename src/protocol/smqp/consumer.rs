//! Delivers to one consumer, and puts back what it has not used.
//!
//! A message that has been sent is *prefetched*, and its queue counts it as this consumer's. In a
//! session that does not acknowledge by itself, the client then reports it as *received*, and the
//! message moves into a transaction.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::BufMut;

use super::codec::{Index, Put, write_request_header};
use super::context::Context;
use super::message;
use super::window::Window;
use crate::broker::client::{
    Closed, Delivery, HeldDeliveries, ReturnCause, Subscriber, Tag, Transaction,
};
use crate::message::{Message, Tally};
use crate::protocol::buffer::SendBuffer;
use crate::protocol::consumer_waker::ConsumerWaker;
use crate::protocol::limits::OUTPUT_BYTES;

const DELIVER: i32 = 105;

/// Why a consumer ends, which decides what becomes of its prefetched messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    /// The client has closed it, its session or its connection.
    Closed,
    /// The router is stopping, or has had to end the connection.
    Forced,
    /// The connection has broken, has timed out, or has violated the protocol.
    Lost,
}

impl EndCause {
    /// How the messages that the application has received go back to their queues.
    pub fn of_received(self) -> ReturnCause {
        if self == Self::Lost { ReturnCause::Failed } else { ReturnCause::Interrupted }
    }
}

/// Where a consumer is in its connection.
#[derive(Clone, Copy)]
pub struct Place {
    pub session: i32,
    pub consumer: i32,
    /// The session's epoch. The client drops a delivery that has another.
    pub epoch: i32,
}

/// A consumer that has asked for messages.
struct Started {
    dispatch_id: i32,
    listener_id: i32,
    window: Window,
}

/// The router's end of a JMS consumer.
pub struct Consumer {
    pub subscriber: Subscriber,
    /// Its received messages, in a session that is not transacted.
    pub received: Option<Transaction>,
    /// The client acknowledges nothing, so a message counts as acknowledged when it is sent.
    acks_on_send: bool,
    started: Option<Started>,
    waker: Arc<ConsumerWaker>,
    /// All its deliveries with lower tags have been acknowledged, received or put back.
    first_prefetched: Tag,
    next_tag: Tag,
    _resource: Arc<()>,
}

/// Appends a frame that may have shared bodies.
#[inline]
pub fn write_frame(out: &mut SendBuffer, fill: impl FnOnce(&mut SendBuffer)) {
    let at = out.bytes.len();
    out.bytes.put_u32(0);
    let before = out.len();
    fill(out);
    let size = (out.len() - before) as u32;
    out.bytes[at..at + 4].copy_from_slice(&size.to_be_bytes());
}

pub fn delivery_count(delivery: &Delivery) -> i32 {
    delivery.redeliveries.saturating_add(1).try_into().unwrap_or(i32::MAX)
}

impl Consumer {
    pub fn new(subscriber: Subscriber, acks_on_send: bool, resource: Arc<()>) -> Self {
        Self {
            subscriber,
            received: None,
            acks_on_send,
            started: None,
            waker: ConsumerWaker::new(),
            first_prefetched: 0,
            next_tag: 0,
            _resource: resource,
        }
    }

    pub fn is_started(&self) -> bool {
        self.started.is_some()
    }

    pub fn has_prefetched(&self) -> bool {
        self.first_prefetched < self.next_tag
    }

    /// Takes in a StartConsumer.
    pub fn start(
        &mut self,
        (dispatch_id, listener_id): (i32, i32),
        cache_size: i32,
        cache_kib: i32,
    ) {
        let mut window = self.started.take().map_or_else(Window::new, |started| started.window);
        window.restart(cache_size, cache_kib);
        self.subscriber.set_credit(window.room().count);
        self.started = Some(Started { dispatch_id, listener_id, window });
        self.waker.note_wake_up();
    }

    /// Puts the prefetched messages back as unseen, and sends no more until the next start.
    pub fn stop(&mut self) {
        self.started = None;
        self.subscriber.set_credit(0);
        self.subscriber.return_all(ReturnCause::Unseen);
        self.first_prefetched = self.next_tag;
    }

    pub fn acknowledge(&mut self, tags: Range<Tag>, context: &mut Context) {
        self.first_prefetched = self.first_prefetched.max(tags.end.min(self.next_tag));
        // An error means that the queue has closed the consumer, which its next `send` reports.
        context.acknowledged =
            context.acknowledged.max(self.subscriber.ack([tags]).unwrap_or_default());
    }

    /// Takes prefetched messages that the application has received.
    pub fn hold(&mut self, tags: Range<Tag>) -> HeldDeliveries {
        self.first_prefetched = self.first_prefetched.max(tags.end.min(self.next_tag));
        self.subscriber.hold([tags])
    }

    /// For a listener that has thrown, in a session that reports no message as received. The message
    /// that it had is the oldest.
    pub fn fail_oldest(&mut self) {
        let oldest = self.first_prefetched.max(1);
        self.hold(oldest..oldest + 1).give_back(ReturnCause::Failed);
    }

    pub fn end(self, cause: EndCause) {
        match cause {
            EndCause::Closed => self.subscriber.return_all(ReturnCause::Unseen),
            EndCause::Forced => self.subscriber.return_all(ReturnCause::Interrupted),
            EndCause::Lost => {}
        }
        // The consumer ends first, while the transaction still shows which messages it was working on.
        drop(self.subscriber);
        self.received.map(|received| received.roll_back(cause.of_received()));
    }

    /// Sends what the queue has and the window allows, and returns whether it has sent anything.
    pub fn send(
        &mut self,
        place: Place,
        waker: &Waker,
        context: &mut Context,
    ) -> Result<bool, Closed> {
        if !self.waker.take_wake_up(waker) {
            return Ok(false);
        }
        // With no room this takes nothing, and finds out whether the queue has closed the consumer.
        let room = self.started.as_ref().map_or(Tally::default(), |started| started.window.room());
        let most = Tally { bytes: room.bytes.min(OUTPUT_BYTES as u64), ..room };
        let taken =
            self.subscriber.poll_take(most, context.now.wall, &self.waker.clone().into())?;
        let (Poll::Ready(deliveries), Some(started)) = (taken, &mut self.started) else {
            return Ok(false);
        };
        let config = context.broker.config();
        for delivery in &deliveries {
            for (tag, message) in delivery.tags().zip(delivery.messages()) {
                let index = Index {
                    consumer: place.consumer,
                    number: tag + context.index_offset,
                    delivery_count: delivery_count(delivery),
                    session: place.session,
                };
                let entry = |out: &mut SendBuffer| {
                    index.write(&mut out.bytes);
                    message::write(&message, delivery, config.name.as_str(), out);
                };
                started.write_delivery(&message, place, entry, &mut context.out.ready);
            }
            self.next_tag = delivery.tags().end;
        }
        if started.window.room().count == 0 {
            // Otherwise the queue would keep messages for a consumer whose bytes are used up.
            self.subscriber.set_credit(0);
        }
        if self.acks_on_send {
            self.acknowledge(self.first_prefetched..self.next_tag, context);
        }
        self.waker.note_wake_up();
        Ok(true)
    }
}

impl Started {
    #[inline]
    fn write_delivery(
        &mut self,
        message: &Message<'_>,
        place: Place,
        entry: impl FnOnce(&mut SendBuffer),
        out: &mut SendBuffer,
    ) {
        write_frame(out, |out| {
            write_request_header(DELIVER, self.dispatch_id, &mut out.bytes);
            out.bytes.put_i32(self.listener_id);
            out.bytes.put_bool(true);
            entry(out);
            // There is no batch.
            out.bytes.put_bool(false);
            out.bytes.put_i32(place.session);
            out.bytes.put_bool(self.window.take(message.size() as u64));
            out.bytes.put_i32(place.epoch);
        });
    }
}
