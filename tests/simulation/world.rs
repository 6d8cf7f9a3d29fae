//! One run: a calm start, a storm of faults, and a calm end after which every message must be
//! accounted for.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Duration;

use martlet::message::Uptime;
use martlet::network::{Framing, TICK};
use rand::rngs::StdRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{RngExt, SeedableRng};

use crate::checker::History;
use crate::cluster::Cluster;
use crate::coverage::Coverage;
use crate::group::RaftGroup;
use crate::plan::{Plan, Shape};
use crate::router::{Router, Running, durable_name, router_name};
use crate::step::{Phase, STEP_MS};
use crate::wire::Wire;

const STORM_STEPS: u32 = 400;
/// Time for silent links to be dropped, announcements to be asked for, and lanes to be probed.
const CALM_STEPS: u32 = 100;
const MAX_DRAIN_STEPS: u32 = 2000;

/// Everything in one run.
struct World {
    random: StdRng,
    plan: Plan,
    routers: Vec<Router>,
    wires: Vec<Wire>,
    cluster: Cluster,
    history: History,
    steps: u64,
    coverage: Coverage,
}

/// Runs one seed, and panics if a rule is broken.
pub fn simulate(seed: u64) -> Coverage {
    let mut random = StdRng::seed_from_u64(seed);
    // Two runs in eight have slow wires: an even seed and an odd one.
    let shape = [Shape::Filtered, Shape::Cluster, Shape::Filtered, Shape::Hubs, Shape::Cluster]
        [seed as usize % 5];
    let plan = Plan::random(shape, seed % 8 < 2, &mut random);
    // Every third run has one or two replicated routers, of which the first gets more faults.
    let replicated = if seed.is_multiple_of(3) { random.random_range(1..=2) } else { 0 };
    let router = |index| {
        let count = [3, 3, 5][random.random_range(0..3)];
        let group =
            (index < replicated).then(|| RaftGroup::new(&format!("r{index}"), count, &mut random));
        Router::new(index, group, &mut random)
    };
    let routers = (0..plan.routers.len()).map(router).collect();
    // With plain framing, heartbeats wait behind whatever was sent before them.
    let framings = [Framing::Paced, Framing::Paced, Framing::Plain];
    let wire = |ends: &[usize; 2]| Wire::new(*ends, *framings.choose(&mut random).unwrap());
    let wires = plan.wires.iter().map(wire).collect();
    let mut world = World {
        cluster: Cluster::new(&plan, &mut random),
        random,
        plan,
        routers,
        wires,
        history: History::default(),
        steps: 0,
        coverage: Coverage::default(),
    };
    (0..CALM_STEPS / 2).for_each(|_| world.step(Phase::Calm));
    world.check_views();
    for wire in world.wires.iter_mut().filter(|_| world.plan.is_slow) {
        let rates = [Some(2_000), Some(2_000), Some(8_000), Some(125_000), None];
        wire.bytes_per_second = [(); 2].map(|()| *rates.choose(&mut world.random).unwrap());
    }
    for _ in 0..STORM_STEPS {
        world.inject_fault();
        world.step(Phase::Storm);
    }
    for wire in &mut world.wires {
        wire.heal();
        wire.bytes_per_second = [None; 2];
        world.coverage.count("steps with a wire saturated", wire.saturated_steps);
    }
    world.groups().for_each(RaftGroup::heal);
    world.converge();
    world.drain_moves();
    (0..CALM_STEPS).for_each(|_| world.step(Phase::Calm));
    world.check_views();
    world.drain();

    world.plan.choose_filters(&mut world.random);
    (0..world.routers.len())
        .for_each(|index| _ = world.running(index).broker.configure(world.plan.config(index)));
    (0..CALM_STEPS / 2).for_each(|_| world.step(Phase::Calm));
    world.check_views();
    world.converge();
    let World { history, mut coverage, routers, cluster, .. } = world;
    coverage.add(cluster.finish());
    coverage.count("frames from hubs", history.held);
    routers
        .into_iter()
        .filter_map(|router| router.group)
        .for_each(|group| coverage.add(group.finish()));
    coverage.count("published", history.published.len() as u64);
    coverage.count("delivered", history.deliveries());
    coverage.count("redelivered", history.redelivered);
    coverage.count("relayed frames", history.relayed);
    coverage
}

