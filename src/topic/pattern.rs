//! What a subscription asks for: a dotted pattern or an MQTT filter, in one form.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;

use super::like::{Like, write_escaped};
use super::name::{MAX_LEVELS, NameError, Topic, TopicBuf, check_size, check_spelling};

/// The characters that a level of an MQTT filter cannot hold.
const FILTER_SYNTAX: [char; 3] = ['/', '+', '#'];

/// One level of a pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    Literal(Box<str>),
    Like(Box<Like>),
}

impl Level {
    pub(super) fn matches(&self, level: &str) -> bool {
        match self {
            Self::Literal(literal) => **literal == *level,
            Self::Like(like) => like.matches(level),
        }
    }

    /// The level as text, with `_` taken literally, since in a name it is rarely meant as a
    /// wildcard. Returns `None` if the level has any other wildcard.
    fn plain_text(&self) -> Option<String> {
        match self {
            Self::Literal(literal) => Some(literal.to_string()),
            Self::Like(like) => like.plain_text(),
        }
    }

    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(literal) => Some(literal),
            Self::Like(_) => None,
        }
    }
}

/// How a pattern treats a topic that has more or fewer levels than the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    /// Only the levels that both have are compared, as in every dotted subscription.
    Related,
    /// The topic must have the same number of levels, as in an MQTT filter.
    Exact,
    /// The topic may have more levels, as in an MQTT filter that ends in `#`.
    Subtree,
}

/// The topics that a subscription matches. Clones share their levels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern {
    levels: Arc<[Level]>,
    reach: Reach,
}

impl Pattern {
    /// Reads `sales.%.eu_`, in which each level is a LIKE pattern.
    pub fn dotted(text: &str) -> Result<Self, NameError> {
        TopicBuf::dotted(text)?;
        let mut escaped = false;
        let is_separator = |c| {
            let separates = c == '.' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        };
        let levels = text.split(is_separator).map(|level| {
            let like = Like::new(level)?;
            Ok::<_, NameError>(match like.literal() {
                Some(literal) => Level::Literal(literal.into()),
                None => Level::Like(like.into()),
            })
        });
        Ok(Self { levels: levels.collect::<Result<_, _>>()?, reach: Reach::Related })
    }

    /// Reads an MQTT topic filter such as `sales/+/#`.
    pub fn filter(text: &str) -> Result<Self, NameError> {
        check_spelling(text)?;
        check_size(text.len())?;
        let mut parts: Vec<&str> = text.split('/').take(MAX_LEVELS + 1).collect();
        if parts.len() > MAX_LEVELS {
            return Err(NameError::TooDeep);
        }
        let reach = parts.pop_if(|last| *last == "#").map_or(Reach::Exact, |_| Reach::Subtree);
        let levels = parts.into_iter().map(|part| match part {
            "+" => Ok(Level::Like(Like::any().into())),
            _ if part.contains(['+', '#']) => Err(NameError::MisplacedWildcard),
            _ => Ok(Level::Literal(part.into())),
        });
        Ok(Self { levels: levels.collect::<Result<_, _>>()?, reach })
    }

    /// Matches one topic and nothing else.
    pub fn exactly(topic: Topic<'_>) -> Self {
        Self {
            levels: topic.levels().map(|level| Level::Literal(level.into())).collect(),
            reach: Reach::Exact,
        }
    }

    /// Matches the topic, its ancestors and its descendants, as a dotted subscription to its name
    /// does.
    pub fn around(topic: Topic<'_>) -> Self {
        Self { reach: Reach::Related, ..Self::exactly(topic) }
    }

    /// Everything under one root topic.
    pub fn whole_root(root: &str) -> Self {
        Self { levels: [Level::Literal(root.into())].into(), reach: Reach::Related }
    }

    /// Everything under every root that a wildcard can reach.
    pub fn any_root() -> Self {
        Self { levels: [Level::Like(Like::any().into())].into(), reach: Reach::Related }
    }

