//! Message groups, alone and with back-off.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::broker::client::{HeldDeliveries, ReturnCause, Sharing, Subscriber};
use crate::broker::testing::*;
use crate::broker::{Delivery, Tag};
use crate::message::{Field, GROUP_PROPERTY, MessageDraft, Millis, Value};
use crate::topic::TopicBuf;

const ADDRESS: &str = "$queue:q";

/// Publishes numbered messages, each in the group that `group_of` names. An empty name is no group.
fn send(
    bench: &TestBroker,
    to: &str,
    numbers: std::ops::Range<u32>,
    group_of: impl Fn(u32) -> String,
) {
    let (mut builder, topic) = (bench.broker.pipeline.publication(), TopicBuf::dotted(to).unwrap());
    for number in numbers {
        let (group, body) = (group_of(number), number.to_be_bytes());
        let fields = [
            Field::Property("n", Value::Int(number.into())),
            Field::Property(GROUP_PROPERTY, Value::Text(&group)),
        ];
        let draft = MessageDraft::new(topic.as_topic(), PERSISTENT, &body);
        builder.push(&MessageDraft { fields: &fields, ..draft }, bench.now);
    }
    bench.offer(&builder.finish()).expect("held back");
    bench.commit();
}

fn by_remainder(groups: u32) -> impl Fn(u32) -> String {
    move |number| (number % groups).to_string()
}

#[test]
fn groups_go_round_the_consumers_and_stay_with_them() {
    let bench = TestBroker::with_queue("");
    let (first, second) = (bench.consume("q", ""), bench.consume("q", ""));
    second.grant(100);
    for start in [0, 8] {
        send(&bench, ADDRESS, start..start + 8, by_remainder(4));
        assert_eq!(bench.drain(&first), [0, 2, 4, 6].map(|number| start + number));
        assert_eq!(bench.drain(&second), [1, 3, 5, 7].map(|number| start + number));
    }
}

#[test]
fn a_group_moves_on_in_order_when_its_consumer_has_left_and_its_transaction_has_ended() {
    let bench = TestBroker::with_queue("");
    let (first, second) = (bench.consume("q", ""), bench.consume("q", ""));
    send(&bench, ADDRESS, 0..5, by_remainder(1));
    let taken = bench.take(&first, 2);
    let in_transaction = first.hold(tag(1));
    assert_eq!((numbers(&taken), bench.drain(&second)), (vec![0, 1], vec![]));
    drop(first);
    assert_eq!(bench.drain(&second), [0; 0]);
    drop(in_transaction);
    assert_eq!(bench.drain(&second), [0, 1, 2, 3, 4]);
}

#[test]
fn a_stuck_group_with_a_backlog_beyond_memory_blocks_no_other() {
    let bench = TestBroker::with_queue("");
    bench.set_memory_budget(50_000);
    let (stuck, other) = (bench.consume("q", ""), bench.consume("q", ""));
    (0..20).for_each(|at| send(&bench, ADDRESS, at * 1000..(at + 1) * 1000, |_| "stuck".into()));
    send(&bench, ADDRESS, 20_000..20_003, |_| "other".into());
    assert_eq!(numbers(&bench.take(&stuck, 1)), [0]);
    assert_eq!(bench.drain(&other), [20_000, 20_001, 20_002]);
    assert!(bench.message_bytes().1 < 500_000, "{:?}", bench.message_bytes());
}

#[test]
fn a_stuck_consumer_keeps_only_the_groups_whose_messages_it_holds() {
    let mut bench = TestBroker::with_queue("");
    let (stuck, other) = (bench.consume("q", ""), bench.consume("q", ""));
    send(&bench, ADDRESS, 0..2, by_remainder(2));
    assert_eq!(numbers(&bench.take(&stuck, 2)), [0, 1]);
    stuck.ack(tag(2)).unwrap();
    send(&bench, ADDRESS, 2..6, by_remainder(2));
    assert_eq!(bench.drain(&other), [0; 0]);
    (0..8).for_each(|_| bench.wait(1000));
    assert_eq!(bench.drain(&other), [3, 5]);
}

#[test]
fn memory_does_not_grow_with_the_groups_ever_seen() {
    let bench = TestBroker::with_queue("");
    let consumer = bench.consume("q", "");
    for start in (0..30_000).step_by(1000) {
        send(&bench, ADDRESS, start..start + 1000, |number| number.to_string());
        assert_eq!(bench.drain(&consumer).len(), 1000);
        assert!(consumer.queue().known_groups() < 10_000);
    }
}

