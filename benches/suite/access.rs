//! What access control costs the stream workload.

use std::fs::{self, File};

use crate::brokers::{self, Broker};
use crate::figures::rate;
use crate::outcome::Outcome;
use crate::peers::Runs;
use crate::peers::STREAM;
use crate::process::{Router, free_ports, listener};

const RULES: usize = 1000;
/// The two routers take turns, so that changes in the machine's speed affect both.
const RUNS_EACH: usize = 15;

/// Starts a router with [`RULES`] policies and as many authority records. All are for the
/// generator's group, and only the last policy matches its topics.
fn secured() -> Outcome<Broker> {
    let policy = |number: usize| {
        let topic = if number == RULES { "t*".into() } else { format!("*/{number}/${{UserID}}") };
        format!(
            "<topic-policy name='P{number:04}' topic='{topic}' group-id='load' action-list='Publish,Subscribe' max-messages='100000'/>"
        )
    };
    let [port] = free_ports()?;
    let swiftlets = format!(
        "<swiftlet name='sys$authentication' authentication-enabled='true'><users><user name='load' group='load' password='load'/>\
         <user name='root' group='admin' password='root'/></users></swiftlet>\
         <swiftlet name='sys$topicmanager'><topic-policies>{}</topic-policies></swiftlet>",
        (1..=RULES).map(policy).collect::<String>()
    );
    let router = Router::start("secured", &(swiftlets + &listener("mqtt", port, "")))?;
    let records = (0..RULES).map(|number| {
        format!("DEF TOPIC(T{number}.A) TOPICSTR('other/{number}')\nSET AUTHREC PROFILE('T{number}.*') OBJTYPE(TOPIC) GROUP('load') AUTHADD(PUB,SUB)\n")
    });
    let script = router.folder.path().join("script.mqsc");
    fs::write(&script, records.collect::<String>())?;
    let output =
        router.command("mqsc --user root --password root").stdin(File::open(script)?).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let mut broker = Broker::of(vec![router], [port; 2]);
    broker.user = Some("load");
    Ok(broker)
}

pub fn run() -> Outcome {
    let [open, secured] = Runs::of([&brokers::martlet(STREAM)?, &secured()?], STREAM, RUNS_EACH)?
        .map(|runs| (runs.figure(), runs.cpu_ns()));
    println!("| Router | stream | CPU per delivery | Against no rules |\n|---|---|---|---|");
    for (name, (per_second, cpu_ns)) in [
        ("Authentication off, no rules", open),
        ("Authentication on, 1,000 policies, 1,000 authority records", secured),
    ] {
        println!(
            "| {name} | {} | {cpu_ns:.0} ns | {:.0}% |",
            rate(per_second),
            100.0 * per_second / open.0
        );
    }
    Ok(())
}
