//! Defined topics: those that the file declares, and those that an administrator has created.
//!
//! Clients can use a topic without defining it. A definition only puts the name into directories,
//! and lets a publisher's predicate match it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::tree::{Owner, Target, TopicTree};
use crate::access::Rules;
use crate::broker::error::BrokerError;
use crate::broker::events::NetworkEvents;
use crate::broker::lock::{Mutex, rank};
use crate::broker::settings::CurrentConfig;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};
use crate::topic::{Pattern, TopicBuf};

#[derive(Clone, prost::Message)]
struct Record {
    #[prost(string, tag = "1")]
    dotted_name: String,
}

fn key(topic: &TopicBuf) -> Key {
    Key::new(Space::Topic).text(topic.as_topic().internal())
}

#[derive(Default)]
struct State {
    /// From the file, and from topic objects.
    declared: BTreeSet<TopicBuf>,
    /// By an administrator. These are in the store.
    created: BTreeSet<TopicBuf>,
}

/// The topics that are defined on this router.
pub struct DefinedTopics {
    store: Arc<Store>,
    config: Arc<CurrentConfig>,
    tree: Arc<TopicTree>,
    events: Arc<NetworkEvents>,
    state: Mutex<State, { rank::DEFINED_TOPICS }>,
}

impl DefinedTopics {
    pub(in crate::broker) fn new(
        store: Arc<Store>,
        config: Arc<CurrentConfig>,
        tree: Arc<TopicTree>,
        events: Arc<NetworkEvents>,
    ) -> Self {
        Self { store, config, tree, events, state: Mutex::default() }
    }

    pub(in crate::broker) fn contains(&self, topic: &TopicBuf) -> bool {
        let state = self.state.lock();
        state.declared.contains(topic) || state.created.contains(topic)
    }

    pub fn all(&self) -> BTreeSet<TopicBuf> {
        let state = self.state.lock();
        &state.declared | &state.created
    }

    pub fn create(&self, topic: TopicBuf) -> Result<Ticket, BrokerError> {
        let mut state = self.state.lock();
        self.refuse_if_declared(&topic)?;
        if !state.created.insert(topic.clone()) {
            return Err(BrokerError::Exists(format!("the topic {:?}", topic.to_string())));
        }
        self.propagate(&state, &topic);
        let record = Record { dotted_name: topic.to_string() };
        Ok(self.store.journal().submit([Mutation::put(key(&topic), &record)], Urgency::Immediate))
    }

    pub fn delete(&self, topic: &TopicBuf) -> Result<Ticket, BrokerError> {
        let mut state = self.state.lock();
        self.refuse_if_declared(topic)?;
        if !state.created.remove(topic) {
            return Err(BrokerError::NotFound(format!("defined topic {:?}", topic.to_string())));
        }
        self.propagate(&state, topic);
        Ok(self.store.journal().submit([Mutation::Delete(key(topic))], Urgency::Immediate))
    }

    fn refuse_if_declared(&self, topic: &TopicBuf) -> Result<(), BrokerError> {
        self.config.get().topics.topics.get(topic).map_or(Ok(()), |declared| {
            Err(BrokerError::Declared {
                what: format!("the topic {:?}", topic.to_string()),
                at: declared.location.clone(),
            })
        })
    }

    pub(in crate::broker) fn recover(&self) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        let keys = Key::new(Space::Topic).prefix_range();
        for (_, record) in self.store.records::<Record>(keys, usize::MAX)? {
            let topic = TopicBuf::dotted(&record.dotted_name)
                .map_err(|error| StoreError::Damaged(error.to_string()))?;
            state.created.insert(topic.clone());
            self.propagate(&state, &topic);
        }
        Ok(())
    }

    /// Replaces the declared topics with those of new rules.
    pub(in crate::broker) fn declare(&self, rules: &Rules) {
        let of_objects = rules.catalog.objects().filter_map(|object| object.topic.as_ref());
        let declared = rules.config.topics.topics.keys().chain(of_objects).cloned().collect();
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.declared, declared);
        before
            .symmetric_difference(&state.declared)
            .for_each(|topic| self.propagate(&state, topic));
    }

    /// Tells the tree and the other routers whether a topic is defined now.
    fn propagate(&self, state: &State, topic: &TopicBuf) {
        let is_defined = state.declared.contains(topic) || state.created.contains(topic);
        let (pattern, owner) = (Pattern::exactly(topic.as_topic()), Owner::Definition(None));
        if is_defined {
            self.tree.insert(&pattern, owner, Target::Definition)
        } else {
            self.tree.remove(&pattern, owner)
        }
        self.events.note_topic(topic.clone(), is_defined);
    }
}
