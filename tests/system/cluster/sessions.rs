//! Sessions and durables that follow their clients.

use std::time::Duration;

use super::{Mesh, member};
use crate::harness::*;
use crate::mqtt::raw::*;

const SESSION_TAKEN_OVER: u8 = 0x8e;

fn receive(client: &mut Raw, count: usize) -> Vec<String> {
    let each = (0..count).map(|_| {
        let message = client.expect(PUBLISH);
        client.send(&ack(PUBACK, message.id()));
        message.payload().to_owned()
    });
    each.collect()
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[test]
fn what_is_published_right_after_a_suback_on_another_member_arrives() {
    let mesh = Mesh::of(["a", "b"].map(member), Duration::from_millis(20));
    let [a, b] = &mesh.nodes;
    let (mut publisher, mut subscriber) = (Raw::connect(b, "p", &[]), Raw::connect(a, "s", &[]));
    for number in 0..30 {
        subscriber = subscriber.subscribed(&format!("t{number}"), 0);
        publisher.send(&publish(0, &format!("t{number}"), 0, "at once"));
        assert_eq!(subscriber.expect(PUBLISH).topic(), format!("t{number}"));
    }
}

#[test]
fn interest_that_a_member_has_withdrawn_lingers_and_then_ends() {
    let mesh = Mesh::of(["a", "b"].map(member), Duration::ZERO);
    let [a, b] = &mesh.nodes;
    let mut subscriber = Raw::connect(a, "s", &[]).subscribed("old", 0);
    subscriber.send(&packet(0xa2, &[&[0, 2, 0], &text("old")]));
    subscriber.expect(11);
    let _subscriber = subscriber.subscribed("new", 0);
    assert_eq!(named(&b.ask("router list"), "a")["subscription_count"], 2);
    b.traces("old", "a", "no-interest");
}

#[test]
fn a_connect_takes_over_from_another_member_and_the_old_will_comes_first() {
    let mesh = Mesh::of_members();
    let mut watcher = Raw::connect(&mesh.nodes[2], "watcher", &[]).subscribed("state", 1);
    // A will at QoS 1 that is retained.
    let with_will = connect(
        "device",
        0,
        LASTING,
        (0x2c, &[&[0][..], &text("state"), &text("offline")].concat()),
    );
    let mut old = Raw::try_connect(&mesh.nodes[0].host, &with_will).unwrap();
    for turn in 1..10 {
        let mut new = Raw::try_connect(&mesh.nodes[turn % 3].host, &with_will).unwrap();
        assert!(new.session_present);
        new.publish("state", "online", true);
        std::mem::replace(&mut old, new).expect_disconnect(SESSION_TAKEN_OVER);
        assert_eq!(receive(&mut watcher, 2), ["offline", "online"]);
    }
    for node in &mesh.nodes {
        eventually("the retained state was the last", || {
            Raw::connect(node, "late", &[]).subscribed("state", 0).expect(PUBLISH).payload()
                == "online"
        });
    }
}

#[test]
fn a_session_resumes_on_another_member_with_its_filters_and_its_messages_in_order() {
    let mesh = Mesh::of_members();
    let [a, b, c] = &mesh.nodes;
    drop(Raw::connect(a, "device", LASTING).subscribed("orders/#", 1));
    c.publish("orders.eu", &numbered_lines(0..3000));
    let mut device = Raw::connect(b, "device", LASTING);
    assert!(device.session_present);
    c.publish("orders.eu", &numbered_lines(3000..3100));
    assert_eq!(receive(&mut device, 3100), numbers(0..3100));
    device.ping();
    mesh.wait_until_moves_end();
    assert_eq!(a.ask("durable list"), serde_json::json!([]));
}

#[test]
fn unfinished_qos_2_exchanges_of_both_directions_follow_the_session() {
    let mesh = Mesh::of_members();
    let [a, b, c] = &mesh.nodes;
    let mut watcher = Raw::connect(c, "watcher", &[]).subscribed("up", 1);
    let mut device = Raw::connect(a, "device", LASTING).subscribed("down", 2);
    device.send(&publish(4, "up", 7, "once"));
    device.expect(PUBREC);
    c.publish("down", "released\nunanswered");
    let [released, unanswered] = [(); 2].map(|()| device.expect(PUBLISH).id());
    device.send(&ack(PUBREC, released));
    device.expect(PUBREL);

    let mut device = Raw::connect(b, "device", LASTING);
    assert_eq!(device.expect(PUBREL).id(), released);
    let again = device.expect(PUBLISH);
    assert_eq!((again.id(), again.flags, again.payload()), (unanswered, 0xc, "unanswered"));
    device.send(&publish(0xc, "up", 7, "once"));
    device.expect(PUBREC);
    device.publish("up", "last", false);
    assert_eq!(receive(&mut watcher, 2), ["once", "last"]);
}

#[test]
fn a_clean_start_on_one_member_ends_the_session_on_another() {
    let mesh = Mesh::of_members();
    let [a, b, _] = &mesh.nodes;
    drop(Raw::connect(a, "device", LASTING).subscribed("orders", 1));
    a.publish("orders", "stale");
    let mut clean = Raw::try_connect(&b.host, &connect("device", 0, &[], (2, &[]))).unwrap();
    assert!(!clean.session_present);
    clean.ping();
    assert_eq!(a.ask("durable list"), serde_json::json!([]));
}

#[test]
fn a_client_is_served_while_its_member_is_down_and_later_gets_what_that_held() {
    let mut mesh = Mesh::of_members();
    drop(Raw::connect(&mesh.nodes[0], "device", LASTING).subscribed("orders", 1));
    mesh.nodes[0].publish("orders", "held");
    mesh.nodes[0].kill();
    mesh.nodes[2].publish("orders", "in the lane");
    let device = Raw::connect(&mesh.nodes[1], "device", LASTING);
    assert!(!device.session_present);
    let mut device = device.subscribed("orders", 1);
    mesh.nodes[2].publish("orders", "new");
    assert_eq!(receive(&mut device, 1), ["new"]);
    mesh.nodes[0].start();
    assert_eq!(receive(&mut device, 2), ["held", "in the lane"]);
    mesh.wait_until_moves_end();
    device.ping();
}

#[test]
fn a_client_that_was_served_on_both_sides_of_a_partition_gets_nothing_twice() {
    let mesh = Mesh::of_members();
    let [a, b, c] = &mesh.nodes;
    drop(Raw::connect(a, "device", LASTING).subscribed("orders", 2));
    mesh.cut_off(0);
    let mut device = Raw::connect(b, "device", LASTING).subscribed("orders", 2);
    c.publish("orders", "finished\nunfinished");
    let [finished, unfinished] = [(); 2].map(|()| device.expect(PUBLISH).id());
    device.send(&[ack(PUBREC, finished), ack(PUBREC, unfinished)].concat());
    _ = (device.expect(PUBREL), device.expect(PUBREL));
    device.send(&ack(PUBCOMP, finished));
    device.ping();
    drop(device);
    c.publish("orders", "waiting");

    let mut device = Raw::connect(a, "device", LASTING);
    assert!(device.session_present);
    mesh.mend();
    assert_eq!(device.expect(PUBREL).id(), unfinished);
    assert_eq!(device.expect(PUBLISH).payload(), "waiting");
    mesh.wait_until_moves_end();
    c.publish("orders", "last");
    assert_eq!(device.expect(PUBLISH).payload(), "last");
}

#[test]
fn a_durable_follows_its_client_through_kills_of_either_member() {
    let mut mesh = Mesh::of_members();
    mesh.nodes[0].read("orders", 0);
    mesh.nodes[2].publish("orders", &numbered_lines(0..40_000));
    for (turn, victim) in [(1, 0), (2, 2), (3, 2), (4, 1)] {
        let first = (turn as u32 - 1) * 10;
        assert_eq!(mesh.nodes[turn % 3].read("orders", 10), numbered_lines(first..first + 10));
        mesh.nodes[victim].kill();
        mesh.nodes[victim].start();
        mesh.wait_until_whole();
    }
    assert!(mesh.nodes[2].read("orders", 39_960) == numbered_lines(40..40_000));
    mesh.wait_until_moves_end();
}

#[test]
fn a_pause_moves_with_its_durable() {
    let mesh = Mesh::of(["a", "b"].map(member), Duration::ZERO);
    let [a, b] = &mesh.nodes;
    a.read("orders", 0);
    a.publish("orders", "1");
    a.sh("queue pause c$orders").success();
    b.read("orders", 0);
    eventually("the message had followed", || {
        b.ask("status")["paused"] == serde_json::json!({"c$orders": 1})
    });
    assert_eq!(a.ask("status")["paused"], serde_json::json!({}));
    b.sh("queue resume c$orders").success();
    assert_eq!(a.read("orders", 1), "1\n");
}

#[test]
fn routers_in_no_cluster_keep_a_session_each() {
    let mesh = Mesh::of(["a", "b"].map(|name| Node::new(name).with_mqtt("")), Duration::ZERO);
    let mut tills = mesh.nodes.each_ref().map(|node| Raw::connect(node, "till1", LASTING));
    tills.iter_mut().for_each(Raw::ping);
    assert!(!tills[1].session_present);
}
