//! The registry of all of a broker's queues. Only it creates and deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Queue;
use super::closed::Closed;
use super::context::QueueContext;
use super::definition::{Definition, DurableRecord, Recovered};
use super::failures::FailureRecord;
use super::held::HeldDeliveries;
use super::in_doubt::{any_depth_key, queues_with_any_depth};
use super::kind::QueueKind;
use super::limits::Limits;
use super::pause::PausedNames;
use super::state::SetAsideCause;
use crate::access::Identity;
use crate::broker::drops::Drops;
use crate::broker::lock::{Mutex, rank};
use crate::broker::settings::CurrentConfig;
use crate::config::Config;
use crate::names::RouterName;
use crate::store::{Mutation, QueueId, StoreError, Ticket, Urgency};

#[derive(Default)]
struct Registered {
    by_id: BTreeMap<QueueId, Arc<Queue>>,
    lanes: BTreeMap<(RouterName, QueueId), Arc<Queue>>,
    paused: PausedNames,
}

/// Every queue that exists, of whatever kind.
pub struct Queues {
    context: Arc<QueueContext>,
    config: Arc<CurrentConfig>,
    registered: Mutex<Registered, { rank::QUEUES }>,
}

impl Queues {
    pub(in crate::broker) fn new(context: QueueContext, config: Arc<CurrentConfig>) -> Self {
        Self { context: Arc::new(context), config, registered: Mutex::default() }
    }

    /// Registers the stored queues without reading a message. `connect` gets each in turn, with the
    /// rest of its definition, to make it reachable.
    pub(in crate::broker) fn recover(
        &self,
        mut connect: impl FnMut(Arc<Queue>, Recovered) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (store, mut mutations) = (&self.context.store, Vec::new());
        self.registered.lock().paused = PausedNames::read(store)?;
        let mut any_depth = queues_with_any_depth(store)?;
        for stored in store.queues::<Definition>() {
            let stored = stored?;
            let (kind, rest) = stored.definition.read()?;
            let queue = self.register(stored.id, kind, None);
            queue.any_depth.store(any_depth.remove(&stored.id), Ordering::Relaxed);
            mutations.extend(queue.recover(stored.backlogs, stored.attached));
            connect(queue, rest)?;
        }
        // These records are for queues that were not stored, or that an older version has deleted.
        mutations.extend(any_depth.into_iter().map(|id| Mutation::Delete(any_depth_key(id))));
        mutations.extend(self.forget_pauses_of_missing_queues());
        let mut failures = Vec::new();
        for (key, record) in FailureRecord::all(store)? {
            match self.get(record.queue()).filter(|queue| queue.recover_failures(&record)) {
                Some(queue) => failures.push((queue, record)),
                None => mutations.push(Mutation::Delete(key)),
            }
        }
        failures.iter().for_each(|(queue, record)| queue.recover_exhausted(record));
        store.journal().submit(mutations, Urgency::Immediate);
        Ok(())
    }

    fn forget_pauses_of_missing_queues(&self) -> Vec<Mutation> {
        let Registered { by_id, paused, .. } = &mut *self.registered.lock();
        let found = by_id.values().filter(|_| !paused.is_empty()).map(|queue| queue.name());
        let found = BTreeSet::from_iter(found);
        let missing =
            paused.names().filter(|name| !found.contains(*name) && !name.starts_with("rt$"));
        Vec::from_iter(missing.cloned()).iter().filter_map(|name| paused.set(name, false)).collect()
    }

    /// Stops or restarts delivery from the queues that have this name. A router's lanes stay paused
    /// while it has none. Any other queue's pause ends when the queue is deleted.
    pub fn set_paused(&self, name: &str, is_paused: bool) -> Ticket {
        let mut registered = self.registered.lock();
        for queue in registered.by_id.values().filter(|queue| queue.name() == name) {
            queue.set_paused(is_paused);
        }
        self.context
            .store
            .journal()
            .submit(registered.paused.set(name, is_paused), Urgency::Immediate)
    }

    /// Ends the pause of the name that a queue had before it moved, and returns whether there was one.
    pub(in crate::broker) fn take_pause(&self, queue: &Queue) -> bool {
        let change = self.registered.lock().paused.set(&queue.kind().queue_name(queue.id()), false);
        change
            .map(|change| self.context().store.journal().submit([change], Urgency::Lazy))
            .is_some()
    }

    /// The names that are paused, in order.
    pub fn paused_names(&self) -> Vec<String> {
        self.registered.lock().paused.names().cloned().collect()
    }

    pub(in crate::broker) fn context(&self) -> &QueueContext {
        &self.context
    }

    /// In the order of their creation.
    pub fn all(&self) -> Vec<Arc<Queue>> {
        self.registered.lock().by_id.values().cloned().collect()
    }

    pub fn lanes_to(&self, router: &RouterName) -> Vec<Arc<Queue>> {
        let ids = (router.clone(), QueueId(0))..=(router.clone(), QueueId(u64::MAX));
        self.registered.lock().lanes.range(ids).map(|(_, lane)| lane.clone()).collect()
    }

    pub fn lanes(&self) -> Vec<Arc<Queue>> {
        self.registered.lock().lanes.values().cloned().collect()
    }

