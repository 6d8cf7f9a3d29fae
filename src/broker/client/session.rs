//! A connection's handle on its session.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use super::session_records::SessionRecords;
use crate::access::Identity;
use crate::broker::access::ClientRegistration;
use crate::broker::publish::{Pipeline, Replay};
use crate::broker::queue::{Closed, Consumer, Queue};
use crate::broker::subscriptions::{Attachment, FilterError, Opened, SessionFilter, Sessions};
use crate::message::Now;
use crate::store::Ticket;
use crate::topic::Pattern;

/// An open session. Dropping it starts the session's expiry and its will's delay.
pub struct Session {
    pipeline: Arc<Pipeline>,
    attachment: Attachment,
    registration: ClientRegistration,
    consumer: Option<Consumer>,
    /// The client had this session already.
    pub resumed: bool,
    /// Covers the opening, and all that earlier connections stored for the session.
    pub ticket: Ticket,
    /// The time at which the session counts as left when it is dropped. Its holder keeps it current.
    pub now: Now,
}

impl Session {
    pub(super) fn new(
        pipeline: Arc<Pipeline>,
        Opened { attachment, consumer, resumed, ticket }: Opened,
        registration: ClientRegistration,
        now: Now,
    ) -> Self {
        Self { pipeline, attachment, registration, consumer: Some(consumer), resumed, ticket, now }
    }

    fn sessions(&self) -> &Sessions {
        &self.pipeline.subscriptions.sessions
    }

    pub fn identity(&self) -> &Arc<Identity> {
        &self.attachment.identity
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.attachment.queue
    }

    /// Hands out the consumer of the session's queue, once. It must be dropped before the session
    /// is, so that the next connection finds the unacknowledged messages returned.
    pub fn take_consumer(&mut self) -> Option<Consumer> {
        self.consumer.take()
    }

    /// Ready when the connection has to end, because the session was taken over or deleted.
    pub fn poll_disconnect(&self, waker: &Waker) -> Poll<Closed> {
        self.attachment.poll_disconnect(waker)
    }

    pub fn registration(&self) -> &ClientRegistration {
        &self.registration
    }

    pub fn records(&self) -> SessionRecords {
        let (store, queue) = (self.pipeline.routes.queues.context().store.clone(), self.queue());
        SessionRecords { store, queue: queue.is_stored().then(|| queue.id()) }
    }

    /// Whether the session has got filters from an older one on another member of the cluster, since
    /// the last call of [`Self::filters`]. Their messages follow.
    pub fn has_new_filters(&self) -> bool {
        self.attachment.has_new_filters().load(Ordering::Acquire)
    }

    /// Hands over the numbered records of the older sessions that have been merged into this one. They
    /// are deleted after whatever `keep` saves.
    pub fn take_merged_records<R: prost::Message + Default>(&self, keep: impl FnOnce(Vec<R>)) {
        let records = self.sessions().merged_records(&self.attachment);
        if !records.is_empty() {
            keep(records.iter().filter_map(|record| R::decode(&record[..]).ok()).collect());
            self.sessions().drop_merged_records(&self.attachment, records.len());
        }
    }

    pub fn filters(&self) -> Vec<SessionFilter> {
        self.attachment.has_new_filters().store(false, Ordering::Release);
        self.sessions().filters(&self.attachment)
    }

    /// A consumer of the shared group that one of the session's filters belongs to.
    pub fn join_group(&self, filter: &SessionFilter) -> Option<Consumer> {
        self.sessions().join_group(&self.attachment, filter)
    }

    /// Adds or replaces a filter. Returns whether it is new, and the ticket of the change.
    pub fn subscribe(&self, filter: SessionFilter) -> Result<(bool, Ticket), FilterError> {
        self.sessions().subscribe(&self.attachment, filter)
    }

    pub fn unsubscribe(
        &self,
        group: Option<Arc<str>>,
        pattern: Pattern,
    ) -> Result<Ticket, FilterError> {
        self.sessions().unsubscribe(&self.attachment, group, pattern)
    }

    /// Queues the next retained values. Returns whether there may be more, and the ticket of these.
    pub fn replay(&self, replay: &mut Replay) -> (bool, Ticket) {
        self.pipeline.replay(self.queue(), replay, self.now.wall)
    }

    /// Records that a filter's retained values are not all queued, so a new connection starts again.
    pub fn note_replay_started(&self, filter: &SessionFilter) -> Ticket {
        self.sessions().store_replaying(&self.attachment, filter, true)
    }

    pub fn note_replay_finished(&self, filter: &SessionFilter) {
        self.sessions().store_replaying(&self.attachment, filter, false);
    }

    /// For a client that disconnects in good order.
    pub fn discard_will(&self) {
        self.sessions().discard_will(&self.attachment);
    }

    /// Changes how long the session outlasts this connection.
    pub fn set_expiry(&self, seconds: u32) {
        self.sessions().set_expiry(&self.attachment, seconds);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.consumer = None;
        self.pipeline.subscriptions.sessions.detach(&mut self.attachment, self.now);
        self.pipeline.publish_due_wills(self.now.wall);
    }
}
