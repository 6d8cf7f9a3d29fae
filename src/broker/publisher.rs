//! The way of a publication: match, wait for room, apply the limits, then hand over to the queues,
//! directly or through the journal.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker, ready};

use super::Broker;
use super::admission::Admission;
use super::budget::Parcel;
use super::publication::{Publication, Refusal, Segment};
use super::queue::{Queue, RootPolicy, Rule};
use super::route::{Origin, RouteCache};
use super::tree::Root;
use crate::message::{Class, Ranges};
use crate::names::{ClientId, RouterName};
use crate::store::{Append, Key, Mutation, QueueId, Seq, Share, Ticket};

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
    pub refused: u32,
    unmatched: u32,
}

/// Copies that wait for the journal. `offset` is their block's place among the appended numbers.
struct Deferred {
    queue: Arc<Queue>,
    class: Class,
    offset: u32,
    parcel: Arc<Parcel>,
}

/// One client's or one lane's way in. Its publications are accepted in the order they are given.
pub struct Publisher {
    broker: Arc<Broker>,
    origin: Origin,
    cache: RouteCache,
}

impl Broker {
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
        let mut plans: Vec<Plan> =
            publication.segments.iter().map(|segment| self.plan(segment)).collect();
        let broker = &*self.broker;
        let forwarded = matches!(self.origin, Origin::Router(_));
        let persistent = plans.iter().any(|plan| plan.segment.class.persistent);
        let disk_has_room = broker.store().has_room();
        if forwarded && persistent && !disk_has_room {
            broker.wake_when_disk_has_room(waker);
            return Poll::Pending;
        }
        let mut limited = false;
        for plan in &mut plans {
            for copies in &mut plan.copies {
                copies.rule = ready!(copies.queue.poll_rule(
                    plan.root_name,
                    plan.segment.class,
                    &plan.policy,
                    waker
                ));
                limited |= matches!(copies.rule, Rule::Condition(_) | Rule::Limit(_));
            }
        }
        if persistent
            || plans.iter().flat_map(|plan| &plan.copies).any(|copies| copies.queue.is_stored())
        {
            ready!(broker.store().journal().poll_room(waker));
        }

        let exact = limited.then(|| broker.admission.lock());
        let mut admission =
            Admission::new(broker, forwarded, disk_has_room, publication.refusals.clone());
        let (mut mutations, mut deferred) = (Vec::new(), Vec::new());
        let mut appended = 0;
        for mut plan in plans {
            admission.admit(&mut plan);
            plan.count(broker);
            if let Some(append) = plan.hand_over(appended, &mut deferred) {
                appended += append.count;
                mutations.push(Mutation::Append(append));
            }
        }
        drop(exact);
        let refusals = admission.finish();
        if !persistent && deferred.is_empty() {
            return Poll::Ready(Receipt { ticket: Ticket::default(), refusals });
        }
        mutations.extend(with(&refusals));
        let ticket = broker.store().journal().submit_then(mutations, move |first: Seq| {
            for Deferred { queue, class, offset, parcel } in deferred {
                queue.push(class, first + offset, &parcel);
            }
        });
        Poll::Ready(Receipt { ticket, refusals })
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
            refused: 0,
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
        let accepted = u64::from(self.segment.parcel.len() - self.refused);
        broker.published.fetch_add(accepted, Ordering::Relaxed);
        broker.unmatched.fetch_add(accepted.min(self.unmatched.into()), Ordering::Relaxed);
        if let Some(root) = &self.root {
            root.published.fetch_add(accepted, Ordering::Relaxed);
        }
    }

    /// Gives each queue its copies or reserves for them, and returns what must be stored. Queues
    /// that get the same messages share one parcel.
    fn hand_over(self, offset: u32, deferred: &mut Vec<Deferred>) -> Option<Append> {
        let (class, whole) = (self.segment.class, &self.segment.parcel);
        let mut parcels: Vec<(Option<Ranges>, Arc<Parcel>, Vec<QueueId>)> =
            vec![(None, whole.clone(), Vec::new())];
        let mut indexes = HashMap::new();
        let mut copy_allowance = 2 * whole.tally().bytes;
        for Copies { queue, positions, .. } in self.copies {
            let index = positions.map_or(0, |positions| {
                *indexes.entry(positions).or_insert_with_key(|positions: &Ranges| {
                    parcels.push((
                        Some(positions.clone()),
                        whole.part(positions, &mut copy_allowance),
                        Vec::new(),
                    ));
                    parcels.len() - 1
                })
            });
            let (_, parcel, stored_for) = &mut parcels[index];
            if class.persistent {
                queue.reserve(parcel);
            } else if queue.offer(class, parcel) {
                continue;
            }
            stored_for.extend(queue.is_stored().then(|| queue.id()));
            deferred.push(Deferred { queue, class, offset, parcel: parcel.clone() });
        }
        let shares = parcels.into_iter().filter(|(_, _, queues)| !queues.is_empty()).map(
            |(positions, parcel, queues)| Share {
                positions: positions.unwrap_or_else(|| (0..whole.len()).into()),
                bytes: parcel.tally().bytes,
                earliest_expiry: parcel.earliest_expiry(),
                queues,
            },
        );
        let shares: Vec<Share> = shares.collect();
        (!shares.is_empty()).then(|| Append {
            seq: Seq::default(),
            count: whole.len(),
            root: Key::root_number(self.root_name),
            class,
            block: whole.encoded(0..whole.len()),
            shares,
        })
    }
}
