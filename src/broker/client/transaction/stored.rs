//! A large transaction in the store: one header, and numbered parts.
//!
//! Every commit that adds or deletes parts rewrites the header, so the header always says which
//! parts there are. Nothing has to scan past the large values of deleted parts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use crate::access::{Identity, IdentityRecord};
use crate::broker::budget::{Budget, Reservation};
use crate::broker::publish::{Promises, PublicationPart};
use crate::names::ClientId;
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket, Urgency};

/// How many parts one step deletes of a transaction that is rolled back.
const DISCARD_STEP_PARTS: usize = 1024;

/// What a start does with a transaction. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum State {
    /// Its parts are deleted.
    Open = 0,
    /// It is rolled forward.
    Committed = 1,
    /// It holds its messages until its XA branch is committed or rolled back.
    Prepared = 2,
}

/// The numbers are in the parts' keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    Sends = 0,
    Acknowledgements = 1,
}

/// The numbers of the parts of one kind that are left.
#[derive(Clone, Copy, prost::Message)]
struct Parts {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
}

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Header {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(enumeration = "State", tag = "2")]
    state: i32,
    #[prost(string, tag = "3")]
    client: String,
    #[prost(message, required, tag = "4")]
    sender: IdentityRecord,
    #[prost(message, required, tag = "5")]
    sends: Parts,
    #[prost(message, required, tag = "6")]
    acknowledgements: Parts,
    /// The size of the sends that are left.
    #[prost(uint64, tag = "7")]
    sent_bytes: u64,
    /// By queue id, how many messages the queue has promised room for.
    #[prost(btree_map = "uint64, uint64", tag = "8")]
    promised: BTreeMap<u64, u64>,
}

/// The handle to one transaction's records. Dropping it leaves them in the store.
pub struct StoredTransaction {
    store: Arc<Store>,
    /// As it is once all of the transaction's changes are committed.
    header: Header,
    /// The disk space that the sends need once more, when they enter their queues.
    disk: Reservation,
    /// The last change but one, and the last.
    tickets: [Ticket; 2],
}

impl StoredTransaction {
    /// Nothing is written until there is a part.
    pub fn new(store: Arc<Store>, sender: &Identity, disk: &Arc<Budget>) -> Self {
        let header = Header {
            id: store.journal().take_seqs(1).0,
            client: sender.client.as_str().into(),
            sender: sender.into(),
            ..Header::default()
        };
        Self::with_header(store, header, disk)
    }

    fn with_header(store: Arc<Store>, header: Header, disk: &Arc<Budget>) -> Self {
        let mut disk = disk.reservation();
        disk.set(header.sent_bytes);
        Self { store, header, disk, tickets: Default::default() }
    }

    /// All that the store has, in the order in which they became large.
    pub fn all(store: &Arc<Store>, disk: &Arc<Budget>) -> Result<Vec<Self>, StoreError> {
        let headers = store.records(Key::new(Space::Transaction).prefix_range(), usize::MAX)?;
        let headers = headers.into_iter().map(|(_, header)| header);
        Ok(headers.map(|header| Self::with_header(store.clone(), header, disk)).collect())
    }

    /// `None` for a state that a later version has written.
    pub fn state(&self) -> Option<State> {
        self.header.state.try_into().ok()
    }

    pub fn id(&self) -> u64 {
        self.header.id
    }

    pub fn sender(&self) -> Arc<Identity> {
        let client = ClientId::whole(&self.header.client).unwrap_or_default();
        self.header.sender.clone().of_client(&client)
    }

    pub fn promised(&self) -> &BTreeMap<u64, u64> {
        &self.header.promised
    }

    pub fn parts(&self, kind: PartKind) -> Range<u64> {
        let Parts { first, end } = match kind {
            PartKind::Sends => self.header.sends,
            PartKind::Acknowledgements => self.header.acknowledgements,
        };
        first..end
    }

