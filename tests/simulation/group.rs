//! The Raft group of a simulated router: its instances, the network between them, and their faults.
//!
//! It checks that no term has two leaders, and that all stores are equal at each applied index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use martlet::message::Millis;
use martlet::proto::replica::{InstanceSlot, SnapshotChunk};
use martlet::replica::{
    GroupView, InstanceState, Node, NodeSettings, PeerMessage, Role, Staging, export,
};
use martlet::store::Store;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::coverage::Coverage;
use crate::disk::Disk;
use crate::instance::Instance;
use crate::step::Phase;

const TICKS_PER_STEP: u32 = 2;
/// In each round every instance runs once, and the packets that are due arrive.
const ROUNDS_PER_TICK: u32 = 3;
const MIN_INSTANCES: usize = 3;
/// The chance that two of a group's disks are real files, which are slow.
const CHANCE_OF_FILES: f64 = 0.04;

enum Crash {
    PowerCut,
    ProcessKilled,
}

enum Content {
    Message(PeerMessage),
    Snapshot(Vec<SnapshotChunk>),
}

/// A message or a whole snapshot on its way between two instances.
struct Packet {
    due_round: u64,
    from: usize,
    to: usize,
    content: Content,
}

/// The instances of one replicated router. An instance's name is its index.
pub struct RaftGroup {
    instances: Vec<Instance>,
    /// The instances that the operator wants in the group.
    wanted: BTreeSet<usize>,
    /// The pairs of sender and receiver between which nothing gets through.
    cut: BTreeSet<(usize, usize)>,
    /// With a delay, packets also overtake each other.
    max_delay_rounds: u64,
    in_flight: Vec<Packet>,
    round: u64,
    /// The digest of the store at each applied index, from the first instance to get there.
    digests: BTreeMap<u64, u64>,
    /// The instance that has led in each term.
    leaders: BTreeMap<u64, usize>,
    pub coverage: Coverage,
}

fn slot(index: usize) -> InstanceSlot {
    InstanceSlot { name: index.to_string(), ..InstanceSlot::default() }
}

impl RaftGroup {
    /// Makes `count` instances for the group, and a spare one that the operator may add later.
    pub fn new(router: &str, count: usize, random: &mut StdRng) -> Self {
        let max_log_bytes = [0, 8 << 10, 1 << 20][random.random_range(0..3)];
        let settings = |index: usize| NodeSettings {
            router: router.into(),
            name: index.to_string(),
            configured: (0..count.max(index + 1)).map(slot).collect(),
            max_log_bytes,
            fingerprints: BTreeMap::new(),
        };
        let (cut, in_flight, digests, leaders, coverage) = Default::default();
        let has_files = random.random_bool(CHANCE_OF_FILES);
        let disk =
            |index| if has_files && index < 2 { Disk::with_files() } else { Disk::default() };
        let instances =
            (0..=count).map(|index| Instance::new(settings(index), disk(index))).collect();
        Self {
            instances,
            wanted: (0..count).collect(),
            cut,
            max_delay_rounds: 0,
            in_flight,
            round: 0,
            digests,
            leaders,
            coverage,
        }
    }

    /// The leader of the latest term that has had one, if it still believes that it leads.
    fn leader(&mut self) -> Option<&mut Node> {
        let node = self.instances[*self.leaders.last_key_value()?.1].unpaused_node()?;
        matches!(node.role(), Role::Leading(_)).then_some(node)
    }

    pub fn leader_store(&mut self) -> Option<Arc<Store>> {
        let Role::Leading(store) = self.leader()?.role() else { return None };
        Some(store)
    }

    /// Whether exactly the wanted instances are in the group, and all of them vote.
    fn is_settled(&mut self) -> bool {
        let Some(GroupView { instances, .. }) = self.leader().map(|node| node.view()) else {
            return false;
        };
        let members = instances.iter().filter(|instance| instance.state != InstanceState::NotAdded);
        members
            .clone()
            .map(|instance| instance.name.parse::<usize>().unwrap())
            .eq(self.wanted.iter().copied())
            && members.clone().all(|instance| {
                matches!(instance.state, InstanceState::Leader | InstanceState::Follower)
            })
            && self
                .wanted
                .iter()
                .all(|index| self.instances[*index].node.as_ref().is_some_and(Node::is_voter))
    }

    pub fn heal(&mut self) {
        (self.cut, self.max_delay_rounds) = Default::default();
        self.instances
            .iter()
            .for_each(|instance| instance.disk.writes_until_power_cut.store(0, Ordering::Relaxed));
    }

