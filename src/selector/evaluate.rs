//! Three-valued evaluation: `None` and [`Value::Null`] are *unknown*.
//!
//! As JMS says, an absent operand makes an operation unknown, and comparing values of unlike types
//! is false.

use std::cmp::Ordering;

use super::ids::IdHeader;
use super::syntax::{Arithmetic, Comparison, Expr, Identifier};
use crate::message::{Field, Message, Value};

/// A message that a selector is tried on, and how often it has been delivered before.
pub struct Candidate<'m, 'a> {
    pub message: &'m Message<'a>,
    pub redeliveries: u32,
}

/// The value of a condition: true, false or unknown.
pub fn truth(expr: &Expr, candidate: &Candidate<'_, '_>) -> Option<bool> {
    let each = |operand| truth(operand, candidate);
    let test_text = |subject, test: &dyn Fn(&str) -> bool| match look_up(subject, candidate) {
        Value::Null => None,
        Value::Text(text) => Some(test(text)),
        _ => Some(false),
    };
    match expr {
        Expr::Or(operands) => any(operands.iter().map(each)),
        Expr::And(operands) => all(operands.iter().map(each)),
        Expr::Not(operand) => each(operand).map(|truth| !truth),
        Expr::Compare(comparison, operands) => {
            compare(value(&operands[0], candidate), *comparison, value(&operands[1], candidate))
        }
        Expr::Between { operands, negated } => {
            let [subject, low, high] = operands.each_ref().map(|operand| value(operand, candidate));
            let tests = match negated {
                false => [(Comparison::GreaterOrEqual, low), (Comparison::LessOrEqual, high)],
                true => [(Comparison::Less, low), (Comparison::Greater, high)],
            };
            let results = tests.into_iter().map(|(test, bound)| compare(subject, test, bound));
            if *negated { any(results) } else { all(results) }
        }
        Expr::In { subject, choices, negated } => {
            test_text(subject, &|text| choices.contains(text) != *negated)
        }
        Expr::Like { subject, pattern, negated } => {
            test_text(subject, &|text| pattern.matches(text) != *negated)
        }
        Expr::IdIn { header, choices, negated } => {
            id(*header, candidate.message).map(|id| choices.contains(id) != *negated)
        }
        Expr::IdLike { header, pattern, negated } => id(*header, candidate.message).map(|id| {
            let matches_as_sent = str::from_utf8(id).is_ok_and(|text| pattern.matches(text));
            (matches_as_sent || pattern.matches(&header.jms_spelling(id))) != *negated
        }),
        Expr::IsNull { subject, negated } => {
            Some(matches!(look_up(subject, candidate), Value::Null) != *negated)
        }
        Expr::Bool(flag) => Some(*flag),
        Expr::Identifier(identifier) => match look_up(identifier, candidate) {
            Value::Bool(flag) => Some(flag),
            _ => None,
        },
        Expr::Int(_) | Expr::Float(_) | Expr::Text(_) | Expr::Calculate(..) => None,
    }
}

/// Three-valued OR.
#[inline]
fn any(operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    decided_by(true, operands)
}

/// Three-valued AND.
#[inline]
fn all(operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    decided_by(false, operands)
}

/// Stops at the first operand that equals `decisive`. Failing that, an unknown operand makes the
/// result unknown.
fn decided_by(decisive: bool, operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for operand in operands {
        match operand {
            Some(truth) if truth == decisive => return operand,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

fn value<'a>(expr: &'a Expr, candidate: &Candidate<'_, 'a>) -> Value<'a> {
    match expr {
        Expr::Int(number) => Value::Int(*number),
        Expr::Float(number) => Value::Float(*number),
        Expr::Text(text) => Value::Text(text),
        Expr::Identifier(identifier) => look_up(identifier, candidate),
        Expr::Calculate(first, rest) => {
            rest.iter().fold(value(first, candidate), |left, (operator, right)| {
                calculate(left, *operator, value(right, candidate)).unwrap_or(Value::Null)
            })
        }
        _ => truth(expr, candidate).map_or(Value::Null, Value::Bool),
    }
}

pub fn id<'a>(header: IdHeader, message: &Message<'a>) -> Option<&'a [u8]> {
    message.fields().find_map(|field| match (header, field) {
        (IdHeader::Message, Field::Id(text)) => Some(text.as_bytes()),
        (IdHeader::Correlation, Field::CorrelationId(bytes)) => Some(bytes),
        _ => None,
    })
}

/// The value of a header or property, which is `Null` if the message lacks it.
pub fn look_up<'a>(identifier: &Identifier, candidate: &Candidate<'_, 'a>) -> Value<'a> {
    let message = candidate.message;
    let found = match identifier {
        Identifier::Property(name) => message.property(name),
        Identifier::DeliveryMode if message.class.persistent => Some(Value::Text("PERSISTENT")),
        Identifier::DeliveryMode => Some(Value::Text("NON_PERSISTENT")),
        Identifier::Priority => Some(Value::Int(message.class.priority.get().into())),
        Identifier::Timestamp => Some(Value::Int(message.time.0 as i64)),
        Identifier::Expiration => Some(Value::Int(message.expiry.as_finite().unwrap_or(0) as i64)),
        Identifier::DeliveryCount => Some(Value::Int(i64::from(candidate.redeliveries) + 1)),
        Identifier::Id(header) => id(*header, message)
            .map(|bytes| str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text)),
        Identifier::Type => message.fields().find_map(|field| match field {
            Field::Type(text) => Some(Value::Text(text)),
            _ => None,
        }),
    };
    found.unwrap_or(Value::Null)
}

fn as_float(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Int(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

/// Java's arithmetic: integers wrap, and one float makes the result a float.
fn calculate<'a>(left: Value<'_>, operator: Arithmetic, right: Value<'_>) -> Option<Value<'a>> {
    if let (Value::Int(left), Value::Int(right)) = (left, right) {
        return Some(Value::Int(match operator {
            Arithmetic::Add => left.wrapping_add(right),
            Arithmetic::Subtract => left.wrapping_sub(right),
            Arithmetic::Multiply => left.wrapping_mul(right),
            Arithmetic::Divide if right == 0 => return None,
            Arithmetic::Divide => left.wrapping_div(right),
        }));
    }
    let (left, right) = (as_float(left)?, as_float(right)?);
    Some(Value::Float(match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
    }))
}

fn compare(left: Value<'_>, comparison: Comparison, right: Value<'_>) -> Option<bool> {
    let order = match (left, right) {
        (Value::Null, _) | (_, Value::Null) => return None,
        (Value::Text(_), Value::Text(_)) | (Value::Bool(_), Value::Bool(_)) => {
            return Some(match comparison {
                Comparison::Equal => left == right,
                Comparison::NotEqual => left != right,
                _ => false,
            });
        }
        (Value::Int(left), Value::Int(right)) => Some(left.cmp(&right)),
        _ => match (as_float(left), as_float(right)) {
            (Some(left), Some(right)) => left.partial_cmp(&right),
            _ => return Some(false),
        },
    };
    Some(match comparison {
        Comparison::Equal => order.is_some_and(Ordering::is_eq),
        Comparison::NotEqual => !order.is_some_and(Ordering::is_eq),
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    })
}
