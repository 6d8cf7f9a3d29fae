//! A parsed selector. Chains of one operator are lists, so only nesting makes the tree deep.

use std::collections::HashSet;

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

#[derive(Clone, Debug)]
pub enum Identifier {
    DeliveryMode,
    Priority,
    MessageId,
    Timestamp,
    Expiration,
    CorrelationId,
    Type,
    Property(String),
}

impl Identifier {
    pub fn new(name: &str) -> Self {
        match name {
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSPriority" => Self::Priority,
            "JMSMessageID" => Self::MessageId,
            "JMSTimestamp" => Self::Timestamp,
            "JMSExpiration" => Self::Expiration,
            "JMSCorrelationID" => Self::CorrelationId,
            "JMSType" => Self::Type,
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
    /// `None` for an identifier, whose type the message decides.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Identifier(_) => None,
            Self::Int(_) | Self::Float(_) | Self::Calculate(..) => Some(Kind::Number),
            Self::Text(_) => Some(Kind::Text),
            _ => Some(Kind::Condition),
        }
    }
}
