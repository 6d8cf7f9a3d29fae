//! The certificates of a whole router: listing their files, and checking the names in them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::diagnostic::{Location, Severity};
use super::reader::ReadContext;
use super::service::Service;
use super::settings::Config;
use crate::tls::{Certificate, TlsFiles};

/// Checks that each certificate for links or for replication names this router or one of its
/// instances, since peers identify it by that name.
pub fn check_router_names(config: &Config, context: &ReadContext<'_>) {
    let check = |files: &Option<TlsFiles>, location: &Location, instances: &[&String]| {
        let Some(certificate) = files.as_ref().and_then(TlsFiles::own_certificate) else { return };
        let (path, names, router) = (&certificate.path, &certificate.names, &config.name);
        if !names.include(router.as_str())
            && !instances.iter().any(|instance| names.include(instance))
        {
            let text = format!(
                "the certificate {path:?} is for {:?}, and not for the router {router}{}; \
                 it needs that name as its common name or as a DNS name",
                Vec::from_iter(names.all()),
                if instances.is_empty() { "" } else { " or one of its instances" }
            );
            context.report(Severity::Error, location, text);
        } else if certificate.is_authority {
            context.likely_mistakes.borrow_mut().push(location.warning(format!(
                "the certificate {path:?} is an authority's, which other routers refuse; \
                 issue it with CA:FALSE"
            )));
        }
    };
    let routing = &config.routing;
    routing
        .listeners
        .iter()
        .for_each(|entry| check(&entry.listener.tls, &entry.listener.location, &[]));
    for connector in routing.connectors.iter().filter(|connector| connector.enabled) {
        check(&connector.tls, &routing.connector_locations[&connector.name], &[]);
    }
    let admin = &config.admin;
    check(&admin.tls, &admin.location, &[]);
    if !admin.remote_administrators.is_empty() && config.identity_files().is_none() {
        let text = "remote-administration needs certificates, by which the routers prove their names; \
                    add <tls certificate=\"...\" key=\"...\" ca=\"...\"/> to a link, or to sys$mgmt";
        context.report(Severity::Error, &admin.location, text.into());
    }
    // All instances share one <tls>.
    if let Some(instances) = config.replica.as_ref().map(|replica| &replica.instances)
        && let Some(first) = instances.values().next()
    {
        check(&first.listener.tls, &first.listener.location, &Vec::from_iter(instances.keys()));
    }
}

impl Config {
    /// The TLS files of every listener, connector and instance.
    pub fn tls_files(&self) -> impl Iterator<Item = &TlsFiles> {
        let listeners = Service::all(self).map(|(_, listener)| &listener.tls);
        let connectors = self.routing.connectors.iter().map(|connector| &connector.tls);
        let instances = self.replica.iter().flat_map(|replica| replica.instances.values());
        listeners
            .chain(connectors)
            .chain(instances.map(|instance| &instance.listener.tls))
            .chain([&self.admin.tls])
            .flatten()
    }

    /// The files by which this router and another prove their names to each other in remote
    /// administration. They are those of `sys$mgmt`, or else the first of the links' that will do.
    pub fn identity_files(&self) -> Option<TlsFiles> {
        let listeners = self.routing.listeners.iter().map(|entry| &entry.listener.tls);
        let connectors = self.routing.connectors.iter().map(|connector| &connector.tls);
        let mut all = [&self.admin.tls].into_iter().chain(listeners).chain(connectors).flatten();
        let files = all.find(|files| files.certificate_and_key.is_some() && files.ca.is_some())?;
        Some(TlsFiles { certificate_optional: false, ..files.clone() })
    }

    /// The router's own certificates, and the authority of each `ca`. They can be renewed while the
    /// router runs, so their files are read each time.
    pub fn certificates(&self) -> Vec<Certificate> {
        let read =
            self.tls_files().flat_map(|files| [files.own_certificate(), files.last_authority()]);
        let by_path = read.flatten().map(|certificate| (certificate.path.clone(), certificate));
        BTreeMap::from_iter(by_path).into_values().collect()
    }

    /// A warning for each certificate that has expired, or soon will.
    pub fn expiry_warnings(&self) -> Vec<String> {
        let now = Timestamp::now();
        self.certificates()
            .iter()
            .filter_map(|certificate| certificate.expiry_warning(now))
            .collect()
    }
}
