//! The syntax tree of a selector. A chain of operators such as `a OR b OR c` is one list, so only
//! nesting makes the tree deep.

use std::collections::HashSet;

use super::ids::IdHeader;
use crate::topic::Like;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// A JMS header, or a property by its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identifier {
    DeliveryMode,
    Priority,
    Id(IdHeader),
    Timestamp,
    Expiration,
    Type,
    DeliveryCount,
    Property(String),
}

impl Identifier {
    pub fn new(name: &str) -> Self {
        match name {
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSPriority" => Self::Priority,
            "JMSMessageID" => Self::Id(IdHeader::Message),
            "JMSTimestamp" => Self::Timestamp,
            "JMSExpiration" => Self::Expiration,
            "JMSCorrelationID" => Self::Id(IdHeader::Correlation),
            "JMSType" => Self::Type,
            "JMSXDeliveryCount" => Self::DeliveryCount,
            _ => Self::Property(name.to_owned()),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Expr {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Identifier(Identifier),
    Or(Vec<Expr>),
    And(Vec<Expr>),
    Not(Box<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// The first operand, then each operator with its operand, from left to right.
    Calculate(Box<Expr>, Vec<(Arithmetic, Expr)>),
    /// The value, the lower bound and the upper bound.
    Between {
        operands: Box<[Expr; 3]>,
        negated: bool,
    },
    In {
        subject: Identifier,
        choices: HashSet<String>,
        negated: bool,
    },
    Like {
        subject: Identifier,
        pattern: Like,
        negated: bool,
    },
    /// `=`, `<>` or IN, between an id and strings. `choices` holds every id that the strings stand
    /// for.
    IdIn {
        header: IdHeader,
        choices: HashSet<Vec<u8>>,
        negated: bool,
    },
    /// LIKE on an id, with a pattern that is also tried on the id's JMS spelling.
    IdLike {
        header: IdHeader,
        pattern: Like,
        negated: bool,
    },
    IsNull {
        subject: Identifier,
        negated: bool,
    },
}

/// What is known of an expression's type before there is a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Condition,
    Number,
    Text,
}

impl Kind {
    pub fn described(self) -> &'static str {
        match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::Text => "a string",
        }
    }
}

impl Expr {
    pub fn comparison(comparison: Comparison, operands: [Self; 2]) -> Self {
        match (comparison, &operands) {
            (
                Comparison::Equal | Comparison::NotEqual,
                [Self::Identifier(Identifier::Id(header)), Self::Text(text)]
                | [Self::Text(text), Self::Identifier(Identifier::Id(header))],
            ) => Self::IdIn {
                header: *header,
                choices: header.meanings(text).collect(),
                negated: comparison == Comparison::NotEqual,
            },
            _ => Self::Compare(comparison, Box::new(operands)),
        }
    }

    pub fn membership(subject: Identifier, choices: HashSet<String>, negated: bool) -> Self {
        let Identifier::Id(header) = subject else { return Self::In { subject, choices, negated } };
        let choices = choices.iter().flat_map(|choice| header.meanings(choice)).collect();
        Self::IdIn { header, choices, negated }
    }

    /// Returns `None` for an identifier, whose type depends on the message.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Identifier(_) => None,
            Self::Int(_) | Self::Float(_) | Self::Calculate(..) => Some(Kind::Number),
            Self::Text(_) => Some(Kind::Text),
            _ => Some(Kind::Condition),
        }
    }
}
