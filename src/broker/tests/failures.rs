//! Which messages a failure is charged to, and what becomes of one that fails too often.

use crate::broker::client::{
    DEAD_LETTER_EXPIRY, DeadLetterReason, ReturnCause, RollbackCause, Subscriber, Transaction,
};
use crate::broker::testing::*;
use crate::broker::{Delivery, DropReason, IfExists};
use crate::message::{Millis, Value};
use crate::store::Space;

const ADDRESS: &str = "$queue:q";

fn with_limit(max_deliveries: u32, messages: u32) -> TestBroker {
    let bench = TestBroker::with_queue(&format!("max-deliveries='{max_deliveries}'"));
    bench.publish(ADDRESS, PERSISTENT, 0..messages);
    bench
}

fn consumer(bench: &TestBroker) -> Subscriber {
    bench.consume("q", "")
}

fn dead_letters(bench: &TestBroker) -> Vec<u32> {
    bench.tidy_up();
    bench.browse("routerdlq")
}

fn received_in_transaction(bench: &TestBroker, consumer: &Subscriber, count: u64) -> Transaction {
    let mut transaction = bench.transaction();
    transaction.acknowledge(consumer.hold(bench.take(consumer, count).iter().map(Delivery::tags)));
    consumer.set_credit(0);
    transaction
}

#[test]
fn a_message_that_is_rolled_back_too_often_is_in_routerdlq() {
    let bench = with_limit(3, 1);
    let consumer = consumer(&bench);
    for _ in 0..3 {
        assert_eq!(dead_letters(&bench), [0; 0]);
        received_in_transaction(&bench, &consumer, 1).roll_back(ReturnCause::Failed);
    }
    assert_eq!((dead_letters(&bench), bench.browse("q")), (vec![0], vec![]));
    assert_eq!(bench.broker.queues.drops().get(DropReason::DeadLettered), 1);
    assert_eq!(bench.disk.count(Space::Failures), 0);
}

#[test]
fn a_transaction_that_cannot_be_committed_counts_one_failure_however_long_it_goes_on() {
    let bench = with_limit(2, 3);
    let (consumer, mut received) = (consumer(&bench), Vec::new());
    let mut transaction = bench.transaction();
    transaction.set_rollback_only(RollbackCause::DiskFull);
    for _ in 0..6 {
        let taken = bench.take(&consumer, 1);
        received.extend(numbers(&taken));
        transaction.acknowledge(consumer.hold(taken.iter().map(Delivery::tags)));
    }
    transaction.roll_back(ReturnCause::Failed);
    assert_eq!((received, dead_letters(&bench)), (vec![0, 1, 2], vec![]));
}

#[test]
fn consumers_that_leave_in_good_order_count_no_failure() {
    let bench = with_limit(2, 20);
    for why in [ReturnCause::Unseen, ReturnCause::Interrupted].repeat(5) {
        let consumer = consumer(&bench);
        assert_eq!(numbers(&bench.take(&consumer, 100)).len(), 20);
        consumer.return_all(why);
    }
    assert_eq!(dead_letters(&bench), [0; 0]);
}

#[test]
fn only_the_message_that_kills_its_consumers_is_dead_lettered() {
    for limit in 1..5 {
        for poison in 0..5 {
            let (bench, mut kills, mut handled) = (with_limit(limit, 5), 0, Vec::new());
            while handled.len() + dead_letters(&bench).len() < 5 {
                let consumer = consumer(&bench);
                'living: while let taken @ [_, ..] = &bench.take(&consumer, 10)[..] {
                    for (tag, number) in taken.iter().flat_map(Delivery::tags).zip(numbers(taken)) {
                        if number == poison {
                            kills += 1;
                            break 'living;
                        }
                        consumer.ack(std::iter::once(tag..tag + 1)).unwrap();
                        handled.push(number);
                    }
                }
            }
            assert_eq!((dead_letters(&bench), kills), (vec![poison], limit));
        }
    }
}

#[test]
fn a_message_behind_one_in_a_transaction_is_not_blamed_for_a_lost_consumer() {
    let bench = with_limit(2, 3);
    for _ in 0..2 {
        let consumer = consumer(&bench);
        let transaction = received_in_transaction(&bench, &consumer, 1);
        assert_eq!(numbers(&bench.take(&consumer, 10)), [1, 2]);
        drop((consumer, transaction));
    }
    assert_eq!(dead_letters(&bench), [0]);
}

