//! The order of one publisher's persistent and non-persistent messages.

use std::task::{Poll, Waker};

use proptest::collection::vec;
use proptest::prelude::*;

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::message::{Class, MessageDraft};
use crate::testing::seeded;
use crate::topic::TopicBuf;

const TOPICS: [&str; 2] = ["t.a", "t.b"];

/// Each message is its number, the index of its topic, and whether it is persistent.
fn publication(bench: &TestBroker, messages: &[(u32, usize, bool)]) -> Publication {
    let mut builder = bench.broker.pipeline.publication();
    for &(number, topic, persistent) in messages {
        let (topic, body) = (TopicBuf::dotted(TOPICS[topic]).unwrap(), number.to_be_bytes());
        let class = Class { persistent, ..Class::default() };
        builder.push(&MessageDraft::new(topic.as_topic(), class, &body), bench.now);
    }
    builder.finish()
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn each_topic_keeps_its_order_however_the_messages_are_batched_and_synced(
        batches in vec((vec((0..2usize, any::<bool>()), 1..6), any::<bool>(), any::<bool>()), 1..10),
        is_offline: bool,
    ) {
        let bench = TestBroker::new("");
        let (connected, mut durable) = (bench.subscribe("t", ""), Some(bench.durable("d", "t")));
        durable.take_if(|_| is_offline);
        let (mut publisher, mut topics) = (bench.broker.clients.publisher(client("p")), Vec::new());
        for (batch, can_wait, is_synced) in batches {
            let numbered = (topics.len() as u32..).zip(&batch);
            let messages = Vec::from_iter(numbered.map(|(number, own)| (number, own.0, own.1)));
            topics.extend(batch.iter().map(|(topic, _)| *topic));
            let publication = publication(&bench, &messages);
            if !can_wait {
                publisher.publish_now(&publication);
            }
            while can_wait && publisher.poll_publish(&publication, Waker::noop()).is_pending() {
                bench.commit();
            }
            is_synced.then(|| bench.commit_once());
        }
        bench.commit();
        let by_topic = |mut numbers: Vec<u32>| {
            numbers.sort_by_key(|number| topics[*number as usize]);
            numbers
        };
        for subscriber in [connected, durable.unwrap_or_else(|| bench.durable("d", "t"))] {
            prop_assert_eq!(by_topic(bench.drain(&subscriber)), by_topic((0..topics.len() as u32).collect()));
        }
    }
}

#[test]
fn a_stream_needs_no_journal_again_soon_after_a_persistent_message() {
    let bench = TestBroker::new("");
    let subscriber = bench.subscribe("t", "");
    let mut publisher = bench.broker.clients.publisher(client("p"));
    let mut offer = |number, persistent| {
        let publication = publication(&bench, &[(number, 0, persistent)]);
        publisher.poll_publish(&publication, Waker::noop()).map(|receipt| receipt.ticket)
    };
    assert!(offer(0, true).is_ready());
    assert!(matches!(offer(1, false), Poll::Ready(ticket) if ticket > Ticket::default()));
    bench.commit();
    assert_eq!(offer(2, false), Ticket::default().into());
    assert_eq!(bench.drain(&subscriber), [0, 1, 2]);
}
