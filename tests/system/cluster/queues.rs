//! SwiftMQ's clustered queues, which need no cluster.

use std::time::Duration;

use super::Mesh;
use crate::harness::*;

fn bound(attributes: &str, binding: &str) -> Mesh<3> {
    let inside = format!(
        "<queues><queue name='local'/></queues><clustered-queues><clustered-queue name='work' {attributes}>
         <queue-bindings><queue-binding name='local' {binding}/></queue-bindings></clustered-queue></clustered-queues>"
    );
    let mesh = Mesh::of(
        ["a", "b", "c"].map(|name| Node::new(name).with_swiftlet("queuemanager", "", &inside)),
        Duration::ZERO,
    );
    for node in &mesh.nodes {
        eventually("all three queues were known", || {
            node.ask("trace work --queue")["queues"].as_array().unwrap().len() == 3
        });
    }
    mesh
}

fn chosen(node: &Node) -> Vec<String> {
    let trace = node.ask("trace work --queue");
    let queues =
        trace["queues"].as_array().unwrap().iter().filter(|queue| queue["gets_it"] == true);
    queues.map(|queue| queue["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_send_prefers_a_queue_with_a_consumer_and_else_the_local_one() {
    let mesh = bound("", "redispatch-enabled='false'");
    let [a, b, _] = &mesh.nodes;
    assert_eq!(chosen(a), ["local"]);
    a.put("work", "stays").success();
    let worker = b.sub(&["--queue", "work", "--count", "100"]);
    eventually("the consumer was known", || chosen(a) == ["work@b"]);
    a.put("work", &numbered_lines(0..100)).success();
    assert_eq!(worker.finish().success(), numbered_lines(0..100));
    assert_eq!(a.get("work", 1), "stays\n");
}

#[test]
fn a_queue_with_no_consumer_passes_its_messages_on_exactly_once_through_kills() {
    let mut mesh = bound("", "redispatch-enabled='true'");
    mesh.nodes[0].put("work", &numbered_lines(0..30_000)).success();
    let worker = mesh.nodes[1].sub(&["--queue", "work", "--count", "30000"]);
    for done in [1, 10_000, 20_000] {
        eventually("the worker had got on", || worker.out().lines().count() >= done);
        mesh.nodes[0].kill();
        mesh.nodes[0].start();
    }
    assert!(worker.finish().success() == numbered_lines(0..30_000));
    mesh.nodes.iter().for_each(|node| {
        eventually("nothing was left", || node.ask("status")["totals"]["depth"] == 0)
    });
}

#[test]
fn a_group_stays_on_one_queue_whichever_router_it_is_sent_from() {
    let mesh = bound(
        "message-group-enabled='true' message-group-property='customer'",
        "redispatch-enabled='false'",
    );
    for node in &mesh.nodes {
        for group in 0..10 {
            node.sh(&format!("pub --queue work {group} --property customer=c{group}")).success();
        }
    }
    eventually("all had arrived", || {
        mesh.nodes.iter().map(|node| node.depth("local")).sum::<u64>() == 30
    });
    let mut used = 0;
    for node in &mesh.nodes {
        let groups = node.get("local", node.depth("local") as u32);
        assert!(
            groups.lines().all(|group| groups.lines().filter(|other| *other == group).count() == 3),
            "{groups}"
        );
        used += usize::from(!groups.is_empty());
    }
    assert!(used > 1);
}
