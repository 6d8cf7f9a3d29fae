//! The benchmarks behind `docs/performance.md`. Each runs the release binary and prints a Markdown
//! table. `cargo bench -- NAME...` runs some of them, and `WORKLOAD=stream+durable` some of their rows.
//!
//! The benchmarks are in `peers`, `growth`, `cluster`, `access`, `store`, `scheduled`, `stalled`,
//! `failover` and `soak`.
//! They start brokers with `brokers` and `process`, and drive them with `martlet bench` or with the
//! generator in `load`, which speaks each protocol through `wire`. `figures` and `chart` present
//! the results.

mod access;
mod brokers;
mod chart;
mod cluster;
mod failover;
mod figures;
mod growth;
mod load;
mod outcome;
mod peers;
mod process;
mod scheduled;
mod soak;
mod stalled;
mod store;
mod wire;

use outcome::Outcome;

type Benchmark = fn() -> Outcome;

/// The soak test runs only when it is named.
const SOAK: &str = "soak";
const BENCHMARKS: [(&str, Benchmark); 14] = [
    ("nats", peers::beside_nats),
    ("others", peers::others),
    ("amqp", peers::amqp),
    ("smqp", peers::smqp),
    ("grpc", peers::grpc),
    ("growth", growth::run),
    ("cluster", cluster::run),
    ("access", access::run),
    ("sync", store::sync),
    ("backlog", store::backlog),
    ("scheduled", scheduled::run),
    ("stalled", stalled::run),
    ("failover", failover::run),
    (SOAK, soak::run),
];

fn main() -> Outcome {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) =
        wanted.iter().find(|name| !BENCHMARKS.iter().any(|(known, _)| known == name))
    {
        return Err(format!("there is no benchmark {unknown}").into());
    }
    for (name, benchmark) in BENCHMARKS.into_iter().filter(|(name, _)| {
        (wanted.is_empty() && *name != SOAK) || wanted.iter().any(|argument| argument == name)
    }) {
        println!("\n## {name}\n");
        benchmark()?;
    }
    Ok(())
}
