//! Writes `sys$hacontroller`.

use super::access;
use super::node::{Node, named};
use crate::config::ReplicaSettings;

pub fn swiftlet(settings: &ReplicaSettings) -> Node {
    let instances = settings.instances.iter().map(|(name, instance)| {
        named("instance", name)
            .with("hostname", &instance.host)
            .with("port", instance.listener.port)
            .with("bindaddress", instance.listener.address.as_deref().unwrap_or_default())
    });
    let tls = settings.instances.values().find_map(|instance| instance.listener.tls.as_ref());
    named("swiftlet", "sys$hacontroller")
        .with_secret("password", settings.password.as_ref().map(|_| "MARTLET_INSTANCE_PASSWORD"))
        .with("max-log-mb", settings.max_log_bytes >> 20)
        .children(tls.map(access::tls))
        .list("instances", instances)
}
