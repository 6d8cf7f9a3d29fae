//! A `<listener>`, of any swiftlet: where it binds and which hosts it admits.

use std::collections::HashMap;
use std::net::IpAddr;

use super::address::bare_host;
use super::auth::AuthSettings;
use super::diagnostic::{Location, Severity};
use super::hosts::HostList;
use super::reader::{ReadContext, Reader};
use super::tls::{self, SocketFactory};
use crate::tls::TlsFiles;

/// The settings that all listeners have, whatever they serve.
#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    /// `None` binds every interface.
    pub address: Option<String>,
    /// 0 takes any free port.
    pub port: u16,
    pub hosts: HostList,
    /// The peers that start each connection with a PROXY header.
    pub proxies: HostList,
    pub max_connections: Option<usize>,
    pub tls: Option<TlsFiles>,
    /// If set, only these topic policies apply to its clients, and they are tried in this order.
    pub policies: Option<Vec<String>>,
    pub location: Location,
}

/// Ignores `location`, since moving a listener within its file does not change it.
impl PartialEq for Listener {
    fn eq(&self, other: &Self) -> bool {
        self.is_bound_as(other)
            && self.proxies == other.proxies
            && (&self.hosts, self.max_connections, &self.tls, &self.policies)
                == (&other.hosts, other.max_connections, &other.tls, &other.policies)
    }
}

impl Listener {
    /// Reads a `<listener>`. With no `default_port`, the port is required. `of_template` comes from
    /// the listener's connection template.
    pub(super) fn read(
        reader: &Reader<'_>,
        name: String,
        default_port: Option<u16>,
        of_template: SocketFactory,
    ) -> Option<Self> {
        let address = reader.text("bindaddress").map(|address| bare_host(&address));
        let port = reader.number(
            if default_port.is_some() { "port" } else { reader.required("port") },
            0..=65_535,
        );
        let max_connections = reader.limit("max-connections");
        if max_connections == Some(0) {
            reader.likely_mistake("max-connections=\"0\" refuses everybody; -1 is no limit");
        }
        Some(Self {
            name,
            address: address.filter(|address| !address.is_empty()),
            hosts: HostList::read(reader, &["host-access-entry"]),
            proxies: HostList::default(),
            max_connections,
            tls: tls::of_listener(reader, of_template),
            policies: None,
            location: reader.location().clone(),
            port: port.map(|port| port as u16).or(default_port)?,
        })
    }

    /// Reads `topic-policies` and `proxy-protocol`, and warns if clients can come in unchecked or unencrypted.
    pub(super) fn read_client_settings(&mut self, reader: &Reader<'_>, auth: &AuthSettings) {
        self.policies = reader.text("topic-policies").map(|list| {
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
        });
        self.proxies = reader.parsed("proxy-protocol", HostList::parse).unwrap_or_default();
        if !auth.enabled {
            self.warn_if_open(reader, "publish and subscribe");
        } else if auth.allow_anonymous {
            self.warn_if_open(reader, "do all that the user anonymous may");
        } else {
            self.warn_if_unencrypted(reader);
        }
    }

    /// Whether the two have the same name, address and port. A reload can change every other field.
    pub fn is_bound_as(&self, other: &Self) -> bool {
        (&self.name, &self.address, self.port) == (&other.name, &other.address, other.port)
    }

    /// Reads a swiftlet's listeners, and calls `complete` on each. If the swiftlet has none, it
    /// gets one on loopback with this `name` and `port`.
    pub(super) fn read_all_or_loopback(
        swiftlet: &Reader<'_>,
        name: &str,
        port: u16,
        complete: impl Fn(&mut Self, &Reader<'_>),
    ) -> Vec<Self> {
        let mut listeners = swiftlet.list("listeners", "listener", |reader, name| {
            let mut listener = Self::read(reader, name, Some(port), SocketFactory::Plain)?;
            complete(&mut listener, reader);
            Some(listener)
        });
        if listeners.is_empty() {
            let (address, location) = (Some("127.0.0.1".into()), swiftlet.location().clone());
            let (hosts, proxies, max_connections, tls, policies) = Default::default();
            listeners.push(Self {
                name: name.into(),
                address,
                port,
                hosts,
                proxies,
                max_connections,
                tls,
                policies,
                location,
            });
        }
        listeners
    }

    pub fn is_loopback(&self) -> bool {
        self.address.as_deref().is_some_and(|address| {
            address.eq_ignore_ascii_case("localhost")
                || address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        })
    }

    /// Warns if any host on the network can reach the listener, and so may do `action`.
    pub(super) fn warn_if_open(&self, reader: &Reader<'_>, action: &str) {
        let needs_certificate = self.tls.as_ref().is_some_and(TlsFiles::requires_certificate);
        let is_reachable = !self.is_loopback() || !self.proxies.0.is_empty();
        if is_reachable && self.hosts.0.is_empty() && !needs_certificate {
            let remedy = if self.proxies.0.is_empty() { "Set bindaddress, or add" } else { "Add" };
            reader.warn(format!(
                "OPEN TO THE NETWORK: anyone who can reach port {} may {action}. \
                 {remedy} a <host-access-list>",
                self.port
            ));
        }
    }

    pub(super) fn warn_if_unencrypted(&self, reader: &Reader<'_>) {
        if !self.is_loopback() && self.tls.is_none() {
            reader.warn("passwords cross the network in clear; add a <tls>");
        }
    }
}

/// Reports listeners that would bind the same port on the same address.
pub(super) fn report_port_clashes<'a>(
    listeners: impl Iterator<Item = &'a Listener>,
    context: &ReadContext<'_>,
) {
    let mut by_port: HashMap<u16, Vec<&Listener>> = HashMap::new();
    for listener in listeners.filter(|listener| listener.port != 0) {
        let earlier = by_port.entry(listener.port).or_default();
        let overlaps = |other: &&&Listener| {
            other.address.is_none()
                || listener.address.is_none()
                || other.address == listener.address
        };
        match earlier.iter().find(overlaps) {
            Some(other) => {
                let text = format!(
                    "the listeners {:?} and {:?} both use port {}",
                    other.name, listener.name, listener.port
                );
                context.report(Severity::Error, &listener.location, text);
            }
            None => earlier.push(listener),
        }
    }
}
