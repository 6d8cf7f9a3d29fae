//! Recognises a send or a commit that a client repeats because it has had no answer.
//!
//! Only the last few requests of a client can be repeated. So a request's key is stored in the
//! commit that accepts the request, and deleted as soon as the client shows that it has had the
//! answer. The keys of a client that was lost are kept for a day. All keys are also in memory, so
//! nothing is ever read from the disk.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use foldhash::HashMap;
use ring::digest::{Context, SHA256};

use crate::access::Identity;
use crate::broker::lock::{Mutex, rank};
use crate::broker::publish::{Publication, Publisher, Receipt, Refusal};
use crate::message::Uptime;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};

/// How long the keys of a lost client are kept, and how many of all such clients together.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_ABANDONED_KEYS: usize = 1 << 18;

/// 128 bits of the SHA-256 of a user's name and of what identifies the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SendKey([u8; 16]);

impl SendKey {
    pub fn of(sender: &Identity, parts: &[&[u8]]) -> Self {
        let mut context = Context::new(&SHA256);
        for part in [sender.user.as_bytes()].iter().chain(parts) {
            context.update(&(part.len() as u32).to_le_bytes());
            context.update(part);
        }
        Self(context.finish().as_ref().first_chunk().copied().unwrap_or_default())
    }
}

/// What has become of the request with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// It has not come, or was refused.
    Unknown,
    /// Another connection still has it, and it may yet be accepted.
    Pending,
    /// It has taken effect once this ticket is committed.
    Accepted(Ticket),
}

/// The keys of one commit. The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    number: u64,
    /// 16 bytes for each key.
    #[prost(bytes = "vec", tag = "2")]
    keys: Vec<u8>,
}

fn record_key(number: u64) -> Key {
    Key::new(Space::Resend).number(number)
}

/// The accepted keys of a claim whose client was lost.
struct Abandoned {
    number: u64,
    keys: Vec<SendKey>,
    is_stored: bool,
    /// Set by the next upkeep.
    since: Option<Uptime>,
}

#[derive(Default)]
struct State {
    /// Each key's status, and the number of the claim that has it.
    by_key: HashMap<SendKey, (u64, SendStatus)>,
    last_number: u64,
    abandoned: VecDeque<Abandoned>,
    abandoned_keys: usize,
    /// The numbers of the records that upkeep is to delete.
    garbage: Vec<u64>,
}

impl State {
    /// Forgets a claim's key, unless a later claim has it or `keeps` its status.
    fn forget(&mut self, key: SendKey, number: u64, keeps: impl Fn(SendStatus) -> bool) -> bool {
        match self.by_key.entry(key) {
            Entry::Occupied(entry) if entry.get().0 != number => false,
            Entry::Occupied(entry) if keeps(entry.get().1) => true,
            Entry::Occupied(entry) => (entry.remove(), false).1,
            Entry::Vacant(_) => false,
        }
    }

    fn abandon(&mut self, number: u64, keys: Vec<SendKey>, is_stored: bool) {
        self.abandoned_keys += keys.len();
        self.abandoned.push_back(Abandoned { number, keys, is_stored, since: None });
    }
}

/// The keys of all the requests that may come again.
pub struct Resends {
    store: Arc<Store>,
    state: Mutex<State, { rank::LEAF }>,
}

impl Resends {
    pub(in crate::broker) fn new(store: Arc<Store>) -> Self {
        Self { store, state: Mutex::default() }
    }

    /// A restart has lost every client.
    pub(in crate::broker) fn recover(&self) -> Result<(), StoreError> {
        let records = self.store.records(Key::new(Space::Resend).prefix_range(), usize::MAX)?;
        let state = &mut *self.state.lock();
        for (_, Record { number, keys }) in records {
            let keys = Vec::from_iter(keys.as_chunks().0.iter().copied().map(SendKey));
            let accepted = (number, SendStatus::Accepted(Ticket::default()));
            state.by_key.extend(keys.iter().map(|key| (*key, accepted)));
            state.last_number = number;
            state.abandon(number, keys, true);
        }
        Ok(())
    }

    pub fn status(&self, key: SendKey) -> SendStatus {
        self.state.lock().by_key.get(&key).map_or(SendStatus::Unknown, |(_, status)| *status)
    }

    pub fn claim(self: &Arc<Self>, keys: Vec<SendKey>) -> SendClaim {
        let state = &mut *self.state.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.by_key.extend(keys.iter().map(|key| (*key, (number, SendStatus::Pending))));
        let (is_stored, is_confirmed) = Default::default();
        SendClaim(Arc::new(Claim { resends: self.clone(), number, keys, is_stored, is_confirmed }))
    }

