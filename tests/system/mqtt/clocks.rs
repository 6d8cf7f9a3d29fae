//! Steps of the wall clock, made with libfaketime, which no connection may notice.

use std::fs;
use std::io::Read;
use std::process::Command;

use martlet::protocol::amqp::codec::code;

use super::raw::*;
use crate::amqp;
use crate::harness::*;

/// The router's clock is off by what this file says, in seconds.
pub fn step_clock(node: &Node, seconds: i32) {
    let (draft, file) = (node.folder.path().join("draft"), node.folder.path().join("clock"));
    fs::write(&draft, format!("{seconds:+}")).unwrap();
    fs::rename(draft, file).unwrap();
}

pub fn router(amqp_template: &str) -> Node {
    let mut node = Node::new("r").with_mqtt("").with_amqp(amqp_template);
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(fs::exists(&library).unwrap(), "run `make setup-test` first");
    step_clock(&node, 0);
    node.start_with(
        Command::new(BINARY)
            .args(["run", &node.file()])
            .env("LD_PRELOAD", library)
            .env("FAKETIME_TIMESTAMP_FILE", node.folder.path().join("clock"))
            .envs([
                ("FAKETIME_NO_CACHE", "1"),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
            ]),
    );
    node
}

fn with_will(
    node: &Node,
    id: &str,
    keep_alive: u8,
    properties: &[u8],
    will_properties: &[u8],
) -> Raw {
    let will =
        [&[will_properties.len() as u8], will_properties, &text("wills"), &text(id)].concat();
    Raw::try_connect(&node.host, &connect(id, keep_alive, properties, (4, &will))).unwrap()
}

/// The router's wall clock, as it dates a message.
fn seconds_ahead(node: &Node) -> f64 {
    node.put("routerdlq", "now").success();
    let browsed = node.ask("queue browse routerdlq");
    let time_ms = browsed.as_array().unwrap().last().unwrap()["time_ms"].as_f64().unwrap();
    time_ms / 1000.0 - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
fn a_step_forward_ends_no_connection_or_session_and_publishes_no_will() {
    let node = router("idle-timeout='100000'");
    let mut watcher = Raw::connect(&node, "watcher", &[]).subscribed("wills", 0).subscribed("t", 0);
    let mut healthy = with_will(&node, "healthy", 70, &[], &[]).subscribed("t", 0);
    let for_100_seconds = |property: u8| [property, 0, 0, 0, 100];
    drop(with_will(&node, "away", 0, &for_100_seconds(0x11), &for_100_seconds(0x18)));
    let mut amqp = amqp::raw::Raw::open(&node, 0, 10);
    amqp.attach("r", 0, true, Some("t"));
    amqp.flow((0, 10), (0, 0, 1), false);
    amqp.expect(code::FLOW);
    eventually("the client had gone", || node.ask("clients").as_array().unwrap().len() == 3);

    step_clock(&node, 7200);
    assert!(seconds_ahead(&node) > 7000.0);
    // Its session is due at once, so the sessions have been looked at when its will comes.
    drop(with_will(&node, "brief", 0, &[0x11, 0, 0, 0, 1], &[0x18, 0, 0, 0, 1]));
    assert_eq!(watcher.expect(PUBLISH).payload(), "brief");
    node.publish("t", "still there");
    assert_eq!(healthy.expect(PUBLISH).payload(), "still there");
    amqp.expect(code::TRANSFER);
    amqp.flow((1, 10), (0, 1, 1), false);
    amqp.expect(code::FLOW);
    healthy.ping();
    assert!(Raw::connect(&node, "away", LASTING).session_present);
}

#[test]
fn a_step_back_keeps_no_dead_client_and_stops_no_heartbeat() {
    let node = router("idle-timeout='4000'");
    let mut watcher = Raw::connect(&node, "watcher", &[]).subscribed("wills", 0);
    let silent = with_will(&node, "silent", 2, &[], &[]);
    let mut amqp = amqp::raw::Raw::open(&node, 200, 10);
    step_clock(&node, -3600);
    (0..3).for_each(|_| assert_eq!(amqp.next().code(), 0));
    assert!(amqp.expect(code::CLOSE).says("silent for too long"));
    assert_eq!(amqp.0.read(&mut [0]).unwrap(), 0);
    silent.expect_disconnect(0x8d);
    assert_eq!(watcher.expect(PUBLISH).payload(), "silent");
    assert!(seconds_ahead(&node) < -3500.0);
}
