//! Three instances under numbered load from gRPC and MQTT, through one fault after another.
//!
//! `FAULTS` sets how many, and `SEED` which. Each stream has a subscriber that keeps up, and a
//! durable that is read only at the end, so that every message must outlast all later faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use martlet::client::{Message, Subscription};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::proxy::proxy;
use super::*;
use crate::mqtt::raw::{LASTING, Raw};
use crate::mqtt::stream::Stream;

/// Messages for each stream in each of these.
const PACE: (u32, Duration) =
    (if cfg!(debug_assertions) { 3 } else { 20 }, Duration::from_millis(10));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillTwo,
    KillAll,
    Pause,
    Partition,
    CutOutgoing,
    CutIncoming,
    Wipe,
    FlipBits,
    Truncate,
}

use Fault::*;

const FAULTS: [Fault; 10] =
    [Kill, KillTwo, KillAll, Pause, Partition, CutOutgoing, CutIncoming, Wipe, FlipBits, Truncate];

/// How long the group may take to recover from the fault with this number. The idle durables grow
/// with each fault, and so does the time that a snapshot of them takes.
fn patience_at(fault_number: usize) -> Duration {
    PATIENCE.mul_f64(1.0 + fault_number as f64 / 200.0)
}

struct Chaos {
    group: Group,
    /// By the instance that dials and the one that it dials.
    switches: BTreeMap<(usize, usize), watch::Sender<bool>>,
    random: StdRng,
}

impl Chaos {
    fn start(runtime: &Runtime, seed: u64) -> Self {
        let mut nodes =
            Vec::from([0; 3].map(|_| Node::new("r").with_mqtt("").with_durables(&["g", "t"])));
        let (hosts, mut switches) =
            (Vec::from_iter(nodes.iter().map(|node| node.host.clone())), BTreeMap::new());
        for (from, node) in nodes.iter_mut().enumerate() {
            let address = |to: usize| {
                (hosts[from].clone(), if to == from { PORT } else { 15_000 + to as u16 })
            };
            for to in (0..3).filter(|to| *to != from) {
                switches.insert(
                    (from, to),
                    runtime.block_on(proxy(address(to), (hosts[to].clone(), PORT))),
                );
            }
            node.swiftlets += &controller(3, "password='secret' max-log-mb='1'", "", address);
            node.instance = Some(from.to_string());
        }
        Self { group: Group { nodes }.started(), switches, random: StdRng::seed_from_u64(seed) }
    }

    fn cut(&self, is_cut: impl Fn(usize, usize) -> bool) {
        self.switches
            .iter()
            .for_each(|((from, to), switch)| _ = switch.send_replace(is_cut(*from, *to)));
    }

    fn damage(&mut self, victim: usize, fault: Fault) {
        let (node, random) = (&self.group.nodes[victim], &mut self.random);
        let file = store_files(node).choose(random).unwrap().clone();
        let mut bytes = fs::read(&file).unwrap();
        let mut places = [0; 4].map(|_| random.random_range(0..bytes.len())).into_iter();
        match fault {
            FlipBits => places.for_each(|place| bytes[place] ^= 1 << random.random_range(0..8)),
            Truncate => bytes.truncate(places.next().unwrap()),
            _ => return fs::remove_dir_all(node.store()).unwrap(),
        }
        fs::write(file, bytes).unwrap();
    }

    /// Two in three strike the leader. It returns once all three instances vote again, though one
    /// may still be catching up, so that faults overlap.
    fn inflict(&mut self, fault: Fault, patience: Duration) {
        let leader = self.group.settle_within(patience, 0, 3);
        let victim = (leader + [0, 0, 0, 0, 1, 2].choose(&mut self.random).unwrap()) % 3;
        let is_unready = |index: &usize| !self.group.nodes[*index].sh("ready").status.success();
        let unready = Vec::from_iter((0..3).filter(is_unready));
        println!("    strikes {victim}; leader: {leader}; not ready: {unready:?}");
        let killed = match fault {
            Pause | Partition | CutOutgoing | CutIncoming => 0,
            KillTwo => 2,
            KillAll => 3,
            _ => 1,
        };
        let killed = || (victim..victim + killed).map(|index| index % 3);
        killed().for_each(|index| self.group.nodes[index].process().signal(Signal::KILL));
        killed().for_each(|index| _ = self.group.nodes[index].finish());
        match fault {
            Pause => self.group.nodes[victim].process().signal(Signal::STOP),
            Partition => self.cut(|from, to| from == victim || to == victim),
            CutOutgoing => self.cut(|from, _| from == victim),
            CutIncoming => self.cut(|_, to| to == victim),
            Wipe | FlipBits | Truncate => self.damage(victim, fault),
            Kill | KillTwo | KillAll => {}
        }
        std::thread::sleep(Duration::from_millis(self.random.random_range(0..2500)));
        killed().for_each(|index| self.group.nodes[index].launch());
        self.group.nodes[victim].process().signal(Signal::CONT);
        self.cut(|_, _| false);
        self.group.settle_within(patience, victim, 3);
        std::thread::sleep(Duration::from_millis(self.random.random_range(0..500)));
    }
}

