//! `run`, `check`, `pub`, `sub` and `bench`, as a user types them.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_local_network_carries_a_message_between_any_two_routers() {
    let node = Node::new("unused");
    let mut command = Command::new(BINARY);
    command.args(["run", "--data"]).arg(node.store());
    for name in ["router1.xml", "router2.xml", "router3.xml"] {
        let xml = std::fs::read_to_string(repository("deploy/local").join(name)).unwrap();
        let moved = xml.replace("127.0.0.1", &node.host).replace("port=\"", "port=\"1");
        std::fs::write(node.folder.path().join(name), moved).unwrap();
        command.arg(node.folder.path().join(name));
    }
    let routers = Process::spawn(&mut command, b"");
    eventually("three routers were ready", || routers.out().matches("is ready").count() == 3);
    for (from, to) in [(0, 2), (2, 1), (1, 0)] {
        let server = |index| format!("{}:1430{index}", node.host);
        let mut subscriber = node.sub(&["orders", "--count", "1", "--server", &server(to)]);
        eventually("a message crossed", || {
            node.run(&["pub", "orders.eu", "two kettles", "--server", &server(from)]).success();
            !subscriber.is_running()
        });
        assert_eq!(subscriber.finish().success(), "two kettles\n");
    }
    assert!(node.store().join("router2").is_dir());
}

#[test]
fn check_touches_nothing_and_fails_if_any_file_is_wrong() {
    let (good, bad) = (Node::new("good"), Node::new("bad").with_topics("<topic/>"));
    assert!(martlet(&["check", &good.file()]).success().contains("ok"));
    assert!(!good.store().exists());
    martlet(&["check", &good.file(), &bad.file()])
        .fails_with(&format!("{}:4: error: unknown element <topic>", bad.file()));
}

#[test]
fn selectors_priorities_expiry_and_no_local_work_from_the_command_line() {
    let node = Node::new("r").started();
    let sub = [
        "sub",
        "shop.%",
        "--durable",
        "d",
        "--no-local",
        "--selector",
        "total > 100 AND paid AND code = '007'",
    ];
    node.run(&[&sub[..], &["--count", "0"]].concat()).success();
    for (body, total, options) in [
        ("low", 500, "--client-id x"),
        ("small", 5, "--client-id x"),
        ("own", 500, "--priority 9"),
        ("expired", 500, "--client-id x --ttl 1ms --priority 9"),
        ("high", 500, "--client-id x --priority 7 --persistence no"),
    ] {
        let command = format!(
            "pub shop.eu {body} --property total={total} --property paid=true --property code=007 {options}"
        );
        node.run(&command.split(' ').collect::<Vec<_>>()).success();
    }
    assert_eq!(node.run(&[&sub[..], &["--count", "2"]].concat()).success(), "high\nlow\n");
    assert_eq!(node.run(&[&sub[..], &["--idle", "100ms"]].concat()).success(), "");
}

#[test]
fn json_shows_all_of_a_message_and_count_leaves_the_rest_unmarked() {
    let node = Node::new("r").with_durables(&["t"]).started();
    node.spawn(
        &["pub", r"t.a\.b", "--property", "n=1.5", "--priority", "3"],
        "\u{feff}one\r\n\"two\"",
    )
    .finish()
    .success();
    for body in ["one", "\"two\""] {
        let line = node.run(&["sub", "t", "--durable", "t", "--count", "1", "--json"]).success();
        let mut message: Value = serde_json::from_str(&line).unwrap();
        assert!(
            ["time_ms", "sequence"].iter().all(|name| message
                .as_object_mut()
                .unwrap()
                .remove(*name)
                .is_some())
        );
        let expected = json!({"topic": r"t.a\.b", "body": body, "properties": {"n": 1.5}, "persistent": true, "priority": 3, "redelivered": false});
        assert_eq!(message, expected);
    }
}

#[test]
fn a_second_consumer_takes_a_durable_over_and_the_first_is_told() {
    let node = Node::new("r").started();
    let first = node.sub(&["t", "--durable", "t"]);
    let second = node.sub(&["t", "--durable", "t", "--count", "1"]);
    first.finish().fails_with("taken the subscription over");
    node.publish("t", "1");
    assert_eq!(second.finish().success(), "1\n");
}

#[test]
fn a_client_tries_each_server_and_says_when_none_answers() {
    let (absent, node) = (Node::new("absent"), Node::new("r").started());
    node.run(&["pub", "t", "x", "--server", &format!("{},{}", absent.server(), node.server())])
        .success();
    absent
        .run(&["pub", "t", "x"])
        .fails_with(&format!("cannot reach a router at {}", absent.server()));
}

#[test]
fn bench_counts_what_it_sent_and_received() {
    let node = Node::new("r").started();
    let out = node
        .run(&["bench", "--messages", "2000", "--publishers", "2", "--subscribers", "3", "--json"])
        .success();
    let result: Value = serde_json::from_str(&out).unwrap();
    assert_eq!((&result["published"], &result["delivered"]), (&json!(4000), &json!(12_000)));
}
