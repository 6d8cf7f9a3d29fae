//! A program written against the first release's `martlet::client` and `martlet::proto::v1`. It uses
//! every public item of both, so it stops compiling if one is lost. Add to it, and change nothing.
//!
//! The release lets structs gain fields, so each is built with `..Default::default()`.
#![allow(clippy::needless_update)]

use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use martlet::client::{
    Client, Delivery, Error, Message, Persistence, Property, Publisher, Refusal, RefusalCode,
    Subscriber, Subscription, Tls, Value,
};
use martlet::proto::v1::broker_client::BrokerClient;
use martlet::proto::v1::{
    self, publish_request, publish_response, subscribe_request, subscribe_response,
};
use tokio::net::TcpSocket;
use tonic::codec::CompressionEncoding;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};

/// Builds a generated struct from the fields that the release has.
macro_rules! build {
    ($name:ident { $($field:ident: $value:expr),* $(,)? }) => {
        v1::$name { $($field: $value,)* ..Default::default() }
    };
}

#[track_caller]
fn assert_round_trip<M: prost::Message + Clone + Debug + Default + PartialEq>(message: M) {
    assert_eq!(M::decode(&*message.encode_to_vec()).unwrap(), message);
}

#[test]
fn the_builders_fill_in_the_generated_message() {
    let built: v1::Message = Message::new("orders.eu", "two kettles")
        .with_persistence(Persistence::NonPersistent)
        .with_priority(7)
        .with_ttl(Duration::from_micros(1500))
        .with_property("total", 40);
    let total: Property =
        build!(Property { name: "total".into(), value: Some(v1::property::Value::Integer(40)) });
    let expected = build!(Message {
        topic: "orders.eu".into(),
        body: Bytes::from("two kettles"),
        persistence: 1,
        priority: Some(7),
        ttl_ms: 2,
        time_ms: 0,
        properties: vec![total],
        id: String::new(),
        correlation_id: Bytes::new(),
        reply_to: String::new(),
        content_type: String::new(),
        r#type: String::new(),
        queue: String::new(),
    });
    assert_eq!(built, expected);
    assert_eq!((built.priority(), built.persistence()), (7, v1::Persistence::NonPersistent));
    assert_eq!((built.property("total"), built.property("tax")), (Some(&Value::Integer(40)), None));
    assert_round_trip(built);

    let mut job = Message::to_queue("jobs@east", vec![1, 2]);
    assert_eq!((&*job.queue, &*job.topic), ("jobs@east", ""));
    job.set_persistence(Persistence::AsTopic);
    assert_eq!(job.persistence, 2);
}

#[test]
fn rust_values_convert_to_property_values() {
    assert_eq!(Value::from("a"), Value::Text("a".into()));
    assert_eq!(Value::from(String::from("a")), Value::Text("a".into()));
    assert_eq!(Value::from(-1_i32), Value::Integer(-1));
    assert_eq!(Value::from(i64::MAX), Value::Integer(i64::MAX));
    assert_eq!(Value::from(2.5), Value::Number(2.5));
    assert_eq!(Value::from(true), Value::Flag(true));
    assert_eq!(Value::from(Bytes::from("a")), Value::Binary("a".into()));
}

#[test]
fn enums_keep_their_numbers_and_names() {
    let persistences = [Persistence::Persistent, Persistence::NonPersistent, Persistence::AsTopic];
    for (number, persistence) in (0..).zip(persistences) {
        assert!(Persistence::is_valid(number));
        assert_eq!(Persistence::try_from(number), Ok(persistence));
        assert_eq!(Persistence::from_str_name(persistence.as_str_name()), Some(persistence));
    }
    let codes: [v1::RefusalCode; 9] = [
        RefusalCode::Unspecified,
        RefusalCode::Invalid,
        RefusalCode::TooLarge,
        RefusalCode::NotAuthorized,
        RefusalCode::DiskFull,
        RefusalCode::QueueFull,
        RefusalCode::UnknownOutcome,
        RefusalCode::Disabled,
        RefusalCode::NoSuchQueue,
    ];
    for (number, code) in (0..).zip(codes) {
        assert_eq!(i32::from(code), number);
        assert_eq!(RefusalCode::from_str_name(code.as_str_name()), Some(code));
    }
}

