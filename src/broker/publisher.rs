//! The way of a publication: match, wait for room, apply the limits, then hand over to the queues,
//! directly or through the journal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker, ready};

use parking_lot::MutexGuard;

use super::Broker;
use super::admission::Admission;
use super::drops::DropReason;
use super::handover::Handover;
use super::publication::{Publication, Refusal, Segment};
use super::queue::{Queue, RootPolicy, Rule};
use super::retained::Retained;
use super::route::{Origin, RouteCache};
use super::tree::Root;
use crate::message::Ranges;
use crate::names::{ClientId, RouterName};
use crate::store::{Mutation, QueueId, Ticket};

/// What became of a publication.
#[derive(Debug, Default)]
pub struct Receipt {
    /// The publisher may be told only once this is good.
    pub ticket: Ticket,
    pub refusals: Vec<Refusal>,
}

/// The messages of a segment that one queue is to get.
pub(super) struct Copies {
    pub queue: Arc<Queue>,
    /// `None` is all of them.
    pub positions: Option<Ranges>,
    pub rule: Rule,
}

pub(super) struct Plan<'a> {
    pub segment: &'a Segment,
    root_name: &'a str,
    /// Held until the copies are reserved, so that their lanes are not retired.
    root: Option<Arc<Root>>,
    policy: RootPolicy,
    pub copies: Vec<Copies>,
    pub refused: Ranges,
    /// Sessions that are away, and how many copies each misses.
    missed: Vec<(Arc<Queue>, u64)>,
    unmatched: u32,
}

/// One client's or one lane's way in. Its publications are accepted in the order they are given.
pub struct Publisher {
    broker: Arc<Broker>,
    origin: Origin,
    cache: RouteCache,
}

impl Broker {
    /// Held from the matching until the journal has the values, so that a new subscriber gets each
    /// either live or in its replay.
    fn lock_retained_for(&self, publication: &Publication) -> Option<MutexGuard<'_, Retained>> {
        publication.retains.then(|| self.retained.lock())
    }
    pub fn publisher(self: &Arc<Self>, client: ClientId) -> Publisher {
        Publisher {
            broker: self.clone(),
            origin: Origin::Client(client),
            cache: RouteCache::default(),
        }
    }

    /// For messages that another router has already acknowledged: they wait, but are not refused.
    pub fn forwarder(self: &Arc<Self>, router: RouterName) -> Publisher {
        Publisher {
            broker: self.clone(),
            origin: Origin::Router(router),
            cache: RouteCache::default(),
        }
    }
}

impl Publisher {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// Accepts a publication, or none of it while flow control holds it back.
    ///
    /// If it goes through the journal, so do the mutations from `with`, all or none.
    pub fn poll_publish(
        &mut self,
        publication: &Publication,
        waker: &Waker,
        with: impl FnOnce(&[Refusal]) -> Vec<Mutation>,
    ) -> Poll<Receipt> {
        let broker = self.broker.clone();
        let retained = broker.lock_retained_for(publication);
        let mut plans: Vec<Plan> =
            publication.segments.iter().map(|segment| self.plan(segment)).collect();
        let store = self.broker.store();
        let persistent = plans.iter().any(|plan| plan.segment.class.persistent);
        let disk_has_room = store.has_room();
        if matches!(self.origin, Origin::Router(_)) && persistent && !disk_has_room {
            self.broker.wake_when_disk_has_room(waker);
            return Poll::Pending;
        }
        let mut may_store = persistent || publication.retains;
        for plan in &mut plans {
            for copies in &mut plan.copies {
                copies.rule = ready!(copies.queue.poll_rule(
                    plan.root_name,
                    plan.segment.class,
                    &plan.policy,
                    waker
                ));
                may_store |= copies.queue.is_stored();
            }
        }
        if may_store {
            ready!(store.journal().poll_room(waker));
        }
        Poll::Ready(self.accept(publication, plans, retained, disk_has_room, with))
    }

    /// As `poll_publish`, past flow control: for a publisher that is gone, or that would deadlock
    /// if it waited.
    pub fn publish_now(
        &mut self,
        publication: &Publication,
        with: impl FnOnce(&[Refusal]) -> Vec<Mutation>,
    ) -> Receipt {
        let broker = self.broker.clone();
        let retained = broker.lock_retained_for(publication);
        let mut plans: Vec<Plan> =
            publication.segments.iter().map(|segment| self.plan(segment)).collect();
        for Plan { copies, segment, policy, .. } in &mut plans {
            copies.iter_mut().for_each(|copies| {
                copies.rule = copies.queue.rule_without_waiting(segment.class, policy)
            });
        }
        self.accept(publication, plans, retained, self.broker.store().has_room(), with)
    }

