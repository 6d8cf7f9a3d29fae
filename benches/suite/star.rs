//! A hub and its shops, as `martlet init` configures them, with TLS and logins. Each router has a
//! loopback address of its own, and the shops share some processes. Those give way to the hub, which
//! would have a machine to itself.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::figures::{RUNS, median};
use crate::outcome::Outcome;
use crate::process::{BINARY, Process, scratch, wait_until};

const SHOPS_PER_PROCESS: usize = 25;
/// Longer than the routers take to slow their repeated frames down.
const SETTLING_TIME: Duration = Duration::from_secs(35);
const IDLE_TIME: Duration = Duration::from_secs(10);

fn host(number: usize) -> String {
    format!("127.77.{}.{}", number / 250, 1 + number % 250)
}

/// How many routers the one with this number has a route to. The hub has the number 0.
fn reachable_from(folder: &Path, number: usize) -> Outcome<usize> {
    let script = ". ./admin.env && exec \"$0\" router list --json --admin \"$1\"";
    let admin = format!("{}:9089", host(number));
    let output =
        Command::new("sh").args(["-c", script, BINARY, &admin]).current_dir(folder).output()?;
    let routers: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Ok(routers.iter().filter(|router| router["route"].is_array()).count())
}

fn run_routers(folder: &Path, names: &[String], niceness: &str) -> Outcome<Process> {
    let files = names.iter().map(|name| folder.join(name).join("routerconfig.xml"));
    Process::spawn(Command::new("nice").args(["-n", niceness, BINARY, "run"]).args(files))
}

fn measure(shops: usize, is_isolated: bool) -> Outcome<(f64, f64)> {
    let scratch = scratch()?;
    let folder = scratch.path().join("net");
    let names = Vec::from_iter((1..=shops).map(|number| format!("shop{number}")));
    let mut init = Command::new(BINARY);
    init.arg("init")
        .arg(&folder)
        .arg("--shared-passwords")
        .args(is_isolated.then_some("--isolate"));
    init.arg(format!("hub={}", host(0)));
    let output = init
        .args((1..).zip(&names).map(|(number, name)| format!("{name}={}@hub", host(number))))
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let converge = || {
        wait_until("every router had its routes", || {
            std::thread::sleep(Duration::from_millis(200));
            let mut sample = (1..=shops).step_by(shops / 4).filter(|_| !is_isolated);
            Ok(reachable_from(&folder, 0)? == shops
                && sample.all(|number| {
                    reachable_from(&folder, number).is_ok_and(|count| count == shops)
                }))
        })
    };
    let mut hub = run_routers(&folder, &["hub".into()], "0")?;
    let _shops: Vec<Process> = names
        .chunks(SHOPS_PER_PROCESS)
        .map(|names| run_routers(&folder, names, "19"))
        .collect::<Outcome<_>>()?;
    // A thousand stores take a while to create.
    converge().or_else(|_| converge())?;
    let restart = |_| {
        std::thread::sleep(Duration::from_secs(2));
        hub.kill();
        let killed = Instant::now();
        hub = run_routers(&folder, &["hub".into()], "0")?;
        converge()?;
        Ok(killed.elapsed().as_secs_f64())
    };
    let seconds = median((0..RUNS).map(restart).collect::<Outcome<_>>()?);
    std::thread::sleep(SETTLING_TIME);
    let before = hub.cpu()?;
    std::thread::sleep(IDLE_TIME);
    Ok((seconds, (hub.cpu()? - before).div_duration_f64(IDLE_TIME)))
}

pub fn run() -> Outcome {
    println!("| Shops | Routes are back after | The idle hub's share of a core |\n|---|---|---|");
    for (shops, is_isolated, what) in
        [(200, false, "200 that see each other"), (1000, true, "1,000, with `--isolate`")]
    {
        let (seconds, share) = measure(shops, is_isolated)?;
        println!("| {what} | {seconds:.1} s | {:.1}% |", 100.0 * share);
    }
    Ok(())
}
