//! The figures and events that the router publishes about itself under `$SYS/broker`.
//!
//! Nothing is worked out for a topic that has no subscriber on this router. The figures have the
//! names and the formats that Mosquitto has made customary.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::access::{ConnectedClients, ConnectionEvent};
use super::drops::DropReason;
use super::publish::Pipeline;
use super::queue::QueueKind;
use super::subscriptions::Generation;
use crate::config::Protocol;
use crate::message::{Field, Now, Tally, Uptime};
use crate::topic::SYSTEM_ROOT;

const FIGURES_INTERVAL: Duration = Duration::from_secs(10);

/// What is added up over all the queues.
#[derive(Default)]
struct QueueTotals {
    held: u64,
    waiting: Tally,
    absent_sessions: usize,
}

impl QueueTotals {
    fn of(pipeline: &Pipeline) -> Self {
        let mut totals = Self::default();
        for queue in pipeline.routes.queues.all() {
            let (stats, is_session) =
                (queue.stats(), matches!(queue.kind(), QueueKind::Session { .. }));
            totals.held += stats.depth();
            totals.waiting += stats.waiting;
            totals.absent_sessions += usize::from(is_session && stats.consumers == 0);
        }
        totals
    }
}

/// The state of the publishing, which upkeep drives.
#[derive(Default)]
pub struct SysTopics {
    started: Option<Uptime>,
    /// When the figures were last published, and the subscriptions of that time.
    last_figures: Option<(Uptime, Generation)>,
}

impl SysTopics {
    pub fn step(&mut self, pipeline: &Arc<Pipeline>, clients: &ConnectedClients, now: Now) {
        let uptime = now.uptime.since(*self.started.get_or_insert(now.uptime));
        let ((events, missed), tree) = (clients.take_events(), &pipeline.routes.tree);
        let Some(root) = tree.root(SYSTEM_ROOT) else { return };
        publish_events(&events, missed, pipeline, now);
        // The figures are not retained, so a new subscription has them published at once.
        let generation = tree.generation(Some(&root));
        let is_due = |(last, subscriptions): (Uptime, Generation)| {
            let interval =
                if subscriptions == generation { FIGURES_INTERVAL } else { Duration::from_secs(1) };
            now.uptime >= last + interval
        };
        if self.last_figures.is_none_or(is_due) {
            self.last_figures = Some((now.uptime, generation));
            publish_figures(pipeline, clients, uptime, now);
        }
    }
}

fn publish_figures(
    pipeline: &Arc<Pipeline>,
    clients: &ConnectedClients,
    uptime: Duration,
    now: Now,
) {
    let queues = LazyCell::new(|| QueueTotals::of(pipeline));
    let received = || pipeline.published_and_unmatched().0.to_string();
    let dropped = || pipeline.routes.queues.drops().by_name().map(|(_, count)| count).sum::<u64>();
    let figures: [(&str, &dyn Fn() -> String); 11] = [
        ("version", &|| concat!("martlet version ", env!("CARGO_PKG_VERSION")).into()),
        ("uptime", &|| format!("{} seconds", uptime.as_secs())),
        ("clients/connected", &|| clients.count().to_string()),
        ("clients/disconnected", &|| queues.absent_sessions.to_string()),
        ("clients/total", &|| (clients.count() + queues.absent_sessions).to_string()),
        ("subscriptions/count", &|| pipeline.subscriptions.all().len().to_string()),
        ("retained messages/count", &|| pipeline.retained.topics().len().to_string()),
        ("publish/messages/received", &received),
        ("publish/messages/dropped", &|| dropped().to_string()),
        ("store/messages/count", &|| queues.held.to_string()),
        ("store/messages/bytes", &|| queues.waiting.bytes.to_string()),
    ];
    for (name, figure) in figures {
        if let Some(topic) = pipeline.subscribed_sys_topic(name) {
            pipeline.publish_own([(topic.as_topic(), figure())], &[], now.wall);
        }
    }
}

/// `missed` counts the events that there was no room for.
fn publish_events(events: &[ConnectionEvent], missed: u64, pipeline: &Arc<Pipeline>, now: Now) {
    if events.is_empty() {
        return;
    }
    let topics =
        ["events/disconnected", "events/connected"].map(|name| pipeline.subscribed_sys_topic(name));
    if topics.iter().any(Option::is_some) {
        pipeline.routes.queues.drops().add(DropReason::Overflow, missed);
    }
    let router = pipeline.routes.config.get().name.clone();
    let messages = events.iter().filter_map(|ConnectionEvent { client, is_connected }| {
        let (topic, who) = (topics[usize::from(*is_connected)].as_ref()?, &client.identity);
        let body = json!({
            "router": router.as_str(),
            "connection": client.number(),
            "client": who.client.as_str(),
            "user": who.user,
            "protocol": who.protocol().map(Protocol::name),
            "address": who.address,
            "connected_ms": client.since.0,
        });
        Some((topic.as_topic(), body.to_string()))
    });
    pipeline.publish_own(messages, &[Field::ContentType("application/json")], now.wall);
}
