//! One simulated router with its clients: a publisher that resends, and consumers that come and go.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use martlet::broker::client::{Producer, ProducerAck, Sharing, Subscriber};
use martlet::broker::{Broker, SubscriptionSpec};
use martlet::config::Config;
use martlet::message::{Class, MessageDraft, Millis, Now, Tally, Uptime};
use martlet::names::{ClientId, DurableName, RouterName};
use martlet::network::Network;
use martlet::store::{Incarnation, Store, Ticket, Urgency};
use martlet::topic::{Pattern, QueueAddress, TopicBuf};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::checker::{Arrival, History, Published, message_id};
use crate::disk::Disk;
use crate::group::RaftGroup;
use crate::plan::{Plan, ROOTS, Shape, WORK, any_pattern};
use crate::roamer::Visit;
use crate::step::Phase;

/// The time at which every wall clock starts.
const FIRST_WALL_MS: u64 = 1_700_000_000_000;
/// The chance that a standalone router's disk is real files, which are slow.
const CHANCE_OF_FILES: f64 = 0.03;

pub fn router_name(index: usize) -> RouterName {
    RouterName::new(&format!("r{index}")).unwrap()
}

fn client() -> ClientId {
    ClientId::new("c").unwrap()
}

pub fn spec(pattern: &str) -> SubscriptionSpec {
    SubscriptionSpec { pattern: Pattern::dotted(pattern).unwrap(), selector: None, no_local: false }
}

pub fn durable_name(name: &str) -> DurableName {
    DurableName::new(client(), name).unwrap()
}

