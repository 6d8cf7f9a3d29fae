//! `<composite-queues>`: addresses that hold no messages, and pass each one on to queues and topics.

use std::collections::{BTreeMap, BTreeSet};

use super::diagnostic::{Diagnostic, Location};
use super::queue_name::check_queue_name;
use super::reader::Reader;
use super::syntax_advice;
use crate::names::RouterName;
use crate::selector::Selector;
use crate::text::excerpt;
use crate::topic::{NameError, QueueAddress, TopicBuf};

/// How many steps of a loop its error spells out.
const MAX_SHOWN_STEPS: usize = 12;

/// A `<queue-binding>` or a `<topic-binding>`.
#[derive(Clone, Debug, PartialEq)]
pub struct CompositeBinding {
    /// The target as the file spells it.
    pub name: String,
    /// A topic, or a queue's address. The address of a queue on this router names no router.
    pub target: TopicBuf,
    pub selector: Option<Selector>,
    pub generates_id: bool,
    /// Always set for a topic.
    pub changes_destination: bool,
    /// It gets the messages that no other binding selects, and only those.
    pub is_default: bool,
    pub location: Location,
}

/// Why a binding cannot have its name.
#[derive(Debug, thiserror::Error)]
enum BadTarget {
    #[error(transparent)]
    Spelling(#[from] NameError),
    #[error("what follows the @ is not a router's name")]
    Router,
    #[error("a queue's name is missing")]
    NoQueue,
    #[error("that is a queue's address; use a <queue-binding>")]
    QueueAsTopic,
    #[error("nothing can be published under $SYS")]
    System,
}

fn queue_target(text: &str, this_router: &RouterName) -> Result<TopicBuf, BadTarget> {
    match QueueAddress::parse(text).seen_from(this_router.as_str()) {
        QueueAddress { name: "", .. } => Err(BadTarget::NoQueue),
        QueueAddress { router: Some(router), .. } if RouterName::new(router).is_err() => {
            Err(BadTarget::Router)
        }
        address => Ok(address.to_topic()?),
    }
}

fn topic_target(text: &str) -> Result<TopicBuf, BadTarget> {
    let topic = TopicBuf::dotted(text)?;
    match topic.as_topic().root() {
        "$SYS" => Err(BadTarget::System),
        root if QueueAddress::is_root(root) => Err(BadTarget::QueueAsTopic),
        _ => Ok(topic),
    }
}

impl CompositeBinding {
    fn read_queue(reader: &Reader<'_>, name: String, this_router: &RouterName) -> Option<Self> {
        let changes_destination = reader.flag("change-destination").unwrap_or(false);
        let target = reader.parsed("name", |text| queue_target(text, this_router));
        Some(Self { changes_destination, ..Self::read(reader, name, target)? })
    }

    fn read_topic(reader: &Reader<'_>, name: String) -> Option<Self> {
        let attribute = reader.check_syntax("name", syntax_advice::of_topic);
        Self::read(reader, name, reader.parsed(attribute, topic_target))
    }

    fn read(reader: &Reader<'_>, name: String, target: Option<TopicBuf>) -> Option<Self> {
        let selector = reader.parsed("message-selector", Selector::parse).flatten();
        let generates_id = reader.flag("generate-new-message-id").unwrap_or(false);
        let is_default = reader.flag("default-delivery").unwrap_or(false);
        if is_default && selector.is_some() {
            reader.likely_mistake(
                "message-selector is unused, since default-delivery takes all that no other binding selects",
            );
        }
        Some(Self {
            name,
            target: target?,
            selector,
            generates_id,
            changes_destination: true,
            is_default,
            location: reader.location().clone(),
        })
    }

    /// The queue or the composite queue that it leads to. `None` for a topic.
    pub fn queue(&self) -> Option<QueueAddress<'_>> {
        self.target.as_topic().queue()
    }

    /// The name of its target, if that is a queue or a composite queue on this router.
    pub fn local_queue(&self) -> Option<&str> {
        self.queue().filter(|address| address.router.is_none()).map(|address| address.name)
    }
}

/// A `<composite-queue>`.
#[derive(Clone, Debug, PartialEq)]
pub struct CompositeQueue {
    /// The queues first, then the topics.
    pub bindings: Vec<CompositeBinding>,
    pub location: Location,
}

impl CompositeQueue {
    fn read(reader: &Reader<'_>, this_router: &RouterName) -> Option<(String, Self)> {
        let mut bindings = reader.list("queue-bindings", "queue-binding", |binding, name| {
            CompositeBinding::read_queue(binding, name, this_router)
        });
        bindings.extend(reader.list(
            "topic-bindings",
            "topic-binding",
            CompositeBinding::read_topic,
        ));
        if bindings.is_empty() {
            reader.likely_mistake("it has no binding, so its messages go nowhere");
        }
        let composite = Self { bindings, location: reader.location().clone() };
        Some((reader.parsed("name", check_queue_name)?, composite))
    }

    /// Reads all of a file's composite queues, and reports a loop among them.
    pub(super) fn read_all(
        swiftlet: &Reader<'_>,
        this_router: &RouterName,
    ) -> BTreeMap<String, Self> {
        let composites = swiftlet.list("composite-queues", "composite-queue", |reader, _| {
            Self::read(reader, this_router)
        });
        let composites = BTreeMap::from_iter(composites);
        let edges = composites.iter().map(|(name, composite)| {
            let targets = composite
                .bindings
                .iter()
                .filter_map(|binding| Some((binding.local_queue()?.to_owned(), &binding.location)));
            (name.clone(), targets.collect())
        });
        if let Some(Diagnostic { location, text, .. }) = find_loop(&edges.collect()) {
            swiftlet.error_at(&location, text);
        }
        composites
    }
}

/// For each composite queue, the names of its targets and the locations of its bindings to them.
pub(super) type Edges<'a> = BTreeMap<String, Vec<(String, &'a Location)>>;

/// An error at the binding that closes a loop, if there is a loop.
pub(super) fn find_loop(edges: &Edges<'_>) -> Option<Diagnostic> {
    let mut finished = BTreeSet::new();
    for (start, targets) in edges {
        let (mut path, mut on_path) = (vec![(start, targets.iter())], BTreeSet::from([start]));
        while let Some((name, targets)) = path.last_mut() {
            let Some((target, location)) = targets.next() else {
                on_path.remove(*name);
                finished.insert(*name);
                path.pop();
                continue;
            };
            if on_path.contains(target) {
                let steps = path.iter().map(|(name, _)| *name).skip_while(|name| *name != target);
                let steps: Vec<_> =
                    steps.chain([target]).take(MAX_SHOWN_STEPS).map(|name| excerpt(name)).collect();
                let text = format!("composite queues form a loop: {}", steps.join(" > "));
                return Some(location.error(text));
            } else if let Some(next) = edges.get(target).filter(|_| !finished.contains(target)) {
                on_path.insert(target);
                path.push((target, next.iter()));
            }
        }
    }
    None
}
