//! Starts Martlet and its peers on loopback, the peers with their best settings.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use crate::load::{Workload, measure};
use crate::outcome::Outcome;
use crate::process::{Process, Router, free_ports, listener, scratch, wait_until};
use crate::relay;
use crate::wire::{NatsMode, Protocol};

const QUEUES: usize = 64;

/// A broker under test: one or more processes, which are killed when it is dropped.
pub struct Broker {
    pub protocol: Protocol,
    /// The publishers' port and the subscribers' port. They differ when a link lies between them.
    pub ports: [u16; 2],
    /// For a cluster, each member's port. These take the place of `ports`.
    pub members: Vec<u16>,
    pub admin_ports: Vec<u16>,
    pub user: Option<&'static str>,
    pub processes: Vec<Process>,
    topics: AtomicUsize,
    _folders: Vec<TempDir>,
}

impl Broker {
    pub fn of(routers: Vec<Router>, ports: [u16; 2]) -> Self {
        let admin_ports = routers.iter().map(|router| router.admin_port).collect();
        let (processes, _folders) =
            routers.into_iter().map(|router| (router.process, router.folder)).unzip();
        Self { admin_ports, ..Self::new(Protocol::Mqtt, ports, processes, _folders) }
    }

    fn new(
        protocol: Protocol,
        ports: [u16; 2],
        processes: Vec<Process>,
        _folders: Vec<TempDir>,
    ) -> Self {
        Self {
            protocol,
            ports,
            members: Vec::new(),
            admin_ports: Vec::new(),
            user: None,
            processes,
            topics: 0.into(),
            _folders,
        }
    }

    /// Returns a topic that no run has used. Over AMQP and SMQP, the first [`QUEUES`] of these name queues.
    pub fn new_topic(&self) -> String {
        format!("t{}", self.topics.fetch_add(1, Ordering::Relaxed))
    }

    /// The ports for the publisher and the subscribers of the topic with this index. In a cluster, all
    /// pairs of members take turns, as they would behind a load balancer.
    pub fn ports_for(&self, index: usize) -> [u16; 2] {
        match self.members.len() {
            0 => self.ports,
            count => [index, index / count].map(|turn| self.members[turn % count]),
        }
    }

    pub fn with_members(self, members: Vec<u16>) -> Self {
        Self { members, ..self }
    }

    pub fn cpu(&self) -> Outcome<Duration> {
        self.processes.iter().map(Process::cpu).sum()
    }
}

fn peer(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(".deps/peers").join(path)
}

fn write(folder: &TempDir, name: &str, text: &str) -> Outcome<PathBuf> {
    fs::write(folder.path().join(name), text)?;
    Ok(folder.path().join(name))
}

pub fn martlet(workload: Workload) -> Outcome<Broker> {
    let ports = free_ports::<3>()?;
    let mqtt = |index: usize| listener("mqtt", ports[index], "");
    match workload {
        Workload { replicated: true, .. } => {
            Ok(Broker::of(Router::replicated(mqtt)?, [ports[0]; 2]))
        }
        Workload { linked: true, .. } => martlet_across(Ok, ""),
        _ => Ok(Broker::of(vec![Router::start("r", &mqtt(0))?], [ports[0]; 2])),
    }
}

/// Two routers. `line` returns the port to dial in order to reach a port, and `settings` are further
/// attributes of the connector.
pub fn martlet_across(line: impl FnOnce(u16) -> Outcome<u16>, settings: &str) -> Outcome<Broker> {
    let [first, second, link, unused] = free_ports()?;
    let far = Router::start("b", &(listener("mqtt", second, "") + &listener("routing", link, "")))?;
    let connector = format!(
        "<connectors><connector name='b' hostname='127.0.0.1' port='{}' {settings}/></connectors>",
        line(link)?
    );
    let near = Router::start(
        "a",
        &(listener("mqtt", first, "") + &listener("routing", unused, &connector)),
    )?;
    wait_until(
        "the routers linked",
        || Ok(near.run("router list --json")?[0]["route"].is_array()),
    )?;
    Ok(Broker::of(vec![far, near], [first, second]))
}

pub fn relay(_: Workload) -> Outcome<Broker> {
    let [port] = free_ports()?;
    let mut command = Command::new(std::env::current_exe()?);
    let process = Process::listening(command.env(relay::PORT_VARIABLE, port.to_string()), port)?;
    Ok(Broker::new(Protocol::Relay, [port; 2], vec![process], Vec::new()))
}

