//! What would bound a router on more cores: the work of its single threads, and the waits for its locks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::brokers::{self, Broker};
use crate::load::{Workload, measure};
use crate::outcome::Outcome;
use crate::peers::{CROWD, DURABLE_CROWD, WORKLOADS, workloads};
use crate::process::get;

/// The threads of which a router has only one. All its other work runs on every core.
const SINGLE_THREADS: [&str; 3] = ["journal", "replica", "flush"];

/// Seconds so far, by name.
type Times = BTreeMap<String, f64>;

/// Of the router that the subscribers are on.
fn threads_and_locks(broker: &Broker) -> Outcome<[Times; 2]> {
    let threads = broker.processes[0]
        .cpu_by_thread()?
        .into_iter()
        .map(|(name, time)| (name, time.as_secs_f64()));
    let metrics = get(broker.admin_ports[0], "/metrics")?;
    let locks =
        metrics.lines().filter(|line| line.starts_with("martlet_lock_wait")).filter_map(|line| {
            let (name, rest) = line.split_once("lock=\"")?.1.split_once('"')?;
            Some((name.into(), rest.rsplit(' ').next()?.parse().ok()?))
        });
    Ok([threads.collect(), locks.collect()])
}

fn largest(times: impl Iterator<Item = (String, f64)>) -> (String, f64) {
    times.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

pub fn run() -> Outcome {
    println!(
        "| Workload | Busiest single thread | Its share of the CPU time | Lock with the longest waits | Waited, each second | For all locks |\n|---|---|---|---|---|---|"
    );
    for workload in workloads(&[&WORKLOADS[..7], &WORKLOADS[8..], &[CROWD, DURABLE_CROWD]].concat())
    {
        let broker = brokers::martlet(workload)?;
        let (before, start) = (threads_and_locks(&broker)?, Instant::now());
        let run = measure(&broker, Workload { time: Duration::from_secs(3), ..workload })?;
        eprintln!("{}: {:.0} a second, {:.0} ns each", workload.name, run.per_second, run.cpu_ns);
        let (seconds, mut after) = (start.elapsed().as_secs_f64(), threads_and_locks(&broker)?);
        for (times, before) in after.iter_mut().zip(before) {
            times.iter_mut().for_each(|(name, time)| *time -= before.get(name).unwrap_or(&0.0));
        }
        let [threads, locks] = after;
        let [all_threads, all_locks] = [&threads, &locks].map(|times| times.values().sum::<f64>());
        let (thread, busy) = largest(
            threads.into_iter().filter(|(name, _)| SINGLE_THREADS.contains(&name.as_str())),
        );
        let (lock, waited) = largest(locks.into_iter());
        println!(
            "| {} | {} | {:.0}% | {lock} | {:.1} ms | {:.1} ms |",
            workload.name,
            if workload.durable { &thread } else { "none" },
            100.0 * busy / all_threads,
            1e3 * waited / seconds,
            1e3 * all_locks / seconds,
        );
    }
    Ok(())
}