impl World {
    fn groups(&mut self) -> impl Iterator<Item = &mut RaftGroup> {
        self.routers.iter_mut().flat_map(|router| &mut router.group)
    }

    /// Steps until the instances of each replicated router have the same store.
    fn converge(&mut self) {
        for _ in 0..MAX_DRAIN_STEPS {
            if self.groups().all(RaftGroup::has_converged) {
                return;
            }
            self.step(Phase::Calm);
        }
        self.groups().for_each(|group| group.describe());
        panic!("the instances of a router never came to hold the same");
    }

    /// Steps until no session or durable is on its way between members.
    fn drain_moves(&mut self) {
        for _ in 0..MAX_DRAIN_STEPS {
            if Cluster::have_moves_ended(&self.routers) {
                return;
            }
            self.step(Phase::Calm);
        }
        panic!("a move between members never ended");
    }

    fn running(&self, index: usize) -> &Running {
        self.routers[index].running.as_ref().unwrap()
    }

    /// Takes one step's random actions: faults, and also new messages and changes of subscriptions.
    fn inject_fault(&mut self) {
        let random = &mut self.random;
        for (router, chance) in self.routers.iter_mut().zip([0.15, 0.05]) {
            if let Some(group) = router.group.as_mut().filter(|_| random.random_bool(chance)) {
                group.inject_fault(random);
            }
            if router.group.is_some() && random.random_bool(0.3) {
                router.generate_messages(&self.plan, &mut self.history, random);
            }
        }

        self.cluster.inject_fault(&self.plan, &mut self.routers, random);
        if self.plan.shape != Shape::Filtered && random.random_bool(0.03) {
            let index = random.random_range(0..self.routers.len());
            self.plan.choose_hub(index, random);
            self.routers[index]
                .running
                .iter()
                .for_each(|running| _ = running.broker.configure(self.plan.config(index)));
            self.coverage.count("changes of hub", 1);
        }

        let (wire, router) =
            (self.wires.choose_mut(random).unwrap(), self.routers.choose_mut(random).unwrap());
        // A backlog takes time to build, so slow wires get fewer faults.
        let is_spared = self.plan.is_slow && random.random_bool(0.8);
        match random.random_range(if is_spared { 16 } else { 0 }..100) {
            0 => wire.cut = [true; 2],
            1..=2 => wire.cut[random.random_range(0..2)] = true,
            3..=4 => wire.max_delay_ms = *[200, 1000, 4000].choose(random).unwrap(),
            5..=6 => wire.loss = 0.15,
            7..=12 => wire.heal(),
            13..=15 if router.group.is_none() => {
                router.crash(random);
                self.coverage
                    .count("torn writes of single routers", router.disk.take_torn_writes());
                self.coverage.count("crashes", 1);
            }
            16..=35 => router.churn(&self.plan, random),
            36 => {
                router.step_wall_clock(random);
                self.coverage.count("steps of a wall clock", 1);
            }
            _ => router.generate_messages(&self.plan, &mut self.history, random),
        }
    }

    /// Gives each router, and then each wire, one step of time.
    fn step(&mut self, phase: Phase) {
        let Self { random, plan, history, .. } = self;
        self.steps += 1;
        let elapsed_ms = self.steps * STEP_MS;
        let uptime = Uptime::default() + Duration::from_millis(elapsed_ms);
        self.cluster.step((phase, uptime), plan, &mut self.routers, history, random);
        for router in &mut self.routers {
            let now = router.clock(uptime);
            router.step_group(phase, now.wall, random);
            if router.running.is_none() && (router.group.is_some() || phase.allows(0.1, random)) {
                router.start(plan, history, now.wall, random);
            }
            if phase.allows(if router.group.is_some() { 0.3 } else { 0.05 }, random) {
                router.attach_permanent(plan);
            }
            if elapsed_ms.is_multiple_of(1000) {
                router.learn_of_watchers(plan);
            }
            router.publish(history, now.wall);
            if phase.allows(0.3, random) {
                router.consume(
                    plan,
                    history,
                    if phase == Phase::Storm { 3 } else { 200 },
                    now.wall,
                    random,
                );
            }
            let Some(running) = &mut router.running else { continue };
            let Running { broker, network, .. } = running;
            if router.group.is_none() && phase.allows(0.4, random) {
                broker.store().commit_staged();
                assert_eq!(broker.store().journal().failure(), None);
            }
            if elapsed_ms.is_multiple_of(TICK.as_millis() as u64) {
                network.tick();
                broker.upkeep(now).unwrap();
                let is_held =
                    broker.queues.all().iter().any(|queue| queue.stats().holds_back.is_some());
                self.coverage.count("steps with a root held", is_held.into());
            }
            network.run(Waker::noop());
            running.note_lost_routes();
        }
        self.wires
            .iter_mut()
            .for_each(|wire| wire.step(&mut self.routers, history, uptime, random));
    }

