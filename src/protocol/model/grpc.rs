//! The model's gRPC client. Its requests and responses pass in their encodings, without HTTP/2.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use prost::Message as _;
use tokio_stream::Stream;
use tonic::Status;

use super::client::*;
use crate::access::Identity;
use crate::broker::Broker;
use crate::broker::client::DEAD_LETTER_SOURCE;
use crate::broker::testing::client;
use crate::message::{Millis, Now};
use crate::proto::v1::{self, property, publish_request, publish_response, subscribe_response};
use crate::protocol::grpc::publish::{PublishRequests, PublishResponses};
use crate::protocol::grpc::subscription::{EndCause, Subscription};

/// The router's handling of some requests. Like its task, this waits while flow control holds a
/// publication back, which can happen in the middle of a batch.
type Handling = Pin<Box<dyn Future<Output = PublishRequests>>>;

async fn handle(
    mut handler: PublishRequests,
    requests: Vec<Vec<u8>>,
    now: Millis,
) -> PublishRequests {
    for request in requests {
        assert!(handler.handle(&request, || now).await.unwrap());
    }
    handler
}

pub struct Grpc {
    broker: Arc<Broker>,
    identity: Identity,
    /// Absent while `handling` has it.
    handler: Option<PublishRequests>,
    handling: Option<Handling>,
    responses: PublishResponses,
    requests: Vec<Vec<u8>>,
    /// The sequence and the number of each message that is not answered yet.
    awaited: VecDeque<(u64, u32)>,
    last_sequence: u64,
    subscription: Option<Subscription>,
}

impl Grpc {
    pub fn connect(broker: &Arc<Broker>, id: &str) -> Self {
        let identity = Identity { client: client(id), ..Identity::default() };
        let (handler, responses) =
            PublishRequests::open(&broker.clients, identity.clone(), &Default::default()).unwrap();
        let (requests, awaited, last_sequence, subscription) = Default::default();
        Self {
            broker: broker.clone(),
            identity,
            handler: Some(handler),
            handling: None,
            responses,
            requests,
            awaited,
            last_sequence,
            subscription,
        }
    }

    fn flow(&mut self, flow: v1::Flow) {
        self.subscription.as_mut().unwrap().apply(&flow).unwrap();
    }

    fn end(&mut self, cause: EndCause) {
        if let Some(mut subscription) = self.subscription.take() {
            subscription.end(cause);
        }
    }

    fn read_ack(&mut self, ack: v1::PublishAck, events: &mut Vec<Event>) {
        while let Some((sequence, number)) =
            self.awaited.pop_front_if(|(sequence, _)| *sequence <= ack.through_sequence)
        {
            let is_refused = ack.refusals.iter().any(|refusal| {
                (refusal.first_sequence..refusal.first_sequence + refusal.count).contains(&sequence)
            });
            events.push(if is_refused { Event::Refused(number) } else { Event::Accepted(number) });
        }
    }
}

fn read_batch(batch: v1::DeliveryBatch, events: &mut Vec<Event>) {
    for (handle, delivery) in (batch.first_tag..).zip(batch.deliveries) {
        let message = delivery.message.unwrap();
        let dead_from = message.properties.into_iter().find_map(|field| match field.value {
            Some(property::Value::Text(text)) if field.name == DEAD_LETTER_SOURCE => Some(text),
            _ => None,
        });
        let (copy, is_redelivery) =
            (CopyId { dead_from, ..CopyId::of_body(&message.body) }, delivery.redeliveries > 0);
        events.push(Event::Delivered(Delivery { handle, copy, is_redelivery, qos: 1 }));
    }
}

