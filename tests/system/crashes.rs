//! SIGKILL at any moment loses, repeats and reorders nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use martlet::client::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

#[test]
fn a_durable_on_another_router_gets_each_of_100_000_messages_once_and_in_order_through_kills() {
    const MESSAGES: u32 = 100_000;
    const KILLS: u32 = 20;
    let b = Node::new("b").with_durables(&["stored", "live"]).started();
    let a = Node::new("a").dialling(&b).started();
    a.reaches(&b);
    // The publisher may not get ahead of the kills, so that each falls within the stream.
    let (allowed, sent) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut publisher = runtime.block_on(a.client().max_in_flight(256).publisher()).unwrap();
    let mut live = runtime.block_on(b.client().subscribe(durable("live"))).unwrap();
    let (own_allowed, own_sent) = (allowed.clone(), sent.clone());
    let publishing = runtime.spawn(async move {
        for number in 0..MESSAGES {
            while number >= own_allowed.load(Ordering::Relaxed) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            for topic in ["stored", "live"] {
                publisher.send(Message::new(topic, number.to_string())).await.unwrap();
            }
            own_sent.store(number, Ordering::Relaxed);
        }
        publisher.close().await.unwrap();
    });
    let consuming = runtime.spawn(async move {
        for number in 0..MESSAGES {
            let delivery = next(&mut live).await;
            assert_eq!(number_in(&delivery.message), number);
            live.ack(&delivery);
        }
    });

    let mut nodes = [a, b];
    let mut random = StdRng::seed_from_u64(2);
    let step = MESSAGES / KILLS;
    for kill in 0..KILLS {
        allowed.store((kill + 1) * step, Ordering::Relaxed);
        let moment = kill * step + random.random_range(0..step - 1);
        while sent.load(Ordering::Relaxed) < moment && !publishing.is_finished() {
            std::thread::sleep(Duration::from_micros(200));
        }
        let victims = &mut nodes[[0..1, 1..2, 0..2][random.random_range(0..3)].clone()];
        victims.iter_mut().for_each(Node::kill);
        for victim in victims {
            if random.random_bool(0.3) {
                // Once more, while it recovers.
                victim.launch();
                std::thread::sleep(Duration::from_millis(random.random_range(0..60)));
                victim.kill();
            }
            victim.start();
        }
    }
    runtime.block_on(publishing).unwrap();
    runtime.block_on(consuming).unwrap();

    let [a, b] = &nodes;
    a.publish("stored", "end");
    assert!(b.read("stored", MESSAGES + 1) == numbered_lines(0..MESSAGES) + "end\n");
}

#[test]
fn pub_and_sub_ride_through_a_kill() {
    let mut node = Node::new("r").with_durables(&["t"]).started();
    let lines = numbered_lines(0..60_000);
    let subscriber = node.sub(&["t", "--durable", "t", "--count", "60000"]);
    let publisher = node.spawn(&["pub", "t"], &lines);
    eventually("messages flowed", || !subscriber.out().is_empty());
    node.kill();
    node.start();
    publisher.finish().success();
    eventually("the last message came", || subscriber.out().ends_with("59999\n"));
    assert!(subscriber.out() == lines);
}

#[test]
fn acknowledgements_survive_and_what_was_unacknowledged_comes_again_marked() {
    let mut node = Node::new("r").with_durables(&["t"]).started();
    node.publish("t", "1\n2\n3\n");
    assert_eq!(node.read("t", 1), "1\n");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut subscriber = runtime.block_on(node.client().subscribe(durable("t"))).unwrap();
    assert_eq!(runtime.block_on(next(&mut subscriber)).redeliveries, 0);
    node.kill();
    node.start();
    let again = runtime
        .block_on(async { next(&mut node.client().subscribe(durable("t")).await.unwrap()).await });
    assert_eq!((number_in(&again.message), again.redeliveries), (2, 1));
}
