//! One run of the model: a broker, six clients, and the random steps that they take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::actor::{Actor, Consumer, Departure, Protocol, Transaction};
use super::amqp::Amqp;
use super::client::{Client, CopyId, Event, Message, Outcome, Source, Target};
use super::features::{ACK_TIMEOUT, Feature, Features};
use super::grpc::Grpc;
use super::ledger::{Coverage, Ledger};
use super::mqtt::{Mqtt, RECEIVE_MAXIMUM};
use super::smqp::Smqp;
use crate::broker::QueueKind;
use crate::broker::testing::{TestBroker, WakeFlag};
use crate::message::{Millis, Now};
use crate::names::DEAD_LETTER_QUEUE;

pub const CLIENTS: [(Protocol, &str); 6] = [
    (Protocol::Mqtt, "m"),
    (Protocol::Amqp, "a"),
    (Protocol::Grpc, "b"),
    (Protocol::Amqp, "c"),
    (Protocol::Grpc, "d"),
    (Protocol::Smqp, "s"),
];
pub const KEYS: [char; 3] = ['a', 'b', 'c'];

pub struct World {
    pub random: StdRng,
    pub bench: TestBroker,
    pub ledger: Ledger,
    /// The connected clients, by their indexes in `CLIENTS`.
    pub actors: BTreeMap<usize, Actor>,
    /// The messages that were sent outside a transaction and are not answered yet, with the
    /// times at which they were sent.
    pub unanswered: BTreeMap<u32, (Message, Millis)>,
    pub last_number: u32,
    last_consumer: u32,
    events: Vec<(usize, Event)>,
    is_verbose: bool,
}

pub fn run(seed: u64, steps: usize, is_verbose: bool) -> Coverage {
    let features = Features::of_seed(seed);
    let (random, bench) = (StdRng::seed_from_u64(seed), TestBroker::new(&features.settings()));
    if features.has(Feature::LargeTransactions) {
        bench.spill_transactions_beyond(2);
    }
    bench.set_memory_budget([1, 4000, 64 << 20][seed as usize % 3]);
    let (ledger, actors, unanswered, last_number, last_consumer, events) = Default::default();
    let mut world = World {
        random,
        bench,
        ledger,
        actors,
        unanswered,
        last_number,
        last_consumer,
        events,
        is_verbose,
    };
    world.log(format_args!("{features:?}"));
    (world.ledger.features, world.ledger.now) = (features, world.bench.now);
    world.set_up();
    // Half of the runs have only two clients at work, who get much further with their messages.
    let all = Vec::from_iter(0..CLIENTS.len());
    let pair =
        [*[1, 3, 5].choose(&mut world.random).unwrap(), *all.choose(&mut world.random).unwrap()];
    (0..steps).for_each(|_| world.step(if seed.is_multiple_of(2) { &all } else { &pair }));
    world.drain();
    world.ledger.coverage
}

impl World {
    fn now(&self) -> Now {
        Now::at(self.bench.now)
    }

    pub fn log(&self, what: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{:6} {what}", self.bench.now.0);
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.ledger.features.has(feature)
    }

    fn pass_time(&mut self, duration: Duration) {
        self.bench.now = self.bench.now + duration;
        self.ledger.now = self.bench.now;
    }

    fn set_up(&mut self) {
        self.bench.tidy_up();
        self.bench.broker.named_queues.get(DEAD_LETTER_QUEUE).unwrap();
        self.connect(0);
        self.exchange(true);
        self.bench.broker.queues.all().into_iter().for_each(|queue| self.ledger.open(queue));
    }

