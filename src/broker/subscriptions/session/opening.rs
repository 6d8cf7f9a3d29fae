//! Starting and resuming a session. The client's rights are checked before any connection that has
//! the session is disturbed.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Sessions;
use super::attachment::Attachment;
use super::record::SessionRecord;
use super::state::{Entry, State};
use super::will::Will;
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::access::{DeliveryCheck, LoginError, RequiredRight};
use crate::broker::lineage::Opening;
use crate::broker::queue::{Closed, Consumer, QueueKind};
use crate::broker::subscriptions::ownership::{Ownership, check_ownership, transfer_ownership};
use crate::message::Now;
use crate::store::{Ticket, Urgency};

/// What an MQTT CONNECT asks for.
pub struct SessionRequest {
    pub identity: Arc<Identity>,
    /// Discards any session that the client has.
    pub clean_start: bool,
    /// How long the session outlasts its connection. With 0, a new session is not stored.
    pub expiry_seconds: u32,
    pub will: Option<Will>,
}

/// Why a client cannot have its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("another connection with the same client id has come to another router of the cluster")]
    Superseded,
}

/// A session that a connection has just opened.
pub struct Opened {
    pub attachment: Attachment,
    pub consumer: Consumer,
    /// The client had this session already.
    pub resumed: bool,
    /// Covers the opening, and all that earlier connections stored for the session.
    pub ticket: Ticket,
}

impl Sessions {
    /// Must have passed before the session is opened.
    pub(in crate::broker) fn authorize_will(
        &self,
        request: &SessionRequest,
    ) -> Result<(), Refused> {
        let Some(message) = request.will.as_ref().and_then(Will::message) else { return Ok(()) };
        let target = Target::Topic(message.get(0).topic());
        self.index.authorizer.authorize(&request.identity, Action::Publish, target)
    }

    /// Resumes or starts a session. If another connection has it, that one is told to end, and
    /// `waker` is woken when it has. `opening` is set in a cluster.
    pub(in crate::broker) fn poll_open(
        &self,
        request: SessionRequest,
        opening: Option<Opening>,
        now: Now,
        waker: &Waker,
    ) -> Poll<Result<Opened, SessionError>> {
        let SessionRequest { identity, clean_start, expiry_seconds, mut will } = request;
        let authorizer = &self.index.authorizer;
        if let Some(will) = &mut will {
            will.publisher = (&*identity).into();
        }
        let (client, mut state) = (identity.client.clone(), self.lock());
        if state.by_client.get(&client).is_some_and(|entry| entry.connection.is_none()) {
            self.run_timer(&mut state, &client, now);
        }
        let mut ownership = Ownership::Owner;
        if let Some(entry) = state.by_client.get_mut(&client) {
            let action = if clean_start { Action::Remove } else { Action::Resume };
            let patterns = entry.filters.keys().map(|(_, pattern)| pattern);
            ownership = check_ownership(authorizer, &entry.queue, &identity, action, patterns)?;
            if entry.connection.is_some() {
                entry.disconnect(Closed::TakenOver);
                entry.successors.push(waker.clone());
                return Poll::Pending;
            }
        }
        // The slot is taken only now, so a user at its limit can still take its own session over.
        let slot = self.logins.take_slot(&identity)?;
        let ended = clean_start.then(|| self.end(&mut state, &client, Closed::TakenOver)).flatten();
        let resumed = state.by_client.contains_key(&client);
        if resumed {
            self.resume(&mut state, &identity, ownership);
        } else {
            ownership = Ownership::Owner;
        }
        let entry = state.by_client.entry(client.clone()).or_insert_with(|| {
            let kind = QueueKind::Session { client, stored: expiry_seconds > 0 };
            Entry::new(self.queues.create(kind, Some(identity.clone())), SessionRecord::default())
        });
        // A guest cannot shorten the life of another user's session.
        let least_seconds =
            if ownership == Ownership::Guest { entry.record.expiry_seconds } else { 0 };
        entry.record = SessionRecord {
            expiry_seconds: expiry_seconds.max(least_seconds),
            left_ms: None,
            will: will.map(Box::new),
            owner: (&*entry.queue.owner()).into(),
            opening: opening.map(|opening| entry.record.opening().followed_by(opening).into()),
            merged_records: std::mem::take(&mut entry.record.merged_records),
        };
        let (queue, disconnect) =
            (entry.queue.clone(), entry.connection.insert(Arc::default()).clone());
        let right = RequiredRight::Session { stored: queue.is_stored() };
        let check = DeliveryCheck::new(identity.clone(), right);
        let consumer = queue.attach().with_check(check.clone());
        let ticket = self.store_record(entry, Urgency::Immediate).max(ended.unwrap_or_default());
        let attachment = Attachment { identity, queue, ownership, slot, check, disconnect };
        Poll::Ready(Ok(Opened { attachment, consumer, resumed, ticket }))
    }

    /// Takes a session off its timer, and hands it and its groups to a new owner.
    fn resume(&self, state: &mut State, who: &Arc<Identity>, ownership: Ownership) {
        let Some(entry) = state.by_client.get_mut(&who.client) else { return };
        state.timers.remove(&(entry.due(), who.client.clone()));
        entry.left = None;
        entry.subscriptions().for_each(|subscription| _ = subscription.take_arrivals());
        if ownership == Ownership::Owner && transfer_ownership(&self.index.tree, &entry.queue, who)
        {
            let joined = entry.filters.keys().filter_map(|key| state.groups.get(key));
            joined.for_each(|group| group.subscription.queue.set_owner(who.clone()));
            self.index.tree.invalidate();
        }
    }
}
