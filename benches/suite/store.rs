//! What group commit gains, and what a backlog costs.

use std::process::Stdio;
use std::time::Instant;

use crate::figures::{RUNS, median, rate};
use crate::outcome::Outcome;
use crate::process::{Router, folder_mib, wait_until};

pub fn sync() -> Outcome {
    let router = Router::start("r", "")?;
    println!("| In flight | Synced messages a second | Against one |\n|---|---|---|");
    let mut alone = None;
    for in_flight in [1, 16, 1024] {
        let runs =
            (0..RUNS).map(|_| router.bench(&format!("--duration 3s --in-flight {in_flight}")));
        let synced = median(runs.collect::<Outcome<_>>()?);
        println!(
            "| {in_flight} | {} | {:.0}× |",
            rate(synced),
            synced / *alone.get_or_insert(synced)
        );
    }
    Ok(())
}

pub fn backlog() -> Outcome {
    println!(
        "| Backlog | Fills at | Peak resident | Ready after SIGKILL | Drains at | Peak resident, draining | Disk, full | Disk, drained |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for millions in [1, 10] {
        let (mut router, messages) = (Router::start("r", "")?, millions * 1_000_000);
        router.run("sub t --durable d --count 0")?;
        let fills = router.bench(&format!("--topic t --subscribers 0 --messages {messages}"))?;
        let (peak, disk) = (router.process.memory_mib("VmHWM")?, folder_mib(router.folder.path()));
        let killed = Instant::now();
        router.restart()?;
        let depth = router.run("durable list --json")?[0]["depth"].clone();
        let (ready, started) = (killed.elapsed(), Instant::now());
        let drained = router
            .command(&format!("sub t --durable d --count {messages}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
        let drains = f64::from(messages) / started.elapsed().as_secs_f64();
        if depth != messages || !drained.success() {
            return Err(format!(
                "{depth} of {messages} messages were there, and reading them ended with {drained}"
            )
            .into());
        }
        wait_until("the disk was given back", || Ok(folder_mib(router.folder.path()) < 16.0))?;
        println!(
            "| {millions}M | {} | {peak:.0} MiB | {:.2} s | {} | {:.0} MiB | {disk:.0} MiB | {:.0} MiB |",
            rate(fills),
            ready.as_secs_f64(),
            rate(drains),
            router.process.memory_mib("VmHWM")?,
            folder_mib(router.folder.path()),
        );
    }
    Ok(())
}
