//! Devices that reconnect at random through a real HAProxy, while members are killed, cut off and
//! drained. `CLUSTER_CLIENTS` and `CLUSTER_FAULTS` set the size, and `SEED` the choices.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::device::{Device, Log, Orders, partner_of, qos_of};
use super::{Mesh, haproxy};
use crate::harness::*;

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Listens on the MQTT port of `front`'s address.
fn start_haproxy(front: &Node, members: &[Node]) -> Process {
    let server = |node: &Node| {
        format!(
            "  server {0} {1}:11883 check addr {1} port 19089 inter 500 fall 2 rise 1\n",
            node.name, node.host
        )
    };
    let settings = format!(
        "global\n  maxconn 4000\nlisten mqtt\n  bind {}:11883\n  mode tcp\n  balance random(1)\n  option httpchk GET /readyz\n  \
         timeout connect 2s\n  timeout client 1h\n  timeout server 1h\n{}",
        front.host,
        String::from_iter(members.iter().map(server))
    );
    haproxy(front, &settings)
}

/// Causes one fault, and mends it. The kinds take turns.
fn disturb(mesh: &mut Mesh<3>, orders: &Orders, turn: u64, random: &mut StdRng) {
    let victim = random.random_range(0..3);
    let mut pause = |range| sleep(Duration::from_millis(random.random_range(range)));
    pause(1000..4000);
    match turn % 5 {
        kind @ (0 | 1) => {
            mesh.nodes[victim].kill();
            pause(if kind == 0 { 4000..8000 } else { 0..1000 });
            mesh.nodes[victim].start();
        }
        kind @ (2 | 4) => {
            orders.is_partitioned.store(true, Relaxed);
            pause(1000..1001);
            if kind == 2 {
                mesh.cut_off(victim)
            } else {
                mesh.cut_off_silently(victim)
            }
            pause(if kind == 2 { 5000..10_000 } else { 2000..15_000 });
            mesh.mend();
        }
        _ => {
            mesh.nodes[victim].sh("router drain").success();
            mesh.nodes[victim].stop();
            pause(0..3000);
            mesh.nodes[victim].start();
        }
    }
    mesh.wait_until_whole();
    orders.is_partitioned.store(false, Relaxed);
}

/// The acknowledged messages that have not arrived, each with its receiver.
fn missing(logs: &[Mutex<Log>]) -> Vec<(usize, u32)> {
    let of_device = |index: usize| {
        let acknowledged = logs[partner_of(index)].lock().acknowledged.clone();
        let log = logs[index].lock();
        Vec::from_iter(
            acknowledged
                .into_iter()
                .filter(|number| !log.received.contains_key(number))
                .map(|number| (index, number)),
        )
    };
    (0..logs.len()).flat_map(of_device).collect()
}

/// Ends the devices' threads even if the test fails.
struct StopOnDrop<'a>(&'a Orders);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stops.store(true, Relaxed);
    }
}

#[test]
fn roaming_devices_lose_nothing_and_get_nothing_twice_at_qos_2() {
    let (count, faults) = (number_from("CLUSTER_CLIENTS", 40), number_from("CLUSTER_FAULTS", 4));
    let mut random = StdRng::seed_from_u64(number_from("SEED", 1));
    let (mut mesh, front, orders) = (Mesh::of_members(), Node::new("front"), Orders::default());
    let _haproxy = start_haproxy(&front, &mesh.nodes);
    let logs = Vec::from_iter((0..count).map(|_| Mutex::default()));
    let start = Instant::now();
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&orders);
        for (index, log) in logs.iter().enumerate() {
            let device = Device::new(index, &orders, log, StdRng::seed_from_u64(random.random()));
            std::thread::Builder::new()
                .stack_size(128 << 10)
                .spawn_scoped(scope, || device.run(&front.host))
                .unwrap();
        }
        eventually("every device had subscribed", || orders.subscribed.load(Relaxed) == count);
        orders.publishes.store(true, Relaxed);
        (0..faults).for_each(|turn| disturb(&mut mesh, &orders, turn, &mut random));
        orders.publishes.store(false, Relaxed);
        mesh.wait_until_moves_end();
        for node in &mesh.nodes {
            eventually("every queue was empty", || node.ask("status")["totals"]["depth"] == 0);
        }
        let deadline = Instant::now() + PATIENCE;
        while !missing(&logs).is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(100));
        }
    });
    let mut repeated: [Vec<(usize, u32)>; 2] = Default::default();
    for (index, log) in logs.iter().enumerate() {
        let log = log.lock();
        let twice = log.received.iter().filter(|(_, times)| **times > 1);
        repeated[usize::from(qos_of(index)) - 1].extend(twice.map(|(number, _)| (index, *number)));
    }
    let acknowledged: usize = logs.iter().map(|log| log.lock().acknowledged.len()).sum();
    println!(
        "{count} devices, {faults} faults, {} s: {} connects, {} of them with no session present; {acknowledged} acknowledged, \
         {} lost, {} repeated at QoS 1, {} repeated at QoS 2",
        start.elapsed().as_secs(),
        orders.connects.load(Relaxed),
        orders.sessions_not_present.load(Relaxed),
        missing(&logs).len(),
        repeated[0].len(),
        repeated[1].len()
    );
    assert!(acknowledged as u64 > count && orders.connects.load(Relaxed) > 2 * count);
    assert_eq!(
        (missing(&logs), &repeated[1]),
        (Vec::new(), &Vec::new()),
        "lost, and repeated at QoS 2"
    );
}
