//! What a node is given, and what it gives back: settings, messages, its role, and its errors.

use std::collections::BTreeMap;
use std::sync::Arc;

use raft::eraftpb::Message;

use crate::config::MAX_INSTANCES;
use crate::proto::replica::{InstanceSlot, PeerHeader, Presence, SnapshotChunk};
use crate::store::{Store, StoreError};

/// The part of an instance's configuration that its node needs.
#[derive(Clone, Debug)]
pub struct NodeSettings {
    pub router: String,
    /// This instance's name.
    pub name: String,
    /// The instances that the configuration file lists, in order of name. Their Raft ids are 0.
    pub configured: Vec<InstanceSlot>,
    /// How much log the leader keeps for a member that it has lost contact with.
    pub max_log_bytes: u64,
    /// A hash of each swiftlet's settings, which shows where two instances' files differ.
    pub fingerprints: BTreeMap<String, u64>,
}

/// A message from one instance's node to another's.
#[derive(Clone, Debug)]
pub struct PeerMessage {
    pub header: PeerHeader,
    pub payload: Payload,
}

#[derive(Clone, Debug)]
pub enum Payload {
    Raft(Box<Message>),
    Presence(Presence),
}

/// What a node wants sent. Each item has the name of the instance that it is for.
#[derive(Default)]
pub struct Output {
    /// The transport may lose any of these.
    pub messages: Vec<(String, PeerMessage)>,
    /// The first chunk of each snapshot, still without records. The driver must report each
    /// outcome to `Node::note_snapshot_sent`.
    pub snapshots: Vec<(String, SnapshotChunk)>,
}

/// What an instance does with its clients' connections.
#[derive(Clone, Default)]
pub enum Role {
    /// There is no leader that is ready to serve them.
    #[default]
    Waiting,
    /// It forwards them to the instance of this name.
    Following(String),
    /// It serves them from this store. Each term as the leader has a new `Store`.
    Leading(Arc<Store>),
}

impl PartialEq for Role {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Waiting, Self::Waiting) => true,
            (Self::Following(leader), Self::Following(other)) => leader == other,
            (Self::Leading(store), Self::Leading(other)) => Arc::ptr_eq(store, other),
            _ => false,
        }
    }
}

/// Why a node cannot go on. The driver acts on the reason and, unless it is a failure, opens a new
/// node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// This instance must bootstrap the group.
    Bootstrap,
    /// The store must be set aside, so that the instance can join again with an empty one.
    SetAside(SetAsideReason),
    Failed(StoreError),
}

/// Why an instance's store is of no more use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetAsideReason {
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it has lost writes that it had confirmed")]
    LostWrites,
    #[error("its log is shorter than what it had confirmed to the leader")]
    LostEntries,
    #[error("the group has gone on without it, and has a place for this instance")]
    Replaced,
}

/// Use this only for errors of this instance's own disk. An error in replicated data occurs on
/// every instance, so setting stores aside for it would leave none.
impl From<StoreError> for Exit {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Damaged(what) => Self::SetAside(SetAsideReason::Damaged(what)),
            StoreError::LostWrites(_) => Self::SetAside(SetAsideReason::LostWrites),
            other => Self::Failed(other),
        }
    }
}

/// Why a change of the membership, or a transfer of the leadership, is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupChangeError {
    #[error("this instance no longer leads; try again")]
    NotLeader,
    #[error("there is no instance {0:?}")]
    Unknown(String),
    #[error("the instance {0} is in the group already")]
    Exists(String),
    #[error("the instance {0} is still joining or leaving, and they do so one at a time")]
    Busy(String),
    #[error("the last change is not committed yet; try again")]
    Changing,
    #[error("a router has at most {MAX_INSTANCES} instances")]
    Full,
    #[error("the instance {0} leads; transfer the leadership first")]
    IsLeader(String),
    #[error("without {0}, the instances that are reachable would be no majority")]
    Needed(String),
    #[error("only another voter that is reachable can take over")]
    NoTransferee,
}
