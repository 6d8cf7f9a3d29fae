//! What a message costs on one, two and three members of a cluster, and what a connect costs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::brokers::Broker;
use crate::figures::{RUNS, median, rate};
use crate::load::{Workload, measure};
use crate::outcome::Outcome;
use crate::process::{Router, free_ports, listener, wait_until};
use crate::wire::{ClientSpec, Protocol, mqtt};

const MOVES: usize = 300;

const STREAM: Workload = Workload {
    name: "Non-persistent",
    publishers: 36,
    subscribers: 1,
    size: 128,
    durable: false,
    max_ahead: 2000,
    linked: false,
    replicated: false,
    offered: None,
    time: Duration::from_secs(3),
    ..crate::peers::STREAM
};

/// With no members, this is one router that names no cluster.
fn start(members: usize) -> Outcome<Broker> {
    let (clients, links, count) = (free_ports::<3>()?, free_ports::<3>()?, members.max(1));
    let member = |index: usize| {
        let connector =
            |port| format!("<connector name='{port}' hostname='127.0.0.1' port='{port}'/>");
        let connectors = format!(
            "<connectors>{}</connectors>",
            String::from_iter(links[..index].iter().map(connector))
        );
        let cluster = if members > 0 { "routing' cluster='bench'" } else { "routing'" };
        let routing =
            listener("routing", links[index], &connectors).replacen("routing'", cluster, 1);
        Router::start(&format!("m{index}"), &(listener("mqtt", clients[index], "") + &routing))
    };
    let routers: Vec<Router> = (0..count).map(member).collect::<Outcome<_>>()?;
    for router in &routers {
        wait_until("the members met", || {
            Ok(router.run("status --json")?["cluster"]["members"].as_array().map_or(0, Vec::len)
                == count - 1)
        })?;
    }
    Ok(Broker::of(routers, [clients[0]; 2]).with_members(clients[..count].to_vec()))
}

/// Resumes or starts a session, and returns how long the CONNACK took.
fn connect(name: &str, port: u16) -> Outcome<Duration> {
    let client = ClientSpec {
        protocol: Protocol::Mqtt,
        port,
        user: None,
        name,
        topic: "",
        copies: 1,
        max_unacknowledged: 1,
        buffer_bytes: 0,
    };
    let (start, mut stream) = (Instant::now(), TcpStream::connect(("127.0.0.1", port))?);
    stream.write_all(&mqtt::connect(client, true))?;
    stream.read_exact(&mut [0; 4])?;
    Ok(start.elapsed())
}

/// The median time that it takes to resume a session on the next member, in milliseconds.
fn time_of_a_move(broker: &Broker) -> Outcome<f64> {
    let ports = broker.members.iter().cycle().take(MOVES);
    let times = ports.map(|port| Ok(connect("roamer", *port)?.as_secs_f64() * 1e3));
    Ok(median(times.collect::<Outcome<_>>()?))
}

pub fn run() -> Outcome {
    println!(
        "| Members | Non-persistent | CPU each | Persistent | CPU each | Resuming on the next member |"
    );
    println!("|---|---:|---:|---:|---:|---:|");
    for members in 0..=3 {
        print!("| {} |", if members == 0 { "No cluster".into() } else { members.to_string() });
        for workload in [STREAM, Workload { name: "Persistent", durable: true, ..STREAM }] {
            let runs = (0..RUNS)
                .map(|_| measure(&start(members)?, workload))
                .collect::<Outcome<Vec<_>>>()?;
            let per_second = median(runs.iter().map(|run| run.per_second).collect());
            print!(
                " {} | {:.0} ns |",
                rate(per_second),
                median(runs.iter().map(|run| run.cpu_ns).collect())
            );
        }
        println!(" {:.1} ms |", time_of_a_move(&start(members)?)?);
    }
    Ok(())
}
