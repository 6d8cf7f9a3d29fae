//! What idle connections and unrelated subscriptions cost, against a router that has none.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::brokers;
use crate::outcome::Outcome;
use crate::peers::{Runs, STREAM};
use crate::wire::{ClientSpec, Connection, Protocol, Role};

const IDLE: usize = 10_000;
const RUNS_EACH: usize = 9;

pub fn run() -> Outcome {
    let open_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: open_files, maximum: open_files })?;
    let (runtime, plain, grown) =
        (tokio::runtime::Runtime::new()?, brokers::martlet(STREAM)?, brokers::martlet(STREAM)?);
    let connect = |name: &str| {
        let client = ClientSpec {
            protocol: Protocol::Mqtt,
            port: grown.ports[0],
            user: None,
            name,
            topic: "",
            copies: 0,
            buffer_bytes: 64,
        };
        runtime.block_on(Connection::open(client, Role::Publisher))
    };
    println!("| Growth | Result |\n|---|---|");
    let before_mib = grown.processes[0].memory_mib("VmRSS")?;
    let idle: Vec<Connection> =
        (0..IDLE).map(|number| connect(&format!("idle{number}"))).collect::<Outcome<_>>()?;
    let each_kib = (grown.processes[0].memory_mib("VmRSS")? - before_mib) * 1024.0 / IDLE as f64;
    println!("| 10,000 idle MQTT connections | {each_kib:.1} KiB each |");
    drop(idle);

    let mut bystander = connect("bystander")?;
    (0..100_000).try_for_each(|number| {
        runtime.block_on(bystander.add_mqtt_filter(&format!("other{number}/+")))
    })?;
    let [alone, beside] = Runs::of([&plain, &grown], STREAM, RUNS_EACH)?;
    println!(
        "| 100,000 subscriptions that do not match, each under its own root topic | stream at {:.0}% |",
        100.0 * beside.figure() / alone.figure()
    );
    Ok(())
}
