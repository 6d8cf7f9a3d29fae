//! When a publisher wants a message delivered.

use std::time::Duration;

use crate::message::Millis;

/// A time beyond this is a mistake, such as microseconds in place of milliseconds.
const MAX_DELAY: Duration = Duration::from_secs(100 * 366 * 86_400);

/// A delay, a time, or both, in which case the later counts. The default is no schedule: the
/// message is routed at once. A will stores its schedule, so the tags are part of the store's format.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Schedule {
    /// Counted from the message's arrival at the router.
    #[prost(uint64, tag = "1")]
    pub delay_ms: u64,
    /// Milliseconds since the Unix epoch.
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
}

/// Why a message cannot be scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSchedule {
    #[error("the delivery time is more than 100 years away")]
    TooFar,
    #[error("the message would expire before its delivery time; its time to live counts from now")]
    ExpiresFirst,
}

impl Schedule {
    #[inline]
    pub fn is_set(self) -> bool {
        self.delay_ms != 0 || self.time_ms != 0
    }

    /// The due time of a message that arrives `now`.
    ///
    /// A time that has passed becomes `now`. The message thus stays behind those that were scheduled
    /// for the same time before that time came.
    pub(in crate::broker) fn due(self, now: Millis, expiry: Millis) -> Result<Millis, BadSchedule> {
        match (now + Duration::from_millis(self.delay_ms)).max(Millis(self.time_ms)) {
            due if due > now + MAX_DELAY => Err(BadSchedule::TooFar),
            due if due > now && expiry <= due => Err(BadSchedule::ExpiresFirst),
            due => Ok(due),
        }
    }
}
