//! The random things that the model's clients do.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::actor::{Departure, Protocol, Transaction};
use super::client::{Message, Outcome, Source, Target};
use super::features::Feature;
use super::world::{CLIENTS, KEYS, World};
use crate::broker::{BrokerError, ReadMode};

impl World {
    fn any_source(&mut self, index: usize) -> Source {
        let key = KEYS.choose(&mut self.random).copied().filter(|_| self.random.random_bool(0.5));
        match (self.random.random_range(0..8), CLIENTS[index].1) {
            (0..3, "a") => Source::Durable("all"),
            (0..3, "b") => Source::Durable("some"),
            (0..2, "d") => Source::NonDurable,
            (2..=4, "d") => Source::Queue(self.ledger.features.dead_letter_queue(), key),
            (5, _) if !self.ledger.features.is_empty() => Source::Queue("plain", None),
            (7, _) => Source::Queue("plain", key),
            (6, _) => Source::Queue("plain", None),
            _ => Source::Queue("limited", key),
        }
    }

    fn any_message(&mut self, protocol: Protocol) -> Message {
        let [has_fan, is_grouped, is_scheduled] =
            [(Feature::Composite, 0.25), (Feature::Groups, 0.6), (Feature::Scheduling, 0.25)]
                .map(|(feature, share)| self.has(feature) && self.random.random_bool(share));
        let has_id = self.has(Feature::Duplicates) && protocol != Protocol::Mqtt;
        let (random, is_mqtt) = (&mut self.random, protocol == Protocol::Mqtt);
        let target = *[Target::Queue("limited"), Target::Queue("plain"), Target::Topic]
            .choose(random)
            .unwrap();
        let target = if has_fan { Target::Queue("fan") } else { target };
        // A scheduled message cannot be refused, so it does not go to the queue that can be full.
        let is_scheduled = is_scheduled && target != Target::Queue("limited");
        self.last_number += 1;
        Message {
            number: self.last_number,
            target,
            key: *KEYS.choose(random).unwrap(),
            // Nobody is told when a message at QoS 0 is refused.
            persistent: random.random_bool(0.8)
                || is_scheduled
                || (is_mqtt && target == Target::Queue("limited")),
            priority: if is_mqtt { 0 } else { *[0, 0, 0, 7].choose(random).unwrap() },
            is_grouped,
            has_id,
            is_repeat: false,
            delay_seconds: is_scheduled.then(|| random.random_range(1..5)),
            ttl_seconds: (random.random_bool(0.2) && !is_scheduled)
                .then(|| random.random_range(u32::from(!is_mqtt)..6)),
            size: match random.random_range(0..200) {
                0 => 600_000,
                1..20 => 5000,
                _ => 4,
            },
        }
    }

    fn send(&mut self, index: usize) {
        let count = self.random.random_range(1..8);
        let mut messages = Vec::from_iter((0..count).map(|_| self.any_message(CLIENTS[index].0)));
        let earlier = self.ledger.with_known_ids.choose(&mut self.random);
        let repeat = earlier.filter(|_| messages[0].has_id && self.random.random_bool(0.5));
        messages.extend(repeat.map(|message| Message { is_repeat: true, ..*message }));
        self.log(format_args!("{} sends {messages:?}", CLIENTS[index].1));
        let actor = self.actors.get_mut(&index).unwrap();
        actor.client.send(&messages);
        for message in messages {
            let sent = (message, self.bench.now);
            match &mut actor.transaction {
                Some(transaction) => transaction.sent.push(sent),
                None => _ = self.unanswered.insert(message.number, sent),
            }
        }
    }

    pub fn grant(&mut self, index: usize, credit: u32) {
        let actor = self.actors.get_mut(&index).unwrap();
        if actor.protocol != Protocol::Mqtt {
            actor.client.grant(credit);
            actor.consumer.as_mut().unwrap().credit += credit;
        }
    }

    fn settle_some(&mut self, index: usize) {
        use Outcome::{Accept, Fail, Reject, Release};
        for _ in 0..self.random.random_range(1..10) {
            let actor = self.actors.get_mut(&index).unwrap();
            let consumer = actor.consumer.as_ref().unwrap();
            let held = &consumer.held;
            let outcomes: &[Outcome] = match actor.protocol {
                Protocol::Smqp if actor.transaction.is_some() => &[Accept],
                // The ledger does not follow a dead letter that dies again.
                _ if consumer.queue == "failed" => &[Accept, Fail],
                Protocol::Amqp => &[Accept, Accept, Accept, Fail, Fail, Reject, Release],
                Protocol::Grpc => &[Accept, Accept, Fail, Fail, Reject],
                Protocol::Smqp => &[Accept, Accept, Fail],
                Protocol::Mqtt => &[Accept],
            };
            if held.is_empty() {
                return;
            }
            let (at, outcome) = (
                self.random.random_range(0..held.len()),
                *outcomes.choose(&mut self.random).unwrap(),
            );
            let id = held[at].1.clone();
            actor.settle(at, outcome, &mut self.ledger);
            self.log(format_args!("{} settles {id:?}: {outcome:?}", CLIENTS[index].1));
        }
    }

    pub fn act(&mut self, index: usize) {
        let (choice, actor) =
            (self.random.random_range(0..100), self.actors.get_mut(&index).unwrap());
        let holds = actor.consumer.as_ref().is_some_and(|consumer| !consumer.held.is_empty());
        let what = match choice {
            0..22 => return self.send(index),
            22..30 => {
                actor.client.drop_connection();
                actor.leave(Departure::Lost, &mut self.ledger);
                "is lost"
            }
            30..33 => {
                actor.client.close();
                actor.leave(Departure::Orderly, &mut self.ledger);
                "closes"
            }
            33..55 if actor.protocol.has_transactions() && actor.transaction.is_none() => {
                actor.client.declare();
                actor.transaction = Some(Transaction::default());
                "declares"
            }
            33..43 if actor.transaction.is_some() => {
                actor.client.discharge(true);
                "commits"
            }
            43..55 if actor.transaction.is_some() => {
                actor.client.discharge(false);
                actor.roll_back(&mut self.ledger);
                "rolls back"
            }
            _ if actor.consumer.is_none() => {
                let (source, credit) = (self.any_source(index), self.random.random_range(0..12));
                let is_taken =
                    self.has(Feature::Exclusive) && self.consumers_of("plain").count() > 0;
                if is_taken && matches!(source, Source::Queue("plain", _)) {
                    let clients = &self.bench.broker.clients;
                    let second =
                        clients.consume_queue(Default::default(), "plain", None, ReadMode::Consume);
                    assert!(matches!(second, Err(BrokerError::InUse(_))));
                    return self.ledger.count("refused as a second consumer", 1);
                }
                self.consume(index, source);
                return self.grant(index, credit);
            }
            55..59 if actor.protocol != Protocol::Mqtt => {
                actor.client.stop_consuming();
                actor.end_consumer(Departure::Orderly, &mut self.ledger);
                "stops consuming"
            }
            59..63
                if actor.consumer.as_ref().is_some_and(|consumer| !consumer.revoked.is_empty()) =>
            {
                actor.acknowledge_late();
                "acknowledges too late"
            }
            ..90 if holds => return self.settle_some(index),
            _ => {
                let credit = self.random.random_range(1..12);
                self.grant(index, credit);
                "grants credit"
            }
        };
        self.log(format_args!("{} {what}", CLIENTS[index].1));
    }
}
