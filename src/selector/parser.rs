//! A recursive-descent parser for the JMS grammar. It also refuses an expression whose type is
//! wrong for every message, such as `a < 'x'`.

use std::collections::HashSet;

use super::error::SyntaxError;
use super::ids::is_jms_pattern;
use super::lexer::{Token, tokens};
use super::syntax::{Arithmetic, Comparison, Expr, Identifier, Kind};
use crate::topic::Like;

pub const MAX_SELECTOR_DEPTH: usize = 64;

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];

/// Returns the condition, and whether it names `JMSXDeliveryCount`.
pub(super) fn parse(text: &str) -> Result<(Expr, bool), SyntaxError> {
    let mut parser =
        Parser { tokens: tokens(text)?, next: 0, depth: 0, uses_delivery_count: false };
    let condition = parser.typed(Kind::Condition, Parser::disjunction)?;
    match parser.peek() {
        Token::End => Ok((condition, parser.uses_delivery_count)),
        _ => Err(parser.expected("AND, OR or the end")),
    }
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    uses_delivery_count: bool,
}

type Parsed = Result<Expr, SyntaxError>;

fn require(kind: Kind, expr: Expr, offset: usize) -> Parsed {
    match expr.kind() {
        Some(found) if found != kind => Err(SyntaxError(
            offset,
            format!("expected {}, found {}", kind.described(), found.described()),
        )),
        _ => Ok(expr),
    }
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].1
    }

    fn offset(&self) -> usize {
        self.tokens[self.next].0
    }

    /// Consumes the next token if it is this keyword or symbol.
    fn eat(&mut self, fixed: &'static str) -> bool {
        let found = *self.peek() == Token::Fixed(fixed);
        self.next += usize::from(found);
        found
    }

    fn eat_one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(fixed, _)| self.eat(fixed)).map(|(_, meaning)| *meaning)
    }

    fn expect(&mut self, fixed: &'static str) -> Result<(), SyntaxError> {
        if self.eat(fixed) { Ok(()) } else { Err(self.expected(fixed)) }
    }

    fn expected(&self, what: &str) -> SyntaxError {
        let found = match self.peek() {
            Token::Fixed("NULL") => "NULL (write IS NULL to test for it)",
            Token::Fixed(text) | Token::Identifier(text) => text,
            Token::Text(_) => "a string",
            Token::Int(_) | Token::Float(_) => "a number",
            Token::End => "the end",
        };
        SyntaxError(self.offset(), format!("expected {what}, found {found}"))
    }

    /// Parses by `rule`, and requires the result to be of this kind.
    fn typed(&mut self, kind: Kind, rule: fn(&mut Self) -> Parsed) -> Parsed {
        let offset = self.offset();
        require(kind, rule(self)?, offset)
    }

    /// Parses by `rule` one level deeper. The limit on depth protects the stack.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_SELECTOR_DEPTH {
            return Err(SyntaxError(
                self.offset(),
                format!("nested more than {MAX_SELECTOR_DEPTH} deep"),
            ));
        }
        self.depth += 1;
        let expr = rule(self);
        self.depth -= 1;
        expr
    }

    fn disjunction(&mut self) -> Parsed {
        self.logical("OR", Self::conjunction, Expr::Or)
    }

    fn conjunction(&mut self) -> Parsed {
        self.logical("AND", Self::negation, Expr::And)
    }

    fn logical(
        &mut self,
        keyword: &'static str,
        operand: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Parsed {
        let offset = self.offset();
        let first = operand(self)?;
        if *self.peek() != Token::Fixed(keyword) {
            return Ok(first);
        }
        let mut operands = vec![require(Kind::Condition, first, offset)?];
        while self.eat(keyword) {
            operands.push(self.typed(Kind::Condition, operand)?);
        }
        Ok(join(operands))
    }

    fn negation(&mut self) -> Parsed {
        if !self.eat("NOT") {
            return self.predicate();
        }
        let operand = self.nested(|parser| parser.typed(Kind::Condition, Self::negation))?;
        Ok(Expr::Not(Box::new(operand)))
    }

    fn predicate(&mut self) -> Parsed {
        let offset = self.offset();
        let left = self.sum()?;
        if let Some(comparison) = self.eat_one_of(&COMPARISONS) {
            let operands = if matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
                [left, self.sum()?]
            } else {
                [require(Kind::Number, left, offset)?, self.typed(Kind::Number, Self::sum)?]
            };
            return Ok(Expr::comparison(comparison, operands));
        }
        let subject = |keyword: &str| match &left {
            Expr::Identifier(identifier) => Ok(identifier.clone()),
            _ => Err(SyntaxError(
                offset,
                format!("{keyword} needs a property or header on its left"),
            )),
        };
        if self.eat("IS") {
            let negated = self.eat("NOT");
            self.expect("NULL")?;
            return Ok(Expr::IsNull { subject: subject("IS NULL")?, negated });
        }
        let negated = self.eat("NOT");
        if self.eat("IN") {
            Ok(Expr::membership(subject("IN")?, self.choices()?, negated))
        } else if self.eat("LIKE") {
            self.like(subject("LIKE")?, negated)
        } else if self.eat("BETWEEN") {
            let value = require(Kind::Number, left, offset)?;
            let low = self.typed(Kind::Number, Self::sum)?;
            self.expect("AND")?;
            let high = self.typed(Kind::Number, Self::sum)?;
            Ok(Expr::Between { operands: Box::new([value, low, high]), negated })
        } else if negated {
            Err(self.expected("BETWEEN, IN or LIKE"))
        } else {
            Ok(left)
        }
    }

    fn string(&mut self) -> Result<String, SyntaxError> {
        let Token::Text(text) = self.peek().clone() else { return Err(self.expected("a string")) };
        self.next += 1;
        Ok(text)
    }

    fn choices(&mut self) -> Result<HashSet<String>, SyntaxError> {
        self.expect("(")?;
        let mut choices = HashSet::from([self.string()?]);
        while self.eat(",") {
            choices.insert(self.string()?);
        }
        self.expect(")")?;
        Ok(choices)
    }

    fn like(&mut self, subject: Identifier, negated: bool) -> Parsed {
        let offset = self.offset();
        let text = self.string()?;
        let mut escape = None;
        if self.eat("ESCAPE") {
            let offset = self.offset();
            let one = self.string()?.parse::<char>();
            escape =
                Some(one.map_err(|_| SyntaxError(offset, "ESCAPE takes one character".into()))?);
        }
        let pattern = Like::with_escape(&text, escape)
            .map_err(|error| SyntaxError(offset, error.to_string()))?;
        Ok(match subject {
            Identifier::Id(header) if is_jms_pattern(&text) => {
                Expr::IdLike { header, pattern, negated }
            }
            _ => Expr::Like { subject, pattern, negated },
        })
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&[("+", Arithmetic::Add), ("-", Arithmetic::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic(&[("*", Arithmetic::Multiply), ("/", Arithmetic::Divide)], Self::signed)
    }

    fn arithmetic(
        &mut self,
        operators: &[(&'static str, Arithmetic)],
        operand: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let offset = self.offset();
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.eat_one_of(operators) {
            rest.push((operator, self.typed(Kind::Number, operand)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(Expr::Calculate(Box::new(require(Kind::Number, first, offset)?), rest))
    }

    fn signed(&mut self) -> Parsed {
        let Some(sign) = self.eat_one_of(&[("+", 1), ("-", -1)]) else { return self.primary() };
        if let Token::Int(value) = *self.peek() {
            return self.integer(i128::from(sign) * value);
        }
        let operand = self.nested(|parser| parser.typed(Kind::Number, Self::signed))?;
        Ok(Expr::Calculate(Box::new(Expr::Int(sign)), vec![(Arithmetic::Multiply, operand)]))
    }

    fn integer(&mut self, value: i128) -> Parsed {
        let too_large = || SyntaxError(self.offset(), format!("{value} does not fit in 64 bits"));
        let value = value.try_into().map_err(|_| too_large())?;
        self.next += 1;
        Ok(Expr::Int(value))
    }

    fn primary(&mut self) -> Parsed {
        if self.eat("(") {
            let inner = self.nested(Self::disjunction)?;
            self.expect(")")?;
            return Ok(inner);
        }
        let expr = match self.peek() {
            Token::Int(value) => return self.integer(*value),
            Token::Float(value) => Expr::Float(*value),
            Token::Text(text) => Expr::Text(text.clone()),
            Token::Fixed("TRUE") => Expr::Bool(true),
            Token::Fixed("FALSE") => Expr::Bool(false),
            Token::Identifier(name) => Expr::Identifier(Identifier::new(name)),
            _ => return Err(self.expected("a value")),
        };
        self.uses_delivery_count |= matches!(expr, Expr::Identifier(Identifier::DeliveryCount));
        self.next += 1;
        Ok(expr)
    }
}
