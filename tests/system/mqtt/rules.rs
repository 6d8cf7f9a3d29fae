//! Rules of the standard that only unusual sequences of packets meet.

use super::raw::*;
use crate::harness::*;

const SUBACK: u8 = 9;
const DUP: u8 = 8;

fn router() -> Node {
    Node::new("r").with_mqtt("").started()
}

fn publish_expiring(qos: u8, topic: &str, seconds: u8, payload: &str) -> Vec<u8> {
    let id: &[u8] = if qos == 0 { &[] } else { &[0, 1] };
    packet(0x30 | qos << 1, &[&text(topic), id, &[5, 0x02, 0, 0, 0, seconds], payload.as_bytes()])
}

/// Publishes at QoS 1 or 2, to the end of the exchange.
fn send_whole(publisher: &mut Raw, qos: u8, bytes: &[u8]) {
    publisher.send(bytes);
    if qos == 1 {
        publisher.expect(PUBACK);
    } else {
        publisher.expect(PUBREC);
        publisher.send(&ack(PUBREL, 1));
        publisher.expect(PUBCOMP);
    }
}

/// Leaves a subscriber's session with no connection, and waits until the router knows that.
fn hang_up(node: &Node, subscriber: Raw) {
    drop(subscriber);
    eventually("the session had no consumer", || {
        let queues = node.ask("status")["queues"].clone();
        queues.as_array().unwrap().iter().all(|queue| queue["consumers"] == 0)
    });
}

#[test]
fn a_message_is_sent_again_at_its_first_qos_whatever_the_filter_says_by_then() {
    let mut node = router();
    for (name, new_qos, is_killed) in
        [("a", 0, false), ("b", 2, false), ("c", 0, true), ("d", 2, true)]
    {
        let mut subscriber = Raw::connect(&node, name, LASTING).subscribed(name, 1);
        send_whole(&mut Raw::connect(&node, "p", &[]), 2, &publish(4, name, 1, "once"));
        let first = subscriber.expect(PUBLISH);
        let subscriber = subscriber.subscribed(name, new_qos);
        if is_killed {
            node.kill();
            node.start();
        }
        drop(subscriber);
        let again = Raw::connect(&node, name, LASTING).expect(PUBLISH);
        assert_eq!((again.flags, again.id(), again.payload()), (DUP | 2, first.id(), "once"));
    }
}

#[test]
fn a_message_that_was_sent_is_sent_again_after_a_restart_though_it_has_expired() {
    for (qos, is_killed) in [(2, true), (2, false), (1, false)] {
        let mut node = Node::new("r").with_mqtt("").with_durables(&["clock"]).started();
        let window_of_one = [LASTING, &[0x21, 0, 1]].concat();
        let mut subscriber = Raw::connect(&node, "s", &window_of_one).subscribed("t", qos);
        let mut publisher = Raw::connect(&node, "p", &[]);
        send_whole(&mut publisher, qos, &publish_expiring(qos, "t", 3, "sent"));
        let first = subscriber.expect(PUBLISH);
        send_whole(&mut publisher, qos, &publish_expiring(qos, "t", 3, "never sent"));
        send_whole(&mut publisher, qos, &publish(qos << 1, "t", 1, "lasting"));
        send_whole(&mut publisher, 1, &publish_expiring(1, "clock", 3, ""));
        if is_killed {
            node.kill()
        } else {
            node.stop()
        }
        node.start();
        eventually("the last message to be published expired", || {
            named(&node.ask("status")["queues"], "c$clock")["depth"] == 0
        });

        let mut subscriber = Raw::connect(&node, "s", LASTING);
        let again = subscriber.expect(PUBLISH);
        assert_eq!(
            (again.flags, again.id(), again.payload()),
            (DUP | qos << 1, first.id(), "sent")
        );
        assert_eq!(subscriber.expect(PUBLISH).payload(), "lasting");
    }
}

#[test]
fn a_message_with_an_expiry_of_zero_reaches_those_that_are_connected_and_no_other() {
    let node = router();
    hang_up(&node, Raw::connect(&node, "away", LASTING).subscribed("t", 1));
    let mut connected = Raw::connect(&node, "here", LASTING).subscribed("t", 2);
    let mut publisher = Raw::connect(&node, "p", &[]);
    publisher.send(&publish_expiring(0, "t", 0, "0"));
    (1..=2).for_each(|qos| {
        send_whole(&mut publisher, qos, &publish_expiring(qos, "t", 0, &qos.to_string()))
    });
    for qos in 0..=2 {
        let received = connected.expect(PUBLISH);
        assert!(received.body.ends_with(&[5, 0x02, 0, 0, 0, 0, b'0' + qos]), "{received:?}");
    }
    publisher.publish("t", "lasting", false);
    assert_eq!(Raw::connect(&node, "away", LASTING).expect(PUBLISH).payload(), "lasting");
}

