//! Retained values: for each topic, the message with the highest stamp that any router has had.
//!
//! A value that is cleared or expires leaves a tombstone, a message with no body, so that it still
//! wins over an older one that comes from a router that was cut off. Live values are in memory,
//! within a limit, and in the store. Tombstones do not count towards that limit.

mod page;
mod stamps;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod tombstones;
mod value;

use std::ops::Bound;
use std::sync::Arc;

pub use page::RetainedPage;
pub(super) use state::STEP_VALUES;

use super::drops::DropReason;
use super::events::NetworkEvents;
use super::lock::{Mutex, MutexGuard, rank};
use super::queue::Queues;
use super::settings::CurrentConfig;
use crate::config::RootFilter;
use crate::message::{Batch, Message, MessageDraft, Millis, Now};
use crate::names::RouterName;
use crate::store::{Mutation, Store, StoreError, Urgency};
use crate::topic::TopicBuf;
use page::PAGE_BYTES;
use state::{State, tombstone_allowance_bytes};
use tombstones::{STEP_RECORDS, Tombstones, all_keys};
use value::Value;

/// How much room retained values take, for the status.
pub struct RetainedUsage {
    /// What counts towards `max-retained-mb`.
    pub bytes: u64,
    /// The values that found no room, since the start.
    pub refused: u64,
}

/// All the retained values that this router knows. It only keeps them: the publish path decides
/// who is sent one.
pub struct RetainedValues {
    queues: Arc<Queues>,
    config: Arc<CurrentConfig>,
    events: Arc<NetworkEvents>,
    state: Mutex<State, { rank::RETAINED }>,
}

/// Keeps the values from changing. A publication holds it from matching until the journal has its
/// values, and a replay while it queues them. So a new subscriber gets each value either live or
/// in its replay.
pub(super) struct LockedValues<'a> {
    values: &'a Arc<RetainedValues>,
    state: MutexGuard<'a, State, { rank::RETAINED }>,
}

impl LockedValues<'_> {
    /// Retains a client's message, which lanes carry to `sent_to`. Returns the mutation that stores
    /// it, unless a newer value is known.
    pub fn retain_local(&mut self, message: Batch, sent_to: Box<[RouterName]>) -> Option<Mutation> {
        let own_name = &self.values.config.get().name;
        let value = Value { sent_to: Some(sent_to), ..Value::new(message, own_name.clone()) };
        // The stamp is fresh, so the value is kept even if the store cannot be read.
        let is_newest = self.state.is_newest(&value, self.values.store()).unwrap_or(true);
        is_newest.then(|| self.state.keep(value, own_name).put())
    }

    /// Retains another router's message, if it is the newest and there is room. Returns the mutation
    /// that stores it.
    pub fn retain_remote(&mut self, message: Batch, origin: &RouterName) -> Option<Mutation> {
        let (config, store) = (self.values.config.get(), self.values.store());
        let value = Value::new(message, origin.clone());
        let bytes = (!value.is_tombstone()).then(|| value.message.get(0).size());
        match self.state.is_newest(&value, store) {
            Ok(false) => return None,
            Ok(true) if self.state.admit(&value.topic(), bytes, &config, store) => {
                return Some(self.state.keep(value, &config.name).put());
            }
            Ok(true) => {}
            Err(error) => tracing::error!("cannot tell whether a retained value is new: {error}"),
        }
        self.values.queues.drops().add(DropReason::Refused, 1);
        None
    }

    /// The values and tombstones in memory, in the order of their topics, each with its origin.
    pub fn starting_at(
        &self,
        from: Bound<TopicBuf>,
    ) -> impl Iterator<Item = (&TopicBuf, Message<'_>, &RouterName)> {
        let values = self.state.table.values.range((from, Bound::Unbounded));
        values.map(|(topic, value)| (topic, value.message.get(0), &value.origin))
    }

    /// Lets other routers fetch the values so far, once the journal has synced them.
    pub fn share_once_synced(&self) {
        let (values, position) = (Arc::downgrade(self.values), self.state.last_position);
        self.values.store().journal().submit_then(Vec::new(), move |_| {
            if let Some(values) = values.upgrade() {
                let (config, mut state) = (values.config.get(), values.state.lock());
                state.synced_position = position;
                state.spill(&config);
                drop(state);
                values.events.note_retained();
            }
        });
    }
}

impl RetainedValues {
    pub(super) fn new(
        queues: Arc<Queues>,
        config: Arc<CurrentConfig>,
        events: Arc<NetworkEvents>,
    ) -> Self {
        Self { queues, config, events, state: Mutex::default() }
    }

    fn store(&self) -> &Store {
        &self.queues.context().store
    }

