//! The access decision for a topic. An action is allowed when no deny record covers it, and a
//! SwiftMQ grant, an authority record or a topic policy gives it. The topic's attributes can still
//! disable it. An explanation runs the same code, and records its steps.

use super::action::{Action, Durability, PolicyAction, Target};
use super::authority::Entity;
use super::connect::HostCheck;
use super::identity::Identity;
use super::rights::{ObjectType, Rights};
use super::rules::{Refused, Rules};
use super::subject::Subject;
use super::trace::DecisionTrace;
use crate::config::TopicAttribute;
use crate::topic::{Pattern, Topic, TopicBuf};

/// The most policies that an explanation lists as matching the topic but not the client.
const MAX_NEAR_MISSES: usize = 20;

/// One request for access, with the values that all of its checks need.
struct Request<'a> {
    rules: &'a Rules,
    subject: Subject<'a>,
    /// The user and each of its groups.
    entities: Vec<Entity>,
    action: Action,
    target: Target<'a>,
    /// The topic, or a pattern's literal prefix.
    node: Option<Topic<'a>>,
}

impl Rules {
    pub fn allows(&self, identity: &Identity, action: Action, target: Target<'_>) -> bool {
        self.decide(identity, action, target, &mut DecisionTrace::default()).is_ok()
    }

    /// Decides whether `identity` may do `action`. The last step recorded is the deciding one.
    pub fn decide(
        &self,
        identity: &Identity,
        action: Action,
        target: Target<'_>,
        trace: &mut DecisionTrace,
    ) -> Result<(), Refused> {
        if let Some(allowed) = self.decide_for_queue(identity, action, target, trace) {
            return allowed.then_some(()).ok_or(Refused::NotAuthorized);
        }
        let prefix;
        let node = match target {
            Target::Topic(topic) => Some(topic),
            Target::Pattern(pattern) => {
                prefix = pattern.prefix();
                prefix.as_ref().map(TopicBuf::as_topic)
            }
        };
        if !trace.note_if(!self.are_enforced(), "user", || {
            "authentication is off, so no right is needed".into()
        }) {
            let subject = self.subject(identity);
            let request = Request {
                rules: self,
                entities: subject.entities(),
                subject,
                action,
                target,
                node,
            };
            // A durable is filled while its client is away, and the client may return from any host.
            let host_check = match action {
                Action::Receive { .. } => HostCheck::Skipped,
                _ => HostCheck::Required,
            };
            if !self.check_user(identity, host_check, trace)
                || request.is_denied(trace)
                || !request.is_granted(trace)
            {
                return Err(Refused::NotAuthorized);
            }
        }
        // Attributes come after rights, so that an unauthorized client learns nothing of them.
        self.check_attributes(action, node, trace)
    }

    /// Refuses an action that the topic's PUB, SUB or DURSUB attribute disables.
    fn check_attributes(
        &self,
        action: Action,
        node: Option<Topic<'_>>,
        trace: &mut DecisionTrace,
    ) -> Result<(), Refused> {
        let attributes = self.attributes_at(node);
        let (name, refused) = match action {
            Action::Publish if !attributes.allows_publishing => {
                ("PUB", Refused::PublishingDisabled)
            }
            Action::Subscribe { .. } if !attributes.allows_subscribing => {
                ("SUB", Refused::SubscribingDisabled)
            }
            Action::Subscribe { durable: true } if !attributes.allows_durables => {
                ("DURSUB", Refused::DurablesDisabled)
            }
            _ => return Ok(()),
        };
        trace.note("attribute", || {
            let (value, object) = TopicAttribute::named(name)
                .map(|attribute| self.catalog.resolve(node, attribute))
                .unwrap_or_default();
            format!("the topic object {object:?} has {name}({value})")
        });
        Err(refused)
    }

    /// Whether a deny record keeps a topic's messages from a reader, even if they arrive through a
    /// named queue or under another name.
    pub fn denies_reading(&self, identity: &Identity, topic: Topic<'_>) -> bool {
        let (subject, action) = (self.subject(identity), Action::Receive { durable: false });
        let request = Request {
            rules: self,
            entities: subject.entities(),
            subject,
            action,
            target: Target::Topic(topic),
            node: Some(topic),
        };
        self.are_enforced()
            && topic.queue().is_none()
            && request.is_denied(&mut DecisionTrace::default())
    }

    /// Whether a subscriber may get a message published on `topic`. `name` is the topic under which
    /// it is delivered: `topic` itself, or one that the message's predicate has matched.
    pub fn allows_receiving(
        &self,
        identity: &Identity,
        durability: Durability,
        topic: Topic<'_>,
        name: Topic<'_>,
    ) -> bool {
        let durable = durability == Durability::Durable;
        self.allows(identity, Action::Receive { durable }, Target::Topic(name))
            && (name == topic || !self.denies_reading(identity, topic))
    }
}

