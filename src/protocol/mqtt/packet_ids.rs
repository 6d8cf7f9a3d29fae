//! The packet identifiers of the messages on their way to a client.
//!
//! An identifier follows from the message's number in its queue, so a message that is sent again,
//! even after a crash, has the identifier that it had. Another is chosen only where two messages
//! would share one. A reservation carries the identifier and the QoS over to the next connection.

use foldhash::HashMap;

use crate::broker::client::Tag;
use crate::message::Seq;

/// What a packet identifier is in use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdState {
    /// A PUBLISH from one of the connection's sources awaits its PUBACK or PUBREC.
    Published { qos: u8, source: u32, tag: Tag, seq: Seq },
    /// A PUBREL awaits its PUBCOMP.
    Released,
    /// An earlier connection may have sent a message with this identifier, and that message has not
    /// been taken from the queue again yet.
    Reserved,
}

/// How an earlier connection sent a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub id: u16,
    pub qos: u8,
}

/// The identifiers that one connection has in use.
#[derive(Default)]
pub struct PacketIds {
    by_id: HashMap<u16, IdState>,
    reserved: HashMap<Seq, Reservation>,
    /// Where the search for a free identifier goes on.
    search_from: u16,
}

impl PacketIds {
    /// How many identifiers count against the client's Receive Maximum.
    pub fn in_flight(&self) -> usize {
        self.by_id.len() - self.reserved.len()
    }

    /// How many identifiers are not in use.
    pub fn free(&self) -> usize {
        usize::from(u16::MAX) - self.by_id.len()
    }

    #[inline]
    pub fn get(&self, id: u16) -> Option<IdState> {
        self.by_id.get(&id).copied()
    }

    #[inline(always)]
    pub fn set(&mut self, id: u16, state: IdState) {
        self.by_id.entry(id).insert_entry(state);
    }

    #[inline]
    pub fn remove(&mut self, id: u16) {
        self.by_id.remove(&id);
    }

    pub fn reserve(&mut self, seq: Seq, reservation: Reservation) {
        self.by_id.insert(reservation.id, IdState::Reserved);
        self.reserved.insert(seq, reservation);
    }

    /// As `reserve`, unless the identifier or the message has been taken since.
    pub fn reserve_if_free(&mut self, seq: Seq, reservation: Reservation) {
        if !self.by_id.contains_key(&reservation.id) && !self.reserved.contains_key(&seq) {
            self.reserve(seq, reservation);
        }
    }

    /// The messages from `source` that have gone at QoS 1 and are not acknowledged, in order.
    pub fn at_qos_1(&self, source: u32) -> Vec<(Seq, u16)> {
        let published = self.by_id.iter().filter_map(|(id, state)| match *state {
            IdState::Published { qos: 1, source: key, seq, .. } if key == source => {
                Some((seq, *id))
            }
            _ => None,
        });
        let reserved = self.reserved.iter().filter(|(_, reservation)| reservation.qos == 1);
        let mut all = Vec::from_iter(
            published.chain(reserved.map(|(seq, reservation)| (*seq, reservation.id))),
        );
        all.sort();
        all
    }

    pub fn has_reservations(&self) -> bool {
        !self.reserved.is_empty()
    }

    /// Takes a message's reservation, if it has one. The caller must set the identifier's state.
    #[inline]
    pub fn claim(&mut self, seq: Seq) -> Option<Reservation> {
        if self.reserved.is_empty() { None } else { self.reserved.remove(&seq) }
    }

    /// Takes all the reservations, in the order of their messages. The caller must set or remove
    /// each identifier.
    pub fn claim_all(&mut self) -> Vec<Reservation> {
        let mut reserved = Vec::from_iter(self.reserved.drain());
        reserved.sort_by_key(|(seq, _)| *seq);
        reserved.into_iter().map(|(_, reservation)| reservation).collect()
    }

    /// Chooses a free identifier for a message. There must be one.
    #[inline]
    pub fn choose(&mut self, seq: Seq) -> u16 {
        let mut id = (seq.0 % u64::from(u16::MAX)) as u16 + 1;
        while self.by_id.contains_key(&id) {
            self.search_from = self.search_from % u16::MAX + 1;
            id = self.search_from;
        }
        id
    }

    pub fn shrink(&mut self) {
        self.by_id.shrink_to_fit();
        self.reserved.shrink_to_fit();
    }
}
