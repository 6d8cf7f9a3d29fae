//! Decides message by message, where one message is in several plans or can be a duplicate.
//!
//! A message is refused as a whole: if one of its copies cannot be made, none is. A duplicate takes
//! no room, so a full queue still acknowledges it. Only an accepted message registers its id, so
//! the repeat of a refused message is judged afresh, even in the same publication.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::admission::{DISK_FULL, no_such_queue, queue_full};
use super::copies::{Excess, Source};
use super::duplicates::{Digest, LockedIds, Scope};
use super::plan::{Plan, Role};
use super::publication::{Refusal, RefusalCode};
use crate::broker::drops::DropReason;
use crate::broker::queue::{Queue, QueueContext, Room};
use crate::broker::settings::CurrentConfig;
use crate::message::Ranges;
use crate::store::QueueId;

/// What screening has found. Nothing has been counted or stored yet.
#[derive(Default)]
pub struct Findings {
    pub refusals: Vec<Refusal>,
    /// How many duplicates each queue has turned away. `None` stands for the root topics.
    duplicates: Vec<(Option<Arc<Queue>>, u64)>,
}

impl Findings {
    /// Counts the duplicates, and returns whether there were any.
    pub fn count_duplicates(&self, context: &QueueContext) -> bool {
        for (queue, count) in &self.duplicates {
            match queue {
                Some(queue) => queue.count_drops(DropReason::Duplicate, *count),
                None => _ = context.drops.add(DropReason::Duplicate, *count),
            }
        }
        !self.duplicates.is_empty()
    }
}

/// Copies that need a look at each message: their queue has a window, or may run out of room.
struct Watched {
    /// Their index in the plan's `copies`.
    index: usize,
    /// Set if the publication may want more than this.
    room: Option<Room>,
    duplicates: Ranges,
}

/// One message, as one plan of its family has it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    /// The position in the published segment.
    source: u32,
    plan: usize,
    at: u32,
}

/// What one message would do if it were accepted.
#[derive(Default)]
struct Verdict<'a> {
    refusal: Option<(RefusalCode, String)>,
    new_ids: Vec<(Digest, Scope<'a>, Duration)>,
    /// Where it is a duplicate: in a plan's watched copies, or with `None` on the plan's root topic.
    repeats: Vec<(Part, Option<usize>)>,
    /// The queues in which it has taken room.
    queues: Vec<QueueId>,
    needs_disk: bool,
}

/// Screens the plans of one publication.
pub struct Screening<'a, 'i> {
    config: &'a CurrentConfig,
    /// Whether the publisher can be told of a refusal.
    refuses: bool,
    disk_has_room: bool,
    ids: Option<&'a mut LockedIds<'i>>,
    /// How many copies the publication has for each queue that a limit covers.
    wanted: HashMap<QueueId, u64>,
    /// How many of those belong to the messages that have been accepted so far.
    taken: HashMap<QueueId, u64>,
    findings: Findings,
}

impl<'a, 'i> Screening<'a, 'i> {
    pub fn new(
        context: &QueueContext,
        config: &'a CurrentConfig,
        source: Source,
        ids: Option<&'a mut LockedIds<'i>>,
    ) -> Self {
        let (refuses, disk_has_room) = (source == Source::Client, context.store.has_room());
        let (wanted, taken, findings) = Default::default();
        Self { config, refuses, disk_has_room, ids, wanted, taken, findings }
    }

