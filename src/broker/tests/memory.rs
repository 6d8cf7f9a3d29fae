//! What many clients together may hold in memory.

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::access::Identity;
use crate::broker::Publisher;
use crate::broker::testing::*;
use crate::message::{Class, MessageDraft, Millis, Tally};
use crate::topic::TopicBuf;

#[test]
fn queues_that_read_a_large_message_back_share_one_copy_whatever_else_they_want() {
    let (bench, body) = (TestBroker::new(""), vec![7; 2 << 20]);
    let names = Vec::from_iter((0..20).map(|number| format!("d{number}")));
    let pattern = |index: usize| if index.is_multiple_of(2) { "t" } else { "t.large" };
    names.iter().enumerate().for_each(|(index, name)| drop(bench.durable(name, pattern(index))));
    let mut builder = bench.broker.pipeline.publication();
    for (topic, body) in [("t.small", &b"small"[..]), ("t.large", &body)] {
        let topic = TopicBuf::dotted(topic).unwrap();
        builder.push(&MessageDraft::new(topic.as_topic(), PERSISTENT, body), bench.now);
    }
    bench.offer(&builder.finish()).unwrap();
    bench.commit();
    assert_eq!(bench.broker.queues.memory_used_bytes(), 0);

    let consumers =
        names.iter().enumerate().map(|(index, name)| bench.durable(name, pattern(index)));
    let consumers = Vec::from_iter(consumers);
    for consumer in &consumers {
        let taken = bench.take(consumer, 2);
        assert!(taken.last().unwrap().messages().last().unwrap().body == body);
    }
    assert!((2 << 20..3 << 20).contains(&bench.broker.queues.memory_used_bytes()));
}

#[test]
fn all_topic_caches_together_have_a_bound_and_idle_ones_make_room() {
    let mut bench = TestBroker::new("");
    bench.set_memory_budget(32 << 20);
    let topics = Vec::from_iter((0..2000).map(|number| format!("t.{number}")));
    let publication = bench
        .publication(topics.iter().map(|topic| (topic.as_str(), NON_PERSISTENT, Millis::NEVER, 0)));
    let mut publishers: Vec<Publisher> =
        (0..20).map(|_| bench.broker.clients.publisher(Identity::default())).collect();
    publishers.iter_mut().for_each(|publisher| _ = publisher.publish_now(&publication));
    assert!((3 << 20..(4 << 20) + 20_000).contains(&bench.broker.queues.cache_used_bytes()));

    for _ in 0..2 {
        bench.now.0 += 1000;
        bench.tidy_up();
    }
    assert!(bench.broker.queues.cache_used_bytes() < 20_000);
    drop(publishers);
    assert_eq!(bench.broker.queues.cache_used_bytes(), 0);
}

#[test]
fn messages_are_not_kept_for_a_consumer_that_has_credit_and_cannot_take_them() {
    let closed_window = Tally { count: 0, ..EVERYTHING };
    for (budget_bytes, most) in [(1, EVERYTHING), (64 << 20, closed_window)] {
        let bench = TestBroker::with_queue("");
        bench.set_memory_budget(budget_bytes);
        let (topic, body) = (TopicBuf::dotted("$queue:q").unwrap(), vec![0; 600_000]);
        let mut builder = bench.broker.pipeline.publication();
        builder.push(&MessageDraft::new(topic.as_topic(), PERSISTENT, &body), bench.now);
        bench.offer(&builder.finish()).unwrap();
        let (full, idle) = (bench.consume("q", ""), bench.consume("q", ""));
        let held = bench.take(&full, 10);
        assert_eq!(held.len(), 1);

        idle.grant(10);
        bench.publish("$queue:q", PERSISTENT, 0..4);
        assert_eq!(numbers(&bench.take(&idle, 0)), [0, 1]);
        let woken = Arc::new(WakeFlag::default());
        assert!(idle.poll_take(EVERYTHING, bench.now, &woken.clone().into()).is_pending());
        assert!(full.poll_take(most, bench.now, Waker::noop()).is_pending());
        assert!(woken.has_rung(), "with a budget of {budget_bytes}");
        assert_eq!(numbers(&bench.take(&idle, 0)), [2, 3]);
    }
}

