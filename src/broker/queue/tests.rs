//! A durable's queue, with the real store under it, against a list of messages.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use proptest::collection::vec;
use proptest::prelude::*;

use crate::broker::client::Subscriber;
use crate::broker::testing::*;
use crate::broker::{DropReason, Tag};
use crate::message::{Class, Millis, Now, Tally};
use crate::store::Space;
use crate::testing::seeded;

#[derive(Clone, Debug)]
enum Step {
    /// Each message's class, time to live and whether the durable selects it.
    Publish(Vec<(u32, Option<u64>, bool)>),
    Take(u64),
    Ack(prop::sample::Index, u64),
    Release(prop::sample::Index, u64),
    Detach,
    Wait(u64),
    Crash,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let message = (0..4u32, proptest::option::weighted(0.3, 1..5000u64), prop::bool::weighted(0.8));
    let step = prop_oneof![
        6 => vec(message, 1..12).prop_map(Step::Publish),
        6 => (1..10u64).prop_map(Step::Take),
        4 => (any::<prop::sample::Index>(), 1..6u64).prop_map(|(at, count)| Step::Ack(at, count)),
        2 => (any::<prop::sample::Index>(), 1..6u64).prop_map(|(at, count)| Step::Release(at, count)),
        2 => Just(Step::Detach),
        2 => (0..2500u64).prop_map(Step::Wait),
        1 => Just(Step::Crash),
    ];
    vec(step, 1..60)
}

#[derive(Clone, Debug)]
struct Modelled {
    class: Class,
    expiry: Millis,
    delivered: bool,
}

struct Run {
    bench: TestBroker,
    subscriber: Option<Subscriber>,
    /// By number, so in the order of publication.
    waiting: BTreeMap<u32, Modelled>,
    leased: BTreeMap<Tag, (u32, Modelled)>,
    next_number: u32,
    /// After a crash, or an expiry among returned messages, more may be marked than were delivered.
    marks_are_exact: bool,
    /// Since the last start: recovered or published, and acknowledged.
    entered: u64,
    acknowledged: u64,
}

impl Run {
    fn apply(&mut self, step: Step) {
        match step {
            Step::Publish(messages) => self.publish(messages),
            Step::Take(count) => self.take(count),
            Step::Ack(at, count) => {
                let ended =
                    self.end_leases(at, count, |subscriber, tags| _ = subscriber.ack([tags]));
                self.acknowledged += ended.len() as u64;
            }
            Step::Release(at, count) => {
                let ended =
                    self.end_leases(at, count, |subscriber, tags| subscriber.release([tags]));
                self.waiting.extend(ended);
            }
            Step::Detach => self.detach(),
            Step::Wait(ms) => {
                self.bench.now.0 += ms;
                self.marks_are_exact = false;
                self.bench.broker.upkeep(Now::at(self.bench.now)).unwrap();
            }
            Step::Crash => {
                self.bench.commit();
                self.bench.crash();
                self.detach();
                self.waiting.retain(|_, message| message.class.persistent);
                let stats = self.bench.broker.queues.all()[0].stats();
                self.entered =
                    stats.waiting.count + self.bench.broker.queues.drops().get(DropReason::Restart);
                (self.acknowledged, self.marks_are_exact) = (0, false);
            }
        }
    }

    fn publish(&mut self, messages: Vec<(u32, Option<u64>, bool)>) {
        let messages = messages.into_iter().map(|(code, ttl, selected)| {
            let class = Class::from_code(code).unwrap();
            let expiry = ttl.map_or(Millis::NEVER, |ttl| Millis(self.bench.now.0 + ttl));
            self.next_number += 1;
            if selected {
                self.waiting.insert(self.next_number, Modelled { class, expiry, delivered: false });
                self.entered += 1;
            }
            (if selected { "t.mine" } else { "t.other" }, class, expiry, self.next_number)
        });
        let publication = self.bench.publication(messages.collect::<Vec<_>>());
        self.bench.offer(&publication).unwrap();
    }

    fn take(&mut self, count: u64) {
        let subscriber = self.subscriber.get_or_insert_with(|| self.bench.durable("d", "t.mine"));
        subscriber.grant(count);
        let now = self.bench.now;
        self.waiting.retain(|_, message| message.expiry > now);
        let mut left = count;
        for _ in 0..100 {
            self.bench.commit();
            let Poll::Ready(taken) =
                subscriber.poll_take(Tally { count: left, ..EVERYTHING }, now, Waker::noop())
            else {
                continue;
            };
            for delivery in taken.unwrap() {
                for (tag, number) in delivery.tags().zip(numbers(std::slice::from_ref(&delivery))) {
                    let best = self.waiting.values().map(|message| message.class.priority).max();
                    let first =
                        self.waiting.iter().find(|(_, message)| message.class == delivery.class);
                    assert_eq!(
                        (Some(delivery.class.priority), Some(&number)),
                        (best, first.map(|(number, _)| number))
                    );
                    let message = self.waiting.remove(&number).unwrap();
                    let marked = delivery.redeliveries > 0;
                    assert!(
                        marked == message.delivered || (marked && !self.marks_are_exact),
                        "{number}"
                    );
                    self.leased.insert(tag, (number, Modelled { delivered: true, ..message }));
                    left -= 1;
                }
            }
        }
        assert!(left == 0 || self.waiting.is_empty(), "still waiting: {:?}", self.waiting);
    }

    fn end_leases(
        &mut self,
        at: prop::sample::Index,
        count: u64,
        end: fn(&Subscriber, std::ops::Range<Tag>),
    ) -> Vec<(u32, Modelled)> {
        let (Some(subscriber), Some((&last, _))) = (&self.subscriber, self.leased.last_key_value())
        else {
            return Vec::new();
        };
        let from = at.index(last as usize + 1) as u64;
        end(subscriber, from..from + count);
        self.leased.extract_if(from..from + count, |_, _| true).map(|(_, lease)| lease).collect()
    }

    fn detach(&mut self) {
        self.subscriber = None;
        self.waiting.extend(std::mem::take(&mut self.leased).into_values());
    }
}

proptest! {
    #![proptest_config(seeded(600))]
    #[test]
    fn a_durable_behaves_as_a_sorted_list_and_leaves_nothing_behind(steps in steps()) {
        let bench = TestBroker::new("");
        drop(bench.durable("d", "t.mine"));
        let (waiting, leased) = Default::default();
        let mut run = Run { bench, subscriber: None, waiting, leased, next_number: 0, marks_are_exact: true, entered: 0, acknowledged: 0 };
        for step in steps.into_iter().chain([Step::Detach, Step::Take(1000)]) {
            run.apply(step);
        }
        run.acknowledged += run.leased.len() as u64;
        run.subscriber.as_ref().unwrap().ack(std::iter::once(0..Tag::MAX)).unwrap();
        run.bench.tidy_up();

        let dropped: u64 = run.bench.broker.queues.drops().by_name().map(|(_, count)| count).sum();
        prop_assert_eq!(run.entered, run.acknowledged + dropped);
        prop_assert_eq!(run.bench.broker.store().stored_bytes(), Ok(0));
        prop_assert_eq!(run.bench.broker.queues.memory_used_bytes(), 0);
        for space in [Space::Entry, Space::Block, Space::BlockRefs, Space::Expiry, Space::Garbage] {
            prop_assert_eq!(run.bench.disk.count(space), 0, "{:?}", space);
        }
    }
}