    /// Takes the duplicates and the refused messages out of the plans. Nothing that is left in
    /// them may be refused afterwards.
    pub fn run(mut self, plans: &mut [Plan<'_>]) -> Findings {
        for plan in plans.iter().filter(|_| self.refuses) {
            for copies in plan.copies.iter().filter(|copies| copies.is_limited()) {
                let count = copies.positions(plan.segment.batch.len()).count();
                *self.wanted.entry(copies.queue.id()).or_default() += u64::from(count);
            }
        }
        for family in plans.chunk_by_mut(|_, next| next.role != Role::Published) {
            self.screen(family);
        }
        self.findings
    }

    fn watch(&self, plan: &Plan<'_>) -> Vec<Watched> {
        let watched = plan.copies.iter().enumerate().filter_map(|(index, copies)| {
            let room = self.wanted.get(&copies.queue.id()).and_then(|wanted| {
                Some(copies.queue.room(copies.rule)).filter(|room| room.count < *wanted)
            });
            (room.is_some() || copies.duplicate_window.is_some()).then(|| Watched {
                index,
                room,
                duplicates: Ranges::default(),
            })
        });
        watched.collect()
    }

    /// `family` is a published segment's plan, and the plans that derive from it.
    fn screen(&mut self, family: &mut [Plan<'_>]) {
        let mut watched: Vec<_> = family.iter().map(|plan| self.watch(plan)).collect();
        let mut parts = Vec::new();
        for (index, plan) in family.iter().enumerate() {
            let part = |at| Part { source: plan.source_of(at), plan: index, at };
            parts.extend((0..plan.segment.batch.len()).map(part));
        }
        parts.sort_unstable();
        let mut left_out = vec![Ranges::default(); family.len()];
        let (mut on_root_topics, messages) = (0, parts.chunk_by(|a, b| a.source == b.source));
        for (parts, position) in messages.zip(family[0].segment.positions.positions()) {
            let mut verdict = Verdict::default();
            for part in parts {
                self.judge(&family[part.plan], &watched[part.plan], *part, &mut verdict);
            }
            if let Some((code, reason)) = self.refusal(&mut verdict) {
                verdict.queues.iter().for_each(|id| *self.taken.entry(*id).or_default() -= 1);
                parts.iter().for_each(|part| left_out[part.plan].insert(part.at..part.at + 1));
                self.refuse(position, code, reason);
                continue;
            }
            for (Part { plan, at, .. }, index) in verdict.repeats {
                match index {
                    Some(index) => watched[plan][index].duplicates.insert(at..at + 1),
                    None => {
                        left_out[plan].insert(at..at + 1);
                        on_root_topics += u64::from(family[plan].role != Role::Converted);
                    }
                }
            }
            if let Some(ids) = &mut self.ids {
                verdict
                    .new_ids
                    .into_iter()
                    .for_each(|(id, scope, window)| ids.insert(id, scope, window));
            }
        }
        self.findings.duplicates.extend((on_root_topics > 0).then_some((None, on_root_topics)));
        for ((plan, watched), left_out) in family.iter_mut().zip(watched).zip(left_out) {
            for Watched { index, duplicates, .. } in watched {
                if !duplicates.is_empty() {
                    let copies = &mut plan.copies[index];
                    copies.remove(&duplicates, plan.segment.batch.len());
                    let count = duplicates.count().into();
                    self.findings.duplicates.push((Some(copies.queue.clone()), count));
                }
            }
            plan.leave_out(left_out);
        }
    }

    /// Whether the scope has seen the message. If not, the verdict gets its id.
    fn is_repeat<'p>(
        &self,
        id: Option<Digest>,
        scope: Scope<'p>,
        window: Option<Duration>,
        verdict: &mut Verdict<'p>,
    ) -> bool {
        let (Some(id), Some(window), Some(ids)) = (id, window, &self.ids) else { return false };
        let is_repeat = ids.contains(id, scope, window);
        verdict.new_ids.extend((!is_repeat).then_some((id, scope, window)));
        is_repeat
    }

    fn judge<'p>(
        &mut self,
        plan: &'p Plan<'_>,
        watched: &[Watched],
        part: Part,
        verdict: &mut Verdict<'p>,
    ) {
        let (at, class) = (part.at, plan.segment.class);
        let id = plan.ids.get(at as usize).copied().flatten();
        if self.is_repeat(id, Scope::RootTopic(&plan.root_name), plan.duplicate_window, verdict) {
            return verdict.repeats.push((part, None));
        }
        verdict.needs_disk |= !self.disk_has_room && plan.is_to_be_synced(at);
        if let Some(fault) = plan.faults.get(&at) {
            verdict.refusal.get_or_insert_with(|| fault.refusal());
        } else if plan.unroutable.contains(at) {
            let reason = || (RefusalCode::NoSuchQueue, no_such_queue(plan, &(at..at + 1).into()));
            verdict.refusal.get_or_insert_with(reason);
        }
        for (index, Watched { index: copies, room, .. }) in watched.iter().enumerate() {
            let copies = &plan.copies[*copies];
            let queue = copies.queue.id();
            if !copies.includes(at) {
                continue;
            } else if self.is_repeat(id, Scope::Queue(queue), copies.duplicate_window, verdict) {
                verdict.repeats.push((part, Some(index)));
            } else if let Some(room) = *room {
                let taken = self.taken.entry(queue).or_default();
                let excess = || copies.excess(class, plan.handling_at(at), room, Source::Client);
                if *taken < room.count || !copies.is_limited() {
                    *taken += 1;
                    verdict.queues.push(queue);
                } else if excess() == Excess::Refuse {
                    let full = || (RefusalCode::QueueFull, queue_full(&copies.queue, self.config));
                    verdict.refusal.get_or_insert_with(full);
                }
            }
        }
    }

    fn refusal(&self, verdict: &mut Verdict<'_>) -> Option<(RefusalCode, String)> {
        let is_only_a_repeat = !verdict.repeats.is_empty() && verdict.new_ids.is_empty();
        match verdict.refusal.take() {
            _ if !self.refuses => None,
            _ if verdict.needs_disk && !is_only_a_repeat => {
                Some((RefusalCode::DiskFull, DISK_FULL.into()))
            }
            refusal => refusal,
        }
    }

    fn refuse(&mut self, position: u32, code: RefusalCode, reason: String) {
        let (refusals, positions) = (&mut self.findings.refusals, position..position + 1);
        match refusals.last_mut() {
            Some(last) if last.code == code && last.reason == reason => {
                last.positions.insert(positions)
            }
            _ => refusals.push(Refusal { positions: positions.into(), code, reason }),
        }
    }
}
