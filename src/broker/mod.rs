//! The broker decides everything about a message, whatever protocol brought it: who may send and
//! read it, which queues get it, and what happens when they are full.
//!
//! It has no task, socket or clock. A publisher's own call routes its messages and queues them.
//! Callers pass the time in, and a `Waker` wherever they may have to wait.
//!
//! Each part is a type that owns its state and its lock. [`Broker`] only puts them together. A
//! module uses only those below it in this table, and `lock.rs` has the order of the locks.
//!
//! | Module | Job |
//! |---|---|
//! | `upkeep`, `catalog` | Background work; changes of the access rules |
//! | `backlog` | An administrator's work on the messages that wait |
//! | [`client`] | All that a protocol may use |
//! | `cluster` | Moves sessions, durables and shared work between routers |
//! | `directory` | The names that JMS clients look up |
//! | `publish` | The way of a message into its queues, and into `routerdlq` |
//! | `retained`, `remote` | Retained values; what other routers want |
//! | `subscriptions` | The topic tree, non-durables, durables, sessions and bindings |
//! | `scheduled` | Messages that wait on disk for their due time |
//! | `clocks` | The clocks of a cluster's members, which messages are stamped with |
//! | `events` | What the network has to be told |
//! | `queue` | One queue, and the registries of queues |
//! | `access` | Logins, and the rules that are in force |
//! | `lineage` | What a session or a durable remembers in a cluster |
//! | `alarm` | When upkeep is wanted next |
//! | `budget`, `topic_cache`, `drops`, `settings`, `error` | Memory, counts of drops, the configuration |

mod access;
mod alarm;
mod backlog;
mod budget;
mod catalog;
pub mod client;
mod clocks;
mod cluster;
mod directory;
mod drops;
mod error;
mod events;
mod lineage;
mod lock;
mod publish;
mod queue;
mod remote;
mod retained;
mod scheduled;
mod settings;
mod subscriptions;
mod sys_topics;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod topic_cache;
mod upkeep;

use std::sync::Arc;

pub use access::{ConnectedClient, ConnectedClients, Disconnected, LoginError, Logins};
pub use alarm::Alarm;
pub use backlog::{
    Backlog, BacklogError, BacklogReader, BacklogTask, Backlogs, Bookmark, Import, Read, Selected,
    Selection, Unconfirmed,
};
pub use catalog::StoredCatalog;
pub use cluster::{Cluster, ClusterStatus, MemberStatus, Remains};
pub use drops::{DropReason, Drops};
pub use error::{BrokerError, IfExists, StorageError};
pub use events::{AnnouncedNames, Changes, NetworkEvents, RootKey, Wanted};
pub use lock::lock_waits;
pub use publish::{Exclusion, Outcome, Pipeline, Publication, Publisher, TargetOutcome, Trace};
pub use queue::{
    Closed, Consumer, ConsumerStats, Delivery, Fullness, IdleTotals, MAX_IN_FLIGHT_IN_LANE,
    NamedQueues, PageRequest, Queue, QueueKind, QueueStats, Queues, ReadMode, Survey, Tag,
};
pub use remote::{RemoteRouters, RemoteUpdate, RemoteView, StaticState};
pub use retained::{RetainedPage, RetainedValues};
pub use scheduled::{
    CancelStep, ScheduledBatch, ScheduledFilter, ScheduledMessage, ScheduledMessages,
};
pub use subscriptions::{
    Binding, DefinedTopics, Feeds, NewSession, Subscription, SubscriptionSpec, Subscriptions,
    TopicTree,
};

use crate::access::Rules;
use crate::config::{Config, QueueAttributes};
use crate::message::Now;
use crate::store::{Store, StoreError, Ticket, Urgency};
use crate::topic::QueueAddress;
use access::Authorizer;
use client::{Branches, ClientApi, Commits, Producers, Resends, TransactionRecovery, Transactions};
use clocks::Clocks;
use directory::Directory;
use publish::RouteFinder;
use queue::{QueueContext, Recovered};
use settings::CurrentConfig;
use subscriptions::SubscriptionIndex;
use upkeep::Upkeep;

