//! A link on which the router sends. A message is taken only when the link has credit and the
//! session room, and is sent in as many frames as it needs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::{Buf, Bytes};

use super::codec::{Fault, Writer, code, condition, write_frame};
use super::context::Context;
use super::delivery_state::Outcome;
use super::endpoint::{LinkFlow, SessionEndpoint};
use super::message;
use super::unsettled::Unsettled;
use crate::access::Identity;
use crate::broker::client::{
    Closed, DeadLetterReason, Delivery, QueueKind, ReturnCause, Subscriber, Tag,
};
use crate::message::Tally;
use crate::names::DurableName;
use crate::protocol::consumer_waker::ConsumerWaker;
use crate::protocol::limits::OUTPUT_BYTES;

/// An upper bound on the size of a transfer's frame header and performative.
const TRANSFER_BYTES: usize = 64;

/// The owner of a durable, and its name.
pub type Durable = (Arc<Identity>, DurableName);

/// Why a link ends, which decides what becomes of the messages that it has not settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    /// The client has closed the link, so its durable goes too.
    Closed,
    /// The client has detached the link, or has ended its session or its connection.
    Detached,
    /// The router is stopping, has found fault with the link, or was told to end the connection.
    Forced,
    /// The connection has broken, has timed out, or has violated the protocol.
    Lost,
}

/// What the client has asked for in its `attach`.
#[derive(Clone, Copy)]
pub struct LinkOptions {
    pub handle: u32,
    /// A message counts as acknowledged when it is sent.
    pub is_settled: bool,
    pub max_bytes: usize,
    /// The outcome of a delivery that the client settles without giving one.
    pub default_outcome: Outcome,
}

/// The fields that every transfer of one delivery has.
#[derive(Clone, Copy)]
pub struct TransferFields {
    pub handle: u32,
    /// The delivery's id, which is its delivery tag too.
    id: u32,
    is_settled: bool,
}

impl TransferFields {
    /// Writes one transfer frame. `more` says that the message goes on in another.
    #[inline]
    fn write(
        self,
        more: bool,
        payload: &[&[u8]],
        endpoint: &mut SessionEndpoint,
        context: &mut Context,
    ) {
        let Self { handle, id, is_settled } = self;
        let fields = |transfer: &mut Writer<'_>| {
            transfer
                .uint(handle)
                .uint(id)
                .binary(&id.to_be_bytes())
                .uint(0)
                .bool(is_settled)
                .bool(more);
        };
        write_frame(context.out.bytes(), endpoint.channel, code::TRANSFER, fields, payload);
        endpoint.note_transfer_sent();
    }
}

/// An outgoing message that takes more than one frame.
pub struct PartialDelivery {
    pub transfer: TransferFields,
    /// The unsent bytes. All the parts but the first share the broker's copy.
    parts: [Bytes; 4],
}

impl PartialDelivery {
    /// Sends as many frames as there is room for, and returns whether the whole message has been
    /// sent.
    pub fn send(&mut self, endpoint: &mut SessionEndpoint, context: &mut Context) -> bool {
        let mut left: usize = self.parts.iter().map(Bytes::len).sum();
        while left > 0 && endpoint.remote_window > 0 && context.out.backlog() < OUTPUT_BYTES {
            let mut room = left.min(context.max_frame_bytes - TRANSFER_BYTES);
            left -= room;
            let payload = self.parts.each_ref().map(|part| {
                let piece = &part[..part.len().min(room)];
                room -= piece.len();
                piece
            });
            self.transfer.write(left > 0, &payload, endpoint, context);
            let sizes = payload.map(<[u8]>::len);
            self.parts.iter_mut().zip(sizes).for_each(|(part, size)| part.advance(size));
        }
        left == 0
    }
}

/// The router's end of a link on which the client receives.
pub struct Outbound {
    /// The deliveries taken from the queue, each with how many of its messages have been sent.
    taken: VecDeque<(Delivery, u32)>,
    pub subscriber: Subscriber,
    durable: Option<Durable>,
    pub options: LinkOptions,
    delivery_count: u32,
    credit: u32,
    /// The client has asked for its credit to be used up or given back.
    drains: bool,
    link_waker: Arc<ConsumerWaker>,
}

impl Outbound {
    pub fn new(
        subscriber: Subscriber,
        durable: Option<Durable>,
        options: LinkOptions,
    ) -> Box<Self> {
        Box::new(Self {
            taken: VecDeque::new(),
            subscriber,
            durable,
            options,
            delivery_count: 0,
            credit: 0,
            drains: false,
            link_waker: ConsumerWaker::new(),
        })
    }

    fn state(&self) -> LinkFlow {
        LinkFlow {
            handle: self.options.handle,
            delivery_count: self.delivery_count,
            credit: self.credit,
            drain: self.drains,
        }
    }

    fn unsent(&self) -> impl Iterator<Item = Range<Tag>> {
        self.taken
            .iter()
            .map(|(delivery, sent)| delivery.first_tag + u64::from(*sent)..delivery.tags().end)
    }

    /// Applies a client's `flow`, and returns the link's state. `seen_count` is the delivery count
    /// that the client knew, so its credit may be less than what is in flight.
    pub fn flow(&mut self, seen_count: Option<u32>, credit: Option<u32>, drains: bool) -> LinkFlow {
        let in_flight = self.delivery_count.wrapping_sub(seen_count.unwrap_or(0));
        (self.credit, self.drains) =
            (credit.map_or(self.credit, |credit| credit.saturating_sub(in_flight)), drains);
        let unsent: u64 = self.unsent().map(|tags| tags.end - tags.start).sum();
        if unsent > self.credit.into() {
            self.return_unsent();
        }
        self.subscriber
            .set_credit(u64::from(self.credit) - if self.taken.is_empty() { 0 } else { unsent });
        self.link_waker.note_wake_up();
        self.state()
    }

