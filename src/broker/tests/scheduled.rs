use std::ops::{ControlFlow, Range};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::broker::*;
use crate::message::{Class, Field, MessageDraft, Millis, Now, Value};
use crate::selector::Selector;
use crate::store::{ScheduledId, Space};
use crate::topic::TopicBuf;

const QUEUE: &str = "$queue:q";
const NOTHING: [u32; 0] = [];

fn at(time_ms: u64) -> Schedule {
    Schedule { time_ms, delay_ms: 0 }
}

/// A broker on which flow control starts at 100 messages.
fn with_early_flow_control() -> TestBroker {
    TestBroker::new(
        "<swiftlet name='sys$queuemanager'><queue-controllers>
         <queue-controller name='1' predicate='%' flowcontrol-start-queuesize='100'/>
         </queue-controllers></swiftlet>",
    )
}

fn codes(receipt: Receipt) -> Vec<RefusalCode> {
    receipt.refusals.iter().map(|refusal| refusal.code).collect()
}

fn filter(bench: &TestBroker, selector: &str) -> ScheduledFilter {
    ScheduledFilter {
        ids: ScheduledId::default()..ScheduledId::END,
        queue: None,
        topic: None,
        selector: Selector::parse(selector).unwrap(),
        router: bench.broker.config().name.clone(),
    }
}

impl TestBroker {
    fn schedule(&self, topic: &str, class: Class, time_ms: u64, numbers: Range<u32>) {
        let publication = self.scheduled(class, numbers.map(|number| (topic, at(time_ms), number)));
        assert_eq!(self.offer(&publication).unwrap().refusals, []);
        self.commit();
    }

    fn run_until(&mut self, time_ms: u64) {
        self.now = Millis(time_ms);
        self.tidy_up();
    }

    fn count_scheduled(&self) -> u64 {
        self.broker.pipeline.scheduled.waiting().count
    }

    fn list(&self, mut filter: ScheduledFilter) -> Vec<(ScheduledId, u32)> {
        let mut found = Vec::new();
        // Each step stops at its first message, so this also shows that a list can go on anywhere.
        while !filter.ids.is_empty() {
            let first = |scheduled: ScheduledMessage<'_>| {
                let number = u32::from_be_bytes(scheduled.message.body.try_into().unwrap());
                found.push((scheduled.id, number));
                ControlFlow::Break(())
            };
            self.broker.pipeline.scheduled.list_step(&mut filter, first).unwrap();
        }
        found
    }

    fn cancel(&self, mut filter: ScheduledFilter, limit: u64) -> u64 {
        let (scheduled, mut count) = (&self.broker.pipeline.scheduled, 0);
        while !filter.ids.is_empty() && count < limit {
            count += scheduled.cancel_step(&mut filter, limit - count).unwrap().cancelled;
            self.commit();
        }
        count
    }
}

#[test]
fn messages_come_in_the_order_of_their_due_times_and_then_of_their_arrival() {
    let mut bench = TestBroker::with_queue("");
    let delay = Schedule { delay_ms: 2000, time_ms: 1500 };
    let schedules = [at(3000), at(2000), Schedule::default(), delay, at(2000), at(5)];
    let messages = (0..).zip(schedules).map(|(number, schedule)| (QUEUE, schedule, number));
    let receipt = bench.offer(&bench.scheduled(PERSISTENT, messages)).unwrap();
    assert!(!bench.broker.store().journal().is_committed(receipt.ticket));
    bench.schedule(QUEUE, PERSISTENT, 2000, 6..7);
    for (time_ms, expected) in [(1000, 1), (2000, 2), (2001, 5), (3000, 5), (3001, 7)] {
        bench.run_until(time_ms);
        assert_eq!(bench.browse("q"), [2, 5, 1, 4, 6, 0, 3][..expected], "at {time_ms}");
        assert_eq!(bench.count_scheduled(), 7 - expected as u64);
    }
    assert_eq!(
        (bench.disk.count(Space::Scheduled), bench.broker.pipeline.scheduled.waiting().bytes),
        (0, 0)
    );
}

#[test]
fn a_topics_message_goes_to_those_who_subscribe_when_it_is_due_and_obeys_no_local() {
    let mut bench = TestBroker::new("");
    bench.schedule("t", PERSISTENT, 2000, 0..2);
    bench.crash();
    let own = SubscriptionSpec { no_local: true, ..spec("t", "") };
    let (publisher, other) =
        (bench.broker.clients.subscribe(client("p"), own).unwrap(), bench.subscribe("t", "n = 1"));
    bench.run_until(2001);
    assert_eq!((bench.drain(&publisher), bench.drain(&other)), (vec![], vec![1]));
}