pub fn martlet_over_grpc(_: Workload) -> Outcome<Broker> {
    let router = Router::start("r", "")?;
    let ports = [router.grpc_port; 2];
    Ok(Broker { protocol: Protocol::Grpc, ..Broker::of(vec![router], ports) })
}

pub fn martlet_over_amqp(_: Workload) -> Outcome<Broker> {
    martlet_with_queues("amqp", Protocol::Amqp(""))
}

pub fn martlet_over_smqp(_: Workload) -> Outcome<Broker> {
    martlet_with_queues("jms", Protocol::Smqp)
}

fn martlet_with_queues(swiftlet: &str, protocol: Protocol) -> Outcome<Broker> {
    let ([port], queues) = (
        free_ports()?,
        String::from_iter((0..QUEUES).map(|number| format!("<queue name='t{number}'/>"))),
    );
    let router = Router::start(
        "r",
        &format!(
            "{}<swiftlet name='sys$queuemanager'><queues>{queues}</queues></swiftlet>",
            listener(swiftlet, port, "")
        ),
    )?;
    Ok(Broker { protocol, ..Broker::of(vec![router], [port; 2]) })
}

/// NATS as it is by default, which acknowledges a message before it is synced.
pub fn nats(workload: Workload) -> Outcome<Broker> {
    fastest(start_nats(workload, "")?, workload, &[true, false])
}

pub fn synced_nats(workload: Workload) -> Outcome<Broker> {
    fastest(start_nats(workload, "sync_interval: always")?, workload, &[false])
}

/// Tries each way to give NATS persistent messages, and keeps the fastest. `asynchronous` has the values
/// that [`NatsMode::is_async`] may take.
fn fastest(mut nats: Broker, workload: Workload, asynchronous: &[bool]) -> Outcome<Broker> {
    let mut best = (0.0, nats.protocol);
    for &is_async in asynchronous
        .iter()
        .filter(|is_async| workload.durable && !(**is_async && workload.replicated))
    {
        for is_batched in [false, true] {
            nats.protocol = Protocol::Nats(NatsMode { is_batched, is_async });
            let rate = measure(&nats, Workload { time: workload.time / 2, ..workload })?.per_second;
            eprintln!(
                "{}: NATS with batches {is_batched} and async {is_async}: {rate:.0}",
                workload.name
            );
            if rate > best.0 {
                best = (rate, nats.protocol);
            }
        }
    }
    Ok(Broker { protocol: best.1, ..nats })
}

/// For a linked workload its two servers are a cluster, or with JetStream a leaf node and the hub that
/// has the streams.
fn start_nats(workload: Workload, storage: &str) -> Outcome<Broker> {
    let (folder, [first, second, link, other_link]) = (scratch()?, free_ports()?);
    let start = |port: u16, settings: String| {
        let file = write(
            &folder,
            &format!("{port}.conf"),
            &format!("listen: 127.0.0.1:{port}\n{settings}"),
        )?;
        Process::listening(
            Command::new(peer("../nats/nats-server")).arg("--config").arg(file),
            port,
        )
    };
    let jetstream = format!("jetstream {{ store_dir: {:?}\n{storage} }}\n", folder.path());
    let [hub, edge] = match workload.durable {
        true => [format!("{jetstream}leafnodes {{ listen: 127.0.0.1:{link} }}"), format!("leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{link}\" }}] }}")],
        false => [(link, other_link), (other_link, link)].map(|(listen, other)| format!("cluster {{ name: c, listen: 127.0.0.1:{listen}, routes: [\"nats://127.0.0.1:{other}\"] }}")),
    };
    let (clients, routes) =
        ([second, first, free_ports::<1>()?[0]], [link, other_link, free_ports::<1>()?[0]]);
    let member = |index: usize| {
        let (listen, routes) =
            (routes[index], routes.map(|port| format!("nats://127.0.0.1:{port}")));
        let store = folder.path().join(index.to_string());
        start(
            clients[index],
            format!(
                "server_name: n{index}\njetstream {{ store_dir: {store:?}\n{storage} }}\ncluster {{ name: c, listen: 127.0.0.1:{listen}, routes: {routes:?} }}"
            ),
        )
    };
    let processes = match workload.linked {
        _ if workload.replicated => (0..3).map(member).collect::<Outcome<_>>()?,
        true => vec![start(second, hub)?, start(first, edge)?],
        false => vec![start(second, jetstream)?],
    };
    std::thread::sleep(Duration::from_millis(
        1500 * u64::from(workload.linked) + 5000 * u64::from(workload.replicated),
    ));
    Ok(Broker::new(
        Protocol::Nats(NatsMode { is_batched: false, is_async: false }),
        [if workload.linked { first } else { second }, second],
        processes,
        vec![folder],
    ))
}