    /// Checks that every router has the shortest routes, and knows exactly what the others announce
    /// to it.
    fn check_views(&self) {
        for here in 0..self.routers.len() {
            let views = self.running(here).broker.remote.all();
            for there in (0..self.routers.len()).filter(|there| *there != here) {
                let name = router_name(there);
                let route =
                    self.running(here).network.routes().get(&name).map(|route| route.path.len());
                assert_eq!(
                    route,
                    self.plan.links_between(here, there),
                    "the route from r{here} to r{there}"
                );

                let broker = &self.running(there).broker;
                let is_told = |root: Option<&str>| {
                    self.plan.announces(there, here, root.unwrap_or("any wildcard"))
                };
                let mut interest = BTreeMap::new();
                for subscription in broker
                    .subscriptions
                    .all()
                    .iter()
                    .filter(|subscription| is_told(subscription.spec.pattern.root()))
                {
                    *interest.entry(subscription.spec.pattern.clone()).or_default() |=
                        subscription.queue.is_stored();
                }
                let topics: BTreeSet<_> = broker
                    .topics
                    .all()
                    .into_iter()
                    .filter(|topic| is_told(Some(topic.as_topic().root())))
                    .collect();
                // Members do not ask each other for what only their shared subscriptions want.
                if self.plan.routers[here].is_member && self.plan.routers[there].is_member {
                    let all = broker.subscriptions.all();
                    let unshared = all
                        .iter()
                        .filter(|subscription| !self.cluster.is_share(&subscription.queue));
                    let unshared =
                        Vec::from_iter(unshared.map(|subscription| &subscription.spec.pattern));
                    interest.retain(|pattern, _| unshared.contains(&pattern));
                }
                let view = views.get(&name).cloned().unwrap_or_default();
                assert_eq!(
                    (view.interest, view.topics),
                    (interest, topics),
                    "r{here}'s view of r{there}"
                );
            }
        }
    }

    /// Steps until every queue is empty, and then checks that no message was lost.
    fn drain(&mut self) {
        for Running { broker, consumers, .. } in
            self.routers.iter_mut().flat_map(|router| &mut router.running)
        {
            consumers.iter_mut().rev().take(2).for_each(|consumer| *consumer = None);
            let _ = broker.subscriptions.durables.delete(&durable_name("churn"));
        }
        let is_empty = |router: &Router| {
            let broker = &router.running.as_ref().unwrap().broker;
            !router.has_unacknowledged()
                && broker.store().stored_bytes() == Ok(0)
                && broker.queues.memory_used_bytes() == 0
        };
        for _ in 0..MAX_DRAIN_STEPS {
            if self.routers.iter().all(is_empty) {
                break;
            }
            self.step(Phase::Calm);
        }
        let runs: Vec<u64> =
            (0..self.routers.len()).map(|index| self.running(index).network.me().run).collect();
        for (index, plan) in self.plan.routers.iter().enumerate() {
            if let Some((watcher, pattern)) = &self.running(index).watcher {
                let owed = self.history.check_watcher(
                    &self.plan,
                    &runs,
                    index,
                    watcher.queue().id(),
                    pattern,
                );
                self.coverage.count("owed to non-durables", owed);
            }
            for (subscriber, pattern) in
                self.running(index).consumers[..plan.permanent.len()].iter().flatten()
            {
                self.history.check_nothing_is_lost(
                    &self.plan,
                    index,
                    subscriber.queue().id(),
                    pattern,
                );
            }
        }
        let queues = (0..self.routers.len()).flat_map(|index| {
            self.running(index)
                .broker
                .queues
                .all()
                .into_iter()
                .map(move |queue| (index, queue.name(), queue.stats().depth()))
        });
        let stuck = Vec::from_iter(queues.filter(|(_, _, depth)| *depth > 0));
        assert!(self.routers.iter().all(is_empty), "messages are stuck: {stuck:?}");
        self.cluster.check_at_end(&self.routers, &self.history);
    }
}
