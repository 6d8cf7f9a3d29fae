//! Message groups: which consumer has each, and where its waiting messages are.
//!
//! A group belongs to one consumer, and moves on only when none of its messages is out. Only the
//! groups in use and a bounded number of recent ones are remembered.
//!
//! A reader looks at each message once, so a message that it leaves behind must be found again:
//!
//! | Who leaves it | Why | Noted in | Found again |
//! |---|---|---|---|
//! | Another reader | The group is not its own | `passed` | By every reader, if the group moves on |
//! | The owner | An earlier message of the group is unsettled or waits for back-off | `skipped` | By a search for this group alone |

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;

use super::run::Offset;
use crate::message::{Class, Message, Seq};
use crate::names::{RouterId, rendezvous_rank, stable_hash};

/// How many groups with no message out are remembered, at least and half of at most.
const IDLE_GROUPS: usize = 4096;
/// A group moves on once its owner has left its messages waiting for this long.
const NEGLECT_SECONDS: u8 = 5;

/// The hash of a group's name. Two names with one hash are one group, which keeps both in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey(NonZeroU64);

impl GroupKey {
    pub fn of(message: &Message<'_>) -> Option<Self> {
        Some(Self(NonZeroU64::new(stable_hash(message.group()?)).unwrap_or(NonZeroU64::MIN)))
    }

    /// Of several routers, the one that is to have the group. Every router finds the same.
    pub fn choose(self, routers: impl Iterator<Item = RouterId>) -> Option<RouterId> {
        routers.max_by_key(|router| rendezvous_rank(self.0.get(), router.0))
    }
}

/// Numbers a queue's readers, in the order in which they came.
pub type ReaderNumber = u64;

/// A stretch of a subqueue.
pub type Stretch = (Class, Range<Offset>);

/// For each class, a stretch that covers some messages. The highest class comes first.
#[derive(Debug, Default)]
struct Stretches(Vec<Stretch>);

impl Stretches {
    fn cover(&mut self, class: Class, more: Range<Offset>) {
        match self.0.binary_search_by(|(other, _)| class.cmp(other)) {
            Ok(index) => {
                let (_, range) = &mut self.0[index];
                *range = range.start.min(more.start)..range.end.max(more.end);
            }
            Err(index) => self.0.insert(index, (class, more)),
        }
    }

    /// Leaves out all that is before `to`.
    fn advance(&mut self, class: Class, to: Offset) {
        self.0.retain_mut(|(other, range)| {
            if *other == class {
                range.start = range.start.max(to);
            }
            !range.is_empty()
        });
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Debug, Default)]
struct Group {
    /// `None` if the owner has left while some of the group's messages are still out.
    owner: Option<ReaderNumber>,
    /// Its messages that have been delivered, and have neither gone for good nor come back.
    out: u64,
    /// Those of them that the consumer has not settled, not even in a transaction.
    unsettled: u64,
    /// Its first waiting message, while that waits for back-off.
    waits_for: Option<Seq>,
    passed: Stretches,
    skipped: Stretches,
    /// Its key in `Groups::resumable`.
    place: Option<(ReaderNumber, u64)>,
    /// When it was last used, by `Groups::clock`.
    used: u64,
    neglected_seconds: u8,
}

impl Group {
    fn can_deliver(&self, one_at_a_time: bool) -> bool {
        self.waits_for.is_none() && !(one_at_a_time && self.unsettled > 0)
    }
}

/// The groups of one queue.
#[derive(Debug, Default)]
pub struct Groups {
    by_key: BTreeMap<GroupKey, Group>,
    /// The groups that have skipped messages and can deliver again, by owner and then oldest first.
    resumable: BTreeMap<(ReaderNumber, u64), GroupKey>,
    /// With back-off, a group's next message is sent only when the one before it is settled.
    /// Otherwise it would overtake a message that fails.
    pub one_at_a_time: bool,
    /// The stretches that every reader must look at again, because their groups have moved on.
    pub reopened: Vec<Stretch>,
    /// Counts uses.
    clock: u64,
    /// The number of groups after idle ones were last forgotten.
    kept: usize,
}

impl Groups {
    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// How many of a group's messages are settled, and wait for a transaction to end.
    pub fn held(&self, key: GroupKey) -> u64 {
        self.by_key.get(&key).map_or(0, |group| group.out.saturating_sub(group.unsettled))
    }

    /// Changes a group that is known, and keeps `resumable` right.
    fn change(&mut self, key: GroupKey, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.by_key.get_mut(&key) else { return };
        change(group);
        self.clock += 1;
        group.used = self.clock;
        let can_resume = !group.skipped.is_empty() && group.can_deliver(self.one_at_a_time);
        match (group.owner.filter(|_| can_resume), group.place) {
            (Some(owner), None) => {
                group.place = Some((owner, self.clock));
                self.resumable.insert((owner, self.clock), key);
            }
            (None, Some(place)) => {
                group.place = None;
                self.resumable.remove(&place);
            }
            _ => {}
        }
        if group.owner.is_none() && group.out == 0 {
            self.forget(key);
        }
    }

    fn forget(&mut self, key: GroupKey) {
        let Some(Group { passed, skipped, place, .. }) = self.by_key.remove(&key) else { return };
        place.inspect(|place| _ = self.resumable.remove(place));
        self.reopened.extend(passed.0.into_iter().chain(skipped.0));
    }

