//! A real Mosquitto that bridges to a router.

use std::process::Command;

use super::raw::*;
use crate::harness::{Node, Process, eventually, repository};

/// Starts a Mosquitto on the router's address, with its own listener on port 11885.
fn start_mosquitto(node: &Node, settings: &str) -> (Process, tempfile::TempDir) {
    let (folder, host) = (tempfile::tempdir().unwrap(), &node.host);
    let file = folder.path().join("mosquitto.conf");
    let text = format!(
        "listener 11885 {host}\nallow_anonymous true\n\
         connection up\naddress {host}:11883\nclientid shop.up\ntopic shop/# both 1\n{settings}\n"
    );
    std::fs::write(&file, text).unwrap();
    let mut command = Command::new(repository(".deps/mosquitto/sbin/mosquitto"));
    (Process::spawn(command.arg("-c").arg(file), b""), folder)
}

#[test]
fn a_bridge_carries_both_ways_with_no_echo_and_reports_its_state() {
    for settings in ["", "bridge_protocol_version mqttv31", "bridge_protocol_version mqttv50"] {
        let node = Node::new("r").with_mqtt("").started();
        let mut state =
            Raw::connect(&node, "state", &[]).subscribed("$SYS/broker/connection/+/state", 0);
        let mut hub = Raw::connect(&node, "hub", &[]).subscribed("shop/#", 0);
        let mosquitto = start_mosquitto(&node, settings);
        assert_eq!(state.expect(PUBLISH).payload(), "1");
        eventually("the bridge had subscribed", || {
            node.sh("trace shop.x").success().contains("shop.up$mqtt")
        });
        let mut till = Raw::connect_to((&node.host, 11885), "till").subscribed("shop/#", 0);

        // An echo of one message would arrive before the next.
        till.send(&publish(0, "shop/sale", 0, "up"));
        assert_eq!(hub.expect(PUBLISH).payload(), "up");
        Raw::connect(&node, "office", &[]).publish("shop/price", "down", true);
        assert_eq!([0; 2].map(|_| till.expect(PUBLISH).payload().to_owned()), ["up", "down"]);
        till.send(&publish(0, "shop/sale", 0, "last"));
        assert_eq!([0; 2].map(|_| hub.expect(PUBLISH).payload().to_owned()), ["down", "last"]);

        let mut late = Raw::connect_to((&node.host, 11885), "late").subscribed("shop/price", 0);
        assert_eq!(late.expect(PUBLISH).payload(), "down", "Mosquitto has retained it");
        drop(mosquitto);
        assert_eq!(state.expect(PUBLISH).payload(), "0");
        assert!(
            !node.process().err().contains("MQTT connection closed"),
            "{}",
            node.process().err()
        );
    }
}
