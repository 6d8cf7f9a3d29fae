//! Reads stored messages back. Queues that read the same block at the same time share one copy.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::broker::budget::{Budget, BudgetedBatch};
use crate::broker::lock::{Mutex, StripedLock, rank};
use crate::message::{Batch, Malformed, Ranges, Seq};
use crate::store::{EntryHead, Store, StoreError};

/// A smaller block is not shared, since copying it costs about as much as sharing would.
const MIN_SHARED_BYTES: usize = 4 << 10;
/// Only a large message makes a block larger than this. Such a block is read whole, so that queues
/// which want different parts of it still share that message.
const LARGE_BLOCK_BYTES: usize = 512 << 10;

/// A block that some queue has in memory, with the positions that were read.
type Loaded = (Ranges, Weak<BudgetedBatch>);

#[derive(Default)]
pub struct LoadedBlocks {
    by_number: Mutex<HashMap<Seq, Loaded>, { rank::LEAF }>,
    /// One thread reads a block, and others that want it wait for that copy. Otherwise each would
    /// have a copy of its own while it reads, outside the memory budget.
    reading: StripedLock<{ rank::BLOCK_READ }>,
}

impl LoadedBlocks {
    fn find(&self, entry: &EntryHead) -> Option<Arc<BudgetedBatch>> {
        let (positions, batch) = self.by_number.lock().get(&entry.seq).cloned()?;
        part_for(entry, &positions, batch.upgrade()?)
    }

    fn insert(&self, seq: Seq, positions: Ranges, batch: &Arc<BudgetedBatch>) {
        let mut blocks = self.by_number.lock();
        if blocks.len() == blocks.capacity() {
            blocks.retain(|_, (_, batch)| batch.strong_count() > 0);
            let room = blocks.len();
            blocks.shrink_to(2 * room);
            blocks.reserve(room);
        }
        blocks.insert(seq, (positions, Arc::downgrade(batch)));
    }
}

/// Picks an entry's messages out of `batch`, which has the block's messages at `positions`. `None`
/// if `batch` lacks some of them.
fn part_for(
    entry: &EntryHead,
    positions: &Ranges,
    batch: Arc<BudgetedBatch>,
) -> Option<Arc<BudgetedBatch>> {
    if entry.positions == *positions {
        return Some(batch);
    }
    Some(batch.part(&entry.positions.within(positions)?, &mut (LARGE_BLOCK_BYTES as u64 / 2)))
}

impl LoadedBlocks {
    /// All of an entry's messages, settled or not.
    pub fn load(
        &self,
        entry: &EntryHead,
        store: &Store,
        budget: &Arc<Budget>,
    ) -> Result<Arc<BudgetedBatch>, StoreError> {
        if let Some(batch) = self.find(entry) {
            return Ok(batch);
        }
        let _reading = self.reading.lock([entry.seq.0].into_iter());
        // Another thread may have loaded the block meanwhile.
        if let Some(batch) = self.find(entry) {
            return Ok(batch);
        }
        let block = store.block(entry)?;
        if block.len() < MIN_SHARED_BYTES {
            return Ok(budget.charge(Batch::decode(&block, &entry.positions)?));
        }
        let positions = match block.len() {
            ..LARGE_BLOCK_BYTES => entry.positions.clone(),
            _ => Batch::positions_in(&block)?,
        };
        let batch = budget.charge(Batch::decode(&block, &positions)?);
        self.insert(entry.seq, positions.clone(), &batch);
        Ok(part_for(entry, &positions, batch).ok_or(Malformed)?)
    }
}
