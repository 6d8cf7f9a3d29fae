//! Sessions: one queue for each MQTT client, fed by many filters, with an expiry and a will.
//!
//! A session has at most one connection. A new connection waits until the old one has ended, so
//! the records that a protocol keeps for a session have one writer.
//!
//! This part publishes nothing. It collects the wills that are due, and its callers publish them.

mod attachment;
mod creation;
mod filter;
mod opening;
mod record;
mod state;
mod will;

use std::sync::Arc;
use std::task::Waker;

pub use attachment::{Attachment, FilterError};
pub use creation::NewSession;
pub use filter::SessionFilter;
pub use opening::{Opened, SessionError, SessionRequest};
pub use record::{NEVER_EXPIRES, RecordPart, part_key};
pub use will::Will;

use super::index::SubscriptionIndex;
use super::subscription::{FilterOptions, Subscription, SubscriptionSpec};
use crate::broker::access::Logins;
use crate::broker::error::BrokerError;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::{Closed, Queue, QueueKind, Queues};
use crate::message::{Millis, Now, Uptime};
use crate::names::ClientId;
use crate::store::{Mutation, StoreError, Ticket, Urgency};
use crate::topic::Pattern;
use filter::FilterKey;
use record::{SessionRecord, session_key};
use state::{Entry, Group, Groups, State};

/// How many sessions one step of upkeep looks at, so that other clients pass between the steps.
const EXPIRY_STEP_SESSIONS: usize = 512;

/// All the sessions and shared groups of a router.
pub struct Sessions {
    index: Arc<SubscriptionIndex>,
    queues: Arc<Queues>,
    logins: Arc<Logins>,
    state: Mutex<State, { rank::SESSIONS }>,
}