/// The parts of one router's broker. Protocols get only [`Self::clients`]. Administration and the
/// network use the other parts directly.
pub struct Broker {
    pub clients: Arc<ClientApi>,
    pub cluster: Arc<Cluster>,
    pub pipeline: Arc<Pipeline>,
    pub backlogs: Arc<Backlogs>,
    pub catalog: StoredCatalog,
    pub retained: Arc<RetainedValues>,
    pub remote: Arc<RemoteRouters>,
    pub subscriptions: Arc<Subscriptions>,
    pub topics: Arc<DefinedTopics>,
    pub tree: Arc<TopicTree>,
    pub events: Arc<NetworkEvents>,
    pub named_queues: Arc<NamedQueues>,
    pub queues: Arc<Queues>,
    pub logins: Arc<Logins>,
    pub connections: Arc<ConnectedClients>,
    authorizer: Arc<Authorizer>,
    config: Arc<CurrentConfig>,
    upkeep: Upkeep,
}

impl Broker {
    /// Recovers from the store without reading a message, and puts `config` into force. When it
    /// returns, every durable gets what is published.
    pub fn open(store: Arc<Store>, config: Arc<Config>) -> Result<Arc<Self>, StoreError> {
        let broker = Self::assemble(store, config.clone());
        broker.catalog.recover(&config)?;
        let mut transactions = TransactionRecovery::start(&broker.clients.transactions)?;
        broker.queues.recover(|queue, definition| {
            transactions.claim_from(&queue)?;
            broker.connect_recovered(queue, definition)
        })?;
        broker.clients.branches.restore(transactions.finish())?;
        broker.clients.resends.recover()?;
        broker.subscriptions.bindings.recover()?;
        broker.subscriptions.sessions.recover()?;
        broker.retained.recover()?;
        broker.pipeline.scheduled.recover()?;
        broker.topics.recover()?;
        broker.remote.recover()?;
        broker.pipeline.accepted_ids.recover()?;
        broker.configure(config);
        broker.cluster.recover()?;
        Ok(Arc::new(broker))
    }

    /// Makes the empty parts, from the bottom up.
    fn assemble(store: Arc<Store>, config: Arc<Config>) -> Self {
        let authorizer = Arc::new(Authorizer::new(config.clone()));
        let config = Arc::new(CurrentConfig::new(config));
        let logins = Arc::new(Logins::new(config.clone(), authorizer.clone()));
        let connections = Arc::new(ConnectedClients::default());
        let context = QueueContext::new(store.clone(), authorizer.clone());
        let queues = Arc::new(Queues::new(context, config.clone()));
        let named_queues = Arc::new(NamedQueues::new(queues.clone(), config.clone()));
        let (events, tree) = (Arc::new(NetworkEvents::default()), Arc::new(TopicTree::default()));
        let topics = Arc::new(DefinedTopics::new(
            store.clone(),
            config.clone(),
            tree.clone(),
            events.clone(),
        ));
        let clocks = Arc::new(Clocks::new(&config.get(), store.clone(), events.clone()));
        let remote = Arc::new(RemoteRouters::new(
            tree.clone(),
            queues.clone(),
            config.clone(),
            clocks.clone(),
        ));
        let subscriptions = Arc::new(Subscriptions::new(
            SubscriptionIndex {
                tree: tree.clone(),
                events: events.clone(),
                authorizer: authorizer.clone(),
                clocks: clocks.clone(),
            },
            queues.clone(),
            named_queues.clone(),
            logins.clone(),
            remote.clone(),
        ));
        let retained =
            Arc::new(RetainedValues::new(queues.clone(), config.clone(), events.clone()));
        let routes = RouteFinder {
            config: config.clone(),
            authorizer: authorizer.clone(),
            tree: tree.clone(),
            queues: queues.clone(),
            named_queues: named_queues.clone(),
            remote: remote.clone(),
            events: events.clone(),
            clocks,
            turn: 0.into(),
        };
        let pipeline = Arc::new(Pipeline::new(routes, retained.clone(), subscriptions.clone()));
        let transactions = Arc::new(Transactions::new(pipeline.clone()));
        let cluster = Arc::new(Cluster::new(pipeline.clone(), logins.clone(), connections.clone()));
        let clients = Arc::new(ClientApi {
            cluster: cluster.clone(),
            pipeline: pipeline.clone(),
            logins: logins.clone(),
            connections: connections.clone(),
            producers: Arc::new(Producers::new(store.clone())),
            branches: Arc::new(Branches::new(transactions.clone())),
            transactions,
            resends: Arc::new(Resends::new(store.clone())),
            directory: Arc::new(Directory {
                config: config.clone(),
                named_queues: named_queues.clone(),
                topics: topics.clone(),
                remote: remote.clone(),
                events: events.clone(),
                state: Default::default(),
            }),
            commits: Commits(store.clone(), cluster.confirmations.clone()),
        });
        Self {
            backlogs: Arc::new(Backlogs::new(pipeline.clone())),
            catalog: StoredCatalog::new(store, topics.clone(), subscriptions.clone()),
            upkeep: Upkeep::new(clients.clone()),
            clients,
            cluster,
            pipeline,
            retained,
            remote,
            subscriptions,
            topics,
            tree,
            events,
            named_queues,
            queues,
            logins,
            connections,
            authorizer,
            config,
        }
    }

