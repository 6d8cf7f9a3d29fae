//! The model's account of every copy. It is kept from what clients have done and seen, and is
//! checked against the broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::account::{Account, Entry, Place, browse};
use super::client::{CopyId, Delivery, Message, Outcome};
use super::features::{BACK_OFF, Feature, Features};
use crate::broker::testing::TestBroker;
use crate::broker::{Queue, QueueKind};
use crate::message::Millis;

/// After a restart, a message can wait this much longer than its back-off.
const BACK_OFF_SLACK: Duration = Duration::from_millis(302);

/// How often each thing has happened, so that the test cannot pass by never meeting it.
pub type Coverage = BTreeMap<String, u64>;

/// The accounts of all the queues, by their names.
#[derive(Clone, Default)]
pub struct Ledger {
    pub accounts: BTreeMap<String, Account>,
    pub coverage: Coverage,
    pub features: Features,
    pub now: Millis,
    /// The messages that are accepted and not due yet, each with its due time.
    pub scheduled: Vec<(Message, Millis)>,
    /// The messages whose ids `plain` remembers.
    pub with_known_ids: Vec<Message>,
    /// Counts the copies that have entered any queue.
    entered: u32,
    has_restarted: bool,
}

impl Ledger {
    pub fn count(&mut self, what: impl Into<String>, count: u64) {
        *self.coverage.entry(what.into()).or_default() += count;
    }

    pub fn open(&mut self, queue: Arc<Queue>) {
        self.accounts.insert(queue.name(), Account::new(queue));
    }

    pub fn account(&mut self, queue: &str) -> &mut Account {
        self.accounts.get_mut(queue).unwrap()
    }

    fn entry(&mut self, queue: &str, id: &CopyId) -> &mut Entry {
        let entry = self.account(queue).entries.get_mut(id);
        entry.unwrap_or_else(|| panic!("{id:?} never entered {queue}, or has left it before"))
    }

    /// A copy enters a queue from its publisher.
    pub fn enter(&mut self, queue: &str, id: CopyId, message: Message, expiry: Millis) {
        if message.is_repeat {
            self.account(queue).duplicates += 1;
            return;
        }
        self.entered += 1;
        let order =
            Some((message.persistent, self.entered)).filter(|_| message.delay_seconds.is_none());
        self.insert(queue, id, Entry { order, ..Entry::new(message, expiry) });
    }

    fn insert(&mut self, queue: &str, id: CopyId, mut entry: Entry) {
        if queue == "plain" {
            entry.message.persistent |= self.features.has(Feature::PersistentMode);
            entry.message.persistent &= !self.features.has(Feature::NonPersistentMode);
        }
        assert!(self.account(queue).entries.insert(id, entry).is_none());
    }

    /// An administrator has put a waiting copy into another queue, where it starts afresh.
    pub fn note_copied(&mut self, (from, id): (&str, &CopyId), to: &str) {
        let Entry { place, message, expiry, original_expiry, .. } = *self.entry(from, id);
        let expiry = if original_expiry > self.now { expiry.min(original_expiry) } else { expiry };
        assert_eq!(place, Place::Waiting);
        self.insert(to, CopyId::new(id.number), Entry::new(message, expiry));
    }

    /// Whether a queue has a copy of the message, or could get one back as a dead letter.
    pub fn has_number(&self, queue: &str, number: u32) -> bool {
        let dead = CopyId { number, dead_from: Some(queue.into()) };
        self.accounts[queue].entries.contains_key(&CopyId::new(number))
            || self.accounts[self.features.dead_letter_queue()].entries.contains_key(&dead)
    }

