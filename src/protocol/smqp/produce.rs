//! Sends outside a transaction, from a Produce to its reply.
//!
//! A client that reconnects sends a message again if it has had no reply, and marks it as doubtful.
//! So the broker remembers each message that wants a reply, until the client has had that.

use std::collections::VecDeque;
use std::task::Waker;

use super::codec::{Answer, Fault, Message};
use super::context::Context;
use super::message::Translator;
use crate::broker::client::{ClientApi, Receipt, SendClaim, SendKey};
use crate::protocol::jms::JmsValue;
use crate::protocol::publishing::{IncomingBatch, PublishQueue};

const DOUBT_PROPERTY: &[u8] = b"JMS_SWIFTMQ_DOUBT_DUPLICATE";

/// The reply that a message of a batch is owed.
pub struct OwedReply {
    position: u32,
    answer: Answer,
    /// The message has a key in its batch's claim.
    has_key: bool,
}

pub fn is_doubtful(message: &Message<'_>) -> bool {
    let mut properties = message.properties.iter();
    properties
        .any(|(name, value)| name.as_bytes() == DOUBT_PROPERTY && value == JmsValue::Bool(true))
}

/// What a message is recognised by when it comes again. `None` if it has no id.
pub fn send_key(message: &Message<'_>, context: &Context) -> Option<SendKey> {
    let (id, destination) = (message.id.as_ref()?, message.destination.as_ref()?);
    Some(SendKey::of(context.who(), &[id.as_bytes(), destination.name.as_bytes()]))
}

/// The messages that have arrived together for one session.
pub struct ProduceBatch<'a> {
    pub session: i32,
    messages: IncomingBatch<'a, OwedReply>,
    translator: Translator<'a>,
    keys: Vec<SendKey>,
}

impl<'a> ProduceBatch<'a> {
    pub fn new(session: i32, broker: &'a ClientApi, context: &Context) -> Self {
        Self {
            session,
            messages: IncomingBatch::new(broker.publication_by(&context.publisher)),
            translator: Translator::new(broker, context.now.wall),
            keys: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.messages.builder.is_full()
    }

    #[inline]
    pub fn push(&mut self, message: &Message<'a>, answer: Answer, context: &Context) {
        if answer.is_wanted {
            let (position, key) = (self.messages.builder.position(), send_key(message, context));
            self.messages.acks.push(OwedReply { position, answer, has_key: key.is_some() });
            self.keys.extend(key);
        }
        self.messages.bytes += message.size();
        self.translator.push(message, &mut self.messages.builder);
    }
}

/// One session's batches that flow control holds back.
#[derive(Default)]
pub struct Outbox {
    batches: PublishQueue<OwedReply>,
    /// One for each batch.
    claims: VecDeque<Option<SendClaim>>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn push(&mut self, batch: ProduceBatch<'_>, context: &mut Context) {
        let keys = Some(batch.keys).filter(|keys| !keys.is_empty());
        self.claims.push_back(keys.map(|keys| context.broker.resends().claim(keys)));
        self.batches.push(batch.messages, &mut context.held_bytes);
    }

    /// Publishes the batches as far as flow control allows. With no waker, they go past it.
    pub fn publish(&mut self, waker: Option<&Waker>, context: &mut Context) {
        while let Some(claim) = self.claims.front()
            && let Some((batch, receipt)) =
                self.batches.publish_first(&mut context.held_bytes, |batch| {
                    let keyed =
                        batch.acks.iter().filter(|owed| owed.has_key).map(|owed| owed.position);
                    match claim {
                        Some(claim) => claim.poll_publish(
                            &mut context.publisher,
                            &batch.publication,
                            keyed,
                            waker,
                        ),
                        None => match waker {
                            Some(waker) => {
                                context.publisher.poll_publish(&batch.publication, waker)
                            }
                            None => context.publisher.publish_now(&batch.publication).into(),
                        },
                    }
                })
        {
            let claim = self.claims.pop_front().flatten();
            answer(&batch.acks, &receipt, claim, context);
        }
    }
}

fn answer(owed: &[OwedReply], receipt: &Receipt, claim: Option<SendClaim>, context: &mut Context) {
    let (mut replies, mut told) = (Vec::with_capacity(32 * owed.len()), 0);
    for OwedReply { position, answer, has_key } in owed {
        match receipt.refusals.iter().find(|refusal| refusal.positions.contains(*position)) {
            Some(refusal) => {
                answer.fail(&Fault::from(refusal), &mut replies);
                told += 1;
            }
            None => answer.succeed(&[], &mut replies),
        }
        if let Some(claim) = claim.as_ref().filter(|_| *has_key) {
            context.await_confirmation(*answer, claim.clone());
        }
    }
    context.out.after(receipt.ticket, replies);
    let refused: u64 =
        receipt.refusals.iter().map(|refusal| u64::from(refusal.positions.count())).sum();
    if refused > told && context.broker.count_silent_refusals(refused - told) {
        tracing::warn!(
            "a message whose sender wanted no reply was refused: {}; further ones are counted, not logged",
            receipt.refusals[0].reason
        );
    }
}
