//! Schedules, groups and dead letters' notes, as AMQP carries them.

use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{MessageAnnotations, Modified};
use fe2o3_amqp::types::primitives::Timestamp;

use super::*;
use crate::mqtt::raw::{PUBACK, Raw, packet, text};

fn annotated(body: &str, name: &str, value: Value) -> Message<AmqpValue<String>> {
    let annotations = MessageAnnotations::builder().insert(name, value).build();
    Message { message_annotations: Some(annotations), ..durable(body) }
}

#[tokio::test(flavor = "multi_thread")]
async fn either_annotation_schedules_a_message_and_a_bad_one_is_rejected() {
    const IN_2099: i64 = 4_070_908_800_000;
    let node = Node::new("r").with_amqp("").with_queues(&["q"]).started();
    let mut client = Client::of(&node, "c").await;
    let mut sender = client.sender("q").await;
    let (time, delay) = ("x-opt-delivery-time", "x-opt-delivery-delay");
    for (body, name, value, is_accepted) in [
        ("waits", time, Value::Long(IN_2099), true),
        ("waits", time, Value::Timestamp(Timestamp::from_milliseconds(IN_2099)), true),
        ("waits", delay, Value::Uint(3_600_000), true),
        ("bad", delay, Value::Int(-1), false),
        ("bad", time, "tomorrow".into(), false),
        ("first", delay, Value::Long(0), true),
        ("second", time, Value::Long(1), true),
        ("third", delay, Value::Int(200), true),
    ] {
        let outcome = sender.send(annotated(body, name, value)).await.unwrap();
        assert_eq!(outcome.is_accepted(), is_accepted, "{outcome:?}");
    }
    let mut receiver = client.receiver("q", "q").await;
    for expected in ["first", "second", "third"] {
        assert_eq!(accept_next(&mut receiver).await, expected);
    }
    assert_eq!(node.ask("scheduled list")["total"], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_from_grpc_or_mqtt_is_the_group_id() {
    let node = Node::new("r").with_amqp("").with_mqtt("").started();
    let mut client = Client::of(&node, "c").await;
    let mut receiver = client.receiver("t", "t").await;
    node.sh("pub t x --group by-grpc").success();
    let property = [&[0x26][..], &text("JMSXGroupID"), &text("by-mqtt")].concat();
    let mut publisher = Raw::connect(&node, "p", &[]);
    publisher.send(&packet(0x32, &[&text("t"), &[0, 1, property.len() as u8], &property]));
    publisher.expect(PUBACK);
    for group in ["by-grpc", "by-mqtt"] {
        let properties = next(&mut receiver).await.message().properties.clone().unwrap();
        assert_eq!(properties.group_id.as_deref(), Some(group));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_in_any_queue_says_how_often_and_when_it_failed() {
    let queues = ["q max-deliveries='2' dead-letter-queue='failed'", "failed"];
    let node = Node::new("r").with_amqp("").with_queues(&queues).started();
    let mut client = Client::of(&node, "c").await;
    client.sender("q").await.send(durable("poison")).await.unwrap();
    let mut receiver = client.receiver("q", "q").await;
    for _ in 0..2 {
        let failed = Modified {
            delivery_failed: Some(true),
            undeliverable_here: None,
            message_annotations: None,
        };
        let delivery = next(&mut receiver).await;
        receiver.modify(&delivery, failed).await.unwrap();
    }
    let letter = next(&mut client.receiver("failed", "failed").await).await;
    let notes = letter.message().message_annotations.clone().unwrap();
    let note = |name: &str| notes.get(&OwnedKey::from(name)).cloned().unwrap();
    assert_eq!(note("x-opt-dead-letter-queue"), "q".into());
    assert_eq!(note("x-opt-dead-letter-failures"), Value::Int(2));
    assert!(matches!(note("x-opt-dead-letter-time"), Value::Long(1_700_000_000_000..)));
}
