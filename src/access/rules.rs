//! The settings and the catalog in force at one time, indexed for deciding.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::action::{PolicyAction, Target};
use super::authority::Entity;
use super::catalog::{Catalog, Denial};
use super::identity::Identity;
use super::policy_index::PolicyIndex;
use super::resolved::ResolvedAttributes;
use super::rights::{ObjectType, Rights};
use super::subject::Subject;
use crate::config::{ADMINISTRATORS, ANONYMOUS, Config, PUBLIC, Role, TopicGrant, TopicPolicy};
use crate::topic::{Pattern, Topic, Trie};

static ONLY_PUBLIC: LazyLock<[String; 1]> = LazyLock::new(|| [PUBLIC.into()]);

/// Why an action is refused, with IBM's reason code. A client is told no more than this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("not authorized (2035)")]
    NotAuthorized,
    #[error("publishing on this topic is disabled (2051)")]
    PublishingDisabled,
    #[error("subscribing to this topic is disabled (2503)")]
    SubscribingDisabled,
    #[error("this topic allows no durable subscription (2436)")]
    DurablesDisabled,
}

/// Everything that an access decision needs. It is immutable: a change builds new rules.
pub struct Rules {
    pub config: Arc<Config>,
    pub catalog: Catalog,
    pub(super) policies: PolicyIndex,
    /// Each group's topic grants, in a trie as if each were a subscription to the grant's name.
    pub(super) grants: HashMap<String, Trie<(), (Pattern, TopicGrant)>>,
    /// Deny records by the internal spelling of their topic, which is empty for the base.
    pub(super) denials: HashMap<String, Vec<Denial>>,
    /// The attributes at the base of the tree.
    base: ResolvedAttributes,
    /// The attributes at every other topic object, by the internal spelling of its topic.
    attributes: HashMap<String, ResolvedAttributes>,
}

impl Rules {
    pub fn new(config: Arc<Config>, catalog: Catalog) -> Self {
        let grants = config.auth.groups.iter().map(|(name, group)| {
            let mut trie = Trie::default();
            for (pattern, grant) in &group.topics {
                trie.insert(pattern, (), (pattern.clone(), *grant));
            }
            (name.clone(), trie)
        });
        let mut denials: HashMap<String, Vec<Denial>> = HashMap::new();
        for denial in catalog.denials() {
            let topic = catalog.topic_of(denial).map_or("", |topic| topic.as_topic().internal());
            denials.entry(topic.into()).or_default().push(denial.clone());
        }
        let topics = catalog.objects().filter_map(|object| Some(object.topic.as_ref()?.as_topic()));
        let attributes = topics.map(|topic| {
            (topic.internal().into(), ResolvedAttributes::at(Some(topic), &catalog, &config.queues))
        });
        Self {
            policies: PolicyIndex::new(catalog.policies.values()),
            grants: grants.collect(),
            denials,
            base: ResolvedAttributes::at(None, &catalog, &config.queues),
            attributes: attributes.collect(),
            config,
            catalog,
        }
    }

    /// Whether authentication is on. While it is off, no right is needed.
    pub fn are_enforced(&self) -> bool {
        self.config.auth.enabled
    }

    /// Whether the rules treat all publishers and all topics alike, so that a publication needs no
    /// check for each topic.
    pub fn are_uniform(&self) -> bool {
        !self.are_enforced() && self.attributes.is_empty() && self.catalog.policies.is_empty()
    }

    /// The attributes in force at a topic. `None` is the base of the tree.
    pub fn attributes_at(&self, topic: Option<Topic<'_>>) -> &ResolvedAttributes {
        let mut topics = topic
            .filter(|_| !self.attributes.is_empty())
            .into_iter()
            .flat_map(Topic::self_and_ancestors);
        topics.find_map(|topic| self.attributes.get(topic.internal())).unwrap_or(&self.base)
    }

