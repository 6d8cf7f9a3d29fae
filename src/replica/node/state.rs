//! The state of a node, and the questions about it that the other modules share.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use raft::eraftpb::Message;
use raft::{RawNode, StateRole};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::catch_up::CatchUp;
use super::discovery::Discovery;
use super::leader_term::LeaderTerm;
use super::timing::{ELECTION_TICKS, ElectionTimeout, HEARTBEAT_TICKS, MAX_ELECTION_TICKS};
use super::types::{Exit, NodeSettings, Output, Role};
use crate::message::Millis;
use crate::proto::replica::{
    AppliedState, InstanceSlot, MemberState, Membership, PeerHeader, Presence, StoreContents,
};
use crate::replica::disk_work::DiskWork;
use crate::replica::log::LogStorage;
use crate::replica::logger::logger;
use crate::replica::shared_engine::SharedEngine;
use crate::replica::snapshot;
use crate::store::{Engine, Key, Space, StoreError, Write};

/// A `Ready` of raft-rs's that has not been reported as persisted.
pub(super) struct UnpersistedReady {
    pub number: u64,
    pub must_sync: bool,
    /// These may be sent only once the `Ready` is persisted.
    pub messages: Vec<Message>,
}

/// A leader's Raft id, with the term in which it led.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Leader {
    pub term: u64,
    pub id: u64,
}

/// One instance's Raft node, as a state machine with no socket, thread or clock.
///
/// After each call that changes the node, its driver sends what [`Self::take_output`] returns, does
/// the work from [`Self::take_work`], and checks [`Self::exit`].
pub struct Node {
    pub settings: NodeSettings,
    /// The whole store has been read since it was opened, and no damage was found.
    pub verified: bool,
    pub(super) engine: Arc<SharedEngine>,
    pub(super) raw: RawNode<LogStorage>,
    pub(super) contents: StoreContents,
    /// As of the last committed entry that Raft has handed out. It is empty until the store is a
    /// replica.
    pub(super) membership: Membership,
    pub(super) discovery: Discovery,
    pub(super) catch_up: CatchUp,
    /// The sender of the last append or heartbeat.
    pub(super) last_leader: Leader,
    /// Present while this node leads and is ready to serve.
    pub(super) leader_term: Option<LeaderTerm>,
    /// The oldest first.
    pub(super) unpersisted: VecDeque<UnpersistedReady>,
    /// A snapshot is replacing the store's data.
    pub(super) is_installing: bool,
    /// On the leader: the index of the last membership that it has proposed.
    pub(super) proposed_membership_index: Option<u64>,
    /// On the leader: the commit index a tick ago. A learner that has as much has caught up.
    pub(super) recent_commit: u64,
    /// For how many ticks the disk has had work, and has finished none of it.
    pub(super) stalled_disk_ticks: usize,
    pub(super) election_timeout: ElectionTimeout,
    /// The wall clock at the last tick.
    pub(super) now: Millis,
    pub(super) work: DiskWork,
    pub(super) output: Output,
    pub(super) exit: Option<Exit>,
}

impl Node {
    /// Reads Raft's state from the store, after finishing any snapshot's installation that a
    /// restart cut short. A store that has no Raft id yet gets a random one.
    ///
    /// `has_set_aside` says that an earlier store was set aside, so that an empty store does not
    /// mean a new router. All of the node's random numbers come from `seed`.
    pub fn open(
        shared_engine: Arc<SharedEngine>,
        settings: NodeSettings,
        has_set_aside: bool,
        seed: u64,
        now: Millis,
    ) -> Result<Self, StoreError> {
        let engine: &dyn Engine = &*shared_engine;
        let mut random = StdRng::seed_from_u64(seed);
        let member = engine
            .record(&Key::new(Space::Member))?
            .map(|member| snapshot::install(engine, member))
            .transpose()?;
        let has_data = engine.incarnation(&settings.router)?.is_some();
        let applied: Option<AppliedState> = engine.record(&Key::new(Space::Applied))?;
        let contents = match (&applied, member) {
            (Some(_), None) => {
                return Err(StoreError::Damaged("its record of Raft's state is missing".into()));
            }
            (Some(_), _) => StoreContents::Replica,
            _ if has_data => StoreContents::Standalone,
            _ if has_set_aside => StoreContents::SetAside,
            _ => StoreContents::Empty,
        };
        let member = member.unwrap_or_else(|| MemberState {
            id: random.random_range(1..=u64::MAX),
            ..MemberState::default()
        });
        engine.clear(Space::Staged)?;
        engine.write(vec![Write::record(Key::new(Space::Member), &member)])?;
        let AppliedState { index, roster, .. } = applied.unwrap_or_default();
        let membership = roster.unwrap_or_default();
        let config = raft::Config {
            applied: index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS,
            max_election_tick: MAX_ELECTION_TICKS + 1,
            check_quorum: true,
            pre_vote: true,
            skip_bcast_commit: true,
            max_size_per_msg: 1 << 20,
            max_inflight_msgs: 16,
            ..raft::Config::new(member.id)
        };
        let log = LogStorage::open(shared_engine.clone(), member, index, membership.conf_state())?;
        let raw = RawNode::new(&config, log, &logger());
        let raw = raw.map_err(|error| StoreError::Damaged(error.to_string()))?;
        Ok(Self {
            settings,
            verified: false,
            engine: shared_engine,
            raw,
            contents,
            membership,
            discovery: Discovery::default(),
            catch_up: CatchUp::default(),
            last_leader: Leader::default(),
            leader_term: None,
            unpersisted: VecDeque::new(),
            is_installing: false,
            proposed_membership_index: None,
            recent_commit: u64::MAX,
            stalled_disk_ticks: 0,
            election_timeout: ElectionTimeout::new(random),
            now,
            work: DiskWork::default(),
            output: Output::default(),
            exit: None,
        })
    }

