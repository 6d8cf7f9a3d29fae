//! Browsing, moving, copying, redriving and pausing on one router.

use martlet::client::Subscription;
use serde_json::{Value, json};

use super::{bodies, call, depth};
use crate::harness::*;
use crate::mqtt::raw::{LASTING, PUBLISH, Raw};

#[test]
fn browsing_goes_page_by_page_and_shows_one_message_whole() {
    let node = Node::new("r").with_queues(&["q"]).started();
    node.put("q", &(numbered_lines(0..4) + &"x".repeat(5000))).success();
    let (mut command, mut sizes) = ("queue browse q --limit 2".to_owned(), Vec::new());
    loop {
        let page = node.sh(&command);
        sizes.push(page.out.lines().count() - 1);
        let Some((_, cursor)) = page.err.trim().split_once("--after ") else { break };
        command = format!("queue browse q --limit 2 --after {cursor}");
    }
    assert_eq!(sizes, [2, 2, 1]);
    let last = &node.ask("queue browse q")[4];
    assert_eq!(last["body"].as_str().unwrap().len(), 4096);
    let whole = node.ask(&format!("queue browse q --sequence {}", last["sequence"]));
    assert_eq!(whole["body"], "x".repeat(5000));
    assert_eq!(node.ask("queue browse q --older-than 1h"), json!([]));
    node.sh("queue browse q --sequence 0").fails_with("there is no message 0 waiting");
    node.sh("queue browse q --after x").fails_with("is not the cursor");
}

