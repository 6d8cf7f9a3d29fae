//! One stalled subscriber and a publisher at full speed, under each rule: what happens to memory,
//! and to another root's rate.
//!
//! The flood takes processor time whether or not its subscriber is stalled, so the other root is
//! compared with itself beside the same flood to a subscriber that keeps up.

use std::time::Duration;

use martlet::client::{Client, Subscription};

use crate::figures::{RUNS, median, rate};
use crate::outcome::Outcome;
use crate::process::{Process, Router};

const RULES: [(&str, &str); 3] = [
    (
        "Slow-subscriber condition",
        "<swiftlet name='sys$topicmanager'><slow-subscriber-conditions>
           <topic name='flood' max-messages='20000'/></slow-subscriber-conditions></swiftlet>",
    ),
    (
        "Hard limit",
        "<swiftlet name='sys$queuemanager'><queue-controllers>
           <queue-controller name='1' predicate='tmp$%' max-messages='20000'/></queue-controllers></swiftlet>",
    ),
    ("Flow control", ""),
];
const FLOOD: &str = "bench --topic flood --subscribers 0 --persistence no --duration 60s";
const OTHER_ROOT: &str = "--duration 2s";

pub fn run() -> Outcome {
    let runtime = tokio::runtime::Runtime::new()?;
    println!(
        "| Rule | Resident after 2 s | After 12 s | Other root, alone | Beside a healthy flood | Beside the stalled one | Kept |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (rule, swiftlets) in RULES {
        let router = Router::start("r", swiftlets)?;
        let stall = || {
            runtime.block_on(Client::new([router.server()]).subscribe(Subscription::new("flood")))
        };
        let memory_after = |seconds| {
            std::thread::sleep(Duration::from_secs(seconds));
            router.process.memory_mib("VmRSS")
        };
        let stalled_flood = (stall()?, Process::spawn(&mut router.command(FLOOD))?);
        let (early, late) = (memory_after(2)?, memory_after(10)?);
        drop(stalled_flood);

        let mut rates: [Vec<f64>; 3] = Default::default();
        for _ in 0..RUNS {
            rates[0].push(router.bench(OTHER_ROOT)?);
            let healthy = Process::spawn(&mut router.command("sub flood --prefetch 8192"))?;
            let flood = Process::spawn(&mut router.command(FLOOD))?;
            rates[1].push(router.bench(OTHER_ROOT)?);
            drop(healthy);
            let stalled = stall()?;
            rates[2].push(router.bench(OTHER_ROOT)?);
            drop((flood, stalled));
        }
        let [alone, healthy, stalled] = rates.map(median);
        let kept = 100.0 * stalled / healthy;
        println!(
            "| {rule} | {early:.0} MiB | {late:.0} MiB | {} | {} | {} | {kept:.0}% |",
            rate(alone),
            rate(healthy),
            rate(stalled)
        );
    }
    Ok(())
}
