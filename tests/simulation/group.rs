//! The instances of a simulated router, what passes between them, and what befalls them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use martlet::message::Millis;
use martlet::proto::replica::{Page, Seat};
use martlet::replica::{InstanceState, Letter, Node, Role, Settings, Staging, View, export};
use martlet::store::Store;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::instance::Instance;
use crate::world::Coverage;

const TICKS_PER_STEP: u32 = 2;
const ROUNDS_PER_TICK: u32 = 3;
const MIN_INSTANCES: usize = 3;

enum Cargo {
    Letter(Letter),
    Snapshot(Vec<Page>),
}

struct Parcel {
    due_round: u64,
    from: usize,
    to: usize,
    cargo: Cargo,
}

pub struct Group {
    instances: Vec<Instance>,
    /// Who the operator wants in it.
    wanted: BTreeSet<usize>,
    /// From and to.
    cut: BTreeSet<(usize, usize)>,
    /// With a delay, letters also overtake each other.
    max_delay_rounds: u64,
    parcels: Vec<Parcel>,
    round: u64,
    /// The store at each index, as the first instance to get there had it.
    digests: BTreeMap<u64, u64>,
    /// Who has led in each term.
    leaders: BTreeMap<u64, usize>,
    pub coverage: Coverage,
}

fn seat(index: usize) -> Seat {
    Seat { name: index.to_string(), ..Seat::default() }
}

impl Group {
    /// One more instance runs than is in the group at first.
    pub fn new(router: &str, count: usize, random: &mut StdRng) -> Self {
        let max_log_bytes = [0, 8 << 10, 1 << 20][random.random_range(0..3)];
        let settings = |index: usize| Settings {
            router: router.into(),
            name: index.to_string(),
            listed: (0..count.max(index + 1)).map(seat).collect(),
            max_log_bytes,
            fingerprints: BTreeMap::new(),
        };
        let (cut, parcels, digests, leaders, coverage) = Default::default();
        let instances = (0..=count).map(settings).map(Instance::new).collect();
        Self {
            instances,
            wanted: (0..count).collect(),
            cut,
            max_delay_rounds: 0,
            parcels,
            round: 0,
            digests,
            leaders,
            coverage,
        }
    }

    /// The leader of the latest term that has had one, if it still takes itself for that.
    fn leader(&mut self) -> Option<&mut Node> {
        let node = self.instances[*self.leaders.last_key_value()?.1].awake()?;
        matches!(node.role(), Role::Leading(_)).then_some(node)
    }

    pub fn leaders_store(&mut self) -> Option<Arc<Store>> {
        let Role::Leading(store) = self.leader()?.role() else { return None };
        Some(store)
    }

    /// Whether exactly the wanted instances vote, and the leader has them all up to date.
    fn is_settled(&mut self) -> bool {
        let Some(View { instances, .. }) = self.leader().map(|node| node.view()) else {
            return false;
        };
        let seated = instances.iter().filter(|own| own.state != InstanceState::NotAdded);
        seated.clone().map(|own| own.name.parse::<usize>().unwrap()).eq(self.wanted.iter().copied())
            && seated
                .clone()
                .all(|own| matches!(own.state, InstanceState::Leader | InstanceState::Follower))
            && self
                .wanted
                .iter()
                .all(|index| self.instances[*index].node.as_ref().is_some_and(Node::is_voter))
    }

    pub fn heal(&mut self) {
        (self.cut, self.max_delay_rounds) = Default::default();
        self.instances.iter().for_each(|own| own.disk.fuse.store(0, Ordering::Relaxed));
    }

    fn crash(&mut self, index: usize, lost_writes: usize) {
        self.instances[index].crash(lost_writes);
        let nodes = self.instances.iter_mut().filter_map(Instance::awake);
        nodes.for_each(|node| node.note_hung_up(&index.to_string()));
    }

