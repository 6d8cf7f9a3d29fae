//! `/metrics`, in Prometheus's text format. Clients choose the names of queues and root topics, so
//! only a bounded number of those get a series, and their labels have a bounded length.

mod series;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::task::block_in_place;

use super::api::{self, AdminError, Part, QueryString};
use super::clients::ClientList;
use super::status::{StatusReporter, shorten};
use crate::config::Protocol;
use crate::store::Timings;
use series::Scrape;

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// How many queues and root topics get a series, unless the request has a `limit`.
const DEFAULT_LIMIT: usize = 1000;
/// The kinds of queue that get a series. The others come and go with their clients.
const LASTING_KINDS: [&str; 5] = ["durable", "session", "queue", "shared", "dead-letters"];

/// The part behind `/metrics`.
pub struct Metrics {
    pub status: Arc<StatusReporter>,
    pub clients: Arc<ClientList>,
    pub sync_times: Timings,
    pub publication_times: Timings,
}

impl Metrics {
    fn scrape(&self, max_entries: usize) -> Result<Scrape, AdminError> {
        let (mut status, lasting_queues) = self.status.gather(max_entries)?;
        let mut lanes = Vec::from_iter(status.queues.extract_if(.., |queue| queue.kind == "lane"));
        status.queues.retain(|queue| LASTING_KINDS.contains(&queue.kind.as_str()));
        // Only the length of `held_back` is reported, so that list stays whole.
        let held_back = std::mem::take(&mut status.held_back);
        shorten(&mut status, max_entries);
        status.held_back = held_back;
        // A queue that was made since they were counted may be listed.
        let queues_left_out = lasting_queues.saturating_sub(status.queues.len());
        self.status.queue_list.add_ages(status.queues.iter_mut().chain(&mut lanes));
        let mut oldest_in_lanes_ms = BTreeMap::<String, u64>::new();
        for lane in &lanes {
            if let Some((peer, age)) = lane.name.strip_prefix("rt$").zip(lane.oldest_message_age_ms)
            {
                let oldest = oldest_in_lanes_ms.entry(peer.into()).or_default();
                *oldest = age.max(*oldest);
            }
        }
        let protocols = [Protocol::Grpc, Protocol::Mqtt, Protocol::Amqp, Protocol::Smqp];
        let mut clients = BTreeMap::from(protocols.map(|protocol| (protocol.name(), 0)));
        clients.extend(self.clients.count_by_protocol());
        Ok(Scrape { status, clients, oldest_in_lanes_ms, queues_left_out })
    }

    fn render(&self, brevity: api::Brevity) -> Result<impl IntoResponse + use<>, AdminError> {
        let scrape = self.scrape(brevity.limit.unwrap_or(DEFAULT_LIMIT))?;
        let mut registry = Registry::with_prefix_and_labels(
            "martlet",
            [("router".into(), scrape.status.router.clone().into())].into_iter(),
        );
        registry.register(
            "sync_seconds",
            "How long each synced write took",
            self.sync_times.0.clone(),
        );
        registry.register(
            "publish_seconds",
            "From accepting persistent messages until they were safe, and could be acknowledged",
            self.publication_times.0.clone(),
        );
        registry.register_collector(Box::new(scrape));
        let mut body = String::new();
        prometheus_text::encode(&mut body, &registry)
            .map_err(|error| AdminError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], body))
    }
}

pub fn router(metrics: Arc<Metrics>) -> Router {
    let scrape = async |metrics: Part<Metrics>, query: QueryString<api::Brevity>| {
        block_in_place(|| metrics.render(query?.0))
    };
    Router::new().route("/metrics", get(scrape)).with_state(metrics)
}
