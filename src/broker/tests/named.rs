//! A named queue under selectors, browsers, transactions and crashes, against a plain list.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::broker::Delivery;
use crate::broker::client::{ReadMode, ReturnCause, Subscriber, TemporaryKind};
use crate::broker::testing::*;
use crate::selector::Selector;

const ADDRESS: &str = "$queue:q";

/// It takes the numbers that `divisor` divides.
fn consume(bench: &TestBroker, divisor: u32, browses: bool) -> Subscriber {
    let selector =
        Selector::parse(&format!("n / {divisor} * {divisor} = n")).unwrap().filter(|_| divisor > 1);
    bench
        .broker
        .clients
        .consume_queue(
            Default::default(),
            "q",
            selector,
            if browses { ReadMode::Browse } else { ReadMode::Consume },
        )
        .unwrap()
}

#[derive(Default)]
struct Model {
    /// Each with whether it has been delivered.
    waiting: BTreeMap<u32, bool>,
    delivered: BTreeSet<u32>,
    next: u32,
}

impl Model {
    fn first(&self, divisor: u32, count: u64) -> Vec<u32> {
        self.waiting
            .keys()
            .copied()
            .filter(|number| number % divisor == 0)
            .take(count as usize)
            .collect()
    }

    fn note_sent(&mut self, count: u32) -> std::ops::Range<u32> {
        self.waiting.extend((self.next..self.next + count).map(|number| (number, false)));
        self.next += count;
        self.next - count..self.next
    }

    fn note_returned(&mut self, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.delivered.remove(&number);
            self.waiting.insert(number, true);
        }
    }
}

fn run(seed: u64) {
    let (mut random, mut model) = (StdRng::seed_from_u64(seed), Model::default());
    let mut bench = TestBroker::new(
        "<swiftlet name='sys$queuemanager'><queues><queue name='q'/></queues></swiftlet>",
    );
    let mut consumers: BTreeMap<u32, (Subscriber, Vec<Delivery>)> = BTreeMap::new();
    for _ in 0..150 {
        let (divisor, count) = ([1, 2, 7][random.random_range(0..3)], random.random_range(1..30));
        let (consumer, held) = consumers
            .entry(divisor)
            .or_insert_with(|| (consume(&bench, divisor, false), Vec::new()));
        match random.random_range(0..12) {
            0..=2 => assert_eq!(
                bench.publish(ADDRESS, PERSISTENT, model.note_sent(count as u32)),
                [0; 0]
            ),
            3..=5 => {
                let taken = bench.take(consumer, count);
                consumer.set_credit(0);
                assert_eq!(numbers(&taken), model.first(divisor, count));
                for (delivery, number) in taken.iter().flat_map(|delivery| {
                    numbers(std::slice::from_ref(delivery))
                        .into_iter()
                        .map(move |number| (delivery, number))
                }) {
                    assert!(
                        model.waiting.remove(&number) <= Some(delivery.redeliveries > 0),
                        "{number} came again with no mark"
                    );
                    model.delivered.insert(number);
                }
                held.extend(taken);
            }
            6 => {
                let browser = consume(&bench, divisor, true);
                assert_eq!(numbers(&bench.take(&browser, 10_000)), model.first(divisor, 10_000));
                assert!(browser.found_nothing());
            }
            7..=9 => {
                let (mut transaction, taken) = (bench.transaction(), std::mem::take(held));
                transaction.acknowledge(consumer.hold(taken.iter().map(Delivery::tags)));
                transaction.send(bench.numbered(ADDRESS, PERSISTENT, model.next..model.next + 3));
                if random.random_bool(0.7) {
                    bench.commit_transaction(transaction).unwrap();
                    numbers(&taken).iter().for_each(|number| _ = model.delivered.remove(number));
                    model.note_sent(3);
                } else {
                    model.note_returned(numbers(&taken));
                }
            }
            10 => model.note_returned(numbers(&consumers.remove(&divisor).unwrap().1)),
            _ => {
                consumers.retain(|_, _| count > 15);
                bench.commit();
                bench.crash();
                consumers.clear();
                model.note_returned(model.delivered.clone());
            }
        }
        bench.commit();
        assert_eq!(
            bench.broker.named_queues.get("q").unwrap().0.stats().depth(),
            (model.waiting.len() + model.delivered.len()) as u64
        );
    }
    consumers.clear();
    bench.drain(&consume(&bench, 1, false));
    assert_eq!(bench.broker.store().stored_bytes(), Ok(0));
}

