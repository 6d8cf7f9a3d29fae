//! Turns a group of mutations into one atomic write.
//!
//! A block exists exactly as long as an entry refers to it, and a queue's totals are exactly those
//! of its entries. Mutations for a queue that is gone do nothing.
//!
//! The totals and counts here are read from disk, where they may be damaged. So nothing asserts
//! them: a total that is too low stops at zero, and a missing reference is a [`StoreError`].

use std::collections::BTreeMap;

use bytes::Bytes;

use super::engine::{Engine, Write};
use super::error::StoreError;
use super::ids::{EntryId, QueueId};
use super::key::{Key, Space};
use super::mutation::{Append, Mutation, Settle};
use super::record::{
    BlockRef, BlockRefs, EntryRecord, Garbage, QueueState, ShareRefs, SubqueueState, Totals,
};
use super::table::Table;
use crate::message::{Batch, Class, Millis, Ranges, Seq};

/// How many entries one `Collect` frees, so that it does not hold up the group.
const COLLECT_ENTRIES: usize = 1024;
/// A block is rewritten without its unwanted messages once they are this many times the rest.
const THIN_RATIO: u64 = 3;
const THIN_MIN_BYTES: u64 = 1024;

/// The writes that `mutations` come to, on the store as it is now.
pub fn writes(
    engine: &dyn Engine,
    mutations: &[Mutation],
    next_seq: Seq,
) -> Result<Vec<Write>, StoreError> {
    let mut applier = Applier {
        engine,
        totals: engine.required(&Key::new(Space::Totals))?,
        queues: Table::new(engine),
        entries: Table::new(engine),
        refs: Table::new(engine),
        blocks: BTreeMap::new(),
        records: BTreeMap::new(),
        writes: Vec::new(),
    };
    applier.totals.next_seq = next_seq.0;
    mutations.iter().try_for_each(|mutation| applier.apply(mutation))?;
    Ok(applier.into_writes())
}

/// The records that a group has changed so far, over the engine's.
struct Applier<'a> {
    engine: &'a dyn Engine,
    totals: Totals,
    queues: Table<'a, QueueState>,
    entries: Table<'a, EntryRecord>,
    refs: Table<'a, BlockRefs>,
    blocks: BTreeMap<Key, Write>,
    /// The broker's and the network's records, where `None` deletes the key. They are in key order,
    /// so that deleting a range visits only the keys in it.
    records: BTreeMap<Key, Option<Bytes>>,
    /// The writes that no later mutation of the group needs to read.
    writes: Vec<Write>,
}

