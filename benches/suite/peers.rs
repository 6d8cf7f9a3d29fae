//! Martlet beside NATS, Mosquitto and RabbitMQ.

use std::time::Duration;

use crate::body::Body;
use crate::brokers::{self, Broker};
use crate::chart;
use crate::disk::{self, Method};
use crate::figures::{RUNS, median, rate};
use crate::load::{Measurement, Workload, measure};
use crate::outcome::Outcome;

pub const STREAM: Workload = Workload {
    name: "stream",
    publishers: 4,
    subscribers: 1,
    size: 128,
    body: Body::Random,
    durable: false,
    max_unacknowledged: 256,
    max_ahead: 8192,
    linked: false,
    replicated: false,
    offered: None,
    warm_up: Duration::from_millis(300),
    time: Duration::from_secs(2),
};
pub const DURABLE: Workload = Workload { name: "durable", size: 256, durable: true, ..STREAM };
pub const ONE_AT_A_TIME: Workload =
    Workload { name: "one at a time", publishers: 1, max_unacknowledged: 1, ..DURABLE };
pub const DURABLE_CROWD: Workload =
    Workload { name: "durable crowd", publishers: 500, max_ahead: 2, ..ONE_AT_A_TIME };
pub const CROWD: Workload = Workload { name: "crowd", publishers: 500, max_ahead: 2, ..STREAM };
pub const WORKLOADS: [Workload; 11] = [
    STREAM,
    Workload { name: "fan-out", publishers: 1, subscribers: 64, max_ahead: 2048, ..STREAM },
    DURABLE,
    Workload { name: "durable fan-out", publishers: 1, subscribers: 16, ..DURABLE },
    Workload { name: "two routers, stream", linked: true, ..STREAM },
    Workload { name: "two routers, durable", linked: true, ..DURABLE },
    Workload { name: "replicated", replicated: true, ..DURABLE },
    Workload { name: "round trip", publishers: 1, max_ahead: 1, ..STREAM },
    ONE_AT_A_TIME,
    Workload { name: "64 KiB", size: 64 << 10, max_ahead: 32, ..STREAM },
    Workload {
        name: "durable, 64 KiB",
        size: 64 << 10,
        max_unacknowledged: 16,
        max_ahead: 64,
        ..DURABLE
    },
];
/// Deliveries a second at which latency is measured. Martlet and NATS keep up with it in every row.
const OFFERED: f64 = 10_000.0;

type Start = fn(Workload) -> Outcome<Broker>;

/// Returns the workloads that the variable `WORKLOAD` names, or all if it is not set.
pub fn workloads(all: &[Workload]) -> impl Iterator<Item = Workload> {
    let wanted = std::env::var("WORKLOAD").ok();
    all.iter().copied().filter(move |workload| {
        wanted.as_ref().is_none_or(|wanted| wanted.split('+').any(|name| name == workload.name))
    })
}