    fn crash(&mut self, index: usize, kind: Crash, random: &mut StdRng) {
        let instance = &mut self.instances[index];
        match kind {
            Crash::PowerCut => instance.lose_power(random),
            Crash::ProcessKilled => instance.kill(),
        }
        let nodes = self.instances.iter_mut().filter_map(Instance::unpaused_node);
        nodes.for_each(|node| node.note_disconnected(&index.to_string()));
    }

    pub fn inject_fault(&mut self, random: &mut StdRng) {
        let count = self.instances.len();
        let other = random.random_range(0..count);
        let leader = self.leaders.values().last().copied().filter(|_| random.random_bool(0.5));
        let victim = leader.unwrap_or(random.random_range(0..count));
        match random.random_range(0..24) {
            0..=1 => {
                let kind =
                    if random.random_bool(0.7) { Crash::PowerCut } else { Crash::ProcessKilled };
                self.crash(victim, kind, random)
            }
            2 => {
                (0..count).for_each(|index| self.crash(index, Crash::PowerCut, random));
                self.coverage.count("power failures of a whole router", 1);
            }
            3..=4 => self.instances[victim]
                .disk
                .writes_until_power_cut
                .store(random.random_range(1..12), Ordering::Relaxed),
            5..=6 => self.instances[victim].paused_steps = random.random_range(1..30),
            7..=8 => {
                self.cut.extend((0..count).flat_map(|other| [(victim, other), (other, victim)]))
            }
            9 => self.cut.extend((0..count).map(|other| (other, victim))),
            10 => self.cut.extend((0..count).map(|other| (victim, other))),
            11 => _ = self.cut.insert((victim, other)),
            12 => self.max_delay_rounds = [2, 8, 40][random.random_range(0..3)],
            13 => _ = self.leader().map(|node| node.transfer_leadership(Some(&other.to_string()))),
            14..=15 if self.is_settled() => {
                self.instances[victim].wipe();
                self.coverage.count("wipes", 1);
            }
            16..=17 if self.is_settled() => {
                if !self.wanted.insert(victim) && self.wanted.len() > MIN_INSTANCES {
                    self.wanted.remove(&victim);
                } else {
                    self.wanted.extend((0..count).find(|index| !self.wanted.contains(index)));
                }
                self.coverage.count("changes of membership", 1);
            }
            _ => (self.cut, self.max_delay_rounds) = Default::default(),
        }
    }

    /// Asks the leader to add and remove instances, so that the group becomes the wanted one.
    fn act_as_operator(&mut self) {
        let (wanted, count) = (self.wanted.clone(), self.instances.len());
        let Some(node) = self.leader() else { return };
        for index in 0..count {
            if wanted.contains(&index) {
                let _ = node.add(slot(index));
            } else if let Err(martlet::replica::GroupChangeError::IsLeader(_)) =
                node.remove(&index.to_string())
            {
                let _ = node.transfer_leadership(None);
            }
        }
    }

    pub fn step(&mut self, phase: Phase, now: Millis, random: &mut StdRng) {
        for instance in &mut self.instances {
            instance.paused_steps = instance.paused_steps.saturating_sub(1);
            if instance.node.is_none() && phase.allows(0.2, random) {
                instance.start(now, random);
            }
        }
        if random.random_bool(0.2) {
            self.act_as_operator();
        }
        for _ in 0..TICKS_PER_STEP * ROUNDS_PER_TICK {
            self.run_round(phase, now, random);
        }
    }

    fn run_round(&mut self, phase: Phase, now: Millis, random: &mut StdRng) {
        if self.round.is_multiple_of(ROUNDS_PER_TICK.into()) {
            let nodes = self.instances.iter_mut().filter_map(Instance::unpaused_node);
            nodes.for_each(|node| node.tick(now));
        }
        self.round += 1;
        (0..self.instances.len()).for_each(|index| self.run(index, phase, random));
        self.deliver();
    }

    /// Gives one instance a round: it proposes, uses its disk, and sends its output.
    fn run(&mut self, index: usize, phase: Phase, random: &mut StdRng) {
        let instance = &mut self.instances[index];
        instance.propose();
        if instance.paused_steps == 0
            && phase.allows(0.6, random)
            && let Some(applied) = instance
                .do_disk_work(random)
                .filter(|applied| phase == Phase::Calm || applied % 5 == 0)
            && let Some(digest) = instance.digest()
        {
            assert_eq!(
                *self.digests.entry(applied).or_insert(digest),
                digest,
                "the stores differ at {applied}"
            );
        }
        let Some(node) = instance.unpaused_node() else { return };
        if let Role::Leading(_) = node.role() {
            assert_eq!(
                *self.leaders.entry(node.term()).or_insert(index),
                index,
                "two lead in one term"
            );
        }
        let output = node.take_output();
        let engine = node.engine().clone();
        // An export fails only when the power has been cut.
        let snapshots = output.snapshots.into_iter().filter_map(|(name, first)| {
            let mut chunks = Vec::new();
            export(&*engine, first, |chunk| {
                chunks.push(chunk);
                true
            })
            .ok()?;
            Some((name, Content::Snapshot(chunks)))
        });
        for (name, content) in output
            .messages
            .into_iter()
            .map(|(name, message)| (name, Content::Message(message)))
            .chain(snapshots)
        {
            let due_round = self.round + random.random_range(0..=self.max_delay_rounds);
            self.in_flight.push(Packet {
                due_round,
                from: index,
                to: name.parse().unwrap(),
                content,
            });
        }
    }

