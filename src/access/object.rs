//! A topic object: a name and attributes for one node of the topic tree.

use crate::config::{
    AttributeError, BASE_TOPIC, Location, QueueSettings, TopicAttribute, TopicAttributes,
    check_object_name,
};
use crate::names::BadName;
use crate::topic::{NameError, TopicBuf};

/// Why a topic object cannot have a name, a topic string or an attribute's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicObjectError {
    #[error(transparent)]
    Name(#[from] BadName),
    #[error("{BASE_TOPIC} has no TOPICSTR")]
    BaseHasNoTopicString,
    #[error("{BASE_TOPIC} has no parent")]
    BaseHasNoParent,
    #[error(
        "a topic object's TOPICSTR has no +, # or control character; \
         the object covers all that lies below it"
    )]
    WildcardInTopicString,
    #[error("TOPICSTR: {0}")]
    TopicString(NameError),
    #[error(transparent)]
    TopicAttribute(#[from] AttributeError),
}

/// IBM MQ's topic object. Authority records name it, and topics below it inherit its attributes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicObject {
    pub name: String,
    /// TOPICSTR, as the administrator wrote it.
    pub topic_string: String,
    /// `None` for the base of the tree.
    pub topic: Option<TopicBuf>,
    pub attributes: TopicAttributes,
    /// Where the file declares it. `None` if an administrator defined it.
    pub declared: Option<Location>,
}

impl TopicObject {
    pub(super) fn base() -> Self {
        let (topic_string, topic, attributes, declared) = Default::default();
        Self { name: BASE_TOPIC.into(), topic_string, topic, attributes, declared }
    }

    /// An object with no attribute set.
    pub fn new(name: &str, topic_string: &str) -> Result<Self, TopicObjectError> {
        let name = check_object_name(name)?;
        if name == BASE_TOPIC {
            let problem = TopicObjectError::BaseHasNoTopicString;
            return topic_string.is_empty().then(Self::base).ok_or(problem);
        }
        if topic_string.contains(|c: char| c.is_control() || "+#".contains(c)) {
            return Err(TopicObjectError::WildcardInTopicString);
        }
        let topic = TopicBuf::slashed(topic_string.strip_suffix('/').unwrap_or(topic_string));
        let topic = Some(topic.map_err(TopicObjectError::TopicString)?);
        Ok(Self { name, topic_string: topic_string.into(), topic, ..Self::base() })
    }

    /// The object's own value of an attribute, which may be ASPARENT.
    pub fn value(&self, attribute: &TopicAttribute) -> &str {
        self.attributes.get(attribute.name).unwrap_or(match (&self.topic, attribute.name) {
            (None, "DESCR") => "Base topic for resolving attributes",
            (None, _) => attribute.base.unwrap_or(attribute.unset),
            (Some(_), _) => attribute.unset,
        })
    }

    pub fn set(
        &mut self,
        attribute: &'static TopicAttribute,
        text: &str,
    ) -> Result<(), TopicObjectError> {
        if self.topic.is_none() && !attribute.is_text() && text.eq_ignore_ascii_case("ASPARENT") {
            return Err(TopicObjectError::BaseHasNoParent);
        }
        Ok(self.attributes.set(attribute, text)?)
    }

    /// A warning for each queue controller that MDURMDL or MNDURMDL names and that does not exist.
    pub fn missing_models(&self, queues: &QueueSettings) -> Vec<String> {
        let models = ["MDURMDL", "MNDURMDL"].into_iter().filter_map(TopicAttribute::named);
        let named = models.filter_map(|attribute| {
            self.attributes.get(attribute.name).filter(|name| Some(*name) != attribute.base)
        });
        let missing = named.filter(|name| queues.controller_named(name).is_none());
        let warning = |name| {
            format!(
                "the topic object {:?} names the queue controller {name:?}, which does not exist",
                self.name
            )
        };
        missing.map(warning).collect()
    }

    /// The number of levels in its topic.
    pub fn depth(&self) -> usize {
        self.topic.as_ref().map_or(0, |topic| topic.as_topic().levels().count())
    }
}
