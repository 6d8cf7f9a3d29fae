//! Delayed publishing, as in EMQX: a message for `$delayed/SECONDS/TOPIC` is a scheduled message
//! for `TOPIC`.

use crate::broker::client::Schedule;
use crate::message::Millis;

const PREFIX: &[u8] = b"$delayed/";
/// EMQX's longest delay. A larger number is a Unix time, which must lie within this of now.
const MAX_DELAY_SECONDS: u64 = 42_949_669;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDelay {
    #[error("a delayed message's topic is $delayed/SECONDS/TOPIC, with a whole number of seconds")]
    Malformed,
    #[error(
        "after $delayed/ comes a delay of at most {MAX_DELAY_SECONDS} seconds, \
         or a Unix time within that of now"
    )]
    OutOfRange,
}

#[inline]
pub fn is_delayed(name: &[u8]) -> bool {
    name.starts_with(PREFIX)
}

/// Splits a topic name into its schedule and the real topic. Any other name has no schedule.
pub fn split(name: &[u8], now: Millis) -> Result<(Schedule, &[u8]), BadDelay> {
    let Some(rest) = name.strip_prefix(PREFIX) else { return Ok((Schedule::default(), name)) };
    let mut parts = rest.splitn(2, |byte| *byte == b'/');
    let (digits, topic) = match (parts.next(), parts.next()) {
        (Some(digits @ [_, ..]), Some(topic @ [_, ..]))
            if digits.iter().all(u8::is_ascii_digit) && !is_delayed(topic) =>
        {
            (digits, topic)
        }
        _ => return Err(BadDelay::Malformed),
    };
    let schedule = match str::from_utf8(digits).ok().and_then(|digits| digits.parse::<u64>().ok()) {
        Some(seconds @ ..=MAX_DELAY_SECONDS) => Schedule { delay_ms: seconds * 1000, time_ms: 0 },
        Some(seconds) if seconds.abs_diff(now.0 / 1000) <= MAX_DELAY_SECONDS => {
            Schedule { delay_ms: 0, time_ms: seconds * 1000 }
        }
        _ => return Err(BadDelay::OutOfRange),
    };
    Ok((schedule, topic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_level_is_a_delay_or_a_unix_time() {
        let parse = |name: &'static str| {
            let (schedule, topic) = split(name.as_bytes(), Millis(2_000_000_000_000))?;
            Ok((schedule.delay_ms, schedule.time_ms, str::from_utf8(topic).unwrap()))
        };
        assert_eq!(parse("$delayed/15/x/y"), Ok((15_000, 0, "x/y")));
        assert_eq!(parse("$delayed/0//"), Ok((0, 0, "/")));
        assert_eq!(parse("$delayed/42949669/x"), Ok((42_949_669_000, 0, "x")));
        assert_eq!(parse("$delayed/2000000060/x"), Ok((0, 2_000_000_060_000, "x")));
        assert_eq!(parse("$delayedx/1/x"), Ok((0, 0, "$delayedx/1/x")));
        for name in [
            "$delayed/",
            "$delayed/1",
            "$delayed/1/",
            "$delayed//x",
            "$delayed/-1/x",
            "$delayed/1.5/x",
            "$delayed/1/$delayed/1/x",
        ] {
            assert_eq!(parse(name), Err(BadDelay::Malformed), "{name}");
        }
        for name in ["$delayed/42949670/x", "$delayed/99999999999999999999999/x"] {
            assert_eq!(parse(name), Err(BadDelay::OutOfRange), "{name}");
        }
    }
}