    /// Moves a copy that has shown up as a dead letter for the first time to that queue's account.
    fn note_if_dead(&mut self, id: &CopyId) {
        let Some(source) = &id.dead_from else { return };
        let dead_letters = self.features.dead_letter_queue();
        if self.account(dead_letters).entries.contains_key(id) {
            return;
        }
        let (limit, original) = (self.account(source).limit, CopyId::new(id.number));
        let entry = self.entry(source, &original).clone();
        let is_due = entry.place == Place::Rejected
            || (entry.place == Place::Waiting && limit.is_some_and(|limit| entry.failed >= limit));
        let has_expired = self.account(source).keeps_expired
            && entry.place == Place::Waiting
            && entry.expiry <= self.now;
        assert!(is_due || has_expired, "{id:?} is dead-lettered for nothing: {entry:?}");
        self.account(source).entries.remove(&original);
        self.account(source).found_dead += 1;
        let dead = Entry::new(entry.message, Millis::NEVER);
        self.insert(dead_letters, id.clone(), Entry { original_expiry: entry.expiry, ..dead });
        self.count(
            format!("dead letters after {}", if is_due { entry.cause } else { "expiry" }),
            1,
        );
    }

    /// The consumer that has this number and selects `key` has been sent a copy.
    pub fn deliver(&mut self, queue: &str, delivery: &Delivery, consumer: u32, key: Option<char>) {
        self.note_if_dead(&delivery.copy);
        let (now, limit, entry) =
            (self.now, self.account(queue).limit, self.entry(queue, &delivery.copy).clone());
        assert!(!self.account(queue).is_paused, "{delivery:?} from {queue}, which is paused");
        if self.account(queue).has_groups() && entry.message.is_grouped {
            self.account(queue).check_group(&entry, consumer, now);
            self.count("delivered in a group", 1);
        }
        self.count("delivered after back-off", (entry.back_off.end > Millis(0)).into());
        let is_session = matches!(self.account(queue).queue.kind(), QueueKind::Session { .. });
        let entry = self.entry(queue, &delivery.copy);
        let context = format!("{delivery:?} from {queue}: {entry:?}");
        assert_eq!(entry.place, Place::Waiting, "{context}");
        assert!(key.is_none_or(|key| key == entry.message.key), "not selected: {context}");
        assert!(limit.is_none_or(|limit| entry.failed < limit), "past its limit: {context}");
        assert!(delivery.is_redelivery || !entry.is_redelivery, "not marked: {context}");
        assert!(entry.sent_at.is_none_or(|qos| qos == delivery.qos), "at another QoS: {context}");
        let may_be_late =
            (is_session && entry.is_redelivery) || entry.message.ttl_seconds == Some(0);
        assert!(entry.expiry > now || may_be_late, "expired: {context}");
        assert!(entry.back_off.start <= now, "early: {context}");
        entry.holder = consumer;
        (entry.place, entry.sent_at) = (Place::Held, is_session.then_some(delivery.qos));
        if delivery.qos == 0 {
            self.settle(queue, &delivery.copy, Outcome::Accept, "");
        }
    }

    pub fn settle(&mut self, queue: &str, id: &CopyId, outcome: Outcome, cause: &'static str) {
        let entry = self.entry(queue, id);
        assert_eq!(entry.place, Place::Held);
        match outcome {
            Outcome::Accept => {
                self.account(queue).entries.remove(id);
                self.count("acknowledged", 1);
            }
            Outcome::Release => entry.place = Place::Waiting,
            Outcome::Reject => (entry.place, entry.cause) = (Place::Rejected, "a rejection"),
            Outcome::Fail => {
                (entry.place, entry.is_redelivery, entry.cause) = (Place::Waiting, true, cause);
                entry.failed += 1;
                self.blame(queue, id);
            }
        }
    }

    /// If the copy has had its last delivery, those in which it was a suspect count as failed.
    fn blame(&mut self, queue: &str, id: &CopyId) {
        let (limit, entry) = (self.account(queue).limit, self.entry(queue, id));
        if limit.is_some_and(|limit| entry.failed + entry.suspected >= limit) {
            entry.failed += std::mem::take(&mut entry.suspected);
        }
        if self.account(queue).has_back_off {
            self.entry(queue, id).back_off =
                self.now + BACK_OFF..self.now + BACK_OFF + BACK_OFF_SLACK;
        }
    }

