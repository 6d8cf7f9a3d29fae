//! The memory budget. A batch is charged once, for as long as anything holds it.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::message::Batch;
use crate::store::Tally;

/// What a batch costs beyond its records: its allocations and a queue's note of it.
const OVERHEAD_BYTES: u64 = 256;

#[derive(Debug, Default)]
pub struct Budget {
    used_bytes: AtomicU64,
    limit_bytes: AtomicU64,
}

impl Budget {
    pub fn set_limit(&self, bytes: u64) {
        self.limit_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn is_spent(&self) -> bool {
        self.used_bytes() >= self.limit_bytes.load(Ordering::Relaxed)
    }

    pub fn charge(self: &Arc<Self>, batch: Batch) -> Arc<Parcel> {
        let parcel = Parcel { batch, budget: self.clone() };
        self.used_bytes.fetch_add(parcel.cost(), Ordering::Relaxed);
        Arc::new(parcel)
    }
}

/// A batch of one class that counts against the budget.
#[derive(Debug)]
pub struct Parcel {
    batch: Batch,
    budget: Arc<Budget>,
}

impl Parcel {
    fn cost(&self) -> u64 {
        self.batch.encoded().len() as u64 + 4 * u64::from(self.batch.len()) + OVERHEAD_BYTES
    }

    pub fn tally(&self) -> Tally {
        self.tally_of(0..self.len())
    }

    pub fn tally_of(&self, range: Range<u32>) -> Tally {
        Tally { count: range.len() as u64, bytes: self.size_of(range) }
    }
}

impl Deref for Parcel {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.cost(), Ordering::Relaxed);
    }
}
