//! Narrow views of the broker, for what many parts need and no public part of the broker offers
//! alone. A part that holds one can do only that with it.

use std::sync::Arc;

use tracing::Span;

use super::api::AdminError;
use crate::access::{Catalog, Rules};
use crate::broker::{Broker, BrokerError};
use crate::config::Config;
use crate::store::{Store, Ticket, Urgency};

/// Reads the configuration and the access rules that are in force.
#[derive(Clone)]
pub struct Current(Arc<Broker>);

impl Current {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self(broker)
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.config()
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.0.rules()
    }

    /// Refuses a request that names another router. IBM's commands name their queue manager, which
    /// guards against running them on the wrong one.
    pub fn check_router_name(&self, named: Option<&str>) -> Result<(), AdminError> {
        let router = self.config().name.clone();
        match named.filter(|name| *name != router.as_str()) {
            Some(name) => {
                Err(AdminError::invalid(format!("this router is {router}, not {name:?}")))
            }
            None => Ok(()),
        }
    }
}

/// Waits for the journal. A route confirms a change only once the change is committed.
#[derive(Clone)]
pub struct CommitWaiter(Arc<Store>);

impl CommitWaiter {
    pub fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    pub async fn wait_for(&self, ticket: Ticket) -> Result<(), AdminError> {
        Ok(self.0.journal().committed(ticket).await?)
    }

    /// Waits until the journal has committed all that it has been given so far.
    pub async fn wait_for_all(&self) -> Result<(), AdminError> {
        self.wait_for(self.0.journal().submit([], Urgency::Immediate)).await
    }

    /// As [`Self::wait_for_all`], for code that runs inside `block_in_place`.
    pub fn block_for_all(&self) -> Result<(), AdminError> {
        tokio::runtime::Handle::current().block_on(self.wait_for_all())
    }
}

/// Changes the access catalog: topic objects, authority and deny records, and topic policies.
#[derive(Clone)]
pub struct CatalogEditor {
    broker: Arc<Broker>,
    commits: CommitWaiter,
    span: Span,
}

impl CatalogEditor {
    pub fn new(broker: Arc<Broker>, commits: CommitWaiter, span: Span) -> Self {
        Self { broker, commits, span }
    }

    /// Lets `change` work on a copy of the catalog. Unless it fails, the copy comes into force, and
    /// this returns once the copy is committed. `change` may block.
    pub async fn change<T, E: From<AdminError>>(
        &self,
        change: impl FnOnce(&mut Catalog) -> Result<T, E>,
    ) -> Result<T, E> {
        let (outcome, ticket) = tokio::task::block_in_place(|| {
            self.span.in_scope(|| self.broker.catalog.change(change))
        })?;
        self.commits.wait_for(ticket).await?;
        Ok(outcome)
    }
}

/// Deletes named queues, which takes several parts of the broker.
#[derive(Clone)]
pub struct QueueDeleter(Arc<Broker>);

impl QueueDeleter {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self(broker)
    }

    pub fn delete(&self, name: &str) -> Result<Ticket, BrokerError> {
        self.0.delete_named_queue(name)
    }
}
