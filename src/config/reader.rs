//! Typed access to one XML element. Reading goes on after an error, so one run reports every error.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::diagnostic::{Diagnostic, Location, Severity};
use super::document::Element;
use super::swiftmq;
use crate::text::excerpt;
use crate::topic::Like;

/// Bounds `report_shadowed`, which compares each entry with all those before it.
const MAX_COMPARED_ENTRIES: usize = 1000;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What all the readers of one file share: their inputs, and the diagnostics so far.
pub struct ReadContext<'a> {
    pub environment: Environment<'a>,
    /// Where relative paths start.
    pub folder: &'a Path,
    pub diagnostics: RefCell<Vec<Diagnostic>>,
    /// Warnings that the router's status repeats.
    pub likely_mistakes: RefCell<Vec<Diagnostic>>,
    /// The paths of the settings that only SwiftMQ reads.
    pub unused: RefCell<BTreeSet<String>>,
}

impl ReadContext<'_> {
    pub fn report(&self, severity: Severity, location: &Location, text: String) {
        self.diagnostics.borrow_mut().push(Diagnostic {
            severity,
            location: location.clone(),
            text,
        });
    }
}

/// Reads the attributes and children of one element, and remembers which names were asked for.
///
/// A method that returns `None` for a bad value has already reported it, so a caller treats a bad
/// value as an absent one.
pub struct Reader<'a> {
    element: &'a Element,
    /// The swiftlet's name, then the tags below it.
    path: String,
    context: &'a ReadContext<'a>,
    asked_attributes: RefCell<Vec<&'static str>>,
    asked_children: RefCell<Vec<&'static str>>,
    ignores_the_rest: Cell<bool>,
}

/// What to do with the names in an element that only SwiftMQ reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unused {
    Report,
    /// An enclosing element is unused as a whole, so its contents are only checked for typos.
    CoveredByParent,
}

/// Advice for a misspelt name: the most similar of the `known` names.
pub fn suggest_nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let name = excerpt(name).to_lowercase();
    let best = known.min_by_key(|known| strsim::damerau_levenshtein(&name, known));
    best.map_or("none is allowed here".into(), |best| format!("the nearest valid name is {best:?}"))
}

impl<'a> Reader<'a> {
    /// Reads an element with `read`, then reports every name in it that `read` did not ask for.
    pub fn visit<T>(
        element: &'a Element,
        path: String,
        context: &'a ReadContext<'a>,
        read: impl FnOnce(&Self) -> T,
    ) -> T {
        let reader = Self::new(element, path, context);
        let value = read(&reader);
        if !reader.ignores_the_rest.get() {
            reader.report_unread(Unused::Report);
        }
        value
    }

    fn new(element: &'a Element, path: String, context: &'a ReadContext<'a>) -> Self {
        Self {
            element,
            path,
            context,
            asked_attributes: RefCell::default(),
            asked_children: RefCell::default(),
            ignores_the_rest: Cell::default(),
        }
    }

    pub fn location(&self) -> &Location {
        &self.element.location
    }

    fn label(&self) -> String {
        match self.element.name() {
            Some(name) => format!("<{} name={:?}>", self.element.tag, excerpt(name)),
            None => format!("<{}>", self.element.tag),
        }
    }

    pub fn error(&self, text: impl Display) {
        self.context.report(Severity::Error, self.location(), format!("{}: {text}", self.label()));
    }

    pub fn error_at(&self, location: &Location, text: String) {
        self.context.report(Severity::Error, location, text);
    }

    pub fn warn_at(&self, location: &Location, text: String) {
        self.context.report(Severity::Warning, location, text);
    }

    pub fn warn(&self, text: impl Display) {
        self.context.report(
            Severity::Warning,
            self.location(),
            format!("{}: {text}", self.label()),
        );
    }

    /// Warns of a setting that does not do what it seems to. A router's status repeats it.
    pub fn likely_mistake(&self, text: impl Display) {
        let warning = self.location().warning(format!("{}: {text}", self.label()));
        self.context.likely_mistakes.borrow_mut().push(warning);
    }

    /// For a list in which the first matching pattern decides: warns of each entry that an earlier
    /// one shadows completely, unless the entry `is_used_by_name`.
    pub fn report_shadowed<'e>(
        &self,
        entries: impl Iterator<Item = (&'e str, &'e Like, &'e Location)>,
        is_used_by_name: impl Fn(&str) -> bool,
    ) {
        let (everything, mut earlier) = (Like::any(), Vec::<(&str, &Like)>::new());
        for (name, pattern, location) in entries.take(MAX_COMPARED_ENTRIES) {
            let covering = earlier.iter().find(|(_, wider)| {
                [pattern, &everything].contains(wider)
                    || pattern.literal().is_some_and(|text| wider.matches(text))
            });
            if let Some((first, _)) = covering.filter(|_| !is_used_by_name(name)) {
                self.context.likely_mistakes.borrow_mut().push(location.warning(format!(
                    "{:?} never applies, since {:?} matches all that it does and comes first in the order of names",
                    excerpt(name),
                    excerpt(first)
                )));
            }
            earlier.push((name, pattern));
        }
    }