/// The part of a router that a crash destroys.
pub struct Running {
    pub broker: Arc<Broker>,
    pub network: Network,
    producer: Producer,
    acks: VecDeque<ProducerAck>,
    /// Each consumer with its pattern: first those of the permanent durables, then two that change.
    pub consumers: Vec<Option<(Subscriber, &'static str)>>,
    /// A non-durable subscriber that stays for as long as the router runs, with its pattern.
    pub watcher: Option<(Subscriber, &'static str)>,
    /// The connections of the clients that go from router to router.
    pub visits: Vec<Visit>,
    /// The routers whose watchers this router has learnt of, each with its name and its run. An
    /// entry lasts only as long as the route to that run.
    known_watchers: BTreeMap<usize, (RouterName, u64)>,
}

impl Running {
    /// Call this after anything that can take a route away, since the route may soon be back.
    pub fn note_lost_routes(&mut self) {
        let routes = self.network.routes();
        self.known_watchers
            .retain(|_, (name, run)| routes.get(name).is_some_and(|route| route.peer.run == *run));
    }
}

/// A message of the publisher's that has no acknowledgement yet.
struct Unacknowledged {
    /// Its index in the history. Its sequence number is one more.
    id: usize,
    was_sent: bool,
}

/// A router, with the state that outlasts its crashes.
pub struct Router {
    index: usize,
    pub disk: Arc<Disk>,
    /// A replicated router has this, and does not use `disk`.
    pub group: Option<RaftGroup>,
    /// The last broker that was opened on a leader's store. It serves once the ticket is committed.
    opened: Option<(Arc<Broker>, Option<Ticket>)>,
    pub running: Option<Running>,
    /// The oldest first.
    unacknowledged: VecDeque<Unacknowledged>,
    /// How far the wall clock is ahead of the monotonic one.
    wall_offset_ms: u64,
}

impl Router {
    pub fn new(index: usize, group: Option<RaftGroup>, random: &mut StdRng) -> Self {
        let has_files = group.is_none() && random.random_bool(CHANCE_OF_FILES);
        Self {
            index,
            disk: Arc::new(if has_files { Disk::with_files() } else { Disk::default() }),
            group,
            opened: None,
            running: None,
            unacknowledged: VecDeque::new(),
            wall_offset_ms: FIRST_WALL_MS,
        }
    }

    pub fn clock(&self, uptime: Uptime) -> Now {
        Now { wall: Millis(self.wall_offset_ms) + uptime.since(Uptime::default()), uptime }
    }

    pub fn step_wall_clock(&mut self, random: &mut StdRng) {
        let step_ms = *[-3_600_000, -5_000, 5_000, 120_000, 3_600_000].choose(random).unwrap();
        self.wall_offset_ms = self.wall_offset_ms.strict_add_signed(step_ms);
    }

    /// Records each other router's watcher whose interest has reached this router.
    pub fn learn_of_watchers(&mut self, plan: &Plan) {
        let Some(Running { broker, network, known_watchers, .. }) = &mut self.running else {
            return;
        };
        for (index, other) in plan.routers.iter().enumerate() {
            let Some(pattern) = other.watches.filter(|_| !known_watchers.contains_key(&index))
            else {
                continue;
            };
            let root = pattern.split('.').next().unwrap();
            if other.hides.get(&self.index).is_some_and(|hidden| hidden.contains(root)) {
                continue;
            }
            let name = router_name(index);
            if let Some(route) = network.routes().get(&name)
                && broker
                    .remote
                    .all()
                    .get(&name)
                    .is_some_and(|view| view.interest.contains_key(&spec(pattern).pattern))
            {
                known_watchers.insert(index, (name, route.peer.run));
            }
        }
    }

    /// Steps the Raft group, if any. The clients stay with a leader until its term ends, or until
    /// they happen to find a later leader.
    pub fn step_group(&mut self, phase: Phase, now: Millis, random: &mut StdRng) {
        let Some(group) = &mut self.group else { return };
        group.step(phase, now, random);
        let latest = group.leader_store().filter(|_| random.random_bool(0.1));
        self.running.take_if(|running| {
            let store = running.broker.store();
            store.journal().failure().is_some()
                || latest.is_some_and(|latest| !Arc::ptr_eq(&latest, store))
        });
    }

    fn open(
        &mut self,
        config: Arc<Config>,
        now: Millis,
        random: &mut StdRng,
    ) -> Option<Arc<Broker>> {
        let Some(group) = &mut self.group else {
            let store = Store::open(
                self.disk.clone(),
                config.name.as_str(),
                Incarnation(random.random()),
                now,
            );
            return Some(Broker::open(Arc::new(store.unwrap()), config).unwrap());
        };
        let store = group.leader_store()?;
        if self.opened.as_ref().is_none_or(|(broker, _)| !Arc::ptr_eq(broker.store(), &store)) {
            let broker = Broker::open(store.clone(), config).unwrap();
            self.opened = Some((broker, Some(store.journal().submit([], Urgency::Immediate))));
        }
        let (broker, ticket) = self.opened.as_mut()?;
        ticket.take_if(|ticket| store.journal().is_committed(*ticket)).map(|_| broker.clone())
    }

    pub fn start(&mut self, plan: &Plan, history: &History, now: Millis, random: &mut StdRng) {
        let Some(broker) = self.open(plan.config(self.index), now, random) else { return };
        let producer = broker.clients.producer(client(), "p").unwrap();
        // Like the client library, the publisher does not resend a non-persistent message after a
        // restart.
        self.unacknowledged.retain(|Unacknowledged { id, was_sent }| {
            !was_sent || history.published[*id].class.persistent
        });
        let last = producer.last_sequence();
        let acks = (last > 0).then(|| producer.repeat(1..=last).unwrap()).into_iter().collect();
        let consumers = (0..plan.routers[self.index].permanent.len() + 2).map(|_| None).collect();
        let watch = |pattern| (broker.clients.subscribe(client(), spec(pattern)).unwrap(), pattern);
        self.running = Some(Running {
            watcher: plan.routers[self.index].watches.map(watch),
            visits: Vec::new(),
            known_watchers: BTreeMap::new(),
            network: Network::new(broker.clone(), random.random()).unwrap(),
            broker,
            producer,
            acks,
            consumers,
        });
    }

    /// Whatever is not committed is lost, and the last write may be torn.
    pub fn crash(&mut self, random: &mut StdRng) {
        if let Some(running) = self.running.take() {
            self.disk.crash_store(running.broker.store(), random);
        }
    }

    pub fn has_unacknowledged(&self) -> bool {
        !self.unacknowledged.is_empty()
    }

    /// Gives the publisher a few new messages to send.
    pub fn generate_messages(&mut self, plan: &Plan, history: &mut History, random: &mut StdRng) {
        for _ in 0..random.random_range(1..6).min(40 - self.unacknowledged.len()) {
            let topic =
                format!("{}.{}", ROOTS.choose(random).unwrap(), ["x", "y"].choose(random).unwrap());
            let is_work = plan.shape == Shape::Cluster && random.random_bool(0.15);
            let topic = if is_work { WORK.into() } else { topic };
            let class = Class::from_code(*[0, 1, 1, 1, 3].choose(random).unwrap()).unwrap();
            let is_large = plan.is_slow && random.random_bool(0.05);
            let padding_bytes =
                if is_large { *[2_000, 10_000, 60_000].choose(random).unwrap() } else { 0 };
            self.unacknowledged
                .push_back(Unacknowledged { id: history.published.len(), was_sent: false });
            history.published.push(Published {
                origin: self.index,
                topic,
                class,
                padding_bytes,
                acknowledged: false,
                origin_run: 0,
                watchers: BTreeMap::new(),
            });
        }
    }

    /// Takes the acknowledgements that are committed, and sends every message that the broker
    /// lacks.
    pub fn publish(&mut self, history: &mut History, now: Millis) {
        let Some(running) = &mut self.running else { return };
        while let Some(ack) = running
            .acks
            .pop_front_if(|ack| running.broker.store().journal().is_committed(ack.ticket))
        {
            assert_eq!(ack.refusals, []);
            while let Some(Unacknowledged { id, .. }) =
                self.unacknowledged.pop_front_if(|message| (message.id as u64) < ack.through)
            {
                history.published[id].acknowledged = true;
            }
        }
        loop {
            let last = running.producer.last_sequence();
            let mut unsent = self
                .unacknowledged
                .iter_mut()
                .filter(|message| message.id as u64 >= last)
                .peekable();
            let Some(first) = unsent.peek().map(|message| message.id) else { return };
            let mut builder = running.broker.clients.publication_by(running.producer.publisher());
            for (_, Unacknowledged { id, was_sent }) in
                (first..).zip(unsent).take_while(|(expected, message)| *expected == message.id)
            {
                let message = &mut history.published[*id];
                message.origin_run = running.network.me().run;
                let known = running.known_watchers.iter().map(|(index, (_, run))| (*index, *run));
                message.watchers = known.chain([(self.index, message.origin_run)]).collect();
                let body = [&id.to_be_bytes()[..], &vec![0; message.padding_bytes]].concat();
                let topic = match message.topic.as_str() {
                    WORK => QueueAddress::parse(WORK).to_topic(),
                    topic => TopicBuf::dotted(topic),
                };
                builder.push(
                    &MessageDraft::new(topic.unwrap().as_topic(), message.class, &body),
                    Millis(0),
                );
                *was_sent = true;
            }
            let Poll::Ready(ack) = running.producer.poll_publish(
                first as u64 + 1,
                &builder.finish(),
                now,
                Waker::noop(),
            ) else {
                return;
            };
            running.acks.push_back(ack.unwrap());
        }
    }

    /// Attaches a consumer to each permanent durable that has none.
    pub fn attach_permanent(&mut self, plan: &Plan) {
        let Some(running) = &mut self.running else { return };
        for (place, pattern) in plan.routers[self.index].permanent.iter().enumerate() {
            running.consumers[place].get_or_insert_with(|| {
                (
                    running
                        .broker
                        .clients
                        .subscribe_durable(
                            client(),
                            durable_name(&place.to_string()),
                            Some(spec(pattern)),
                            Sharing::Exclusive,
                        )
                        .unwrap(),
                    pattern,
                )
            });
        }
    }

    /// Changes one subscription or defined topic.
    pub fn churn(&mut self, plan: &Plan, random: &mut StdRng) {
        let Some(Running { broker, consumers, .. }) = &mut self.running else { return };
        let (pattern, last) = (any_pattern(random), consumers.len() - 1);
        let topic =
            TopicBuf::dotted(&format!("{}.defined", ROOTS.choose(random).unwrap())).unwrap();
        match random.random_range(0..7) {
            0 => {
                consumers[last] =
                    Some((broker.clients.subscribe(client(), spec(pattern)).unwrap(), pattern))
            }
            1 if !plan.routers[self.index].is_member => {
                consumers[last - 1] = Some((
                    broker
                        .clients
                        .subscribe_durable(
                            client(),
                            durable_name("churn"),
                            Some(spec(pattern)),
                            Sharing::Exclusive,
                        )
                        .unwrap(),
                    pattern,
                ))
            }
            2 => {
                consumers[last - 1] = None;
                let _ = broker.subscriptions.durables.delete(&durable_name("churn"));
            }
            3 => _ = broker.topics.create(topic),
            4 => _ = broker.topics.delete(&topic),
            _ => consumers[random.random_range(0..=last)] = None,
        }
    }

    /// Each consumer takes up to `max_count` messages, and usually acknowledges them.
    pub fn consume(
        &mut self,
        plan: &Plan,
        history: &mut History,
        max_count: u64,
        now: Millis,
        random: &mut StdRng,
    ) {
        for (subscriber, pattern) in self
            .running
            .iter()
            .flat_map(|running| running.consumers.iter().flatten().chain(&running.watcher))
        {
            subscriber.grant(max_count);
            let Poll::Ready(deliveries) = subscriber.poll_take(
                Tally { count: max_count, bytes: u64::MAX },
                now,
                Waker::noop(),
            ) else {
                continue;
            };
            for delivery in deliveries.unwrap() {
                for (offset, message) in (0..).zip(delivery.messages()) {
                    let (queue, seq, is_redelivery) = (
                        subscriber.queue().id(),
                        delivery.first_seq + offset,
                        delivery.redeliveries > 0,
                    );
                    history.check_arrival(
                        plan,
                        Arrival {
                            router: self.index,
                            queue,
                            pattern,
                            id: message_id(message.body),
                            seq,
                            is_redelivery,
                        },
                    );
                }
                if random.random_bool(0.95) {
                    _ = subscriber.ack([delivery.tags()])
                } else {
                    subscriber.release([delivery.tags()])
                }
            }
        }
    }
}
