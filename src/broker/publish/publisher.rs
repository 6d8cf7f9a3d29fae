//! Runs a publication through the stages: plan it, wait for room, admit it, and enqueue it.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::admission::Admission;
use super::builder::PublicationBuilder;
use super::cache::PublishCache;
use super::copies::Source;
use super::duplicates::LockedIds;
use super::enqueue::Enqueue;
use super::expansion::expand;
use super::order::Unsynced;
use super::pipeline::Pipeline;
use super::plan::{Plan, Role};
use super::publication::{Publication, Refusal, RefusalCode};
use super::route::Origin;
use super::screening::{Findings, Screening};
use crate::access::Identity;
use crate::broker::drops::DropReason;
use crate::broker::lock::{Stripes, rank};
use crate::broker::queue::OverflowRule;
use crate::broker::retained::LockedValues;
use crate::message::{Batch, Millis, Stamp};
use crate::names::RouterName;
use crate::store::{Mutation, Ticket};

/// What became of a publication.
#[derive(Debug, Default)]
pub struct Receipt {
    /// The publisher may be answered only once this is committed.
    pub ticket: Ticket,
    pub refusals: Vec<Refusal>,
}

/// One client's or one lane's way into the broker. It accepts publications in the order given.
pub struct Publisher {
    pub(super) pipeline: Arc<Pipeline>,
    origin: Origin,
    cache: Arc<PublishCache>,
    unsynced: Unsynced,
}

/// A publication that is planned and has room, with the locks that keep that true.
pub(super) struct Prepared<'a> {
    publication: &'a Publication,
    pub plans: Vec<Plan<'a>>,
    /// Held until the copies are queued, so that the cluster can tell when that is so.
    stamp: Option<Arc<Stamp>>,
    /// Held if the publication retains a message.
    retained: Option<LockedValues<'a>>,
    /// Held if a duplicate window covers any message that has an id.
    ids: Option<LockedIds<'a>>,
    /// Set once the plans have been screened.
    findings: Option<Findings>,
    /// Held if a limit covers any copy.
    admission_lock: Option<Stripes<'a, { rank::ADMISSION }>>,
}

impl Pipeline {
    pub fn publisher(self: &Arc<Self>, who: impl Into<Arc<Identity>>) -> Publisher {
        let who = who.into();
        Publisher::new(self, Origin::Client(who.client.clone()), who)
    }

    /// For the messages that another router has acknowledged already. They can be made to wait, but
    /// are never refused.
    pub fn forwarder(self: &Arc<Self>, router: RouterName) -> Publisher {
        Publisher::new(self, Origin::Router(router), Arc::default())
    }

    /// Starts a publication whose messages are checked against `publisher`'s rights.
    pub fn publication_by(&self, publisher: &Publisher) -> PublicationBuilder<'_> {
        PublicationBuilder::new(self, Some(&publisher.cache))
    }

    /// Starts a publication whose messages are checked only against the limits, as for a trace.
    pub fn publication(&self) -> PublicationBuilder<'_> {
        PublicationBuilder::new(self, None)
    }
}

impl Publisher {
    fn new(pipeline: &Arc<Pipeline>, origin: Origin, who: Arc<Identity>) -> Self {
        let cache = pipeline.caches.create(who, &pipeline.routes.queues.context().caches);
        Self { pipeline: pipeline.clone(), origin, cache, unsynced: Unsynced::default() }
    }

    /// Makes a publication of batches from another router. Each has one root topic and one class.
    pub fn forwarded(&self, batches: impl IntoIterator<Item = Batch>) -> Publication {
        Publication::forwarded(self.pipeline.budget(), batches)
    }

    /// The stamp for the `Field::Retain` of a message that is to be retained.
    pub fn retain_stamp(&self, now: Millis) -> u64 {
        self.pipeline.retained.next_stamp(now)
    }

