//! What a queue knows of one consumer: its credit and the messages it has not acknowledged.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::closed::Closed;
use super::cursor::Cursor;
use super::delivery::{Delivery, Tag};
use super::groups::{GroupKey, ReaderNumber};
use super::run::Run;
use crate::broker::access::DeliveryCheck;
use crate::message::{Class, Millis, Seq, Tally, Uptime};
use crate::names::RouterId;
use crate::store::{Journal, Ticket};

/// The most messages that a consumer holds, counting those whose acknowledgements are not on disk
/// yet. It is also how many messages a crash can leave in doubt.
pub const MAX_UNACKNOWLEDGED: u64 = 32_768;
const MAX_UNACKNOWLEDGED_BYTES: u64 = 16 << 20;
/// The same limits for a lane, which must fill a fast line for a long round trip.
pub const MAX_IN_FLIGHT_IN_LANE: Tally = Tally { count: 1 << 20, bytes: 128 << 20 };
/// Replaces the limits above while the memory budget is exhausted.
const LOW_MEMORY_UNACKNOWLEDGED_BYTES: u64 = 256 << 10;
/// An isolated consumer that settles nothing for this long is taken to acknowledge in batches.
const ISOLATION_SECONDS: u8 = 5;
/// The weight of the last second in a consumer's rate.
const RATE_SMOOTHING: f32 = 0.4;

pub fn max_unacknowledged(is_lane: bool) -> Tally {
    match is_lane {
        true => MAX_IN_FLIGHT_IN_LANE,
        false => Tally { count: MAX_UNACKNOWLEDGED, bytes: MAX_UNACKNOWLEDGED_BYTES },
    }
}

/// Identifies a reader by its address. Once the reader is disconnected, it holds the reason.
pub type ReaderId = Arc<OnceLock<Closed>>;

/// Whether a reader is kept from holding other messages beside a suspect on its last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Isolation {
    Off,
    /// The reader gets no message until it has settled all that it holds.
    On {
        seconds: u8,
    },
    /// The reader acknowledges only in batches, so isolating it would make it wait for ever.
    Impossible,
}

/// Messages that a reader has been sent and has not settled.
#[derive(Debug)]
pub struct Lease {
    /// The tag of the run's first message.
    pub tag: Tag,
    pub class: Class,
    pub run: Run,
    /// The group that counts these messages as out.
    pub group: Option<GroupKey>,
    pub sent: Millis,
}

impl Lease {
    /// For messages that have been taken out of their subqueue, and not by a consumer.
    pub fn of(class: Class, run: Run) -> Self {
        Self { tag: 0, class, run, group: None, sent: Millis(0) }
    }

    pub fn count(&self) -> u64 {
        self.run.tally().count
    }

    /// Keeps the first `count` messages and returns the others, if there are any.
    pub fn split_off(&mut self, count: u32) -> Option<Self> {
        let run = self.run.split_off(count)?;
        Some(Self { tag: self.tag + u64::from(count), run, ..*self })
    }
}

/// What is kept of a reader whose queue has an `ack-timeout`. `timers.rs` uses it.
#[derive(Debug, Default)]
pub struct AckWatch {
    /// The oldest unsettled delivery when the clock was started, and that time.
    pub started: Option<(Tag, Uptime)>,
    /// The reader's `next_tag` and `settled` at that time.
    pub at_start: (Tag, u64),
    /// One past the highest tag that the consumer has settled.
    pub settled_below: Tag,
    /// The deliveries that were taken back all lie below this tag.
    pub revoked_below: Tag,
    /// Until then, or until it settles something, the reader gives way to other consumers.
    pub suspended_until: Option<Uptime>,
}

