//! Martlet beside NATS, Mosquitto and RabbitMQ.

use std::time::Duration;

use crate::brokers::{self, Broker};
use crate::chart;
use crate::figures::{self, median, rate};
use crate::load::{Measurement, Workload, measure};
use crate::outcome::Outcome;

pub const STREAM: Workload = Workload {
    name: "stream",
    publishers: 4,
    subscribers: 1,
    size: 128,
    durable: false,
    max_ahead: 8192,
    linked: false,
    replicated: false,
    offered: None,
    time: Duration::from_secs(2),
};
pub const DURABLE: Workload = Workload { name: "durable", size: 256, durable: true, ..STREAM };
const WORKLOADS: [Workload; 8] = [
    STREAM,
    Workload { name: "fan-out", publishers: 1, subscribers: 64, max_ahead: 2048, ..STREAM },
    DURABLE,
    Workload { name: "durable fan-out", publishers: 1, subscribers: 16, ..DURABLE },
    Workload { name: "two routers, stream", linked: true, ..STREAM },
    Workload { name: "two routers, durable", linked: true, ..DURABLE },
    Workload { name: "replicated", replicated: true, ..DURABLE },
    Workload { name: "round trip", publishers: 1, max_ahead: 1, ..STREAM },
];
/// Deliveries a second at which latency is measured. Martlet and NATS keep up with it in every row.
const OFFERED: f64 = 10_000.0;
const RUNS: usize = 5;

type Start = fn(Workload) -> Outcome<Broker>;

/// Returns the workloads that the variable `WORKLOAD` names, or all if it is not set.
fn workloads(all: &[Workload]) -> impl Iterator<Item = Workload> {
    let wanted = std::env::var("WORKLOAD").ok();
    all.iter().copied().filter(move |workload| {
        wanted.as_ref().is_none_or(|wanted| wanted.split('+').any(|name| name == workload.name))
    })
}

fn percentile(micros: &[f64], share: f64) -> f64 {
    micros[(micros.len() as f64 * share) as usize]
}

/// A broker's runs of one workload.
pub struct Runs(Vec<Measurement>);

impl Runs {
    /// The brokers take turns, so that changes in the machine's speed affect all.
    pub fn of<const N: usize>(
        brokers: [&Broker; N],
        workload: Workload,
        count: usize,
    ) -> Outcome<[Self; N]> {
        let mut all = brokers.map(|_| Self(Vec::new()));
        for index in (0..N).cycle().take(N * count) {
            all[index].0.push(measure(brokers[index], workload)?);
        }
        Ok(all)
    }

    /// Returns each run's rate, or its median latency if the workload is a round trip.
    fn figures(&self) -> Vec<f64> {
        self.0
            .iter()
            .map(
                |run| {
                    if run.micros.is_empty() {
                        run.per_second
                    } else {
                        percentile(&run.micros, 0.5)
                    }
                },
            )
            .collect()
    }

    pub fn figure(&self) -> f64 {
        median(self.figures())
    }

    pub fn cpu_ns(&self) -> f64 {
        median(self.0.iter().map(|run| run.cpu_ns).collect())
    }

    fn show_figure(&self) -> String {
        if self.0[0].micros.is_empty() {
            rate(self.figure())
        } else {
            format!("{:.0} µs", self.figure())
        }
    }

    /// Returns how many times as fast as `other` these runs were.
    fn times(&self, other: &Self) -> f64 {
        if self.0[0].micros.is_empty() {
            self.figure() / other.figure()
        } else {
            other.figure() / self.figure()
        }
    }

    fn show_ratio(&self, other: &Self) -> String {
        format!(
            "{:.2}×{}",
            self.figure() / other.figure(),
            if self.0[0].micros.is_empty() { "" } else { " the time" }
        )
    }

    /// Formats the median, with half the distance from the least figure to the greatest.
    fn show(&self) -> String {
        let (least, most) =
            self.figures().into_iter().fold((f64::MAX, 0.0f64), |(least, most), figure| {
                (least.min(figure), most.max(figure))
            });
        format!("{} ±{:.0}%", self.show_figure(), 50.0 * (most - least) / self.figure())
    }
}

