//! Filters and retained values across routers.

use super::raw::*;
use crate::harness::*;

/// The retained values that a new subscriber gets, in the order of their topics.
fn retained(node: &Node) -> String {
    let mut client = Raw::connect(node, "looker", &[]).subscribed("#", 1);
    client.send(&publish(2, "end", 1, ""));
    let values = std::iter::repeat_with(|| client.try_next().unwrap())
        .filter(|packet| packet.kind == PUBLISH)
        .take_while(|value| !value.payload().is_empty());
    values
        .filter(|value| value.flags & 1 == 1)
        .map(|value| value.payload().to_owned())
        .collect::<Vec<_>>()
        .join(" ")
}

fn retain(node: &Node, topic: &str, value: &str) {
    Raw::connect(node, "keeper", &[]).publish(topic, value, true);
}

#[test]
fn a_new_router_two_links_away_gets_the_retained_values_and_a_waiting_subscriber_is_sent_them() {
    let mut a = Node::new("a").with_mqtt("").started();
    retain(&a, "x", "old");
    retain(&a, "x", "new");
    let mut b = Node::new("b").dialling(&a);
    let c = Node::new("c").with_mqtt("").dialling(&b).started();
    let mut waiting = Raw::connect(&c, "waiting", &[]).subscribed("+", 0);
    b.start();
    assert_eq!(waiting.expect(PUBLISH).payload(), "new");
    a.kill();
    assert_eq!(retained(&c), "new");
}

#[test]
fn after_a_partition_the_newest_value_wins_and_a_cleared_one_stays_cleared() {
    let mut relay = Node::new("relay").started();
    let [mut a, mut b] =
        ["a", "b"].map(|name| Node::new(name).with_mqtt("").dialling(&relay).started());
    retain(&a, "cleared", "stale");
    retain(&a, "replaced", "first");
    eventually("the values spread", || retained(&b) == "stale first");
    relay.kill();
    retain(&b, "cleared", "");
    retain(&a, "replaced", "second");
    assert_eq!(retained(&a), "stale second");
    retain(&b, "replaced", "third");
    for node in [&mut a, &mut b] {
        node.kill();
        node.start();
    }
    relay.start();
    eventually("both agreed", || [&a, &b].map(retained) == ["third", "third"]);
    b.kill();
    a.stop();
    a.start();
    assert_eq!(retained(&a), "third");
}

#[test]
fn an_announce_filter_binds_a_root_wildcard_and_retained_values() {
    let filter = "<announce-filters><router-name-filter name='f' routername='b'><topic-filters>
        <topic-name-filter name='secret'/></topic-filters></router-name-filter></announce-filters>";
    let mut a = Node::new("a").with_mqtt("").with_topics(filter).started();
    let b = Node::new("b").with_mqtt("").dialling(&a).started();
    let mut everything = Raw::connect(&a, "everything", &[]).subscribed("#", 0);
    b.traces("open", "a", "forwarded");
    retain(&b, "secret/x", "hidden");
    retain(&b, "/open", "shown");
    assert_eq!(everything.expect(PUBLISH).payload(), "shown");
    assert_eq!(retained(&a), "shown");
    a.topics.1.clear();
    a.reload();
    eventually("the hidden value came", || retained(&a) == "shown hidden");
}
