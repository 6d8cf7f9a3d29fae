//! Subscribers that stop reading.

use super::raw::*;
use crate::harness::{Node, named};

/// Far more than flow control and the sockets hold together.
const FLOOD: usize = 800;

fn frozen_drops(node: &Node, queue: &str) -> u64 {
    named(&node.ask("queue list"), queue)["drops"]["frozen"].as_u64().unwrap_or(0)
}

/// Returns once the router has taken all of the flood.
fn flood(node: &Node) {
    let (mut publisher, payload) = (Raw::connect(node, "flood", &[]), "x".repeat(100_000));
    (0..FLOOD).for_each(|_| publisher.send(&publish(0, "t/flood", 0, &payload)));
    publisher.publish("done", "", false);
}

#[test]
fn a_frozen_subscriber_holds_nobody_back_and_each_copy_is_delivered_or_counted() {
    let node = Node::new("r").with_mqtt("").started();
    let mut frozen = Raw::connect(&node, "frozen", &[]).subscribed("t/#", 0);
    flood(&node);
    let dropped = frozen_drops(&node, "frozen$mqtt") as usize;
    assert!(dropped > 0);
    (dropped..FLOOD).for_each(|_| _ = frozen.expect(PUBLISH));
    Raw::connect(&node, "later", &[]).publish("t/later", "thawed", false);
    assert_eq!(frozen.expect(PUBLISH).payload(), "thawed");
}

#[test]
fn a_client_that_acknowledges_nothing_loses_only_copies_at_qos_0() {
    let node = Node::new("r").with_mqtt("max-inflight='1'").started();
    let mut stuck = Raw::connect(&node, "stuck", LASTING).subscribed("t/#", 1);
    let mut publisher = Raw::connect(&node, "publisher", &[]);
    ["first", "second"].into_iter().for_each(|payload| publisher.publish("t/kept", payload, false));
    flood(&node);
    assert!(frozen_drops(&node, "stuck$mqtt") > 0);
    for payload in ["first", "second"] {
        let message = stuck.expect(PUBLISH);
        assert_eq!(message.payload(), payload);
        stuck.send(&ack(PUBACK, message.id()));
    }
}
