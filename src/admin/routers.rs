//! Lists the other routers of the network, and forgets one that is gone for good.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tracing::Span;

use super::api::{self, AdminError, Operation, Part, PathName, Routes};
use super::handles::{CommitWaiter, Current};
use super::queues::{lane_destination, root_and_origin};
use crate::broker::{BrokerError, Queues, RemoteRouters, RemoteView};
use crate::message::Millis;
use crate::names::RouterName;
use crate::network::Links;

/// What this router knows of another, with the sums over its lanes to that router.
#[derive(Default)]
struct KnownRouter {
    view: RemoteView,
    depth: u64,
    enqueued: u64,
    held_for_others: u64,
}

/// The part behind `/routers`.
pub struct RouterAdmin {
    pub current: Current,
    pub links: Arc<Links>,
    pub remote: Arc<RemoteRouters>,
    pub queues: Arc<Queues>,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl RouterAdmin {
    /// Every other router that is reachable, that is remembered, or that a lane leads to.
    pub fn list(&self) -> Vec<api::Router> {
        let now = Millis::now();
        let (routes, outages, reachable_since, deposits) = {
            let mut network = self.links.network();
            (
                network.routes().clone(),
                network.outages(now).clone(),
                network.reachable_since().clone(),
                network.deposits().clone(),
            )
        };
        let mut known: BTreeMap<RouterName, KnownRouter> = BTreeMap::new();
        for (name, view) in self.remote.all() {
            known.entry(name).or_default().view = view;
        }
        routes.keys().for_each(|name| _ = known.entry(name.clone()).or_default());
        for queue in self.queues.lanes() {
            if let Some(name) = lane_destination(&queue) {
                let (router, stats) = (known.entry(name.clone()).or_default(), queue.stats());
                router.depth += stats.depth();
                router.enqueued += stats.enqueued;
                router.held_for_others += root_and_origin(&queue).1.map_or(0, |_| stats.depth());
            }
        }
        let describe =
            |(name, KnownRouter { view, depth, enqueued, held_for_others }): (RouterName, _)| {
                let subscriptions = view.interest.iter().map(|(pattern, &durable)| {
                    api::RemoteSubscription { topic: pattern.to_string(), durable }
                });
                let statics =
                    view.statics.into_iter().map(|(root, state)| api::StaticSubscription {
                        root,
                        keep_on_unsubscribe: state.keep_on_unsubscribe,
                        suspended: state.suspended,
                    });
                let since_ms = outages.get(&name).map(|outage| outage.since.0);
                api::Router {
                    last_route: outages
                        .get(&name)
                        .map(|own| own.last_route.clone())
                        .unwrap_or_default(),
                    reachable_since_ms: reachable_since.get(&name).map(|since| since.0),
                    unreachable_since_ms: since_ms,
                    unreachable_for_ms: since_ms.map(|since_ms| now.0.saturating_sub(since_ms)),
                    route: routes
                        .get(&name)
                        .map(|route| route.path.iter().map(RouterName::to_string).collect()),
                    name: name.to_string(),
                    depth,
                    enqueued,
                    held_for_others,
                    stored_at: deposits.get(&name).map(|deposits| api::StoredAt {
                        hub: deposits.hub.to_string(),
                        messages: deposits.held,
                        is_ending: deposits.is_ending(),
                    }),
                    subscription_count: view.interest.len(),
                    subscriptions: subscriptions.collect(),
                    static_subscriptions: statics.collect(),
                    topics: view.topics.iter().map(ToString::to_string).collect(),
                }
            };
        known.into_iter().map(describe).collect()
    }

    /// Refuses a router that is reachable, or that the file has a static subscription for.
    async fn forget(&self, name: &str) -> Result<(), AdminError> {
        let router = RouterName::new(name).map_err(AdminError::invalid)?;
        let config = self.current.config();
        if let Some(declared) =
            config.topics.static_subscriptions.get(&router).and_then(|roots| roots.values().next())
        {
            return Err(BrokerError::Declared {
                what: format!("a static subscription for {router}"),
                at: declared.location.clone(),
            }
            .into());
        }
        let ticket = {
            let mut network = self.links.network();
            if network.routes().contains_key(&router) {
                return Err(AdminError::new(
                    StatusCode::CONFLICT,
                    format!("{router} is reachable; only a router that is gone can be deleted"),
                ));
            }
            network.forget_router(&router)?
        };
        let unknown = || BrokerError::NotFound(format!("router {router} known here"));
        self.commits.wait_for(ticket.ok_or_else(unknown)?).await?;
        tracing::info!(parent: &self.span, %router, "router forgotten");
        Ok(())
    }
}

pub fn routes(routes: &mut Routes<RouterAdmin>) {
    routes.add(
        Operation::get("/routers", "The other routers").gives::<Vec<api::Router>>(),
        async |routers: Part<RouterAdmin>| Json(routers.list()),
    );
    routes.add(
        Operation::delete("/routers/{name}", "Forget a router that is gone")
            .status(StatusCode::NO_CONTENT),
        async |routers: Part<RouterAdmin>, name: PathName| {
            routers.forget(&name?).await.map(|()| StatusCode::NO_CONTENT)
        },
    );
}
