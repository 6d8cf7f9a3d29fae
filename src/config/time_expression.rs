//! A schedule's `time-expression`: the times within a day at which it runs.

use std::collections::BTreeSet;
use std::fmt;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Why a `time-expression` cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeExpressionError {
    #[error("write \"at T[, T...]\" or \"start T stop T delay D [repeat N]\"")]
    Form,
    #[error("{0:?} is not a time such as 03:00 or 15:30:10")]
    Time(String),
    #[error("the delay is a whole number with s, m or h, such as 10m")]
    Delay,
    #[error("repeat takes a whole number, at least 1")]
    Repeat,
}

/// `at T, ...` or `start T stop T delay D [repeat N]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeExpression {
    At(BTreeSet<Time>),
    /// Runs every `delay_seconds` from `start` to `stop`. A window that passes midnight belongs to
    /// the day on which it starts.
    Window {
        start: Time,
        stop: Time,
        delay_seconds: u32,
        repeat: Option<u32>,
    },
}

fn time(text: &str) -> Result<Time, TimeExpressionError> {
    let format = if text.matches(':').count() > 1 { "%H:%M:%S" } else { "%H:%M" };
    Time::strptime(format, text.trim()).map_err(|_| TimeExpressionError::Time(text.trim().into()))
}

fn delay_seconds(text: &str) -> Option<u32> {
    let with_unit = |(unit, seconds): (char, u32)| {
        text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds)
    };
    [('s', 1), ('m', 60), ('h', 3600)]
        .into_iter()
        .find_map(with_unit)
        .filter(|seconds| *seconds > 0)
}

impl TimeExpression {
    pub fn parse(text: &str) -> Result<Self, TimeExpressionError> {
        let text = text.to_ascii_lowercase();
        let words: Vec<&str> = text.split_whitespace().collect();
        let (start, stop, delay, repeat) = match words[..] {
            ["at", _, ..] => {
                return words[1..]
                    .join(" ")
                    .split(',')
                    .map(time)
                    .collect::<Result<_, _>>()
                    .map(Self::At);
            }
            ["start", start, "stop", stop, "delay", delay] => (start, stop, delay, None),
            ["start", start, "stop", stop, "delay", delay, "repeat", count] => {
                (start, stop, delay, Some(count))
            }
            _ => return Err(TimeExpressionError::Form),
        };
        let count = |text: &str| {
            text.parse().ok().filter(|count| *count > 0).ok_or(TimeExpressionError::Repeat)
        };
        Ok(Self::Window {
            start: time(start)?,
            stop: time(stop)?,
            delay_seconds: delay_seconds(delay).ok_or(TimeExpressionError::Delay)?,
            repeat: repeat.map(count).transpose()?,
        })
    }

    /// The first of a day's runs that is later than `after`. When the clocks go forward, a skipped
    /// time runs that much later. When they go back, a repeated time runs once.
    pub fn next_on(&self, day: Date, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
        let moment = |day: Date, time: Time| zone.to_timestamp(day.to_datetime(time)).ok();
        match *self {
            Self::At(ref times) => {
                times.iter().filter_map(|time| moment(day, *time)).filter(|run| *run > after).min()
            }
            Self::Window { start, stop, delay_seconds, repeat } => {
                let last = moment(if stop < start { day.tomorrow().ok()? } else { day }, stop)?;
                let (first, delay) = (moment(day, start)?, i64::from(delay_seconds));
                let done = if after < first {
                    0
                } else {
                    after.duration_since(first).as_secs() / delay + 1
                };
                let run = first.checked_add(SignedDuration::from_secs(done * delay)).ok()?;
                (run <= last && repeat.is_none_or(|repeat| done < repeat.into())).then_some(run)
            }
        }
    }
}

impl fmt::Display for TimeExpression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(times) => {
                write!(f, "at {}", times.iter().map(Time::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Window { start, stop, delay_seconds, repeat } => {
                write!(f, "start {start} stop {stop} delay {delay_seconds}s")?;
                repeat.map_or(Ok(()), |count| write!(f, " repeat {count}"))
            }
        }
    }
}
