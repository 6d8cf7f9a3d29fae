//! Renders the admin API's answers as text for people.

use std::collections::BTreeMap;
use std::time::Duration;

use super::problems::problems;
use super::table::{age, table};
use crate::admin::api;
use crate::text::{escape_controls, excerpt};

const ALL_WELL: &str = "Nothing needs attention.\n";
const QUEUES_IN_STATUS: usize = 40;
const SUBSCRIPTIONS_PER_ROUTER: usize = 8;

fn lines(label: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("{label}{}\n", escape_controls(text.as_ref()))).collect()
}

/// Joins the sections that are not empty, with a blank line between them.
fn sections<const N: usize>(sections: [String; N]) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn counts(counts: &BTreeMap<String, u64>) -> String {
    counts.iter().map(|(reason, count)| format!("{reason} {count}")).collect::<Vec<_>>().join(", ")
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn status(status: &api::Status) -> String {
    let summary = format!(
        "router {} (Martlet {}), up {}\n{} published, {} of them wanted by nobody; dropped: {}\n{} of {} in memory, {} on disk, {} in topic caches\n",
        status.router,
        status.version,
        humantime::format_duration(Duration::from_secs(status.uptime_seconds)),
        status.published,
        status.unmatched,
        if status.drops.is_empty() { "none".into() } else { counts(&status.drops) },
        mebibytes(status.memory_bytes),
        mebibytes(status.memory_budget_bytes),
        mebibytes(status.stored_bytes),
        mebibytes(status.cache_bytes),
    );
    let scheduled = (status.scheduled > 0).then(|| {
        format!(
            "{} scheduled for later, of {}\n",
            status.scheduled,
            mebibytes(status.scheduled_bytes)
        )
    });
    let links =
        status.links.iter().map(|link| [link.router.clone(), link.address.clone(), "up".into()]);
    let unlinked = status.connectors.iter().filter_map(|connector| {
        Some([
            format!("(connector {})", connector.name),
            connector.address.clone(),
            format!("down: {}", connector.problem.as_ref()?),
        ])
    });
    let mut deepest: Vec<&api::Queue> = status.queues.iter().collect();
    let mut left_out = String::new();
    if deepest.len() > QUEUES_IN_STATUS {
        deepest.sort_by_key(|queue| std::cmp::Reverse(queue.depth));
        deepest.truncate(QUEUES_IN_STATUS);
        let more = status.totals.queues.max(status.queues.len()) - QUEUES_IN_STATUS;
        left_out = format!("... and {more} more; `martlet queue list` shows all\n");
    } else {
        deepest.sort_by_key(|queue| (&queue.name, &queue.topic));
    }
    let schedules = status.schedules.iter().map(|schedule| {
        [schedule.name.clone(), schedule.next_run.clone().unwrap_or("never".into())]
    });
    sections([
        Some(problems(status)).filter(|text| !text.is_empty()).unwrap_or(ALL_WELL.into()),
        summary + &scheduled.unwrap_or_default(),
        limits(&status.limits),
        status.replication.as_ref().map(replication).unwrap_or_default(),
        status.cluster.as_ref().map(cluster).unwrap_or_default(),
        table(["LINK", "ADDRESS", "STATE"], links.chain(unlinked)),
        routers(&status.routers),
        hubs(&status.routers),
        queues(deepest) + &left_out,
        table(["SCHEDULE", "NEXT RUN"], schedules),
    ])
}

fn cluster(cluster: &api::Cluster) -> String {
    let row = |member: &api::Member| {
        let state = match (member.is_reachable, member.is_draining) {
            (true, false) => "serving",
            (true, true) => "draining",
            (false, false) => "unreachable",
            (false, true) => "unreachable, after draining",
        };
        [member.name.clone(), state.into()]
    };
    format!(
        "cluster {}; moves under way: {} from here, {} to here\n{}",
        cluster.name,
        cluster.departures,
        cluster.arrivals,
        table(["OTHER MEMBER", "STATE"], cluster.members.iter().map(row))
    )
}

/// Renders where the messages wait for each router that is reached through a hub.
fn hubs(routers: &[api::Router]) -> String {
    let rows = routers.iter().filter_map(|router| {
        let stored = router.stored_at.as_ref()?;
        let hub = stored.hub.clone() + if stored.is_ending { " (until it is empty)" } else { "" };
        let at_hub = stored.messages.map_or("unknown".into(), |count| count.to_string());
        Some([
            router.name.clone(),
            hub,
            (router.depth - router.held_for_others).to_string(),
            at_hub,
        ])
    });
    table(["MESSAGES FOR", "HUB", "WAITING HERE", "WAITING AT THE HUB"], rows)
}

/// Renders only the limits that are reached, or that have refused something.
fn limits(limits: &[api::Limit]) -> String {
    let number = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
    let notable = limits.iter().filter(|limit| limit.is_reached || limit.refused > Some(0));
    let row = |limit: &api::Limit| {
        [
            limit.name.clone()
                + &limit.of.as_ref().map(|of| format!(" ({of})")).unwrap_or_default(),
            if limit.is_reached { "yes" } else { "no" }.into(),
            number(limit.used),
            number(limit.max),
            number(limit.refused),
        ]
    };
    table(["LIMIT", "REACHED", "USED", "MAX", "REFUSED"], notable.map(row))
}

pub fn routers(routers: &[api::Router]) -> String {
    let row = |router: &api::Router| {
        let statics = router.static_subscriptions.iter().map(|subscription| {
            format!(
                "{} (static{})",
                subscription.root,
                if subscription.suspended { ", suspended" } else { "" }
            )
        });
        let announced = router.subscriptions.iter().map(|subscription| {
            format!(
                "{}{}",
                subscription.topic,
                if subscription.durable { " (durable)" } else { "" }
            )
        });
        let mut wanted: Vec<String> = statics.chain(announced).collect();
        if wanted.len() > SUBSCRIPTIONS_PER_ROUTER {
            let more = wanted.drain(SUBSCRIPTIONS_PER_ROUTER..).count();
            wanted.push(format!("and {more} more"));
        }
        let route = match (&router.route, router.unreachable_for_ms) {
            (Some(path), _) => path.join(" > "),
            (None, Some(length)) => format!("unreachable for {}", age(length)),
            (None, None) => "unreachable".into(),
        };
        [router.name.clone(), route, router.depth.to_string(), wanted.join(", ")]
    };
    table(["ROUTER", "ROUTE", "DEPTH", "SUBSCRIBES TO"], routers.iter().map(row))
}

pub fn queues<'a>(queues: impl IntoIterator<Item = &'a api::Queue>) -> String {
    let row = |queue: &api::Queue| {
        let selector = queue
            .selector
            .as_ref()
            .map(|selector| format!(" where {selector}"))
            .unwrap_or_default();
        let origin = queue.origin.as_ref().map(|router| format!(" from {router}"));
        let state = [
            queue.paused.then(|| "paused".into()),
            (queue.delayed > 0).then(|| format!("{} delayed", queue.delayed)),
        ];
        [
            queue.name.clone(),
            queue.kind.clone(),
            queue.topic.clone().unwrap_or_default() + &selector + &origin.unwrap_or_default(),
            queue.depth.to_string()
                + &queue.max_messages.map(|limit| format!("/{limit}")).unwrap_or_default(),
            queue.unacknowledged.to_string(),
            queue.oldest_message_age_ms.map_or("-".into(), age),
            if queue.consumers > 0 { "yes" } else { "no" }.into(),
            Vec::from_iter(state.into_iter().flatten()).join(", "),
            counts(&queue.drops),
        ]
    };
    table(
        ["QUEUE", "KIND", "TOPIC", "DEPTH", "UNACKED", "OLDEST", "CONNECTED", "STATE", "DROPPED"],
        queues.into_iter().map(row),
    )
}

