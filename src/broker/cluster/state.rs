//! Puts the parts of a cluster together: it passes each task, message and tick to its part.

use std::sync::Arc;

use super::cessions::Cessions;
use super::claims::{Claims, Parts};
use super::confirmations::Confirmations;
use super::context::{Context, Task};
use super::departures::Departures;
use super::inheritances::Inheritances;
use super::lookups::Lookups;
use super::messages::{
    Acceptance, Answer, Claim, Content, Covered, Deletion, Offer, Outcome, Parcel, Target,
};
use super::pools::Pools;
use super::progress::Progress;
use super::reunion::Reunion;
use super::survey::Survey;
use crate::broker::drops::DropReason;
use crate::broker::subscriptions::{Adopted, Residence, Resumable};
use crate::message::{Batch, BatchBuilder, Malformed};
use crate::names::RouterName;
use crate::proto::link::share::Kind;
use crate::store::{QueueId, StoreError};

/// How often progress and demands are sent although they are unchanged.
const REPEAT_TICKS: u64 = 2;

/// All that the cluster's lock guards.
pub struct State {
    pub context: Context,
    pub confirmations: Arc<Confirmations>,
    pub lookups: Lookups,
    pub claims: Claims,
    pub departures: Departures,
    pub inheritances: Inheritances,
    pub progress: Progress,
    pub pools: Pools,
    pub reunion: Reunion,
    cessions: Cessions,
    survey: Survey,
    /// The named queues' revision when the pools were last worked out.
    queues_revision: u64,
}

/// Checks a parcel's batch, which must have messages, all of one class.
fn unpack(encoded: &[u8]) -> Result<Batch, Malformed> {
    let (mut batch, mut class) = (BatchBuilder::default(), None);
    batch.extend(encoded, |message| match message {
        Some(message) if *class.get_or_insert(message.class) != message.class => Err(Malformed),
        _ => Ok(true),
    })?;
    (!batch.is_empty()).then(|| batch.finish()).ok_or(Malformed)
}

impl State {
    pub fn new(context: Context, confirmations: Arc<Confirmations>) -> Self {
        let (lookups, claims, departures, inheritances, progress, pools, survey) =
            Default::default();
        Self {
            context,
            confirmations,
            lookups,
            claims,
            departures,
            inheritances,
            progress,
            pools,
            reunion: Reunion::default(),
            cessions: Cessions::default(),
            survey,
            queues_revision: 0,
        }
    }

    /// The subscriptions and the other routers' announcements must have been recovered.
    pub fn recover(&mut self) -> Result<(), StoreError> {
        let routes = &self.context.pipeline.routes;
        let store = &routes.queues.context().store;
        self.context.peers.refresh(&routes.remote);
        self.claims = Claims::recover(store)?;
        self.inheritances = Inheritances::recover(store)?;
        self.survey = Survey::recover(store)?;
        self.departures = Departures::recover(&self.context)?;
        self.cessions = Cessions::recover(store, &self.context)?;
        self.reunion = Reunion::with_all(&self.context);
        routes.clocks.advance(|_| ());
        self.refresh();
        self.check_waits();
        self.context.signals.raise(Task::Round);
        Ok(())
    }

    pub fn run(&mut self, task: Task) {
        let Self { context, lookups, claims, departures, progress, pools, .. } = self;
        match task {
            Task::Refresh => self.refresh(),
            Task::Round if progress.advance(context) => {
                departures.note_progress(&context.me, progress, context)
            }
            Task::Round => {}
            Task::Lanes(router) => {
                progress.send(&router, context);
                claims.wake_flushing(context);
                departures.wake_blocked(context);
                pools.wake_blocked(context);
            }
            Task::Confirmations => {
                self.confirmations.release_through(progress.heard_by_all(context))
            }
            Task::Claims(name) => {
                claims.advance(&name, &mut Parts { lookups, departures, context });
                if context.is_draining && claims.count() == 0 {
                    context.signals.raise(Task::Survey);
                }
            }
            Task::Departure(id) => departures.advance(id, progress, &self.inheritances, context),
            Task::Inheritance(id) => self.inheritances.advance(id, context),
            Task::Pool(id) => pools.advance(id, context),
            Task::Survey => self.survey.step(claims, context),
        }
    }

