//! What routers say to each other through the lanes of a cluster. Lanes are stored, so the tags are
//! part of the store's format.

use bytes::Bytes;
use prost::Message;

use crate::access::IdentityRecord;
use crate::broker::lineage::{Ceded, Coverage, Coverages, Opening};
use crate::broker::queue::Inheritance;
use crate::broker::subscriptions::Resumable;
use crate::names::{ClientId, DurableName, RouterId};
use crate::topic::Pattern;

/// The body of one message in such a lane.
#[derive(Clone, Message)]
pub struct Envelope {
    #[prost(oneof = "Content", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub content: Option<Content>,
}

#[derive(Clone, prost::Oneof)]
pub enum Content {
    #[prost(message, tag = "1")]
    Claim(Claim),
    #[prost(message, tag = "2")]
    Answer(Box<Answer>),
    #[prost(message, tag = "3")]
    Acceptance(Acceptance),
    #[prost(message, tag = "4")]
    Parcel(Parcel),
    #[prost(message, tag = "5")]
    Report(Report),
    #[prost(message, tag = "6")]
    Deletion(Deletion),
    #[prost(message, tag = "7")]
    Check(Check),
    /// Answers a check.
    #[prost(message, tag = "8")]
    Checked(Check),
}

/// A [`Resumable`].
#[derive(Clone, Message)]
pub struct Name {
    #[prost(string, tag = "1")]
    client: String,
    /// Unset for a session.
    #[prost(string, optional, tag = "2")]
    durable: Option<String>,
}

impl From<&Resumable> for Name {
    fn from(name: &Resumable) -> Self {
        let durable =
            if let Resumable::Durable(name) = name { Some(name.name().into()) } else { None };
        Self { client: name.client().as_str().into(), durable }
    }
}

impl Name {
    /// `None` if it is malformed.
    pub fn read(&self) -> Option<Resumable> {
        let client = ClientId::whole(&self.client).ok()?;
        Some(match &self.durable {
            None => Resumable::Session(client),
            Some(name) => Resumable::Durable(DurableName::new(client, name).ok()?),
        })
    }
}

/// Says that a client has opened a session or a durable on the sender, or wants to. A member that
/// has an older one gives it up.
#[derive(Clone, Message)]
pub struct Claim {
    #[prost(message, required, tag = "1")]
    pub name: Name,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// One that was last opened before this time is deleted, and not handed over.
    #[prost(uint64, tag = "3")]
    pub clean_time: u64,
    #[prost(message, required, tag = "4")]
    pub claimant: IdentityRecord,
    /// Repeated in the answer. It is 0 if no client waits for one.
    #[prost(uint64, tag = "5")]
    pub request: u64,
}

impl Claim {
    /// The claim of a session or a durable that exists.
    pub fn of_existing(name: &Resumable, opening: Opening, owner: IdentityRecord) -> Self {
        let Opening { time, clean_time, .. } = opening;
        Self { name: name.into(), time, clean_time, claimant: owner, request: 0 }
    }
}

/// Answers a claim. A member that drains also sends one unasked, with an offer.
#[derive(Clone, Message)]
pub struct Answer {
    #[prost(message, required, tag = "1")]
    pub name: Name,
    #[prost(uint64, tag = "2")]
    pub request: u64,
    /// Unset if the sender has nothing of that name.
    #[prost(oneof = "Outcome", tags = "3, 4, 5, 6, 7")]
    pub outcome: Option<Outcome>,
    /// Above the stamp of every retained value that the client has published on the sender.
    #[prost(uint64, tag = "8")]
    pub retain_stamp: u64,
}

#[derive(Clone, prost::Oneof)]
pub enum Outcome {
    #[prost(message, tag = "3")]
    Offer(Offer),
    /// The sender had it, and it has ended: with its connection, or for a clean start.
    #[prost(message, tag = "4")]
    Ended(()),
    /// The claimant may not have it.
    #[prost(message, tag = "5")]
    Refused(()),
    /// The sender has a newer one.
    #[prost(message, tag = "6")]
    Newer(Claim),
    /// The sender has handed it to another member, under this departure's id.
    #[prost(uint64, tag = "7")]
    Departed(u64),
}