    fn step(&mut self, clients: &[usize]) {
        let (before, index) = (self.ledger.clone(), *clients.choose(&mut self.random).unwrap());
        match self.random.random_range(0..100) {
            0..3 => self.purge(),
            3 => {
                self.log(format_args!("the router is stopped and started"));
                self.shut_down_all();
                self.ledger.prepare_for_restart(&self.bench);
                self.restart();
                return self.audit();
            }
            4..14 => {
                let duration = Duration::from_millis(self.random.random_range(0..2500));
                self.pass_time(duration);
                return self.audit();
            }
            14..16 if self.has(Feature::AckTimeout) => return self.time_out(),
            16..18 if self.has(Feature::Backlogs) => self.pause_or_resume(),
            18..24 if self.has(Feature::Backlogs) => return self.transfer(),
            _ if !self.actors.contains_key(&index) => self.connect(index),
            _ => self.act(index),
        }
        match self.random.random_range(0..100) {
            0 => {
                self.log(format_args!("crash before the sync"));
                self.exchange(false);
                for (_, event) in std::mem::take(&mut self.events) {
                    let is_early = matches!(event, Event::Accepted(number) if self.needs_sync(&self.unanswered[&number].0));
                    assert!(!is_early, "acknowledged before the sync: {event:?}");
                }
                self.ledger = before;
                self.restart();
            }
            1 => {
                self.log(format_args!("crash before upkeep"));
                self.run_until_idle();
                self.ledger.prepare_for_restart(&self.bench);
                self.restart();
            }
            _ => self.run_until_idle(),
        }
        self.audit();
    }

    fn needs_sync(&self, message: &Message) -> bool {
        match message.target {
            // The first copy is on disk already.
            _ if message.is_repeat => false,
            Target::Queue("plain" | "fan") if self.has(Feature::NonPersistentMode) => false,
            _ => message.persistent,
        }
    }

    /// So much time passes that every message which a consumer holds of `plain` is taken back.
    fn time_out(&mut self) {
        self.log(format_args!("the consumers of plain time out"));
        for _ in 0..6 {
            self.pass_time(2 * ACK_TIMEOUT);
            self.release_due();
            self.bench.tidy_up();
        }
        self.actors.values_mut().for_each(|actor| actor.time_out("plain", &mut self.ledger));
        self.audit();
    }

    fn release_due(&mut self) {
        let due = self.ledger.scheduled.extract_if(.., |(_, due)| *due < self.bench.now);
        Vec::from_iter(due).into_iter().for_each(|(message, _)| self.enter(message, Millis::NEVER));
    }

    /// The consumers of a queue, by their numbers.
    pub fn consumers_of(&self, queue: &str) -> impl Iterator<Item = u32> {
        let consumers = self.actors.values().flat_map(|actor| &actor.consumer);
        consumers.filter(move |consumer| consumer.queue == queue).map(|consumer| consumer.number)
    }

    fn is_standby(&self, consumer: &Consumer) -> bool {
        (consumer.queue == "plain" && self.has(Feature::Standby))
            && self.consumers_of("plain").min() != Some(consumer.number)
    }

    pub fn audit(&mut self) {
        self.release_due();
        self.bench.tidy_up();
        self.run_until_idle();
        self.bench.tidy_up();
        self.run_until_idle();
        self.ledger.audit(&self.bench);
        assert!(self.unanswered.is_empty(), "never answered: {:?}", self.unanswered);
        for consumer in self.actors.values().flat_map(|actor| &actor.consumer) {
            let is_idle =
                consumer.credit > 0 && consumer.held.is_empty() && !consumer.is_in_transaction;
            let is_alone = self.consumers_of(&consumer.queue).count() == 1;
            let account = &self.ledger.accounts[&consumer.queue];
            let due = account.deliverable(consumer.key, is_alone, self.bench.now);
            assert!(
                !is_idle || due == 0 || self.is_standby(consumer),
                "a consumer of {} is not given {due} messages",
                consumer.queue
            );
        }
    }

