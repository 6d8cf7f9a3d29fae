//! What an AMQP consumer gets of messages that were exported, or sent back from `routerdlq`.

use fe2o3_amqp::types::messaging::{ApplicationProperties, MessageAnnotations, Properties};
use fe2o3_amqp::types::primitives::Timestamp;

use super::*;
use crate::harness::eventually;

#[tokio::test(flavor = "multi_thread")]
async fn an_export_and_an_import_keep_every_section() {
    let node = Node::new("r").with_amqp("").with_queues(&["a", "b"]).started();
    let mut client = Client::of(&node, "c").await;
    let message = Message::builder()
        .header(Header { durable: true, ..Header::default() })
        .message_annotations(MessageAnnotations::builder().insert("x-own", 1u8).build())
        .properties(Properties::builder().message_id(7u64).group_sequence(3).build())
        .application_properties(ApplicationProperties::builder().insert("short", 5i16).build())
        .value(vec![Value::Ubyte(1), Value::Symbol("two".into())])
        .build();
    client.sender("a").await.send(message).await.unwrap();
    let export = node.sh("queue export a").success();
    node.spawn(&["queue", "import", "b"], &export).finish().success();
    let original = next(&mut client.receiver("a", "a").await).await;
    let imported = next(&mut client.receiver("b", "b").await).await;
    assert!(original.message().application_properties.is_some());
    assert_eq!(imported.message(), original.message());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_sent_back_after_its_expiry_does_not_say_that_it_has_expired() {
    let node = Node::new("r")
        .with_amqp("")
        .with_queues(&["q dead-letter-expired='true'", "other"])
        .started();
    let mut client = Client::of(&node, "c").await;
    let (mut sender, expiry) =
        (client.sender("q").await, jiff::Timestamp::now().as_millisecond() + 300);
    for text in ["moved", "redriven"] {
        let properties =
            Properties::builder().absolute_expiry_time(Timestamp::from(expiry)).subject("s");
        sender
            .send(Message { properties: Some(properties.build()), ..durable(text) })
            .await
            .unwrap();
    }
    eventually("both had expired", || node.depth("routerdlq") == 2);
    node.sh("queue move routerdlq other --limit 1").success();
    node.sh("queue redrive").success();
    for (queue, text) in [("other", "moved"), ("q", "redriven")] {
        let delivery = next(&mut client.receiver(queue, queue).await).await;
        let properties = delivery.message().properties.clone().unwrap();
        assert_eq!(text_of(&delivery), text);
        assert_eq!((properties.absolute_expiry_time, properties.subject), (None, Some("s".into())));
    }
}