/// The queue's side of one consumer or browser.
#[derive(Debug)]
pub struct Reader {
    /// Shared with its `Consumer`.
    pub closed: ReaderId,
    pub number: ReaderNumber,
    /// It gets no messages for now. [`State::choose_active`](super::state::State::choose_active)
    /// decides that.
    pub is_inactive: bool,
    /// Its client has stopped reading.
    pub is_frozen: bool,
    pub is_of_lane: bool,
    pub credit: u64,
    /// How many of the waiting messages are kept for this reader, when the queue has several.
    pub dealt: u64,
    pub leased: Tally,
    /// How many of its messages are in a `HeldDeliveries`.
    pub held: u64,
    isolation: Isolation,
    pub waker: Option<Waker>,
    /// The access check on each delivery. A lane has none.
    pub check: Option<Arc<DeliveryCheck>>,
    pub cursor: Option<Box<Cursor>>,
    /// Whether the reader is a browser, whose leases are of copies.
    pub browses: bool,
    /// Set if the reader is a forwarder, which passes its messages to a queue on that router.
    pub forwards_to: Option<RouterId>,
    pub found_nothing: bool,
    /// It has lost groups by leaving their messages waiting, and has not asked for any since.
    pub neglects_groups: bool,
    pub ack_watch: Option<Box<AckWatch>>,
    /// How many messages it has settled.
    pub settled: u64,
    /// How many messages it settles in a second, smoothed over the last few.
    pub rate: f32,
    /// Its `next_tag` and `settled` at the last tick.
    at_tick: (Tag, u64),
    leases: VecDeque<Lease>,
    pub next_tag: Tag,
    /// Acknowledgements in the journal, and how many messages each is for.
    unsynced: VecDeque<(Ticket, u64)>,
    unsynced_count: u64,
}

impl Reader {
    pub fn new(cursor: Option<Box<Cursor>>) -> Self {
        Self {
            browses: cursor.as_ref().is_some_and(|cursor| cursor.browses),
            cursor,
            forwards_to: None,
            found_nothing: false,
            closed: Arc::default(),
            number: 0,
            is_inactive: false,
            is_frozen: false,
            neglects_groups: false,
            ack_watch: None,
            settled: 0,
            rate: 0.0,
            at_tick: (1, 0),
            is_of_lane: false,
            credit: 0,
            dealt: 0,
            leased: Tally::default(),
            held: 0,
            isolation: Isolation::Off,
            waker: None,
            check: None,
            leases: VecDeque::new(),
            next_tag: 1,
            unsynced: VecDeque::new(),
            unsynced_count: 0,
        }
    }

    /// Whether it is neither a browser nor a forwarder.
    pub fn is_consumer(&self) -> bool {
        !self.browses && self.forwards_to.is_none()
    }

    pub fn holds_any(&self) -> bool {
        self.leased.count + self.held > 0
    }

    pub fn oldest_lease(&self) -> Option<&Lease> {
        self.leases.front()
    }

    pub fn lowest_seq(&self) -> Option<Seq> {
        self.leases.iter().map(|lease| lease.run.first_seq()).min()
    }

    pub fn is_suspended(&self) -> bool {
        self.ack_watch.as_ref().is_some_and(|watch| watch.suspended_until.is_some())
    }

    /// Whether it may be given a group that another reader has found.
    pub fn wants_new_groups(&self) -> bool {
        self.is_getting_all() && !self.neglects_groups && self.prefetch() > 0
    }

    fn is_getting_all(&self) -> bool {
        !self.browses && self.cursor.as_ref().is_none_or(|cursor| !cursor.is_selective())
    }

    /// Whether it is working through the queue, and so will come to each of its groups' messages.
    pub fn is_getting_on(&self) -> bool {
        self.is_getting_all() && self.next_tag > self.at_tick.0
    }

    pub fn is_isolated(&self) -> bool {
        matches!(self.isolation, Isolation::On { .. }) && self.holds_any()
    }

    /// Stops deliveries until the reader has settled all that it holds. Returns `false` for a
    /// reader that acknowledges in batches.
    pub fn isolate(&mut self) -> bool {
        if self.isolation != Isolation::Impossible {
            self.isolation = Isolation::On { seconds: 0 };
        }
        self.isolation != Isolation::Impossible
    }

    /// To be called before the reader is given more messages.
    fn end_isolation_if_done(&mut self) {
        if matches!(self.isolation, Isolation::On { .. }) && !self.holds_any() {
            self.isolation = Isolation::Off;
        }
    }

    /// To be called once a second.
    pub fn tick(&mut self) {
        let (_, before) = std::mem::replace(&mut self.at_tick, (self.next_tag, self.settled));
        self.rate += ((self.settled - before) as f32 - self.rate) * RATE_SMOOTHING;
        self.end_isolation_if_done();
        match &mut self.isolation {
            Isolation::On { seconds: ISOLATION_SECONDS.. } => {
                self.isolation = Isolation::Impossible;
                self.wake_if_it_has_room();
            }
            Isolation::On { seconds } => *seconds += 1,
            _ => {}
        }
    }

