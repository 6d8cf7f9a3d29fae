//! Finds, among many selectors, the few that can select a message.
//!
//! It takes a selector that can be true only if one header or property has one of some values, such as
//! `id = 17`, `region IN ('a', 'b') AND size > 3` or `id = 1 OR id = 2`.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::Selector;
use super::evaluate::{Candidate, id, look_up};
use super::syntax::{Comparison, Expr, Identifier};
use crate::message::{Message, Value};

/// A value in a form that is the same for all the values that it equals.
#[derive(Hash)]
enum Constant<'a> {
    Bool(bool),
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Constant<'a> {
    fn of(value: Value<'a>) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(number) => Self::Number((number as f64).to_bits()),
            // Adding zero makes -0 into 0.
            Value::Float(number) => Self::Number((number + 0.0).to_bits()),
            Value::Text(text) => Self::Bytes(text.as_bytes()),
            Value::Bytes(bytes) => Self::Bytes(bytes),
        })
    }

    fn of_literal(literal: &'a Expr) -> Option<Self> {
        Self::of(match literal {
            Expr::Bool(flag) => Value::Bool(*flag),
            Expr::Int(number) => Value::Int(*number),
            Expr::Float(number) => Value::Float(*number),
            Expr::Text(text) => Value::Text(text),
            _ => return None,
        })
    }
}

/// The condition is true only if, for one of these pairs, the identifier has that value.
fn required(condition: &Expr) -> Option<Vec<(Identifier, Constant<'_>)>> {
    let pairs = match condition {
        Expr::And(operands) => return operands.iter().find_map(required),
        Expr::Or(operands) => {
            let each = operands.iter().map(required).collect::<Option<Vec<_>>>()?;
            each.into_iter().flatten().collect()
        }
        Expr::Compare(Comparison::Equal, operands) => match &**operands {
            [Expr::Identifier(subject), literal] | [literal, Expr::Identifier(subject)] => {
                vec![(subject.clone(), Constant::of_literal(literal)?)]
            }
            _ => return None,
        },
        Expr::In { subject, choices, negated: false } => {
            choices.iter().map(|text| (subject.clone(), Constant::Bytes(text.as_bytes()))).collect()
        }
        Expr::IdIn { header, choices, negated: false } => {
            choices.iter().map(|id| (Identifier::Id(*header), Constant::Bytes(id))).collect()
        }
        _ => return None,
    };
    Some(pairs)
}

/// Numbers that stand for selectors, by the values that those require.
#[derive(Default)]
pub struct SelectorIndex {
    /// The keys of each inner map are hashes. A collision only adds a candidate.
    by_identifier: HashMap<Identifier, HashMap<u64, Vec<u32>>>,
    hasher: RandomState,
    entries: usize,
}

impl SelectorIndex {
    /// Adds `number` for all these selectors, and returns `true`. If the index cannot take one of them,
    /// it adds nothing.
    pub fn insert<'a>(
        &mut self,
        selectors: impl Iterator<Item = &'a Selector>,
        number: u32,
    ) -> bool {
        let each = selectors.map(|selector| required(&selector.condition));
        let Some(each) = each.collect::<Option<Vec<_>>>() else { return false };
        for (identifier, constant) in each.into_iter().flatten() {
            let by_value = self.by_identifier.entry(identifier).or_default();
            by_value.entry(self.hasher.hash_one(constant)).or_default().push(number);
            self.entries += 1;
        }
        true
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        80 * self.entries
    }

    /// The numbers of all the selectors that select a message for its first delivery, and of some
    /// that do not. A number may come more than once.
    pub fn candidates(&self, message: &Message<'_>) -> impl Iterator<Item = u32> {
        let found = self.by_identifier.iter().filter_map(move |(identifier, by_value)| {
            let constant = match identifier {
                Identifier::Id(header) => Constant::Bytes(id(*header, message)?),
                _ => Constant::of(look_up(identifier, &Candidate { message, redeliveries: 0 }))?,
            };
            by_value.get(&self.hasher.hash_one(constant))
        });
        found.flatten().copied()
    }
}
