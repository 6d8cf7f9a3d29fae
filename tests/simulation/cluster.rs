//! The cluster of a run: it sends the roamers from member to member, and drains members.

use martlet::broker::Queue;
use martlet::message::Uptime;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::checker::History;
use crate::coverage::Coverage;
use crate::plan::{Plan, Shape};
use crate::roamer::{Habit, Roamer, Visit};
use crate::router::{Router, Running, router_name};
use crate::step::Phase;

/// A router waits three seconds for another before it goes on without that one's messages. An
/// outage of this many steps, as seen from outside, may have been as long.
const LONG_OUTAGE_STEPS: u32 = 16;

#[derive(Default)]
pub struct Cluster {
    roamers: Vec<Roamer>,
    /// For how many steps some router has not been hearing some other.
    outage_steps: u32,
    /// How many messages had been published when the last long outage ended.
    ordered_from: usize,
    coverage: Coverage,
}

fn is_draining(running: &Running) -> bool {
    running.broker.cluster.status().is_some_and(|status| status.is_draining)
}

fn all_hear_each_other(routers: &[Router]) -> bool {
    routers.iter().enumerate().all(|(here, router)| {
        let mut others = (0..routers.len()).filter(|there| *there != here);
        router.running.as_ref().is_some_and(|running| {
            others.all(|there| running.network.has_announcements_from(&router_name(there)))
        })
    })
}

impl Cluster {
    /// It has no roamers unless the plan has a cluster.
    pub fn new(plan: &Plan, random: &mut StdRng) -> Self {
        use Habit::*;
        let habits = [
            ResumesDurable,
            ResumesDurable,
            MakesDurable,
            Session,
            Session,
            SharesDurable,
            ReadsQueue,
        ];
        let habits = habits.into_iter().filter(|_| plan.shape == Shape::Cluster).enumerate();
        Self {
            roamers: habits.map(|(index, habit)| Roamer::new(index, habit, random)).collect(),
            ..Self::default()
        }
    }

    /// Connects a roamer to a router at random. Its earlier connections end, or are abandoned.
    fn connect(&mut self, roamer: usize, plan: &Plan, routers: &mut [Router], random: &mut StdRng) {
        let is_group = self.roamers[roamer].is_group();
        for Running { visits, .. } in routers.iter_mut().flat_map(|router| &mut router.running) {
            visits.retain_mut(|visit| {
                visit.is_abandoned |= visit.roamer == roamer && !is_group;
                visit.roamer != roamer || random.random_bool(if is_group { 0.7 } else { 0.3 })
            });
        }
        let index = match self.roamers[roamer].habit {
            Habit::ReadsQueue => random.random_range(0..routers.len()),
            _ => *plan.members().choose(random).unwrap(),
        };
        if let Some(running) =
            routers[index].running.as_mut().filter(|running| !is_draining(running))
        {
            running.visits.push(Visit::new(roamer));
        }
    }

    pub fn inject_fault(&mut self, plan: &Plan, routers: &mut [Router], random: &mut StdRng) {
        if self.roamers.is_empty() {
            return;
        }
        if random.random_bool(0.25) {
            self.connect(random.random_range(0..self.roamers.len()), plan, routers, random);
        }
        let member = *plan.members().choose(random).unwrap();
        let Some(running) = &mut routers[member].running else { return };
        if is_draining(running) && random.random_bool(0.08) {
            running.broker.cluster.resume();
        } else if random.random_bool(0.01) {
            running.broker.cluster.drain().unwrap();
            running.visits.clear();
            self.coverage.count("drains", 1);
        }
    }

    /// In a calm, no member drains, and a roamer with no connection makes one.
    pub fn step(
        &mut self,
        (phase, uptime): (Phase, Uptime),
        plan: &Plan,
        routers: &mut [Router],
        history: &History,
        random: &mut StdRng,
    ) {
        if self.roamers.is_empty() {
            return;
        }
        self.outage_steps = if all_hear_each_other(routers) { 0 } else { self.outage_steps + 1 };
        if self.outage_steps >= LONG_OUTAGE_STEPS {
            self.ordered_from = history.published.len();
        }
        let mut is_connected = vec![false; self.roamers.len()];
        for router in routers.iter_mut() {
            let now = router.clock(uptime);
            let Some(running) = &mut router.running else { continue };
            if phase == Phase::Calm && is_draining(running) {
                running.broker.cluster.resume();
            }
            let (clients, max_count) =
                (&*running.broker.clients, if phase == Phase::Storm { 3 } else { 200 });
            running.visits.retain_mut(|visit| {
                is_connected[visit.roamer] |= !visit.is_abandoned;
                let roamer = &mut self.roamers[visit.roamer];
                !(phase == Phase::Calm && visit.is_abandoned)
                    && (!phase.allows(0.5, random)
                        || roamer.step(
                            visit,
                            (clients, now),
                            (history, self.ordered_from),
                            max_count,
                            random,
                        ))
            });
        }
        for roamer in
            (0..self.roamers.len()).filter(|roamer| !is_connected[*roamer] && phase == Phase::Calm)
        {
            self.connect(roamer, plan, routers, random);
        }
    }

    pub fn is_share(&self, queue: &Queue) -> bool {
        let mut sharing = self.roamers.iter().filter(|roamer| roamer.habit == Habit::SharesDurable);
        sharing.any(|roamer| queue.kind().client() == Some(&roamer.who.client))
    }

    /// Checks that the roamers have all that they are owed, and that every move has ended.
    pub fn check_at_end(&mut self, routers: &[Router], history: &History) {
        self.roamers.iter_mut().for_each(|roamer| roamer.check_nothing_is_lost(history));
        assert!(Self::have_moves_ended(routers), "a move between members never ended");
    }

    pub fn have_moves_ended(routers: &[Router]) -> bool {
        routers.iter().all(|router| {
            let status = router.running.as_ref().map(|running| running.broker.cluster.status());
            status.is_some_and(|status| {
                status.is_none_or(|status| status.departures + status.arrivals == 0)
            })
        })
    }

    pub fn finish(mut self) -> Coverage {
        self.roamers.into_iter().for_each(|roamer| self.coverage.add(roamer.coverage));
        self.coverage
    }
}