impl Applier<'_> {
    fn into_writes(mut self) -> Vec<Write> {
        self.writes.push(Write::record(Key::new(Space::Totals), &self.totals));
        self.writes.extend(self.queues.into_writes());
        self.writes.extend(self.entries.into_writes());
        self.writes.extend(self.refs.into_writes());
        self.writes.extend(self.records.into_iter().map(|(key, value)| Write::new(key, value)));
        self.writes.extend(self.blocks.into_values());
        self.writes
    }

    fn queue(&mut self, id: QueueId) -> Result<&mut Option<QueueState>, StoreError> {
        self.queues.slot(Key::queue_state(id))
    }

    fn apply(&mut self, mutation: &Mutation) -> Result<(), StoreError> {
        match mutation {
            Mutation::Put(key, value) => _ = self.records.insert(key.clone(), Some(value.clone())),
            Mutation::Delete(key) => _ = self.records.insert(key.clone(), None),
            Mutation::DeletePrefix(key) => {
                let keys = key.clone().prefix_range();
                self.records.extract_if(keys.clone(), |_, _| true).for_each(drop);
                let stored = self.engine.scan(keys, usize::MAX)?;
                self.records.extend(stored.into_iter().map(|(key, _)| (key, None)));
            }
            Mutation::DefineQueue(id, definition) => {
                self.queue(*id)?.get_or_insert_default();
                self.writes.push(Write::new(Key::queue(*id), Some(definition.clone())));
            }
            Mutation::DeleteQueue(id) => {
                for subqueue in self.queue(*id)?.take().unwrap_or_default().subqueues {
                    self.mark_as_garbage(*id, &subqueue)?;
                }
                self.writes.push(Write::new(Key::queue(*id), None));
            }
            Mutation::Append(append) => self.append(append)?,
            Mutation::Settle(settle) => self.settle(settle)?,
            Mutation::Discard(id, class) => {
                let state = self.queue(*id)?.as_mut();
                if let Some(subqueue) = state.and_then(|state| take_subqueue(state, *class)) {
                    self.mark_as_garbage(*id, &subqueue)?;
                }
            }
            Mutation::Attach(id) => {
                self.queue(*id)?.iter_mut().for_each(|state| state.attached = true)
            }
            Mutation::Detach(id, in_doubt) => {
                if let Some(state) = self.queue(*id)? {
                    state.attached = false;
                    for &(class, count) in in_doubt {
                        if let Some(index) = state.subqueue_index(class) {
                            state.subqueues[index].in_doubt = count;
                        }
                    }
                }
            }
            Mutation::Collect => self.collect()?,
        }
        Ok(())
    }

    fn append(&mut self, append: &Append) -> Result<(), StoreError> {
        let block_bytes = append.block.len() as u64;
        let is_exclusive = matches!(&append.shares[..], [only] if only.queues.len() == 1 && only.bytes == block_bytes);
        let mut refs = BlockRefs { block_bytes, ..BlockRefs::default() };
        for (index, share) in (0..).zip(&append.shares) {
            let entry = EntryRecord {
                root: append.root,
                positions: share.positions.to_bounds(),
                settled: Vec::new(),
                expiry: share.earliest_expiry.as_finite(),
                block_ref: Some(if is_exclusive {
                    BlockRef::Exclusive(block_bytes)
                } else {
                    BlockRef::Shared(index)
                }),
            };
            let mut queues = 0;
            for &queue in &share.queues {
                let Some(state) = self.queue(queue)? else { continue };
                let subqueue = subqueue_or_new(state, append.class, append.seq);
                subqueue.end = (append.seq + append.count).0;
                subqueue.count += u64::from(share.positions.count());
                subqueue.bytes += share.bytes;
                let entry_id = EntryId { queue, class: append.class, seq: append.seq };
                self.write_expiry_index(entry_id, entry.expiry, Some(Bytes::new()));
                self.entries.insert_new(Key::entry(entry_id), entry.clone());
                queues += 1;
            }
            refs.referenced_bytes += if queues > 0 { share.bytes } else { 0 };
            refs.shares.push(ShareRefs { queues, bytes: share.bytes, positions: entry.positions });
        }
        if refs.referenced_bytes == 0 {
            return Ok(());
        }
        let (key, value) = (Key::block(append.root, append.seq), Some(append.block.clone()));
        self.blocks.insert(key.clone(), Write { key, value, is_new: true });
        self.totals.block_bytes += block_bytes;
        if !is_exclusive {
            self.refs.insert_new(Key::block_refs(append.seq), refs);
            self.shrink_block(append.root, append.seq)?;
        }
        Ok(())
    }

    fn settle(&mut self, settle: &Settle) -> Result<(), StoreError> {
        let entry_id = settle.entry_id;
        let Some(state) = self.queues.slot(Key::queue_state(entry_id.queue))? else {
            return Ok(());
        };
        let index = state.subqueue_index(entry_id.class);
        let Some(index) = index.filter(|&index| state.subqueues[index].head <= entry_id.seq.0)
        else {
            return Ok(());
        };
        let Some(entry) = self.entries.slot(Key::entry(entry_id))? else { return Ok(()) };
        let before = Ranges::from_bounds(&entry.settled);
        let settled: Ranges = before.iter().chain(settle.positions.iter()).collect();
        entry.settled = settled.to_bounds();

        let subqueue = &mut state.subqueues[index];
        subqueue.count = subqueue.count.saturating_sub((settled.count() - before.count()).into());
        subqueue.bytes = subqueue.bytes.saturating_sub(settle.bytes);
        subqueue.head = subqueue.head.max(settle.floor.0);
        if subqueue.count == 0 {
            state.subqueues.remove(index);
        }
        if settled.count() >= Ranges::from_bounds(&entry.positions).count() {
            return self.remove_entry(entry_id);
        }
        if let Some(next) = settle.next_expiry {
            let indexed = std::mem::replace(&mut entry.expiry, next.as_finite());
            self.write_expiry_index(entry_id, indexed, None);
            self.write_expiry_index(entry_id, next.as_finite(), Some(Bytes::new()));
        }
        Ok(())
    }

    /// Adds an entry's row to the expiry index, or deletes the row if `value` is `None`. It does
    /// nothing if `time` is `None`.
    fn write_expiry_index(&mut self, entry_id: EntryId, time: Option<u64>, value: Option<Bytes>) {
        self.writes.extend(time.map(|time| Write::new(Key::expiry(Millis(time), entry_id), value)));
    }

    /// Deletes an entry, and releases its reference to its block.
    fn remove_entry(&mut self, entry_id: EntryId) -> Result<(), StoreError> {
        let Some(entry) = self.entries.slot(Key::entry(entry_id))?.take() else { return Ok(()) };
        self.write_expiry_index(entry_id, entry.expiry, None);
        let malformed = || Key::entry(entry_id).malformed();
        match entry.block_ref.ok_or_else(malformed)? {
            BlockRef::Exclusive(bytes) => {
                self.replace_block(Key::block(entry.root, entry_id.seq), bytes, None)
            }
            BlockRef::Shared(index) => {
                let refs = self
                    .refs
                    .slot(Key::block_refs(entry_id.seq))?
                    .as_mut()
                    .ok_or_else(malformed)?;
                let share = refs.shares.get_mut(index as usize).ok_or_else(malformed)?;
                share.queues = share.queues.checked_sub(1).ok_or_else(malformed)?;
                if share.queues == 0 {
                    refs.referenced_bytes =
                        refs.referenced_bytes.saturating_sub(std::mem::take(share).bytes);
                    self.shrink_block(entry.root, entry_id.seq)?;
                }
            }
        }
        Ok(())
    }

    /// Deletes a shared block that no entry refers to. If entries refer to only a little of it, it
    /// rewrites the block without the rest: a durable that selects one message in a thousand must
    /// not keep the others on disk.
    fn shrink_block(&mut self, root: u32, seq: Seq) -> Result<(), StoreError> {
        let key = Key::block(root, seq);
        let slot = self.refs.slot(Key::block_refs(seq))?;
        let Some(refs) = slot else { return Ok(()) };
        let old_bytes = refs.block_bytes;
        let unreferenced_bytes = old_bytes.saturating_sub(refs.referenced_bytes);
        if refs.referenced_bytes == 0 {
            *slot = None;
            self.replace_block(key, old_bytes, None);
        } else if unreferenced_bytes >= THIN_MIN_BYTES.max(THIN_RATIO * refs.referenced_bytes) {
            let block = match self.blocks.get(&key) {
                Some(write) => write.value.clone(),
                None => self.engine.get(&key)?,
            };
            let mut keep = Ranges::default();
            for share in refs.shares.iter().filter(|share| share.queues > 0) {
                Ranges::from_bounds(&share.positions).iter().for_each(|range| keep.insert(range));
            }
            let thinned = Batch::thin(&block.ok_or_else(|| key.malformed())?, &keep)?;
            refs.block_bytes = thinned.len() as u64;
            self.replace_block(key, old_bytes, Some(thinned.into()));
        }
        Ok(())
    }

    fn replace_block(&mut self, key: Key, old_bytes: u64, block: Option<Bytes>) {
        let new_bytes = block.as_ref().map_or(0, |block| block.len() as u64);
        self.totals.block_bytes = (self.totals.block_bytes + new_bytes).saturating_sub(old_bytes);
        self.blocks.insert(key.clone(), Write::new(key, block));
    }

    /// Leaves a subqueue's entries for [`Self::collect`] to free.
    fn mark_as_garbage(
        &mut self,
        queue: QueueId,
        subqueue: &SubqueueState,
    ) -> Result<(), StoreError> {
        let backlog = subqueue.backlog()?;
        let key = Key::garbage(EntryId { queue, class: backlog.class, seq: backlog.seqs.end });
        self.writes.push(Write::record(key, &Garbage { from: subqueue.head }));
        Ok(())
    }

    /// Frees up to [`COLLECT_ENTRIES`] entries. It reads only the garbage of earlier groups, all of
    /// whose entries are in the engine.
    fn collect(&mut self) -> Result<(), StoreError> {
        let mut allowance = COLLECT_ENTRIES;
        for (key, garbage) in
            self.engine.records::<Garbage>(Key::new(Space::Garbage).prefix_range(), allowance)?
        {
            let end = key.entry_id()?;
            let from = Key::entry(EntryId { seq: Seq(garbage.from), ..end });
            let entries = self.engine.scan(from..Key::entry(end), allowance)?;
            allowance -= entries.len();
            let mut next = end.seq;
            for (key, _) in entries {
                let entry_id = key.entry_id()?;
                self.remove_entry(entry_id)?;
                next = entry_id.seq + 1;
            }
            if allowance == 0 {
                self.writes.push(Write::record(key, &Garbage { from: next.0 }));
                break;
            }
            self.writes.push(Write::new(key, None));
        }
        Ok(())
    }
}

fn take_subqueue(state: &mut QueueState, class: Class) -> Option<SubqueueState> {
    state.subqueue_index(class).map(|index| state.subqueues.remove(index))
}

fn subqueue_or_new(state: &mut QueueState, class: Class, head: Seq) -> &mut SubqueueState {
    let index = state.subqueue_index(class).unwrap_or_else(|| {
        state.subqueues.push(SubqueueState {
            class: class.code().into(),
            head: head.0,
            ..SubqueueState::default()
        });
        state.subqueues.len() - 1
    });
    &mut state.subqueues[index]
}
