//! What a node knows about its peers from outside Raft: which are alive, and what their presences
//! say. A new disk is found in this way, before Raft knows its id.

use std::collections::BTreeMap;

use super::timing::ELECTION_TICKS;
use super::types::NodeSettings;
use crate::proto::replica::{InstanceSlot, Membership, Presence, StoreContents};

/// How often a node sends its presence.
const PRESENCE_TICKS: usize = 4;
/// A member counts as lost, and may be replaced, once it has been silent for longer than this.
const LOST_TICKS: usize = 20;
/// Beyond this many peers, the one that has been silent for longest is forgotten.
const MAX_PEERS: usize = 64;

/// A member that has sent its presence.
pub struct Peer {
    /// Its instance's name. After a disk has been replaced, two members have the same name.
    pub name: String,
    pub presence: Presence,
    /// Ticks since its last sign of life: a message, or traffic that stands in for one.
    silent_ticks: usize,
    ticks_since_message: usize,
    has_disconnected: bool,
}

impl Peer {
    fn new(name: &str, presence: Presence) -> Self {
        let name = name.into();
        Self { name, presence, silent_ticks: 0, ticks_since_message: 0, has_disconnected: false }
    }

    /// Whether the peer is connected, and has shown a sign of life within an election timeout.
    pub fn is_alive(&self) -> bool {
        self.silent_ticks <= ELECTION_TICKS && !self.has_disconnected
    }
}

/// A failure detector, which also keeps each peer's last presence.
#[derive(Default)]
pub struct Discovery {
    /// By Raft id.
    peers: BTreeMap<u64, Peer>,
    /// The newest membership of this node's group that a peer has shown.
    shown_membership: Option<Membership>,
    /// Ticks since the node was opened.
    ticks: usize,
}

impl Discovery {
    /// Advances the clock, and returns whether it is time to send this node's presence.
    pub fn tick(&mut self) -> bool {
        for peer in self.peers.values_mut() {
            peer.silent_ticks += 1;
            peer.ticks_since_message += 1;
        }
        let is_presence_due = self.ticks.is_multiple_of(PRESENCE_TICKS);
        self.ticks += 1;
        is_presence_due
    }

    pub fn note_presence(&mut self, name: &str, id: u64, presence: Presence) {
        self.peers.insert(id, Peer::new(name, presence));
        if self.peers.len() > MAX_PEERS
            && let Some((&stalest, _)) = self.peers.iter().max_by_key(|(_, peer)| peer.silent_ticks)
        {
            self.peers.remove(&stalest);
        }
    }

    /// Keeps a membership that a peer has shown, if it is the newest so far. `local` is this
    /// node's.
    pub fn note_membership(&mut self, shown: &Membership, local: &Membership) {
        if shown.is_newer_than(self.newest_membership(local)) {
            self.shown_membership = Some(shown.clone());
        }
    }

    /// The newer of `local` and the newest membership that a peer has shown.
    pub fn newest_membership<'a>(&'a self, local: &'a Membership) -> &'a Membership {
        self.shown_membership.as_ref().filter(|shown| shown.is_newer_than(local)).unwrap_or(local)
    }

    pub fn note_sign_of_life(&mut self, id: u64) {
        if let Some(peer) = self.peers.get_mut(&id) {
            (peer.silent_ticks, peer.ticks_since_message, peer.has_disconnected) = (0, 0, false);
        }
    }

    /// Counts traffic from an instance as a sign of life if its presence is overdue, and then
    /// returns its Raft id. While its messages do arrive, they alone say what it is doing.
    pub fn credit_traffic(&mut self, name: &str) -> Option<u64> {
        let named = self.peers.iter_mut().filter(|(_, peer)| peer.name == name);
        let (id, peer) = named.min_by_key(|(_, peer)| peer.ticks_since_message)?;
        (peer.ticks_since_message > PRESENCE_TICKS && !peer.has_disconnected).then(|| {
            peer.silent_ticks = 0;
            *id
        })
    }

    /// An instance's connection has closed. The instance may come back as a new process, which has
    /// not verified its store, and its Raft messages may arrive before its first presence.
    pub fn note_disconnected(&mut self, name: &str) {
        for peer in self.peers.values_mut().filter(|peer| peer.name == name) {
            (peer.has_disconnected, peer.presence.verified) = (true, false);
        }
    }

    pub fn is_alive(&self, id: u64) -> bool {
        self.peers.get(&id).is_some_and(Peer::is_alive)
    }

    /// Whether a member has been silent for long enough to be replaced. The id 0, which marks a
    /// vacancy in a slot, counts as lost.
    pub fn is_lost(&self, id: u64) -> bool {
        id == 0 || self.peers.get(&id).map_or(self.ticks, |peer| peer.silent_ticks) > LOST_TICKS
    }

    pub fn peer(&self, id: u64) -> Option<&Peer> {
        self.peers.get(&id)
    }

    pub fn name_of(&self, id: u64) -> Option<&String> {
        self.peers.get(&id).map(|peer| &peer.name)
    }

    pub fn presence(&self, id: u64) -> Option<&Presence> {
        self.peers.get(&id).map(|peer| &peer.presence)
    }

    /// The peers that are alive, with their Raft ids.
    pub fn alive(&self) -> impl Iterator<Item = (u64, &Peer)> {
        self.peers.iter().filter(|(_, peer)| peer.is_alive()).map(|(id, peer)| (*id, peer))
    }

    /// The live peer that has spoken last under an instance's name.
    pub fn alive_named(&self, name: &str) -> Option<(u64, &Peer)> {
        self.alive().filter(|(_, peer)| peer.name == name).min_by_key(|(_, peer)| peer.silent_ticks)
    }

    /// Whether this instance, whose store has `contents`, is the one to bootstrap the group. That
    /// is the instance with a standalone router's data or, if there is none, the first by name.
    ///
    /// Every configured instance must say that it has never been in a group. If a majority were
    /// enough, a wiped instance and a late one could outvote the only replica.
    pub fn should_bootstrap(&self, settings: &NodeSettings, contents: StoreContents) -> bool {
        let contents_of = |slot: &InstanceSlot| match slot.name == settings.name {
            true => Some(contents),
            false => Some(self.alive_named(&slot.name)?.1.presence.holding()),
        };
        let configured = &settings.configured;
        let standalone: Vec<&InstanceSlot> = configured
            .iter()
            .filter(|slot| contents_of(slot) == Some(StoreContents::Standalone))
            .collect();
        configured.iter().all(|slot| matches!(contents_of(slot), Some(StoreContents::Empty | StoreContents::Standalone)))
            && standalone.len() <= 1
            // A group may have instances that this file does not list. They get time to speak.
            && self.ticks > LOST_TICKS
            && self.alive().all(|(_, peer)| peer.presence.holding() != StoreContents::Replica)
            && standalone
                .first()
                .copied()
                .or(configured.first())
                .is_some_and(|slot| slot.name == settings.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_comes_back_is_not_verified_until_it_says_so() {
        let presence = Presence { verified: true, ..Presence::default() };
        let peer = Peer::new("a", presence);
        let mut discovery = Discovery { peers: [(1, peer)].into(), ..Discovery::default() };
        discovery.note_disconnected("a");
        discovery.note_sign_of_life(1);
        assert!(!discovery.alive_named("a").unwrap().1.presence.verified);
    }
}
