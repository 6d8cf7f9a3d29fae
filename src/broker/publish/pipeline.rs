//! What all publishers share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use super::cache::PublishCaches;
use super::dead_letters::DeadLetters;
use super::duplicates::AcceptedIds;
use super::plan::PublishCounters;
use super::route::RouteFinder;
use crate::access::Identity;
use crate::broker::budget::Budget;
use crate::broker::lock::{Mutex, StripedLock, rank};
use crate::broker::retained::RetainedValues;
use crate::broker::scheduled::ScheduledMessages;
use crate::broker::subscriptions::Subscriptions;
use crate::store::{Store, Ticket};
use crate::topic::TopicBuf;

/// The shared state of the publish path. Each publisher runs the stages on its own task.
pub struct Pipeline {
    pub scheduled: ScheduledMessages,
    pub(in crate::broker) routes: RouteFinder,
    pub(in crate::broker) dead_letters: DeadLetters,
    pub(in crate::broker) retained: Arc<RetainedValues>,
    pub(in crate::broker) subscriptions: Arc<Subscriptions>,
    pub(in crate::broker) accepted_ids: AcceptedIds,
    pub(super) caches: PublishCaches,
    pub(super) counters: PublishCounters,
    /// A publication holds this for each queue that has a limit, so that the limit is exact.
    pub(super) admission: StripedLock<{ rank::ADMISSION }>,
    /// Covers every will that has been published.
    pub(super) last_will: Mutex<Ticket, { rank::WILLS }>,
    /// The lanes from other routers that wait for free disk space.
    waiting_for_disk: Mutex<Vec<Waker>, { rank::LEAF }>,
}

impl Pipeline {
    pub(in crate::broker) fn new(
        routes: RouteFinder,
        retained: Arc<RetainedValues>,
        subscriptions: Arc<Subscriptions>,
    ) -> Self {
        let dead_letters = DeadLetters {
            queues: routes.queues.clone(),
            named_queues: routes.named_queues.clone(),
        };
        let (caches, counters, admission, last_will, waiting_for_disk) = Default::default();
        Self {
            scheduled: ScheduledMessages::new(routes.queues.clone()),
            accepted_ids: AcceptedIds::new(routes.queues.context().store.clone()),
            routes,
            dead_letters,
            retained,
            subscriptions,
            caches,
            counters,
            admission,
            last_will,
            waiting_for_disk,
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.routes.queues.context().store
    }

    pub(super) fn budget(&self) -> &Arc<Budget> {
        &self.routes.queues.context().budget
    }

    /// The messages accepted since the start, and how many of those nobody wanted.
    pub fn published_and_unmatched(&self) -> (u64, u64) {
        let PublishCounters { accepted, unmatched } = &self.counters;
        (accepted.load(Ordering::Relaxed), unmatched.load(Ordering::Relaxed))
    }

    /// The connected clients that have published on each topic, as far back as their caches go.
    pub fn publishers_by_topic(&self) -> BTreeMap<TopicBuf, Vec<Arc<Identity>>> {
        self.caches.publishers_by_topic()
    }

    pub(in crate::broker) fn clear_idle_caches(&self) {
        self.caches.clear_idle();
    }

    pub(super) fn wake_when_disk_has_room(&self, waker: &Waker) {
        let mut waiting = self.waiting_for_disk.lock();
        if !waiting.iter().any(|other| other.will_wake(waker)) {
            waiting.push(waker.clone());
        }
    }

    /// Wakes the lanes that wait for disk space, if there is some now.
    pub(in crate::broker) fn check_disk(&self) {
        if self.store().has_room() {
            let waiting = std::mem::take(&mut *self.waiting_for_disk.lock());
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}
