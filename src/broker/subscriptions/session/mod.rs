//! Sessions: one queue for each MQTT client, fed by many filters, with an expiry and a will.
//!
//! A session has at most one connection. A new connection waits until the old one has ended, so
//! the records that a protocol keeps for a session have one writer.
//!
//! This part publishes nothing. It collects the wills that are due, and its callers publish them.

mod attachment;
mod cluster;
mod creation;
mod filter;
mod groups;
mod opening;
mod record;
mod state;
mod will;

use std::iter::Peekable;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use prost::Message;

pub use attachment::{Attachment, FilterError};
pub use creation::NewSession;
pub use filter::SessionFilter;
pub use opening::{Opened, SessionError, SessionRequest};
pub use record::{NEVER_EXPIRES, RecordPart, part_key};
pub use will::Will;

use super::index::SubscriptionIndex;
use super::subscription::{Subscription, SubscriptionSpec};
use super::usage::Usage;
use crate::broker::access::Logins;
use crate::broker::error::BrokerError;
use crate::broker::lineage::Coverage;
use crate::broker::lock::{Mutex, MutexGuard, rank};
use crate::broker::queue::{Closed, Queue, QueueKind, Queues};
use crate::message::{Millis, Now, Uptime};
use crate::names::ClientId;
use crate::store::{Key, Mutation, QueueId, Space, StoreError, Ticket, Urgency};
use filter::{Covered, FilterKey};

use record::{SessionRecord, session_key};
use state::{Entry, Groups, State, coverage_of};

/// How many sessions one step of upkeep looks at, so that other clients pass between the steps.
const EXPIRY_STEP_SESSIONS: usize = 512;

/// Reads on to the end of one session's record and filters. Sessions must be asked for in the order of
/// their queues.
fn read_next(
    stored: &mut Peekable<impl Iterator<Item = Result<(Key, Bytes), StoreError>>>,
    queue: QueueId,
) -> Result<(SessionRecord, Vec<Covered>), StoreError> {
    let (mut record, mut filters) = (SessionRecord::default(), Vec::new());
    let (main, keys) =
        (part_key(queue, RecordPart::Session), part_key(queue, RecordPart::Filter).prefix_range());
    while let Some(next) =
        stored.next_if(|next| !next.as_ref().is_ok_and(|(key, _)| *key >= keys.end))
    {
        let (key, value) = next?;
        if key == main {
            record = SessionRecord::decode(value)?;
        } else if keys.contains(&key) {
            filters.push(SessionFilter::read(Message::decode(value)?)?);
        }
    }
    Ok((record, filters))
}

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
                let group =
                    state.groups.entry(key).or_insert(self.start_group(queue.clone(), pattern));
                // The cluster says otherwise once it has read what the other members announced.
                group.is_used_elsewhere = self.index.clocks.is_member;
            }
        }
        let mut stored = store.pages(Key::new(Space::Session).prefix_range()).peekable();
        for queue in &queues {
            let QueueKind::Session { client, .. } = queue.kind() else { continue };
            let (record, filters) = read_next(&mut stored, queue.id())?;
            queue.set_owner(record.owner.clone().of_client(client));
            if record.opening().has_moved {
                queue.mark_as_moved();
            }
            let mut entry = Entry::new(queue.clone(), record);
            for filter in filters {
                self.add_filter(&mut state.groups, &mut entry, filter);
            }
            if queue.has_moved() {
                state.departed.insert(queue.id(), entry);
            } else {
                state.timers.insert((Uptime::LONG_AGO, client.clone()));
                state.by_client.insert(client.clone(), entry);
            }
        }
        self.end_unused_groups(&mut state.groups);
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
        Some(self.discard(&mut state.groups, *entry, reason))
    }

    /// Deletes the records, the filters and the queue of a session that is no longer listed.
    fn discard(&self, groups: &mut Groups, entry: Entry, reason: Closed) -> Ticket {
        // A crash before the queue is deleted leaves a session with no record. That expires at once.
        self.delete_records(&entry.queue);
        for (key, (_, subscription)) in entry.filters.into_entries() {
            self.remove_filter(groups, &entry.queue.owner().client, &key, subscription);
        }
        self.queues.delete(&entry.queue, reason)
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

    /// Adds and stores a filter that a client or an administrator asks for.
    fn start_filter(
        &self,
        groups: &mut Groups,
        entry: &mut Entry,
        filter: SessionFilter,
        urgency: Urgency,
    ) -> Ticket {
        let (clocks, is_gated) = (&self.index.clocks, entry.record.opening().is_gated);
        clocks.advance(|clock| {
            let coverage = match entry.filters.get(&filter.key()) {
                Some((_, old)) => coverage_of(old).cloned(),
                None => (clock.filter(|_| filter.group.is_none()))
                    .map(|clock| Coverage::starting(clocks.me, clock, is_gated).into()),
            };
            let put = filter.put(entry.queue.id(), coverage.as_deref());
            self.add_filter(groups, entry, (filter, coverage));
            self.store(&entry.queue, put, urgency)
        })
    }

    /// Adds a filter, or replaces the one with its group and pattern.
    fn add_filter(&self, groups: &mut Groups, entry: &mut Entry, (filter, coverage): Covered) {
        let (key, pattern) = (filter.key(), filter.pattern.clone());
        let subscription = match filter.group {
            None => {
                let spec = SubscriptionSpec { pattern, selector: None, no_local: filter.no_local };
                let subscription = Subscription::new(spec, entry.queue.clone())
                    .with_options(filter.options)
                    .with_usage(Usage { coverage, ..Usage::default() });
                Some(self.index.insert(subscription))
            }
            Some(_) => {
                let new_members = usize::from(entry.filters.get(&key).is_none());
                self.enter_group(groups, &key, entry.queue.owner(), new_members);
                None
            }
        };
        let replaced = entry.filters.insert(key, (filter, subscription.clone()));
        if let (Some((_, Some(old))), Some(new)) = (&replaced, &subscription) {
            self.index.remove_replaced(old, new);
        }
    }

    /// Undoes `add_filter`, for a filter that has been taken out of its session.
    fn remove_filter(
        &self,
        groups: &mut Groups,
        client: &ClientId,
        key: &FilterKey,
        subscription: Option<Arc<Subscription>>,
    ) {
        match subscription {
            Some(subscription) => self.index.remove(&subscription),
            None => self.exit_group(groups, key, client),
        }
    }
}
