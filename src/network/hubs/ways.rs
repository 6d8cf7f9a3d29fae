//! Chooses for each router whether this one's messages go straight there or to a hub, and asks the
//! hubs what they hold and what those routers want.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::broker::{Broker, RemoteUpdate};
use crate::config::StaticRoute;
use crate::names::RouterName;
use crate::network::error::LinkError;
use crate::network::ids::{Peer, Route};
use crate::network::neighbours::Neighbours;
use crate::network::wire;
use crate::proto::link::{HeardInterest, HubQuery, HubReport, routed};
use crate::store::{Key, Mutation, Space, StoreError, Urgency};
use crate::topic::Pattern;

const QUERY_TICKS: u64 = 4;

/// Says that a hub may hold messages for a router. The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(string, tag = "1")]
    destination: String,
    #[prost(string, tag = "2")]
    hub: String,
}

fn key(destination: &RouterName) -> Key {
    Key::new(Space::Hub).text(destination.as_str())
}

/// This router's use of a hub for one destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deposits {
    pub hub: RouterName,
    /// How many messages the hub held when it last said. `None` if it has not said yet.
    pub held: Option<u64>,
    /// Set once the hub is no longer to be used, to a number below the ids of all later queries.
    ended_at: Option<u64>,
}

impl Deposits {
    /// Whether new messages wait here until the hub has passed on all that it holds.
    pub fn is_ending(&self) -> bool {
        self.ended_at.is_some()
    }
}

/// How far this router has read one run of a hub's list of interest.
struct Cursor {
    hub: Peer,
    after: u64,
}

pub struct Ways {
    broker: Arc<Broker>,
    /// By destination.
    deposits: BTreeMap<RouterName, Deposits>,
    cursors: BTreeMap<RouterName, Cursor>,
    /// The settings that the cursors are valid for.
    static_routes: Vec<StaticRoute>,
    ticks: u64,
}

impl Ways {
    /// It fails if the records cannot be read, since a message that took another way could be lost.
    pub fn recover(broker: Arc<Broker>) -> Result<Self, StoreError> {
        let mut deposits = BTreeMap::new();
        for (_, record) in
            broker.store().records::<Record>(Key::new(Space::Hub).prefix_range(), usize::MAX)?
        {
            let names =
                RouterName::new(&record.destination).ok().zip(RouterName::new(&record.hub).ok());
            let (destination, hub) = names
                .ok_or_else(|| StoreError::Damaged("the record of a hub cannot be read".into()))?;
            deposits.insert(destination, Deposits { hub, held: None, ended_at: None });
        }
        Ok(Self { broker, deposits, cursors: BTreeMap::new(), static_routes: Vec::new(), ticks: 0 })
    }

    /// By destination.
    pub fn deposits(&self) -> &BTreeMap<RouterName, Deposits> {
        &self.deposits
    }

    /// The hubs that the settings name, and those that may still hold messages.
    pub fn hubs(&self) -> BTreeSet<&RouterName> {
        let named = self.static_routes.iter().map(|route| &route.hub);
        named.chain(self.deposits.values().map(|deposits| &deposits.hub)).collect()
    }

    /// The hub that the settings give for a router, unless that router cannot take messages from one.
    fn wanted_hub(&self, destination: &RouterName) -> Option<RouterName> {
        let config = self.broker.config();
        let hub = config.routing.hub_for(destination, &config.name)?;
        let cannot = self
            .broker
            .remote
            .with_view(destination, |view| view.seen && !view.takes_held_messages());
        (cannot != Some(true)).then(|| hub.clone())
    }

    /// What [`Self::choose`] would go by. A hub that is wanted counts if nothing else can be reached.
    pub fn hub_for(
        &self,
        destination: &RouterName,
        routes: &BTreeMap<RouterName, Route>,
    ) -> Option<Deposits> {
        self.deposits.get(destination).cloned().or_else(|| {
            let is_usable = |hub: &RouterName| match routes.contains_key(hub) {
                true => self.broker.remote.knows_clusters(hub),
                false => !routes.contains_key(destination),
            };
            Some(Deposits {
                hub: self.wanted_hub(destination).filter(is_usable)?,
                held: None,
                ended_at: None,
            })
        })
    }