#[test]
fn a_failed_message_is_passed_by_others_but_not_by_its_own_group() {
    let mut bench = TestBroker::with_queue("redelivery-delay='5000'");
    send(&bench, ADDRESS, 0..6, by_remainder(2));
    let consumer = bench.consume("q", "");
    assert_eq!(numbers(&bench.take(&consumer, 100)), [0, 1]);
    consumer.release(tag(1));
    consumer.ack(tag(2)).unwrap();
    assert_eq!([(); 3].map(|_| bench.drain(&consumer)), [vec![3], vec![5], vec![]]);
    drop(consumer);
    bench.crash();
    let consumer = bench.consume("q", "");
    bench.wait(4000);
    assert_eq!(bench.drain(&consumer), [0; 0]);
    bench.wait(1400);
    assert_eq!([(); 3].map(|_| bench.drain(&consumer)), [[0], [2], [4]]);
}

#[test]
fn a_group_goes_on_when_its_failed_message_is_purged() {
    let bench = TestBroker::with_queue("redelivery-delay='3600000'");
    send(&bench, ADDRESS, 0..2, by_remainder(1));
    let consumer = bench.consume("q", "");
    consumer.release(bench.take(&consumer, 100).iter().map(Delivery::tags));
    assert_eq!(bench.drain(&consumer), [0; 0]);
    assert_eq!(consumer.queue().purge(1), Ok(1));
    assert_eq!((bench.drain(&consumer), consumer.queue().stats().delayed), (vec![1], 0));
}

#[test]
fn a_durable_that_has_delivered_from_deep_down_marks_that_message_after_a_crash() {
    let mut bench =
        TestBroker::new("<swiftlet name='sys$topicmanager' flowcontrol-enabled='false'/>");
    let open = |bench: &TestBroker| {
        let (name, spec) = (durable_name("d"), Some(spec("t", "")));
        bench.broker.clients.subscribe_durable(client("c"), name, spec, Sharing::Shared).unwrap()
    };
    let (stuck, other) = (open(&bench), open(&bench));
    (0..34).for_each(|at| send(&bench, "t", at * 1000..(at + 1) * 1000, |_| "stuck".into()));
    send(&bench, "t", 34_000..34_001, |_| "other".into());
    bench.take(&stuck, 1);
    assert_eq!(numbers(&bench.take(&other, 1)), [34_000]);
    bench.crash();
    let (stuck, other) = (open(&bench), open(&bench));
    bench.take(&stuck, 1);
    let taken = bench.take(&other, 1);
    assert_eq!((numbers(&taken), taken[0].redeliveries), (vec![34_000], 1));
}

const DELAY_MS: u64 = 700;
const SLOTS: usize = 3;

/// A queue with random consumers, and what they may be sent.
struct Run {
    bench: TestBroker,
    groups: u32,
    has_back_off: bool,
    consumers: BTreeMap<usize, (Subscriber, BTreeMap<Tag, u32>)>,
    transactions: Vec<(HeldDeliveries, u32)>,
    /// The waiting messages, each with the time before which it must not come.
    waiting: BTreeMap<u32, Millis>,
    /// The messages that are out, each with the number of the consumer that has it.
    out: BTreeMap<u32, (usize, u32)>,
    /// How many consumers each slot has had.
    generations: [u32; SLOTS],
    sent: u32,
}

impl Run {
    /// One message in five has no group.
    fn group(groups: u32, number: u32) -> Option<u32> {
        let mixed = number.wrapping_mul(2_654_435_761) >> 16;
        (!mixed.is_multiple_of(5)).then_some(mixed / 5 % groups)
    }

    fn take(&mut self, slot: usize, credit: u64) -> usize {
        let (consumer, held) = self.consumers.get_mut(&slot).unwrap();
        let (taken, me) = (self.bench.take(consumer, credit), (slot, self.generations[slot]));
        for (tag, number) in taken.iter().flat_map(Delivery::tags).zip(numbers(&taken)) {
            let due = self.waiting.remove(&number).expect("delivered twice");
            assert!(due <= self.bench.now, "{number} is early");
            let group = Self::group(self.groups, number);
            let is_mate =
                |other: &u32| group.is_some() && Self::group(self.groups, *other) == group;
            assert_eq!(
                self.waiting.range(..number).find(|(other, _)| is_mate(other)),
                None,
                "before {number}"
            );
            assert!(
                self.out.iter().all(|(other, holder)| !is_mate(other) || *holder == me),
                "{number} is split"
            );
            assert!(!self.has_back_off || !held.values().any(is_mate), "{number} could overtake");
            self.out.insert(number, me);
            held.insert(tag, number);
        }
        taken.len()
    }

