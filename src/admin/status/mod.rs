//! Gathers the state of a router from the other parts, for `/status`, `/summary` and the metrics.
//!
//! `queues` adds the queues up, `limits` says how much of each limit is used, `warnings` adds what an operator should look into,
//! and `brief` cuts the long lists short.

mod brief;
mod limits;
mod queues;
mod warnings;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use tokio::task::block_in_place;

pub use brief::shorten;
pub use limits::Limits;
pub use warnings::Warnings;

use super::api::{self, AdminError, Operation, Part, QueryString, Routes};
use super::clients::ClientList;
use super::cluster::ClusterAdmin;
use super::handles::Current;
use super::instances::InstanceAdmin;
use super::queues::{QueueList, drops_by_reason};
use super::routers::RouterAdmin;
use super::scheduler::Scheduler;
use super::xa::XaAdmin;
use crate::broker::{NamedQueues, Pipeline, Queues, TopicTree};
use crate::names::RouterName;
use crate::network::Links;
use crate::store::Store;
use crate::text::shortened;
use queues::QueueReport;

const QUEUES_IN_SUMMARY: usize = 100;
const WARNINGS_IN_SUMMARY: usize = 10;

/// The part behind `/status`. It changes nothing.
pub struct StatusReporter {
    pub current: Current,
    pub store: Arc<Store>,
    pub pipeline: Arc<Pipeline>,
    pub queues: Arc<Queues>,
    pub named_queues: Arc<NamedQueues>,
    pub tree: Arc<TopicTree>,
    pub clients: Arc<ClientList>,
    pub links: Arc<Links>,
    pub queue_list: Arc<QueueList>,
    pub routers: Arc<RouterAdmin>,
    pub instances: Arc<InstanceAdmin>,
    pub scheduler: Arc<Scheduler>,
    pub cluster: Arc<ClusterAdmin>,
    pub xa: Arc<XaAdmin>,
    pub limits: Limits,
    pub warnings: Arc<Warnings>,
    pub started: Instant,
}

impl StatusReporter {
    /// It visits every active queue, so call it inside `block_in_place`. The status has at least the
    /// queues and roots that lists of `max_listed` entries show, and the queues have no ages yet. It
    /// comes with the number of lasting queues.
    pub fn gather(&self, max_listed: usize) -> Result<(api::Status, usize), AdminError> {
        let config = self.current.config();
        let (published, unmatched) = self.pipeline.published_and_unmatched();
        let links = self.links.network().links().into_iter();
        let links = links.map(|link| api::Link {
            router: link.router.to_string(),
            address: link.address,
            frames_dropped: link.frames_dropped,
            sent_bytes: link.sent_bytes,
            received_bytes: link.received_bytes,
            round_trip_ms: link.round_trip.map(|time| time.as_millis() as u64),
        });
        let connectors = self.links.connectors().into_iter().map(|connector| api::Connector {
            name: connector.name,
            address: connector.address,
            router: connector.state.as_ref().ok().map(RouterName::to_string),
            problem: connector.state.err().map(|problem| problem.to_string()),
        });
        let roots = self
            .tree
            .published_by_root(max_listed)
            .into_iter()
            .map(|(root, published)| api::Root { queue: format!("tpc${root}"), published });
        let distant_links = self
            .links
            .network()
            .distant_links()
            .into_iter()
            .map(|pair| pair.map(RouterName::to_string))
            .collect();
        let queues = QueueReport::of(&self.queue_list, &self.named_queues, max_listed);
        let stuck_consumers = self.clients.stuck_consumers();
        let totals = api::Totals {
            queues: queues.count,
            depth: queues.depth,
            enqueued: queues.enqueued,
            clients: self.clients.connections.count(),
            paused_queues: queues.paused.len(),
            stuck_consumers: stuck_consumers.len(),
        };
        let limits = self.limits.all(&queues.full);
        let scheduled = self.pipeline.scheduled.waiting();
        let expiries = config.certificates().into_iter().map(|own| *own.valid.end());
        let status = api::Status {
            router: config.name.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            published,
            unmatched,
            memory_bytes: self.queues.memory_used_bytes(),
            memory_budget_bytes: config.queues.memory_budget_bytes,
            cache_bytes: self.queues.cache_used_bytes(),
            stored_bytes: self.store.stored_bytes()?,
            scheduled: scheduled.count,
            scheduled_bytes: scheduled.bytes,
            xa: self.xa.summary(),
            drops: drops_by_reason(self.queues.drops()),
            warnings: self.warnings.all(&limits),
            limits: limits.into_iter().map(|report| report.limit).collect(),
            held_back: queues.held_back,
            stuck_consumers,
            paused: queues.paused,
            dead_letters: queues.dead_letters,
            links: links.collect(),
            connectors: connectors.collect(),
            routers: self.routers.list(),
            roots: roots.collect(),
            queues: queues.listed,
            totals,
            distant_links,
            is_disk_full: !self.store.has_room(),
            certificate_expiry_ms: expiries
                .min()
                .and_then(|end| end.as_millisecond().try_into().ok()),
            schedules: self.scheduler.schedules(),
            replication: self.instances.list().ok(),
            cluster: self.cluster.status(),
        };
        Ok((status, queues.lasting))
    }

    /// As [`Self::gather`], it blocks.
    pub fn summary(&self) -> Result<api::Summary, AdminError> {
        let (mut status, _) = self.gather(QUEUES_IN_SUMMARY)?;
        status.queues.sort_by_key(|queue| Reverse(queue.depth));
        status.queues.truncate(QUEUES_IN_SUMMARY);
        self.queue_list.add_ages(&mut status.queues);
        let warnings = status.warnings.iter().take(WARNINGS_IN_SUMMARY);
        Ok(api::Summary {
            version: status.version,
            uptime_seconds: status.uptime_seconds,
            clients: status.totals.clients,
            depth: status.totals.depth,
            deepest_queue: status
                .queues
                .first()
                .filter(|queue| queue.depth > 0)
                .map(|queue| queue.name.clone()),
            oldest_message_age_ms: status
                .queues
                .iter()
                .filter_map(|queue| queue.oldest_message_age_ms)
                .max(),
            stored_bytes: status.stored_bytes,
            spare_disk_bytes: self.store.spare_bytes(),
            certificate_expiry_ms: status.certificate_expiry_ms,
            warnings: warnings.map(|text| shortened(text, 300).into()).collect(),
            warning_count: status.warnings.len(),
        })
    }
}

pub fn routes(routes: &mut Routes<StatusReporter>) {
    routes.add(
        Operation::get("/summary", "The router's main figures").gives::<api::Summary>(),
        async |reporter: Part<StatusReporter>| block_in_place(|| reporter.summary()).map(Json),
    );
    routes.add(
        Operation::get("/status", "The state of the router")
            .query::<api::Brevity>()
            .gives::<api::Status>(),
        async |reporter: Part<StatusReporter>, query: QueryString<api::Brevity>| {
            let limit = query?.limit;
            let (mut status, _) = block_in_place(|| reporter.gather(limit.unwrap_or(usize::MAX)))?;
            if let Some(max_entries) = limit {
                shorten(&mut status, max_entries);
            }
            block_in_place(|| reporter.queue_list.add_ages(&mut status.queues));
            Ok::<_, AdminError>(Json(status))
        },
    );
}
