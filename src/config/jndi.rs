//! `sys$jndi`: the names that the file adds to the name directory.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::Reader;
use crate::topic::QueueAddress;

const MAX_CHAIN: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JndiSettings {
    /// The name that each alias stands for.
    pub aliases: BTreeMap<String, String>,
    /// Other routers' queues, as `queue@router`. They can be looked up before their router is heard of.
    pub remote_queues: BTreeSet<String>,
}

impl JndiSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        let remote_queues = swiftlet.list("remote-queues", "remote-queue", |queue, name| {
            if QueueAddress::parse(&name).router.is_none() {
                queue.likely_mistake("a remote queue is named as queue@router");
            }
            Some(name)
        });
        Self { aliases: read_aliases(swiftlet), remote_queues: remote_queues.into_iter().collect() }
    }

    /// The name at the end of a chain of aliases.
    pub fn follow_aliases<'a>(&'a self, name: &'a str) -> &'a str {
        let chain =
            std::iter::successors(Some(name), |name| self.aliases.get(*name).map(String::as_str));
        chain.last().unwrap_or(name)
    }
}

/// Reads each alias with its target. A target may be another alias, but every chain must end.
fn read_aliases(swiftlet: &Reader<'_>) -> BTreeMap<String, String> {
    let aliases = swiftlet.list("aliases", "alias", |alias, name| {
        Some((name, alias.text(alias.required("map-to"))?))
    });
    let aliases = BTreeMap::from_iter(aliases);
    let is_endless = |name: &&String| {
        std::iter::successors(Some(*name), |name| aliases.get(*name)).nth(MAX_CHAIN + 1).is_some()
    };
    if let Some(name) = aliases.keys().find(is_endless) {
        swiftlet.error(format!(
            "the alias {name:?} leads in a circle, or through more than {MAX_CHAIN} others"
        ));
    }
    aliases
}
