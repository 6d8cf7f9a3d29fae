use std::task::{Poll, Waker};

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::broker::*;
use crate::message::Millis;
use crate::store::Space;

#[test]
fn a_persistent_message_is_neither_acknowledged_nor_delivered_before_its_commit() {
    let bench = TestBroker::new("");
    let subscribers = [bench.durable("d", "t"), bench.subscribe("t", "")];
    let receipt = bench.offer(&bench.numbered("t", PERSISTENT, 0..1)).unwrap();
    assert!(!bench.broker.store().journal().is_committed(receipt.ticket));
    for subscriber in &subscribers {
        subscriber.grant(1);
        assert!(subscriber.poll_take(EVERYTHING, bench.now, Waker::noop()).is_pending());
    }
    bench.commit();
    assert!(bench.broker.store().journal().is_committed(receipt.ticket));
    assert_eq!(subscribers.map(|subscriber| bench.drain(&subscriber)), [[0], [0]]);
}

#[test]
fn each_subscriber_gets_what_its_pattern_and_selector_take_from_one_batch() {
    let bench = TestBroker::new("");
    let subscribers = [("a", ""), ("a.x", ""), ("a.%", "n > 1"), ("%.y", ""), ("c", "")];
    let subscribers = subscribers.map(|(pattern, selector)| bench.subscribe(pattern, selector));
    let topics = ["a.x", "a.y", "a", "b.y", "a.x.deep"].into_iter().zip(0..);
    bench.offer(
        &bench.publication(topics.map(|(topic, n)| (topic, NON_PERSISTENT, Millis::NEVER, n))),
    );
    let received = subscribers.map(|subscriber| bench.drain(&subscriber));
    assert_eq!(received, [vec![0, 1, 2, 4], vec![0, 2, 4], vec![2, 4], vec![1, 2, 3], vec![]]);
}

#[test]
fn a_publisher_sees_subscriptions_come_and_go() {
    let bench = TestBroker::new("");
    let mut publisher = bench.broker.clients.publisher(client("p"));
    let mut publish = |n| {
        _ = publisher.poll_publish(&bench.numbered("t", NON_PERSISTENT, n..n + 1), Waker::noop())
    };
    publish(0);
    let rooted = bench.subscribe("t", "");
    publish(1);
    let wild = bench.subscribe("%", "");
    publish(2);
    assert_eq!((bench.drain(&rooted), bench.drain(&wild)), (vec![1, 2], vec![2]));
    drop((rooted, wild));
    publish(3);
    assert_eq!(bench.broker.pipeline.published_and_unmatched(), (4, 2));
    bench.tidy_up();
    assert!(bench.broker.queues.all().is_empty() && bench.broker.tree.roots().is_empty());
}

#[test]
fn no_local_holds_across_a_restart() {
    let mut bench = TestBroker::new("");
    let no_local = || SubscriptionSpec { no_local: true, ..spec("t", "") };
    bench
        .broker
        .subscriptions
        .durables
        .create(durable_name("d"), no_local(), IfExists::Fail)
        .unwrap();
    bench.commit();
    bench.crash();
    for (n, id) in (0..).zip(["c", "c@r", "other", ""]) {
        let publication = bench.numbered("t", PERSISTENT, n..n + 1);
        assert!(
            bench
                .broker
                .clients
                .publisher(bench.broker.clients.client_id(id).unwrap())
                .poll_publish(&publication, Waker::noop())
                .is_ready()
        );
    }
    assert_eq!(
        bench.drain(
            &bench
                .broker
                .clients
                .subscribe_durable(
                    client("c"),
                    durable_name("d"),
                    Some(no_local()),
                    Sharing::Exclusive
                )
                .unwrap()
        ),
        [2, 3]
    );
}

#[test]
fn resubscribing_otherwise_starts_an_empty_queue_and_frees_the_old_one() {
    let mut bench = TestBroker::new("");
    let first = bench.durable("d", "t");
    bench.publish("t.a", PERSISTENT, 0..5);
    drop(bench.durable("d", "t.a"));
    assert!(matches!(
        first.poll_take(EVERYTHING, bench.now, Waker::noop()),
        Poll::Ready(Err(Closed::TakenOver))
    ));
    assert_eq!(bench.broker.queues.drops().get(DropReason::QueueDeleted), 5);
    bench.publish("t.a", PERSISTENT, 5..6);
    bench.crash();
    assert_eq!(bench.drain(&bench.durable("d", "t.a")), [5]);
    bench.tidy_up();
    assert_eq!(bench.disk.count(Space::Block), 0);
}

#[test]
fn only_what_a_consumer_may_have_had_is_marked_after_a_restart() {
    let mut bench = TestBroker::new("");
    let marks = |bench: &TestBroker, subscriber: &Subscriber| {
        let taken = bench.take(subscriber, 10);
        taken
            .iter()
            .flat_map(|delivery| delivery.tags().map(|_| delivery.redeliveries > 0))
            .collect::<Vec<_>>()
    };
    let subscriber = bench.durable("d", "t");
    bench.publish("t", PERSISTENT, 0..3);
    bench.take(&subscriber, 1);
    drop(subscriber);
    bench.commit();
    bench.crash();
    let subscriber = bench.durable("d", "t");
    assert_eq!(marks(&bench, &subscriber), [true, false, false]);
    bench.crash();
    bench.publish("t", PERSISTENT, 3..4);
    bench.crash();
    assert_eq!(marks(&bench, &bench.durable("d", "t")), [true, true, true, false]);
}

