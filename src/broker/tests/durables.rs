use std::task::Waker;

use prost::Message;

use crate::access::Identity;
use crate::broker::client::{Sharing, Subscriber};
use crate::broker::queue::Definition;
use crate::broker::testing::*;
use crate::broker::{BrokerError, DropReason, IfExists, RemoteUpdate, SubscriptionSpec};
use crate::names::{ClientId, DurableName, RouterName};
use crate::store::{Key, Mutation, QueueId, Space, Urgency};

const EXCLUSIVE: Sharing = Sharing::Exclusive;
const SHARED: Sharing = Sharing::Shared;

fn name(bench: &TestBroker, id: &str, name: &str) -> DurableName {
    DurableName::new(bench.broker.clients.client_id(id).unwrap(), name).unwrap()
}

fn open(
    bench: &TestBroker,
    name: DurableName,
    topic: &str,
    sharing: Sharing,
) -> Result<Subscriber, BrokerError> {
    let who = name.client().clone();
    let opened = bench.broker.clients.subscribe_durable(who, name, Some(spec(topic, "")), sharing);
    bench.commit();
    opened
}

/// Opens the client's durable `d` on the topic `t`. Returns its queue's name and what it held.
fn read(bench: &TestBroker, id: &str) -> (String, Vec<u32>) {
    let subscriber = open(bench, name(bench, id, "d"), "t", EXCLUSIVE).unwrap();
    (subscriber.queue().name(), bench.drain(&subscriber))
}

fn refusal(opened: Result<Subscriber, BrokerError>) -> String {
    opened.err().expect("it was opened").to_string()
}

/// All that the first release reads of a durable's record.
#[derive(Clone, Message)]
struct ReleasedDefinition {
    #[prost(message, required, tag = "1")]
    durable: ReleasedDurable,
}

#[derive(Clone, Message)]
struct ReleasedDurable {
    #[prost(string, tag = "1")]
    client: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    pattern: String,
    #[prost(bool, tag = "5")]
    no_local: bool,
}

/// Stores the durable `d` on the topic `t` as the first release did, and restarts.
fn store_as_released(bench: &mut TestBroker, client: &str, no_local: bool) {
    let durable =
        ReleasedDurable { client: client.into(), name: "d".into(), pattern: "dt".into(), no_local };
    let record = ReleasedDefinition { durable }.encode_to_vec().into();
    let define =
        Mutation::DefineQueue(QueueId(bench.broker.store().journal().take_seqs(1).0), record);
    bench.broker.store().journal().submit([define], Urgency::Immediate);
    bench.commit();
    bench.crash();
}

#[test]
fn a_shared_and_an_unshared_durable_never_take_each_others_name() {
    for (first, second, problem) in
        [(EXCLUSIVE, SHARED, "is not shared"), (SHARED, EXCLUSIVE, "is shared")]
    {
        let mut bench = TestBroker::new("");
        drop(open(&bench, durable_name("d"), "t", first));
        bench.publish("t", PERSISTENT, 0..3);
        bench.crash();
        for topic in ["t", "other"] {
            assert!(refusal(open(&bench, durable_name("d"), topic, second)).contains(problem));
        }
        assert_eq!(bench.drain(&open(&bench, durable_name("d"), "t", first).unwrap()), [0, 1, 2]);

        bench.broker.clients.unsubscribe(&Identity::default(), &durable_name("d")).unwrap();
        assert!(open(&bench, durable_name("d"), "other", second).is_ok());
        assert_eq!(bench.broker.queues.drops().get(DropReason::QueueDeleted), 0);
    }
}

#[test]
fn resuming_a_shared_durable_by_its_name_alone_leaves_it_shared() {
    let bench = TestBroker::new("");
    drop(open(&bench, durable_name("d"), "t", SHARED));
    bench.publish("t", PERSISTENT, 0..1);
    let resumed = bench
        .broker
        .clients
        .subscribe_durable(client("c"), durable_name("d"), None, Sharing::Exclusive)
        .unwrap();
    assert_eq!(bench.drain(&resumed), [0]);
    assert!(refusal(open(&bench, durable_name("d"), "t", EXCLUSIVE)).contains("is shared"));
}