#[test]
fn every_request_and_response_survives_encoding() {
    let message = Message::new("t", "body");
    for kind in [
        publish_request::Kind::Open(build!(OpenPublisher {
            client_id: "c".into(),
            producer_id: "p".into(),
            response_as_topic: true
        })),
        publish_request::Kind::Batch(build!(PublishBatch {
            first_sequence: 1,
            topic: "t".into(),
            messages: vec![message.clone()]
        })),
        publish_request::Kind::Finish(build!(FinishPublisher {})),
    ] {
        assert_round_trip(build!(PublishRequest { kind: Some(kind) }));
    }
    for kind in [
        publish_response::Kind::Opened(build!(PublisherOpened {
            last_sequence: 1,
            max_message_bytes: 2,
            run: 3
        })),
        publish_response::Kind::Ack(build!(PublishAck {
            through_sequence: 1,
            refusals: vec![Refusal::default()]
        })),
        publish_response::Kind::Taken(1),
    ] {
        assert_round_trip(build!(PublishResponse { kind: Some(kind) }));
    }
    let open = build!(OpenSubscription {
        topic: "t".into(),
        client_id: "c".into(),
        durable_name: "d".into(),
        selector: "total > 1".into(),
        no_local: true,
        credit: 1,
        auto_ack: true,
        queue: "q".into(),
        browse: true,
    });
    let flow = build!(Flow {
        credit: 1,
        ack_through: 2,
        ack: vec![3],
        release: vec![4],
        confirm: 5,
        reject: vec![6]
    });
    for kind in [subscribe_request::Kind::Open(open), subscribe_request::Kind::Flow(flow)] {
        assert_round_trip(build!(SubscribeRequest { kind: Some(kind) }));
    }
    let delivery = build!(Delivery { message: Some(message), sequence: 1, redeliveries: 2 });
    for kind in [
        subscribe_response::Kind::Subscribed(build!(Subscribed {
            queue: "q".into(),
            queue_token: 1
        })),
        subscribe_response::Kind::Batch(build!(DeliveryBatch {
            first_tag: 1,
            topic: "t".into(),
            deliveries: vec![delivery]
        })),
        subscribe_response::Kind::Confirmed(1),
    ] {
        assert_round_trip(build!(SubscribeResponse { kind: Some(kind) }));
    }
    assert_round_trip(build!(UnsubscribeRequest {
        client_id: "c".into(),
        durable_name: "d".into()
    }));
    assert_round_trip(build!(UnsubscribeResponse {}));

    let descriptors: &'static [u8] = v1::FILE_DESCRIPTOR_SET;
    assert!(String::from_utf8_lossy(descriptors).contains("martlet/v1/broker.proto"));
}

#[test]
fn errors_keep_their_text() {
    let mut refusal: Refusal = build!(Refusal {
        first_sequence: 3,
        count: 2,
        code: 0,
        reason: "the queue is full".into()
    });
    refusal.set_code(RefusalCode::QueueFull);
    assert_eq!(refusal.code(), RefusalCode::QueueFull);
    let refused: Box<dyn std::error::Error + Send + Sync> = Error::Refused(refusal).into();
    assert_eq!(refused.to_string(), "messages 3 to 4 were refused: the queue is full");

    let rejected = Error::Rejected { code: Code::NotFound, message: "no such durable".into() };
    assert_eq!(rejected.to_string(), "no such durable");
}

#[test]
fn a_client_shows_no_secret_when_it_is_printed() {
    let tls = Tls::with_ca("authority").certificate("chain", b"private key");
    let client = Client::new(vec![String::from("a:1")]).tls(Tls::with_system_roots()).tls(tls);
    let printed = format!("{:?}", client.user("u", "secret"));
    // The last is "u:secret" in Base64.
    for secret in ["private key", "secret", "dTpzZWNyZXQ"] {
        assert!(!printed.contains(secret), "{printed}");
    }
}