    fn note_returned(&mut self, number: u32, has_failed: bool) {
        let delay = if has_failed && self.has_back_off { DELAY_MS } else { 0 };
        self.out.remove(&number);
        self.waiting.insert(number, self.bench.now + Duration::from_millis(delay));
    }

    fn step(&mut self, random: &mut StdRng) {
        let (slot, groups) = (random.random_range(0..SLOTS), self.groups);
        let Some((consumer, held)) = self.consumers.get_mut(&slot) else {
            self.generations[slot] += 1;
            self.consumers.insert(slot, (self.bench.consume("q", ""), BTreeMap::new()));
            return;
        };
        match random.random_range(0..100) {
            0..12 => {
                let numbers = self.sent..self.sent + random.random_range(1..12);
                let name = |number| {
                    Self::group(groups, number).map_or(String::new(), |group| group.to_string())
                };
                send(&self.bench, ADDRESS, numbers.clone(), name);
                self.sent = numbers.end;
                self.waiting.extend(numbers.map(|number| (number, Millis(0))));
            }
            12..45 => _ = self.take(slot, random.random_range(0..5)),
            45..80 if !held.is_empty() => {
                let tag = *held.keys().nth(random.random_range(0..held.len())).unwrap();
                let (number, tags) = (held.remove(&tag).unwrap(), std::iter::once(tag..tag + 1));
                match random.random_range(0..5) {
                    0 => self.transactions.push((consumer.hold(tags), number)),
                    1 => {
                        consumer.release(tags);
                        self.note_returned(number, true);
                    }
                    _ => {
                        consumer.ack(tags).unwrap();
                        self.out.remove(&number);
                    }
                }
            }
            80..85 => {
                let (consumer, held) = self.consumers.remove(&slot).unwrap();
                consumer.return_all(ReturnCause::Interrupted);
                held.into_values().for_each(|number| self.note_returned(number, false));
            }
            85..92 => self.roll_back(),
            92 => {
                self.bench.commit();
                self.bench.crash();
                (self.consumers, self.transactions) = Default::default();
                Vec::from_iter(self.out.keys().copied())
                    .into_iter()
                    .for_each(|number| self.note_returned(number, false));
            }
            _ => self.bench.wait(random.random_range(0..1500)),
        }
    }

    fn roll_back(&mut self) {
        for (held, number) in std::mem::take(&mut self.transactions) {
            held.give_back(ReturnCause::Failed);
            self.note_returned(number, true);
        }
    }

    /// With no time passing, the consumers that are there must get all that is left.
    fn drain(&mut self) {
        self.roll_back();
        self.bench.wait(2 * DELAY_MS);
        self.consumers.entry(0).or_insert_with(|| (self.bench.consume("q", ""), BTreeMap::new()));
        let (slots, mut idle_rounds) = (Vec::from_iter(self.consumers.keys().copied()), 0);
        while idle_rounds < 2 {
            for (consumer, held) in self.consumers.values_mut() {
                consumer.ack(std::mem::take(held).into_keys().map(|tag| tag..tag + 1)).unwrap();
            }
            self.out.clear();
            let taken: usize = slots.iter().map(|slot| self.take(*slot, 1000)).sum();
            idle_rounds = if taken == 0 { idle_rounds + 1 } else { 0 };
        }
        assert_eq!(self.waiting, BTreeMap::new(), "never delivered");
        self.bench.commit();
        self.bench.assert_no_message_records();
    }
}

#[test]
fn whatever_consumers_do_each_group_goes_in_order_to_one_at_a_time_and_nothing_is_left() {
    for seed in 0..std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap()) {
        let (mut random, has_back_off) = (StdRng::seed_from_u64(seed), seed % 2 == 0);
        let delay = if has_back_off { DELAY_MS } else { 0 };
        let bench = TestBroker::with_queue(&format!("redelivery-delay='{delay}'"));
        bench.set_memory_budget([1, 3000, 64 << 20][seed as usize % 3]);
        bench.tidy_up();
        let (consumers, transactions, waiting, out, generations, sent) = Default::default();
        let groups = random.random_range(1..8);
        let mut run = Run {
            bench,
            groups,
            has_back_off,
            consumers,
            transactions,
            waiting,
            out,
            generations,
            sent,
        };
        println!("seed {seed}");
        (0..300).for_each(|_| run.step(&mut random));
        run.drain();
    }
}
