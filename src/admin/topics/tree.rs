//! A snapshot of the topic tree: every node that is defined or in use, with the attributes and the
//! authorities that apply there. The console browses it, and MQSC's DISPLAY TPSTATUS prints it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use tokio::task::block_in_place;

use crate::access::{Catalog, Entity, Identity, ObjectType, Rights, Rules, Target};
use crate::admin::api::paging::text_search;
use crate::admin::api::{self, AdminError, Operation, Part, QueryString, Routes};
use crate::admin::handles::Current;
use crate::broker::{Broker, DefinedTopics, Pipeline, RetainedValues, Subscription, Subscriptions};
use crate::config::TOPIC_ATTRIBUTES;
use crate::topic::{Topic, TopicBuf};

/// The rights that decide what a client may do with a topic.
pub const TOPIC_RIGHTS: [Rights; 3] = [Rights::PUB, Rights::SUB, Rights::RESUME];
const DEFAULT_LIMIT: usize = 200;

/// What is in use at one topic.
#[derive(Default)]
pub struct Node {
    /// The subscriptions whose pattern has this topic as its literal prefix.
    pub subscriptions: Vec<Arc<Subscription>>,
    pub publishers: Vec<Arc<Identity>>,
    pub has_retained: bool,
}

/// The nodes by their topics. `None` is the base of the tree, above the root topics.
#[derive(Default)]
pub struct Tree(pub BTreeMap<Option<TopicBuf>, Node>);

/// A summary of the nodes at and below one child of a node.
struct Child<'a> {
    topic: Topic<'a>,
    children: usize,
    subscriptions: usize,
}

impl Tree {
    fn node(&mut self, topic: Option<TopicBuf>) -> &mut Node {
        self.0.entry(topic).or_default()
    }

    /// Adds the nodes that only lead to others. Each costs a copy of the start of a name.
    pub fn with_ancestors(mut self) -> Self {
        let above =
            self.0.keys().flatten().flat_map(|topic| topic.as_topic().self_and_ancestors().skip(1));
        let above: Vec<TopicBuf> = above.map(Topic::to_buf).collect();
        above.into_iter().for_each(|topic| _ = self.node(Some(topic)));
        self
    }

    /// The children of a node, including those that only lead to others.
    fn children(&self, parent: Option<Topic<'_>>) -> Vec<Child<'_>> {
        let (depth, mut children) =
            (parent.map_or(0, |parent| parent.self_and_ancestors().count()), BTreeMap::new());
        for (topic, node) in
            self.0.iter().filter_map(|(topic, node)| Some((topic.as_ref()?.as_topic(), node)))
        {
            let mut path: Vec<Option<Topic<'_>>> =
                topic.self_and_ancestors().map(Some).chain([None]).collect();
            path.reverse();
            if let Some([at, Some(child), below @ ..]) = path.get(depth..)
                && *at == parent
                && topic.queue().is_none()
            {
                let (_, grandchildren, subscriptions) =
                    children.entry(child.internal()).or_insert((*child, BTreeSet::new(), 0));
                grandchildren.extend(below.first().copied().flatten().map(Topic::internal));
                *subscriptions += node.subscriptions.len();
            }
        }
        children
            .into_values()
            .map(|(topic, grandchildren, subscriptions)| Child {
                topic,
                children: grandchildren.len(),
                subscriptions,
            })
            .collect()
    }
}

/// What a topic adds to its parent's name. That can be two levels, since a topic that starts with
/// `/` has no node for its empty root.
fn last_level(topic: Topic<'_>) -> String {
    let above = topic.self_and_ancestors().nth(1).map_or(0, |parent| parent.levels().count());
    Vec::from_iter(topic.levels().skip(above)).join("/")
}

/// The name of the topic object that is defined at exactly this topic.
pub fn object_at(catalog: &Catalog, at: Option<Topic<'_>>) -> Option<String> {
    let nearest = catalog.objects_above(at).next();
    nearest
        .filter(|object| object.topic.as_ref().map(TopicBuf::as_topic) == at)
        .map(|object| object.name.clone())
}

/// The rights that each user and group has at a topic, from the topic objects there and above.
fn accumulated(rules: &Rules, at: Option<Topic<'_>>) -> Vec<api::AccumulatedRights> {
    let recorded = rules.catalog.authorities().into_iter().map(|record| record.entity);
    let entities: BTreeSet<Entity> =
        recorded.chain(rules.config.auth.users.keys().map(|name| Entity::user(name))).collect();
    let on_topics = TOPIC_RIGHTS.into_iter().fold(Rights::NONE, |all, right| all | right);
    let of_entity = |entity: Entity| {
        let (mut rights, mut from) = (Rights::NONE, Vec::new());
        for object in rules.catalog.objects_above(at) {
            let granted = rules.accumulated(ObjectType::TOPIC, &object.name, &entity) & on_topics;
            from.extend((granted != Rights::NONE).then(|| object.name.clone()));
            rights = rights | granted;
        }
        let rights = rights.names().into_iter().map(Into::into).collect();
        (!from.is_empty()).then_some(api::AccumulatedRights {
            entity: entity.name,
            is_group: entity.is_group,
            rights,
            from,
        })
    };
    entities.into_iter().filter_map(of_entity).collect()
}

fn describe(subscription: &Arc<Subscription>) -> api::TreeSubscription {
    let (queue, stats) = (&subscription.queue, subscription.queue.stats());
    api::TreeSubscription {
        queue: queue.name(),
        pattern: subscription.spec.pattern.to_string(),
        selector: subscription.spec.selector.as_ref().map(|selector| selector.text().into()),
        is_durable: queue.is_stored(),
        consumers: stats.consumers,
        depth: stats.depth(),
    }
}

/// The part behind `/tree`.
pub struct TreeBrowser {
    current: Current,
    topics: Arc<DefinedTopics>,
    subscriptions: Arc<Subscriptions>,
    pipeline: Arc<Pipeline>,
    retained: Arc<RetainedValues>,
}

impl TreeBrowser {
    pub fn of(broker: &Arc<Broker>) -> Self {
        Self {
            current: Current::new(broker.clone()),
            topics: broker.topics.clone(),
            subscriptions: broker.subscriptions.clone(),
            pipeline: broker.pipeline.clone(),
            retained: broker.retained.clone(),
        }
    }