    /// Those of the queues that still exist.
    pub(super) fn with_ids(&self, ids: impl IntoIterator<Item = QueueId>) -> Vec<Arc<Queue>> {
        let registered = self.registered.lock();
        ids.into_iter().filter_map(|id| registered.by_id.get(&id).cloned()).collect()
    }

    /// The ids of the earliest queues.
    pub(super) fn first_ids(&self, count: usize) -> Vec<QueueId> {
        self.registered.lock().by_id.keys().take(count).copied().collect()
    }

    pub fn get(&self, id: QueueId) -> Option<Arc<Queue>> {
        self.registered.lock().by_id.get(&id).cloned()
    }

    /// The drops of all queues together, deleted ones included.
    pub fn drops(&self) -> &Drops {
        &self.context.drops
    }

    /// How much of the memory budget messages take up.
    pub fn memory_used_bytes(&self) -> u64 {
        self.context.budget.used_bytes()
    }

    /// How much memory clients' topic caches take up, beside the budget.
    pub fn cache_used_bytes(&self) -> u64 {
        self.context.caches.used_bytes() as u64
    }

    pub fn memory_budget_bytes(&self) -> u64 {
        self.context.budget.limit_bytes()
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.context.budget.is_exhausted()
    }

    /// Creates a queue that is neither a durable nor a named queue. If the queue is stored, its
    /// definition enters the journal before any of its messages can.
    pub(in crate::broker) fn create(
        &self,
        kind: QueueKind,
        owner: Option<Arc<Identity>>,
    ) -> Arc<Queue> {
        let queue = self.create_undefined(kind, owner);
        if let Some(definition) = Definition::of_kind(queue.kind()) {
            let define = Mutation::DefineQueue(queue.id(), definition);
            self.context.store.journal().submit([define], Urgency::Lazy);
        }
        queue
    }

    /// Creates a queue and stores nothing. The caller must store the definition before it lets any
    /// message reach the queue.
    pub(in crate::broker) fn create_undefined(
        &self,
        kind: QueueKind,
        owner: Option<Arc<Identity>>,
    ) -> Arc<Queue> {
        self.register(QueueId(self.context.store.journal().take_seqs(1).0), kind, owner)
    }

    /// Stores a durable's definition, in place of any earlier one. Its messages stay.
    pub(in crate::broker) fn define_durable(&self, queue: &Queue, record: DurableRecord) {
        let define = Mutation::DefineQueue(queue.id(), Definition::of_durable(record));
        self.context.store.journal().submit([define], Urgency::Lazy);
    }

    fn register(&self, id: QueueId, kind: QueueKind, owner: Option<Arc<Identity>>) -> Arc<Queue> {
        // A reload sets the limits of every registered queue. It must not come between reading the
        // limits and registering, or this queue would keep the old ones.
        self.config.with(|config| {
            let queue = Arc::new(self.build(id, kind, config));
            owner.into_iter().for_each(|owner| queue.set_owner(owner));
            let mut registered = self.registered.lock();
            if !registered.paused.is_empty() && registered.paused.contains(&queue.name()) {
                queue.set_paused(true);
            }
            if let QueueKind::Lane { router, .. } = queue.kind() {
                registered.lanes.insert((router.clone(), id), queue.clone());
            }
            registered.by_id.insert(id, queue.clone());
            self.context.census.lock().active.insert(id);
            queue
        })
    }

    fn build(&self, id: QueueId, kind: QueueKind, config: &Config) -> Queue {
        let limits = Limits::from_controllers(&kind.queue_name(id), &config.queues).for_kind(&kind);
        Queue::new(self.context.clone(), id, kind, limits)
    }

    /// An empty queue that is neither registered nor stored, to ask what a new queue would do.
    pub(in crate::broker) fn hypothetical(&self, kind: QueueKind) -> Arc<Queue> {
        Arc::new(self.build(QueueId(0), kind, &self.config.get()))
    }

    /// Deletes a queue with its messages, and disconnects its consumers with `reason`.
    pub(in crate::broker) fn delete(&self, queue: &Queue, reason: Closed) -> Ticket {
        let mut registered = self.registered.lock();
        if let QueueKind::Lane { router, .. } = queue.kind() {
            registered.lanes.remove(&(router.clone(), queue.id()));
        }
        let ends_pause = registered.by_id.remove(&queue.id()).is_some()
            && !registered.paused.is_empty()
            && !queue.is_lane();
        if let Some(resume) =
            ends_pause.then(|| registered.paused.set(&queue.name(), false)).flatten()
        {
            self.context.store.journal().submit([resume], Urgency::Lazy);
        }
        drop(registered);
        let ticket = queue.delete(reason);
        self.context.census.lock().active.remove(&queue.id());
        ticket
    }

    /// Takes some messages that are set aside, all of one queue, for the caller to make dead
    /// letters. `None` if there are none.
    pub(in crate::broker) fn take_set_aside(&self) -> Option<(HeldDeliveries, SetAsideCause)> {
        loop {
            let id = self.context.set_aside.lock().pop_first()?;
            if let Some(taken) = self.get(id).and_then(|queue| queue.take_set_aside()) {
                return Some(taken);
            }
        }
    }
}