    fn deliver(&mut self) {
        let is_due = |packet: &mut Packet| {
            packet.due_round <= self.round && self.instances[packet.to].paused_steps == 0
        };
        for Packet { from, to, content, .. } in
            self.in_flight.extract_if(.., is_due).collect::<Vec<_>>()
        {
            let receiver =
                self.instances[to].node.as_mut().filter(|_| !self.cut.contains(&(from, to)));
            match (content, receiver) {
                (Content::Message(message), Some(node)) => node.receive(&from.to_string(), message),
                (Content::Message(_), None) => self.instances[from]
                    .node
                    .iter_mut()
                    .for_each(|node| node.note_unreachable(&to.to_string())),
                (Content::Snapshot(chunks), receiver) => {
                    let id = chunks[0].to;
                    let is_taken = receiver.and_then(|node| offer_snapshot(node, chunks)).is_some();
                    self.coverage.count("snapshots", is_taken.into());
                    self.instances[from]
                        .node
                        .iter_mut()
                        .for_each(|node| node.note_snapshot_sent(id, is_taken));
                }
            }
        }
    }

    /// Whether the group has settled, with the same store on every instance.
    pub fn has_converged(&mut self) -> bool {
        let digests: BTreeSet<Option<u64>> =
            self.wanted.iter().map(|index| self.instances[*index].digest()).collect();
        self.is_settled() && digests.len() == 1 && !digests.contains(&None)
    }

    pub fn describe(&self) {
        println!("wanted: {:?}", self.wanted);
        for view in self.instances.iter().flat_map(|instance| &instance.node).map(Node::view) {
            let states: Vec<_> =
                view.instances.iter().map(|instance| (instance.state, instance.lag)).collect();
            println!(
                "{}: term {}, at {}, {states:?}, {:?}",
                view.instance, view.term, view.applied, view.waits_for
            );
        }
    }

    pub fn finish(mut self) -> Coverage {
        self.coverage.count("leaders", self.leaders.len() as u64);
        self.coverage
    }
}

/// Stages a snapshot and offers it to the node. Returns `None` if the node or its disk refuses it.
fn offer_snapshot(node: &mut Node, chunks: Vec<SnapshotChunk>) -> Option<()> {
    let (first, engine) = (chunks[0].clone(), node.engine().clone());
    let mut staging = node.wants_snapshot(&first).then(|| Staging::new(&*engine).ok())??;
    let applied =
        chunks.into_iter().try_fold(None, |_, chunk| staging.add(&*engine, chunk).ok())?;
    node.offer_snapshot(&first, applied?);
    Some(())
}

#[test]
fn a_removed_instance_votes_for_those_that_do_not_know_of_its_removal() {
    let (random, now) = (&mut rand::SeedableRng::seed_from_u64(1), Millis::default());
    let mut group = RaftGroup::new("router", 4, random);
    let converge = |group: &mut RaftGroup, random: &mut StdRng| {
        (0..400).any(|_| {
            group.step(Phase::Calm, now, random);
            group.has_converged()
        })
    };
    assert!(converge(&mut group, random));
    let leader = *group.leaders.values().last().unwrap();
    let removed = (leader + 1) % 4;
    let is_voter =
        |group: &RaftGroup, index: usize| group.instances[index].node.as_ref().unwrap().is_voter();

    group.wanted.remove(&removed);
    group.act_as_operator();
    let has_committed = (0..100).any(|_| {
        group.run_round(Phase::Calm, now, random);
        let instances = group.leader().unwrap().view().instances;
        instances.iter().filter(|instance| instance.state != InstanceState::NotAdded).count() == 3
    });
    assert!(has_committed);
    // Only the removed instance hears of the commit, and then the leader's disk is lost.
    group.cut.extend((0..4).filter(|other| *other != removed).map(|other| (leader, other)));
    group.run_round(Phase::Calm, now, random);
    assert!(!is_voter(&group, removed));
    group.instances[leader].wipe();
    group.heal();

    assert!(converge(&mut group, random));
}