impl Request<'_> {
    fn is_denied(&self, trace: &mut DecisionTrace) -> bool {
        let denied = if self.action == Action::Publish { Rights::PUB } else { Rights::SUB };
        let topics = self
            .node
            .into_iter()
            .flat_map(Topic::self_and_ancestors)
            .map(Topic::internal)
            .chain([""]);
        let mut denials = topics.filter_map(|topic| self.rules.denials.get(topic)).flatten();
        let denial = denials
            .find(|denial| denial.rights.has_any(denied) && self.entities.contains(&denial.entity));
        trace.note("deny", || match denial {
            Some(denial) => format!(
                "{} is denied {denied} on the topic object {:?} and below",
                denial.entity, denial.object
            ),
            None => "no deny record covers it".into(),
        });
        denial.is_some()
    }

    fn is_granted(&self, trace: &mut DecisionTrace) -> bool {
        let auth = &self.rules.config.auth;
        trace.note_if(self.subject.is_administrator(), "user", || {
            "an administrator holds every authority".into()
        }) || trace.note_if(auth.password_check_only, "user", || {
            "password-check-only is true, so no grant is needed".into()
        }) || trace.note_if(self.subject.is_in_any(&auth.unrestricted_groups), "user", || {
            "one of its groups is in unrestricted-groups, so no grant is needed".into()
        }) || self.has_grant(trace)
            || self.has_authority(trace)
            || self.has_policy(trace)
    }

    /// Looks for a SwiftMQ topic grant. A grant allows publishing and subscribing on exactly its
    /// name, and receiving whatever a subscription to that name gets.
    fn has_grant(&self, trace: &mut DecisionTrace) -> bool {
        let is_for_target = |name: &Pattern| {
            let is_for_node = || {
                self.node.is_some_and(|node| node.levels().count() == name.levels().len())
                    && name.prefix().as_ref().map(TopicBuf::as_topic) == self.node
            };
            match self.target {
                _ if matches!(self.action, Action::Receive { .. }) => true,
                Target::Pattern(pattern) => pattern == name || is_for_node(),
                Target::Topic(topic) => is_for_node() || name.to_string() == topic.to_string(),
            }
        };
        let granted = self.subject.groups.iter().find_map(|group| {
            let mut found = None;
            let mut consider = |name, grant| {
                if self.action.is_allowed_by(grant) && is_for_target(name) {
                    found = Some((group, name));
                }
            };
            if let Some(node) = self.node {
                self.rules
                    .grants
                    .get(group)?
                    .visit_matches(node, &mut |(name, grant)| consider(name, *grant));
            } else if let Target::Pattern(pattern) = self.target {
                let (name, grant) =
                    self.rules.config.auth.groups.get(group)?.topics.get_key_value(pattern)?;
                consider(name, *grant);
            }
            found
        });
        trace.note("grant", || match granted {
            Some((group, name)) => {
                format!("the group {group:?} has a topic grant for {:?}", name.to_string())
            }
            None => {
                "none of its groups has a topic grant that gives this for exactly this name".into()
            }
        });
        granted.is_some()
    }

    /// Looks for an authority record on any topic object at or above the topic.
    fn has_authority(&self, trace: &mut DecisionTrace) -> bool {
        let catalog = &self.rules.catalog;
        catalog.objects_above(self.node).any(|object| {
            let records = self.entities.iter().filter_map(|entity| {
                Some((
                    entity,
                    catalog.most_specific_authority(ObjectType::TOPIC, &object.name, entity)?,
                ))
            });
            let best = records.max_by_key(|(_, (_, rights))| rights.has_any(self.action.rights()));
            let gives = best.is_some_and(|(_, (_, rights))| rights.has_any(self.action.rights()));
            trace.note("authority", || {
                let finding = best.map_or("no record".into(), |(entity, (profile, rights))| {
                    let only = if gives { "" } else { "only " };
                    format!("{entity} has {only}{rights} by the profile {:?}", profile.as_str())
                });
                format!("the topic object {:?} ({:?}): {finding}", object.name, object.topic_string)
            });
            gives
        })
    }

    /// Looks for a topic policy that admits the client. If there is none, an explanation lists the
    /// policies that match the topic but not the client.
    fn has_policy(&self, trace: &mut DecisionTrace) -> bool {
        let (rules, subject, action) = (self.rules, &self.subject, PolicyAction::from(self.action));
        let policy = rules.first_policy(subject, action, || self.target.slashed());
        if trace.0.is_some() && policy.is_none() {
            let text = self.target.slashed();
            let listed: Option<Vec<_>> =
                rules.listed_policies(subject.identity).map(Iterator::collect);
            let tried = listed.unwrap_or_else(|| rules.catalog.policies.values().collect());
            let misses = tried.into_iter().filter(|policy| subject.fits_topic(policy, &text));
            for (policy, name) in misses
                .filter_map(|policy| Some((policy, subject.first_mismatch(policy, action)?)))
                .take(MAX_NEAR_MISSES)
            {
                trace.note("policy", || {
                    format!(
                        "{:?} fits the topic, but its {name} is {:?}",
                        policy.name,
                        policy.property(name)
                    )
                });
            }
        }
        trace.note("policy", || match policy {
            Some(policy) => format!(
                "the topic policy {:?} admits it, with the Topic {:?}",
                policy.name,
                policy.property("Topic")
            ),
            None => format!(
                "no topic policy admits it, and no grant or authority record gives {}",
                self.action
            ),
        });
        policy.is_some()
    }
}
