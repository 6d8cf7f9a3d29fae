//! The name directory (`sys$jndi`): the topics that this router or another defines, and this
//! router's queues, composite queues and aliases. `jndi` writes the directory as a file for JMS clients.

mod jndi;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::http::HeaderMap;

use super::api::{self, AdminError, Operation, Part, PathName, Routes};
use super::handles::Current;
use crate::broker::{BrokerError, DefinedTopics, NamedQueues, RemoteRouters};
use crate::names::DEAD_LETTER_QUEUE;
use crate::topic::{QueueAddress, TopicBuf};

/// The routers that define each topic.
type Definitions = BTreeMap<TopicBuf, Vec<String>>;

/// The part behind `/names` and `/jndi`. It changes nothing.
pub struct NameDirectory {
    pub current: Current,
    pub topics: Arc<DefinedTopics>,
    pub named_queues: Arc<NamedQueues>,
    pub remote: Arc<RemoteRouters>,
}

impl NameDirectory {
    fn definitions(&self) -> Definitions {
        let local = (self.current.config().name.clone(), self.topics.all());
        let others = self.remote.all().into_iter().map(|(router, view)| (router, view.topics));
        let mut definitions = Definitions::new();
        for (router, topics) in std::iter::once(local).chain(others) {
            topics
                .into_iter()
                .for_each(|topic| definitions.entry(topic).or_default().push(router.to_string()));
        }
        definitions
    }

    /// Follows a name's aliases to a queue or a topic. The result has no routers if no router
    /// defines that topic.
    fn resolve(&self, name: &str, definitions: &Definitions) -> api::Name {
        let config = self.current.config();
        let target = config.jndi.follow_aliases(name);
        let queue = QueueAddress::parse(target);
        if queue.router.is_some()
            || self.named_queues.get(target).is_ok()
            || config.queues.composites.contains_key(target)
            || config.queues.clustered.contains_key(target)
        {
            let routers = vec![queue.router.unwrap_or(config.name.as_str()).into()];
            return api::Name { name: name.into(), topic: target.into(), is_queue: true, routers };
        }
        let routers =
            TopicBuf::dotted(target).ok().and_then(|topic| definitions.get(&topic).cloned());
        api::Name {
            name: name.into(),
            topic: target.into(),
            is_queue: false,
            routers: routers.unwrap_or_default(),
        }
    }

    pub fn topics(&self) -> Vec<api::Name> {
        let name = |(topic, routers): (TopicBuf, _)| api::Name {
            name: topic.to_string(),
            topic: topic.to_string(),
            is_queue: false,
            routers,
        };
        self.definitions().into_iter().map(name).collect()
    }

    /// The topics, the queues, then the aliases.
    fn names(&self) -> Vec<api::Name> {
        let (config, definitions) = (self.current.config(), self.definitions());
        let queues: BTreeSet<String> = self
            .named_queues
            .all()
            .iter()
            .map(|(queue, _)| queue.name())
            .filter(|name| name != DEAD_LETTER_QUEUE)
            .chain(config.queues.composites.keys().chain(config.queues.clustered.keys()).cloned())
            .collect();
        self.topics()
            .into_iter()
            .chain(
                queues
                    .iter()
                    .chain(config.jndi.aliases.keys())
                    .map(|name| self.resolve(name, &definitions)),
            )
            .collect()
    }

    fn look_up(&self, name: &str) -> Result<api::Name, AdminError> {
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

pub fn routes(routes: &mut Routes<NameDirectory>) {
    routes.add(
        Operation::get("/names", "The name directory").gives::<Vec<api::Name>>(),
        async |directory: Part<NameDirectory>| Json(directory.names()),
    );
    routes.add(
        Operation::get("/names/{name}", "Look a name up").gives::<api::Name>(),
        async |directory: Part<NameDirectory>, name: PathName| directory.look_up(&name?).map(Json),
    );
    routes.add(
        Operation::get("/jndi", "The name directory as a jndi.properties")
            .gives_as::<String>("text/plain"),
        async |directory: Part<NameDirectory>, headers: HeaderMap| {
            jndi::properties(&directory.current.config(), directory.names(), &headers)
        },
    );
}
