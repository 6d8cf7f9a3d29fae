//! What a durable remembers of how clients have opened it. With that its own client finds it again,
//! and a client that means another durable does not take it.

use std::sync::Arc;

use crate::broker::lineage::{Coverage, Opening};
use crate::names::{ClientId, DurableName};

/// How many consumers a durable may have at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// One consumer at a time. A second takes it over.
    Exclusive,
    Shared,
}

/// The `@` suffixes that the durable's client may add to its id, and still reach the durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suffixes {
    /// The routers that have been named in opening it. They count even once they are forgotten.
    Routers(Vec<String>),
    /// It was stored by a version that took any suffix off an id and did not record which. The
    /// client that owns the backlog may come with any of them.
    Any,
}

impl Default for Suffixes {
    fn default() -> Self {
        Self::Routers(Vec::new())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// `None` until a client has opened the durable as shared or as unshared.
    pub sharing: Option<Sharing>,
    pub suffixes: Suffixes,
    /// This and the fields below are set only in a cluster.
    pub opening: Option<Box<Opening>>,
    pub coverage: Option<Arc<Coverage>>,
    /// It is a shared subscription that only the clients of other members keep alive.
    pub is_replica: bool,
}

impl Usage {
    pub fn opening(&self) -> Opening {
        self.opening.as_deref().copied().unwrap_or_default()
    }

    pub fn accepts_suffix(&self, suffix: &str) -> bool {
        match &self.suffixes {
            Suffixes::Routers(routers) => routers.iter().any(|router| router == suffix),
            Suffixes::Any => true,
        }
    }

    /// Notes that the durable `name` was asked for under `asked`.
    pub fn note_client(&mut self, name: &DurableName, asked: &ClientId) {
        let dropped = asked.suffix().filter(|_| asked.as_written() != *name.client());
        if let Some(suffix) = dropped.filter(|suffix| !self.accepts_suffix(suffix))
            && let Suffixes::Routers(routers) = &mut self.suffixes
        {
            routers.push(suffix.into());
        }
    }

    /// Whether `client`, as it wrote its id, is the client of the durable `name`.
    pub fn belongs_to(&self, name: &DurableName, client: &ClientId) -> bool {
        client == name.client()
            || client.suffix().is_some_and(|suffix| {
                client.as_written() == *name.client()
                    || (self.accepts_suffix(suffix) && client.without_suffix() == *name.client())
            })
    }
}
