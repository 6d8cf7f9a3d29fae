//! The other routers, as far as they matter to a cluster: which are members, and which can answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::broker::remote::RemoteRouters;
use crate::names::{RouterId, RouterName};
use crate::proto::link::ClusterState;

/// A router that has been unreachable for less than this is waited for. It may only be restarting,
/// or electing a leader.
const GRACE_TICKS: u64 = 6;
/// By then the claims that waited for a member have arrived, and been acted on.
const SETTLING_TICKS: u64 = 4;

/// A router whose version knows clusters.
pub struct Peer {
    pub state: Arc<ClusterState>,
    /// Set while it is reachable. The number changes each time it has not been.
    pub live: Option<u64>,
    /// The tick at which `live` last changed.
    since_tick: u64,
}

#[derive(Default)]
pub struct Peers {
    /// This router's cluster, if it is in one.
    pub cluster: Option<String>,
    pub ticks: u64,
    by_name: BTreeMap<RouterName, Peer>,
}

impl Peers {
    /// Reads the routers' announcements again. Returns those that have become reachable or unreachable.
    pub fn refresh(&mut self, remote: &RemoteRouters) -> Vec<RouterName> {
        let found =
            remote.collect(|name, view| Some((name.clone(), view.cluster.clone()?, view.live)));
        let (mut before, mut changed) = (std::mem::take(&mut self.by_name), Vec::new());
        for (name, state, live) in found {
            let unchanged = before.remove(&name).filter(|old| old.live == live);
            changed.extend(unchanged.is_none().then(|| name.clone()));
            let since_tick = unchanged.map_or(self.ticks, |old| old.since_tick);
            self.by_name.insert(name, Peer { state, live, since_tick });
        }
        changed
    }

    pub fn all(&self) -> impl Iterator<Item = (&RouterName, &Peer)> {
        self.by_name.iter()
    }

    pub fn get(&self, router: &RouterName) -> Option<&Peer> {
        self.by_name.get(router)
    }

    /// The other members of this router's cluster.
    pub fn members(&self) -> impl Iterator<Item = (&RouterName, &Peer)> {
        self.all().filter(|(_, peer)| self.cluster.as_ref() == Some(&peer.state.name))
    }

    /// The reachable members that are not draining.
    pub fn serving_members(&self) -> impl Iterator<Item = &RouterName> {
        self.members().filter(|(_, peer)| peer.is_serving()).map(|(name, _)| name)
    }

    pub fn is_reachable(&self, router: &RouterName) -> bool {
        self.get(router).is_some_and(|peer| peer.live.is_some())
    }

    /// Whether the router is reachable, or was a moment ago. Later messages then wait for its own.
    pub fn is_near(&self, router: &RouterName) -> bool {
        self.get(router)
            .is_some_and(|peer| peer.live.is_some() || self.ticks < peer.since_tick + GRACE_TICKS)
    }

    /// Whether a client is to wait for the router's answer. One that was draining has most likely been
    /// switched off.
    pub fn is_expected(&self, router: &RouterName) -> bool {
        self.is_near(router)
            && self.get(router).is_some_and(|peer| peer.live.is_some() || !peer.state.is_draining)
    }

    /// Whether no member has come or gone a moment ago.
    pub fn are_settled(&self) -> bool {
        self.members().all(|(name, peer)| match peer.live {
            Some(_) => self.ticks >= peer.since_tick + SETTLING_TICKS,
            None => !self.is_expected(name),
        })
    }

    /// For each other cluster, the member that is to give this router's messages to that cluster's
    /// shared subscriptions. This router's own cluster needs one too while the router has just
    /// joined it, and no member has told it of the shares.
    pub fn leads(&self) -> BTreeSet<RouterId> {
        let mut leads = BTreeMap::<&str, (_, &RouterName)>::new();
        let knows_shares = self.members().any(|(_, peer)| !peer.state.hides_shares);
        let is_foreign = |peer: &Peer| {
            let is_own = self.cluster.as_ref() == Some(&peer.state.name);
            !(peer.state.name.is_empty() || (is_own && knows_shares))
        };
        for (name, peer) in self.all().filter(|(_, peer)| is_foreign(peer)) {
            let candidate = ((peer.state.is_draining, peer.live.is_none()), name);
            let lead = leads.entry(&peer.state.name).or_insert(candidate);
            *lead = candidate.min(*lead);
        }
        leads.into_values().map(|(_, name)| name.id()).collect()
    }
}

impl Peer {
    pub fn is_serving(&self) -> bool {
        self.live.is_some() && !self.state.is_draining
    }
}