#[test]
fn a_durable_of_unknown_kind_keeps_its_backlog_and_takes_its_first_clients_kind() {
    let mut bench = TestBroker::new("");
    store_as_released(&mut bench, "c", false);
    bench.publish("t", PERSISTENT, 0..2);
    assert!(refusal(open(&bench, durable_name("d"), "other", SHARED)).contains("holds messages"));
    assert_eq!(bench.drain(&open(&bench, durable_name("d"), "t", SHARED).unwrap()), [0, 1]);
    bench.crash();
    assert!(refusal(open(&bench, durable_name("d"), "t", EXCLUSIVE)).contains("is shared"));
}

#[test]
fn only_a_routers_name_is_taken_off_a_client_id() {
    let mut bench = TestBroker::new("");
    bench
        .broker
        .remote
        .apply_announcement(&RouterName::new("hq").unwrap(), RemoteUpdate::default());
    let queues = [
        ("app", "app$d"),
        ("app@r", "app$d"),
        ("app@hq", "app$d"),
        ("app@host1", "app@host1$d"),
        ("app@host1@r", "app@host1$d"),
        ("app@host2", "app@host2$d"),
        ("other@r@", "other@r$d"),
    ];
    for (id, queue) in queues {
        assert_eq!(read(&bench, id).0, queue, "{id}");
    }
    bench.publish("t", PERSISTENT, 0..1);
    bench.crash();
    for id in ["app@host2", "app@host1", "app"] {
        assert_eq!(read(&bench, id).1, [0], "{id}");
    }
    assert_eq!(read(&bench, "app@host3").1, [0; 0]);
}

#[test]
fn a_client_finds_its_backlog_after_the_router_in_its_id_has_joined_or_been_forgotten() {
    let (mut bench, hq) = (TestBroker::new(""), RouterName::new("hq").unwrap());
    read(&bench, "early@hq");
    bench.broker.remote.apply_announcement(&hq, RemoteUpdate::default());
    read(&bench, "late@hq");
    bench.publish("t", PERSISTENT, 0..1);
    assert_eq!(read(&bench, "early@hq"), ("early@hq$d".into(), vec![0]));
    bench.broker.remote.forget(&hq).unwrap();
    bench.commit();
    bench.crash();
    assert_eq!(read(&bench, "late@hq"), ("late$d".into(), vec![0]));
}

#[test]
fn a_durable_of_the_first_release_answers_to_any_suffix_until_it_is_deleted() {
    let mut bench = TestBroker::new("");
    store_as_released(&mut bench, "app", false);
    for (n, id) in (0..).zip(["app@host1", "app", "app@host2", "app@host1"]) {
        bench.publish("t", PERSISTENT, n..n + 1);
        assert_eq!(read(&bench, id), ("app$d".into(), vec![n]));
        bench.crash();
    }
    let asked = name(&bench, "app@host1", "d");
    let created =
        bench.broker.subscriptions.durables.create(asked.clone(), spec("t", ""), IfExists::Fail);
    assert!(matches!(created, Err(BrokerError::Exists(_))));
    bench.broker.clients.unsubscribe(&Identity::default(), &asked).unwrap();
    assert_eq!(read(&bench, "app@host1").0, "app@host1$d");
}

#[test]
fn no_local_leaves_out_only_the_ids_that_open_the_durable() {
    let mut bench = TestBroker::new("");
    store_as_released(&mut bench, "old", true);
    let no_local = SubscriptionSpec { no_local: true, ..spec("t", "") };
    bench
        .broker
        .subscriptions
        .durables
        .create(name(&bench, "new@host1", "d"), no_local, IfExists::Fail)
        .unwrap();
    for (n, id) in (0..).zip(["old@host1", "new@host1", "new@host2", "new"]) {
        let mut publisher =
            bench.broker.clients.publisher(bench.broker.clients.client_id(id).unwrap());
        publisher.publish_now(&bench.numbered("t", PERSISTENT, n..n + 1));
    }
    let resume = |id| {
        bench
            .broker
            .clients
            .subscribe_durable(client(id), name(&bench, id, "d"), None, Sharing::Exclusive)
            .unwrap()
    };
    assert_eq!(bench.drain(&resume("old@host1")), [1, 2, 3]);
    assert_eq!(bench.drain(&resume("new@host1")), [0, 2, 3]);
}