/// Hands over a session or a durable, without its messages.
#[derive(Clone, Message)]
pub struct Offer {
    /// The id of its queue on the sender.
    #[prost(uint64, tag = "1")]
    pub departure: u64,
    /// When it was last opened.
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub snapshot: Bytes,
    /// An administrator has paused it.
    #[prost(bool, tag = "4")]
    pub is_paused: bool,
}

/// Answers an offer, and says which messages the sender needs.
#[derive(Clone, Message)]
pub struct Acceptance {
    #[prost(uint64, tag = "1")]
    pub departure: u64,
    /// The queue that takes the messages. Unset if they are not wanted.
    #[prost(uint64, optional, tag = "2")]
    pub successor: Option<u64>,
    /// The successor gets every message whose stamp has reached this clock of the sender.
    #[prost(uint64, tag = "3")]
    pub clock: u64,
    /// It also gets these, if it was there before the offer came.
    #[prost(message, repeated, tag = "4")]
    pub covered: Vec<Covered>,
    /// Messages that the sender needs even if they are covered.
    #[prost(message, optional, tag = "5")]
    pub cession: Option<Cession>,
}

/// A [`Ceded`].
#[derive(Clone, Message)]
pub struct Cession {
    #[prost(message, repeated, tag = "1")]
    pub by_twin: Vec<Covered>,
    #[prost(uint64, tag = "2")]
    pub until: u64,
}

impl Cession {
    pub fn read(&self, member: RouterId) -> Ceded {
        Ceded { by_twin: Covered::read_all(&self.by_twin), until: (member, self.until) }
    }
}

/// Asks a member to answer once it has dealt with all that it was sent before. See `reunion.rs`.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Check {
    #[prost(uint64, tag = "1")]
    pub reunion: u64,
    #[prost(uint32, tag = "2")]
    pub round: u32,
}

#[derive(Clone, Message)]
pub struct Covered {
    #[prost(string, tag = "1")]
    pub pattern: String,
    #[prost(message, required, tag = "2")]
    pub coverage: Coverage,
}

impl Covered {
    pub fn write_all(coverages: Coverages) -> Vec<Self> {
        coverages
            .0
            .into_iter()
            .map(|(pattern, coverage)| Self { pattern: pattern.encode(), coverage })
            .collect()
    }

    pub fn read_all(all: &[Self]) -> Coverages {
        let read =
            |covered: &Self| Some((Pattern::decode(&covered.pattern)?, covered.coverage.clone()));
        Coverages(all.iter().filter_map(read).collect())
    }
}

/// Messages that one queue passes to another.
#[derive(Clone, Message)]
pub struct Parcel {
    #[prost(oneof = "Target", tags = "1, 2, 3")]
    pub target: Option<Target>,
    /// Encoded batches, each of one class.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub batches: Vec<Bytes>,
    /// The id under which the target tells its demand. This and the fields below are for credit.
    #[prost(fixed64, tag = "5")]
    pub pool: u64,
    /// For a successor, this is the id of the departure.
    #[prost(uint64, tag = "6")]
    pub forwarder: u64,
    /// How many messages that forwarder has sent, these included.
    #[prost(uint64, tag = "7")]
    pub count: u64,
}

#[derive(Clone, PartialEq, Eq, prost::Oneof)]
pub enum Target {
    /// The id of a successor's queue.
    #[prost(uint64, tag = "1")]
    Successor(u64),
    /// The shared subscription that has the parcel's `pool`.
    #[prost(message, tag = "2")]
    Share(()),
    #[prost(string, tag = "3")]
    Named(String),
}

/// Follows a departure's parcels, and says what is still to come.
#[derive(Clone, Message)]
pub struct Report {
    #[prost(uint64, tag = "1")]
    pub departure: u64,
    /// Leaving aside the messages that are on routers which cannot be reached.
    #[prost(enumeration = "Inheritance", tag = "2")]
    pub state: i32,
    /// The departure has ended, and nothing more will come.
    #[prost(bool, tag = "3")]
    pub is_last: bool,
}

/// Says that a shared durable has been deleted.
#[derive(Clone, Message)]
pub struct Deletion {
    #[prost(message, required, tag = "1")]
    pub name: Name,
    #[prost(uint64, tag = "2")]
    pub time: u64,
}
