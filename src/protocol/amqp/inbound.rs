//! A link on which the client sends, from a transfer to its outcome.
//!
//! Messages that flow control holds back wait on their link, which gets no more credit meanwhile.
//! The connection's other links go on.

use std::task::{Poll, Waker};

use super::codec::{Fault, Value, condition};
use super::context::Context;
use super::delivery_state::{TransactionId, read_transactional, write_outcome};
use super::endpoint::{Disposition, LinkFlow, Role, SessionEndpoint};
use super::transactions::Coordinator;
use crate::broker::client::{ClientApi, Receipt};
use crate::protocol::publishing::{IncomingBatch, PublishQueue};
use crate::topic::TopicBuf;

/// A connection's unfinished messages may take this much more than the largest message.
const PARTIAL_SLACK_BYTES: usize = 16 << 20;

/// Where a link's messages go.
pub enum Destination {
    /// A topic, or the topic that is a queue's address.
    Topic(TopicBuf),
    /// The anonymous relay: each message's `to` says where it goes.
    Anywhere,
    /// The messages declare and discharge transactions.
    Coordinator,
}

/// What a delivery's transfers say about the delivery as a whole.
#[derive(Clone, Copy)]
pub struct DeliveryHeader {
    pub id: u32,
    pub is_settled: bool,
    pub transaction: Option<TransactionId>,
}

/// A delivery whose last frame has come, and its payload if that came in several frames.
type WholeDelivery = (DeliveryHeader, Option<Vec<u8>>);

/// The delivery id to send a message's outcome for. `None` if the message came settled.
type UnsettledId = Option<u32>;

/// The messages that have arrived together on one link, all in the same transaction or in none.
pub struct TransferBatch<'a> {
    pub channel: u16,
    pub handle: u32,
    pub transaction: Option<TransactionId>,
    pub messages: IncomingBatch<'a, UnsettledId>,
    /// Reused to encode each message's native field.
    pub scratch: Vec<u8>,
}

/// The router's end of a link on which the client sends.
pub struct Inbound {
    handle: u32,
    pub destination: Destination,
    delivery_count: u32,
    credit: u32,
    /// The router settles with the outcome, and does not wait for the client to.
    pub settles_first: bool,
    /// The delivery whose last frame has not come, and its payload so far.
    partial: Option<(DeliveryHeader, Vec<u8>)>,
    held: PublishQueue<UnsettledId>,
}

impl Inbound {
    pub fn new(
        handle: u32,
        destination: Destination,
        delivery_count: u32,
        settles_first: bool,
    ) -> Box<Self> {
        Box::new(Self {
            handle,
            destination,
            delivery_count,
            credit: 0,
            settles_first,
            partial: None,
            held: PublishQueue::default(),
        })
    }

    pub fn state(&self) -> LinkFlow {
        LinkFlow {
            handle: self.handle,
            delivery_count: self.delivery_count,
            credit: self.credit,
            drain: false,
        }
    }

    /// Sends the outcomes of a batch once its ticket is committed. Consecutive deliveries with the
    /// same outcome share one disposition.
    fn answer(
        &self,
        ids: &[UnsettledId],
        Receipt { ticket, refusals }: &Receipt,
        transaction: Option<TransactionId>,
        endpoint: &mut SessionEndpoint,
        broker: &ClientApi,
    ) {
        let mut outcomes = (0..)
            .zip(ids)
            .map(|(at, id)| {
                (*id, refusals.iter().position(|refusal| refusal.positions.contains(at)))
            })
            .peekable();
        while let Some((id, refusal)) = outcomes.next() {
            let Some(first) = id else {
                if let Some(index) =
                    refusal.filter(|_| transaction.is_none() && broker.count_silent_refusals(1))
                {
                    tracing::warn!(
                        "a presettled message was refused: {}; further ones are counted, not logged",
                        refusals[index].reason
                    );
                }
                continue;
            };
            let mut last = first;
            while outcomes.next_if_eq(&(Some(last.wrapping_add(1)), refusal)).is_some() {
                last = last.wrapping_add(1);
            }
            let fault = refusal.map(|index| Fault::from(&refusals[index]));
            let disposition =
                Disposition { role: Role::Receiver, first, last, settled: self.settles_first };
            endpoint.defer_disposition(*ticket, disposition, |state| {
                write_outcome(fault.as_ref(), transaction, state)
            });
        }
    }

