//! Constructors and builder methods for the generated [`Message`].

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::proto::v1::property::Value;
use crate::proto::v1::{Message, Persistence, Property};

impl Message {
    /// Makes a persistent message for a topic, whose levels are joined by dots.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self { topic: topic.into(), body: body.into(), ..Self::default() }
    }

    /// Makes a persistent message for the queue `name` or `name@router`.
    pub fn to_queue(queue: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self { queue: queue.into(), ..Self::new("", body) }
    }

    /// Sets whether the message survives a restart of the router.
    pub fn with_persistence(self, persistence: Persistence) -> Self {
        Self { persistence: persistence.into(), ..self }
    }

    /// Sets the priority, from 0 to 9. Higher is delivered first. The default is the topic's.
    pub fn with_priority(self, priority: u32) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Sets how long the message lives once the router has it, rounded up to a millisecond. With
    /// zero, the default, it never expires.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl_ms: milliseconds(ttl), ..self }
    }

    /// Schedules the message: the router stores it, and delivers it this long after it arrived. A
    /// time to live counts from the arrival too, and must be longer.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay_ms: milliseconds(delay), ..self }
    }

    /// Schedules the message for a time on the router's clock. If that has passed, the message is
    /// due at once.
    pub fn with_delivery_time(self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { deliver_at_ms: milliseconds(since_epoch), ..self }
    }

    /// Puts the message into a group, whose messages go in order to one consumer at a time.
    pub fn with_group(self, group: impl Into<String>) -> Self {
        Self { group: group.into(), ..self }
    }

    pub(crate) fn is_scheduled(&self) -> bool {
        self.delay_ms != 0 || self.deliver_at_ms != 0
    }

    /// Adds a property, which selectors can test. It does not replace one of the same name.
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.properties.push(Property { name: name.into(), value: Some(value.into()) });
        self
    }

    /// Returns the value of the first property of that name, or `None` if it is missing or null.
    pub fn property(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find(|property| property.name == name)?.value.as_ref()
    }
}

/// Rounds up.
fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(&str => Text, String => Text, i32 => Integer, i64 => Integer, f64 => Number, bool => Flag, Bytes => Binary);