    fn parts_mut(&mut self, kind: PartKind) -> &mut Parts {
        match kind {
            PartKind::Sends => &mut self.header.sends,
            PartKind::Acknowledgements => &mut self.header.acknowledgements,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts(PartKind::Sends).is_empty() && self.parts(PartKind::Acknowledgements).is_empty()
    }

    fn part_key(&self, kind: PartKind, number: u64) -> Key {
        Key::new(Space::TransactionPart).number(self.header.id).number(kind as u64).number(number)
    }

    pub fn read<R: prost::Message + Default>(
        &self,
        kind: PartKind,
        number: u64,
    ) -> Result<R, StoreError> {
        let part = self.store.record(&self.part_key(kind, number))?;
        part.ok_or_else(|| StoreError::Damaged("a part of a transaction is missing".into()))
    }

    /// The mutation that adds a part. It must be committed through [`Self::with_header_after`].
    pub fn add(&mut self, kind: PartKind, part: &impl prost::Message) -> Mutation {
        let key = self.part_key(kind, self.parts(kind).end);
        self.parts_mut(kind).end += 1;
        Mutation::put(key, part)
    }

    /// The mutation that deletes the first part of a kind, under the same condition.
    pub fn remove_first(&mut self, kind: PartKind) -> Mutation {
        let key = self.part_key(kind, self.parts(kind).start);
        self.parts_mut(kind).first += 1;
        Mutation::Delete(key)
    }

    /// Adds the mutation that brings the header up to date. The header goes with the last part.
    pub fn with_header_after(&self, mut mutations: Vec<Mutation>) -> Vec<Mutation> {
        let key = Key::new(Space::Transaction).number(self.header.id);
        mutations.push(match self.is_empty() {
            true => Mutation::Delete(key),
            false => Mutation::put(key, &self.header),
        });
        mutations
    }

    pub fn submit(&mut self, mutations: Vec<Mutation>) -> Ticket {
        let mutations = self.with_header_after(mutations);
        let ticket = self.store.journal().submit(mutations, Urgency::Immediate);
        self.note_change(ticket);
        ticket
    }

    pub fn note_change(&mut self, ticket: Ticket) {
        self.tickets = [self.tickets[1], ticket];
    }

    /// Covers all the changes so far.
    pub fn last_change(&self) -> Ticket {
        self.tickets[1]
    }

    /// Ready when another step may be taken. Two are under way at most, so that the transaction
    /// keeps the disk busy and takes little of each commit from other clients.
    pub fn poll_room(&self, waker: &Waker) -> Poll<Result<(), StoreError>> {
        ready!(self.store.journal().poll(self.tickets[0], waker))?;
        self.store.journal().poll_room(waker).map(Ok)
    }

    pub fn poll_committed(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StoreError>> {
        self.store.journal().poll(ticket, waker)
    }

    /// Whether the disk stays above its floor if `more_bytes` are written now, and the sends of all
    /// large transactions then enter their queues. The space of a part is freed only later.
    pub fn has_disk_room(&self, more_bytes: u64) -> bool {
        let needed_bytes = self.disk.total_bytes() + 2 * more_bytes;
        self.store.has_room() && self.store.spare_bytes() >= needed_bytes
    }

    pub fn add_sends(&mut self, part: &PublicationPart) {
        self.header.sent_bytes += part.bytes();
        self.disk.set(self.header.sent_bytes);
        let put = self.add(PartKind::Sends, part);
        self.submit(vec![put]);
    }

    /// The mutations that delete the first part of the sends, which has `bytes`.
    pub fn remove_sends(&mut self, bytes: u64, promises: &Promises) -> Vec<Mutation> {
        self.header.sent_bytes = self.header.sent_bytes.saturating_sub(bytes);
        self.header.promised = promises.by_queue();
        self.disk.set(self.header.sent_bytes);
        let delete = self.remove_first(PartKind::Sends);
        self.with_header_after(vec![delete])
    }

    /// Puts the transaction into a state, in one commit with `mutations`.
    pub fn mark(&mut self, state: State, promises: &Promises, mutations: Vec<Mutation>) -> Ticket {
        self.header.set_state(state);
        self.header.promised = promises.by_queue();
        self.submit(mutations)
    }

    /// Deletes some parts of a transaction that is rolled back.
    pub fn discard_some(&mut self) {
        self.header.sent_bytes = 0;
        self.disk.set(0);
        let mut deletes = Vec::new();
        for kind in [PartKind::Sends, PartKind::Acknowledgements] {
            let numbers = self.parts(kind).take(DISCARD_STEP_PARTS);
            deletes.extend(numbers.map(|_| self.remove_first(kind)));
        }
        if !deletes.is_empty() {
            self.submit(deletes);
        }
    }
}