    /// Catches up with the other routers' announcements, and with this one's shares and settings.
    pub fn refresh(&mut self) {
        let context = &mut self.context;
        let pipeline = context.pipeline.clone();
        let (routes, subscriptions) = (&pipeline.routes, &pipeline.subscriptions);
        let changed = context.peers.refresh(&routes.remote);
        routes.clocks.set_leads(context.peers.leads());
        for name in subscriptions.durables.take_deleted_shares() {
            let (name, time) =
                ((&Resumable::Durable(name)).into(), routes.clocks.next_time(context.now()));
            context.send_to_members(Content::Deletion(Deletion { name, time }));
        }
        let remote_shares = context.peers.members().flat_map(|(_, peer)| {
            let shares = peer.state.shares.iter();
            let shares =
                shares.filter(|share| peer.live.is_some() || share.kind() != Kind::NonDurable);
            shares.map(|share| (share, peer.state.is_draining && !context.is_draining))
        });
        subscriptions
            .replicate(remote_shares.inspect(|(share, _)| routes.clocks.see_time(share.time)));
        self.queues_revision = routes.named_queues.revision();
        self.pools.refresh(subscriptions.shares(), &changed, context);
        context.signals.raise(Task::Survey);
        if !changed.is_empty() {
            self.pools.repeat(context);
            self.progress.repeat(context);
            self.check_waits();
        }
    }

    /// Looks again at all that waits for another router, which may no longer be worth waiting for.
    fn check_waits(&mut self) {
        let context = &mut self.context;
        self.lookups.evaluate_all(context);
        self.inheritances.apply_all(context);
        self.departures.wake_incomplete(context);
        self.departures.wake_blocked(context);
        self.claims.wake_all(context);
        context.signals.raise(Task::Confirmations);
    }

    pub fn tick(&mut self) {
        let context = &mut self.context;
        context.peers.ticks += 1;
        self.confirmations.tick();
        if context.peers.ticks.is_multiple_of(REPEAT_TICKS) {
            self.progress.repeat(context);
            self.pools.repeat(context);
        }
        if context.is_draining
            || context.pipeline.routes.named_queues.revision() != self.queues_revision
        {
            context.signals.raise(Task::Refresh);
        }
        self.cessions.end_spent(&self.inheritances, &self.progress, context);
        self.check_waits();
    }

    pub fn forget(&mut self, router: &RouterName) {
        self.progress.forget(router);
        self.reunion.forget(router);
        self.survey.forget(router, &self.context);
        self.inheritances.forget(router, &self.context);
        self.departures.forget(router, &self.context);
        self.refresh();
        self.check_waits();
    }

    /// Ends a step: goes on with a reunion, handles what this router has said to itself, and sends the
    /// demands that have changed.
    pub fn finish(&mut self) {
        if !self.reunion.is_idle() && self.reunion.advance(&self.claims, &mut self.context) {
            self.check_waits();
            self.context.signals.raise(Task::Survey);
        }
        while let Some(content) = self.context.loopback.pop_front() {
            let handled = self.receive(&self.context.me.clone(), content);
            debug_assert!(handled.is_ok(), "this router has sent itself a malformed message");
        }
        self.pools.flush(&mut self.context);
    }

    pub fn receive(&mut self, from: &RouterName, content: Content) -> Result<(), Malformed> {
        match content {
            Content::Claim(claim) => self.receive_claim(from, claim)?,
            Content::Answer(answer) => self.receive_answer(from, *answer)?,
            Content::Acceptance(acceptance) => {
                self.departures.accept(from, acceptance, &self.context)
            }
            Content::Parcel(parcel) => self.receive_parcel(from, parcel)?,
            Content::Report(report) => self.inheritances.note_report(from, &report, &self.context),
            Content::Check(check) => self.reunion.receive_check(from, check, &self.context),
            Content::Checked(check) => self.reunion.receive_answer(from, check),
            Content::Deletion(Deletion { name, time }) => {
                let Some(Resumable::Durable(name)) = name.read() else { return Err(Malformed) };
                self.context.pipeline.routes.clocks.see_time(time);
                self.context.subscriptions().durables.delete_share(&name, time);
            }
        }
        Ok(())
    }

    fn receive_claim(&mut self, from: &RouterName, claim: Claim) -> Result<(), Malformed> {
        let (Self { context, lookups, claims, departures, .. }, name) =
            (self, claim.name.read().ok_or(Malformed)?);
        context.pipeline.routes.clocks.see_time(claim.time);
        // A router that has left the cluster may still have claims on their way, in either direction.
        if context.peers.members().any(|(member, _)| member == from) {
            lookups.note_rival(&name, &claim, from, context);
            claims.receive(name, from, claim, Parts { lookups, departures, context });
        }
        Ok(())
    }

