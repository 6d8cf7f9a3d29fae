//! Decides whether a consumer may take a message now, given the queue's groups and back-off.

use std::ops::Range;

use super::back_off::Delays;
use super::cursor::Cursor;
use super::groups::{GroupKey, Groups, ReaderNumber};
use super::reader::Reader;
use super::run::{Offset, Run};
use crate::message::{Class, Message, Seq};
use crate::names::RouterId;

/// The state of groups and back-off. A queue has none until it meets one of them.
#[derive(Debug, Default)]
pub struct Dispatch {
    pub groups: Groups,
    pub delays: Delays,
    /// The reader that got the last new group.
    last_assigned: ReaderNumber,
}

impl Dispatch {
    pub fn new(one_at_a_time: bool) -> Box<Self> {
        let mut dispatch = Box::<Self>::default();
        dispatch.groups.one_at_a_time = one_at_a_time;
        dispatch
    }

    /// Ends a message's back-off, because the message is leaving the queue.
    pub fn forget_delay(&mut self, message: Seq) {
        if let Some(group) = self.delays.remove(message).and_then(|delayed| delayed.group) {
            self.groups.note_due(group, message);
        }
    }
}

/// One consumer's view of the dispatch, for the length of one look at a run.
pub struct Dispatcher<'a> {
    pub dispatch: &'a mut Option<Box<Dispatch>>,
    pub readers: &'a mut [Reader],
    pub reader: usize,
    pub has_groups: bool,
    pub has_back_off: bool,
    pub here: RouterId,
}

impl Dispatcher<'_> {
    /// Whether groups or back-off have a say about any message of a loaded run.
    pub fn governs(&self, run: &Run) -> bool {
        let is_delayed = |dispatch: &Dispatch| run.seqs().any(|seq| dispatch.delays.contains(seq));
        (self.has_groups && run.batch.as_ref().is_some_and(|batch| batch.has_groups()))
            || (run.attempts.has_failures() && self.dispatch.as_deref().is_some_and(is_delayed))
    }

    fn group_of(&self, message: &Message<'_>) -> Option<GroupKey> {
        GroupKey::of(message).filter(|_| self.has_groups)
    }

    fn may_take(&mut self, class: Class, (entry, at): Offset, group: Option<GroupKey>) -> bool {
        let Dispatch { groups, delays, last_assigned } =
            &mut **self.dispatch.get_or_insert_with(|| Dispatch::new(self.has_back_off));
        let delayed = delays.meet(entry + at, group);
        let Some(group) = group else { return delayed.is_none() };
        let (readers, finder) = (&mut *self.readers, self.reader);
        let (number, place) = (readers[finder].number, (class, (entry, at)..(entry, at + 1)));
        groups.meet(group, number, place, delayed, || {
            let router_of = |index: usize| readers[index].forwards_to.unwrap_or(self.here);
            let active = (0..readers.len())
                .filter(|index| !readers[*index].browses && !readers[*index].is_inactive);
            let router = group.choose(active.clone().map(router_of)).unwrap_or(self.here);
            let mut on_router = active.filter(|index| router_of(*index) == router);
            // New groups go round the consumers that have room, so the quickest does not get all.
            let candidates = (on_router.clone())
                .filter(|index| *index == finder || readers[*index].wants_new_groups());
            let mut later =
                candidates.clone().filter(|index| readers[*index].number > *last_assigned);
            let chosen = later.next().or(candidates.min()).or(on_router.next()).unwrap_or(finder);
            if chosen != finder {
                readers[chosen].wake_if_it_has_room();
            }
            *last_assigned = readers[chosen].number;
            *last_assigned
        })
    }

    /// How far the consumer may go on from a message that it may take: a lease has one group.
    fn extend(
        &self,
        cursor: &Cursor,
        run: &Run,
        at: u32,
        group: Option<GroupKey>,
        most: u64,
    ) -> Range<u32> {
        let has_failed = run.attempts.has_failures();
        let most = if self.has_back_off && (group.is_some() || has_failed) { 1 } else { most };
        cursor.consecutive(run, at, most, |message| self.group_of(message) == group)
    }

    /// The first consecutive messages of a loaded run, from `from` on, that the consumer selects and
    /// may take now.
    pub fn pick(
        &mut self,
        cursor: &Cursor,
        (class, run): (Class, &Run),
        from: Offset,
        most: u64,
    ) -> Option<Range<u32>> {
        let mut selected = cursor.selected(run, from);
        if !self.governs(run) {
            return Some(cursor.consecutive(run, selected.next()?.0, most, |_| true));
        }
        let (at, group) = selected.find_map(|(at, message)| {
            let group = self.group_of(&message);
            self.may_take(class, (run.seq, at), group).then_some((at, group))
        })?;
        Some(self.extend(cursor, run, at, group, most))
    }

    /// As `pick` for a consumer with no cursor, which can take only a run's first message and those
    /// after it. Returns how many.
    pub fn pick_front(&mut self, class: Class, run: &Run, most: u64) -> u32 {
        let at = run.range.start;
        let group = run.batch.as_ref().and_then(|batch| self.group_of(&batch.get(at)));
        match self.may_take(class, (run.seq, at), group) {
            true => self.extend(&Cursor::default(), run, at, group, most).len() as u32,
            false => 0,
        }
    }

    /// As `pick`, among the skipped messages of one of the consumer's groups.
    pub fn pick_skipped(
        &mut self,
        cursor: &Cursor,
        (class, run): (Class, &Run),
        (key, from): (GroupKey, Offset),
        most: u64,
    ) -> Option<Range<u32>> {
        // An earlier run of the same entry may have had a message that makes the group wait.
        let groups = &self.dispatch.as_ref()?.groups;
        groups.next_resumable(self.readers[self.reader].number).filter(|(next, _)| *next == key)?;
        let (at, _) =
            cursor.selected(run, from).find(|(_, message)| GroupKey::of(message) == Some(key))?;
        let dispatch = self.dispatch.as_mut()?;
        let delayed = dispatch.delays.meet(run.seq + at, Some(key));
        dispatch.groups.note_searched(key, class, (run.seq, at), delayed);
        delayed.is_none().then(|| self.extend(cursor, run, at, Some(key), most))
    }
}