#[test]
fn a_messages_age_counts_from_its_due_time() {
    let mut bench = TestBroker::with_queue("");
    bench.schedule(QUEUE, PERSISTENT, 9000, 0..1);
    bench.run_until(9500);
    let (queue, _) = bench.broker.named_queues.get("q").unwrap();
    assert_eq!(queue.oldest_message_time(), Some(Millis(9000)));
    for (latest_ms, expected) in [(8999, 0), (9000, 1)] {
        let selection = Selection { published_by: Some(Millis(latest_ms)), ..Selection::default() };
        let mut purge =
            BacklogTask::purge(bench.broker.backlogs.find("q", None).unwrap(), selection);
        while purge.step(bench.now).unwrap().is_some() {
            bench.commit();
        }
        assert_eq!(purge.progress().count, expected);
    }
}

#[test]
fn a_record_that_commits_behind_the_floor_is_found() {
    let mut bench = TestBroker::with_queue("");
    bench.schedule(QUEUE, PERSISTENT, 9000, 1..2);
    bench.tidy_up();
    bench.offer(&bench.scheduled(PERSISTENT, [(QUEUE, at(1001), 0)])).unwrap();
    bench.broker.upkeep(Now::at(Millis(5000))).unwrap();
    bench.run_until(5000);
    assert_eq!(bench.browse("q"), [0]);
}

#[test]
fn upkeep_is_asked_for_when_the_next_message_falls_due() {
    let bench = TestBroker::with_queue("");
    let (alarm, waker) = (bench.broker.alarm(), std::task::Waker::noop());
    bench.tidy_up();
    let _ = (alarm.poll_rung(waker), alarm.take_pause());
    bench.schedule(QUEUE, PERSISTENT, 60_000, 0..1);
    assert!(alarm.poll_rung(waker).is_pending());
    bench.schedule(QUEUE, PERSISTENT, 1040, 1..2);
    assert!(alarm.poll_rung(waker).is_ready());
    bench.tidy_up();
    assert_eq!(alarm.take_pause(), Duration::from_millis(41));
}

#[test]
fn a_crash_before_the_release_is_committed_has_delivered_nothing() {
    for class in [PERSISTENT, NON_PERSISTENT] {
        let mut bench = TestBroker::with_queue("");
        bench.schedule(QUEUE, class, 2000, 0..3);
        let consumer = bench.consume("q", "");
        consumer.grant(10);
        bench.tidy_up();
        bench.broker.upkeep(Now::at(Millis(3000))).unwrap();
        assert_eq!(bench.count_scheduled(), 0);
        assert!(consumer.poll_take(EVERYTHING, bench.now, std::task::Waker::noop()).is_pending());
        bench.crash();
        assert_eq!(bench.count_scheduled(), 3);
        bench.run_until(3000);
        assert_eq!(bench.drain(&bench.consume("q", "")), [0, 1, 2]);
    }
}

#[test]
fn a_step_of_the_wall_clock_is_followed_only_once_it_has_lasted() {
    let bench = TestBroker::with_queue("");
    bench.schedule(QUEUE, PERSISTENT, 30_000, 0..1);
    bench.schedule(QUEUE, PERSISTENT, 3_600_000, 1..2);
    let released_at = |real_s: u64, wall_s: u64| {
        let now = Now { wall: Millis(wall_s * 1000), ..Now::at(Millis(real_s * 1000)) };
        while bench.broker.upkeep(now).unwrap() {
            bench.commit();
        }
        bench.commit();
        bench.browse("q").len()
    };
    assert_eq!([released_at(1, 1), released_at(2, 9000), released_at(20, 20)], [0, 0, 0]);
    assert_eq!([released_at(21, 9000), released_at(31, 9010), released_at(81, 9060)], [0, 1, 2]);
}

