//! What a connection does with the session that it has open.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Poll, Waker};

use super::Sessions;
use super::filter::{SessionFilter, store_key};
use super::state::{DisconnectSignal, Entry, Groups, State, coverage_of};
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::access::{ConnectionSlot, DeliveryCheck};
use crate::broker::queue::{Closed, Consumer, Queue};
use crate::broker::subscriptions::ownership::Ownership;
use crate::message::Now;
use crate::store::{Mutation, Ticket, Urgency};
use crate::topic::Pattern;

const MAX_FILTERS: usize = 100_000;

/// Why a filter was not added or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("a session has at most {MAX_FILTERS} filters")]
    TooMany,
    #[error("there is no such filter, or the session has been deleted")]
    Missing,
}

/// A connection's hold on its session. It must end in [`Sessions::detach`].
pub struct Attachment {
    pub identity: Arc<Identity>,
    pub queue: Arc<Queue>,
    pub(super) ownership: Ownership,
    pub(super) slot: Option<ConnectionSlot>,
    pub(super) check: Arc<DeliveryCheck>,
    pub(super) disconnect: Arc<DisconnectSignal>,
}

impl Attachment {
    /// Ready when the connection has to end, because the session was taken over or deleted.
    pub fn poll_disconnect(&self, waker: &Waker) -> Poll<Closed> {
        self.disconnect.poll(waker)
    }

    /// Set when the session has got filters from an older one on another member of the cluster.
    pub fn has_new_filters(&self) -> &AtomicBool {
        &self.disconnect.has_new_filters
    }

    /// `None` if the session has been deleted, even if the client has a newer one.
    fn entry<'a>(&self, state: &'a mut State) -> Option<(&'a mut Entry, &'a mut Groups)> {
        let entry = state.by_client.get_mut(&self.identity.client)?;
        (entry.queue.id() == self.queue.id()).then_some((entry, &mut state.groups))
    }
}

impl Sessions {
    pub(in crate::broker) fn filters(&self, session: &Attachment) -> Vec<SessionFilter> {
        let mut state = self.lock();
        let filters =
            session.entry(&mut state).into_iter().flat_map(|(entry, _)| entry.filters.values());
        filters.map(|(filter, _)| filter.clone()).collect()
    }

    /// A consumer of the shared group that `filter` belongs to.
    pub(in crate::broker) fn join_group(
        &self,
        session: &Attachment,
        filter: &SessionFilter,
    ) -> Option<Consumer> {
        let mut state = self.lock();
        let (_, groups) = session.entry(&mut state)?;
        let queue = &groups.get(&filter.key())?.subscription.queue;
        Some(queue.attach().with_check(session.check.clone()))
    }

    /// Adds or replaces a filter. Returns whether it is new, and the ticket of the change.
    pub(in crate::broker) fn subscribe(
        &self,
        session: &Attachment,
        filter: SessionFilter,
    ) -> Result<(bool, Ticket), FilterError> {
        let mut state = self.lock();
        let (entry, groups) = session.entry(&mut state).ok_or(FilterError::Missing)?;
        let (old, durable) = (entry.filters.get(&filter.key()), session.queue.is_stored());
        // Many clients subscribe again whenever they connect. That needs only the right to resume.
        let is_unchanged = old.is_some_and(|(old, _)| {
            (old.options, old.no_local) == (filter.options, filter.no_local)
        });
        let action =
            if is_unchanged && durable { Action::Resume } else { Action::Subscribe { durable } };
        let target = Target::Pattern(&filter.pattern);
        self.index.authorizer.authorize(&session.identity, action, target)?;
        if entry.filters.len() >= MAX_FILTERS && old.is_none() {
            return Err(FilterError::TooMany);
        }
        let is_new = old.is_none();
        Ok((is_new, self.start_filter(groups, entry, filter, Urgency::Immediate)))
    }

    /// Stores the filter's `replaying` flag, if the session still has the filter.
    pub(in crate::broker) fn store_replaying(
        &self,
        session: &Attachment,
        filter: &SessionFilter,
        replaying: bool,
    ) -> Ticket {
        let mut state = self.lock();
        let found =
            session.entry(&mut state).and_then(|(entry, _)| entry.filters.get_mut(&filter.key()));
        let Some((stored, subscription)) = found else { return Ticket::default() };
        stored.replaying = replaying;
        let put = stored.put(session.queue.id(), coverage_of(subscription).map(Arc::as_ref));
        self.store(&session.queue, put, Urgency::Immediate)
    }

    pub(in crate::broker) fn unsubscribe(
        &self,
        session: &Attachment,
        group: Option<Arc<str>>,
        pattern: Pattern,
    ) -> Result<Ticket, FilterError> {
        if session.ownership == Ownership::Guest {
            let target = Target::Pattern(&pattern);
            self.index.authorizer.authorize(&session.identity, Action::Remove, target)?;
        }
        let (mut state, key) = (self.lock(), (group, pattern));
        let (entry, groups) = session.entry(&mut state).ok_or(FilterError::Missing)?;
        let (_, subscription) = entry.filters.remove(&key).ok_or(FilterError::Missing)?;
        let delete = Mutation::Delete(store_key(session.queue.id(), &key));
        let ticket = self.store(&session.queue, delete, Urgency::Immediate);
        self.remove_filter(groups, &session.identity.client, &key, subscription);
        Ok(ticket)
    }

    pub(in crate::broker) fn discard_will(&self, session: &Attachment) {
        if let Some((entry, _)) = session.entry(&mut self.lock()) {
            entry.record.will = None;
        }
    }

    /// Only the session's owner can change its expiry.
    pub(in crate::broker) fn merged_records(&self, session: &Attachment) -> Vec<bytes::Bytes> {
        session
            .entry(&mut self.lock())
            .map(|(entry, _)| entry.record.merged_records.clone())
            .unwrap_or_default()
    }

    pub(in crate::broker) fn drop_merged_records(&self, session: &Attachment, count: usize) {
        if let Some((entry, _)) = session.entry(&mut self.lock()) {
            entry.record.merged_records.drain(..count);
            self.store_record(entry, Urgency::Lazy);
        }
    }

    pub(in crate::broker) fn set_expiry(&self, session: &Attachment, seconds: u32) {
        if let Some((entry, _)) = session.entry(&mut self.lock())
            && session.ownership == Ownership::Owner
        {
            entry.record.expiry_seconds = seconds;
        }
    }

    /// Ends the connection's hold, which starts the session's expiry and its will's delay.
    pub(in crate::broker) fn detach(&self, session: &mut Attachment, now: Now) {
        // The slot goes first, since a successor that is woken below may need it.
        session.slot = None;
        let mut state = self.lock();
        match session.entry(&mut state) {
            Some((entry, _)) => {
                entry.connection = None;
                entry.successors.drain(..).for_each(Waker::wake);
                self.run_timer(&mut state, &session.identity.client, now);
            }
            // The protocol may have stored more records since the session was deleted.
            None => self.delete_records(&session.queue),
        }
    }
}