pub fn mosquitto(_: Workload) -> Outcome<Broker> {
    let (folder, [port]) = (scratch()?, free_ports()?);
    let settings = format!(
        "listener {port} 127.0.0.1\nallow_anonymous true\nuser root\nset_tcp_nodelay true\nmax_queued_messages 0\n\
         max_inflight_messages 1024\npersistence true\npersistence_location {}/\n",
        folder.path().display()
    );
    let process = Process::listening(
        Command::new(peer("sbin/mosquitto")).arg("-c").arg(write(
            &folder,
            "mosquitto.conf",
            &settings,
        )?),
        port,
    )?;
    Ok(Broker::new(Protocol::Mqtt, [port; 2], vec![process], vec![folder]))
}

pub fn rabbitmq(_: Workload) -> Outcome<Broker> {
    start_rabbitmq(Protocol::Mqtt)
}

/// Uses classic queues, which are RabbitMQ's fastest.
pub fn rabbitmq_over_amqp(_: Workload) -> Outcome<Broker> {
    start_rabbitmq(Protocol::Amqp("/queues/"))
}

fn start_rabbitmq(protocol: Protocol) -> Outcome<Broker> {
    let (folder, [port, other_port, names_port, cluster_port]) = (scratch()?, free_ports()?);
    let queues = (0..QUEUES).map(|number| json!({"name": format!("t{number}"), "vhost": "/", "durable": true, "auto_delete": false, "arguments": {}}));
    let definitions = json!({
      "vhosts": [{"name": "/"}],
      "users": [{"name": "guest", "password": "guest", "tags": []}],
      "permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "read": ".*", "write": ".*"}],
      "queues": Vec::from_iter(queues),
    });
    let (mqtt, amqp) =
        if protocol == Protocol::Mqtt { (port, other_port) } else { (other_port, port) };
    let settings = format!(
        "listeners.tcp.1 = 127.0.0.1:{amqp}\nmqtt.listeners.tcp.1 = 127.0.0.1:{mqtt}\nmqtt.prefetch = 1024\nmqtt.mailbox_soft_limit = 0\n\
    distribution.listener.interface = 127.0.0.1\nload_definitions = {}\n",
        write(&folder, "definitions.json", &definitions.to_string())?.display()
    );
    // Erlang's port mapper is started here, since one that RabbitMQ started would outlive it.
    let names = Process::listening(
        Command::new(peer("bin/epmd")).args([
            "-address",
            "127.0.0.1",
            "-port",
            &names_port.to_string(),
        ]),
        names_port,
    )?;
    let mut command = Command::new(peer("bin/rabbitmq-server"));
    command
        .env("PATH", format!("{}:/usr/bin:/bin", peer("bin").display()))
        .envs([
            ("HOME", folder.path()),
            ("RABBITMQ_MNESIA_BASE", folder.path()),
            ("RABBITMQ_LOG_BASE", folder.path()),
        ])
        .env("RABBITMQ_CONFIG_FILE", write(&folder, "rabbitmq.conf", &settings)?)
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", write(&folder, "plugins", "[rabbitmq_mqtt].")?)
        .envs([
            ("ERL_EPMD_PORT", names_port.to_string()),
            ("RABBITMQ_DIST_PORT", cluster_port.to_string()),
        ])
        // With RUNNING_UNDER_SYSTEMD, the script becomes the server and starts no child.
        .envs([("RABBITMQ_NODENAME", "bench@localhost"), ("RUNNING_UNDER_SYSTEMD", "true")]);
    // RabbitMQ listens for MQTT before it has loaded its users, so wait for AMQP, which is last.
    Ok(Broker::new(
        protocol,
        [port; 2],
        vec![Process::listening(&mut command, amqp)?, names],
        vec![folder],
    ))
}