    /// Runs `check`, a function of `syntax_advice`, on the attribute, and reports any advice as a
    /// likely mistake. Returns `name`, so that the call can be nested in another.
    pub fn check_syntax(
        &self,
        name: &'static str,
        check: fn(&str) -> Option<String>,
    ) -> &'static str {
        let value = self.element.attribute(name).map(|attribute| attribute.value.as_str());
        let value = value.and_then(|value| substitute(value, self.context.environment).ok());
        if let Some(advice) = value.as_deref().and_then(check) {
            self.likely_mistake(advice);
        }
        name
    }

    /// Adds this element to the settings that are reported as unused.
    pub fn note_unused(&self) {
        let name = excerpt(self.element.name().unwrap_or_default());
        self.context.unused.borrow_mut().insert(format!("{} {name:?}", self.path));
    }

    /// Reports an error at the place that set the attribute, which may be in an overlay.
    pub fn attribute_error(&self, name: &str, text: impl Display) {
        let location =
            self.element.attribute(name).map_or(self.location(), |found| &found.location);
        self.context.report(Severity::Error, location, format!("{}: {text}", self.label()));
    }

    /// An attribute's value, with variables substituted.
    pub fn text(&self, name: &'static str) -> Option<String> {
        self.asked_attributes.borrow_mut().push(name);
        let substituted =
            substitute(&self.element.attribute(name)?.value, self.context.environment);
        substituted.map_err(|problem| self.attribute_error(name, format!("{name}: {problem}"))).ok()
    }

    /// An attribute's value as `parse` reads it. A bad one is reported and counts as absent.
    pub fn parsed<T, E: Display>(
        &self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = self.text(name)?;
        let report =
            |problem| self.attribute_error(name, format!("{name}={:?}: {problem}", excerpt(&text)));
        parse(&text).map_err(report).ok()
    }

    /// Reports an error if the attribute is absent. Returns `name`, so that the call can be nested
    /// in another.
    pub fn required(&self, name: &'static str) -> &'static str {
        if self.element.attribute(name).is_none() {
            self.error(format!("the attribute {name} is required"));
        }
        name
    }

    /// The value for whichever of the words in `choices` the attribute is, in any case.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(name, |text| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
            found.map(|(_, value)| *value).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                format!("it must be one of {}", words.join(", "))
            })
        })
    }

    pub fn flag(&self, name: &'static str) -> Option<bool> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    pub fn number(&self, name: &'static str, allowed: RangeInclusive<i64>) -> Option<i64> {
        self.parsed(name, |text| {
            let number = text.trim().parse().ok().filter(|number| allowed.contains(number));
            number.ok_or_else(|| match (*allowed.start(), *allowed.end()) {
                (i64::MIN, _) => "it must be a whole number".into(),
                (least, i64::MAX) => format!("it must be a whole number, at least {least}"),
                (least, most) => format!("it must be a whole number from {least} to {most}"),
            })
        })
    }

    /// A count. Returns `None` for -1, which means no limit.
    pub fn limit(&self, name: &'static str) -> Option<usize> {
        self.number(name, -1..=i32::MAX.into()).and_then(|most| most.try_into().ok())
    }

    /// A path, which starts at the file's folder if it is relative.
    pub fn path(&self, name: &'static str) -> Option<PathBuf> {
        self.parsed(name, |text| match text.trim() {
            "" => Err("it is empty"),
            _ => Ok(self.context.folder.join(text)),
        })
    }

    pub fn like(&self, name: &'static str) -> Option<Like> {
        self.parsed(name, Like::new)
    }

    /// Refuses a security setting with any value but `harmless`, since ignoring it would leave the
    /// router more open than its file says. `missing` names the feature that Martlet lacks.
    pub fn refuse_unless(&self, name: &'static str, harmless: &str, missing: &str) {
        let is_harmless = |text: &str| text.trim().eq_ignore_ascii_case(harmless);
        let problem = format!("Martlet cannot honour this security setting: it has no {missing}");
        self.parsed(name, |text| is_harmless(text).then_some(()).ok_or(problem));
    }

    /// Keeps the element's other attributes and children from being reported.
    pub fn ignore_the_rest(&self) {
        self.ignores_the_rest.set(true);
    }

    /// The children with a tag, for the caller to visit.
    pub fn elements(&self, tag: &'static str) -> impl Iterator<Item = &'a Element> + use<'a> {
        self.asked_children.borrow_mut().push(tag);
        self.element.children.iter().filter(move |child| child.tag == tag)
    }

    /// Reads each child with a tag.
    pub fn each(&self, tag: &'static str, mut read: impl FnMut(&Self)) {
        for child in self.elements(tag) {
            Self::visit(child, format!("{}/{tag}", self.path), self.context, &mut read);
        }
    }

    /// Reads each `item` element in the child `container`. Each must have a unique `name`, which
    /// `read` is given.
    pub fn list<T>(
        &self,
        container: &'static str,
        item: &'static str,
        mut read: impl FnMut(&Self, String) -> Option<T>,
    ) -> Vec<T> {
        let mut items = Vec::new();
        let mut seen = HashMap::new();
        self.each(container, |container| {
            container.each(item, |item| {
                let name = item.text(item.required("name"));
                if let Some(first) =
                    name.clone().and_then(|name| seen.insert(name, item.location().clone()))
                {
                    item.error(format!("the name is already used at {first}"));
                }
                items.extend(read(item, name.unwrap_or_else(|| "?".into())));
            });
        });
        items
    }

    /// Reports the names that nothing asked for: as unused if SwiftMQ knows them, or else as
    /// errors.
    fn report_unread(&self, unused: Unused) {
        let note_unused = |what: String| {
            if unused == Unused::Report {
                self.context.unused.borrow_mut().insert(format!("{}{what}", self.path));
            }
        };
        if let Some(location) = &self.element.text {
            let text = format!("{} holds text; settings are written as attributes", self.label());
            self.context.report(Severity::Error, location, text);
        }
        let asked = self.asked_attributes.borrow();
        for attribute in self
            .element
            .attributes
            .iter()
            .filter(|attribute| !asked.contains(&attribute.name.as_str()))
        {
            let name = attribute.name.as_str();
            if swiftmq::attributes(&self.path).any(|known| known == name) {
                note_unused(format!("@{name}"));
            } else {
                let advice = suggest_nearest(
                    name,
                    asked.iter().copied().chain(swiftmq::attributes(&self.path)),
                );
                let text = format!("unknown attribute {:?}; {advice}", excerpt(name));
                match swiftmq::tolerates_unknown_names(&self.path) {
                    true => self.likely_mistake(text),
                    false => self.attribute_error(name, text),
                }
            }
        }
        let asked = self.asked_children.borrow();
        for child in
            self.element.children.iter().filter(|child| !asked.contains(&child.tag.as_str()))
        {
            let tag = child.tag.as_str();
            if swiftmq::children(&self.path).any(|known| known == tag) {
                if has_any_attribute(child) {
                    note_unused(format!("/{tag}"));
                }
                Self::new(child, format!("{}/{tag}", self.path), self.context)
                    .report_unread(Unused::CoveredByParent);
            } else {
                let advice = suggest_nearest(
                    tag,
                    asked.iter().copied().chain(swiftmq::children(&self.path)),
                );
                if swiftmq::tolerates_unknown_names(&self.path) {
                    self.likely_mistake(format!("unknown element <{}>; {advice}", excerpt(tag)));
                    continue;
                }
                let text =
                    format!("unknown element <{}> in {}; {advice}", excerpt(tag), self.label());
                self.context.report(Severity::Error, &child.location, text);
            }
        }
    }
}

fn has_any_attribute(element: &Element) -> bool {
    !element.attributes.is_empty() || element.children.iter().any(has_any_attribute)
}

#[derive(Debug, thiserror::Error)]
enum VariableError {
    #[error("${{env: has no closing brace")]
    Unclosed,
    #[error("the environment variable {0:?} is not set")]
    NotSet(String),
}

/// Replaces `${env:NAME}` and `${env:NAME:-default}`. Substituted text is not scanned again.
fn substitute(mut text: &str, environment: Environment<'_>) -> Result<String, VariableError> {
    let mut result = String::new();
    while let Some((before, rest)) = text.split_once("${env:") {
        let (reference, after) = rest.split_once('}').ok_or(VariableError::Unclosed)?;
        result.push_str(before);
        result.push_str(&match reference.split_once(":-") {
            Some((name, default)) => {
                environment(name).filter(|value| !value.is_empty()).unwrap_or(default.into())
            }
            None => environment(reference)
                .ok_or_else(|| VariableError::NotSet(excerpt(reference).into_owned()))?,
        });
        text = after;
    }
    Ok(result + text)
}
