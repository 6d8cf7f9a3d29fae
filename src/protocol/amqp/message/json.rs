//! Renders AMQP's values as JSON, for subscribers of other protocols. A value is written as it is
//! read, so rendering takes no more memory than the text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};

use super::ids;
use crate::protocol::amqp::codec::Value;

/// Serializes a value that has passed [`Value::check`].
pub struct Json<'a>(pub Value<'a>);

/// A value as a string: text as it is, bytes in base64, and most other values as JSON.
pub fn text(value: Value<'_>) -> String {
    match value {
        Value::Text(text) | Value::Symbol(text) => text.into(),
        Value::Char(character) => character.into(),
        Value::Uuid(bytes) => ids::uuid(bytes),
        Value::Binary(bytes) | Value::Decimal(bytes) => BASE64_STANDARD.encode(bytes),
        other => serde_json::to_string(&Json(other)).unwrap_or_default(),
    }
}

/// A map's key as a string. A compound key is left empty, because quoting quoted text doubles its
/// size at each level.
fn key(value: Value<'_>) -> String {
    match value {
        Value::List(_) | Value::Map(_) | Value::Array(_) | Value::Described(..) => String::new(),
        scalar => text(scalar),
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => out.serialize_unit(),
            Value::Bool(flag) => out.serialize_bool(flag),
            Value::Unsigned(number) => out.serialize_u64(number),
            Value::Signed(number) | Value::Timestamp(number) => out.serialize_i64(number),
            Value::Float(number) => out.serialize_f64(number),
            Value::List(items) | Value::Array(items) => out.collect_seq(items.flatten().map(Json)),
            Value::Map(items) => {
                out.collect_map(items.pairs().map(|(name, value)| (key(name), Json(value))))
            }
            Value::Described(_, mut bytes) => {
                Json(Value::read(&mut bytes).unwrap_or(Value::Null)).serialize(out)
            }
            other => out.serialize_str(&text(other)),
        }
    }
}
