//! Records as one group of mutations sees them: each is read at most once and written at most once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::engine::{Engine, Write};
use super::error::StoreError;
use super::key::Key;

/// A write-back cache for records of one type.
pub struct Table<'a, R> {
    engine: &'a dyn Engine,
    rows: BTreeMap<Key, Row<R>>,
}

struct Row<R> {
    /// Whether the engine has the key, so that removing the record needs a write.
    existed: bool,
    record: Option<R>,
}

impl<'a, R: prost::Message + Default> Table<'a, R> {
    pub fn new(engine: &'a dyn Engine) -> Self {
        Self { engine, rows: BTreeMap::new() }
    }

    /// The record at `key`. The caller may change it, set it, or delete it by leaving `None`.
    pub fn slot(&mut self, key: Key) -> Result<&mut Option<R>, StoreError> {
        let row = match self.rows.entry(key) {
            Entry::Occupied(row) => row.into_mut(),
            Entry::Vacant(row) => {
                let record = self.engine.record(row.key())?;
                row.insert(Row { existed: record.is_some(), record })
            }
        };
        Ok(&mut row.record)
    }

    /// Adds a record whose key has never been used.
    pub fn insert_new(&mut self, key: Key, record: R) {
        self.rows.insert(key, Row { existed: false, record: Some(record) });
    }

    pub fn into_writes(self) -> impl Iterator<Item = Write> {
        self.rows.into_iter().filter_map(|(key, row)| match row.record {
            Some(record) => Some(Write { is_new: !row.existed, ..Write::record(key, &record) }),
            None => row.existed.then_some(Write::new(key, None)),
        })
    }
}
