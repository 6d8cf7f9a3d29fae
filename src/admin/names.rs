//! The name directory (`sys$jndi`): the topics that are defined here or were announced to here,
//! and this router's aliases for them.

use std::collections::BTreeMap;

use super::error::AdminError;
use super::{Admin, api};
use crate::broker::BrokerError;
use crate::topic::TopicBuf;

/// The routers that define each topic.
type Definitions = BTreeMap<TopicBuf, Vec<String>>;

impl Admin {
    fn definitions(&self) -> Definitions {
        let own = (self.broker.config().name.clone(), self.broker.defined_topics());
        let others =
            self.broker.remote_routers().into_iter().map(|(router, view)| (router, view.topics));
        let mut definitions = Definitions::new();
        for (router, topics) in std::iter::once(own).chain(others) {
            topics
                .into_iter()
                .for_each(|topic| definitions.entry(topic).or_default().push(router.to_string()));
        }
        definitions
    }

    fn resolve(&self, name: &str, definitions: &Definitions) -> api::Name {
        let config = self.broker.config();
        let target =
            std::iter::successors(Some(name), |name| config.aliases.get(*name).map(String::as_str))
                .last()
                .unwrap_or(name);
        let routers =
            TopicBuf::dotted(target).ok().and_then(|topic| definitions.get(&topic).cloned());
        api::Name { name: name.into(), topic: target.into(), routers: routers.unwrap_or_default() }
    }

    pub(super) fn topics(&self) -> Vec<api::Name> {
        let name = |(topic, routers): (TopicBuf, _)| api::Name {
            name: topic.to_string(),
            topic: topic.to_string(),
            routers,
        };
        self.definitions().into_iter().map(name).collect()
    }

    /// The topics, then the aliases.
    pub(super) fn names(&self) -> Vec<api::Name> {
        let (config, definitions) = (self.broker.config(), self.definitions());
        self.topics()
            .into_iter()
            .chain(config.aliases.keys().map(|alias| self.resolve(alias, &definitions)))
            .collect()
    }

    pub(super) fn look_up(&self, name: &str) -> Result<api::Name, AdminError> {
        let found = self.resolve(name, &self.definitions());
        match found.routers.is_empty() {
            true => Err(BrokerError::NotFound(format!(
                "defined topic {:?} in the name directory",
                found.topic
            ))
            .into()),
            false => Ok(found),
        }
    }
}
