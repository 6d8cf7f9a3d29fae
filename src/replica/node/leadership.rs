//! What only a leader does, apart from changing the membership: it proposes its journal's groups,
//! watches the group's disk space, and transfers the leadership.

use std::sync::Arc;

use super::state::Node;
use super::types::GroupChangeError;
use crate::proto::replica::InstanceSlot;
use crate::replica::codec::MAX_ENTRY_BYTES;
use crate::store::{Engine, Group, Store};

/// How many groups may be in flight. With more, each group would be smaller, and its sync would
/// cost as much.
const MAX_UNAPPLIED_GROUPS: u64 = 2;
/// A leader whose disk finishes nothing for this long gives up the leadership.
const STALLED_DISK_TICKS: usize = 100;

impl Node {
    /// Whether this node leads, and is ready for its journal's next group.
    pub fn wants_group(&self) -> bool {
        let unapplied = self.raw.raft.raft_log.last_index() - self.log().applied;
        self.leader_term
            .as_ref()
            .is_some_and(|term| !term.has_unproposed() && unapplied < MAX_UNAPPLIED_GROUPS)
    }

    /// Proposes a group of `store`'s journal. A group from an earlier term's store is dropped,
    /// since that journal has already failed its tickets.
    pub fn propose(&mut self, store: &Arc<Store>, encoded: Vec<u8>, group: Group) {
        if let Some(leader_term) =
            self.leader_term.as_mut().filter(|term| Arc::ptr_eq(term.store(), store))
        {
            if encoded.len() <= MAX_ENTRY_BYTES {
                leader_term.push(encoded, group);
            } else {
                // No follower would take the entry, and only a new term can go on without it.
                tracing::error!(
                    bytes = encoded.len(),
                    "a change is too large to replicate, and is dropped unacknowledged"
                );
                self.raw.raft.become_follower(self.raw.raft.term, raft::INVALID_ID);
            }
            self.process_ready();
        }
    }

    /// The group has room for messages while the leader and a quorum of the voters have.
    pub(super) fn tick_leader_term(&mut self) {
        let has_room = |id: &u64| {
            if *id == self.id() {
                self.engine.has_room()
            } else {
                self.discovery.presence(*id).is_none_or(|presence| presence.has_room)
            }
        };
        let has_room = has_room(&self.id())
            && self.membership.voters().filter(has_room).count() >= self.membership.quorum();
        if let Some(leader_term) = &mut self.leader_term {
            leader_term.tick(has_room);
        }
    }

    /// Gives up the leadership when the disk has stalled. It does not wait for pending writes,
    /// since they cannot finish.
    pub(super) fn step_down_if_stalled(&mut self) {
        if self.stalled_disk_ticks > 0
            && self.stalled_disk_ticks.is_multiple_of(STALLED_DISK_TICKS)
            && let Some(transferee) = self.transferee(None)
        {
            tracing::warn!(
                "the disk has finished no write for 5 seconds; asking the instance {} to lead",
                transferee.name
            );
            self.raw.transfer_leader(transferee.voter);
        }
    }

    /// Picks the live voter with the longest log, among all instances or only the one named.
    fn transferee(&self, name: Option<&str>) -> Option<InstanceSlot> {
        let slots =
            self.membership.seats.iter().filter(|slot| name.is_none_or(|name| slot.name == name));
        let eligible = slots.filter(|slot| self.discovery.is_alive(slot.voter) && !slot.leaving);
        eligible
            .max_by_key(|slot| self.raw.raft.prs().get(slot.voter).map(|progress| progress.matched))
            .cloned()
    }

    /// Starts a transfer of the leadership to the named instance or, with `None`, to the voter that
    /// is least behind. Returns the transferee's name.
    pub fn transfer_leadership(&mut self, name: Option<&str>) -> Result<String, GroupChangeError> {
        let transferee = match (self.transferee(name), name) {
            (_, Some(name)) if name == self.settings.name => return Ok(name.into()),
            (Some(transferee), _) => transferee,
            (_, Some(name)) if self.membership.slot(name).is_none() => {
                return Err(GroupChangeError::Unknown(name.into()));
            }
            _ => return Err(GroupChangeError::NoTransferee),
        };
        self.leader_term
            .as_mut()
            .ok_or(GroupChangeError::NotLeader)?
            .prepare_transfer(transferee.voter);
        self.process_ready();
        Ok(transferee.name)
    }
}
