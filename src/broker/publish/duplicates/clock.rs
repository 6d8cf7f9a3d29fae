//! The clock on which duplicate windows are measured.
//!
//! Publishers do not know the time, so upkeep advances this clock. It follows the monotonic clock
//! while the router runs, and the wall clock across a restart or a change of leader. An id may be
//! remembered a little longer than its window, and is never forgotten early.

use std::time::Duration;

use crate::message::{Millis, Now, Uptime};

/// An id counts as accepted this long after the last reading. That is more than the usual pause
/// between two steps of upkeep.
const SLACK_MS: u64 = 300;
/// The stored reading is replaced once the wall clock has moved this far against this clock.
const MAX_DRIFT_MS: u64 = 100;

/// This clock and the wall clock at one moment. The tags are part of the store's format.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Reading {
    #[prost(uint64, tag = "1")]
    ms: u64,
    /// `None` if an id was accepted before this run had read the wall clock.
    #[prost(uint64, optional, tag = "2")]
    wall_ms: Option<u64>,
}

impl Reading {
    fn lead_ms(self) -> Option<i128> {
        self.wall_ms.map(|wall_ms| i128::from(self.ms) - i128::from(wall_ms))
    }
}

#[derive(Default)]
pub struct WindowClock {
    reading: Reading,
    stored: Reading,
    /// When it was last advanced in this run.
    uptime: Option<Uptime>,
    /// An id has been accepted since then.
    is_in_use: bool,
}

impl WindowClock {
    pub fn resume(stored: Reading) -> Self {
        Self { reading: Reading { wall_ms: None, ..stored }, stored, ..Self::default() }
    }

    pub fn now_ms(&self) -> u64 {
        self.reading.ms
    }

    /// The time to record for an id that is accepted now. It is never before the true time.
    pub fn stamp_ms(&mut self) -> u64 {
        self.is_in_use = true;
        self.reading.ms + SLACK_MS
    }

    /// Returns whether an id has been accepted since the last call.
    pub fn advance(&mut self, now: Now) -> bool {
        let Millis(wall_ms) = now.wall;
        let passed = match self.uptime.replace(now.uptime) {
            Some(last) => now.uptime.since(last),
            None => Duration::from_millis(
                wall_ms.saturating_sub(self.stored.wall_ms.unwrap_or(wall_ms)),
            ),
        };
        // If upkeep was held up, the clock loses that time. Otherwise the ids that were accepted
        // meanwhile would seem older than they are.
        let most_ms = if self.is_in_use { SLACK_MS } else { u64::MAX };
        let passed_ms = u64::try_from(passed.as_millis()).unwrap_or(u64::MAX).min(most_ms);
        self.reading = Reading { ms: self.reading.ms + passed_ms, wall_ms: Some(wall_ms) };
        std::mem::take(&mut self.is_in_use)
    }

    /// Whether the next run would resume at a wrong time from the stored reading.
    pub fn has_drifted(&self) -> bool {
        match (self.reading.lead_ms(), self.stored.lead_ms()) {
            (Some(lead), Some(stored)) => lead.abs_diff(stored) > MAX_DRIFT_MS.into(),
            (lead, stored) => lead != stored,
        }
    }

    /// The reading, which the caller must store.
    pub fn reading_to_store(&mut self) -> Reading {
        self.stored = self.reading;
        self.reading
    }
}
