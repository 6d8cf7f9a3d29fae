//! Notices that a client has stopped reading.

use std::time::Duration;

use crate::message::Uptime;

/// A client is frozen once so many checks in a row have found that it has taken nothing. With
/// several checks, a pause of the router itself is not blamed on the client.
const CHECKS: u8 = 4;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// For how long the router has been unable to send to a client.
pub struct Stall {
    failed_checks: u8,
    pub next_check: Uptime,
}

impl Stall {
    pub const NONE: Self = Self { failed_checks: 0, next_check: Uptime::NEVER };

    pub fn is_frozen(&self) -> bool {
        self.failed_checks == CHECKS
    }

    /// The router has output that the client has no room for. Returns whether the client has just
    /// become frozen.
    #[inline]
    pub fn note_blocked(&mut self, now: Uptime) -> bool {
        let is_due = now >= self.next_check;
        self.failed_checks += u8::from(is_due);
        if self.is_frozen() {
            self.next_check = Uptime::NEVER;
        } else if is_due || self.next_check == Uptime::NEVER {
            self.next_check = now + CHECK_INTERVAL;
        }
        is_due && self.is_frozen()
    }

    /// The client has taken something. Returns whether it was frozen.
    #[inline]
    pub fn end(&mut self) -> bool {
        std::mem::replace(self, Self::NONE).is_frozen()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn freezes_at(times_ms: &[u64]) -> Vec<u64> {
        let mut stall = Stall::NONE;
        let at = |ms: &u64| Uptime::default() + Duration::from_millis(*ms);
        times_ms.iter().copied().filter(|ms| stall.note_blocked(at(ms))).collect()
    }

    #[test]
    fn a_client_freezes_once_after_two_seconds_and_not_because_the_router_has_paused() {
        assert_eq!(freezes_at(&Vec::from_iter((0..50).map(|step| step * 100))), [2000]);
        assert_eq!(freezes_at(&[0, 60_000, 60_001]), [0; 0]);
    }
}
