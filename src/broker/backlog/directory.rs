//! Finds what a name stands for: the queues to read, or the target to put messages into.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::reader::Backlog;
use crate::broker::error::BrokerError;
use crate::broker::publish::Pipeline;
use crate::broker::queue::{Destination, HardLimit, NamedQueues, Queue, QueueKind};
use crate::broker::subscriptions::Subscription;
use crate::config::{QueuePersistence, check_queue_name};
use crate::names::{DEAD_LETTER_QUEUE, RouterName};
use crate::store::QueueId;
use crate::text::excerpt;
use crate::topic::{LaneRoot, QueueAddress, TopicBuf};

const LANE_PREFIX: &str = "rt$";

/// A queue of this router that is not a lane.
pub struct LocalQueue {
    pub queue: Arc<Queue>,
    /// The subscriptions that put messages into it.
    pub feeds: Vec<Arc<Subscription>>,
    pub hard_limit: HardLimit,
}

impl LocalQueue {
    /// Whether a persistent message stays persistent here.
    pub fn stores_messages(&self) -> bool {
        let persistence = self.queue.delivery().map(|settings| settings.persistence);
        self.queue.is_stored() && persistence != Some(QueuePersistence::NonPersistent)
    }

    /// Whether clients send to it by name. Any other queue belongs to a subscription.
    pub fn is_addressable(&self) -> bool {
        matches!(
            self.queue.kind(),
            QueueKind::Named(_) | QueueKind::DeadLetters | QueueKind::Temporary { .. }
        )
    }
}

/// Where messages are put.
pub enum Target {
    Local(LocalQueue),
    /// The lanes to a router. A message keeps its topic, or the name of the queue that it is for.
    Lanes(RouterName),
    /// A queue of another router, with its address as a topic.
    Remote(RouterName, TopicBuf),
}

impl Target {
    pub fn name(&self) -> String {
        match self {
            Self::Local(local) => local.queue.name(),
            Self::Lanes(router) => format!("{LANE_PREFIX}{router}"),
            Self::Remote(_, address) => {
                address.as_topic().queue().map(|address| address.to_string()).unwrap_or_default()
            }
        }
    }

    /// Whether a message of this queue would come back into the same queue.
    pub fn leads_to(&self, queue: &Queue) -> bool {
        match (self, queue.kind()) {
            (Self::Local(local), _) => local.queue.id() == queue.id(),
            (Self::Lanes(to), QueueKind::Lane { router, .. }) => to == router,
            (Self::Remote(to, address), QueueKind::Lane { router, root }) => {
                to == router && address.as_topic().root() == &**root
            }
            _ => false,
        }
    }
}

/// Looks names up. Queues that clients cannot address, and all subscriptions, are listed once, when
/// they are first needed.
pub struct Directory {
    pipeline: Arc<Pipeline>,
    by_name: OnceLock<HashMap<String, Arc<Queue>>>,
    feeds: OnceLock<HashMap<QueueId, Vec<Arc<Subscription>>>>,
}

