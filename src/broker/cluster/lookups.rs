//! The clients that wait to open a session or a durable, while this router claims it from the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::task::{Poll, Waker};

use super::context::{Context, Task};
use super::messages::{Claim, Content, Outcome};
use crate::access::Identity;
use crate::broker::subscriptions::{Residence, Resumable};
use crate::names::RouterName;

/// A client is served after this many ticks, whoever has not answered. That is longer than a silent
/// link lasts, and shorter than MQTT's time for a CONNECT.
const MAX_TICKS: u64 = 13;

/// Why a client cannot have its session or its durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupError {
    /// It is another user's.
    NotAuthorized,
    /// A later connection has claimed it on another member.
    Superseded,
}

/// The name, and a number that tells two lookups of it apart.
pub type LookupKey = (Resumable, u64);

struct Pending {
    claim: Claim,
    first_tick: u64,
    unanswered: BTreeSet<RouterName>,
    /// The departures that members have told of.
    departures: BTreeSet<(RouterName, u64)>,
    /// It has moved between two members while they were being asked.
    must_ask_again: bool,
    /// Some member had it.
    is_found: bool,
    /// Another member has claimed it meanwhile, and may have been told that it is not here.
    has_rival: bool,
    outcome: Option<Result<(), LookupError>>,
    waker: Option<Waker>,
}

impl Pending {
    fn ask(&mut self, context: &mut Context) {
        self.claim.request = context.new_id();
        self.claim.time = context.pipeline.routes.clocks.next_time(context.now());
        if self.claim.clean_time != 0 {
            self.claim.clean_time = self.claim.time;
        }
        self.must_ask_again = false;
        self.unanswered = context.peers.members().map(|(name, _)| name.clone()).collect();
        context.send_to_members(Content::Claim(self.claim.clone()));
    }

    fn finish(&mut self, outcome: Result<(), LookupError>) {
        self.outcome.get_or_insert(outcome);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn evaluate(&mut self, name: &Resumable, context: &mut Context) {
        let is_overdue = context.peers.ticks >= self.first_tick + MAX_TICKS;
        if self.outcome.is_some() || (context.gate.is_closed() && !is_overdue) {
            return;
        }
        // Even a client that is served at once must be claimed, or two members would keep its session.
        if is_overdue && self.claim.request == 0 {
            self.ask(context);
        }
        let is_found =
            self.is_found || !matches!(context.subscriptions().residence(name), Residence::Absent);
        let is_awaited = self.unanswered.iter().any(|member| context.peers.is_expected(member));
        // Two members have it only after they were cut off from each other.
        if (is_found && context.peers.are_settled()) || is_overdue {
            self.finish(Ok(()));
        } else if self.claim.request == 0 || (!is_awaited && !is_found && self.must_ask_again) {
            self.ask(context);
            self.evaluate(name, context);
        } else if !is_awaited {
            self.finish(Ok(()));
        }
    }
}

#[derive(Default)]
pub struct Lookups(BTreeMap<LookupKey, Pending>);

fn all_of(name: &Resumable) -> RangeInclusive<LookupKey> {
    (name.clone(), 0)..=(name.clone(), u64::MAX)
}

impl Lookups {
    pub fn begin(
        &mut self,
        name: Resumable,
        who: &Identity,
        is_clean: bool,
        context: &mut Context,
    ) -> LookupKey {
        let (clean_time, claimant) = (is_clean.into(), who.into());
        let mut pending = Pending {
            claim: Claim { name: (&name).into(), time: 0, clean_time, claimant, request: 0 },
            first_tick: context.peers.ticks,
            unanswered: BTreeSet::new(),
            departures: BTreeSet::new(),
            must_ask_again: false,
            is_found: false,
            has_rival: false,
            outcome: None,
            waker: None,
        };
        pending.evaluate(&name, context);
        let key = (name, context.new_id());
        self.0.insert(key.clone(), pending);
        key
    }

    pub fn poll(&mut self, key: &LookupKey, waker: &Waker) -> Poll<Result<(), LookupError>> {
        let Some(pending) = self.0.get_mut(key) else {
            return Poll::Ready(Err(LookupError::Superseded));
        };
        pending.waker = Some(waker.clone());
        pending.outcome.map_or(Poll::Pending, Poll::Ready)
    }

    pub fn end(&mut self, key: &LookupKey, context: &mut Context) {
        if self.0.remove(key).is_some_and(|pending| pending.has_rival) {
            context.claim_existing(&key.0);
        }
        context.signals.raise(Task::Claims(key.0.clone()));
    }

    /// Whether a client has been told that it may open it, and is about to.
    pub fn is_opening(&self, name: &Resumable) -> bool {
        self.0.range(all_of(name)).any(|(_, pending)| pending.outcome == Some(Ok(())))
    }

    /// Whether a member that has not answered may have it.
    pub fn is_in_doubt(&self, name: &Resumable) -> bool {
        self.0.range(all_of(name)).any(|(_, pending)| !pending.unanswered.is_empty())
    }

    /// Whether this router has claimed it from all members for a client that is still there.
    pub fn is_claimed(&self, name: &Resumable) -> bool {
        let is_claiming = |pending: &Pending| {
            pending.claim.request != 0 && !matches!(pending.outcome, Some(Err(_)))
        };
        self.0.range(all_of(name)).any(|(_, pending)| is_claiming(pending))
    }

    /// Turns away the clients whose claims are earlier than another member's.
    pub fn note_rival(
        &mut self,
        name: &Resumable,
        rival: &Claim,
        from: &RouterName,
        context: &Context,
    ) {
        for (_, pending) in self.0.range_mut(all_of(name)) {
            pending.has_rival = true;
            if rival.request != 0
                && pending.claim.request != 0
                && (rival.time, from) > (pending.claim.time, &context.me)
            {
                pending.finish(Err(LookupError::Superseded));
            }
        }
    }

    /// Takes in an answer whose offer, if any, has been adopted. Returns whether a client waited for it.
    pub fn note_answer(
        &mut self,
        name: &Resumable,
        (from, request): (&RouterName, u64),
        outcome: Option<&Outcome>,
        context: &mut Context,
    ) -> bool {
        let mut was_awaited = false;
        for (_, pending) in
            self.0.range_mut(all_of(name)).filter(|(_, pending)| pending.outcome.is_none())
        {
            if pending.claim.request == request && pending.unanswered.remove(from) {
                was_awaited = true;
                match outcome {
                    None => {}
                    Some(Outcome::Offer(_) | Outcome::Ended(())) => pending.is_found = true,
                    Some(Outcome::Refused(())) => pending.finish(Err(LookupError::NotAuthorized)),
                    // This client is connecting now, so it is the newer one whatever the clocks say.
                    Some(Outcome::Newer(_)) => pending.ask(context),
                    Some(Outcome::Departed(id)) => {
                        pending.must_ask_again |= pending.departures.insert((from.clone(), *id))
                    }
                }
            }
            pending.evaluate(name, context);
        }
        was_awaited
    }

    /// For when time has passed, or members have become unreachable.
    pub fn evaluate_all(&mut self, context: &mut Context) {
        self.0.iter_mut().for_each(|((name, _), pending)| pending.evaluate(name, context));
    }
}
