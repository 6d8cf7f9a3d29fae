//! The timers that every connection has. They are only deadlines: the driver does the waiting.

use std::time::Duration;

use crate::message::Uptime;

/// Buffers that are not used for this long give their memory back.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// How often a connection that flow control holds back checks whether it is in a deadlock.
const DEADLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// When a connection times out, and when its buffers count as idle.
///
/// The handshake and the closing each have a fixed time. In between, every sign of life from the
/// client restarts the keep-alive timeout.
pub struct Timers {
    expiry: Uptime,
    /// How long the client may be silent. `None` if it may be for ever, or the connection is not open.
    keep_alive: Option<Duration>,
    /// `NEVER` if the buffers have not been used since they were last shrunk.
    buffers_idle_at: Uptime,
}

impl Timers {
    pub fn new(now: Uptime, handshake_timeout: Duration) -> Self {
        Self { expiry: now + handshake_timeout, keep_alive: None, buffers_idle_at: Uptime::NEVER }
    }

    /// Ends the handshake. With no `keep_alive`, the open connection never times out.
    pub fn start_keep_alive(&mut self, now: Uptime, keep_alive: Option<Duration>) {
        (self.expiry, self.keep_alive) = (Uptime::NEVER, keep_alive);
        self.restart_keep_alive(now);
    }

    /// Gives the connection `timeout` to send its last bytes.
    pub fn start_closing(&mut self, now: Uptime, timeout: Duration) {
        (self.expiry, self.keep_alive) = (now + timeout, None);
    }

    /// Lets the present silence last only until `limit`.
    pub fn shorten_silence(&mut self, limit: Uptime) {
        self.expiry = self.expiry.min(limit);
    }

    /// Call this while flow control keeps the router from reading, since the silence is then not
    /// the client's fault.
    #[inline]
    pub fn restart_keep_alive(&mut self, now: Uptime) {
        if let Some(keep_alive) = self.keep_alive {
            self.expiry = now + keep_alive;
        }
    }

    #[inline]
    pub fn note_received(&mut self, now: Uptime) {
        self.buffers_idle_at = now + IDLE_TIME;
        self.restart_keep_alive(now);
    }

    /// A client that takes its output is alive. That counts only while the router is not reading,
    /// and so cannot see the client's pings.
    #[inline]
    pub fn note_sent(&mut self, now: Uptime, is_reading: bool) {
        self.buffers_idle_at = now + IDLE_TIME;
        if !is_reading {
            self.restart_keep_alive(now);
        }
    }

    /// Whether the handshake, the keep-alive or the closing has timed out.
    #[inline]
    pub fn has_expired(&self, now: Uptime) -> bool {
        now >= self.expiry
    }

    /// Returns `true` once for each time that the buffers fall idle. The caller then shrinks them.
    #[inline]
    pub fn take_buffers_idle(&mut self, now: Uptime) -> bool {
        let are_idle = now >= self.buffers_idle_at;
        if are_idle {
            self.buffers_idle_at = Uptime::NEVER;
        }
        are_idle
    }

    /// When the next timer is due. `is_held_back` says that flow control holds publications back.
    #[inline]
    pub fn deadline(&self, now: Uptime, is_held_back: bool) -> Uptime {
        let deadline = self.expiry.min(self.buffers_idle_at);
        if is_held_back { deadline.min(now + DEADLOCK_CHECK_INTERVAL) } else { deadline }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn at(second: u64) -> Uptime {
        Uptime::default() + seconds(second)
    }

    #[test]
    fn signs_of_life_prolong_only_an_open_connection() {
        let mut timers = Timers::new(at(0), seconds(10));
        timers.note_received(at(9));
        assert!(timers.has_expired(at(10)));

        timers.start_keep_alive(at(10), Some(seconds(5)));
        timers.note_received(at(14));
        timers.note_sent(at(18), true);
        assert!(!timers.has_expired(at(18)) && timers.has_expired(at(19)));
        timers.note_sent(at(18), false);
        assert!(!timers.has_expired(at(22)));

        timers.start_closing(at(22), seconds(1));
        timers.note_sent(at(22), false);
        assert!(timers.has_expired(at(23)));
    }

    #[test]
    fn a_quiet_connection_shrinks_its_buffers_once_and_then_has_no_deadline() {
        let mut timers = Timers::new(at(0), seconds(10));
        timers.note_received(at(0));
        timers.start_keep_alive(at(0), None);
        assert_eq!(timers.deadline(at(0), false), at(1));
        let shrinks = [0, 1, 2].map(|second| timers.take_buffers_idle(at(second)));
        assert_eq!(shrinks, [false, true, false]);
        assert_eq!(timers.deadline(at(2), false), Uptime::NEVER);
    }
}
