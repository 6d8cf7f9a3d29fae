use std::task::{Poll, Waker};

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::broker::*;
use crate::names::RouterName;

fn controller(attributes: &str) -> String {
    let controller = format!("<queue-controller name='1' {attributes}/>");
    format!(
        "<swiftlet name='sys$queuemanager'><queue-controllers>{controller}</queue-controllers></swiftlet>"
    )
}

fn condition(attributes: &str) -> String {
    let statics = "<static-remote-router-subscriptions><static-remote-router-subscription name='far'>
        <static-topic-subscriptions><static-topic-subscription name='t'/></static-topic-subscriptions>
        </static-remote-router-subscription></static-remote-router-subscriptions>";
    let condition = format!(
        "<slow-subscriber-conditions><topic name='t' max-messages='10' {attributes}/></slow-subscriber-conditions>"
    );
    format!("<swiftlet name='sys$topicmanager'>{condition}{statics}</swiftlet>")
}

fn is_held(bench: &TestBroker, topic: &str) -> bool {
    let held = bench.offer(&bench.numbered(topic, NON_PERSISTENT, 0..1)).is_none();
    bench.commit();
    held
}

fn waiting(bench: &TestBroker, queue: &str) -> Option<u64> {
    bench
        .broker
        .queues
        .all()
        .iter()
        .find(|found| found.name() == queue)
        .map(|queue| queue.stats().waiting.count)
}

#[test]
fn a_connected_subscriber_paces_its_own_root_and_an_offline_one_nobody() {
    let bench = TestBroker::new("");
    let subscriber = bench.durable("d", "t");
    (0..10).for_each(|_| _ = bench.publish("t", PERSISTENT, 0..1000));
    assert!(is_held(&bench, "t") && !is_held(&bench, "other"));
    assert_eq!(subscriber.queue().stats().holds_back.as_deref(), Some("t"));
    bench.take(&subscriber, 1);
    assert!(!is_held(&bench, "t") && is_held(&bench, "t"));
    drop(subscriber);
    assert!(!is_held(&bench, "t"));
}

#[test]
fn a_consumer_with_a_backlog_paces_publishers_and_still_catches_up() {
    let bench = TestBroker::new(&controller("predicate='%' flowcontrol-start-queuesize='100'"));
    drop(bench.durable("d", "t"));
    bench.publish("t", PERSISTENT, 0..1000);
    let subscriber = bench.durable("d", "t");
    assert!(is_held(&bench, "t"));
    bench.take(&subscriber, 40);
    assert_eq!((0..1000).take_while(|_| !is_held(&bench, "t")).count(), 35);
}

#[test]
fn a_spent_memory_budget_holds_publishers_back_early() {
    let bench = TestBroker::new("<swiftlet name='sys$queuemanager' memory-budget-mb='1'/>");
    let topics: Vec<String> = (0..20).map(|root| format!("t{root}")).collect();
    let _stalled: Vec<_> = topics.iter().map(|topic| bench.subscribe(topic, "")).collect();
    for topic in topics.iter().cycle().take(2000) {
        bench.offer(&bench.numbered(topic, NON_PERSISTENT, 0..100));
    }
    assert!(bench.broker.queues.memory_used_bytes().abs_diff(1 << 20) < 10_000);
}

#[test]
fn without_flow_control_durables_spool_and_non_durables_lose_the_overflow() {
    let roots = "<topics><topic name='paced' flowcontrol-enabled='true'/></topics>";
    let topics =
        format!("<swiftlet name='sys$topicmanager' flowcontrol-enabled='false'>{roots}</swiftlet>");
    let bench =
        TestBroker::new(&(topics + &controller("predicate='%' flowcontrol-start-queuesize='100'")));
    let (durable, non_durable, _paced) =
        (bench.durable("d", "t"), bench.subscribe("t", ""), bench.subscribe("paced", ""));
    (0..3).for_each(|round| _ = bench.publish("t", NON_PERSISTENT, round * 60..round * 60 + 60));
    assert!(bench.drain(&durable).into_iter().eq(0..180));
    assert!(bench.drain(&non_durable).into_iter().eq(0..100));
    assert_eq!(non_durable.queue().drops().get(DropReason::Overflow), 80);
    bench.publish("paced", NON_PERSISTENT, 0..100);
    assert!(is_held(&bench, "paced"));
}