    pub(super) fn lock<'a>(self: &'a Arc<Self>) -> LockedValues<'a> {
        LockedValues { values: self, state: self.state.lock() }
    }

    /// The topics that have a value.
    pub fn topics(&self) -> Vec<TopicBuf> {
        let state = self.state.lock();
        let values = state.table.values.iter().filter(|(_, value)| !value.is_tombstone());
        values.map(|(topic, _)| topic.clone()).collect()
    }

    pub fn usage(&self) -> RetainedUsage {
        let state = self.state.lock();
        RetainedUsage { bytes: state.table.live_bytes, refused: state.refused }
    }

    /// The stamp for a new value's `Field::Retain`. It is above every stamp that this router has given
    /// or seen.
    pub fn next_stamp(&self, now: Millis) -> u64 {
        let mut state = self.state.lock();
        // A value is about to ask for room, and upkeep may not have run since one expired.
        state.expire(now, self.store());
        state.stamps.next(now)
    }

    /// Makes later stamps higher than one that another router has given out.
    pub(super) fn see_stamp(&self, stamp: u64) {
        self.state.lock().stamps.see(stamp);
    }

    pub(super) fn has_room_for(&self, draft: &MessageDraft<'_>) -> bool {
        let (config, bytes) = (self.config.get(), (!draft.body.is_empty()).then(|| draft.size()));
        self.state.lock().admit(&draft.topic.to_buf(), bytes, &config, self.store())
    }

    /// The next page of the values that were published here, for `router`. `after` is the `through`
    /// of its last page. `None` if there is nothing new.
    pub fn page(
        &self,
        router: &RouterName,
        after: u64,
        filter: &RootFilter,
    ) -> Option<RetainedPage> {
        let (mut state, rules) = (self.state.lock(), self.queues.context().authorizer.rules());
        let State { table, tombstones, synced_position, .. } = &mut *state;
        let is_shared = |topic: &TopicBuf| {
            filter.passes(topic.as_topic().root())
                && !rules.attributes_at(Some(topic.as_topic())).keeps_publications_here
        };
        let has_missed_spilled = after < tombstones.spilled_position;
        let last_position =
            if has_missed_spilled { tombstones.spilled_position } else { *synced_position };
        let (mut page, mut bytes) = (RetainedPage { through: after, values: Vec::new() }, 0);
        let positions =
            table.local.range((Bound::Excluded(after), Bound::Unbounded)).take(STEP_VALUES);
        for (position, topic) in positions.take_while(|(position, _)| **position <= last_position) {
            page.through = *position;
            if let Some(value) = table.values.get(topic).filter(|_| is_shared(topic)) {
                let record = value.message.encoded(0..1);
                bytes += record.len();
                page.values.push((
                    record,
                    value.sent_to.as_ref().is_some_and(|routers| !routers.contains(router)),
                ));
            }
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        if page.through > after {
            return Some(page);
        } else if !has_missed_spilled && !Tombstones::is_scan_page(after) {
            return None;
        }
        let is_wanted = |stored: &Value| {
            let topic = stored.topic();
            stored.origin == rules.config.name
                && !table.values.contains_key(&topic)
                && is_shared(&topic)
        };
        let page = tombstones.page(router, after, self.store(), is_wanted);
        page.inspect_err(|error| tracing::error!("cannot read retained values: {error}")).ok()
    }

    /// One step of clearing the values that have expired, and of forgetting those that have long
    /// been cleared. Returns whether there is more to do.
    pub(super) fn upkeep(self: &Arc<Self>, now: Now) -> Result<bool, StoreError> {
        let (config, store, mut locked) = (self.config.get(), self.store(), self.lock());
        let steady_time = locked.state.stamps.read_clocks(now);
        let has_more_expired = locked.state.expire(now.wall, store);
        if locked.state.table.tombstone_bytes > tombstone_allowance_bytes(&config) {
            locked.share_once_synced();
        }
        let State { table, tombstones, .. } = &mut *locked.state;
        let deletions = tombstones.sweep(table, store, steady_time)?;
        if !deletions.is_empty() {
            store.journal().submit(deletions, Urgency::Lazy);
        }
        Ok(has_more_expired || tombstones.is_sweeping())
    }

    pub(super) fn recover(&self) -> Result<(), StoreError> {
        let (config, mut state, mut keys) = (self.config.get(), self.state.lock(), all_keys());
        while let records @ [.., (last, _)] = &self.store().records(keys.clone(), STEP_RECORDS)?[..]
        {
            keys.start = last.clone().successor();
            for (_, record) in records {
                state.keep(Value::read(record)?, &config.name);
            }
            state.synced_position = state.last_position;
            state.spill(&config);
        }
        Ok(())
    }
}
