//! What other routers want from this one: the interest they announced, and static subscriptions.
//!
//! The interest of a durable is stored, so messages go on into the lane while its router is away,
//! and after a restart of this one. All other interest lapses when the route is lost.

mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use view::{RemoteUpdate, RemoteView, StaticState};

use super::clocks::Clocks;
use super::lineage::ClusterRecord;
use super::lock::{Mutex, rank};
use super::queue::{Closed, Queues};
use super::settings::CurrentConfig;
use super::subscriptions::{KnownRouters, Owner, Target, TopicTree};
use crate::config::{Config, RootFilter};
use crate::names::RouterName;
use crate::proto::link::ClusterState;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};
use crate::topic::{Like, Pattern, QueueAddress};

#[derive(Clone, prost::Message)]
struct RouterRecord {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "2")]
    include: bool,
    #[prost(string, repeated, tag = "3")]
    roots: Vec<String>,
    #[prost(message, optional, tag = "4")]
    cluster: Option<ClusterState>,
}

#[derive(Clone, prost::Message)]
struct InterestRecord {
    #[prost(string, tag = "1")]
    pattern: String,
}

fn router_key(router: &RouterName) -> Key {
    Key::new(Space::RemoteRouter).text(router.as_str())
}

fn clock_key(router: &RouterName) -> Key {
    ClusterRecord::Clock.key().text(router.as_str())
}

fn interest_key(router: &RouterName) -> Key {
    Key::new(Space::RemoteInterest).text(router.as_str())
}

/// What this router knows of the others. Their interest is also in the topic tree.
pub struct RemoteRouters {
    tree: Arc<TopicTree>,
    queues: Arc<Queues>,
    config: Arc<CurrentConfig>,
    clocks: Arc<Clocks>,
    views: Mutex<BTreeMap<RouterName, RemoteView>, { rank::REMOTE_ROUTERS }>,
}

impl KnownRouters for RemoteRouters {
    fn is_router(&self, name: &str) -> bool {
        let config = self.config.get();
        name == config.name.as_str()
            || self.known(name).is_some()
            || config.topics.static_subscriptions.keys().any(|router| router.as_str() == name)
    }
}

impl RemoteRouters {
    pub(super) fn new(
        tree: Arc<TopicTree>,
        queues: Arc<Queues>,
        config: Arc<CurrentConfig>,
        clocks: Arc<Clocks>,
    ) -> Self {
        Self { tree, queues, config, clocks, views: Mutex::default() }
    }

    fn store(&self) -> &Store {
        &self.queues.context().store
    }

    pub fn all(&self) -> BTreeMap<RouterName, RemoteView> {
        self.views.lock().clone()
    }

    pub fn names(&self) -> Vec<RouterName> {
        self.views.lock().keys().cloned().collect()
    }

    /// The first thing that `look` finds, in the order of the routers' names.
    pub(super) fn find<T>(
        &self,
        look: impl Fn(&RouterName, &RemoteView) -> Option<T>,
    ) -> Option<T> {
        self.views.lock().iter().find_map(|(router, view)| look(router, view))
    }

    /// All that `look` finds, in the order of the routers' names.
    pub fn collect<T>(&self, look: impl Fn(&RouterName, &RemoteView) -> Option<T>) -> Vec<T> {
        self.views.lock().iter().filter_map(|(router, view)| look(router, view)).collect()
    }

    pub fn with_view<T>(
        &self,
        router: &RouterName,
        look: impl FnOnce(&RemoteView) -> T,
    ) -> Option<T> {
        self.views.lock().get(router).map(look)
    }

    /// Whether the router is known to have a version that knows clusters and hubs.
    pub fn knows_clusters(&self, router: &RouterName) -> bool {
        self.with_view(router, |view| view.cluster.is_some()) == Some(true)
    }

    /// The router of that name, if it has ever announced itself or a static subscription names it.
    pub(super) fn known(&self, name: &str) -> Option<RouterName> {
        RouterName::new(name).ok().filter(|router| self.views.lock().contains_key(router))
    }

    /// Takes in a router's announcement. That can suspend or resume its static subscriptions.
    pub fn apply_announcement(&self, router: &RouterName, update: RemoteUpdate) {
        let mut views = self.views.lock();
        let view = views.entry(router.clone()).or_default();
        view.live.get_or_insert_with(|| self.store().journal().take_seqs(1).0);
        self.apply(router, view, update);
    }

    /// Takes in the durable interest that a hub has heard from a router, unless this router has heard
    /// later news. `update` is a whole state.
    pub fn apply_heard_interest(&self, router: &RouterName, mut update: RemoteUpdate) {
        let mut views = self.views.lock();
        let view = views.entry(router.clone()).or_default();
        if view.live.is_none() && update.clock > view.clock && view.cluster_name().is_none() {
            update.cluster = Some(view.cluster.as_deref().cloned().unwrap_or_default());
            update.names = (*view.names).clone();
            self.apply(router, view, update);
        }
    }

