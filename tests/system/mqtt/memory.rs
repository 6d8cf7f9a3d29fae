//! The router's resident memory, when many clients of any protocol want the same large message.

use martlet::proto::v1::broker_client::BrokerClient;
use martlet::proto::v1::{
    OpenSubscription, SubscribeRequest, subscribe_request, subscribe_response,
};
use martlet::protocol::amqp::codec::code;
use tokio_stream::StreamExt;

use super::raw::*;
use crate::amqp;
use crate::harness::*;

const CLIENTS: usize = 30;
const BODY_BYTES: usize = 9 << 20;
/// A copy for each client of one protocol would be 270 MiB, and one for each thread that reads
/// backlogs would be 72 MiB.
const MAX_GROWTH_MIB: u64 = 60;

fn status_mib(node: &Node, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.process().id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

#[tokio::test(flavor = "multi_thread")]
async fn one_large_message_is_in_memory_once_however_many_clients_are_being_sent_it() {
    let names = Vec::from_iter((0..CLIENTS).map(|number| format!("n{number}")));
    let durable =
        |name| format!("<durables name='c${name}' clientid='c' durablename='{name}' topic='t'/>");
    let durables: String = names.iter().map(durable).collect();
    let node = Node::new("r").with_mqtt("").with_amqp("");
    let mut node =
        node.with_topics(&format!("<usage><durables>{durables}</durables></usage>")).started();
    let queues = Vec::from_iter(names.iter().map(|name| {
        format!("DEFINE QLOCAL('{name}')\nDEFINE SUB('{name}') TOPICSTR('t') DEST('{name}')\n")
    }));
    node.spawn(&["mqsc"], &queues.concat()).finish().success();
    names.iter().for_each(|name| drop(Raw::connect(&node, name, LASTING).subscribed("t", 1)));
    let body = String::from_iter((0..BODY_BYTES).map(|at| char::from(b'a' + (at % 23) as u8)));
    Raw::connect(&node, "p", &[]).publish("t", &body, false);
    node.stop();
    node.start();
    let before = status_mib(&node, "VmHWM");

    // None of them reads the body yet, so the router has all of it still to send.
    let mut mqtt = Vec::from_iter(names.iter().map(|name| Raw::connect(&node, name, LASTING)));
    let mut amqp = Vec::new();
    let mut grpc = Vec::new();
    for name in &names {
        let client = amqp.push_mut(amqp::raw::Raw::open(&node, 0, 1));
        client.attach("r", 0, true, Some(name));
        client.flow((0, 1), (0, 0, 1), false);
        client.expect(code::FLOW);

        let open = OpenSubscription {
            client_id: "c".into(),
            durable_name: name.clone(),
            credit: 1,
            ..Default::default()
        };
        let open = SubscribeRequest { kind: Some(subscribe_request::Kind::Open(open)) };
        let client = BrokerClient::connect(format!("http://{}", node.server())).await.unwrap();
        let requests = tokio_stream::once(open).chain(tokio_stream::pending());
        grpc.push(
            client
                .max_decoding_message_size(2 * BODY_BYTES)
                .subscribe(requests)
                .await
                .unwrap()
                .into_inner(),
        );
    }
    eventually("every queue had sent it", || {
        let queues = node.ask("status")["queues"].clone();
        queues.as_array().unwrap().iter().filter(|queue| queue["unacknowledged"] == 1).count()
            == 3 * CLIENTS
    });
    let growth = status_mib(&node, "VmHWM") - before;
    assert!(growth < MAX_GROWTH_MIB, "{growth} MiB");

    assert!(mqtt[0].expect(PUBLISH).payload() == body);
    let mut received = amqp[0].expect(code::TRANSFER).payload().to_vec();
    amqp[0].flow((1, 100_000), (0, 1, 0), true);
    while received.len() < BODY_BYTES {
        received.extend(amqp[0].expect(code::TRANSFER).payload());
    }
    assert!(received.ends_with(body.as_bytes()));
    grpc[0].message().await.unwrap();
    let response = grpc[0].message().await.unwrap().unwrap().kind;
    let Some(subscribe_response::Kind::Batch(batch)) = response else { panic!("no batch") };
    assert!(batch.deliveries[0].message.as_ref().unwrap().body == body);
}
