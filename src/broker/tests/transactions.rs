//! Large transactions: crashes at every commit, limits, memory, and clients that go away.

use std::ops::Range;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::message::{Millis, Now, Tally};
use crate::store::{Engine, Key, Space, Write};

const IN: &str = "$queue:in";
const OUT: &str = "$queue:out";

/// Has the queues `in` and `out`, the second with these attributes.
fn with_queues(attributes: &str) -> TestBroker {
    TestBroker::new(&format!(
        "<swiftlet name='sys$queuemanager'><queues><queue name='in'/>\
         <queue name='out' {attributes}/></queues></swiftlet>"
    ))
}

fn spilling(attributes: &str) -> TestBroker {
    let bench = with_queues(attributes);
    bench.spill_transactions_beyond(4);
    bench
}

/// Sends the numbers two at a time.
fn send(bench: &TestBroker, transaction: &mut Transaction, topic: &str, numbers: Range<u32>) {
    for first in numbers.clone().step_by(2) {
        let pair = bench.numbered(topic, PERSISTENT, first..numbers.end.min(first + 2));
        assert_eq!(transaction.send(pair), []);
    }
}

fn sending(bench: &TestBroker, topic: &str, numbers: Range<u32>) -> Transaction {
    let mut transaction = bench.transaction();
    send(bench, &mut transaction, topic, numbers);
    transaction
}

/// Takes up to `count` messages and acknowledges them one by one, as a JMS client does.
fn receive(
    bench: &TestBroker,
    transaction: &mut Transaction,
    consumer: &Consumer,
    count: u64,
) -> u64 {
    let tags = Vec::from_iter(bench.take(consumer, count).iter().flat_map(Delivery::tags));
    tags.iter()
        .for_each(|&tag| transaction.acknowledge(consumer.hold(std::iter::once(tag..tag + 1))));
    consumer.set_credit(0);
    tags.len() as u64
}

/// Takes one step of a commit, and commits nothing.
fn step(bench: &TestBroker, transaction: &mut Transaction) -> Poll<Result<Ticket, RollbackCause>> {
    let mut publisher = bench.broker.clients.publisher(client("p"));
    transaction.poll_commit(&mut publisher, Waker::noop(), FlowControl::Obey)
}

fn depth(bench: &TestBroker, queue: &str) -> u64 {
    bench.broker.named_queues.find_any(queue).unwrap().stats().depth()
}

/// Takes steps until the first of the sends are in `out`.
fn commit_until_visible(bench: &TestBroker, transaction: &mut Transaction) {
    let before = depth(bench, "out");
    while depth(bench, "out") == before {
        assert!(step(bench, transaction).is_pending());
        bench.commit();
    }
}

fn assert_no_records(bench: &TestBroker) {
    assert_eq!(
        [Space::Transaction, Space::TransactionPart].map(|space| bench.disk.count(space)),
        [0, 0]
    );
}

fn sequence(numbers: Range<u32>) -> Vec<u32> {
    numbers.collect()
}

/// Moves the even messages of `in`, and the first ten of a durable, to `out`. After `steps` steps
/// the router crashes. Returns whether the transaction has taken effect, and whether it was answered.
fn move_and_crash(steps: usize, loses_last_step: bool, crashes_again: bool) -> (bool, bool) {
    let mut bench = spilling("max-messages='40'");
    let durable = bench.durable("d", "t");
    for first in (0..30).step_by(3) {
        bench.publish(IN, PERSISTENT, first..first + 3);
        bench.publish("t", PERSISTENT, first..first + 3);
    }
    let evens = Vec::from_iter((0..30).step_by(2).map(|number| format!("n = {number}")));
    let consumer = bench.consume("in", &evens.join(" OR "));
    consumer.release(bench.take(&consumer, 2).iter().map(Delivery::tags));
    let mut transaction = sending(&bench, OUT, 0..25);
    assert_eq!(receive(&bench, &mut transaction, &consumer, 100), 15);
    assert_eq!(receive(&bench, &mut transaction, &durable, 10), 10);
    let is_answered = (0..steps).any(|_| {
        bench.commit();
        step(&bench, &mut transaction).map(Result::unwrap).is_ready()
    });
    if !loses_last_step {
        bench.commit();
    }
    bench.crash();
    drop((transaction, consumer, durable));
    while crashes_again && bench.broker.upkeep(Now::at(bench.now)).unwrap() {
        bench.commit();
        bench.crash();
    }

    // The consumers come before any upkeep, and still see all of it or none.
    let left = (bench.drain(&bench.consume("in", "")), bench.drain(&bench.durable("d", "t")));
    bench.tidy_up();
    let moved = bench.drain(&bench.consume("out", ""));
    let has_committed = !moved.is_empty();
    if has_committed {
        assert_eq!(left, ((1..30).step_by(2).collect(), sequence(10..30)));
        assert_eq!(moved, sequence(0..25));
    } else {
        assert_eq!(left, (sequence(0..30), sequence(0..30)));
    }
    assert_no_records(&bench);
    bench.assert_no_message_records();
    assert_eq!(bench.publish(OUT, PERSISTENT, 0..41), [40], "no room is still promised");
    (has_committed, is_answered)
}