    /// Notes which clustered queues have consumers on a router.
    pub(super) fn set_served(&self, router: &RouterName, served: BTreeSet<String>) {
        if let Some(view) = self.views.lock().get_mut(router) {
            let before = std::mem::replace(&mut view.served, served);
            for name in before.symmetric_difference(&view.served) {
                self.tree.invalidate_matching(&QueueAddress { name, router: None }.pattern());
            }
        }
    }

    /// Makes the cached routes stale for the clustered queues that a router takes part in.
    fn invalidate_clustered(&self, view: &RemoteView) {
        if view.cluster.as_ref().is_some_and(|state| !state.queues.is_empty()) {
            self.tree.invalidate();
        }
    }

    fn apply(&self, router: &RouterName, view: &mut RemoteView, mut update: RemoteUpdate) {
        let wanted_before: Vec<bool> =
            view.statics.keys().map(|root| view.wants_root(root)).collect();
        let (mut mutations, mut has_new_record) = (Vec::new(), false);
        if update.cluster.is_some() || update.full.is_some() {
            let before = std::mem::replace(&mut view.cluster, update.cluster.take().map(Arc::new));
            has_new_record = before != view.cluster;
            if before.iter().chain(&view.cluster).any(|state| !state.queues.is_empty()) {
                self.tree.invalidate();
            }
        }
        if let Some(filter) = update.full.take() {
            view.lapsed.clear();
            view.names = Arc::default();
            view.interest
                .keys()
                .for_each(|pattern| _ = update.interest.entry(pattern.clone()).or_default());
            view.topics
                .iter()
                .for_each(|topic| _ = update.topics.entry(topic.clone()).or_default());
            if !std::mem::replace(&mut view.seen, true) || *view.filter != filter {
                (view.filter, has_new_record) = (Arc::new(filter), true);
            }
        }
        if has_new_record {
            let record = RouterRecord {
                name: router.to_string(),
                include: view.filter.include,
                roots: view.filter.roots.iter().map(Like::to_string).collect(),
                cluster: view.cluster.as_deref().cloned(),
            };
            mutations.push(Mutation::put(router_key(router), &record));
        }
        self.change_view(router, view, update, mutations);
        self.clocks.hear(router.id(), view.cluster_name().map(|_| view.clock));
        let wanted_now: Vec<bool> = view.statics.keys().map(|root| view.wants_root(root)).collect();
        for ((root, state), wanted) in
            view.statics.iter_mut().zip(wanted_before.into_iter().zip(wanted_now))
        {
            match wanted {
                (true, false) if !state.keep_on_unsubscribe => {
                    tracing::warn!(%router, ?root, "static subscription suspended: the router has unsubscribed, and keep-on-unsubscribe is false");
                    state.suspended = true;
                }
                (_, true) if state.suspended => {
                    tracing::info!(%router, ?root, "static subscription resumed");
                    state.suspended = false;
                }
                _ => continue,
            }
            self.update_static(router, root, Some(*state));
        }
    }

    /// Withdraws all that a router has announced, except for its durables' interest. `cause` is a
    /// clause for the log and for traces.
    pub fn lapse(&self, router: &RouterName, cause: &'static str) {
        let mut views = self.views.lock();
        let Some(view) = views.get_mut(router) else { return };
        let update = view.withdrawal_of_non_durables();
        (view.live, view.served) = Default::default();
        self.invalidate_clustered(view);
        if let Some(first) = update.interest.keys().next() {
            tracing::warn!(%router, patterns = update.interest.len(), first = ?first.to_string(), "the interest of a router's non-durable subscribers has lapsed, because {cause}; nothing is kept for them until it announces them again");
        }
        view.lapsed.extend(update.interest.keys().map(|pattern| (pattern.clone(), cause)));
        self.change_view(router, view, update, Vec::new());
    }

    /// Deletes a router's interest, and its lanes with their messages. `None` if it had neither.
    pub fn forget(&self, router: &RouterName) -> Option<Ticket> {
        let view = self.views.lock().remove(router).map(|mut view| {
            let update = view.withdrawal_of_all();
            let deletions = [router_key(router), clock_key(router)].map(Mutation::Delete);
            self.change_view(router, &mut view, update, deletions.into());
            self.clocks.hear(router.id(), None);
            self.invalidate_clustered(&view);
        });
        let had_lanes =
            self.tree.remove_lanes(router, |lane| _ = self.queues.delete(lane, Closed::Deleted));
        (view.is_some() || had_lanes).then(|| self.store().journal().submit([], Urgency::Immediate))
    }