#[test]
fn a_condition_covers_the_copies_that_its_mode_and_type_name() {
    for (attributes, class, local, remote) in [
        ("", NON_PERSISTENT, 10, 10),
        ("", PERSISTENT, 25, 25),
        ("persistence-mode='persistent'", NON_PERSISTENT, 25, 25),
        ("persistence-mode='persistent' subscription-type='local'", PERSISTENT, 10, 25),
        (
            "persistence-mode='all' subscription-type='remote' disconnect-delete-durable-subscriber='true'",
            PERSISTENT,
            25,
            10,
        ),
    ] {
        let bench = TestBroker::new(&condition(attributes));
        drop(bench.durable("d", "t"));
        assert_eq!(bench.publish("t.x", class, 0..25), [0; 0]);
        assert_eq!(waiting(&bench, "rt$far"), Some(remote), "{attributes}");
        assert!(bench.drain(&bench.durable("d", "t")).into_iter().eq(0..local), "{attributes}");
        assert_eq!(
            bench.broker.queues.drops().get(DropReason::SlowSubscriber),
            50 - u64::from(local) - remote
        );
    }
}

#[test]
fn each_flag_sends_away_its_own_kind_and_prefetch_is_not_depth() {
    for (flag, gone) in [
        ("disconnect-non-durable-subscriber", [true, false]),
        ("disconnect-delete-durable-subscriber", [false, true]),
    ] {
        let bench = TestBroker::new(&condition(&format!("{flag}='true'")));
        let subscribers = [bench.subscribe("t", ""), bench.durable("d", "t")];
        subscribers.iter().for_each(|subscriber| subscriber.grant(5));
        drop(bench.durable("offline", "t"));
        let is_gone = |subscriber: &Subscriber| {
            matches!(
                subscriber.poll_take(EVERYTHING, bench.now, Waker::noop()),
                Poll::Ready(Err(Closed::Slow(10)))
            )
        };
        bench.publish("t", NON_PERSISTENT, 0..15);
        assert_eq!(subscribers.each_ref().map(is_gone), [false, false]);
        assert_eq!(waiting(&bench, "c$offline").is_none(), gone[1]);
        bench.publish("t", NON_PERSISTENT, 15..16);
        assert_eq!(subscribers.each_ref().map(is_gone), gone);
    }
}

#[test]
fn a_full_durable_refuses_a_persistent_message_for_everyone_and_only_misses_another() {
    let bench = TestBroker::new(&controller("predicate='c$small' max-messages='3'"));
    drop(bench.durable("small", "t.a"));
    let roomy = bench.durable("roomy", "t");
    assert_eq!(bench.publish("t.a", PERSISTENT, 0..5), [3, 4]);
    assert_eq!(bench.publish("t.b", PERSISTENT, 5..6), [0; 0]);
    assert_eq!(bench.publish("t.a", NON_PERSISTENT, 6..7), [0; 0]);
    assert_eq!(bench.drain(&roomy), [0, 1, 2, 5, 6]);
    assert_eq!(bench.drain(&bench.durable("small", "t.a")), [0, 1, 2]);
    assert_eq!(bench.broker.queues.drops().get(DropReason::QueueFull), 1);
}

#[test]
fn a_limit_counts_what_is_still_in_the_journal() {
    let bench = TestBroker::new(&controller("predicate='%' max-messages='3'"));
    drop(bench.durable("d", "t"));
    bench.offer(&bench.numbered("t", PERSISTENT, 0..2));
    assert_eq!(bench.publish("t", PERSISTENT, 2..4), [1]);
}

#[test]
fn a_forwarded_message_with_no_room_goes_to_the_dead_letter_queue() {
    let mut bench = TestBroker::new(&controller("predicate='%' max-messages='2'"));
    drop(bench.durable("d", "t"));
    let mut forwarder = bench.broker.pipeline.forwarder(RouterName::new("far").unwrap());
    let receipt = forwarder.poll_publish(&bench.numbered("t", PERSISTENT, 0..6), Waker::noop());
    assert!(matches!(receipt, Poll::Ready(receipt) if receipt.refusals.is_empty()));
    bench.commit();
    bench.crash();
    assert_eq!(bench.drain(&bench.durable("d", "t")), [0, 1]);
    assert_eq!(
        bench.drain(
            &bench
                .broker
                .clients
                .consume_queue(
                    Default::default(),
                    crate::names::DEAD_LETTER_QUEUE,
                    None,
                    ReadMode::Consume
                )
                .unwrap()
        ),
        [2, 3, 4, 5]
    );
}
