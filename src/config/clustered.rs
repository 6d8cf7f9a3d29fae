//! `<clustered-queues>`: one name for queues on several routers, each message going to one of them.

use std::collections::BTreeMap;

use super::diagnostic::Location;
use super::queue_name::check_queue_name;
use super::reader::Reader;
use crate::message::GROUP_PROPERTY;
use crate::names::RouterName;
use crate::topic::QueueAddress;

/// A `<clustered-queue>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusteredQueue {
    /// The property that names a message's group, if each group is to stay on one queue.
    pub group_property: Option<String>,
    /// The queues of this router that it is bound to, and whether each passes its messages on while
    /// it has no consumer.
    pub bindings: BTreeMap<String, bool>,
    pub location: Location,
}

impl ClusteredQueue {
    fn read(reader: &Reader<'_>, this_router: &RouterName) -> Option<(String, Self)> {
        let has_groups = reader.flag("message-group-enabled").unwrap_or(false);
        let property = reader.text("message-group-property").filter(|name| !name.is_empty());
        let bindings = reader.list("queue-bindings", "queue-binding", |binding, name| {
            let redispatches = binding.flag("redispatch-enabled").unwrap_or(true);
            let address = QueueAddress::parse(&name).seen_from(this_router.as_str());
            match address.router.map_or_else(|| check_queue_name(address.name).ok(), |_| None) {
                Some(queue) => Some((queue, redispatches)),
                None => {
                    binding.likely_mistake("it is unused, since it names no queue of this router");
                    None
                }
            }
        });
        let queue = Self {
            group_property: has_groups.then(|| property.unwrap_or(GROUP_PROPERTY.into())),
            bindings: bindings.into_iter().collect(),
            location: reader.location().clone(),
        };
        match check_queue_name(&reader.text("name")?) {
            Ok(name) => Some((name, queue)),
            Err(problem) => {
                reader.likely_mistake(format!("it is unused, since {problem}"));
                None
            }
        }
    }

    pub(super) fn read_all(
        swiftlet: &Reader<'_>,
        this_router: &RouterName,
    ) -> BTreeMap<String, Self> {
        let read = |reader: &Reader<'_>, _| Self::read(reader, this_router);
        swiftlet.list("clustered-queues", "clustered-queue", read).into_iter().collect()
    }
}
