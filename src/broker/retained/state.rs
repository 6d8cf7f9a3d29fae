//! All that the lock of the retained values guards.

use super::stamps::Stamps;
use super::table::Table;
use super::tombstones::Tombstones;
use super::value::Value;
use crate::config::Config;
use crate::message::Millis;
use crate::names::RouterName;
use crate::store::{Store, StoreError, Urgency};
use crate::topic::TopicBuf;

/// How many values one page, one step of a replay or one step of expiry looks at.
pub const STEP_VALUES: usize = 4096;

/// How much memory tombstones may take, beside the live values.
pub fn tombstone_allowance_bytes(config: &Config) -> u64 {
    config.mqtt.max_retained_bytes / 8
}

/// The values, and how far their list has been synced.
#[derive(Default)]
pub struct State {
    pub table: Table,
    pub tombstones: Tombstones,
    pub stamps: Stamps,
    pub last_position: u64,
    /// The values up to this position in the list are on disk.
    pub synced_position: u64,
    pub refused: u64,
}

impl State {
    pub fn is_newest(&self, value: &Value, store: &Store) -> Result<bool, StoreError> {
        match self.table.values.get(&value.topic()) {
            Some(old) => Ok(value.is_newer_than(old)),
            None => self.tombstones.outrank(value, store).map(|is_outranked| !is_outranked),
        }
    }

    pub fn keep(&mut self, value: Value, own_name: &RouterName) -> &Value {
        self.stamps.see(value.stamp);
        self.tombstones.note(&value);
        self.last_position += 1;
        let is_local = value.origin == *own_name;
        self.table.insert(Value { position: self.last_position, ..value }, is_local)
    }

    /// Whether there is room for a value of `bytes`, or with `None` for a tombstone. A value can
    /// always be cleared, or replaced by one that is no larger.
    pub fn admit(
        &mut self,
        topic: &TopicBuf,
        bytes: Option<usize>,
        config: &Config,
        store: &Store,
    ) -> bool {
        let old = || self.table.values.get(topic);
        let has_room = match bytes {
            None => store.has_room() || old().is_some(),
            Some(bytes) => {
                self.table.live_bytes < config.mqtt.max_retained_bytes
                    || old().is_some_and(|old| {
                        !old.is_tombstone() && bytes <= old.message.get(0).size()
                    })
            }
        };
        self.refused += u64::from(!has_room);
        has_room
    }

    /// Turns some of the expired values into tombstones. Returns whether there may be more.
    pub fn expire(&mut self, now: Millis, store: &Store) -> bool {
        let mut mutations = Vec::new();
        while mutations.len() < STEP_VALUES
            && let Some(tombstone) = self.table.expire_next(now)
        {
            self.tombstones.note(tombstone);
            mutations.push(tombstone.put());
        }
        let count = mutations.len();
        if count > 0 {
            store.journal().submit(mutations, Urgency::Lazy);
        }
        count == STEP_VALUES
    }

    /// Takes tombstones out of memory until the rest fit their allowance.
    pub fn spill(&mut self, config: &Config) {
        self.tombstones.spill(
            &mut self.table,
            self.synced_position,
            tombstone_allowance_bytes(config),
        );
    }
}
