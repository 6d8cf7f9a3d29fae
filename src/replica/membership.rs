//! Queries on the generated membership types, and their translation into Raft's `ConfState`.

use raft::eraftpb::ConfState;

use crate::proto::replica::{InstanceSlot, Membership};

impl InstanceSlot {
    /// Whether the member `id` is this slot's voter or its learner.
    pub(super) fn holds(&self, id: u64) -> bool {
        id != 0 && [self.voter, self.learner].contains(&id)
    }
}

impl Membership {
    /// The slot of the instance with this name.
    pub(super) fn slot(&self, name: &str) -> Option<&InstanceSlot> {
        self.seats.iter().find(|slot| slot.name == name)
    }

    /// The slot of the member with this Raft id.
    pub(super) fn slot_of(&self, id: u64) -> Option<&InstanceSlot> {
        self.seats.iter().find(|slot| slot.holds(id))
    }

    pub(super) fn voters(&self) -> impl Iterator<Item = u64> {
        self.seats.iter().map(|slot| slot.voter).filter(|id| *id != 0)
    }

    pub(super) fn quorum(&self) -> usize {
        raft::majority(self.voters().count())
    }

    /// Whether this is a later membership of the same group.
    pub(super) fn is_newer_than(&self, other: &Self) -> bool {
        self.lineage == other.lineage && (self.epoch, self.version) > (other.epoch, other.version)
    }

    pub(super) fn conf_state(&self) -> ConfState {
        let learners = self.seats.iter().map(|slot| slot.learner).filter(|id| *id != 0);
        ConfState::from((self.voters(), learners))
    }
}
