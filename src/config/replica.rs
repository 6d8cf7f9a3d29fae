//! `sys$hacontroller`: the instances of a replicated router.

use std::collections::BTreeMap;

use super::address::{bare_host, check_host};
use super::listener::Listener;
use super::reader::Reader;
use super::secret::Secret;
use super::tls;
use crate::names::{BadName, RouterName};

pub const MAX_INSTANCES: usize = 9;
const DEFAULT_MAX_LOG_MIB: i64 = 64;

/// An `<instance>`.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceSettings {
    /// The host at which the other instances dial this one.
    pub host: String,
    /// Where this instance listens for the others. Its TLS settings are those that all share.
    pub listener: Listener,
}

/// The instances of a router, and how they authenticate each other.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSettings {
    pub password: Option<Secret>,
    /// How much of the Raft log is kept for an instance that is away.
    pub max_log_bytes: u64,
    pub instances: BTreeMap<String, InstanceSettings>,
}

pub fn check_instance_name(name: &str) -> Result<String, BadName> {
    let problem = "an instance's name is up to 128 letters, digits, '-', '_' and '.'";
    RouterName::new(name).map(|_| name.into()).map_err(|_| BadName(problem))
}

impl ReplicaSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        let (password, tls) = (Secret::read(swiftlet, "password"), tls::of_both_ends(swiftlet));
        let instances = swiftlet.list("instances", "instance", |reader, _| {
            let name = reader.parsed("name", check_instance_name);
            let host = reader.parsed(reader.required("hostname"), check_host);
            let bound = reader.text("bindaddress").map(|address| bare_host(&address));
            let port = reader.number(reader.required("port"), 1..=65_535)? as u16;
            let (address, location) = (
                bound.or(host.clone()).filter(|address| !address.is_empty()),
                reader.location().clone(),
            );
            let (hosts, max_connections, policies) = Default::default();
            let listener = Listener {
                proxies: Default::default(),
                name: name.clone()?,
                address,
                port,
                hosts,
                max_connections,
                tls: tls.clone(),
                policies,
                location,
            };
            Some((name?, InstanceSettings { host: host?, listener }))
        });
        let instances = BTreeMap::from_iter(instances);
        if !(1..=MAX_INSTANCES).contains(&instances.len()) {
            swiftlet.error(format!(
                "<instances> lists 1 to {MAX_INSTANCES} instances; three or five are usual"
            ));
        } else if instances.len() == 2 {
            swiftlet.warn("two instances stop when either does; three survive the loss of one");
        }
        if password.is_none()
            && tls.is_none()
            && !instances.values().all(|instance| instance.listener.is_loopback())
        {
            swiftlet.error("instances that are not on loopback need a password or a <tls>");
        }
        let mut addresses = BTreeMap::new();
        for (name, instance) in &instances {
            if let Some(other) = addresses.insert((&instance.host, instance.listener.port), name) {
                swiftlet.error_at(
                    &instance.listener.location,
                    format!("the instances {other:?} and {name:?} have the same address"),
                );
            }
        }
        let max_log_mib = swiftlet.number("max-log-mb", 0..=1 << 20).unwrap_or(DEFAULT_MAX_LOG_MIB);
        Self { password, max_log_bytes: (max_log_mib as u64) << 20, instances }
    }
}
