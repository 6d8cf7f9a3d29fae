//! `sys$topicmanager`: topics, durables, announce filters, slow-subscriber conditions and static
//! remote subscriptions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::delivery::parse_milliseconds;
use super::diagnostic::Location;
use super::policy::TopicPolicy;
use super::reader::Reader;
use super::syntax_advice;
use super::topic_attributes::{self, TopicAttributes};
use super::topic_matching::TopicMatching;
use crate::message::Class;
use crate::names::{ClientId, DurableName, RouterName};
use crate::selector::Selector;
use crate::topic::{Like, Pattern, TopicBuf};

const DEFAULT_MAX_MESSAGE_BYTES: i64 = 10 << 20;
const LARGEST_MAX_MESSAGE_BYTES: i64 = 256 << 20;
/// Room for the largest message that any router can be set to accept, with its headers and framing.
pub const MAX_TRANSFER_BYTES: usize = LARGEST_MAX_MESSAGE_BYTES as usize + (4 << 20);

/// A `<topic>` in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredTopic {
    /// On a root topic, it overrides the swiftlet's `flowcontrol-enabled`.
    pub flow_control: Option<bool>,
    /// On a root topic, how long the ids of its messages are remembered.
    pub duplicate_window: Option<Duration>,
    /// The name and the attributes of its topic object, if it has one.
    pub object: Option<(String, TopicAttributes)>,
    pub location: Location,
}

/// A durable that the file declares.
#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredDurable {
    pub pattern: Pattern,
    pub selector: Option<Selector>,
    pub no_local: bool,
    pub location: Location,
}

/// Which root topics are announced to a router. The default hides nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RootFilter {
    pub include: bool,
    pub roots: Vec<Like>,
}

impl RootFilter {
    pub fn passes(&self, root: &str) -> bool {
        self.roots.iter().any(|like| like.matches(root)) == self.include
    }
}

/// A `<router-name-filter>`: the root topics that are announced to the routers that it matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnnounceFilter {
    pub name: String,
    pub routers: Like,
    pub roots: RootFilter,
    pub location: Location,
}

/// The messages that a slow-subscriber condition applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PersistenceMode {
    All,
    Persistent,
    NonPersistent,
}

/// The subscriptions that a slow-subscriber condition applies to. `Remote` means lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriptionType {
    All,
    Local,
    Remote,
}

/// A slow-subscriber condition: the depth at which a subscriber to a root topic counts as slow, and
/// what then happens to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlowCondition {
    pub max_messages: u64,
    pub persistence: PersistenceMode,
    pub subscriptions: SubscriptionType,
    pub disconnect_non_durable: bool,
    pub delete_durable: bool,
}

/// Makes this router keep a root topic's messages for another router, before that router has
/// subscribed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticSubscription {
    pub keep_on_unsubscribe: bool,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub flow_control: bool,
    pub direct_selection: bool,
    pub max_message_bytes: usize,
    pub topics: BTreeMap<TopicBuf, DeclaredTopic>,
    pub durables: BTreeMap<DurableName, DeclaredDurable>,
    /// Sorted by name, which is the order in which they are tried.
    pub announce_filters: Vec<AnnounceFilter>,
    pub policies: BTreeMap<String, Arc<TopicPolicy>>,
    /// How often disconnected clients are reported, where a topic policy asks for that.
    pub notification_interval: Duration,
    /// By root topic.
    pub conditions: BTreeMap<String, SlowCondition>,
    /// By the router to publish to, then by root topic.
    pub static_subscriptions: BTreeMap<RouterName, BTreeMap<String, StaticSubscription>>,
}

