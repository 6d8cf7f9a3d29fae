//! The group as one instance sees it, for `martlet instance list` and the readiness probe.

use std::fmt;

use raft::{Progress, ProgressState};

use super::state::Node;
use super::types::Role;
use crate::config::host_and_port;
use crate::proto::replica::{InstanceSlot, Presence, StoreContents};
use crate::store::Engine;

/// An instance's place in the group, in the words that operators see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Leader,
    Follower,
    /// It is a learner, which is catching up and does not vote yet.
    Filling,
    /// It has a slot, but the leader has not yet added its empty store as a learner.
    Awaited,
    Leaving,
    /// The configuration file lists it, but it is not in the group.
    NotAdded,
}

impl fmt::Display for InstanceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            ["leader", "follower", "filling", "awaited", "leaving", "not-added"][*self as usize],
        )
    }
}

/// How far an instance is behind its leader.
#[derive(Clone, Copy, Debug)]
pub struct Lag {
    /// The committed entries that the instance lacks.
    pub entries: u64,
    /// How much it must be sent for those entries, including any snapshot.
    pub bytes: u64,
}

/// One instance, as this node sees it.
#[derive(Clone, Debug)]
pub struct InstanceView {
    pub name: String,
    pub address: String,
    pub state: InstanceState,
    pub is_reachable: bool,
    /// Only the leader knows this.
    pub lag: Option<Lag>,
    /// The instance has read its whole store since opening it, and found no damage.
    pub verified: bool,
    /// The swiftlets in which its configuration file differs from this instance's.
    pub differs_in: Vec<String>,
    pub problem: Option<&'static str>,
}

/// The whole group, as this node sees it.
#[derive(Clone, Debug)]
pub struct GroupView {
    /// This instance's name.
    pub instance: String,
    pub leader: Option<String>,
    pub term: u64,
    pub applied: u64,
    pub log_bytes: u64,
    pub instances: Vec<InstanceView>,
    /// Why this instance has no part in a working group, if it has none.
    pub waits_for: Option<String>,
}

