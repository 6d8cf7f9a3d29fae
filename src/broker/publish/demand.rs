//! The queues' limits for a large transaction, whose messages enter their queues in many commits.
//!
//! Before the transaction commits, each of its parts is planned, and the copies for each queue that
//! could refuse them are added up. If all fit, those queues *promise* the room, so that other
//! publishers cannot take it meanwhile. Each part then uses up its share of the promises.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::admission::queue_full;
use super::copies::{Copies, Excess, Source};
use super::enqueue::Enqueue;
use super::plan::Plan;
use super::publication::{Publication, RefusalCode};
use super::publisher::Publisher;
use crate::broker::queue::{OverflowRule, Queue};
use crate::store::{Mutation, QueueId, Ticket};

/// The copies for one queue that refuses those that it has no room for.
struct Wanted {
    queue: Arc<Queue>,
    rule: OverflowRule,
    count: u64,
}

/// The room that the checked parts of a transaction need.
#[derive(Default)]
pub struct Demand(BTreeMap<QueueId, Wanted>);

/// Room that queues keep for one transaction, until it is used or this is dropped.
#[derive(Default)]
pub struct Promises(BTreeMap<QueueId, (Arc<Queue>, u64)>);

impl Promises {
    /// The queue must not have promised anything here yet.
    pub fn add(&mut self, queue: Arc<Queue>, count: u64) {
        queue.promise_room(count);
        self.0.insert(queue.id(), (queue, count));
    }

    /// The counts by queue id.
    pub fn by_queue(&self) -> BTreeMap<u64, u64> {
        self.0.iter().map(|(id, (_, count))| (id.0, *count)).collect()
    }

    fn use_up(&mut self, queue: &Queue, count: u64) {
        if let Some((_, left)) = self.0.get_mut(&queue.id()) {
            let used = count.min(*left);
            queue.release_room(used);
            *left -= used;
        }
    }
}

impl Drop for Promises {
    fn drop(&mut self) {
        self.0.values().for_each(|(queue, count)| queue.release_room(*count));
    }
}

/// How many copies these are, if their queue refuses a client's messages when it is full.
fn refusable(plan: &Plan<'_>, copies: &Copies) -> Option<u64> {
    let room = copies.is_limited().then(|| copies.queue.room(copies.rule))?;
    let refuses = plan.handlings.iter().any(|(_, handling)| {
        copies.excess(plan.segment.class, *handling, room, Source::Client) == Excess::Refuse
    });
    refuses.then(|| copies.positions(plan.segment.batch.len()).count().into())
}

impl Publisher {
    /// Adds one part of a transaction to `demand`, or says why the transaction cannot commit. It
    /// changes no queue. With no waker it goes past flow control.
    pub(in crate::broker) fn poll_check(
        &self,
        publication: &Publication,
        waker: Option<&Waker>,
        demand: &mut Demand,
    ) -> Poll<Result<(), (RefusalCode, String)>> {
        let mut prepared = ready!(self.prepare(publication, waker));
        self.first_refusal(&mut prepared).map_or(Ok(()), Err)?;
        for plan in &prepared.plans {
            for copies in &plan.copies {
                let Some(count) = refusable(plan, copies) else { continue };
                let (queue, rule) = (copies.queue.clone(), copies.rule);
                let wanted = demand.0.entry(queue.id()).or_insert(Wanted { queue, rule, count: 0 });
                (wanted.rule, wanted.count) = (rule, wanted.count + count);
                self.check_room(wanted)?;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn check_room(
        &self,
        Wanted { queue, rule, count }: &Wanted,
    ) -> Result<(), (RefusalCode, String)> {
        if *count <= queue.room(*rule).count {
            return Ok(());
        }
        Err((RefusalCode::QueueFull, queue_full(queue, &self.pipeline.routes.config)))
    }

    /// Has every queue promise the room that `demand` needs of it, if all of them still have it.
    pub(in crate::broker) fn promise_room(
        &self,
        demand: Demand,
    ) -> Result<Promises, (RefusalCode, String)> {
        let _admission = self.pipeline.admission.lock_all();
        demand.0.values().try_for_each(|wanted| self.check_room(wanted))?;
        let mut promises = Promises::default();
        demand.0.into_values().for_each(|wanted| promises.add(wanted.queue, wanted.count));
        Ok(promises)
    }

    /// Publishes one part of a committed transaction, in one commit with `mutations`. A limit that
    /// would refuse messages no longer applies. A persistent message whose queue has been deleted
    /// becomes a dead letter.
    ///
    /// With a waker it waits for the consumers of queues that cannot spool to disk.
    pub(in crate::broker) fn poll_publish_committed(
        &mut self,
        publication: &Publication,
        waker: Option<&Waker>,
        promises: &mut Promises,
        mutations: impl FnOnce(&Promises) -> Vec<Mutation>,
    ) -> Poll<Ticket> {
        let mut prepared = ready!(self.prepare(publication, None));
        if let Some(waker) = waker {
            for Plan { root_name, segment, policy, copies, .. } in &prepared.plans {
                for Copies { queue, hard_limit, .. } in copies {
                    if !queue.is_stored() {
                        ready!(queue.poll_rule(
                            root_name,
                            segment.class,
                            policy,
                            *hard_limit,
                            waker
                        ));
                    }
                }
            }
        }
        // Duplicates were promised no room, so they must be out of the plans before the count.
        self.screen(&mut prepared, Source::Accepted);
        let has_memory = !self.pipeline.budget().is_exhausted();
        for plan in &mut prepared.plans {
            for index in 0..plan.copies.len() {
                let Some(count) = refusable(plan, &plan.copies[index]) else { continue };
                let copies = &mut plan.copies[index];
                // The admission lock is held, so nobody else takes the room that this frees.
                promises.use_up(&copies.queue, count);
                if has_memory || copies.queue.is_stored() {
                    copies.rule = OverflowRule::Spool;
                }
            }
        }
        let mut enqueue = Enqueue::default();
        enqueue.mutations = mutations(promises);
        enqueue.waits_for_commit = true;
        Poll::Ready(self.accept(prepared, Source::Accepted, enqueue, |_| Vec::new()).ticket)
    }
}