pub fn body_start(message: &api::Message) -> String {
    if message.is_body_withheld {
        "(not for a viewer)".into()
    } else {
        excerpt(&message.body).into()
    }
}

pub fn names(names: &[api::Name]) -> String {
    let row = |name: &api::Name| {
        let alias_of = if name.topic == name.name { "" } else { &name.topic };
        [
            name.name.clone(),
            if name.is_queue { "queue" } else { "topic" }.into(),
            if name.routers.is_empty() { "nowhere".into() } else { name.routers.join(", ") },
            alias_of.into(),
        ]
    };
    table(["NAME", "KIND", "DEFINED ON", "ALIAS OF"], names.iter().map(row))
}

pub fn trace(trace: &api::Trace, is_to_queue: bool) -> String {
    let row = |verdict: &api::Verdict| {
        [
            verdict.name.clone(),
            if verdict.gets_it { "yes" } else { "no" }.into(),
            verdict.explanation.clone(),
        ]
    };
    let or = |table: String, text: &str| {
        if table.is_empty() && !is_to_queue { format!("{text}\n") } else { table }
    };
    sections([
        lines("refused: ", &trace.refusal),
        or(
            table(["QUEUE", "GETS IT", "WHY"], trace.queues.iter().map(row)),
            "No subscription on this router matches.",
        ),
        or(
            table(["ROUTER", "GETS IT", "WHY"], trace.routers.iter().map(row)),
            "No other router is known.",
        ),
        lines("note: ", &trace.notes),
    ])
}

pub fn reloaded(reloaded: &api::Reloaded) -> String {
    eprint!("{}", lines("", &reloaded.warnings));
    format!("reloaded\n{}", lines("a restart is needed to change ", &reloaded.needs_restart))
}

pub fn deleted(report: &api::DeletedDurables, dry_run: bool) -> String {
    eprint!("{}", lines("kept: ", &report.kept));
    let deleted = report
        .deleted
        .iter()
        .map(|durable| format!("{} with {} messages", durable.name, durable.depth));
    lines(if dry_run { "would delete " } else { "deleted " }, deleted)
}

pub fn replication(group: &api::Replication) -> String {
    let row = |instance: &api::Instance| {
        let lag = instance.lag.zip(instance.lag_bytes).map(|(entries, bytes)| match entries {
            0 => "0".into(),
            _ => format!("{entries} ({})", mebibytes(bytes)),
        });
        let differs = (!instance.differs_in.is_empty())
            .then(|| format!("file differs in {}", instance.differs_in.join(", ")));
        let notes: Vec<String> = [
            (!instance.reachable).then(|| "unreachable".into()),
            instance.problem.clone(),
            differs,
        ]
        .into_iter()
        .flatten()
        .collect();
        [
            instance.name.clone(),
            instance.address.clone(),
            instance.state.clone(),
            lag.unwrap_or("-".into()),
            notes.join("; "),
        ]
    };
    let instances =
        table(["INSTANCE", "ADDRESS", "STATE", "LAG", "NOTES"], group.instances.iter().map(row));
    format!(
        "leader {}, term {}, {} entries applied\n{instances}",
        group.leader.as_deref().unwrap_or("none"),
        group.term,
        group.applied
    )
}
