//! Writes a [`Config`] as XML that reads back as the same settings. Each secret is replaced by a
//! reference to an environment variable.
//!
//! This file puts the swiftlets together, and writes the small ones. `queues`, `topics`, `routing`,
//! `replica`, `scheduler`, `listeners`, `jms` and `access` write the others, each as a tree of
//! `node::Node`. `fingerprint` digests the same tree.

mod access;
mod fingerprint;
mod jms;
mod listeners;
mod node;
mod queues;
mod replica;
mod routing;
mod scheduler;
mod topics;

use xml::writer::EmitterConfig;

use super::settings::Config;
use listeners::{amqp, listener, mqtt};
use node::{Node, element, named};

impl Config {
    fn to_node(&self) -> Node {
        let path = std::path::absolute(&self.store.path).unwrap_or(self.store.path.clone());
        let store = named("swiftlet", "sys$store")
            .child(
                element("database")
                    .with("path", path.display())
                    .with("min-free-disk-mb", self.store.min_free_bytes >> 20),
            )
            .child(element("transaction-log").with("force-sync", self.store.force_sync))
            .children(scheduler::backup(&self.scheduler));
        let remote =
            Vec::from_iter(self.admin.remote_administrators.iter().map(ToString::to_string));
        named("router", &self.name)
            .child(named("swiftlet", "sys$grpc").list("listeners", self.grpc.iter().map(listener)))
            .child(
                named("swiftlet", "sys$mgmt")
                    .with("authentication-enabled", self.admin.login_required)
                    .with_some(
                        "remote-administration",
                        (!remote.is_empty()).then(|| remote.join(",")),
                    )
                    .list("listeners", self.admin.listeners.iter().map(listener))
                    .children(self.admin.tls.iter().map(access::tls)),
            )
            .child(access::authentication(&self.auth))
            .child(mqtt(&self.mqtt))
            .child(amqp(&self.amqp))
            .children(jms::jms(&self.jms))
            .children(jms::xa(&self.xa))
            .child(routing::swiftlet(&self.routing))
            .child(store)
            .child(queues::swiftlet(&self.queues))
            .child(topics::swiftlet(&self.topics))
            .child(jms::jndi(&self.jndi))
            .child(scheduler::swiftlet(&self.scheduler))
            .children(self.replica.iter().map(replica::swiftlet))
    }

    pub fn to_xml(&self) -> Result<String, xml::writer::Error> {
        let mut bytes = Vec::new();
        self.to_node().write(
            &mut EmitterConfig::new()
                .perform_indent(true)
                .pad_self_closing(false)
                .create_writer(&mut bytes),
        )?;
        Ok(String::from_utf8_lossy(&bytes).into_owned() + "\n")
    }
}
