//! A list of addresses: those that a listener or a user admits, or a listener's proxies.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::reader::Reader;
use crate::topic::Like;

/// One `<host-access-entry>`. A single address is a network of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum HostRule {
    Network(IpNet),
    Like(Like),
}

impl HostRule {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if let Ok(address) = text.parse::<IpAddr>() {
            Ok(Self::Network(address.to_canonical().into()))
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

/// The rules of one list. An empty list admits every host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostList(pub(super) Vec<HostRule>);

impl HostList {
    /// Reads the list in `parent`, whose entries may have any of `tags`.
    pub(super) fn read(parent: &Reader<'_>, tags: &[&'static str]) -> Self {
        let mut rules = Vec::new();
        parent.each("host-access-list", |list| {
            for tag in tags {
                list.each(tag, |entry| {
                    rules.extend(entry.parsed(entry.required("name"), HostRule::parse))
                });
            }
        });
        Self(rules)
    }

    /// Reads entries that are separated by commas.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
        entries.map(HostRule::parse).collect::<Result<_, _>>().map(Self)
    }

    /// Whether the peer passes. A peer whose address is unknown passes only an empty list.
    pub fn admits(&self, peer: Option<IpAddr>) -> bool {
        self.0.is_empty() || peer.is_some_and(|peer| self.lists(peer))
    }

    /// Whether one of the entries matches.
    pub fn lists(&self, peer: IpAddr) -> bool {
        let peer = peer.to_canonical();
        self.0.iter().any(|rule| match rule {
            HostRule::Network(network) => network.contains(&peer),
            HostRule::Like(like) => like.matches(&peer.to_string()),
        })
    }
}
