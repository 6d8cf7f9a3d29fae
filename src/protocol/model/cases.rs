//! Fixed sequences of steps with the model's clients, for cases that few seeds reach.

use std::task::Waker;

use super::amqp::Amqp;
use super::client::{Client, Event, Message, Outcome, Source, Target};
use crate::broker::testing::TestBroker;
use crate::message::Now;

fn grouped(number: u32) -> Message {
    Message {
        number,
        target: Target::Queue("plain"),
        key: 'a',
        persistent: true,
        priority: 0,
        ttl_seconds: None,
        size: 0,
        is_grouped: true,
        delay_seconds: None,
        has_id: false,
        is_repeat: false,
    }
}

/// Runs the router's side this many times, and returns the numbers of the messages that it delivers.
fn exchange(client: &mut Amqp, bench: &TestBroker, times: usize) -> Vec<u32> {
    let mut events = Vec::new();
    for _ in 0..times {
        client.exchange(Now::at(bench.now), Waker::noop(), &mut events);
        bench.commit();
    }
    let number = |event| match event {
        Event::Delivered(delivery) => Some(delivery.copy.number),
        _ => None,
    };
    events.into_iter().filter_map(number).collect()
}

/// Receives message 0 of a group, gives it `outcome` in a large transaction that sends 1 to 8 to
/// the same group, and asks for the commit.
fn start_large_commit(outcome: Outcome) -> (TestBroker, Amqp) {
    let bench = TestBroker::new(
        "<swiftlet name='sys$queuemanager'><queues><queue name='plain' redelivery-delay='1000'/>\
         <queue name='limited'/><queue name='fan'/></queues></swiftlet>",
    );
    bench.spill_transactions_beyond(2);
    let mut client = Amqp::connect(&bench.broker, "a", Now::at(bench.now));
    exchange(&mut client, &bench, 40);
    client.consume(Source::Queue("plain", None));
    client.grant(10);
    client.send(&[grouped(0)]);
    assert_eq!(exchange(&mut client, &bench, 40), [0]);
    client.declare();
    exchange(&mut client, &bench, 40);
    client.settle(0, outcome);
    // Sends that come apart are stored in several parts, so the commit applies them in several steps.
    for number in 1..9 {
        client.send(&[grouped(number)]);
        exchange(&mut client, &bench, 4);
    }
    client.discharge(true);
    (bench, client)
}

#[test]
fn the_sends_of_a_large_commit_do_not_overtake_a_message_that_it_returns() {
    for outcome in [Outcome::Fail, Outcome::Release] {
        let (mut bench, mut client) = start_large_commit(outcome);
        let mut delivered = exchange(&mut client, &bench, 40);
        bench.wait(2000);
        delivered.extend(exchange(&mut client, &bench, 40));
        assert_eq!(delivered, [0], "{outcome:?}");
    }
}

#[test]
fn a_large_commit_rejects_if_and_only_if_it_sends_wherever_its_connection_is_lost() {
    for steps in 0..40 {
        let (bench, mut client) = start_large_commit(Outcome::Reject);
        exchange(&mut client, &bench, steps);
        client.drop_connection();
        exchange(&mut client, &bench, 40);
        bench.tidy_up();
        let left = bench.browse("plain");
        assert!(left == [0] || left == Vec::from_iter(1..9), "{left:?} after {steps} steps");
    }
}
