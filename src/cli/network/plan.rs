//! Which routers run where, and who dials whom.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::cli::outcome::Outcome;
use crate::config::{MAX_INSTANCES, check_host};
use crate::names::RouterName;

/// The default ports are 100 apart, so a larger offset would reach the next listener's port.
const MAX_PER_HOST: u16 = 100;
const LOCAL_HOST: &str = "127.0.0.1";
/// The folder with each router's passwords. It is not copied to any router.
pub const LOGINS: &str = "logins";
/// Every certificate is for `localhost`, and so would pass for a router of that name.
const RESERVED_NAMES: [&str; 2] = [LOGINS, "localhost"];

fn is_loopback(host: &str) -> bool {
    Placement { host: host.into(), port_offset: 0 }.loopback().is_some()
}

/// Why the routers on the command line make no network.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("a router has at most {MAX_INSTANCES} instances")]
    TooManyInstances,
    #[error("the router {0} is given twice")]
    DuplicateRouter(RouterName),
    #[error(
        "a host of {router} is called {other}, so its certificate would pass for that router's"
    )]
    HostNamedAsRouter { router: RouterName, other: RouterName },
    #[error("at most {MAX_PER_HOST} routers and instances fit on {0}")]
    HostFull(String),
    #[error("the hub {0:?} is not among the routers")]
    UnknownHub(String),
    #[error("the others could not reach a router on loopback; give each a host, as NAME=HOST")]
    PartlyOnLoopback,
    #[error("the hubs of {0} lead in a circle")]
    Circle(RouterName),
    #[error("no router can be called {0}")]
    Reserved(RouterName),
    #[error("--admin-from names {0:?}, which is not among the routers")]
    UnknownAdministrator(String),
}

/// A router as the command line gives it.
#[derive(Clone)]
pub struct RouterArg {
    pub name: RouterName,
    /// Empty if it gives none.
    hosts: Vec<String>,
    pub hubs: Vec<String>,
}

impl RouterArg {
    /// Parses `NAME`, `NAME=HOST` or `NAME=HOST,HOST,...`, and after it any `@HUB,HUB,...`.
    pub fn parse(text: &str) -> Outcome<Self> {
        let (text, hubs) =
            text.split_once('@').map_or((text, None), |(text, hubs)| (text, Some(hubs)));
        let (name, hosts) =
            text.split_once('=').map_or((text, None), |(name, hosts)| (name, Some(hosts)));
        let hosts: Vec<String> = hosts
            .iter()
            .flat_map(|list| list.split(','))
            .map(check_host)
            .collect::<Result<_, _>>()?;
        let hubs = BTreeSet::from_iter(
            hubs.iter().flat_map(|list| list.split(',')).map(|hub| hub.trim().to_owned()),
        );
        if hosts.len() > MAX_INSTANCES {
            return Err(PlanError::TooManyInstances.into());
        }
        Ok(Self { name: RouterName::new(name.trim())?, hosts, hubs: hubs.into_iter().collect() })
    }
}

/// Where one process runs.
pub struct Placement {
    pub host: String,
    /// Added to each port, so that several processes can share a host.
    pub port_offset: u16,
}

impl Placement {
    /// Returns the address to bind if the host is loopback, and otherwise `None`.
    pub fn loopback(&self) -> Option<&str> {
        match self.host.parse::<IpAddr>() {
            Ok(address) => address.is_loopback().then_some(&self.host),
            Err(_) => self.host.eq_ignore_ascii_case("localhost").then_some("127.0.0.1"),
        }
    }
}

/// A router, with one place for each of its instances.
pub struct Router {
    pub name: RouterName,
    pub places: Vec<Placement>,
    /// The routers that it dials.
    pub hubs: Vec<String>,
    /// It has named those itself.
    pub is_spoke: bool,
    /// The names that its certificate proves, beside its own.
    pub certified_hosts: Vec<String>,
}