/// Publishes and commits one message of 300,000 bytes on the topic `t`.
fn publish_large(bench: &TestBroker, class: Class, number: u32) -> bool {
    let mut body = vec![0; 300_000];
    body[..4].copy_from_slice(&number.to_be_bytes());
    let (topic, mut builder) =
        (TopicBuf::dotted("t").unwrap(), bench.broker.pipeline.publication());
    builder.push(&MessageDraft::new(topic.as_topic(), class, &body), bench.now);
    let is_taken = bench.offer(&builder.finish()).is_some();
    bench.commit();
    is_taken
}

#[test]
fn flow_control_holds_a_publisher_back_before_its_messages_would_be_spooled() {
    let bench = TestBroker::new("");
    let _slow = bench.durable("d", "t");
    let taken = (0..200).take_while(|number| publish_large(&bench, NON_PERSISTENT, *number));
    assert!((100..200).contains(&taken.count()));
    assert_eq!(bench.broker.store().stored_bytes(), Ok(0));
}

#[test]
fn a_long_backlog_is_read_in_the_background_in_order_whatever_happens_to_it_meanwhile() {
    let bench = TestBroker::new("");
    let (queues, noop) = (&bench.broker.queues, Waker::noop());
    assert!(queues.poll_page_request(noop).is_pending());
    drop(bench.durable("d", "t"));
    (0..20).for_each(|number| assert!(publish_large(&bench, PERSISTENT, number)));
    let (mut consumer, mut received) = (bench.durable("d", "t"), Vec::new());
    for round in 0.. {
        let taken = bench.take(&consumer, 100);
        assert!(round > 0 || taken.is_empty(), "the first page is not read under the lock either");
        let messages = taken.iter().flat_map(|delivery| delivery.messages());
        received.extend(messages.map(|message| message.body[3]));
        consumer.ack(taken.iter().map(|delivery| delivery.tags())).unwrap();
        let woken = Arc::new(WakeFlag::default());
        assert!(consumer.poll_take(EVERYTHING, bench.now, &woken.clone().into()).is_pending());
        let Poll::Ready(request) = queues.poll_page_request(noop) else { break };
        assert!(!consumer.found_nothing() && !woken.has_rung());
        if round == 2 {
            assert_eq!(consumer.queue().purge(3), Ok(3));
        }
        queues.read_page(request);
        assert!(woken.has_rung());
        if round == 4 {
            drop((consumer, taken));
            assert_eq!(queues.memory_used_bytes(), 0);
            consumer = bench.durable("d", "t");
        }
    }
    assert_eq!(received, Vec::from_iter((0..4).chain(7..20)));
    assert!(consumer.found_nothing());
    assert_eq!(queues.memory_used_bytes(), 0);
}

#[test]
fn a_paced_publishers_messages_stop_going_to_disk_once_there_is_a_consumer() {
    let bench = TestBroker::new("");
    drop(bench.durable("d", "t"));
    assert!(publish_large(&bench, NON_PERSISTENT, 0));
    assert_ne!(bench.broker.store().stored_bytes(), Ok(0));
    let (consumer, mut sent) = (bench.durable("d", "t"), 1);
    for due in 0..400 {
        while publish_large(&bench, NON_PERSISTENT, sent) {
            sent += 1;
            assert!(sent < due + 200, "flow control holds the publisher back");
        }
        let taken = bench.take(&consumer, 1);
        assert_eq!(taken[0].messages().next().unwrap().body[..4], u32::to_be_bytes(due));
        consumer.ack([taken[0].tags()]).unwrap();
    }
    bench.tidy_up();
    assert_eq!(bench.broker.store().stored_bytes(), Ok(0));
}
