//! A point in time on the command line.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write a time after 1970 such as 2031-05-17T09:30:00Z or 2031-05-17T09:30+02:00, \
     or '2031-05-17 09:30' for this machine's time zone"
)]
pub struct BadMoment;

/// Reads a time, and returns it in milliseconds since the Unix epoch, rounded up.
pub fn parse(text: &str) -> Result<u64, BadMoment> {
    parse_in(text, TimeZone::system())
}

/// `zone` is for a time that has neither an offset nor a zone of its own.
fn parse_in(text: &str, zone: TimeZone) -> Result<u64, BadMoment> {
    let time = if text.contains('[') {
        text.parse::<ZonedDateTime>().map(|zoned| zoned.timestamp())
    } else {
        let local = |_| zone.to_timestamp(text.parse::<civil::DateTime>()?);
        text.parse::<Timestamp>().or_else(local)
    };
    let nanoseconds = time.ok().and_then(|time| u128::try_from(time.as_nanosecond()).ok());
    nanoseconds.and_then(|count| count.div_ceil(1_000_000).try_into().ok()).ok_or(BadMoment)
}

/// Writes milliseconds since the Unix epoch as a time in UTC.
pub fn format(time_ms: u64) -> String {
    let time = i64::try_from(time_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| time_ms.to_string(), |time| time.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_in_its_own_zone_or_else_in_the_local_one() {
        let parse = |text| parse_in(text, TimeZone::fixed(jiff::tz::offset(1)));
        for text in [
            "1970-01-02T00:00:00Z",
            "1970-01-02T02:00+02:00",
            "1970-01-02 01:00",
            "1970-01-02T00:00[UTC]",
            "1970-01-01T23:59:59.9995Z",
        ] {
            assert_eq!(parse(text), Ok(86_400_000), "{text}");
        }
        for text in ["", "noon", "09:30", "2031-02-30T00:00Z", "1969-12-31T00:00Z"] {
            assert_eq!(parse(text), Err(BadMoment), "{text}");
        }
    }
}
