//! Whether memory, disk and rate hold over a quarter of an hour.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::brokers::Broker;
use crate::figures::rate;
use crate::load::{Workload, measure};
use crate::outcome::Outcome;
use crate::peers::DURABLE;
use crate::process::{Router, folder_mib, free_ports, listener};
use crate::wire::{ClientSpec, Connection, Protocol, Role};

const MINUTES: u32 = 15;
const CHURN_PAUSE: Duration = Duration::from_millis(10);

/// The peaks and the count of the current minute.
#[derive(Default)]
struct Samples {
    resident_mib: f64,
    disk_mib: f64,
    connections: u64,
}

pub fn run() -> Outcome {
    let [port] = free_ports()?;
    let router = Router::start("r", &listener("mqtt", port, ""))?;
    router.run("sub idle --durable idle --count 0")?;
    let (folder, mut read_idle) =
        (router.folder.path().to_owned(), router.command("sub idle --durable idle --idle 2s"));
    let (broker, samples, is_over) =
        (Broker::of(vec![router], [port; 2]), Mutex::default(), AtomicBool::new(false));
    println!(
        "| Minute | Deliveries a second | Resident, peak | Disk, peak | Connections made |\n|---|---|---|---|---|"
    );
    let sent = thread::scope(|scope| {
        let churning = scope.spawn(|| churn(&broker, &folder, &samples, &is_over));
        let loaded = (1..=MINUTES).try_for_each(|minute| {
            let per_second =
                measure(&broker, Workload { time: Duration::from_secs(60), ..DURABLE })?.per_second;
            let Samples { resident_mib, disk_mib, connections } =
                std::mem::take(&mut *samples.lock());
            println!(
                "| {minute} | {} | {resident_mib:.0} MiB | {disk_mib:.0} MiB | {connections} |",
                rate(per_second)
            );
            Outcome::Ok(())
        });
        is_over.store(true, Ordering::Relaxed);
        loaded.and(churning.join().map_err(|_| "the churn has panicked")?)
    })?;
    let kept = String::from_utf8(read_idle.output()?.stdout)?.lines().count() as u64;
    println!("\nThe idle durable had {kept} of the {sent} messages that were sent to it.");
    if kept == sent { Ok(()) } else { Err("messages were lost or repeated".into()) }
}

/// Opens one connection after another. Each subscribes, sends the idle durable one message, and
/// closes. Returns how many messages were sent.
fn churn(
    broker: &Broker,
    folder: &Path,
    samples: &Mutex<Samples>,
    is_over: &AtomicBool,
) -> Outcome<u64> {
    let (runtime, mut sent) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, 0);
    while !is_over.load(Ordering::Relaxed) {
        let name = &format!("churn{sent}");
        let client = ClientSpec {
            protocol: Protocol::Mqtt,
            port: broker.ports[0],
            user: None,
            name,
            topic: name,
            copies: 0,
            max_unacknowledged: 1,
            buffer_bytes: 64,
        };
        let envelope = ClientSpec { topic: "idle", copies: 1, ..client }.envelope(DURABLE.size);
        let message = [envelope.prefix, vec![b'x'; DURABLE.size]].concat();
        runtime.block_on(async {
            Connection::open(client, Role::Subscriber).await?.request(&message).await
        })?;
        sent += 1;
        let mut samples = samples.lock();
        samples.connections += 1;
        if sent % 16 == 0 {
            samples.resident_mib =
                samples.resident_mib.max(broker.processes[0].memory_mib("VmRSS")?);
            samples.disk_mib = samples.disk_mib.max(folder_mib(folder));
        }
        drop(samples);
        thread::sleep(CHURN_PAUSE);
    }
    Ok(sent)
}