impl TopicSettings {
    pub(super) fn read(swiftlet: &Reader<'_>, this_router: &RouterName) -> Self {
        let max_message_bytes = swiftlet.number("max-message-size", 1..=LARGEST_MAX_MESSAGE_BYTES);
        let policies = swiftlet.list("topic-policies", "topic-policy", TopicPolicy::read);
        let notification_seconds =
            swiftlet.number("disconnected-client-notification-seconds", 1..=86_400);
        let mut announce_filters =
            swiftlet.list("announce-filters", "router-name-filter", |reader, name| {
                AnnounceFilter::read(reader, name, this_router)
            });
        announce_filters.sort_by(|a, b| a.name.cmp(&b.name));
        swiftlet.report_shadowed(
            announce_filters
                .iter()
                .map(|filter| (&*filter.name, &filter.routers, &filter.location)),
            |_| false,
        );
        let conditions = swiftlet.list("slow-subscriber-conditions", "topic", |reader, _| {
            let condition = SlowCondition::read(reader);
            Some((root_name(reader)?, condition))
        });
        let statics = swiftlet.list(
            "static-remote-router-subscriptions",
            "static-remote-router-subscription",
            |reader, _| read_static_subscriptions(reader, this_router),
        );
        Self {
            flow_control: swiftlet.flag("flowcontrol-enabled").unwrap_or(true),
            direct_selection: swiftlet.flag("direct-subscriber-selection").unwrap_or(true),
            max_message_bytes: max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES) as usize,
            topics: read_topics(swiftlet),
            policies: policies
                .into_iter()
                .map(|policy| (policy.name.clone(), Arc::new(policy)))
                .collect(),
            notification_interval: Duration::from_secs(notification_seconds.unwrap_or(60) as u64),
            durables: read_durables(swiftlet),
            announce_filters,
            conditions: conditions.into_iter().collect(),
            static_subscriptions: statics.into_iter().collect(),
        }
    }

    /// The filter that decides which root topics are announced to `router`.
    pub fn announce_filter(&self, router: &RouterName) -> Option<&AnnounceFilter> {
        self.announce_filters.iter().find(|filter| filter.routers.matches(router.as_str()))
    }

    fn declared_root(&self, root: &str) -> Option<&DeclaredTopic> {
        self.topics.get(&TopicBuf::from_levels([root]).ok()?)
    }

    pub fn flow_control_of(&self, root: &str) -> bool {
        self.declared_root(root).and_then(|topic| topic.flow_control).unwrap_or(self.flow_control)
    }

    pub fn duplicate_window_of(&self, root: &str) -> Option<Duration> {
        self.declared_root(root)?.duplicate_window
    }
}

fn read_topics(swiftlet: &Reader<'_>) -> BTreeMap<TopicBuf, DeclaredTopic> {
    let mut objects = BTreeMap::new();
    let topics = swiftlet.list("topics", "topic", |reader, name| {
        let object = topic_attributes::read_object(reader, &name);
        let name = object.as_ref().map(|(name, _)| name.clone());
        if let Some(first) = name.and_then(|name| objects.insert(name, reader.location().clone())) {
            reader.error(format!("the object-name is already used at {first}"));
        }
        read_topic(reader, object)
    });
    topics.into_iter().collect()
}

fn read_topic(
    reader: &Reader<'_>,
    object: Option<(String, TopicAttributes)>,
) -> Option<(TopicBuf, DeclaredTopic)> {
    let flow_control = reader.flag("flowcontrol-enabled");
    let window_ms = reader.parsed("duplicate-window", parse_milliseconds);
    let topic =
        reader.parsed(reader.check_syntax("name", syntax_advice::of_topic), TopicBuf::dotted)?;
    let of_roots = [
        ("flowcontrol-enabled", flow_control.is_some()),
        ("duplicate-window", window_ms.is_some()),
    ];
    for (name, is_given) in of_roots {
        if is_given && topic.as_topic().levels().count() > 1 {
            let root = topic.as_topic().root();
            reader.error(format!("{name} belongs on the root topic, {root:?}"));
        }
    }
    let duplicate_window = window_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
    let location = reader.location().clone();
    Some((topic, DeclaredTopic { flow_control, duplicate_window, object, location }))
}

/// Reads the element's `name`, which must be that of a root topic.
fn root_name(reader: &Reader<'_>) -> Option<String> {
    reader.parsed(reader.check_syntax("name", syntax_advice::of_root), |name| {
        let topic = TopicBuf::dotted(name).map_err(|error| error.to_string())?;
        let root = topic.as_topic().root();
        match topic.as_topic().levels().count() {
            1 => Ok(root.to_owned()),
            _ => Err(format!("only a root topic can be named here, such as {root:?}")),
        }
    })
}

