//! The copies that one queue should hold, and the checks of the queue against them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::client::{CopyId, Message};
use crate::broker::client::{DEAD_LETTER_SOURCE, ReadMode};
use crate::broker::testing::{EVERYTHING, TestBroker};
use crate::broker::{Queue, QueueKind};
use crate::message::{Millis, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Waiting,
    /// With a consumer, or in its transaction.
    Held,
    /// The copy must have left its queue by the next audit.
    Rejected,
}

/// A copy that is not yet acknowledged, dead-lettered or dropped. After that the entry is removed,
/// so it is an error if the copy shows up again.
#[derive(Clone, Debug)]
pub struct Entry {
    pub place: Place,
    pub message: Message,
    pub expiry: Millis,
    /// For a dead letter, the expiry that a redrive gives back if it has not passed.
    pub original_expiry: Millis,
    /// The copy has entered its queue since the last audit.
    pub is_new: bool,
    /// The copy must be marked as redelivered when it comes again.
    pub is_redelivery: bool,
    /// The MQTT QoS at which it has been sent, after which it does not expire.
    pub sent_at: Option<u8>,
    pub failed: u32,
    /// How many consumers were lost while they held this copy among others.
    pub suspected: u32,
    /// The cause of the copy's last failure, for the coverage.
    pub cause: &'static str,
    /// The copy must not come before the start of this, and must be ready by its end.
    pub back_off: Range<Millis>,
    /// The number of the consumer that was last sent the copy.
    pub holder: u32,
    /// Whether it was sent as persistent, and its place among all copies, if its order is promised.
    pub order: Option<(bool, u32)>,
}

impl Entry {
    pub fn new(message: Message, expiry: Millis) -> Self {
        let (is_redelivery, sent_at, failed, suspected, cause, back_off, holder, order) =
            Default::default();
        let (place, is_new) = (Place::Waiting, true);
        Self {
            place,
            message,
            expiry,
            original_expiry: Millis::NEVER,
            is_new,
            is_redelivery,
            sent_at,
            failed,
            suspected,
            cause,
            back_off,
            holder,
            order,
        }
    }

    fn is_in_group_of(&self, other: &Self) -> bool {
        self.message.group().is_some_and(|group| Some(group) == other.message.group())
    }
}

/// The copies that one queue should hold.
#[derive(Clone)]
pub struct Account {
    pub queue: Arc<Queue>,
    pub limit: Option<u32>,
    pub entries: BTreeMap<CopyId, Entry>,
    /// The queue's counters when they were last read.
    pub counters: BTreeMap<&'static str, u64>,
    /// The drops that the queue has counted since the last audit.
    pub drops: BTreeMap<&'static str, u64>,
    /// How many of its copies have been found as dead letters since the last audit.
    pub found_dead: u64,
    /// The key of a purge since the last audit.
    pub purge: Option<Option<char>>,
    /// How many duplicates it has been sent since the last audit.
    pub duplicates: u64,
    /// A crash has cut a transfer short, so it may have dropped non-persistent copies that the
    /// ledger never saw in it.
    pub may_miss_arrivals: bool,
    pub is_paused: bool,
    pub has_back_off: bool,
    /// It has `dead-letter-expired`.
    pub keeps_expired: bool,
}

impl Account {
    pub fn new(queue: Arc<Queue>) -> Self {
        let (entries, counters, drops, found_dead, purge, duplicates, may_miss_arrivals, is_paused) =
            Default::default();
        let (limit, delivery) = (queue.stats().max_deliveries, queue.delivery());
        let has_back_off = delivery.as_ref().is_some_and(|delivery| delivery.back_off.is_some());
        let keeps_expired = delivery.is_some_and(|delivery| delivery.dead_letter_expired);
        Self {
            queue,
            limit,
            entries,
            counters,
            drops,
            found_dead,
            purge,
            duplicates,
            may_miss_arrivals,
            is_paused,
            has_back_off,
            keeps_expired,
        }
    }

    pub fn has_groups(&self) -> bool {
        !matches!(self.queue.kind(), QueueKind::Session { .. } | QueueKind::DeadLetters)
    }

    /// No other consumer has a copy of the group, and no earlier one waits.
    pub fn check_group(&self, sent: &Entry, consumer: u32, now: Millis) {
        // The ledger learns of purged and overflowed copies only at the next audit.
        let knows_all = self.purge.is_none() && self.queue.is_stored();
        for other in self.entries.values().filter(|other| other.is_in_group_of(sent)) {
            assert!(
                other.place != Place::Held || other.holder == consumer,
                "split: {sent:?}, {other:?}"
            );
            let is_earlier = other
                .order
                .zip(sent.order)
                .is_some_and(|(other, sent)| other.0 == sent.0 && other < sent)
                && (other.message.priority, other.message.target)
                    == (sent.message.priority, sent.message.target);
            let stays = other.expiry > now && self.limit.is_none_or(|limit| other.failed < limit);
            let is_overtaken = knows_all && is_earlier && stays && other.place == Place::Waiting;
            assert!(!is_overtaken, "{sent:?} has overtaken {other:?}");
        }
    }

