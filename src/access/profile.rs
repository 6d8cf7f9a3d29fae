//! IBM MQ's profiles: the name of one object, or a generic name that matches many.

use std::fmt;

use crate::config::check_object_name;
use crate::names::BadName;
use crate::topic::Like;

/// A name whose parts between dots are called qualifiers. `?` matches one character and `*` any
/// number, within a qualifier. `**` matches any number of qualifiers.
///
/// Of two profiles that match one name, the more specific sorts first. The order of the fields
/// makes that so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    is_generic: bool,
    /// One entry for each character, and one for the end.
    generality: Vec<Generality>,
    text: String,
    /// `None` is `**`.
    qualifiers: Vec<Option<Like>>,
}

/// How much one place in a profile can match, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Generality {
    Literal,
    OneCharacter,
    End,
    Run,
    Qualifiers,
}

fn qualifier(text: &str) -> Result<Option<Like>, BadName> {
    if text.contains("**") {
        return (text == "**").then_some(None).ok_or(BadName("** must be a whole qualifier"));
    }
    let translate = |c| match c {
        '*' => "%".into(),
        '?' => "_".into(),
        _ => format!("\\{c}"),
    };
    let like = Like::new(&text.chars().map(translate).collect::<String>());
    like.map(Some).map_err(|_| BadName("the profile is too complex"))
}

impl Profile {
    /// The profile under which IBM keeps rights on the queue manager itself.
    pub fn of_router() -> Self {
        Self::literal("self")
    }

    pub(super) fn literal(name: &str) -> Self {
        Self {
            is_generic: false,
            generality: Vec::new(),
            text: name.into(),
            qualifiers: Vec::new(),
        }
    }

    /// A bound for ranges. It sorts after every literal profile and before every generic one.
    pub(super) fn first_generic() -> Self {
        Self { is_generic: true, ..Self::literal("") }
    }

    pub fn parse(text: &str) -> Result<Self, BadName> {
        check_object_name(&text.replace(['*', '?'], "_"))?;
        if !text.contains(['*', '?']) {
            return Ok(Self::literal(text));
        }
        let qualifiers: Vec<_> = text.split('.').map(qualifier).collect::<Result<_, _>>()?;
        if qualifiers.iter().filter(|qualifier| qualifier.is_none()).count() > 1 {
            return Err(BadName("a profile can have only one **"));
        }
        let generality = text
            .replace("**", "\0")
            .chars()
            .map(|c| match c {
                '?' => Generality::OneCharacter,
                '*' => Generality::Run,
                '\0' => Generality::Qualifiers,
                _ => Generality::Literal,
            })
            .collect::<Vec<_>>();
        // `A.*` is more specific than `A.*.**`, although the latter continues with a literal dot.
        let end = if qualifiers.last() == Some(&None) && qualifiers.len() > 1 { 2 } else { 0 };
        let mut generality = generality[..generality.len() - end].to_vec();
        generality.extend(
            [Generality::End].into_iter().chain((end > 0).then_some(Generality::Qualifiers)),
        );
        Ok(Self { is_generic: true, generality, text: text.into(), qualifiers })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_generic(&self) -> bool {
        self.is_generic
    }

    pub fn matches(&self, name: &str) -> bool {
        if !self.is_generic {
            return self.text == name;
        }
        let mut parts = name.split('.');
        let fits = |like: &Option<Like>, part: Option<&str>| {
            like.as_ref().zip(part).is_some_and(|(like, part)| like.matches(part))
        };
        let mut sides = self.qualifiers.split(Option::is_none);
        sides.next().into_iter().flatten().all(|like| fits(like, parts.next()))
            && match sides.next() {
                Some(after) => after.iter().rev().all(|like| fits(like, parts.next_back())),
                None => parts.next().is_none(),
            }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
