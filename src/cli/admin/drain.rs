//! `martlet router drain`, which empties a member of a cluster and says when it can be switched off.

use std::time::{Duration, Instant};

use serde_json::json;

use super::client::{AdminClient, print};
use crate::admin::api;
use crate::cli::outcome::Outcome;
use crate::text::{escape_controls, excerpt};

const POLL: Duration = Duration::from_millis(250);
/// How often a line says what is left, if that has changed.
const REPORT_EVERY: Duration = Duration::from_secs(2);
const MAX_QUEUES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Stop draining, and serve clients again
    #[arg(long)]
    cancel: bool,
    /// Exit with 1 if something is left after this long, such as 5m; the router goes on draining
    #[arg(long, value_name = "TIME", conflicts_with = "cancel", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

fn remains(drain: &api::Drain) -> String {
    let count = |count: u64, what: &str| (count > 0).then(|| format!("{what}: {count}"));
    let queues = drain.queues.iter().take(MAX_QUEUES_SHOWN);
    let queues = Vec::from_iter(queues.map(|(name, depth)| format!("{} ({depth})", excerpt(name))));
    let more = count(drain.queues.len().saturating_sub(MAX_QUEUES_SHOWN) as u64, "further queues");
    let parts = [
        drain.has_no_successor.then(|| "no other member can take anything now".into()),
        count(drain.clients as u64, "clients"),
        drain.has_sessions_or_durables.then(|| "sessions or durables".into()),
        count(drain.handovers as u64, "moves under way"),
        (!queues.is_empty()).then(|| format!("messages in {}", queues.join(", "))),
        more,
        (!drain.awaited.is_empty()).then(|| format!("word from {}", drain.awaited.join(", "))),
        count(drain.scheduled, "scheduled messages"),
        count(drain.prepared_branches, "prepared XA branches"),
    ];
    escape_controls(&Vec::from_iter(parts.into_iter().flatten()).join("; ")).to_string()
}

pub fn run(args: Args, admin: &AdminClient) -> Outcome<()> {
    if args.cancel {
        return admin.delete("drain").map(drop);
    }
    let start = Instant::now();
    let mut reported = (start, String::new());
    loop {
        let answer = admin.post("drain", &json!({}))?;
        let drain: api::Drain = serde_json::from_str(&answer)?;
        let left = remains(&drain);
        if drain.is_finished {
            if !drain.cut_off.is_empty() {
                let routers = escape_controls(&drain.cut_off.join(", ")).to_string();
                eprintln!(
                    "warning: without this router, {routers} cannot reach all of the cluster"
                );
            }
            return admin
                .show(answer, |_: &api::Drain| "drained; the router can be switched off\n".into());
        } else if args.timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
            admin.json.then(|| print(&(answer + "\n"))).transpose()?;
            return Err(format!("the router is still draining. Left: {left}").into());
        } else if reported.0.elapsed() >= REPORT_EVERY && reported.1 != left {
            eprintln!("left: {left}");
            reported = (Instant::now(), left);
        }
        std::thread::sleep(POLL);
    }
}
