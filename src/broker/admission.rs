//! Applies slow-subscriber conditions, hard limits and the free-disk floor to a planned segment.
//!
//! A refused message goes to nobody. A dropped copy is missed by one queue only, and counted there.

use std::sync::Arc;

use super::Broker;
use super::drops::DropReason;
use super::publication::{Refusal, RefusalCode};
use super::publisher::{Copies, Plan};
use super::queue::{Queue, QueueKind, Rule};
use crate::message::Ranges;

pub const DISK_FULL: &str = "the router's disk is below its free-space floor";

pub fn queue_full(queue: &Queue) -> String {
    let name = queue.name();
    format!("the queue {:?} is full", &name[..name.floor_char_boundary(160)])
}

/// Copies that do not all fit into their queue.
struct Tight {
    /// Among the plan's copies.
    index: usize,
    room: u64,
    /// Memory, not the rule, is what leaves so little.
    overflows: bool,
}

/// The queues whose subscribers a condition sends away, each with the condition's limit.
type Slow = Vec<(Arc<Queue>, u64)>;

pub struct Admission<'a> {
    broker: &'a Broker,
    forwarded: bool,
    disk_has_room: bool,
    refusals: Vec<Refusal>,
    slow: Slow,
}

impl Copies {
    fn positions(&self, len: u32) -> Ranges {
        self.positions.clone().unwrap_or_else(|| (0..len).into())
    }
}

impl<'a> Admission<'a> {
    pub fn new(
        broker: &'a Broker,
        forwarded: bool,
        disk_has_room: bool,
        refusals: Vec<Refusal>,
    ) -> Self {
        Self { broker, forwarded, disk_has_room, refusals, slow: Vec::new() }
    }

    /// Leaves in the plan only the copies that are to be made.
    pub fn admit(&mut self, plan: &mut Plan<'_>) {
        let len = plan.segment.parcel.len();
        if plan.segment.class.persistent && !self.disk_has_room {
            self.refuse(plan, &(0..len).into(), RefusalCode::DiskFull, DISK_FULL.into());
            return plan.copies.clear();
        }
        let limited = plan
            .copies
            .iter()
            .enumerate()
            .filter(|(_, copies)| !matches!(copies.rule, Rule::Paced | Rule::Spool));
        let tight =
            limited.filter_map(|(index, copies)| {
                let (room, overflows) = copies.queue.room(copies.rule);
                (room < copies.positions.as_ref().map_or(len, Ranges::count).into())
                    .then_some(Tight { index, room, overflows })
            });
        let tight: Vec<Tight> = tight.collect();
        if tight.is_empty() {
            return;
        }
        self.refuse_for_full_queues(plan, &tight);
        self.drop_what_does_not_fit(plan, &tight);
        plan.copies.retain(|copies| {
            copies.positions.as_ref().is_none_or(|positions| !positions.is_empty())
        });
    }

    /// A persistent message from a client is refused if a stored queue has no room for it.
    fn refuse_for_full_queues(&mut self, plan: &mut Plan<'_>, tight: &[Tight]) {
        if !plan.segment.class.persistent || self.forwarded {
            return;
        }
        let len = plan.segment.parcel.len();
        let refusing = tight.iter().map(|tight| (&plan.copies[tight.index], tight.room));
        let refusing = refusing.filter(|(copies, _)| {
            matches!(copies.rule, Rule::Limit(_)) && copies.queue.is_stored()
        });
        let mut rooms: Vec<(Ranges, u64, Arc<Queue>)> = refusing
            .map(|(copies, room)| (copies.positions(len), room, copies.queue.clone()))
            .collect();
        let mut refused_by = vec![Ranges::default(); rooms.len()];
        for at in 0..len {
            match rooms.iter().position(|(wanted, room, _)| *room == 0 && wanted.contains(at)) {
                Some(full) => refused_by[full].insert(at..at + 1),
                None => rooms
                    .iter_mut()
                    .filter(|(wanted, ..)| wanted.contains(at))
                    .for_each(|(_, room, _)| *room -= 1),
            }
        }
        let refused: Ranges = refused_by.iter().flat_map(Ranges::iter).collect();
        if refused.is_empty() {
            return;
        }
        for ((_, _, queue), positions) in
            rooms.iter().zip(&refused_by).filter(|(_, positions)| !positions.is_empty())
        {
            self.refuse(plan, positions, RefusalCode::QueueFull, queue_full(queue));
        }
        for copies in &mut plan.copies {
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

    fn drop_what_does_not_fit(&mut self, plan: &mut Plan<'_>, tight: &[Tight]) {
        let len = plan.segment.parcel.len();
        let mut dead = Ranges::default();
        for &Tight { index, room, overflows } in tight {
            let copies = &mut plan.copies[index];
            let wanted = copies.positions(len);
            let excess: Ranges = wanted.positions().skip(room as usize).collect();
            if excess.is_empty() {
                continue;
            }
            copies.positions = Some(wanted.positions().take(room as usize).collect());
            let reason = match copies.rule {
                _ if overflows => DropReason::Overflow,
                Rule::Condition(condition) => {
                    let evicts = match copies.queue.kind() {
                        QueueKind::NonDurable(_) | QueueKind::Session { stored: false, .. } => {
                            condition.disconnect_non_durable
                        }
                        QueueKind::Durable(_) | QueueKind::Session { .. } => {
                            condition.delete_durable
                        }
                        QueueKind::Lane { .. }
                        | QueueKind::DeadLetters
                        | QueueKind::Shared { .. } => false,
                    };
                    self.slow
                        .extend(evicts.then(|| (copies.queue.clone(), condition.max_messages)));
                    DropReason::SlowSubscriber
                }
                _ if self.forwarded && plan.segment.class.persistent => {
                    excess.iter().for_each(|range| dead.insert(range));
                    DropReason::DeadLettered
                }
                _ => DropReason::QueueFull,
            };
            copies.queue.count_drops(reason, excess.count().into());
        }
        if !dead.is_empty() {
            plan.copies.push(Copies {
                queue: self.broker.dead_letters(),
                positions: Some(dead),
                rule: Rule::Spool,
            });
        }
    }

    pub fn finish(self) -> (Vec<Refusal>, Slow) {
        (self.refusals, self.slow)
    }
}
