//! Describes the queues of every kind, for `/queues`, `/durables`, the status and the metrics.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::access::Rules;
use crate::admin::api;
use crate::admin::api::paging::{Page, page, text_search};
use crate::admin::handles::Current;
use crate::broker::{Drops, Queue, QueueKind, Queues, Subscription, Subscriptions};
use crate::message::Millis;
use crate::names::RouterName;
use crate::topic::LaneRoot;

/// How long one request may spend on finding the ages of oldest messages.
const MAX_AGE_SEARCH: Duration = Duration::from_secs(3);

pub fn drops_by_reason(drops: &Drops) -> BTreeMap<String, u64> {
    drops.by_name().map(|(reason, count)| (reason.to_owned(), count)).collect()
}

/// For a lane, its root topic, and the router whose messages it holds if that is another.
pub fn root_and_origin(queue: &Queue) -> (Option<String>, Option<String>) {
    let QueueKind::Lane { root, .. } = queue.kind() else { return (None, None) };
    match LaneRoot::parse(root) {
        Some(LaneRoot { origin: Some(origin), root, .. }) => {
            (Some(root.into()), Some(origin.router.to_string()))
        }
        _ => (Some(root.to_string()), None),
    }
}

/// `feeds` are the subscriptions that put messages into the queue.
fn describe(queue: &Queue, feeds: &[&Subscription], rules: &Rules) -> api::Queue {
    let (spec, owner) = (feeds.first().map(|feed| &feed.spec), queue.owner());
    let patterns: Vec<String> = feeds.iter().map(|feed| feed.spec.pattern.to_string()).collect();
    let stats = queue.stats();
    let kind = match queue.kind() {
        _ if queue.has_moved() => "moved",
        QueueKind::NonDurable(_) => "non-durable",
        QueueKind::Durable(_) => "durable",
        QueueKind::Lane { root, .. } if LaneRoot::is_of_cluster(root) => "cluster-lane",
        QueueKind::Lane { .. } => "lane",
        QueueKind::DeadLetters => "dead-letters",
        QueueKind::Named(_) => "queue",
        QueueKind::Temporary { .. } => "temporary",
        QueueKind::Session { stored: true, .. } => "session",
        QueueKind::Session { .. } => "clean-session",
        QueueKind::Shared { .. } => "shared",
    };
    let (root, origin) = root_and_origin(queue);
    api::Queue {
        name: queue.name(),
        kind: kind.into(),
        client_id: client_id(queue),
        topic: spec.map(|_| patterns.join(" ")).or(root),
        origin,
        selector: spec.and_then(|spec| Some(spec.selector.as_ref()?.text().into())),
        no_local: spec.is_some_and(|spec| spec.no_local),
        waiting: stats.waiting.count,
        waiting_bytes: stats.waiting.bytes,
        unacknowledged: stats.unacknowledged,
        depth: stats.depth(),
        consumers: stats.consumers,
        enqueued: stats.enqueued,
        max_messages: match feeds {
            [] => stats.max_messages,
            _ => feeds.iter().filter_map(|feed| feed.max_messages(rules)).min(),
        },
        max_deliveries: stats.max_deliveries,
        user: owner.authenticated.then(|| owner.user.to_string()),
        drops: drops_by_reason(queue.drops()),
        paused: stats.is_paused,
        delayed: stats.delayed,
        oldest_message_age_ms: None,
        delivery: queue
            .delivery()
            .map(|settings| (&settings.attributes).into())
            .unwrap_or_default(),
    }
}

pub fn client_id(queue: &Queue) -> Option<String> {
    queue
        .kind()
        .client()
        .filter(|client| !client.is_anonymous())
        .map(|client| client.as_str().into())
}

/// For a lane, the router that it leads to.
pub fn lane_destination(queue: &Queue) -> Option<&RouterName> {
    match queue.kind() {
        QueueKind::Lane { router, .. } => Some(router),
        _ => None,
    }
}

/// A read-only view of all queues.
pub struct QueueList {
    pub current: Current,
    pub queues: Arc<Queues>,
    pub subscriptions: Arc<Subscriptions>,
}

impl QueueList {
    /// Every queue, in the order of the names. Only [`Self::add_ages`] gives them their ages.
    pub fn all(&self) -> Vec<api::Queue> {
        let (subscriptions, rules) = (self.subscriptions.all(), self.current.rules());
        let mut feeds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for subscription in &subscriptions {
            feeds.entry(subscription.queue.id()).or_default().push(&**subscription);
        }
        let describe = |queue: &Queue| {
            describe(queue, feeds.get(&queue.id()).map_or(&[], Vec::as_slice), &rules)
        };
        let mut queues: Vec<_> = self.queues.all().iter().map(|queue| describe(queue)).collect();
        queues.sort_by(|a, b| (&a.name, &a.topic).cmp(&(&b.name, &b.topic)));
        queues
    }

    /// Fills in the age of each queue's oldest message. That can read the disk, so pass only the
    /// queues that will be shown.
    ///
    /// The deepest go first. If time runs out, the rest are left with no age. A queue remembers what
    /// it has read, so the next request gets further.
    pub fn add_ages<'a>(&self, shown: impl IntoIterator<Item = &'a mut api::Queue>) {
        let mut shown = Vec::from_iter(shown.into_iter().filter(|queue| queue.depth > 0));
        if shown.is_empty() {
            return;
        }
        shown.sort_by_key(|queue| Reverse(queue.depth));
        // The lanes to one router share a name, and differ in their root topics or their origins.
        let keyed = self
            .queues
            .all()
            .into_iter()
            .map(|queue| ((queue.name(), root_and_origin(&queue)), queue));
        let by_name = HashMap::<_, _>::from_iter(keyed);
        let (start, now) = (Instant::now(), Millis::now());
        for described in shown.into_iter().take_while(|_| start.elapsed() < MAX_AGE_SEARCH) {
            let root = described.topic.clone().filter(|_| described.kind.ends_with("lane"));
            let queue = by_name.get(&(described.name.clone(), (root, described.origin.clone())));
            let oldest = queue.and_then(|queue| queue.oldest_message_time());
            described.oldest_message_age_ms = oldest.map(|time| now.0.saturating_sub(time.0));
        }
    }

    pub(super) fn search(&self, search: &api::QueueSearch) -> Page<api::Queue> {
        let (mut queues, is_found) = (self.all(), text_search(search.contains.as_deref()));
        queues.retain(|queue| {
            search.name.as_ref().is_none_or(|name| *name == queue.name)
                && search.kind.as_ref().is_none_or(|kind| *kind == queue.kind)
                && is_found(&[&queue.name, queue.topic.as_deref().unwrap_or_default()])
        });
        if search.deepest_first {
            queues.sort_by_key(|queue| Reverse(queue.depth));
        }
        let (total, mut shown) = page(queues, search.offset, search.limit);
        self.add_ages(&mut shown.0);
        (total, shown)
    }
}
