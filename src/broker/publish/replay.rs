//! Sends retained values to sessions, under the same rules as live messages.

use std::ops::Bound;
use std::sync::Arc;

use super::enqueue::Enqueue;
use super::pipeline::Pipeline;
use super::publication::PublicationWriter;
use super::route::{Origin, is_blocked};
use crate::broker::drops::DropReason;
use crate::broker::queue::{Queue, Room};
use crate::broker::retained::STEP_VALUES;
use crate::broker::subscriptions::FilterOptions;
use crate::message::{Batch, Field, Message, Millis, is_transit_note};
use crate::names::RouterName;
use crate::store::{Ticket, Urgency};
use crate::topic::{Pattern, Topic, TopicBuf};

/// How far the sending of the retained values for one new filter has come. It goes in steps.
pub struct Replay {
    pattern: Pattern,
    options: FilterOptions,
    /// The last topic that was looked at.
    after: Option<TopicBuf>,
}

impl Replay {
    pub fn new(pattern: Pattern, options: FilterOptions) -> Self {
        Self { pattern, options, after: None }
    }
}

fn write_replay(writer: &mut PublicationWriter, message: &Message<'_>, options: FilterOptions) {
    let mark = Field::Replay(options.qos, options.id);
    let fields: Vec<Field> =
        message.fields().filter(|field| !is_transit_note(field)).chain([mark]).collect();
    writer.push(message.topic().root(), &message.draft_with_fields(&fields));
}

impl Pipeline {
    /// Puts the next values into a session's queue. Returns whether there may be more, and the
    /// ticket of these.
    pub(in crate::broker) fn replay(
        &self,
        queue: &Arc<Queue>,
        replay: &mut Replay,
        now: Millis,
    ) -> (bool, Ticket) {
        let (rules, mut writer) = (self.routes.authorizer.rules(), PublicationWriter::default());
        let (retained, prefix) = (self.retained.lock(), replay.pattern.prefix());
        let from = replay.after.take().map(Bound::Excluded).or(prefix.clone().map(Bound::Included));
        let is_below_prefix = |topic: &TopicBuf| {
            prefix.as_ref().is_none_or(|prefix| {
                topic.as_topic().self_and_ancestors().any(|above| above == prefix.as_topic())
            })
        };
        let stays_here =
            rules.attributes_at(prefix.as_ref().map(TopicBuf::as_topic)).keeps_subscriptions_here;
        let would_be_sent = |origin: &RouterName, topic: Topic<'_>| {
            let filter = rules.config.topics.announce_filter(origin);
            *origin == rules.config.name
                || (!stays_here && filter.is_none_or(|filter| filter.roots.passes(topic.root())))
        };
        let values = retained.starting_at(from.unwrap_or(Bound::Unbounded));
        for (seen, (name, message, origin)) in
            (1..).zip(values.take_while(|(topic, ..)| is_below_prefix(topic)))
        {
            let topic = name.as_topic();
            if !message.body.is_empty()
                && message.expiry > now
                && replay.pattern.matches(topic)
                && would_be_sent(origin, topic)
                && !is_blocked(prefix.as_ref(), topic, rules.attributes_at(Some(topic)))
                && queue.is_entitled_to(topic, topic, &rules)
            {
                write_replay(&mut writer, &message, replay.options);
            }
            if writer.is_full() || seen == STEP_VALUES {
                replay.after = Some(name.clone());
                break;
            }
        }
        (replay.after.is_some(), self.put(queue, writer))
    }

    /// Takes in a page of values that was fetched from another router. Each comes with whether no
    /// lane has carried it here. Such a value is also sent to the sessions that subscribed while it
    /// was on its way, or while the routers were cut off.
    pub fn retain_fetched(&self, router: &RouterName, values: Vec<(Batch, bool)>) {
        let mut retained = self.retained.lock();
        for (value, is_unsent) in values {
            let Some(put) = retained.retain_remote(value.clone(), router) else { continue };
            self.store().journal().submit([put], Urgency::Lazy);
            if is_unsent && !value.get(0).body.is_empty() {
                self.replay_to_subscribers(&value.get(0), router);
            }
        }
    }

    fn replay_to_subscribers(&self, message: &Message<'_>, router: &RouterName) {
        let rules = self.routes.authorizer.rules();
        let policy = self.routes.policy(message.topic().root());
        let matches = self.routes.matches(message.topic(), None, &Origin::Router(router.clone()));
        for subscription in matches.subscriptions.into_values().flatten() {
            let Some(options) = subscription.options.filter(|options| options.wants_retained)
            else {
                continue;
            };
            let (queue, hard_limit) = (&subscription.queue, subscription.hard_limit(&rules));
            match queue.room(queue.rule_without_waiting(message.class, &policy, hard_limit)) {
                Room { count: 0, is_limited_by_memory: true } => {
                    queue.count_drops(DropReason::Overflow, 1)
                }
                Room { count: 0, .. } => queue.count_drops(DropReason::QueueFull, 1),
                _ => {
                    let mut writer = PublicationWriter::default();
                    write_replay(&mut writer, message, options);
                    self.put(queue, writer);
                }
            }
        }
    }

    fn put(&self, queue: &Arc<Queue>, writer: PublicationWriter) -> Ticket {
        let mut enqueue = Enqueue::default();
        enqueue.add_all(&writer.finish(self.budget()), queue);
        enqueue.submit(self.store().journal(), Vec::new)
    }
}
