//! Buffers the writes of applied entries. They may wait, because a restart applies them again from
//! the log. So a block of messages that is consumed meanwhile is written only once, in the log.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::store::{Engine, Key, Space, StoreError, Write, page_of};

/// The buffer is flushed when it holds this much.
const MAX_BYTES: u64 = 16 << 20;
/// A read copies this many writes at a time, so that a short page does not pay for a long range.
/// The test's ranges are short, so its rounds are too.
const ROUND_WRITES: usize = if cfg!(test) { 3 } else { 256 };

#[derive(Default)]
struct State {
    /// Each key's value, or `None` for a deletion, with `added_bytes` as it was just after that
    /// write.
    writes: BTreeMap<Key, (Option<Bytes>, u64)>,
    /// The bytes ever added. Whole entries count, since one block can keep its entry's memory
    /// alive.
    added_bytes: u64,
    /// `added_bytes` as it was at the start of the last flush.
    written_bytes: u64,
}

/// Writes that have not reached the engine. Reads see them, and never wait for a flush.
#[derive(Default)]
pub struct WriteBuffer {
    state: Mutex<State>,
    /// Held during a flush.
    flushing: Mutex<()>,
}

impl WriteBuffer {
    /// Adds the writes of an entry of `entry_bytes`, and returns whether it is time to flush.
    pub fn add(&self, writes: Vec<Write>, entry_bytes: usize) -> bool {
        let state = &mut *self.state.lock();
        state.added_bytes += (entry_bytes + size_of_val(&*writes)) as u64;
        state
            .writes
            .extend(writes.into_iter().map(|Write(key, value)| (key, (value, state.added_bytes))));
        state.added_bytes - state.written_bytes >= MAX_BYTES
    }

    /// Gives the engine all buffered writes in one write, which is not synced.
    pub fn flush(&self, engine: &dyn Engine) -> Result<(), StoreError> {
        let _flushing = self.flushing.lock();
        let state = self.state.lock();
        let writes = Vec::from_iter(
            state.writes.iter().map(|(key, (value, _))| Write(key.clone(), value.clone())),
        );
        let through = state.added_bytes;
        drop(state);
        if !writes.is_empty() {
            engine.write_unsynced(writes)?;
        }
        let mut state = self.state.lock();
        state.writes.retain(|_, (_, added)| *added > through);
        state.written_bytes = through;
        Ok(())
    }

    pub fn get(&self, engine: &dyn Engine, key: &Key) -> Result<Option<Bytes>, StoreError> {
        let buffered = self.state.lock().writes.get(key).cloned();
        buffered.map_or_else(|| engine.get(key), |(value, _)| Ok(value))
    }

    /// Like `Engine::page`, with the buffered writes laid over the engine's records.
    pub fn page(
        &self,
        engine: &dyn Engine,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        // Each round covers the keys up to the last that the buffer or the engine gives.
        let mut unread = Some(keys);
        let rounds = std::iter::from_fn(|| {
            let Range { start, end } = unread.take()?;
            // The buffer is read first, so a write that is flushed meanwhile is not missed.
            let (mut buffered, mut until) = self.first_within(&start, &end);
            let stored = match engine.page(start..until.clone(), limit, max_bytes) {
                Ok(stored) => stored,
                Err(error) => return Some(vec![Err(error)]),
            };
            if buffered.is_empty() {
                return Some(stored.into_iter().map(Ok).collect());
            }
            if let Some((last, _)) = stored.last() {
                until = last.clone().successor();
                buffered.split_off(&until);
            }
            unread = (until < end).then_some(until..end);
            let mut merged =
                BTreeMap::from_iter(stored.into_iter().map(|(key, value)| (key, Some(value))));
            merged.extend(buffered);
            Some(merged.into_iter().filter_map(|(key, value)| Some(Ok((key, value?)))).collect())
        });
        page_of(rounds.flatten(), limit, max_bytes)
    }

    /// The first buffered writes in a range, and the key before which there are no others.
    fn first_within(&self, start: &Key, end: &Key) -> (BTreeMap<Key, Option<Bytes>>, Key) {
        let state = self.state.lock();
        let within = state.writes.range(start..).take_while(|(key, _)| *key < end);
        let mut same_family =
            within.filter(|(key, _)| key.is_in(Space::Block) == start.is_in(Space::Block));
        let first = same_family.by_ref().take(ROUND_WRITES);
        let first = first.map(|(key, (value, _))| (key.clone(), value.clone())).collect();
        (first, same_family.next().map_or(end, |(key, _)| key).clone())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::store::MemoryEngine;

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]
        #[test]
        fn reads_are_those_of_an_engine_that_has_every_write(
            steps in vec((0..12u64, any::<Option<u8>>(), prop::bool::weighted(0.2), 0..12u64, 1..5usize, 1..40usize), 1..40),
        ) {
            let (buffer, engine, model) = (WriteBuffer::default(), MemoryEngine::default(), MemoryEngine::default());
            let key = |number| Key::new(Space::Entry).number(number);
            for (number, value, is_written, from, limit, max_bytes) in steps {
                let write = Write(key(number), value.map(|byte| vec![byte].into()));
                model.write(vec![write.clone()]).unwrap();
                buffer.add(vec![write], 0);
                if is_written {
                    buffer.flush(&engine).unwrap();
                    prop_assert_eq!(engine.scan(key(0)..key(12), 12), model.scan(key(0)..key(12), 12));
                }
                prop_assert_eq!(buffer.get(&engine, &key(from)), model.get(&key(from)));
                let keys = key(from)..key(11);
                prop_assert_eq!(buffer.page(&engine, keys.clone(), limit, max_bytes), model.page(keys, limit, max_bytes));
            }
        }
    }
}