    /// `catalog` may be a draft that is not in force yet.
    pub fn snapshot(&self, catalog: &Catalog) -> Tree {
        let mut tree = Tree::default();
        let defined = self.topics.all().into_iter().map(Some);
        for topic in defined.chain(catalog.objects().map(|object| object.topic.clone())) {
            tree.node(topic);
        }
        for subscription in self.subscriptions.all() {
            tree.node(subscription.prefix.clone()).subscriptions.push(subscription);
        }
        for (topic, publishers) in self.pipeline.publishers_by_topic() {
            tree.node(Some(topic)).publishers = publishers;
        }
        for topic in self.retained.topics() {
            tree.node(Some(topic)).has_retained = true;
        }
        tree
    }

    /// Any topic has attributes and authorities, so a topic that is not in use has a node too.
    fn describe_node(&self, search: &api::TreeSearch) -> Result<api::TreeNode, AdminError> {
        let topic = search
            .topic
            .as_deref()
            .filter(|topic| !topic.is_empty())
            .map(TopicBuf::dotted)
            .transpose()
            .map_err(AdminError::invalid)?;
        let (rules, at, limit) = (
            self.current.rules(),
            topic.as_ref().map(TopicBuf::as_topic),
            search.limit.unwrap_or(DEFAULT_LIMIT),
        );
        let (catalog, unused, is_found) =
            (&rules.catalog, Node::default(), text_search(search.contains.as_deref()));
        let tree = self.snapshot(catalog);
        let node = tree.0.get(&topic).unwrap_or(&unused);
        let level =
            |topic: Topic<'_>| api::Level { topic: topic.to_string(), level: last_level(topic) };
        let branch = |Child { topic, children, subscriptions }| api::Branch {
            at: level(topic),
            object: object_at(catalog, Some(topic)),
            children,
            subscriptions,
        };
        let children: Vec<_> = tree
            .children(at)
            .into_iter()
            .filter(|child| is_found(&[&last_level(child.topic)]))
            .collect();
        let mut path: Vec<_> =
            at.into_iter().flat_map(Topic::self_and_ancestors).map(level).collect();
        path.reverse();
        let attributes =
            TOPIC_ATTRIBUTES.iter().filter(|attribute| attribute.base.is_some()).map(|attribute| {
                let (value, from) = catalog.resolve(at, attribute);
                api::ResolvedAttribute {
                    name: attribute.name.into(),
                    value: value.into(),
                    from: from.into(),
                }
            });
        let denials = catalog
            .denials()
            .filter(|denial| catalog.objects_above(at).any(|object| object.name == denial.object));
        let accumulated = accumulated(&rules, at);
        Ok(api::TreeNode {
            path,
            topic_string: at.map(|topic| Target::Topic(topic).slashed()).unwrap_or_default(),
            object: object_at(catalog, at),
            has_retained: node.has_retained,
            publishers: node.publishers.len(),
            attributes: attributes.collect(),
            child_count: children.len(),
            children: children.into_iter().take(limit).map(branch).collect(),
            subscription_count: node.subscriptions.len(),
            subscriptions: node.subscriptions.iter().take(limit).map(describe).collect(),
            authority_count: accumulated.len(),
            authorities: accumulated.into_iter().take(limit).collect(),
            denials: denials
                .map(|denial| {
                    api::Authority::new(
                        ObjectType::TOPIC,
                        &denial.object,
                        &denial.entity,
                        denial.rights,
                    )
                })
                .collect(),
        })
    }
}

pub fn routes(routes: &mut Routes<TreeBrowser>) {
    routes.add(
        Operation::get("/tree", "One node of the topic tree")
            .query::<api::TreeSearch>()
            .gives::<api::TreeNode>(),
        async |tree: Part<TreeBrowser>, query: QueryString<api::TreeSearch>| {
            block_in_place(|| tree.describe_node(&query?.0).map(Json))
        },
    );
}
