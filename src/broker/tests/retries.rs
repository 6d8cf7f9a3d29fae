//! Back-off, the acknowledgement time-out, consumer modes, pausing and dead-letter targets.

use std::time::Duration;

use crate::access::Identity;
use crate::broker::client::{
    DEAD_LETTER_FAILURES, DEAD_LETTER_REASON, DEAD_LETTER_SOURCE, DEAD_LETTER_TIME,
    DeadLetterReason, Sharing, Subscriber,
};
use crate::broker::testing::*;
use crate::broker::{BrokerError, Closed, Delivery, DropReason, ReadMode};
use crate::message::{Millis, Now, Value};

const ADDRESS: &str = "$queue:q";

fn with_queues(queues: &str, controllers: &str) -> TestBroker {
    TestBroker::new(&format!(
        "<swiftlet name='sys$queuemanager'><queues>{queues}</queues>\
         <queue-controllers>{controllers}</queue-controllers></swiftlet>"
    ))
}

fn identity() -> Identity {
    Identity { client: client("c"), ..Identity::default() }
}

/// Takes all that there is and fails it.
fn fail(bench: &TestBroker, consumer: &Subscriber) -> Vec<u32> {
    let taken = bench.take(consumer, 100);
    consumer.release(taken.iter().map(Delivery::tags));
    numbers(&taken)
}

#[test]
fn each_wait_is_longer_by_the_multiplier_up_to_the_maximum() {
    let mut bench = TestBroker::with_queue(
        "redelivery-delay='100' redelivery-multiplier='2.5' max-redelivery-delay='1000'",
    );
    for class in [PERSISTENT, NON_PERSISTENT] {
        let consumer = bench.consume("q", "");
        bench.publish(ADDRESS, class, 0..1);
        for wait_ms in [100, 250, 625, 1000, 1000] {
            assert_eq!(fail(&bench, &consumer), [0]);
            bench.wait(wait_ms);
            assert_eq!((fail(&bench, &consumer), bench.browse("q")), (vec![], vec![0]));
            assert_eq!(consumer.queue().stats().delayed, 1);
            bench.wait(1);
        }
        assert_eq!(bench.drain(&consumer), [0]);
    }
}

#[test]
fn back_off_does_not_follow_a_step_of_the_wall_clock() {
    let bench = TestBroker::with_queue("redelivery-delay='60000'");
    bench.publish(ADDRESS, PERSISTENT, 0..1);
    let (consumer, start) = (bench.consume("q", ""), Now::at(bench.now));
    fail(&bench, &consumer);
    bench.tidy_up();
    bench.broker.upkeep(Now { wall: start.wall + Duration::from_secs(3600), ..start }).unwrap();
    assert_eq!(bench.drain(&consumer), [0; 0]);
    bench.broker.upkeep(Now { wall: Millis(0), ..start + Duration::from_secs(61) }).unwrap();
    assert_eq!(bench.drain(&consumer), [0]);
}

#[test]
fn a_lost_consumer_delays_only_the_oldest_message_that_it_held() {
    for limit in [0, 5] {
        let bench =
            TestBroker::with_queue(&format!("redelivery-delay='500' max-deliveries='{limit}'"));
        bench.publish(ADDRESS, PERSISTENT, 0..3);
        bench.take(&bench.consume("q", ""), 3);
        assert_eq!(bench.drain(&bench.consume("q", "")), [1, 2]);
    }
}

#[test]
fn taking_back_off_away_ends_the_waits() {
    let bench = TestBroker::with_queue("redelivery-delay='60000'");
    bench.publish(ADDRESS, PERSISTENT, 0..2);
    let consumer = bench.consume("q", "");
    assert_eq!((fail(&bench, &consumer), fail(&bench, &consumer)), (vec![0, 1], vec![]));
    bench.broker.configure(TestBroker::with_queue("").broker.config());
    assert_eq!(bench.drain(&consumer), [0, 1]);
}