    /// Gives the messages that were taken but not sent back to the queue.
    fn return_unsent(&mut self) {
        self.subscriber.hold(self.unsent()).give_back(ReturnCause::Unseen);
        self.taken.clear();
    }

    /// Returns the unsettled messages to their queue, and deletes the durable of a link that is
    /// closed.
    pub fn end(mut self, cause: EndCause, context: &mut Context) -> Result<(), Fault> {
        self.return_unsent();
        match cause {
            // A client that leaves in good order has settled the messages that it has seen, and has
            // said which of them failed.
            EndCause::Closed | EndCause::Detached => {
                self.subscriber.return_all(ReturnCause::Unseen)
            }
            EndCause::Forced => self.subscriber.return_all(ReturnCause::Interrupted),
            EndCause::Lost => {}
        }
        drop(self.subscriber);
        if let Some((who, name)) = self.durable.filter(|_| cause == EndCause::Closed) {
            context.acknowledged =
                context.acknowledged.max(context.broker.unsubscribe_if_unused(&who, &name, 0)?);
        }
        Ok(())
    }

    /// Takes messages from the queue, unless some are still unsent. Returns whether there are any
    /// to send.
    pub fn take(
        &mut self,
        waker: &Waker,
        endpoint: &mut SessionEndpoint,
        context: &mut Context,
    ) -> Result<bool, Closed> {
        if !self.taken.is_empty() {
            return Ok(true);
        }
        if !self.link_waker.take_wake_up(waker) {
            return Ok(false);
        }
        let room = Tally { count: endpoint.remote_window.into(), bytes: OUTPUT_BYTES as u64 };
        if let Poll::Ready(deliveries) =
            self.subscriber.poll_take(room, context.now, &self.link_waker.clone().into())?
        {
            self.taken.extend(deliveries.into_iter().map(|delivery| (delivery, 0)));
            self.link_waker.note_wake_up();
            return Ok(true);
        }
        if self.drains && self.subscriber.found_nothing() {
            self.delivery_count =
                self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
            self.subscriber.set_credit(0);
            endpoint.flow(Some(self.state()), &mut context.out);
            self.drains = false;
        }
        Ok(false)
    }

    /// Sends the messages that have been taken, until the session's window is shut. Returns a
    /// message that could be sent only in part.
    pub fn send(
        &mut self,
        endpoint: &mut SessionEndpoint,
        unsettled: &mut Unsettled,
        context: &mut Context,
    ) -> Result<Option<PartialDelivery>, Fault> {
        let LinkOptions { handle, is_settled, max_bytes, .. } = self.options;
        let (mut head, mut partial) = (Vec::new(), None);
        let is_dead_letter = *self.subscriber.queue().kind() == QueueKind::DeadLetters;
        while let Some((delivery, sent)) =
            self.taken.front_mut().filter(|_| endpoint.remote_window > 0 && partial.is_none())
        {
            let first_tag = delivery.first_tag + u64::from(*sent);
            for (tag, message) in (first_tag..).zip(delivery.messages_from(*sent)) {
                let [prefix, body, suffix] = message::write(
                    &message,
                    delivery.redeliveries,
                    is_dead_letter,
                    &context.broker,
                    context.now,
                    &mut head,
                );
                let parts = [&head[..], prefix, body, suffix];
                let size: usize = parts.iter().map(|part| part.len()).sum();
                if size > max_bytes && is_dead_letter {
                    if is_settled {
                        context.acknowledged = context
                            .acknowledged
                            .max(self.subscriber.ack(std::iter::once(first_tag..tag))?);
                    }
                    return Err(Fault::new(
                        condition::MESSAGE_SIZE_EXCEEDED,
                        format!("the next dead letter has {size} bytes"),
                    ));
                }
                *sent += 1;
                if size > max_bytes {
                    context.broker.reject(
                        self.subscriber.hold(std::iter::once(tag..tag + 1)),
                        DeadLetterReason::TooLarge,
                    );
                    self.subscriber.grant(1);
                    continue;
                }
                let id = unsettled.add(handle, (!is_settled).then_some(tag));
                let transfer = TransferFields { handle, id, is_settled };
                debug_assert!(self.credit > 0, "a message was taken without link credit");
                self.delivery_count = self.delivery_count.wrapping_add(1);
                self.credit = self.credit.saturating_sub(1);
                if size + TRANSFER_BYTES <= context.max_frame_bytes {
                    transfer.write(false, &parts, endpoint, context);
                } else {
                    let [prefix, body, suffix] =
                        [prefix, body, suffix].map(|part| delivery.share(part));
                    let parts = [std::mem::take(&mut head).into(), prefix, body, suffix];
                    partial = Some(PartialDelivery { transfer, parts });
                    partial.take_if(|partial| partial.send(endpoint, context));
                }
                if partial.is_some() || endpoint.remote_window == 0 {
                    break;
                }
            }
            let end = delivery.first_tag + u64::from(*sent);
            if is_settled {
                context.acknowledged =
                    context.acknowledged.max(self.subscriber.ack(std::iter::once(first_tag..end))?);
            }
            self.taken.pop_front_if(|(delivery, _)| delivery.tags().end == end);
        }
        Ok(partial)
    }
}
