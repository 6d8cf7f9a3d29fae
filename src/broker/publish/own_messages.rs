//! The messages that the router publishes by itself: wills, and those under `$SYS`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::pipeline::Pipeline;
use super::publication::PublicationWriter;
use super::route::Origin;
use crate::access::Identity;
use crate::broker::drops::DropReason;
use crate::broker::subscriptions::Will;
use crate::message::{Class, Field, MessageDraft, Millis};
use crate::names::ClientId;
use crate::store::Ticket;
use crate::topic::{SYSTEM_ROOT, Topic, TopicBuf};

const NOTIFICATION_TOPIC: &str = "$SYS\0DisconnectedClientNotification";

impl Pipeline {
    /// Publishes the wills that the sessions have collected. The caller must hold no lock of theirs.
    /// Once the ticket is committed, every will that was due before this call is in its queues, even
    /// one that another thread has taken.
    pub(in crate::broker) fn publish_due_wills(self: &Arc<Self>, now: Millis) -> Ticket {
        let mut last_will = self.last_will.lock();
        for (client, will) in self.subscriptions.sessions.take_due_wills() {
            match self.publish_will(&client, &will, now) {
                Some(ticket) => *last_will = ticket.max(*last_will),
                None => _ = self.routes.queues.drops().add(DropReason::Refused, 1),
            }
        }
        *last_will
    }

    /// Publishes under the rights that the client has now. `None` if the will was refused.
    fn publish_will(
        self: &Arc<Self>,
        client: &ClientId,
        will: &Will,
        now: Millis,
    ) -> Option<Ticket> {
        let batch = will.message()?;
        let message = batch.get(0);
        let restamp = |field| match field {
            Field::Retain(_) => Field::Retain(self.retained.next_stamp(now)),
            other => other,
        };
        let fields: Vec<Field> = message.fields().map(restamp).collect();
        let ttl = will.ttl_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let expiry = ttl.map_or(Millis::NEVER, |ttl| now + ttl);
        let mut publisher = self.publisher(will.publisher.clone().of_client(client));
        let mut builder = self.publication_by(&publisher);
        let draft = MessageDraft { time: now, expiry, ..message.draft_with_fields(&fields) };
        builder.push_scheduled(&draft, will.schedule.unwrap_or_default(), now);
        let receipt = publisher.publish_now(&builder.finish());
        receipt.refusals.is_empty().then_some(receipt.ticket)
    }

    /// Publishes a notification for each absent client that has had messages since the last call.
    pub(in crate::broker) fn notify_of_absent_clients(self: &Arc<Self>, now: Millis) {
        let mut arrivals = BTreeMap::new();
        for subscription in self.subscriptions.all() {
            let (count, queue) = (subscription.take_arrivals(), &subscription.queue);
            if count > 0 && !queue.has_consumers() {
                let (_, list) =
                    arrivals.entry(queue.id()).or_insert_with(|| (queue.owner(), Vec::new()));
                list.push(json!({"TopicString": subscription.spec.pattern.to_string(), "MessageCount": count}));
            }
        }
        let notifications = arrivals.into_values().map(|(owner, list)| {
            let body = json!({"ClientId": owner.client.as_str(), "UserID": owner.user, "MessagesArrived": list});
            (Topic::from_internal_unchecked(NOTIFICATION_TOPIC), body.to_string())
        });
        self.publish_own(notifications, &[Field::ContentType("application/json")], now);
    }

    /// The topic `$SYS/broker/NAME`, if a subscription on this router would get its messages.
    pub(in crate::broker) fn subscribed_sys_topic(&self, name: &str) -> Option<TopicBuf> {
        let topic = TopicBuf::slashed(&format!("{SYSTEM_ROOT}/broker/{name}")).ok()?;
        let matches =
            self.routes.matches(topic.as_topic(), None, &Origin::Client(ClientId::default()));
        (!matches.subscriptions.is_empty()).then_some(topic)
    }

    /// Publishes non-persistent messages as the router itself, with no check and no flow control.
    pub(in crate::broker) fn publish_own<'a>(
        self: &Arc<Self>,
        messages: impl IntoIterator<Item = (Topic<'a>, String)>,
        fields: &[Field<'_>],
        now: Millis,
    ) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let mut writer = PublicationWriter::default();
            while let Some((topic, body)) = messages.next_if(|_| !writer.is_full()) {
                let draft = MessageDraft::new(topic, Class::default(), body.as_bytes());
                writer.push(topic.root(), &MessageDraft { time: now, fields, ..draft });
            }
            self.publisher(Identity::default()).publish_now(&writer.finish(self.budget()));
        }
    }
}
