//! Tells the members of every cluster how far this router has followed their clocks, and keeps what
//! other routers tell this one.
//!
//! A *round* pairs the clocks with a sequence number. Every message that was stamped with lower
//! clocks has a lower number, and is in its queues. So once a lane holds no lower number, its
//! destination has all of those messages.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Task};
use crate::broker::clocks::Snapshot;
use crate::broker::queue::QueueKind;
use crate::message::Seq;
use crate::names::{RouterId, RouterName};
use crate::proto::link::{self, LaggingLane, MemberClock, routed};
use crate::store::{Ticket, Urgency};
use crate::topic::{Pattern, QueueAddress};

/// Beyond this, every second of the earlier rounds is forgotten.
const MAX_ROUNDS: usize = 64;

struct Round {
    seq: Seq,
    clocks: Vec<MemberClock>,
}

/// A round that has begun.
enum Stage {
    /// It waits for the publications that have earlier stamps.
    Publishing(Snapshot),
    Committing(Round, Ticket),
}

#[derive(Default)]
pub struct Progress {
    stage: Option<Stage>,
    rounds: Vec<Round>,
    sent: BTreeMap<RouterName, link::Progress>,
    /// By router, this one included.
    received: BTreeMap<RouterName, link::Progress>,
}

fn clock_in(clocks: &[MemberClock], member: RouterId) -> u64 {
    clocks.iter().find(|entry| entry.member == member.0).map_or(0, |entry| entry.clock)
}

impl Progress {
    /// Goes on with the round, or begins one if the clocks have changed. Returns whether one has ended.
    pub fn advance(&mut self, context: &mut Context) -> bool {
        let waker = context.waker(Task::Round);
        let stage = self.stage.take();
        match stage
            .unwrap_or_else(|| Stage::Publishing(context.pipeline.routes.clocks.snapshot(&waker)))
        {
            Stage::Publishing(snapshot) if snapshot.is_in_force() => {
                let clocks = snapshot.clocks.into_iter();
                let clocks =
                    Vec::from_iter(clocks.map(|(id, clock)| MemberClock { member: id.0, clock }));
                if self.rounds.last().map_or(&[][..], |last| &last.clocks) == clocks {
                    return false;
                }
                let (seq, journal) = (context.journal().take_seqs(0), context.journal());
                let ticket = journal.submit([], Urgency::Immediate);
                self.stage = Some(Stage::Committing(Round { seq, clocks }, ticket));
            }
            Stage::Committing(round, ticket) => {
                if context.journal().poll(ticket, &waker) != Ok(()).into() {
                    self.stage = Some(Stage::Committing(round, ticket));
                    return false;
                }
                self.finish(round, context);
                waker.wake();
                return true;
            }
            // A publication holds its stamp only while it runs, so this is soon over.
            waiting => self.stage = Some(waiting),
        }
        waker.wake();
        false
    }

    fn finish(&mut self, round: Round, context: &mut Context) {
        if self.rounds.len() >= MAX_ROUNDS {
            self.rounds = std::mem::take(&mut self.rounds).into_iter().step_by(2).collect();
        }
        self.rounds.push(round);
        self.send_to_all(context);
    }

    /// Also renews what this router knows of its own progress.
    pub fn send_to_all(&mut self, context: &mut Context) {
        let members = context.peers.all().filter(|(_, peer)| !peer.state.name.is_empty());
        for router in Vec::from_iter(members.map(|(name, _)| name.clone())) {
            self.send(&router, context);
        }
        let me = context.me.clone();
        self.received.extend(self.describe(&me, context).map(|progress| (me, progress)));
    }

    /// Sends a member this router's progress, if that has changed.
    pub fn send(&mut self, to: &RouterName, context: &mut Context) {
        let is_due = context
            .peers
            .get(to)
            .is_some_and(|peer| peer.live.is_some() && !peer.state.name.is_empty());
        if let Some(progress) = is_due.then(|| self.describe(to, context)).flatten()
            && self.sent.insert(to.clone(), progress.clone()).as_ref() != Some(&progress)
        {
            context.frames.push((to.clone(), routed::Kind::Progress(progress)));
        }
    }

    /// Sends it again even if it is unchanged, since a frame may have been lost.
    pub fn repeat(&mut self, context: &mut Context) {
        self.sent.clear();
        self.send_to_all(context);
    }

    fn describe(&self, to: &RouterName, context: &Context) -> Option<link::Progress> {
        let last = self.rounds.last()?;
        let is_draining = context.peers.get(to).is_some_and(|peer| peer.state.is_draining);
        let mut lagging = Vec::new();
        for lane in context.pipeline.routes.queues.lanes_to(to) {
            let QueueKind::Lane { root, .. } = lane.kind() else { continue };
            let lowest = || lane.lowest_seq().filter(|lowest| *lowest < last.seq);
            // Only a member that drains cares about messages that no subscription gets.
            if (is_draining || !QueueAddress::is_root(root)) && lowest().is_some() {
                lane.watch(&context.waker(Task::Lanes(to.clone())));
                let Some(lowest) = lowest() else { continue };
                let passed = self.rounds.iter().rfind(|round| round.seq <= lowest);
                let clocks = passed.map(|round| round.clocks.clone()).unwrap_or_default();
                lagging.push(LaggingLane { root: root.to_string(), clocks });
            }
        }
        let unreachable = context
            .peers
            .all()
            .filter(|(name, peer)| !peer.state.name.is_empty() && !context.peers.is_near(name));
        let unreachable = unreachable.map(|(name, _)| name.id().0).collect();
        Some(link::Progress { clocks: last.clocks.clone(), lagging, unreachable })
    }

    pub fn receive(&mut self, from: &RouterName, progress: link::Progress) {
        self.received.insert(from.clone(), progress);
    }

    pub fn forget(&mut self, router: &RouterName) {
        self.sent.remove(router);
        self.received.remove(router);
    }

    /// The highest clock of this router that every member which is expected to answer has stored.
    pub fn heard_by_all(&self, context: &Context) -> u64 {
        let expected = context.peers.members().filter(|(name, _)| context.peers.is_expected(name));
        let heard = expected.map(|(name, _)| {
            self.received
                .get(name)
                .map_or(0, |progress| clock_in(&progress.clocks, context.me.id()))
        });
        heard.min().unwrap_or(u64::MAX)
    }

    /// Whether this router has every message that `origin` routed before it heard a member's clock.
    /// With `patterns`, only the messages that those can match count.
    pub fn has_passed(
        &self,
        origin: &RouterName,
        (member, clock): (RouterId, u64),
        patterns: Option<&[Pattern]>,
    ) -> bool {
        let matters = |root: &str| {
            patterns
                .is_none_or(|patterns| patterns.iter().any(|pattern| pattern.reaches_root(root)))
        };
        self.received.get(origin).is_some_and(|progress| {
            clock_in(&progress.clocks, member) >= clock
                && (progress.lagging.iter())
                    .all(|lane| clock_in(&lane.clocks, member) >= clock || !matters(&lane.root))
        })
    }

    /// Whether any of the routers can be expected to hear a member's clock soon.
    pub fn expects_any(
        &self,
        origins: &BTreeSet<RouterName>,
        member: RouterId,
        context: &Context,
    ) -> bool {
        origins.iter().filter(|origin| context.is_near(origin)).any(|origin| {
            self.received.get(origin).is_none_or(|progress| {
                clock_in(&progress.clocks, member) > 0 && !progress.unreachable.contains(&member.0)
            })
        })
    }
}