#[tokio::test]
async fn every_call_fails_at_once_when_no_router_listens() {
    // Bound but not listening, so that the port refuses connections and nobody else can take it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let client = Client::new([&address])
        .client_id("shop")
        .response_as_topic(true)
        .reconnect_for(Duration::from_secs(3600))
        .max_in_flight(16);

    let mut errors = vec![client.publisher().await.err(), client.unsubscribe("d").await.err()];
    for subscription in [
        Subscription::new("orders").durable("d").selector("total > 1").no_local(true),
        Subscription::resuming("d").prefetch(8),
        Subscription::to_queue("jobs").browse(true).limit(1),
    ] {
        errors.push(client.subscribe(subscription).await.err());
    }
    for error in errors {
        let Some(Error::Unreachable { servers, cause }) = error else { panic!("{error:?}") };
        assert_eq!(servers, address);
        assert!(cause.contains("refused"), "{cause}");
    }
}

/// The calls that need a router. They are compiled, and never run.
#[expect(dead_code)]
mod compiled_only {
    use super::*;

    fn shareable<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}

    fn movable<T: Send + Sync + Unpin + 'static>() {}

    fn spawnable(_: impl Future + Send + 'static) {}

    fn traits(client: Client, channel: Channel) {
        shareable::<(Client, Delivery, Error, Message, Subscription, Tls)>();
        movable::<(Publisher, Subscriber)>();
        spawnable(publish(client.clone()));
        spawnable(subscribe(client));
        spawnable(call_the_stub(channel));
    }

    async fn publish(client: Client) -> Result<(), Error> {
        let mut publisher: Publisher = client.publisher().await?;
        let _: (usize, u64) = (publisher.max_message_bytes(), publisher.settled());
        let () = publisher.ready().await?;
        let _: u64 = publisher.send(Message::default()).await?;
        let () = publisher.publish(Message::default()).await?;
        let () = publisher.flush().await?;
        publisher.close().await
    }

    async fn subscribe(client: Client) -> Result<(), Error> {
        let mut subscriber: Subscriber = client.subscribe(Subscription::new("t")).await?;
        let _: &str = subscriber.queue();
        let _: Option<Delivery> = subscriber.next_ready();
        let _: Option<Delivery> = subscriber.next_within(Duration::ZERO).await?;
        let delivery: Delivery = subscriber.next().await?;
        subscriber.ack(&delivery);
        subscriber.release(&delivery);
        subscriber.reject(&delivery);
        let _: (Message, u64, u32) = (delivery.message, delivery.sequence, delivery.redeliveries);
        subscriber.close().await?;
        client.unsubscribe("d").await
    }

    async fn call_the_stub(channel: Channel) -> Result<(), Status> {
        let _: Result<BrokerClient<Channel>, _> = BrokerClient::connect("").await;
        let _ = BrokerClient::with_origin(channel.clone(), Default::default());
        let _ = BrokerClient::with_interceptor(channel.clone(), Ok::<Request<()>, Status>);
        let _ = |stub: BrokerClient<Channel>, encoding: CompressionEncoding| {
            stub.send_compressed(encoding).accept_compressed(encoding)
        };
        let mut stub =
            BrokerClient::new(channel).max_decoding_message_size(1).max_encoding_message_size(1);
        let _: Response<Streaming<v1::PublishResponse>> =
            stub.publish(tokio_stream::empty::<v1::PublishRequest>()).await?;
        let _: Response<Streaming<v1::SubscribeResponse>> =
            stub.subscribe(tokio_stream::empty::<v1::SubscribeRequest>()).await?;
        let _: Response<v1::UnsubscribeResponse> =
            stub.unsubscribe(v1::UnsubscribeRequest::default()).await?;
        Ok(())
    }
}
