//! The figures and events under `$SYS/broker`.

use serde_json::{Value, json};

use super::raw::*;
use crate::harness::Node;

fn figure(node: &Node, name: &str) -> String {
    let mut reader =
        Raw::connect(node, "reader", &[]).subscribed(&format!("$SYS/broker/{name}"), 0);
    reader.expect(PUBLISH).payload().into()
}

#[test]
fn a_subscriber_gets_the_figures_of_its_own_router() {
    let node = Node::new("r").with_mqtt("").with_queues(&["orders"]).started();
    node.put("orders", "one\ntwo\nthree\n").success();
    let mut device = Raw::connect(&node, "device", LASTING).subscribed("a", 1).subscribed("b", 1);
    device.publish("kept", "value", true);
    assert_eq!(figure(&node, "version"), concat!("martlet version ", env!("CARGO_PKG_VERSION")));
    for (name, value) in [
        ("clients/connected", "2"),
        ("retained messages/count", "1"),
        ("store/messages/count", "3"),
        ("subscriptions/count", "3"),
    ] {
        assert_eq!(figure(&node, name), value, "{name}");
    }
}

#[test]
fn events_tell_of_this_routers_clients_and_of_no_others() {
    let far = Node::new("far").with_mqtt("").started();
    let near = Node::new("near").with_mqtt("").dialling(&far).started();
    let mut watchers = [&near, &far].map(|node| {
        Raw::connect(node, "watcher", &[])
            .subscribed("$SYS/broker/events/+", 0)
            .subscribed("after", 0)
    });
    far.traces("after", "near", "forwarded");
    let mut next_event = |at: usize| loop {
        let message = watchers[at].expect(PUBLISH);
        let event: Value = serde_json::from_str(message.payload()).unwrap();
        if event["client"] != "watcher" {
            return (
                message.topic().to_owned(),
                ["router", "client", "protocol"].map(|name| event[name].clone()),
            );
        }
    };
    for (at, node, id) in [(1, &far, "there"), (0, &near, "a/+\"#")] {
        drop(Raw::connect(node, id, &[]));
        for kind in ["connected", "disconnected"] {
            let fields = [json!(["near", "far"][at]), json!(id), json!("MQTT")];
            assert_eq!(next_event(at), (format!("$SYS/broker/events/{kind}"), fields));
        }
    }
}

#[test]
fn a_client_publishes_under_sys_only_its_own_state_as_a_bridge() {
    let node = Node::new("r").with_mqtt("").started();
    let mut client = Raw::connect(&node, "shop.7/a", &[]);
    for (topic, code) in [
        ("$SYS/broker/connection/shop.7/a/state", 0),
        ("$SYS/broker/connection/other/state", 0x87),
        ("$SYS/broker/clients/connected", 0x87),
    ] {
        client.send(&publish(2, topic, 1, "1"));
        assert_eq!(client.expect(PUBACK).body.get(2).unwrap_or(&0), &code, "{topic}");
    }
}