impl Directory {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, by_name: OnceLock::new(), feeds: OnceLock::new() }
    }

    /// Makes the lists now, for a caller that will look up names while publishers wait for it.
    pub fn prepare(&self) {
        let _ = (self.by_name(), self.feeds());
    }

    fn by_name(&self) -> &HashMap<String, Arc<Queue>> {
        self.by_name.get_or_init(|| {
            let queues = self.pipeline.routes.queues.all().into_iter();
            queues.filter(|queue| !queue.is_lane()).map(|queue| (queue.name(), queue)).collect()
        })
    }

    fn feeds(&self) -> &HashMap<QueueId, Vec<Arc<Subscription>>> {
        self.feeds.get_or_init(|| {
            let mut feeds = HashMap::<_, Vec<_>>::default();
            for subscription in self.pipeline.subscriptions.all() {
                feeds.entry(subscription.queue.id()).or_default().push(subscription);
            }
            feeds
        })
    }

    /// A named or temporary queue.
    fn addressable(&self, name: &str) -> Result<Arc<Queue>, BrokerError> {
        let named_queues = &self.pipeline.routes.named_queues;
        match named_queues.destination(name) {
            Some(Destination::Queue(queue, _)) => Ok(queue),
            _ => named_queues.get(name).map(|(queue, _)| queue),
        }
    }

    /// A queue of any kind but a lane.
    fn queue(&self, name: &str) -> Result<Arc<Queue>, BrokerError> {
        self.addressable(name).or_else(|error| self.by_name().get(name).cloned().ok_or(error))
    }

    fn known_router(&self, name: &str) -> Result<RouterName, BrokerError> {
        self.pipeline.routes.remote.known(name).ok_or_else(|| {
            BrokerError::NotFound(format!("other router {:?} known here", excerpt(name)))
        })
    }

    pub fn source(&self, name: &str, root: Option<&str>) -> Result<Backlog, BrokerError> {
        let here = QueueAddress::parse(name).seen_from(self.this_router().as_str());
        let queue = self.queue(name).or_else(|error| match here.router {
            None => self.addressable(here.name),
            Some(_) => Err(error),
        });
        let to = match (queue, name.strip_prefix(LANE_PREFIX)) {
            (Ok(_), _) if root.is_some() => {
                let queue = NamedQueues::describe(name);
                return Err(BrokerError::Invalid(format!(
                    "the {queue} is not a lane, so a root topic does not apply to it"
                )));
            }
            (Ok(queue), _) => return Ok(queue.into()),
            (Err(error), None) => return Err(error),
            (Err(_), Some(router)) => router,
        };
        let mut queues = self.pipeline.routes.queues.all();
        queues.retain(|queue| {
            matches!(queue.kind(), QueueKind::Lane { router, root: own }
                if router.as_str() == to
                    && !LaneRoot::is_of_cluster(own)
                    && root.is_none_or(|root| LaneRoot::parse(own).is_some_and(|own| own.root == root)))
        });
        match root {
            _ if !queues.is_empty() => Ok(Backlog { queues }),
            // Empty lanes come and go, so a router that has none now is not an error.
            None if self.known_router(to).is_ok() => Ok(Backlog { queues }),
            None => Err(BrokerError::NotFound(NamedQueues::describe(name))),
            Some(root) => Err(BrokerError::NotFound(format!(
                "lane {:?} for the root topic {:?}",
                excerpt(name),
                excerpt(root)
            ))),
        }
    }

    fn local_target(&self, queue: Arc<Queue>) -> Target {
        let feeds = self.feeds().get(&queue.id()).cloned().unwrap_or_default();
        let (rules, of_queue) =
            (self.pipeline.routes.authorizer.rules(), queue.stats().max_messages);
        let limits = feeds.iter().filter(|feed| feed.binding.is_none());
        let limits = limits.map(|feed| feed.hard_limit(&rules));
        let tightest = limits.min_by_key(|limit| limit.max_messages(of_queue).unwrap_or(u64::MAX));
        let hard_limit = tightest.unwrap_or(HardLimit::OfQueue);
        Target::Local(LocalQueue { queue, feeds, hard_limit })
    }

    /// A queue of this router, of any kind but a lane.
    pub fn local(&self, name: &str) -> Result<Target, BrokerError> {
        self.queue(name).map(|queue| self.local_target(queue))
    }

    /// A queue that a client can send to, on this router or another.
    pub fn at_address(&self, address: QueueAddress<'_>) -> Result<Target, BrokerError> {
        let Some(router) = address.seen_from(self.this_router().as_str()).router else {
            return self.addressable(address.name).map(|queue| self.local_target(queue));
        };
        let invalid = |problem: &dyn ToString| BrokerError::Invalid(problem.to_string());
        let router = self.known_router(router)?;
        if address.name != DEAD_LETTER_QUEUE && !address.is_temporary() {
            check_queue_name(address.name).map_err(|problem| invalid(&problem))?;
        }
        Ok(Target::Remote(router, address.to_topic().map_err(|problem| invalid(&problem))?))
    }

    /// A queue of any kind, `rt$router`, or `queue@router`.
    pub fn target(&self, name: &str) -> Result<Target, BrokerError> {
        self.local(name).or_else(|error| match name.strip_prefix(LANE_PREFIX) {
            Some(router) => self.known_router(router).map(Target::Lanes),
            None if name.contains('@') => self.at_address(QueueAddress::parse(name)),
            None => Err(error),
        })
    }

    /// The target, and the queues of `from` whose messages are not there already.
    pub fn target_from(
        &self,
        mut from: Backlog,
        to: &str,
    ) -> Result<(Backlog, Arc<Target>), BrokerError> {
        let (target, had_queues) = (self.target(to)?, !from.queues.is_empty());
        from.queues.retain(|queue| !target.leads_to(queue));
        if had_queues && from.queues.is_empty() {
            let queue = NamedQueues::describe(to);
            return Err(BrokerError::Invalid(format!("the {queue} cannot be its own target")));
        }
        Ok((from, target.into()))
    }

    pub fn this_router(&self) -> RouterName {
        self.pipeline.routes.config.with(|config| config.name.clone())
    }
}
