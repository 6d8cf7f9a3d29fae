//! The broker's background work: scheduled messages, expiry, dead letters, and freeing what is no longer needed.
//!
//! Each call does a bounded amount of each job, so clients are served between the calls.

use std::sync::Arc;
use std::time::Duration;

use super::client::ClientApi;
use super::lock::{Mutex, rank};
use super::publish::Pipeline;
use super::queue::{Closed, ExpiryScan};
use super::sys_topics::SysTopics;
use crate::message::{Now, Uptime};
use crate::store::{Key, Mutation, QueueId, Space, StoreError, Ticket, Urgency};

const TICK_INTERVAL: Duration = Duration::from_secs(1);
const TICK_STEP_QUEUES: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const PRODUCER_INTERVAL: Duration = Duration::from_secs(3600);

/// When a periodic job last ran.
#[derive(Default)]
struct Periodic {
    last: Option<Uptime>,
}

impl Periodic {
    /// If this returns `true`, the job counts as having run now.
    fn is_due(&mut self, interval: Duration, now: Now) -> bool {
        let due = self.last.is_none_or(|last| now.uptime >= last + interval);
        self.last = if due { Some(now.uptime) } else { self.last };
        due
    }
}

#[derive(Default)]
struct State {
    /// Covers the last step's changes. The next step reads the store, so it waits for them.
    last_change: Ticket,
    tick: Periodic,
    /// Where the tick goes on among the queues, while one is under way.
    next_ticked: Option<QueueId>,
    notifications: Periodic,
    sweep: Periodic,
    producers: Periodic,
    /// Where the search for unused producers goes on, while one is under way.
    next_producer: Option<Key>,
    expiry: ExpiryScan,
    sys_topics: SysTopics,
}

/// Decides which background jobs are due, and has the parts do them.
pub struct Upkeep {
    pipeline: Arc<Pipeline>,
    clients: Arc<ClientApi>,
    state: Mutex<State, { rank::UPKEEP }>,
}

impl Upkeep {
    pub fn new(clients: Arc<ClientApi>) -> Self {
        Self { pipeline: clients.pipeline.clone(), clients, state: Mutex::default() }
    }

    /// Returns whether there is more to do at once.
    pub fn step(&self, now: Now) -> Result<bool, StoreError> {
        let (state, pipeline) = (&mut *self.state.lock(), &self.pipeline);
        let queues = &pipeline.routes.queues;
        let store = &queues.context().store;
        queues.run_timers(now);
        self.clients.connections.disconnect_expired(now.wall);
        pipeline.accepted_ids.note_time(now, &queues.context().alarm);
        if !store.journal().is_committed(state.last_change) {
            return Ok(true);
        }
        pipeline.check_disk();
        let has_due_messages = pipeline.release_due(now)?;
        let notification_interval = pipeline.routes.config.get().topics.notification_interval;
        if state.notifications.is_due(notification_interval, now) {
            pipeline.notify_of_absent_clients(now.wall);
        }
        state.sys_topics.step(pipeline, &self.clients.connections, now);
        if state.tick.is_due(TICK_INTERVAL, now) {
            self.tick(now);
            state.next_ticked.get_or_insert(QueueId(0));
        }
        state.next_ticked = state.next_ticked.and_then(|from| self.tick_queues(from, now));
        let has_due_sessions = pipeline.subscriptions.sessions.expire(now);
        pipeline.publish_due_wills(now.wall);
        let moved = pipeline.dead_letters.move_set_aside();
        state.last_change = state.last_change.max(moved.unwrap_or_default());
        let has_transactions = self.clients.transactions.upkeep();
        self.clients.resends.upkeep(now.uptime);
        let has_retained_work = pipeline.retained.upkeep(now)?;
        if state.sweep.is_due(SWEEP_INTERVAL, now) {
            pipeline.routes.tree.sweep(|lane| _ = queues.delete(lane, Closed::Deleted));
        }
        if state.producers.is_due(PRODUCER_INTERVAL, now) {
            state.next_producer.get_or_insert(Key::new(Space::Producer));
        }
        if let Some(from) = state.next_producer.take() {
            state.next_producer = self.clients.producers.forget_unused(from, now.wall)?;
        }
        let has_old_ids = pipeline.accepted_ids.forget_expired(&mut state.last_change)?;
        let has_garbage = store.has_garbage()?;
        if has_garbage {
            state.last_change = store.journal().submit([Mutation::Collect], Urgency::Lazy);
        }
        Ok(state.expiry.step(queues, now.wall, &mut state.last_change)?
            || moved.is_some()
            || has_due_messages
            || has_due_sessions
            || has_transactions
            || has_retained_work
            || has_old_ids
            || has_garbage
            || state.next_ticked.is_some()
            || state.next_producer.is_some())
    }

    /// The jobs that run once a second.
    fn tick(&self, now: Now) {
        let queues = &self.pipeline.routes.queues;
        queues.context().authorizer.reset_log_limit();
        self.clients.branches.tick(now.uptime);
        self.clients.directory.announce();
        if queues.context().caches.is_tight() {
            self.pipeline.clear_idle_caches();
        }
    }

    /// Ticks some of the active queues, and returns the id at which the others begin.
    fn tick_queues(&self, from: QueueId, now: Now) -> Option<QueueId> {
        let routes = &self.pipeline.routes;
        let (active, next) = routes.queues.active_from(from, TICK_STEP_QUEUES);
        let (quiet, busy): (Vec<_>, Vec<_>) =
            active.into_iter().partition(|queue| queue.may_retire());
        let (feeds, rules) =
            (self.pipeline.subscriptions.feeds_of(&quiet), routes.authorizer.rules());
        quiet.iter().for_each(|queue| queue.retire(feeds.max_messages(queue, &rules)));
        for queue in busy {
            if let Err(error) = queue.tick(now.wall) {
                tracing::error!(queue = ?queue.name(), "cannot expire messages: {error}");
            }
        }
        next
    }
}
