//! MQTT sessions that an administrator creates before their devices first connect.

use serde_json::json;

use super::{NOT_AUTHORIZED, connect_packet, secured};
use crate::harness::*;
use crate::mqtt::raw::{LASTING, PUBLISH, Raw};

const GRANT: &str = "DEFINE TOPIC(CMD) TOPICSTR('cmd')\n\
    SET AUTHREC PROFILE(CMD) OBJTYPE(TOPIC) GROUP('tills') AUTHADD(SUB,RESUME)";

fn with_users() -> Node {
    let node =
        secured("r", "", &[("ann", "tills"), ("bob", "tills"), ("eve", "others")], "").started();
    node.mqsc(GRANT);
    node
}

#[test]
fn a_session_keeps_messages_from_another_router_through_restarts_until_its_device_comes() {
    let hub = Node::new("hub").started();
    let mut shop = Node::new("shop").with_mqtt("").dialling(&hub).started();
    shop.sh("durable create till@7$mqtt --filter cmd/+/price --filter news/# --qos 2 --qos 1")
        .success();
    hub.reaches(&shop);
    hub.publish("cmd.eu.price", "first");
    hub.publish("cmd.eu.other", "unwanted");
    eventually("it was kept", || shop.depth("till@7$mqtt") == 1);
    shop.kill();
    hub.publish("news", "second");
    shop.start();
    eventually("both were kept", || shop.depth("till@7$mqtt") == 2);

    let mut device = Raw::connect(&shop, "till@7", LASTING);
    assert!(device.session_present);
    for (payload, qos) in [("first", 2), ("second", 1)] {
        let received = device.expect(PUBLISH);
        assert_eq!((received.payload(), received.flags >> 1 & 3), (payload, qos));
    }
}

#[test]
fn only_its_owner_gets_a_session_that_was_created_for_a_user() {
    let mut node = with_users();
    node.sh("durable create till$mqtt --filter cmd/till/# --owner ann").success();
    node.kill();
    node.start();
    node.publish("cmd.till", "price");
    assert_eq!(node.mqtt_as("bob", "till", LASTING).err(), Some(NOT_AUTHORIZED));
    let clean_start = connect_packet("bob", "bob-pw", "till", &[], (2, &[]));
    assert_eq!(node.greet(&clean_start).err(), Some(NOT_AUTHORIZED));
    let mut device = node.mqtt_as("ann", "till", LASTING).unwrap();
    assert_eq!(device.expect(PUBLISH).payload(), "price");
    assert_eq!(device.ask_for("cmd/till/#", 1), 1);
}

#[test]
fn a_session_with_no_owner_goes_to_the_first_user_who_may_resume_it() {
    let mut node = with_users();
    node.sh("durable create till$mqtt --filter cmd/#").success();
    node.publish("cmd.till", "price");
    node.kill();
    node.start();
    assert_eq!(node.mqtt_as("eve", "till", LASTING).err(), Some(NOT_AUTHORIZED));
    let mut device = node.mqtt_as("bob", "till", LASTING).unwrap();
    assert_eq!(device.expect(PUBLISH).payload(), "price");
    assert_eq!(node.ask("durable list")[0]["user"], "bob");
    assert_eq!(node.mqtt_as("ann", "till", LASTING).err(), Some(NOT_AUTHORIZED));
}

#[test]
fn a_session_that_cannot_work_is_refused_with_the_cause_and_nothing_is_created() {
    let node = with_users();
    for (arguments, cause) in [
        ("a$mqtt --filter cmd/# --filter cmd/#/x", "the filter \"cmd/#/x\""),
        ("a$mqtt --filter $share/g", "$share/GROUP/FILTER"),
        ("a$mqtt --filter $share/g/cmd --no-local", "No Local"),
        ("a$mqtt --filter cmd --qos 3", "0..=2"),
        ("a$mqtt --filter cmd --qos 1 --qos 2", "once for each"),
        ("a$mqtt --filter cmd --selector x=1", "cannot be used with"),
        ("a$mqtt --topic cmd", "take --filter"),
        ("a$d --filter cmd", "is for an MQTT session"),
        ("$mqtt --filter cmd", "needs a client id"),
        ("a$mqtt --filter cmd --owner nobody", "no user \"nobody\""),
        ("a$mqtt --filter cmd/# --owner eve", "\"eve\" may not read \"cmd/#\""),
    ] {
        node.sh(&format!("durable create {arguments}")).fails_with(cause);
    }
    assert_eq!(node.ask("durable list"), json!([]));
    node.sh("durable create a$mqtt --filter $share/g/cmd").success();
    node.sh("durable create a$mqtt --filter other").fails_with("exists already");
    node.publish("cmd", "shared");
    assert_eq!(node.mqtt_as("ann", "a", LASTING).unwrap().expect(PUBLISH).payload(), "shared");
}
