//! All that a queue's lock guards.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use super::census::{Activity, Fullness, IdleEntry};
use super::closed::Closed;
use super::delivery::Tag;
use super::dispatch::Dispatch;
use super::groups::{GroupKey, ReaderNumber, Stretch};
use super::limits::{Limits, Pacing};
use super::reader::{Lease, Reader, ReaderId};
use super::run::Run;
use super::subqueue::Subqueue;
use crate::config::{BackOff, ConsumerMode};
use crate::message::{Class, Millis, Tally, Uptime};
use crate::store::{QueueId, Ticket};

/// How messages have come to a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrival {
    #[default]
    Published,
    /// Another queue has passed them on, for this one's consumers. No forwarder is dealt them.
    HandedOver,
}

/// Why messages wait for upkeep to make them dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetAsideCause {
    MaxDeliveries,
    Expired,
}

/// Whether a queue still lacks messages that its session or durable had on another router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Inheritance {
    Complete = 0,
    /// They are on a router that cannot be reached, so the queue's own messages go ahead.
    Stalled = 1,
    /// They are on their way, and the queue's own messages wait for them.
    Arriving = 2,
}

/// A queue's messages and readers.
#[derive(Default)]
pub struct State {
    /// One for each class that the queue has had, the highest priority first.
    pub subqueues: Vec<Subqueue>,
    pub readers: Vec<Reader>,
    /// The messages in the subqueues, in memory or on disk.
    pub waiting: Tally,
    /// The messages that are on their way through the journal.
    pub reserved: Tally,
    /// How many messages of committed transactions are still to come, and count towards a limit.
    pub promised: u64,
    /// The delivered messages that are neither leased nor back: those in a `HeldDeliveries`, and
    /// those in `set_aside`.
    pub held: u64,
    /// The messages that wait for upkeep to move them to the dead letter queue.
    pub set_aside: Vec<(SetAsideCause, Lease)>,
    pub has_stored_failures: bool,
    pub enqueued: u64,
    /// No run in memory expires before this; `None` if none does at all.
    pub next_expiry: Option<Millis>,
    /// Nothing is delivered until this is committed. So after a crash the store knows that there
    /// may have been deliveries, and how many have failed.
    pub deliverable_after: Ticket,
    pub closed: Option<Closed>,
    pub limits: Limits,
    pub pacing: Pacing,
    /// The reader that was last dealt a message.
    pub turn: usize,
    /// Each trim limit, with the number of the queue's subscriptions that have it.
    pub trims: Vec<(u64, u32)>,
    /// A reader has found only messages that it does not want, and nobody has taken any since. The
    /// queue then holds no publisher back.
    pub is_blocking: bool,
    pub is_paused: bool,
    /// For how many more ticks the loss of a consumer is remembered.
    pub lost_consumer_ticks: u16,
    pub dispatch: Option<Box<Dispatch>>,
    pub last_reader: ReaderNumber,
    /// When upkeep is to run the queue's timers.
    pub timer: Option<Uptime>,
    /// The time of the oldest waiting message, and a number that changes when a message leaves.
    pub oldest: Option<(Millis, u64)>,
    pub inheritance: Inheritance,
    /// Woken once, when messages leave or the consumers or their credit change.
    pub watcher: Option<Waker>,
    pub activity: Activity,
}

impl State {
    pub fn subqueue(&mut self, class: Class) -> &mut Subqueue {
        let found = self.subqueues.binary_search_by(|subqueue| class.cmp(&subqueue.class));
        let index = found.unwrap_or_else(|index| {
            self.subqueues.reserve_exact(1);
            self.subqueues.insert(index, Subqueue::new(class));
            index
        });
        &mut self.subqueues[index]
    }

    pub fn reader(&self, id: &ReaderId) -> Option<usize> {
        self.readers.iter().position(|reader| Arc::ptr_eq(&reader.closed, id))
    }

    pub fn unacknowledged(&self) -> u64 {
        self.held
            + self
                .readers
                .iter()
                .filter(|reader| !reader.browses)
                .map(|reader| reader.leased.count)
                .sum::<u64>()
    }

    pub fn consumers(&self) -> usize {
        self.readers.iter().filter(|reader| reader.is_consumer()).count()
    }

