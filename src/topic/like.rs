//! SQL LIKE patterns: `%` is any run of characters and `_` is any one.
//!
//! Each piece between two `%`s is matched at the leftmost place that fits and is never tried again,
//! so there is no exponential backtracking.

use std::fmt::{self, Write};

/// The longest piece with a `_` between two `%`s. Such a piece is tried at each place in turn, so
/// its length multiplies the cost.
const MAX_SEARCHED_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LikeError {
    #[error("the pattern ends in its escape character")]
    LoneEscape,
    #[error("between two %, a pattern with _ in it has at most {MAX_SEARCHED_BYTES} bytes")]
    TooCostly,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Atom {
    Text(String),
    AnyChar,
}

/// A part of the pattern with no `%` in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Piece(Vec<Atom>);

impl Piece {
    fn push(&mut self, c: char) {
        match self.0.last_mut() {
            Some(Atom::Text(text)) => text.push(c),
            _ => self.0.push(Atom::Text(c.into())),
        }
    }

    fn is_too_costly_to_find(&self) -> bool {
        let bytes = |atom: &Atom| if let Atom::Text(text) = atom { text.len() } else { 1 };
        self.0.len() > 1 && self.0.iter().map(bytes).sum::<usize>() > MAX_SEARCHED_BYTES
    }

    fn leading_text(&self) -> &str {
        match self.0.first() {
            Some(Atom::Text(text)) => text,
            _ => "",
        }
    }

    fn strip_prefix<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_fold(text, |rest, atom| match atom {
            Atom::Text(literal) => rest.strip_prefix(literal.as_str()),
            Atom::AnyChar => rest.strip_prefix(|_| true),
        })
    }

    fn strip_suffix<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().rev().try_fold(text, |rest, atom| match atom {
            Atom::Text(literal) => rest.strip_suffix(literal.as_str()),
            Atom::AnyChar => rest.strip_suffix(|_| true),
        })
    }

    /// The text after the leftmost place where this piece matches.
    fn skip_past<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = &text[text.find(self.leading_text())?..];
            if let Some(rest) = self.strip_prefix(text) {
                return Some(rest);
            }
            text = text.strip_prefix(|_| true)?;
        }
    }
}

/// A compiled LIKE pattern.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Like {
    first: Piece,
    /// The piece after each `%`.
    rest: Vec<Piece>,
}

impl Like {
    /// Compiles a pattern whose escape character is the backslash.
    pub fn new(pattern: &str) -> Result<Self, LikeError> {
        Self::with_escape(pattern, Some('\\'))
    }

    /// Compiles a pattern in which `escape` makes the next character literal.
    pub fn with_escape(pattern: &str, escape: Option<char>) -> Result<Self, LikeError> {
        let mut like = Self::default();
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            let in_run_of_percents = like.rest.last().is_some_and(|piece| piece.0.is_empty());
            let piece = like.rest.last_mut().unwrap_or(&mut like.first);
            match c {
                _ if Some(c) == escape => piece.push(chars.next().ok_or(LikeError::LoneEscape)?),
                '%' if in_run_of_percents => {}
                '%' => like.rest.push(Piece::default()),
                '_' => piece.0.push(Atom::AnyChar),
                _ => piece.push(c),
            }
        }
        let mut middle = like.rest.iter().rev().skip(1);
        if middle.any(Piece::is_too_costly_to_find) { Err(LikeError::TooCostly) } else { Ok(like) }
    }

    /// The pattern `%`.
    pub fn any() -> Self {
        Self { first: Piece::default(), rest: vec![Piece::default()] }
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(text) = self.first.strip_prefix(text) else { return false };
        let Some((last, middle)) = self.rest.split_last() else { return text.is_empty() };
        last.strip_suffix(text)
            .and_then(|text| middle.iter().try_fold(text, |text, piece| piece.skip_past(text)))
            .is_some()
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> &str {
        self.first.leading_text()
    }

    /// The only text that matches, if the pattern has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        (self.rest.is_empty() && !self.first.0.contains(&Atom::AnyChar)).then(|| self.prefix())
    }

    /// The pattern as text, with each `_` taken literally. Returns `None` if it has a `%`.
    pub(super) fn plain_text(&self) -> Option<String> {
        fn text(atom: &Atom) -> &str {
            if let Atom::Text(text) = atom { text } else { "_" }
        }
        self.rest.is_empty().then(|| self.first.0.iter().map(text).collect())
    }

    /// Writes the pattern with backslash escapes. The characters in `special` are escaped too.
    pub(super) fn write(&self, out: &mut impl Write, special: &str) -> fmt::Result {
        for (index, piece) in std::iter::once(&self.first).chain(&self.rest).enumerate() {
            if index > 0 {
                out.write_char('%')?;
            }
            for atom in &piece.0 {
                match atom {
                    Atom::Text(text) => write_escaped(out, text, &["\\%_", special].concat())?,
                    Atom::AnyChar => out.write_char('_')?,
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Like {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "")
    }
}

pub(super) fn write_escaped(out: &mut impl Write, text: &str, special: &str) -> fmt::Result {
    text.chars().try_for_each(|c| {
        if special.contains(c) {
            out.write_char('\\')?;
        }
        out.write_char(c)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    fn by_definition(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..])),
            ['_', rest @ ..] => !text.is_empty() && by_definition(rest, &text[1..]),
            ['\\', c, rest @ ..] | [c, rest @ ..] => {
                text.first() == Some(c) && by_definition(rest, &text[1..])
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(4000))]
        #[test]
        fn agrees_with_the_definition(pattern in r"(a|é|%|_|\\%|\\_){0,7}", text in "[aé%_]{0,7}") {
            let like = Like::new(&pattern).unwrap();
            let (p, t): (Vec<_>, Vec<_>) = (pattern.chars().collect(), text.chars().collect());
            prop_assert_eq!(like.matches(&text), by_definition(&p, &t));
            prop_assert_eq!(Like::new(&like.to_string()), Ok(like));
        }
    }

    #[test]
    fn a_pattern_that_would_backtrack_for_ever_gets_an_answer() {
        let like = Like::new(&format!("{}%b%", "%a".repeat(5000))).unwrap();
        assert!(!like.matches(&"a".repeat(60_000)));
    }

    #[test]
    fn a_lone_escape_and_a_quadratic_search_are_refused() {
        assert_eq!(Like::new("a\\"), Err(LikeError::LoneEscape));
        assert_eq!(Like::new(&format!("%{}x%", "_".repeat(256))), Err(LikeError::TooCostly));
        assert!(Like::new(&format!("{0}%{1}%{0}", "_".repeat(999), "x".repeat(999))).is_ok());
    }
}
