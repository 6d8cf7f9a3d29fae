//! Metrics, probes, the list of clients, logs and completions.

use std::process::Command;

use serde_json::{Value, json};

use super::request;
use crate::harness::*;
use crate::replicated::Group;

#[test]
fn metrics_have_the_deepest_durables_under_bounded_labels() {
    let node = Node::new("r").with_durables(&["a", "b"]).started();
    let long = "x".repeat(5000);
    for name in ["we\"ird\\\n", &format!("{long}1"), &format!("{long}2")] {
        node.run(&["durable", "create", name, "--topic", "a"]).success();
    }
    let _passing = node.sub(&["a"]);
    node.publish("a", "1\n2");
    let (_, metrics) = request(&node, "/metrics?limit=4", None);
    let depths: std::collections::BTreeSet<&str> =
        metrics.lines().filter(|line| line.starts_with("martlet_queue_depth")).collect();
    assert!(
        depths.len() == 4
            && depths.iter().all(|line| line.len() < 200 && line.ends_with("kind=\"durable\"} 2")),
        "{metrics}"
    );
    for line in [
        r#"martlet_queue_depth{router="r",queue="c$we\"ird\\\n",kind="durable"} 2"#,
        r#"martlet_published_total{router="r"} 2"#,
        r#"martlet_dropped_total{router="r",reason="expired"} 0"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }
}

#[test]
fn a_short_status_keeps_a_full_queue_and_the_tree_has_topics_that_start_with_a_slash() {
    let node = Node::new("r").with_queues(&["deep", "full max-messages='1'"]).started();
    node.put("deep", "1\n2").success();
    node.put("full", "1").success();
    let ask = |path: &str| {
        serde_json::from_str::<Value>(&request(&node, &format!("/api/v1/{path}"), None).1).unwrap()
    };
    assert_eq!(ask("status?limit=1")["queues"][0]["name"], "full");
    node.spawn(&["mqsc"], "DEFINE SUB(S) TOPICSTR('/a/b/c') PSPROP(MSGPROP) DESTQMGR(' ')")
        .finish()
        .success();
    let child = ask("tree")["children"][0].clone();
    assert_eq!(
        (&child["level"], &child["children"], &child["subscriptions"]),
        (&json!("/a"), &json!(1), &json!(1))
    );
    let topic = percent_encoding::utf8_percent_encode(
        child["topic"].as_str().unwrap(),
        percent_encoding::NON_ALPHANUMERIC,
    );
    assert_eq!(ask(&format!("tree?topic={topic}"))["children"][0]["level"], "b");
}

#[test]
fn only_the_probes_need_no_login() {
    let users = "<users><user name='root' group='admin' password='pw'/></users>";
    let node = Node::new("r")
        .with_swiftlet("authentication", "authentication-enabled='true'", users)
        .started();
    let paths = [
        "/healthz",
        "/readyz",
        "/",
        "/console/main.js",
        "/metrics",
        "/api/v1/openapi.json",
        "/other",
    ];
    assert_eq!(paths.map(|path| request(&node, path, None).0), [200, 200, 401, 401, 401, 401, 401]);
    assert_eq!(request(&node, "/api/v1/backup", Some(json!({}))).0, 401);
}

#[test]
fn an_instance_is_alive_without_a_leader_and_ready_only_with_one() {
    let mut group = Group::three(|| Node::new("r"));
    group.nodes.iter().for_each(|node| _ = node.sh("ready --wait 30s").success());
    assert!(
        request(&group.nodes[group.follower()], "/metrics", None)
            .1
            .contains("martlet_raft_member_up{router=\"r\",member=\"2\"} 1")
    );
    group.nodes[..2].iter_mut().for_each(Node::kill);
    eventually("it was not ready", || request(&group.nodes[2], "/readyz", None).0 == 503);
    assert_eq!(request(&group.nodes[2], "/healthz", None).0, 200);
    group.nodes[2].sh("ready").fails_with("has no leader");
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_of_every_protocol_are_listed_while_they_are_connected() {
    let node = Node::new("r").with_mqtt("").with_amqp("").started();
    let mqtt = Process::spawn(
        Command::new("mosquitto_sub").args(["-h", &node.host, "-p", "11883", "-i", "m", "-t", "t"]),
        b"",
    );
    let others = (node.sub(&["t"]), crate::amqp::raw::Raw::open(&node, 0, 0));
    let listed = || {
        let all = node.ask("clients");
        let mut all: Vec<String> = all
            .as_array()
            .unwrap()
            .iter()
            .map(|own| format!("{} {}", own["protocol"], own["client_id"]).replace('"', ""))
            .collect();
        all.sort();
        all
    };
    eventually("all were listed", || listed() == ["AMQP raw", "MQTT m", "gRPC c"]);
    drop((mqtt, others));
    eventually("none was listed", || listed().is_empty());
}

#[test]
fn a_watcher_that_reads_nothing_holds_no_publisher_back_and_topic_attributes_bind_the_administrator()
 {
    let node = Node::new("r")
        .with_topics("<topics><topic name='shut' pub='DISABLED' sub='DISABLED'/></topics>")
        .started();
    for route in ["/api/v1/messages", "/api/v1/watch"] {
        assert_eq!(request(&node, route, Some(json!({"topic": "shut.x"}))).0, 403);
    }
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let watch = agent
        .post(format!("http://{}/api/v1/watch", node.admin()))
        .content_type("application/json")
        .send(r#"{"topic": "t"}"#)
        .unwrap();
    node.sh("bench --topic t --persistence no --messages 60000 --subscribers 0").success();
    drop(watch);
    eventually("the watch was unsubscribed", || {
        node.ask("queue list").to_string().matches("non-durable").count() == 0
    });
}

#[test]
fn with_json_logs_every_line_is_an_object() {
    let mut node =
        Node::new("r").with_swiftlet("store", "", "<transaction-log force-sync='false'/>");
    let file = node.file();
    node.start_with(Command::new(BINARY).args(["run", &file, "--log-format", "json"]));
    node.run(&["durable", "create", "two\nlines", "--topic", "t"]).success();
    let (refused, process) = (martlet(&["run", &file, "--log-format", "json"]), node.process());
    let all = process.out() + &process.err() + &refused.err;
    let lines: Vec<Value> =
        all.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for (level, text) in [
        ("WARN", "force-sync"),
        ("INFO", "is ready"),
        ("INFO", "durable created"),
        ("ERROR", "is locked"),
    ] {
        assert!(lines.iter().any(|own| own["level"] == level && own["message"].as_str().unwrap().contains(text)), "{text} in {all}");
    }
}

#[test]
fn bash_completes_a_command() {
    let script = format!(
        "{}\nCOMP_WORDS=(martlet bac); COMP_CWORD=1; _martlet martlet bac martlet; echo $COMPREPLY",
        martlet(&["completions", "bash"]).success()
    );
    assert_eq!(
        Process::spawn(&mut Command::new("bash"), script.as_bytes()).finish().success(),
        "backup\n"
    );
}

#[test]
fn a_short_status_finds_the_deepest_and_the_full_among_queues_that_have_long_been_idle() {
    let plain = String::from_iter((0..40).map(|number| format!("<queue name='q{number}'/>")));
    let queues = format!("<queues>{plain}<queue name='small' max-messages='2'/></queues>");
    let node = Node::new("r").with_swiftlet("queuemanager", "", &queues).started();
    for (queue, count) in [("q31", 9), ("q17", 5), ("q3", 1), ("small", 2)] {
        node.put(queue, &numbered_lines(0..count)).success();
    }
    let status = || {
        serde_json::from_str::<Value>(&request(&node, "/api/v1/status?limit=3", None).1).unwrap()
    };
    let idle_from = status()["uptime_seconds"].as_u64().unwrap() + 4;
    eventually("the queues were idle", || {
        let status = status();
        let names =
            Vec::from_iter(status["queues"].as_array().unwrap().iter().map(|queue| &queue["name"]));
        assert_eq!(json!([names, status["totals"]["depth"]]), json!([["small", "q31", "q17"], 17]));
        assert!(status["warnings"].to_string().contains("small"), "{status}");
        status["uptime_seconds"].as_u64() >= Some(idle_from)
    });
    node.get("small", 2);
    eventually("the status followed", || {
        status()["totals"]["depth"] == 15 && status()["warnings"] == json!([])
    });
}
