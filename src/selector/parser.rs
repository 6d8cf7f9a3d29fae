//! Recursive descent over the JMS grammar, refusing what could never have the right type.

use std::collections::HashSet;

use super::lexer::{Token, tokens};
use super::syntax::{Arithmetic, Comparison, Expr, Identifier, Kind};
use super::{Fault, MAX_SELECTOR_DEPTH};
use crate::topic::Like;

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];

pub(super) fn parse(text: &str) -> Result<Expr, Fault> {
    let mut parser = Parser { tokens: tokens(text)?, next: 0, depth: 0 };
    let condition = parser.typed(Kind::Condition, Parser::disjunction)?;
    match parser.peek() {
        Token::End => Ok(condition),
        _ => Err(parser.expected("AND, OR or the end")),
    }
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
}

type Parsed = Result<Expr, Fault>;

fn require(kind: Kind, expr: Expr, offset: usize) -> Parsed {
    match expr.kind() {
        Some(found) if found != kind => Err(Fault(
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

    fn eat(&mut self, fixed: &'static str) -> bool {
        let found = *self.peek() == Token::Fixed(fixed);
        self.next += usize::from(found);
        found
    }

    fn eat_one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(fixed, _)| self.eat(fixed)).map(|(_, meaning)| *meaning)
    }

    fn expect(&mut self, fixed: &'static str) -> Result<(), Fault> {
        if self.eat(fixed) { Ok(()) } else { Err(self.expected(fixed)) }
    }

    fn expected(&self, what: &str) -> Fault {
        let found = match self.peek() {
            Token::Fixed("NULL") => "NULL (write IS NULL to test for it)",
            Token::Fixed(text) | Token::Identifier(text) => text,
            Token::Text(_) => "a string",
            Token::Int(_) | Token::Float(_) => "a number",
            Token::End => "the end",
        };
        Fault(self.offset(), format!("expected {what}, found {found}"))
    }

    fn typed(&mut self, kind: Kind, rule: fn(&mut Self) -> Parsed) -> Parsed {
        let offset = self.offset();
        require(kind, rule(self)?, offset)
    }

    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_SELECTOR_DEPTH {
            return Err(Fault(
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
            return Ok(Expr::Compare(comparison, Box::new(operands)));
        }
        let subject = |keyword: &str| match &left {
            Expr::Identifier(identifier) => Ok(identifier.clone()),
            _ => Err(Fault(offset, format!("{keyword} needs a property or header on its left"))),
        };
        if self.eat("IS") {
            let negated = self.eat("NOT");
            self.expect("NULL")?;
            return Ok(Expr::IsNull { subject: subject("IS NULL")?, negated });
        }
        let negated = self.eat("NOT");
        if self.eat("IN") {
            Ok(Expr::In { subject: subject("IN")?, choices: self.choices()?, negated })
        } else if self.eat("LIKE") {
            Ok(Expr::Like { subject: subject("LIKE")?, pattern: self.pattern()?, negated })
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

    fn string(&mut self) -> Result<String, Fault> {
        let Token::Text(text) = self.peek().clone() else { return Err(self.expected("a string")) };
        self.next += 1;
        Ok(text)
    }

    fn choices(&mut self) -> Result<HashSet<String>, Fault> {
        self.expect("(")?;
        let mut choices = HashSet::from([self.string()?]);
        while self.eat(",") {
            choices.insert(self.string()?);
        }
        self.expect(")")?;
        Ok(choices)
    }

    fn pattern(&mut self) -> Result<Like, Fault> {
        let offset = self.offset();
        let pattern = self.string()?;
        let mut escape = None;
        if self.eat("ESCAPE") {
            let offset = self.offset();
            let one = self.string()?.parse::<char>();
            escape = Some(one.map_err(|_| Fault(offset, "ESCAPE takes one character".into()))?);
        }
        Like::with_escape(&pattern, escape).map_err(|error| Fault(offset, error.to_string()))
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
        let too_large = || Fault(self.offset(), format!("{value} does not fit in 64 bits"));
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
        self.next += 1;
        Ok(expr)
    }
}
