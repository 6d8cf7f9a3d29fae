//! Describes the queues of every kind, for `/queues`, `/durables`, the status and the metrics.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;

use crate::access::Rules;
use crate::admin::api;
use crate::admin::api::paging::{Page, page, text_search};
use crate::admin::handles::Current;
use crate::broker::{Drops, Feeds, Queue, QueueKind, Queues, Subscription, Subscriptions};
use crate::message::Millis;
use crate::names::RouterName;
use crate::store::QueueId;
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

fn kind(queue: &Queue) -> &'static str {
    match queue.kind() {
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
    }
}

/// The patterns that feed a queue, or a lane's root topic.
fn topic(queue: &Queue, feeds: &[Arc<Subscription>]) -> Option<String> {
    let patterns = Vec::from_iter(feeds.iter().map(|feed| feed.spec.pattern.to_string()));
    if patterns.is_empty() { root_and_origin(queue).0 } else { Some(patterns.join(" ")) }
}

fn describe(queue: &Queue, feeds: &Feeds, rules: &Rules) -> api::Queue {
    let (max_messages, feeds) = (feeds.max_messages(queue, rules), feeds.of(queue));
    let (spec, owner) = (feeds.first().map(|feed| &feed.spec), queue.owner());
    let stats = queue.stats();
    api::Queue {
        id: queue.id().0,
        name: queue.name(),
        kind: kind(queue).into(),
        client_id: client_id(queue),
        topic: topic(queue, feeds),
        origin: root_and_origin(queue).1,
        selector: spec.and_then(|spec| Some(spec.selector.as_ref()?.text().into())),
        no_local: spec.is_some_and(|spec| spec.no_local),
        waiting: stats.waiting.count,
        waiting_bytes: stats.waiting.bytes,
        unacknowledged: stats.unacknowledged,
        depth: stats.depth(),
        consumers: stats.consumers,
        enqueued: stats.enqueued,
        max_messages,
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
        self.describe(&self.queues.all())
    }

    /// As [`Self::all`], for some queues.
    pub fn describe(&self, queues: &[Arc<Queue>]) -> Vec<api::Queue> {
        let (feeds, rules) = (self.subscriptions.feeds_of(queues), self.current.rules());
        let mut queues = Vec::from_iter(queues.iter().map(|queue| describe(queue, &feeds, &rules)));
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
        let (start, now) = (Instant::now(), Millis::now());
        for described in shown.into_iter().take_while(|_| start.elapsed() < MAX_AGE_SEARCH) {
            let queue = self.queues.get(QueueId(described.id));
            let oldest = queue.and_then(|queue| queue.oldest_message_time());
            described.oldest_message_age_ms = oldest.map(|time| now.0.saturating_sub(time.0));
        }
    }

    pub(super) fn search(&self, search: &api::QueueSearch) -> Page<api::Queue> {
        let mut found = self.queues.all();
        found.retain(|queue| {
            search.kind.as_ref().is_none_or(|wanted| wanted == kind(queue))
                && search.name.as_ref().is_none_or(|name| *name == queue.name())
        });
        if let Some(sought) = search.contains.as_deref().filter(|text| !text.is_empty()) {
            let (feeds, is_found) =
                (self.subscriptions.feeds_of(&found), text_search(Some(sought)));
            found.retain(|queue| {
                is_found(&[&queue.name(), &topic(queue, feeds.of(queue)).unwrap_or_default()])
            });
        }
        found.sort_by_cached_key(|queue| {
            let depth = if search.deepest_first { queue.stats().depth() } else { 0 };
            (Reverse(depth), queue.name(), root_and_origin(queue).0.map(String::into_boxed_str))
        });
        // Only the page is described.
        let (total, Json(shown)) = page(found, search.offset, search.limit);
        let (feeds, rules) = (self.subscriptions.feeds_of(&shown), self.current.rules());
        let mut shown = Vec::from_iter(shown.iter().map(|queue| describe(queue, &feeds, &rules)));
        self.add_ages(&mut shown);
        (total, Json(shown))
    }
}