impl Router {
    /// Whether the instances can share one configuration file, because their listeners are alike.
    pub fn has_one_file(&self) -> bool {
        self.places
            .iter()
            .map(|place| (place.port_offset, place.loopback()))
            .collect::<BTreeSet<_>>()
            .len()
            == 1
    }

    /// Returns the path of an instance's configuration file, within the output folder.
    pub fn file(&self, index: usize) -> String {
        let suffix = if self.has_one_file() { String::new() } else { format!("-{index}") };
        format!("{}/routerconfig{suffix}.xml", self.name)
    }
}

/// The whole network.
#[derive(Default)]
pub struct Plan {
    pub routers: Vec<Router>,
}

impl Plan {
    /// A router with one host gets `instances` instances there. Any other gets one on each host.
    ///
    /// A router dials the hubs that it names, so that it can be behind NAT. One that names none dials
    /// `hub` or, without that, each router before it that names none either.
    pub fn new(
        arguments: &[RouterArg],
        hub: Option<&str>,
        instances: usize,
    ) -> Result<Self, PlanError> {
        let mut plan = Self::default();
        if let Some(hub) = hub.filter(|hub| arguments.iter().all(|own| own.name.as_str() != *hub)) {
            return Err(PlanError::UnknownHub(hub.into()));
        }
        let is_on_loopback =
            arguments.iter().flat_map(|own| &own.hosts).all(|host| is_loopback(host));
        for argument in arguments {
            let hubs = match hub {
                _ if !argument.hubs.is_empty() => argument.hubs.clone(),
                Some(hub) => Vec::from_iter((argument.name.as_str() != hub).then(|| hub.into())),
                None => {
                    let earlier =
                        arguments[..plan.routers.len()].iter().filter(|own| own.hubs.is_empty());
                    earlier.map(|own| own.name.to_string()).collect()
                }
            };
            plan.push(argument, hubs, instances, is_on_loopback)?;
        }
        plan.routers.iter().try_for_each(|router| plan.check_links(router, is_on_loopback))?;
        match plan.routers.iter().find(|router| plan.tier(router).is_none()) {
            Some(router) => Err(PlanError::Circle(router.name.clone())),
            None => Ok(plan),
        }
    }

    /// Adds a router that dials `argument.hubs` to a network that exists.
    pub fn add(&mut self, argument: &RouterArg, instances: usize) -> Result<&Router, PlanError> {
        let places =
            argument.hubs.iter().filter_map(|hub| self.router(hub)).flat_map(|hub| &hub.places);
        let is_on_loopback = places.map(|place| &place.host).all(|host| is_loopback(host));
        self.push(argument, argument.hubs.clone(), instances, is_on_loopback)?;
        let router = &self.routers[self.routers.len() - 1];
        let is_far = router.places.iter().any(|place| !is_loopback(&place.host));
        self.check_links(router, is_on_loopback && !is_far).map(|()| router)
    }

