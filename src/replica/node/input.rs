//! A node's inputs: ticks, its peers' messages and snapshots, and the transport's reports.

use raft::eraftpb::{Message, MessageType};
use raft::{ProgressState, SnapshotStatus, StateRole};

use super::catch_up::CatchUp;
use super::probe;
use super::state::{Leader, Node};
use super::timing::{ELECTION_TICKS, MAX_ELECTION_TICKS};
use super::types::{Exit, Payload, PeerMessage, Role, SetAsideReason};
use crate::message::Millis;
use crate::proto::replica::{AppliedState, PeerHeader, Presence, SnapshotChunk, StoreContents};

/// A follower whose disk is this far behind takes no more entries. The leader sends them again.
const MAX_UNWRITTEN_BYTES: u64 = 32 << 20;

impl Node {
    /// Advances every timer. Call it once in each [`TICK`](super::TICK).
    pub fn tick(&mut self, now: Millis) {
        self.now = now;
        self.tick_discovery();
        let is_writing = !self.unpersisted.is_empty();
        let log = &self.raw.raft.raft_log;
        let is_applying = log.applied < log.committed.min(log.persisted);
        self.stalled_disk_ticks =
            if is_writing || is_applying { self.stalled_disk_ticks + 1 } else { 0 };
        // Raft-rs cannot campaign with entries that are not on disk.
        if self.is_active() && (self.is_leader() || !is_writing) {
            let raft = &mut self.raw.raft;
            // The only voter has no leader to wait for.
            if raft.state == StateRole::Follower && self.membership.voters().eq([raft.id]) {
                raft.election_elapsed = MAX_ELECTION_TICKS;
            }
            raft.set_randomized_election_timeout(self.election_timeout.ticks());
            if raft.tick() && raft.state != StateRole::Leader {
                self.election_timeout.randomize();
            }
        }
        if self.is_installing || !matches!(self.role(), Role::Following(_)) {
            self.catch_up = CatchUp::default();
        }
        self.catch_up.tick(self.log().applied);
        self.tick_as_leader();
        self.process_ready();
    }

    /// Sends this node's presence when that is due, and exits if the peers' presences call for it.
    fn tick_discovery(&mut self) {
        if self.discovery.tick() {
            let message =
                PeerMessage { header: self.header(), payload: Payload::Presence(self.presence()) };
            let messages: Vec<_> =
                self.peers().map(|slot| (slot.name.clone(), message.clone())).collect();
            self.output.messages.extend(messages);
        }
        if self.contents != StoreContents::Replica
            && self.discovery.should_bootstrap(&self.settings, self.contents)
        {
            self.exit = Some(Exit::Bootstrap);
        } else if self.is_removed() && self.newest_membership().slot(&self.settings.name).is_some()
        {
            self.exit = Some(Exit::SetAside(SetAsideReason::Replaced));
        }
    }

    fn tick_as_leader(&mut self) {
        if !self.is_leader() {
            (self.proposed_membership_index, self.recent_commit) = (None, u64::MAX);
            return;
        }
        self.compact_as_leader();
        self.tick_leader_term();
        self.step_down_if_stalled();
        self.reconfigure();
        self.recent_commit = self.raw.raft.raft_log.committed;
    }

    /// Whether to take a Raft message or a snapshot that is addressed to the member `to`. A node
    /// whose store is not a replica yet takes them from any group that knows its id.
    fn accepts_from(&self, header: &PeerHeader, to: u64) -> bool {
        let is_same_group =
            (header.lineage, header.epoch) == (self.membership.lineage, self.membership.epoch);
        let is_empty_learner = header.lineage == 0
            && self.membership.seats.iter().any(|slot| slot.learner == header.from);
        self.is_active()
            && !self.is_installing
            && to == self.id()
            && (is_same_group || is_empty_learner || self.contents != StoreContents::Replica)
    }

    /// Takes a peer's message. `from` is the name that the peer proved in its handshake.
    pub fn receive(&mut self, from: &str, PeerMessage { header, payload }: PeerMessage) {
        let message = match payload {
            Payload::Presence(presence) => {
                return self.receive_presence(from, header.from, presence);
            }
            Payload::Raft(message) => *message,
        };
        self.discovery.note_sign_of_life(header.from);
        let kind = message.get_msg_type();
        if self.is_removed() {
            return self.vote_though_removed(&header, message);
        }
        if !self.accepts_from(&header, message.to)
            || matches!(kind, MessageType::MsgSnapshot | MessageType::MsgPropose)
        {
            return;
        }
        if matches!(kind, MessageType::MsgAppend | MessageType::MsgHeartbeat)
            && message.term >= self.term()
        {
            self.last_leader = Leader { term: message.term, id: message.from };
            self.catch_up.note_committed(message.commit.max(header.compacted));
        }
        if kind == MessageType::MsgAppendResponse && self.is_leader() {
            probe::finish_if_accepted(&mut self.raw.raft, &message);
        }
        if kind == MessageType::MsgAppend
            && !self.unpersisted.is_empty()
            && self.log().bytes_after(self.raw.raft.raft_log.persisted) > MAX_UNWRITTEN_BYTES
        {
            return;
        }
        let is_from_leader =
            kind == MessageType::MsgHeartbeat && message.term >= self.raw.raft.term;
        if is_from_leader && message.commit > self.raw.raft.raft_log.last_index() {
            self.exit = Some(Exit::SetAside(SetAsideReason::LostEntries));
        } else if self.raw.step(message).is_ok() && is_from_leader {
            self.compact(header.compacted);
        }
        self.process_ready();
    }

