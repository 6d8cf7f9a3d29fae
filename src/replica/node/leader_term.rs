//! One term as the leader. It starts when the leader's store has every committed entry, and ends
//! when the node no longer leads.
//!
//! The term has a `Store` of its own. Each group of that store's journal becomes one Raft entry,
//! and the group's tickets are committed only when that entry is.

use std::collections::VecDeque;
use std::sync::Arc;

use raft::RawNode;

use super::timing::ELECTION_TICKS;
use crate::message::Millis;
use crate::replica::disk_work::ProposedGroup;
use crate::replica::fence::FencedEngine;
use crate::replica::log::LogStorage;
use crate::replica::shared_engine::SharedEngine;
use crate::store::{Group, Store, StoreError};

/// A transfer of the leadership that waits for the entries in flight to be applied.
struct PendingTransfer {
    transferee: u64,
    /// The transfer starts regardless when this reaches 0.
    ticks_left: usize,
}

/// The store that a leader serves from, and its journal's groups that are not committed yet.
/// Dropping it fails every open ticket with `NotLeader`.
pub struct LeaderTerm {
    term: u64,
    store: Arc<Store>,
    fence: Arc<FencedEngine>,
    /// Each group with its encoding. Groups wait here only during a transfer of the leadership.
    unproposed: VecDeque<(Vec<u8>, Group)>,
    /// Each group with the index of its entry.
    uncommitted: VecDeque<(u64, Group)>,
    transfer: Option<PendingTransfer>,
}

impl LeaderTerm {
    pub fn open(
        term: u64,
        engine: Arc<SharedEngine>,
        router: &str,
        now: Millis,
    ) -> Result<Self, StoreError> {
        let fence = FencedEngine::new(engine);
        let store = Arc::new(Store::open_replicated(fence.clone(), router, now)?);
        let (unproposed, uncommitted) = Default::default();
        Ok(Self { term, store, fence, unproposed, uncommitted, transfer: None })
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn has_unproposed(&self) -> bool {
        !self.unproposed.is_empty()
    }

    /// Queues a group for the next [`Self::propose_queued`].
    pub fn push(&mut self, encoded: Vec<u8>, group: Group) {
        self.unproposed.push_back((encoded, group));
    }

    /// Holds new groups back, so that the leadership can go to `transferee` with none in flight.
    pub fn prepare_transfer(&mut self, transferee: u64) {
        self.transfer = Some(PendingTransfer { transferee, ticks_left: ELECTION_TICKS });
    }

    /// `has_room` says whether the group has the disk space to take more messages.
    pub fn tick(&mut self, has_room: bool) {
        self.fence.set_has_room(has_room);
        if let Some(transfer) = self.transfer.as_mut().filter(|transfer| transfer.ticks_left > 0) {
            transfer.ticks_left -= 1;
        }
    }

    /// Starts a prepared transfer once every entry is applied, or once the wait is over.
    pub fn start_transfer_if_due(&mut self, raw: &mut RawNode<LogStorage>) {
        let is_drained =
            self.uncommitted.is_empty() && raw.store().applied == raw.raft.raft_log.last_index();
        if let Some(transfer) =
            self.transfer.take_if(|transfer| transfer.ticks_left == 0 || is_drained)
        {
            raw.transfer_leader(transfer.transferee);
        }
    }

    /// Proposes the queued groups, unless the leadership is being transferred. After an error the
    /// caller must end the term, or a later group's commit would be taken to cover the lost one.
    pub fn propose_queued(&mut self, raw: &mut RawNode<LogStorage>) -> raft::Result<()> {
        while self.transfer.is_none()
            && raw.raft.lead_transferee.is_none()
            && let Some((encoded, group)) = self.unproposed.pop_front()
        {
            raw.propose(Vec::new(), encoded)?;
            self.uncommitted.push_back((raw.raft.raft_log.last_index(), group));
        }
        Ok(())
    }

    /// Takes the group of the entry at `index`, if this term proposed a group there.
    pub fn take_committed(&mut self, index: u64) -> Option<ProposedGroup> {
        let (_, group) = self.uncommitted.pop_front_if(|(proposed, _)| *proposed == index)?;
        Some(ProposedGroup { store: self.store.clone(), group })
    }
}

impl Drop for LeaderTerm {
    fn drop(&mut self) {
        self.fence.revoke();
        self.store.journal().fail(StoreError::NotLeader);
    }
}