    fn push(
        &mut self,
        argument: &RouterArg,
        hubs: Vec<String>,
        instances: usize,
        is_on_loopback: bool,
    ) -> Result<(), PlanError> {
        let RouterArg { name, hosts, .. } = argument;
        let has_host = |hosts: &[String], name: &RouterName| {
            hosts.iter().any(|host| host.eq_ignore_ascii_case(name.as_str()))
        };
        for other in &self.routers {
            // A certificate proves each name in it.
            let (router, other) = match other {
                _ if other.name == *name => return Err(PlanError::DuplicateRouter(name.clone())),
                _ if has_host(hosts, &other.name) => (name.clone(), other.name.clone()),
                _ if has_host(&other.certified_hosts, name) => (other.name.clone(), name.clone()),
                _ => continue,
            };
            return Err(PlanError::HostNamedAsRouter { router, other });
        }
        if RESERVED_NAMES.contains(&name.as_str()) {
            return Err(PlanError::Reserved(name.clone()));
        }
        let (is_spoke, mut places) = (!argument.hubs.is_empty(), Vec::<Placement>::new());
        for index in 0..if hosts.len() > 1 { hosts.len() } else { instances } {
            let place = match hosts.get(index).or(hosts.first()) {
                Some(host) => self
                    .free_place(host, &places)
                    .ok_or_else(|| PlanError::HostFull(host.clone()))?,
                // It is on a machine of its own, whose address nobody needs.
                None if is_spoke && !is_on_loopback => {
                    Placement { host: LOCAL_HOST.into(), port_offset: index as u16 }
                }
                None => {
                    let last = if is_spoke { 254 } else { 1 };
                    let mut free = (1..=last).filter_map(|number| {
                        self.free_place(&format!("127.0.0.{number}"), &places)
                    });
                    free.next().ok_or(PlanError::HostFull(LOCAL_HOST.into()))?
                }
            };
            places.push(place);
        }
        self.routers.push(Router {
            name: name.clone(),
            places,
            hubs,
            is_spoke,
            certified_hosts: hosts.clone(),
        });
        Ok(())
    }

    /// The lowest ports on a host that neither a router nor `also_taken` has.
    fn free_place(&self, host: &str, also_taken: &[Placement]) -> Option<Placement> {
        let machine = |place: &Placement| place.loopback().unwrap_or(&place.host).to_lowercase();
        let place = Placement { host: host.into(), port_offset: 0 };
        let (wanted, all) = (
            machine(&place),
            self.routers.iter().flat_map(|router| &router.places).chain(also_taken),
        );
        let taken = BTreeSet::from_iter(
            all.filter(|own| machine(own) == wanted).map(|own| own.port_offset),
        );
        (0..MAX_PER_HOST)
            .find(|offset| !taken.contains(offset))
            .map(|port_offset| Placement { port_offset, ..place })
    }

    fn check_links(&self, router: &Router, is_on_loopback: bool) -> Result<(), PlanError> {
        let is_local = |router: &Router| router.places.iter().any(|place| is_loopback(&place.host));
        if let Some(hub) = router.hubs.iter().find(|hub| self.router(hub).is_none()) {
            return Err(PlanError::UnknownHub(hub.clone()));
        } else if router.hubs.iter().any(|hub| hub == router.name.as_str()) {
            return Err(PlanError::Circle(router.name.clone()));
        } else if !is_on_loopback
            && (self.dialled_by(router).any(is_local) || (is_local(router) && !router.is_spoke))
        {
            return Err(PlanError::PartlyOnLoopback);
        }
        Ok(())
    }

    pub fn router(&self, name: &str) -> Option<&Router> {
        self.routers.iter().find(|router| router.name.as_str() == name)
    }

    pub fn dialled_by<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = &'a Router> {
        router.hubs.iter().filter_map(|hub| self.router(hub))
    }

    /// Whether the router has named its hubs, and is nobody's hub itself.
    pub fn is_leaf(&self, router: &Router) -> bool {
        router.is_spoke
            && self
                .routers
                .iter()
                .all(|other| other.hubs.iter().all(|hub| hub != router.name.as_str()))
    }

    /// The fewest links from the router up to one that has named no hubs, if there is a way up.
    fn tier(&self, router: &Router) -> Option<usize> {
        let mut level = BTreeMap::from([(&router.name, router)]);
        for tier in 0..self.routers.len() {
            if level.values().any(|own| !own.is_spoke) {
                return Some(tier);
            }
            level = level
                .values()
                .flat_map(|own| self.dialled_by(own))
                .map(|hub| (&hub.name, hub))
                .collect();
        }
        None
    }

    /// A limit that lets every router see every other, if the default is too low for that.
    pub fn hop_limit(&self) -> Option<usize> {
        let deepest = self.routers.iter().filter_map(|router| self.tier(router)).max()?;
        // Up the tiers, across a hub at the top, and down again.
        (deepest > 0).then_some(2 * deepest + 2)
    }
}
