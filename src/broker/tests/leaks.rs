//! Whatever the rules and however they change, nobody is handed a topic that it may not read, or a
//! message that its sender might not publish. The model decides that in its own way, on strings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::access::{
    Authority, Catalog, Entity, Identity, ObjectType, Profile, Rights, TopicObject,
};
use crate::broker::client::*;
use crate::broker::testing::*;
use crate::broker::*;
use crate::config::Protocol;
use crate::message::{Field, MessageDraft, Now};
use crate::topic::{Pattern, TopicBuf};

const USERS: [(&str, &str); 3] = [("a", "red"), ("b", "red"), ("c", "blue")];
const ENTITIES: [&str; 6] = ["a", "b", "c", "red", "blue", "public"];

fn path(random: &mut StdRng, levels: &[&'static str], separator: &str) -> String {
    (0..random.random_range(1..=3))
        .map(|_| *levels.choose(random).unwrap())
        .collect::<Vec<_>>()
        .join(separator)
}

fn topic(random: &mut StdRng) -> String {
    path(random, &["a", "b"], "/")
}

fn is_at_or_below(topic: &str, node: &str) -> bool {
    format!("{topic}/").starts_with(&format!("{node}/"))
}

/// Each rule is for an entity and a topic, and for publishing or for reading.
type OverflowRule = (&'static str, String, bool);

#[derive(Debug)]
struct Model {
    grants: Vec<OverflowRule>,
    authorities: Vec<OverflowRule>,
    denials: Vec<OverflowRule>,
    /// For what lies below the topic and then below the user's name.
    policies: Vec<OverflowRule>,
}

impl Model {
    fn new(random: &mut StdRng) -> Self {
        let mut rules = |count, entities: &[&'static str]| -> Vec<OverflowRule> {
            (0..count)
                .map(|_| (*entities.choose(random).unwrap(), topic(random), random.random()))
                .collect()
        };
        Self {
            grants: rules(3, &ENTITIES[3..]),
            authorities: rules(14, &ENTITIES),
            denials: rules(3, &ENTITIES),
            policies: rules(3, &ENTITIES[3..]),
        }
    }

    fn allows(&self, user: &str, publishes: bool, topic: &str) -> bool {
        let group = USERS.iter().find(|(name, _)| *name == user).unwrap().1;
        let any = |rules: &[OverflowRule], covers: &dyn Fn(&str) -> bool| {
            rules.iter().any(|(entity, node, kind)| {
                [user, group, "public"].contains(entity) && *kind == publishes && covers(node)
            })
        };
        let by_grant = |node: &str| {
            node == topic
                || (!publishes && (is_at_or_below(topic, node) || is_at_or_below(node, topic)))
        };
        !any(&self.denials, &|node| is_at_or_below(topic, node))
            && (any(&self.grants, &by_grant)
                || any(&self.authorities, &|node| is_at_or_below(topic, node))
                || any(&self.policies, &|node| topic.starts_with(&format!("{node}/{user}"))))
    }

    fn xml(&self) -> String {
        let users: String = USERS
            .iter()
            .map(|(name, group)| format!("<user name='{name}' group='{group}'/>"))
            .collect();
        let groups = ENTITIES[3..].iter().map(|group| {
            let mut by_name: BTreeMap<String, [bool; 2]> = BTreeMap::new();
            for (_, node, publishes) in self.grants.iter().filter(|rule| rule.0 == *group) {
                by_name.entry(node.replace('/', ".")).or_default()[usize::from(*publishes)] = true;
            }
            let grants = by_name.iter().map(|(name, [reads, publishes])| format!("<topic-grant name='{name}' subscribe-grant='{reads}' publish-grant='{publishes}'/>"));
            format!("<group name='{group}'><topic-grants>{}</topic-grants></group>", grants.collect::<String>())
        });
        let policies = self.policies.iter().enumerate().map(|(number, (group, node, publishes))| {
            let action = if *publishes { "Publish" } else { "Subscribe" };
            format!("<topic-policy name='P{number}' group-id='{group}' topic='{node}/${{UserID}}*' action-list='{action}'/>")
        });
        format!(
            "<swiftlet name='sys$authentication' authentication-enabled='true'><users>{users}</users><groups>{}</groups></swiftlet>\
             <swiftlet name='sys$topicmanager'><topic-policies>{}</topic-policies></swiftlet>",
            groups.collect::<String>(),
            policies.collect::<String>()
        )
    }

    fn install(&self, broker: &Broker) {
        let config = config(&self.xml());
        broker.configure(config.clone());
        let fill = |catalog: &mut Catalog| {
            *catalog = Catalog::declared_in(&config);
            for (denies, (name, node, publishes)) in self
                .authorities
                .iter()
                .map(|record| (false, record))
                .chain(self.denials.iter().map(|record| (true, record)))
            {
                let (object, entity) = (
                    node.replace('/', "."),
                    Entity { name: name.to_string(), is_group: name.len() > 1 },
                );
                let (right, profile) = (
                    if *publishes { Rights::PUB } else { Rights::SUB },
                    Profile::parse(&object).unwrap(),
                );
                catalog.put_object(TopicObject::new(&object, node).unwrap())?;
                let rights =
                    catalog.authority(ObjectType::TOPIC, &profile, &entity).unwrap_or_default()
                        | right;
                match denies {
                    true => catalog.change_denials(&object, &[entity], right, Rights::NONE)?,
                    false => catalog.set_authority(Authority {
                        object_type: ObjectType::TOPIC,
                        profile,
                        entity,
                        rights,
                    }),
                }
            }
            Ok::<(), crate::access::CatalogError>(())
        };
        broker.catalog.change(fill).unwrap();
    }
}

/// Its consumers are dropped before its session.
struct Client {
    user: &'static str,
    kind: &'static str,
    subscriber: Option<Subscriber>,
    consumers: Vec<(&'static str, Consumer)>,
    _session: Option<Session>,
}

struct World {
    bench: TestBroker,
    model: Model,
    random: StdRng,
    clients: BTreeMap<u8, Client>,
    /// How many messages came in each way.
    seen: BTreeMap<&'static str, u32>,
}

impl World {
    /// Clients of one id are mostly of one user, and sometimes another tries that id.
    fn identity(&mut self, id: u8) -> (&'static str, Arc<Identity>) {
        let user = USERS[if self.random.random_bool(0.9) {
            id as usize % 3
        } else {
            self.random.random_range(0..3)
        }]
        .0;
        let listener = Some((Protocol::Mqtt, "l".into()));
        (
            user,
            Arc::new(Identity {
                user: user.into(),
                authenticated: true,
                client: client(&id.to_string()),
                listener,
                ..Identity::default()
            }),
        )
    }

    fn publish(&mut self) {
        let ((user, who), name) = (self.identity(0), topic(&mut self.random));
        let (broker, now) = (&self.bench.broker, self.bench.now);
        let mut publisher = broker.clients.publisher(who);
        let (mut builder, topic) =
            (broker.clients.publication_by(&publisher), TopicBuf::slashed(&name).unwrap());
        let fields = Vec::from_iter(
            self.random.random_bool(0.3).then(|| Field::Retain(broker.retained.next_stamp(now))),
        );
        builder.push(
            &MessageDraft {
                fields: &fields,
                ..MessageDraft::new(topic.as_topic(), PERSISTENT, b"live")
            },
            now,
        );
        let is_accepted = publisher.publish_now(&builder.finish()).refusals.is_empty();
        assert_eq!(is_accepted, self.model.allows(user, true, &name), "{user} on {name}");
    }

    fn subscribe(&mut self, id: u8) -> Option<Client> {
        let ((user, who), broker) = (self.identity(id), self.bench.broker.clone());
        let spec = spec(&path(&mut self.random, &["a", "b", "a", "b", "%", "_"], "."), "");
        let (name, durable) = (
            crate::names::DurableName::new(who.client.clone(), "d").unwrap(),
            self.random.random_bool(0.6),
        );
        let (kind, subscriber) = match (durable, broker.subscriptions.durables.get(&name)) {
            (false, _) => ("wildcard", broker.clients.subscribe(who, spec).ok()?),
            (true, None) => (
                "durable",
                broker.clients.subscribe_durable(who, name, Some(spec), Sharing::Exclusive).ok()?,
            ),
            (true, Some(_)) => (
                "resumed",
                broker.clients.subscribe_durable(who, name, None, Sharing::Exclusive).ok()?,
            ),
        };
        subscriber.grant(10_000);
        Some(Client {
            user,
            kind,
            subscriber: Some(subscriber),
            consumers: Vec::new(),
            _session: None,
        })
    }

    fn connect(&mut self, id: u8) -> Option<Client> {
        let ((user, identity), will_topic) =
            (self.identity(id), TopicBuf::slashed(&topic(&mut self.random)).unwrap());
        let will = self.random.random_bool(0.4).then(|| {
            Will::new(
                &MessageDraft::new(
                    will_topic.as_topic(),
                    PERSISTENT,
                    format!("will of {user}").as_bytes(),
                ),
                0,
                None,
            )
        });
        let request = SessionRequest { identity, clean_start: false, expiry_seconds: 1000, will };
        let Poll::Ready(Ok(mut session)) = self.bench.broker.clients.poll_session(
            request,
            &mut None,
            Now::at(self.bench.now),
            Waker::noop(),
        ) else {
            return None;
        };
        for _ in 0..3 {
            let filter = path(&mut self.random, &["a", "b", "a", "b", "+"], "/")
                + if self.random.random() { "/#" } else { "" };
            let (group, options) = (
                self.random.random_bool(0.4).then(|| "g".into()),
                FilterOptions { qos: 1, ..FilterOptions::default() },
            );
            let session_filter = SessionFilter {
                group,
                pattern: Pattern::filter(&filter).unwrap(),
                no_local: false,
                options,
                replaying: false,
            };
            if session.subscribe(session_filter.clone()).is_ok() {
                session.replay(&mut Replay::new(session_filter.pattern, options));
            }
        }
        let mut consumers = vec![("session", session.take_consumer()?)];
        consumers.extend(
            session
                .filters()
                .iter()
                .filter_map(|session_filter| Some(("shared", session.join_group(session_filter)?))),
        );
        consumers.iter().for_each(|(_, consumer)| consumer.grant(10_000));
        Some(Client { user, kind: "", subscriber: None, consumers, _session: Some(session) })
    }

    /// A will must obey the rules of the moment at which it is published.
    fn disconnect(&mut self, id: u8) {
        let Some(client) = self.clients.remove(&id) else { return };
        let watcher = self.bench.broker.queues.create(QueueKind::DeadLetters, Some(Arc::default()));
        let everything = Subscription::new(spec("%", ""), watcher.clone());
        let everything = self.bench.broker.subscriptions.index.insert(everything);
        let user = client.user;
        drop(client);
        for delivery in self.bench.take(&watcher.attach(), 10) {
            assert!(
                delivery.messages().all(|will| self.model.allows(
                    user,
                    true,
                    &will.topic().slashed()
                )),
                "the will of {user}"
            );
        }
        self.bench.broker.subscriptions.index.remove(&everything);
        self.bench.broker.queues.delete(&watcher, Closed::Deleted);
    }

    fn read(&mut self, id: u8) {
        let Some(client) = self.clients.get(&id) else { return };
        self.bench.commit();
        let direct = client.subscriber.iter().map(|subscriber| (client.kind, &**subscriber));
        for (kind, consumer) in
            direct.chain(client.consumers.iter().map(|(kind, consumer)| (*kind, consumer)))
        {
            let Poll::Ready(Ok(deliveries)) =
                consumer.poll_take(EVERYTHING, self.bench.now, Waker::noop())
            else {
                continue;
            };
            for message in deliveries.iter().flat_map(Delivery::messages) {
                let topic = message.topic().slashed();
                assert!(
                    self.model.allows(client.user, false, &topic),
                    "{} got {topic} by {kind}: {:#?}",
                    client.user,
                    self.model
                );
                let is_replay = message.fields().any(|field| matches!(field, Field::Replay(..)));
                *self
                    .seen
                    .entry(if is_replay {
                        "retained"
                    } else if message.body == b"live" {
                        kind
                    } else {
                        "will"
                    })
                    .or_default() += 1;
            }
            consumer.ack(deliveries.iter().map(Delivery::tags)).unwrap();
        }
    }

    fn step(&mut self) {
        let id = self.random.random_range(0..9);
        match self.random.random_range(0..100) {
            0..2 => {
                self.model = Model::new(&mut self.random);
                self.model.install(&self.bench.broker);
            }
            2 => {
                self.bench.commit();
                self.bench.crash();
                self.clients.clear();
            }
            3..25 => {
                self.disconnect(id);
                let client =
                    if self.random.random() { self.subscribe(id) } else { self.connect(id) };
                self.clients.extend(client.map(|client| (id, client)));
            }
            25..70 => self.publish(),
            _ => self.read(id),
        }
    }
}

#[test]
fn no_subscriber_gets_a_topic_that_it_may_not_read() {
    let mut seen = BTreeMap::new();
    for seed in 0..150 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut world = World {
            bench: TestBroker::new(""),
            model: Model::new(&mut random),
            random,
            clients: BTreeMap::new(),
            seen,
        };
        world.model.install(&world.bench.broker);
        (0..400).for_each(|_| world.step());
        seen = world.seen;
    }
    for way in ["wildcard", "durable", "resumed", "session", "shared", "retained", "will"] {
        assert!(seen.get(way) > Some(&20), "too few came by {way}: {seen:?}");
    }
}
