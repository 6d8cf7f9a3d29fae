//! What one other router has announced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::broker::events::AnnouncedNames;
use crate::config::RootFilter;
use crate::proto::link::ClusterState;
use crate::topic::{Pattern, TopicBuf};

/// An announcement, after the network has checked it.
#[derive(Debug, Default)]
pub struct RemoteUpdate {
    /// With a filter, the announcement is the router's whole state. Without, it lists changes.
    pub full: Option<RootFilter>,
    /// Whether a durable has the pattern, or `None` if it is withdrawn.
    pub interest: BTreeMap<Pattern, Option<bool>>,
    pub topics: BTreeMap<TopicBuf, bool>,
    pub names: AnnouncedNames,
    pub deleted_names: Vec<String>,
    /// 0 if the clock is unchanged.
    pub clock: u64,
    /// `None` if unchanged. In a whole state, `None` is a router that knows no clusters.
    pub cluster: Option<ClusterState>,
}

/// A static subscription: interest in one root that the file declares for another router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaticState {
    pub keep_on_unsubscribe: bool,
    pub suspended: bool,
}

/// All that is known of what another router wants.
#[derive(Clone, Debug, Default)]
pub struct RemoteView {
    /// The roots that its announce filter lets this router send it.
    pub filter: Arc<RootFilter>,
    /// Whether a durable has each pattern.
    pub interest: BTreeMap<Pattern, bool>,
    /// The patterns that have lapsed since it last announced its full state, each with the cause.
    pub lapsed: BTreeMap<Pattern, &'static str>,
    pub topics: BTreeSet<TopicBuf>,
    /// They outlast the route, since a message for one of its queues waits in a lane.
    pub names: Arc<AnnouncedNames>,
    /// By root topic.
    pub statics: BTreeMap<String, StaticState>,
    /// It has announced itself at some time.
    pub seen: bool,
    /// Set while its announcements are in force. The number changes each time they have lapsed.
    pub live: Option<u64>,
    /// The clock of its last announcement.
    pub clock: u64,
    /// `None` for a router whose version knows neither clusters nor hubs.
    pub cluster: Option<Arc<ClusterState>>,
    /// The clustered queues that have a consumer there.
    pub served: BTreeSet<String>,
    /// Orders the routers by when their durable interest last changed, within this run.
    pub changed_at: u64,
}

impl RemoteView {
    pub fn wants_root(&self, root: &str) -> bool {
        self.filter.passes(root) && self.interest.keys().any(|pattern| pattern.reaches_root(root))
    }

    /// The cluster that it is a member of.
    pub fn cluster_name(&self) -> Option<&str> {
        self.cluster.as_ref().map(|state| state.name.as_str()).filter(|name| !name.is_empty())
    }

    /// Whether a hub may keep messages for it. A member of a cluster must be sent its messages
    /// directly, because the origin vouches for their arrival when a session moves.
    pub fn takes_held_messages(&self) -> bool {
        self.cluster.as_ref().is_some_and(|state| state.name.is_empty())
    }

    pub(super) fn withdrawal_of_all(&self) -> RemoteUpdate {
        self.withdrawal(self.interest.keys())
    }

    pub(super) fn withdrawal_of_non_durables(&self) -> RemoteUpdate {
        let non_durable = self.interest.iter().filter(|(_, is_durable)| !**is_durable);
        self.withdrawal(non_durable.map(|(pattern, _)| pattern))
    }

    /// The update that withdraws these patterns, and all the router's defined topics.
    fn withdrawal<'a>(&self, patterns: impl Iterator<Item = &'a Pattern>) -> RemoteUpdate {
        RemoteUpdate {
            interest: patterns.map(|pattern| (pattern.clone(), None)).collect(),
            topics: self.topics.iter().map(|topic| (topic.clone(), false)).collect(),
            ..RemoteUpdate::default()
        }
    }
}
