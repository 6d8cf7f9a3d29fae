//! The names that a JMS client can look up: connection factories, queues, topics, aliases, and the
//! temporary destinations that clients have bound.
//!
//! Each router announces its queues and its factories to the others. So a lookup never waits for
//! another router, and an unknown name fails at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::error::BrokerError;
use super::events::{AnnouncedNames, NetworkEvents};
use super::lock::{Mutex, rank};
use super::queue::NamedQueues;
use super::remote::RemoteRouters;
use super::settings::CurrentConfig;
use super::subscriptions::DefinedTopics;
use crate::access::Identity;
use crate::config::{Config, ConnectionFactory};
use crate::names::DEAD_LETTER_QUEUE;
use crate::text::excerpt;
use crate::topic::{QueueAddress, TopicBuf};

/// The most names that a router announces, and that its clients can bind.
const MAX_NAMES: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;

/// What a name stands for. A queue or a temporary destination is given as `name@router`,
/// and a clustered queue as its name alone.
#[derive(Clone, Debug, PartialEq)]
pub enum NamedObject {
    Factory(Box<ConnectionFactory>),
    Queue(String),
    Topic(String),
    TemporaryQueue(String),
    TemporaryTopic(String),
}

struct Binding {
    object: NamedObject,
    /// Only the user who bound the name can take it away.
    user: Box<str>,
}

#[derive(Default)]
struct State {
    bindings: BTreeMap<String, Binding>,
    /// The settings and the queues' revision that the last announcement was made from.
    announced: (Weak<Config>, u64),
}

/// Resolves names.
pub struct Directory {
    pub(super) config: Arc<CurrentConfig>,
    pub(super) named_queues: Arc<NamedQueues>,
    pub(super) topics: Arc<DefinedTopics>,
    pub(super) remote: Arc<RemoteRouters>,
    pub(super) events: Arc<NetworkEvents>,
    pub(super) state: Bindings,
}

/// The part of a directory that is its own.
#[derive(Default)]
pub(super) struct Bindings(Mutex<State, { rank::DIRECTORY }>);

impl Directory {
    /// This router's names go before those of others, and a queue before a topic of the same name.
    pub fn look_up(&self, name: &str) -> Option<NamedObject> {
        self.look_up_in(&self.state.0.lock(), name)
    }

    fn look_up_in(&self, state: &State, name: &str) -> Option<NamedObject> {
        let config = self.config.get();
        let target = config.jndi.follow_aliases(name);
        let address = QueueAddress::parse(target);
        let here = address.seen_from(config.name.as_str());
        let is_declared = config.jndi.remote_queues.contains(target) || target != name;
        if let Some(factory) = config.connection_factory(target) {
            Some(NamedObject::Factory(Box::new(factory)))
        } else if address.router.is_none() && config.queues.clustered.contains_key(target) {
            // With no router's name, a sender may use the queue of any router.
            Some(NamedObject::Queue(target.into()))
        } else if here.router.is_none()
            && !here.is_temporary()
            && self.named_queues.contains(here.name)
        {
            Some(NamedObject::Queue(format!("{}@{}", here.name, config.name)))
        } else if TopicBuf::dotted(target).is_ok_and(|topic| self.defines(&topic)) {
            Some(NamedObject::Topic(target.into()))
        } else if let Some(bound) =
            state.bindings.get(target).filter(|bound| self.exists(&bound.object))
        {
            Some(bound.object.clone())
        } else {
            let declared =
                (is_declared && here.router.is_some()).then(|| NamedObject::Queue(target.into()));
            self.look_up_elsewhere(target, address).or(declared)
        }
    }

    fn defines(&self, topic: &TopicBuf) -> bool {
        self.topics.contains(topic)
            || self.remote.find(|_, view| view.topics.get(topic).map(drop)).is_some()
    }

