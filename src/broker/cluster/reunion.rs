//! Lets members that were apart merge their sessions and durables before messages flow again.
//!
//! During a partition a client may have been served on both sides. Each side's lanes then hold
//! messages that the client has had on that side. So a member that finds a route to one that was
//! away takes no message from any lane, and opens nothing for a client, until the merges are done.
//! `cessions.rs` keeps those messages out of the merged queue.
//!
//! The member sends checks in rounds. Another answers once it has dealt with the claims that came
//! before the check, and has itself finished the round before. A merge takes fewer steps between
//! members than there are rounds.

use std::collections::{BTreeMap, BTreeSet};

use super::claims::Claims;
use super::context::Context;
use super::messages::{Cession, Check, Content, Covered};
use crate::broker::lineage::{Coverage, Coverages};
use crate::names::{RouterId, RouterName};

const ROUNDS: u32 = 5;
/// Messages flow again after this many ticks, whoever has not answered.
const MAX_TICKS: u64 = 12;

/// A reunion that is under way.
struct Meeting {
    /// This router's clock when it began.
    clock: u64,
    first_tick: u64,
    /// The members that have come back, each with the last clock that was heard of it before.
    returned: BTreeMap<RouterName, u64>,
    /// The check that is out, or is to be sent next.
    check: Check,
    asked: BTreeSet<RouterName>,
    answered: BTreeSet<RouterName>,
    /// The check is sent only once the claims with lower ids have been answered.
    barrier: u64,
}

#[derive(Default)]
pub struct Reunion {
    /// The routers that the network has routes to.
    routed: BTreeSet<RouterName>,
    /// The members that there is no route to.
    apart: BTreeSet<RouterName>,
    meeting: Option<Meeting>,
    /// The other members' checks, each with the id below which the claims came before it.
    unanswered: BTreeMap<RouterName, (Check, u64)>,
}

impl Reunion {
    /// For a router that has just started.
    pub fn with_all(context: &Context) -> Self {
        Self {
            apart: context.peers.members().map(|(name, _)| name.clone()).collect(),
            ..Self::default()
        }
    }

    /// Call this before any announcement that has come by a new route is applied.
    pub fn set_routed(&mut self, routed: BTreeSet<RouterName>, context: &Context) {
        self.routed = routed;
        let members = context.peers.members().map(|(name, _)| name);
        self.apart.extend(members.filter(|member| !self.routed.contains(*member)).cloned());
        let routes = &context.pipeline.routes;
        for member in self.apart.extract_if(.., |member| self.routed.contains(member)) {
            let meeting = self.meeting.get_or_insert_with(|| Meeting {
                clock: routes.clocks.advance(Option::unwrap_or_default),
                first_tick: context.peers.ticks,
                returned: BTreeMap::new(),
                check: Check::default(),
                asked: BTreeSet::new(),
                answered: BTreeSet::new(),
                barrier: 0,
            });
            let heard = routes.remote.with_view(&member, |view| view.clock).unwrap_or(u64::MAX);
            meeting.returned.entry(member).or_insert(heard);
            meeting.start_round(Check { reunion: context.new_id(), round: 1 }, context);
            context.gate.set_closed(true);
        }
    }

    pub fn receive_check(&mut self, from: &RouterName, check: Check, context: &Context) {
        self.unanswered.insert(from.clone(), (check, context.new_id()));
    }

    pub fn receive_answer(&mut self, from: &RouterName, check: Check) {
        if let Some(meeting) = self.meeting.as_mut().filter(|meeting| meeting.check == check) {
            meeting.answered.insert(from.clone());
        }
    }

    pub fn is_idle(&self) -> bool {
        self.meeting.is_none() && self.unanswered.is_empty()
    }

    /// Sends the checks and the answers that are due. Returns whether a reunion has ended.
    pub fn advance(&mut self, claims: &Claims, context: &mut Context) -> bool {
        let members = context.peers.members().map(|(name, _)| name);
        let present =
            Vec::from_iter(members.filter(|member| self.routed.contains(*member)).cloned());
        let ended = self.meeting.take_if(|meeting| !meeting.advance(&present, claims, context));
        if ended.is_some() {
            context.gate.set_closed(false);
        }
        let round = self.meeting.as_ref().map_or(u32::MAX, |meeting| meeting.check.round);
        let is_due = |_: &RouterName, (check, barrier): &mut (Check, u64)| {
            check.round <= round && !claims.has_any_before(*barrier)
        };
        for (member, (check, _)) in self.unanswered.extract_if(.., is_due) {
            context.send(&member, Content::Checked(check));
        }
        ended.is_some()
    }

    /// What a queue is to leave to a twin with these coverages: the messages of the other side, none of
    /// which has been let in yet. `None` if there are none.
    pub fn cession(&self, twin: Coverages) -> Option<Cession> {
        let meeting = self.meeting.as_ref()?;
        let is_unheard = |member: RouterId, since: u64| {
            meeting.returned.iter().any(|(name, heard)| name.id() == member && since > *heard)
        };
        let unheard = twin.0.into_iter().filter_map(|(pattern, Coverage { mut since, .. })| {
            since.retain(|member, since| is_unheard(RouterId(*member), *since));
            (!since.is_empty()).then_some((pattern, Coverage { since, gate: 0 }))
        });
        let by_twin = Covered::write_all(Coverages(unheard.collect()));
        (!by_twin.is_empty()).then_some(Cession { by_twin, until: meeting.clock })
    }

    pub fn forget(&mut self, router: &RouterName) {
        self.apart.remove(router);
        self.unanswered.remove(router);
    }
}

impl Meeting {
    fn start_round(&mut self, check: Check, context: &Context) {
        (self.check, self.barrier) = (check, context.new_id());
        self.asked.clear();
        self.answered.clear();
    }

    /// Returns whether it goes on. `present` are the members that there are routes to.
    fn advance(&mut self, present: &[RouterName], claims: &Claims, context: &mut Context) -> bool {
        if !present.iter().any(|member| self.returned.contains_key(member))
            || context.peers.ticks >= self.first_tick + MAX_TICKS
        {
            return false;
        }
        if present.iter().all(|member| self.answered.contains(member)) {
            if self.check.round == ROUNDS {
                return false;
            }
            self.start_round(Check { round: self.check.round + 1, ..self.check }, context);
        }
        if !claims.has_any_before(self.barrier) {
            for member in present.iter().filter(|member| self.asked.insert((*member).clone())) {
                context.send(member, Content::Check(self.check));
            }
        }
        true
    }
}