    /// Voters that have not learned of this member's removal still count it, and may need its vote
    /// to elect the leader that will tell them. So it answers those requests, and nothing else.
    ///
    /// A group that has been forced on without it has a new epoch. The old one gets no vote.
    fn vote_though_removed(&mut self, header: &PeerHeader, message: Message) {
        use MessageType::{MsgRequestPreVote, MsgRequestVote};
        let newest = self.newest_membership();
        if matches!(message.get_msg_type(), MsgRequestPreVote | MsgRequestVote)
            && message.to == self.id()
            && (header.lineage, header.epoch) == (newest.lineage, newest.epoch)
            && self.membership.epoch == newest.epoch
            && !self.is_installing
        {
            // It gets no ticks, and would believe in its last leader for ever.
            self.raw.raft.election_elapsed = ELECTION_TICKS;
            let _ = self.raw.step(message);
            self.process_ready();
        }
    }

    fn receive_presence(&mut self, name: &str, id: u64, presence: Presence) {
        if presence.leads && id == self.raw.raft.leader_id {
            self.catch_up.note_leaders_presence(presence.commit);
        }
        if self.contents == StoreContents::Replica
            && let Some(shown) = &presence.roster
        {
            self.discovery.note_membership(shown, &self.membership);
        }
        self.discovery.note_presence(name, id, presence);
        self.process_ready();
    }

    /// Bytes are arriving from an instance. If its messages are not, they are queued behind those
    /// bytes on a slow line. The traffic then stands in for the instance's heartbeats, or for its
    /// responses to them, so that no election starts.
    pub fn note_data_from(&mut self, name: &str) {
        let Some(id) = self.discovery.credit_traffic(name) else { return };
        let (to, term) = (self.id(), self.term());
        if self.is_leader() {
            if let Some(progress) = self.raw.raft.mut_prs().get_mut(id) {
                progress.recent_active = true;
            }
        } else if self.is_active()
            && !self.is_installing
            && self.last_leader == (Leader { term, id })
        {
            let msg_type = MessageType::MsgHeartbeat;
            let _ = self.raw.step(Message { msg_type, from: id, to, term, ..Message::default() });
            self.process_ready();
        }
    }

    /// The connection from an instance has closed. If that instance is the leader, its process has
    /// probably ended, so the other voters campaign without waiting for a whole election timeout.
    /// Pre-vote makes a false alarm harmless.
    pub fn note_disconnected(&mut self, name: &str) {
        self.discovery.note_disconnected(name);
        let (raft, leader) =
            (&mut self.raw.raft, self.membership.slot(name).map(|slot| slot.voter));
        if raft.state == StateRole::Follower && leader == Some(raft.leader_id) {
            let rank = self
                .membership
                .voters()
                .filter(|id| Some(*id) != leader)
                .position(|id| id == raft.id);
            raft.election_elapsed = ELECTION_TICKS;
            self.election_timeout.stagger(rank.unwrap_or(0));
        }
    }

    /// Messages to an instance have been lost.
    pub fn note_unreachable(&mut self, name: &str) {
        let ids = self.membership.slot(name).map(|slot| [slot.voter, slot.learner]);
        ids.into_iter().flatten().for_each(|id| self.raw.report_unreachable(id));
    }

    /// An append of the entries after `index` was not sent, because earlier appends fill the
    /// outbox. Those are still on their way, so Raft is to send again only from this one.
    pub fn note_unsent(&mut self, to: u64, index: u64) {
        let progress = self.raw.raft.mut_prs().get_mut(to);
        if let Some(progress) =
            progress.filter(|progress| progress.state == ProgressState::Replicate)
        {
            progress.next_idx = progress.next_idx.min(index.max(progress.matched) + 1);
        }
    }

    /// Reports how the sending of a snapshot to the member `to` has ended.
    pub fn note_snapshot_sent(&mut self, to: u64, succeeded: bool) {
        self.raw.report_snapshot(
            to,
            if succeeded { SnapshotStatus::Finish } else { SnapshotStatus::Failure },
        );
        self.process_ready();
    }

    /// Whether a snapshot that starts with this chunk may be staged.
    pub fn wants_snapshot(&self, first: &SnapshotChunk) -> bool {
        first.term >= self.raw.raft.term
            && first.postmark.is_some_and(|header| self.accepts_from(&header, first.to))
    }

    /// Hands Raft a snapshot that is completely staged. If [`Self::is_installing`] is false
    /// afterwards, the node did not need the snapshot.
    pub fn offer_snapshot(&mut self, first: &SnapshotChunk, applied: AppliedState) {
        let (Some(header), Some(membership), true) =
            (first.postmark, applied.roster, self.wants_snapshot(first))
        else {
            return;
        };
        let mut message =
            Message { from: header.from, to: first.to, term: first.term, ..Message::default() };
        message.set_msg_type(MessageType::MsgSnapshot);
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (applied.index, applied.term);
        metadata.set_conf_state(membership.conf_state());
        if self.raw.step(message).is_ok() && self.raw.snap().is_some() {
            (self.membership, self.contents) = (membership, StoreContents::Replica);
        }
        self.process_ready();
    }
}
