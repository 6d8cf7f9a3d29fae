//! How the leader changes the membership: one step at a time, each committed before the next.
//!
//! A new disk becomes a learner. Once the learner has caught up, the voter that it replaces is
//! removed, and then the learner is promoted. Adding an instance only makes an empty slot, which
//! the same steps then fill.

use prost::Message;
use raft::eraftpb::{ConfChange, ConfChangeType};

use super::state::Node;
use super::types::GroupChangeError;
use crate::config::MAX_INSTANCES;
use crate::proto::replica::{InstanceSlot, Membership, StoreContents};

/// One change to one slot.
struct Step {
    /// The slot as it is to be, or `None` to remove it.
    slot: Option<InstanceSlot>,
    /// The change to Raft's own configuration, if there is one.
    conf_change: Option<ConfChange>,
}

fn conf_change(change_type: ConfChangeType, node_id: u64) -> Option<ConfChange> {
    Some(ConfChange { change_type, node_id, ..ConfChange::default() })
}

impl Node {
    /// Whether this node leads, with no change of the membership or the leadership under way.
    fn may_reconfigure(&self) -> bool {
        let raft = &self.raw.raft;
        self.is_leader()
            && raft.apply_to_current_term()
            && raft.lead_transferee.is_none()
            && !raft.has_pending_conf()
            && self.proposed_membership_index.is_none_or(|index| index <= self.log().applied)
    }

    /// Proposes an entry that has the new membership as its context.
    fn propose_membership(&mut self, mut membership: Membership, conf_change: Option<ConfChange>) {
        membership.version += 1;
        let proposed = match conf_change {
            Some(change) => self.raw.propose_conf_change(membership.encode_to_vec(), change),
            None => self.raw.propose(membership.encode_to_vec(), Vec::new()),
        };
        self.proposed_membership_index =
            proposed.ok().map(|()| self.raw.raft.raft_log.last_index());
    }

    /// The step that a slot needs now, if any.
    fn next_step(&self, slot: &InstanceSlot) -> Option<Step> {
        let (discovery, &InstanceSlot { voter, learner, .. }) = (&self.discovery, slot);
        let is_lost = |id| id != self.id() && discovery.is_lost(id);
        let remove = |id| conf_change(ConfChangeType::RemoveNode, id).filter(|_| id != 0);
        let new_disk = discovery.alive_named(&slot.name).filter(|(id, peer)| {
            !slot.holds(*id)
                && matches!(peer.presence.holding(), StoreContents::Empty | StoreContents::SetAside)
        });
        let progress = self.raw.raft.prs().get(learner);
        let has_caught_up = discovery.is_alive(learner)
            && progress.is_some_and(|progress| progress.matched >= self.recent_commit);
        let is_learner_unwanted =
            slot.leaving || (is_lost(learner) && (new_disk.is_some() || !is_lost(voter)));
        Some(match new_disk {
            _ if learner != 0 && is_learner_unwanted && (voter != 0 || !slot.leaving) => Step {
                slot: Some(InstanceSlot { learner: 0, ..slot.clone() }),
                conf_change: remove(learner),
            },
            // A leader that is leaving transfers the leadership, and the next leader removes it.
            _ if slot.leaving && voter == self.id() => return None,
            // By now at most one of the two ids is set.
            _ if slot.leaving => Step { slot: None, conf_change: remove(voter | learner) },
            _ if !is_lost(voter) => return None,
            Some((id, _)) if learner == 0 => Step {
                slot: Some(InstanceSlot { learner: id, ..slot.clone() }),
                conf_change: conf_change(ConfChangeType::AddLearnerNode, id),
            },
            _ if !has_caught_up => return None,
            _ if voter != 0 => Step {
                slot: Some(InstanceSlot { voter: 0, ..slot.clone() }),
                conf_change: remove(voter),
            },
            _ => Step {
                slot: Some(InstanceSlot { voter: learner, learner: 0, ..slot.clone() }),
                conf_change: conf_change(ConfChangeType::AddNode, learner),
            },
        })
    }