impl Client for Grpc {
    fn send(&mut self, messages: &[Message]) {
        let encode = |message: &Message| {
            self.last_sequence += 1;
            self.awaited.push_back((self.last_sequence, message.number));
            let key = Some(property::Value::Text(message.key.to_string()));
            let (queue, topic) = match message.target {
                Target::Queue(name) => (name, ""),
                Target::Topic => ("", TOPIC),
            };
            v1::Message {
                queue: queue.into(),
                topic: topic.into(),
                body: message.body().into(),
                persistence: if message.persistent {
                    v1::Persistence::Persistent
                } else {
                    v1::Persistence::NonPersistent
                }
                .into(),
                priority: Some(message.priority.into()),
                ttl_ms: message.ttl_seconds.map_or(0, |seconds| u64::from(seconds) * 1000),
                properties: vec![v1::Property { name: KEY.into(), value: key }],
                id: message.id().unwrap_or_default(),
                group: message.group().unwrap_or_default(),
                delay_ms: message.delay_ms().unwrap_or(0).into(),
                ..Default::default()
            }
        };
        let batch = v1::PublishBatch {
            messages: messages.iter().map(encode).collect(),
            ..Default::default()
        };
        self.requests.push(
            v1::PublishRequest { kind: Some(publish_request::Kind::Batch(batch)) }.encode_to_vec(),
        );
    }

    fn consume(&mut self, source: Source) {
        let mut open = v1::OpenSubscription {
            client_id: self.identity.client.as_str().into(),
            ..Default::default()
        };
        match source {
            Source::Queue(name, key) => (open.queue, open.selector) = (name.into(), selector(key)),
            Source::Durable(name) => open.durable_name = name.into(),
            Source::NonDurable | Source::Session => open.topic = TOPIC.into(),
        }
        self.subscription = Some(
            Subscription::open(&self.broker.clients, self.identity.clone().into(), &open).unwrap(),
        );
    }

    fn grant(&mut self, credit: u32) {
        self.flow(v1::Flow { credit, ..Default::default() });
    }

    fn settle(&mut self, handle: Handle, outcome: Outcome) {
        let mut flow = v1::Flow::default();
        match outcome {
            Outcome::Accept => flow.ack.push(handle),
            Outcome::Fail => flow.release.push(handle),
            Outcome::Reject => flow.reject.push(handle),
            Outcome::Release => panic!("gRPC's release counts as a failure"),
        }
        self.flow(flow);
    }

    fn stop_consuming(&mut self) {
        self.end(EndCause::Closed);
    }

    fn close(&mut self) {
        self.end(EndCause::Closed);
    }

    fn drop_connection(&mut self) {
        self.end(EndCause::Lost(Status::unknown("broken pipe")));
    }

    fn shut_down(&mut self, _: Now) {
        self.end(EndCause::Forced(Status::unavailable("stopping")));
    }

    fn exchange(&mut self, now: Now, waker: &Waker, events: &mut Vec<Event>) -> bool {
        let (mut context, mut is_busy) = (Context::from_waker(waker), false);
        if let Some(handler) = self.handler.take_if(|_| !self.requests.is_empty()) {
            let requests = std::mem::take(&mut self.requests);
            self.handling = Some(Box::pin(handle(handler, requests, now.wall)));
        }
        if let Some(Poll::Ready(handler)) =
            self.handling.as_mut().map(|handling| handling.as_mut().poll(&mut context))
        {
            (self.handler, self.handling) = (Some(handler), None);
            is_busy = !self.requests.is_empty();
        }
        while let Poll::Ready(Some(response)) =
            Pin::new(&mut self.responses).poll_next(&mut context)
        {
            if let Some(publish_response::Kind::Ack(ack)) = response.unwrap().kind {
                self.read_ack(ack, events);
            }
        }
        if let Some(Poll::Ready(response)) = self
            .subscription
            .as_mut()
            .map(|subscription| subscription.poll_response(now.wall, waker))
        {
            let bytes = Vec::from(response.unwrap().unwrap().encode().into_pieces()).concat();
            assert_eq!(bytes[1..5], (bytes.len() as u32 - 5).to_be_bytes());
            if let Some(subscribe_response::Kind::Batch(batch)) =
                v1::SubscribeResponse::decode(&bytes[5..]).unwrap().kind
            {
                read_batch(batch, events);
            }
            is_busy = true;
        }
        is_busy
    }
}
