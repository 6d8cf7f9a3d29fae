//! What routers note on a message for each other. Each note is a [`Field::Native`], which no client
//! sees, and consists of little-endian 64-bit numbers.

use super::field::Field;
use super::record::Message;
use super::seq::Seq;
use crate::names::RouterId;

// The numbers in `Field::Native`. Stored messages have them, so they may not change.
const STAMP: u8 = 15;
const CARRIED: u8 = 16;
const ORIGIN_SEQ: u8 = 17;

/// Set in a clock of a stamp if that member is to give the message to the shared subscriptions.
const IS_LEAD: u64 = 1 << 63;

/// Whether the field is one of these notes. A message loses them when it starts on a new way, as a
/// dead letter or in an administrator's move.
pub fn is_transit_note(field: &Field<'_>) -> bool {
    matches!(field, Field::Native(STAMP | CARRIED | ORIGIN_SEQ, _))
}

fn numbers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number))
}

fn encode(numbers: impl IntoIterator<Item = u64>) -> Box<[u8]> {
    numbers.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// What a message's origin knew of each member of a cluster when it routed the message: an id and a
/// clock for each. A member's clock rises with each of its subscriptions, so the stamp tells which
/// subscriptions the message was routed to.
#[derive(Debug)]
pub struct Stamp(Box<[u8]>);

/// What a stamp says of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub clock: u64,
    /// The member gives the message to its cluster's shared subscriptions. No other member does.
    pub is_lead: bool,
}

impl Reading {
    /// Stands in for a message with no stamp, which every subscription takes.
    pub const UNSTAMPED: Self = Self { clock: u64::MAX, is_lead: true };
    /// For a member that the origin had not heard of.
    pub const UNKNOWN: Self = Self { clock: 0, is_lead: false };

    pub fn reaches(self, gate: Self) -> bool {
        self.clock >= gate.clock && (self.is_lead || !gate.is_lead)
    }

    pub fn weakest(self, other: Self) -> Self {
        Self { clock: self.clock.min(other.clock), is_lead: self.is_lead && other.is_lead }
    }

    pub fn strongest(self, other: Self) -> Self {
        Self { clock: self.clock.max(other.clock), is_lead: self.is_lead || other.is_lead }
    }
}

impl Stamp {
    pub fn new(members: impl Iterator<Item = (RouterId, Reading)>) -> Self {
        Self(encode(members.flat_map(|(member, Reading { clock, is_lead })| {
            [member.0, clock & !IS_LEAD | if is_lead { IS_LEAD } else { 0 }]
        })))
    }

    pub fn field(&self) -> Field<'_> {
        Field::Native(STAMP, &self.0)
    }

    /// What it adds to each message, in bytes.
    pub fn size(&self) -> usize {
        self.field().encoded_len()
    }

    /// What the message's stamp says of a member. `None` if the message has no stamp.
    pub fn read(message: &Message<'_>, member: RouterId) -> Option<Reading> {
        let mut entries = message.native(STAMP)?.as_chunks::<16>().0.iter();
        let entry = entries.find(|entry| entry.starts_with(&member.0.to_le_bytes()));
        Some(entry.and_then(|entry| numbers(entry).nth(1)).map_or(Reading::UNKNOWN, |clock| {
            Reading { clock: clock & !IS_LEAD, is_lead: clock & IS_LEAD != 0 }
        }))
    }
}

/// The deliveries of a message on the routers that had it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Carried {
    /// Its number where it was first delivered. An MQTT session's exchanges refer to that.
    pub seq: Seq,
    pub deliveries: u32,
    pub failed: u32,
    pub suspected: u32,
}

impl Carried {
    pub fn of(message: &Message<'_>) -> Option<Self> {
        let mut numbers = numbers(message.native(CARRIED)?);
        let seq = Seq(numbers.next()?);
        let mut count = || numbers.next()?.try_into().ok();
        Some(Self { seq, deliveries: count()?, failed: count()?, suspected: count()? })
    }

    pub fn with_field<T>(self, use_field: impl FnOnce(Field<'_>) -> T) -> T {
        let counts = [self.deliveries, self.failed, self.suspected].map(u64::from);
        use_field(Field::Native(CARRIED, &encode([self.seq.0].into_iter().chain(counts))))
    }
}

/// The number that a message had in its origin's lane. A hub keeps it, so that the destination
/// recognises a message that it has also been sent directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OriginSeq(pub Seq);

impl OriginSeq {
    pub fn of(message: &Message<'_>) -> Option<Self> {
        numbers(message.native(ORIGIN_SEQ)?).next().map(|seq| Self(Seq(seq)))
    }

    pub fn with_field<T>(self, use_field: impl FnOnce(Field<'_>) -> T) -> T {
        use_field(Field::Native(ORIGIN_SEQ, &self.0.0.to_le_bytes()))
    }
}