#[test]
fn a_suspect_goes_alone_but_a_consumer_that_waits_for_a_batch_is_not_starved() {
    let mut bench = with_limit(2, 5);
    assert_eq!(numbers(&bench.take(&consumer(&bench), 10)).len(), 5);
    let patient = consumer(&bench);
    assert_eq!(numbers(&bench.take(&patient, 10)), [0]);
    for _ in 0..7 {
        bench.now.0 += 1000;
        bench.tidy_up();
    }
    assert_eq!(numbers(&bench.take(&patient, 10)), [1, 2, 3, 4]);
}

#[test]
fn a_delivery_as_a_suspect_counts_towards_the_limit_of_a_message_that_then_fails() {
    let (bench, mut deliveries) = (with_limit(3, 2), 1);
    assert_eq!(numbers(&bench.take(&consumer(&bench), 2)), [0, 1]);
    let next = consumer(&bench);
    for _ in 0..6 {
        for taken in bench.take(&next, 1) {
            if numbers(std::slice::from_ref(&taken)) == [0] {
                next.ack([taken.tags()]).unwrap();
            } else {
                deliveries += 1;
                next.release([taken.tags()]);
            }
        }
        bench.commit();
    }
    assert_eq!((deliveries, dead_letters(&bench)), (3, vec![1]));
}

#[test]
fn failures_are_counted_across_restarts() {
    let (mut bench, mut counts) = (with_limit(5, 2), Vec::new());
    for _ in 0..4 {
        let consumer = consumer(&bench);
        for _ in 0..2 {
            let taken = bench.take(&consumer, 1);
            if numbers(&taken) == [0] {
                counts.push(taken[0].redeliveries);
                consumer.release(taken.iter().map(Delivery::tags));
            }
        }
        bench.commit();
        bench.crash();
    }
    assert_eq!(counts, [0, 1, 2, 3, 4]);
    assert_eq!((bench.drain(&consumer(&bench)), dead_letters(&bench)), (vec![1], vec![0]));
}

#[test]
fn a_message_whose_last_failure_came_just_before_a_crash_is_moved_with_no_consumer() {
    let mut bench = with_limit(1, 4);
    bench.publish(ADDRESS, PERSISTENT, 4..8);
    let consumer = bench.consume("q", "n = 1 OR n = 2 OR n = 6");
    consumer.release(bench.take(&consumer, 3).iter().map(Delivery::tags));
    bench.commit();
    bench.crash();
    assert_eq!((dead_letters(&bench), bench.browse("q")), (vec![1, 2, 6], vec![0, 3, 4, 5, 7]));
    assert_eq!(bench.disk.count(Space::Failures), 0);
}

#[test]
fn a_message_does_not_come_again_before_its_failure_is_stored() {
    let bench = with_limit(5, 1);
    let consumer = consumer(&bench);
    consumer.release(bench.take(&consumer, 2).iter().map(Delivery::tags));
    assert!(consumer.poll_take(EVERYTHING, bench.now, std::task::Waker::noop()).is_pending());
    assert_eq!(bench.drain(&consumer), [0]);
    assert_eq!(bench.disk.count(Space::Failures), 0);
}

#[test]
fn a_dead_letter_does_not_expire_and_says_when_it_would_have() {
    let mut bench = with_limit(1, 0);
    bench.offer(&bench.publication([(ADDRESS, PERSISTENT, Millis(5000), 7)])).unwrap();
    let consumer = consumer(&bench);
    let held = consumer.hold(bench.take(&consumer, 1).iter().map(Delivery::tags));
    bench.broker.clients.reject(held, DeadLetterReason::Rejected);
    bench.now = Millis(1_000_000);
    bench.tidy_up();
    let taken = bench.take(&bench.consume("routerdlq", ""), 1);
    let message = taken[0].messages().next().unwrap();
    assert_eq!(message.property(DEAD_LETTER_EXPIRY), Some(Value::Int(5000)));
}

#[test]
fn what_a_transaction_holds_of_a_deleted_queue_is_counted_once() {
    for commits in [true, false] {
        let bench = TestBroker::new("");
        bench.broker.named_queues.define("q", Default::default(), IfExists::Fail).unwrap();
        bench.publish(ADDRESS, PERSISTENT, 0..5);
        let consumer = consumer(&bench);
        consumer.release(bench.take(&consumer, 5).iter().map(Delivery::tags));
        let transaction = received_in_transaction(&bench, &consumer, 2);
        bench.broker.delete_named_queue("q").unwrap();
        if commits {
            bench.commit_transaction(transaction).unwrap();
        } else {
            drop(transaction);
        }
        bench.tidy_up();
        assert_eq!(
            bench.broker.queues.drops().get(DropReason::QueueDeleted),
            if commits { 3 } else { 5 }
        );
        assert_eq!(bench.disk.count(Space::Failures), 0);
    }
}
