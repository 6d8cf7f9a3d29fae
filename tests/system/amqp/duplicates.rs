//! `duplicate-window` with AMQP's four types of id.

use fe2o3_amqp::types::messaging::{MessageId, Properties};
use fe2o3_amqp::types::primitives::{Binary, Uuid};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_id_of_any_type_is_recognised_and_is_not_taken_for_one_of_another_type() {
    let node = Node::new("r").with_amqp("").with_queues(&["q duplicate-window='600000'"]).started();
    let mut client = Client::of(&node, "c").await;
    let mut sender = client.sender("q").await;
    let ids = [
        MessageId::Ulong(7),
        MessageId::String("7".into()),
        MessageId::Binary(Binary::from(vec![7; 16])),
        MessageId::Uuid(Uuid::from([7; 16])),
    ];
    for (number, id) in ids.iter().chain(&ids).enumerate() {
        let properties = Properties { message_id: Some(id.clone()), ..Properties::default() };
        let message = Message { properties: Some(properties), ..durable(number) };
        assert!(sender.send(message).await.unwrap().is_accepted());
    }
    assert_eq!((node.depth("q"), node.get("q", 4)), (4, "0\n1\n2\n3\n".into()));
}