    /// A reader has come to a waiting message of a group, and this returns whether it may take it.
    /// A new group goes to `assign()`. `delayed` is the message's number if it waits for back-off.
    pub fn meet(
        &mut self,
        key: GroupKey,
        reader: ReaderNumber,
        (class, message): Stretch,
        delayed: Option<Seq>,
        assign: impl FnOnce() -> ReaderNumber,
    ) -> bool {
        self.by_key
            .entry(key)
            .or_insert_with(|| Group { owner: Some(assign()), ..Group::default() });
        let (mut may_take, one_at_a_time) = (false, self.one_at_a_time);
        self.change(key, |group| {
            if group.owner != Some(reader) {
                return group.passed.cover(class, message);
            }
            if group.skipped.is_empty() {
                group.waits_for = group.waits_for.or(delayed);
                may_take = group.can_deliver(one_at_a_time);
            }
            if !may_take {
                group.skipped.cover(class, message);
            }
        });
        may_take
    }

    /// The group whose skipped messages a reader is to look for next, and where.
    pub fn next_resumable(&self, reader: ReaderNumber) -> Option<(GroupKey, Stretch)> {
        let (_, key) = self.resumable.range((reader, 0)..=(reader, u64::MAX)).next()?;
        Some((*key, self.by_key.get(key)?.skipped.0.first()?.clone()))
    }

    /// The group has no skipped message before `to`. `delayed` is the number of the one there, if
    /// it waits for back-off.
    pub fn note_searched(&mut self, key: GroupKey, class: Class, to: Offset, delayed: Option<Seq>) {
        self.change(key, |group| {
            group.skipped.advance(class, to);
            group.waits_for = delayed;
        });
    }

    /// Whether the group's first waiting message waits for back-off.
    pub fn is_delayed(&self, key: GroupKey) -> bool {
        self.by_key.get(&key).is_some_and(|group| group.waits_for.is_some())
    }

    /// The owner has been sent messages that end at `end`. `in_order` says that it has left none
    /// before them.
    pub fn note_sent(
        &mut self,
        key: GroupKey,
        count: u64,
        (class, end): (Class, Offset),
        in_order: bool,
    ) {
        self.change(key, |group| {
            (group.out, group.unsettled) = (group.out + count, group.unsettled + count);
            group.neglected_seconds = 0;
            group.skipped.advance(class, end);
            if in_order {
                group.passed.advance(class, end);
            }
        });
    }

    /// The consumer no longer has these messages. They are still out.
    pub fn note_settled(&mut self, key: GroupKey, count: u64) {
        self.change(key, |group| group.unsettled -= count);
    }

    /// These messages are no longer out. `returned` is their place, if they wait again.
    pub fn note_ended(&mut self, key: GroupKey, count: u64, returned: Option<Stretch>) {
        self.change(key, |group| {
            group.out -= count;
            if let Some((class, place)) = returned.filter(|_| !group.skipped.is_empty()) {
                group.skipped.cover(class, place);
            }
        });
    }

    /// A message of the group no longer waits for back-off.
    pub fn note_due(&mut self, key: GroupKey, message: Seq) {
        self.change(key, |group| _ = group.waits_for.take_if(|seq| *seq == message));
    }

    fn keys_where(&self, wanted: impl Fn(&Group) -> bool) -> Vec<GroupKey> {
        self.by_key.iter().filter(|(_, group)| wanted(group)).map(|(key, _)| *key).collect()
    }

    /// Lets a reader's groups move on, each as soon as none of its messages is out.
    pub fn disown(&mut self, reader: ReaderNumber) {
        for key in self.keys_where(|group| group.owner == Some(reader)) {
            self.change(key, |group| group.owner = None);
        }
    }

    pub fn set_one_at_a_time(&mut self, one_at_a_time: bool) {
        if std::mem::replace(&mut self.one_at_a_time, one_at_a_time) != one_at_a_time {
            self.keys_where(|_| true).into_iter().for_each(|key| self.change(key, |_| {}));
        }
    }

    /// To be called once a second. A group with no message out moves on if another reader wants
    /// its messages, and its owner is not getting to them. Returns the owners that lost a group.
    pub fn tick(&mut self, is_getting_on: impl Fn(ReaderNumber) -> bool) -> Vec<ReaderNumber> {
        let mut neglected = Vec::new();
        for (key, group) in &mut self.by_key {
            let is_waiting =
                group.out == 0 && group.waits_for.is_none() && !group.passed.is_empty();
            let owner = group.owner.filter(|owner| is_waiting && !is_getting_on(*owner));
            group.neglected_seconds = if owner.is_some() { group.neglected_seconds + 1 } else { 0 };
            neglected.extend(
                owner.filter(|_| group.neglected_seconds > NEGLECT_SECONDS).zip(Some(*key)),
            );
        }
        neglected.iter().for_each(|(_, key)| self.forget(*key));
        neglected.into_iter().map(|(owner, _)| owner).collect()
    }

    /// Forgets the idle groups that were used longest ago, if there are too many.
    pub fn forget_idle(&mut self) {
        self.kept = self.kept.min(self.by_key.len());
        if self.by_key.len() < self.kept + IDLE_GROUPS {
            return;
        }
        let idle =
            self.by_key.iter().filter(|(_, group)| group.out == 0 && group.skipped.is_empty());
        let mut idle = Vec::from_iter(idle.map(|(key, group)| (group.used, *key)));
        idle.sort_unstable();
        idle.into_iter().rev().skip(IDLE_GROUPS).for_each(|(_, key)| self.forget(key));
        self.kept = self.by_key.len();
    }
}
