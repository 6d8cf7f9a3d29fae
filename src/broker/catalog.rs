//! Keeps the access catalog in the store, and puts changes of the rules into force.
//!
//! The catalog is the topic objects, authority records and policies. Together with the
//! configuration it makes the [`Rules`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::lock::{Mutex, rank};
use super::subscriptions::{DefinedTopics, Subscriptions};
use crate::access::{Catalog, CatalogRecord, Rules};
use crate::config::Config;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};
use crate::topic::Pattern;

fn key(id: &str) -> Key {
    Key::new(Space::Access).text(id)
}

#[derive(Default)]
struct State {
    /// The stored records by their ids, including those that the file overrides.
    stored: BTreeMap<String, CatalogRecord>,
    /// The interest that PROXYSUB(FORCE) announces without a subscription.
    forced: BTreeSet<Pattern>,
}

impl State {
    /// Takes in the records that are new or changed in a catalog, and returns what stores them.
    fn update(&mut self, catalog: &Catalog) -> Vec<Mutation> {
        let changed = catalog.records().filter_map(|record| {
            let id = record.id();
            let put = (self.stored.get(&id) != Some(&record))
                .then(|| Mutation::put(key(&id), &record))?;
            self.stored.insert(id, record);
            Some(put)
        });
        changed.collect()
    }
}

/// The only part that changes the rules. It makes one change at a time.
pub struct StoredCatalog {
    store: Arc<Store>,
    topics: Arc<DefinedTopics>,
    subscriptions: Arc<Subscriptions>,
    state: Mutex<State, { rank::CATALOG }>,
}

impl StoredCatalog {
    pub(super) fn new(
        store: Arc<Store>,
        topics: Arc<DefinedTopics>,
        subscriptions: Arc<Subscriptions>,
    ) -> Self {
        Self { store, topics, subscriptions, state: Mutex::default() }
    }

    /// Lets `change` work on a copy of the catalog. Unless it fails, the copy comes into force.
    pub fn change<T, E>(
        &self,
        change: impl FnOnce(&mut Catalog) -> Result<T, E>,
    ) -> Result<(T, Ticket), E> {
        let mut state = self.state.lock();
        let before = self.subscriptions.index.authorizer.rules();
        let mut draft = before.catalog.clone();
        let outcome = change(&mut draft)?;
        let after: BTreeSet<String> = draft.records().map(|record| record.id()).collect();
        let gone =
            before.catalog.records().map(|record| record.id()).filter(|id| !after.contains(id));
        let mut mutations: Vec<Mutation> = gone
            .inspect(|id| _ = state.stored.remove(id))
            .map(|id| Mutation::Delete(key(&id)))
            .collect();
        mutations.extend(state.update(&draft));
        let is_changed = !mutations.is_empty();
        let ticket = self.store.journal().submit(mutations, Urgency::Immediate);
        if is_changed {
            self.enforce(&mut state, Rules::new(before.config.clone(), draft));
        }
        Ok((outcome, ticket))
    }

    /// Reads the stored records. They come into force with the next [`Self::configure`].
    pub(super) fn recover(&self, config: &Config) -> Result<(), StoreError> {
        let (mut state, mut trial) = (self.state.lock(), Catalog::declared_in(config));
        let keys = Key::new(Space::Access).prefix_range();
        for (_, record) in self.store.records::<CatalogRecord>(keys, usize::MAX)? {
            trial
                .restore(&record)
                .ok_or_else(|| StoreError::Damaged("a record of access cannot be read".into()))?;
            state.stored.insert(record.id(), record);
        }
        Ok(())
    }

    /// Puts into force the rules that a new configuration and the stored records make together.
    pub(super) fn configure(&self, config: Arc<Config>) {
        let (mut state, mut catalog) = (self.state.lock(), Catalog::declared_in(&config));
        state.stored.values().for_each(|record| _ = catalog.restore(record));
        self.store.journal().submit(state.update(&catalog), Urgency::Lazy);
        self.enforce(&mut state, Rules::new(config, catalog));
    }

    fn enforce(&self, state: &mut State, rules: Rules) {
        let (rules, index) = (Arc::new(rules), &self.subscriptions.index);
        index.authorizer.replace_rules(rules.clone());
        self.topics.declare(&rules);
        self.subscriptions.apply_rules(&rules);
        index.tree.invalidate();

        let forcing =
            rules.catalog.objects().filter(|object| object.attributes.get("PROXYSUB").is_some());
        let forced = forcing.map(|object| match &object.topic {
            Some(topic) => Pattern::around(topic.as_topic()),
            None => Pattern::any_root(),
        });
        let before = std::mem::replace(&mut state.forced, forced.collect());
        index.events.replace_interest(&before, &state.forced);
    }
}
