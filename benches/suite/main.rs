//! The benchmarks behind `docs/performance.md`. Each runs the release binary and prints a Markdown
//! table. `cargo bench -- NAME...` runs some of them, and `WORKLOAD=stream+durable` some of their rows.
//!
//! [`BENCHMARKS`] lists them. They start brokers with `brokers`, `relay` and `process`, and drive them
//! with `martlet bench` or with the generator in `load`, which speaks each protocol through `wire`.
//! `figures` and `chart` present the results.

mod access;
mod body;
mod brokers;
mod chart;
mod cluster;
mod cold;
mod cores;
mod disk;
mod durables;
mod failover;
mod figures;
mod growth;
mod line;
mod lines;
mod load;
mod outcome;
mod peers;
mod process;
mod relay;
mod scheduled;
mod soak;
mod stalled;
mod star;
mod store;
mod wire;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use outcome::Outcome;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Benchmark = fn() -> Outcome;

/// The soak test runs only when it is named.
const SOAK: &str = "soak";
const BENCHMARKS: [(&str, Benchmark); 22] = [
    ("nats", peers::beside_nats),
    ("crowd", peers::crowds),
    ("disk", disk::run),
    ("others", peers::others),
    ("amqp", peers::amqp),
    ("smqp", peers::smqp),
    ("grpc", peers::grpc),
    ("growth", growth::run),
    ("offline", durables::offline),
    ("selectors", durables::selectors),
    ("lines", lines::run),
    ("star", star::run),
    ("cold", cold::run),
    ("cores", cores::run),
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
    if let Ok(port) = std::env::var(relay::PORT_VARIABLE) {
        return relay::run(port.parse()?);
    }
    let open_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: open_files, maximum: open_files })?;
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) =
        wanted.iter().find(|name| !BENCHMARKS.iter().any(|(known, _)| known == name))
    {
        return Err(format!("there is no benchmark {unknown}").into());
    }
    let mut failed = Vec::new();
    for (name, benchmark) in BENCHMARKS.into_iter().filter(|(name, _)| {
        (wanted.is_empty() && *name != SOAK) || wanted.iter().any(|argument| argument == name)
    }) {
        println!("\n## {name}\n");
        if let Err(error) = benchmark() {
            eprintln!("{name} has failed: {error}");
            failed.push(name);
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("these have failed: {failed:?}").into()) }
}
