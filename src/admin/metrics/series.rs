//! Turns a router's status into Prometheus's series.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use crate::admin::api;
use crate::broker::{DropReason, lock_waits};
use crate::contention;
use crate::text::excerpt;

/// The figures for one request.
#[derive(Debug)]
pub struct Scrape {
    pub status: api::Status,
    /// The number of connections by protocol.
    pub clients: BTreeMap<&'static str, u64>,
    /// The age of the oldest message in the lanes to each router that has any.
    pub oldest_in_lanes_ms: BTreeMap<String, u64>,
    pub queues_left_out: usize,
}

type Labels = Vec<(&'static str, String)>;

/// The value of a label. A name that is cut short gets a digest, so that no two queues share
/// a series.
fn label(name: &str) -> String {
    match excerpt(name) {
        whole if whole == name => name.into(),
        start => {
            let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
            digest.as_ref()[..8]
                .iter()
                .fold(start.into(), |text: String, byte| format!("{text}{byte:02x}"))
        }
    }
}

/// Writes a metric: a `family` with a series for each set of labels, or `one` with no labels.
struct Writer<'a>(DescriptorEncoder<'a>);

impl Writer<'_> {
    fn family(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| match kind {
            Counter => ConstCounter::new(value).encode(family.encode_family(&labels)?),
            _ => ConstGauge::new(value as i64).encode(family.encode_family(&labels)?),
        })
    }

    fn one(&mut self, kind: MetricType, name: &str, help: &str, value: u64) -> fmt::Result {
        let metric = self.0.encode_descriptor(name, help, None, kind)?;
        match kind {
            Counter => ConstCounter::new(value).encode(metric),
            _ => ConstGauge::new(value as i64).encode(metric),
        }
    }
}

impl Scrape {
    fn router(&self, out: &mut Writer<'_>) -> fmt::Result {
        let status = &self.status;
        out.family(
            Gauge,
            "build_info",
            "The version of Martlet.",
            [(vec![("version", status.version.clone())], 1)],
        )?;
        out.one(
            Gauge,
            "uptime_seconds",
            "Since the router started, or its leader took over.",
            status.uptime_seconds,
        )?;
        out.one(Counter, "published", "Messages that were accepted.", status.published)?;
        out.one(Counter, "unmatched", "Accepted messages that nobody wanted.", status.unmatched)?;
        let drops = DropReason::names().map(|reason| {
            (vec![("reason", reason.into())], status.drops.get(reason).copied().unwrap_or(0))
        });
        out.family(Counter, "dropped", "Copies that were discarded.", drops)?;
        out.one(Gauge, "memory_bytes", "Taken up by messages.", status.memory_bytes)?;
        out.one(Gauge, "memory_budget_bytes", "The bound on that.", status.memory_budget_bytes)?;
        out.one(
            Gauge,
            "cache_bytes",
            "Taken up by connections' topic caches.",
            status.cache_bytes,
        )?;
        out.one(
            Gauge,
            "stored_bytes",
            "Messages on disk, before compression.",
            status.stored_bytes,
        )?;
        out.one(
            Gauge,
            "disk_full",
            "1 while persistent messages are refused for lack of space.",
            status.is_disk_full.into(),
        )?;
        out.one(Gauge, "scheduled_messages", "Waiting for their delivery time.", status.scheduled)?;
        out.one(Gauge, "scheduled_bytes", "The size of those.", status.scheduled_bytes)?;
        out.one(
            Gauge,
            "xa_prepared",
            "XA branches that wait for their manager's decision.",
            status.xa.prepared,
        )?;
        out.one(
            Gauge,
            "xa_oldest_prepared_seconds",
            "Since the oldest of those was prepared; 0 if there is none.",
            status.xa.oldest_age_ms.unwrap_or(0) / 1000,
        )?;
        if let Some(expiry_ms) = status.certificate_expiry_ms {
            let help = "When the first of the router's certificates and authorities expires.";
            out.one(Gauge, "certificate_expiry_timestamp_seconds", help, expiry_ms / 1000)?;
        }
        out.one(Gauge, "warnings", "Warnings in the status.", status.warnings.len() as u64)?;
        let clients = self
            .clients
            .iter()
            .map(|(protocol, count)| (vec![("protocol", protocol.to_string())], *count));
        out.family(Gauge, "clients", "Connections, and gRPC streams.", clients)?;
        out.one(
            Gauge,
            "stuck_consumers",
            "Consumers that have had a message for a minute, and acknowledge nothing.",
            status.totals.stuck_consumers as u64,
        )?;
        let roots = status.roots.iter().map(|root| {
            (
                vec![("root", label(root.queue.strip_prefix("tpc$").unwrap_or(&root.queue)))],
                root.published,
            )
        });
        out.family(
            Counter,
            "root_published",
            "Messages through each of the busiest root topics.",
            roots,
        )
    }

