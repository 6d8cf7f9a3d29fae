//! What the status and the metrics say of old messages, pauses, back-off and unreachable routers.

use std::time::Instant;

use martlet::client::Subscription;
use serde_json::Value;

use super::{OFFLINE_SHOP, request};
use crate::harness::*;
use crate::mqtt::clocks;
use crate::mqtt::raw::{LASTING, PUBLISH, Raw};
use crate::replicated::Group;

#[track_caller]
fn metric(node: &Node, name: &str, label: &str) -> u64 {
    let (metrics, start) = (request(node, "/metrics", None).1, format!("martlet_{name}{{"));
    let line = metrics.lines().find(|line| line.starts_with(&start) && line.contains(label));
    line.unwrap_or_else(|| panic!("{name} is not in {metrics}"))
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_queues_age_is_that_of_its_oldest_message() {
    let node = clocks::router("");
    node.sh("queue create q").success();
    let age_ms = || named(&node.ask("queue list"), "q")["oldest_message_age_ms"].as_u64();
    assert_eq!(age_ms(), None);
    node.put("q", "old").success();
    clocks::step_clock(&node, 2 * 86_400);
    node.put("q", "new").success();
    assert_eq!(age_ms().map(|age_ms| age_ms / 86_400_000), Some(2));
    assert_eq!(metric(&node, "queue_oldest_message_age_seconds", "\"q\"") / 86_400, 2);
    assert!(node.sh("queue list").success().contains("2d 0h"));
    node.get("q", 1);
    assert_eq!(age_ms().map(|age_ms| age_ms / 86_400_000), Some(0));
    node.get("q", 1);
    assert_eq!(age_ms(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_leads_with_pauses_and_dead_letters_and_lists_show_back_off() {
    let queues = ["idle", "failed", "q redelivery-delay='3600000' dead-letter-queue='failed'"];
    let node = Node::new("r").with_queues(&queues).started();
    assert!(node.sh("status").success().starts_with("Nothing needs attention.\n"));
    node.put("q", "again\nnever").success();
    let mut subscriber = node.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    let (again, never) = (next(&mut subscriber).await, next(&mut subscriber).await);
    subscriber.release(&again);
    subscriber.reject(&never);
    subscriber.close().await.unwrap();
    node.sh("queue pause idle").success();
    node.sh("pub t later --delay 1h").success();

    let status = node.sh("status").success();
    let first_lines = Vec::from_iter(status.lines().take(2));
    assert_eq!(
        first_lines,
        ["paused: idle, with 0 messages", "dead letters: failed holds 1 message"]
    );
    assert!(status.contains("\n1 scheduled for later"), "{status}");
    let list = node.sh("queue list").success();
    let row = |name| list.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("idle ").ends_with("paused") && row("q ").contains("1 delayed"), "{list}");
    assert_eq!(named(&node.ask("queue list"), "q")["redelivery_delay_ms"], 3_600_000);
    for (name, label) in [
        ("queue_paused", "\"idle\""),
        ("queues_paused", ""),
        ("scheduled_messages", ""),
        ("queue_delayed", "\"q\""),
        ("dead_letters", "\"failed\""),
    ] {
        assert_eq!(metric(&node, name, label), 1, "{name}");
    }
    let brief: Value =
        serde_json::from_str(&request(&node, "/api/v1/status?limit=1", None).1).unwrap();
    assert_eq!(brief["queues"][0]["name"], "idle");
}

#[test]
fn an_unreachable_router_has_been_so_since_its_route_was_lost_even_after_a_restart() {
    let mut hub = Node::new("hub").started();
    let mut shop = Node::new("shop").with_durables(&["t"]).dialling(&hub).started();
    hub.reaches(&shop);
    let since =
        |hub: &Node| named(&hub.ask("router list"), "shop")["unreachable_since_ms"].as_u64();
    assert_eq!(since(&hub), None);
    shop.kill();
    eventually("the route was lost", || since(&hub).is_some());
    let first_outage = since(&hub);
    hub.publish("t", "waits");
    hub.kill();
    hub.start();
    assert_eq!(since(&hub), first_outage);
    let status = hub.sh("status").success();
    let line = status.lines().next().unwrap();
    assert!(line.starts_with("unreachable: the router shop for "), "{status}");
    assert!(line.ends_with("Z, with 1 message waiting"), "{status}");
    for name in ["peer_unreachable_seconds", "lane_oldest_message_age_seconds"] {
        eventually(&format!("{name} rose"), || metric(&hub, name, "\"shop\"") > 0);
    }

    shop.start();
    eventually("the route was back", || since(&hub).is_none());
    shop.kill();
    eventually("a new outage began", || since(&hub) > first_outage);
}

#[test]
fn a_new_leader_has_the_outages_and_created_sessions_and_any_instance_disconnects() {
    let mut group = Group::three(|| Node::new("r").with_mqtt("").with_topics(OFFLINE_SHOP));
    let (leader, follower) = (group.leader(), group.follower());
    let since =
        |node: &Node| named(&node.ask("router list"), "shop2")["unreachable_since_ms"].as_u64();
    let node = &group.nodes[follower];
    let outage = since(node);
    assert!(outage.is_some());
    node.sh("durable create till$mqtt --filter t").success();
    node.publish("t", "kept");
    group.nodes[leader].kill();

    let node = &group.nodes[follower];
    eventually("another led", || node.sh("status").status.success());
    assert_eq!(since(node), outage);
    let mut device = Raw::connect(node, "till", LASTING);
    assert_eq!(device.expect(PUBLISH).payload(), "kept");
    node.sh("clients disconnect till").success();
    device.expect_disconnect(0x98);
}

/// Prints how long the status takes, first after a restart and then again. `QUEUES` sets the number
/// of durables, each of which has a message of its own.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement at full size"]
async fn the_status_of_many_queues_with_messages() {
    let count = std::env::var("QUEUES").map_or(100_000, |count| count.parse().unwrap());
    let mut node = Node::new("r").started();
    let definitions =
        Vec::from_iter((0..count).map(|n| format!("DEFINE SUB('c$d{n}') TOPICSTR('t/{n}')\n")));
    for script in definitions.chunks(10_000) {
        node.spawn(&["mqsc"], &script.concat()).finish().success();
    }
    let mut publisher = node.client().publisher().await.unwrap();
    for n in 0..count {
        publisher.send(martlet::client::Message::new(format!("t.{n}"), "price")).await.unwrap();
    }
    publisher.close().await.unwrap();
    node.kill();
    node.start();
    for path in ["/api/v1/status?limit=8", "/api/v1/status?limit=8", "/metrics", "/api/v1/clients"]
    {
        let start = Instant::now();
        assert_eq!(request(&node, path, None).0, 200);
        println!("{path} with {count} queues: {:?}", start.elapsed());
    }
    eventually("every durable had its age", || {
        let (start, queues) = (Instant::now(), node.ask("durable list"));
        let ages = queues.as_array().unwrap().iter().map(|own| &own["oldest_message_age_ms"]);
        let known = ages.filter(|age| age.is_u64()).count();
        println!("durable list, with {known} ages: {:?}", start.elapsed());
        known == count
    });
}