pub fn percentile(micros: &[f64], share: f64) -> f64 {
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

    fn show_cpu(&self) -> String {
        match self.cpu_ns() {
            nanos @ ..10_000.0 => format!("{nanos:.0} ns"),
            nanos => format!("{:.1} µs", nanos / 1e3),
        }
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

/// Measures latency at the rate [`OFFERED`]. A workload that cannot reach that has a tenth of it, and
/// a round trip its natural pace.
fn latency(broker: &Broker, workload: Workload) -> Outcome<String> {
    let is_slow = workload.max_unacknowledged == 1 || workload.size > 1024;
    let offered =
        (workload.max_ahead > 1).then_some(if is_slow { OFFERED / 10.0 } else { OFFERED });
    let micros = measure(broker, Workload { offered, ..workload })?.micros;
    Ok([0.5, 0.99, 0.999]
        .map(|share| format!("{:.2}", percentile(&micros, share) / 1e3))
        .join(" / "))
}

/// Waits, since deleting the last workload's files slows syncs for a while.
pub fn let_disk_rest() {
    rustix::fs::sync();
    std::thread::sleep(Duration::from_secs(3));
}

/// The most that the machine allows: the bare relay's figure, or the deliveries a second if the disk did
/// nothing but sync all the unacknowledged messages at once.
fn limit(workload: Workload) -> Outcome<String> {
    if !workload.durable {
        let [relay] = Runs::of([&brokers::relay(workload)?], workload, RUNS)?;
        return Ok(format!("relay, {}", relay.show_figure()));
    }
    let messages = workload.publishers * workload.max_unacknowledged as usize;
    let disks = 1 + usize::from(workload.linked) + 2 * usize::from(workload.replicated);
    let syncs = disk::syncs_per_second(messages * workload.size, Method::Overwrite)?;
    Ok(format!("disk, {}", rate(syncs * (messages * workload.subscribers) as f64 / disks as f64)))
}

pub fn beside_nats() -> Outcome {
    println!(
        "| Workload | Martlet | NATS | Ratio | Synced NATS | Ratio | Limit |\n|---|---|---|---|---|---|---|"
    );
    let (mut rows, mut costs) = (Vec::new(), String::new());
    for workload in workloads(&WORKLOADS) {
        let_disk_rest();
        let (limit, martlet) = (limit(workload)?, brokers::martlet(workload)?);
        let our_latency = latency(&martlet, workload)?;
        let nats = brokers::nats(workload)?;
        let latencies = [our_latency, latency(&nats, workload)?].join(" | ");
        let [ours, other] = Runs::of([&martlet, &nats], workload, RUNS)?;
        let mut synced = " |".into();
        if workload.durable {
            rustix::fs::sync();
            let [runs] = Runs::of([&brokers::synced_nats(workload)?], workload, RUNS)?;
            synced = format!("{} | {}", runs.show(), ours.show_ratio(&runs));
        }
        let name = workload.name;
        println!(
            "| {name} | {} | {} | {} | {synced} | {limit} |",
            ours.show(),
            other.show(),
            ours.show_ratio(&other)
        );
        costs +=
            &format!("| {name} | {} | {} | {latencies} |\n", ours.show_cpu(), other.show_cpu());
        rows.push(chart::Row {
            name,
            times: ours.times(&other),
            figures: [ours.show_figure(), other.show_figure()],
        });
    }
    println!(
        "\n| Workload | CPU per delivery: Martlet | NATS | Latency in ms, p50 / p99 / p99.9: Martlet | NATS |\n|---|---|---|---|---|\n{costs}"
    );
    eprintln!("the chart is in {}", chart::draw(&rows)?.display());
    Ok(())
}

/// With so many connections the generator is the bottleneck, so the figure is the broker's processor time.
pub fn crowds() -> Outcome {
    println!(
        "| Workload | Martlet | Peer | Its time | Martlet's against that |\n|---|---|---|---|---|"
    );
    for workload in workloads(&[CROWD, DURABLE_CROWD]) {
        let least = match workload.durable {
            true => ("Mosquitto, in memory", brokers::mosquitto as Start),
            false => ("bare relay", brokers::relay as Start),
        };
        for (name, start) in [least, ("NATS", brokers::nats)] {
            let [ours, other] =
                Runs::of([&brokers::martlet(workload)?, &start(workload)?], workload, RUNS)?;
            let ratio = ours.cpu_ns() / other.cpu_ns();
            println!(
                "| {} | {} | {name} | {} | {ratio:.2}× |",
                workload.name,
                ours.show_cpu(),
                other.show_cpu()
            );
        }
    }
    Ok(())
}

pub fn others() -> Outcome {
    println!(
        "| Workload | Peer | Its figure | Martlet | Ratio | Its CPU per delivery | Its latency in ms, p50 / p99 / p99.9 |\n|---|---|---|---|---|---|---|"
    );
    for workload in
        workloads(&WORKLOADS[..8]).filter(|workload| !workload.linked && !workload.replicated)
    {
        // One broker at a time, since a slow broker is still busy after its run has ended.
        let [ours] = Runs::of([&brokers::martlet(workload)?], workload, RUNS)?;
        for (name, start) in
            [("Mosquitto", brokers::mosquitto as Start), ("RabbitMQ", brokers::rabbitmq)]
        {
            let broker = start(workload)?;
            let latency = latency(&broker, workload)?;
            let [other] = Runs::of([&broker], workload, RUNS)?;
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
