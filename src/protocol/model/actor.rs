//! One connected client of the model, with what it holds, and how its actions enter the ledger.

use super::client::{Client, CopyId, Handle, Message, Outcome};
use super::ledger::Ledger;
use crate::message::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Amqp,
    Grpc,
    Mqtt,
    Smqp,
}

impl Protocol {
    pub fn has_transactions(self) -> bool {
        matches!(self, Self::Amqp | Self::Smqp)
    }
}

/// How a client or its consumer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Orderly,
    Lost,
    Shutdown,
}

pub struct Consumer {
    /// Numbers the consumers of a run, in the order in which they came.
    pub number: u32,
    pub queue: String,
    pub key: Option<char>,
    pub credit: u32,
    /// The unsettled deliveries, oldest first.
    pub held: Vec<(Handle, CopyId)>,
    /// The deliveries that the router has taken back after a time-out.
    pub revoked: Vec<Handle>,
    /// Some of its messages are in the open transaction.
    pub is_in_transaction: bool,
}

#[derive(Default)]
pub struct Transaction {
    /// The messages sent in the transaction, each with the time at which it was sent.
    pub sent: Vec<(Message, Millis)>,
    pub received: Vec<(String, CopyId, Outcome)>,
    /// It has met a time-out.
    pub must_fail: bool,
}

pub struct Actor {
    pub protocol: Protocol,
    pub client: Box<dyn Client>,
    pub consumer: Option<Consumer>,
    pub transaction: Option<Transaction>,
    /// The client has left, and is kept only until the router has noticed.
    pub has_left: bool,
}

impl Actor {
    pub fn settle(&mut self, index: usize, outcome: Outcome, ledger: &mut Ledger) {
        let consumer = self.consumer.as_mut().unwrap();
        let (handle, id) = consumer.held.remove(index);
        self.client.settle(handle, outcome);
        consumer.credit += u32::from(self.protocol == Protocol::Mqtt);
        match &mut self.transaction {
            Some(transaction) => {
                consumer.is_in_transaction = true;
                transaction.received.push((consumer.queue.clone(), id, outcome));
            }
            None => ledger.settle(&consumer.queue, &id, outcome, "a failure"),
        }
    }

    /// The router has taken back what the client held of `queue`, and has failed a transaction that
    /// had any of it.
    pub fn time_out(&mut self, queue: &str, ledger: &mut Ledger) {
        if let Some(consumer) = self.consumer.as_mut().filter(|consumer| consumer.queue == queue) {
            for (handle, id) in consumer.held.drain(..) {
                ledger.interrupt(queue, &id);
                ledger.count("timed out", 1);
                consumer.revoked.push(handle);
            }
        }
        let has_some = |open: &Transaction| open.received.iter().any(|(from, ..)| from == queue);
        if self.transaction.as_ref().is_some_and(has_some) {
            let received = self.transaction.iter().flat_map(|open| open.received.clone()).collect();
            self.roll_back(ledger);
            if self.protocol == Protocol::Smqp {
                // Upkeep has rolled the branch back as the time passed, so the back-off may be over.
                ledger.allow_early(received);
            }
            self.transaction = Some(Transaction { must_fail: true, ..Transaction::default() });
        }
    }

    /// Acknowledges a delivery that has timed out, if there is one.
    pub fn acknowledge_late(&mut self) {
        if let Some(handle) = self.consumer.as_mut().and_then(|consumer| consumer.revoked.pop()) {
            self.client.settle(handle, Outcome::Accept);
            self.transaction.iter_mut().for_each(|open| open.must_fail = true);
        }
    }

    pub fn end_consumer(&mut self, departure: Departure, ledger: &mut Ledger) {
        let Some(Consumer { queue, held, is_in_transaction, .. }) = self.consumer.take() else {
            return;
        };
        let held = Vec::from_iter(held.into_iter().map(|(_, id)| id));
        match (departure, self.protocol) {
            (Departure::Lost, _) if !is_in_transaction => ledger.lose(&queue, &held),
            (Departure::Orderly, Protocol::Amqp | Protocol::Smqp) => {
                held.iter().for_each(|id| ledger.settle(&queue, id, Outcome::Release, ""))
            }
            _ => held.iter().for_each(|id| ledger.interrupt(&queue, id)),
        }
    }

    pub fn take_transaction(&mut self) -> Transaction {
        self.consumer.iter_mut().for_each(|consumer| consumer.is_in_transaction = false);
        self.transaction.take().unwrap_or_default()
    }

    pub fn roll_back(&mut self, ledger: &mut Ledger) {
        for (queue, id, _) in self.take_transaction().received {
            ledger.settle(&queue, &id, Outcome::Fail, "a rollback");
        }
    }

    pub fn leave(&mut self, departure: Departure, ledger: &mut Ledger) {
        self.has_left = true;
        self.end_consumer(departure, ledger);
        if departure == Departure::Lost {
            self.roll_back(ledger);
        }
        self.take_transaction()
            .received
            .iter()
            .for_each(|(queue, id, _)| ledger.interrupt(queue, id));
    }
}
