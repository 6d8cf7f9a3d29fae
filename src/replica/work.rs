//! What a node wants of its disk. One thread does it, piece after piece, while the node goes on
//! answering, so a slow sync causes no election.

use std::ops::Range;
use std::sync::Arc;

use protobuf::Message;
use raft::eraftpb::{Entry, EntryType};

use super::log::entry_key;
use super::snapshot;
use super::volume::Volume;
use crate::proto::replica::{Applied, Installing, Member};
use crate::store::{Engine, Group, Key, Space, Store, StoreError, Write, writes_of};

pub(super) enum Change {
    Put(Entry),
    Delete(Range<u64>),
}

pub(super) struct Committed {
    pub entry: Entry,
    pub applied: Applied,
    /// On the leader that proposed it.
    pub group: Option<(Arc<Store>, Group)>,
}

#[derive(Default)]
pub struct Work {
    pub(super) committed: Vec<Committed>,
    pub(super) changes: Vec<Change>,
    /// As it is with all the changes made. Without it there are none.
    pub(super) member: Option<Member>,
    /// The last of Raft's readies that waits for this to be synced.
    pub(super) ready: Option<u64>,
}

/// An entry's changes, with the record that it is applied.
pub(super) fn writes_of_entry(
    engine: &dyn Engine,
    entry: &Entry,
    applied: &Applied,
) -> Result<Vec<Write>, StoreError> {
    let is_group = entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty();
    let mut writes = if is_group { writes_of(engine, entry.data.clone())? } else { Vec::new() };
    writes.push(Write::record(Key::new(Space::Applied), applied));
    Ok(writes)
}

impl Work {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.member.is_none()
    }

    /// First, since clients are waiting for it. Returns the last index, for [`super::Node::note_applied`].
    pub fn apply(&mut self, volume: &Volume) -> Result<Option<u64>, StoreError> {
        let mut last = None;
        for Committed { entry, applied, group } in self.committed.drain(..) {
            let writes = writes_of_entry(volume, &entry, &applied)?;
            // A new roster is on disk by the time that anything which follows from it is.
            if entry.context.is_empty() {
                volume.defer(writes, entry.data.len())
            } else {
                volume.write_unsynced(writes)
            }?;
            group.into_iter().for_each(|(store, group)| store.journal().complete(group, Ok(())));
            last = Some(applied.index);
        }
        Ok(last)
    }

    /// All in one write and at most one sync. The result is for [`super::Node::note_persisted`].
    pub fn persist(self, volume: &Volume) -> Result<Option<u64>, StoreError> {
        let Some(member) = self.member else { return Ok(None) };
        let mut writes = vec![Write::record(Key::new(Space::Member), &member)];
        for change in self.changes {
            match change {
                Change::Put(entry) => {
                    let bytes = entry
                        .write_to_bytes()
                        .map_err(|error| StoreError::Io(error.to_string()))?;
                    writes.push(Write(entry_key(entry.index), Some(bytes.into())));
                }
                Change::Delete(indexes) => {
                    writes.extend(indexes.map(|index| Write(entry_key(index), None)))
                }
            }
        }
        let installs = member.installing() != Installing::Nothing;
        match self.ready {
            None => volume.write_unsynced(writes),
            Some(_) if installs || writes.iter().any(|Write(_, value)| value.is_none()) => {
                volume.write(writes)
            }
            Some(_) => volume.extend_log(writes),
        }?;
        if installs {
            snapshot::install(volume, member)?;
        }
        Ok(self.ready)
    }
}
