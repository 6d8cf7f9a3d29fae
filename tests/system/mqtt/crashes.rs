//! Sessions through SIGKILL.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::raw::*;
use crate::harness::*;

#[test]
fn a_session_survives_with_its_filters_messages_retained_values_and_unfinished_exchanges() {
    let mut node = Node::new("r").with_mqtt("").started();
    let mut subscriber = Raw::connect(&node, "s", LASTING).subscribed("t/#", 2);
    let mut publisher = Raw::connect(&node, "p", LASTING);
    publisher.publish("kept", "value", true);
    publisher.send(
        &[publish(4, "t", 7, "released"), publish(4, "t", 8, "sent"), publish(2, "t", 9, "once")]
            .concat(),
    );
    let [released, sent, once] = [0; 3].map(|_| subscriber.expect(PUBLISH));
    subscriber.send(&ack(PUBREC, released.id()));
    subscriber.expect(PUBREL);
    node.kill();
    node.start();

    let mut publisher = Raw::connect(&node, "p", LASTING);
    publisher.send(
        &[publish(12, "t", 8, "sent"), ack(PUBREL, 8), publish(0, "t", 0, "not queued")].concat(),
    );
    assert_eq!([0; 2].map(|_| publisher.try_next().unwrap().body), [[0, 8], [0, 8]]);
    publisher.publish("t/x", "queued", false);
    let mut subscriber = Raw::connect(&node, "s", LASTING);
    assert!(subscriber.session_present);
    assert_eq!(subscriber.expect(PUBREL).id(), released.id());
    for before in [sent, once] {
        assert_eq!(subscriber.expect(PUBLISH), Received { flags: before.flags | 8, ..before });
    }
    assert_eq!(subscriber.expect(PUBLISH).payload(), "queued");
    assert_eq!(subscriber.subscribed("kept", 0).expect(PUBLISH).payload(), "value");

    node.run(&["durable", "delete", "s$mqtt"]).success();
    node.kill();
    node.start();
    assert!(!Raw::connect(&node, "s", LASTING).session_present);
}

const MESSAGES: u32 = 6000;

/// Runs a client's connections one after another. Each is cut after a random number of packets, as
/// when the client is killed with its own state on disk.
fn reconnecting(
    host: &str,
    id: &str,
    seed: u64,
    mut run: impl FnMut(&mut Raw, u32) -> io::Result<bool>,
) {
    let (mut random, start) = (StdRng::seed_from_u64(seed), std::time::Instant::now());
    loop {
        assert!(start.elapsed() < 2 * PATIENCE, "{id} did not finish");
        let packets = random.random_range(1..600);
        match Raw::try_connect(host, &connect(id, 0, LASTING, (0, &[])))
            .and_then(|mut raw| run(&mut raw, packets))
        {
            Ok(true) => return,
            Ok(false) => {}
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Keeps up to 50 exchanges open, and uses their identifiers again and again.
fn publish_all(host: &str, allowed: &AtomicU32) {
    // By message: its identifier, and whether it has been received.
    let (mut open, mut next): (BTreeMap<u32, (u16, bool)>, u32) = Default::default();
    reconnecting(host, "p", 1, |raw, packets| {
        for (number, &(id, received)) in &open {
            raw.try_send(&if received {
                ack(PUBREL, id)
            } else {
                publish(12, "t", id, &number.to_string())
            })?;
        }
        for _ in 0..packets {
            while let Some(id) = (1..=50)
                .find(|id| open.values().all(|open| open.0 != *id))
                .filter(|_| next < allowed.load(Ordering::Relaxed))
            {
                open.insert(next, (id, false));
                next += 1;
                raw.try_send(&publish(4, "t", id, &(next - 1).to_string()))?;
            }
            if open.is_empty() {
                std::thread::sleep(Duration::from_millis(5));
                break;
            }
            let answer = raw.try_next()?;
            let (&number, state) =
                open.iter_mut().find(|(_, state)| state.0 == answer.id()).unwrap();
            if answer.kind == PUBREC {
                assert_eq!(answer.body.len(), 2);
                state.1 = true;
                raw.try_send(&ack(PUBREL, answer.id()))?;
            } else {
                open.remove(&number);
            }
        }
        Ok(next == MESSAGES && open.is_empty())
    });
}

fn receive_all(host: &str, received: &AtomicU32) {
    let mut held = BTreeSet::new();
    reconnecting(host, "s", 2, |raw, packets| {
        for _ in 0..packets {
            let packet = raw.try_next()?;
            if packet.kind == PUBREL {
                held.remove(&packet.id());
            } else if packet.payload() == "end" {
                return Ok(true);
            } else if held.insert(packet.id()) {
                assert_eq!(packet.payload(), received.fetch_add(1, Ordering::Relaxed).to_string());
            }
            raw.try_send(&ack(if packet.kind == PUBREL { PUBCOMP } else { PUBREC }, packet.id()))?;
        }
        Ok(false)
    });
}

#[test]
fn a_qos_2_stream_across_two_routers_arrives_exactly_once_through_kills_of_routers_and_clients() {
    const KILLS: u32 = 12;
    let b = Node::new("b").with_mqtt("").started();
    let a = Node::new("a").with_mqtt("").dialling(&b).started();
    drop(Raw::connect(&b, "s", LASTING).subscribed("t", 2));
    a.reaches(&b);
    let (hosts, mut nodes) = ([a.host.clone(), b.host.clone()], [a, b]);
    let (allowed, received, step) = (AtomicU32::new(0), AtomicU32::new(0), MESSAGES / KILLS);
    let mut random = StdRng::seed_from_u64(3);
    std::thread::scope(|scope| {
        let publishing = scope.spawn(|| publish_all(&hosts[0], &allowed));
        scope.spawn(|| receive_all(&hosts[1], &received));
        for kill in 0..KILLS {
            allowed.store((kill + 1) * step, Ordering::Relaxed);
            let moment = kill * step + random.random_range(0..step / 2);
            eventually("the stream moved on", || received.load(Ordering::Relaxed) >= moment);
            let victims = &mut nodes[[0..1, 1..2, 0..2][random.random_range(0..3)].clone()];
            victims.iter_mut().for_each(Node::kill);
            victims.iter_mut().for_each(Node::start);
        }
        publishing.join().unwrap();
        nodes[0].publish("t", "end");
    });
    assert_eq!(received.into_inner(), MESSAGES);
}
