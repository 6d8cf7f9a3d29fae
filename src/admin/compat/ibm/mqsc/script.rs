//! Splits a script into commands, and a command into its keywords and their values. RACF's commands
//! have the same syntax.

use std::collections::BTreeMap;

use crate::text::excerpt;

/// Why a command cannot be read. What it quotes of the script is cut short.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("the script ends where this command was to go on")]
    CutShort,
    #[error("a keyword or a value should come at {0:?}")]
    WordExpected(String),
    #[error("{0:?} has typographic or double quotes; quote with '")]
    WrongQuotes(String),
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("a parenthesis is not closed")]
    OpenParenthesis,
    #[error("{0} is given twice")]
    Repeated(String),
    #[error("{0} needs a value in parentheses")]
    NoValue(String),
    #[error("{0} takes one value; quote one that has a blank or a comma")]
    SeveralValues(String),
    #[error("{0} is required")]
    Missing(String),
    #[error("{keyword} can be {}", .choices.join(" or "))]
    NotAChoice { keyword: String, choices: Vec<&'static str> },
    #[error("this command has no keyword {0}")]
    UnknownKeyword(String),
}

/// A keyword, with the values in its parentheses if it has any.
type Word = (String, Option<Vec<String>>);

/// One command, with its continuations joined.
#[derive(Debug, PartialEq, Eq)]
pub struct Statement {
    /// The number of its first line, counted from 1.
    pub line: usize,
    pub text: String,
    /// Its last line has a continuation mark, and the script ends there.
    pub is_cut_short: bool,
}

/// The commands of a script, up to END, EXIT or QUIT. A line that starts with `*` is a comment. A
/// `+` at the end of a line continues at the next line's first word, and a `-` at its start.
pub fn statements(script: &str) -> impl Iterator<Item = Statement> {
    // A carriage return alone ends a line too.
    let mut lines = (1..).zip(script.lines().flat_map(|line| line.split('\r')));
    let next = move || {
        let (line, mut part) =
            lines.find(|(_, line)| !line.starts_with('*') && !line.trim().is_empty())?;
        let (mut text, mut is_quoted) = (String::new(), false);
        loop {
            let (start, mark) = match part.trim_end().strip_suffix(['+', '-']) {
                Some(start) => (start, &part[start.len()..]),
                None => {
                    return Some(Statement {
                        line,
                        text: text + part.trim_end().trim_end_matches(';'),
                        is_cut_short: false,
                    });
                }
            };
            text.push_str(start);
            is_quoted ^= start.matches('\'').count() % 2 == 1;
            let Some((_, next)) = lines.find(|(_, line)| is_quoted || !line.starts_with('*'))
            else {
                return Some(Statement { line, text, is_cut_short: true });
            };
            part = if mark.starts_with('+') { next.trim_start() } else { next };
        }
    };
    let is_end = |text: &str| {
        ["END", "EXIT", "QUIT"].iter().any(|end| end.eq_ignore_ascii_case(text.trim()))
    };
    std::iter::from_fn(next).take_while(move |statement| !is_end(&statement.text))
}

impl Statement {
    /// The command's first two words, in upper case.
    pub fn head(&self) -> [String; 2] {
        let mut words = self
            .text
            .split(|c: char| c.is_whitespace() || "(,".contains(c))
            .filter(|word| !word.is_empty());
        [(); 2].map(|()| excerpt(words.next().unwrap_or_default()).to_uppercase())
    }

    pub fn words(&self) -> Result<Vec<Word>, SyntaxError> {
        if self.is_cut_short {
            return Err(SyntaxError::CutShort);
        }
        let (mut rest, mut words) = (self.text.as_str(), Vec::new());
        loop {
            rest = rest.trim_start_matches(is_separator);
            if rest.is_empty() {
                return Ok(words);
            }
            let (keyword, after) = unquoted(rest)?;
            let values;
            (values, rest) = match after.trim_start().strip_prefix('(') {
                Some(inside) => list(inside).map(|(values, rest)| (Some(values), rest))?,
                None => (None, after),
            };
            words.push((keyword, values));
        }
    }
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || c == ','
}

