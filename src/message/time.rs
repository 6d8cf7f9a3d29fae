//! The two clocks. [`Millis`] is the wall clock, which dates messages and records and which can be
//! stepped at any moment. [`Uptime`] is the monotonic clock, on which every duration is measured.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub u64);

impl Millis {
    /// The expiry of a message that has none.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The milliseconds, or `None` for [`Self::NEVER`].
    pub fn as_finite(self) -> Option<u64> {
        (self != Self::NEVER).then_some(self.0)
    }
}

impl Add<Duration> for Millis {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// Milliseconds on the monotonic clock. The value means nothing to another process, so it is never
/// stored or sent. A time before the process began is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uptime(i64);

impl Uptime {
    pub const LONG_AGO: Self = Self(i64::MIN);
    /// The deadline of a timer that is not set.
    pub const NEVER: Self = Self(i64::MAX);

    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self(0) + START.elapsed()
    }

    /// The time that has passed since `earlier`, or zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Uptime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

/// One moment, read from both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub wall: Millis,
    pub uptime: Uptime,
}

impl Now {
    pub fn read() -> Self {
        Self { wall: Millis::now(), uptime: Uptime::now() }
    }

    /// A moment for tests and simulation, on which the two clocks agree.
    pub fn at(wall: Millis) -> Self {
        Self { wall, uptime: Uptime(0) + Duration::from_millis(wall.0) }
    }

    /// Converts a past wall-clock time to the monotonic clock. A time in the future counts as now.
    pub fn uptime_of(self, past: Millis) -> Uptime {
        self.uptime - Duration::from_millis(self.wall.0.saturating_sub(past.0))
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { wall: self.wall + duration, uptime: self.uptime + duration }
    }
}