impl Node {
    /// What an operator should know about the member `id`, which speaks under the slot's name.
    fn problem(&self, slot: &InstanceSlot, id: u64, presence: &Presence) -> Option<&'static str> {
        let is_foreign = presence
            .roster
            .as_ref()
            .is_some_and(|membership| membership.lineage != self.membership.lineage);
        match presence.holding() {
            _ if self.contents != StoreContents::Replica => None,
            StoreContents::Standalone => Some(
                "its store is that of a router that was not replicated; empty its folder for it to join",
            ),
            StoreContents::Replica if is_foreign => {
                Some("its store is that of another group; empty its folder for it to join")
            }
            StoreContents::Empty | StoreContents::SetAside
                if slot.voter != 0 && !slot.holds(id) =>
            {
                Some("it has lost its store, and waits to be filled")
            }
            _ if !presence.has_room => Some("its disk is below the free-space floor"),
            _ => None,
        }
    }

    fn lag(&self, progress: &Progress) -> Lag {
        let (log, committed) = (self.log(), self.raw.raft.raft_log.committed);
        let (reached, snapshot_bytes) = match progress.state {
            ProgressState::Snapshot => (progress.pending_snapshot, self.snapshot_bytes()),
            _ if progress.next_idx <= log.base() => (log.applied, self.snapshot_bytes()),
            _ => (progress.matched, 0),
        };
        // A follower may have entries beyond the commit index, and then it has no lag.
        let log_bytes = log.bytes_after(reached).saturating_sub(log.bytes_after(committed));
        Lag {
            entries: committed.saturating_sub(progress.matched),
            bytes: snapshot_bytes + log_bytes,
        }
    }

    /// An error can be ignored here, because the shared engine records it for the driver.
    fn snapshot_bytes(&self) -> u64 {
        <dyn Engine>::snapshot_bytes(&*self.engine).unwrap_or(0)
    }

    fn describe(&self, slot: &InstanceSlot) -> InstanceView {
        let local = (slot.name == self.settings.name).then(|| (self.id(), self.presence()));
        let status = local.or_else(|| {
            self.discovery.alive_named(&slot.name).map(|(id, peer)| (id, peer.presence.clone()))
        });
        let state = match slot {
            _ if self.leader() == Some(&slot.name) => InstanceState::Leader,
            _ if self.membership.slot(&slot.name).is_none() => InstanceState::NotAdded,
            InstanceSlot { leaving: true, .. } => InstanceState::Leaving,
            InstanceSlot { learner: 1.., .. } => InstanceState::Filling,
            _ if slot.voter == 0 || status.as_ref().is_some_and(|(id, _)| !slot.holds(*id)) => {
                InstanceState::Awaited
            }
            _ => InstanceState::Follower,
        };
        let progress =
            self.raw.raft.prs().get(if slot.learner != 0 { slot.learner } else { slot.voter });
        let lag = progress.filter(|_| self.is_leader()).map(|progress| self.lag(progress));
        let differing = status
            .iter()
            .flat_map(|(_, presence)| &presence.fingerprints)
            .filter(|(name, hash)| self.settings.fingerprints.get(*name) != Some(hash));
        let address = self
            .settings
            .configured
            .iter()
            .find(|configured| configured.name == slot.name)
            .unwrap_or(slot);
        InstanceView {
            name: slot.name.clone(),
            address: host_and_port(&address.host, address.port as u16),
            state,
            is_reachable: status.is_some(),
            lag,
            verified: status.as_ref().is_some_and(|(_, presence)| presence.verified),
            differs_in: differing.map(|(name, _)| name.clone()).collect(),
            problem: status.as_ref().and_then(|(id, presence)| self.problem(slot, *id, presence)),
        }
    }

    fn waits_for(&self, instances: &[InstanceView]) -> Option<String> {
        let missing = instances.iter().filter(|instance| {
            !instance.is_reachable
                && (instance.state != InstanceState::NotAdded
                    || self.contents != StoreContents::Replica)
        });
        let missing: Vec<&str> = missing.map(|instance| instance.name.as_str()).collect();
        let missing = if missing.is_empty() {
            "it hears all the others".into()
        } else {
            format!("it does not hear {}", missing.join(", "))
        };
        let (name, group) = (
            &self.settings.name,
            self.discovery.alive().find_map(|(_, peer)| peer.presence.roster.as_ref()),
        );
        Some(match (self.contents, group) {
            _ if self.is_removed() => format!("it has been removed from the group; `martlet instance add {name}` takes it back"),
            (StoreContents::Replica, _) if self.membership.founding => format!("the first instances are joining, and {missing}"),
            (StoreContents::Replica, _) if self.leader().is_some() => return None,
            (StoreContents::Replica, _) => format!("a leader needs {} of the {} voters, and {missing}", self.membership.quorum(), self.membership.voters().count()),
            (StoreContents::Standalone, Some(_)) => "the group exists, and this store is a single router's; empty its folder for it to join".into(),
            (_, Some(membership)) if membership.slot(name).is_none() => format!("it is not in the group; `martlet instance add {name}` adds it"),
            (_, Some(_)) | (StoreContents::SetAside, _) => format!("it does not vote until a leader has filled it, and {missing}"),
            _ => format!("a first start needs all the listed instances, at most one of them with data and none with a store set aside, and {missing}"),
        })
    }

    pub fn view(&self) -> GroupView {
        let not_added = self
            .settings
            .configured
            .iter()
            .filter(|slot| self.membership.slot(&slot.name).is_none());
        let mut instances: Vec<_> =
            self.membership.seats.iter().chain(not_added).map(|slot| self.describe(slot)).collect();
        instances.sort_by(|a, b| a.name.cmp(&b.name));
        GroupView {
            instance: self.settings.name.clone(),
            leader: self.leader().cloned(),
            term: self.term(),
            applied: self.log().applied,
            log_bytes: self.log().bytes_after(0),
            waits_for: self.waits_for(&instances),
            instances,
        }
    }

    /// Why this instance is not ready: why the group could not count on it if another were stopped.
    pub fn unready_reason(&self) -> Option<&'static str> {
        match self.role() {
            Role::Waiting => Some("this instance has no leader"),
            _ if !self.is_voter() => Some("this instance does not vote yet"),
            Role::Following(_) if self.is_installing || !self.catch_up.has_caught_up => {
                Some("this instance has not caught up with its leader")
            }
            _ => None,
        }
    }
}