    fn accept(
        &self,
        publication: &Publication,
        plans: Vec<Plan<'_>>,
        mut retained: Option<MutexGuard<'_, Retained>>,
        disk_has_room: bool,
        with: impl FnOnce(&[Refusal]) -> Vec<Mutation>,
    ) -> Receipt {
        let broker = &self.broker;
        let mut rules = plans.iter().flat_map(|plan| &plan.copies).map(|copies| copies.rule);
        let exact = rules
            .any(|rule| matches!(rule, Rule::Condition(_) | Rule::Limit(_)))
            .then(|| broker.admission.lock());

        let forwarded = matches!(self.origin, Origin::Router(_));
        let mut admission =
            Admission::new(broker, forwarded, disk_has_room, publication.refusals.clone());
        let mut handover = Handover::default();
        for mut plan in plans {
            admission.admit(&mut plan);
            plan.count(broker);
            if let Some(retained) = &mut retained {
                handover.mutations.extend(broker.retain_published(
                    retained,
                    &plan.segment.parcel,
                    &plan.refused,
                    &self.origin,
                ));
            }
            handover.add(plan.segment, plan.copies);
        }
        let (refusals, slow) = admission.finish();
        let ticket = handover.submit(broker, || with(&refusals));
        if let Some(retained) = retained {
            broker.share_once_synced(&retained);
        }
        drop(exact);
        slow.iter().for_each(|(queue, limit)| broker.evict(queue, *limit));
        Receipt { ticket, refusals }
    }

    fn plan<'a>(&mut self, segment: &'a Segment) -> Plan<'a> {
        let (batch, len) = (&segment.parcel, segment.parcel.len());
        let root_name = batch.get(0).topic().root();
        let root = self.broker.tree.root(root_name);
        let mut plan = Plan {
            segment,
            root_name,
            root,
            policy: RootPolicy::default(),
            copies: Vec::new(),
            refused: Ranges::default(),
            missed: Vec::new(),
            unmatched: 0,
        };
        let mut selected: BTreeMap<QueueId, (Arc<Queue>, Ranges)> = BTreeMap::new();
        let mut start = 0;
        while start < len {
            let first = batch.get(start);
            let (topic, predicate) = (first.topic_bytes(), first.predicate());
            let same_route = batch
                .messages(start + 1..len)
                .take_while(|next| next.topic_bytes() == topic && next.predicate() == predicate);
            let span = start..start + 1 + same_route.count() as u32;
            start = span.end;
            let route = self.cache.route(&self.broker, &mut plan.root, &first, &self.origin);
            plan.policy = route.policy;
            plan.unmatched += if route.stops.is_empty() { span.len() as u32 } else { 0 };
            for stop in &route.stops {
                if stop.is_missed(segment.class) {
                    plan.missed.push((stop.queue.clone(), span.len() as u64));
                    continue;
                }
                if stop.takes_all() && span == (0..len) {
                    plan.copies.push(Copies {
                        queue: stop.queue.clone(),
                        positions: None,
                        rule: Rule::Spool,
                    });
                    continue;
                }
                let (_, positions) = selected
                    .entry(stop.queue.id())
                    .or_insert_with(|| (stop.queue.clone(), Ranges::default()));
                if stop.takes_all() {
                    positions.insert(span.clone());
                } else {
                    span.clone()
                        .filter(|&at| stop.takes(&batch.get(at)))
                        .for_each(|at| positions.insert(at..at + 1));
                }
            }
        }
        plan.copies.extend(
            selected.into_values().filter(|(_, positions)| !positions.is_empty()).map(
                |(queue, positions)| Copies {
                    queue,
                    positions: (positions.count() < len).then_some(positions),
                    rule: Rule::Spool,
                },
            ),
        );
        plan
    }
}

impl Plan<'_> {
    fn count(&self, broker: &Broker) {
        let accepted = u64::from(self.segment.parcel.len() - self.refused.count());
        self.missed
            .iter()
            .for_each(|(queue, count)| queue.count_drops(DropReason::Offline, *count));
        broker.published.fetch_add(accepted, Ordering::Relaxed);
        broker.unmatched.fetch_add(accepted.min(self.unmatched.into()), Ordering::Relaxed);
        if let Some(root) = &self.root {
            root.published.fetch_add(accepted, Ordering::Relaxed);
        }
    }
}
