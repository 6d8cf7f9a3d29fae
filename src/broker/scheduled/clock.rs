//! The time by which scheduled messages fall due.
//!
//! Due times are on the wall clock, since they outlast the process. A release cannot be undone, so a
//! forward step of that clock is followed only once it has lasted. Until then the time goes on by
//! the monotonic clock. A backward step is followed at once, since it makes no message early.

use std::time::Duration;

use crate::message::{Millis, Now, Uptime};

/// The wall clock may gain this much between two readings without that being a step.
const DRIFT: Duration = Duration::from_secs(1);
const STEP_IS_TRUSTED_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct SteadyClock {
    /// The last reading that was trusted.
    trusted: Option<Now>,
    stepped_since: Option<Uptime>,
}

impl SteadyClock {
    pub fn read(&mut self, now: Now) -> Millis {
        let expected =
            self.trusted.map_or(now.wall, |last| last.wall + now.uptime.since(last.uptime));
        if now.wall > expected + DRIFT
            && now.uptime.since(*self.stepped_since.get_or_insert(now.uptime))
                < STEP_IS_TRUSTED_AFTER
        {
            return expected;
        }
        *self = Self { trusted: Some(now), stepped_since: None };
        now.wall
    }
}
