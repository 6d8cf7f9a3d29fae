//! The stamps that order retained values: the time, but above every stamp given or seen.
//!
//! Stamps never go back, and they spread to every router. One taken while the wall clock had jumped
//! ahead would thus outrank real time everywhere, until real time caught up. So stamps follow a step
//! of the wall clock only once it has lasted, and go on by the monotonic clock meanwhile.

use std::time::Duration;

use crate::message::{Millis, Now, Uptime};

/// Stamps are the time with room for this many in each millisecond.
const STAMPS_PER_MS: u64 = 1 << 16;
/// The clocks may drift this far apart between two readings without that being a step.
const DRIFT: Duration = Duration::from_secs(5);
const STEP_IS_TRUSTED_AFTER: Duration = Duration::from_secs(600);

pub fn time_of(stamp: u64) -> Millis {
    Millis(stamp / STAMPS_PER_MS)
}

#[derive(Default)]
pub struct Stamps {
    last: u64,
    /// The last reading, with the wall clock's steps left out.
    steady: Option<Now>,
    stepped_since: Option<Uptime>,
}

impl Stamps {
    /// Returns the time, with any recent step left out.
    pub fn read_clocks(&mut self, now: Now) -> Millis {
        let expected =
            self.steady.map_or(now.wall, |last| last.wall + now.uptime.since(last.uptime));
        let is_in_step = now.wall <= expected + DRIFT && expected <= now.wall + DRIFT;
        let stepped_since = *self.stepped_since.get_or_insert(now.uptime);
        let is_trusted = is_in_step || now.uptime.since(stepped_since) >= STEP_IS_TRUSTED_AFTER;
        self.stepped_since.take_if(|_| is_trusted);
        self.steady.insert(if is_trusted { now } else { Now { wall: expected, ..now } }).wall
    }

    pub fn next(&mut self, now: Millis) -> u64 {
        let time = self.steady.map_or(now, |last| now.clamp(last.wall, last.wall + DRIFT));
        self.last = time.0.saturating_mul(STAMPS_PER_MS).max(self.last.saturating_add(1));
        self.last
    }

    pub fn see(&mut self, stamp: u64) {
        self.last = self.last.max(stamp);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_follow_a_step_of_the_clock_only_once_it_has_lasted() {
        let (mut stamps, year_s) = (Stamps::default(), 365 * 86_400);
        let mut stamp_at = |real_s: u64, wall_s: u64| {
            let now = Now { wall: Millis(wall_s * 1000), ..Now::at(Millis(real_s * 1000)) };
            stamps.read_clocks(now);
            time_of(stamps.next(now.wall)).0 / 1000
        };
        assert_eq!(stamp_at(1000, 1000), 1000);
        assert_eq!([stamp_at(1010, year_s), stamp_at(1020, 1020)], [1015, 1020]);
        assert_eq!([stamp_at(1030, 5), stamp_at(1040, 1040)], [1030, 1040]);
        assert_eq!([stamp_at(2000, year_s), stamp_at(2600, year_s + 600)], [2005, year_s + 600]);
    }
}
