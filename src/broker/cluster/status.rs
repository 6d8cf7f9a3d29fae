//! What operators are told about a cluster, and about a member that drains.

use std::collections::BTreeMap;

use super::state::State;
use crate::broker::queue::QueueKind;
use crate::names::RouterName;
use crate::topic::LaneRoot;

/// Another member of this router's cluster.
pub struct MemberStatus {
    pub name: RouterName,
    pub is_reachable: bool,
    pub is_draining: bool,
}

pub struct ClusterStatus {
    pub name: String,
    pub members: Vec<MemberStatus>,
    /// The sessions and durables that have left, and that this router may still get messages for.
    pub departures: usize,
    /// How many of those wait for each router.
    pub awaited: BTreeMap<RouterName, usize>,
    /// The sessions and durables that have come, and that another router may still get messages for.
    pub arrivals: usize,
    pub is_draining: bool,
}

/// What keeps a router that drains from being switched off, as far as the cluster knows.
#[derive(Default)]
pub struct Remains {
    pub has_sessions_or_durables: bool,
    /// Moves from or to this router that have not ended.
    pub handovers: usize,
    /// The queues that hold messages, by name, with their depths.
    pub queues: BTreeMap<String, u64>,
    /// The reachable routers that may still send it messages.
    pub awaited: Vec<RouterName>,
    pub has_no_successor: bool,
}

impl State {
    /// `None` if the router is in no cluster.
    pub fn status(&self) -> Option<ClusterStatus> {
        let members = self.context.peers.members().map(|(name, peer)| MemberStatus {
            name: name.clone(),
            is_reachable: peer.live.is_some(),
            is_draining: peer.state.is_draining,
        });
        Some(ClusterStatus {
            name: self.context.peers.cluster.clone()?,
            members: members.collect(),
            departures: self.departures.count(),
            awaited: self.departures.awaited(),
            arrivals: self.inheritances.count(),
            is_draining: self.context.is_draining,
        })
    }

    /// `clock` is this router's when it began to drain.
    pub fn remains(&self, clock: u64) -> Remains {
        let context = &self.context;
        // The routers come first. Once they have sent everything, the rest can only shrink.
        let awaited = context.peers.all().filter(|(name, peer)| {
            peer.live.is_some() && !self.progress.has_passed(name, (context.me.id(), clock), None)
        });
        let mut remains = Remains {
            awaited: awaited.map(|(name, _)| name.clone()).collect(),
            has_sessions_or_durables: !context.subscriptions().movable(None, 1).is_empty(),
            handovers: self.departures.count() + self.inheritances.count() + self.claims.count(),
            has_no_successor: context.peers.serving_members().next().is_none(),
            queues: BTreeMap::new(),
        };
        for queue in context.pipeline.routes.queues.all() {
            // Claims for a member that is away matter only while their sessions are here.
            let is_moot = matches!(queue.kind(), QueueKind::Lane { router, root }
                if **root == *LaneRoot::CLAIMS && !context.peers.is_reachable(router));
            if let depth @ 1.. = queue.stats().depth()
                && !is_moot
            {
                *remains.queues.entry(queue.name()).or_default() += depth;
            }
        }
        remains
    }
}
