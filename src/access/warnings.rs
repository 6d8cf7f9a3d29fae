//! Warnings about access rules that are valid, but probably do not do what their author meant.

use super::rights::{ObjectType, Rights};
use super::rules::Rules;
use crate::config::{ADMINISTRATORS, BASE_TOPIC};

impl Rules {
    /// One line of text for each likely mistake.
    pub fn warnings(&self) -> Vec<String> {
        let (catalog, config) = (&self.catalog, &self.config);
        let mut warnings = Vec::new();
        let has_grants =
            config.auth.groups.values().any(|group| group.topics.len() + group.queues.len() > 0)
                || catalog.authorities.iter().next().is_some()
                || !catalog.denials.is_empty()
                || !catalog.policies.is_empty();
        if has_grants && !self.are_enforced() {
            warnings.push("authentication-enabled is false: grants, authority records, deny records and policies exist, and none keeps anybody out".into());
        }
        let on_base = catalog.authorities.iter().filter(|authority| {
            authority.object_type == ObjectType::TOPIC
                && authority.profile.matches(BASE_TOPIC)
                && authority.rights.has_any(Rights::PUB | Rights::SUB | Rights::RESUME)
                && !(authority.entity.is_group
                    && ADMINISTRATORS.contains(&authority.entity.name.as_str()))
        });
        warnings.extend(on_base.map(|authority| {
            format!(
                "{} has {} on {BASE_TOPIC}, and so on every topic",
                authority.entity, authority.rights
            )
        }));
        let router_suffix = format!("@{}", config.name);
        for authority in catalog
            .authorities
            .iter()
            .filter(|authority| authority.object_type == ObjectType::QUEUE)
        {
            if let Some(queue) = authority.profile.as_str().strip_suffix(&router_suffix) {
                warnings.push(format!(
                    "the record of {} for {:?} gives nothing, since this router's queues are checked without its name; you may mean {queue:?}",
                    authority.entity,
                    authority.profile.as_str()
                ));
            }
        }
        // Policies in the file were already warned of when the file was read.
        for policy in catalog.policies.values().filter(|policy| policy.declared.is_none()) {
            let advice = policy.likely_mistake();
            warnings.extend(
                advice.map(|advice| format!("the topic policy {:?}: {advice}", policy.name)),
            );
        }
        for (_, listener) in config.client_listeners() {
            let missing = listener
                .policies
                .iter()
                .flatten()
                .filter(|name| !catalog.policies.contains_key(*name));
            warnings.extend(missing.map(|name| {
                format!(
                    "the listener {:?} names the topic policy {name:?}, which does not exist",
                    listener.name
                )
            }));
        }
        warnings.extend(catalog.objects().flat_map(|object| object.missing_models(&config.queues)));
        warnings
    }
}
