//! How much one lane may have unacknowledged. The limit grows while the lane has more to send and the
//! round trip stays near its minimum, so it follows the rate times the delay. It shrinks when the round
//! trip rises, since more would then only wait in a buffer.

use std::time::Duration;

use crate::broker::MAX_IN_FLIGHT_IN_LANE;

pub const MIN_BYTES: u64 = 4 << 20;
/// The limit allows one message for each so many bytes.
const BYTES_PER_MESSAGE: u64 = 256;
/// Below this round trip the smallest limit is enough, and milliseconds are too coarse to judge by.
const SHORT_ROUND_TRIP: Duration = Duration::from_millis(5);

pub struct FlightLimit {
    bytes: u64,
    /// The consumer's credit when nothing is in flight. It never falls, as credit cannot be taken back.
    messages: u64,
    least_round_trip: Duration,
}

impl Default for FlightLimit {
    fn default() -> Self {
        Self {
            bytes: MIN_BYTES,
            messages: MIN_BYTES / BYTES_PER_MESSAGE,
            least_round_trip: Duration::MAX,
        }
    }
}

impl FlightLimit {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// What messages count for against the limit.
    pub fn weight(count: u64, bytes: u64) -> u64 {
        bytes.max(count * BYTES_PER_MESSAGE)
    }

    /// Starts again from the smallest limit, for another route or after a loss.
    pub fn reset(&mut self) {
        *self = Self { messages: self.messages, ..Self::default() };
    }

    /// Notes that a frame of some `weight` is acknowledged. `in_flight` is the weight that was in flight
    /// just after it was sent, and `max_bytes` is what memory allows. Returns the credit to add.
    pub fn acknowledge(
        &mut self,
        weight: u64,
        in_flight: u64,
        round_trip: Duration,
        max_bytes: u64,
    ) -> u64 {
        self.least_round_trip = self.least_round_trip.min(round_trip);
        let least = self.least_round_trip;
        if least < SHORT_ROUND_TRIP || round_trip > 2 * least {
            self.bytes = self.bytes.saturating_sub(weight / 2);
        } else if round_trip <= least * 3 / 2 {
            self.bytes = self.bytes.max((self.bytes + 2 * weight).min(3 * in_flight));
        }
        self.bytes = self.bytes.min(max_bytes).clamp(MIN_BYTES, MAX_IN_FLIGHT_IN_LANE.bytes);
        let more = (self.bytes / BYTES_PER_MESSAGE).saturating_sub(self.messages);
        self.messages += more;
        more
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit in MiB after many round trips on a line with this delay and rate.
    fn settled(delay_ms: u64, mib_per_second: u64, memory_mib: u64) -> u64 {
        let mut limit = FlightLimit::default();
        limit.acknowledge(100, 100, Duration::from_millis(delay_ms), u64::MAX);
        for _ in 0..5000 {
            let round_trip = delay_ms.max(1000 * limit.bytes / (mib_per_second << 20));
            limit.acknowledge(
                256 << 10,
                limit.bytes,
                Duration::from_millis(round_trip),
                memory_mib << 20,
            );
        }
        assert!(limit.messages * BYTES_PER_MESSAGE >= limit.bytes);
        limit.bytes >> 20
    }

    #[test]
    fn it_fills_a_long_line_and_no_buffer_and_keeps_within_memory() {
        assert!((30..=60).contains(&settled(150, 200, 1000)));
        assert_eq!(settled(150, 200, 16), 16);
        assert_eq!((settled(150, 1, 1000), settled(1, 5000, 1000)), (4, 4));
    }

    #[test]
    fn a_lane_with_little_to_send_does_not_raise_it() {
        let mut limit = FlightLimit::default();
        let more = (0..10_000)
            .map(|_| limit.acknowledge(1000, 5000, Duration::from_millis(150), u64::MAX));
        assert_eq!((more.sum::<u64>(), limit.bytes), (0, MIN_BYTES));
    }
}