    /// Counts refused messages whose publisher cannot be told. Returns whether they are the router's
    /// first, and so worth a line in the log.
    pub fn count_silent_refusals(&self, count: u64) -> bool {
        self.pipeline.routes.queues.drops().add(DropReason::Refused, count)
    }

    /// Accepts a publication, or none of it while flow control holds it back.
    pub fn poll_publish(&mut self, publication: &Publication, waker: &Waker) -> Poll<Receipt> {
        self.poll_publish_with(publication, Some(waker), |_| Vec::<Mutation>::new())
    }

    /// Accepts a publication past flow control, for a publisher that has gone, or that would
    /// deadlock if it waited.
    pub fn publish_now(&mut self, publication: &Publication) -> Receipt {
        match self.poll_publish_with(publication, None, |_| Vec::<Mutation>::new()) {
            Poll::Ready(receipt) => receipt,
            Poll::Pending => unreachable!("only a publisher with a waker is made to wait"),
        }
    }

    /// As [`Self::poll_publish`], or with no waker as [`Self::publish_now`]. If the publication needs
    /// the journal, the changes that `with` returns are committed together with it.
    pub fn poll_publish_with<C: Into<Mutation>>(
        &mut self,
        publication: &Publication,
        waker: Option<&Waker>,
        with: impl FnOnce(&[Refusal]) -> Vec<C>,
    ) -> Poll<Receipt> {
        let journal = self.pipeline.store().journal();
        let must_follow = ready!(self.unsynced.poll_must_follow(publication, journal, waker));
        let prepared = ready!(self.prepare(publication, waker));
        let source = match self.origin {
            Origin::Client(_) => Source::Client,
            Origin::Router(_) => Source::Accepted,
        };
        let mut enqueue = Enqueue::default();
        enqueue.waits_for_commit = must_follow;
        let receipt = self.accept(prepared, source, enqueue, |refusals| {
            with(refusals).into_iter().map(Into::into).collect()
        });
        self.unsynced.note_accepted(publication, must_follow, receipt.ticket);
        Poll::Ready(receipt)
    }

    /// For a transaction: accepts all of a publication together with `mutations`, or nothing. With
    /// no waker it goes past flow control.
    pub(in crate::broker) fn poll_all_or_none(
        &mut self,
        publication: &Publication,
        waker: Option<&Waker>,
        mutations: impl FnOnce() -> Vec<Mutation>,
    ) -> Poll<Result<Ticket, (RefusalCode, String)>> {
        let mut prepared = ready!(self.prepare(publication, waker));
        if let Some(refusal) = self.first_refusal(&mut prepared) {
            return Poll::Ready(Err(refusal));
        }
        let mut enqueue = Enqueue::default();
        enqueue.mutations = mutations();
        Poll::Ready(Ok(self.accept(prepared, Source::Transaction, enqueue, |_| Vec::new()).ticket))
    }

    /// Publishes messages that were acknowledged earlier, in one commit with `mutations`. Nothing is
    /// refused: a persistent copy with no queue or no room becomes a dead letter. With a waker it
    /// waits for flow control.
    pub(super) fn poll_accepted(
        &mut self,
        publication: &Publication,
        waker: Option<&Waker>,
        mutations: impl FnOnce() -> Vec<Mutation>,
    ) -> Poll<Ticket> {
        let prepared = ready!(self.prepare(publication, waker));
        let mut enqueue = Enqueue::default();
        (enqueue.mutations, enqueue.waits_for_commit) = (mutations(), true);
        Poll::Ready(self.accept(prepared, Source::Accepted, enqueue, |_| Vec::new()).ticket)
    }

    /// Why some message of a transaction would be refused. It changes no queue.
    pub(super) fn first_refusal(
        &self,
        prepared: &mut Prepared<'_>,
    ) -> Option<(RefusalCode, String)> {
        self.screen(prepared, Source::Client);
        match &prepared.findings {
            Some(findings) => {
                findings.refusals.first().map(|refusal| (refusal.code, refusal.reason.clone()))
            }
            None => self.admission(Source::Client).first_refusal(&prepared.plans),
        }
    }