    /// Hands a stored queue to the part that feeds it. Sessions find their queues themselves.
    fn connect_recovered(
        &self,
        queue: Arc<Queue>,
        definition: Recovered,
    ) -> Result<(), StoreError> {
        match (definition, queue.kind()) {
            (Recovered::Durable(record), _) => {
                self.subscriptions.durables.recover(queue, *record)?
            }
            (Recovered::Attributes(attributes), _) => self.named_queues.recover(queue, attributes),
            (_, QueueKind::DeadLetters) => {
                self.named_queues.recover(queue, QueueAttributes::default())
            }
            (_, QueueKind::Lane { router, root }) => {
                self.tree.root_or_new(root).lane(router, || queue.clone());
                self.events.note_lane(queue);
            }
            _ => {}
        }
        Ok(())
    }

    /// Puts a configuration into force, without losing a message or a client. The ticket covers the
    /// queues and durables that it declares.
    pub fn configure(&self, config: Arc<Config>) -> Ticket {
        let (context, budget_bytes) = (self.queues.context(), config.queues.memory_budget_bytes);
        context.budget.set_limit(budget_bytes);
        context.caches.follow_memory_budget(budget_bytes);
        self.config.replace(config.clone());
        self.named_queues.declare(&config);
        self.subscriptions.durables.declare(&config);
        self.remote.declare_static_subscriptions(&config);
        self.catalog.configure(config);
        self.events.note_reconfigured();
        self.store().journal().submit([], Urgency::Immediate)
    }

    /// Does one step of background work. Call it a few times a second, and sooner while it returns
    /// `true`, which means that there is more to do, or when [`Self::alarm`] asks for it.
    pub fn upkeep(&self, now: Now) -> Result<bool, StoreError> {
        self.upkeep.step(now)
    }

    pub fn alarm(&self) -> &Alarm {
        &self.queues.context().alarm
    }

    /// Deletes a named queue with its messages, and disconnects its consumers. It fails if the file
    /// declares the queue, if a binding feeds it, or if it takes another queue's dead letters.
    pub fn delete_named_queue(&self, name: &str) -> Result<Ticket, BrokerError> {
        self.named_queues.check_change(name, None)?;
        self.named_queues.check_takes_no_dead_letters(name)?;
        let pattern = QueueAddress { name, router: None }.pattern();
        self.subscriptions.bindings.unless_bound(name, || {
            self.named_queues.remove(name, || self.tree.invalidate_matching(&pattern))
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.get()
    }

    /// The access rules that are in force.
    pub fn rules(&self) -> Arc<Rules> {
        self.authorizer.rules()
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.queues.context().store
    }
}
