//! One session's state.
//!
//! A session's requests take effect in their order. While one of them waits, for flow control or for
//! the steps of a commit, the later ones are kept as bytes. Other sessions go on.
//!
//! A client hides a message from its application if that consumer has had the message before, unless
//! the client itself has rolled it back. It would then acknowledge the hidden message with its next
//! commit, and the message would be lost. So once the router has put back a message that a
//! transacted session had received, that session can commit nothing until it has rolled back.
//! This holds for every session, since a client does not say whether its duplicate detection is on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use super::browser::Browser;
use super::codec::{Answer, Fault, Index};
use super::consumer::{Consumer, EndCause, Place};
use super::context::Context;
use super::produce::Outbox;
use crate::broker::client::{
    Association, Closed, Completion, HeldDeliveries, Lookup, Participant, ReturnCause, SendClaim,
    Tag, Ticket, Transaction,
};
use crate::protocol::limits::OUTPUT_BYTES;

/// What a request that waits counts towards the connection's held bytes, beyond its own size.
pub const WAITING_REQUEST_BYTES: usize = 512;

/// How a session's messages are acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    /// Each by itself. JMS's dups-ok mode is the same on the wire.
    Auto,
    /// All that the session has received, when the application says so.
    Client,
    Transacted,
}

impl AckMode {
    pub fn new(is_transacted: bool, number: i32) -> Self {
        match (is_transacted, number) {
            (true, _) => Self::Transacted,
            (false, 2) => Self::Client,
            (false, _) => Self::Auto,
        }
    }
}

/// The work of a request that takes several steps.
pub enum Work {
    /// Transactions that are committed one after another.
    Local(Vec<Transaction>),
    Xa(Box<Completion>),
}

/// A request whose work has begun.
pub struct Operation {
    pub work: Work,
    pub answer: Answer,
    /// Lets the broker recognise the request if it comes again.
    pub claim: Option<SendClaim>,
    /// Covers the work that is done.
    pub ticket: Ticket,
    /// It commits a local transaction that has received messages. For an XA branch, the broker knows.
    pub has_received: bool,
}

/// The router's end of a JMS session.
pub struct Session {
    pub id: i32,
    pub mode: AckMode,
    pub epoch: i32,
    /// Ids are never used again, so a late request cannot reach another consumer or browser.
    pub consumers: BTreeMap<i32, Consumer>,
    pub next_consumer: i32,
    pub browsers: BTreeMap<i32, Browser>,
    pub next_browser: i32,
    /// It works for a connection consumer.
    pub is_worker: bool,
    pub outbox: Outbox,
    /// The local transaction, or else the messages that a connection consumer has handed over.
    pub received: Option<Transaction>,
    /// The last message that a connection consumer has handed over, and its index. It is kept apart
    /// until the next request, which may delete it.
    pub in_hand: (Option<Index>, Option<HeldDeliveries>),
    /// The XA branch that it works in.
    pub association: Option<Association>,
    /// Says whether it has to roll back before it can commit.
    pub participant: Arc<Participant>,
    /// It has committed or rolled back. Only a session's first transaction can have begun on an
    /// earlier connection.
    pub has_ended_a_transaction: bool,
    pub operation: Option<Operation>,
    /// The encodings of the requests that wait.
    pub waiting: VecDeque<Vec<u8>>,
    /// Set while the first of those waits for its durable to come from another member of the cluster.
    pub lookup: Option<Lookup>,
    _resource: Arc<()>,
}

impl Session {
    pub fn new(id: i32, mode: AckMode, epoch: i32, context: &Context) -> Result<Self, Fault> {
        let (consumers, browsers, outbox, received, in_hand, waiting) = Default::default();
        Ok(Self {
            id,
            mode,
            epoch,
            consumers,
            next_consumer: 0,
            browsers,
            next_browser: 0,
            is_worker: false,
            outbox,
            received,
            in_hand,
            association: None,
            participant: Participant::new(),
            has_ended_a_transaction: false,
            operation: None,
            waiting,
            lookup: None,
            _resource: context.count_resource()?,
        })
    }

