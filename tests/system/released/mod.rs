//! Stores as each released format wrote them, which every later version must open whole.
//!
//! An archive is never written again. A new format gets one of its own, from a new entry in `ARCHIVES` and
//! `cargo test --test system -- --ignored released`.

use std::fs::{self, File};
use std::time::Duration;

use bytes::Bytes;
use martlet::client::{Message, Subscription};
use martlet::store::FORMAT;
use serde_json::{Value, json};

use crate::harness::*;
use crate::mqtt::raw::*;
use crate::replicated::Group;

const SCRIPT: &str = "DEFINE TOPIC(SALES) TOPICSTR('sales') DEFPRTY(3)
SET AUTHREC PROFILE(SALES) OBJTYPE(TOPIC) GROUP('buyers') AUTHADD(SUB)
DEFINE QLOCAL(ORDERS) MAXDEPTH(100)
DEFINE SUB(OWN) TOPICSTR('orders/NAME') DEST(ORDERS)";
const POLICIES: &str = "ima/v1/configuration";
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Each format, and what sets an archive apart from an earlier one of the same format.
const ARCHIVES: [(u32, &str); 2] = [(1, ""), (1, "-commit-log")];

fn archive((format, variant): (u32, &str)) -> std::path::PathBuf {
    repository(&format!("tests/system/released/format-{format}{variant}.tar"))
}

/// A single router and a replicated one, which are linked and not started.
fn routers() -> [Node; 2] {
    let single = Node::new("single").with_mqtt("");
    let instance = Node::new("replicated").with_mqtt("").dialling(&single);
    [single, Group::of([instance], "", "").nodes.remove(0)]
}

fn start(node: &mut Node) {
    node.start();
    eventually("a router served", || node.sh("ready").status.success());
}

fn rich() -> Message {
    let headers = Message {
        id: "id".into(),
        correlation_id: Bytes::from_static(&[0, 255]),
        reply_to: "answers".into(),
        content_type: "text/plain".into(),
        r#type: "kind".into(),
        time_ms: 1_700_000_000_000,
        ..Message::new("rich", "grüße")
    };
    let typed = headers
        .with_property("text", "é")
        .with_property("integer", -7)
        .with_property("number", 0.5);
    typed
        .with_property("flag", true)
        .with_property("binary", Bytes::from_static(&[1]))
        .with_priority(7)
}

async fn fill(node: &Node) {
    node.spawn(&["mqsc"], &SCRIPT.replace("NAME", &node.name)).finish().success();
    let policy = json!({"TopicPolicy": {"Own": {"Topic": "devices/*", "GroupID": "devices", "ActionList": "Publish"}}});
    ureq::post(format!("http://{}/{POLICIES}/", node.admin())).send(policy.to_string()).unwrap();
    node.sh("topic create declared").success();
    for (topic, durable) in [
        ("shared", "shared"),
        ("shared", "other"),
        ("rich", "rich"),
        (&format!("to-{}", node.name), "far"),
    ] {
        node.sh(&format!("sub {topic} --durable {durable} --count 0")).success();
    }
    node.publish("shared", &numbered_lines(0..100));
    assert_eq!(node.read("shared", 40), numbered_lines(0..40));
    node.publish(&format!("orders.{}", node.name), "rejected\nordered\n");
    let mut publisher = node.client().publisher().await.unwrap();
    publisher.publish(Message::new("rich", "lesser")).await.unwrap();
    publisher.publish(rich().with_ttl(CENTURY)).await.unwrap();
    let mut consumer =
        node.client().subscribe(Subscription::to_queue("ORDERS").limit(1)).await.unwrap();
    let delivery = next(&mut consumer).await;
    consumer.reject(&delivery);
    consumer.close().await.unwrap();
}

const FOR_EVER: &[u8] = &[0x11, 255, 255, 255, 255];

