//! Why a router cannot start, or did not stop cleanly.

use std::path::PathBuf;

use crate::config::Config;
use crate::names::RouterName;
use crate::store::StoreError;
use crate::transport::listen::BindError;

#[derive(Debug, thiserror::Error)]
pub enum RouterError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("{}: {cause}", .path.display())]
    Store { path: PathBuf, cause: StoreError },
    #[error("the router {router} is replicated: --instance must be one of {}", .instances.join(", "))]
    InstanceRequired { router: RouterName, instances: Vec<String> },
    #[error("--instance is given, and the router {0} has no sys$hacontroller")]
    NotReplicated(RouterName),
    #[error("there is no instance {0}")]
    NoSuchInstance(String),
}

/// Returns a function that adds the store's path to an error of the store.
pub fn store_error(config: &Config) -> impl Fn(StoreError) -> RouterError + use<> {
    let path = config.store.path.clone();
    move |cause| RouterError::Store { path: path.clone(), cause }
}
