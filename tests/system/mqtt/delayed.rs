//! Messages for `$delayed/SECONDS/TOPIC`.

use super::raw::*;
use crate::harness::*;

fn scheduled_topics(node: &Node) -> Vec<String> {
    let page = node.ask("scheduled list");
    let messages = page["messages"].as_array().unwrap().iter();
    messages.map(|scheduled| scheduled["message"]["topic"].as_str().unwrap().into()).collect()
}

#[test]
fn a_delayed_message_comes_on_its_real_topic_and_is_retained_only_then() {
    let node = Node::new("r").with_mqtt("").started();
    let mut subscriber = Raw::connect(&node, "s", &[]).subscribed("t/#", 1);
    let mut publisher = Raw::connect(&node, "p", &[]);
    publisher.publish("$delayed/3600/t/a", "in an hour", true);
    let packets = [
        publish(3, "$delayed/1/t/a", 1, "later"),
        publish(3, "t/a", 2, "now"),
        publish(2, "t/a", 3, "plain"),
        publish(0, "$delayed/1/t/a", 0, "at QoS 0"),
        publish(2, "$delayed/0/t/a", 4, "at once"),
    ];
    publisher.send(&packets.concat());
    let received = [0; 5].map(|_| subscriber.expect(PUBLISH));
    assert!(received.iter().all(|publish| publish.body.starts_with(&text("t/a"))));
    let mut payloads = received.each_ref().map(Received::payload);
    payloads[3..].sort_unstable();
    assert_eq!(payloads, ["now", "plain", "at once", "at QoS 0", "later"]);
    assert_eq!(
        Raw::connect(&node, "n", &[]).subscribed("t/a", 0).expect(PUBLISH).payload(),
        "later"
    );
}

#[test]
fn a_qos_2_message_that_is_sent_again_after_a_crash_is_scheduled_once() {
    let mut node = Node::new("r").with_mqtt("").started();
    for flags in [4, 12] {
        let mut publisher = Raw::connect(&node, "p", LASTING);
        publisher.send(&publish(flags, "$delayed/3600/t", 7, "once"));
        assert_eq!(publisher.expect(PUBREC).body, [0, 7]);
        node.kill();
        node.start();
    }
    assert_eq!(scheduled_topics(&node), ["t"]);
}

#[test]
fn the_real_topic_decides_whether_a_message_is_allowed_and_a_bad_delay_is_refused() {
    let node = Node::new("r").with_mqtt("").started();
    node.spawn(&["mqsc"], "DEFINE TOPIC(SHUT) TOPICSTR('shut') PUB(DISABLED)").finish().success();
    let mut publisher = Raw::connect(&node, "p", &[]);
    for (topic, code) in [
        ("$delayed/3600/shut", 0x87),
        ("$delayed/3600/$SYS/x", 0x87),
        ("$delayed/soon/t", 0x83),
        ("$delayed/3600", 0x83),
        ("$delayed/99999999/t", 0x83),
    ] {
        publisher.send(&publish(2, topic, 1, "x"));
        assert_eq!(publisher.expect(PUBACK).body, [0, 1, code], "{topic}");
    }
    assert!(scheduled_topics(&node).is_empty());
}

#[test]
fn a_will_for_a_delayed_topic_is_scheduled_when_its_client_is_lost() {
    let node = Node::new("r").with_mqtt("").started();
    let connect_with_will = |topic| {
        let will = [&[0][..], &text(topic), &text("gone")].concat();
        Raw::try_connect(&node.host, &connect("w", 0, &[], (0x0c, &will)))
    };
    assert!(connect_with_will("$delayed/soon/status").is_err());
    drop(connect_with_will("$delayed/3600/status/w").unwrap());
    eventually("the will was scheduled", || scheduled_topics(&node) == ["status.w"]);
}