#[test]
fn each_consumer_gets_the_first_that_it_selects_and_a_browser_sees_all_that_wait() {
    (0..60).for_each(run);
}

#[test]
fn open_transactions_do_not_keep_others_from_filling_and_pin_no_stored_body() {
    let (bench, mut transactions) = (TestBroker::with_queue(""), Vec::new());
    (0..40)
        .for_each(|batch| _ = bench.publish(ADDRESS, PERSISTENT, batch * 1000..(batch + 1) * 1000));
    for _ in 0..4 {
        let consumer = consume(&bench, 1, false);
        let held = consumer.hold(bench.take(&consumer, 10_000).iter().map(Delivery::tags));
        assert_eq!(held.count(), 10_000);
        transactions.push_mut(bench.transaction()).acknowledge(held);
    }
    assert_eq!(bench.broker.queues.memory_used_bytes(), 0);
    drop(transactions);
    assert_eq!(bench.drain(&consume(&bench, 1, false))[..3], [0, 1, 2]);
}

#[test]
fn a_transaction_is_rolled_back_if_its_durable_was_taken_over() {
    let bench = TestBroker::new("");
    let (first, mut transaction) = (bench.durable("d", "t"), bench.transaction());
    bench.publish("t", PERSISTENT, 0..1);
    let (taken, _second) = (bench.take(&first, 1), bench.durable("d", "t"));
    transaction.acknowledge(first.hold(taken.iter().map(Delivery::tags)));
    assert!(bench.commit_transaction(transaction).is_err());
}

#[test]
fn a_released_message_is_no_dead_letter_though_a_crash_has_counted_a_delivery() {
    let mut bench = TestBroker::with_queue("max-deliveries='1'");
    bench.publish(ADDRESS, PERSISTENT, 0..1);
    let attached = consume(&bench, 1, false);
    bench.commit();
    bench.crash();
    drop(attached);
    let consumer = consume(&bench, 1, false);
    consumer
        .hold(bench.take(&consumer, 1).iter().map(Delivery::tags))
        .give_back(ReturnCause::Unseen);
    bench.tidy_up();
    assert_eq!(bench.drain(&consumer), [0]);
}

#[test]
fn a_temporary_queue_whose_consumer_selects_nothing_is_bounded() {
    let bench = TestBroker::new("");
    let temporary = bench.broker.clients.temporary(Default::default(), TemporaryKind::Queue, 1);
    let consumer = temporary.consume(Selector::parse("n < 0").unwrap(), ReadMode::Consume);
    let address = format!("$queue:{}", consumer.queue().name());
    for _ in 0..20 {
        assert!(bench.take(&consumer, 1).is_empty());
        bench.publish(&address, NON_PERSISTENT, 0..1000);
    }
    assert!((1000..=10_100).contains(&consumer.queue().stats().depth()));
}

#[test]
fn another_routers_message_for_a_missing_queue_is_a_dead_letter_and_not_unmatched() {
    let bench = TestBroker::new("");
    let mut forwarder =
        bench.broker.pipeline.forwarder(crate::names::RouterName::new("far").unwrap());
    forwarder.publish_now(&bench.numbered("$queue:missing", PERSISTENT, 0..2));
    assert_eq!(bench.browse("routerdlq"), [0, 1]);
    assert_eq!(bench.broker.pipeline.published_and_unmatched(), (2, 0));
}
