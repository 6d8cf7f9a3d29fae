//! Applies slow-subscriber conditions, hard limits and the free-disk floor to a plan.
//!
//! A *refused* message goes to nobody, and its publisher is told. A *dropped* copy is missed by one
//! queue only, and is counted there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::copies::{Excess, Handling, Source};
use super::plan::Plan;
use super::publication::{DeadLetterReason, Refusal, RefusalCode, Segment};
use crate::broker::drops::DropReason;
use crate::broker::queue::{Queue, QueueContext, QueueKind, Room};
use crate::broker::settings::CurrentConfig;
use crate::message::Ranges;
use crate::store::QueueId;
use crate::text::excerpt;

pub const DISK_FULL: &str = "the router's disk is below its free-space floor";

/// The reason that a publisher is given. On a router with users it does not name another's queue.
pub fn queue_full(queue: &Queue, config: &CurrentConfig) -> String {
    let name = queue.name();
    if matches!(queue.kind(), QueueKind::Named(_)) {
        format!("the queue {name:?} is full (2053)")
    } else if config.get().auth.enabled {
        "a subscriber's queue is full (2502)".into()
    } else {
        format!("the queue {:?} is full (2502)", &name[..name.floor_char_boundary(160)])
    }
}

pub fn no_such_queue(plan: &Plan<'_>, positions: &Ranges) -> String {
    let address =
        positions.positions().next().and_then(|at| plan.segment.batch.get(at).topic().queue());
    format!(
        "there is no queue {:?}, or its router is unknown (2085)",
        excerpt(&address.map(|address| address.to_string()).unwrap_or_default())
    )
}

/// Copies that do not all fit into their queue.
struct Shortage {
    /// Their index in the plan's `copies`.
    index: usize,
    room: Room,
    /// The messages that are refused because of this queue.
    refused: Ranges,
}

/// Messages of a plan that go to `routerdlq` instead of the queue that they were for.
pub struct Diversion {
    pub positions: Ranges,
    pub reason: DeadLetterReason,
    pub queue_name: String,
    /// The queue, if it exists.
    pub queue: Option<Arc<Queue>>,
}

/// A subscriber that a slow-subscriber condition disconnects.
pub struct Eviction {
    pub queue: Arc<Queue>,
    pub limit: u64,
}

/// Admits the plans of one publication. The caller holds the admission lock if any copy is limited.
pub struct Admission<'a> {
    context: &'a QueueContext,
    config: &'a CurrentConfig,
    source: Source,
    disk_has_room: bool,
    pub refusals: Vec<Refusal>,
    pub evictions: Vec<Eviction>,
}

impl<'a> Admission<'a> {
    pub fn new(context: &'a QueueContext, config: &'a CurrentConfig, source: Source) -> Self {
        // Accepted messages have waited for room or are on the disk already, and a transaction has
        // been checked.
        let disk_has_room = source != Source::Client || context.store.has_room();
        let (refusals, evictions) = Default::default();
        Self { context, config, source, disk_has_room, refusals, evictions }
    }

    /// Leaves in the plan only the copies that are to be made, and returns its dead letters.
    pub fn admit(&mut self, plan: &mut Plan<'_>) -> Vec<Diversion> {
        let (len, mut diversions) = (plan.segment.batch.len(), Vec::new());
        if plan.segment.class.persistent && !self.disk_has_room {
            self.refuse(plan, &(0..len).into(), RefusalCode::DiskFull, DISK_FULL.into());
            plan.copies.clear();
            return diversions;
        }
        if !plan.unroutable.is_empty() {
            diversions.extend(self.settle_unroutable(plan));
        }
        if !plan.faults.is_empty() {
            diversions.extend(self.settle_faults(plan));
        }
        let limited = plan.copies.iter().enumerate().filter(|(_, copies)| copies.is_limited());
        let shortages = limited.filter_map(|(index, copies)| {
            let room = copies.queue.room(copies.rule);
            let wanted = copies.positions.as_ref().map_or(len, Ranges::count);
            (room.count < wanted.into()).then(|| Shortage {
                index,
                room,
                refused: Ranges::default(),
            })
        });
        let mut shortages: Vec<Shortage> = shortages.collect();
        if shortages.is_empty() {
            return diversions;
        }
        if self.source == Source::Transaction {
            shortages.retain(|shortage| !self.may_refuse(plan, shortage));
        }
        self.refuse_for_full_queues(plan, &mut shortages);
        for shortage in &shortages {
            self.drop_what_does_not_fit(plan, shortage, &mut diversions);
        }
        plan.copies.retain(|copies| {
            copies.positions.as_ref().is_none_or(|positions| !positions.is_empty())
        });
        diversions
    }