    fn locks(out: &mut Writer<'_>) -> fmt::Result {
        let help = "How long the threads of this process have waited for the locks of one kind.";
        let mut family = out.0.encode_descriptor("lock_wait_seconds", help, None, Counter)?;
        let others = contention::all().map(|(name, time)| (name.to_owned(), time));
        others.into_iter().chain(lock_waits()).try_for_each(|(name, time)| {
            ConstCounter::new(time.as_secs_f64())
                .encode(family.encode_family(&vec![("lock", name)])?)
        })
    }

    fn limits(&self, out: &mut Writer<'_>) -> fmt::Result {
        let each = |value: fn(&api::Limit) -> Option<u64>| {
            self.status.limits.iter().filter_map(move |limit| {
                let of = limit.of.as_deref().map(|of| ("of", label(of)));
                Some((
                    [("limit", limit.name.clone())].into_iter().chain(of).collect(),
                    value(limit)?,
                ))
            })
        };
        let reached = each(|limit| Some(limit.is_reached.into()));
        out.family(Gauge, "limit_reached", "1 while the router is at the limit.", reached)?;
        out.family(
            Gauge,
            "limit_used",
            "How much of the limit is used.",
            each(|limit| limit.used),
        )?;
        out.family(Gauge, "limit_max", "The limit.", each(|limit| limit.max))?;
        out.family(Counter, "limit_refused", "Refusals at the limit.", each(|limit| limit.refused))
    }

    fn queues(&self, out: &mut Writer<'_>) -> fmt::Result {
        let status = &self.status;
        out.one(Gauge, "queues", "Queues of every kind.", status.totals.queues as u64)?;
        out.one(Gauge, "queued_messages", "In all queues.", status.totals.depth)?;
        out.one(
            Gauge,
            "queues_left_out",
            "Lasting queues that have no series, because of the limit.",
            self.queues_left_out as u64,
        )?;
        out.one(
            Gauge,
            "queues_holding_back",
            "Queues that publishers are waiting for.",
            status.held_back.len() as u64,
        )?;
        let paused = status.totals.paused_queues as u64;
        out.one(Gauge, "queues_paused", "Paused queues; a router's lanes count as one.", paused)?;
        let dead_letters = status
            .dead_letters
            .iter()
            .map(|(queue, depth)| (vec![("queue", label(queue))], *depth));
        out.family(Gauge, "dead_letters", "In each dead-letter queue that has any.", dead_letters)?;
        let each = |value: fn(&api::Queue) -> Option<u64>| {
            status.queues.iter().filter_map(move |queue| {
                Some((
                    vec![("queue", label(&queue.name)), ("kind", queue.kind.clone())],
                    value(queue)?,
                ))
            })
        };
        out.family(
            Gauge,
            "queue_depth",
            "Messages that wait or are unacknowledged.",
            each(|queue| Some(queue.depth)),
        )?;
        out.family(
            Gauge,
            "queue_oldest_message_age_seconds",
            "Since the oldest message was published; 0 for an empty queue.",
            each(|queue| {
                Some(queue.oldest_message_age_ms.or((queue.depth == 0).then_some(0))? / 1000)
            }),
        )?;
        out.family(
            Gauge,
            "queue_paused",
            "1 while delivery is paused.",
            each(|queue| Some(queue.paused.into())),
        )?;
        out.family(
            Gauge,
            "queue_delayed",
            "Failed messages that wait for their redelivery delay to end.",
            each(|queue| Some(queue.delayed)),
        )?;
        out.family(
            Gauge,
            "queue_max_messages",
            "The limit on the depth.",
            each(|queue| queue.max_messages),
        )?;
        out.family(
            Gauge,
            "queue_consumers",
            "Connected consumers.",
            each(|queue| Some(queue.consumers as u64)),
        )?;
        out.family(
            Counter,
            "queue_enqueued",
            "Messages that have entered.",
            each(|queue| Some(queue.enqueued)),
        )?;
        out.family(
            Counter,
            "queue_dropped",
            "Copies that were discarded.",
            each(|queue| Some(queue.drops.values().sum())),
        )
    }

