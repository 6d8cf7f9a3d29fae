//! The order of messages at different QoS, on one router and over a link.

use super::raw::*;
use crate::harness::Node;

/// Two linked routers, and on each a subscriber to `state` at QoS 0.
fn network() -> ([Node; 2], [Raw; 2]) {
    let far = Node::new("far").with_mqtt("").started();
    let near = Node::new("near").with_mqtt("").dialling(&far).started();
    let watchers =
        [&near, &far].map(|node| Raw::connect(node, "watcher", &[]).subscribed("state", 0));
    near.traces("state", "far", "forwarded");
    ([near, far], watchers)
}

#[test]
fn one_publishers_messages_on_a_topic_stay_in_order_at_any_qos() {
    let ([near, _far], watchers) = network();
    let mut publisher = Raw::connect(&near, "device", &[]);
    let packets = Vec::from_iter((1..=900u16).map(|number| {
        let qos = [1, 0, 0, 2, 0, 1, 1][usize::from(number % 7)];
        publish(qos << 1, "state", number, &number.to_string())
    }));
    let (singly, together) = packets.split_at(450);
    singly.iter().for_each(|packet| publisher.send(packet));
    publisher.send(&together.concat());
    for mut watcher in watchers {
        (1..=900)
            .for_each(|number| assert_eq!(watcher.expect(PUBLISH).payload(), number.to_string()));
    }
}

#[test]
fn a_device_that_reconnects_is_not_left_showing_its_old_will() {
    let ([near, _far], mut watchers) = network();
    let will = [&[0][..], &text("state"), &text("offline")].concat();
    let (has_will_at_qos_1, mut previous) = (0x0c, None);
    for round in 0..50 {
        // In every other round the old connection breaks, and otherwise it is taken over.
        previous.take_if(|_| round % 2 == 0);
        let connect = connect("device", 0, &[], (has_will_at_qos_1, &will));
        let mut device = Raw::try_connect(&near.host, &connect).unwrap();
        device.send(&publish(0, "state", 0, "online"));
        for watcher in &mut watchers {
            for expected in &["offline", "online"][usize::from(round == 0)..] {
                assert_eq!(watcher.expect(PUBLISH).payload(), *expected, "in round {round}");
            }
        }
        previous = Some(device);
    }
}
