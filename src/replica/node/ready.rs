//! Turns each `Ready` of raft-rs's into messages and disk work, tells raft-rs when that work is
//! done, and compacts the log. Raft's safety depends on the order of the steps here.

use prost::Message as _;
use protobuf::Message as _;
use raft::eraftpb::{ConfChange, Entry, EntryType, Message, MessageType};
use raft::{ProgressState, Ready};

use super::leader_term::LeaderTerm;
use super::probe;
use super::state::{Node, UnpersistedReady};
use super::types::{Exit, Payload, PeerMessage};
use crate::proto::replica::{AppliedState, InstallPhase, Membership, SnapshotChunk};
use crate::replica::disk_work::{CommittedEntry, LogChange};
use crate::store::StoreError;

/// How much of the log is kept for a live member that is taking a snapshot, or catching up.
const MAX_LOG_BYTES_WHILE_NEEDED: u64 = 4 << 30;
/// How many entries one compaction deletes at most, since commits wait behind it.
const MAX_COMPACTED_ENTRIES: u64 = 4096;

impl Node {
    /// Handles everything that raft-rs has ready. Call it after giving raft-rs any input.
    pub(super) fn process_ready(&mut self) {
        self.update_leader_term();
        while self.exit.is_none() && self.raw.has_ready() {
            let mut ready = self.raw.ready();
            ready.take_messages().into_iter().for_each(|message| self.send(message));
            self.queue_writes(&mut ready);
            if let Err(error) = ready
                .take_committed_entries()
                .into_iter()
                .try_for_each(|entry| self.queue_committed(entry))
            {
                self.fail(error);
            }
            // A response to a heartbeat promises nothing, and must not wait for a slow disk.
            let (responses, others): (Vec<_>, _) = ready
                .take_persisted_messages()
                .into_iter()
                .partition(|message| message.get_msg_type() == MessageType::MsgHeartbeatResponse);
            responses.into_iter().for_each(|message| self.send(message));
            self.unpersisted.push_back(UnpersistedReady {
                number: ready.number(),
                must_sync: ready.must_sync(),
                messages: others,
            });
            self.raw.advance_append_async(ready);
            self.release_persisted(0);
            self.update_leader_term();
        }
    }

    /// Starts or ends the [`LeaderTerm`], and proposes its queued groups. This must run before any
    /// entry of another leader's is applied.
    fn update_leader_term(&mut self) {
        let (is_leader, term) = (self.is_leader(), self.raw.raft.term);
        self.leader_term.take_if(|leader_term| !is_leader || leader_term.term() != term);
        if self.leader_term.is_none()
            && is_leader
            && self.raw.raft.apply_to_current_term()
            && !self.membership.founding
        {
            match LeaderTerm::open(term, self.engine.clone(), &self.settings.router, self.now) {
                Ok(leader_term) => self.leader_term = Some(leader_term),
                Err(StoreError::NotLeader) => {}
                Err(error) => self.fail(error),
            }
        }
        let Some(leader_term) = &mut self.leader_term else { return };
        leader_term.start_transfer_if_due(&mut self.raw);
        if let Err(error) = leader_term.propose_queued(&mut self.raw) {
            let error = StoreError::Io(format!("Raft dropped a proposal: {error}"));
            self.exit = Some(Exit::Failed(error));
            self.leader_term = None;
        }
    }

    /// Adds a Raft message to the output. One for a member whose name is unknown is dropped.
    fn send(&mut self, mut message: Message) {
        probe::strip_large_entries(&self.raw.raft, &mut message);
        let name = self
            .membership
            .slot_of(message.to)
            .map(|slot| &slot.name)
            .or(self.discovery.name_of(message.to));
        let (Some(name), header) = (name.cloned(), self.header()) else { return };
        if message.get_msg_type() == MessageType::MsgSnapshot {
            self.output.snapshots.push((
                name,
                SnapshotChunk {
                    postmark: Some(header),
                    to: message.to,
                    term: message.term,
                    ..SnapshotChunk::default()
                },
            ));
        } else {
            self.output
                .messages
                .push((name, PeerMessage { header, payload: Payload::Raft(Box::new(message)) }));
        }
    }

