//! What connections and unrelated subscriptions cost, against a router that has none.

use std::time::Duration;

use futures_util::future::try_join_all;
use rustix::process::{Resource, getrlimit};
use tokio::runtime::Runtime;

use crate::brokers::{self, Broker};
use crate::figures::{RUNS, median};
use crate::outcome::Outcome;
use crate::peers::{Runs, STREAM};
use crate::process::{get, wait_until};
use crate::wire::{ClientSpec, Connection, Protocol, Role};

const CLIENTS: usize = 10_000;
/// A router trims its heap this often.
const TRIM_TIME: Duration = Duration::from_secs(11);

/// Connects the clients all at once. A subscriber has one filter of its own.
fn connect(
    runtime: &Runtime,
    broker: &Broker,
    count: usize,
    role: Role,
    copies: u8,
) -> Outcome<Vec<Connection>> {
    runtime.block_on(try_join_all((0..count).map(async |number| {
        let (name, topic) = (format!("device{number}"), format!("devices/{number}/#"));
        let client = ClientSpec::idle(Protocol::Mqtt, broker.ports[0], &name);
        Connection::open(ClientSpec { topic: &topic, copies, ..client }, role).await
    })))
}

/// The processor time for clients with stored sessions to leave, connect and subscribe again.
fn storm(runtime: &Runtime, count: usize) -> Outcome<f64> {
    let broker = brokers::martlet(STREAM)?;
    let mut clients = connect(runtime, &broker, count, Role::Subscriber, 1)?;
    let repeats = (CLIENTS / count).max(1);
    let run = |_| {
        let before = broker.cpu()?;
        for _ in 0..repeats {
            clients.clear();
            // Otherwise the old connections and the new could together use up the descriptors.
            wait_until("the clients had left", || {
                std::thread::sleep(Duration::from_millis(100));
                Ok(get(broker.admin_ports[0], "/api/v1/summary")?.contains("\"clients\":0,"))
            })?;
            clients = connect(runtime, &broker, count, Role::Subscriber, 1)?;
        }
        Ok((broker.cpu()? - before).as_secs_f64() / repeats as f64)
    };
    Ok(median((0..RUNS).map(run).collect::<Outcome<_>>()?))
}

pub fn run() -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("| Growth | Result |\n|---|---|");
    for (role, what) in
        [(Role::Publisher, "no subscription"), (Role::Subscriber, "one subscription each")]
    {
        let broker = brokers::martlet(STREAM)?;
        let before_mib = broker.processes[0].memory_mib("VmRSS")?;
        let _idle = connect(&runtime, &broker, CLIENTS, role, 0)?;
        std::thread::sleep(TRIM_TIME);
        let each_kib =
            (broker.processes[0].memory_mib("VmRSS")? - before_mib) * 1024.0 / CLIENTS as f64;
        println!("| 10,000 idle MQTT connections, with {what} | {each_kib:.1} KiB each |");
    }
    // A router keeps some descriptors back from its clients.
    let most =
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize - 3000);
    for count in [1000, most.min(19_000)] {
        let shown = format!("{},{:03}", count / 1000, count % 1000);
        let seconds = storm(&runtime, count)?;
        let each = 1e6 * seconds / count as f64;
        println!(
            "| {shown} clients reconnect at once | {seconds:.2} CPU seconds, {each:.0} µs each |"
        );
    }
    let (plain, grown) = (brokers::martlet(STREAM)?, brokers::martlet(STREAM)?);
    let mut bystander = connect(&runtime, &grown, 1, Role::Publisher, 0)?.remove(0);
    (0..100_000).try_for_each(|number| {
        runtime.block_on(bystander.add_mqtt_filter(&format!("other{number}/+")))
    })?;
    let [alone, beside] = Runs::of([&plain, &grown], STREAM, RUNS)?;
    println!(
        "| 100,000 subscriptions that do not match, each under its own root topic | stream at {:.0}% |",
        100.0 * beside.figure() / alone.figure()
    );
    Ok(())
}