#[test]
fn a_crash_at_any_commit_leaves_all_of_a_large_transaction_or_none() {
    for (loses_last_step, crashes_again) in [(false, false), (true, false), (false, true)] {
        let mut outcomes = Vec::new();
        while outcomes.last().is_none_or(|(_, is_answered): &(bool, bool)| !is_answered) {
            outcomes.push(move_and_crash(outcomes.len(), loses_last_step, crashes_again));
        }
        let committed = outcomes.iter().filter(|(has_committed, _)| *has_committed).count();
        assert!(
            outcomes.is_sorted() && committed > 8 && outcomes.len() - committed > 8,
            "{outcomes:?}"
        );
    }
}

#[test]
fn a_small_transaction_is_one_commit_and_leaves_no_record() {
    let bench = with_queues("");
    let mut transaction = sending(&bench, OUT, 0..SMALL_TRANSACTION.count as u32);
    assert!(!bench.commit_once());
    assert!(matches!(step(&bench, &mut transaction), Poll::Ready(Ok(_))));
    assert!(bench.commit_once() && !bench.commit_once());
    assert_eq!(depth(&bench, "out"), SMALL_TRANSACTION.count);
}

#[test]
fn a_large_transaction_keeps_little_in_memory_and_joins_its_sends_into_few_blocks() {
    let bench = with_queues("");
    let mut transaction = sending(&bench, OUT, 0..40_000);
    bench.commit();
    assert!(bench.broker.queues.memory_used_bytes() < 512 << 10);
    assert_eq!(depth(&bench, "out"), 0);
    send(&bench, &mut transaction, OUT, 40_000..40_001);
    bench.commit_transaction(transaction).unwrap();
    bench.commit();
    assert_eq!(depth(&bench, "out"), 40_001);
    assert!(bench.disk.count(Space::Block) < 50);
    assert_no_records(&bench);
}

#[test]
fn a_client_that_goes_away_at_any_step_leaves_all_or_none() {
    let mut outcomes = Vec::new();
    for steps in 0..16 {
        let bench = spilling("");
        bench.publish(IN, PERSISTENT, 0..6);
        let (mut transaction, consumer) = (sending(&bench, OUT, 0..20), bench.consume("in", ""));
        receive(&bench, &mut transaction, &consumer, 6);
        for _ in 0..steps {
            bench.commit();
            if step(&bench, &mut transaction).is_ready() {
                break;
            }
        }
        transaction.roll_back(ReturnCause::Interrupted);
        let left = bench.drain(&consumer);
        bench.tidy_up();
        outcomes.push((left, bench.browse("out")));
        assert_no_records(&bench);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [(sequence(0..6), vec![]), (vec![], sequence(0..20))]);
}

#[test]
fn a_queue_without_room_for_all_of_it_or_a_missing_queue_fails_the_commit() {
    let bench = spilling("max-messages='20'");
    bench.publish(OUT, PERSISTENT, 0..1);
    for (last_topic, code) in
        [(OUT, RefusalCode::QueueFull), ("$queue:none", RefusalCode::NoSuchQueue)]
    {
        let mut transaction = sending(&bench, OUT, 1..20);
        send(&bench, &mut transaction, last_topic, 20..21);
        let cause = bench.commit_transaction(transaction).unwrap_err();
        assert!(matches!(cause, RollbackCause::Refused(found, _) if found == code), "{cause}");
        bench.tidy_up();
        assert_eq!(bench.browse("out"), [0]);
        assert_no_records(&bench);
    }
    bench.commit_transaction(sending(&bench, OUT, 1..20)).unwrap();
    assert_eq!(bench.browse("out"), sequence(0..20));
}