#[test]
fn editing_or_removing_a_declared_durable_keeps_its_messages() {
    let declared = |topic: &str| {
        let durable =
            format!("<durables name='c$d' clientid='c' durablename='d' topic='{topic}'/>");
        format!(
            "<swiftlet name='sys$topicmanager'><usage><durables>{durable}</durables></usage></swiftlet>"
        )
    };
    let mut bench = TestBroker::new(&declared("old"));
    bench.publish("old", PERSISTENT, 0..1);
    let other = bench
        .broker
        .clients
        .subscribe_durable(
            client("c"),
            durable_name("d"),
            Some(spec("other", "")),
            Sharing::Exclusive,
        )
        .err();
    for refusal in [other, bench.broker.subscriptions.durables.delete(&durable_name("d")).err()] {
        assert!(refusal.unwrap().to_string().contains("declared at routerconfig.xml:1"));
    }
    bench.broker.configure(config(&declared("new")));
    bench.publish("old", PERSISTENT, 1..2);
    bench.publish("new", PERSISTENT, 2..3);
    bench.broker.configure(config(""));
    bench.crash();
    assert_eq!(bench.drain(&bench.durable("d", "new")), [0, 2]);
}

#[test]
fn expired_messages_are_reclaimed_with_nobody_reading() {
    let mut bench = TestBroker::new("");
    drop(bench.durable("d", "t"));
    for expiries in [[2000, 9000], [3000, 3000]] {
        bench
            .offer(&bench.publication(expiries.map(|expiry| ("t", PERSISTENT, Millis(expiry), 0))));
    }
    bench.commit();
    bench.crash();
    for (now, expired, blocks) in [(1999, 0, 2), (3000, 3, 1), (9000, 4, 0)] {
        bench.now = Millis(now);
        bench.tidy_up();
        assert_eq!(
            (bench.broker.queues.drops().get(DropReason::Expired), bench.disk.count(Space::Block)),
            (expired, blocks)
        );
    }
}

#[test]
fn a_backlog_takes_no_memory() {
    let bench = TestBroker::new("");
    drop(bench.durable("d", "t"));
    for start in (0..20_000).step_by(1000) {
        bench.publish(
            "t",
            if start < 10_000 { PERSISTENT } else { NON_PERSISTENT },
            start..start + 1000,
        );
    }
    assert_eq!(bench.broker.queues.memory_used_bytes(), 0);
    assert!(bench.drain(&bench.durable("d", "t")).into_iter().eq(0..20_000));
}

#[test]
fn below_the_disk_floor_persistent_messages_are_refused_and_consuming_goes_on() {
    let bench = TestBroker::new("");
    drop(bench.durable("d", "t"));
    bench.publish("t", PERSISTENT, 0..1);
    bench.disk.set_room(false);
    assert_eq!(bench.publish("t", PERSISTENT, 1..3), [0, 1]);
    assert_eq!(bench.publish("t", NON_PERSISTENT, 3..4), [0; 0]);
    assert_eq!(bench.broker.queues.drops().get(DropReason::DiskFull), 1);
    assert_eq!(bench.drain(&bench.durable("d", "t")), [0]);
}

#[test]
fn a_publishers_predicate_reaches_each_subscriber_of_a_matching_topic_once() {
    let topics = "<topics><topic name='shop.eu.fr'/><topic name='shop.us'/></topics>";
    let bench = TestBroker::new(&format!(
        "<swiftlet name='sys$topicmanager' direct-subscriber-selection='false'>{topics}</swiftlet>"
    ));
    let subscribers = ["shop", "shop.eu", "shop.u_", "shop.asia.jp", "other"]
        .map(|pattern| bench.subscribe(pattern, ""));
    for (n, topic) in (0..).zip(["shop.%", "shop.%.fr", "shop.e_", "%.asia", "shop.none"]) {
        bench.publish(topic, NON_PERSISTENT, n..n + 1);
    }
    let received = subscribers.map(|subscriber| bench.drain(&subscriber));
    assert_eq!(received, [vec![0, 1, 2, 3, 4], vec![0, 1, 2], vec![0], vec![0, 3], vec![]]);
}

#[test]
fn subscribers_whose_selections_overlap_share_the_bodies() {
    let bench = TestBroker::new("");
    let subscribers: Vec<_> =
        (0..200).map(|n| bench.subscribe("t", &format!("n = {n} OR n >= 600"))).collect();
    let publication = bench.numbered("t", NON_PERSISTENT, 0..1000);
    let batch_bytes = bench.broker.queues.memory_used_bytes();
    bench.offer(&publication);
    assert!(bench.broker.queues.memory_used_bytes() < 3 * batch_bytes + 200 * (12 * 401 + 256));
    assert!(bench.drain(&subscribers[199]).into_iter().eq([199].into_iter().chain(600..1000)));
}

#[test]
fn a_lane_is_retired_once_it_has_been_empty_for_a_whole_sweep() {
    let mut bench = TestBroker::new(
        "<swiftlet name='sys$topicmanager'><static-remote-router-subscriptions><static-remote-router-subscription name='far'>\
         <static-topic-subscriptions><static-topic-subscription name='t'/></static-topic-subscriptions>\
         </static-remote-router-subscription></static-remote-router-subscriptions></swiftlet>",
    );
    let lanes_after_sweeps = |bench: &mut TestBroker| {
        for _ in 0..3 {
            bench.now = bench.now + std::time::Duration::from_secs(60);
            bench.tidy_up();
        }
        bench.broker.queues.all()
    };
    bench.publish("t", PERSISTENT, 0..1);
    let lane = lanes_after_sweeps(&mut bench).remove(0);
    assert_eq!(bench.drain(&lane.attach()), [0]);
    assert!(lanes_after_sweeps(&mut bench).is_empty());
    bench.publish("t", PERSISTENT, 1..2);
    assert_eq!(bench.drain(&bench.broker.queues.all()[0].attach()), [1]);
}
