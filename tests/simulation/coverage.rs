//! Counts what has happened in the runs, to show that the faults and the checks were exercised.

use std::collections::BTreeMap;

/// How often each kind of event has happened.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    /// The number of distinct names that are passed to [`Self::count`].
    const KINDS: usize = 24;

    pub fn count(&mut self, event: &'static str, times: u64) {
        *self.0.entry(event).or_default() += times;
    }

    pub fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(event, times)| self.count(event, times));
    }

    /// Whether every kind of event has happened more than a few times.
    pub fn is_thorough(&self) -> bool {
        self.0.values().filter(|times| **times > 20).count() == Self::KINDS
    }
}