    /// The form kept in the store and sent over links: a letter for the spelling, then the text.
    ///
    /// An exact topic that no filter can spell is dotted, with a backslash before each `/`, `+` and
    /// `#`. No other pattern is written with those escapes. A version that does not know this reads
    /// the pattern [`Self::around`] the topic, and so misses none of its messages.
    pub fn encode(&self) -> String {
        format!("{}{self}", if self.is_dotted() { 'd' } else { 'f' })
    }

    pub fn decode(encoded: &str) -> Option<Self> {
        match encoded.split_at_checked(1)? {
            ("d", text) if escapes_filter_syntax(text) => {
                Some(Self::exactly(TopicBuf::dotted(text).ok()?.as_topic()))
            }
            ("d", text) => Self::dotted(text).ok(),
            ("f", text) => Self::filter(text).ok(),
            _ => None,
        }
    }

    /// Whether it displays with dots, and not as an MQTT filter.
    pub fn is_dotted(&self) -> bool {
        let needs_dots =
            |level: &Level| level.literal().is_some_and(|text| text.contains(FILTER_SYNTAX));
        self.reach == Reach::Related || self.levels.iter().any(needs_dots)
    }

    /// The pattern that other routers are told of. It matches all that this one does, and every
    /// version reads it alike.
    pub fn announced(&self) -> Cow<'_, Self> {
        match self.reach != Reach::Related && self.is_dotted() {
            true => Cow::Owned(Self { reach: Reach::Related, ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    /// The topic, if the pattern matches only one.
    pub fn only_topic(&self) -> Option<TopicBuf> {
        self.prefix().filter(|_| self.reach == Reach::Exact && !self.has_wildcard())
    }

    /// What a client of dotted topics has given for this pattern.
    pub fn as_address(&self) -> String {
        self.only_topic().map_or_else(|| self.to_string(), |topic| topic.to_string())
    }

    /// Whether one dotted text gives this pattern, and gives `exact` where it is taken for one topic.
    pub fn has_same_text_as(&self, exact: &Self) -> bool {
        self.reach == Reach::Related
            && exact.only_topic().is_some_and(|topic| {
                Self::dotted(&topic.to_string()).as_ref() == Ok(self)
                    || TopicBuf::dotted(&self.to_string()) == Ok(topic)
            })
    }

    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// The one root topic that this pattern lies in, unless it starts with a wildcard.
    pub fn root(&self) -> Option<&str> {
        self.levels.first()?.literal()
    }

    /// The levels before the first `%`, `+` or `#`, which are the pattern's place in the topic
    /// tree. `None` is the base of the tree.
    pub fn prefix(&self) -> Option<TopicBuf> {
        let levels: Vec<String> = self.levels.iter().map_while(Level::plain_text).collect();
        TopicBuf::from_levels(levels.iter().map(String::as_str)).ok()
    }

    /// The pattern as an MQTT client would write it, with `+` for each level that has a `%`.
    pub fn as_filter(&self) -> String {
        let levels = self.levels.iter().map(|level| {
            let Some(text) = level.plain_text() else { return "+".to_owned() };
            let mut spelt = String::new();
            Topic::from_internal_unchecked(&text).write_slashed_escaped(&mut spelt);
            spelt
        });
        let last = (self.reach == Reach::Subtree).then(|| "#".to_owned());
        levels.chain(last).collect::<Vec<_>>().join("/")
    }

    pub fn has_wildcard(&self) -> bool {
        self.levels.iter().any(|level| level.literal().is_none())
    }

    /// Whether some topic under `root` matches.
    pub fn reaches_root(&self, root: &str) -> bool {
        (self.root().is_some() || !is_hidden_from_wildcards(root))
            && self.levels.first().is_none_or(|level| level.matches(root))
    }

    pub fn matches(&self, topic: Topic<'_>) -> bool {
        let depth = topic.levels().count();
        let depth_fits = match self.reach {
            Reach::Related => true,
            Reach::Exact => depth == self.levels.len(),
            Reach::Subtree => depth >= self.levels.len(),
        };
        depth_fits
            && self.reaches_root(topic.root())
            && self
                .levels
                .iter()
                .zip(topic.levels())
                .skip(1)
                .all(|(wanted, level)| wanted.matches(level))
    }
}

fn escapes_filter_syntax(text: &str) -> bool {
    let mut chars = text.chars();
    while chars.any(|c| c == '\\') {
        if chars.next().is_some_and(|escaped| FILTER_SYNTAX.contains(&escaped)) {
            return true;
        }
    }
    false
}

/// As in MQTT, a wildcard in the first level does not match a root that starts with `$`.
pub(super) fn is_hidden_from_wildcards(root: &str) -> bool {
    root.starts_with('$')
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dotted = self.is_dotted();
        let special = if self.reach == Reach::Related { "\\.%_" } else { "\\.%_/+#" };
        for (index, level) in self.levels.iter().enumerate() {
            if index > 0 {
                f.write_char(if dotted { '.' } else { '/' })?;
            }
            match level {
                Level::Literal(text) if dotted => write_escaped(f, text, special)?,
                Level::Literal(text) => f.write_str(text)?,
                Level::Like(like) if dotted => like.write(f, ".")?,
                Level::Like(_) => f.write_char('+')?,
            }
        }
        match self.reach {
            Reach::Subtree if self.levels.is_empty() => f.write_char('#'),
            Reach::Subtree => f.write_str("/#"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dotted(pattern: &str, topic: &str) -> bool {
        Pattern::dotted(pattern).unwrap().matches(TopicBuf::dotted(topic).unwrap().as_topic())
    }

    fn filter(pattern: &str, topic: &str) -> bool {
        Pattern::filter(pattern).unwrap().matches(TopicBuf::slashed(topic).unwrap().as_topic())
    }

    #[test]
    fn a_dotted_pattern_compares_only_the_levels_that_both_have() {
        for topic in ["sales", "sales.usa", "sales.usa.ny"] {
            assert!(dotted("sales.usa", topic), "{topic}");
        }
        assert!(!dotted("sales.usa", "sales.uk"));
        assert!(!dotted("sales.usa", "sales.%"));
        assert!(dotted("s%.u_", "sales.uk"));
        assert!(!dotted(r"sales.u\_", "sales.uk"));
        assert!(dotted(r"a\.b.c\\.d", r"a\.b.c\\.d"));
        assert!(!dotted(r"a\.b", "a.b"));
    }

    #[test]
    fn a_filter_follows_mqtt() {
        assert!(filter("sport/#", "sport"));
        assert!(filter("sport/+", "sport/"));
        assert!(!filter("sport/+", "sport"));
        assert!(filter("+/+", "/finance"));
        assert!(!filter("+", "/finance"));
        assert!(!filter("a_/%", "ab/c"));
        for bad in ["sport+", "sport/#/x", "a#"] {
            assert_eq!(Pattern::filter(bad), Err(NameError::MisplacedWildcard));
        }
    }

    #[test]
    fn an_exact_topic_survives_encoding_and_is_never_narrowed_by_an_earlier_version() {
        for name in ["a.b_c", "a/b.c", "%.+.#", r"a\\/b", r"a\..", "#"] {
            let topic = TopicBuf::dotted(name).unwrap();
            let (exact, around) =
                (Pattern::exactly(topic.as_topic()), Pattern::around(topic.as_topic()));
            for pattern in [&exact, &around] {
                assert_eq!(Pattern::decode(&pattern.encode()).as_ref(), Some(pattern), "{name}");
            }
            assert_eq!(exact.as_address(), name);
            assert!(Pattern::dotted(name).unwrap().has_same_text_as(&exact), "{name}");
            let as_read_earlier = match exact.encode().split_at(1) {
                ("d", text) => Pattern::dotted(text),
                (_, text) => Pattern::filter(text),
            };
            assert_eq!(as_read_earlier.unwrap(), *exact.announced(), "{name}");
            assert!(exact.announced().matches(topic.as_topic()), "{name}");
        }
    }

    #[test]
    fn no_root_wildcard_reaches_a_dollar_root() {
        assert!(!filter("#", "$SYS/x") && !filter("+/x", "$SYS/x"));
        assert!(!dotted("%", "$SYS.x") && !dotted("$S%", "$SYS.x"));
        assert!(filter("$SYS/#", "$SYS/x") && dotted("$SYS.%", "$SYS.x"));
    }
}