    /// Runs the router's side of every connection until nothing more happens.
    fn exchange(&mut self, commits: bool) {
        let (woken, now) = (Arc::new(WakeFlag::default()), self.now());
        loop {
            let mut is_busy = commits && self.bench.commit_once();
            for (index, actor) in &mut self.actors {
                let mut events = Vec::new();
                is_busy |= actor.client.exchange(now, &woken.clone().into(), &mut events);
                self.events.extend(events.into_iter().map(|event| (*index, event)));
            }
            is_busy |= commits && self.bench.commit_once();
            if !woken.has_rung() && !is_busy {
                return;
            }
        }
    }

    pub fn run_until_idle(&mut self) {
        self.exchange(true);
        let mut events = std::mem::take(&mut self.events);
        // A consumer can be quicker than the answer to the publisher.
        events.sort_by_key(|(_, event)| matches!(event, Event::Delivered(_)));
        events.into_iter().for_each(|(index, event)| self.note(index, event));
        self.actors.retain(|_, actor| !actor.has_left);
    }

    fn note(&mut self, index: usize, event: Event) {
        self.log(format_args!("  {} sees {event:?}", CLIENTS[index].1));
        let is_standby =
            self.actors[&index].consumer.as_ref().is_some_and(|consumer| self.is_standby(consumer));
        let actor = self.actors.get_mut(&index).unwrap();
        match event {
            Event::Accepted(number) => {
                let (message, sent_at) = self.unanswered.remove(&number).unwrap();
                self.accept(message, sent_at);
            }
            Event::Refused(number) => {
                assert_eq!(
                    self.unanswered.remove(&number).unwrap().0.target,
                    Target::Queue("limited")
                );
                self.ledger.count("refused", 1);
            }
            Event::Discharged(false) => {
                actor.roll_back(&mut self.ledger);
                self.ledger.count("commits that failed", 1);
            }
            Event::Discharged(true) => {
                let Transaction { sent, received, must_fail } = actor.take_transaction();
                let is_branch = actor.protocol == Protocol::Smqp;
                self.ledger.count("commits of XA branches", is_branch.into());
                assert!(!must_fail, "committed after a time-out");
                received.iter().for_each(|(queue, id, outcome)| {
                    self.ledger.settle(queue, id, *outcome, "a failure")
                });
                sent.into_iter().for_each(|(message, sent_at)| self.accept(message, sent_at));
                self.ledger.count("commits", 1);
            }
            Event::Delivered(delivery) => {
                let consumer = actor.consumer.as_mut().unwrap();
                assert!(!is_standby, "sent to a standby");
                self.ledger.deliver(&consumer.queue, &delivery, consumer.number, consumer.key);
                if delivery.qos > 0 {
                    consumer.credit = consumer.credit.checked_sub(1).expect("sent with no credit");
                    consumer.held.push((delivery.handle, delivery.copy));
                }
            }
        }
    }

    fn accept(&mut self, message: Message, sent_at: Millis) {
        let after = |seconds: u32| sent_at + Duration::from_secs(seconds.into());
        if let Some(seconds) = message.delay_seconds {
            self.ledger.count("scheduled", 1);
            return self.ledger.scheduled.push((message, after(seconds)));
        }
        if message.has_id && !message.is_repeat && message.target == Target::Queue("plain") {
            self.ledger.with_known_ids.push(message);
        }
        self.enter(message, message.ttl_seconds.map_or(Millis::NEVER, after));
    }

    fn enter(&mut self, message: Message, expiry: Millis) {
        let is_composite = message.target == Target::Queue("fan");
        self.ledger.count("sent to a composite queue", is_composite.into());
        let gets = |name: &String, kind: &QueueKind| match (message.target, kind) {
            (_, QueueKind::Named(_)) if is_composite => name == "plain" && message.key != 'c',
            (Target::Queue(target), _) if !is_composite => name == target,
            (_, QueueKind::Named(_) | QueueKind::DeadLetters) => false,
            _ if is_composite && message.key == 'b' => false,
            _ => name != "b$some" || message.key == 'a',
        };
        let accounts =
            self.ledger.accounts.iter().filter(|(name, account)| gets(name, account.queue.kind()));
        for name in Vec::from_iter(accounts.map(|(name, _)| name.clone())) {
            self.ledger.enter(&name, CopyId::new(message.number), message, expiry);
        }
    }