    /// Of two links to one router, the older carries the messages, and only it gets series.
    fn links(&self, out: &mut Writer<'_>) -> fmt::Result {
        let links =
            BTreeMap::from_iter(self.status.links.iter().rev().map(|link| (&link.router, link)));
        let peer = |link: &api::Link| vec![("peer", link.router.clone())];
        let sent = links.values().map(|link| (peer(link), link.sent_bytes));
        out.family(Counter, "link_sent_bytes", "Since the link came up.", sent)?;
        let received = links.values().map(|link| (peer(link), link.received_bytes));
        out.family(Counter, "link_received_bytes", "Since the link came up.", received)?;
        let mut family =
            out.0.encode_descriptor("link_round_trip_seconds", "As last measured.", None, Gauge)?;
        links.values().try_for_each(|link| {
            let Some(round_trip_ms) = link.round_trip_ms else { return Ok(()) };
            ConstGauge::new(round_trip_ms as f64 / 1000.0)
                .encode(family.encode_family(&peer(link))?)
        })
    }

    fn network(&self, out: &mut Writer<'_>) -> fmt::Result {
        let status = &self.status;
        let connectors = status.connectors.iter().map(|connector| {
            (vec![("connector", connector.name.clone())], connector.problem.is_none().into())
        });
        out.family(Gauge, "connector_up", "1 while the connector has a link.", connectors)?;
        let each = |value: fn(&api::Router) -> u64| {
            status.routers.iter().map(move |peer| (vec![("peer", peer.name.clone())], value(peer)))
        };
        out.family(
            Gauge,
            "peer_reachable",
            "1 while there is a route to the other router.",
            each(|peer| peer.route.is_some().into()),
        )?;
        out.family(
            Gauge,
            "peer_unreachable_seconds",
            "For how long there has been no route to the other router; 0 while there is one.",
            each(|peer| peer.unreachable_for_ms.unwrap_or(0) / 1000),
        )?;
        let ages = status.routers.iter().map(|peer| {
            let age_ms = self.oldest_in_lanes_ms.get(&peer.name).unwrap_or(&0);
            (vec![("peer", peer.name.clone())], age_ms / 1000)
        });
        out.family(
            Gauge,
            "lane_oldest_message_age_seconds",
            "Since the oldest message for the other router was published; 0 if there is none.",
            ages,
        )?;
        out.family(
            Gauge,
            "lane_depth",
            "Messages that the other router has not acknowledged.",
            each(|peer| peer.depth),
        )?;
        out.family(
            Counter,
            "lane_enqueued",
            "Messages for the other router.",
            each(|peer| peer.enqueued),
        )
    }
}

fn replication(group: &api::Replication, out: &mut Writer<'_>) -> fmt::Result {
    out.one(Gauge, "raft_term", "It rises with each election.", group.term)?;
    out.one(Gauge, "raft_log_bytes", "The log that the leader keeps.", group.log_bytes)?;
    let each = |value: fn(&api::Instance) -> Option<u64>| {
        let members = group.instances.iter().filter(|instance| instance.state != "not-added");
        members.filter_map(move |instance| {
            Some((vec![("member", instance.name.clone())], value(instance)?))
        })
    };
    let votes = |instance: &api::Instance| {
        Some(
            (instance.reachable && ["leader", "follower"].contains(&instance.state.as_str()))
                .into(),
        )
    };
    out.family(
        Gauge,
        "raft_member_up",
        "1 for an instance that is reachable and votes.",
        each(votes),
    )?;
    out.family(
        Gauge,
        "raft_member_leads",
        "1 for the leader.",
        each(|instance| Some((instance.state == "leader").into())),
    )?;
    out.family(
        Gauge,
        "raft_member_lag_bytes",
        "What is committed and the instance lacks.",
        each(|instance| instance.lag_bytes),
    )
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Writer(encoder);
        self.router(out)?;
        self.limits(out)?;
        Self::locks(out)?;
        self.queues(out)?;
        self.network(out)?;
        self.links(out)?;
        self.status.replication.iter().try_for_each(|group| replication(group, out))
    }
}