    /// Why some message of these plans would be refused if all were admitted. It changes nothing.
    pub fn first_refusal(&self, plans: &[Plan<'_>]) -> Option<(RefusalCode, String)> {
        let mut wanted: BTreeMap<QueueId, u64> = BTreeMap::new();
        for plan in plans {
            let Segment { class, batch, .. } = &*plan.segment;
            if class.persistent && !self.disk_has_room {
                return Some((RefusalCode::DiskFull, DISK_FULL.into()));
            } else if !plan.unroutable.is_empty() {
                return Some((RefusalCode::NoSuchQueue, no_such_queue(plan, &plan.unroutable)));
            } else if let Some(fault) = plan.faults.values().next() {
                return Some(fault.refusal());
            }
            for copies in &plan.copies {
                let (count, room) =
                    (wanted.entry(copies.queue.id()).or_default(), copies.queue.room(copies.rule));
                *count += u64::from(copies.positions(batch.len()).count());
                let refuses = plan.handlings.iter().any(|(_, handling)| {
                    copies.excess(*class, *handling, room, self.source) == Excess::Refuse
                });
                if refuses && *count > room.count && copies.is_limited() {
                    return Some((RefusalCode::QueueFull, queue_full(&copies.queue, self.config)));
                }
            }
        }
        None
    }

    fn excess(&self, plan: &Plan<'_>, shortage: &Shortage, handling: Handling) -> Excess {
        plan.copies[shortage.index].excess(plan.segment.class, handling, shortage.room, self.source)
    }

    fn may_refuse(&self, plan: &Plan<'_>, shortage: &Shortage) -> bool {
        let mut handlings = plan.handlings.iter();
        handlings.any(|(_, handling)| self.excess(plan, shortage, *handling) == Excess::Refuse)
    }

    /// Goes through the messages in order. One that meets a full queue is refused, and takes no room
    /// in any other queue.
    fn refuse_for_full_queues(&mut self, plan: &mut Plan<'_>, shortages: &mut [Shortage]) {
        let refusing = shortages.iter_mut().filter(|shortage| self.may_refuse(plan, shortage));
        let mut refusing: Vec<(u64, &mut Shortage)> =
            refusing.map(|shortage| (shortage.room.count, shortage)).collect();
        if refusing.is_empty() {
            return;
        }
        let handlings = plan.handlings.iter();
        for (at, handling) in
            handlings.flat_map(|(span, handling)| span.clone().map(|at| (at, *handling)))
        {
            let wants = |shortage: &Shortage| {
                let wanted = plan.copies[shortage.index].positions.as_ref();
                wanted.is_none_or(|wanted| wanted.contains(at))
            };
            let full = refusing.iter_mut().find(|(room, shortage)| {
                *room == 0
                    && wants(shortage)
                    && self.excess(plan, shortage, handling) == Excess::Refuse
            });
            match full {
                Some((_, shortage)) => shortage.refused.insert(at..at + 1),
                // A queue with no room stays at zero: under this handling it drops its copy.
                None => refusing
                    .iter_mut()
                    .filter(|(_, shortage)| wants(shortage))
                    .for_each(|(room, _)| *room = room.saturating_sub(1)),
            }
        }
        for full in shortages.iter().filter(|shortage| !shortage.refused.is_empty()) {
            let reason = queue_full(&plan.copies[full.index].queue, self.config);
            self.refuse(plan, &full.refused, RefusalCode::QueueFull, reason);
        }
        let (len, refused) = (plan.segment.batch.len(), &plan.refused);
        for copies in plan.copies.iter_mut().filter(|_| !refused.is_empty()) {
            copies.positions = Some(
                copies.positions(len).positions().filter(|&at| !refused.contains(at)).collect(),
            );
        }
    }

    fn refuse(&mut self, plan: &mut Plan<'_>, refused: &Ranges, code: RefusalCode, reason: String) {
        let in_publication = (0..).zip(plan.segment.positions.positions());
        let positions = in_publication
            .filter(|(at, _)| refused.contains(*at))
            .map(|(_, position)| position)
            .collect();
        refused.iter().for_each(|range| plan.refused.insert(range));
        self.refusals.push(Refusal { positions, code, reason });
    }

    /// A client is told that there is no such queue. The sender of accepted messages cannot be, so
    /// the persistent ones become dead letters, and the others are dropped.
    fn settle_unroutable(&mut self, plan: &mut Plan<'_>) -> Option<Diversion> {
        let positions = std::mem::take(&mut plan.unroutable);
        if self.source != Source::Accepted {
            let reason = no_such_queue(plan, &positions);
            self.refuse(plan, &positions, RefusalCode::NoSuchQueue, reason);
            return None;
        } else if !plan.segment.class.persistent {
            self.context.drops.add(DropReason::NoSuchQueue, positions.count().into());
            return None;
        }
        self.context.drops.add(DropReason::DeadLettered, positions.count().into());
        let queue_name = self.address_at(plan, positions.positions().next()?);
        Some(Diversion {
            positions,
            reason: DeadLetterReason::NoSuchQueue,
            queue_name,
            queue: None,
        })
    }

    /// The queue that a message was sent to, with its router if that is another.
    fn address_at(&self, plan: &Plan<'_>, position: u32) -> String {
        let (address, config) = (plan.segment.batch.get(position).queue(), self.config.get());
        address.map(|queue| queue.seen_from(config.name.as_str()).to_string()).unwrap_or_default()
    }

    /// Deals with the accepted messages that a composite queue cannot pass on, as with those that
    /// have no queue. Screening has refused a client's.
    fn settle_faults(&self, plan: &Plan<'_>) -> Vec<Diversion> {
        let mut diversions = Vec::new();
        for (&at, fault) in &plan.faults {
            let Some(reason) = fault.dead_letter_reason() else { continue };
            if plan.segment.class.persistent {
                self.context.drops.add(DropReason::DeadLettered, 1);
                let (positions, queue_name) = ((at..at + 1).into(), self.address_at(plan, at));
                diversions.push(Diversion { positions, reason, queue_name, queue: None });
            } else {
                self.context.drops.add(DropReason::NoSuchQueue, 1);
            }
        }
        diversions
    }

    fn drop_what_does_not_fit(
        &mut self,
        plan: &mut Plan<'_>,
        shortage: &Shortage,
        diversions: &mut Vec<Diversion>,
    ) {
        let (copies, room) = (&plan.copies[shortage.index], shortage.room);
        let wanted = copies.positions(plan.segment.batch.len());
        let excess: Ranges = wanted.positions().skip(room.count as usize).collect();
        for (span, handling) in &plan.handlings {
            let within =
                excess.iter().map(|range| range.start.max(span.start)..range.end.min(span.end));
            for range in within.filter(|range| !range.is_empty()) {
                let reason = match self.excess(plan, shortage, *handling) {
                    Excess::Drop(reason) => reason,
                    Excess::Refuse => DropReason::QueueFull,
                };
                copies.queue.count_drops(reason, range.len() as u64);
                if reason == DropReason::DeadLettered {
                    let (positions, queue_name) = (range.into(), copies.queue.name());
                    let reason = DeadLetterReason::QueueFull;
                    diversions.push(Diversion {
                        positions,
                        reason,
                        queue_name,
                        queue: Some(copies.queue.clone()),
                    });
                }
            }
        }
        if let Some(limit) = copies.eviction_limit()
            && !excess.is_empty()
            && !room.is_limited_by_memory
        {
            self.evictions.push(Eviction { queue: copies.queue.clone(), limit });
        }
        plan.copies[shortage.index].positions =
            Some(wanted.positions().take(room.count as usize).collect());
    }
}