    /// How many more messages the reader can be sent before it has to acknowledge or give credit.
    pub fn prefetch(&self) -> u64 {
        let max = max_unacknowledged(self.is_of_lane);
        let room = self.leased.bytes < max.bytes && !self.is_isolated() && !self.is_inactive;
        if room { self.credit.min(max.count.saturating_sub(self.leased.count)) } else { 0 }
    }

    /// How much the reader can be sent now. If that is limited by acknowledgements that are not on
    /// disk yet, `waker` is woken when they are.
    pub fn allowance(
        &mut self,
        journal: &Journal,
        held: u64,
        is_short_of_memory: bool,
        waker: &Waker,
    ) -> Tally {
        let max = max_unacknowledged(self.is_of_lane);
        while let Some(&(ticket, count)) = self.unsynced.front() {
            let is_near_limit = held + self.leased.count + self.unsynced_count > max.count / 2;
            if !(journal.is_committed(ticket)
                || is_near_limit && journal.poll(ticket, waker) == Ok(()).into())
            {
                break;
            }
            self.unsynced_count -= count;
            self.unsynced.pop_front();
        }
        self.end_isolation_if_done();
        if self.is_isolated() || self.is_inactive {
            return Tally::default();
        }
        let max_bytes =
            if is_short_of_memory { LOW_MEMORY_UNACKNOWLEDGED_BYTES } else { max.bytes };
        Tally {
            count: self
                .credit
                .min(max.count.saturating_sub(held + self.leased.count + self.unsynced_count)),
            bytes: max_bytes.saturating_sub(self.leased.bytes),
        }
    }

    pub fn forget_synced(&mut self, journal: &Journal) {
        while let Some((_, count)) =
            self.unsynced.pop_front_if(|(ticket, _)| journal.is_committed(*ticket))
        {
            self.unsynced_count -= count;
        }
    }

    pub fn note_unsynced(&mut self, ticket: Ticket, count: u64) {
        if count > 0 {
            self.unsynced.push_back((ticket, count));
            self.unsynced_count += count;
        }
    }

    pub fn wake_if_it_has_room(&mut self) {
        if self.prefetch() > 0 {
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub fn close(self, reason: Closed) {
        self.closed.get_or_init(|| reason);
        self.waker.into_iter().for_each(Waker::wake);
    }

    /// Hands a loaded run to the reader, and uses up credit for it.
    pub fn lease(&mut self, mut lease: Lease) -> Delivery {
        let (class, run) = (lease.class, &mut lease.run);
        let (tag, tally, range) = (self.next_tag, run.tally(), run.range.clone());
        let batch = run.batch.clone().expect("only a loaded run is delivered");
        let delivery = Delivery {
            first_tag: tag,
            first_seq: run.first_seq(),
            class: if class.is_inherited() { batch.get(range.start).class } else { class },
            redeliveries: run.attempts.deliveries,
            batch,
            range,
        };
        run.attempts.deliveries = run.attempts.deliveries.saturating_add(1);
        self.next_tag += tally.count;
        self.credit -= tally.count;
        self.dealt = self.dealt.saturating_sub(tally.count);
        self.leased += tally;
        self.leases.push_back(Lease { tag, ..lease });
        delivery
    }

    /// Moves the leases with those tags to `ended`.
    pub fn end_leases(&mut self, tags: Range<Tag>, ended: &mut Vec<Lease>) {
        if !tags.is_empty() {
            let (from, to) = (self.cut_at(tags.start), self.cut_at(tags.end));
            ended.extend(
                self.leases.drain(from..to).inspect(|lease| self.leased -= lease.run.tally()),
            );
        }
    }

    /// Makes sure that no lease straddles `tag`, and returns how many lie before it.
    fn cut_at(&mut self, tag: Tag) -> usize {
        let index = self.leases.partition_point(|lease| lease.tag < tag);
        if let Some(before) = index.checked_sub(1).map(|index| &mut self.leases[index])
            && let Some(rest) = before.split_off((tag - before.tag).try_into().unwrap_or(u32::MAX))
        {
            self.leases.insert(index, rest);
        }
        index
    }
}
