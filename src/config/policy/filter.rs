//! The filters that say which clients a policy is for.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use super::error::PolicyError;

const MAX_ADDRESSES: usize = 100;

/// A protocol by which clients connect. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Protocol {
    Grpc = 0,
    Mqtt = 1,
    Amqp = 2,
    Smqp = 3,
}

impl Protocol {
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "grpc" => Some(Self::Grpc),
            "mqtt" => Some(Self::Mqtt),
            "amqp" | "jms" => Some(Self::Amqp),
            "smqp" => Some(Self::Smqp),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Grpc => "gRPC",
            Self::Mqtt => "MQTT",
            Self::Amqp => "AMQP",
            Self::Smqp => "SMQP",
        }
    }

    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, PolicyError> {
        // JMS goes over both AMQP and SMQP.
        let has_jms = text.split(',').any(|name| name.trim().eq_ignore_ascii_case("jms"));
        let listed = text.split(',').map(Self::parse).chain(has_jms.then_some(Some(Self::Smqp)));
        let protocols: Option<_> = listed.collect();
        protocols
            .ok_or(PolicyError::bad_value("Protocol", "it lists MQTT, JMS, AMQP, SMQP or gRPC"))
    }
}

/// Matches one name exactly or, if it ends in `*`, every name with that prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameFilter(String);

impl NameFilter {
    pub(super) fn parse(property: &str, text: &str) -> Result<Self, PolicyError> {
        if text.strip_suffix('*').unwrap_or(text).contains('*') || text.contains("${") {
            return Err(PolicyError::bad_value(
                property,
                "it can have a * at its end only, and no variable",
            ));
        }
        Ok(Self(text.into()))
    }

    pub fn passes(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |start| name.starts_with(start))
    }
}

/// ClientAddress: the ranges that a client's address must be in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressList(Vec<RangeInclusive<IpAddr>>);

fn address(text: &str) -> Option<IpAddr> {
    text.trim().trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// Reads `10.1.*` or `10.1.*.*`.
fn network(text: &str) -> Option<RangeInclusive<IpAddr>> {
    let fixed: Vec<&str> = text.trim_end_matches(".*").split('.').collect();
    let filled = |with| {
        let octets: Vec<&str> = fixed.iter().copied().chain([with; 3]).take(4).collect();
        octets.join(".").parse::<Ipv4Addr>().ok().map(IpAddr::from)
    };
    (text.split('.').count() <= 4).then_some(filled("0")?..=filled("255")?)
}

fn range(text: &str) -> Option<RangeInclusive<IpAddr>> {
    if text.ends_with(".*") {
        return network(text);
    }
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (address(low)?, address(high)?);
    (low <= high && low.is_ipv4() == high.is_ipv4()).then_some(low..=high)
}

impl AddressList {
    /// Returns `None` for `*`, which admits every address.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, PolicyError> {
        if text.split(',').count() > MAX_ADDRESSES {
            return Err(PolicyError::new(371, "ClientAddress has more than 100 addresses."));
        } else if text.trim() == "*" {
            return Ok(None);
        }
        let ranges: Option<_> = text.split(',').map(|one| range(one.trim())).collect();
        let advice = "it lists addresses, and ranges from low to high";
        Ok(Some(Self(ranges.ok_or(PolicyError::bad_value("ClientAddress", advice))?)))
    }

    pub fn passes(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&address))
    }
}
