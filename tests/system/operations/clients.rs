//! Listing consumers, and disconnecting clients of every protocol.

use martlet::client::{Error, Message, Subscription};
use martlet::protocol::amqp::codec::{Writer, code};
use serde_json::{Value, json};

use super::request;
use crate::amqp;
use crate::harness::*;
use crate::mqtt::clocks;
use crate::mqtt::raw::{self as mqtt, DISCONNECT, LASTING, PUBACK, PUBLISH};

const ADMINISTRATIVE_ACTION: u8 = 0x98;
const TOLD: &str = "disconnected by an administrator: stuck";

/// With these attributes, a single counted failure makes a dead letter or delays the message.
fn strict_router() -> Node {
    let attributes = "max-deliveries='1' redelivery-delay='3600000'";
    let inside = format!(
        "<queue-controllers><queue-controller name='all' predicate='%' {attributes}/></queue-controllers>\
         <queues><queue name='q' {attributes}/></queues>"
    );
    Node::new("r").with_mqtt("").with_amqp("").with_swiftlet("queuemanager", "", &inside).started()
}

fn disconnect(node: &Node, id: &str) -> Value {
    node.ask(&format!("clients disconnect {id} --reason stuck"))
}

/// The command answers only once the message is back, so nothing here has to wait.
#[track_caller]
fn assert_one_is_back(node: &Node, queue: &str) {
    let queue = named(&node.ask("queue list"), queue);
    let counts = ["waiting", "unacknowledged", "delayed", "consumers"].map(|name| &queue[name]);
    assert_eq!(json!(counts), json!([1, 0, 0, 0]), "{queue}");
    assert_eq!(node.ask("clients"), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grpc_consumer_is_told_why_and_its_message_has_not_failed() {
    let node = strict_router();
    node.put("q", "work").success();
    let mut subscriber = node.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    next(&mut subscriber).await;
    assert_eq!(disconnect(&node, "c")[0]["consumers"][0]["unacknowledged"], 1);
    assert_one_is_back(&node, "q");
    let error = subscriber.next_within(PATIENCE).await.unwrap_err();
    assert!(matches!(error, Error::Rejected { .. }) && error.to_string() == TOLD, "{error}");
    assert_eq!(node.get("q", 1), "work\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grpc_publisher_is_told_why_and_what_it_was_acknowledged_stays() {
    let node = strict_router();
    let mut publisher = node.client().publisher().await.unwrap();
    publisher.publish(Message::to_queue("q", "kept")).await.unwrap();
    disconnect(&node, "c");
    let late = publisher.publish(Message::to_queue("q", "late")).await;
    assert_eq!(late.unwrap_err().to_string(), TOLD);
    assert_eq!(node.depth("q"), 1);
}

#[test]
fn an_amqp_client_gets_a_close_and_its_message_has_not_failed() {
    let node = strict_router();
    node.put("q", "work").success();
    let mut raw = amqp::raw::Raw::open(&node, 0, 100);
    raw.attach("r", 0, true, Some("q"));
    raw.flow((0, 100), (0, 0, 1), false);
    raw.expect(code::TRANSFER);
    disconnect(&node, "raw");
    assert_one_is_back(&node, "q");
    let close = raw.expect(code::CLOSE);
    assert!(close.says("amqp:connection:forced") && close.says(TOLD));
    assert_eq!(node.get("q", 1), "work\n");
}

#[test]
fn an_open_amqp_transaction_is_rolled_back_with_no_failure_counted() {
    let node = strict_router();
    node.put("q", "work").success();
    let mut raw = amqp::raw::Raw::open(&node, 0, 100);
    let coordinator = |attach: &mut Writer<'_>| {
        attach.text("c").uint(0).bool(false).null().null().null();
        attach.list(code::COORDINATOR, |_| {}).null().null().uint(0);
    };
    raw.send(code::ATTACH, coordinator, &[]);
    raw.expect(code::FLOW);
    let mut declare = Vec::new();
    Writer::new(&mut declare).descriptor(code::AMQP_VALUE).list(code::DECLARE, |_| {});
    raw.transfer(0, 0, false, &declare);
    raw.expect(code::DISPOSITION);
    raw.attach("r", 1, true, Some("q"));
    raw.flow((0, 100), (1, 0, 1), false);
    raw.expect(code::TRANSFER);
    let accept = |disposition: &mut Writer<'_>| {
        disposition.bool(true).uint(0).null().bool(true).list(code::TRANSACTIONAL_STATE, |state| {
            state.binary(&1u64.to_be_bytes()).list(code::ACCEPTED, |_| {});
        });
    };
    raw.send(code::DISPOSITION, accept, &[]);
    // The echo shows that the router has read the disposition.
    raw.flow((1, 100), (1, 1, 0), false);
    raw.expect(code::FLOW);
    assert_eq!(disconnect(&node, "raw")[0]["consumers"][0]["unacknowledged"], 1);
    assert_one_is_back(&node, "q");
    assert_eq!(node.get("q", 1), "work\n");
}

#[test]
fn an_mqtt_client_gets_a_disconnect_and_keeps_its_session_and_its_groups_message() {
    let node = strict_router();
    let mut device = mqtt::Raw::connect(&node, "till", LASTING)
        .subscribed("$share/g/jobs", 1)
        .subscribed("own", 1);
    for topic in ["jobs", "own"] {
        node.publish(topic, topic);
        device.expect(PUBLISH);
    }
    assert_eq!(disconnect(&node, "till")[0]["consumers"].as_array().unwrap().len(), 2);
    assert_one_is_back(&node, "till$mqtt");
    let group = node.ask("queue list")[0]["name"].as_str().unwrap().to_owned();
    assert!(group.starts_with("$share/g/"));
    assert_one_is_back(&node, &group);
    let last = device.expect(DISCONNECT);
    assert_eq!(last.body[0], ADMINISTRATIVE_ACTION);
    assert!(String::from_utf8_lossy(&last.body).contains(TOLD));

    let mut device = mqtt::Raw::connect(&node, "till", LASTING);
    let mut payloads = [(); 2].map(|()| device.expect(PUBLISH).payload().to_owned());
    payloads.sort();
    assert_eq!(payloads, ["jobs", "own"]);
}

#[test]
fn an_id_ends_all_its_connections_a_number_ends_one_and_a_bad_request_ends_none() {
    let node = Node::new("r").started();
    let [first, second, third] = ["a", "b", "c"].map(|topic| node.sub(&[topic]));
    let _other = node.sub(&["t", "--client-id", "other"]);
    let number = node.ask("clients")[0]["connection"].clone();

    node.sh("clients disconnect nobody").fails_with("no connected client with the id \"nobody\"");
    node.sh("clients disconnect --connection 999").fails_with("there is no connection 999");
    node.sh(&format!("clients disconnect other --connection {number}"))
        .fails_with("with the client id \"other\"");
    node.sh("clients disconnect").fails_with("required");
    for reason in ["x".repeat(201), "two\nlines".into()] {
        node.run(&["clients", "disconnect", "c", "--reason", &reason]).fails_with("200 bytes");
    }
    for body in [json!({}), json!({"client_id": ""}), json!({"id": "c"})] {
        assert_eq!(request(&node, "/api/v1/clients/disconnect", Some(body)).0, 400);
    }
    assert_eq!(node.ask("clients").as_array().unwrap().len(), 4);

    let said = node.sh(&format!("clients disconnect --connection {number}")).success();
    assert!(said.starts_with(&format!("disconnected connection {number} (gRPC")), "{said}");
    first.finish().fails_with("disconnected by an administrator");
    assert_eq!(disconnect(&node, "c").as_array().unwrap().len(), 2);
    [second, third].into_iter().for_each(|process| process.finish().fails_with(TOLD));
    assert_eq!(node.ask("clients")[0]["client_id"], "other");
    node.process().wait_for_log(TOLD);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_consumer_stands_out_from_one_that_works() {
    let node = clocks::router("");
    let mut working = mqtt::Raw::connect(&node, "working", &[]).subscribed("t", 1);
    // A durable's consumer has an identity of its own, and is still listed under its connection.
    let mut stuck = node.client().subscribe(durable("t")).await.unwrap();
    node.publish("t", "1\n2");
    for _ in 0..2 {
        next(&mut stuck).await;
        let id = working.expect(PUBLISH).id();
        working.send(&mqtt::ack(PUBACK, id));
    }
    eventually("the rate showed", || {
        node.ask("clients")[0]["consumers"][0]["rate"].as_f64() > Some(0.0)
    });
    assert_eq!(node.ask("status")["stuck_consumers"], json!([]));

    clocks::step_clock(&node, 300);
    let clients = node.ask("clients");
    let [stuck, working] = [0, 1].map(|index| &clients[index]["consumers"][0]);
    assert_eq!(
        json!([stuck["queue"], stuck["unacknowledged"], stuck["is_stuck"]]),
        json!(["c$t", 2, true])
    );
    assert!(stuck["oldest_unacknowledged_ms"].as_u64() >= Some(300_000));
    assert_eq!(
        json!([working["oldest_unacknowledged_ms"], working["is_stuck"]]),
        json!([null, false])
    );
    assert_eq!(node.sh("clients").success().matches("STUCK").count(), 1);
    let status = node.sh("status").success();
    assert!(status.starts_with("stuck: connection"), "{status}");
    assert!(status.contains("(client c) holds 2 messages of c$t, the oldest for "), "{status}");
    assert!(request(&node, "/metrics", None).1.contains("martlet_stuck_consumers{router=\"r\"} 1"));
}
