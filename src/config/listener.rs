//! A `<listener>`, of any swiftlet: where it binds and which hosts it admits.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::diagnostic::{Location, Severity};
use super::reader::{Findings, Reader};
use crate::topic::Like;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostRule {
    Network(IpNet),
    Like(Like),
}

impl HostRule {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if let Ok(address) = text.parse::<IpAddr>() {
            Ok(Self::Network(address.into()))
        } else if text.contains('/') {
            text.parse().map(Self::Network).map_err(|_| "it is not a network such as 10.1.0.0/16")
        } else if text.contains(['%', '_'])
            && text.chars().all(|c| c.is_ascii_hexdigit() || ".:%_".contains(c))
        {
            Like::new(&text.to_ascii_lowercase())
                .map(Self::Like)
                .map_err(|_| "it is not a LIKE pattern")
        } else {
            Err(
                "it must be an address, a network or a LIKE pattern on the address; host names are not looked up",
            )
        }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::Like(like) => like.fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    /// `None` binds every interface.
    pub address: Option<String>,
    /// 0 takes any free port.
    pub port: u16,
    /// With none, every host is admitted.
    pub hosts: Vec<HostRule>,
    pub location: Location,
}

/// Moving a listener within its file does not change it.
impl PartialEq for Listener {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.address, self.port, &self.hosts)
            == (&other.name, &other.address, other.port, &other.hosts)
    }
}

impl Listener {
    pub(super) fn read(
        reader: &Reader<'_>,
        name: String,
        default_port: Option<u16>,
    ) -> Option<Self> {
        refuse_tls(reader);
        let address = reader.text("bindaddress").map(|address| bare_host(&address));
        let hosts = reader.list("host-access-list", "host-access-entry", |entry, _| {
            entry.parsed("name", HostRule::parse)
        });
        let port = reader.number(
            if default_port.is_some() { "port" } else { reader.required("port") },
            0..=65_535,
        );
        Some(Self {
            name,
            address: address.filter(|address| !address.is_empty()),
            port: port.map(|port| port as u16).or(default_port)?,
            hosts,
            location: reader.location().clone(),
        })
    }

    /// A swiftlet's listeners, each shown to `check`, or one on loopback if it has none.
    pub(super) fn read_all_or_loopback(
        swiftlet: &Reader<'_>,
        name: &str,
        port: u16,
        check: impl Fn(&Self, &Reader<'_>),
    ) -> Vec<Self> {
        let mut listeners = swiftlet.list("listeners", "listener", |reader, name| {
            Self::read(reader, name, Some(port)).inspect(|listener| check(listener, reader))
        });
        if listeners.is_empty() {
            let (address, location) = (Some("127.0.0.1".into()), swiftlet.location().clone());
            listeners.push(Self { name: name.into(), address, port, hosts: Vec::new(), location });
        }
        listeners
    }

    pub fn is_loopback(&self) -> bool {
        self.address.as_deref().is_some_and(|address| {
            address.eq_ignore_ascii_case("localhost")
                || address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        })
    }

    pub(super) fn warn_if_open(&self, reader: &Reader<'_>, action: &str) {
        if !self.is_loopback() && self.hosts.is_empty() {
            reader.warn(format!(
                "OPEN TO THE NETWORK: anyone who can reach port {} may {action}. \
                 Set bindaddress, or add a <host-access-list>",
                self.port
            ));
        }
    }

    pub fn admits(&self, peer: IpAddr) -> bool {
        let peer = peer.to_canonical();
        let covers = |rule: &HostRule| match rule {
            HostRule::Network(network) => network.contains(&peer),
            HostRule::Like(like) => like.matches(&peer.to_string()),
        };
        self.hosts.is_empty() || self.hosts.iter().any(covers)
    }
}

/// A host name or address, less the blanks and the brackets that an IPv6 address may come in.
pub(super) fn bare_host(text: &str) -> String {
    text.trim().trim_matches(['[', ']']).to_owned()
}

pub(super) const PLAIN_SOCKETS: &str = "com.swiftmq.net.PlainSocketFactory";

pub(super) fn refuse_tls(reader: &Reader<'_>) {
    reader.refuse_unless("socketfactory-class", PLAIN_SOCKETS, "TLS");
}

pub(super) fn report_clashes<'a>(
    listeners: impl Iterator<Item = &'a Listener>,
    findings: &Findings<'_>,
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
                findings.report(Severity::Error, &listener.location, text);
            }
            None => earlier.push(listener),
        }
    }
}
