//! Messages that lie far behind the front of their queue.

use crate::access::Identity;
use crate::broker::testing::*;
use crate::broker::{Delivery, DropReason};
use crate::message::Millis;

const ADDRESS: &str = "$queue:q";

/// Each message is an entry of its own.
fn publish_singly(bench: &TestBroker, count: u32) {
    let mut publisher = bench.broker.clients.publisher(Identity::default());
    for number in 0..count {
        publisher.publish_now(&bench.numbered(ADDRESS, PERSISTENT, number..number + 1));
        if number % 4096 == 0 {
            bench.commit();
        }
    }
    bench.commit();
}

#[test]
fn a_selector_finds_its_match_at_any_depth_in_bounded_memory() {
    const DEPTH: u32 = 270_000;
    let bench = TestBroker::with_queue("");
    publish_singly(&bench, DEPTH + 2);
    let consumer = bench.consume("q", &format!("n = {DEPTH}"));
    let taken = bench.take(&consumer, 10);
    assert_eq!(numbers(&taken), [DEPTH]);
    assert!(bench.broker.queues.memory_used_bytes() < 8 << 20);

    consumer.release(taken.iter().map(Delivery::tags));
    let again = bench.take(&consumer, 10);
    assert_eq!((numbers(&again), again[0].redeliveries), (vec![DEPTH], 1));
    consumer.ack(again.iter().map(Delivery::tags)).unwrap();
    assert_eq!(consumer.queue().stats().depth(), u64::from(DEPTH) + 1);
}

/// With no memory to spare, all but the first entry is searched where it lies.
fn without_memory(messages: u32) -> TestBroker {
    let bench = TestBroker::with_queue("");
    bench.set_memory_budget(1);
    publish_singly(&bench, messages);
    bench
}

#[test]
fn a_message_that_a_selector_holds_is_not_given_to_another_and_comes_back_in_its_place() {
    let bench = without_memory(10);
    let (selective, plain) = (bench.consume("q", "n = 3 OR n = 8"), bench.consume("q", ""));
    let taken = bench.take(&selective, 2);
    assert_eq!((numbers(&taken), bench.browse("q")), (vec![3, 8], vec![0, 1, 2, 4, 5, 6, 7, 9]));
    assert_eq!(numbers(&bench.take(&plain, 4)), [0, 1, 2, 4]);
    drop(selective);
    assert_eq!(numbers(&bench.take(&plain, 10)), [3, 5, 6, 7, 8, 9]);
}

#[test]
fn a_purge_takes_what_its_selector_and_its_limit_say_and_nothing_newer() {
    let bench = without_memory(20);
    let queue = bench.broker.named_queues.get("q").unwrap().0;
    for (selector, limit, purged) in [("n / 2 * 2 = n", 3, 3), ("n > 14", u64::MAX, 5)] {
        let mut purge = purge_of(&queue, selector, limit);
        bench.publish(ADDRESS, PERSISTENT, if limit == 3 { 0..0 } else { 20..21 });
        assert_eq!(bench.run(&mut purge).unwrap(), purged);
    }
    assert_eq!(bench.browse("q"), [1, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 20]);
    assert_eq!(queue.drops().get(DropReason::Purged), 8);
}

#[test]
fn a_selector_gets_the_live_neighbours_of_an_expired_message() {
    let mut bench = without_memory(1);
    let messages = [(Millis(2000), 1), (Millis::NEVER, 2), (Millis(2000), 3), (Millis::NEVER, 4)];
    bench.offer(&bench.publication(messages.map(|(expiry, n)| (ADDRESS, PERSISTENT, expiry, n))));
    bench.now = Millis(3000);
    assert_eq!(bench.drain(&bench.consume("q", "n > 1")), [2, 4]);
    bench.tidy_up();
    assert_eq!(bench.broker.queues.drops().get(DropReason::Expired), 2);
}