    /// Adds a finished batch to its transaction, or else queues it for [`Self::publish`].
    pub fn hold(
        &mut self,
        batch: TransferBatch<'_>,
        endpoint: &mut SessionEndpoint,
        context: &mut Context,
    ) {
        let TransferBatch { transaction, messages, .. } = batch;
        let Some(id) = transaction else {
            return self.held.push(messages, &mut context.held_bytes);
        };
        let refusals = context.transactions.send(id, messages.builder.finish());
        let receipt = Receipt { refusals, ..Receipt::default() };
        self.answer(&messages.acks, &receipt, transaction, endpoint, &context.broker);
    }

    /// Publishes the held batches as far as flow control allows. With no waker, they go past it.
    pub fn publish(
        &mut self,
        waker: Option<&Waker>,
        endpoint: &mut SessionEndpoint,
        context: &mut Context,
    ) {
        while let Some((batch, receipt)) =
            self.held.publish_first(&mut context.held_bytes, |batch| match waker {
                Some(waker) => context.publisher.poll_publish(&batch.publication, waker),
                None => Poll::Ready(context.publisher.publish_now(&batch.publication)),
            })
        {
            self.answer(&batch.acks, &receipt, None, endpoint, &context.broker);
        }
    }

    /// Tops up the client's credit once half of it is used, unless flow control holds the link back.
    pub fn renew_credit(&mut self, endpoint: &mut SessionEndpoint, context: &mut Context) {
        if self.held.is_empty() && self.credit <= context.template.link_credit / 2 {
            self.credit = context.template.link_credit;
            endpoint.flow(Some(self.state()), &mut context.out);
        }
    }

    /// Ends the link. A client never sends a presettled message again, so held messages go past
    /// flow control.
    pub fn end(mut self, endpoint: &mut SessionEndpoint, context: &mut Context) {
        self.publish(None, endpoint, context);
        context.partial_bytes -= self.partial.map_or(0, |(_, bytes)| bytes.len());
        if let Destination::Coordinator = self.destination {
            let coordinator = Coordinator { channel: endpoint.channel, handle: self.handle };
            context.transactions.abandon(coordinator, &mut context.held_bytes);
        }
    }

    /// The transaction of the delivery whose last frame has not come.
    #[inline]
    pub fn unfinished_transaction(&self) -> Option<TransactionId> {
        self.partial.as_ref()?.0.transaction
    }

    /// Adds a frame to its delivery, and returns the delivery if this frame is its last. An error
    /// ends the link.
    #[inline]
    pub fn assemble(
        &mut self,
        transfer: &[Value<'_>; 10],
        payload: &[u8],
        context: &mut Context,
    ) -> Result<Option<WholeDelivery>, Fault> {
        let [_, id, _, format, settled, more, _, state, _, aborted] = *transfer;
        let (mut header, mut parts) = match self.partial.take() {
            Some((header, parts)) => (header, Some(parts)),
            None if format.optional()?.is_some_and(|format: u32| format != 0) => {
                return Err(Fault::new(
                    condition::NOT_IMPLEMENTED,
                    "only message format 0 is known",
                ));
            }
            None => {
                self.credit = self.credit.checked_sub(1).ok_or_else(|| {
                    Fault::new(condition::TRANSFER_LIMIT_EXCEEDED, "the link has no credit")
                })?;
                self.delivery_count = self.delivery_count.wrapping_add(1);
                (DeliveryHeader { id: id.required()?, is_settled: false, transaction: None }, None)
            }
        };
        let size = parts.as_ref().map_or(0, Vec::len);
        context.partial_bytes -= size;
        header.is_settled |= settled.is_true();
        header.transaction = header.transaction.or(read_transactional(state)?.map(|(id, _)| id));
        if aborted.is_true() {
            return Ok(None);
        } else if size + payload.len() > context.max_message_bytes {
            return Err(Fault::new(
                condition::MESSAGE_SIZE_EXCEEDED,
                format!("a message has more than {} bytes", context.max_message_bytes),
            ));
        } else if more.is_true()
            && context.partial_bytes + size > context.max_message_bytes + PARTIAL_SLACK_BYTES
        {
            return Err(Fault::new(
                condition::RESOURCE_LIMIT_EXCEEDED,
                "too many large messages have been sent in part",
            ));
        }
        if more.is_true() || parts.is_some() {
            parts.get_or_insert_default().extend_from_slice(payload);
        }
        if !more.is_true() {
            return Ok(Some((header, parts)));
        }
        context.partial_bytes += size + payload.len();
        self.partial = parts.map(|parts| (header, parts));
        Ok(None)
    }
}
