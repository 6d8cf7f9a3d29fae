//! Which durable a client id and a name stand for.
//!
//! Whether an id's `@` suffix names a router can change, as routers join and are forgotten. A
//! durable that exists therefore comes first, so that its client always finds its backlog.

use std::sync::Arc;

use super::state::{State, describe};
use crate::broker::error::BrokerError;
use crate::broker::queue::QueueKind;
use crate::broker::subscriptions::subscription::Subscription;
use crate::broker::subscriptions::usage::Suffixes;
use crate::names::DurableName;

/// Tells whether the `@` suffix of a client id is the name of a router.
pub trait KnownRouters: Send + Sync {
    /// True for this router, and for any other that it knows of.
    fn is_router(&self, name: &str) -> bool;
}

/// The name that a durable has or is to have, and the durable if it exists.
type Found = (DurableName, Option<Arc<Subscription>>);

impl State {
    /// `a$b$c` can be the durable `b$c` of the client `a`, or the durable `c` of the client `a$b`.
    /// So this returns the name under which the durable was stored.
    fn find_by_queue_name(&self, name: DurableName) -> Found {
        let durable = self.get(&name);
        match durable.as_ref().map(|durable| durable.queue.kind()) {
            Some(QueueKind::Durable(stored)) => (stored.clone(), durable),
            _ => (name, durable),
        }
    }

    /// Decides whether the suffix of the client id is part of the durable's name.
    fn resolve(&self, asked: &DurableName, routers: &dyn KnownRouters) -> DurableName {
        let client = asked.client();
        let (Some(suffix), Some(long), Some(short)) = (
            client.suffix(),
            asked.of_client(client.as_written()),
            asked.of_client(client.without_suffix()),
        ) else {
            return asked.clone();
        };
        let existing = |name: &DurableName| {
            let (stored, durable) = self.find_by_queue_name(name.clone());
            durable.filter(|_| stored == *name)
        };
        let short_answers = existing(&short).is_some_and(|old| old.usage.accepts_suffix(suffix));
        match existing(&long) {
            // A version that took any suffix off cannot have stored the long name for this id.
            Some(old) if short_answers && old.usage.suffixes == Suffixes::Any => short,
            Some(_) => long,
            None if short_answers || routers.is_router(suffix) => short,
            None => long,
        }
    }

    /// A client never gets another client's durable, even if their queues' names are the same.
    pub fn find_for_client(
        &self,
        asked: &DurableName,
        routers: &dyn KnownRouters,
    ) -> Result<Found, BrokerError> {
        let name = self.resolve(asked, routers);
        match self.find_by_queue_name(name.clone()) {
            (stored, _) if stored != name => Err(BrokerError::InUse(format!(
                "the {} belongs to the client {:?}; use another name",
                describe(&stored),
                stored.client().as_str()
            ))),
            found => Ok(found),
        }
    }

    /// An administrator may give the name of the durable's queue.
    pub fn find_for_administrator(&self, asked: &DurableName, routers: &dyn KnownRouters) -> Found {
        match self.find_by_queue_name(asked.clone()) {
            (_, None) => self.find_by_queue_name(self.resolve(asked, routers)),
            found => found,
        }
    }
}