/// Measures latency at the rate [`OFFERED`], or at its natural pace for a round trip.
fn latency(broker: &Broker, workload: Workload) -> Outcome<String> {
    let offered = (workload.max_ahead > 1).then_some(OFFERED);
    let micros = measure(broker, Workload { offered, time: 2 * workload.time, ..workload })?.micros;
    Ok([0.5, 0.99, 0.999]
        .map(|share| format!("{:.2}", percentile(&micros, share) / 1e3))
        .join(" / "))
}

/// Waits, since deleting the last workload's files slows syncs for a while.
fn let_disk_rest() {
    rustix::fs::sync();
    std::thread::sleep(Duration::from_secs(10));
}

pub fn beside_nats() -> Outcome {
    println!(
        "| Workload | Martlet | NATS | Ratio | CPU per delivery: Martlet | NATS | Latency in ms, p50 / p99 / p99.9: Martlet | NATS |\n|---|---|---|---|---|---|---|---|"
    );
    let mut rows = Vec::new();
    for workload in workloads(&WORKLOADS) {
        let_disk_rest();
        let (martlet, nats) = (brokers::martlet(workload)?, brokers::nats(workload)?);
        let latencies = [latency(&martlet, workload)?, latency(&nats, workload)?];
        let [ours, other] = Runs::of([&martlet, &nats], workload, RUNS)?;
        let ratio = ours.show_ratio(&other);
        rows.push(chart::Row {
            name: workload.name,
            times: ours.times(&other),
            figures: [ours.show_figure(), other.show_figure()],
        });
        println!(
            "| {} | {} | {} | {ratio} | {:.0} ns | {:.0} ns | {} |",
            workload.name,
            ours.show(),
            other.show(),
            ours.cpu_ns(),
            other.cpu_ns(),
            latencies.join(" | ")
        );
    }
    eprintln!("the chart is in {}", chart::draw(&rows)?.display());
    Ok(())
}

pub fn others() -> Outcome {
    println!(
        "| Workload | Peer | Its figure | Martlet | Ratio | Its CPU per delivery | Its latency in ms, p50 / p99 / p99.9 |\n|---|---|---|---|---|---|---|"
    );
    for workload in
        workloads(&WORKLOADS).filter(|workload| !workload.linked && !workload.replicated)
    {
        // One broker at a time, since a slow broker is still busy after its run has ended.
        let [ours] = Runs::of([&brokers::martlet(workload)?], workload, figures::RUNS)?;
        for (name, start) in
            [("Mosquitto", brokers::mosquitto as Start), ("RabbitMQ", brokers::rabbitmq)]
        {
            let broker = start(workload)?;
            let latency = latency(&broker, workload)?;
            let [other] = Runs::of([&broker], workload, figures::RUNS)?;
            println!(
                "| {} | {name} | {} | {} | {} | {:.0} ns | {latency} |",
                workload.name,
                other.show(),
                ours.show(),
                ours.show_ratio(&other),
                other.cpu_ns()
            );
        }
    }
    Ok(())
}

fn compare(names: [&str; 2], starts: [Start; 2], all: &[Workload]) -> Outcome {
    println!(
        "| Workload | {0} | {1} | Ratio | CPU per delivery: {0} | {1} |\n|---|---|---|---|---|---|",
        names[0], names[1]
    );
    for workload in workloads(all) {
        let [ours, other] =
            Runs::of([&starts[0](workload)?, &starts[1](workload)?], workload, RUNS)?;
        println!(
            "| {} | {} | {} | {:.2}× | {:.0} ns | {:.0} ns |",
            workload.name,
            ours.show(),
            other.show(),
            ours.figure() / other.figure(),
            ours.cpu_ns(),
            other.cpu_ns()
        );
    }
    Ok(())
}

pub fn amqp() -> Outcome {
    compare(
        ["Martlet", "RabbitMQ"],
        [brokers::martlet_over_amqp, brokers::rabbitmq_over_amqp],
        &[STREAM, DURABLE],
    )
}

pub fn smqp() -> Outcome {
    compare(
        ["SMQP", "AMQP"],
        [brokers::martlet_over_smqp, brokers::martlet_over_amqp],
        &[STREAM, DURABLE],
    )
}

pub fn grpc() -> Outcome {
    compare(["gRPC", "MQTT"], [brokers::martlet_over_grpc, brokers::martlet], &WORKLOADS[..4])
}