    /// How many copies wait that a consumer with this selector must be given. If it is not alone,
    /// any group may be another's.
    pub fn deliverable(&self, key: Option<char>, is_alone: bool, now: Millis) -> usize {
        let is_busy = |entry: &Entry| entry.place == Place::Held || entry.back_off.end > now;
        let group_is_free = |entry: &Entry| {
            !(self.has_groups() && entry.message.is_grouped)
                || (is_alone
                    && !self
                        .entries
                        .values()
                        .any(|other| other.is_in_group_of(entry) && is_busy(other)))
        };
        let ready = self.waiting(key).filter(|entry| entry.expiry > now && !is_busy(entry));
        ready.filter(|entry| !self.is_paused && group_is_free(entry)).count()
    }

    pub fn waiting(&self, key: Option<char>) -> impl Iterator<Item = &Entry> {
        let waiting = self.entries.values().filter(|entry| entry.place == Place::Waiting);
        waiting.filter(move |entry| key.is_none_or(|key| key == entry.message.key))
    }

    /// Whether the queue may have dropped the copy for that reason.
    fn may_drop(&self, reason: &str, entry: &Entry, now: Millis) -> bool {
        let is_session = matches!(self.queue.kind(), QueueKind::Session { .. });
        match (reason, entry.place) {
            ("queue-deleted", _) => self.queue.is_deleted(),
            ("rejected", Place::Rejected) => !self.queue.has_dead_letters(),
            ("expired", Place::Waiting) => {
                entry.expiry <= now && entry.sent_at.is_none() && !self.keeps_expired
            }
            ("purged", Place::Waiting) => {
                self.purge.is_some_and(|key| key.is_none_or(|key| key == entry.message.key))
            }
            ("offline", Place::Waiting) => entry.is_new && is_session && !entry.message.persistent,
            ("overflow", Place::Waiting) => entry.is_new && !self.queue.is_stored(),
            ("restart", _) => !entry.message.persistent,
            _ => false,
        }
    }

    /// Every copy is in the queue, with a consumer, found dead or counted as dropped, and only one
    /// of these. Returns the drops.
    pub fn audit(
        &mut self,
        waiting: &[CopyId],
        has_restarted: bool,
        now: Millis,
    ) -> BTreeMap<&'static str, u64> {
        let (name, found) = (self.queue.name(), BTreeSet::from_iter(waiting));
        assert_eq!(found.len(), waiting.len(), "{name} has a copy twice: {waiting:?}");
        for id in waiting {
            let place = self.entries.get(id).map(|entry| entry.place);
            assert_eq!(place, Some(Place::Waiting), "{id:?} waits in {name}");
        }
        let missing = self
            .entries
            .extract_if(.., |id, entry| entry.place != Place::Held && !found.contains(id));
        let missing = Vec::from_iter(missing);
        let stats = self.queue.stats();
        let (waits, held) = (waiting.len() as u64, (self.entries.len() - waiting.len()) as u64);
        assert_eq!(
            (stats.waiting.count, stats.unacknowledged),
            (waits, held),
            "the totals of {name}"
        );

        let mut drops = std::mem::take(&mut self.drops);
        drops.retain(|_, count| *count > 0);
        let context = format!("{name} has counted {drops:?}, and lacks {missing:#?}");
        let counted_dead = drops.remove("dead-lettered").unwrap_or(0);
        let found_dead = std::mem::take(&mut self.found_dead);
        assert_eq!(found_dead, counted_dead, "the dead letters found: {context}");
        if std::mem::take(&mut self.may_miss_arrivals) {
            drops.remove("restart");
        }
        let duplicates = std::mem::take(&mut self.duplicates);
        assert_eq!(drops.remove("duplicate").unwrap_or(0), duplicates, "{context}");
        // A non-persistent copy dies with its router, uncounted unless it was spooled.
        let perished =
            missing.iter().filter(|(_, entry)| has_restarted && !entry.message.persistent).count()
                as u64;
        let (counted, lacking) = (drops.values().sum::<u64>(), missing.len() as u64);
        assert!((lacking - perished..=lacking).contains(&counted), "{context}");
        for (reason, count) in &drops {
            let droppable =
                missing.iter().filter(|(_, entry)| self.may_drop(reason, entry, now)).count();
            assert!(*count <= droppable as u64, "{context}");
        }
        for (_, entry) in &missing {
            let mut reasons = drops.keys().copied().chain(has_restarted.then_some("restart"));
            assert!(reasons.any(|reason| self.may_drop(reason, entry, now)), "{context}");
        }
        self.entries.values_mut().for_each(|entry| entry.is_new = false);
        self.purge = None;
        drops.insert("duplicate", duplicates);
        drops
    }
}

/// All that waits in a queue, expired or not.
pub fn browse(queue: &Arc<Queue>, bench: &TestBroker) -> Vec<CopyId> {
    let (browser, mut ids) = (queue.attach_with(None, ReadMode::Browse), Vec::new());
    browser.grant(1 << 20);
    loop {
        match browser.poll_take(EVERYTHING, Millis(0), Waker::noop()) {
            Poll::Ready(Ok(deliveries)) => {
                for message in deliveries.iter().flat_map(|delivery| delivery.messages()) {
                    let dead_from = match message.property(DEAD_LETTER_SOURCE) {
                        Some(Value::Text(name)) => Some(name.into()),
                        _ => None,
                    };
                    ids.push(CopyId { dead_from, ..CopyId::of_body(message.body) });
                }
                browser.ack(deliveries.iter().map(|delivery| delivery.tags())).unwrap();
            }
            Poll::Pending if !browser.found_nothing() => bench.commit(),
            Poll::Ready(Err(error)) if !queue.is_deleted() => panic!("{error}"),
            _ => return ids,
        }
    }
}
