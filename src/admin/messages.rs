//! Publishes one message, and watches a topic. Both act as a client with the identity of the
//! administrator, so topic attributes and deny records apply.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value as Json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::api::{self, AdminError, Administrator, JsonBody, Operation, Part, Routes};
use super::handles::CommitWaiter;
use super::queues::preview;
use crate::access::Identity;
use crate::broker::client::{ClientApi, PublicationBuilder, RefusalCode, Subscriber};
use crate::broker::{BrokerError, Closed, Delivery, Publication, SubscriptionSpec};
use crate::message::{Class, Field, MessageDraft, Millis, Priority, Tally, Value};
use crate::selector::Selector;
use crate::tasks::Tasks;
use crate::topic::{Pattern, TopicBuf};

const FLOW_CONTROL_TIMEOUT: Duration = Duration::from_secs(10);
/// A watch sends one line of JSON this often, with at most `MESSAGES_PER_LINE` messages in it.
const LINE_INTERVAL: Duration = Duration::from_millis(250);
const MESSAGES_PER_LINE: usize = 25;
/// How much a watch takes from its queue at a time.
const BATCH: Tally = Tally { count: 4096, bytes: 1 << 20 };

fn property_value(json: &Json) -> Result<Value<'_>, AdminError> {
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Int)
        }
        Json::String(text) => Value::Text(text),
        _ => {
            return Err(AdminError::invalid("a property is a string, a number, a boolean or null"));
        }
    })
}

impl api::NewMessage {
    /// Makes a publication of this one message.
    pub(super) fn to_publication(
        &self,
        mut builder: PublicationBuilder<'_>,
    ) -> Result<Publication, AdminError> {
        let topic = TopicBuf::dotted(&self.topic).map_err(AdminError::invalid)?;
        let priority = Priority::new(self.priority)
            .ok_or_else(|| AdminError::invalid("the priority must be from 0 to 9"))?;
        let predicate =
            builder.is_predicate(&self.topic).then_some(Ok(Field::Predicate(&self.topic)));
        let properties = self
            .properties
            .iter()
            .map(|(name, json)| Ok(Field::Property(name, property_value(json)?)));
        let fields: Vec<Field> =
            predicate.into_iter().chain(properties).collect::<Result<_, AdminError>>()?;
        let class = Class { priority, persistent: self.persistent.unwrap_or(true) };
        let (draft, now) =
            (MessageDraft::new(topic.as_topic(), class, self.body.as_bytes()), Millis::now());
        builder.push(&MessageDraft { time: now, fields: &fields, ..draft }, now);
        Ok(builder.finish())
    }
}

/// The part behind `/messages` and `/watch`.
pub struct MessageAdmin {
    pub clients: Arc<ClientApi>,
    pub commits: CommitWaiter,
    pub tasks: Tasks,
}

impl MessageAdmin {
    async fn publish(
        &self,
        who: Arc<Identity>,
        message: &api::NewMessage,
    ) -> Result<(), AdminError> {
        let mut publisher = self.clients.publisher(who);
        let publication = message.to_publication(self.clients.publication_by(&publisher))?;
        let accepted = poll_fn(|context| publisher.poll_publish(&publication, context.waker()));
        let receipt = tokio::time::timeout(FLOW_CONTROL_TIMEOUT, accepted).await.map_err(|_| {
            AdminError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "not published: flow control holds this root topic back",
            )
        })?;
        self.commits.wait_for(receipt.ticket).await?;
        let Some(refusal) = receipt.refusals.into_iter().next() else { return Ok(()) };
        let status = match refusal.code {
            RefusalCode::Invalid => StatusCode::BAD_REQUEST,
            RefusalCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            RefusalCode::NotAuthorized | RefusalCode::Disabled => StatusCode::FORBIDDEN,
            RefusalCode::NoSuchQueue => StatusCode::NOT_FOUND,
            RefusalCode::QueueFull | RefusalCode::DiskFull | RefusalCode::UnknownOutcome => {
                StatusCode::CONFLICT
            }
        };
        Err(AdminError::new(status, refusal.reason))
    }

    fn watch(&self, who: Arc<Identity>, watch: &api::Watch) -> Result<Response, AdminError> {
        let spec = SubscriptionSpec {
            pattern: Pattern::dotted(&watch.topic).map_err(AdminError::invalid)?,
            selector: Selector::parse(watch.selector.as_deref().unwrap_or_default())
                .map_err(AdminError::invalid)?,
            no_local: false,
        };
        let subscriber = self
            .tasks
            .span()
            .in_scope(|| self.clients.subscribe(who, spec))
            .map_err(BrokerError::from)?;
        let (lines, body) = mpsc::channel(2);
        self.tasks.spawn(async move { _ = relay(subscriber, lines).await });
        Ok((
            [(header::CONTENT_TYPE, "application/x-ndjson")],
            Body::from_stream(ReceiverStream::new(body)),
        )
            .into_response())
    }
}

/// Takes every message as soon as it arrives, so that no publisher waits for the watcher. It passes
/// on those that fit into the next line, and counts the others.
async fn relay(
    subscriber: Subscriber,
    lines: mpsc::Sender<serde_json::Result<String>>,
) -> Result<(), Closed> {
    let (mut ticks, mut line) = (tokio::time::interval(LINE_INTERVAL), api::Watched::default());
    subscriber.grant(BATCH.count);
    loop {
        tokio::select! {
            biased;
            () = lines.closed() => return Ok(()),
            _ = ticks.tick() => {
                if let Ok(permit) = lines.try_reserve() {
                    permit.send(serde_json::to_string(&std::mem::take(&mut line)).map(|json| json + "\n"));
                }
            }
            taken = poll_fn(|context| subscriber.poll_take(BATCH, Millis::now(), context.waker())) => {
                let (deliveries, before) = (taken?, line.messages.len());
                line.messages.extend(deliveries.iter().flat_map(preview).take(MESSAGES_PER_LINE - before));
                let count: u64 = deliveries.iter().map(|delivery| delivery.tally().count).sum();
                line.skipped += count - (line.messages.len() - before) as u64;
                subscriber.ack_and_renew(deliveries.iter().map(Delivery::tags))?;
                tokio::task::yield_now().await;
            }
        }
    }
}

pub fn routes(routes: &mut Routes<MessageAdmin>) {
    routes.add(
        Operation::post("/messages", "Publish a message")
            .takes::<api::NewMessage>()
            .status(StatusCode::NO_CONTENT),
        async |messages: Part<MessageAdmin>,
               who: Administrator,
               body: JsonBody<api::NewMessage>| {
            messages.publish(who.0, &body?.0).await.map(|()| StatusCode::NO_CONTENT)
        },
    );
    routes.add(
        Operation::post("/watch", "A sample of a topic's messages, a line at a time")
            .takes::<api::Watch>()
            .gives_as::<api::Watched>("application/x-ndjson"),
        async |messages: Part<MessageAdmin>, who: Administrator, body: JsonBody<api::Watch>| {
            messages.watch(who.0, &body?.0)
        },
    );
}