    pub(super) fn subject<'a>(&'a self, identity: &'a Identity) -> Subject<'a> {
        let trusts_claimed_user = !self.are_enforced() && !identity.user.is_empty();
        let user = if trusts_claimed_user { &identity.user } else { identity.effective_user() };
        let groups =
            identity.external.as_ref().map_or_else(|| self.groups_of(user), |own| &own.groups);
        Subject { identity, user, groups }
    }

    /// What a user who has logged in may do through the admin API.
    pub fn role(&self, identity: &Identity) -> Option<Role> {
        let subject = self.subject(identity);
        Role::of(subject.groups).filter(|_| identity.authenticated && subject.user != ANONYMOUS)
    }

    fn groups_of(&self, user: &str) -> &[String] {
        self.config.auth.users.get(user).map_or(&*ONLY_PUBLIC, |user| &user.groups)
    }

    pub fn is_administrator(&self, identity: &Identity) -> bool {
        identity.authenticated && self.subject(identity).is_administrator()
    }

    /// The first topic policy that admits the client, and which therefore supplies its limits.
    pub fn policy(
        &self,
        identity: &Identity,
        action: PolicyAction,
        target: Target<'_>,
    ) -> Option<&TopicPolicy> {
        self.first_policy(&self.subject(identity), action, || target.slashed())
    }

    /// The union of an entity's rights on one object and, for a user, those of its groups.
    pub fn accumulated(&self, object_type: ObjectType, object: &str, entity: &Entity) -> Rights {
        let groups = if entity.is_group {
            std::slice::from_ref(&entity.name)
        } else {
            self.groups_of(&entity.name)
        };
        self.accumulated_with(object_type, object, entity, groups)
    }

    /// As [`Self::accumulated`] for a client, whose groups may not be from the file.
    pub(super) fn rights_of(
        &self,
        subject: &Subject<'_>,
        object_type: ObjectType,
        object: &str,
    ) -> Rights {
        self.accumulated_with(object_type, object, &Entity::user(subject.user), subject.groups)
    }

    fn accumulated_with(
        &self,
        object_type: ObjectType,
        object: &str,
        entity: &Entity,
        groups: &[String],
    ) -> Rights {
        if groups.iter().any(|group| ADMINISTRATORS.contains(&group.as_str())) {
            return object_type.all_rights();
        }
        let entities = groups.iter().map(|group| Entity::group(group)).chain([entity.clone()]);
        let records = entities.filter_map(|entity| {
            self.catalog.most_specific_authority(object_type, object, &entity)
        });
        records.fold(Rights::NONE, |all, (_, rights)| all | rights)
    }

    /// The policies that the client's listener names, in its order. `None` if it has no such list.
    pub(super) fn listed_policies(
        &self,
        identity: &Identity,
    ) -> Option<impl Iterator<Item = &Arc<TopicPolicy>>> {
        let (protocol, name) = identity.listener.as_ref()?;
        let mut listeners = self.config.client_listeners();
        let (_, listener) =
            listeners.find(|(served, listener)| served == protocol && *listener.name == **name)?;
        Some(listener.policies.as_ref()?.iter().filter_map(|name| self.catalog.policies.get(name)))
    }

    /// The first policy that admits the subject, in the listener's order or else by name.
    /// `slashed_target` is called only if any policy exists.
    pub(super) fn first_policy(
        &self,
        subject: &Subject<'_>,
        action: PolicyAction,
        slashed_target: impl FnOnce() -> String,
    ) -> Option<&TopicPolicy> {
        let text = (!self.catalog.policies.is_empty()).then(slashed_target)?;
        let admits = |policy: &&Arc<TopicPolicy>| {
            subject.first_mismatch(policy, action).is_none() && subject.fits_topic(policy, &text)
        };
        let first = match self.listed_policies(subject.identity) {
            Some(mut listed) => listed.find(admits),
            None => {
                let firsts = self
                    .policies
                    .candidates(&text)
                    .filter_map(|policies| policies.iter().find(admits));
                firsts.min_by_key(|policy| &policy.name)
            }
        };
        first.map(Arc::as_ref)
    }
}
