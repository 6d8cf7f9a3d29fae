//! The memory budget. A batch is charged once, for as long as anything holds it.

use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::message::{Batch, Millis, Ranges, Tally};

/// What a batch costs beyond its records: its allocations, and a queue's run for it.
const OVERHEAD_BYTES: u64 = 256;

/// How much memory the messages of all queues take, and may take: `memory-budget-mb`.
#[derive(Debug, Default)]
pub struct Budget {
    used_bytes: AtomicU64,
    limit_bytes: AtomicU64,
}

impl Budget {
    pub fn set_limit(&self, bytes: u64) {
        self.limit_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes.load(Ordering::Relaxed)
    }

    /// An empty reservation.
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn is_exhausted(&self) -> bool {
        self.used_bytes() >= self.limit_bytes.load(Ordering::Relaxed)
    }

    pub fn charge(self: &Arc<Self>, batch: Batch) -> Arc<BudgetedBatch> {
        self.charge_for(batch, None)
    }

    fn charge_for(
        self: &Arc<Self>,
        batch: Batch,
        viewed: Option<Arc<BudgetedBatch>>,
    ) -> Arc<BudgetedBatch> {
        let has_zero_lifetime = batch.earliest_expiry() != Millis::NEVER
            && batch
                .header_groups(0..batch.len())
                .any(|header_group| header_group.first.expiry == header_group.first.time);
        let batch = BudgetedBatch {
            batch,
            has_zero_lifetime,
            has_groups: OnceLock::new(),
            budget: self.clone(),
            _viewed: viewed,
        };
        self.used_bytes.fetch_add(batch.cost(), Ordering::Relaxed);
        Arc::new(batch)
    }
}

/// Bytes other than those of a batch. They count against a budget until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// All that counts against the same budget.
    pub fn total_bytes(&self) -> u64 {
        self.budget.used_bytes()
    }

    pub fn set(&mut self, bytes: u64) {
        if bytes != self.bytes {
            // Atomic addition wraps, so this subtracts as well.
            self.budget.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
    }

    /// Moves the bytes to a new reservation.
    pub fn take(&mut self) -> Self {
        Self { budget: self.budget.clone(), bytes: std::mem::take(&mut self.bytes) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A batch of one class. It counts against the memory budget until it is dropped.
#[derive(Debug)]
pub struct BudgetedBatch {
    batch: Batch,
    /// Whether any message expires at the moment at which it was published.
    pub has_zero_lifetime: bool,
    has_groups: OnceLock<bool>,
    budget: Arc<Budget>,
    /// The batch whose buffer this one shares. Holding it keeps that buffer charged.
    _viewed: Option<Arc<BudgetedBatch>>,
}

impl BudgetedBatch {
    fn cost(&self) -> u64 {
        self.batch.own_bytes() + OVERHEAD_BYTES
    }

    /// Whether any of its messages belongs to a message group.
    pub fn has_groups(&self) -> bool {
        *self.has_groups.get_or_init(|| {
            self.header_groups(0..self.len()).any(|headers| headers.first.group().is_some())
        })
    }

    /// The budget that it counts against.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// A batch of some of the messages. A small part is copied, so that it does not keep the whole
    /// buffer in memory while it waits. Copies use up `allowance_bytes`, because many parts can
    /// overlap.
    pub fn part(self: &Arc<Self>, positions: &Ranges, allowance_bytes: &mut u64) -> Arc<Self> {
        let bytes: u64 = positions.iter().map(|range| self.size_of(range)).sum();
        if bytes > self.tally().bytes / 2 || bytes > *allowance_bytes {
            return self.budget.charge_for(self.view(positions), Some(self.clone()));
        }
        *allowance_bytes -= bytes;
        self.budget.charge(self.select(positions))
    }

    /// The size of the buffer that this batch keeps in memory, whether or not other batches share
    /// it.
    pub fn pinned_bytes(&self) -> u64 {
        self.buffer().len() as u64
    }

    /// Shares some of the batch's bytes without copying them. The batch stays charged while they
    /// are held.
    pub fn share(self: &Arc<Self>, bytes: &[u8]) -> Bytes {
        struct Owner(Arc<BudgetedBatch>);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                self.0.buffer()
            }
        }
        Bytes::from_owner(Owner(self.clone())).slice_ref(bytes)
    }

    pub fn tally(&self) -> Tally {
        self.tally_of(0..self.len())
    }

    pub fn tally_of(&self, range: Range<u32>) -> Tally {
        Tally { count: range.len() as u64, bytes: self.size_of(range) }
    }
}

impl Deref for BudgetedBatch {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}

impl Drop for BudgetedBatch {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.cost(), Ordering::Relaxed);
    }
}
