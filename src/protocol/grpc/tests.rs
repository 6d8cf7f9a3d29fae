//! Tests the in-place decoder and encoder against prost.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message as _;

use super::inbound::{BatchReader, Request};
use super::outbound;
use crate::broker::Delivery;
use crate::broker::testing::TestBroker;
use crate::message::{Millis, Seq};
use crate::proto::v1::{self, property::Value, publish_request, subscribe_response};
use crate::protocol::buffer::SendBuffer;

fn bytes(most: usize) -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..most).prop_map(Bytes::from)
}

fn message() -> impl Strategy<Value = v1::Message> {
    let value = prop_oneof![
        ".{0,3}".prop_map(Value::Text),
        any::<i64>().prop_map(Value::Integer),
        (-1e9..1e9).prop_map(Value::Number),
        any::<bool>().prop_map(Value::Flag),
        bytes(3).prop_map(Value::Binary),
    ];
    let property = (".{0,3}", proptest::option::of(value))
        .prop_map(|(name, value)| v1::Property { name, value });
    let extras =
        proptest::option::of((vec(property, 0..3), [".{0,2}"; 4], bytes(3), 0..1u64 << 40));
    (prop_oneof!["t", "t\\.é"], bytes(300), prop_oneof![Just(5), 1..u64::MAX], extras).prop_map(
        |(topic, body, time_ms, extras)| {
            let (properties, [id, reply_to, content_type, r#type], correlation_id, ttl_ms) =
                extras.unwrap_or_default();
            v1::Message {
                topic,
                body,
                priority: Some(4),
                time_ms,
                ttl_ms,
                properties,
                id,
                correlation_id,
                reply_to,
                content_type,
                r#type,
                ..Default::default()
            }
        },
    )
}

fn request(messages: &[v1::Message]) -> Vec<u8> {
    let batch = v1::PublishBatch { messages: messages.into(), ..Default::default() };
    v1::PublishRequest { kind: Some(publish_request::Kind::Batch(batch)) }.encode_to_vec()
}

fn publish(bench: &TestBroker, request: &[u8]) {
    let Ok(Request::Batch(batch)) = Request::read(request) else { panic!("no batch") };
    let (mut reader, mut publication) =
        (BatchReader::new(&batch), bench.broker.pipeline.publication());
    batch.messages.iter().for_each(|message| reader.push(message, bench.now, &mut publication));
    assert_eq!(bench.offer(&publication.finish()).unwrap().refusals, []);
}

fn as_received(deliveries: &[Delivery], now: Millis) -> v1::DeliveryBatch {
    let (pieces, mut response) = (outbound::batch(deliveries, now), SendBuffer::default());
    let size = pieces.size;
    pieces.write(&mut response);
    let response = Vec::from(response.into_pieces()).concat();
    assert_eq!(response.len(), size);
    match v1::SubscribeResponse::decode(&response[..]).unwrap().kind {
        Some(subscribe_response::Kind::Batch(batch)) => batch,
        other => panic!("{other:?}"),
    }
}

#[test]
fn messages_with_the_same_headers_keep_their_own_sequences_and_bodies() {
    let bench = TestBroker::new("");
    let subscriber = bench.subscribe("t", "");
    let bodies = Vec::from_iter((0..600).map(|number| Bytes::from(number.to_string())));
    let message = |body| v1::Message { topic: "t".into(), body, ..Default::default() };
    publish(&bench, &request(&Vec::from_iter(bodies.iter().cloned().map(message))));

    let mut deliveries = bench.take(&subscriber, 600);
    for (first, redeliveries) in [(0, 0), (16_300, 1), ((1 << 56) - 5, 300)] {
        (deliveries[0].first_seq, deliveries[0].redeliveries) = (Seq(first), redeliveries);
        let received = as_received(&deliveries, bench.now).deliveries.into_iter();
        let received = received.map(|delivery| (delivery.sequence, delivery.message.unwrap().body));
        assert_eq!(Vec::from_iter(received), Vec::from_iter((first..).zip(bodies.clone())));
    }
}

#[test]
fn the_group_field_and_the_group_property_are_one() {
    let bench = TestBroker::new("");
    let subscriber = bench.subscribe("t", "");
    let with_property =
        |value: Value| v1::Message::new("t", "").with_property("JMSXGroupID", value);
    let messages = [
        v1::Message::new("t", "").with_group("a"),
        with_property("b".into()),
        with_property("replaced".into()).with_group("c"),
        with_property(7.into()),
    ];
    publish(&bench, &request(&messages));
    let received = as_received(&bench.take(&subscriber, 4), bench.now).deliveries.into_iter();
    let received = received.filter_map(|delivery| delivery.message);
    let expected =
        ["a", "b", "c"].map(|group| (group.to_owned(), with_property(group.into()).properties));
    assert_eq!(
        Vec::from_iter(received.map(|message| (message.group, message.properties))),
        [&expected[..], &[(String::new(), messages[3].properties.clone())]].concat()
    );
}

#[test]
fn a_small_request_cannot_stand_for_gigabytes_of_topics() {
    let is_read = |count, topic: &str| {
        let batch = v1::PublishBatch {
            topic: "t".repeat(32 << 10),
            messages: vec![v1::Message { topic: topic.into(), ..Default::default() }; count],
            ..Default::default()
        };
        let request = v1::PublishRequest { kind: Some(publish_request::Kind::Batch(batch)) };
        Request::read(&request.encode_to_vec())
            .map(drop)
            .map_err(|status| status.message().to_owned())
    };
    assert_eq!((is_read(513, ""), is_read(65_536, "own")), (Ok(()), Ok(())));
    assert!(is_read(514, "").unwrap_err().contains("at most 16 MiB"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn messages_are_delivered_as_they_were_published(first in vec(message(), 1..6), second in vec(message(), 0..3)) {
        let bench = TestBroker::new("");
        let subscriber = bench.subscribe("t", "");
        // Two encodings end to end are one message, merged.
        publish(&bench, &[request(&first), request(&second)].concat());

        let deliveries = bench.take(&subscriber, 100);
        let batch = as_received(&deliveries, bench.now);
        prop_assert_eq!((batch.first_tag, batch.deliveries[0].sequence), (1, deliveries[0].first_seq.0));
        let messages = batch.deliveries.into_iter().filter_map(|delivery| delivery.message);
        let named = messages.map(|message| if message.topic.is_empty() { v1::Message { topic: batch.topic.clone(), ..message } } else { message });
        prop_assert_eq!(Vec::from_iter(named), [first, second].concat());
    }

    #[test]
    fn a_damaged_request_is_read_as_prost_reads_it(messages in vec(message(), 1..3), flips in vec(any::<(usize, u8)>(), 40)) {
        let messages = Vec::from_iter(messages.iter().flat_map(|message| ["body", "twin"].map(|body| v1::Message { body: body.into(), ..message.clone() })));
        for (place, byte) in flips {
            let mut encoded = request(&messages);
            let place = place % encoded.len();
            encoded[place] = byte;
            let decoded = Request::read(&encoded).ok().map(|request| match request {
                Request::Batch(batch) => Vec::from_iter(batch.messages.iter().map(|message| (message.body.to_vec(), batch.headers[message.headers].priority, batch.headers[message.headers].time_ms))),
                _ => Vec::new(),
            });
            let expected = v1::PublishRequest::decode(&encoded[..]).ok().map(|request| match request.kind {
                Some(publish_request::Kind::Batch(batch)) => Vec::from_iter(batch.messages.iter().map(|message| (message.body.to_vec(), message.priority, message.time_ms))),
                _ => Vec::new(),
            });
            prop_assert_eq!(decoded, expected);
        }
    }
}
