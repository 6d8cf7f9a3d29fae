//! IBM MQ's topic attributes: their names and values, which MQSC and `<topic>` share. A queue's
//! attributes are in `queues.rs`.

use std::collections::BTreeMap;

use super::reader::Reader;
use crate::names::BadName;

/// The topic object above all topics, from which attributes are finally inherited.
pub const BASE_TOPIC: &str = "SYSTEM.BASE.TOPIC";
const AS_PARENT: &str = "ASPARENT";
const MAX_TEXT_BYTES: usize = 1024;
const MAX_OBJECT_NAME_BYTES: usize = 256;

/// Why a topic attribute cannot have a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttributeError {
    #[error("it has at most 1,024 bytes and no control character")]
    BadText,
    #[error("it must be one of {}", .0.join(", "))]
    NotOneOf(Vec<&'static str>),
}

/// The definition of one topic attribute.
pub struct TopicAttribute {
    /// Its name in MQSC.
    pub name: &'static str,
    /// Its name on `<topic>`.
    pub in_file: &'static str,
    /// The allowed values. If there are none, any text is allowed.
    choices: &'static [&'static str],
    /// The value of an object that does not set the attribute.
    pub unset: &'static str,
    /// The default at the base of the tree. `None` if the attribute is not inherited.
    pub base: Option<&'static str>,
}

const fn inherited(
    name: &'static str,
    in_file: &'static str,
    choices: &'static [&'static str],
) -> TopicAttribute {
    TopicAttribute { name, in_file, choices, unset: AS_PARENT, base: Some(choices[0]) }
}

const fn not_inherited(
    name: &'static str,
    in_file: &'static str,
    choices: &'static [&'static str],
) -> TopicAttribute {
    TopicAttribute { name, in_file, choices, unset: choices[0], base: None }
}

const fn text(
    name: &'static str,
    in_file: &'static str,
    base: Option<&'static str>,
) -> TopicAttribute {
    TopicAttribute { name, in_file, choices: &[], unset: "", base }
}

/// Every topic attribute, in the order of IBM's displays. The first choice is the default.
pub const TOPIC_ATTRIBUTES: [TopicAttribute; 21] = [
    text("DESCR", "descr", None),
    text("CLUSTER", "cluster", Some("")),
    not_inherited("CLROUTE", "clroute", &["DIRECT", "TOPICHOST"]),
    inherited("DURSUB", "dursub", &["YES", "NO"]),
    inherited("PUB", "pub", &["ENABLED", "DISABLED"]),
    inherited("SUB", "sub", &["ENABLED", "DISABLED"]),
    inherited("DEFPSIST", "defpsist", &["NO", "YES"]),
    inherited("DEFPRTY", "defprty", &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]),
    inherited("DEFPRESP", "defpresp", &["SYNC", "ASYNC"]),
    inherited("PMSGDLV", "pmsgdlv", &["ALLDUR", "ALL", "ALLAVAIL"]),
    inherited("NPMSGDLV", "npmsgdlv", &["ALLAVAIL", "ALL", "ALLDUR"]),
    inherited("PUBSCOPE", "pubscope", &["ALL", "QMGR"]),
    inherited("SUBSCOPE", "subscope", &["ALL", "QMGR"]),
    not_inherited("PROXYSUB", "proxysub", &["FIRSTUSE", "FORCE"]),
    not_inherited("WILDCARD", "wildcard", &["PASSTHRU", "BLOCK"]),
    text("MDURMDL", "mdurmdl", Some("SYSTEM.DURABLE.MODEL.QUEUE")),
    text("MNDURMDL", "mndurmdl", Some("SYSTEM.NDURABLE.MODEL.QUEUE")),
    inherited("MCAST", "mcast", &["DISABLED", "ENABLED", "ONLY"]),
    text("COMMINFO", "comminfo", Some("SYSTEM.DEFAULT.COMMINFO.MULTICAST")),
    inherited("USEDLQ", "usedlq", &["YES", "NO"]),
    text("CUSTOM", "custom", None),
];

impl TopicAttribute {
    pub fn named(name: &str) -> Option<&'static Self> {
        TOPIC_ATTRIBUTES.iter().find(|attribute| attribute.name == name)
    }

    pub fn is_text(&self) -> bool {
        self.choices.is_empty()
    }

    fn parse(&self, text: &str) -> Result<String, AttributeError> {
        if self.is_text() {
            let fits = text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control);
            return fits.then(|| text.trim_end().to_owned()).ok_or(AttributeError::BadText);
        }
        let inherits = self.base.map(|_| AS_PARENT);
        let choices: Vec<_> = self.choices.iter().copied().chain(inherits).collect();
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        let found = found.map(ToString::to_string);
        found.ok_or(AttributeError::NotOneOf(choices))
    }
}

/// The attributes that one object sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicAttributes(BTreeMap<&'static str, String>);

impl TopicAttributes {
    pub fn set(
        &mut self,
        attribute: &'static TopicAttribute,
        text: &str,
    ) -> Result<(), AttributeError> {
        match attribute.parse(text)? {
            value if value == attribute.unset => self.0.remove(attribute.name),
            value => self.0.insert(attribute.name, value),
        };
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static TopicAttribute, &str)> {
        TOPIC_ATTRIBUTES.iter().filter_map(|attribute| Some((attribute, self.get(attribute.name)?)))
    }
}

/// Checks the name of a topic object or a queue. A `*` or a `?` would make it a generic profile.
pub fn check_object_name(name: &str) -> Result<String, BadName> {
    let is_odd = |c: char| c.is_control() || c.is_whitespace() || "*?".contains(c);
    let fits = (1..=MAX_OBJECT_NAME_BYTES).contains(&name.len()) && !name.contains(is_odd);
    let problem = "an object's name has 1 to 256 bytes, and no blank, control character, * or ?";
    fits.then(|| name.to_owned()).ok_or(BadName(problem))
}

/// The name and the attributes of a `<topic>`'s object. It has an object only if it gives
/// `object-name` or an attribute.
pub(super) fn read_object(
    topic: &Reader<'_>,
    topic_name: &str,
) -> Option<(String, TopicAttributes)> {
    let mut attributes = TopicAttributes::default();
    let given = TOPIC_ATTRIBUTES.iter().filter_map(|attribute| {
        topic.parsed(attribute.in_file, |text| attributes.set(attribute, text))
    });
    let has_attributes = given.count() > 0;
    let name = topic.text("object-name").or(has_attributes.then(|| topic_name.to_owned()))?;
    let name = check_object_name(&name)
        .and_then(|name| {
            (name != BASE_TOPIC).then_some(name).ok_or(BadName("that is the base of the tree"))
        })
        .map_err(|problem| topic.error(format!("it needs another object-name: {problem}")));
    Some((name.ok()?, attributes))
}
