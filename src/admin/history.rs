//! Keeps 24 hours of the router's main figures in memory, so that a plot is full when a page opens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::MissedTickBehavior;

use super::api::{self, AdminError, Operation, Part, QueryString, Routes};
use crate::broker::{ConnectedClients, Pipeline, Queues};
use crate::message::{Millis, Uptime};
use crate::store::Store;

const INTERVAL: Duration = Duration::from_secs(10);
/// At 56 bytes each, they take half a megabyte.
const MAX_SAMPLES: usize = 24 * 3600 / INTERVAL.as_secs() as usize + 1;
const MAX_POINTS: usize = 600;
const DEFAULT_SECONDS: u64 = 600;

#[derive(Clone, Copy, Default)]
struct Sample {
    at: Uptime,
    published: u64,
    /// It falls when a queue is deleted.
    consumed: i64,
    depth: u64,
    clients: u64,
    memory_bytes: u64,
    stored_bytes: u64,
}

/// Merges neighbouring samples into at most [`MAX_POINTS`] points. The last sample is from `now`.
fn points(samples: &[Sample], now: Millis) -> api::History {
    let mut history = api::History::default();
    let [first, later @ ..] = samples else { return history };
    let (mut before, latest) = (first, later.last().unwrap_or(first).at);
    for span in later.chunks(later.len().div_ceil(MAX_POINTS).max(1)) {
        let last = span.last().unwrap_or(before);
        let seconds = last.at.since(before.at).as_secs_f32().max(0.001);
        let pairs = [before].into_iter().chain(span).zip(span);
        let consumed: i64 =
            pairs.map(|(earlier, sample)| (sample.consumed - earlier.consumed).max(0)).sum();
        let highest = |figure: fn(&Sample) -> u64| span.iter().map(figure).max().unwrap_or(0);
        history.time_ms.push(now.0.saturating_sub(latest.since(last.at).as_millis() as u64));
        history
            .published_per_second
            .push(last.published.saturating_sub(before.published) as f32 / seconds);
        history.consumed_per_second.push(consumed as f32 / seconds);
        history.depth.push(highest(|sample| sample.depth));
        history.clients.push(highest(|sample| sample.clients));
        history.memory_bytes.push(highest(|sample| sample.memory_bytes));
        history.stored_bytes.push(highest(|sample| sample.stored_bytes));
        before = last;
    }
    history
}

/// The part behind `/history`, and the task that takes the samples.
pub struct History {
    pipeline: Arc<Pipeline>,
    queues: Arc<Queues>,
    connections: Arc<ConnectedClients>,
    store: Arc<Store>,
    samples: Mutex<VecDeque<Sample>>,
}

impl History {
    pub fn of(broker: &crate::broker::Broker) -> Self {
        Self {
            pipeline: broker.pipeline.clone(),
            queues: broker.queues.clone(),
            connections: broker.connections.clone(),
            store: broker.store().clone(),
            samples: Mutex::default(),
        }
    }

    /// It visits every active queue, so it blocks.
    fn sample(&self) -> Sample {
        let survey = self.queues.survey(0);
        let (mut enqueued, mut depth) = (survey.idle.enqueued, survey.idle.depth);
        for stats in survey.active.iter().map(|queue| queue.stats()) {
            (enqueued, depth) = (enqueued + stats.enqueued, depth + stats.depth());
        }
        Sample {
            at: Uptime::now(),
            published: self.pipeline.published_and_unmatched().0,
            consumed: enqueued as i64 - depth as i64,
            depth,
            clients: self.connections.count() as u64,
            memory_bytes: self.queues.memory_used_bytes(),
            stored_bytes: self.store.stored_bytes().unwrap_or_default(),
        }
    }

    pub async fn run(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let history = self.clone();
            let Ok(sample) = tokio::task::spawn_blocking(move || history.sample()).await else {
                return;
            };
            let mut samples = self.samples.lock();
            if samples.len() == MAX_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
    }

    fn since(&self, length: Duration) -> api::History {
        let (now, samples) = (self.sample(), self.samples.lock());
        // A sample from a moment ago would give a rate that is mostly noise.
        let wanted = Duration::from_secs(1)..=length.saturating_add(INTERVAL);
        let within = samples.iter().filter(|sample| wanted.contains(&now.at.since(sample.at)));
        points(&Vec::from_iter(within.copied().chain([now])), Millis::now())
    }
}

pub fn routes(routes: &mut Routes<History>) {
    routes.add(
        Operation::get("/history", "The main figures over time, since the start")
            .query::<api::HistoryQuery>()
            .gives::<api::History>(),
        async |history: Part<History>, query: QueryString<api::HistoryQuery>| {
            let length = Duration::from_secs(query?.seconds.unwrap_or(DEFAULT_SECONDS));
            Ok::<_, AdminError>(Json(block_in_place(|| history.since(length))))
        },
    );
}

#[test]
fn a_whole_day_becomes_few_points_that_keep_its_rates_and_its_peak() {
    let sample = |index: u32| Sample {
        at: Uptime::default() + INTERVAL * index,
        published: u64::from(index) * 50,
        consumed: i64::from(index) * 20 - if index > 5000 { 1_000_000 } else { 0 },
        depth: if index == 777 { 9 } else { 1 },
        ..Sample::default()
    };
    let day = points(&Vec::from_iter((0..MAX_SAMPLES as u32).map(sample)), Millis(100_000_000));
    assert_eq!(
        (day.time_ms.len(), day.time_ms[0], day.time_ms[575]),
        (576, 13_750_000, 100_000_000)
    );
    assert!(day.published_per_second.iter().all(|rate| *rate == 5.0));
    assert!(day.consumed_per_second.iter().all(|rate| (1.8..=2.0).contains(rate)));
    assert_eq!(day.depth.iter().filter(|depth| **depth == 9).count(), 1);
}
