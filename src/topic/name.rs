//! A topic is a list of levels. Clients spell it dotted, `sales.usa`, or slashed, `sales/usa`.
//!
//! In the internal spelling the levels are joined by NUL, which neither of the others allows. So a
//! level may hold a dot or a slash, and two topics are equal if their bytes are.

use std::fmt::{self, Write};

use super::like::{LikeError, write_escaped};

pub const MAX_NAME_BYTES: usize = 65_535;
pub const MAX_LEVELS: usize = 128;
const SEPARATOR: char = '\0';

/// Why a topic name or a pattern is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the topic name is empty")]
    Empty,
    #[error("the topic name has {0} bytes; the limit is {MAX_NAME_BYTES}")]
    TooLong(usize),
    #[error("the topic name has more than {MAX_LEVELS} levels")]
    TooDeep,
    #[error("the topic name holds a NUL character")]
    Nul,
    #[error("the topic name ends in a lone backslash; write \\\\ for a backslash")]
    LoneBackslash,
    #[error("in a topic filter, + must be a whole level and # must be the whole last level")]
    MisplacedWildcard,
    #[error(transparent)]
    Like(#[from] LikeError),
}

/// A borrowed, valid topic name. It displays in the dotted spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic<'a>(&'a str);

impl<'a> Topic<'a> {
    /// Checks a name in the internal spelling, as read from a link or the store.
    pub fn from_internal(text: &'a str) -> Result<Self, NameError> {
        check_size(text.len())?;
        let too_deep = text.len() >= MAX_LEVELS && text.split(SEPARATOR).count() > MAX_LEVELS;
        if too_deep { Err(NameError::TooDeep) } else { Ok(Self(text)) }
    }

    /// Wraps a name that [`Self::from_internal`] has already checked.
    pub(crate) fn from_internal_unchecked(text: &'a str) -> Self {
        Self(text)
    }

    pub fn internal(self) -> &'a str {
        self.0
    }

    pub fn levels(self) -> impl Iterator<Item = &'a str> + Clone {
        self.0.split(SEPARATOR)
    }

    /// The first level.
    pub fn root(self) -> &'a str {
        let end = self.0.bytes().position(|byte| byte == SEPARATOR as u8);
        &self.0[..end.unwrap_or(self.0.len())]
    }

    pub fn slashed(self) -> String {
        self.0.replace(SEPARATOR, "/")
    }

    /// Appends the slashed spelling, with `/`, `+` and `#` inside a level written as `%2F` and so on.
    pub fn write_slashed_escaped(self, name: &mut String) {
        for c in self.0.chars() {
            match c {
                SEPARATOR => name.push('/'),
                '/' | '+' | '#' => _ = write!(name, "%{:02X}", c as u8),
                _ => name.push(c),
            }
        }
    }

    /// This topic, then its parent, and so on up to its root.
    pub fn self_and_ancestors(self) -> impl Iterator<Item = Self> {
        let above = self.0.rmatch_indices(SEPARATOR).map(move |(end, _)| Self(&self.0[..end]));
        std::iter::once(self).chain(above.filter(|topic| !topic.0.is_empty()))
    }

    pub fn to_buf(self) -> TopicBuf {
        TopicBuf(self.0.to_owned())
    }
}

impl fmt::Display for Topic<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, level) in self.levels().enumerate() {
            if index > 0 {
                f.write_char('.')?;
            }
            write_escaped(f, level, "\\.")?;
        }
        Ok(())
    }
}

/// An owned, valid topic name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicBuf(String);

impl TopicBuf {
    /// Reads `sales.usa`. A backslash makes the next character part of the level.
    pub fn dotted(text: &str) -> Result<Self, NameError> {
        check_spelling(text)?;
        let mut name = String::with_capacity(text.len());
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            name.push(match c {
                '\\' => chars.next().ok_or(NameError::LoneBackslash)?,
                '.' => SEPARATOR,
                _ => c,
            });
        }
        Self::checked(name)
    }

    /// Reads `sales/usa`.
    pub fn slashed(text: &str) -> Result<Self, NameError> {
        check_spelling(text)?;
        Self::checked(text.replace('/', "\0"))
    }

    /// As [`Self::slashed`], but reusing the allocation. After an error, `self` may hold an invalid
    /// name.
    pub fn set_slashed(&mut self, text: &str) -> Result<(), NameError> {
        check_spelling(text)?;
        self.0.clear();
        self.0.extend(text.chars().map(|c| if c == '/' { SEPARATOR } else { c }));
        Topic::from_internal(&self.0).map(drop)
    }

    pub fn from_levels<'a>(levels: impl IntoIterator<Item = &'a str>) -> Result<Self, NameError> {
        Self::checked(levels.into_iter().collect::<Vec<_>>().join("\0"))
    }

    fn checked(name: String) -> Result<Self, NameError> {
        Topic::from_internal(&name)?;
        Ok(Self(name))
    }

    pub fn as_topic(&self) -> Topic<'_> {
        Topic(&self.0)
    }
}

impl fmt::Display for TopicBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_topic().fmt(f)
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), NameError> {
    match bytes {
        0 => Err(NameError::Empty),
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(NameError::TooLong(bytes)),
    }
}

/// Checks a name before its escapes are removed. Escapes can double a name's length, so this
/// refuses only text of more than twice the limit, and text with a NUL.
pub(super) fn check_spelling(text: &str) -> Result<(), NameError> {
    if text.len() > 2 * MAX_NAME_BYTES {
        Err(NameError::TooLong(text.len()))
    } else if text.contains(SEPARATOR) {
        Err(NameError::Nul)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn both_spellings_name_one_topic() {
        assert_eq!(TopicBuf::dotted("sales.usa"), TopicBuf::slashed("sales/usa"));
        assert_eq!(TopicBuf::slashed("m/d.e").unwrap().to_string(), r"m.d\.e");
    }

    #[test]
    fn names_past_a_limit_are_refused() {
        assert_eq!(TopicBuf::dotted(""), Err(NameError::Empty));
        assert_eq!(TopicBuf::dotted("a\0b"), Err(NameError::Nul));
        assert_eq!(TopicBuf::dotted("a\\"), Err(NameError::LoneBackslash));
        assert!(TopicBuf::dotted(&"a".repeat(65_535)).is_ok());
        assert_eq!(TopicBuf::dotted(&"a".repeat(65_536)), Err(NameError::TooLong(65_536)));
        assert!(TopicBuf::dotted(&".".repeat(127)).is_ok());
        assert_eq!(TopicBuf::dotted(&".".repeat(128)), Err(NameError::TooDeep));
    }

    proptest! {
        #![proptest_config(seeded(1000))]
        #[test]
        fn a_slashed_name_survives_the_dotted_spelling(text in r"[a./\\%é]{1,12}") {
            let dotted = TopicBuf::slashed(&text).unwrap().to_string();
            prop_assert_eq!(TopicBuf::dotted(&dotted).unwrap().as_topic().slashed(), text);
        }
    }
}
