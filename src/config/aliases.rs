//! `sys$jndi`: other names for what is in the name directory.

use std::collections::BTreeMap;

use super::reader::Reader;

const MAX_CHAIN: usize = 16;

/// An alias may stand for another, but every chain ends.
pub fn read(swiftlet: &Reader<'_>) -> BTreeMap<String, String> {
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