    fn connect(&mut self, index: usize) {
        let ((protocol, id), broker, now) = (CLIENTS[index], &self.bench.broker, self.now());
        self.log(format_args!("{id} connects"));
        let client: Box<dyn Client> = match protocol {
            Protocol::Amqp => Box::new(Amqp::connect(broker, id, now)),
            Protocol::Grpc => Box::new(Grpc::connect(broker, id)),
            Protocol::Mqtt => Box::new(Mqtt::connect(broker, self.random.random_range(1..=2), now)),
            Protocol::Smqp => {
                Box::new(Smqp::connect(broker, self.random.random::<u64>() >> 1, now))
            }
        };
        self.actors.insert(
            index,
            Actor { protocol, client, consumer: None, transaction: None, has_left: false },
        );
        if protocol == Protocol::Mqtt {
            self.consume(index, Source::Session);
        }
    }

    pub fn consume(&mut self, index: usize, source: Source) {
        let (id, actor) = (CLIENTS[index].1, self.actors.get_mut(&index).unwrap());
        actor.client.consume(source);
        let (queue, key, credit) = match source {
            Source::Queue(name, key) => (name.into(), key, 0),
            Source::Durable(name) => (format!("{id}${name}"), None, 0),
            Source::Session => {
                (format!("{id}${}", crate::names::SESSION_NAME), None, RECEIVE_MAXIMUM.into())
            }
            Source::NonDurable => {
                let newest = self.bench.broker.queues.all().pop().unwrap();
                self.ledger.open(newest.clone());
                (newest.name(), None, 0)
            }
        };
        self.last_consumer += 1;
        let (number, (held, revoked, is_in_transaction)) = (self.last_consumer, Default::default());
        actor.consumer =
            Some(Consumer { number, queue, key, credit, held, revoked, is_in_transaction });
        self.log(format_args!("{id} consumes {source:?}"));
    }

    fn shut_down_all(&mut self) {
        let now = self.now();
        for actor in self.actors.values_mut() {
            actor.client.shut_down(now);
            actor.leave(Departure::Shutdown, &mut self.ledger);
        }
        self.run_until_idle();
    }

    pub fn restart(&mut self) {
        self.bench.crash();
        (self.actors, self.unanswered) = Default::default();
        self.ledger.note_restart(&self.bench);
    }

    /// Delivers every copy that is left, and checks that nothing stays on disk or in memory.
    fn drain(&mut self) {
        self.shut_down_all();
        self.resume_all();
        self.audit();
        self.pass_time(Duration::from_secs(60));
        self.audit();
        let sources = [
            (0, Source::Session),
            (1, Source::Durable("all")),
            (2, Source::Durable("some")),
            (3, Source::Queue("limited", None)),
            (3, Source::Queue("plain", None)),
            (4, Source::Queue(self.ledger.features.dead_letter_queue(), None)),
        ];
        for (index, source) in sources {
            self.connect(index);
            self.consume(index, source);
            self.grant(index, 10_000);
            self.audit();
            while let Some(actor) = self
                .actors
                .get_mut(&index)
                .filter(|actor| !actor.consumer.as_ref().unwrap().held.is_empty())
            {
                while !actor.consumer.as_ref().unwrap().held.is_empty() {
                    actor.settle(0, Outcome::Accept, &mut self.ledger);
                }
                self.run_until_idle();
            }
            self.shut_down_all();
        }
        self.pass_time(Duration::from_secs(60));
        self.audit();
        assert!(self.ledger.is_empty());
        assert_eq!(self.bench.message_bytes(), (0, 0));
        self.bench.assert_no_message_records();
    }
}