#[test]
fn a_stuck_consumer_fails_its_oldest_message_and_all_that_it_holds_goes_to_another() {
    let mut bench = TestBroker::with_queue("ack-timeout='1000' max-deliveries='1'");
    bench.publish(ADDRESS, PERSISTENT, 0..3);
    let (stuck, other) = (bench.consume("q", ""), bench.consume("q", ""));
    assert_eq!(numbers(&bench.take(&stuck, 100)), [0, 1, 2]);
    bench.wait(1000);
    assert_eq!(bench.drain(&other), [0; 0]);
    bench.wait(1);
    assert_eq!(numbers(&bench.take(&stuck, 100)), [0; 0]);
    assert_eq!((bench.drain(&other), bench.browse("routerdlq")), (vec![1, 2], vec![0]));
    assert_eq!(stuck.hold(tag(1)).lost, Some(Closed::AckTimeout));
}

#[test]
fn a_consumer_that_keeps_acknowledging_keeps_its_prefetched_messages() {
    let mut bench = TestBroker::with_queue("ack-timeout='1000'");
    bench.publish(ADDRESS, PERSISTENT, 0..10);
    let (slow, other) = (bench.consume("q", ""), bench.consume("q", ""));
    bench.take(&slow, 100);
    for number in 1..=10 {
        bench.wait(900);
        assert_eq!(bench.drain(&other), [0; 0]);
        slow.ack(tag(number)).unwrap();
    }
    assert_eq!(slow.queue().stats().depth(), 0);
}

#[test]
fn a_lone_consumer_gets_again_the_messages_that_it_has_skipped() {
    let mut bench = TestBroker::with_queue("ack-timeout='1000'");
    bench.publish(ADDRESS, PERSISTENT, 0..5);
    let consumer = bench.consume("q", "");
    bench.take(&consumer, 100);
    bench.wait(500);
    consumer.ack(tag(3)).unwrap();
    bench.wait(501);
    assert_eq!(numbers(&bench.take(&consumer, 100)), [0, 1]);
    assert_eq!(consumer.hold(tag(4)).lost, None);
}

#[test]
fn an_exclusive_queue_refuses_a_second_consumer_but_not_a_browser() {
    let bench = TestBroker::with_queue("consumer-mode='exclusive'");
    let open = |mode| bench.broker.clients.consume_queue(Default::default(), "q", None, mode);
    let first = open(ReadMode::Consume).unwrap();
    assert!(matches!(open(ReadMode::Consume), Err(BrokerError::InUse(_))));
    assert!(open(ReadMode::Browse).is_ok());
    drop(first);
    assert!(open(ReadMode::Consume).is_ok());
}

#[test]
fn standbys_of_a_queue_or_a_durable_take_over_in_the_order_in_which_they_came() {
    let bench = with_queues(
        "<queue name='q'/>",
        "<queue-controller name='all' predicate='%' consumer-mode='activestandby'/>",
    );
    let of_queue = [(); 3].map(|_| bench.consume("q", ""));
    let of_durable = [(); 3].map(|_| bench.durable("d", "t"));
    for (to, [first, second, third]) in [(ADDRESS, of_queue), ("t", of_durable)] {
        bench.publish(to, PERSISTENT, 0..4);
        assert_eq!((bench.drain(&third), bench.drain(&second)), (vec![], vec![]));
        assert_eq!(numbers(&bench.take(&first, 2)), [0, 1]);
        drop(first);
        assert_eq!((bench.drain(&third), bench.drain(&second)), (vec![], vec![0, 1, 2, 3]));
    }
}

#[test]
fn a_pause_outlasts_a_crash_holds_no_publisher_and_ends_with_its_queue() {
    let mut bench = TestBroker::new("");
    drop(bench.durable("d", "t"));
    bench.broker.queues.set_paused("c$d", true);
    bench.commit();
    bench.crash();
    let consumer = bench.durable("d", "t");
    (0..12).for_each(|at| _ = bench.publish("t", PERSISTENT, at * 1000..(at + 1) * 1000));
    assert_eq!((bench.drain(&consumer), bench.browse("c$d").len()), (vec![], 12_000));
    bench.broker.queues.set_paused("c$d", false);
    assert_eq!(bench.drain(&consumer).len(), 12_000);
    bench.broker.queues.set_paused("c$d", true);
    bench.broker.clients.unsubscribe(&identity(), &durable_name("d")).unwrap();
    assert_eq!(bench.broker.queues.paused_names(), [""; 0]);
}