    /// Whether a new request has to wait.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.operation.is_some() || !self.waiting.is_empty()
    }

    pub fn start(
        &mut self,
        work: Work,
        answer: Answer,
        claim: Option<SendClaim>,
        context: &mut Context,
    ) {
        context.held_bytes.add(WAITING_REQUEST_BYTES);
        self.operation =
            Some(Operation { work, answer, claim, ticket: Ticket::default(), has_received: false });
    }

    /// Takes in messages of one of its consumers that the application has received.
    pub fn note_received(&mut self, consumer: i32, tags: Range<Tag>, context: &mut Context) {
        let Some(consumer) = self.consumers.get_mut(&consumer) else { return };
        let held = consumer.hold(tags);
        match self.mode {
            AckMode::Transacted => self.receive(held, context),
            _ => add_received(&mut consumer.received, held, context),
        }
    }

    /// Adds messages to the XA branch, or else to the session's own transaction.
    pub fn receive(&mut self, held: HeldDeliveries, context: &mut Context) {
        let held = match &self.association {
            Some(association) => association.acknowledge(held).err(),
            None => Some(held),
        };
        held.into_iter().for_each(|held| add_received(&mut self.received, held, context));
    }

    /// Takes all the transactions that hold its received messages, except for an XA branch.
    pub fn take_received(&mut self) -> Vec<Transaction> {
        let of_consumers =
            self.consumers.values_mut().filter_map(|consumer| consumer.received.take());
        of_consumers.chain(self.received.take()).collect()
    }

    /// For Recover and Rollback. The client has emptied its caches, and will start its consumers again.
    pub fn recover(&mut self, epoch: i32) -> Ticket {
        self.consumers.values_mut().for_each(Consumer::stop);
        (self.epoch, self.in_hand.0) = (epoch, None);
        self.participant.note_rollback();
        self.has_ended_a_transaction = true;
        let tickets =
            self.take_received().into_iter().map(|work| work.roll_back(ReturnCause::Failed));
        tickets.max().unwrap_or_default()
    }

    /// Puts back the received messages that have been held for longer than their queue's
    /// `ack-timeout`. Returns whether others may come to that.
    pub fn time_out_overdue(&mut self, context: &mut Context) -> bool {
        if let Some(held) = self.in_hand.1.take_if(|held| held.is_overdue()) {
            self.receive(held, context);
        }
        let of_consumers =
            self.consumers.values_mut().filter_map(|consumer| consumer.received.as_mut());
        let mut has_deadline = self.in_hand.1.as_ref().is_some_and(HeldDeliveries::has_deadline);
        for work in of_consumers.chain(&mut self.received) {
            if work.is_overdue() {
                work.time_out();
            }
            has_deadline |= work.has_deadline();
        }
        has_deadline
    }

    /// Whether flow control holds a publisher back for one of its consumers.
    pub fn blocks_a_publisher(&self) -> bool {
        self.consumers
            .values()
            .any(|consumer| consumer.subscriber.queue().stats().holds_back.is_some())
    }

    /// Delivers to its consumers, beginning after `last_served`. Returns whether it has sent anything.
    pub fn send(
        &mut self,
        last_served: &mut (i32, i32),
        waker: &Waker,
        context: &mut Context,
    ) -> Result<bool, Closed> {
        let first = if last_served.0 == self.id { last_served.1 } else { -1 };
        let mut has_sent = false;
        for later in [true, false] {
            for (id, consumer) in
                self.consumers.iter_mut().filter(|(id, _)| (**id > first) == later)
            {
                let place = Place { session: self.id, consumer: *id, epoch: self.epoch };
                if context.out.ready.len() < OUTPUT_BYTES && consumer.send(place, waker, context)? {
                    (has_sent, *last_served) = (true, (self.id, *id));
                }
            }
        }
        Ok(has_sent)
    }

    /// A client never sends a message again that wanted no reply, so held messages go past flow
    /// control. All that is not committed is rolled back.
    pub fn end(mut self, cause: EndCause, context: &mut Context) {
        if self.mode == AckMode::Transacted && cause != EndCause::Closed {
            self.note_loss();
        }
        self.outbox.publish(None, context);
        std::mem::take(&mut self.consumers).into_values().for_each(|consumer| consumer.end(cause));
        self.in_hand.1.take().map(|held| held.give_back(cause.of_received()));
        self.received.take().map(|work| work.roll_back(cause.of_received()));
        if let Some(association) = self.association.take() {
            association.abandon(cause.of_received());
        }
        if let Some(operation) = self.operation.take() {
            context.held_bytes.remove(WAITING_REQUEST_BYTES);
            operation.abandon(cause);
        }
        for request in self.waiting.drain(..) {
            context.held_bytes.remove(request.len() + WAITING_REQUEST_BYTES);
        }
    }
}

impl Operation {
    fn abandon(self, cause: EndCause) {
        if let Work::Local(all) = self.work {
            all.into_iter().for_each(|work| _ = work.roll_back(cause.of_received()));
        }
    }
}

fn add_received(work: &mut Option<Transaction>, held: HeldDeliveries, context: &mut Context) {
    context.may_have_deadline |= held.has_deadline();
    work.get_or_insert_with(|| context.broker.transaction(context.who().clone())).acknowledge(held);
}