    fn receive_answer(&mut self, from: &RouterName, answer: Answer) -> Result<(), Malformed> {
        let Answer { name, request, outcome, retain_stamp } = answer;
        let (name, pipeline) = (name.read().ok_or(Malformed)?, &self.context.pipeline);
        pipeline.retained.see_stamp(retain_stamp);
        match &outcome {
            Some(Outcome::Offer(offer)) => self.adopt(from, &name, offer),
            Some(Outcome::Newer(claim)) => pipeline.routes.clocks.see_time(claim.time),
            _ => {}
        }
        let was_awaited =
            self.lookups.note_answer(&name, (from, request), outcome.as_ref(), &mut self.context);
        match outcome {
            Some(Outcome::Newer(claim)) if !was_awaited => self.receive_claim(from, claim),
            _ => Ok(()),
        }
    }

    /// Goes on with the session or the durable of an offer, and answers the offer.
    fn adopt(&mut self, from: &RouterName, name: &Resumable, offer: &Offer) {
        let (pipeline, context) = (self.context.pipeline.clone(), &mut self.context);
        let (subscriptions, me) = (&pipeline.subscriptions, context.me.clone());
        pipeline.routes.clocks.see_time(offer.time);
        let mut is_new = true;
        if let Residence::Movable { opening, .. } = subscriptions.residence(name) {
            // The newer of two has the exchanges that the client knows. So an older one makes way,
            // and is then merged into it.
            is_new = opening.time < offer.time && !subscriptions.is_in_use(name);
            if is_new && let Ok(Some(older)) = self.departures.begin(name, &me, context) {
                let answer = Answer {
                    name: name.into(),
                    outcome: Some(Outcome::Offer(older)),
                    ..Answer::default()
                };
                context.send(&me, Content::Answer(answer.into()));
            }
        }
        let mut acceptance = Acceptance { departure: offer.departure, ..Acceptance::default() };
        if let Some(Adopted { queue, clock, covered, earlier }) =
            subscriptions.adopt(name, &offer.snapshot)
        {
            self.inheritances.begin((from.clone(), offer.departure), queue.id(), context);
            if offer.is_paused {
                pipeline.routes.queues.set_paused(&queue.name(), true);
            }
            acceptance.cession = self.reunion.cession(earlier).filter(|_| !covered.0.is_empty());
            if let Some(cession) = acceptance.cession.clone() {
                self.cessions.begin(queue.id(), (from, offer.departure), cession, context);
            }
            (acceptance.successor, acceptance.clock, acceptance.covered) =
                (Some(queue.id().0), clock, Covered::write_all(covered));
        }
        context.send(from, Content::Acceptance(acceptance));
        // No client waits here, so it may have gone on to a member that found nothing when it asked.
        if is_new && !self.lookups.is_claimed(name) {
            context.claim_existing(name);
        }
    }

    fn receive_parcel(&mut self, from: &RouterName, parcel: Parcel) -> Result<(), Malformed> {
        let batches: Vec<Batch> =
            parcel.batches.iter().map(|batch| unpack(batch)).collect::<Result<_, _>>()?;
        let (pipeline, target) = (&self.context.pipeline, parcel.target.as_ref().ok_or(Malformed)?);
        let named_queues = &pipeline.routes.named_queues;
        let queue = match target {
            Target::Successor(id) => self.context.queue(QueueId(*id)),
            Target::Share(()) => self.pools.queue(parcel.pool),
            Target::Named(name) => Some(
                named_queues
                    .get(name)
                    .map_or_else(|_| named_queues.dead_letters(), |(queue, _)| queue),
            ),
        };
        match (queue, target) {
            (Some(queue), Target::Successor(_)) => {
                let batches = self.cessions.filter(queue.id(), (from, parcel.forwarder), batches);
                let ticket = pipeline.inherit(&queue, batches);
                self.inheritances.note_parcel(queue.id(), ticket, &self.context);
            }
            (Some(queue), _) => pipeline.take_over(&queue, batches),
            (None, _) => {
                let count = batches.iter().map(|batch| u64::from(batch.len())).sum();
                pipeline.routes.queues.drops().add(DropReason::QueueDeleted, count);
            }
        }
        self.pools.note_parcel(from, &parcel, &self.context);
        Ok(())
    }
}