    /// The back-off of these copies has begun at some earlier time.
    pub fn allow_early(&mut self, copies: Vec<(String, CopyId, Outcome)>) {
        for (queue, id, _) in copies {
            self.entry(&queue, &id).back_off.start = Millis(0);
        }
    }

    /// The copy goes back marked, with no failure.
    pub fn interrupt(&mut self, queue: &str, id: &CopyId) {
        self.settle(queue, id, Outcome::Release, "");
        self.entry(queue, id).is_redelivery = true;
    }

    /// A consumer is lost with these copies, the oldest first. Only that one can reach its limit.
    pub fn lose(&mut self, queue: &str, held: &[CopyId]) {
        for id in held {
            self.interrupt(queue, id);
            let entry = self.entry(queue, id);
            *(if held.len() == 1 { &mut entry.failed } else { &mut entry.suspected }) += 1;
            entry.cause = "a lost consumer";
        }
        held.first().inspect(|oldest| self.blame(queue, oldest));
    }

    /// Returns how many copies the purge can find.
    pub fn note_purge(&mut self, queue: &str, key: Option<char>) -> u64 {
        self.account(queue).purge = Some(key);
        self.account(queue).waiting(key).count() as u64
    }

    /// Reads what a restart would take with it: the counters, and non-persistent dead letters.
    pub fn prepare_for_restart(&mut self, bench: &TestBroker) {
        let dead_letters = browse(&self.accounts[self.features.dead_letter_queue()].queue, bench);
        dead_letters.iter().for_each(|id| self.note_if_dead(id));
        self.read_counters();
    }

    fn read_counters(&mut self) {
        for account in self.accounts.values_mut() {
            for (reason, count) in account.queue.drops().by_name() {
                let before = account.counters.insert(reason, count).unwrap_or(0);
                *account.drops.entry(reason).or_default() += count - before;
            }
        }
    }

    /// Whatever a consumer held is back. A non-durable has gone with its process.
    pub fn note_restart(&mut self, bench: &TestBroker) {
        self.has_restarted = true;
        self.accounts.retain(|_, account| account.queue.is_stored());
        for (name, account) in &mut self.accounts {
            (account.queue, account.counters) =
                (bench.broker.named_queues.find_any(name).unwrap(), BTreeMap::new());
            for entry in account.entries.values_mut().filter(|entry| entry.place == Place::Held) {
                (entry.place, entry.is_redelivery) = (Place::Waiting, true);
                // After a crash, only an exchange at QoS 2 is certain to be known.
                entry.sent_at = entry.sent_at.filter(|qos| *qos == 2);
            }
        }
    }

    pub fn audit(&mut self, bench: &TestBroker) {
        let found: BTreeMap<String, Vec<CopyId>> = self
            .accounts
            .iter()
            .map(|(name, account)| (name.clone(), browse(&account.queue, bench)))
            .collect();
        found[self.features.dead_letter_queue()].iter().for_each(|id| self.note_if_dead(id));
        self.read_counters();
        for (name, waiting) in found {
            let has_restarted = self.has_restarted;
            let drops = self.account(&name).audit(&waiting, has_restarted, bench.now);
            drops
                .into_iter()
                .for_each(|(reason, count)| self.count(format!("dropped: {reason}"), count));
        }
        self.accounts.retain(|_, account| !account.queue.is_deleted());
        self.has_restarted = false;
        let scheduled = bench.broker.pipeline.scheduled.waiting().count;
        assert_eq!(scheduled, self.scheduled.len() as u64, "the scheduled messages");
    }

    pub fn is_empty(&self) -> bool {
        self.scheduled.is_empty()
            && self.accounts.values().all(|account| account.entries.is_empty())
    }
}