    pub fn disturb(&mut self, random: &mut StdRng) {
        let count = self.instances.len();
        let other = random.random_range(0..count);
        let leader = self.leaders.values().last().copied().filter(|_| random.random_bool(0.5));
        let victim = leader.unwrap_or(random.random_range(0..count));
        match random.random_range(0..24) {
            0..=1 => self.crash(victim, random.random_range(0..3) * 4),
            2 => {
                (0..count).for_each(|index| self.crash(index, usize::MAX));
                self.coverage.count("power failures of a whole router", 1);
            }
            3..=4 => self.instances[victim]
                .disk
                .fuse
                .store(random.random_range(1..12), Ordering::Relaxed),
            5..=6 => self.instances[victim].paused_steps = random.random_range(1..30),
            7..=8 => {
                self.cut.extend((0..count).flat_map(|other| [(victim, other), (other, victim)]))
            }
            9 => self.cut.extend((0..count).map(|other| (other, victim))),
            10 => self.cut.extend((0..count).map(|other| (victim, other))),
            11 => _ = self.cut.insert((victim, other)),
            12 => self.max_delay_rounds = [2, 8, 40][random.random_range(0..3)],
            13 => _ = self.leader().map(|node| node.hand_over(Some(&other.to_string()))),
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

    /// Asks the leader for what is wanted, until it is so.
    fn operate(&mut self) {
        let (wanted, count) = (self.wanted.clone(), self.instances.len());
        let Some(node) = self.leader() else { return };
        for index in 0..count {
            if wanted.contains(&index) {
                let _ = node.add(seat(index));
            } else if let Err(martlet::replica::Refusal::Leads(_)) = node.remove(&index.to_string())
            {
                let _ = node.hand_over(None);
            }
        }
    }

    pub fn step(&mut self, storm: bool, now: Millis, random: &mut StdRng) {
        for instance in &mut self.instances {
            instance.paused_steps = instance.paused_steps.saturating_sub(1);
            if instance.node.is_none() && (!storm || random.random_bool(0.2)) {
                instance.start(now, random);
            }
        }
        if random.random_bool(0.2) {
            self.operate();
        }
        for _ in 0..TICKS_PER_STEP {
            self.instances.iter_mut().filter_map(Instance::awake).for_each(|node| node.tick(now));
            for _ in 0..ROUNDS_PER_TICK {
                self.round += 1;
                (0..self.instances.len()).for_each(|index| self.run(index, storm, random));
                self.deliver();
            }
        }
    }

    fn run(&mut self, index: usize, storm: bool, random: &mut StdRng) {
        let instance = &mut self.instances[index];
        instance.propose();
        if instance.paused_steps == 0
            && (!storm || random.random_bool(0.6))
            && let Some(applied) =
                instance.use_disk(random).filter(|applied| !storm || applied % 5 == 0)
            && let Some(digest) = instance.digest()
        {
            assert_eq!(
                *self.digests.entry(applied).or_insert(digest),
                digest,
                "the stores differ at {applied}"
            );
        }
        let Some(node) = instance.awake() else { return };
        if let Role::Leading(_) = node.role() {
            assert_eq!(
                *self.leaders.entry(node.term()).or_insert(index),
                index,
                "two lead in one term"
            );
        }
        let output = node.take_output();
        let volume = node.volume().clone();
        // One that fails has had its power cut.
        let snapshots = output.transfers.into_iter().filter_map(|(name, first)| {
            let mut pages = Vec::new();
            export(&*volume, first, |page| {
                pages.push(page);
                true
            })
            .ok()?;
            Some((name, Cargo::Snapshot(pages)))
        });
        for (name, cargo) in output
            .letters
            .into_iter()
            .map(|(name, own)| (name, Cargo::Letter(own)))
            .chain(snapshots)
        {
            let due_round = self.round + random.random_range(0..=self.max_delay_rounds);
            self.parcels.push(Parcel { due_round, from: index, to: name.parse().unwrap(), cargo });
        }
    }

    fn deliver(&mut self) {
        let is_due = |parcel: &mut Parcel| {
            parcel.due_round <= self.round && self.instances[parcel.to].paused_steps == 0
        };
        for Parcel { from, to, cargo, .. } in
            self.parcels.extract_if(.., is_due).collect::<Vec<_>>()
        {
            let receiver =
                self.instances[to].node.as_mut().filter(|_| !self.cut.contains(&(from, to)));
            match (cargo, receiver) {
                (Cargo::Letter(letter), Some(node)) => node.receive(&from.to_string(), letter),
                (Cargo::Letter(_), None) => self.instances[from]
                    .node
                    .iter_mut()
                    .for_each(|node| node.note_unreachable(&to.to_string())),
                (Cargo::Snapshot(pages), receiver) => {
                    let id = pages[0].to;
                    let is_taken = receiver.and_then(|node| offer(node, pages)).is_some();
                    self.coverage.count("snapshots", is_taken.into());
                    self.instances[from]
                        .node
                        .iter_mut()
                        .for_each(|node| node.note_transfer(id, is_taken));
                }
            }
        }
    }

    /// Whether it has settled, with the same store on every instance.
    pub fn has_converged(&mut self) -> bool {
        let digests: BTreeSet<Option<u64>> =
            self.wanted.iter().map(|index| self.instances[*index].digest()).collect();
        self.is_settled() && digests.len() == 1 && !digests.contains(&None)
    }

    pub fn describe(&self) {
        println!("wanted: {:?}", self.wanted);
        for view in self.instances.iter().flat_map(|own| &own.node).map(Node::view) {
            let states: Vec<_> = view.instances.iter().map(|own| (own.state, own.lag)).collect();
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

fn offer(node: &mut Node, pages: Vec<Page>) -> Option<()> {
    let (first, volume) = (pages[0].clone(), node.volume().clone());
    let mut staging = node.wants_snapshot(&first).then(|| Staging::new(&*volume).ok())??;
    let applied = pages.into_iter().try_fold(None, |_, page| staging.add(&*volume, page).ok())?;
    node.offer_snapshot(&first, applied?);
    Some(())
}