#[test]
fn a_message_that_could_never_be_delivered_is_refused_at_once() {
    let bench = TestBroker::with_queue("");
    let refusals = |topic: &str, schedule, expiry| {
        let (topic, mut builder) =
            (TopicBuf::dotted(topic).unwrap(), bench.broker.pipeline.publication());
        let draft =
            MessageDraft { expiry, ..MessageDraft::new(topic.as_topic(), NON_PERSISTENT, b"") };
        builder.push_scheduled(&draft, schedule, bench.now);
        codes(bench.offer(&builder.finish()).unwrap())
    };
    let never = Millis::NEVER;
    assert_eq!(refusals("$queue:none", at(2000), never), [RefusalCode::NoSuchQueue]);
    assert_eq!(refusals("$queue:q.far", at(2000), never), [RefusalCode::NoSuchQueue]);
    assert_eq!(refusals("$SYS.x", at(2000), never), [RefusalCode::NotAuthorized]);
    assert_eq!(refusals(QUEUE, at(2000), Millis(2000)), [RefusalCode::Invalid]);
    assert_eq!(refusals(QUEUE, at(u64::MAX), never), [RefusalCode::Invalid]);
    assert_eq!(
        refusals(QUEUE, Schedule { delay_ms: u64::MAX, time_ms: 0 }, never),
        [RefusalCode::Invalid]
    );
    bench.disk.set_room(false);
    assert_eq!(refusals(QUEUE, at(2000), never), [RefusalCode::DiskFull]);
    assert_eq!(bench.count_scheduled(), 0);
}

#[test]
fn due_messages_wait_for_disk_space_and_become_dead_letters_if_their_queue_is_full() {
    let mut bench = TestBroker::with_queue("max-messages='2'");
    bench.schedule(QUEUE, PERSISTENT, 2000, 0..3);
    bench.disk.set_room(false);
    bench.run_until(3000);
    assert_eq!(bench.count_scheduled(), 3);
    bench.disk.set_room(true);
    bench.tidy_up();
    assert_eq!((bench.browse("q"), bench.browse("routerdlq")), (vec![0, 1], vec![2]));
}

#[test]
fn a_slow_subscriber_holds_back_only_its_own_root_and_misses_nothing() {
    const COUNT: u32 = 10_000;
    let mut bench = with_early_flow_control();
    let (slow, other) = (bench.subscribe("slow", ""), bench.subscribe("other", ""));
    for first in (0..COUNT).step_by(1000) {
        bench.schedule("slow", PERSISTENT, 2000, first..first + 1000);
    }
    bench.schedule("other", PERSISTENT, 2001, 0..1);
    bench.run_until(3000);
    assert_eq!(bench.drain(&other), [0]);
    assert!(bench.count_scheduled() > u64::from(COUNT / 2));
    bench.schedule("slow", PERSISTENT, 2000, COUNT..COUNT + 1);
    let mut received = Vec::new();
    for _ in 0..COUNT / 1000 {
        let taken = bench.take(&slow, 2000);
        slow.ack(taken.iter().map(Delivery::tags)).unwrap();
        received.extend(numbers(&taken));
        bench.run_until(4000);
    }
    assert_eq!(received, Vec::from_iter(0..=COUNT));
}

#[test]
fn due_messages_get_their_turn_beside_a_publisher_that_takes_all_the_room() {
    let mut bench = with_early_flow_control();
    let subscriber = bench.subscribe("t", "");
    bench.schedule("t", PERSISTENT, 2000, 0..1);
    for _ in 0..4 {
        let taken = bench.take(&subscriber, subscriber.queue().stats().waiting.count);
        subscriber.ack(taken.iter().map(Delivery::tags)).unwrap();
        while bench.offer(&bench.numbered("t", NON_PERSISTENT, 0..1000)).is_some() {}
        assert_eq!(bench.count_scheduled(), 1);
        bench.run_until(3000);
    }
    assert_eq!(bench.count_scheduled(), 0);
}

#[test]
fn a_retained_message_becomes_the_value_when_it_is_due() {
    let mut bench = TestBroker::new("");
    let topic = TopicBuf::dotted("t").unwrap();
    for (schedule, number) in [(at(2000), 1), (Schedule::default(), 2)] {
        let mut builder = bench.broker.pipeline.publication();
        let stamp = bench.broker.clients.publisher(client("p")).retain_stamp(bench.now);
        let fields = &[Field::Retain(stamp), Field::Property("n", Value::Int(number))];
        let draft =
            MessageDraft { fields, ..MessageDraft::new(topic.as_topic(), PERSISTENT, b"x") };
        builder.push_scheduled(&draft, schedule, bench.now);
        bench.offer(&builder.finish()).unwrap();
    }
    for (time_ms, number) in [(2000, 2), (2001, 1)] {
        bench.run_until(time_ms);
        let values = bench.broker.retained.lock();
        let (_, value, _) = values.starting_at(std::ops::Bound::Unbounded).next().unwrap();
        assert_eq!(value.property("n"), Some(Value::Int(number)));
    }
}