#[test]
fn other_publishers_cannot_take_the_room_of_a_committed_transaction() {
    for crashes in [false, true] {
        let mut bench = spilling("max-messages='41'");
        let mut transaction = sending(&bench, OUT, 0..40);
        commit_until_visible(&bench, &mut transaction);
        if crashes {
            bench.crash();
        }
        drop(transaction);
        assert_eq!(bench.publish(OUT, PERSISTENT, 100..103), [1, 2]);
        bench.tidy_up();
        assert_eq!((depth(&bench, "out"), depth(&bench, "routerdlq")), (41, 0));
    }
}

#[test]
fn the_rest_for_a_queue_that_is_deleted_meanwhile_becomes_dead_letters() {
    let bench = spilling("");
    let temporary = bench.broker.clients.temporary(Default::default(), TemporaryKind::Queue, 1);
    let name = temporary.consume(None, ReadMode::Browse).queue().name();
    let mut transaction = sending(&bench, OUT, 0..12);
    send(&bench, &mut transaction, &format!("$queue:{name}"), 12..16);
    commit_until_visible(&bench, &mut transaction);
    drop(temporary);
    bench.commit_transaction(transaction).unwrap();
    assert_eq!(
        (bench.browse("out"), bench.browse("routerdlq")),
        (sequence(0..12), sequence(12..16))
    );
}

#[test]
fn a_subscriber_that_cannot_spool_paces_the_commit_and_misses_nothing() {
    let bench = with_queues("");
    let (subscriber, mut transaction) = (bench.subscribe("t", ""), bench.transaction());
    for first in (0..30_000).step_by(1000) {
        transaction.send(bench.numbered("t", NON_PERSISTENT, first..first + 1000));
    }
    let (mut got, mut waits) = (Vec::new(), 0);
    while step(&bench, &mut transaction).is_pending() {
        bench.commit();
        if transaction.is_held_back() {
            waits += 1;
            got.extend(bench.drain(&subscriber));
            subscriber.set_credit(0);
        }
    }
    got.extend(bench.drain(&subscriber));
    assert!(waits > 0 && got == sequence(0..30_000), "{waits} waits, {} messages", got.len());
}

#[test]
fn a_crash_repeats_no_non_persistent_message() {
    let mut bench = spilling("");
    let (consumer, mut transaction) = (bench.consume("out", ""), bench.transaction());
    consumer.grant(100);
    (0..6).for_each(|at| {
        _ = transaction.send(bench.numbered(OUT, NON_PERSISTENT, 2 * at..2 * at + 2))
    });
    let mut got = Vec::new();
    while got.is_empty() {
        bench.commit();
        assert!(step(&bench, &mut transaction).is_pending());
        if let Poll::Ready(taken) = consumer.poll_take(EVERYTHING, bench.now, Waker::noop()) {
            got = numbers(&taken.unwrap());
        }
    }
    bench.crash();
    bench.tidy_up();
    got.extend(bench.drain(&bench.consume("out", "")));
    assert!(got.is_sorted_by(|a, b| a < b), "{got:?}");
}

#[test]
fn a_send_past_the_limit_is_refused_at_once_and_frees_the_disk() {
    let bench = with_queues("");
    let (small, most) = (Tally { count: 4, bytes: 1 << 20 }, Tally { count: 20, bytes: 1 << 20 });
    bench.broker.clients.transactions.set_limits(TransactionLimits { small, part: small, most });
    let mut transaction = sending(&bench, OUT, 0..20);
    for _ in 0..2 {
        let refusals = transaction.send(bench.numbered(OUT, PERSISTENT, 0..1));
        assert!(refusals[0].reason.contains("at most 20 sends"), "{refusals:?}");
    }
    bench.tidy_up();
    assert_no_records(&bench);
    assert_eq!(bench.commit_transaction(transaction), Err(RollbackCause::TooLarge(most)));
}

