//! All that the sessions' lock guards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::filter::{FilterKey, SessionFilter};
use super::record::{NEVER_EXPIRES, SessionRecord};
use super::will::Will;
use crate::broker::lineage::Coverage;
use crate::broker::lock::{Mutex, rank};
use crate::broker::queue::{Closed, Queue, QueueKind};
use crate::broker::subscriptions::subscription::Subscription;
use crate::message::Uptime;
use crate::names::ClientId;
use crate::small_map::SmallMap;
use crate::store::QueueId;

/// Tells a session's connection that it has to end, and why, or that the session has new filters.
#[derive(Default)]
pub struct DisconnectSignal {
    state: Mutex<(Option<Closed>, Option<Waker>), { rank::LEAF }>,
    pub has_new_filters: AtomicBool,
}

impl DisconnectSignal {
    fn raise(&self, reason: Closed) {
        let (first_reason, waker) = &mut *self.state.lock();
        first_reason.get_or_insert(reason);
        waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn note_new_filters(&self) {
        self.has_new_filters.store(true, Ordering::Release);
        self.state.lock().1.take().into_iter().for_each(Waker::wake);
    }

    pub fn poll(&self, waker: &Waker) -> Poll<Closed> {
        let (reason, stored) = &mut *self.state.lock();
        if !stored.as_ref().is_some_and(|stored| stored.will_wake(waker)) {
            *stored = Some(waker.clone());
        }
        reason.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

pub fn coverage_of(subscription: &Option<Arc<Subscription>>) -> Option<&Arc<Coverage>> {
    subscription.as_ref()?.usage.coverage.as_ref()
}

/// One session.
pub struct Entry {
    pub queue: Arc<Queue>,
    pub record: SessionRecord,
    /// When the connection ended. Unset while there is one, and after a restart until upkeep has
    /// computed it from the record.
    pub left: Option<Uptime>,
    /// Each filter has its own subscription, unless it belongs to a shared group.
    pub filters: SmallMap<FilterKey, (SessionFilter, Option<Arc<Subscription>>)>,
    pub connection: Option<Arc<DisconnectSignal>>,
    /// The connections that wait for the present one to end.
    pub successors: Vec<Waker>,
}

impl Entry {
    pub fn new(queue: Arc<Queue>, record: SessionRecord) -> Box<Self> {
        let (left, filters, connection, successors) = Default::default();
        Box::new(Self { queue, record, left, filters, connection, successors })
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.filters.values().filter_map(|(_, subscription)| subscription.as_ref())
    }

    /// The moment that is `seconds` after the connection ended. If that end is not known yet, the
    /// moment is long past, so that upkeep looks at the session at once.
    pub fn after_leaving(&self, seconds: u32) -> Uptime {
        match self.left {
            None => Uptime::LONG_AGO,
            Some(_) if seconds == NEVER_EXPIRES => Uptime::NEVER,
            Some(left) => left + Duration::from_secs(seconds.into()),
        }
    }

    /// When a session with no connection next needs attention, for its will or for its expiry.
    pub fn due(&self) -> Uptime {
        let will_delay = self.record.will.as_ref().map_or(NEVER_EXPIRES, |will| will.delay_seconds);
        self.after_leaving(will_delay.min(self.record.expiry_seconds))
    }

    pub fn disconnect(&self, reason: Closed) {
        if let Some(connection) = &self.connection {
            connection.raise(reason);
        }
    }
}

/// An MQTT shared subscription. It lasts as long as it has a member anywhere in the cluster.
pub struct Group {
    pub subscription: Arc<Subscription>,
    /// How many sessions and other consumers it has on this router, by their client ids.
    pub members: BTreeMap<ClientId, usize>,
    pub is_used_elsewhere: bool,
}

pub type Groups = BTreeMap<FilterKey, Group>;

#[derive(Default)]
pub struct State {
    /// Boxed, since half the places in a B-tree's nodes are empty.
    pub by_client: BTreeMap<ClientId, Box<Entry>>,
    /// The sessions that have moved to another member of the cluster, and still pass messages on.
    pub departed: BTreeMap<QueueId, Box<Entry>>,
    pub groups: Groups,
    /// The sessions with no connection, by when each is due.
    pub timers: BTreeSet<(Uptime, ClientId)>,
    /// Wills wait here until the lock is released, since publishing one can end a session.
    pub due_wills: Vec<(ClientId, Will)>,
}

impl State {
    /// The subscriptions that feed the queue of a session or of a group.
    pub fn subscriptions_of(&self, queue: &Queue) -> Vec<Arc<Subscription>> {
        let found = match queue.kind() {
            QueueKind::Shared { group, pattern } => {
                let group = self.groups.get(&(Some(group.clone()), pattern.clone()));
                Vec::from_iter(group.map(|group| &group.subscription))
            }
            other => {
                let entry = other.client().and_then(|client| self.by_client.get(client));
                entry.into_iter().flat_map(|entry| entry.subscriptions()).collect()
            }
        };
        found.into_iter().filter(|own| own.queue.id() == queue.id()).cloned().collect()
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = Arc<Subscription>> + '_ {
        let entries = self.by_client.values().chain(self.departed.values());
        let of_sessions = entries.flat_map(|entry| entry.subscriptions());
        of_sessions.chain(self.groups.values().map(|group| &group.subscription)).cloned()
    }
}
