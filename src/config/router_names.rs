//! Finds settings that name a router in the wrong case, and so apply to a router that does not
//! exist.

use super::diagnostic::{Diagnostic, Location};
use super::settings::Config;
use crate::topic::QueueAddress;

impl Config {
    /// Every mention of a router: the kind of setting, the router's name, and the location.
    fn named_routers(&self) -> Vec<(&'static str, &str, &Location)> {
        let mut named = Vec::new();
        for (router, roots) in &self.topics.static_subscriptions {
            let at = roots.values().next().map(|first| &first.location);
            named.extend(at.map(|at| ("a static subscription", router.as_str(), at)));
        }
        for filter in &self.topics.announce_filters {
            let router = filter.routers.literal();
            named.extend(router.map(|router| ("an announce filter", router, &filter.location)));
        }
        for (neighbour, filter) in &self.routing.filters {
            let routers = filter.routers.iter().chain([neighbour]);
            named.extend(
                routers.map(|router| ("a route filter", router.as_str(), &filter.location)),
            );
        }
        let administrators = self.admin.remote_administrators.iter();
        named.extend(
            administrators
                .map(|router| ("remote-administration", router.as_str(), &self.admin.location)),
        );
        for group in self.auth.groups.values() {
            let routers = group.queues.keys().filter_map(|name| QueueAddress::parse(name).router);
            named.extend(routers.map(|router| ("a queue grant", router, &group.location)));
        }
        for binding in self.queues.composites.values().flat_map(|composite| &composite.bindings) {
            let router = binding.queue().and_then(|address| address.router);
            named.extend(router.map(|router| ("a queue binding", router, &binding.location)));
        }
        named
    }

    /// A warning for each name that differs from one of `routers` only in case. `evidence` ends the
    /// warning by saying how that router is known, as in "is reachable".
    pub fn misspelt_routers(&self, routers: &[&str], evidence: &str) -> Vec<Diagnostic> {
        let warning = |(what, name, at): (&str, &str, &Location)| {
            let likely =
                routers.iter().find(|router| router.to_lowercase() == name.to_lowercase())?;
            (!routers.contains(&name) && name != self.name.as_str()).then(|| {
                at.warning(format!(
                    "{what} names the router {name:?}, and case counts; you may mean {likely:?}, which {evidence}"
                ))
            })
        };
        self.named_routers().into_iter().filter_map(warning).collect()
    }

    /// The misspelt names that this file alone shows. It relies on a connector, or its host, often
    /// being named after the router that it dials.
    pub(super) fn misspelt_routers_in_file(&self) -> Vec<Diagnostic> {
        let dialled = self.routing.connectors.iter().flat_map(|connector| {
            [connector.name.as_str(), connector.host.split('.').next().unwrap_or_default()]
        });
        let mut found = self.misspelt_routers(&Vec::from_iter(dialled), "a connector names");
        found.extend(self.misspelt_routers(&[self.name.as_str()], "is this router"));
        found
    }
}
