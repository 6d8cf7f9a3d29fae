//! The values of `--property NAME=VALUE`.

use crate::client::{Property, Value};

#[derive(Debug, thiserror::Error)]
#[error("write NAME=VALUE")]
pub struct PropertySyntaxError;

pub fn parse(text: &str) -> Result<Property, PropertySyntaxError> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(PropertySyntaxError)?;
    Ok(Property { name: name.into(), value: Some(typed(value)) })
}

/// Infers a value's type. Numbers have JSON's syntax, so `007` and `nan` stay text, and so does an
/// integer too large for 64 bits.
fn typed(text: &str) -> Value {
    if let Some(quoted) = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) {
        return quoted.into();
    }
    let number = text.parse::<serde_json::Number>().ok();
    let float =
        || number.as_ref().filter(|_| text.contains(['.', 'e', 'E']))?.as_f64().map(Value::from);
    let flag = || text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from);
    number
        .as_ref()
        .and_then(|number| number.as_i64())
        .map(Value::from)
        .or_else(float)
        .or_else(flag)
        .unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_booleans_are_typed_and_all_else_is_text() {
        assert_eq!(
            ["-5", "2.5", "1e3", "TRUE"].map(typed),
            [(-5).into(), 2.5.into(), 1000.0.into(), true.into()]
        );
        for text in ["007", "nan", "inf", "1.2.3", "", "12345678901234567890123"] {
            assert_eq!(typed(text), text.into());
        }
        assert_eq!(typed("'5'"), "5".into());
    }
}
