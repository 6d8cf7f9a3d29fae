//! Holds writes in memory on their way to an engine. They may wait, because a restart makes them again
//! from a log. So a block of messages that is consumed meanwhile is written only once, in that log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::engine::{Engine, Write, page_of};
use super::error::StoreError;
use super::key::Key;
use crate::contention::{self, CountedMutex};

/// A read copies this many writes at a time, so that a short page does not pay for a long range.
/// The test's ranges are short, so its rounds are too.
const ROUND_WRITES: usize = if cfg!(test) { 3 } else { 256 };
/// The memory that a write takes beyond its key and its value.
const OVERHEAD_BYTES: usize = 160;

/// The last write to a key. The fields are those of [`Write`].
#[derive(Clone)]
struct Slot {
    value: Option<Bytes>,
    is_new: bool,
}

type Slots = BTreeMap<Key, Slot>;

#[derive(Default)]
struct State {
    active: Slots,
    active_bytes: usize,
    /// The earlier writes, while they are on their way to the engine.
    frozen: Arc<Slots>,
}

/// Writes that have not reached the engine. Reads see them, and never wait for a flush.
pub struct WriteBuffer(CountedMutex<State>);

impl Default for WriteBuffer {
    fn default() -> Self {
        Self(CountedMutex::new(State::default(), &contention::WRITE_BUFFER))
    }
}

/// The writes of one flush. Only one flush may be under way at a time.
pub struct Frozen<'a>(&'a WriteBuffer, Arc<Slots>);

impl Frozen<'_> {
    pub fn writes(&self) -> impl ExactSizeIterator<Item = Write> {
        self.1.iter().map(|(key, slot)| {
            let Slot { value, is_new } = slot.clone();
            Write { key: key.clone(), value, is_new }
        })
    }

    /// Forgets the writes, now that the engine has them. Otherwise they join the next flush.
    pub fn release(self) {
        self.0.0.lock().frozen = Arc::default();
    }
}

fn value_bytes(value: &Option<Bytes>) -> usize {
    value.as_ref().map_or(0, Bytes::len)
}

impl WriteBuffer {
    /// Adds writes, all at once for any reader.
    pub fn add(&self, writes: Vec<Write>) {
        let State { active, active_bytes, .. } = &mut *self.0.lock();
        for Write { key, value, is_new } in writes {
            let key_bytes = OVERHEAD_BYTES + key.0.len();
            *active_bytes += key_bytes + value_bytes(&value);
            *active_bytes -= match active.entry(key) {
                Entry::Vacant(slot) => {
                    slot.insert(Slot { value, is_new });
                    0
                }
                Entry::Occupied(slot) if value.is_none() && slot.get().is_new => {
                    2 * key_bytes + value_bytes(&slot.remove().value)
                }
                Entry::Occupied(mut slot) => {
                    key_bytes + value_bytes(&std::mem::replace(&mut slot.get_mut().value, value))
                }
            };
        }
    }

    /// The memory of the writes that no flush has taken yet.
    pub fn bytes(&self) -> usize {
        self.0.lock().active_bytes
    }

    /// Begins a flush of all the writes so far.
    pub fn freeze(&self) -> Frozen<'_> {
        let state = &mut *self.0.lock();
        let mut slots = std::mem::take(&mut state.active);
        for (key, slot) in state.frozen.iter() {
            slots.entry(key.clone()).or_insert_with(|| slot.clone()).is_new = false;
        }
        state.frozen = slots.into();
        state.active_bytes = 0;
        Frozen(self, state.frozen.clone())
    }

    pub fn get(&self, engine: &dyn Engine, key: &Key) -> Result<Option<Bytes>, StoreError> {
        let state = self.0.lock();
        let buffered = state.active.get(key).or_else(|| state.frozen.get(key)).cloned();
        drop(state);
        buffered.map_or_else(|| engine.get(key), |slot| Ok(slot.value))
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
            let (mut buffered, mut until) = self.first_within(&start, &end, limit);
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
    fn first_within(
        &self,
        start: &Key,
        end: &Key,
        limit: usize,
    ) -> (BTreeMap<Key, Option<Bytes>>, Key) {
        let (state, mut first, mut until) = (self.0.lock(), BTreeMap::new(), end.clone());
        for slots in [&*state.frozen, &state.active] {
            let within = slots.range(start..).take_while(|(key, _)| **key < until);
            let mut within = within.filter(|(key, _)| key.set() == start.set());
            let mut values = 0;
            for (key, slot) in within.by_ref().take(ROUND_WRITES) {
                first.insert(key.clone(), slot.value.clone());
                values += usize::from(slot.value.is_some());
                if values >= limit {
                    break;
                }
            }
            if let Some((next, _)) = within.next() {
                until = next.clone();
            }
        }
        first.split_off(&until);
        (first, until)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::store::{MemoryEngine, Space};

    fn key(number: u64) -> Key {
        Key::new(Space::Entry).number(number)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1000))]
        #[test]
        fn reads_are_those_of_an_engine_that_has_every_write(
            steps in vec((0..12u64, any::<Option<u8>>(), 0..10, 0..12u64, 1..5usize, 1..40usize), 1..60),
        ) {
            let (buffer, engine, model) = (WriteBuffer::default(), MemoryEngine::default(), MemoryEngine::default());
            let mut flush = None;
            for (number, value, action, from, limit, max_bytes) in steps {
                let is_new = value.is_some() && model.get(&key(number)) == Ok(None);
                let write = Write { key: key(number), value: value.map(|byte| vec![byte].into()), is_new };
                model.write(vec![write.clone()]).unwrap();
                buffer.add(vec![write]);
                match action {
                    // A flush that is still under way is given up, as after a failure.
                    0 | 1 => flush = Some(buffer.freeze()),
                    2 => flush.take().into_iter().for_each(|frozen| {
                        engine.write(frozen.writes().collect()).unwrap();
                        frozen.release();
                    }),
                    _ => {}
                }
                prop_assert_eq!(buffer.get(&engine, &key(from)), model.get(&key(from)));
                let keys = key(from)..key(11);
                prop_assert_eq!(buffer.page(&engine, keys.clone(), limit, max_bytes), model.page(keys, limit, max_bytes));
            }
            engine.write(buffer.freeze().writes().collect()).unwrap();
            prop_assert_eq!(engine.scan(key(0)..key(12), 12), model.scan(key(0)..key(12), 12));
        }
    }

    #[test]
    fn a_new_record_that_is_deleted_in_time_leaves_nothing() {
        let buffer = WriteBuffer::default();
        buffer.add(vec![Write { key: key(1), value: Some("body".into()), is_new: true }]);
        buffer.add(vec![Write::new(key(1), Some("less".into())), Write::new(key(1), None)]);
        assert_eq!((buffer.bytes(), buffer.freeze().writes().len()), (0, 0));
    }
}