    /// Queues a `Ready`'s hard state, snapshot and entries for the disk. The commit index is stored
    /// with the entries, since it says which membership is in force.
    fn queue_writes(&mut self, ready: &mut Ready) {
        let log = self.raw.mut_store();
        if let Some(state) = ready.hs() {
            (log.member.term, log.member.vote, log.member.commit) =
                (state.term, state.vote, state.commit);
        }
        if !ready.snapshot().is_empty() {
            let metadata = ready.snapshot().get_metadata();
            log.start_after(metadata.index, metadata.term);
            log.member.set_installing(InstallPhase::Clearing);
            self.is_installing = true;
        }
        if ready.must_sync() {
            let unused = log.append(ready.entries());
            self.work.changes.extend(
                ready
                    .take_entries()
                    .into_iter()
                    .map(LogChange::Put)
                    .chain([LogChange::Delete(unused)]),
            );
            (self.work.member, self.work.ready) = (Some(log.member), Some(ready.number()));
        }
    }

    /// Queues a committed entry to be applied. An entry's context, if any, is a new membership.
    fn queue_committed(&mut self, entry: Entry) -> Result<(), StoreError> {
        if entry.entry_type == EntryType::EntryConfChange {
            let change = ConfChange::parse_from_bytes(&entry.data)
                .map_err(|error| StoreError::Damaged(error.to_string()))?;
            self.raw
                .apply_conf_change(&change)
                .map_err(|error| StoreError::Damaged(error.to_string()))?;
        }
        if !entry.context.is_empty() {
            self.membership = Membership::decode(entry.context.clone())?;
        }
        let applied = AppliedState {
            index: entry.index,
            term: entry.term,
            roster: Some(self.membership.clone()),
        };
        let group = self
            .leader_term
            .as_mut()
            .and_then(|leader_term| leader_term.take_committed(entry.index));
        self.work.committed.push(CommittedEntry { entry, applied, group });
        Ok(())
    }

    /// Reports each `Ready` up to the number `synced` as persisted, and sends its messages. Later
    /// ones follow for as long as they need no sync.
    fn release_persisted(&mut self, synced: u64) {
        while let Some(UnpersistedReady { number, messages, .. }) =
            self.unpersisted.pop_front_if(|ready| !ready.must_sync || ready.number <= synced)
        {
            // Raft-rs panics if a write is reported to a leader that has applied its own removal.
            if self.raw.raft.state != raft::StateRole::Leader
                || self.raw.raft.prs().get(self.id()).is_some()
            {
                self.raw.on_persist_ready(number);
            }
            messages.into_iter().for_each(|message| self.send(message));
        }
    }

    /// The disk has persisted every `Ready` up to this number.
    pub fn note_persisted(&mut self, ready: u64) {
        self.release_persisted(ready);
        self.stalled_disk_ticks = 0;
        if self.is_installing && self.unpersisted.is_empty() {
            self.is_installing = false;
            self.raw.mut_store().member.set_installing(InstallPhase::None);
            self.raw.advance_apply_to(self.log().applied);
        }
        self.process_ready();
    }

    /// The disk has applied every entry up to `index`.
    pub fn note_applied(&mut self, index: u64) {
        // A snapshot may have overtaken the entry meanwhile.
        if index > self.log().applied {
            self.stalled_disk_ticks = 0;
            self.raw.mut_store().applied = index;
            self.raw.advance_apply_to(index);
        }
        self.process_ready();
    }

    /// Deletes applied entries up to `index` from the log, a bounded number at a time.
    pub(super) fn compact(&mut self, index: u64) {
        let limit = self.log().base() + MAX_COMPACTED_ENTRIES;
        let deleted = self.raw.mut_store().compact(index.min(limit));
        if !deleted.is_empty() {
            self.work.changes.push(LogChange::Delete(deleted));
            self.work.member = Some(self.log().member);
        }
    }

    /// On the leader: deletes the entries that every member has. For a member that is lost, it
    /// keeps only `max_log_bytes`, so that member may need a snapshot when it returns.
    pub(super) fn compact_as_leader(&mut self) {
        let log = self.log();
        let bases =
            self.raw.raft.prs().iter().filter(|(id, _)| **id != self.id()).map(|(id, progress)| {
                let matched = match progress.state {
                    ProgressState::Snapshot => progress.pending_snapshot,
                    _ => progress.matched,
                };
                let max_bytes = self.settings.max_log_bytes.max(if !self.discovery.is_lost(*id) {
                    MAX_LOG_BYTES_WHILE_NEEDED
                } else {
                    0
                });
                matched.max(log.base_keeping(max_bytes))
            });
        self.compact(bases.min().unwrap_or(u64::MAX));
    }
}
