//! A healthy client's latency while another reads a backlog that is not in the page cache.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use crate::brokers::Broker;
use crate::figures::{RUNS, median};
use crate::load::{Workload, measure};
use crate::outcome::Outcome;
use crate::peers::{DURABLE, let_disk_rest, percentile};
use crate::process::{Process, Router, free_ports, listener};

const MESSAGES: usize = 1_000_000;
const HEALTHY: Workload = Workload {
    publishers: 1,
    offered: Some(10_000.0),
    warm_up: Duration::from_millis(100),
    time: Duration::from_millis(600),
    ..DURABLE
};

fn drop_from_page_cache(folder: &Path) -> Outcome {
    for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        match File::open(&path) {
            _ if path.is_dir() => drop_from_page_cache(&path)?,
            Ok(file) => fadvise(file, 0, None, Advice::DontNeed)?,
            // The router has just deleted it.
            Err(_) => {}
        }
    }
    Ok(())
}

/// The 99.9th percentile in ms, alone and beside the reading.
fn once() -> Outcome<[f64; 2]> {
    let [port] = free_ports()?;
    let router = Router::start("r", &listener("mqtt", port, ""))?;
    router.run("sub backlog --durable d --count 0")?;
    router.bench(&format!("--topic backlog --subscribers 0 --size 1024 --messages {MESSAGES}"))?;
    let (mut reading, folder) = (
        router.command(&format!("sub backlog --durable d --count {MESSAGES}")),
        router.folder.path().to_owned(),
    );
    let broker = Broker::of(vec![router], [port; 2]);
    let latency = || Outcome::Ok(percentile(&measure(&broker, HEALTHY)?.micros, 0.999) / 1e3);
    let_disk_rest();
    let alone = latency()?;
    drop_from_page_cache(&folder)?;
    let mut reader = Process::spawn(&mut reading)?;
    let beside = latency()?;
    if !reader.is_running() {
        return Err("the backlog was read before the measurement ended".into());
    }
    Ok([alone, beside])
}

pub fn run() -> Outcome {
    let runs: Vec<[f64; 2]> = (0..RUNS).map(|_| once()).collect::<Outcome<_>>()?;
    let [alone, beside] = [0, 1].map(|index| median(runs.iter().map(|run| run[index]).collect()));
    println!("| p99.9 alone | Beside the reading | Ratio |\n|---|---|---|");
    println!("| {alone:.2} ms | {beside:.2} ms | {:.1}× |", beside / alone);
    Ok(())
}