#[test]
fn open_transactions_together_leave_the_disk_room_to_commit() {
    let bench = spilling("");
    bench.disk.set_spare_bytes(10_000);
    let fill = |transaction: &mut Transaction, most: u32| {
        let mut pairs = (0..most).map(|_| transaction.send(bench.numbered(OUT, PERSISTENT, 0..2)));
        pairs.position(|refusals| {
            refusals.iter().any(|refusal| refusal.code == RefusalCode::DiskFull)
        })
    };
    let alone = fill(&mut bench.transaction(), 1000).unwrap() as u32;
    let (mut first, mut second) = (bench.transaction(), bench.transaction());
    assert_eq!(fill(&mut first, alone * 2 / 3), None);
    assert!(fill(&mut second, alone * 2 / 3).is_some());
    assert_eq!(bench.commit_transaction(second), Err(RollbackCause::DiskFull));
    bench.commit_transaction(first).unwrap();
}

#[test]
fn a_full_disk_does_not_stop_a_large_transaction_that_only_acknowledges() {
    let bench = spilling("");
    bench.publish(IN, PERSISTENT, 0..20);
    bench.disk.set_room(false);
    let mut transaction = bench.transaction();
    receive(&bench, &mut transaction, &bench.consume("in", ""), 20);
    bench.commit_transaction(transaction).unwrap();
    bench.commit();
    bench.assert_no_message_records();
}

#[test]
fn many_small_transactions_go_to_the_store_when_together_they_take_too_much_memory() {
    let bench = with_queues("");
    bench.set_memory_budget(2 << 20);
    let open = Vec::from_iter((0..20).map(|_| sending(&bench, OUT, 0..1000)));
    bench.commit();
    assert!(bench.broker.queues.memory_used_bytes() < 1 << 20);
    assert!(!open[0].is_large() && open[19].is_large());
    open.into_iter().for_each(|transaction| bench.commit_transaction(transaction).unwrap());
    assert_eq!(depth(&bench, "out"), 20_000);
}

#[test]
fn a_transaction_fails_when_all_that_have_received_take_too_much_memory() {
    let bench = with_queues("");
    bench.publish(IN, PERSISTENT, 0..2);
    let (mut large, mut small) = (bench.transaction(), bench.transaction());
    let consumer = bench.consume("in", "");
    assert!(large.keep_in_memory(bench.broker.config().queues.memory_budget_bytes));
    receive(&bench, &mut small, &consumer, 1);
    receive(&bench, &mut large, &consumer, 1);
    assert!(matches!(bench.commit_transaction(large), Err(RollbackCause::OutOfMemory(_))));
    bench.commit_transaction(small).unwrap();
    assert_eq!(bench.drain(&consumer), [1]);
}

#[test]
fn a_subscription_gives_a_transaction_more_than_a_consumer_may_hold() {
    for is_durable in [true, false] {
        let bench = TestBroker::new("");
        let subscriber =
            if is_durable { bench.durable("d", "t") } else { bench.subscribe("t", "") };
        let mut transaction = bench.transaction();
        for first in (0..40_000).step_by(1000) {
            bench.publish("t", PERSISTENT, first..first + 1000);
            assert_eq!(receive(&bench, &mut transaction, &subscriber, 1000), 1000);
        }
        // A durable's bodies stay on disk, and a block's messages share one lease.
        assert!(!is_durable || bench.broker.queues.memory_used_bytes() < 32 << 10);
        bench.commit_transaction(transaction).unwrap();
        bench.commit();
        assert_eq!((subscriber.queue().stats().depth(), bench.message_bytes()), (0, (0, 0)));
    }
}

#[test]
fn a_large_rollback_keeps_the_order_and_stores_a_bounded_number_of_failures() {
    let bench = with_queues("");
    (0..20).for_each(|at| _ = bench.publish(IN, PERSISTENT, at * 1000..(at + 1) * 1000));
    let (mut transaction, consumer) = (bench.transaction(), bench.consume("in", ""));
    assert_eq!(receive(&bench, &mut transaction, &consumer, 19_000), 19_000);
    transaction.roll_back(ReturnCause::Failed);
    let again = bench.take(&consumer, 20_000);
    assert!(numbers(&again) == sequence(0..20_000));
    let redelivered = again.iter().filter(|delivery| delivery.redeliveries == 1);
    assert_eq!(redelivered.flat_map(Delivery::tags).count(), 19_000);
    assert_eq!(bench.disk.count(Space::Failures) as u64, SMALL_TRANSACTION.count);
}