async fn publish(client: Client, is_ending: &AtomicBool) -> u32 {
    let (mut publisher, mut sent) = (client.publisher().await.unwrap(), 0);
    while !is_ending.load(Ordering::Relaxed) {
        for _ in 0..PACE.0 {
            publisher.send(Message::new("g", format!("{sent:0200}"))).await.unwrap();
            sent += 1;
        }
        tokio::time::sleep(PACE.1).await;
    }
    publisher.close().await.unwrap();
    sent
}

/// Until `end`. A delivery that is marked as a repeat, and is of the same copy, is within the
/// guarantee and left out.
async fn receive(client: Client, subscription: Subscription, patience: Duration) -> Vec<u32> {
    let mut subscriber = client.subscribe(subscription).await.unwrap();
    let (mut numbers, mut copies) = (Vec::new(), BTreeSet::new());
    loop {
        let delivery = subscriber.next_within(patience).await.unwrap().expect("no message came");
        subscriber.ack(&delivery);
        if delivery.message.body == "end" {
            return numbers;
        } else if copies.insert(delivery.sequence) || delivery.redeliveries == 0 {
            numbers.push(number_in(&delivery.message));
        }
    }
}

/// Lost, duplicated and reordered.
fn judge(acknowledged: u32, received: &[u32]) -> [usize; 3] {
    let mut seen = BTreeSet::new();
    let firsts: Vec<u32> = received.iter().copied().filter(|number| seen.insert(*number)).collect();
    let lost = (0..acknowledged).filter(|number| !seen.contains(number)).count();
    [
        lost,
        received.len() - firsts.len(),
        firsts.windows(2).filter(|pair| pair[0] > pair[1]).count(),
    ]
}

#[test]
fn the_judge_tells_each_kind_of_wrong_history() {
    assert_eq!(judge(3, &[0, 1, 2]), [0, 0, 0]);
    assert_eq!(judge(6, &[0, 3, 3, 3, 1]), [3, 2, 1]);
}

/// Ends the load when the faults end, even in a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_acknowledged_message_is_lost_duplicated_or_reordered() {
    let number_from =
        |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let (count, seed) = (
        number_from("FAULTS").map_or(FAULTS.len(), |own| own as usize),
        number_from("SEED").unwrap_or(1),
    );
    let patience = patience_at(count);
    let stream = Stream { patience: Some(patience), ..Stream::default() };
    let (runtime, start) = (Runtime::new().unwrap(), Instant::now());
    let mut chaos = Chaos::start(&runtime, seed);
    let mut faults: Vec<Fault> = FAULTS.into_iter().cycle().take(count).collect();
    faults.shuffle(&mut chaos.random);
    let (client, hosts) = (
        chaos.group.client().reconnect_for(patience),
        Vec::from_iter(chaos.group.nodes.iter().map(|node| node.host.clone())),
    );
    drop(Raw::connect(&chaos.group.nodes[0], "s", LASTING).subscribed("t", 2));
    chaos.group.nodes[0].sh("sub g --durable live --count 0").success();
    let live = runtime.spawn(receive(client.clone(), Subscription::resuming("live"), patience));
    let acknowledged = std::thread::scope(|scope| {
        let by_grpc = scope.spawn(|| runtime.block_on(publish(client.clone(), &stream.is_ending)));
        let by_mqtt = scope.spawn(|| stream.publish(&hosts));
        scope.spawn(|| stream.receive(&hosts));
        scope.spawn(|| {
            while !stream.is_ending.load(Ordering::Relaxed) {
                let behind = stream
                    .allowed
                    .load(Ordering::Relaxed)
                    .saturating_sub(stream.received.lock().len() as u32);
                stream
                    .allowed
                    .fetch_add(if behind < 100 * PACE.0 { PACE.0 } else { 0 }, Ordering::Relaxed);
                std::thread::sleep(PACE.1);
            }
        });
        let ending = Ending(&stream.is_ending);
        for (number, fault) in (1..).zip(&faults) {
            println!("{number}: {fault:?}");
            let struck = Instant::now();
            chaos.inflict(*fault, patience_at(number));
            println!("    all three vote again after {:.1?}", struck.elapsed());
        }
        drop(ending);
        let acknowledged = [by_grpc, by_mqtt].map(|publisher| publisher.join().unwrap());
        ["g", "t"].iter().for_each(|topic| chaos.group.nodes[0].publish(topic, "end"));
        acknowledged
    });
    let idle = |topic| runtime.block_on(receive(client.clone(), durable(topic), patience));
    let histories = [
        ("gRPC", "live", acknowledged[0], runtime.block_on(live).unwrap()),
        ("gRPC", "idle", acknowledged[0], idle("g")),
        ("MQTT", "live", acknowledged[1], stream.received.into_inner()),
        ("MQTT", "idle", acknowledged[1], idle("t")),
    ];
    println!(
        "\n{count} faults with seed {seed} in {} s, ending in term {}",
        start.elapsed().as_secs(),
        chaos.group.listing(0)["term"]
    );
    println!(
        "| Publisher | Subscriber | Acknowledged | Lost | Duplicated | Reordered |\n|---|---|---|---|---|---|"
    );
    let verdicts = histories.map(|(publisher, subscriber, acknowledged, received)| {
        let [lost, duplicated, reordered] = judge(acknowledged, &received);
        println!(
            "| {publisher} | {subscriber} | {acknowledged} | {lost} | {duplicated} | {reordered} |"
        );
        (acknowledged > 0, lost + duplicated + reordered)
    });
    assert_eq!(verdicts, [(true, 0); 4]);
}
