//! Three-valued evaluation: `None` and [`Value::Null`] are *unknown*.
//!
//! As JMS says, an absent operand makes an operation unknown, and comparing values of unlike types
//! is false.

use std::cmp::Ordering;

use super::syntax::{Arithmetic, Comparison, Expr, Identifier};
use crate::message::{Field, Message, Value};

pub fn truth(expr: &Expr, message: &Message<'_>) -> Option<bool> {
    let each = |operand| truth(operand, message);
    let test_text = |subject, test: &dyn Fn(&str) -> bool| match look_up(subject, message) {
        Value::Null => None,
        Value::Text(text) => Some(test(text)),
        _ => Some(false),
    };
    match expr {
        Expr::Or(operands) => decided_by(true, operands.iter().map(each)),
        Expr::And(operands) => decided_by(false, operands.iter().map(each)),
        Expr::Not(operand) => each(operand).map(|truth| !truth),
        Expr::Compare(comparison, operands) => {
            compare(value(&operands[0], message), *comparison, value(&operands[1], message))
        }
        Expr::Between { operands, negated } => {
            let [subject, low, high] = operands.each_ref().map(|operand| value(operand, message));
            let tests = match negated {
                false => [(Comparison::GreaterOrEqual, low), (Comparison::LessOrEqual, high)],
                true => [(Comparison::Less, low), (Comparison::Greater, high)],
            };
            let results = tests.into_iter().map(|(test, bound)| compare(subject, test, bound));
            decided_by(*negated, results)
        }
        Expr::In { subject, choices, negated } => {
            test_text(subject, &|text| choices.contains(text) != *negated)
        }
        Expr::Like { subject, pattern, negated } => {
            test_text(subject, &|text| pattern.matches(text) != *negated)
        }
        Expr::IsNull { subject, negated } => {
            Some(matches!(look_up(subject, message), Value::Null) != *negated)
        }
        Expr::Bool(flag) => Some(*flag),
        Expr::Identifier(identifier) => match look_up(identifier, message) {
            Value::Bool(flag) => Some(flag),
            _ => None,
        },
        Expr::Int(_) | Expr::Float(_) | Expr::Text(_) | Expr::Calculate(..) => None,
    }
}

/// OR when `decisive` is true, AND when it is false.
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

fn value<'a>(expr: &'a Expr, message: &Message<'a>) -> Value<'a> {
    match expr {
        Expr::Int(number) => Value::Int(*number),
        Expr::Float(number) => Value::Float(*number),
        Expr::Text(text) => Value::Text(text),
        Expr::Identifier(identifier) => look_up(identifier, message),
        Expr::Calculate(first, rest) => {
            rest.iter().fold(value(first, message), |left, (operator, right)| {
                calculate(left, *operator, value(right, message)).unwrap_or(Value::Null)
            })
        }
        _ => truth(expr, message).map_or(Value::Null, Value::Bool),
    }
}

fn look_up<'a>(identifier: &Identifier, message: &Message<'a>) -> Value<'a> {
    let found = match identifier {
        Identifier::Property(name) => message.property(name),
        Identifier::DeliveryMode if message.class.persistent => Some(Value::Text("PERSISTENT")),
        Identifier::DeliveryMode => Some(Value::Text("NON_PERSISTENT")),
        Identifier::Priority => Some(Value::Int(message.class.priority.get().into())),
        Identifier::Timestamp => Some(Value::Int(message.time.0 as i64)),
        Identifier::Expiration => {
            Some(Value::Int(message.expiry.unless_never().unwrap_or(0) as i64))
        }
        Identifier::MessageId | Identifier::CorrelationId | Identifier::Type => {
            message.fields().find_map(|field| match (identifier, field) {
                (Identifier::MessageId, Field::Id(text))
                | (Identifier::Type, Field::Type(text)) => Some(Value::Text(text)),
                (Identifier::CorrelationId, Field::CorrelationId(bytes)) => {
                    Some(str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text))
                }
                _ => None,
            })
        }
    };
    found.unwrap_or(Value::Null)
}

fn promoted(value: Value<'_>) -> Option<f64> {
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
    let (left, right) = (promoted(left)?, promoted(right)?);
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
        _ => match (promoted(left), promoted(right)) {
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