#[test]
fn a_commit_goes_on_after_a_version_that_ignores_it_has_consumed_some_of_its_messages() {
    let mut bench = spilling("");
    (0..4).for_each(|at| _ = bench.publish(IN, PERSISTENT, at * 5..(at + 1) * 5));
    let (mut transaction, consumer) = (sending(&bench, OUT, 0..18), bench.consume("in", ""));
    receive(&bench, &mut transaction, &consumer, 18);
    while depth(&bench, "in") == 20 {
        bench.commit();
        assert!(step(&bench, &mut transaction).is_pending());
    }
    // The older version does not see the header.
    let headers = bench.disk.scan(Key::new(Space::Transaction).prefix_range(), 1).unwrap();
    let (key, header) = headers[0].clone();
    bench.disk.write(vec![Write::new(key.clone(), None)]).unwrap();
    bench.crash();
    let older = bench.consume("in", "");
    older.ack(bench.take(&older, 7).iter().map(Delivery::tags)).unwrap();
    bench.commit();

    bench.disk.write(vec![Write::new(key, Some(header))]).unwrap();
    bench.crash();
    bench.tidy_up();
    assert_eq!((bench.browse("in"), bench.browse("out")), (vec![18, 19], sequence(0..18)));
    let waiting = |bench: &TestBroker| bench.consume("in", "").queue().stats().waiting;
    let in_memory = waiting(&bench);
    bench.crash();
    assert_eq!(waiting(&bench), in_memory);
}

#[test]
fn scheduled_messages_of_a_large_transaction_wait_for_its_commit_and_then_for_their_time() {
    let mut bench = spilling("");
    let mut transaction = sending(&bench, OUT, 0..12);
    for number in 12..20 {
        let schedule = Schedule { time_ms: 5000, delay_ms: 0 };
        transaction.send(bench.scheduled(PERSISTENT, [(OUT, schedule, number)]));
    }
    commit_until_visible(&bench, &mut transaction);
    assert_eq!(bench.broker.pipeline.scheduled.waiting().count, 0);
    bench.crash();
    bench.tidy_up();
    assert_eq!(bench.browse("out"), sequence(0..12));
    bench.now = Millis(5001);
    bench.tidy_up();
    assert_eq!(bench.browse("out"), sequence(0..20));
}

#[test]
fn a_large_transaction_that_is_sent_again_is_all_duplicates_and_needs_no_room() {
    let bench = spilling("duplicate-window='60000' max-messages='12'");
    bench.tidy_up();
    let with_ids = || {
        let mut transaction = bench.transaction();
        for number in 0..12 {
            transaction.send(bench.with_ids(OUT, PERSISTENT, &[(number, &format!("id-{number}"))]));
        }
        transaction
    };
    for _ in 0..2 {
        bench.commit_transaction(with_ids()).unwrap();
        assert_eq!(bench.browse("out"), sequence(0..12));
    }
    assert_eq!(bench.duplicates(), 12);
}

#[test]
fn a_large_transaction_to_a_composite_queue_needs_room_in_every_bound_queue() {
    let bench = TestBroker::new(
        "<swiftlet name='sys$queuemanager'>\
         <queues><queue name='all'/><queue name='out' max-messages='10'/></queues>\
         <composite-queues><composite-queue name='both'><queue-bindings>\
         <queue-binding name='all'/><queue-binding name='out'/>\
         </queue-bindings></composite-queue></composite-queues></swiftlet>",
    );
    bench.spill_transactions_beyond(4);
    assert!(bench.commit_transaction(sending(&bench, "$queue:both", 0..11)).is_err());
    bench.commit_transaction(sending(&bench, "$queue:both", 20..30)).unwrap();
    assert_eq!([bench.browse("all"), bench.browse("out")], [sequence(20..30), sequence(20..30)]);
}

#[test]
fn a_transaction_that_holds_a_message_past_the_ack_timeout_returns_all_and_cannot_commit() {
    let mut bench = with_queues("ack-timeout='1000'");
    bench.publish(OUT, PERSISTENT, 0..2);
    bench.tidy_up();
    let (mut transaction, consumer) = (bench.transaction(), bench.consume("out", ""));
    for _ in 0..2 {
        assert!(!transaction.is_overdue());
        receive(&bench, &mut transaction, &consumer, 1);
        bench.now = bench.now + Duration::from_millis(900);
        bench.tidy_up();
    }
    assert!(transaction.is_overdue());
    transaction.time_out();
    assert_eq!(bench.drain(&consumer), [0, 1]);
    assert_eq!(bench.commit_transaction(transaction), Err(RollbackCause::Overdue));
}
