//! The annotations by which a sender schedules a message.

use crate::broker::client::Schedule;
use crate::protocol::amqp::codec::Value;

/// The capability that tells a client that the annotations are obeyed.
pub const DELAYED_DELIVERY: &str = "DELAYED_DELIVERY";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the annotation {0} must be a whole number of milliseconds, and not negative")]
pub struct BadAnnotation(&'static str);

/// Reads the schedule from a message's annotations.
pub fn read(annotations: Value<'_>) -> Result<Schedule, BadAnnotation> {
    let mut schedule = Schedule::default();
    for (key, value) in annotations.pairs() {
        let (name, milliseconds) = match key.as_text() {
            Some(DELIVERY_TIME) => (DELIVERY_TIME, &mut schedule.time_ms),
            Some(DELIVERY_DELAY) => (DELIVERY_DELAY, &mut schedule.delay_ms),
            _ => continue,
        };
        *milliseconds = match value {
            Value::Null => 0,
            Value::Unsigned(number) => number,
            Value::Signed(number @ 0..) | Value::Timestamp(number @ 0..) => number.cast_unsigned(),
            _ => return Err(BadAnnotation(name)),
        };
    }
    Ok(schedule)
}
