//! What a folder's `routerconfig.xml` files say of its network. They may have been edited, and may
//! name variables that only their own hosts have, so they are read as plain XML.

use std::collections::BTreeSet;

use super::certificates::Issued;
use super::folder::Folder;
use super::plan::{Placement, Router};
use super::settings::{INSTANCES, ROUTING};
use crate::cli::outcome::Outcome;
use crate::config::Element;
use crate::names::RouterName;

fn value<'a>(element: &'a Element, name: &str) -> Option<&'a str> {
    element.attribute(name).map(|attribute| attribute.value.trim())
}

/// The elements that a swiftlet has along a path of tags.
fn find<'a>(root: &'a Element, swiftlet: &str, path: &[&str]) -> Vec<&'a Element> {
    let start = Vec::from_iter(root.children.iter().filter(|own| own.name() == Some(swiftlet)));
    path.iter().fold(start, |found, tag| {
        found.into_iter().flat_map(|own| &own.children).filter(|own| own.tag == *tag).collect()
    })
}

/// One of a router's files.
pub struct Surveyed {
    pub name: RouterName,
    certificate: Issued,
    root: Element,
}

impl Surveyed {
    pub fn all(folder: &Folder) -> Outcome<Vec<Self>> {
        let read = |(name, certificate): (&String, &Issued)| {
            let [single, first] = ["routerconfig.xml", "routerconfig-0.xml"]
                .map(|file| folder.path.join(name).join(file));
            let root = Element::read(if first.exists() { &first } else { &single })
                .map_err(|error| error.to_string())?;
            Ok(Self { name: RouterName::new(name)?, certificate: certificate.clone(), root })
        };
        folder.routers.iter().map(read).collect()
    }

    /// Its places are empty if the file has no routing listener, or gives its port in another way
    /// than `martlet init` does.
    pub fn to_router(&self) -> Router {
        let offset = |element: &Element, base| {
            value(element, "port")?.parse::<u16>().ok()?.checked_sub(base)
        };
        let instances = find(&self.root, "sys$hacontroller", &["instances", "instance"]);
        let places = match find(&self.root, "sys$routing", &["listeners", "listener"]).first() {
            Some(listener) if instances.is_empty() => {
                let host = self
                    .certificate
                    .own_host()
                    .map(String::as_str)
                    .or(value(listener, "bindaddress"));
                let place = host.zip(offset(listener, ROUTING));
                Vec::from_iter(
                    place.map(|(host, port_offset)| Placement { host: host.into(), port_offset }),
                )
            }
            _ => {
                let place = |own: &&Element| {
                    Some(Placement {
                        host: value(own, "hostname")?.into(),
                        port_offset: offset(own, INSTANCES)?,
                    })
                };
                instances.iter().filter_map(place).collect()
            }
        };
        Router {
            name: self.name.clone(),
            places,
            hubs: Vec::new(),
            is_spoke: false,
            certified_hosts: self.certificate.hosts.clone(),
        }
    }

    pub fn administrators(&self) -> BTreeSet<&str> {
        let lists = find(&self.root, "sys$mgmt", &[])
            .into_iter()
            .filter_map(|own| value(own, "remote-administration"));
        lists
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|name| RouterName::new(name).is_ok())
            .collect()
    }

    pub fn hop_limit(&self) -> Option<usize> {
        value(find(&self.root, "sys$routing", &[]).first()?, "route-announce-hop-limit")?
            .parse()
            .ok()
    }

    /// If it isolates the routers that dial it: those that they may see, with itself.
    pub fn trunk(&self) -> Option<BTreeSet<String>> {
        let filter =
            find(&self.root, "sys$routing", &["filters", "filter"]).into_iter().find(|own| {
                own.name() == Some("%") && value(own, "type") == Some("include_by_destination")
            })?;
        let names =
            filter.children.iter().flat_map(|list| &list.children).filter_map(Element::name);
        let names = names.filter(|name| RouterName::new(name).is_ok()).chain([self.name.as_str()]);
        Some(names.map(Into::into).collect())
    }

    /// Whether it tells no neighbour of any other router.
    pub fn relays_nothing(&self) -> bool {
        let filters = find(&self.root, "sys$routing", &["filters", "filter"]);
        let dials = !find(&self.root, "sys$routing", &["connectors", "connector"]).is_empty();
        dials
            && matches!(&filters[..], [only] if only.name() == Some("%") && only.children.is_empty())
    }

    /// Whether a link of its would admit a revoked certificate.
    pub fn lacks_crl(&self) -> bool {
        let paths = [["listeners", "listener", "tls"], ["connectors", "connector", "tls"]];
        paths
            .iter()
            .flat_map(|path| find(&self.root, "sys$routing", path))
            .any(|tls| value(tls, "crl").is_none())
    }

    /// Whether it has a connector with the name that `martlet init` gives one for `hub`.
    pub fn dials(&self, hub: &str) -> bool {
        let connectors = find(&self.root, "sys$routing", &["connectors", "connector"]);
        connectors
            .iter()
            .filter_map(|own| own.name())
            .any(|name| name == hub || name == format!("{hub}-0"))
    }
}