    pub fn engine(&self) -> &Arc<SharedEngine> {
        &self.engine
    }

    /// Why the node cannot go on, if it cannot.
    pub fn exit(&self) -> Option<Exit> {
        self.exit.clone().or_else(|| self.engine.failure().cloned().map(Exit::from))
    }

    /// Stops the node because replicated data cannot be used. The store is not set aside.
    pub fn fail(&mut self, error: StoreError) {
        self.exit = self.exit().or(Some(Exit::Failed(error)));
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    pub fn has_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Takes the pending disk work. The work from the last call must have been done.
    pub fn take_work(&mut self) -> DiskWork {
        std::mem::take(&mut self.work)
    }

    /// This member's Raft id.
    pub(super) fn id(&self) -> u64 {
        self.raw.raft.id
    }

    pub(super) fn log(&self) -> &LogStorage {
        self.raw.store()
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn is_voter(&self) -> bool {
        self.membership.voters().any(|id| id == self.id())
    }

    pub fn is_installing(&self) -> bool {
        self.is_installing
    }

    /// Whether the node takes part in Raft. An inactive node still sends its presence.
    pub(super) fn is_active(&self) -> bool {
        self.exit.is_none()
            && self.engine.failure().is_none()
            && !self.is_removed()
            && self.contents != StoreContents::Standalone
    }

    pub(super) fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader && self.is_active()
    }

    /// The newer of this node's membership and the newest that a peer has shown.
    pub(super) fn newest_membership(&self) -> &Membership {
        self.discovery.newest_membership(&self.membership)
    }

    /// Whether the group has removed this member. An id that has left the membership never comes
    /// back, so any newer membership can tell, even one that this node has not applied.
    pub(super) fn is_removed(&self) -> bool {
        self.contents == StoreContents::Replica
            && self.newest_membership().slot_of(self.id()).is_none()
    }

    /// The name of the instance that leads, as far as this node knows.
    pub(super) fn leader(&self) -> Option<&String> {
        match self.discovery.peer(self.raw.raft.leader_id) {
            _ if self.is_leader() => Some(&self.settings.name),
            Some(peer) if peer.is_alive() && self.is_active() => Some(&peer.name),
            // This node gets no Raft messages, but it must still forward its clients.
            _ if self.contents != StoreContents::Replica
                || self.is_removed()
                || self.is_installing =>
            {
                self.discovery
                    .alive()
                    .find(|(_, peer)| peer.presence.leads)
                    .map(|(_, peer)| &peer.name)
            }
            _ => None,
        }
    }

    pub fn role(&self) -> Role {
        match (&self.leader_term, self.leader()) {
            (Some(leader_term), _) => Role::Leading(leader_term.store().clone()),
            (None, Some(name)) if *name != self.settings.name => Role::Following(name.clone()),
            _ => Role::Waiting,
        }
    }

    /// Every other instance that the configuration, this node's membership or a live peer's
    /// membership names. A configured address wins, since instances may reach a peer differently.
    pub fn peers(&self) -> impl Iterator<Item = &InstanceSlot> {
        let shown = self.discovery.alive().flat_map(|(_, peer)| &peer.presence.roster);
        let slots =
            [&self.membership].into_iter().chain(shown).flat_map(|membership| &membership.seats);
        let mut names = BTreeSet::from([&self.settings.name]);
        self.settings.configured.iter().chain(slots).filter(move |slot| names.insert(&slot.name))
    }

    /// The header of every message that this node sends.
    pub(super) fn header(&self) -> PeerHeader {
        let Membership { lineage, epoch, .. } = self.membership;
        PeerHeader { from: self.id(), lineage, epoch, compacted: self.log().base() }
    }

    /// The status that this node sends to its peers.
    pub(super) fn presence(&self) -> Presence {
        Presence {
            holding: self.contents.into(),
            roster: (self.contents == StoreContents::Replica).then(|| self.membership.clone()),
            leads: self.is_leader(),
            fingerprints: self.settings.fingerprints.clone(),
            has_room: self.engine.has_room(),
            verified: self.verified,
            commit: self.is_leader().then_some(self.raw.raft.raft_log.committed),
        }
    }
}
