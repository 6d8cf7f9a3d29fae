//! Which routers run where, and who dials whom.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::cli::outcome::Outcome;
use crate::config::{MAX_INSTANCES, check_host};
use crate::names::RouterName;

/// The default ports are 100 apart, so a larger offset would reach the next listener's port.
const MAX_PER_HOST: u16 = 100;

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
}

/// A router as the command line gives it.
#[derive(Clone)]
pub struct RouterArg {
    name: RouterName,
    hosts: Vec<String>,
}

impl RouterArg {
    /// Parses `NAME`, `NAME=HOST` or `NAME=HOST,HOST,...`.
    pub fn parse(text: &str) -> Outcome<Self> {
        let (name, hosts) = text.split_once('=').unwrap_or((text, "127.0.0.1"));
        let hosts: Vec<String> = hosts.split(',').map(check_host).collect::<Result<_, _>>()?;
        if hosts.len() > MAX_INSTANCES {
            return Err(PlanError::TooManyInstances.into());
        }
        Ok(Self { name: RouterName::new(name.trim())?, hosts })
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
pub struct Plan {
    /// Never empty.
    pub routers: Vec<Router>,
    hub: Option<String>,
}

impl Plan {
    /// A router with one host gets `instances` instances there. Any other gets one on each host.
    pub fn new(
        arguments: &[RouterArg],
        hub: Option<&str>,
        instances: usize,
    ) -> Result<Self, PlanError> {
        let (mut routers, mut on_host) = (Vec::<Router>::new(), BTreeMap::<String, u16>::new());
        for RouterArg { name, hosts } in arguments {
            if routers.iter().any(|router| router.name == *name) {
                return Err(PlanError::DuplicateRouter(name.clone()));
            }
            // A certificate proves each name in it.
            if let Some(other) = arguments.iter().find(|other| {
                other.name != *name && hosts.iter().any(|host| host == other.name.as_str())
            }) {
                return Err(PlanError::HostNamedAsRouter {
                    router: name.clone(),
                    other: other.name.clone(),
                });
            }
            let mut places = Vec::new();
            for host in
                hosts.iter().cycle().take(if hosts.len() == 1 { instances } else { hosts.len() })
            {
                let place = Placement { host: host.clone(), port_offset: 0 };
                let count =
                    on_host.entry(place.loopback().unwrap_or(host).to_lowercase()).or_default();
                if *count == MAX_PER_HOST {
                    return Err(PlanError::HostFull(host.clone()));
                }
                places.push(Placement { port_offset: *count, ..place });
                *count += 1;
            }
            routers.push(Router { name: name.clone(), places });
        }
        if let Some(hub) =
            hub.filter(|hub| routers.iter().all(|router| router.name.as_str() != *hub))
        {
            return Err(PlanError::UnknownHub(hub.into()));
        }
        let places = || routers.iter().flat_map(|router| &router.places);
        if places().any(|place| place.loopback().is_some())
            && places().any(|place| place.loopback().is_none())
        {
            return Err(PlanError::PartlyOnLoopback);
        }
        Ok(Self { routers, hub: hub.map(Into::into) })
    }

    /// Returns the routers that `router` dials. Spokes dial their hub, so that they can be behind
    /// NAT. In a mesh, each router dials those before it.
    pub fn dialled_by<'a>(&'a self, router: &'a Router) -> Vec<&'a Router> {
        match &self.hub {
            Some(hub) => self
                .routers
                .iter()
                .filter(|other| other.name.as_str() == hub && other.name != router.name)
                .collect(),
            None => self.routers.iter().take_while(|other| other.name != router.name).collect(),
        }
    }
}