    fn look_up_elsewhere(&self, name: &str, address: QueueAddress<'_>) -> Option<NamedObject> {
        self.remote.find(|router, view| {
            let is_meant = address.router.is_none_or(|meant| meant == router.as_str());
            match (view.names.get(name), view.names.get(address.name)) {
                (Some(Some(factory)), _) => Some(NamedObject::Factory(factory.clone())),
                (_, Some(None)) if is_meant => {
                    Some(NamedObject::Queue(format!("{}@{router}", address.name)))
                }
                _ => None,
            }
        })
    }

    /// Whether it is a temporary destination of this router that has not been deleted.
    fn exists(&self, object: &NamedObject) -> bool {
        let (NamedObject::TemporaryQueue(name) | NamedObject::TemporaryTopic(name)) = object else {
            return false;
        };
        let address = QueueAddress::parse(name).seen_from(self.config.get().name.as_str());
        address.router.is_none()
            && address.is_temporary()
            && self.named_queues.contains(address.name)
    }

    /// Gives a temporary destination a name that is free, for as long as the destination exists.
    pub fn bind(&self, who: &Identity, name: &str, object: NamedObject) -> Result<(), BrokerError> {
        let state = &mut *self.state.0.lock();
        if state.bindings.len() >= MAX_NAMES {
            state.bindings.retain(|_, bound| self.exists(&bound.object));
        }
        let problem = if !self.exists(&object) {
            "only a temporary queue or topic of this router can be bound".into()
        } else if self.look_up_in(state, name).is_some() {
            return Err(BrokerError::Exists(format!("the name {:?}", excerpt(name))));
        } else if name.len() > MAX_NAME_BYTES || state.bindings.len() >= MAX_NAMES {
            format!(
                "at most {MAX_NAMES} names can be bound, each of at most {MAX_NAME_BYTES} bytes"
            )
        } else {
            state.bindings.insert(name.into(), Binding { object, user: who.user.clone() });
            return Ok(());
        };
        Err(BrokerError::Invalid(problem))
    }

    /// As [`Self::bind`], and takes away the other names that the user has given the destination.
    pub fn rebind(
        &self,
        who: &Identity,
        name: &str,
        object: NamedObject,
    ) -> Result<(), BrokerError> {
        if self.look_up(name).as_ref() != Some(&object) {
            self.bind(who, name, object.clone())?;
        }
        let bindings = &mut self.state.0.lock().bindings;
        bindings.retain(|other, bound| {
            other == name || bound.object != object || bound.user != who.user
        });
        Ok(())
    }

    pub fn unbind(&self, who: &Identity, name: &str) -> Result<(), BrokerError> {
        let bindings = &mut self.state.0.lock().bindings;
        match bindings.get(name) {
            Some(bound) if who.authenticated && bound.user != who.user => Err(BrokerError::InUse(
                format!("another user has bound the name {:?}", excerpt(name)),
            )),
            _ => {
                bindings.remove(name);
                Ok(())
            }
        }
    }

    /// Tells the network of this router's queues and factories, if they may have changed.
    pub(super) fn announce(&self) {
        let (config, revision) = (self.config.get(), self.named_queues.revision());
        let last = std::mem::replace(
            &mut self.state.0.lock().announced,
            (Arc::downgrade(&config), revision),
        );
        if (last.0.as_ptr(), last.1) == (Arc::as_ptr(&config), revision) {
            return;
        }
        let factories =
            config.connection_factories().map(|(name, factory)| (name, Some(Box::new(factory))));
        let named = self.named_queues.all().into_iter().map(|(queue, _)| queue.name());
        let queues = config.queues.composites.keys().chain(config.queues.clustered.keys());
        let queues = queues.cloned().chain(named);
        let queues = queues.filter(|name| name != DEAD_LETTER_QUEUE).map(|name| (name, None));
        let names = factories.chain(queues).filter(|(name, _)| name.len() <= MAX_NAME_BYTES);
        self.events.note_names(AnnouncedNames::from_iter(names.take(MAX_NAMES)));
    }
}