#[test]
fn a_move_or_a_copy_takes_what_its_options_say_and_a_bad_one_changes_nothing() {
    let node = Node::new("r").with_queues(&["a", "b", "small max-messages='2'"]).started();
    let line =
        |n| format!(r#"{{"body": "{n}", "time_ms": {}, "properties": {{"n": {n}}}}}"#, 1000 + n);
    node.spawn(&["queue", "import", "a"], &Vec::from_iter((0..6).map(line)).join("\n"))
        .finish()
        .success();
    node.put("a", "new").success();
    for (command, cause) in [
        ("move a a", "cannot be its own target"),
        ("move a c", "there is no queue \"c\""),
        ("copy c a", "there is no queue \"c\""),
        ("move a b@typo", "no other router \"typo\""),
        ("move a b --selector=", "the selector is empty"),
        ("move a b --selector n=", "selector"),
        ("move a b --older-than 5", "--older-than"),
        ("move a b --root t", "is not a lane"),
        ("pause c", "there is no queue \"c\""),
    ] {
        node.sh(&format!("queue {command}")).fails_with(cause);
    }
    for (command, answer, in_a, in_b) in [
        ("move a b --older-than 1d --dry-run", "would move 6", "0 1 2 3 4 5 new", ""),
        ("purge a --dry-run", "would purge 7", "0 1 2 3 4 5 new", ""),
        ("copy a b --limit 1", "copied 1", "0 1 2 3 4 5 new", "0"),
        ("move a b --selector n>2 --limit 2", "moved 2", "0 1 2 5 new", "0 3 4"),
        ("purge b --older-than 1d --selector n=3", "purged 1", "0 1 2 5 new", "0 4"),
    ] {
        assert_eq!(node.sh(&format!("queue {command}")).success(), format!("{answer} messages\n"));
        assert_eq!([bodies(&node, "a"), bodies(&node, "b")], [in_a, in_b]);
    }
    let stopped = node.sh("queue move a small");
    assert_eq!(stopped.out, "moved 2 messages\n");
    stopped.fails_with("the queue \"small\" is full");
    assert_eq!([bodies(&node, "small"), bodies(&node, "a")], ["0 1", "2 5 new"]);

    let (_, operations) = call(&node, "GET", "operations", Value::Null);
    let failed = operations.as_array().unwrap().iter().find(|one| one["to"] == "small").unwrap();
    assert_eq!((&failed["state"], &failed["count"]), (&json!("failed"), &json!(2)));
    assert_eq!(call(&node, "POST", "queues/a/purge", json!({"sequences": []})).0, 400);
    assert_eq!(call(&node, "GET", "operations/none", Value::Null).0, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_go_back_one_by_one_or_all_together() {
    let node = Node::new("r").started();
    node.sh("queue create failed").success();
    for (queue, flags) in [("q", ""), ("gone", ""), ("own", " --dead-letter-queue failed")] {
        node.sh(&format!("queue create {queue}{flags}")).success();
        node.put(queue, &format!("{queue}1\n{queue}2")).success();
        let mut subscriber = node.client().subscribe(Subscription::to_queue(queue)).await.unwrap();
        for _ in 0..2 {
            let delivery = next(&mut subscriber).await;
            subscriber.reject(&delivery);
        }
        subscriber.close().await.unwrap();
    }
    eventually("all were dead letters", || depth(&node, "routerdlq") + depth(&node, "failed") == 6);
    node.sh("queue delete gone").success();
    let second = &node.ask("queue browse routerdlq")[1]["sequence"];
    assert_eq!(
        node.sh(&format!("queue redrive --sequence {second}")).success(),
        "sent back 1 messages\n"
    );
    let rest = node.sh("queue redrive");
    assert_eq!(rest.out, "sent back 1 messages\n");
    rest.fails_with("left 2: there is no queue \"gone\"");
    assert_eq!(node.ask("queue redrive failed")["count"], 2);
    assert_eq!(
        ["q", "own", "routerdlq"].map(|name| bodies(&node, name)),
        ["q2 q1", "own1 own2", "gone1 gone2"]
    );
    assert_eq!(node.ask("queue browse q")[0]["properties"], json!({}));
}

#[test]
fn a_pause_lasts_through_a_kill_and_the_queue_goes_on_taking_messages() {
    let mut node = Node::new("r").with_queues(&["q"]).started();
    node.sh("queue pause q").success();
    node.put("q", "1").success();
    node.kill();
    node.start();
    let subscriber = node.sub(&["--queue", "q", "--count", "2"]);
    node.put("q", "2").success();
    let queue = named(&node.ask("queue list"), "q");
    assert_eq!((&queue["paused"], &queue["waiting"]), (&json!(true), &json!(2)));
    node.sh("queue resume q").success();
    assert_eq!(subscriber.finish().success(), "1\n2\n");
}

#[test]
fn a_session_takes_only_the_messages_that_it_will_deliver() {
    let node = Node::new("r").with_mqtt("").with_queues(&["parked"]).started();
    drop(Raw::connect(&node, "old", LASTING).subscribed("t/#", 1).subscribed("u", 1));
    let mut new = Raw::connect(&node, "new", LASTING).subscribed("t/#", 1);
    node.sh("queue pause new$mqtt").success();
    eventually("the old session was away", || {
        named(&node.ask("queue list"), "old$mqtt")["consumers"] == 0
    });
    node.publish("u", "other");
    node.publish("t.a", "first");
    node.sh("queue purge new$mqtt").success();
    let moved = node.sh("queue move old$mqtt new$mqtt");
    assert_eq!(moved.out, "moved 1 messages\n");
    moved.fails_with("left 1: no filter of the session \"new$mqtt\" matches");
    node.sh("queue resume new$mqtt").success();
    assert_eq!(new.expect(PUBLISH).payload(), "first");
    assert_eq!(bodies(&node, "old$mqtt"), "other");
}

#[test]
fn a_queue_is_created_with_the_attributes_of_delivery_or_not_at_all() {
    let mut node = Node::new("r").with_queues(&["failed"]).started();
    for (flags, cause) in [
        ("--redelivery-delay soon", "a number of milliseconds"),
        ("--redelivery-delay 400d", "redelivery-delay=\"34560000000\": it must be"),
        ("--redelivery-multiplier 0.5", "from 1 to 1000"),
        ("--redelivery-multiplier inf", "it must be a number"),
        ("--consumer-mode solo", "one of shared, exclusive, activestandby"),
        ("--persistence-mode disk", "one of as_message"),
        ("--dead-letter-queue missing", "dead-letter-queue: there is no queue \"missing\""),
        ("--dead-letter-queue q", "its own dead-letter-queue"),
    ] {
        node.sh(&format!("queue create q {flags}")).fails_with(cause);
    }
    node.sh("queue create q --redelivery-delay 500 --redelivery-multiplier 1.5 --max-redelivery-delay 1m \
             --consumer-mode exclusive --ack-timeout 30s --persistence-mode persistent --duplicate-window 2h \
             --dead-letter-queue failed --dead-letter-expired")
        .success();
    node.kill();
    node.start();
    let queue = named(&node.ask("queue list"), "q");
    let expected = json!({
        "redelivery_delay_ms": 500, "redelivery_multiplier": 1.5, "max_redelivery_delay_ms": 60_000,
        "consumer_mode": "exclusive", "ack_timeout_ms": 30_000, "persistence_mode": "persistent",
        "duplicate_window_ms": 7_200_000, "dead_letter_queue": "failed", "dead_letter_expired": true,
        "paused": false, "delayed": 0, "oldest_message_age_ms": null,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(queue.get(name), Some(value), "{name}");
    }
}
