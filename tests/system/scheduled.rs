//! Scheduled delivery, through the commands and the Rust client.

use std::time::{Duration, SystemTime};

use martlet::client::{Client, Message, Subscription};
use serde_json::Value;

use crate::harness::*;
use crate::replicated::Group;

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

fn bodies(page: &Value) -> Vec<&str> {
    let messages = page["messages"].as_array().unwrap().iter();
    messages.map(|scheduled| scheduled["message"]["body"].as_str().unwrap()).collect()
}

fn count_scheduled(node: &Node) -> u64 {
    node.ask("scheduled list --limit 1")["total"].as_u64().unwrap()
}

#[test]
fn pub_schedules_for_a_queue_a_topic_and_another_router() {
    let far = Node::new("far").with_queues(&["q"]).started();
    let mut node =
        Node::new("r").with_queues(&["q"]).with_durables(&["t"]).dialling(&far).started();
    node.reaches(&far);
    let start_ms = now_ms();
    for to in ["--queue q", "--queue q@far", "t"] {
        node.sh(&format!("pub {to} never --at 2099-01-01T00:00:00Z")).success();
        node.sh(&format!("pub {to} later --delay 700ms --group order-7 --id A1")).success();
    }
    node.kill();
    node.start();
    let message = node.ask("sub --queue q --count 1");
    assert!(now_ms() >= start_ms + 700);
    assert_eq!([&message["body"], &message["group"], &message["id"]], ["later", "order-7", "A1"]);
    assert_eq!([far.get("q", 1), node.read("t", 1)], ["later\n", "later\n"]);
    assert_eq!((count_scheduled(&node), count_scheduled(&far)), (3, 0));

    node.sh("pub --queue none x --delay 1h").fails_with("there is no queue \"none\"");
    node.sh("pub t x --delay 1h --ttl 1m").fails_with("would expire before its delivery time");
    node.sh("pub t x --delay 200years").fails_with("more than 100 years");
    node.sh("pub t x --at noon").fails_with("such as 2031-05-17T09:30:00Z");
    assert_eq!(count_scheduled(&node), 3);
}

#[test]
fn an_operator_pages_through_scheduled_messages_and_cancels_some() {
    let mut node = Node::new("r").with_queues(&["q"]).started();
    let publish = |options: &str, lines: &str| {
        node.spawn(&Vec::from_iter(options.split(' ')), lines).finish().success();
    };
    publish("pub --queue q --at 2099-01-02T00:00:00Z", &numbered_lines(0..5));
    publish("pub t.eu --at 2099-01-01T00:00:00Z --property shop=7", "a\nb\n");
    let first = node.ask("scheduled list --limit 3");
    assert_eq!((bodies(&first), &first["total"]), (vec!["a", "b", "0"], &7.into()));
    let next = first["next"].as_str().unwrap();
    let second = node.ask(&format!("scheduled list --limit 4 --from {next}"));
    assert_eq!((bodies(&second), &second["next"]), (vec!["1", "2", "3", "4"], &Value::Null));
    let text = node.sh("scheduled list --topic t").success();
    assert!(
        text.contains("2099-01-01T00:00:00Z  topic t.eu") && !text.contains("queue q"),
        "{text}"
    );

    node.sh("scheduled cancel").fails_with("say which messages to cancel");
    node.run(&["scheduled", "cancel", "--selector", ""]).fails_with("the selector is empty");
    node.sh("scheduled cancel 12").fails_with("two numbers");
    node.sh("scheduled cancel --all --queue q").fails_with("cannot be used with");
    for (options, expected) in [
        ("--all --dry-run", "would cancel 7"),
        (next, "cancelled 1"),
        ("--selector shop=7 --limit 1", "cancelled 1"),
        ("--queue q@r --due-before 2099-01-02T00:00:00Z", "cancelled 0"),
        ("--due-from 2099-01-02T00:00:00Z --limit 2", "cancelled 2"),
    ] {
        let said = node.sh(&format!("scheduled cancel {options}")).success();
        assert_eq!(said, format!("{expected} scheduled messages\n"));
    }
    node.sh(&format!("scheduled cancel {next}")).fails_with("no such scheduled message");
    node.kill();
    node.start();
    assert_eq!(bodies(&node.ask("scheduled list")), ["b", "3", "4"]);
    node.sh("scheduled cancel --all").success();
    assert_eq!(count_scheduled(&node), 0);
}

