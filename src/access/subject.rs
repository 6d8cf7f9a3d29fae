//! A client as the rules see it: its user and groups, and whether it passes a policy's filters.

use super::action::PolicyAction;
use super::authority::Entity;
use super::identity::Identity;
use crate::config::{ADMINISTRATORS, ANONYMOUS, NameFilter, TopicPolicy, Variables};

/// An identity, with the groups that its user is in now.
pub(super) struct Subject<'a> {
    pub identity: &'a Identity,
    pub user: &'a str,
    pub groups: &'a [String],
}

impl Subject<'_> {
    /// The user and each of its groups.
    pub fn entities(&self) -> Vec<Entity> {
        let groups = self.groups.iter().map(|group| Entity::group(group));
        std::iter::once(Entity::user(self.user)).chain(groups).collect()
    }

    pub fn is_administrator(&self) -> bool {
        self.user != ANONYMOUS
            && self.groups.iter().any(|group| ADMINISTRATORS.contains(&group.as_str()))
    }

    pub fn is_in_any(&self, groups: &std::collections::BTreeSet<String>) -> bool {
        self.groups.iter().any(|group| groups.contains(group))
    }

    fn variables(&self) -> Variables<'_> {
        Variables {
            user: if self.user == ANONYMOUS { "" } else { self.user },
            groups: self.groups,
            client: self.identity.client.as_str(),
            common_name: self.identity.common_name.as_deref().unwrap_or_default(),
        }
    }

    pub fn fits_topic(&self, policy: &TopicPolicy, text: &str) -> bool {
        policy.topic.matches(text, self.variables())
    }

    /// The name of the first property of the policy, other than Topic, that keeps this subject out.
    pub fn first_mismatch(
        &self,
        policy: &TopicPolicy,
        action: PolicyAction,
    ) -> Option<&'static str> {
        let Identity { client, address, common_name, .. } = self.identity;
        let passes = |filter: &Option<NameFilter>, name: &str| {
            filter.as_ref().is_none_or(|filter| filter.passes(name))
        };
        let protocol = self.identity.protocol();
        let allows_action = match action {
            PolicyAction::Publish => policy.publish,
            PolicyAction::Subscribe => policy.subscribe,
        };
        let checks = [
            ("ActionList", allows_action),
            ("ClientID", passes(&policy.client, client.as_str())),
            ("UserID", passes(&policy.user, self.user)),
            ("GroupID", self.groups.iter().any(|group| passes(&policy.group, group))),
            (
                "CommonNames",
                common_name
                    .as_ref()
                    .map_or(policy.common_name.is_none(), |name| passes(&policy.common_name, name)),
            ),
            (
                "ClientAddress",
                policy
                    .addresses
                    .as_ref()
                    .is_none_or(|list| address.is_some_and(|address| list.passes(address))),
            ),
            (
                "Protocol",
                policy
                    .protocols
                    .as_ref()
                    .is_none_or(|list| protocol.is_some_and(|protocol| list.contains(&protocol))),
            ),
        ];
        checks.into_iter().find(|(_, passes)| !passes).map(|(name, _)| name)
    }
}
