//! The record that says what a stored queue is. The tags are part of the store's format.

use bytes::Bytes;
use prost::Message;

use super::kind::QueueKind;
use crate::access::IdentityRecord;
use crate::broker::lineage::{Coverage, Opening};
use crate::config::QueueAttributes;
use crate::names::{ClientId, DurableName, RouterName};
use crate::store::StoreError;
use crate::topic::Pattern;

#[derive(Clone, Message)]
pub struct Definition {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6")]
    kind: Option<Kind>,
}

#[derive(Clone, prost::Oneof)]
enum Kind {
    #[prost(message, tag = "1")]
    Durable(Box<DurableRecord>),
    #[prost(message, tag = "2")]
    Lane(Lane),
    #[prost(message, tag = "3")]
    DeadLetters(()),
    /// The client id. The session's filters are records of their own.
    #[prost(string, tag = "4")]
    Session(String),
    #[prost(message, tag = "5")]
    Shared(Shared),
    #[prost(message, tag = "6")]
    Named(Named),
}

#[derive(Clone, Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    attributes: QueueAttributes,
}

#[derive(Clone, Message)]
struct Shared {
    #[prost(string, tag = "1")]
    group: String,
    #[prost(string, tag = "2")]
    pattern: String,
}

/// A durable's name, subscription and owner.
#[derive(Clone, Message)]
pub struct DurableRecord {
    #[prost(string, tag = "1")]
    client: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    pub pattern: String,
    #[prost(string, tag = "4")]
    pub selector: String,
    #[prost(bool, tag = "5")]
    pub no_local: bool,
    #[prost(message, required, tag = "6")]
    pub owner: IdentityRecord,
    /// Absent until a client has said which it is.
    #[prost(bool, optional, tag = "7")]
    pub shared: Option<bool>,
    /// Absent in a record from a version that took any `@` suffix off a client id.
    #[prost(message, optional, tag = "8")]
    pub suffixes: Option<SuffixList>,
    /// The name, if it holds `$`. Some versions that read this format refuse a whole store for a
    /// `$` in `name`, so there it has [`DOLLAR_SUBSTITUTE`] instead.
    #[prost(string, optional, tag = "9")]
    name_with_dollar: Option<String>,
    /// This and the fields below are set only in a cluster.
    #[prost(message, optional, tag = "10")]
    pub opening: Option<Opening>,
    #[prost(message, optional, tag = "11")]
    pub coverage: Option<Coverage>,
    #[prost(bool, tag = "12")]
    pub is_replica: bool,
}

/// It is one byte long, so that the name keeps its length.
const DOLLAR_SUBSTITUTE: &str = "\x1a";

#[derive(Clone, Message)]
pub struct SuffixList {
    #[prost(string, repeated, tag = "1")]
    pub routers: Vec<String>,
}

#[derive(Clone, Message)]
struct Lane {
    #[prost(string, tag = "1")]
    router: String,
    #[prost(string, tag = "2")]
    root: String,
}

impl DurableRecord {
    /// A record that has only the name.
    pub fn named(name: &DurableName) -> Self {
        Self {
            client: name.client().as_str().into(),
            name: name.name().replace('$', DOLLAR_SUBSTITUTE),
            name_with_dollar: name.name().contains('$').then(|| name.name().into()),
            ..Self::default()
        }
    }

    fn name(&self) -> Option<DurableName> {
        let name = self.name_with_dollar.as_ref().unwrap_or(&self.name);
        DurableName::new(ClientId::whole(&self.client).ok()?, name).ok()
    }
}

/// What a definition holds beyond the queue's kind.
pub enum Recovered {
    Nothing,
    Attributes(QueueAttributes),
    Durable(Box<DurableRecord>),
}

fn encode(kind: Kind) -> Bytes {
    Definition { kind: Some(kind) }.encode_to_vec().into()
}

impl Definition {
    pub fn of_named(name: &str, attributes: &QueueAttributes) -> Bytes {
        encode(Kind::Named(Named { name: name.into(), attributes: attributes.clone() }))
    }

    pub fn of_durable(record: DurableRecord) -> Bytes {
        encode(Kind::Durable(Box::new(record)))
    }

    /// For a queue that its kind describes fully. `None` if such a queue is not stored.
    pub fn of_kind(kind: &QueueKind) -> Option<Bytes> {
        Some(encode(match kind {
            QueueKind::Named(_) | QueueKind::Durable(_) => {
                unreachable!("a named queue and a durable have more to store than their kinds")
            }
            QueueKind::NonDurable(_)
            | QueueKind::Session { stored: false, .. }
            | QueueKind::Temporary { .. } => return None,
            QueueKind::Session { client, .. } => Kind::Session(client.as_str().into()),
            QueueKind::Shared { group, pattern } => {
                Kind::Shared(Shared { group: group.to_string(), pattern: pattern.encode() })
            }
            QueueKind::Lane { router, root } => {
                Kind::Lane(Lane { router: router.to_string(), root: root.to_string() })
            }
            QueueKind::DeadLetters => Kind::DeadLetters(()),
        }))
    }

    pub fn read(self) -> Result<(QueueKind, Recovered), StoreError> {
        self.parse()
            .ok_or_else(|| StoreError::Damaged("a queue's definition cannot be read".into()))
    }

    fn parse(self) -> Option<(QueueKind, Recovered)> {
        let kind = match self.kind? {
            Kind::Durable(record) => {
                return Some((QueueKind::Durable(record.name()?), Recovered::Durable(record)));
            }
            Kind::Named(Named { name, attributes }) => {
                return Some((QueueKind::Named(name.into()), Recovered::Attributes(attributes)));
            }
            Kind::Lane(Lane { router, root }) => {
                QueueKind::Lane { router: RouterName::new(&router).ok()?, root: root.into() }
            }
            Kind::DeadLetters(()) => QueueKind::DeadLetters,
            Kind::Session(client) => {
                QueueKind::Session { client: ClientId::whole(&client).ok()?, stored: true }
            }
            Kind::Shared(Shared { group, pattern }) => {
                QueueKind::Shared { group: group.into(), pattern: Pattern::decode(&pattern)? }
            }
        };
        Some((kind, Recovered::Nothing))
    }
}
