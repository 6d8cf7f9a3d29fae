//! The properties by which a sender schedules a message, since JMS 1.1 has no delivery delay.

use crate::broker::client::Schedule;
use crate::protocol::jms::{JavaText, JmsValue};

pub const DELAY_PROPERTY: &str = "JMS_Martlet_Delay";
const TIME_PROPERTY: &str = "JMS_Martlet_DeliveryTime";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the property {0} must be a whole number of milliseconds, and not negative")]
pub struct BadProperty(&'static str);

/// Adds a property to the schedule, if it is one of the two. Like JMS's `getLongProperty`, it takes
/// any whole number, also as a string.
#[inline]
pub fn read(
    name: &JavaText<'_>,
    value: &JmsValue<'_>,
    schedule: &mut Schedule,
) -> Result<(), BadProperty> {
    let (name, milliseconds) = match name.as_bytes() {
        name if name == DELAY_PROPERTY.as_bytes() => (DELAY_PROPERTY, &mut schedule.delay_ms),
        name if name == TIME_PROPERTY.as_bytes() => (TIME_PROPERTY, &mut schedule.time_ms),
        _ => return Ok(()),
    };
    let number = match *value {
        JmsValue::Null => Some(0),
        JmsValue::Byte(number) => Some(number.into()),
        JmsValue::Short(number) => Some(number.into()),
        JmsValue::Int(number) => Some(number.into()),
        JmsValue::Long(number) => Some(number),
        JmsValue::Text(ref text) => text.decode().parse().ok(),
        _ => None,
    };
    *milliseconds = number.and_then(|number| number.try_into().ok()).ok_or(BadProperty(name))?;
    Ok(())
}