    /// Proposes the next step, if one is needed and none is under way. The leader calls it each
    /// tick.
    pub(super) fn reconfigure(&mut self) {
        if !self.may_reconfigure() {
            return;
        }
        let mut membership = self.membership.clone();
        // A slot without a voter comes first, so that two slots are never between voters.
        let steps = membership
            .seats
            .iter()
            .enumerate()
            .filter_map(|(index, slot)| Some((slot.voter != 0, index, self.next_step(slot)?)));
        if let Some((_, index, Step { slot, conf_change })) =
            steps.min_by_key(|(has_voter, index, _)| (*has_voter, *index))
        {
            let name = &membership.seats[index].name;
            match conf_change.as_ref().map(|change| change.change_type) {
                Some(ConfChangeType::AddLearnerNode) => {
                    tracing::info!("the instance {name} has an empty store, and is being filled")
                }
                Some(ConfChangeType::AddNode) => {
                    tracing::info!("the instance {name} has been filled, and votes")
                }
                _ if slot.is_none() => tracing::info!("the instance {name} is removed"),
                _ => {}
            }
            membership.seats.splice(index..=index, slot);
            self.propose_membership(membership, conf_change);
        } else if membership.founding
            && membership.quorum() >= raft::majority(membership.seats.len())
        {
            self.propose_membership(Membership { founding: false, ..membership }, None);
        } else if membership.slot_of(self.id()).is_some_and(|slot| slot.leaving) {
            let _ = self.transfer_leadership(None);
        }
    }

    /// Refuses an operator's change while an instance other than `except` is joining or leaving.
    fn check_settled(&self, except: &str) -> Result<(), GroupChangeError> {
        let is_unsettled = |slot: &&InstanceSlot| {
            slot.name != except && (slot.voter == 0 || slot.learner != 0 || slot.leaving)
        };
        match self.membership.seats.iter().find(is_unsettled) {
            Some(slot) => Err(GroupChangeError::Busy(slot.name.clone())),
            None if self.may_reconfigure() => Ok(()),
            None if self.is_leader() => Err(GroupChangeError::Changing),
            None => Err(GroupChangeError::NotLeader),
        }
    }

    /// Proposes a slot for a new instance, which joins once it runs with an empty store.
    pub fn add(&mut self, slot: InstanceSlot) -> Result<(), GroupChangeError> {
        let mut membership = self.membership.clone();
        if membership.slot(&slot.name).is_some() {
            return Err(GroupChangeError::Exists(slot.name));
        } else if membership.seats.len() >= MAX_INSTANCES {
            return Err(GroupChangeError::Full);
        }
        self.check_settled(&slot.name)?;
        membership.seats.push(slot);
        self.propose_membership(membership, None);
        self.process_ready();
        Ok(())
    }

    /// A leader that has only just joined may have had responses from a voter, but no presence yet,
    /// so those count too.
    fn is_reachable(&self, voter: u64) -> bool {
        let has_answered =
            || self.raw.raft.prs().get(voter).is_some_and(|progress| progress.matched > 0);
        voter == self.id()
            || self.discovery.is_alive(voter)
            || (self.discovery.presence(voter).is_none() && has_answered())
    }

    /// Proposes that an instance leave. Later ticks remove its members, and then its slot.
    pub fn remove(&mut self, name: &str) -> Result<(), GroupChangeError> {
        let mut membership = self.membership.clone();
        let slot = membership
            .seats
            .iter_mut()
            .find(|slot| slot.name == name)
            .ok_or_else(|| GroupChangeError::Unknown(name.into()))?;
        let others: Vec<u64> = self.membership.voters().filter(|id| *id != slot.voter).collect();
        let reachable = others.iter().filter(|id| self.is_reachable(**id));
        if name == self.settings.name {
            return Err(GroupChangeError::IsLeader(name.into()));
        } else if reachable.count() < raft::majority(others.len()) {
            return Err(GroupChangeError::Needed(name.into()));
        }
        self.check_settled(name)?;
        slot.leaving = true;
        self.propose_membership(membership, None);
        self.process_ready();
        Ok(())
    }
}
