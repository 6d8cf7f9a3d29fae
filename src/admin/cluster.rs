//! Shows a router's part in its cluster, and drains the router.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tokio::task::block_in_place;
use tracing::Span;

use super::api::{self, AdminError, Administrator, Operation, Part, Routes};
use super::handles::{CommitWaiter, Current};
use super::xa::XaAdmin;
use crate::access::Identity;
use crate::broker::{Cluster, ConnectedClients, Pipeline, RemoteRouters};
use crate::network::Links;
use crate::store::{Store, Urgency};

/// The part behind `/drain`.
pub struct ClusterAdmin {
    pub current: Current,
    pub cluster: Arc<Cluster>,
    pub connections: Arc<ConnectedClients>,
    pub links: Arc<Links>,
    pub remote: Arc<RemoteRouters>,
    pub pipeline: Arc<Pipeline>,
    pub store: Arc<Store>,
    pub xa: Arc<XaAdmin>,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl ClusterAdmin {
    /// `None` if the router is in no cluster.
    pub fn status(&self) -> Option<api::Cluster> {
        let status = self.cluster.status()?;
        let members = status.members.into_iter().map(|member| api::Member {
            name: member.name.to_string(),
            is_reachable: member.is_reachable,
            is_draining: member.is_draining,
        });
        Some(api::Cluster {
            name: status.name,
            is_draining: status.is_draining,
            members: members.collect(),
            departures: status.departures,
            awaited: status
                .awaited
                .iter()
                .map(|(router, count)| (router.to_string(), *count))
                .collect(),
            arrivals: status.arrivals,
        })
    }

    /// What keeps the cluster, or a hub that the file names, from working as the file says.
    pub fn warnings(&self) -> Vec<String> {
        let config = self.current.config();
        let routing = &config.routing;
        let mut warnings = self.remote.collect(|router, view| {
            let is_hub = routing.static_routes.iter().any(|route| route.hub == *router);
            let is_named = routing.static_routes.iter().any(|route| route.destinations.to_string() == router.as_str());
            Some(match (view.seen, &view.cluster) {
                (false, _) => return None,
                (_, None) if is_hub => format!("store-at is unused for the hub {router}: it, or a router on the way to it, is too old"),
                (_, None) if routing.hub_for(router, &config.name).is_some() => {
                    format!("store-at is unused for {router}: it, or a router on the way to it, is too old")
                }
                (_, None) if routing.cluster.is_some() => format!(
                    "{router}, or a router on the way to it, is too old for a cluster: a shared subscription or a session that moves can get its messages twice"
                ),
                _ if is_named && view.cluster_name().is_some() => {
                    format!("store-at is unused for {router}, which is in a cluster")
                }
                (_, Some(state))
                    if routing.cluster.as_ref().is_some_and(|own| *own != state.name && own.eq_ignore_ascii_case(&state.name)) =>
                {
                    format!("{router} is in another cluster, {:?}, whose name differs only in case", state.name)
                }
                _ => return None,
            })
        });
        let hubs = BTreeSet::from_iter(routing.static_routes.iter().map(|route| &route.hub));
        let unknown = hubs.into_iter().filter(|hub| {
            **hub != config.name && self.remote.with_view(hub, |view| view.seen) != Some(true)
        });
        warnings.extend(unknown.map(|hub| {
            format!("store-at is unused until the hub {hub} has been reached, which it never has")
        }));
        let Some(status) = self.cluster.status() else { return warnings };
        warnings.extend(status.is_draining.then(|| {
            "the router is draining, and serves no client; `martlet router drain --cancel` ends that".into()
        }));
        let away = status.awaited.iter().filter(|(router, _)| {
            **router != config.name
                && self.remote.with_view(router, |view| view.live.is_none()) == Some(true)
        });
        warnings.extend(away.map(|(router, count)| {
            format!("the moves of sessions and durables cannot end until {router} is back ({count} so far); if it is gone for good, run `martlet router delete {router}`")
        }));
        warnings
    }

    /// The reachable routers that could no longer reach another member without this router.
    fn cut_off_without_this_router(&self) -> Vec<String> {
        let members = self.cluster.status().into_iter().flat_map(|status| status.members);
        let first = members.filter(|member| member.is_reachable).map(|member| member.name).next();
        let network = self.links.network();
        let (mut links, mut reached) = (network.distant_links(), BTreeSet::from_iter(&first));
        loop {
            let touching =
                links.extract_if(.., |ends| ends.iter().any(|end| reached.contains(end)));
            let found = Vec::from_iter(touching.flatten());
            if found.is_empty() {
                break;
            }
            reached.extend(found);
        }
        let cut_off = network
            .routes()
            .keys()
            .filter(|router| !reached.is_empty() && !reached.contains(router));
        cut_off.map(ToString::to_string).collect()
    }

    async fn drain(&self, by: &Identity) -> Result<api::Drain, AdminError> {
        if self.cluster.status().is_some_and(|status| !status.is_draining) {
            tracing::info!(parent: &self.span, by = ?by.user, "the router is draining");
        }
        // Whatever can still put a message into a queue is counted before the queues are.
        let (clients, scheduled) =
            (self.connections.count(), self.pipeline.scheduled.waiting().count);
        let prepared_branches = self.xa.summary().prepared;
        self.commits.wait_for(self.store.journal().submit([], Urgency::Immediate)).await?;
        let remains = block_in_place(|| self.cluster.drain())?;
        // The removals of the messages that have been handed over must be on disk too.
        self.commits.wait_for(self.store.journal().submit([], Urgency::Immediate)).await?;
        Ok(api::Drain {
            is_finished: (clients, scheduled, prepared_branches, remains.handovers) == (0, 0, 0, 0)
                && !remains.has_sessions_or_durables
                && remains.queues.is_empty()
                && remains.awaited.is_empty(),
            has_no_successor: remains.has_no_successor,
            clients,
            has_sessions_or_durables: remains.has_sessions_or_durables,
            handovers: remains.handovers,
            queues: remains.queues,
            awaited: remains.awaited.iter().map(ToString::to_string).collect(),
            scheduled,
            prepared_branches,
            cut_off: self.cut_off_without_this_router(),
        })
    }

    fn resume(&self, by: &Identity) {
        if self.cluster.status().is_some_and(|status| status.is_draining) {
            self.cluster.resume();
            tracing::info!(parent: &self.span, by = ?by.user, "the router serves clients again");
        }
    }
}

pub fn routes(routes: &mut Routes<ClusterAdmin>) {
    routes.add(
        Operation::post(
            "/drain",
            "Start or go on handing everything to the other members, and say what is left",
        )
        .gives::<api::Drain>(),
        async |cluster: Part<ClusterAdmin>, caller: Administrator| {
            cluster.drain(&caller).await.map(Json)
        },
    );
    routes.add(
        Operation::delete("/drain", "Stop draining, and serve clients again")
            .status(StatusCode::NO_CONTENT),
        async |cluster: Part<ClusterAdmin>, caller: Administrator| {
            cluster.resume(&caller);
            StatusCode::NO_CONTENT
        },
    );
}
