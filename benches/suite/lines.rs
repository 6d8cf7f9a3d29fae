//! One root topic over a long line, and JSON over a thin one.

use std::time::Duration;

use crate::body::Body;
use crate::brokers;
use crate::figures::RUNS;
use crate::line::Line;
use crate::load::Workload;
use crate::outcome::Outcome;
use crate::peers::{DURABLE, Runs, let_disk_rest, workloads};

const PERSISTENT: Workload = Workload {
    name: "persistent",
    publishers: 1,
    size: 1024,
    linked: true,
    max_unacknowledged: 2048,
    max_ahead: 200_000,
    warm_up: Duration::from_secs(3),
    ..DURABLE
};
const NEAR: Line = Line { round_trip: Duration::ZERO, bytes_per_second: f64::INFINITY };
const FAR: Line = Line { round_trip: Duration::from_millis(150), ..NEAR };
const THIN: Line = Line { round_trip: Duration::from_millis(40), bytes_per_second: 2e6 / 8.0 };

pub fn run() -> Outcome {
    println!(
        "| Messages | Line | Rate | Compared with | Rate | Ratio |\n|---|---|---|---|---|---|"
    );
    let compare = |workload: Workload,
                   [(name, line, settings), (other_name, other_line, other_settings)]: [(&str, Line, &str);
                       2]| {
        let_disk_rest();
        let brokers = [
            &brokers::martlet_across(|port| line.to(port), settings)?,
            &brokers::martlet_across(|port| other_line.to(port), other_settings)?,
        ];
        let [ours, other] = Runs::of(brokers, workload, RUNS)?
            .map(|runs| runs.figure() * workload.size as f64 / 1e6);
        let digits = if ours < 10.0 { 2 } else { 0 };
        println!(
            "| {} | {name} | {ours:.digits$} MB/s | {other_name} | {other:.digits$} MB/s | {:.2}× |",
            workload.name,
            ours / other
        );
        Outcome::Ok(())
    };
    for workload in
        workloads(&[Workload { name: "non-persistent", durable: false, ..PERSISTENT }, PERSISTENT])
    {
        compare(workload, [("150 ms", FAR, ""), ("no delay", NEAR, "")])?;
    }
    let json = Workload { name: "JSON", body: Body::Json, size: 512, max_ahead: 512, ..PERSISTENT };
    for workload in workloads(&[json]) {
        compare(
            workload,
            [
                ("2 Mbit/s, compressed", THIN, "use-compression='true'"),
                ("not compressed", THIN, ""),
            ],
        )?;
    }
    Ok(())
}
