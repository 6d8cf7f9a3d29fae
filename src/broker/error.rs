//! Why the broker refuses a request.

use crate::access::{CatalogError, Refused};
use crate::config::Location;
use crate::names::DurableName;
use crate::store::StoreError;

/// The broker cannot read or write its data. This is all that a protocol learns of the store.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct StorageError(#[from] pub(crate) StoreError);

impl StorageError {
    /// Whether stored data is unreadable, so that trying again cannot help.
    pub fn is_data_loss(&self) -> bool {
        self.0.is_damage()
    }
}

/// What to do when the thing that is to be created exists already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    /// Fail with [`BrokerError::Exists`].
    Fail,
    /// Change its definition, and keep its messages.
    Replace,
}

/// Why a request has changed nothing. Each protocol maps the variants to its own codes, and shows
/// the text to the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrokerError {
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0} exists already")]
    Exists(String),
    #[error("{what} is declared at {at}; change it there")]
    Declared { what: String, at: Location },
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    InUse(String),
    #[error("another stream has taken this producer over")]
    TakenOver,
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl BrokerError {
    pub(super) fn has_other_consumers(subscription: &DurableName) -> Self {
        Self::InUse(format!("the subscription {:?} has other consumers", subscription.to_string()))
    }
}

impl From<StoreError> for BrokerError {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.into())
    }
}

impl From<CatalogError> for BrokerError {
    fn from(error: CatalogError) -> Self {
        match error {
            CatalogError::NotFound(what) => Self::NotFound(what),
            CatalogError::Declared { what, at } => Self::Declared { what, at },
            CatalogError::Invalid(text) => Self::Invalid(text),
        }
    }
}
