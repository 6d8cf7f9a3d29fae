//! What a cluster asks of the subscriptions, passed to the kind that it concerns.

use std::collections::BTreeSet;
use std::task::{Poll, Waker};

use bytes::Bytes;

use super::Subscriptions;
use super::moving::{Adopted, Departed, Residence, Resumable};
use super::share::{LocalShare, RemoteShare};
use crate::access::{Action, Identity, Refused};
use crate::broker::queue::{Queue, QueueKind};
use crate::proto::link::{Share, share::Kind};
use crate::store::{QueueId, StoreError};
use crate::topic::Pattern;

impl Subscriptions {
    pub(in crate::broker) fn residence(&self, name: &Resumable) -> Residence {
        match name {
            Resumable::Session(client) => self.sessions.residence(client),
            Resumable::Durable(name) => self.durables.residence(name),
        }
    }

    /// Up to `count` of the sessions and durables that can move, in order, from after `last`.
    pub(in crate::broker) fn movable(
        &self,
        last: Option<&Resumable>,
        count: usize,
    ) -> Vec<Resumable> {
        let (mut names, after) = match last {
            None => (self.sessions.clients_after(None, count), None),
            Some(Resumable::Session(last)) => {
                (self.sessions.clients_after(Some(last), count), None)
            }
            Some(Resumable::Durable(last)) => (Vec::new(), Some(last)),
        };
        names.extend(self.durables.movable_after(after, count - names.len()));
        names
    }

    /// Checks that `claimant` may resume or remove it, as `action` says. Ready once no connection has
    /// it open that would have to end by itself. With [`Action::Remove`] it has then been deleted.
    pub(in crate::broker) fn poll_vacate(
        &self,
        name: &Resumable,
        claimant: Option<&Identity>,
        action: Action,
        waker: &Waker,
    ) -> Poll<Result<(), Refused>> {
        match name {
            Resumable::Session(client) => {
                self.sessions.poll_vacate(client, claimant, action, waker)
            }
            Resumable::Durable(name) => self.durables.vacate(name, claimant, action).into(),
        }
    }

    /// Whether a client has it open.
    pub(in crate::broker) fn is_in_use(&self, name: &Resumable) -> bool {
        match name {
            Resumable::Session(client) => self.sessions.is_connected(client),
            Resumable::Durable(name) => self.durables.has_consumers(name),
        }
    }

    /// Gives it up, and returns all that another member needs to go on with it, apart from the
    /// messages. `None` if there is none, or if it is a session that has a connection.
    pub(in crate::broker) fn release(
        &self,
        name: &Resumable,
    ) -> Result<Option<(Departed, Bytes)>, StoreError> {
        match name {
            Resumable::Session(client) => self.sessions.release(client),
            Resumable::Durable(name) => Ok(self.durables.release(name)),
        }
    }

    /// Goes on with what another member has released, merging it into any of the same name. `None`
    /// if it is not wanted: its client has since asked for a clean start or for another topic.
    pub(in crate::broker) fn adopt(&self, name: &Resumable, snapshot: &[u8]) -> Option<Adopted> {
        match name {
            Resumable::Session(client) => self.sessions.adopt(client, snapshot),
            Resumable::Durable(name) => self.durables.adopt(name, snapshot),
        }
    }

    /// Finds one that has been released, after a restart.
    pub(in crate::broker) fn departed(&self, queue: QueueId) -> Option<Departed> {
        self.sessions.departed(queue).or_else(|| self.durables.departed(queue))
    }

    /// Deletes one that has been released, with any messages that it still has.
    pub(in crate::broker) fn end_departed(&self, queue: &Queue) {
        match queue.kind() {
            QueueKind::Session { .. } => self.sessions.end_departed(queue.id()),
            _ => self.durables.end_departed(queue.id()),
        }
    }

    pub(in crate::broker) fn shares(&self) -> Vec<LocalShare> {
        let mut shares = self.sessions.shares();
        shares.extend(self.non_durables.shares());
        shares.extend(self.durables.shares());
        shares
    }

    /// Keeps a queue for exactly these shares of other members, beside those of its own clients. Each
    /// comes with whether its member is leaving, so that this router must keep a durable alive.
    pub(in crate::broker) fn replicate<'a>(&self, shares: impl Iterator<Item = (&'a Share, bool)>) {
        let (mut groups, mut non_durables, mut durables) =
            (BTreeSet::new(), Vec::new(), Vec::new());
        for (share, is_leaving) in shares {
            match share.kind() {
                Kind::Mqtt => {
                    let pattern = Pattern::decode(&share.pattern);
                    groups
                        .extend(pattern.map(|pattern| (Some(share.name.as_str().into()), pattern)))
                }
                Kind::NonDurable => non_durables.extend(RemoteShare::read(share)),
                Kind::Durable => durables.extend(RemoteShare::read(share).zip(Some(is_leaving))),
            }
        }
        self.sessions.replicate(groups);
        self.non_durables.replicate(non_durables);
        self.durables.replicate(durables);
    }
}