#[test]
fn a_cancelled_message_never_comes_and_the_others_keep_their_ids() {
    let mut bench = TestBroker::with_queue("");
    bench.schedule(QUEUE, PERSISTENT, 2000, 0..6);
    bench.schedule("t.a", PERSISTENT, 2000, 6..7);
    bench.schedule("t", PERSISTENT, 1500, 7..8);
    let all = bench.list(filter(&bench, ""));
    assert_eq!(Vec::from_iter(all.iter().map(|(_, number)| *number)), [7, 0, 1, 2, 3, 4, 5, 6]);
    let on_topic = ScheduledFilter { topic: TopicBuf::dotted("t.a").ok(), ..filter(&bench, "") };
    assert_eq!(bench.list(on_topic), all[7..]);

    let only = |id: ScheduledId| ScheduledFilter { ids: id..id.successor(), ..filter(&bench, "") };
    assert_eq!([3, 6, 6].map(|index| bench.cancel(only(all[index].0), 9)), [1, 1, 0]);
    let for_queue = ScheduledFilter { queue: Some("q@r".into()), ..filter(&bench, "n > 0") };
    assert_eq!(bench.cancel(for_queue, 2), 2);
    assert_eq!(bench.broker.queues.drops().get(DropReason::Purged), 4);
    bench.crash();
    assert_eq!(bench.list(filter(&bench, "")), [0, 1, 5, 7].map(|index| all[index]));
    bench.run_until(3000);
    assert_eq!((bench.browse("q"), bench.count_scheduled()), (vec![0, 4], 0));
}

#[test]
fn a_message_is_either_released_or_cancelled() {
    for is_cancelled_first in [true, false] {
        let mut bench = TestBroker::with_queue("");
        bench.schedule(QUEUE, PERSISTENT, 2000, 0..1);
        bench.tidy_up();
        let cancel = || bench.broker.pipeline.scheduled.cancel_step(&mut filter(&bench, ""), 1);
        let mut cancelled = if is_cancelled_first { cancel().unwrap().cancelled } else { 0 };
        bench.broker.upkeep(Now::at(Millis(3000))).unwrap();
        cancelled += cancel().unwrap().cancelled;
        bench.run_until(3000);
        let delivered = bench.browse("q").len();
        assert_eq!((cancelled, delivered), if is_cancelled_first { (1, 0) } else { (0, 1) });
    }
}

#[test]
fn through_crashes_and_slow_consumers_no_message_comes_early_twice_or_never() {
    for seed in 0..4 {
        let (mut random, mut bench) = (StdRng::seed_from_u64(seed), with_early_flow_control());
        let roots = ["a", "b"];
        let mut consumers = roots.map(|root| bench.durable(root, root));
        // By number: each message's root and due time.
        let (mut sent, mut received) = (Vec::new(), [Vec::new(), Vec::new()]);
        for step in 0..400 {
            match random.random_range(0..10) {
                0 | 1 if step < 100 => {
                    let (first, spread) = (sent.len(), random.random_range(1..300));
                    let (root, now) = (random.random_range(0..2), bench.now.0);
                    sent.extend((0..200).map(|_| (root, now + 1 + random.random_range(0..spread))));
                    let messages =
                        (first..sent.len()).map(|n| (roots[root], at(sent[n].1), n as u32));
                    bench.offer(&bench.scheduled(PERSISTENT, messages)).unwrap();
                    bench.commit();
                }
                2 if step % 5 == 0 => {
                    bench.crash();
                    consumers = roots.map(|root| bench.durable(root, root));
                }
                3 | 4 => {
                    let root = random.random_range(0..2);
                    let taken = bench.take(&consumers[root], 150);
                    consumers[root].ack(taken.iter().map(Delivery::tags)).unwrap();
                    bench.commit();
                    assert!(numbers(&taken).iter().all(|n| sent[*n as usize].1 < bench.now.0));
                    received[root].extend(numbers(&taken));
                }
                5 => bench.commit(),
                _ => {
                    bench.now.0 += random.random_range(0..60);
                    bench.broker.upkeep(Now::at(bench.now)).unwrap();
                }
            }
        }
        for (root, consumer) in consumers.iter().enumerate() {
            while {
                bench.tidy_up();
                let more = bench.drain(consumer);
                received[root].extend(&more);
                more != NOTHING
            } {}
            let mut expected =
                Vec::from_iter((0..sent.len() as u32).filter(|n| sent[*n as usize].0 == root));
            expected.sort_by_key(|n| sent[*n as usize].1);
            assert!(received[root] == expected, "seed {seed}");
        }
        assert_eq!((bench.count_scheduled(), bench.disk.count(Space::Scheduled)), (0, 0));
    }
}