    fn admission(&self, source: Source) -> Admission<'_> {
        let routes = &self.pipeline.routes;
        Admission::new(routes.queues.context(), &routes.config, source)
    }

    pub(super) fn prepare<'a>(
        &'a self,
        publication: &'a Publication,
        waker: Option<&Waker>,
    ) -> Poll<Prepared<'a>> {
        let retained = publication.retains.then(|| self.pipeline.retained.lock());
        let stamp = self.pipeline.routes.clocks.stamp();
        let mut plans = self.plan(publication, stamp.as_deref());
        match waker {
            Some(waker) => ready!(self.poll_room(publication, &mut plans, waker)),
            None => plans.iter_mut().for_each(set_rules_without_waiting),
        }
        let limited = plans.iter().flat_map(|plan| &plan.copies).filter(|copies| {
            matches!(
                copies.rule,
                OverflowRule::Condition(_) | OverflowRule::Limit(_) | OverflowRule::Overflow
            )
        });
        let mut digests = plans.iter().flat_map(|plan| &plan.ids).flatten().copied().peekable();
        let ids = digests.peek().is_some().then(|| self.pipeline.accepted_ids.look_up(digests));
        let admission_lock =
            self.pipeline.admission.lock(limited.map(|copies| copies.queue.id().0));
        Poll::Ready(Prepared {
            publication,
            plans,
            stamp,
            retained,
            ids,
            findings: None,
            admission_lock,
        })
    }

    fn plan<'a>(&self, publication: &'a Publication, stamp: Option<&Stamp>) -> Vec<Plan<'a>> {
        let (finder, mut routes) = (&self.pipeline.routes, self.cache.routes.lock());
        let plan =
            |segment| Plan::new(finder, Cow::Borrowed(segment), &self.origin, stamp, &mut routes);
        let plans: Vec<Plan<'a>> = publication.segments.iter().map(plan).collect();
        drop(routes);
        match plans.iter().any(|plan| plan.needs_expansion) {
            true => expand(plans, finder, &self.origin, stamp, &self.cache),
            false => plans,
        }
    }

    /// Screens the plans if they were expanded, and have not been screened yet.
    pub(super) fn screen(&self, prepared: &mut Prepared<'_>, source: Source) {
        let Prepared { plans, ids, findings, .. } = prepared;
        if findings.is_none() && plans.iter().any(|plan| plan.needs_expansion) {
            let routes = &self.pipeline.routes;
            let screening =
                Screening::new(routes.queues.context(), &routes.config, source, ids.as_mut());
            *findings = Some(screening.run(plans));
        }
    }

    /// Gives each copy its overflow rule. Ready once the queues, the journal and the disk have room.
    fn poll_room(
        &self,
        publication: &Publication,
        plans: &mut [Plan<'_>],
        waker: &Waker,
    ) -> Poll<()> {
        let store = self.pipeline.store();
        let is_persistent = plans.iter().any(|plan| plan.segment.class.persistent);
        if matches!(self.origin, Origin::Router(_)) && is_persistent && !store.has_room() {
            self.pipeline.wake_when_disk_has_room(waker);
            return Poll::Pending;
        }
        let mut may_store =
            is_persistent || publication.retains || !publication.scheduled.is_empty();
        for Plan { root_name, segment, policy, copies, ids, .. } in plans {
            may_store |= !ids.is_empty();
            for copies in copies {
                let (queue, hard_limit) = (&copies.queue, copies.hard_limit);
                copies.rule =
                    ready!(queue.poll_rule(root_name, segment.class, policy, hard_limit, waker));
                may_store |= queue.is_stored();
            }
        }
        if may_store { store.journal().poll_room(waker) } else { Poll::Ready(()) }
    }

    pub(super) fn accept(
        &self,
        mut prepared: Prepared<'_>,
        source: Source,
        mut enqueue: Enqueue,
        with: impl FnOnce(&[Refusal]) -> Vec<Mutation>,
    ) -> Receipt {
        self.screen(&mut prepared, source);
        let Prepared { publication, plans, stamp, mut retained, mut ids, findings, admission_lock } =
            prepared;
        let is_checked = source == Source::Client && findings.is_some();
        let pipeline = &*self.pipeline;
        let mut admission = self.admission(if is_checked { Source::Transaction } else { source });
        admission.refusals.clone_from(&publication.refusals);
        if let Some(findings) = findings {
            // A duplicate is answered only once the message that it repeats is committed.
            if findings.count_duplicates(pipeline.routes.queues.context()) {
                enqueue.wait_for_earlier_changes();
            }
            admission.refusals.extend(findings.refusals);
            enqueue.mutations.extend(ids.iter_mut().flat_map(LockedIds::mutations));
        }
        let mut has_persistent_copies = false;
        for mut plan in plans {
            for diversion in admission.admit(&mut plan) {
                pipeline.dead_letters.divert(&plan.segment.batch, &diversion, &mut enqueue);
            }
            plan.conclude(&pipeline.counters);
            if let Some(retained) = retained.as_mut().filter(|_| plan.role == Role::Published) {
                self.retain(retained, &plan, &mut enqueue.mutations);
            }
            // With no persistent copy a client need not wait for a sync. Another router would send
            // its persistent messages again after a crash, so it and their copies do wait.
            enqueue.waits_for_commit |= source == Source::Accepted && plan.role == Role::Converted;
            // A non-persistent message must not pass an earlier one of the same publication.
            let is_persistent = plan.segment.class.persistent;
            enqueue.waits_for_commit |=
                has_persistent_copies && !is_persistent && plan.role == Role::Published;
            has_persistent_copies |= is_persistent && !plan.copies.is_empty();
            if !plan.is_wholly_converted || source == Source::Accepted {
                enqueue.add(&plan.segment, plan.copies);
            }
        }
        let Admission { refusals, evictions, .. } = admission;
        let client = &self.cache.identity.client;
        let addition =
            pipeline.scheduled.add(&publication.scheduled, client, &mut enqueue.mutations);
        let ticket = enqueue.submit(pipeline.store().journal(), || with(&refusals));
        addition.into_iter().for_each(|addition| addition.submitted(ticket));
        if let Some(ids) = ids {
            ids.finish(ticket);
        }
        if let Some(retained) = retained {
            retained.share_once_synced();
        }
        drop((admission_lock, stamp));
        for eviction in evictions {
            pipeline.subscriptions.evict(&eviction.queue, eviction.limit);
        }
        Receipt { ticket, refusals }
    }

    /// Retains the accepted messages of a plan that ask for it.
    fn retain(
        &self,
        retained: &mut LockedValues<'_>,
        plan: &Plan<'_>,
        mutations: &mut Vec<Mutation>,
    ) {
        let batch = &plan.segment.batch;
        let asks =
            |at: &u32| !plan.refused.contains(*at) && batch.get(*at).retain_stamp().is_some();
        for at in (0..batch.len()).filter(asks) {
            let message = batch.select(&(at..at + 1).into());
            mutations.extend(match &self.origin {
                Origin::Router(router) => retained.retain_remote(message, router),
                Origin::Client(_) => {
                    let matches =
                        self.pipeline.routes.matches(batch.get(at).topic(), None, &self.origin);
                    retained.retain_local(message, matches.routers.into_iter().collect())
                }
            });
        }
    }
}

fn set_rules_without_waiting(Plan { copies, segment, policy, .. }: &mut Plan<'_>) {
    for copies in copies {
        copies.rule = copies.queue.rule_without_waiting(segment.class, policy, copies.hard_limit);
    }
}
