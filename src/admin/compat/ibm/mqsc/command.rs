//! What every MQSC command is given, and what it returns.

use std::fmt::Display;
use std::sync::Arc;

use super::script::{Operands, SyntaxError};
use crate::access::{Catalog, CatalogError};
use crate::admin::api::AdminError;
use crate::admin::handles::{CommitWaiter, Current, QueueDeleter};
use crate::admin::topics::tree::TreeBrowser;
use crate::broker::{Broker, BrokerError, NamedQueues, Subscriptions};

/// Why a command has changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Admin(#[from] AdminError),
    /// The command can be read, but asks for something that is not possible.
    #[error("{0}")]
    Invalid(String),
}

impl CommandError {
    pub fn invalid(problem: impl Display) -> Self {
        Self::Invalid(problem.to_string())
    }
}

/// What a command prints, or why it fails.
pub type Outcome = Result<String, CommandError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Define,
    Alter,
    Delete,
    Display,
    Set,
    Clear,
}

/// All that commands can reach, apart from the catalog.
pub struct Objects {
    pub current: Current,
    pub named_queues: Arc<NamedQueues>,
    pub queue_deleter: QueueDeleter,
    pub subscriptions: Arc<Subscriptions>,
    pub tree: TreeBrowser,
    pub commits: CommitWaiter,
}

impl Objects {
    pub fn of(broker: &Arc<Broker>) -> Self {
        Self {
            current: Current::new(broker.clone()),
            named_queues: broker.named_queues.clone(),
            queue_deleter: QueueDeleter::new(broker.clone()),
            subscriptions: broker.subscriptions.clone(),
            tree: TreeBrowser::of(broker),
            commits: CommitWaiter::new(broker.store().clone()),
        }
    }
}

/// What one command works on.
pub struct Context<'a> {
    pub objects: &'a Objects,
    /// A draft, which comes into force when the script ends. Changes of queues and subscriptions
    /// take effect at once.
    pub catalog: &'a mut Catalog,
    pub warnings: Vec<String>,
}

impl Context<'_> {
    /// Takes IBM's keywords that have no effect here, and warns of those that were given.
    pub fn ignore(&mut self, keywords: &str, operands: &mut Operands) {
        let unused: Vec<&str> = keywords
            .split_whitespace()
            .filter(|keyword| operands.list(keyword) != Ok(None))
            .collect();
        self.warnings.extend(
            (!unused.is_empty())
                .then(|| format!("these have no effect, and are not kept: {}", unused.join(", "))),
        );
    }
}
