//! The names of the queues that an administrator has paused.
//!
//! A pause goes by name, because a router's lanes share one, and come and go with their messages.

use std::collections::BTreeSet;

use crate::store::{Key, Mutation, Space, Store, StoreError};

/// The tag is part of the store's format.
#[derive(Clone, prost::Message)]
struct PauseRecord {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Default)]
pub struct PausedNames(BTreeSet<String>);

impl PausedNames {
    pub fn read(store: &Store) -> Result<Self, StoreError> {
        let records =
            store.records::<PauseRecord>(Key::new(Space::Paused).prefix_range(), usize::MAX)?;
        Ok(Self(records.into_iter().map(|(_, record)| record.name).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    /// Returns the change to store, if this is one.
    pub fn set(&mut self, name: &str, is_paused: bool) -> Option<Mutation> {
        let key = Key::new(Space::Paused).text(name);
        match is_paused {
            true => self
                .0
                .insert(name.into())
                .then(|| Mutation::put(key, &PauseRecord { name: name.into() })),
            false => self.0.remove(name).then_some(Mutation::Delete(key)),
        }
    }
}