    /// Forgets the keys that are no longer needed.
    pub(in crate::broker) fn upkeep(&self, now: Uptime) {
        let mut state = self.state.lock();
        let new = state.abandoned.iter_mut().rev().take_while(|claim| claim.since.is_none());
        new.for_each(|claim| claim.since = Some(now));
        while let is_full = state.abandoned_keys > MAX_ABANDONED_KEYS
            && let Some(Abandoned { number, keys, is_stored, .. }) =
                (state.abandoned).pop_front_if(|claim| {
                    is_full || claim.since.is_some_and(|since| now >= since + KEPT_FOR)
                })
        {
            state.abandoned_keys -= keys.len();
            keys.into_iter().for_each(|key| _ = state.forget(key, number, |_| false));
            state.garbage.extend(is_stored.then_some(number));
        }
        let garbage = std::mem::take(&mut state.garbage);
        drop(state);
        if !garbage.is_empty() {
            let deletions = garbage.into_iter().map(|number| Mutation::Delete(record_key(number)));
            self.store.journal().submit(deletions, Urgency::Lazy);
        }
    }
}

struct Claim {
    resends: Arc<Resends>,
    number: u64,
    keys: Vec<SendKey>,
    is_stored: AtomicBool,
    is_confirmed: bool,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (state, is_stored) = (&mut *self.resends.state.lock(), *self.is_stored.get_mut());
        let keeps = |status| !self.is_confirmed && status != SendStatus::Pending;
        let mut keys = std::mem::take(&mut self.keys);
        keys.retain(|key| state.forget(*key, self.number, keeps));
        match keys.is_empty() {
            true => state.garbage.extend(is_stored.then_some(self.number)),
            false => state.abandon(self.number, keys, is_stored),
        }
    }
}

/// Keeps some requests' keys known. If the last clone is dropped without being confirmed, the keys
/// of those that were accepted are kept as a lost client's.
#[derive(Clone)]
pub struct SendClaim(Arc<Claim>);

impl SendClaim {
    /// Says that the client has had the answer that this clone stands for.
    pub fn confirm(self) {
        if let Some(mut last) = Arc::into_inner(self.0) {
            last.is_confirmed = true;
        }
    }

    /// As [`Publisher::poll_publish_with`], and stores the keys of the messages that are accepted.
    /// `positions` are those of the messages that the keys belong to.
    pub fn poll_publish(
        &self,
        publisher: &mut Publisher,
        publication: &Publication,
        positions: impl Iterator<Item = u32> + Clone,
        waker: Option<&Waker>,
    ) -> Poll<Receipt> {
        let accepted = |refusals: &[Refusal]| {
            let is_refused = |at| refusals.iter().any(|refusal| refusal.positions.contains(at));
            let keys = self.0.keys.iter().zip(positions.clone());
            Vec::from_iter(keys.filter(|(_, at)| !is_refused(*at)).map(|(key, _)| *key))
        };
        let with = |refusals: &[Refusal]| vec![self.record_of(&accepted(refusals))];
        let receipt = ready!(publisher.poll_publish_with(publication, waker, with));
        self.note_outcome(&accepted(&receipt.refusals), receipt.ticket);
        Poll::Ready(receipt)
    }

    /// The change that stores all the keys. [`Self::note_accepted`] must follow its submission.
    pub(super) fn record(&self) -> Mutation {
        self.record_of(&self.0.keys)
    }

    pub(super) fn note_accepted(&self, ticket: Ticket) {
        self.note_outcome(&self.0.keys, ticket);
    }

    fn record_of(&self, keys: &[SendKey]) -> Mutation {
        self.0.is_stored.store(true, Ordering::Relaxed);
        let (number, keys) = (self.0.number, keys.iter().flat_map(|key| key.0).collect());
        Mutation::put(record_key(number), &Record { number, keys })
    }

    /// The keys that are not among `accepted` are forgotten.
    fn note_outcome(&self, accepted: &[SendKey], ticket: Ticket) {
        let (state, number) = (&mut *self.0.resends.state.lock(), self.0.number);
        if accepted.len() < self.0.keys.len() {
            self.0.keys.iter().for_each(|key| _ = state.forget(*key, number, |_| false));
        }
        state
            .by_key
            .extend(accepted.iter().map(|key| (*key, (number, SendStatus::Accepted(ticket)))));
    }
}
