//! All that the sessions' lock guards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::filter::{FilterKey, SessionFilter};
use super::record::{NEVER_EXPIRES, SessionRecord};
use super::will::Will;
use crate::broker::lock::{Mutex, rank};
use crate::broker::queue::{Closed, Queue};
use crate::broker::subscriptions::subscription::Subscription;
use crate::message::Uptime;
use crate::names::ClientId;

/// Tells a session's connection that it has to end, and why.
#[derive(Default)]
pub struct DisconnectSignal(Mutex<(Option<Closed>, Option<Waker>), { rank::LEAF }>);

impl DisconnectSignal {
    fn raise(&self, reason: Closed) {
        let (first_reason, waker) = &mut *self.0.lock();
        first_reason.get_or_insert(reason);
        waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn poll(&self, waker: &Waker) -> Poll<Closed> {
        let (reason, stored) = &mut *self.0.lock();
        if !stored.as_ref().is_some_and(|stored| stored.will_wake(waker)) {
            *stored = Some(waker.clone());
        }
        reason.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

/// One session.
pub struct Entry {
    pub queue: Arc<Queue>,
    pub record: SessionRecord,
    /// When the connection ended. Unset while there is one, and after a restart until upkeep has
    /// computed it from the record.
    pub left: Option<Uptime>,
    /// Each filter has its own subscription, unless it belongs to a shared group.
    pub filters: BTreeMap<FilterKey, (SessionFilter, Option<Arc<Subscription>>)>,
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

/// An MQTT shared subscription. It lasts as long as it has a member.
pub struct Group {
    pub subscription: Arc<Subscription>,
    pub members: usize,
}

pub type Groups = BTreeMap<FilterKey, Group>;

#[derive(Default)]
pub struct State {
    /// Boxed, since half the places in a B-tree's nodes are empty.
    pub by_client: BTreeMap<ClientId, Box<Entry>>,
    pub groups: Groups,
    /// The sessions with no connection, by when each is due.
    pub timers: BTreeSet<(Uptime, ClientId)>,
    /// Wills wait here until the lock is released, since publishing one can end a session.
    pub due_wills: Vec<(ClientId, Will)>,
}

impl State {
    pub fn subscriptions(&self) -> impl Iterator<Item = Arc<Subscription>> + '_ {
        let of_sessions = self.by_client.values().flat_map(|entry| entry.subscriptions());
        of_sessions.chain(self.groups.values().map(|group| &group.subscription)).cloned()
    }
}
