//! What many clients together may hold in memory.

use std::sync::Arc;
use std::task::Waker;

use crate::access::Identity;
use crate::broker::Publisher;
use crate::broker::testing::*;
use crate::message::{MessageDraft, Millis, Tally};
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
