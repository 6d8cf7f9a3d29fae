//! A connection's hold on its session. Dropping it starts the session's expiry and its will's delay.

use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::feed::{Feed, feed_key};
use super::{Dismissal, Entry, Part, Sessions, part_key};
use crate::broker::queue::{Closed, Consumer, Queue};
use crate::broker::{Broker, Replay};
use crate::message::Millis;
use crate::names::ClientId;
use crate::store::{Key, Mutation, Pace, Ticket};
use crate::topic::Pattern;

const MAX_FEEDS: usize = 100_000;

pub struct Session {
    broker: Arc<Broker>,
    client: ClientId,
    queue: Arc<Queue>,
    /// Given up before the session is, so that its successor finds the messages returned.
    consumer: Option<Consumer>,
    dismissal: Arc<Mutex<Dismissal>>,
    /// The client had a session already.
    pub resumed: bool,
    /// Covers its opening, and all that earlier connections stored for it.
    pub ticket: Ticket,
    /// The time, for when it is dropped. Its holder keeps it current.
    pub now: Millis,
}

impl Session {
    pub(super) fn new(
        broker: Arc<Broker>,
        client: ClientId,
        consumer: Consumer,
        dismissal: Arc<Mutex<Dismissal>>,
        resumed: bool,
        ticket: Ticket,
        now: Millis,
    ) -> Self {
        Self {
            broker,
            client,
            queue: consumer.queue().clone(),
            consumer: Some(consumer),
            dismissal,
            resumed,
            ticket,
            now,
        }
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// The consumer of its queue. It must be dropped before the session is.
    pub fn take_consumer(&mut self) -> Option<Consumer> {
        self.consumer.take()
    }

    /// Ready when the connection must let go.
    pub fn poll_dismissed(&self, waker: &Waker) -> Poll<Closed> {
        let mut dismissal = self.dismissal.lock();
        if !dismissal.waker.as_ref().is_some_and(|own| own.will_wake(waker)) {
            dismissal.waker = Some(waker.clone());
        }
        dismissal.reason.clone().map_or(Poll::Pending, Poll::Ready)
    }

    /// Where a protocol may keep records that go when the session does. `None` if it is not stored.
    pub fn protocol_key(&self) -> Option<Key> {
        self.queue.is_stored().then(|| part_key(&self.queue, Part::Protocol))
    }

    /// `None` if the session has been deleted.
    fn with_entry<T>(
        &self,
        action: impl FnOnce(&mut Entry, &mut super::feed::Groups) -> T,
    ) -> Option<T> {
        let Sessions { by_client, groups, .. } = &mut *self.broker.sessions.lock();
        let entry =
            by_client.get_mut(&self.client).filter(|entry| entry.queue.id() == self.queue.id())?;
        Some(action(entry, groups))
    }

    pub fn feeds(&self) -> Vec<Feed> {
        self.with_entry(|entry, _| entry.feeds.values().map(|(feed, _)| feed.clone()).collect())
            .unwrap_or_default()
    }

    /// A consumer of the queue of a group that the session is in.
    pub fn join(&self, feed: &Feed) -> Option<Consumer> {
        self.with_entry(|_, groups| Some(groups.get(&feed.key())?.subscription.queue.attach()))?
    }

    /// Adds or replaces a feed. Returns whether it is new, and when the client may be told; or
    /// `None` if the session has as many as it may.
    pub fn subscribe(&self, feed: Feed) -> Option<(bool, Ticket)> {
        self.with_entry(|entry, groups| {
            if entry.feeds.len() >= MAX_FEEDS && !entry.feeds.contains_key(&feed.key()) {
                return None;
            }
            let put = feed.put(&self.queue);
            let is_new = self.broker.add_feed(groups, entry, feed);
            Some((is_new, self.broker.store_for(&self.queue, put, Pace::Prompt)))
        })?
    }

    /// `None` if it had no such feed.
    pub fn unsubscribe(&self, group: Option<Arc<str>>, pattern: Pattern) -> Option<Ticket> {
        self.with_entry(|entry, groups| {
            let key = (group, pattern);
            let (_, subscription) = entry.feeds.remove(&key)?;
            let ticket = self.broker.store_for(
                &self.queue,
                Mutation::Delete(feed_key(&self.queue, &key)),
                Pace::Prompt,
            );
            self.broker.cut_feed(groups, &key, subscription);
            Some(ticket)
        })?
    }

    /// Queues the next retained values. Returns whether there may be more, and their ticket.
    pub fn replay(&self, replay: &mut Replay) -> (bool, Ticket) {
        self.broker.replay(&self.queue, replay, self.now)
    }

    /// What the client says as it leaves.
    pub fn say_goodbye(&self, keeps_will: bool, expiry_seconds: Option<u32>) {
        self.with_entry(|entry, _| {
            entry.record.will.take_if(|_| !keeps_will);
            entry.record.expiry_seconds = expiry_seconds.unwrap_or(entry.record.expiry_seconds);
        });
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.consumer = None;
        let mut sessions = self.broker.sessions.lock();
        match sessions
            .by_client
            .get_mut(&self.client)
            .filter(|entry| entry.queue.id() == self.queue.id())
        {
            Some(entry) => {
                entry.connection = None;
                entry.successors.drain(..).for_each(Waker::wake);
                self.broker.age(&mut sessions, &self.client, self.now);
            }
            // It was deleted under the protocol, which may have stored more since.
            None => {
                _ = self.broker.store_for(
                    &self.queue,
                    Mutation::DeleteBelow(super::session_key(&self.queue)),
                    Pace::Unhurried,
                )
            }
        }
        drop(sessions);
        self.broker.publish_due_wills(self.now);
    }
}
