//! The limits that `sys$mqtt` sets.

use super::raw::*;
use crate::harness::{Node, eventually, swiftlet};

fn connack(node: &Node, id: &str, properties: &[u8]) -> (Raw, Vec<u8>) {
    let mut raw = Raw::dial(&node.host).unwrap();
    raw.send(&connect(id, 0, properties, (0, &[])));
    let body = raw.expect(CONNACK).body;
    (raw, body)
}

#[test]
fn a_listener_holds_its_clients_to_its_settings() {
    let mut node = Node::new("r");
    let inside = format!(
        "<declarations><connection-templates><connection-template name='small' max-message-size='1000'/></connection-templates></declarations>\
         <listeners><listener name='l' bindaddress='{}' port='11883' max-connections='1' connection-template='small'/></listeners>",
        node.host
    );
    node.swiftlets += &swiftlet("mqtt", "session-timeout='1'", &inside);
    node.start();
    let asks_for_ever_and_for_a_response_topic = [0x11, 0xff, 0xff, 0xff, 0xff, 0x19, 1];
    let (mut first, body) = connack(&node, "first", &asks_for_ever_and_for_a_response_topic);
    let says = |part: &[u8]| body.windows(part.len()).any(|own| own == part);
    assert!(says(LASTING) && says(&[0x27, 0, 0, 3, 0xe8]) && says(b"replies/"), "{body:?}");
    assert_eq!(connack(&node, "second", &[]).1[1], 0x89);
    first.send(&publish(0, "t", 0, &"x".repeat(1000)));
    first.expect_disconnect(0x95);
    eventually("there was room again", || connack(&node, "second", &[]).1[1] == 0);
}

#[test]
fn max_keep_alive_is_told_to_version_5_and_refuses_an_earlier_version_with_a_logged_cause() {
    let mut node = Node::new("r");
    let listener =
        format!("<listener name='l' bindaddress='{}' port='11883' max-keep-alive='1'/>", node.host);
    node.swiftlets += &swiftlet("mqtt", "", &format!("<listeners>{listener}</listeners>"));
    node.start();
    let (silent, body) = connack(&node, "silent", &[]);
    assert!(body.windows(3).any(|property| property == [0x13, 0, 1]), "{body:?}");
    silent.expect_disconnect(0x8d);
    for (keep_alive, code) in [(0, 2), (1, 0), (2, 2)] {
        let mut old = Raw::dial(&node.host).unwrap();
        old.send(&packet(0x10, &[&text("MQTT"), &[4, 2, 0, keep_alive], &text("old")]));
        assert_eq!(old.expect(CONNACK).body, [0, code]);
    }
    node.process().wait_for_log("the keep alive is 2 seconds; max-keep-alive allows 1 to 1");
}

#[test]
fn a_connection_that_is_closed_for_a_refused_message_is_logged_with_that_cause() {
    let node = Node::new("r").with_mqtt("").started();
    let mut old = Raw::dial(&node.host).unwrap();
    old.send(&packet(0x10, &[&text("MQTT"), &[4, 2, 0, 0], &text("old")]));
    old.send(&packet(0x32, &[&text("$SYS/x"), &[0, 1]]));
    node.process().wait_for_log("MQTT connection closed: clients cannot publish under $SYS");
}
