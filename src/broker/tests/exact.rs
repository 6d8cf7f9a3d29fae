//! Subscriptions to exact topics.

use crate::broker::client::*;
use crate::broker::testing::*;
use crate::config::{Config, TopicMatching};

fn exact(topic: &str) -> SubscriptionSpec {
    SubscriptionSpec { pattern: TopicMatching::Exact.pattern(topic).unwrap(), ..spec("t", "") }
}

fn open(bench: &TestBroker, spec: SubscriptionSpec) -> Subscriber {
    let (clients, name) = (&bench.broker.clients, durable_name("d"));
    let subscriber = clients.subscribe_durable(client("c"), name, Some(spec), Sharing::Exclusive);
    bench.commit();
    subscriber.unwrap()
}

/// Publishes the numbers from `first` on: to the topic, its root, and a topic below it.
fn publish_around(bench: &TestBroker, topic: &str, first: u32) {
    for (number, topic) in (first..).zip([topic, "t", &format!("{topic}.below")]) {
        bench.publish(topic, PERSISTENT, number..number + 1);
    }
}

#[test]
fn an_exact_durable_gets_only_its_topic_also_after_a_restart() {
    for topic in ["t.a_b", "t.%", "t.a/b", "t.#"] {
        let mut bench = TestBroker::new("");
        drop(open(&bench, exact(topic)));
        bench.crash();
        publish_around(&bench, topic, 0);
        for other in ["t.a-b", "t.a.b"] {
            bench.publish(other, PERSISTENT, 9..10);
        }
        assert_eq!(bench.drain(&open(&bench, exact(topic))), [0], "{topic}");
    }
}

#[test]
fn a_durable_keeps_its_backlog_when_its_listener_changes_either_way() {
    for topic in ["t.a", "t.a_b", r"t.a\_b", "t.a/b"] {
        let mut bench = TestBroker::new("");
        drop(open(&bench, spec(topic, "")));
        publish_around(&bench, topic, 0);
        drop(open(&bench, exact(topic)));
        bench.crash();
        publish_around(&bench, topic, 3);
        assert_eq!(bench.drain(&open(&bench, spec(topic, ""))), [0, 1, 2, 3], "{topic}");
    }
}

#[test]
fn a_durable_with_a_wildcard_keeps_it_and_one_on_another_topic_starts_anew() {
    let bench = TestBroker::new("");
    drop(open(&bench, spec("t.%", "")));
    bench.publish("t.a", PERSISTENT, 0..1);
    let resumed = open(&bench, exact("t.%"));
    bench.publish("t.b", PERSISTENT, 1..2);
    assert_eq!(numbers(&bench.take(&resumed, 9)), [0, 1]);
    assert!(bench.drain(&open(&bench, exact("t.a"))).is_empty());
}

#[test]
fn the_setting_is_read_and_exported_for_listeners_and_durables() {
    let settings = |matching: &str| {
        format!(
            "<swiftlet name='sys$amqp'><listeners><listener name='a' port='5672' topic-matching='{matching}'/>
             <listener name='b' port='5673'/></listeners></swiftlet>
             <swiftlet name='sys$topicmanager'><usage><durables>
             <durables name='c$d' clientid='c' durablename='d' topic='t.a_b' topic-matching='{matching}'/>
             </durables></usage></swiftlet>"
        )
    };
    let parse = |xml: &str| Config::parse(xml.as_bytes(), &|_| None).map(|(config, _)| config);
    let exported = parse(&config(&settings("exact")).to_xml().unwrap()).unwrap();
    assert_eq!(
        ["a", "b"].map(|listener| exported.amqp.topic_matching(listener)),
        [TopicMatching::Exact, TopicMatching::Hierarchical]
    );
    assert_eq!(exported.topics.durables[&durable_name("d")].pattern, exact("t.a_b").pattern);
    let error = parse(&format!("<router name='r'>{}</router>", settings("strict"))).unwrap_err();
    assert!(error.to_string().contains("it must be one of hierarchical, exact"), "{error}");
}