#[test]
fn a_dead_letter_goes_to_its_queues_target_and_records_its_history() {
    let mut bench = with_queues(
        "<queue name='q' max-deliveries='2' dead-letter-queue='failed'/><queue name='failed' max-messages='1'/>",
        "",
    );
    bench.publish(ADDRESS, PERSISTENT, 0..2);
    let consumer = bench.consume("q", "");
    fail(&bench, &consumer);
    bench.wait(5000);
    fail(&bench, &consumer);
    bench.tidy_up();
    let taken = bench.take(&bench.consume("failed", ""), 10);
    assert_eq!(numbers(&taken), [0, 1]);
    let message = taken[0].messages().next().unwrap();
    assert_eq!(
        [DEAD_LETTER_REASON, DEAD_LETTER_SOURCE, DEAD_LETTER_FAILURES, DEAD_LETTER_TIME]
            .map(|name| message.property(name).unwrap()),
        [Value::Text("max-deliveries"), Value::Text("q"), Value::Int(2), Value::Int(6000)]
    );
}

#[test]
fn a_queue_that_takes_anothers_dead_letters_cannot_be_deleted() {
    let bench = with_queues("<queue name='q' dead-letter-queue='failed'/>", "");
    let queues = &bench.broker.named_queues;
    queues.define("failed", Default::default(), crate::broker::IfExists::Fail).unwrap();
    let error = bench.broker.delete_named_queue("failed").unwrap_err().to_string();
    assert!(error.contains("takes the dead letters of the queue \"q\""), "{error}");
}

#[test]
fn a_missing_target_or_the_queue_itself_stands_for_routerdlq() {
    for target in ["missing", "q"] {
        let controller =
            format!("<queue-controller name='c' predicate='q' dead-letter-queue='{target}'/>");
        let bench = with_queues("<queue name='q'/>", &controller);
        bench.publish(ADDRESS, PERSISTENT, 0..1);
        let consumer = bench.consume("q", "");
        bench.take(&consumer, 1);
        bench.broker.clients.reject(consumer.hold(tag(1)), DeadLetterReason::Rejected);
        bench.commit();
        assert_eq!((bench.browse("q"), bench.browse("routerdlq")), (vec![], vec![0]));
    }
}

#[test]
fn expired_messages_become_dead_letters_from_memory_and_from_disk() {
    for has_consumer in [true, false] {
        let mut bench = TestBroker::with_queue("dead-letter-expired='true'");
        let consumer = has_consumer.then(|| bench.consume("q", ""));
        let expiries = [Millis(2000), Millis::NEVER, Millis(9000), Millis(2000)];
        let messages =
            expiries.into_iter().zip(0..).map(|(at, number)| (ADDRESS, PERSISTENT, at, number));
        bench.offer(&bench.publication(messages)).unwrap();
        for (wait_ms, dead) in [(2000, vec![0, 3]), (9000, vec![0, 3, 2])] {
            bench.wait(wait_ms);
            bench.tidy_up();
            assert_eq!(bench.browse("routerdlq"), dead);
        }
        assert_eq!(bench.broker.queues.drops().get(DropReason::Expired), 0);
        drop(consumer);
        assert_eq!(bench.drain(&bench.consume("q", "")), [1]);
        assert_eq!(
            bench.drain(&bench.consume("routerdlq", "DeadLetterReason = 'expired'")).len(),
            3
        );
        bench.assert_no_message_records();
    }
}

#[test]
fn a_shared_subscription_has_dead_letters_if_its_controller_names_a_queue() {
    let bench = with_queues(
        "<queue name='failed'/>",
        "<queue-controller name='c' predicate='tmp$%' max-deliveries='1' dead-letter-queue='failed'/>",
    );
    let who = std::sync::Arc::new(identity());
    let consumer =
        bench.broker.clients.subscribe_shared(who, durable_name("s"), spec("t", "")).unwrap();
    bench.publish("t", PERSISTENT, 0..1);
    fail(&bench, &consumer);
    bench.tidy_up();
    assert_eq!((bench.drain(&consumer), bench.browse("failed")), (vec![], vec![0]));
}

#[test]
fn an_exclusive_durable_is_not_taken_over() {
    let bench =
        with_queues("", "<queue-controller name='c' predicate='c$%' consumer-mode='exclusive'/>");
    let first = bench.durable("d", "t");
    let second = bench.broker.clients.subscribe_durable(
        client("c"),
        durable_name("d"),
        None,
        Sharing::Exclusive,
    );
    assert!(matches!(second, Err(BrokerError::InUse(_))));
    bench.publish("t", PERSISTENT, 0..1);
    assert_eq!(bench.drain(&first), [0]);
}