/// A run of many messages, through kills. Message `number` is due at `due_ms(number)`.
struct Run {
    count: u32,
    first_due_ms: u64,
    /// The due times are spread over this long.
    spread_ms: u64,
}

impl Run {
    /// `SCHEDULED_MESSAGES` sets the size, and `SCHEDULED_WAIT_SECONDS` how long after the start the
    /// first message is due. It must be longer than publishing takes.
    fn from_environment() -> Self {
        let number =
            |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
        let count: u64 = number("SCHEDULED_MESSAGES", 6000);
        let wait_ms = 1000 * number("SCHEDULED_WAIT_SECONDS", 2 + count / 30_000);
        Self {
            count: count as u32,
            first_due_ms: now_ms() + wait_ms,
            spread_ms: 1000 + count / 200,
        }
    }

    /// Neighbours have different times, so each message has a record of its own.
    fn due_ms(&self, number: u32) -> u64 {
        self.first_due_ms + u64::from(number) * 7919 % self.spread_ms
    }

    async fn publish(&self, client: &Client, mut halfway: impl FnMut()) {
        let mut publisher = client.publisher().await.unwrap();
        for number in 0..self.count {
            let message = Message::to_queue("q", format!("{number:0100}"));
            publisher
                .send(Message { deliver_at_ms: self.due_ms(number), ..message })
                .await
                .unwrap();
            if number == self.count / 2 {
                halfway();
            }
        }
        publisher.close().await.unwrap();
    }

    /// Calls `fault` three times on the way. Every message must come once, and none early.
    async fn receive(&self, client: &Client, mut fault: impl FnMut()) {
        let mut subscriber = client.subscribe(Subscription::to_queue("q")).await.unwrap();
        let patience = PATIENCE + Duration::from_millis(self.first_due_ms.saturating_sub(now_ms()));
        let (mut has_come, mut last_in_order) = (vec![false; self.count as usize], None);
        for received in 1..=self.count {
            let delivery =
                subscriber.next_within(patience).await.unwrap().expect("no message came");
            let number = number_in(&delivery.message);
            assert!(now_ms() >= self.due_ms(number), "{number} came early");
            assert!(
                !std::mem::replace(&mut has_come[number as usize], true),
                "{number} came twice"
            );
            // A message that arrived after its time is due from its arrival.
            if delivery.message.time_ms < self.due_ms(number) - 1000 {
                let place = Some((self.due_ms(number), number));
                assert!(
                    std::mem::replace(&mut last_in_order, place) < place,
                    "{number} is out of order"
                );
            }
            subscriber.ack(&delivery);
            if received % (self.count / 4) == 0 && received < self.count {
                fault();
            }
        }
        subscriber.close().await.unwrap();
    }
}

/// Kills a router or an instance with SIGKILL, and starts it again.
fn restart(node: &mut Node) {
    assert_within_memory(node);
    node.kill();
    node.start();
}

fn assert_within_memory(node: &Node) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.process().id())).unwrap();
    let peak_kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    let peak_mib = peak_kib.parse::<u64>().unwrap() >> 10;
    println!("peak memory: {peak_mib} MiB");
    assert!(peak_mib < 256, "{peak_mib} MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_messages_come_once_and_never_early_through_kills() {
    let mut node = Node::new("r").with_queues(&["q"]).started();
    let (run, client) = (Run::from_environment(), node.client());
    run.publish(&client, || restart(&mut node)).await;
    restart(&mut node);
    run.receive(&client, || restart(&mut node)).await;
    assert_within_memory(&node);
    assert_eq!((count_scheduled(&node), node.depth("q")), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn many_messages_come_once_and_never_early_through_changes_of_leader() {
    let mut group = Group::three(|| Node::new("r").with_queues(&["q"]));
    let (run, client) = (Run::from_environment(), group.client());
    let mut kill_leader = || {
        let leader = group.leader();
        restart(&mut group.nodes[leader]);
    };
    run.publish(&client, &mut kill_leader).await;
    run.receive(&client, &mut kill_leader).await;
    group.nodes.iter().for_each(assert_within_memory);
    let leader = &group.nodes[group.leader()];
    assert_eq!((count_scheduled(leader), leader.depth("q")), (0, 0));
}