#[test]
fn a_filter_with_no_local_has_no_say_in_how_a_clients_own_message_comes_back() {
    let node = router();
    let mut client = Raw::connect(&node, "c", &[]);
    for (filter, id, options) in [("nl/#", 1, 4 | 2), ("nl/x", 2, 0)] {
        client.send(&packet(0x82, &[&[0, 1, 2, 0x0b, id], &text(filter), &[options]]));
        client.expect(SUBACK);
    }
    client.send(&publish(2, "nl/x", 1, "own"));
    let both = [client.try_next().unwrap(), client.try_next().unwrap()];
    let own = both.iter().find(|received| received.kind == PUBLISH).unwrap();
    assert_eq!(
        (own.flags, &own.body[..]),
        (0, &[&text("nl/x")[..], &[2, 0x0b, 2], b"own"].concat()[..])
    );

    Raw::connect(&node, "other", &[]).publish("nl/x", "foreign", false);
    let foreign = client.expect(PUBLISH);
    assert_eq!((foreign.flags, foreign.body[8]), (2, 4));
}

#[test]
fn a_client_is_heard_while_a_large_message_waits_for_its_line() {
    let node = router();
    let mut watcher = Raw::connect(&node, "watcher", &[]).subscribed("heard", 0);
    let mut slow = Raw::connect(&node, "slow", &[]).subscribed("t", 1);
    let body = "x".repeat(10_000_000);
    Raw::connect(&node, "p", &[]).publish("t", &body, false);
    eventually("it was on its way", || {
        named(&node.ask("status")["queues"], "slow$mqtt")["unacknowledged"] == 1
    });
    slow.send(&publish(0, "heard", 0, "alive"));
    assert_eq!(watcher.expect(PUBLISH).payload(), "alive");
    assert!(slow.expect(PUBLISH).payload() == body);
}

#[test]
fn no_packet_is_larger_than_the_client_takes() {
    let node = router();
    for (id, limit) in [("c", 20), ("c", 8), ("c", 7), ("c", 4), ("", 20), ("", 60)] {
        let mut client = Raw::dial(&node.host).unwrap();
        client.send(&connect(id, 0, &[0x27, 0, 0, 0, limit, 0x19, 1], (0, &[])));
        let connack = client.try_next().ok();
        assert!(connack.iter().all(|own| 2 + own.body.len() <= limit.into()), "{connack:?}");
        let fits = limit >= if id.is_empty() { 60 } else { 8 };
        assert_eq!(connack.is_some_and(|own| own.body[1] == 0), fits, "{id:?} {limit}");
    }
    let mut client = Raw::connect(&node, "c", &[0x27, 0, 0, 0, 20]);
    client.send(&packet(0x82, &[&[0, 1, 0], &[&text("t")[..], &[0]].concat().repeat(16)]));
    client.expect_disconnect(0x95);
}

#[test]
fn an_acknowledgement_of_the_wrong_kind_or_an_undefined_reason_code_is_a_protocol_error() {
    let node = router();
    let mut publisher = Raw::connect(&node, "p", &[]);
    for (qos, kind, code) in [
        (1, PUBREC, 0),
        (1, PUBCOMP, 0),
        (2, PUBACK, 0),
        (2, PUBCOMP, 0),
        (1, PUBACK, 0x01),
        (2, PUBREC, 0x92),
    ] {
        let mut client = Raw::connect(&node, "c", &[]).subscribed("t", qos);
        send_whole(&mut publisher, 2, &publish(4, "t", 1, ""));
        let id = client.expect(PUBLISH).id();
        client.send(&packet(kind << 4, &[&id.to_be_bytes(), &[code]]));
        client.expect_disconnect(0x82);
    }
    for bytes in [packet(0x62, &[&[0, 1, 0x10]]), packet(0xe0, &[&[0x05]])] {
        let mut client = Raw::connect(&node, "c", &[]);
        client.send(&bytes);
        client.expect_disconnect(0x82);
    }
}

#[test]
fn before_version_5_unsubscribing_an_invalid_filter_closes_the_connection() {
    let node = router();
    let hello = packet(0x10, &[&text("MQTT"), &[4, 2, 0, 0], &text("c")]);
    let mut client = Raw::try_connect(&node.host, &hello).unwrap();
    client.send(&packet(0xa2, &[&[0, 1], &text("ab/+e")]));
    assert!(client.try_next().is_err());
}