    /// The route that this router's own messages for `destination` are to take now. It leads to the
    /// destination or to a hub. With `None` they must wait.
    pub fn choose<'a>(
        &mut self,
        destination: &RouterName,
        routes: &'a BTreeMap<RouterName, Route>,
    ) -> Option<&'a Route> {
        let (wanted, journal) = (self.wanted_hub(destination), self.broker.store().journal());
        let to_hub = wanted
            .as_ref()
            .filter(|hub| self.broker.remote.knows_clusters(hub))
            .and_then(|hub| routes.get(hub));
        match (self.deposits.get_mut(destination), to_hub) {
            (Some(deposits), _) if wanted.as_ref() == Some(&deposits.hub) => {
                deposits.ended_at = None;
                to_hub
            }
            (Some(deposits), _) => {
                deposits.ended_at.get_or_insert_with(|| journal.take_seqs(1).0);
                None
            }
            (None, Some(route)) => {
                // The journal keeps its order, so this is stored before any message leaves its lane.
                let hub = route.peer.name.clone();
                let record = Record { destination: destination.to_string(), hub: hub.to_string() };
                journal.submit([Mutation::put(key(destination), &record)], Urgency::Lazy);
                self.deposits
                    .insert(destination.clone(), Deposits { hub, held: None, ended_at: None });
                to_hub
            }
            (None, None) => routes.get(destination),
        }
    }

    /// Takes in new settings. The caller must then choose the way of every lane again.
    pub fn configure(&mut self, routes: &BTreeMap<RouterName, Route>) {
        let config = self.broker.config();
        if self.static_routes != config.routing.static_routes {
            self.static_routes.clone_from(&config.routing.static_routes);
            self.cursors.clear();
        }
        Vec::from_iter(self.deposits.keys().cloned())
            .iter()
            .for_each(|router| _ = self.choose(router, routes));
    }

    /// Asks a router for its report, if it is a hub of this one.
    pub fn query(&mut self, route: &Route, neighbours: &mut Neighbours) {
        let hub = &route.peer.name;
        if !self.hubs().contains(hub) || !self.broker.remote.knows_clusters(hub) {
            return;
        }
        let after = self
            .cursors
            .get(hub)
            .filter(|cursor| cursor.hub == route.peer)
            .map_or(0, |cursor| cursor.after);
        self.cursors.insert(hub.clone(), Cursor { hub: route.peer.clone(), after });
        let named = self.static_routes.iter().filter(|route| route.hub == *hub);
        let routers = named.map(|route| route.destinations.to_string()).collect();
        let query = HubQuery { id: self.broker.store().journal().take_seqs(1).0, routers, after };
        neighbours.send(&route.peer, &route.path, routed::Kind::HubQuery(query));
    }

    /// Takes in a hub's report, and returns the routers whose way may have changed.
    pub fn receive(
        &mut self,
        route: &Route,
        report: HubReport,
        neighbours: &mut Neighbours,
    ) -> Result<Vec<RouterName>, LinkError> {
        let hub = &route.peer.name;
        let holdings = BTreeMap::from_iter(
            report.holdings.iter().map(|held| (held.router.as_str(), held.messages)),
        );
        let mut changed = Vec::new();
        for (destination, deposits) in
            self.deposits.iter_mut().filter(|(_, deposits)| deposits.hub == *hub)
        {
            deposits.held = Some(holdings.get(destination.as_str()).copied().unwrap_or(0));
            if deposits.held == Some(0)
                && deposits.ended_at.is_some_and(|ended_at| ended_at < report.id)
            {
                changed.push(destination.clone());
            }
        }
        changed.iter().for_each(|destination| self.end(destination));
        let cursor = self
            .cursors
            .get_mut(hub)
            .filter(|cursor| cursor.hub == route.peer && cursor.after == report.after);
        if let Some(cursor) = cursor.filter(|_| report.through > report.after) {
            cursor.after = report.through;
            for heard in report.routers {
                let (router, update) = read_interest(heard)
                    .ok_or(LinkError::Malformed("a report with a bad name in it"))?;
                let config = self.broker.config();
                if router != config.name
                    && config.routing.hub_for(&router, &config.name) == Some(hub)
                {
                    self.broker.remote.apply_heard_interest(&router, update);
                    changed.push(router);
                }
            }
            self.query(route, neighbours);
        }
        Ok(changed)
    }

    fn end(&mut self, destination: &RouterName) {
        if self.deposits.remove(destination).is_some() {
            self.broker
                .store()
                .journal()
                .submit([Mutation::Delete(key(destination))], Urgency::Lazy);
        }
    }

    /// Stops waiting for a hub, or storing for a destination, that is gone for good. Returns whether
    /// the router was either.
    pub fn forget(&mut self, router: &RouterName) -> bool {
        let ended = self
            .deposits
            .iter()
            .filter(|(destination, deposits)| *destination == router || deposits.hub == *router);
        let ended = Vec::from_iter(ended.map(|(destination, _)| destination.clone()));
        ended.iter().for_each(|destination| self.end(destination));
        !ended.is_empty()
    }

    pub fn tick(&mut self, routes: &BTreeMap<RouterName, Route>, neighbours: &mut Neighbours) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(QUERY_TICKS) {
            let hubs = Vec::from_iter(self.hubs().into_iter().filter_map(|hub| routes.get(hub)));
            hubs.into_iter().for_each(|route| self.query(route, neighbours));
        }
    }
}

/// Returns `None` if a name, a pattern or the filter is malformed.
fn read_interest(heard: HeardInterest) -> Option<(RouterName, RemoteUpdate)> {
    let interest =
        heard.patterns.iter().map(|pattern| Some((Pattern::decode(pattern)?, Some(true))));
    let update = RemoteUpdate {
        interest: interest.collect::<Option<_>>()?,
        full: Some(wire::filter_from_wire(heard.filter).ok()?),
        clock: heard.clock,
        ..RemoteUpdate::default()
    };
    Some((RouterName::new(&heard.router).ok()?, update))
}