/// Leaves a QoS 2 exchange unfinished on each side.
fn fill_over_mqtt(node: &Node) {
    let mut subscriber =
        Raw::connect(node, "s", FOR_EVER).subscribed("t/#", 2).subscribed("$share/g/group", 1);
    let mut publisher = Raw::connect(node, "p", FOR_EVER);
    publisher.publish(&format!("kept/{}", node.name), "value", true);
    publisher.send(&publish(4, "t", 8, "sent"));
    publisher.expect(PUBREC);
    subscriber.expect(PUBLISH);
    subscriber.send(&[0xe0, 0]);
    assert!(subscriber.try_next().is_err());
    publisher.publish("group", "for the group", false);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes the archive of a new format"]
async fn write_the_archive() {
    let mut nodes = routers();
    for node in &mut nodes {
        start(node);
        fill(node).await;
        node.stop();
    }
    nodes.iter_mut().for_each(start);
    for (from, to) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])] {
        from.reaches(to);
        from.publish(&format!("to-{}", to.name), "crossed\n");
        eventually("a message crossed", || to.depth("c$far") == 1);
    }
    // Each runs again alone and is killed, so that it leaves tables and a log, and a lane that waits.
    nodes.iter_mut().for_each(Node::kill);
    let mut tar =
        tar::Builder::new(File::create_new(archive(ARCHIVES[ARCHIVES.len() - 1])).unwrap());
    tar.mode(tar::HeaderMode::Deterministic);
    for (node, other) in nodes.iter_mut().zip(["replicated", "single"]) {
        start(node);
        fill_over_mqtt(node);
        node.publish(&format!("to-{other}"), "waited\n");
        node.kill();
        // RocksDB's diary is no part of the store.
        let files = fs::read_dir(node.store().join("rocksdb")).unwrap().map(Result::unwrap);
        files
            .filter(|file| file.file_name().to_string_lossy().starts_with("LOG"))
            .for_each(|file| fs::remove_file(file.path()).unwrap());
        tar.append_dir_all(&node.name, node.store()).unwrap();
    }
    tar.finish().unwrap();
}

async fn check(node: &Node) {
    let dump = node.sh("dmpmqcfg").success();
    for part in
        ["TOPICSTR('sales')", "DEFPRTY(3)", "GROUP('buyers')", "MAXDEPTH(100)", "DEST('ORDERS')"]
    {
        assert!(dump.contains(part), "{part} is not in {dump}");
    }
    let policies = ureq::get(format!("http://{}/{POLICIES}/TopicPolicy/Own", node.admin())).call();
    let policies: Value =
        serde_json::from_reader(policies.unwrap().into_body().into_reader()).unwrap();
    assert_eq!(policies["TopicPolicy"]["Own"]["Topic"], "devices/*");
    assert!(node.ask("topic list").to_string().contains("declared"));

    assert_eq!(node.read("shared", 60), numbered_lines(40..100));
    assert_eq!(node.sh("sub shared --durable other --count 100").success(), numbered_lines(0..100));
    node.publish(&format!("orders.{}", node.name), "new\n");
    assert_eq!(node.get("ORDERS", 2), "ordered\nnew\n");
    assert_eq!(node.get("routerdlq", 1), "rejected\n");
    assert_eq!(
        node.sh(&format!("sub to-{} --durable far --count 2", node.name)).success(),
        "crossed\nwaited\n"
    );
    let mut subscriber = node.client().subscribe(Subscription::resuming("rich")).await.unwrap();
    let [first, second] = [next(&mut subscriber).await, next(&mut subscriber).await];
    assert!(first.message.ttl_ms > 0 && second.message.body == "lesser");
    assert_eq!(Message { ttl_ms: 0, ..first.message.clone() }, rich());
    [first, second].iter().for_each(|delivery| subscriber.ack(delivery));
    subscriber.close().await.unwrap();

    let mut publisher = Raw::connect(node, "p", FOR_EVER);
    for (packet, answer) in [(publish(12, "t", 8, "sent"), PUBREC), (ack(PUBREL, 8), PUBCOMP)] {
        publisher.send(&packet);
        assert_eq!(publisher.expect(answer).body, [0, 8]);
    }
    let mut subscriber = Raw::connect(node, "s", FOR_EVER);
    let mut received = [0; 2].map(|_| subscriber.expect(PUBLISH));
    received.sort_by_key(|own| own.flags & 6);
    assert_eq!(
        received.each_ref().map(|own| (own.flags & 6, own.payload())),
        [(2, "for the group"), (4, "sent")]
    );
    assert_eq!(received[1].flags & 8, 8, "it is not marked as sent before");
    subscriber.send(&[ack(PUBACK, received[0].id()), ack(PUBREC, received[1].id())].concat());
    subscriber.expect(PUBREL);
    assert_eq!(
        subscriber.subscribed(&format!("kept/{}", node.name), 0).expect(PUBLISH).payload(),
        "value"
    );
    eventually("nothing else was left", || {
        node.ask("queue list").as_array().unwrap().iter().all(|queue| queue["depth"] == 0)
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stores_of_every_released_format_open_whole() {
    assert!((1..=FORMAT).all(|format| ARCHIVES.contains(&(format, ""))));
    for format in ARCHIVES {
        let mut nodes = routers();
        for node in &mut nodes {
            tar::Archive::new(File::open(archive(format)).unwrap())
                .unpack(node.store().parent().unwrap())
                .unwrap();
            start(node);
        }
        for node in &nodes {
            check(node).await;
        }
    }
}