    fn change_view(
        &self,
        router: &RouterName,
        view: &mut RemoteView,
        update: RemoteUpdate,
        mut mutations: Vec<Mutation>,
    ) {
        // Additions go first, so that no message is missed when one pattern replaces another.
        let (added, withdrawn): (Vec<_>, Vec<_>) =
            update.interest.into_iter().partition(|(_, durable)| durable.is_some());
        for (pattern, durable) in added.into_iter().chain(withdrawn) {
            let owner = Owner::Announced(router.clone());
            let before = match durable {
                Some(durable) => {
                    self.tree.insert(
                        &pattern,
                        owner,
                        Target::Remote(router.clone(), view.filter.clone()),
                    );
                    view.interest.insert(pattern.clone(), durable)
                }
                None => {
                    self.tree.remove(&pattern, owner);
                    view.interest.remove(&pattern)
                }
            };
            let key = || interest_key(router).text(&pattern.encode());
            match (before == Some(true), durable == Some(true)) {
                (false, true) => mutations
                    .push(Mutation::put(key(), &InterestRecord { pattern: pattern.encode() })),
                (true, false) => mutations.push(Mutation::Delete(key())),
                _ => {}
            }
        }
        if !(update.names.is_empty() && update.deleted_names.is_empty()) {
            let names = Arc::make_mut(&mut view.names);
            update.deleted_names.iter().for_each(|name| _ = names.remove(name));
            names.extend(update.names);
        }
        for (topic, defined) in update.topics {
            let (pattern, owner) =
                (Pattern::exactly(topic.as_topic()), Owner::Definition(Some(router.clone())));
            if defined {
                self.tree.insert(&pattern, owner, Target::Definition);
                view.topics.insert(topic);
            } else {
                self.tree.remove(&pattern, owner);
                view.topics.remove(&topic);
            }
        }
        // A member's clock is always stored, since stamps must not go back after a restart.
        if update.clock != 0
            && std::mem::replace(&mut view.clock, update.clock) != update.clock
            && (!mutations.is_empty() || view.cluster_name().is_some())
        {
            mutations.push(Mutation::put(clock_key(router), &update.clock));
        }
        if !mutations.is_empty() {
            view.changed_at = self.store().journal().take_seqs(1).0;
            self.store().journal().submit(mutations, Urgency::Immediate);
        }
    }

    pub(super) fn recover(&self) -> Result<(), StoreError> {
        let damaged = || StoreError::Damaged("another router's interest cannot be read".into());
        let mut views = self.views.lock();
        for (_, record) in self
            .store()
            .records::<RouterRecord>(Key::new(Space::RemoteRouter).prefix_range(), usize::MAX)?
        {
            let router = RouterName::new(&record.name).map_err(|_| damaged())?;
            let roots = record
                .roots
                .iter()
                .map(|root| Like::new(root).ok())
                .collect::<Option<_>>()
                .ok_or_else(damaged)?;
            let filter = Arc::new(RootFilter { include: record.include, roots });
            let mut view = RemoteView {
                filter,
                seen: true,
                clock: self.store().record(&clock_key(&router))?.unwrap_or_default(),
                cluster: record.cluster.map(Arc::new),
                changed_at: self.store().journal().take_seqs(1).0,
                ..RemoteView::default()
            };
            for (_, record) in self
                .store()
                .records::<InterestRecord>(interest_key(&router).prefix_range(), usize::MAX)?
            {
                let pattern = Pattern::decode(&record.pattern).ok_or_else(damaged)?;
                self.tree.insert(
                    &pattern,
                    Owner::Announced(router.clone()),
                    Target::Remote(router.clone(), view.filter.clone()),
                );
                view.interest.insert(pattern, true);
            }
            self.clocks.hear(router.id(), view.cluster_name().map(|_| view.clock));
            views.insert(router, view);
        }
        Ok(())
    }

    /// Puts the file's static subscriptions into force, which also resumes any that were suspended.
    pub(super) fn declare_static_subscriptions(&self, config: &Config) {
        let declared = &config.topics.static_subscriptions;
        let mut views = self.views.lock();
        declared.keys().for_each(|router| _ = views.entry(router.clone()).or_default());
        for (router, view) in views.iter_mut() {
            let statics = declared.get(router).into_iter().flatten().map(|(root, declared)| {
                let keep_on_unsubscribe = declared.keep_on_unsubscribe;
                let state = StaticState { keep_on_unsubscribe, suspended: false };
                self.update_static(router, root, Some(state));
                (root.clone(), state)
            });
            let before = std::mem::replace(&mut view.statics, statics.collect());
            let dropped = before.keys().filter(|root| !view.statics.contains_key(*root));
            dropped.for_each(|root| self.update_static(router, root, None));
        }
        views.retain(|_, view| view.seen || !view.statics.is_empty());
    }

    /// Makes the tree agree with a static subscription's state. `None` is for one that is gone.
    fn update_static(&self, router: &RouterName, root: &str, state: Option<StaticState>) {
        let (pattern, owner) = (Pattern::whole_root(root), Owner::Static(router.clone()));
        if state.is_some_and(|state| !state.suspended) {
            self.tree.insert(&pattern, owner, Target::Remote(router.clone(), Arc::default()));
        } else {
            self.tree.remove(&pattern, owner);
        }
    }
}
