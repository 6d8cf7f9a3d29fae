//! How long a replicated router acknowledges nothing after its leader is killed, and whether load
//! alone unseats a leader.

use std::time::{Duration, Instant};

use martlet::client::{Client, Message};

use crate::figures::{median, rate};
use crate::outcome::Outcome;
use crate::process::{Leadership, Process, Router};

const KILLS: usize = 20;

pub fn run() -> Outcome {
    let (runtime, mut routers) =
        (tokio::runtime::Runtime::new()?, Router::replicated(|_| String::new())?);
    routers[0].run("sub t --durable d --count 0")?;
    let mut publisher =
        runtime.block_on(Client::new(routers.iter().map(Router::server)).publisher())?;
    println!("| Backlog | Acknowledgements resume: median | Slowest |\n|---|---|---|");
    for millions in [0, 1] {
        if millions > 0 {
            routers[0].bench(&format!("--topic t --subscribers 0 --messages {millions}000000"))?;
        }
        let mut pauses = Vec::new();
        for _ in 0..KILLS {
            let leader = routers[0].wait_for_all_voters()?.leader;
            runtime.block_on(publisher.publish(Message::new("t", "before")))?;
            let killed = Instant::now();
            routers[leader].process.kill();
            runtime.block_on(publisher.publish(Message::new("t", "after")))?;
            pauses.push(killed.elapsed());
            routers[leader].restart()?;
        }
        let slowest = pauses.iter().max().copied().unwrap_or_default();
        println!(
            "| {millions}M | {:.2} s | {:.2} s |",
            median(pauses.iter().map(Duration::as_secs_f64).collect()),
            slowest.as_secs_f64()
        );
    }
    let Leadership { leader, term } = routers[0].wait_for_all_voters()?;
    let flood = "bench --topic flood --persistence no --duration 60s";
    let _flood = Process::spawn(&mut routers[(leader + 1) % 3].command(flood))?;
    let synced = routers[leader].bench("--duration 60s --in-flight 8192")?;
    println!(
        "\nElections in a minute of {} persistent messages a second, beside a flood through a follower: {}",
        rate(synced),
        routers[0].wait_for_all_voters()?.term - term
    );
    Ok(())
}
