//! What a router does at its limits, and how it says so.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::request;
use crate::harness::*;
use crate::mqtt::raw::{PUBACK, PUBLISH, Raw, connect, publish};

fn limit(node: &Node, name: &str) -> Value {
    named(&node.ask("status")["limits"], name)
}

/// In the metrics, and in the words of `martlet status`.
#[track_caller]
fn assert_reached(node: &Node, labels: &str, warning: &str) {
    let metrics = request(node, "/metrics", None).1;
    let series = format!("martlet_limit_reached{{router=\"r\",{labels}}} 1");
    assert!(metrics.contains(&series), "{series} is not in {metrics}");
    let status = node.sh("status").success();
    assert!(status.contains(warning), "{status}");
}

#[test]
fn more_clients_than_descriptors_are_refused_while_the_store_links_and_status_go_on() {
    let mut node = Node::new("r").with_mqtt("").with_durables(&["t"]);
    let limited = r#"ulimit -n 512 && exec "$0" run "$1""#;
    node.start_with(Command::new("sh").args(["-c", limited, BINARY, &node.file()]));
    let mut first = Raw::connect(&node, "first", &[]);
    let join =
        |number| Raw::try_connect(&node.host, &connect(&format!("c{number}"), 0, &[], (0, &[])));
    let (admitted, refused): (Vec<_>, Vec<_>) = (0..530).map(join).partition(Result::is_ok);
    assert!((250..400).contains(&admitted.len()), "{} were admitted", admitted.len());
    let server_busy = "(2, 137)";
    assert!(refused[0].as_ref().is_err_and(|error| error.to_string().contains(server_busy)));
    // These say nothing, and so do not wait to be told.
    let silent = Vec::from_iter((0..200).map(|_| TcpStream::connect((&*node.host, 11883))));

    // A backup makes the store open new files.
    first.publish("t", "kept", false);
    let backup = node.folder.path().join("backup");
    node.run(&["backup", backup.to_str().unwrap()]).success();
    let other = Node::new("other").dialling(&node).started();
    eventually("a link came up", || !other.route_to("r").is_null());
    let mut late = Vec::new();
    // The store may have closed a file meanwhile, which makes room for one more.
    eventually("the limit was reached", || {
        late.push(join(1000 + late.len()));
        limit(&node, "descriptors")["is_reached"] == true
    });
    assert_reached(&node, "limit=\"descriptors\"", "file descriptors for clients are used up");
    assert!(limit(&node, "descriptors")["refused"].as_u64() >= Some(refused.len() as u64));

    drop((admitted, silent, late));
    eventually("there was room again", || limit(&node, "descriptors")["is_reached"] == false);
    assert_eq!(node.read("t", 1), "kept\n");
}

#[test]
fn a_full_listener_user_or_queue_shows_in_the_status_and_the_metrics() {
    let node = Node::new("r");
    let listener = format!(
        "<listeners><listener name='l' bindaddress='{}' port='11883' max-connections='1'/></listeners>",
        node.host
    );
    let node =
        node.with_swiftlet("mqtt", "", &listener).with_queues(&["q max-messages='1'"]).started();
    assert_eq!(node.ask("status")["warnings"], json!([]));
    let _only = Raw::connect(&node, "only", &[]);
    assert!(Raw::try_connect(&node.host, &connect("more", 0, &[], (0, &[]))).is_err());
    assert_reached(&node, "limit=\"listener-connections\",of=\"mqtt l\"", "max-connections of 1");
    assert_eq!(limit(&node, "listener-connections")["refused"], 1);
    node.put("q", "1").success();
    assert_reached(&node, "limit=\"queue-depth\"", "the queue \"q\" is at max-messages");

    let users = "<resource-limit-groups><resource-limit-group name='public' max-connections='1'/>\
        </resource-limit-groups><users><user name='root' group='admin' password='pw'/></users>";
    let mut node =
        Node::new("r").with_swiftlet("authentication", "authentication-enabled='true'", users);
    node.environment = vec![("MARTLET_USER", "root".into()), ("MARTLET_PASSWORD", "pw".into())];
    node.start();
    let _only = node.sub(&["t"]);
    assert!(node.sh("status").success().contains("the user \"root\" has its max-connections of 1"));
}

#[test]
fn cleared_retained_values_leave_room_and_live_ones_at_the_limit_show() {
    let node = Node::new("r").with_mqtt("max-retained-mb='1'").started();
    let mut client = Raw::connect(&node, "p", &[]);
    let set_and_clear =
        |number| ["v", ""].map(|value| publish(1, &format!("r/{number}"), 0, value));
    client.send(&Vec::from_iter((0..4000).flat_map(set_and_clear)).concat());
    client.publish("live", "here", true);
    let mut subscriber = Raw::connect(&node, "s", &[]).subscribed("#", 0);
    assert_eq!(subscriber.expect(PUBLISH).payload(), "here");
    subscriber.ping();
    drop(subscriber);

    client.publish("large", &"x".repeat(1 << 20), true);
    client.send(&publish(3, "more", 2, "v"));
    assert_eq!(client.expect(PUBACK).body, [0, 2, 0x97]);
    assert_reached(&node, "limit=\"retained\"", "reached max-retained-mb");
    assert_eq!(limit(&node, "retained")["refused"], 1);
    client.publish("large", "", true);
    assert_eq!(limit(&node, "retained")["is_reached"], false);
}
