//! The memory budget. A batch is charged once, for as long as anything holds it.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::message::{Batch, Ranges};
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
        self.charge_for(batch, None)
    }

    fn charge_for(self: &Arc<Self>, batch: Batch, viewed: Option<Arc<Parcel>>) -> Arc<Parcel> {
        let parcel = Parcel { batch, budget: self.clone(), _viewed: viewed };
        self.used_bytes.fetch_add(parcel.cost(), Ordering::Relaxed);
        Arc::new(parcel)
    }
}

/// A batch of one class that counts against the budget.
#[derive(Debug)]
pub struct Parcel {
    batch: Batch,
    budget: Arc<Budget>,
    /// Stays charged for the buffer that this one shares.
    _viewed: Option<Arc<Parcel>>,
}

impl Parcel {
    fn cost(&self) -> u64 {
        self.batch.own_bytes() + OVERHEAD_BYTES
    }

    /// Some of its messages. A small part is copied, so that it does not pin the rest while it
    /// waits, but only as far as `allowance_bytes` goes: parts can overlap without limit.
    pub fn part(self: &Arc<Self>, positions: &Ranges, allowance_bytes: &mut u64) -> Arc<Self> {
        let bytes: u64 = positions.iter().map(|range| self.size_of(range)).sum();
        if bytes > self.tally().bytes / 2 || bytes > *allowance_bytes {
            return self.budget.charge_for(self.view(positions), Some(self.clone()));
        }
        *allowance_bytes -= bytes;
        self.budget.charge(self.select(positions))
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
