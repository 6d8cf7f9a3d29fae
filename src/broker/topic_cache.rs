//! Caches of routes and rights, by topic, for one client. Each cache has a bound on its size, and
//! all the caches of a router have one together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;

const MAX_BYTES: usize = 1 << 20;
/// What an entry costs beyond its topic: a place in a table that is half empty, and its
/// allocations.
const OVERHEAD_BYTES: usize = 256;
/// All caches together may take the memory budget divided by this, in addition to that budget.
const BUDGET_SHARE: u64 = 8;

/// What all of a router's topic caches take, and may take.
#[derive(Debug, Default)]
pub struct CacheBudget {
    used_bytes: AtomicUsize,
    limit_bytes: AtomicUsize,
}

impl CacheBudget {
    pub fn follow_memory_budget(&self, budget_bytes: u64) {
        let limit = usize::try_from(budget_bytes / BUDGET_SHARE).unwrap_or(usize::MAX);
        self.limit_bytes.store(limit.max(4 * MAX_BYTES), Ordering::Relaxed);
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }

    fn is_exhausted(&self) -> bool {
        self.used_bytes() >= self.limit_bytes.load(Ordering::Relaxed)
    }

    /// Whether idle caches are to make room for those that are in use.
    pub fn is_tight(&self) -> bool {
        self.used_bytes() >= self.limit_bytes.load(Ordering::Relaxed) / 2
    }
}

/// A cache whose keys are topics in their internal spelling. When it or the budget is full it is
/// emptied, so a client always has room for the last topic that it used.
#[derive(Debug)]
pub struct TopicCache<T> {
    entries: HashMap<Box<[u8]>, (T, usize)>,
    bytes: usize,
    /// Whether the cache has been used since `clear_if_idle` was last called.
    is_used: bool,
    budget: Arc<CacheBudget>,
}

impl<T> TopicCache<T> {
    pub fn new(budget: &Arc<CacheBudget>) -> Self {
        Self { entries: HashMap::default(), bytes: 0, is_used: false, budget: budget.clone() }
    }

    #[inline]
    pub fn get(&mut self, topic: &[u8]) -> Option<&T> {
        self.is_used = true;
        self.entries.get(topic).map(|(value, _)| value)
    }

    /// `extra_bytes` is what the value holds beyond itself.
    pub fn insert(&mut self, topic: &[u8], value: T, extra_bytes: usize) {
        if self.bytes > MAX_BYTES || self.budget.is_exhausted() {
            self.clear();
        }
        let bytes = OVERHEAD_BYTES + topic.len() + extra_bytes;
        let stale = self.entries.insert(topic.into(), (value, bytes)).map_or(0, |(_, stale)| stale);
        self.bytes = self.bytes + bytes - stale;
        // If the replaced entry was larger, the addition wraps around to the right total.
        self.budget.used_bytes.fetch_add(bytes.wrapping_sub(stale), Ordering::Relaxed);
    }

    pub fn clear(&mut self) {
        self.entries = HashMap::default();
        self.budget.used_bytes.fetch_sub(std::mem::take(&mut self.bytes), Ordering::Relaxed);
    }

    pub fn clear_if_idle(&mut self) {
        if !std::mem::take(&mut self.is_used) && self.entries.len() > 1 {
            self.clear();
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.keys().map(AsRef::as_ref)
    }
}

impl<T> Drop for TopicCache<T> {
    fn drop(&mut self) {
        self.clear();
    }
}
