use std::task::{Poll, Waker};

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::store::Space;

fn publish(
    bench: &TestBroker,
    producer: &mut Producer,
    first: u32,
    topic: &str,
) -> Result<ProducerAck, BrokerError> {
    let publication = bench.numbered(topic, PERSISTENT, first..first + 2);
    let Poll::Ready(ack) =
        producer.poll_publish(first.into(), &publication, bench.now, Waker::noop())
    else {
        panic!("held")
    };
    ack
}

fn open(bench: &TestBroker) -> Producer {
    bench.broker.clients.producer(client("c"), "p").unwrap()
}

#[test]
fn a_producers_sequence_survives_exactly_when_its_messages_do() {
    let mut bench = TestBroker::new("");
    drop(bench.durable("d", "t"));
    let mut producer = open(&bench);
    publish(&bench, &mut producer, 1, "t").unwrap();
    bench.commit();
    publish(&bench, &mut producer, 3, "t").unwrap();
    bench.crash();
    assert_eq!(open(&bench).last_sequence(), 2);
    assert_eq!(bench.drain(&bench.durable("d", "t")), [1, 2]);
}

#[test]
fn a_new_stream_fences_the_old_and_waits_for_what_that_had_sent() {
    let bench = TestBroker::new("");
    let mut old = open(&bench);
    publish(&bench, &mut old, 1, "t").unwrap();
    let new = open(&bench);
    assert_eq!(publish(&bench, &mut old, 3, "t").unwrap_err(), BrokerError::TakenOver);
    assert_eq!(old.repeat(1..=2).unwrap_err(), BrokerError::TakenOver);
    assert_eq!(new.last_sequence(), 2);
    assert!(!bench.broker.store().journal().is_committed(new.repeat(1..=2).unwrap().ticket));
}

#[test]
fn a_refused_message_that_is_sent_again_is_never_taken_for_an_accepted_one() {
    let mut bench = TestBroker::new("");
    let mut producer = open(&bench);
    for first in (1..400).step_by(4) {
        assert_eq!(publish(&bench, &mut producer, first, "$SYS.x").unwrap().refusals.len(), 1);
        publish(&bench, &mut producer, first + 2, "t").unwrap();
    }
    bench.commit();
    bench.crash();
    let answer = |sequence| {
        open(&bench)
            .repeat(sequence..=sequence)
            .unwrap()
            .refusals
            .first()
            .map(SequenceRefusal::code)
    };
    assert_eq!(
        [398, 399, 1].map(answer),
        [Some(RefusalCode::NotAuthorized), None, Some(RefusalCode::UnknownOutcome)]
    );
}

#[test]
fn a_producer_is_forgotten_when_it_finishes_or_after_a_week() {
    let mut bench = TestBroker::new("");
    for id in ["finishes", "leaves"] {
        let mut producer = bench.broker.clients.producer(client("c"), id).unwrap();
        publish(&bench, &mut producer, 1, "t").unwrap();
        if id == "finishes" {
            producer.finish();
        }
    }
    for (days, kept) in [(6, 1), (2, 0)] {
        bench.now.0 += days * 86_400_000;
        bench.tidy_up();
        assert_eq!(
            (bench.disk.count(Space::Producer), bench.broker.clients.producers.count_in_memory()),
            (kept, 0)
        );
    }
}
