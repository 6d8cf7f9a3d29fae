//! The writes that a node needs. One thread does them, batch after batch, while the node goes on
//! answering its peers, so a slow sync causes no election.

use std::ops::Range;
use std::sync::Arc;

use protobuf::Message;
use raft::eraftpb::{Entry, EntryType};

use super::log::entry_key;
use super::shared_engine::SharedEngine;
use super::snapshot;
use crate::proto::replica::{AppliedState, InstallPhase, MemberState};
use crate::store::{Engine, Group, Key, Space, Store, StoreError, Write, writes_of};

/// A change to the stored log.
pub(super) enum LogChange {
    Put(Entry),
    Delete(Range<u64>),
}

/// A group of a journal's, whose tickets wait for its entry to be committed.
pub(super) struct ProposedGroup {
    pub store: Arc<Store>,
    pub group: Group,
}

/// An entry that is to be applied to the store.
pub(super) struct CommittedEntry {
    pub entry: Entry,
    pub applied: AppliedState,
    /// Present only on the leader that proposed the entry.
    pub group: Option<ProposedGroup>,
}

/// One batch of writes. The driver calls [`Self::apply`], and then [`Self::persist`].
#[derive(Default)]
pub struct DiskWork {
    pub(super) committed: Vec<CommittedEntry>,
    pub(super) changes: Vec<LogChange>,
    /// The member's state once all of `changes` are made. If this is `None`, there are no changes.
    pub(super) member: Option<MemberState>,
    /// The number of the last `Ready` that waits for this batch to be synced.
    pub(super) ready: Option<u64>,
}

/// The writes that apply an entry, including the record that it has been applied.
pub(super) fn entry_writes(
    engine: &dyn Engine,
    entry: &Entry,
    applied: &AppliedState,
) -> Result<Vec<Write>, StoreError> {
    let is_group = entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty();
    let mut writes = if is_group { writes_of(engine, entry.data.clone())? } else { Vec::new() };
    writes.push(Write::record(Key::new(Space::Applied), applied));
    Ok(writes)
}

impl DiskWork {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.member.is_none()
    }

    /// Applies the committed entries, and completes their tickets. It comes first because clients
    /// are waiting. Returns the last index, for [`super::Node::note_applied`].
    pub fn apply(&mut self, engine: &SharedEngine) -> Result<Option<u64>, StoreError> {
        let mut last = None;
        for CommittedEntry { entry, applied, group } in self.committed.drain(..) {
            let writes = entry_writes(engine, &entry, &applied)?;
            // A new membership is not buffered, so it reaches the disk before its consequences do.
            if entry.context.is_empty() {
                engine.write_buffered(writes, entry.data.len())
            } else {
                engine.write_unsynced(writes)
            }?;
            if let Some(ProposedGroup { store, group }) = group {
                store.journal().complete(group, Ok(()));
            }
            last = Some(applied.index);
        }
        Ok(last)
    }

    /// Stores the log's changes in one write, with at most one sync, and then installs any
    /// snapshot. Returns the number for [`super::Node::note_persisted`].
    pub fn persist(self, engine: &SharedEngine) -> Result<Option<u64>, StoreError> {
        let Some(member) = self.member else { return Ok(None) };
        let mut writes = vec![Write::record(Key::new(Space::Member), &member)];
        for change in self.changes {
            match change {
                LogChange::Put(entry) => {
                    let bytes = entry
                        .write_to_bytes()
                        .map_err(|error| StoreError::Io(error.to_string()))?;
                    writes.push(Write::new(entry_key(entry.index), Some(bytes.into())));
                }
                LogChange::Delete(indexes) => {
                    writes.extend(indexes.map(|index| Write::new(entry_key(index), None)))
                }
            }
        }
        let installs = member.installing() != InstallPhase::None;
        match self.ready {
            None => engine.write_unsynced(writes),
            Some(_) if installs || writes.iter().any(|Write { value, .. }| value.is_none()) => {
                engine.write(writes)
            }
            Some(_) => engine.extend_log(writes),
        }?;
        if installs {
            snapshot::install(engine, member)?;
        }
        Ok(self.ready)
    }
}