    pub fn idle_entry(&self, id: QueueId, fullness: Fullness) -> IdleEntry<'_> {
        let delivery = self.limits.delivery.as_ref();
        let dead_letter_queue =
            delivery.and_then(|own| own.attributes.dead_letter_queue.as_deref());
        IdleEntry {
            id,
            depth: self.waiting.count,
            enqueued: self.enqueued,
            fullness,
            dead_letter_queue,
        }
    }

    pub fn is_inheriting(&self) -> bool {
        self.inheritance == Inheritance::Arriving
    }

    /// The subqueues that may be delivered from, each with its index.
    pub fn deliverable(&self) -> impl Iterator<Item = (usize, &Subqueue)> {
        let subqueues = self.subqueues.iter().enumerate();
        subqueues.filter(|(_, subqueue)| !self.is_inheriting() || subqueue.class.is_inherited())
    }

    pub fn note_expiry(&mut self, expiry: Millis) {
        if expiry < self.next_expiry.unwrap_or(Millis::NEVER) {
            self.next_expiry = Some(expiry);
        }
    }

    /// Shares new messages out in turn, so that the quickest consumer does not get them all.
    pub fn deal(&mut self, mut count: u32, includes_forwarders: bool) {
        let mut passed = 0;
        while count > 0 && passed < self.readers.len() && self.readers.len() > 1 {
            self.turn = (self.turn + 1) % self.readers.len();
            let reader = &mut self.readers[self.turn];
            if reader.cursor.is_none()
                && reader.dealt < reader.prefetch()
                && (includes_forwarders || reader.forwards_to.is_none())
            {
                (reader.dealt, count, passed) = (reader.dealt + 1, count - 1, 0);
            } else {
                passed += 1;
            }
        }
    }

    /// How many messages a reader may take without taking those dealt to others.
    pub fn due_to(&self, index: usize) -> u64 {
        if self.readers[index].cursor.is_some() {
            return u64::MAX;
        }
        let (dealt, all) = (
            self.readers[index].dealt,
            self.readers.iter().map(|reader| reader.dealt).sum::<u64>(),
        );
        dealt.max(self.waiting.count.saturating_sub(all - dealt))
    }

    pub fn back_off(&self) -> Option<BackOff> {
        self.limits.delivery.as_ref()?.back_off
    }

    pub fn consumer_mode(&self) -> ConsumerMode {
        self.limits
            .delivery
            .as_ref()
            .map_or(ConsumerMode::Shared, |delivery| delivery.consumer_mode)
    }

    pub fn dispatch(&mut self) -> &mut Dispatch {
        let one_at_a_time = self.back_off().is_some();
        self.dispatch.get_or_insert_with(|| Dispatch::new(one_at_a_time))
    }

    pub fn next_resumable(&self, reader: usize) -> Option<(GroupKey, Stretch)> {
        self.dispatch.as_ref()?.groups.next_resumable(self.readers[reader].number)
    }

    /// Decides which consumers get messages. None does while the queue is paused. A consumer that
    /// has let a message time out gives way to any other, and unless the mode is `shared` only the
    /// first of the rest is active. A forwarder comes after all consumers.
    pub fn choose_active(&mut self) {
        let is_shared = self.consumer_mode() == ConsumerMode::Shared;
        let consumers = || self.readers.iter().filter(|reader| reader.is_consumer());
        let has_sound = consumers().any(|reader| !reader.is_suspended());
        let has_any = consumers().next().is_some();
        let (mut has_active, mut has_changed) = (false, false);
        for reader in self.readers.iter_mut().filter(|reader| !reader.browses) {
            let is_second = has_active || (has_any && reader.forwards_to.is_some());
            let gives_way = (has_sound && reader.is_suspended()) || (is_second && !is_shared);
            has_active |= !gives_way;
            let is_inactive = gives_way || self.is_paused;
            if std::mem::replace(&mut reader.is_inactive, is_inactive) != is_inactive {
                (reader.dealt, has_changed) = (0, true);
                if let Some(dispatch) = self.dispatch.as_mut().filter(|_| gives_way) {
                    dispatch.groups.disown(reader.number);
                }
            }
        }
        if has_changed {
            self.reopen_moved_groups();
            self.wake_readers();
        }
    }

    /// To be called when a reader has been added. If that brings another router into the sharing of
    /// the queue, each message group is given to its router anew.
    pub fn note_new_reader(&mut self) {
        let is_forwarder = |reader: &Reader| reader.forwards_to.is_some();
        if let Some(new) = self.readers.last().filter(|reader| !reader.browses)
            && self.readers.iter().any(is_forwarder)
            && (is_forwarder(new) || self.consumers() == 1)
            && let Some(dispatch) = &mut self.dispatch
        {
            self.readers.iter().for_each(|reader| dispatch.groups.disown(reader.number));
            self.reopen_moved_groups();
        }
        self.watcher.take().into_iter().for_each(Waker::wake);
    }

    /// Takes the leases with these tags from a reader. A browser's are only copies, so none is
    /// returned.
    pub fn take_leases(
        &mut self,
        reader: usize,
        tags: impl IntoIterator<Item = Range<Tag>>,
    ) -> Vec<Lease> {
        let (reader, mut leases) = (&mut self.readers[reader], Vec::new());
        tags.into_iter().for_each(|tags| reader.end_leases(tags, &mut leases));
        leases.retain(|_| !reader.browses);
        if let Some(dispatch) = &mut self.dispatch {
            for (group, count) in
                leases.iter().filter_map(|lease| Some((lease.group?, lease.count())))
            {
                dispatch.groups.note_settled(group, count);
            }
        }
        leases
    }

    /// As `take_leases`, when it is the consumer that settles them.
    pub fn settle_leases(
        &mut self,
        index: usize,
        tags: impl IntoIterator<Item = Range<Tag>>,
    ) -> Vec<Lease> {
        let leases = self.take_leases(index, tags);
        let reader = &mut self.readers[index];
        reader.settled += leases.iter().map(Lease::count).sum::<u64>();
        if let Some(watch) = &mut reader.ack_watch {
            let ends = leases.iter().map(|lease| lease.tag + lease.count());
            watch.settled_below = ends.fold(watch.settled_below, Tag::max);
            if watch.suspended_until.take().is_some() {
                self.choose_active();
            }
        }
        leases
    }

    /// Notes that leased messages have left the queue for good.
    pub fn end_leases(&mut self, leases: &[Lease]) {
        for lease in leases {
            self.subqueue(lease.class).end_lease(&lease.run);
            self.forget_delays(&lease.run);
            if let Some(group) = lease.group {
                self.dispatch().groups.note_ended(group, lease.count(), None);
            }
        }
        self.reopen_moved_groups();
    }

    /// Ends the back-off of messages that leave the queue, so that their groups go on.
    pub fn forget_delays(&mut self, run: &Run) {
        if let Some(dispatch) = self.dispatch.as_mut().filter(|_| run.attempts.has_failures()) {
            run.seqs().for_each(|seq| dispatch.forget_delay(seq));
            self.wake_readers();
        }
    }

    /// To be called once a second, before the readers' own ticks.
    pub fn move_neglected_groups(&mut self) {
        let (readers, is_contested) = (&mut self.readers, self.waiting.count > 0);
        let Some(dispatch) = self.dispatch.as_mut().filter(|_| is_contested && readers.len() > 1)
        else {
            return;
        };
        let getting_on = readers.iter().filter(|reader| reader.is_getting_on() || self.is_paused);
        let getting_on = BTreeSet::from_iter(getting_on.map(|reader| reader.number));
        let neglecting =
            BTreeSet::from_iter(dispatch.groups.tick(|owner| getting_on.contains(&owner)));
        for reader in readers.iter_mut().filter(|reader| neglecting.contains(&reader.number)) {
            reader.neglects_groups = true;
        }
        self.reopen_moved_groups();
    }

    /// Has every consumer look at a stretch again.
    pub fn reopen(&mut self, (class, stretch): Stretch) {
        let cursors = self.readers.iter_mut().flat_map(|reader| &mut reader.cursor);
        cursors.for_each(|cursor| cursor.reopen(class, stretch.clone()));
    }

    /// Sends the consumers back to the messages of groups that no longer have an owner.
    pub fn reopen_moved_groups(&mut self) {
        let Some(dispatch) =
            self.dispatch.as_mut().filter(|dispatch| !dispatch.groups.reopened.is_empty())
        else {
            return;
        };
        std::mem::take(&mut dispatch.groups.reopened)
            .into_iter()
            .for_each(|stretch| self.reopen(stretch));
        self.wake_readers();
    }

    pub fn wake_readers(&mut self) {
        self.readers.iter_mut().for_each(Reader::wake_if_it_has_room);
    }
}
