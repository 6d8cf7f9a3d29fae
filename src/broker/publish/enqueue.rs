//! Gives queues their copies. A non-persistent copy that needs no disk is queued at once. Every
//! other copy is reserved now, and queued by the journal after the sync.

use std::sync::Arc;

use foldhash::HashMap;

use super::copies::Copies;
use super::persistence::{class_in, converted};
use super::publication::{Publication, Segment};
use crate::broker::budget::BudgetedBatch;
use crate::broker::queue::{Arrival, HardLimit, OverflowRule, Queue};
use crate::message::{Class, Ranges, Seq};
use crate::store::{Append, Journal, Key, Mutation, QueueId, Share, Ticket};

/// Copies that wait for the journal.
struct Deferred {
    queue: Arc<Queue>,
    class: Class,
    /// How many messages the same commit appends before this batch.
    offset: u32,
    batch: Arc<BudgetedBatch>,
    rule: OverflowRule,
}

fn make_room(queue: &Queue, rule: OverflowRule) {
    if let OverflowRule::Trim(limit) = rule {
        queue.trim(limit);
    }
}

/// The copies and other changes that one commit makes. It must end in [`Self::submit`].
#[derive(Default)]
pub struct Enqueue {
    /// They are committed together with the copies, all or none.
    pub mutations: Vec<Mutation>,
    /// Non-persistent copies wait for the commit too. Otherwise they would pass persistent ones, or
    /// their messages are on disk until then and a crash would deliver them twice.
    pub waits_for_commit: bool,
    pub arrival: Arrival,
    deferred: Vec<Deferred>,
    appended: u32,
    persistent: bool,
}

impl Enqueue {
    /// Gives each queue its copies, or reserves room for them. Queues that get the same messages
    /// share one batch in memory, and all share one block on disk.
    pub fn add(&mut self, segment: &Segment, copies: Vec<Copies>) {
        let (class, whole) = (segment.class, &segment.batch);
        self.persistent |= class.persistent;
        let mut batches: Vec<(Option<Ranges>, Arc<BudgetedBatch>, Vec<QueueId>)> =
            vec![(None, whole.clone(), Vec::new())];
        let mut indexes = HashMap::default();
        let mut copy_allowance = 2 * whole.tally().bytes;
        for Copies { queue, positions, rule, .. } in copies {
            let index = positions.map_or(0, |positions| {
                *indexes.entry(positions).or_insert_with_key(|positions: &Ranges| {
                    batches.push((
                        Some(positions.clone()),
                        whole.part(positions, &mut copy_allowance),
                        Vec::new(),
                    ));
                    batches.len() - 1
                })
            });
            let (_, batch, stored_for) = &mut batches[index];
            if class.persistent {
                queue.reserve(batch);
            } else if self.waits_for_commit {
                queue.reserve_non_persistent(class, batch);
            } else if queue.offer(class, batch) {
                make_room(&queue, rule);
                continue;
            }
            stored_for.extend(queue.is_stored().then(|| queue.id()));
            self.deferred.push(Deferred {
                queue,
                class,
                offset: self.appended,
                batch: batch.clone(),
                rule,
            });
        }
        let shares = batches.into_iter().filter(|(_, _, queues)| !queues.is_empty()).map(
            |(positions, batch, queues)| Share {
                positions: positions.unwrap_or_else(|| (0..whole.len()).into()),
                bytes: batch.tally().bytes,
                earliest_expiry: batch.earliest_expiry(),
                queues,
            },
        );
        let shares: Vec<Share> = shares.collect();
        if !shares.is_empty() {
            let (count, root) = (whole.len(), Key::root_number(whole.get(0).topic().root()));
            self.appended += count;
            self.mutations.push(Mutation::Append(Append {
                seq: Seq::default(),
                count,
                root,
                class,
                block: whole.encoded(0..count),
                shares,
            }));
        }
    }

    /// Gives all of a publication to one queue, with no matching, no limit and no look at the
    /// ids. The queue's `persistence-mode` applies.
    pub fn add_all(&mut self, publication: &Publication, queue: &Arc<Queue>) {
        for segment in &publication.segments {
            let copies = vec![Copies::new(queue.clone(), None, HardLimit::OfQueue)];
            match class_in(queue, segment.class) == segment.class {
                true => self.add(segment, copies),
                false => self.add(&converted(segment), copies),
            }
        }
    }

    /// Makes the ticket cover all earlier changes, even if this commit stores nothing.
    pub fn wait_for_earlier_changes(&mut self) {
        self.persistent = true;
    }

    /// Submits the commit. `with` is asked for more mutations only if the journal is needed at all.
    pub fn submit(mut self, journal: &Journal, with: impl FnOnce() -> Vec<Mutation>) -> Ticket {
        if !self.persistent && self.deferred.is_empty() && self.mutations.is_empty() {
            return Ticket::default();
        }
        self.mutations.extend(with());
        journal.submit_then(self.mutations, move |first: Seq| {
            for Deferred { queue, class, offset, batch, rule } in self.deferred {
                queue.push(class, first + offset, &batch, self.arrival);
                make_room(&queue, rule);
            }
        })
    }
}