#[test]
fn a_declared_durable_is_the_one_that_its_client_opens() {
    let declared = "<swiftlet name='sys$topicmanager'><usage><durables>\
        <durables name='a$d' clientid='a@r' durablename='d' topic='t'/>\
        <durables name='b@host1$d' clientid='b@host1' durablename='d' topic='t'/>\
        </durables></usage></swiftlet>";
    let bench = TestBroker::new(declared);
    bench.publish("t", PERSISTENT, 0..1);
    for (id, queue) in [("a", "a$d"), ("b@host1", "b@host1$d")] {
        let replaced = open(&bench, name(&bench, id, "d"), "other", EXCLUSIVE);
        assert!(refusal(replaced).contains("declared at"));
        assert_eq!(read(&bench, id), (queue.into(), vec![0]));
        assert!(open(&bench, name(&bench, id, "d"), "t", SHARED).is_ok());
    }
}

#[test]
fn a_producer_is_one_clients_unless_the_first_release_stored_it() {
    #[derive(Clone, Message)]
    struct ReleasedProducer {
        #[prost(uint64, tag = "1")]
        last_sequence: u64,
    }
    let mut bench = TestBroker::new("");
    let producer = |bench: &TestBroker, id| {
        bench.broker.clients.producer(bench.broker.clients.client_id(id).unwrap(), "p").unwrap()
    };
    let key = Key::new(Space::Producer).text("").text("old").text("p");
    let stored = Mutation::put(key, &ReleasedProducer { last_sequence: 7 });
    bench.broker.store().journal().submit([stored], Urgency::Immediate);
    for id in ["new", "new@host1"] {
        let (mut producer, publication) =
            (producer(&bench, id), bench.numbered("t", PERSISTENT, 0..2));
        assert_eq!(producer.last_sequence(), 0);
        assert!(producer.poll_publish(1, &publication, bench.now, Waker::noop()).is_ready());
        bench.commit();
    }
    bench.crash();
    let sequences = ["old@host1", "new@r", "new@host1", "new@host2"]
        .map(|id| producer(&bench, id).last_sequence());
    assert_eq!(sequences, [7, 2, 2, 0]);
}

#[test]
fn a_name_may_hold_dollars_and_is_found_by_its_queues_name() {
    let mut bench = TestBroker::new("");
    let names = ["com.acme.App$Listener", "App$", "$", "$$a"];
    names.iter().for_each(|name| drop(bench.durable(name, "t")));
    bench.publish("t", PERSISTENT, 0..1);
    // An instance of the first release would call the whole store damaged.
    let stored =
        bench.broker.store().queues::<ReleasedDefinition>().collect::<Result<Vec<_>, _>>().unwrap();
    assert!(stored.iter().all(|queue| !queue.definition.durable.name.contains('$')));
    bench.crash();
    for name in names {
        assert_eq!(bench.drain(&bench.durable(name, "t")), [0]);
        bench
            .broker
            .subscriptions
            .durables
            .delete(&DurableName::from_queue(&format!("c${name}")).unwrap())
            .unwrap();
    }
    bench.commit();
    assert!(
        bench
            .broker
            .store()
            .queues::<Definition>()
            .collect::<Result<Vec<_>, _>>()
            .unwrap()
            .is_empty()
    );
    assert!(DurableName::new(client("c"), "x$mqtt").is_err());
}

#[test]
fn a_client_cannot_reach_anothers_durable_through_a_queue_name_that_both_would_have() {
    let bench = TestBroker::new("");
    drop(bench.durable("a$b", "t"));
    bench.publish("t", PERSISTENT, 0..1);
    let twin = DurableName::new(ClientId::new("c$a").unwrap(), "b").unwrap();
    for topic in ["t", "other"] {
        assert!(
            refusal(open(&bench, twin.clone(), topic, EXCLUSIVE))
                .contains("belongs to the client \"c\"")
        );
    }
    assert!(bench.broker.clients.unsubscribe(&Identity::default(), &twin).is_err());
    assert_eq!(bench.drain(&bench.durable("a$b", "t")), [0]);
}