fn unquoted(text: &str) -> Result<(String, &str), SyntaxError> {
    let (word, rest) =
        text.split_at(text.find(|c| is_separator(c) || "()'".contains(c)).unwrap_or(text.len()));
    if word.is_empty() {
        Err(SyntaxError::WordExpected(excerpt(text).into()))
    } else if word.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}', '"']) {
        Err(SyntaxError::WrongQuotes(excerpt(word).into()))
    } else {
        Ok((word.to_uppercase(), rest))
    }
}

/// `text` starts after the opening quote.
fn quoted(mut text: &str) -> Result<(String, &str), SyntaxError> {
    let mut value = String::new();
    loop {
        let (part, rest) = text.split_once('\'').ok_or(SyntaxError::OpenQuote)?;
        value.push_str(part);
        let Some(more) = rest.strip_prefix('\'') else { return Ok((value, rest)) };
        value.push('\'');
        text = more;
    }
}

/// `text` starts after the opening parenthesis.
fn list(mut text: &str) -> Result<(Vec<String>, &str), SyntaxError> {
    let mut values = Vec::new();
    loop {
        text = text.trim_start_matches(is_separator);
        if let Some(rest) = text.strip_prefix(')') {
            return Ok((values, rest));
        } else if text.is_empty() {
            return Err(SyntaxError::OpenParenthesis);
        }
        let value;
        (value, text) = text.strip_prefix('\'').map_or_else(|| unquoted(text), quoted)?;
        values.push(value);
    }
}

/// Quotes a value for a script. `None` if it has a control character, which no script can hold.
pub fn quote(text: &str) -> Option<String> {
    (!text.contains(char::is_control)).then(|| format!("'{}'", text.replace('\'', "''")))
}

/// The keywords of a command. Each is taken out as it is read, so that what is left is unknown.
pub struct Operands(BTreeMap<String, Option<Vec<String>>>);

impl Operands {
    pub fn new(words: impl IntoIterator<Item = Word>) -> Result<Self, SyntaxError> {
        let mut operands = BTreeMap::new();
        for (keyword, values) in words {
            if operands.insert(keyword.clone(), values).is_some() {
                return Err(SyntaxError::Repeated(excerpt(&keyword).into()));
            }
        }
        Ok(Self(operands))
    }

    /// Whether the keyword is given with no value.
    pub fn flag(&mut self, keyword: &str) -> bool {
        matches!(self.0.get(keyword), Some(None)) && self.0.remove(keyword).is_some()
    }

    /// Whether REPLACE is given. NOREPLACE beside it wins, as the one that destroys nothing.
    pub fn replaces(&mut self) -> bool {
        self.flag("REPLACE") & !self.flag("NOREPLACE")
    }

    pub fn list(&mut self, keyword: &str) -> Result<Option<Vec<String>>, SyntaxError> {
        self.0
            .remove(keyword)
            .map(|values| values.ok_or(SyntaxError::NoValue(keyword.into())))
            .transpose()
    }

    /// The keyword's only value. Empty parentheses give an empty string.
    pub fn one(&mut self, keyword: &str) -> Result<Option<String>, SyntaxError> {
        match self.list(keyword)? {
            Some(values) if values.len() > 1 => Err(SyntaxError::SeveralValues(keyword.into())),
            values => Ok(values.map(|mut values| values.pop().unwrap_or_default())),
        }
    }

    pub fn required(&mut self, keyword: &str) -> Result<String, SyntaxError> {
        self.one(keyword)?.ok_or(SyntaxError::Missing(keyword.into()))
    }

    /// The keyword's value, which must be one of `choices`. The first choice is the default.
    pub fn choice(
        &mut self,
        keyword: &str,
        choices: &[&'static str],
    ) -> Result<&'static str, SyntaxError> {
        let given = self.one(keyword)?;
        let found = choices
            .iter()
            .find(|choice| given.as_ref().is_none_or(|given| choice.eq_ignore_ascii_case(given)));
        found
            .copied()
            .ok_or(SyntaxError::NotAChoice { keyword: keyword.into(), choices: choices.into() })
    }

    /// Takes all remaining keywords that have no value.
    pub fn flags(&mut self) -> Vec<String> {
        self.0.extract_if(.., |_, values| values.is_none()).map(|(keyword, _)| keyword).collect()
    }

    /// Refuses the command if it has a keyword that nothing has read.
    pub fn finish(self) -> Result<(), SyntaxError> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |keyword| Err(SyntaxError::UnknownKeyword(excerpt(keyword).into())))
    }
}
