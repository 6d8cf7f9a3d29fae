//! The retained values and tombstones that are in memory, with their indexes and sizes.

use std::collections::{BTreeMap, BTreeSet};

use super::value::Value;
use crate::message::Millis;
use crate::topic::TopicBuf;

/// Every live value, and the latest tombstones.
#[derive(Default)]
pub struct Table {
    pub values: BTreeMap<TopicBuf, Value>,
    /// The topics of the values that were published on this router, by position. Other routers
    /// fetch this list.
    pub local: BTreeMap<u64, TopicBuf>,
    /// The topics of the tombstones, by position.
    tombstones: BTreeMap<u64, TopicBuf>,
    expiries: BTreeSet<(Millis, TopicBuf)>,
    pub live_bytes: u64,
    pub tombstone_bytes: u64,
}

impl Table {
    /// Adds a value, in place of any other on its topic.
    pub fn insert(&mut self, value: Value, is_local: bool) -> &Value {
        let (topic, expiry) = (value.topic(), value.message.get(0).expiry);
        self.remove(&topic);
        self.local.extend(is_local.then(|| (value.position, topic.clone())));
        self.expiries.extend((expiry != Millis::NEVER).then(|| (expiry, topic.clone())));
        if value.is_tombstone() {
            self.tombstones.insert(value.position, topic.clone());
            self.tombstone_bytes += value.cost();
        } else {
            self.live_bytes += value.cost();
        }
        self.values.entry(topic).or_insert(value)
    }

    /// Removes a topic's value, and says whether it was published on this router.
    pub fn remove(&mut self, topic: &TopicBuf) -> Option<(Value, bool)> {
        let (topic, old) = self.values.remove_entry(topic)?;
        self.expiries.remove(&(old.message.get(0).expiry, topic));
        match self.tombstones.remove(&old.position) {
            Some(_) => self.tombstone_bytes -= old.cost(),
            None => self.live_bytes -= old.cost(),
        }
        let was_local = self.local.remove(&old.position).is_some();
        Some((old, was_local))
    }

    /// Turns one value that has expired into a tombstone, and returns that.
    pub fn expire_next(&mut self, now: Millis) -> Option<&Value> {
        let (_, topic) = self.expiries.first().filter(|(expiry, _)| *expiry <= now)?.clone();
        let (mut value, is_local) = self.remove(&topic)?;
        value.clear(now);
        Some(self.insert(value, is_local))
    }

    /// Removes the first tombstone, if its position is no later than `through`.
    pub fn pop_tombstone(&mut self, through: u64) -> Option<(Value, bool)> {
        let topic = self.tombstones.range(..=through).next()?.1.clone();
        self.remove(&topic)
    }
}