impl Sessions {
    pub(super) fn new(
        index: Arc<SubscriptionIndex>,
        queues: Arc<Queues>,
        logins: Arc<Logins>,
    ) -> Self {
        Self { index, queues, logins, state: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State, { rank::SESSIONS }> {
        self.state.lock()
    }

    /// Deletes a session with its messages, and disconnects its client with `reason`.
    pub fn delete(&self, client: &ClientId, reason: Closed) -> Result<Ticket, BrokerError> {
        self.end(&mut self.lock(), client, reason).ok_or_else(|| {
            BrokerError::NotFound(format!("session of the client {:?}", client.as_str()))
        })
    }

    /// Takes the wills that have become due. The caller must publish them.
    pub(in crate::broker) fn take_due_wills(&self) -> Vec<(ClientId, Will)> {
        std::mem::take(&mut self.lock().due_wills)
    }

    /// Ends some of the sessions that have expired, and returns whether more are due.
    pub(in crate::broker) fn expire(&self, now: Now) -> bool {
        let mut state = self.lock();
        let next =
            |state: &State| state.timers.first().filter(|(due, _)| *due <= now.uptime).cloned();
        for _ in 0..EXPIRY_STEP_SESSIONS {
            let Some(timer) = next(&state) else { break };
            state.timers.remove(&timer);
            self.run_timer(&mut state, &timer.1, now);
        }
        next(&state).is_some()
    }

    /// Rebuilds the sessions and groups from their recovered queues and their records.
    pub(in crate::broker) fn recover(&self) -> Result<(), StoreError> {
        let (state, store) = (&mut *self.lock(), &self.queues.context().store);
        let queues = self.queues.all();
        for queue in &queues {
            if let QueueKind::Shared { group, pattern } = queue.kind() {
                let key = (Some(group.clone()), pattern.clone());
                state.groups.insert(key, self.start_group(queue.clone(), pattern));
            }
        }
        for queue in &queues {
            let QueueKind::Session { client, .. } = queue.kind() else { continue };
            let record: SessionRecord =
                store.record(&part_key(queue.id(), RecordPart::Session))?.unwrap_or_default();
            state.timers.insert((Uptime::LONG_AGO, client.clone()));
            queue.set_owner(record.owner.clone().of_client(client));
            let mut entry = Entry::new(queue.clone(), record);
            for filter in SessionFilter::load_all(store, queue.id())? {
                self.add_filter(&mut state.groups, &mut entry, filter);
            }
            state.by_client.insert(client.clone(), entry);
        }
        for (_, group) in state.groups.extract_if(.., |_, group| group.members == 0) {
            self.end_group(&group);
        }
        Ok(())
    }

    /// Gives a mutation to the journal, unless the session that has `queue` is not stored.
    fn store(&self, queue: &Queue, mutation: Mutation, urgency: Urgency) -> Ticket {
        if queue.is_stored() {
            self.queues.context().store.journal().submit([mutation], urgency)
        } else {
            Ticket::default()
        }
    }

    fn store_record(&self, entry: &Entry, urgency: Urgency) -> Ticket {
        let put = Mutation::put(part_key(entry.queue.id(), RecordPart::Session), &entry.record);
        self.store(&entry.queue, put, urgency)
    }

    fn delete_records(&self, queue: &Queue) {
        self.store(queue, Mutation::DeletePrefix(session_key(queue.id())), Urgency::Lazy);
    }

    /// `None` if the client has no session.
    fn end(&self, state: &mut State, client: &ClientId, reason: Closed) -> Option<Ticket> {
        let mut entry = state.by_client.remove(client)?;
        state.timers.remove(&(entry.due(), client.clone()));
        state.due_wills.extend(entry.record.will.take().map(|will| (client.clone(), *will)));
        entry.disconnect(reason.clone());
        entry.successors.drain(..).for_each(Waker::wake);
        // A crash before the queue is deleted leaves a session with no record. That expires at once.
        self.delete_records(&entry.queue);
        for (key, (_, subscription)) in std::mem::take(&mut entry.filters) {
            self.remove_filter(&mut state.groups, client, &key, subscription);
        }
        Some(self.queues.delete(&entry.queue, reason))
    }

    /// For a session with no connection: ends it or releases its will if that is due, and sets its
    /// timer again.
    fn run_timer(&self, state: &mut State, client: &ClientId, now: Now) {
        let Some(entry) = state.by_client.get_mut(client).filter(|entry| entry.due() <= now.uptime)
        else {
            return;
        };
        state.timers.remove(&(entry.due(), client.clone()));
        let mut has_changed = entry.record.left_ms.is_none();
        let left_ms = *entry.record.left_ms.get_or_insert(now.wall.0);
        entry.left.get_or_insert(now.uptime_of(Millis(left_ms)));
        if entry.after_leaving(entry.record.expiry_seconds) <= now.uptime {
            self.end(state, client, Closed::Deleted);
            return;
        }
        if entry.due() <= now.uptime {
            state.due_wills.extend(entry.record.will.take().map(|will| (client.clone(), *will)));
            has_changed = true;
        }
        state.timers.insert((entry.due(), client.clone()));
        if has_changed {
            self.store_record(entry, Urgency::Lazy);
        }
    }

    /// Adds a filter, or replaces the one with its group and pattern. Returns whether it is new.
    fn add_filter(&self, groups: &mut Groups, entry: &mut Entry, filter: SessionFilter) -> bool {
        let (key, pattern) = (filter.key(), &filter.pattern);
        let subscription = match &filter.group {
            None => {
                let no_local = filter.no_local;
                let spec = SubscriptionSpec { pattern: pattern.clone(), selector: None, no_local };
                let subscription = Subscription::new(spec, entry.queue.clone());
                Some(self.index.insert(subscription.with_options(filter.options)))
            }
            Some(name) => {
                let group = groups.entry(key.clone()).or_insert_with(|| {
                    let kind = QueueKind::Shared { group: name.clone(), pattern: pattern.clone() };
                    self.start_group(self.queues.create(kind, None), pattern)
                });
                group.members += usize::from(!entry.filters.contains_key(&key));
                group.subscription.queue.set_owner(entry.queue.owner());
                self.index.tree.invalidate_matching(pattern);
                None
            }
        };
        let replaced = entry.filters.insert(key, (filter, subscription.clone()));
        if let (Some((_, Some(old))), Some(new)) = (&replaced, &subscription) {
            self.index.remove_replaced(old, new);
        }
        replaced.is_none()
    }

    /// Undoes `add_filter`, for a filter that has been taken out of its session.
    fn remove_filter(
        &self,
        groups: &mut Groups,
        client: &ClientId,
        key: &FilterKey,
        subscription: Option<Arc<Subscription>>,
    ) {
        if let Some(subscription) = subscription {
            self.index.remove(&subscription);
        } else if let Some(group) = groups.get_mut(key) {
            group.members -= 1;
            group.subscription.queue.remove_owner(client);
            self.index.tree.invalidate_matching(&key.1);
            if group.members == 0 {
                self.end_group(group);
                groups.remove(key);
            }
        }
    }

    fn start_group(&self, queue: Arc<Queue>, pattern: &Pattern) -> Group {
        let spec = SubscriptionSpec { pattern: pattern.clone(), selector: None, no_local: false };
        let options = FilterOptions { qos: 1, ..FilterOptions::default() };
        let subscription = self.index.insert(Subscription::new(spec, queue).with_options(options));
        Group { subscription, members: 0 }
    }

    fn end_group(&self, group: &Group) {
        self.index.remove(&group.subscription);
        self.queues.delete(&group.subscription.queue, Closed::Deleted);
    }
}