fn read_durables(swiftlet: &Reader<'_>) -> BTreeMap<DurableName, DeclaredDurable> {
    let mut durables = BTreeMap::new();
    swiftlet.each("usage", |usage| {
        usage.list("durables", "durables", |reader, label| {
            let client = reader.parsed(reader.required("clientid"), ClientId::new);
            let name = reader.text(reader.required("durablename"));
            let selector = reader.parsed("selector", Selector::parse).flatten();
            let no_local = reader.flag("nolocal").unwrap_or(false);
            let matching = TopicMatching::read(reader);
            if matching == TopicMatching::Hierarchical {
                reader.check_syntax("topic", syntax_advice::of_dotted);
            }
            let pattern = reader.parsed(reader.required("topic"), |text| matching.pattern(text))?;
            let name =
                DurableName::new(client?, &name?).map_err(|error| reader.error(error)).ok()?;
            if label != name.to_string() {
                reader.warn(format!(
                    "clientid and durablename make this the durable {:?}",
                    name.to_string()
                ));
            }
            let durable = DeclaredDurable {
                pattern,
                selector,
                no_local,
                location: reader.location().clone(),
            };
            let first = durables.insert(name, durable)?;
            reader.error(format!("this durable is already declared at {}", first.location));
            None::<()>
        });
    });
    durables
}

fn read_static_subscriptions(
    reader: &Reader<'_>,
    this_router: &RouterName,
) -> Option<(RouterName, BTreeMap<String, StaticSubscription>)> {
    let roots =
        reader.list("static-topic-subscriptions", "static-topic-subscription", |reader, _| {
            let keep_on_unsubscribe = reader.flag("keep-on-unsubscribe").unwrap_or(false);
            Some((
                root_name(reader)?,
                StaticSubscription { keep_on_unsubscribe, location: reader.location().clone() },
            ))
        });
    let router = reader.parsed("name", RouterName::new)?;
    if router == *this_router {
        reader.likely_mistake(
            "this is the router's own name, so it is unused; name the router to publish to",
        );
        return None;
    } else if roots.is_empty() {
        reader.likely_mistake("it lists no <static-topic-subscription>, so nothing is kept");
    }
    Some((router, roots.into_iter().collect()))
}

impl AnnounceFilter {
    fn read(reader: &Reader<'_>, name: String, this_router: &RouterName) -> Option<Self> {
        let include =
            reader.choice("filter-type", &[("include", true), ("exclude", false)]).unwrap_or(false);
        let roots = reader.list("topic-filters", "topic-name-filter", |entry, _| {
            entry.like(entry.check_syntax("name", syntax_advice::of_root_pattern))
        });
        reader.check_syntax("routername", syntax_advice::of_like);
        let routers = reader.like(reader.required("routername"))?;
        if routers.literal() == Some(this_router.as_str()) {
            reader.likely_mistake(
                "routername is the router's own, so it is unused; name the router to hide topics from",
            );
        }
        Some(Self {
            name,
            routers,
            roots: RootFilter { include, roots },
            location: reader.location().clone(),
        })
    }
}

impl SlowCondition {
    pub(super) const MODES: [(&str, PersistenceMode); 3] = [
        ("all", PersistenceMode::All),
        ("persistent", PersistenceMode::Persistent),
        ("non_persistent", PersistenceMode::NonPersistent),
    ];
    pub(super) const TYPES: [(&str, SubscriptionType); 3] = [
        ("all", SubscriptionType::All),
        ("local", SubscriptionType::Local),
        ("remote", SubscriptionType::Remote),
    ];

    fn read(reader: &Reader<'_>) -> Self {
        Self {
            max_messages: reader.number("max-messages", 1..=i64::MAX).unwrap_or(500) as u64,
            persistence: reader
                .choice("persistence-mode", &Self::MODES)
                .unwrap_or(PersistenceMode::NonPersistent),
            subscriptions: reader
                .choice("subscription-type", &Self::TYPES)
                .unwrap_or(SubscriptionType::All),
            disconnect_non_durable: reader
                .flag("disconnect-non-durable-subscriber")
                .unwrap_or(false),
            delete_durable: reader.flag("disconnect-delete-durable-subscriber").unwrap_or(false),
        }
    }

    /// Whether it applies to a message of this class for a `Local` or a `Remote` subscription.
    pub fn covers(&self, class: Class, subscription: SubscriptionType) -> bool {
        let mode = if class.persistent {
            PersistenceMode::Persistent
        } else {
            PersistenceMode::NonPersistent
        };
        [PersistenceMode::All, mode].contains(&self.persistence)
            && [SubscriptionType::All, subscription].contains(&self.subscriptions)
    }
}
