//! Back-off, groups, time-outs and consumer modes, with real processes.

use std::time::{Duration, SystemTime};

use martlet::client::{Client, Message, Subscription};

use crate::harness::*;
use crate::mqtt::raw::{LASTING, PUBLISH, Raw};
use crate::replicated::Group;

async fn send_grouped(client: &Client, messages: &[(&'static str, &'static str)]) {
    let mut publisher = client.publisher().await.unwrap();
    for (body, group) in messages {
        let message = Message::to_queue("q", *body).with_property("JMSXGroupID", *group);
        publisher.send(message).await.unwrap();
    }
    publisher.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_message_holds_its_group_back_through_a_change_of_leader() {
    const DELAY: Duration = Duration::from_secs(3);
    let queue = format!("q redelivery-delay='{}'", DELAY.as_millis());
    let mut group = Group::three(|| Node::new("r").with_queues(&[&queue]));
    send_grouped(&group.client(), &[("first", "a"), ("second", "a")]).await;
    let mut subscriber = group.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    let (first, failed_at) = (next(&mut subscriber).await, SystemTime::now());
    subscriber.release(&first);
    let (leader, follower) = (group.leader(), group.follower());
    eventually("it waited", || {
        named(&group.nodes[follower].ask("queue list"), "q")["delayed"] == 1
            || failed_at.elapsed().unwrap() > DELAY
    });
    // This is acknowledged only after the failure is stored.
    group.nodes[follower].sh("queue create barrier").success();
    group.nodes[leader].kill();

    let again = next(&mut subscriber).await;
    assert!(failed_at.elapsed().unwrap() >= DELAY, "it came early");
    assert_eq!(again.message.body, "first");
    subscriber.ack(&again);
    assert_eq!(next(&mut subscriber).await.message.body, "second");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_a_consumer_sits_on_goes_to_another_and_then_to_its_own_dead_letter_queue() {
    let queue = "q ack-timeout='300' max-deliveries='2' dead-letter-queue='failed'";
    let node = Node::new("r").with_queues(&[queue, "failed"]).started();
    let mut first = node.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    let mut second = node.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    node.put("q", "job").success();
    let counts = [next(&mut first).await.redeliveries, next(&mut second).await.redeliveries];
    assert!(counts == [0, 1] || counts == [1, 0], "{counts:?}");
    let properties = &node.ask("sub --queue failed --count 1")["properties"];
    assert_eq!(properties["DeadLetterFailures"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_consumer_of_an_exclusive_queue_is_told_why_it_is_refused() {
    let node = Node::new("r").with_queues(&["q consumer-mode='exclusive'"]).started();
    let _first = node.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    node.sh("sub --queue q --count 1").fails_with("its consumer-mode is exclusive");
}

#[test]
fn an_mqtt_shared_subscription_keeps_a_group_with_one_member() {
    let node = Node::new("r").with_mqtt("").started();
    let mut members =
        ["a", "b"].map(|id| Raw::connect(&node, id, LASTING).subscribed("$share/g/t", 1));
    for round in 0..3 {
        for name in ["x", "y"] {
            node.sh(&format!("pub t {name}{round} --property JMSXGroupID={name}")).success();
        }
    }
    let mut got = members
        .each_mut()
        .map(|member| [(); 3].map(|_| member.expect(PUBLISH).payload().to_owned()));
    got.sort();
    assert_eq!(got, [["x0", "x1", "x2"], ["y0", "y1", "y2"]]);
}
