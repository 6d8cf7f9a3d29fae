//! How accepted ids are stored. The keys and the tags are part of the store's format.

use ring::digest::{Context, SHA256};

use crate::message::{Field, Message, Relay};
use crate::store::{Key, QueueId, Space};

/// 128 bits of the SHA-256 of some texts, so that an id of any length has a short key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(parts: &[&str]) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part.as_bytes());
        }
        Self(context.finish().as_ref().first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes)))
    }

    /// The digest of a message's id. `None` if the message is never taken for a duplicate.
    pub fn of_message(message: &Message<'_>) -> Option<Self> {
        id_of(message).filter(|_| !Relay::of(message).is_moved).map(|id| Self::of(&[id]))
    }

    pub(super) fn key(self) -> Key {
        Key::new(Space::MessageId).number((self.0 >> 64) as u64).number(self.0 as u64)
    }
}

/// A message's id, unless it has none or an empty one.
pub fn id_of<'a>(message: &Message<'a>) -> Option<&'a str> {
    message.fields().find_map(|field| match field {
        Field::Id(id) if !id.is_empty() => Some(id),
        _ => None,
    })
}

/// What has a duplicate window. Each recognises only the ids that it has accepted itself.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    Queue(QueueId),
    RootTopic(&'a str),
}

/// The scopes that accepted an id at one time, and that have the same window.
#[derive(Clone, prost::Message)]
struct Acceptance {
    #[prost(uint64, tag = "1")]
    at_ms: u64,
    #[prost(uint64, tag = "2")]
    until_ms: u64,
    /// Sorted.
    #[prost(fixed64, repeated, tag = "3")]
    queues: Vec<u64>,
    #[prost(string, repeated, tag = "4")]
    root_topics: Vec<String>,
}

impl Acceptance {
    fn includes(&self, scope: Scope<'_>) -> bool {
        match scope {
            Scope::Queue(id) => self.queues.binary_search(&id.0).is_ok(),
            Scope::RootTopic(root) => self.root_topics.iter().any(|other| other == root),
        }
    }
}

/// All that is known of one id. A message that goes to many queues so needs one read and one write.
#[derive(Clone, prost::Message)]
pub struct IdRecord {
    #[prost(message, repeated, tag = "1")]
    acceptances: Vec<Acceptance>,
}

impl IdRecord {
    /// Whether the scope has accepted the id within both the window that it had then, and the one
    /// that it has now.
    pub fn is_within(&self, scope: Scope<'_>, window_ms: u64, now_ms: u64) -> bool {
        self.acceptances.iter().any(|acceptance| {
            now_ms < acceptance.until_ms.min(acceptance.at_ms.saturating_add(window_ms))
                && acceptance.includes(scope)
        })
    }

    pub fn accept(&mut self, scope: Scope<'_>, at_ms: u64, until_ms: u64) {
        let same = |other: &Acceptance| (other.at_ms, other.until_ms) == (at_ms, until_ms);
        let acceptance = match self.acceptances.iter().position(same) {
            Some(index) => &mut self.acceptances[index],
            None => self.acceptances.push_mut(Acceptance { at_ms, until_ms, ..Default::default() }),
        };
        match scope {
            _ if acceptance.includes(scope) => {}
            Scope::Queue(QueueId(id)) => {
                let place = acceptance.queues.partition_point(|other| *other < id);
                acceptance.queues.insert(place, id);
            }
            Scope::RootTopic(root) => acceptance.root_topics.push(root.into()),
        }
    }

    pub fn forget_expired(&mut self, now_ms: u64) {
        self.acceptances.retain(|acceptance| now_ms < acceptance.until_ms);
    }

    pub fn is_empty(&self) -> bool {
        self.acceptances.is_empty()
    }
}

/// A row of the index by time: ids of one commit whose windows end together.
#[derive(Clone, prost::Message)]
pub struct ExpiryRecord {
    #[prost(uint64, tag = "1")]
    pub until_ms: u64,
    /// 16 bytes for each id.
    #[prost(bytes = "vec", tag = "2")]
    digests: Vec<u8>,
}

impl ExpiryRecord {
    pub fn new(until_ms: u64, digests: &[Digest]) -> Self {
        Self { until_ms, digests: digests.iter().flat_map(|id| id.0.to_be_bytes()).collect() }
    }

    /// The key at which the rows for this time and later begin.
    pub fn key_from(until_ms: u64) -> Key {
        Key::new(Space::MessageIdExpiry).number(until_ms)
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> + '_ {
        self.digests.as_chunks().0.iter().map(|bytes| Digest(u128::from_be_bytes(*bytes)))
    }
}
